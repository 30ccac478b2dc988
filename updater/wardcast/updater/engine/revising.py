"""Claims the lessons that are ready, and publishes the version that has learned them."""

from collections import deque

from prometheus_client import Summary
from sqlalchemy import Connection

from wardcast.learning.revision import revise
from wardcast.records.times import MINUTE
from wardcast.store.feeds import outages
from wardcast.store.learning import diagnosis_counts, lesson_arrays, lessons
from wardcast.store.registry import versions
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import Revision, VersionProvenance
from wardcast.updater.guards.outcome_feeds import check_outcome_feeds
from wardcast.versions.version import ModelVersion

EARLY_REVISION_LESSONS = 50_000
"""New lessons, which is about a second's work."""

_seconds = Summary("wardcast_revision_duration_seconds", "Time to claim lessons and publish a version")


class Reviser:
    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._earlier: deque[ModelVersion] = deque(maxlen=8)  # recent versions, which served the pending lessons
        self._looked = 0  # the last lesson that there was when this worker last tried to revise

    def is_due(self, connection: Connection, was: int, now: int, *, wall_clock: bool) -> bool:
        """Events wait while a revision is made. So under the `wall` clock, one comes early rather than grow large."""
        every = self._stored.model.spec.learning.revise_every
        if now // every > was // every:
            return True
        may_be_early = wall_clock and now // MINUTE > was // MINUTE
        return may_be_early and lessons.has_pending_at_least(
            connection, self._stored.id, self._looked, EARLY_REVISION_LESSONS
        )

    def publish_revision(self, connection: Connection, current: ModelVersion, now: int) -> ModelVersion:
        self._looked = lessons.last_id(connection)
        with _seconds.time():
            return self._revised(connection, current, now)

    def _revised(self, connection: Connection, current: ModelVersion, now: int) -> ModelVersion:
        stored, held = self._stored, outages.load_held_spans(connection, self._stored)
        before = versions.load_provenance(connection, stored.id, current.number)
        number = before.latest_revision + 1
        diagnosed = diagnosis_counts.count_recent(connection, stored, now)
        trusted = check_outcome_feeds(connection, stored, now, held, diagnosed)
        ids = lessons.claim_for_revision(connection, stored.id, trusted, number, held)
        if not ids:
            return current
        self._earlier.append(current)

        def earlier(wanted: int) -> ModelVersion:
            # A replaced champion's tables say nothing of these weights, and retention may have taken a version.
            wanted = versions.first_number_from(connection, stored.id, max(wanted, before.base_version))
            if not (version := next((kept for kept in self._earlier if kept.number == wanted), None)):
                self._earlier.append(version := versions.load(connection, stored.id, stored.model, wanted))
            return version

        onset_weights = [counted.onset_weight for counted in diagnosed]
        revision = Revision(number, current.number + 1, len(ids), now, ids[0], ids[-1], onset_weights=onset_weights)
        holding = VersionProvenance(before.base_version, number, before.revisions | {number})
        batches = lesson_arrays.stream_revision_lessons(connection, stored, revision)
        version = revise(
            current, ((own.from_revisions(holding.revisions), served) for own, served in batches), now, earlier
        )
        versions.publish(connection, stored.id, version, holding, revision)
        return version
