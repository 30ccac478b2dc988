"""Which patients one of several updater workers keeps time for, and how far the other workers have got.

Patients are spread over Kafka's partitions by a checksum of their id. The Kafka consumer builds an assignment for each
batch. An updater that runs alone uses `ALL_PARTITIONS`.

A patient's *timer* is when time alone next changes something for them, such as the end of a *slice* (time step). Times
are ms since the epoch, and `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from dataclasses import dataclass

from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.sql.bulk import checksum


@dataclass(frozen=True)
class PartitionAssignment:
    """A worker fires the timers of the patients in its own partitions, and applies facts to any patient.

    Attributes:
        partition_count: How many partitions the facts topic has.
        owned_partitions: The numbers of those that this worker reads.
        others_processed_until: The time up to which all the other workers have processed their patients. The store's
            clock may not pass it.
        applied_until: Once this batch commits, every event received before this time is reflected in the risks.
        processing_time: The computer's time, if the clock follows it. The clock lags it while there is a backlog, and
            a slice that closes too far behind it gets no recorded risk, since nobody could have seen one in time.

    """

    partition_count: int = 1
    owned_partitions: frozenset[int] = frozenset({0})
    others_processed_until: int = NEVER
    applied_until: int = ALWAYS
    processing_time: int = ALWAYS

    def owns_patient(self, patient: str) -> bool:
        """Return whether a patient's id falls in one of this worker's partitions."""
        return checksum(patient) % self.partition_count in self.owned_partitions


ALL_PARTITIONS = PartitionAssignment()
"""The assignment of an updater that has no other workers beside it. The engine recognises it by identity."""
