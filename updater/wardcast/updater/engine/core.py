"""`apply`: the one way in which facts and the clock change a store."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from sqlalchemy import Connection

from wardcast.features.outages import TimeSpan, changed_spans
from wardcast.records.events import DeadLetter
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import SliceScope
from wardcast.store.caching.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters, outages
from wardcast.store.privacy import erased_patients
from wardcast.store.records import patients, slices
from wardcast.store.records.patients import PatientState
from wardcast.store.registry import models, versions
from wardcast.store.registry.models import ModelProgress, StoredModel
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import batched
from wardcast.updater.engine.alerting import update_alerts
from wardcast.updater.engine.attribution import PatientChange, attribute_to_patients
from wardcast.updater.engine.clock import ClockPolicy, EventTimeClock, ProcessingTimeClock, RevisionSchedule
from wardcast.updater.engine.conflict_resolution import upsert_resources
from wardcast.updater.engine.partition_assignment import ALL_PARTITIONS, PartitionAssignment
from wardcast.updater.engine.patient_processor import PatientProcessor
from wardcast.updater.engine.revising import Reviser
from wardcast.updater.guards.input_feeds import FeedGuard

MAX_RESCORED_PER_BATCH = 500


@dataclass(frozen=True)
class UpdaterMode:
    wall_clock: bool = False  # `now` is the time of receipt, not the events' own
    frozen: bool = False
    first: int = NEVER
    live: bool = True  # a replay of history raises no alerts


class Updater:
    """Runs one model in a store, alone or beside others. It resumes wherever the last committed batch left off."""

    def __init__(self, store: Store, stored: StoredModel, mode: UpdaterMode, cache: RiskCache | None = None) -> None:
        self.store, self.stored_model, self.mode, self._cache = store, stored, mode, cache
        self.schedule = RevisionSchedule(stored.model.spec.learning.revise_every)
        self.clock_policy: ClockPolicy = ProcessingTimeClock() if mode.wall_clock else EventTimeClock(self.schedule)
        self._connection: Connection | None = None
        self._uncached: list[PatientState] = []
        self._settler, self._reviser = PatientProcessor(stored), Reviser(stored, self.clock_policy)
        self._scored: object = None  # the version, share and alerting under which everyone is to be scored
        self._unscored: set[str] = set()
        self._feeds = FeedGuard(stored)
        self._spans_to_revisit: list[TimeSpan] = []  # whose slices an outage has changed
        with store.read() as connection:
            self._outages = outages.load_in_force(connection, stored.id)
            self.version = versions.load(connection, stored.id, stored.model)
            self._reached, self._loaded = models.load_progress(connection, stored.id), True
            self._erased = erased_patients.load(connection)
        self.clock, self.applied_until, self.outage = self._reached.clock, self._reached.applied, self._reached.outage

    def apply(
        self,
        arrivals: Sequence[Resource],
        now: int,
        letters: Iterable[DeadLetter] = (),
        assignment: PartitionAssignment = ALL_PARTITIONS,
    ) -> list[bool]:
        """Apply a batch and move the clock to `now`, all or nothing. Return whether each arrival stands.

        1. Catch up with the store's clock and version, which another worker may have moved.
        2. Store the resources that win, and the dead letters. Work out whose they are.
        3. Lock and settle each patient who was touched or is due: slices, lessons, current risk.
        4. Move the clock as far as every worker has settled. Judge the feeds, then make any revision that is due.
           If an outage has begun, ended or been cleared, settle the patients again.
        5. Raise and clear those patients' alerts.
        6. Commit. To commit the source's position too, the caller stores it within `transaction`.
        7. Write the cache.

        After a start, a new version, a new share or a change in the outages, the next batches score every active
        patient, even empty ones.
        """
        own = self.stored_model.id
        with self.transaction() as connection:
            now = max(now, self.clock)
            replaced, written, won = upsert_resources(
                connection, own, self._erased.filter_resources(arrivals), now, self.clock_policy
            )
            changes = attribute_to_patients(connection, own, replaced, written)
            dead_letters.save(connection, own, letters)
            self._feeds.record_late_facts(chain(replaced, written), self._outages)

            named = {
                *changes,
                *patients.list_with_due_timers(
                    connection, own, now, assignment.partition_count, assignment.owned_partitions
                ),
            }
            settled = self._settle(connection, named, changes, now, assignment)

            self._review_outages(connection, is_busy=self.mode.live and bool(arrivals))
            self._advance(connection, min(now, assignment.others_processed_until), assignment.applied_until)
            # Beside other workers this waits for the next batch, since patients must be locked in one order.
            if self._spans_to_revisit and assignment is ALL_PARTITIONS:
                settled |= self._settle(connection, set(), {}, now, assignment)
            if settled:
                update_alerts(connection, self.stored_model, list(settled.values()), now)
        return won

    def _settle(
        self,
        connection: Connection,
        named: set[str],
        changes: Mapping[str, PatientChange],
        now: int,
        share: PartitionAssignment,
    ) -> dict[str, PatientState]:
        """Bring the `named` patients up to date, and some who wait to be scored. Return those who may raise alerts."""
        model_id = self.stored_model.id
        self._settler.patient_cache.set_assignment(share)
        may_alert: dict[str, PatientState] = {}
        for some in batched(sorted(self._with_unscored(connection, named, share, self._is_alerting))):
            last = patients.lock(connection, model_id, some)
            until = max(now, *(one.clock for one in last.values()))  # another worker may have read the time later
            scope = self._scope(max(until, share.processing_time))
            settled = self._settler.process_patients(connection, self.version, last, changes, until, scope)
            if self._cache:
                self._uncached += settled
            if self._is_alerting:
                may_alert |= {one.patient: one for one in settled}
        return may_alert

    @property
    def _is_alerting(self) -> bool:
        return self.mode.live and self._reached.alerting

    @property
    def is_rescoring(self) -> bool:
        """Whether patients wait to be scored again, so that an empty batch has work to do."""
        return bool(self._unscored or self._spans_to_revisit)

    def _with_unscored(
        self, connection: Connection, named: set[str], share: PartitionAssignment, alerting: bool
    ) -> set[str]:
        """Add some who wait to be scored again: in service only a few, so that events do not queue behind them.

        An early revision makes nobody wait. It reaches each patient with their next event or slice.
        """
        time = self.version.time
        scoring = (
            self._reached.baseline,
            None if time is None else self.schedule.period_number(time),
            share.owned_partitions,
            alerting,
        )
        if scoring != self._scored:
            active = patients.list_with_due_timers(
                connection, self.stored_model.id, NEVER, share.partition_count, share.owned_partitions
            )
            self._scored, self._unscored = scoring, {*filter(share.owns_patient, self._unscored), *active}
        while self._spans_to_revisit:
            changed = slices.list_patients_between(connection, self.stored_model.id, *self._spans_to_revisit.pop())
            self._unscored.update(filter(share.owns_patient, changed))
        self._unscored -= named
        count = min(len(self._unscored), MAX_RESCORED_PER_BATCH if self.mode.live else NEVER)
        return named | {self._unscored.pop() for _ in range(count)}

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Make one commit of all the batches applied within. If it fails, it is as if none had been."""
        if self._connection:
            yield self._connection
            return
        before = self.version, self.clock, self.applied_until
        try:
            with self.store.write() as self._connection:
                locks.acquire_for_transaction(
                    self._connection, locks.LockKey.BATCHES, self.stored_model.id, shared=True
                )
                self._catch_up(self._connection)
                yield self._connection
                current_at = self._cache.now() if self._cache else 0.0
        except BaseException:
            self.version, self.clock, self.applied_until = before
            self._forget()
            raise
        finally:
            written, self._uncached, self._connection = self._uncached, [], None
        if self._cache:
            self._cache.put_risks(self.stored_model.token, written, current_at)

    def _forget(self) -> None:
        """Drop all that is held in memory, which may rest on work that the store lacks."""
        self._settler, self._reviser = (
            PatientProcessor(self.stored_model),
            Reviser(self.stored_model, self.clock_policy),
        )
        self._scored, self._unscored, self._loaded = None, set(), False
        self._feeds = FeedGuard(self.stored_model)

    def _catch_up(self, connection: Connection) -> ModelProgress:
        before, self._reached = self._reached, (reached := models.load_progress(connection, self.stored_model.id))
        if reached.erasures != before.erasures:
            self._forget()
        if not self._loaded:
            self._erased = erased_patients.load(connection)
        self.clock, self.applied_until, self.outage = reached.clock, reached.applied, reached.outage
        self._take_up_outages(connection)
        if reached.version != self.version.number or not self._loaded:
            self.version = versions.load(connection, self.stored_model.id, self.stored_model.model, reached.version)
            self._loaded = True
        return reached

    def _scope(self, now: int) -> SliceScope:
        served_from, admitted_from = self.clock_policy.serving_cutoffs(self.clock, now)
        teaches_from, kept_from = self.stored_model.teaches_from, self._reached.kept_from
        return SliceScope(self.mode.first, served_from, admitted_from, teaches_from, kept_from, sorted(self._outages))

    def _take_up_outages(self, connection: Connection) -> None:
        """If the outages have changed, have patients read afresh, to replace the findings and lessons that differ."""
        before, self._outages = self._outages, outages.load_in_force(connection, self.stored_model.id)
        if self._outages != before:
            self._spans_to_revisit += changed_spans(self.stored_model.model.layout, before, self._outages)
            self._settler, self._scored = PatientProcessor(self.stored_model), None

    def _review_outages(self, connection: Connection, *, is_busy: bool) -> None:
        """Judge outages again if their events may have come. This cannot wait for the clock, which may stand still."""
        is_needed = self._feeds.needs_review(self._reached.watched, is_busy=is_busy)
        if is_needed and models.try_lock_clock(connection, self.stored_model.id):
            reached = self._catch_up(connection)
            self._feeds.review_outages(connection, reached.watched, reached.clock)
            self._catch_up(connection)

    def _advance(self, connection: Connection, now: int, applied: int) -> None:
        if (now <= self.clock and applied <= self.applied_until) or not models.try_lock_clock(
            connection, self.stored_model.id
        ):
            return
        reached = self._catch_up(connection)
        now = max(now, self.clock)
        if self._feeds.detect_outages(connection, reached.watched, now):
            self._catch_up(connection)
        learns = not (self.mode.frozen or reached.paused) and self.clock != ALWAYS
        if learns and self._reviser.is_due(connection, self.clock, now):
            self.version = self._reviser.publish_revision(connection, self.version, now)
        self.clock, self.applied_until = now, max(applied, self.applied_until)
        models.advance_clock(connection, self.stored_model.id, self.clock, self.applied_until)
