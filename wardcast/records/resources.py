"""Resources as they were read, and the rule for which version of each stands."""

from collections.abc import Collection, Mapping
from enum import IntEnum
from operator import eq

from msgspec import Struct
from msgspec.structs import astuple, replace

from wardcast.records.deferred_references import (
    DeferredReference,
    FilingNumbers,
    ResourceLink,
    deferred_known_times,
    restrict_to_variables,
)
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS


class ResourceStage(IntEnum):
    """How far a resource's status has come. Of two versions otherwise alike, the further one stands."""

    PLANNED = 0
    PRELIMINARY = 1
    FINAL = 2
    CORRECTED = 3
    WITHDRAWN = 4
    DELETED = 5


class ResourceVersion(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    updated: int | None
    issued: int | None
    number: int | None
    stage: int
    # Its event's arrival, then its place in the event. With this, the order in which workers apply it cannot matter.
    arrival: tuple[int, int, int, int] | None = None

    def supersedes(self, standing: "ResourceVersion") -> bool:
        """Decide by the first field that both have and that differs; on a tie, the one applied later wins."""
        for mine, theirs in zip(astuple(self), astuple(standing), strict=True):
            if mine is not None and theirs is not None and mine != theirs:
                return bool(mine > theirs)
        # A dead letter from a file arrived at no known time, so it never overturns what stands.
        return self.arrival is None or self.arrival[0] != ALWAYS or self.arrival == standing.arrival


class Resource(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """One version of a resource, as read. With no facts or notes it is a tombstone, which takes back earlier ones."""

    key: str
    version: ResourceVersion
    patient: str | None = None  # as the event named them
    facts: tuple[Fact, ...] = ()
    deferred: tuple[DeferredReference, ...] = ()
    links: tuple[ResourceLink, ...] = ()
    # For a result under an order number, which a sender may use again: a digest of its patient and one of its time.
    series: tuple[int, int] | None = None
    filing: FilingNumbers | None = None  # HL7 v2 only

    def known_times(self) -> list[int]:
        return [fact.known for fact in self.facts] + [
            time for note in self.deferred for time in deferred_known_times(note)
        ]

    def known_time_range(self) -> tuple[int, int]:
        """Return when its first and last facts became known. A replay orders by the first."""
        if len(self.facts) == 1 and not self.deferred:
            return self.facts[0].known, self.facts[0].known
        if times := self.known_times():
            return min(times), max(times)
        issued = self.version.issued  # a tombstone with no time of its own goes first
        return issued if issued is not None and self.version.stage >= ResourceStage.CORRECTED else ALWAYS, ALWAYS

    def latest_time(self) -> int:
        """Return how far it would move the clock. A tombstone has only a first time."""
        return max(self.known_time_range())

    @property
    def series_key(self) -> str:
        """Its key if it proves to be one of a series, and no version of the others."""
        return f"{self.key.partition('?')[0]}?{self.series[0]:x}-{self.series[1]:x}" if self.series else self.key

    def restrict_to_variables(self, variables: Collection[str]) -> "Resource":
        facts = tuple(fact for fact in self.facts if fact.variable in variables)
        return replace(
            self,
            facts=facts,
            deferred=tuple(n for note in self.deferred if (n := restrict_to_variables(note, variables))),
        )


def _is_second_reading(arrival: Resource, standing: Resource) -> bool:
    """Return whether a dead letter that was sent again meets the tombstone that its own refusal left."""
    if standing.facts or standing.deferred or not arrival.version.arrival:
        return False
    first_arrival = standing.version.arrival or (ALWAYS, 0, 0)  # a file's events have none
    if arrival.version.arrival[:3] != first_arrival[:3]:
        return False
    return replace(arrival.version, arrival=None).supersedes(standing.version)


def resolve_conflict(standing: Mapping[str, Resource], arrival: Resource) -> list[Resource]:
    """Return what an arrival makes stand: nothing if it loses."""
    if arrival.series and arrival.series_key in standing:
        arrival = replace(arrival, key=arrival.series_key)
    if (old := standing.get(arrival.key)) is None:
        return [arrival]
    is_newer = arrival.version.supersedes(old.version) or _is_second_reading(arrival, old)
    winner, loser = (arrival, old) if is_newer else (old, arrival)
    written = [arrival] if winner is arrival else []
    if winner.series and loser.series and winner.series != loser.series:
        # Only a correction or a withdrawal reaches a result at another time, and only a correction another patient's.
        stage, (same_patient, same_time) = winner.version.stage, map(eq, winner.series, loser.series)
        # A withdrawal reaches it too if both name one visit, which has then been moved to the other patient.
        same_visit = winner.filing and loser.filing and winner.filing.visit == loser.filing.visit != ""
        crosses_patients = same_time and (
            stage == ResourceStage.CORRECTED or (stage == ResourceStage.WITHDRAWN and same_visit)
        )
        if not (stage >= ResourceStage.CORRECTED if same_patient else crosses_patients):
            written.append(replace(loser, key=loser.series_key))
    return written
