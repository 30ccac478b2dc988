"""Switches the version in service: promotes a challenger, rolls back, or unlearns some revisions.

A *revision* is a numbered batch of lessons (training examples) that made one version from the one before. A
*challenger* is a version that relearning fitted, and that must pass the *gate*, a trial on later patients.

Every switch works alike. It takes a starting version, teaches it the revisions that were made since, and stores the
result under the next number. No version is changed, and the workers take up the new one at their next batch.
Throughout, `by` is who to record as deciding.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.learning.challengers import NEW_ARCS, NEW_TABLES, count_new_tables
from wardcast.learning.revision import revise
from wardcast.records.times import ALWAYS
from wardcast.store.database import Store
from wardcast.store.learning import jobs, lesson_arrays
from wardcast.store.learning.jobs import RelearningJob, RelearningStage
from wardcast.store.registry import decisions, models, rollbacks, versions
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import Revision, VersionProvenance
from wardcast.versions import serialisation
from wardcast.versions.version import ModelVersion

_ANOTHER_HAS_PASSED = "Another challenger has passed meanwhile. See `wardcast model status`."
_SWITCHES = (DecisionKind.PROMOTED, DecisionKind.ROLLED_BACK)
_JOB_ENDINGS = (DecisionKind.PROMOTED, DecisionKind.REJECTED, DecisionKind.REFUSED, DecisionKind.ABANDONED)
_UNLOCKED_ATTEMPTS = 3
"""If revisions keep coming, as in a back-fill, the last attempt catches up while it holds them off."""


class SeenState(NamedTuple):
    """What a person was looking at when they chose to roll back."""

    line: int  # the first, promoted or restored version from which the one in service came by revisions alone
    job_id: int | None  # the relearning job in hand, which a rollback discards


def require_passed_job(
    connection: Connection, stored: StoredModel, expected_job_id: int | None = None
) -> RelearningJob:
    """Return the relearning job whose challenger has passed the gate. Raise if there is none, or it is not expected."""
    job = jobs.find_active(connection, stored.id)
    _refuse_if_ended(connection, stored, expected_job_id)
    if not job or job.stage != RelearningStage.PASSED:
        situation = f"Job {job.id} is still {job.stage}." if job else "No relearning is in hand."
        raise WardcastError(f"No challenger has passed the gate. {situation} See `wardcast model status`.")
    if expected_job_id not in (None, job.id):
        raise WardcastError(_ANOTHER_HAS_PASSED)
    return job


def promote_challenger(
    store: Store,
    stored: StoredModel,
    by: str,
    expected_job_id: int | None = None,
    expected_challenger: str | None = None,
) -> int:
    """Put the challenger that passed the gate into service, and return the new version's number.

    The expected job and challenger are those that the person was looking at. If either no longer waits, this raises.
    """
    with store.read() as connection:
        job = require_passed_job(connection, stored, expected_job_id)
        if expected_challenger not in (None, job.trial.winner):
            raise WardcastError(_ANOTHER_HAS_PASSED)
        trial = job.trial
        winner = trial.winner or ""
        parameters = jobs.load_challengers(connection, job)[winner]
        revision_at_fit = versions.list_revisions_after(connection, stored.id, trial.revision - 1)[0]
    fitted_as_of = revision_at_fit.time if trial.champion_time is None else trial.champion_time
    challenger = serialisation.load_version(stored.model, parameters, time=fitted_as_of)
    # A correction or an erasure takes a lesson back from exactly the versions that are said to hold its revision.
    learned_revisions = trial.champion_revisions if winner == NEW_TABLES else trial.revisions
    successor = _Successor(stored, challenger, trial.revision, learned_revisions)

    def record_decision(connection: Connection, new_number: int) -> None:
        current_job = require_passed_job(connection, stored, job.id)
        if current_job.trial.began != trial.began:  # the job has been fitted afresh
            raise WardcastError(_ANOTHER_HAS_PASSED)
        changes = trial.changes[winner]
        details: dict[str, object] = {
            "challenger": winner,
            "version": new_number,
            "arcs": {"added": changes["added"], "removed": changes["removed"]},
            "tables_added": changes.get("tables_added", 0),
        }
        if winner != NEW_ARCS:
            # It keeps the old arcs, and the structure search may have missed drift that was recent. So it closes
            # only the alarms from before the fit, whose last id is `trial.answers`. A later one starts another job.
            details["answers"] = trial.answers
        jobs.finish(connection, stored.id, current_job, DecisionKind.PROMOTED, by, **details)

    return _switch_to(store, stored, successor, record_decision)


def reject_job(store: Store, stored: StoredModel, by: str, expected_job_id: int | None = None) -> int:
    """End the active relearning job at any stage, and return its id. Raise if it is not the one expected."""
    with store.write() as connection:
        models.lock_clock(connection, stored.id)
        job = jobs.find_active(connection, stored.id, lock=True)
        _refuse_if_ended(connection, stored, expected_job_id)
        if not job or expected_job_id not in (None, job.id):
            raise WardcastError("No such relearning is in hand, so there is nothing to reject.")
        jobs.finish(connection, stored.id, job, DecisionKind.REJECTED, by)
    return job.id


def roll_back(
    store: Store, stored: StoredModel, by: str, number: int | None, seen: SeenState | None = None
) -> tuple[int, int]:
    """Go back to the version `number`, and teach it the later revisions. Return its number, and the new version's.

    With None, undo the latest promotion that still stands. Raise if the model has been promoted or rolled back, or
    another job has begun, since the state that was `seen`. That is by default the state as this call begins.
    """
    with store.read() as connection:
        expected = seen or _load_state(connection, stored)
        _refuse_if_changed(connection, stored, expected)
        target = rollbacks.find_default_target(connection, stored.id) if number is None else number
        if target is None:
            raise WardcastError("This model has no promotion to undo. Name a version, or use `wardcast model exclude`.")
        successor = _restore_version(connection, stored, target)

    def record_decision(connection: Connection, new_number: int) -> None:
        _record_rollback(connection, stored, by, target, new_number)

    def check(connection: Connection) -> None:
        _refuse_if_changed(connection, stored, expected)

    return target, _switch_to(store, stored, successor, record_decision, check=check)


def _load_state(connection: Connection, stored: StoredModel) -> SeenState:
    job = jobs.find_active(connection, stored.id)
    return SeenState(versions.load_provenance(connection, stored.id).base_version, job.id if job else None)


def _refuse_if_changed(connection: Connection, stored: StoredModel, seen: SeenState) -> None:
    """Raise if a rollback would now remove, or discard, something other than what the person was told."""
    state = _load_state(connection, stored)
    if state.line != seen.line:
        switches = decisions.list_for_models(connection, [stored.id], _SWITCHES)
        change = "{kind} by {by}".format(**switches[-1]) if switches else "replaced"
        raise WardcastError(f"Nothing was done: the model has meanwhile been {change}, as version {state.line}.")
    if state.job_id not in (None, seen.job_id):
        raise WardcastError(
            f"Nothing was done: relearning job {state.job_id} has begun meanwhile, and a rollback would discard it."
        )


def _refuse_if_ended(connection: Connection, stored: StoredModel, job_id: int | None) -> None:
    """Raise, saying who acted first, if the job that a person was looking at has ended."""
    for entry in decisions.list_for_models(connection, [stored.id], _JOB_ENDINGS):
        if entry["details"]["job"] == job_id:
            raise WardcastError(f"Nothing was done: job {job_id} has already been {entry['kind']} by {entry['by']}.")


def exclude_revisions(
    store: Store, stored: StoredModel, by: str, since: int, until: int, *, allow_losing_arcs: bool = False
) -> tuple[list[int], int, int]:
    """Unlearn the revisions made from `since` to `until`, by going back to before them and learning only the rest.

    The times are ms on the model's clock, which is how far it has processed events.

    Return the numbers of those revisions, of the version that it went back to,
    and of the new version. If going back would undo a promoted change to the network's arcs (edges) or interaction
    tables, raise, unless `allow_losing_arcs` is set.
    """
    with store.read() as connection:
        to_exclude = [
            revision.number
            for revision in versions.list_revisions_after(connection, stored.id)
            if since <= revision.time <= until and not revision.excluded_from_version
        ]
        if not to_exclude:
            raise WardcastError("No revision that still stands was made in that range. See `wardcast model list`.")
        base_number = versions.last_number_before_revision(connection, stored.id, to_exclude[0])
        while excluded_earlier := rollbacks.list_excluded_but_learned(connection, stored.id, base_number):
            base_number = versions.last_number_before_revision(connection, stored.id, excluded_earlier[0])
        successor = _restore_version(connection, stored, base_number)
        if not allow_losing_arcs and _has_other_structure(connection, stored, base_number):
            raise WardcastError(
                f"That goes back to version {base_number}, and loses for good the arcs or tables that were promoted "
                f"since. See `wardcast model diff {base_number}`, and add --lose-arcs to go on."
            )

    def record_decision(connection: Connection, new_number: int) -> None:
        versions.exclude_revisions(connection, stored.id, to_exclude, new_number)
        ranges = versions.to_inclusive_ranges(to_exclude)
        decisions.add(connection, stored.id, DecisionKind.EXCLUDED, by, revisions=ranges)
        _record_rollback(connection, stored, by, base_number, new_number)

    return to_exclude, base_number, _switch_to(store, stored, successor, record_decision, skipped=to_exclude)


class _Successor:
    """A version on its way into service, which learns the revisions made after it as if it had been serving.

    `last_revision` is the latest that there was when it was made, and `learned_revisions` are those in its counts.
    """

    def __init__(
        self, stored: StoredModel, version: ModelVersion, last_revision: int, learned_revisions: Collection[int]
    ) -> None:
        self._stored = stored
        self._last_revision = last_revision
        self._learned_revisions = set(learned_revisions)
        self._history = [version]  # those that would have served the lessons still to come; the latest is last
        self._max_release_delay = max(interval.release_delay for interval in stored.model.intervals)
        self._packed: bytes | None = None  # the latest one's parameters, as they are stored

    def catch_up(self, connection: Connection, skipped: Collection[int]) -> None:
        """Learn each revision that it has not seen, unless that is excluded or `skipped`, and pack the result."""
        for revision in versions.list_revisions_after(connection, self._stored.id, self._last_revision):
            self._last_revision = revision.number
            if not revision.excluded_from_version and revision.number not in skipped:
                self._learn(connection, revision)
                self._packed = None
        self._packed = self._packed or versions.pack_parameters(self._history[-1])

    def is_behind(self, connection: Connection) -> bool:
        """Return whether there is a revision that it has not seen."""
        return bool(versions.list_revisions_after(connection, self._stored.id, self._last_revision))

    def publish(self, connection: Connection) -> int:
        """Store the latest version under the next number, and have drift measured against it. Return the number."""
        model_id = self._stored.id
        number = models.load_progress(connection, model_id).version + 1
        provenance = VersionProvenance(number, self._last_revision, frozenset(self._learned_revisions))
        versions.add(connection, model_id, replace(self._history[-1], number=number), provenance, self._packed)
        models.set_baseline(connection, model_id, number)
        return number

    def _learn(self, connection: Connection, revision: Revision) -> None:
        self._learned_revisions.add(revision.number)
        history = self._history
        serving_from = np.array([ALWAYS, *(version.time for version in history[1:])])
        # A lesson's regression inputs come from the version that scored it live, since later counts hold its outcome.
        # Here that is the one in `history` that would have been in service, and its position stands in for its number.
        batches = (
            (
                lessons.originating_in(self._learned_revisions),
                replace(served, served_versions=serving_from.searchsorted(served.times, "right") - 1),
            )
            for lessons, served in lesson_arrays.stream_revision_lessons(connection, self._stored, revision)
        )
        revised = revise(history[-1], batches, revision.time, history.__getitem__)
        oldest_needed = serving_from.searchsorted(revision.time - self._max_release_delay, "right") - 1
        self._history = [*history[oldest_needed:], revised]


def _switch_to(
    store: Store,
    stored: StoredModel,
    successor: _Successor,
    record_decision: Callable[[Connection, int], None],
    skipped: Collection[int] = (),
    check: Callable[[Connection], None] = lambda _: None,
) -> int:
    """Put a successor into service, and return its number, with which `record_decision` is called in the same commit.

    Catching up is slow, so it is done with no lock held. Then locking the model's row stops revisions, while the
    successor is published. If one came meanwhile, the lock is let go until it has learned that too. `check` may raise
    once the lock is held.
    """
    with store.read() as connection:
        unlearning_count = _count_unlearnings(connection, stored)
    for attempts_left in reversed(range(_UNLOCKED_ATTEMPTS)):
        with store.read() as connection:
            successor.catch_up(connection, skipped)
        with store.write() as connection:
            models.lock_clock(connection, stored.id)
            check(connection)
            if _count_unlearnings(connection, stored) != unlearning_count:
                raise WardcastError("Someone has just excluded revisions or erased a patient. Try again.")
            if attempts_left and successor.is_behind(connection):
                continue
            successor.catch_up(connection, skipped)
            number = successor.publish(connection)
            record_decision(connection, number)
            break
    return number


def _count_unlearnings(connection: Connection, stored: StoredModel) -> int:
    """Return how often lessons have been taken out of this model, by an exclusion or an erasure."""
    counts = decisions.count_by_kind(connection, stored.id)
    return counts[DecisionKind.EXCLUDED] + counts[DecisionKind.ERASED]


def _has_other_structure(connection: Connection, stored: StoredModel, version_number: int) -> bool:
    """Return whether a version has other arcs than the one in service, or fewer interaction tables."""
    old = versions.load(connection, stored.id, stored.model, version_number)
    current = versions.load(connection, stored.id, stored.model)
    old_graphs = [interval.structure for interval in old.model.intervals]
    current_graphs = [interval.structure for interval in current.model.intervals]
    return old_graphs != current_graphs or count_new_tables(old, current) > 0


def _restore_version(connection: Connection, stored: StoredModel, number: int) -> _Successor:
    """Load an earlier version to go back to. Raise if it holds an excluded revision, or can no longer catch up."""
    if obstacle := rollbacks.find_obstacle(connection, stored.id, number):
        raise WardcastError(obstacle)
    provenance = versions.load_provenance(connection, stored.id, number)
    version = versions.load(connection, stored.id, stored.model, number)
    return _Successor(stored, version, provenance.latest_revision, provenance.revisions)


def _record_rollback(
    connection: Connection, stored: StoredModel, by: str, restored_number: int, new_number: int
) -> None:
    """Record the decision, and abandon any relearning job, whose challengers were up against the replaced version."""
    if job := jobs.find_active(connection, stored.id, lock=True):
        jobs.finish(connection, stored.id, job, DecisionKind.ABANDONED, by, reason="Its champion was rolled back.")
    decisions.add(connection, stored.id, DecisionKind.ROLLED_BACK, by, to=restored_number, version=new_number)
