"""The stays of an Encounter whose versions each say only where the patient is now."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from wardcast.records.deferred_references import EncounterPeriod, LocationSnapshot
from wardcast.records.facts import Fact, end_fact_name
from wardcast.records.times import NEVER
from wardcast.spec.schema import ModelSpec


def derive_location_facts(
    spec: ModelSpec,
    visit: EncounterPeriod,
    sightings: Iterable[LocationSnapshot],
    defined: Mapping[str, Mapping[str, float]],
    stated: Collection[str],
) -> Iterator[Fact]:
    """Yield the start and end of each stay that one Encounter's sightings show.

    The first sighting holds from the start of the visit, and each later one from its own time. `defined` gives each
    Location's variables. Variables that the Encounter has `stated` in its own right are left to it.
    """
    started: dict[str, Fact] = {}
    for number, sighting in enumerate(sorted(sightings, key=lambda sighting: sighting.time)):
        time = max(sighting.time, visit.start) if number else visit.start
        if number and time >= visit.end:
            break
        values = {name: value for key in sighting.locations for name, value in defined[key].items()} | sighting.values
        for name, start in list(started.items()):
            if values.get(name) != start.value:
                del started[name]
                if spec.starts_period(name):
                    yield Fact(end_fact_name(name), float(start.effective), time, time)
        for name, value in values.items():
            if name not in started and name not in stated:
                started[name] = Fact(name, value, time, time)
                yield started[name]
    if visit.end != NEVER:
        for name, start in started.items():
            if spec.starts_period(name):
                yield Fact(end_fact_name(name), float(start.effective), visit.end, visit.end)
