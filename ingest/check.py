"""A dry run: what a model reads in a sample of events, and what it does not."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from ingest.reader import Reader
from ingest.spool import Spool
from ingest.survey import Survey
from wardcast.model.chart import as_array
from wardcast.model.episodes import find_episodes
from wardcast.model.facts import measurements
from wardcast.model.spec import ModelSpec

_MOST_LISTED = 50


def check(reader: Reader, spool: Spool) -> dict[str, Any]:
    layout, survey = reader.layout, reader.survey or Survey()
    spec, facts, episodes, patients, found = layout.spec, list[dict[str, Any]](), 0, 0, Counter[str]()
    for patient, standing in spool.by_patient(spec):
        patients += bool(standing)
        episodes += len(find_episodes(layout, as_array(layout, standing), spool.last_known))
        found.update(fact.variable for fact in standing)
        facts += [{"patient": patient, "variable": name, **asdict(m)} for name, m in measurements(spec, standing)]
    result = {
        "facts": facts,
        "episodes": episodes,
        "patients": patients,
        "events": spool.events,
        "read": spool.events - spool.refused - spool.ignored.total(),
        "ignored": dict(spool.ignored.most_common()),
        "refused": [{"where": refusal.where, "reason": refusal.reason} for refusal in spool.refusals()],
        "found": {name: found[name] for name in spec.variables if found[name]},
        "absent": [name for name in spec.variables if not found[name]],
        "unmapped_codes": [{**one._asdict(), "count": n} for one, n in survey.codes.most_common(_MOST_LISTED)],
        "unknown_units": [
            {"variable": name, "unit": unit, "count": n} for (name, unit), n in survey.units.most_common(_MOST_LISTED)
        ],
        "unmapped_locations": dict(survey.unmapped_locations().most_common(_MOST_LISTED)),
        "identifier_systems": dict(survey.identifiers.most_common(_MOST_LISTED)),
    }
    return result | {"site_stub": "\n".join(_stub(spec, result)) + "\n"}


def _stub(spec: ModelSpec, result: dict[str, Any]) -> Iterator[str]:
    """A site file that changes nothing until its lines are filled in. JSON's quoting keeps a feed's text as text."""
    quoted = json.dumps
    yield f"# A site file for {spec.name}. Remove the # from each line that you fill in."
    yield from ("# time_zone: Europe/London", "", "patients:", "  # The record number, as each feed names its system:")
    yield f"  # identifier: {quoted(list(result['identifier_systems'])[:10])}"
    yield from ("", "codes:", "  # Variables that never appear:")
    yield from (f"  # {name}: []" for name in result["absent"] if spec.variables[name].codes)
    yield "  # Codes that nothing binds. Put each that you need under its variable:"
    for one in result["unmapped_codes"]:
        code, display, unit = (quoted(one[key]) for key in ("code", "display", "unit"))
        yield f"  #   - {code}  # {one['count']:,} x {one['kind']} {display} {unit}"
    yield from ("", "units:")
    users = defaultdict(list)
    for one in result["unknown_units"]:
        users[one["unit"]].append(one["variable"])
    for unit, names in users.items():
        if unit:
            yield f"  # {quoted(unit)}: {quoted(spec.variables[names[0]].unit)}  # if so; for {', '.join(names)}"
        else:
            yield f"  # Sent with no unit: {', '.join(names)}. Under codes, write {{code: CODE, unit: UNIT}}."
    if spec.variables[starts := spec.episode.starts].is_stay:
        yield from ("", "locations:", f"  # {starts}:  # all of them, in place of the model's own list")
        yield from (f"  #   - {quoted(name)}  # {count:,}" for name, count in result["unmapped_locations"].items())
