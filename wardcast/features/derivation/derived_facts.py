"""The facts that follow from one patient's notes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from wardcast.features.derivation.adt_movements import derive_visit_facts, resolve_movements_by_visit
from wardcast.features.derivation.coded_lists import resolve_coded_lists
from wardcast.features.derivation.location_snapshots import derive_location_facts
from wardcast.records.deferred_references import (
    AdtMovement,
    CodedList,
    ConditionalFacts,
    EncounterPeriod,
    LocationSnapshot,
    MovementType,
    ResourceDefinition,
    UndatedDiagnosis,
)
from wardcast.records.facts import UNDATED, Fact, end_fact_name, is_trip_fact
from wardcast.records.resources import Resource
from wardcast.records.times import DAY, NEVER
from wardcast.spec.schema import ModelSpec

MAX_DEFINITION_DEPTH = 8
"""Definitions within definitions: a bed in a room in a unit, or a drug in a mixture."""

ResourceLookup = Callable[[Collection[str]], Iterable[Resource]]
"""Gives the standing resources that have these keys."""


def derive_facts(spec: ModelSpec, resources: Iterable[Resource], find: ResourceLookup) -> list[Fact]:
    noted = [resource for resource in resources if resource.deferred]
    notes = [note for resource in noted for note in resource.deferred]
    sightings = [note for note in notes if isinstance(note, LocationSnapshot)]
    definitions = {note.definition_key for note in notes if isinstance(note, ConditionalFacts)}
    defined = _defined(definitions.union(*(sighting.locations for sighting in sightings)), find)
    derived: list[Fact] = []
    visits: dict[str, tuple[EncounterPeriod, list[Fact]]] = {}
    for resource in noted:
        referred = [
            fact for note in resource.deferred if isinstance(note, ConditionalFacts) for fact in _given(note, defined)
        ]
        derived += referred
        if visit := next((note for note in resource.deferred if isinstance(note, EncounterPeriod)), None):
            stated = [*resource.facts, *referred]
            of_visit = [sighting for sighting in sightings if sighting.encounter == resource.key]
            sighted = list(derive_location_facts(spec, visit, of_visit, defined, {fact.variable for fact in stated}))
            derived += sighted
            visits[resource.key] = visit, stated + sighted
    moved = resolve_movements_by_visit(note for note in notes if isinstance(note, AdtMovement))
    departures = [
        one
        for own in moved.values()
        for one in own
        if one.movement_type in (MovementType.TRANSFER, MovementType.DISCHARGE)
    ]
    encounter_facts = [fact for _, facts in visits.values() for fact in facts]
    for visit, facts in visits.values():
        parent_end = visits[visit.parent][0].end if visit.parent in visits else NEVER
        for stay in _open_stays(spec, facts):
            times = [one.time for one in departures if _leaves(spec, one, stay.variable)]
            derived += _first_end(stay, [*times, parent_end])
    for key, movements in moved.items():
        derived += (facts := list(derive_visit_facts(spec, movements)))
        for stay in _open_stays(spec, facts):
            ends = [fact.effective for fact in encounter_facts if _closes_same_stay(fact, stay)]
            derived += _first_end(stay, sorted(ends)[-1:])
        if movements:
            end = max((one.time for one in movements if one.movement_type == MovementType.DISCHARGE), default=NEVER)
            visits[key] = (
                EncounterPeriod(None, min([movements[0].time, *(fact.effective for fact in facts)]), end),
                facts,
            )
    coded = resolve_coded_lists(
        (note for note in notes if isinstance(note, CodedList)), moved, _outcomes_of_a_stay(spec)
    )
    derived += [fact for fact in coded if isinstance(fact, Fact)]
    return derived + _placed(spec, {note for note in (*notes, *coded) if isinstance(note, UndatedDiagnosis)}, visits)


def _outcomes_of_a_stay(spec: ModelSpec) -> set[str]:
    """Return the variables that record outcomes, if the model's episodes are stays."""
    if not spec.variables[spec.episode.starts].is_stay:
        return set()
    return {outcome.variable for outcome in spec.outcomes.values() if outcome.variable}


def _defined(keys: Collection[str], find: ResourceLookup) -> dict[str, dict[str, float]]:
    """Return the variables that each definition gives, with those of its parts."""
    found: dict[str, ResourceDefinition] = {}
    wanted = set(keys)
    for _ in range(MAX_DEFINITION_DEPTH):
        if not wanted:
            break
        new = {r.key: note for r in find(wanted) for note in r.deferred if isinstance(note, ResourceDefinition)}
        found |= new
        wanted = {part for note in new.values() for part in note.related_keys} - found.keys()
    values = {}
    for key in keys:
        reached, level = dict[str, ResourceDefinition](), [key]
        while level := [own for own in dict.fromkeys(level) if own in found and own not in reached]:
            reached |= {own: found[own] for own in level}
            level = [part for own in level for part in found[own].related_keys]
        values[key] = {name: value for note in reversed(reached.values()) for name, value in note.values.items()}
    return values


def _given(note: ConditionalFacts, defined: Mapping[str, Mapping[str, float]]) -> Iterator[Fact]:
    values = defined[note.definition_key]
    ends = set(map(end_fact_name, values))
    return (fact for fact in note.facts if values.get(fact.variable) == fact.value or fact.variable in ends)


def _open_stays(spec: ModelSpec, facts: list[Fact]) -> list[Fact]:
    """Return the starts of stays and trips that have no end among one visit's facts.

    Others may end them. An export is often followed by ADT alone or the reverse, and a stay in a unit is over once
    the Encounter that it is part of has finished.
    """
    closed = {(fact.variable, fact.value) for fact in facts}
    starts = (fact for fact in facts if spec.starts_period(fact.variable))
    return [start for start in starts if (end_fact_name(start.variable), start.effective) not in closed]


def _first_end(stay: Fact, times: Iterable[int]) -> list[Fact]:
    """Return the fact that ends a stay at the first of the times after its start, if there is one."""
    end = min((time for time in times if time > stay.effective), default=NEVER)
    return [] if end == NEVER else [Fact(end_fact_name(stay.variable), float(stay.effective), end, end)]


def _closes_same_stay(fact: Fact, stay: Fact) -> bool:
    """Whether a fact ends an Encounter's record of a stay that ADT also reported, give or take a day at its start."""
    return fact.variable == end_fact_name(stay.variable) and fact.value <= stay.effective + DAY


def _leaves(spec: ModelSpec, one: AdtMovement, stay: str) -> bool:
    now = (one.class_values or {}) | (one.location_values or {})
    if not any(
        spec.variables[name].is_stay for name in (*now, *(one.prior_location_values or ())) if not is_trip_fact(name)
    ):
        return False  # an outpatient visit says nothing of the bed
    return one.movement_type == MovementType.DISCHARGE or (
        one.class_values is not None and one.location_values is not None and stay not in now
    )


def _placed(
    spec: ModelSpec, diagnoses: Collection[UndatedDiagnosis], visits: Mapping[str, tuple[EncounterPeriod, list[Fact]]]
) -> list[Fact]:
    """Put an outcome with no time at the start of each episode in its visit, and any other diagnosis at the visit's."""
    if not diagnoses:
        return []
    starts = spec.episode.starts
    outcomes = _outcomes_of_a_stay(spec)
    families = defaultdict[str, list[EncounterPeriod]](list)
    entries: list[tuple[str, int]] = []
    for key, (visit, facts) in visits.items():
        families[root := visit.parent or key].append(visit)
        entries += [(root, fact.effective) for fact in facts if fact.variable == starts]
    placed = set()
    for diagnosis in diagnoses:
        root = (visits[diagnosis.visit][0].parent if diagnosis.visit in visits else None) or diagnosis.visit
        if not (family := families.get(root)):
            continue
        start, end = min(visit.start for visit in family), max(visit.end for visit in family)
        times = [time for own, time in entries if own == root or start <= time <= end < NEVER]
        # It is coded after discharge, so a replay must not know of it before.
        for time in times if diagnosis.variable in outcomes else [start]:
            placed.add(Fact(diagnosis.variable, UNDATED, time, time if end == NEVER else max(time, end)))
    return list(placed)
