"""`apply`: the one way in which facts and the clock change a store."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from updater.guard import trusted_intervals
from updater.settling import Settler
from updater.standing import supersede
from wardcast.model.facts import Refusal, Resource
from wardcast.model.revision import revise
from wardcast.model.risk import Risk
from wardcast.model.slices import Scope
from wardcast.model.times import ALWAYS, MINUTE, NEVER
from wardcast.model.version import ModelVersion
from wardcast.store import dead_letters, lessons, models, patients
from wardcast.store.bulk import batched
from wardcast.store.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.models import StoredModel

_DOWNTIME = 5 * MINUTE
"""Under the wall clock, a slice that closes this long after its end was never served."""


@dataclass(frozen=True)
class Mode:
    wall: bool = False  # `now` is the time of receipt, not the events' own
    frozen: bool = False
    first: int = NEVER


class Updater:
    """Runs one model in a store. It resumes wherever the last committed batch left off."""

    def __init__(self, store: Store, stored: StoredModel, mode: Mode, cache: RiskCache | None = None) -> None:
        self.store, self.stored, self.mode, self._cache = store, stored, mode, cache
        self._settler = Settler(stored)
        self._earlier: deque[ModelVersion] = deque(maxlen=8)  # recent versions, which served the pending lessons
        self._connection: Connection | None = None
        self._uncached: list[tuple[str, Risk, int]] = []
        with store.write() as connection:
            self.version = models.version(connection, stored)
            self.clock, self._commits = models.clock(connection, stored.id)
            patients.wake_active(connection, stored.id)  # the model file's settings may have changed

    def apply(
        self,
        arrivals: Sequence[Resource],
        now: int,
        refusals: Iterable[Refusal] = (),
        position: tuple[str, int] | None = None,
    ) -> list[bool]:
        """Apply a batch and move the clock to `now`, all or nothing. Return whether each arrival stands.

        1. Store the resources that win, and the refusals.
        2. Settle each patient who was touched or is due: slices, lessons, current risk.
        3. If the schedule says so, claim the lessons and publish the next version.
        4. Store the clock and the source's position, and commit.
        5. Write the cache.

        A new version makes every active patient due, so the next batch, even an empty one, rescores them.
        """
        own, now = self.stored.id, max(now, self.clock)
        served_from, admitted_from = self.clock, NEVER
        if self.mode.wall:
            served_from, admitted_from = max(self.clock, now - _DOWNTIME), now - _DOWNTIME
        scope = Scope(self.mode.first, served_from, admitted_from, self.stored.teaches_from)
        with self.transaction() as connection:
            self._commits += 1
            changes, won = supersede(connection, own, arrivals, now if self.mode.wall else None)
            dead_letters.add(connection, own, refusals)
            for some in batched(sorted({*changes, *patients.due(connection, own, now)})):
                settled = self._settler.settle(connection, self.version, some, changes, self.clock, now, scope)
                patients.save(connection, own, self._commits, settled)
                self._uncached += settled if self._cache else []
            if self._revision_is_due(now):
                self.version = self._revised(connection, now)
            self.clock = now
            models.advance(connection, own, now, self._commits)
            if position:
                models.save_position(connection, own, *position)
        return won

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Make one commit of all the batches applied within. If it fails, it is as if none had been."""
        if self._connection:
            yield self._connection
            return
        before = self.version, self.clock, self._commits
        try:
            with self.store.write() as self._connection:
                yield self._connection
        except BaseException:
            self.version, self.clock, self._commits = before
            self._settler = Settler(self.stored)  # its charts hold facts that the store now lacks
            self._earlier.clear()
            raise
        finally:
            written, self._uncached, self._connection = self._uncached, [], None
        if self._cache:
            for patient, risk, _ in written:
                self._cache.put(self.stored.id, patient, self._commits, risk)

    def _revision_is_due(self, now: int) -> bool:
        every = self.stored.model.spec.learning.revise_every
        return not self.mode.frozen and self.clock != ALWAYS and now // every > self.clock // every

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
        patients.wake_active(connection, stored.id)
        return version
