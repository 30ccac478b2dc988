"""One worker's share of the patients."""

from dataclasses import dataclass

from wardcast.model.times import ALWAYS, NEVER
from wardcast.store.bulk import checksum


@dataclass(frozen=True)
class Share:
    """A worker keeps time for the patients of its `own` partitions, and applies facts to any. By default it has all."""

    partitions: int = 1
    own: frozenset[int] = frozenset({0})
    others_settled: int = NEVER  # the clock up to which the other workers have settled theirs
    applied: int = ALWAYS  # once this batch commits, every event received before this time is in the risks
    real_time: int = ALWAYS  # under the wall clock, which the marks fall behind while there is a backlog

    def has(self, patient: str) -> bool:
        return checksum(patient) % self.partitions in self.own


EVERYONE = Share()
