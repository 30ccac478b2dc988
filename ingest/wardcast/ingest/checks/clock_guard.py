"""Refuses a live event that is dated far ahead of those before it, when the events set the clock (`--clock events`).

The clock is the model's idea of now. One mistyped year would otherwise carry it along, and end every open episode (the
period in which a patient is at risk, or *in care*). `serve` and the Kafka relay pass each event through a `ClockGuard`
once it has been read. `date_outliers` does the same job for files, and docs/operating/recovery.md#wrongly-dated-events
lists the rules. Times are in ms since the epoch, and `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections.abc import Sequence
from threading import Lock

from wardcast.ingest.checks.date_outliers import (
    MAX_OUTLIER_HOURS,
    MIN_WARD_PATIENTS,
    latest_plausible_time,
    max_future_leap,
    refuse_after_cutoff,
)
from wardcast.ingest.items import EventItem, resources_of
from wardcast.records.deferred_references import AdtMovement, ConditionalFacts, MovementType
from wardcast.records.facts import end_fact_name
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, DAY, HOUR, NEVER, wall_clock_time
from wardcast.store.database import Store
from wardcast.store.feeds import partitions
from wardcast.store.records import aliases, patients
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel

_MAX_PAUSE = 21 * DAY
"""A feed may always pause for this long. It is less than the shortest leap that a mistyped month can make."""


class ClockGuard:
    """Follows the times in one model's feed. It is thread-safe, and reads the store only on a leap of over a day."""

    def __init__(self, store: Store, stored: StoredModel) -> None:
        self._store = store
        self._model_id = stored.id
        self._layout = stored.model.layout
        self._latest_time = ALWAYS  # of the events that have been accepted; ALWAYS until there is one
        self._recent_patients: dict[str | None, int] = {}  # the last few to move that time, and to when; oldest first
        self._lock = Lock()

    def refuse_outliers(self, items: Sequence[EventItem], where: str) -> list[EventItem]:
        """Return what was read from one event, with any resources that are dated too far ahead turned to refusals."""
        resources = [resource for item in items for resource in resources_of(item)]
        with self._lock:
            cutoff = self._accept_until_outlier(resources)
        return list(items) if cutoff == NEVER else [refuse_after_cutoff(cutoff, item, where) for item in items]

    @property
    def surely_accepted_until(self) -> int:
        """A time up to which no resource is refused, whatever comes first."""
        return self._latest_time + DAY

    def accept_plain(self, plain: ResourceBatch) -> None:
        """Follow resources that are only rows, each an event of its own, and all known by `surely_accepted_until`."""
        is_plain = plain.is_plain
        times = plain.rows["known"][is_plain].tolist()
        with self._lock:
            for time, patient in zip(times, plain.rows["patient"][is_plain].tolist(), strict=True):
                self._accept(time, plain.patient_ids[patient])

    def _accept_until_outlier(self, resources: Sequence[Resource]) -> int:
        """Advance through the resources in order of time. Return the time after which to refuse them, or NEVER."""
        in_order = sorted(resources, key=Resource.latest_time)
        for index, resource in enumerate(in_order):
            time = resource.latest_time()
            if time > self._latest_time + DAY and self._is_outlier(time, in_order[:index], in_order[index:]):
                return self._latest_time + DAY
            self._accept(time, resource.patient)
        return NEVER

    def _accept(self, time: int, patient_id: str | None) -> None:
        if time >= self._latest_time:
            self._latest_time = time
            self._recent_patients.pop(patient_id, None)  # so that the patient moves to the end
            self._recent_patients[patient_id] = time
            if len(self._recent_patients) > MIN_WARD_PATIENTS:
                del self._recent_patients[next(iter(self._recent_patients))]

    def _is_outlier(self, time: int, accepted: Sequence[Resource], leaping: Sequence[Resource]) -> bool:
        """Return whether a leap forward to `time` is a mistyped date (a slip), and not a real pause in the feed.

        `leaping` are the event's resources from that time on, and `accepted` those before it.

        This first brings `_latest_time` up to date from the store, since another worker or an earlier run may be ahead.
        """
        layout = self._layout
        with self._store.read() as connection:
            clock = models.load_progress(connection, self._model_id).clock
            self._latest_time = max(self._latest_time, clock, partitions.latest_watermark(connection, self._model_id))
            leap = time - self._latest_time
            if self._latest_time == ALWAYS or leap <= DAY:
                return False

            # A leap from the real past into the real future is judged by its length alone.
            if self._latest_time <= latest_plausible_time(layout, wall_clock_time()) < time:
                return leap > max_future_leap(layout)

            # Any other is a slip only if it would leave patients in care without events for weeks, in a model that
            # ends an episode after such a silence.
            if leap <= _MAX_PAUSE or not layout.spec.episode.silence or self._has_feed_resumed(leaping):
                return False
            if self._was_ward_active_in_last_day():
                return True
            if clock < self._latest_time - DAY:  # behind a backlog, the store does not know who is in care
                return False
            in_care = {patient for patient, _, _ in patients.stream_in_care(connection, self._model_id)}
            leaping_patients = {resource.patient for resource in leaping if resource.patient}
            alias_by_name = aliases.find(connection, self._model_id, leaping_patients)
            leaping_patients |= {alias.patient for alias in alias_by_name.values()}
        if len(in_care) >= MIN_WARD_PATIENTS:
            return True
        is_discharge = any(map(self._may_end_episode, [*accepted, *leaping]))
        return bool(leaping_patients & in_care) and not is_discharge

    def _was_ward_active_in_last_day(self) -> bool:
        """Return whether a ward's worth of patients had events in the last day before the leap."""
        times = self._recent_patients.values()
        return len(times) == MIN_WARD_PATIENTS and min(times) > self._latest_time - DAY

    def _has_feed_resumed(self, leaping: Sequence[Resource]) -> bool:
        """Return whether the feed has really resumed at a later date: with hours of events, or with a new admission."""
        if len({resource.latest_time() // HOUR for resource in leaping}) > MAX_OUTLIER_HOURS:
            return True
        for resource in leaping:
            first_known, _ = resource.known_time_range()
            if first_known > self._latest_time + DAY and self._may_start_episode(resource):
                return True
        return False

    def _may_start_episode(self, resource: Resource) -> bool:
        return _may_give_fact(resource, self._layout.spec.episode.starts, MovementType.ADMIT)

    def _may_end_episode(self, resource: Resource) -> bool:
        return _may_give_fact(resource, end_fact_name(self._layout.spec.episode.starts), MovementType.DISCHARGE)


def _may_give_fact(resource: Resource, fact_name: str, movement_type: MovementType) -> bool:
    """Return whether a resource has a fact of this name, or may give one once its references are resolved.

    An HL7 v2 ADT message may if it is of `movement_type`, or is a transfer.
    """
    facts = list(resource.facts)
    for reference in resource.deferred:
        if isinstance(reference, ConditionalFacts):
            facts += reference.facts
        elif isinstance(reference, AdtMovement) and reference.movement_type in (movement_type, MovementType.TRANSFER):
            return True
    return any(fact.variable == fact_name for fact in facts)
