"""Decides when a model is revised, and publishes the version that has learned the lessons which were ready.

A *revision* is one incremental update of the model, and a *lesson* is a labelled training example. It has three steps:

1. **Begin.** Note the *premises*: all but the lessons themselves that the revision will rest on.
2. **Draft.** `revision_drafts` works it out, and writes nothing.
3. **Publish.** Claim its lessons and, if the premises still hold, store the new version.

A replay takes all three in one batch, as does anything else that follows the events' times, so that the same events
always teach the same. A service on the wall clock drafts in a thread while its batches go on, and each later batch then
claims a few lessons. Nothing takes effect until the last of those commits. Lessons that come meanwhile, corrections
too, wait for the next revision.

`Updater` calls the steps that write while it holds the lock on the clock, so only one worker does.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from secrets import token_hex
from typing import NamedTuple

from prometheus_client import Summary
from sqlalchemy import Connection

from wardcast.learning.label_sources import FeedSurvey
from wardcast.records.times import ALWAYS, MINUTE
from wardcast.service.logs import log_failure
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.learning import holds, labels, lessons, revision_leases
from wardcast.store.learning.revision_leases import RevisionLease
from wardcast.store.registry import models, versions
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.clock import ClockPolicy, RevisionSchedule
from wardcast.updater.engine.revision_drafts import RevisionDraft, RevisionDrafter
from wardcast.updater.guards.outcome_feeds import list_uncounted_spans
from wardcast.updater.guards.revisions import begin_hold, hold_lessons
from wardcast.versions.version import ModelVersion

EARLY_REVISION_LESSONS = 50_000
"""In live service, this many new lessons bring a revision forward."""
BLOCKS_CLAIMED_PER_BATCH = 1000
"""How many blocks of lessons one batch claims for a draft from the thread. The cap keeps live latency low."""
LEASE_PERIOD = 2 * MINUTE
"""If a worker has not been heard from for this long, another takes its revision over."""

_revision_seconds = Summary(
    "wardcast_revision_duration_seconds", "Time from the start of a revision to its publication"
)


class _Premises(NamedTuple):
    """If any of these has changed, a draft is thrown away. So it is after an erasure or a change of labels."""

    version: int  # a promotion or a rollback moves it
    is_paused: bool
    holds: list[holds.HoldRecord]
    held_spans: lessons.TimeSpans
    broken_spans: lessons.TimeSpans


@dataclass
class _Attempt:
    """A revision that has begun."""

    current: ModelVersion
    time: int  # the clock when it began, which the new version bears
    premises: _Premises
    held_spans: lessons.TimeSpans  # the stretches whose lessons it leaves
    needs_survey: bool
    began_at: float  # on the monotonic clock, in seconds
    lease_expires: int = ALWAYS
    drafting: Future[RevisionDraft] | None = None
    survey: FeedSurvey | None = None  # the thread fills it in
    claimed_block_count: int = 0


class Reviser:
    """Decides when one model is revised, and revises it. With `in_background`, drafts are made in a thread.

    Attributes:
        processing_time: The computer's time, from a worker whose clock may lag it. Leases then run on this, since
            under a backlog one batch can move the clock by more than `LEASE_PERIOD`.

    """

    def __init__(self, store: Store, stored: StoredModel, clock_policy: ClockPolicy, *, in_background: bool) -> None:
        self._store = store
        self._clock_policy = clock_policy
        self._schedule = RevisionSchedule(stored.model.spec.learning.revise_every)
        self._executor = ThreadPoolExecutor(1, "revision") if in_background else None
        self._worker = token_hex(8)  # its name on a lease
        self._attempt: _Attempt | None = None
        self.processing_time = ALWAYS
        self.restart(stored)

    def restart(self, stored: StoredModel) -> None:
        """Forget all that is held in memory. A revision that was under way is begun again."""
        if self._attempt and self._attempt.drafting:
            self._attempt.drafting.cancel()
        self._attempt = None
        self._stored = stored
        self._drafter = RevisionDrafter(stored)
        self._last_seen_lesson_id = 0  # the newest that there was when this worker last began a revision
        self._may_be_owed = self._executor is not None  # whether to look for an unfinished revision at once

    @property
    def has_draft(self) -> bool:
        """Whether the thread has finished, so that `carry_on` has work to do."""
        return bool(self._attempt and self._attempt.drafting and self._attempt.drafting.done())

    def is_due(self, connection: Connection, clock: int, now: int) -> bool:
        """Return whether to begin a revision on moving from `clock` to `now`.

        One is due on schedule, when many lessons wait, and when the last was left unfinished.
        """
        if self._attempt:
            return False
        if self._schedule.is_crossed(clock, now):
            return True
        may_be_early = self._clock_policy.may_revise_early(clock, now)
        if may_be_early or self._may_be_owed:
            lease = revision_leases.find(connection, self._stored.id)
            self._may_be_owed = lease is not None and self._may_take(lease, now)
        if self._may_be_owed:
            return True
        return may_be_early and lessons.has_pending_at_least(
            connection, self._stored.id, self._last_seen_lesson_id, EARLY_REVISION_LESSONS
        )

    def begin(self, connection: Connection, current: ModelVersion, now: int, *, needs_survey: bool) -> ModelVersion:
        """Begin a revision and, unless it is for the thread, finish it. Return the version that is then in service.

        That is still `current` if no lesson is ready, or `guards.revisions` stops the new version. Lessons are not
        ready if their outcome's feed looks broken, or if they wait for a person to release an outage of an input feed
        (see `outages.load_held_spans`), or if a new source of labels has a longer lag.

        With `needs_survey`, the thread also surveys the feed for a better source of labels: see `take_survey`.
        """
        stored = self._stored
        self._may_be_owed = False
        lease = revision_leases.find(connection, stored.id) if self._executor else None
        if lease and not self._may_take(lease, now):
            return current
        began_at = time.monotonic()
        self._last_seen_lesson_id = lessons.last_id(connection)
        premises = self._load_premises(connection)
        held_spans = [*premises.held_spans, *labels.find_unripe_spans(stored, now)]
        lessons.drop_unpublished_claims(connection, stored.id)
        lessons.split_waiting(
            connection, stored.id, len(stored.model.intervals), list_uncounted_spans(stored, held_spans)
        )
        attempt = _Attempt(current, now, premises, held_spans, needs_survey, began_at)
        if self._executor:
            self._renew_lease(connection, attempt, now)
            self._attempt = attempt
            return current
        draft = self._drafter.draft(connection, current, now, held_spans)
        self._claim(connection, attempt, draft, limit=None)
        return self._publish(connection, attempt, draft, now) or current

    def start_drafting(self) -> None:
        """Hand the thread a revision that has begun. Call this after each commit, since it must see what that wrote."""
        attempt = self._attempt
        if self._executor and attempt and not attempt.drafting:
            attempt.drafting = self._executor.submit(self._draft_from_snapshot, self._stored, self._drafter, attempt)

    def needs_clock(self, clock: int) -> bool:
        """Return whether `carry_on` has anything to write."""
        attempt = self._attempt
        if not attempt:
            return False
        return self.has_draft or self._lease_time(clock) > attempt.lease_expires - LEASE_PERIOD // 2

    def take_survey(self) -> FeedSurvey | None:
        """Return, once, the survey that came with a draft. It must be acted on before `carry_on` publishes that."""
        if not (self._attempt and self.has_draft):
            return None
        survey = self._attempt.survey
        self._attempt.survey = None
        return survey

    def carry_on(self, connection: Connection, current: ModelVersion, clock: int) -> ModelVersion:
        """Take a revision that is in the thread a step further, and return the version that is then in service."""
        attempt = self._attempt
        if not attempt:
            return current
        lease = revision_leases.find(connection, self._stored.id)
        if not lease or lease.worker != self._worker:  # it was taken over, or the clock was set back
            self.restart(self._stored)
            return current
        self._renew_lease(connection, attempt, clock)
        if not (attempt.drafting and attempt.drafting.done()) or attempt.survey:
            return current

        if error := attempt.drafting.exception():
            log_failure("A revision failed. It is tried again within a minute.", error)
            self._attempt = None
            return current
        draft = attempt.drafting.result()
        if not self._claim(connection, attempt, draft, BLOCKS_CLAIMED_PER_BATCH):
            return current
        self._attempt = None
        self._may_be_owed = True
        if self._load_premises(connection) != attempt.premises:
            return current
        return self._publish(connection, attempt, draft, clock) or current

    def _may_take(self, lease: RevisionLease, now: int) -> bool:
        """Return whether a lease is this worker's, has expired, or is from a computer whose time was far ahead."""
        time_left = lease.expires - self._lease_time(now)
        return lease.worker == self._worker or not 0 <= time_left <= 2 * LEASE_PERIOD

    def _renew_lease(self, connection: Connection, attempt: _Attempt, clock: int) -> None:
        attempt.lease_expires = self._lease_time(clock) + LEASE_PERIOD
        revision_leases.save(connection, self._stored.id, RevisionLease(self._worker, attempt.lease_expires))

    def _lease_time(self, clock: int) -> int:
        return max(clock, self.processing_time)

    def _load_premises(self, connection: Connection) -> _Premises:
        stored = self._stored
        progress = models.load_progress(connection, stored.id)
        return _Premises(
            version=progress.version,
            is_paused=progress.paused,
            holds=holds.list_all(connection, stored.id),
            held_spans=outages.load_held_spans(connection, stored),
            broken_spans=outages.load_broken_spans(connection, stored),
        )

    def _draft_from_snapshot(self, stored: StoredModel, drafter: RevisionDrafter, attempt: _Attempt) -> RevisionDraft:
        """Run in the thread. It is given all that `restart` replaces."""
        with self._store.read() as connection:
            if attempt.needs_survey:
                attempt.survey = labels.survey_store(connection, stored)
            return drafter.draft(connection, attempt.current, attempt.time, attempt.held_spans)

    def _claim(self, connection: Connection, attempt: _Attempt, draft: RevisionDraft, limit: int | None) -> bool:
        """Claim up to `limit` more of a draft's blocks of lessons, and return whether that was the last of them."""
        if not draft.revised:
            return True
        start = attempt.claimed_block_count
        block_ids = draft.revised.block_ids[start : None if limit is None else start + limit]
        lessons.claim_for_revision(connection, draft.revised.revision.number, block_ids)
        attempt.claimed_block_count += len(block_ids)
        return attempt.claimed_block_count == len(draft.revised.block_ids)

    def _publish(
        self, connection: Connection, attempt: _Attempt, draft: RevisionDraft, clock: int
    ) -> ModelVersion | None:
        """Store a draft's holds and version, and return that version, if it has one.

        Store nothing if some of its lessons have been discarded or deleted. The revision is then still owed.
        """
        stored = self._stored
        revised = draft.revised
        if revised:
            revision = revised.revision
            if lessons.count_claimed(connection, stored.id, revision.number) != revision.lesson_count:
                return None
            versions.publish(connection, stored.id, revised.version, revised.provenance, revision, revised.packed)
        for hold in draft.feed_holds:
            begin_hold(connection, stored, hold)
        if draft.stops:
            hold_lessons(connection, stored, draft.stops, attempt.time)
        if not self._schedule.is_crossed(attempt.time, clock):  # or else the next has fallen due meanwhile
            revision_leases.remove(connection, stored.id)
        _revision_seconds.observe(time.monotonic() - attempt.began_at)
        return revised.version if revised else None
