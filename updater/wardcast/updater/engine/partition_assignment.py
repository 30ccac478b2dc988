"""One worker's share of the patients."""

from dataclasses import dataclass

from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.sql.bulk import checksum


@dataclass(frozen=True)
class PartitionAssignment:
    """A worker keeps time for the patients of its `own` partitions, and applies facts to any. By default it has all."""

    partition_count: int = 1
    owned_partitions: frozenset[int] = frozenset({0})
    others_processed_until: int = NEVER  # the clock up to which the other workers have settled theirs
    applied_until: int = ALWAYS  # once this batch commits, every event received before this time is in the risks
    processing_time: int = ALWAYS  # under the wall clock, which the marks fall behind while there is a backlog

    def owns_patient(self, patient: str) -> bool:
        return checksum(patient) % self.partition_count in self.owned_partitions


ALL_PARTITIONS = PartitionAssignment()
