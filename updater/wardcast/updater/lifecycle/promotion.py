"""Promotion and rollback. Each writes a new version, which the workers take up at their next batch."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.learning.challengers import REFIT
from wardcast.learning.revision import revise
from wardcast.records.times import ALWAYS
from wardcast.store.database import Store
from wardcast.store.learning import jobs, lesson_arrays
from wardcast.store.learning.jobs import RelearningJob, RelearningStage
from wardcast.store.registry import decisions, models, versions
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import VersionProvenance
from wardcast.versions import serialisation
from wardcast.versions.version import ModelVersion


class _CatchingUp:
    """Teaches a version the revisions that came after it, as if it had been in service."""

    def __init__(self, stored: StoredModel, version: ModelVersion, revision: int, held: Collection[int]) -> None:
        self._stored, self._line, self._revision, self._held = stored, [version], revision, set(held)
        self._reach = max(interval.release_delay for interval in stored.model.intervals)

    def learn(self, connection: Connection, skipped: Collection[int] = ()) -> None:
        for revision in versions.list_revisions_after(connection, self._stored.id, self._revision):
            self._revision = revision.number
            if revision.excluded or revision.number in skipped:
                continue
            self._held.add(revision.number)
            line = self._line
            starts = np.array([ALWAYS, *(version.time for version in line[1:])])
            batches = (
                (
                    own.from_revisions(self._held),
                    replace(served, served_versions=starts.searchsorted(served.times, "right") - 1),
                )
                for own, served in lesson_arrays.stream_revision_lessons(connection, self._stored, revision)
            )
            version = revise(line[-1], batches, revision.time, line.__getitem__)
            self._line = [*line[starts.searchsorted(revision.time - self._reach, "right") - 1 :], version]

    def publish(self, connection: Connection) -> int:
        own = self._stored.id
        number = models.load_progress(connection, own).version + 1
        holding = VersionProvenance(number, self._revision, frozenset(self._held))
        versions.add(connection, own, replace(self._line[-1], number=number), holding)
        models.set_baseline(connection, own, number)
        return number


def _switch(
    store: Store,
    stored: StoredModel,
    new: _CatchingUp,
    record: Callable[[Connection, int], None],
    skipped: Collection[int] = (),
) -> int:
    """Catch up first with no lock held. Then stop revisions, learn any that came meanwhile, and publish."""
    with store.read() as connection:
        unlearnings = _unlearnings(connection, stored)
        new.learn(connection, skipped)
    with store.write() as connection:
        models.lock_clock(connection, stored.id)
        if _unlearnings(connection, stored) != unlearnings:
            raise WardcastError("Someone has just excluded revisions or erased a patient. Try again.")
        new.learn(connection, skipped)
        record(connection, number := new.publish(connection))
    return number


def _unlearnings(connection: Connection, stored: StoredModel) -> int:
    counts = decisions.count_by_kind(connection, stored.id)
    return counts[DecisionKind.EXCLUDED] + counts[DecisionKind.ERASED]


def require_passed_job(connection: Connection, stored: StoredModel) -> RelearningJob:
    job = jobs.find_active(connection, stored.id)
    if not job or job.stage != RelearningStage.PASSED:
        now = f"Job {job.id} is still {job.stage}." if job else "No relearning is in hand."
        raise WardcastError(f"No challenger has passed the gate. {now} See `wardcast model status`.")
    return job


def promote_challenger(store: Store, stored: StoredModel, by: str, seen: int | None = None) -> int:
    """Put the challenger that passed the gate into service, if it is of the job that was `seen`. Return its version."""
    with store.read() as connection:
        if seen not in (None, (job := require_passed_job(connection, stored)).id):
            raise WardcastError("Another challenger has passed meanwhile. See `wardcast model status`.")
        trial, winner = job.trial, job.trial.winner or ""
        content = jobs.load_challengers(connection, job)[winner]
        time = next(r.time for r in versions.list_revisions_after(connection, stored.id, trial.revision - 1))
    new = _CatchingUp(
        stored, serialisation.load_version(stored.model, content, time=time), trial.revision, trial.revisions
    )

    def record(connection: Connection, number: int) -> None:
        if (now := require_passed_job(connection, stored)).id != job.id:
            raise WardcastError("Another challenger has passed meanwhile. See `wardcast model status`.")
        details: dict[str, object] = {"challenger": winner, "version": number, "arcs": trial.changes[winner]}
        if winner == REFIT:  # the change may have been too recent for the search to see
            details["answers"] = trial.answers
        jobs.finish(connection, stored.id, now, DecisionKind.PROMOTED, by, **details)

    return _switch(store, stored, new, record)


def reject_job(store: Store, stored: StoredModel, by: str, seen: int | None = None) -> int:
    """End the job in hand, and return its id."""
    with store.write() as connection:
        models.lock_clock(connection, stored.id)
        if not (job := jobs.find_active(connection, stored.id, lock=True)) or seen not in (None, job.id):
            raise WardcastError("No such relearning is in hand, so there is nothing to reject.")
        jobs.finish(connection, stored.id, job, DecisionKind.REJECTED, by)
    return job.id


def roll_back(store: Store, stored: StoredModel, by: str, number: int | None) -> tuple[int, int]:
    """Go back to a version, by default the last before the latest promotion or rollback. Return it, and the new one."""
    with store.read() as connection:
        if number is None:
            number = versions.load_provenance(connection, stored.id).base_version - 1
            if number < versions.list_summaries(connection, stored.id)[0].number:
                raise WardcastError(
                    "This model has had no promotion to undo. Name a version, or use `wardcast model exclude`."
                )
        new = _restored(connection, stored, number)
    return number, _switch(store, stored, new, _recorder(stored, by, number))


def exclude_revisions(
    store: Store, stored: StoredModel, by: str, since: int, until: int, *, allow_losing_arcs: bool = False
) -> tuple[list[int], int, int]:
    """Unlearn the revisions made in a range of the clock, by going back to before them and catching up on the rest.

    Return those revisions, the version that it went back to, and the new one.
    """
    with store.read() as connection:
        every = versions.list_revisions_after(connection, stored.id)
        numbers = [one.number for one in every if since <= one.time <= until and not one.excluded]
        if not numbers:
            raise WardcastError("No revision that still stands was made in that range. See `wardcast model list`.")
        base = versions.last_number_before_revision(connection, stored.id, numbers[0])
        while tainted := _excluded_in(connection, stored, base):
            base = versions.last_number_before_revision(connection, stored.id, tainted[0])
        new = _restored(connection, stored, base)
        old, current = (versions.load(connection, stored.id, stored.model, number) for number in (base, None))
        if not allow_losing_arcs and any(
            a.structure != b.structure for a, b in zip(old.model.intervals, current.model.intervals, strict=True)
        ):
            raise WardcastError(
                f"That goes back to version {base}, and loses for good the arcs that were promoted since. "
                f"See `wardcast model diff {base}`, and add --lose-arcs to go on."
            )

    def record(connection: Connection, number: int) -> None:
        versions.exclude_revisions(connection, stored.id, numbers, number)
        decisions.add(connection, stored.id, DecisionKind.EXCLUDED, by, revisions=versions.to_inclusive_ranges(numbers))
        _recorder(stored, by, base)(connection, number)

    return numbers, base, _switch(store, stored, new, record, numbers)


def _excluded_in(connection: Connection, stored: StoredModel, number: int) -> list[int]:
    latest = versions.load_provenance(connection, stored.id, number).latest_revision
    every = versions.list_revisions_after(connection, stored.id)
    return [one.number for one in every if one.number <= latest and one.excluded and one.excluded > number]


def _restored(connection: Connection, stored: StoredModel, number: int) -> _CatchingUp:
    if tainted := _excluded_in(connection, stored, number):
        raise WardcastError(f"Version {number} has learned revision {tainted[0]}, which is excluded. Name another.")
    holding = versions.load_provenance(connection, stored.id, number)
    if any(
        one.number > holding.latest_revision + 1 for one in versions.list_revisions_after(connection, stored.id)[:1]
    ):
        raise WardcastError(f"Retention has taken lessons that version {number} would have to learn. Name a later one.")
    version = versions.load(connection, stored.id, stored.model, number)
    return _CatchingUp(stored, version, holding.latest_revision, holding.revisions)


def _recorder(stored: StoredModel, by: str, base: int) -> Callable[[Connection, int], None]:
    def record(connection: Connection, number: int) -> None:
        if job := jobs.find_active(connection, stored.id, lock=True):
            jobs.finish(connection, stored.id, job, DecisionKind.ABANDONED, by, reason="Its champion was rolled back.")
        decisions.add(connection, stored.id, DecisionKind.ROLLED_BACK, by, to=base, version=number)

    return record
