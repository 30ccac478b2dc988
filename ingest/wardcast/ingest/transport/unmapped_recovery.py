"""Sends kept events through ingest again once a code in them has been bound, and deletes those past their limits.

A kept event bears the digest of the *mapping* (models and site file) that read it. A *sweep* reads, with the mapping
in force, all that bear another. That serves a reload and a restart alike, and whatever way a code came to be bound.
It goes from the newest event back, so that an old value is never taken for a patient's latest and raises an alert.

Events are sent as dead letters are, with their first time of arrival, so sending one twice changes nothing. Whoever
reads it keeps it anew if it still has an unmapped code. Only then is the old copy deleted.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from wardcast.ingest.items import refusal_of, resources_of
from wardcast.ingest.transport.site_readers import SiteReaders
from wardcast.records.events import UnmappedCode, UnmappedEvent
from wardcast.records.times import NEVER, wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log
from wardcast.store.database import Store
from wardcast.store.feeds import unmapped_events
from wardcast.store.feeds.site_states import KeepingState
from wardcast.store.registry import models

_STEP_SECONDS = 0.2
_IDLE_SECONDS = 1.0
_NO_MODEL = 0
"""The model id under which a sweep's position is stored."""
_GATHERING_SECONDS = 10.0
"""How long a sweep reads before it sends what it has found, a patient at a time, so that each is rescored seldom."""
# These bound one step's work for the updaters, behind which live events wait.
_MAX_PATIENTS_PER_STEP = 20
_MAX_EVENTS_PER_STEP = 500
_MAX_BYTES_PER_STEP = 2**20


class _Recoverable(NamedTuple):
    """A kept event in which some codes are now bound."""

    event_id: int
    patient: str | None  # the first that it names
    size: int
    bound_codes: Collection[UnmappedCode]


class UnmappedEventKeeper:
    """Looks after a store's kept events.

    Args:
        store: Where they are kept.
        get_readers: Returns the readers that are in force.
        send: Has the models read some events again. When it returns, they must be durable.
        period: How long an event is kept after its receipt, in ms.
        max_bytes: How much is kept in all. The oldest events go first.
        is_busy: Returns whether the models lag behind the live events, so that recovery should wait.

    """

    def __init__(
        self,
        store: Store,
        get_readers: Callable[[], SiteReaders],
        send: Callable[[Sequence[UnmappedEvent]], object],
        period: int,
        max_bytes: int,
        is_busy: Callable[[], bool] = lambda: False,
    ) -> None:
        self._store = store
        self._get_readers = get_readers
        self._send = send
        self._period = period
        self._max_bytes = max_bytes
        self._is_busy = is_busy
        self._is_recovering = False
        self._has_dropped = False
        self._mapping = ""  # the one that the next two are about
        self._swept_until = 0  # the id up to which every event has been looked at
        self._sweep: Iterator[None] | None = None
        self._idle_until = 0.0

    @property
    def state(self) -> KeepingState:
        """Its limits, and whether a sweep has work."""
        return KeepingState(self._period, self._max_bytes, self._is_recovering)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Recover and delete events in the background, for as long as the block lasts."""
        with (
            run_periodically(_STEP_SECONDS, self._recover_unless_idle, "Kept events could not be read again."),
            run_periodically(_IDLE_SECONDS, self.discard_excess, "Old kept events could not be deleted."),
        ):
            yield

    def discard_excess(self) -> None:
        """Delete the events that are too old, and then the oldest for as long as the rest are over the limit."""
        now = wall_clock_time()
        cutoff = now - self._period if self._period else NEVER
        while True:
            with self._store.read() as connection:
                if not unmapped_events.has_excess(connection, cutoff, self._max_bytes, now):
                    return
            with self._store.write() as connection:
                dropped_count = unmapped_events.discard_excess(connection, cutoff, self._max_bytes, now)
            if dropped_count and not self._has_dropped:
                self._has_dropped = True
                log.warning(
                    "Events with unmapped codes are dropped early. Raise WARDCAST_KEEP_UNMAPPED_MB to keep more."
                )
            time.sleep(_STEP_SECONDS / 10)  # lets a waiting writer in

    def recover_some(self) -> bool:
        """Take one short step of a sweep. Return whether it has more to do. After an error, it starts again."""
        readers = self._get_readers()
        if readers.mapping != self._mapping:
            with self._store.read() as connection:
                self._swept_until = models.load_position(connection, _NO_MODEL, _name_position(readers))
            self._mapping = readers.mapping
            self._sweep = None
        sweep = self._sweep or self._sweep_events(readers)
        self._sweep = None
        for _ in sweep:
            self._sweep = sweep
            break
        self._is_recovering = self._sweep is not None
        return self._is_recovering

    def _recover_unless_idle(self) -> None:
        if time.monotonic() >= self._idle_until:
            self._idle_until = time.monotonic() + _IDLE_SECONDS
            if self.recover_some():
                self._idle_until = 0.0

    def _sweep_events(self, readers: SiteReaders) -> Iterator[None]:
        """Recover what can be of the events that were stored since the last sweep. Yield after each step."""
        with self._store.read() as connection:
            last_id = unmapped_events.find_last_id(connection)
        until = last_id
        recoverable: list[_Recoverable] = []
        send_at = time.monotonic() + _GATHERING_SECONDS
        while until > self._swept_until:
            with self._store.read() as connection:
                events = unmapped_events.load_read_otherwise(connection, readers.mapping, self._swept_until, until)
            if not events:
                break
            recoverable += filter(None, (_judge(readers, event_id, event) for event_id, event in events.items()))
            until = min(events) - 1
            yield
            if time.monotonic() > send_at:
                yield from self._send_in_steps(recoverable)
                recoverable = []
                send_at = time.monotonic() + _GATHERING_SECONDS
        yield from self._send_in_steps(recoverable)
        if until < last_id:
            with self._store.write() as connection:
                models.save_position(connection, _NO_MODEL, _name_position(readers), last_id)
        self._swept_until = max(self._swept_until, last_id)

    def _send_in_steps(self, recoverable: Sequence[_Recoverable]) -> Iterator[None]:
        recovered_count = 0
        for step in _split_into_steps(recoverable):
            while self._is_busy():
                yield
            with self._store.read() as connection:  # some may have been erased since
                events = unmapped_events.load(connection, [entry.event_id for entry in step])
            if events:
                self._send(list(events.values()))
                with self._store.write() as connection:
                    bound_codes = {entry.event_id: entry.bound_codes for entry in step}
                    recovered_count += unmapped_events.discard_recovered(connection, bound_codes, wall_clock_time())
            yield
        if recovered_count:
            log.info("Kept events read again, since a code in them is now bound: %d.", recovered_count)


def _name_position(readers: SiteReaders) -> str:
    return f"sweep of unmapped events for {readers.mapping}"


def _judge(readers: SiteReaders, event_id: int, kept: UnmappedEvent) -> _Recoverable | None:
    """Return what is now bound in a kept event, if anything. A model that was not running then has no say."""
    unbound, readings = readers.find_unbound_codes(kept.event, kept.model_names)
    bound_codes = set(kept.codes) - unbound
    items = [item for reading in readings for item in reading.items]
    # A code also goes uncounted if the whole event is now ignored, as a test message may be.
    gives_something = any(resources_of(item) or refusal_of(item) for item in items)
    if not any(gives_something or reader.binds(code) for code in bound_codes for reader in readers.in_service):
        return None
    patients = (resource.patient for item in items for resource in resources_of(item))
    return _Recoverable(event_id, next(filter(None, patients), None), len(kept.event.body), bound_codes)


def _split_into_steps(found: Sequence[_Recoverable]) -> Iterator[list[_Recoverable]]:
    """Yield small lists of the events, in which each patient's come together and keep their order."""
    by_patient = defaultdict(list)
    for entry in found:
        by_patient[entry.patient].append(entry)
    waiting = deque(entry for entries in by_patient.values() for entry in entries)
    while waiting:
        step: list[_Recoverable] = []
        patients: set[str | None] = set()
        size = 0
        while waiting and len(step) < _MAX_EVENTS_PER_STEP and size < _MAX_BYTES_PER_STEP:
            patients.add(waiting[0].patient)
            if len(patients) > _MAX_PATIENTS_PER_STEP:
                break
            size += waiting[0].size
            step.append(waiting.popleft())
        yield step
