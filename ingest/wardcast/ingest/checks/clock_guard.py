"""Under the events clock, refuses a live event that is dated far ahead of those before it."""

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
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, DAY, HOUR, NEVER, wall_clock_time
from wardcast.store.database import Store
from wardcast.store.feeds import partitions
from wardcast.store.records import aliases, patients
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel

_LONGEST_PAUSE = 21 * DAY
"""Less than the shortest slip of a month."""


class ClockGuard:
    """Follows one model's feed. It reads the store only when an event leaps ahead by more than a day."""

    def __init__(self, store: Store, stored: StoredModel) -> None:
        self._store, self._model_id, self._layout = store, stored.id, stored.model.layout
        self._latest = ALWAYS  # of the events that it has let through
        self._heard_at: dict[str | None, int] = {}  # the latest patients, oldest first
        self._lock = Lock()

    def refuse_outliers(self, items: Sequence[EventItem], where: str) -> list[EventItem]:
        """Return one event's items, with the resources that are strays refused."""
        resources = [resource for item in items for resource in resources_of(item)]
        with self._lock:
            cutoff = self._follow(resources)
        return list(items) if cutoff == NEVER else [refuse_after_cutoff(cutoff, item, where) for item in items]

    def _follow(self, resources: Sequence[Resource]) -> int:
        """Take the resources in order of time, up to any stray. Return the time after which to refuse them."""
        ordered = sorted(resources, key=Resource.latest_time)
        for place, resource in enumerate(ordered):
            time = resource.latest_time()
            if time > self._latest + DAY and self._is_stray(time, ordered[:place], ordered[place:]):
                return self._latest + DAY
            if time >= self._latest:
                self._latest = time
                self._heard_at.pop(resource.patient, None)
                self._heard_at[resource.patient] = time
                if len(self._heard_at) > MIN_WARD_PATIENTS:
                    del self._heard_at[next(iter(self._heard_at))]
        return NEVER

    def _is_stray(self, time: int, earlier: Sequence[Resource], leaping: Sequence[Resource]) -> bool:
        with self._store.read() as connection:
            clock = models.load_progress(connection, self._model_id).clock
            self._latest = max(self._latest, clock, partitions.latest_watermark(connection, self._model_id))
            leap = time - self._latest
            if self._latest == ALWAYS or leap <= DAY:
                return False
            if self._latest <= latest_plausible_time(self._layout, wall_clock_time()) < time:
                return leap > max_future_leap(self._layout)
            if leap <= _LONGEST_PAUSE or not self._layout.spec.episode.silence or self._carries_on(leaping):
                return False
            if len(self._heard_at) == MIN_WARD_PATIENTS and min(self._heard_at.values()) > self._latest - DAY:
                return True
            if clock < self._latest - DAY:  # behind a backlog, the store does not know who is in care
                return False
            in_care = {patient for patient, _, _ in patients.stream_in_care(connection, self._model_id)}
            names = {resource.patient for resource in leaping if resource.patient}
            names |= {alias.patient for alias in aliases.find(connection, self._model_id, names).values()}
        is_leaving = any(map(self._ends_stay, [*earlier, *leaping]))
        return len(in_care) >= MIN_WARD_PATIENTS or (not names.isdisjoint(in_care) and not is_leaving)

    def _carries_on(self, leaping: Sequence[Resource]) -> bool:
        """Whether the feed has really resumed at a later date: with an admission, or with hours of events."""
        if len({resource.latest_time() // HOUR for resource in leaping}) > MAX_OUTLIER_HOURS:
            return True
        return any(
            resource.known_time_range()[0] > self._latest + DAY and self._begins_stay(resource) for resource in leaping
        )

    def _begins_stay(self, resource: Resource) -> bool:
        return _says(resource, self._layout.spec.episode.starts, MovementType.ADMIT)

    def _ends_stay(self, resource: Resource) -> bool:
        return _says(resource, end_fact_name(self._layout.spec.episode.starts), MovementType.DISCHARGE)


def _says(resource: Resource, variable: str, move: MovementType) -> bool:
    """Whether a resource gives a fact of a variable, or an ADT movement that may: the one named, or a transfer."""
    referred = [fact for note in resource.deferred if isinstance(note, ConditionalFacts) for fact in note.facts]
    has_fact = any(fact.variable == variable for fact in [*resource.facts, *referred])
    has_move = any(
        isinstance(note, AdtMovement) and note.movement_type in (move, MovementType.TRANSFER)
        for note in resource.deferred
    )
    return has_fact or has_move
