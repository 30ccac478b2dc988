"""The `Updater`: the one way in which events and the passing of time change a model's patients and versions.

A runner (see `runners`) hands it batches of resources, each with the time to move the store's clock to. It stores them,
works out the *slices* (time steps) and risks of the patients they affect, releases *lessons* (labelled training
examples) and, when one is due, makes a *revision*: a new model version that has learned those lessons.

A patient's *timer* is when time alone next changes something for them. An *outage* is a stretch in which an input's
feed was missing or wrong across the ward. Start at `Updater.apply`, which lists the steps. Times are ms since the
epoch, and `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from wardcast.features.outages import changed_spans
from wardcast.records.events import DeadLetter
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import SliceScope
from wardcast.store.alerting import rollouts
from wardcast.store.alerting.rollouts import AlertCoverage
from wardcast.store.caching.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters, outages
from wardcast.store.privacy import erased_patients
from wardcast.store.records import patients
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.records.patients import PatientState
from wardcast.store.registry import models, versions
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import batched
from wardcast.updater.engine.alerting import update_alerts
from wardcast.updater.engine.attribution import PatientChange, attribute_to_patients
from wardcast.updater.engine.clock import ClockPolicy, EventTimeClock, ProcessingTimeClock, RevisionSchedule
from wardcast.updater.engine.conflict_resolution import upsert_resources
from wardcast.updater.engine.partition_assignment import ALL_PARTITIONS, PartitionAssignment
from wardcast.updater.engine.patient_processor import PatientProcessor
from wardcast.updater.engine.patient_queue import PatientQueue, ScoringConditions
from wardcast.updater.engine.revising import Reviser
from wardcast.updater.guards.input_feeds import FeedGuard
from wardcast.updater.guards.label_sources import LabelSourceGuard


@dataclass(frozen=True)
class UpdaterMode:
    """How an updater runs.

    Attributes:
        wall_clock: The clock follows the computer's time, not the times in the events. See the `clock` module.
        frozen: Lessons are stored, but the model is never revised.
        max_elapsed: Only slices that end within this many ms of their episode's start get a recorded risk or
            give lessons.
        live: False for a replay of history, which raises no alerts and has no latency to protect.
        revises_in_background: Batches go on while a revision is worked out, and a later one publishes it. It is only
            for the wall clock, since what is learned then depends on timing.

    """

    wall_clock: bool = False
    frozen: bool = False
    max_elapsed: int = NEVER
    live: bool = True
    revises_in_background: bool = False


class Updater:
    """Runs one model in a store, alone or beside other workers. It resumes where the last committed batch left off.

    It is not thread-safe. The store is the truth, and all that is held here can be dropped and read again.

    Attributes:
        version: The model version that it scores with.
        clock: The store's clock: every patient has been brought up to this time.
        applied_until: Every event that Kafka received before this time is reflected in the risks.
        outage: A description of the input feeds that are broken, or None.

    """

    def __init__(self, store: Store, stored: StoredModel, mode: UpdaterMode, cache: RiskCache | None = None) -> None:
        self.store = store
        self.stored_model = stored
        self.mode = mode
        self.schedule = RevisionSchedule(stored.model.spec.learning.revise_every)
        self.clock_policy: ClockPolicy = ProcessingTimeClock() if mode.wall_clock else EventTimeClock(self.schedule)
        self._risk_cache = cache
        self._connection: Connection | None = None  # that of the open transaction
        self._states_to_cache: list[PatientState] = []  # written to the risk cache after the commit

        self._processor = PatientProcessor(stored)
        self._reviser = Reviser(store, stored, self.clock_policy, in_background=mode.revises_in_background)
        self._feed_guard = FeedGuard(stored)
        self._label_guard = LabelSourceGuard(stored)
        self._key_filter = KeyFilter()

        self._queue = PatientQueue(stored.id, live=mode.live)
        self._alert_coverage = AlertCoverage()  # read with each transaction, during which nobody can change it
        self._is_rescore_deferred = False  # see `apply_and_rescore`

        with store.read() as connection:
            self._outages = outages.load_in_force(connection, stored.id)
            self.version = versions.load(connection, stored.id, stored.model)
            self._progress = models.load_progress(connection, stored.id)
            self._erased_patients = erased_patients.load(connection)
        self._needs_reload = False
        self.clock = self._progress.clock
        self.applied_until = self._progress.applied_until
        self.outage = self._progress.outage_summary

    @property
    def is_rescoring(self) -> bool:
        """Whether even an empty batch has work: patients wait to be scored again, or a revision to be published."""
        return self._reviser.has_draft or bool(self._queue) or self._is_rescore_deferred

    def apply_and_rescore(
        self,
        arrivals: ResourceBatch | Sequence[Resource],
        now: int,
        letters: Iterable[DeadLetter] = (),
        assignment: PartitionAssignment = ALL_PARTITIONS,
    ) -> list[bool]:
        """`apply` a batch and then, if it brought a new model version, score the patients again with that version.

        Runners call this. Any scoring that is left for later batches shows in `is_rescoring`: what exceeds a live
        batch's cap and, beside other workers, all of it, since a transaction must lock patients in one order.
        """
        version_before = self.version.number
        accepted = self.apply(arrivals, now, letters, assignment)
        if self.version.number != version_before or self._queue.conditions is None:
            if assignment is ALL_PARTITIONS:
                self.apply((), now)
            else:
                self._is_rescore_deferred = True
        return accepted

    def apply(
        self,
        arrivals: ResourceBatch | Sequence[Resource],
        now: int,
        letters: Iterable[DeadLetter] = (),
        assignment: PartitionAssignment = ALL_PARTITIONS,
    ) -> list[bool]:
        """Apply one batch and move the clock to `now`, all or nothing. Return whether each arrival was accepted.

        An arrival is not accepted if the store has a newer version of it, or its patient has been erased. `letters`
        are the events that could not be read, and `assignment` says which patients this worker keeps time for.

        Patients are scored before the model is revised, so a new version reaches them only with the next batch. Call
        `apply_and_rescore` instead, unless another batch follows at once.
        """
        model_id = self.stored_model.id
        if not isinstance(arrivals, ResourceBatch):
            arrivals = ResourceBatch.from_resources(arrivals)
        self._reviser.processing_time = assignment.processing_time
        # 1. Begin, and catch up with the store's clock and version, which another worker may have moved.
        with self.transaction() as connection:
            now = max(now, self.clock, self._queue.timers_due_before)

            # 2. Store the resources and the dead letters, and work out whose facts have changed.
            allowed, accepted = self._erased_patients.leave_out_erased(arrivals)
            upserted = upsert_resources(connection, model_id, allowed, now, self.clock_policy, self._key_filter)
            accepted[accepted.nonzero()] = upserted.accepted
            changes = attribute_to_patients(connection, model_id, self.stored_model.model.layout, upserted)
            dead_letters.save(connection, model_id, letters)
            self._label_guard.record_facts(changes.values())
            self._feed_guard.record_late_facts(changes.values(), self._outages)

            # 3. Update the slices, lessons and risks of those patients, and of those whose timers are due.
            due_ids, timers_run_until = self._queue.take_due(connection, self.clock, now, assignment, len(changes))
            may_alert = self._process_patients(connection, {*changes, *due_ids}, changes, now, assignment)

            # 4. Judge the feeds, revise the model, and move the clock as far as every worker has got. If the feed
            #    has brought a better source of labels, a lone worker relabels its patients before it revises.
            self._review_outages(connection, is_busy=self.mode.live and bool(arrivals))
            new_clock = min(timers_run_until, assignment.others_processed_until)
            self._continue_revision(connection, now)
            has_new_labels = self._review_labels(connection, now, new_clock, is_busy=bool(arrivals))
            if has_new_labels and assignment is ALL_PARTITIONS:
                may_alert |= self._process_patients(connection, set(), {}, now, assignment)
            if self._try_claim_clock(connection, new_clock, assignment.applied_until):
                new_clock = max(new_clock, self.clock)
                self._detect_outages(connection, new_clock)
                self._revise_if_due(connection, new_clock)
                self._advance_clock(connection, new_clock, assignment.applied_until)

            # 5. If an outage has begun, ended or been cleared, update the patients whom it affects. Beside other
            #    workers this waits for the next batch, since a transaction must lock patients in one order.
            if self._queue.changed_spans and assignment is ALL_PARTITIONS:
                may_alert |= self._process_patients(connection, set(), {}, now, assignment)

            # 6. Raise and clear alerts.
            if may_alert:
                update_alerts(connection, self.stored_model, self._alert_coverage, list(may_alert.values()), now)
        # 7. Leaving the outermost `transaction` commits, and then writes the risk cache.
        was_accepted: list[bool] = accepted.tolist()
        return was_accepted

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Make one commit of all the batches applied within. If it fails, it is as if none had been.

        A runner uses the connection to store its position in its source, which then commits with the batches.
        """
        if self._connection:
            yield self._connection
            return
        state_before = (self.stored_model, self.version, self.clock, self.applied_until)
        timers_due_before = self._queue.timers_due_before
        try:
            with self.store.write() as connection:
                self._connection = connection
                locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, self.stored_model.id, shared=True)
                self._catch_up(connection)
                if self.mode.live:
                    self._alert_coverage = rollouts.load_coverage(
                        connection, self.stored_model, self._progress.alerting
                    )
                yield connection
                # Read before the commit, while the patients are locked and so their risks are known to be current.
                current_at = self._risk_cache.now() if self._risk_cache else 0.0
        except BaseException:
            self.stored_model, self.version, self.clock, self.applied_until = state_before
            self._queue.timers_due_before = timers_due_before
            self._drop_memory()
            raise
        finally:
            states_to_cache = self._states_to_cache
            self._states_to_cache = []
            self._connection = None
        self._reviser.start_drafting()
        if self._risk_cache:
            self._risk_cache.put_risks(self.stored_model.cache_namespace, states_to_cache, current_at)

    def reload(self) -> None:
        """Take up what was changed around it in the open transaction, such as a promotion. A new one does so itself."""
        with self.transaction() as connection:
            self._catch_up(connection)

    # Patients

    def _process_patients(
        self,
        connection: Connection,
        patient_ids: set[str],
        changes: Mapping[str, PatientChange],
        now: int,
        assignment: PartitionAssignment,
    ) -> dict[str, PatientState]:
        """Lock and update the given patients, and some who wait to be scored again.

        Return their new states by id, for alerting. With alerts off, return none.
        """
        self._processor.patient_cache.set_assignment(assignment)
        conditions = self._read_scoring_conditions(now, assignment)
        self._queue.queue_outdated(connection, conditions, assignment, self._label_guard.list_patients_to_relabel)
        self._is_rescore_deferred = False
        all_ids = patient_ids | self._queue.take_outdated(besides=patient_ids)
        may_alert: dict[str, PatientState] = {}
        for group_ids in batched(sorted(all_ids)):  # every worker locks in this order, so none deadlock
            checkpoints = patients.lock(connection, self.stored_model.id, group_ids)
            # Another worker may have taken one of them to a later time, and no patient's clock goes back.
            until = max(now, *(checkpoint.clock for checkpoint in checkpoints.values()))
            scope = self._build_scope(max(until, assignment.processing_time))
            states = self._processor.process_patients(connection, self.version, checkpoints, changes, until, scope)
            if self._risk_cache:
                self._states_to_cache += states
            if self._alert_coverage.is_recording:
                may_alert |= {state.patient: state for state in states}
        return may_alert

    def _read_scoring_conditions(self, now: int, assignment: PartitionAssignment) -> ScoringConditions:
        version_time = self.version.time
        coverage = self._alert_coverage
        return ScoringConditions(
            baseline_version=self._progress.baseline_version,
            revision_period=None if version_time is None else self.schedule.period_number(version_time),
            owned_partitions=assignment.owned_partitions,
            alert_coverage=coverage,
            alerting_units=frozenset(unit for unit in coverage.named_units if coverage.is_on(unit, now)),
        )

    def _build_scope(self, now: int) -> SliceScope:
        """Return which of the slices that close at `now` get a recorded risk, and which give lessons."""
        cutoffs = self.clock_policy.serving_cutoffs(self.clock, now)
        return SliceScope(
            max_elapsed=self.mode.max_elapsed,
            served_from=cutoffs.served_from,
            first_slice_served_from=cutoffs.first_slice_served_from,
            learns_from=self.stored_model.teaches_from,
            kept_from=self._progress.kept_from,
            outages=sorted(self._outages),
        )

    # The feeds, the model and the clock. Only the worker that holds the lock on the clock changes these.

    def _review_outages(self, connection: Connection, *, is_busy: bool) -> None:
        """Judge outages again if their events may have come. This cannot wait for the clock, which may stand still."""
        is_needed = self._feed_guard.needs_review(self._progress.feeds_checked_until, is_busy=is_busy)
        if is_needed and models.try_lock_clock(connection, self.stored_model.id):
            self._catch_up(connection)
            self._feed_guard.review_outages(connection, self._progress.feeds_checked_until, self._progress.clock)
            self._catch_up(connection)

    def _review_labels(self, connection: Connection, now: int, new_clock: int, *, is_busy: bool) -> bool:
        """See whether a live feed allows a better source of labels, and return whether the source has changed.

        A replay chooses before it starts, so that its result does not depend on where its batches end.
        """
        if not self.mode.live:
            return False
        is_revision_due = False  # one that is worked out in the background brings its own survey
        if not (self.mode.revises_in_background and self._may_revise):
            is_scheduled = self.schedule.is_crossed(self.clock, new_clock)
            is_revision_due = is_scheduled or self._is_revision_due(connection, new_clock)  # a back-fill's is early
        is_needed = self._label_guard.needs_survey(is_revision_due=is_revision_due, is_busy=is_busy)
        if not (is_needed and models.try_lock_clock(connection, self.stored_model.id)):
            return False
        changes_before = self.stored_model.labels.changes
        self._label_guard.survey(connection, now)
        self._catch_up(connection)
        return self.stored_model.labels.changes != changes_before

    def _try_claim_clock(self, connection: Connection, new_clock: int, applied_until: int) -> bool:
        """Lock the clock until the commit, if it would move and no other worker holds it. Return whether it did."""
        would_move = new_clock > self.clock or applied_until > self.applied_until
        if not (would_move and models.try_lock_clock(connection, self.stored_model.id)):
            return False
        self._catch_up(connection)
        return True

    def _detect_outages(self, connection: Connection, new_clock: int) -> None:
        if self._feed_guard.detect_outages(connection, self._progress.feeds_checked_until, new_clock):
            self._catch_up(connection)

    @property
    def _may_revise(self) -> bool:
        return not (self.mode.frozen or self._progress.paused or self.clock == ALWAYS)

    def _is_revision_due(self, connection: Connection, new_clock: int) -> bool:
        return self._may_revise and self._reviser.is_due(connection, self.clock, new_clock)

    def _revise_if_due(self, connection: Connection, new_clock: int) -> None:
        """Learn the pending lessons, as a new version, if the move to `new_clock` calls for a revision."""
        is_due = self._is_revision_due(connection, new_clock)
        if is_due and not self._label_guard.list_patients_to_relabel(connection, limit=1):
            needs_survey = self._label_guard.has_better_source
            self.version = self._reviser.begin(connection, self.version, new_clock, needs_survey=needs_survey)

    def _continue_revision(self, connection: Connection, now: int) -> None:
        """Take a revision that is in the background a step further. If its survey changes the labels, it is dropped."""
        if not (self._reviser.needs_clock(self.clock) and models.try_lock_clock(connection, self.stored_model.id)):
            return
        self._catch_up(connection)
        if survey := self._reviser.take_survey():
            self._label_guard.follow(connection, survey, now)
            self._catch_up(connection)
        self.version = self._reviser.carry_on(connection, self.version, self.clock)

    def _advance_clock(self, connection: Connection, new_clock: int, applied_until: int) -> None:
        self.clock = new_clock
        self.applied_until = max(applied_until, self.applied_until)
        models.advance_clock(connection, self.stored_model.id, self.clock, self.applied_until)

    # Keeping memory in step with the store

    def _catch_up(self, connection: Connection) -> None:
        """Read what another worker or a person may have changed: the clock, version, labels, outages and erasures."""
        erasures_before = self._progress.erasure_count
        labels_before = self.stored_model.labels
        self._progress = models.load_progress(connection, self.stored_model.id)
        stored = self.stored_model.with_labels(self._progress.labels)
        self.stored_model = stored
        if self._progress.erasure_count != erasures_before or stored.labels.changes != labels_before.changes:
            self._drop_memory()
        if self._needs_reload:
            self._erased_patients = erased_patients.load(connection)
        self.clock = self._progress.clock
        self.applied_until = self._progress.applied_until
        self.outage = self._progress.outage_summary
        self._reload_outages(connection)
        if self._progress.version != self.version.number or self._needs_reload:
            self.version = versions.load(connection, stored.id, stored.model, self._progress.version)
            self._needs_reload = False

    def _reload_outages(self, connection: Connection) -> None:
        """If the outages have changed, have patients read afresh, to replace the findings and lessons that differ."""
        previous = self._outages
        self._outages = outages.load_in_force(connection, self.stored_model.id)
        if self._outages != previous:
            self._queue.changed_spans += changed_spans(self.stored_model.model.layout, previous, self._outages)
            self._processor = PatientProcessor(self.stored_model)
            self._queue.conditions = None

    def _drop_memory(self) -> None:
        """Forget what is held in memory, which may rest on undone work, an erased patient or earlier labels."""
        self._processor = PatientProcessor(self.stored_model)
        self._reviser.restart(self.stored_model)
        self._feed_guard = FeedGuard(self.stored_model)
        self._label_guard = LabelSourceGuard(self.stored_model)
        self._key_filter = KeyFilter()
        self._queue.forget_outdated()
        self._needs_reload = True
