"""A dry run: what a model reads in a sample of events, and what it does not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.measurements import format_measurements
from wardcast.ingest.checks.site_stub import render_site_stub
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import summarise_input
from wardcast.ingest.mapping.survey import MAX_LISTED, MappingSurvey
from wardcast.learning.undated_diagnoses import count_diagnoses
from wardcast.records.deferred_references import AdtMovement, EncounterPeriod, UndatedDiagnosis
from wardcast.records.facts import Fact
from wardcast.spec.schema import ModelSpec


def build_check_report(reader: EventReader, spool: Spool) -> dict[str, Any]:
    """Return what `wardcast check --json` prints."""
    layout, spec = reader.layout, reader.layout.spec
    survey = reader.survey or MappingSurvey()
    facts = list[dict[str, Any]]()
    episodes = list[Episode]()
    patients = 0
    found = Counter[str]()
    contradicted = Counter[str]()
    for patient, standing in spool.facts_by_patient(spec):
        patients += bool(standing)
        episodes += find_episodes(layout, facts_to_array(layout, standing), spool.last_known)
        found.update(fact.variable for fact in standing)
        contradicted.update(_contradicted(spec, standing))
        facts += [
            {"patient": patient, "variable": name, **asdict(m)} for name, m in format_measurements(spec, standing)
        ]
    absent = [name for name in spec.variables if not found[name]]
    warnings = [
        *(f"Patients with two values of {name}: {count:,}. Send one for each." for name, count in contradicted.items()),
        *_unplaced_diagnoses(spool),
    ]
    return {
        "facts": facts,
        "episodes": len(episodes),
        "patients": patients,
        **summarise_input(spool).as_json(),
        "refused": [{"where": refusal.where, "reason": refusal.reason} for refusal in spool.refusals()],
        "undated": [advice for counted in count_diagnoses(spec, episodes) if (advice := counted.advice(spec))],
        "warnings": warnings,
        "found": {name: found[name] for name in spec.variables if found[name]},
        "absent": absent,
        "unmapped_codes": [{**code._asdict(), "count": n} for code, n in survey.unmapped_codes.most_common(MAX_LISTED)],
        "unknown_units": [
            {"variable": name, "unit": unit, "count": n}
            for (name, unit), n in survey.unknown_units.most_common(MAX_LISTED)
        ],
        "unknown_categories": [
            {"variable": name, "text": text, "count": n}
            for (name, text), n in survey.unknown_categories.most_common(MAX_LISTED)
        ],
        "unmapped_locations": dict(survey.unmapped_locations().most_common(MAX_LISTED)),
        "identifier_systems": dict(survey.identifier_systems.most_common(MAX_LISTED)),
        "site_stub": render_site_stub(spec, reader.site, survey, absent),
    }


def _contradicted(spec: ModelSpec, facts: Sequence[Fact]) -> Iterator[str]:
    """Yield the variables of which a patient can have one value, and has several."""
    for name, variable in spec.variables.items():
        if variable.element in ("gender", "birthDate") and len({f.value for f in facts if f.variable == name}) > 1:
            yield name


def _unplaced_diagnoses(spool: Spool) -> Iterator[str]:
    """Warn of diagnoses that were read and give nothing, because the visit that would place them is missing."""
    visits = set[str]()
    diagnoses_by_visit = Counter[str]()
    for _, _, resources in spool.resources_in_time_order():
        for resource in resources:
            for note in resource.deferred:
                if isinstance(note, EncounterPeriod):
                    visits.update(filter(None, [resource.key, note.parent]))
                elif isinstance(note, AdtMovement):
                    visits.add(note.visit)
                elif isinstance(note, UndatedDiagnosis) and not resource.facts:
                    diagnoses_by_visit[note.visit] += 1
    if diagnoses := sum(count for visit, count in diagnoses_by_visit.items() if visit not in visits):
        yield f"Diagnoses with no time, whose visit is not in these files: {diagnoses:,}. Send the visits too."
