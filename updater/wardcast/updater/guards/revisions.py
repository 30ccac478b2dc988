"""Stops a *revision* (incremental update) that has failed, or that would have made recent predictions clearly worse.

`wardcast.learning.revision_check` has the test, and this module gives it what the store held at the revision's time. A
stop is a *hold* on the outcome's *lessons* (labelled training examples): they wait until a person releases or discards
them, and the version in service stays.

A *slice* is one time step of a patient. It was *served* if a risk was recorded for it. An *interval* is the stretch
between two horizons of one outcome.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from wardcast.features.batches import LessonBatch
from wardcast.learning.revision_check import RevisionHarm, find_harm
from wardcast.model.learned_network import LearnedNetwork
from wardcast.records.horizons import DISCHARGE
from wardcast.records.times import format_instant
from wardcast.store.feeds import outages
from wardcast.store.learning import holds, lesson_arrays, lessons
from wardcast.store.learning.holds import HoldKind, LessonHold
from wardcast.store.records import slices
from wardcast.store.registry import decisions
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.updater.guards.recent_lessons import RecentLessonCache
from wardcast.versions.version import ModelVersion

JUDGED_PERIODS = 21
"""A revision is judged on the predictions of this many periods of the schedule: three weeks, if it is daily."""
OLDER_VERSION_AGE = 7
"""It is compared with the version in service, and with the one of this many revisions before."""
MAX_JUDGED_PREDICTIONS = 10_000
_MAX_LATEST_SLICES = 5000

log = logging.getLogger("wardcast")


class RevisionStop(NamedTuple):
    """Why a revision must not be published."""

    outcome: str
    reason: str
    evidence: dict[str, Any]  # for the log of decisions


@dataclass(frozen=True)
class RevisionGuard:
    """Judges the revision that is due at `now`.

    Attributes:
        connection: The one from which the revision is drafted. Nothing is written to it.
        stored: The model.
        now: The time of the revision. Nothing later is read.
        base_version: The first, promoted or restored version that the one in service was revised from.
        onset_weights: For each outcome, how many onsets each dated one stands for.
        held_spans: The stretches whose lessons may not be learned yet.
        find_version: Returns a numbered version or, if that is gone or precedes the base, the next.
        recent_lessons: Outlives the guard, to spare the next one reading and scoring the same weeks again.

    """

    connection: Connection
    stored: StoredModel
    now: int
    base_version: int
    onset_weights: Sequence[float]
    held_spans: lessons.TimeSpans
    find_version: Callable[[int], ModelVersion]
    recent_lessons: RecentLessonCache

    def find_stops(
        self, current: ModelVersion, revised: ModelVersion, held_outcomes: Collection[str]
    ) -> list[RevisionStop]:
        """Return a stop for each outcome that the `revised` version must not serve in place of the `current` one.

        The `held_outcomes` are not judged.
        """
        model = self.stored.model
        if any(_has_undefined_parameters(network) for network in revised.learned.values()):
            return describe_failure(self.stored, "it left parameters that are not numbers")
        stops = []
        for number, interval in enumerate(model.intervals):
            is_judged = interval.after == 0 and interval.outcome_name not in held_outcomes
            if is_judged and (harm := self._find_harm(number, current, revised)):
                stops.append(_describe_harm(interval.outcome_name, harm))
        return stops

    def _find_harm(self, interval_number: int, current: ModelVersion, revised: ModelVersion) -> RevisionHarm | None:
        tolerance = self.stored.model.spec.learning.hold.worse_by
        if tolerance is None:
            return None
        older = self.find_version(current.number - OLDER_VERSION_AGE)
        return find_harm(
            self._load_recent_lessons(interval_number),
            revised.predictors[interval_number],
            current.predictors[interval_number],
            older.predictors[interval_number],
            served_by=lambda number: self.find_version(number).predictors[interval_number],
            load_latest_slices=self._load_latest_slices,
            tolerance=tolerance,
            hazard_cache=self.recent_lessons.hazards,
        )

    def _load_recent_lessons(self, interval_number: int) -> LessonBatch:
        """Return an interval's recent served lessons, with each onset once.

        Left out is all from before the last promotion, rollback or change of labels. So is all from before a person
        last released lessons, since they have then accepted whatever those contradict.
        """
        connection = self.connection
        stored = self.stored
        interval = stored.model.intervals[interval_number]
        stride = interval.slices_per_onset
        until = self.now - interval.release_delay
        since = max(
            until - JUDGED_PERIODS * stored.model.spec.learning.revise_every,
            slices.start_of_latest_slices(connection, stored.id, until, MAX_JUDGED_PREDICTIONS * stride),
            stored.labels.changed_at,
            holds.last_release_time(connection, stored.id, interval.outcome_name) - interval.release_delay,
        )
        doubted_spans = [*outages.load_broken_spans(connection, stored), *self.held_spans]
        recent = self.recent_lessons.load(connection, stored, interval_number, range(since, until), doubted_spans)
        if interval.until == DISCHARGE:
            recent = interval.select_independent(recent)
        recent = recent.select(recent.served_versions >= self.base_version)
        onset_weights = np.where(recent.labels, self.onset_weights[interval.outcome], 1.0)
        return replace(recent, weights=recent.weights * onset_weights)

    def _load_latest_slices(self) -> LessonBatch:
        """Return the slices of the last period or step, which stand for the patients who are now in care."""
        spec = self.stored.model.spec
        length = max(spec.step or 0, spec.learning.revise_every)
        newest_since = slices.start_of_latest_slices(self.connection, self.stored.id, self.now, _MAX_LATEST_SLICES)
        since = max(self.now - length, newest_since)
        return lesson_arrays.load_unlabelled_slices(self.connection, self.stored, since, self.now)


def describe_failure(stored: StoredModel, problem: str) -> list[RevisionStop]:
    """Return a stop for every outcome, after a revision's arithmetic has failed."""
    reason = f"A revision was stopped, since {problem}. The version in service is unchanged."
    return [RevisionStop(outcome, reason, {}) for outcome in stored.model.spec.outcomes]


def begin_hold(connection: Connection, stored: StoredModel, hold: LessonHold) -> None:
    """Store a hold, and log why."""
    holds.add(connection, stored.id, hold)
    log.warning("%s Its lessons are held: see `wardcast lessons --help`.", hold.reason)


def hold_lessons(connection: Connection, stored: StoredModel, stops: Sequence[RevisionStop], now: int) -> None:
    """Hold the lessons of the stopped outcomes, including any that had been released, and record why."""
    held_outcomes = {hold.outcome for hold in holds.list_active(connection, stored.id)}
    for stop in stops:
        intervals = [
            number for number, interval in enumerate(stored.model.intervals) if interval.outcome_name == stop.outcome
        ]
        lessons.revoke_release(connection, stored.id, intervals)
        if stop.outcome in held_outcomes:
            continue
        begin_hold(connection, stored, LessonHold(stop.outcome, stop.reason, now, HoldKind.REVISION))
        details = {"outcome": stop.outcome, "reason": stop.reason, **stop.evidence}
        decisions.add(connection, stored.id, DecisionKind.REVISION_STOPPED, SYSTEM_ACTOR, **details)


def _has_undefined_parameters(network: LearnedNetwork[Any]) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in network.save().values())


def _describe_harm(outcome: str, harm: RevisionHarm) -> RevisionStop:
    since = format_instant(harm.since)
    until = format_instant(harm.until)
    reason = (
        f"A revision was stopped, since it would have made the risks of {outcome} from {since} to {until} clearly "
        f"worse: their log loss would rise by {harm.worse_by:.0%}. The version in service is unchanged. Check the "
        "onsets and the measurements that were recorded after that."
    )
    return RevisionStop(outcome, reason, {**harm._asdict(), "since": since, "until": until})
