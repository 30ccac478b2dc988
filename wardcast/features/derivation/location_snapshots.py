"""Rebuilds a patient's moves from a FHIR Encounter whose versions each say only where the patient is at present.

Some servers overwrite an Encounter's location at each transfer, and give it no period. The reader keeps a
`LocationSnapshot` of every version, and the series of those shows when each stay began and ended.

A *stay* is a stretch in a place that the model file names, such as the ICU. It gives two *facts* (timed values): its
start, and an end whose value is the time of that start.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from wardcast.records.deferred_references import EncounterPeriod, LocationSnapshot
from wardcast.records.facts import Fact, end_fact_name
from wardcast.records.times import NEVER
from wardcast.spec.schema import ModelSpec


def derive_location_facts(
    spec: ModelSpec,
    visit: EncounterPeriod,
    snapshots: Iterable[LocationSnapshot],
    definitions: Mapping[str, Mapping[str, float]],
    stated_variables: Collection[str],
) -> Iterator[Fact]:
    """Yield the start and end of each stay that one Encounter's snapshots show, and any category that they map to.

    The first snapshot holds from the start of the visit, and each later one from its own time. `definitions` gives the
    variables and values of each Location, by its key. `stated_variables` are skipped: the Encounter states those.
    """
    started: dict[str, Fact] = {}  # for each variable that holds at present, the fact that began it
    for number, snapshot in enumerate(sorted(snapshots, key=lambda snapshot: snapshot.time)):
        is_first = number == 0
        time = visit.start if is_first else max(snapshot.time, visit.start)
        if not is_first and time >= visit.end:
            break
        values: dict[str, float] = {}
        for key in snapshot.locations:
            values.update(definitions[key])
        values.update(snapshot.values)

        for name, start in list(started.items()):
            if values.get(name) != start.value:
                del started[name]
                if spec.starts_period(name):
                    yield Fact(end_fact_name(name), float(start.effective), time, time)
        for name, value in values.items():
            if name not in started and name not in stated_variables:
                started[name] = Fact(name, value, time, time)
                yield started[name]
    if visit.end != NEVER:  # the visit is over
        for name, start in started.items():
            if spec.starts_period(name):
                yield Fact(end_fact_name(name), float(start.effective), visit.end, visit.end)
