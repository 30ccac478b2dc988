"""Chooses which patients a batch processes besides those with new facts: the due, and some with outdated risks.

A patient's *timer* is when time alone next changes something for them, such as the end of a *slice* (time step). A
risk is outdated when it predates the model's version, or a change in the feeds' outages or in who gets alerts. A live
batch takes only a few such patients, so that new events do not queue behind them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.features.outages import TimeSpan
from wardcast.records.times import ALWAYS, NEVER, SECOND
from wardcast.store.alerting.rollouts import AlertCoverage
from wardcast.store.records import patients, slices
from wardcast.updater.engine.partition_assignment import ALL_PARTITIONS, PartitionAssignment

MAX_QUEUED_PER_BATCH = 200
"""How many patients with no new facts a live batch takes up."""
MAX_TIMER_DELAY = 10 * SECOND
"""How long past its time a timer may wait for a later batch, because of that cap."""


class ScoringConditions(NamedTuple):
    """When any of these changes, every patient who has a timer is queued to be scored again.

    A second revision within one period of the schedule, made early because many lessons wait, changes none of them.
    So it reaches each patient only with their next event or slice.
    """

    baseline_version: int  # it moves with a promotion or a rollback, and when a relearning job ends
    revision_period: int | None  # the period of the schedule in which the current version was made
    owned_partitions: frozenset[int]
    alert_coverage: AlertCoverage
    alerting_units: frozenset[str]  # of those that it names; the clock adds each unit of a rollout


class PatientQueue:
    """The patients of one model who wait for a batch. None waits in a replay, which is not `live`.

    Attributes:
        conditions: Those under which everyone was last queued. None makes the next batch queue everyone.
        changed_spans: Stretches of time whose slices a change in the outages affects.
        timers_due_before: The time that the last batch was to reach, if it left some timers; otherwise `ALWAYS`.

    """

    def __init__(self, model_id: int, *, live: bool) -> None:
        self._model_id = model_id
        self._is_live = live
        self._outdated_ids: set[str] = set()
        self.conditions: ScoringConditions | None = None
        self.changed_spans: list[TimeSpan] = []
        self.timers_due_before = ALWAYS

    def __bool__(self) -> bool:
        return bool(self._outdated_ids or self.changed_spans) or self.timers_due_before != ALWAYS

    def take_due(
        self, connection: Connection, clock: int, now: int, assignment: PartitionAssignment, changed_count: int
    ) -> tuple[list[str], int]:
        """Return the due patients for a batch that takes the `clock` to `now`, and the time up to which none is left.

        When a whole ward's slices close at once, a lone live updater spreads them over several batches, since senders
        wait for it. A batch that changes many patients' facts takes as many timers.
        """
        self.timers_due_before = ALWAYS
        if self._is_live and assignment is ALL_PARTITIONS:
            count = max(MAX_QUEUED_PER_BATCH, changed_count)
            timers = patients.list_earliest_timers(connection, self._model_id, now, count + 1)
            due_ids = [patient_id for patient_id, _ in timers[:count]]
            if len(timers) <= count:
                return due_ids, now
            _, first_left = timers[count]
            if first_left >= max(clock, now - MAX_TIMER_DELAY):
                self.timers_due_before = now
                return due_ids, first_left
        return self._list_with_timers(connection, now, assignment), now

    def queue_outdated(
        self,
        connection: Connection,
        conditions: ScoringConditions,
        assignment: PartitionAssignment,
        list_to_relabel: Callable[[Connection], Iterable[str]],
    ) -> None:
        """Queue this worker's patients whose risks are out of date for a reason other than their own facts."""
        if conditions != self.conditions:
            with_timers = self._list_with_timers(connection, NEVER, assignment)
            waiting = [*self._outdated_ids, *list_to_relabel(connection)]
            self._outdated_ids = {*filter(assignment.owns_patient, waiting), *with_timers}
            self.conditions = conditions
        while self.changed_spans:
            affected = slices.list_patients_between(connection, self._model_id, *self.changed_spans.pop())
            self._outdated_ids.update(filter(assignment.owns_patient, affected))

    def take_outdated(self, besides: set[str]) -> set[str]:
        """Remove and return the queued patients to score in this batch, `besides` those who are in it anyway."""
        self._outdated_ids -= besides
        count = len(self._outdated_ids)
        if self._is_live:
            has_waiting_timers = self.timers_due_before != ALWAYS  # they come first
            count = 0 if has_waiting_timers else min(count, MAX_QUEUED_PER_BATCH)
        return {self._outdated_ids.pop() for _ in range(count)}

    def forget_outdated(self) -> None:
        """Drop the queued patients' ids, and have the next batch queue everyone afresh."""
        self._outdated_ids = set()
        self.conditions = None

    def _list_with_timers(self, connection: Connection, before: int, assignment: PartitionAssignment) -> list[str]:
        return patients.list_with_due_timers(
            connection, self._model_id, before, assignment.partition_count, assignment.owned_partitions
        )
