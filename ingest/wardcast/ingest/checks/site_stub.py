"""Writes a site file to fill in, from what `check` did not understand.

The stub reads as the site file in use does, and enabling one of its lines only adds to that. Texts from the feed are
quoted as JSON, which keeps them text in YAML.
"""

from collections import defaultdict
from collections.abc import Iterator
from json import dumps as quoted

from wardcast.ingest.mapping.site_file import MODEL_LIST_PLACEHOLDER, Site
from wardcast.ingest.mapping.survey import MAX_LISTED, MappingSurvey
from wardcast.spec.schema import ModelSpec

_SECTIONS = {"patients", "codes", "units", "locations", "categories"}


def render_site_stub(spec: ModelSpec, site: Site, survey: MappingSurvey, absent: list[str]) -> str:
    """Return the text of the stub. `absent` names the variables that were never found."""
    sections = [
        _settings(spec, site),
        _patients(site, survey),
        _codes(spec, site, survey, absent),
        _units(spec, site, survey),
        _locations(spec, site, survey),
        _categories(spec, site, survey),
    ]
    return "\n\n".join(text for section in sections if (text := "\n".join(section))) + "\n"


def _settings(spec: ModelSpec, site: Site) -> Iterator[str]:
    yield f"# A site file for {spec.name}. Remove the # from each line that you fill in."
    for key, value in site.model_dump(exclude_defaults=True, exclude=_SECTIONS).items():
        yield f"{key}: {quoted(value)}"
    if not site.time_zone:
        yield "# time_zone:  # for times that have no offset, such as Europe/London"


def _patients(site: Site, survey: MappingSurvey) -> Iterator[str]:
    yield "patients:"
    if "prefix" in site.patients.model_fields_set:
        yield f"  prefix: {quoted(site.patients.prefix)}"
    yield "  identifier:  # only the systems of the one record number. Numbers in another would join strangers"
    yield from (f"    - {quoted(system)}" for system in site.patients.identifier)
    for system, count in survey.identifier_systems.most_common(10):
        if system not in site.patients.identifier:
            yield f"  #   - {quoted(system)}  # {count:,}"


def _codes(spec: ModelSpec, site: Site, survey: MappingSurvey, absent: list[str]) -> Iterator[str]:
    yield "codes:  # beside the model's own"
    for name, codes in site.codes.items():
        yield f"  {name}: {quoted([code.model_dump(exclude_defaults=True) for code in codes])}"
    yield "  # Variables that never appear:"
    yield from (f"  # {name}: []" for name in absent if spec.variables[name].codes and name not in site.codes)
    yield "  # Codes that nothing binds. Copy each that you need into its variable's brackets:"
    for code, count in survey.unmapped_codes.most_common(MAX_LISTED):
        yield f"  #   {quoted(code.code)}  # {count:,} x {code.kind} {quoted(code.display)} {quoted(code.unit)}"


def _units(spec: ModelSpec, site: Site, survey: MappingSurvey) -> Iterator[str]:
    yield "units:  # another spelling of the same unit, for every variable. No value is converted by it"
    yield from (f"  {quoted(sent)}: {quoted(meant)}" for sent, meant in site.units.items())
    variables_by_unit = defaultdict(list)
    for (name, unit), _ in survey.unknown_units.most_common(MAX_LISTED):
        variables_by_unit[unit].append(name)
    for unit, names in variables_by_unit.items():
        models_unit = quoted(spec.variables[names[0]].unit)
        if not unit:
            yield f"  # Sent with no unit: {', '.join(names)}. Under codes, write {{code: CODE, unit: UNIT}}."
        elif unit in site.units:
            yield f"  # {', '.join(names)} cannot be read in the unit that is given above for {quoted(unit)}."
        elif unit.isalpha() and len(unit) > len("mmHg"):
            yield f"  # {quoted(unit)}: {models_unit}  # if so; for {', '.join(names)}"
        else:  # a symbol such as g/L is more likely another unit than another spelling, so none is proposed
            yield f"  # {quoted(unit)}:  # for {', '.join(names)}, which the model has in {models_unit}"


def _locations(spec: ModelSpec, site: Site, survey: MappingSurvey) -> Iterator[str]:
    starts = spec.episode.starts
    lists = ({starts: [MODEL_LIST_PLACEHOLDER]} if spec.variables[starts].is_stay else {}) | site.locations
    if lists:
        yield f"locations:  # {MODEL_LIST_PLACEHOLDER} stands for the model's own list. Without it, yours replaces that"
    for name, locations in lists.items():
        # An empty key would fall back on the model's list, which the site has turned off.
        yield f"  {name}:" if locations else f"  {name}: []  # remove the brackets to add a line"
        yield from (f"    - {quoted(location)}" for location in locations)
        if name == starts:
            unmapped = survey.unmapped_locations().most_common(MAX_LISTED)
            yield from (f"  #   - {quoted(location)}  # {count:,}" for location, count in unmapped)


def _categories(spec: ModelSpec, site: Site, survey: MappingSurvey) -> Iterator[str]:
    unknown = defaultdict(list)
    for (name, text), count in survey.unknown_categories.most_common(MAX_LISTED):
        unknown[name].append(f"{quoted(text)} ({count:,})")
    if unknown or site.categories:
        yield "categories:  # beside the model's own codes and texts for each"
    for name in dict.fromkeys([*site.categories, *unknown]):
        given = site.categories.get(name, {})
        yield f"  {name}:"
        yield from (f"    {quoted(category)}: {quoted(texts)}" for category, texts in given.items())
        if name in unknown:
            yield f"    # Sent and not known: {', '.join(unknown[name])}"
            yield from (f"    # {quoted(own)}: []" for own in spec.variables[name].categories if own not in given)
