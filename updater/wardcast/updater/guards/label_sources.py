"""Watches a live feed for the variables that a better source of labels needs, and tracks the relabelling that follows.

An outcome's *source* of labels is a diagnosis or a rule. A *survey* counts which variables the recent patients have.
`wardcast.store.learning.labels` says what comes of one. `Updater` has a survey made before each *revision* (incremental
update), so that a lesser source teaches nothing while a better one is at hand, and whenever a variable comes that the
last survey missed.
"""

import logging
import time
from collections.abc import Iterable

import numpy as np
from sqlalchemy import Connection

from wardcast.learning.label_sources import FeedSurvey
from wardcast.records.facts import NO_FACTS, VARIABLE
from wardcast.store.learning import labels
from wardcast.store.records import patients
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.attribution import PatientChange

_SURVEY_PAUSE_FACTOR = 50
"""While events keep coming, a survey is followed by a pause this many times as long as it took."""

log = logging.getLogger("wardcast")


class LabelSourceGuard:
    """Follows one model's feed under its present sources. After a change of source, the updater makes a new guard."""

    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._awaited_variables = self._list_unmet_needs(FeedSurvey())
        self.has_better_source = bool(self._awaited_variables)  # whether the model file lists one
        self._has_news = False  # whether an awaited variable has come since the last survey
        self._paused_until = 0.0  # on the monotonic clock, in seconds
        self._is_relabelled = not stored.labels.changes  # whether all patients are known to have the present labels

    def record_facts(self, changes: Iterable[PatientChange]) -> None:
        """Note whether a batch brings a variable that the feed has so far lacked."""
        awaited = self._awaited_variables
        if awaited and not self._has_news:
            added = np.concatenate([NO_FACTS, *(change.added for change in changes)])
            numbers = self._stored.model.layout.variable_numbers
            self._has_news = not set(added[:, VARIABLE].tolist()).isdisjoint(map(numbers.get, awaited))

    def needs_survey(self, *, is_revision_due: bool, is_busy: bool) -> bool:
        """Return whether to survey the feed now. An updater that `is_busy` with events pauses between surveys."""
        is_paused = is_busy and time.monotonic() < self._paused_until
        return (self.has_better_source and is_revision_due) or (self._has_news and not is_paused)

    def survey(self, connection: Connection, now: int) -> None:
        """Survey the feed, and store what follows for the labels. The caller holds the lock on the clock."""
        started_at = time.monotonic()
        self.follow(connection, labels.survey_store(connection, self._stored), now)
        self._has_news = False
        finished_at = time.monotonic()
        self._paused_until = finished_at + _SURVEY_PAUSE_FACTOR * (finished_at - started_at)

    def follow(self, connection: Connection, survey: FeedSurvey, now: int) -> None:
        """Store what follows for the labels from a survey. The caller holds the lock on the clock."""
        before = self._stored.labels
        self._stored = labels.follow_feed(connection, self._stored, survey, now)
        after = self._stored.labels
        if (after.sources, after.better) != (before.sources, before.better):
            for report in labels.report(connection, self._stored):
                log.info("%s", report.text)
        self._awaited_variables = self._list_unmet_needs(survey)

    def list_patients_to_relabel(self, connection: Connection, limit: int | None = None) -> list[str]:
        """Return up to `limit` of the patients who were last processed under an earlier source."""
        if self._is_relabelled:
            return []
        patient_ids = patients.list_with_old_labels(connection, self._stored.id, self._stored.labels.changes, limit)
        self._is_relabelled = not patient_ids
        return patient_ids

    def _list_unmet_needs(self, survey: FeedSurvey) -> set[str]:
        return {
            variable
            for outcome in self._stored.model.spec.outcomes.values()
            for source_name in outcome.better_source_names
            for variable in survey.list_unmet_needs(outcome, source_name)
        }
