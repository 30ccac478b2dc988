"""Builds the report of `wardcast check`: what a model reads in a sample of events, and what it does not.

Nothing is stored or scored. The files have already been read into a `Spool` (a temporary store on disk), and meanwhile
the reader's `MappingSurvey` has counted each code, unit, category and location that it did not know.

A *fact* is one value that was read for one of the model's variables, and an *episode* is a period in which a patient is
at risk.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import asdict

from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.measurements import format_measurements
from wardcast.ingest.checks.site_stub import render_site_stub
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import summarise_input
from wardcast.ingest.mapping.imported_codes import import_codes
from wardcast.ingest.mapping.survey import MAX_LISTED, MappingSurvey
from wardcast.learning.undated_diagnoses import count_diagnoses
from wardcast.records.deferred_references import AdtMovement, EncounterPeriod, UndatedDiagnosis
from wardcast.records.facts import FactTable, whole_body_fact_name
from wardcast.spec.schema import ModelSpec


def build_check_report(reader: EventReader, spool: Spool, listed_elsewhere: Collection[str] = ()) -> dict[str, Any]:
    """Return what `wardcast check --json` prints. `reader` must be the one that filled `spool`.

    The facts of the variables in `listed_elsewhere` are counted, but not listed.
    """
    layout = reader.layout
    spec = layout.spec
    survey = reader.survey or MappingSurvey()

    listed_facts: list[dict[str, Any]] = []
    episodes: list[Episode] = []
    patient_count = 0
    fact_counts = Counter[str]()  # by variable
    conflict_counts = Counter[str]()  # of patients, by variable
    variables_to_list = spec.variables.keys() - listed_elsewhere
    for patient_id, facts in spool.facts_by_patient(spec):
        if facts:
            patient_count += 1
        episodes += find_episodes(layout, facts_to_array(layout, facts), spool.last_known)
        for name, count in facts.count_by_variable().items():
            fact_counts[name.removesuffix(whole_body_fact_name(""))] += count
        conflict_counts.update(_find_conflicting_variables(spec, facts))
        for name, measurement in format_measurements(spec, facts.select_variables(variables_to_list)):
            listed_facts.append({"patient": patient_id, "variable": name, **asdict(measurement)})

    warnings = [
        f"Patients with two values of {name}: {count:,}. Send one for each." for name, count in conflict_counts.items()
    ]
    if unplaced_count := _count_unplaced_diagnoses(spool):
        warnings.append(
            f"Diagnoses with no time, whose visit is not in these files: {unplaced_count:,}. Send the visits too."
        )
    if survey.echo_count:
        warnings.append(f"Results that are ignored because Wardcast itself charted them: {survey.echo_count:,}.")
    warnings += import_codes(spec, reader.site).notices
    absent = [name for name in spec.variables if not fact_counts[name]]
    return {
        "facts": listed_facts,
        "quotes": _list_quotes(spec, spool),
        "episodes": len(episodes),
        "patients": patient_count,
        **summarise_input(spool).as_json(),
        "refused": [{"where": refusal.where, "reason": refusal.reason} for refusal in spool.refusals()],
        "undated": [advice for counts in count_diagnoses(spec, episodes) if (advice := counts.advice(spec))],
        "warnings": warnings,
        "found": {name: fact_counts[name] for name in spec.variables if fact_counts[name]},
        "absent": absent,
        **summarise_survey(survey),
        "site_stub": render_site_stub(spec, reader.site, survey, absent),
    }


def _list_quotes(spec: ModelSpec, spool: Spool) -> list[dict[str, str]]:
    """Return each finding that was read from a report's text, with its sentence."""
    if not any(variable.text for variable in spec.variables.values()):
        return []
    listed = []
    for patient in spool.iter_patients():
        for quote in (quote for resource in patient.resources for quote in resource.quotes):
            name = quote.fact.variable
            categories = list(spec.variables[name].categories)
            value = categories[int(quote.fact.value)] if categories else "yes"
            listed.append({"patient": patient.patient_id, "variable": name, "value": value, "sentence": quote.sentence})
    return listed


def summarise_survey(survey: MappingSurvey) -> dict[str, Any]:
    """Return the report's lists of what neither the model file nor the site file names, the commonest first."""
    return {
        "unmapped_codes": [
            {**code._asdict(), "count": count} for code, count in survey.unmapped_codes.most_common(MAX_LISTED)
        ],
        "unknown_units": [
            {"variable": name, "unit": unit, "count": count}
            for (name, unit), count in survey.unknown_units.most_common(MAX_LISTED)
        ],
        "unknown_categories": [
            {"variable": name, "text": text, "count": count}
            for (name, text), count in survey.unknown_categories.most_common(MAX_LISTED)
        ],
        "unmapped_locations": dict(survey.unmapped_locations().most_common(MAX_LISTED)),
        "identifier_systems": dict(survey.identifier_systems.most_common(MAX_LISTED)),
    }


def _find_conflicting_variables(spec: ModelSpec, facts: FactTable) -> Iterator[str]:
    """Yield the variables for sex and birth date of which one patient's facts give more than one value."""
    for name, variable in spec.variables.items():
        if variable.element in ("gender", "birthDate"):
            values = {fact.value for fact in facts.select_variables([name])}
            if len(values) > 1:
                yield name


def _count_unplaced_diagnoses(spool: Spool) -> int:
    """Count the diagnoses that give no fact, since they have no time and the visit that would date them is missing."""
    known_visits = set[str]()
    diagnoses_by_visit = Counter[str]()
    for resource in spool.iter_resources_with_references():
        for reference in resource.deferred:
            if isinstance(reference, EncounterPeriod):
                known_visits.update(filter(None, [resource.key, reference.parent]))
            elif isinstance(reference, AdtMovement):
                known_visits.add(reference.visit)
            elif isinstance(reference, UndatedDiagnosis) and not resource.facts:
                diagnoses_by_visit[reference.visit] += 1
    return sum(count for visit, count in diagnoses_by_visit.items() if visit not in known_visits)
