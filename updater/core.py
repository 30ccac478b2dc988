"""`apply`: the one way in which facts and the clock change a store."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import Summary
from sqlalchemy import Connection

from updater.guard import trusted_intervals
from updater.settling import Settler
from updater.share import EVERYONE, Share
from updater.standing import supersede
from wardcast.model.events import DeadLetter
from wardcast.model.facts import Resource
from wardcast.model.revision import revise
from wardcast.model.slices import Scope
from wardcast.model.times import ALWAYS, MINUTE, NEVER
from wardcast.model.version import ModelVersion
from wardcast.store import dead_letters, lessons, locks, models, patients
from wardcast.store.bulk import batched
from wardcast.store.cache import Cache
from wardcast.store.database import Store
from wardcast.store.models import StoredModel
from wardcast.store.patients import Settled

_DOWNTIME = 5 * MINUTE
"""Under the wall clock, a slice that closes this long after its end was never served."""

_revising = Summary("wardcast_revision_duration_seconds", "Time to claim lessons and publish a version")


@dataclass(frozen=True)
class Mode:
    wall: bool = False  # `now` is the time of receipt, not the events' own
    frozen: bool = False
    first: int = NEVER


class Updater:
    """Runs one model in a store, alone or beside others. It resumes wherever the last committed batch left off."""

    def __init__(self, store: Store, stored: StoredModel, mode: Mode, cache: Cache | None = None) -> None:
        self.store, self.stored, self.mode, self._cache = store, stored, mode, cache
        self._earlier: deque[ModelVersion] = deque(maxlen=8)  # recent versions, which served the pending lessons
        self._connection: Connection | None = None
        self._uncached: list[Settled] = []
        self._settler = Settler(stored)
        self._scored: tuple[int, frozenset[int]] | None = None  # the version and share that last scored everyone
        with store.read() as connection:
            self.version = models.version(connection, stored)
            self.clock, self.applied, _ = models.reached(connection, stored.id)
        self._loaded = True

    def apply(
        self,
        arrivals: Sequence[Resource],
        now: int,
        letters: Iterable[DeadLetter] = (),
        share: Share = EVERYONE,
    ) -> list[bool]:
        """Apply a batch and move the clock to `now`, all or nothing. Return whether each arrival stands.

        1. Catch up with the store's clock and version, which another worker may have moved.
        2. Store the resources that win, and the dead letters.
        3. Lock and settle each patient who was touched or is due: slices, lessons, current risk.
        4. Move the clock as far as every worker has settled. If that passes a revision, publish the next version.
        5. Commit. To commit the source's position too, the caller stores it within `transaction`.
        6. Write the cache.

        After a start, a new version or a new share, every active patient is due in the next batch, even an empty one.
        """
        own = self.stored.id
        with self.transaction() as connection:
            now = max(now, self.clock)
            changes, won = supersede(connection, own, arrivals, now if self.mode.wall else None)
            dead_letters.save(connection, own, letters)

            self._settler.take_share(share)
            scoring = self.version.number, share.own
            due = patients.due(connection, own, now if scoring == self._scored else NEVER, share.partitions, share.own)
            for some in batched(sorted({*changes, *due})):
                last = patients.lock(connection, own, some)
                until = max(now, *(one.clock for one in last.values()))  # another worker may have read the time later
                settled = self._settler.settle(
                    connection, self.version, last, changes, until, self._scope(max(until, share.real_time))
                )
                patients.save(connection, own, until, settled)
                self._uncached += settled if self._cache else []
            self._scored = scoring

            self._advance(connection, min(now, share.others_settled), share.applied)
        return won

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Make one commit of all the batches applied within. If it fails, it is as if none had been."""
        if self._connection:
            yield self._connection
            return
        before = self.version, self.clock, self.applied
        try:
            with self.store.write() as self._connection:
                locks.take(self._connection, locks.Lock.BATCHES, self.stored.id, shared=True)
                self._catch_up(self._connection)
                yield self._connection
                current_at = self._cache.now() if self._cache else 0.0
        except BaseException:
            self.version, self.clock, self.applied = before
            self._forget()
            raise
        finally:
            written, self._uncached, self._connection = self._uncached, [], None
        if self._cache:
            self._cache.keep_risks(self.stored.token, written, current_at)

    def _forget(self) -> None:
        """Drop all that is held in memory, which may rest on work that the store lacks."""
        self._settler = Settler(self.stored)
        self._scored = None
        self._earlier.clear()
        self._loaded = False

    def _catch_up(self, connection: Connection) -> None:
        self.clock, self.applied, newest = models.reached(connection, self.stored.id)
        if newest != self.version.number or not self._loaded:
            if self._loaded:
                self._earlier.append(self.version)
            self.version, self._loaded = models.version(connection, self.stored, newest), True

    def _scope(self, now: int) -> Scope:
        served_from, admitted_from = self.clock, NEVER
        if self.mode.wall:
            served_from, admitted_from = max(self.clock, now - _DOWNTIME), now - _DOWNTIME
        return Scope(self.mode.first, served_from, admitted_from, self.stored.teaches_from)

    def _advance(self, connection: Connection, now: int, applied: int) -> None:
        if (now <= self.clock and applied <= self.applied) or not models.take_clock(connection, self.stored.id):
            return
        self._catch_up(connection)
        now, every = max(now, self.clock), self.stored.model.spec.learning.revise_every
        if not self.mode.frozen and self.clock != ALWAYS and now // every > self.clock // every:
            with _revising.time():
                self.version = self._revised(connection, now)
        self.clock, self.applied = now, max(applied, self.applied)
        models.advance(connection, self.stored.id, self.clock, self.applied)

    def _revised(self, connection: Connection, now: int) -> ModelVersion:
        stored, current = self.stored, self.version
        revision = models.next_revision(connection, stored.id)
        claimed = lessons.claim(connection, stored.id, trusted_intervals(connection, stored, now), revision)
        if not claimed:
            return current

        def earlier(number: int) -> ModelVersion:
            kept = (version for version in (current, *self._earlier) if version.number == number)
            if not (version := next(kept, None)):
                self._earlier.append(version := models.version(connection, stored, number))
            return version

        version = revise(current, lessons.claimed(connection, stored.id, revision, claimed), now, earlier)
        self._earlier.append(current)
        models.publish(connection, stored.id, version, revision, len(claimed))
        return version
