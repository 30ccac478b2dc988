"""Works out a revision from what the store holds, and writes nothing. `revising` publishes the resulting *draft*.

A *revision* is one incremental update of the model, and a *lesson* is a labelled training example. A lesson was
*served* by the version that gave its risk at the time. The arithmetic is in `wardcast.learning.revision`.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from numpy.linalg import LinAlgError
from sqlalchemy import Connection

from wardcast.learning.revision import revise
from wardcast.store.learning import diagnosis_counts, holds, lesson_arrays, lessons
from wardcast.store.learning.holds import LessonHold
from wardcast.store.registry import versions
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import Revision, VersionProvenance
from wardcast.updater.guards.outcome_feeds import check_outcome_feeds
from wardcast.updater.guards.recent_lessons import RecentLessonCache
from wardcast.updater.guards.revisions import RevisionGuard, RevisionStop, describe_failure
from wardcast.versions.version import ModelVersion

_CACHED_VERSIONS = 8


class RevisedVersion(NamedTuple):
    """A version that has passed the guards, with all that is stored when it is published."""

    version: ModelVersion
    packed: bytes  # its parameters, as they are stored
    provenance: VersionProvenance
    revision: Revision
    block_ids: Sequence[int]  # of the blocks of lessons that it has learned


class RevisionDraft(NamedTuple):
    """What a revision is to change. With no version and no stops, no lesson was ready."""

    feed_holds: Sequence[LessonHold]  # on the outcomes whose feeds look broken
    stops: Sequence[RevisionStop] = ()
    revised: RevisedVersion | None = None


class RevisionDrafter:
    """Drafts one model's revisions, one at a time, and keeps in memory what the next will read again."""

    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._recent_versions: deque[ModelVersion] = deque(maxlen=_CACHED_VERSIONS)  # they served the pending lessons
        self._recent_lessons = RecentLessonCache()

    def draft(
        self, connection: Connection, current: ModelVersion, now: int, held_spans: lessons.TimeSpans
    ) -> RevisionDraft:
        """Learn the lessons that are ready, as the version after `current`, and have the guards judge that.

        Lessons are not ready if their outcome's feed looks broken, or if their slices end in the `held_spans`.
        """
        stored = self._stored
        diagnoses = diagnosis_counts.count_recent(connection, stored, now)
        trusted_intervals, feed_holds = check_outcome_feeds(connection, stored, now, held_spans, diagnoses)
        blocks = lessons.list_ready(connection, stored.id, trusted_intervals, held_spans)
        if not blocks.ids:
            return RevisionDraft(feed_holds)

        self._recent_versions.append(current)
        base_version, latest_revision, learned_revisions = versions.load_provenance(
            connection, stored.id, current.number
        )
        onset_weights = [counts.onset_weight for counts in diagnoses]
        revision = Revision(
            number=latest_revision + 1,
            version=current.number + 1,
            lesson_count=sum(blocks.sizes),
            time=now,
            first_lesson_id=blocks.ids[0] - blocks.sizes[0] + 1,
            last_lesson_id=blocks.ids[-1],
            onset_weights=onset_weights,
        )
        provenance = VersionProvenance(base_version, revision.number, learned_revisions | {revision.number})
        # A lesson of negative weight takes an earlier one back, so it counts only if this version has learned that.
        batches = (
            (all_lessons.originating_in(provenance.revisions), served)
            for all_lessons, served in lesson_arrays.stream_revision_lessons(connection, stored, revision, blocks)
        )
        find_version = partial(self._find_serving_version, connection, base_version)
        guard = RevisionGuard(
            connection, stored, now, base_version, onset_weights, held_spans, find_version, self._recent_lessons
        )
        held_outcomes = {hold.outcome for hold in [*holds.list_active(connection, stored.id), *feed_holds]}
        try:
            version = revise(current, batches, now, find_version)
            stops = guard.find_stops(current, version, held_outcomes)
        except (ArithmeticError, LinAlgError) as error:
            stops = describe_failure(stored, f"its arithmetic failed ({error})")
        if stops:
            return RevisionDraft(feed_holds, stops)
        revised = RevisedVersion(version, versions.pack_parameters(version), provenance, revision, blocks.ids)
        return RevisionDraft(feed_holds, revised=revised)

    def _find_serving_version(self, connection: Connection, base_version: int, number: int) -> ModelVersion:
        """Return the version with the `number` that served a lesson, or else the next one that can stand in for it.

        One from before `base_version`, the last promotion or rollback, will not do: the predictor's current weights
        were not learned on its probability tables. And retention may have deleted the one asked for.
        """
        number = versions.first_number_from(connection, self._stored.id, max(number, base_version))
        for version in self._recent_versions:
            if version.number == number:
                return version
        version = versions.load(connection, self._stored.id, self._stored.model, number)
        self._recent_versions.append(version)
        return version
