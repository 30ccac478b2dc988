"""Feeds each outcome's `DriftMonitor` from the store, and stores its state, its figures and its alarms.

The live service calls `CalibrationTracker.step` every second. A replay calls `step_during_replay` as its clock moves,
and `step` at its end. So both raise the same alarms, and a service that takes over a replayed store carries on from it.

A *lesson* here is the risk that was given for one *slice* (a time step of one patient), with the label of what happened
next. It is *released* once its horizon has passed, and then the time that a diagnosis may take to arrive. The *clock*
is the time up to which the model has processed its patients.

A monitor follows two copies of the model: the *served* one, which keeps learning, and the *frozen* one, which was in
service when a relearning job last ended or the model was last rolled back. The store calls that one `baseline_version`.
It has nothing to do with the option `--frozen`, which turns learning off.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from wardcast.monitoring.drift_monitor import CalibrationAlarm, DriftMonitor
from wardcast.records.times import ALWAYS, HOUR, format_instant
from wardcast.service.logs import log
from wardcast.store.alerting import rollouts
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.learning import calibration, diagnosis_counts, lesson_arrays
from wardcast.store.registry import decisions, models, versions
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import ModelProgress, StoredModel
from wardcast.store.sql.bulk import WriteConflictError
from wardcast.versions.version import ModelVersion

_NO_METRICS = msgspec.msgpack.encode([])


@dataclass(frozen=True)
class _MonitorUpdate:
    """A monitor that has observed one batch of lessons, and has yet to be saved."""

    outcome: str
    monitor: DriftMonitor
    save_count: int  # of the state that it started from, by which the store notices a second tracker
    onset_weight: float  # how many onsets each dated one stands for, since some diagnoses have no date
    alarms: list[CalibrationAlarm]
    is_changed: bool
    is_caught_up: bool  # whether it has observed every lesson that is ready


class CalibrationTracker:
    """Runs the drift monitors of one model. Their state is in the store, so it can be restarted, or run twice over."""

    def __init__(self, store: Store, stored: StoredModel, *, learning_is_off: bool = False) -> None:
        """Set `learning_is_off` for a model that runs with `--frozen`.

        A dead outcome feed would read as drift, so the tracker usually waits for the feed, and the updater reports its
        silence. Nothing checks such a model's feed, so there the tracker does not wait: an alarm is the only sign.
        """
        self._store = store
        self._stored = stored
        self._waits_for_outcome_feed = not learning_is_off
        # Horizons of 6 and 12 hours make the intervals (0, 6h] and (6h, 12h]. Only each outcome's first is monitored.
        self._first_intervals = [
            number for number, interval in enumerate(stored.model.intervals) if interval.after == 0
        ]
        self._frozen_copies: dict[versions.VersionStamp, ModelVersion] = {}  # only the latest is kept
        self._caught_up_with: dict[int, tuple[int, ...]] = {}  # by interval; spares an idle step its queries
        self._replayed_to: dict[int, tuple[int, ...]] = {}  # the same, for `step_during_replay`

    def step(self) -> None:
        """Observe all the lessons that are ready. Store the calibration figures, and store and log any alarms."""
        for interval_number in self._first_intervals:
            with suppress(WriteConflictError):  # another tracker has done the same work
                while self._step_one_batch(interval_number):
                    pass

    def step_during_replay(self, connection: Connection) -> None:
        """Observe all the lessons that are ready, and store any alarms, within a replay's own transaction.

        The calibration figures are slow to work out and nobody is watching, so they are left for the next `step`.
        """
        progress = self._catch_up(connection)
        if progress.clock == ALWAYS:  # the clock has not started
            return
        for interval_number in self._first_intervals:
            until = self._find_ready_until(connection, interval_number, progress.clock)
            store_position = _describe_position(progress, until)
            if self._replayed_to.get(interval_number) == store_position:
                continue
            self._replayed_to[interval_number] = store_position
            saved_metrics = calibration.load_metrics(connection, self._stored.id)
            is_caught_up = False
            with suppress(WriteConflictError):
                while not is_caught_up:
                    update = self._observe_batch(connection, interval_number, progress, until)
                    if update.is_changed:
                        self._save(connection, update, saved_metrics.get(update.outcome, _NO_METRICS))
                    is_caught_up = update.is_caught_up

    def _step_one_batch(self, interval_number: int) -> bool:
        """Observe and commit an interval's next batch of lessons. Return whether more may be ready."""
        with self._store.read() as connection:
            progress = self._catch_up(connection)
            if progress.clock == ALWAYS:  # the clock has not started
                return False
            until = self._find_ready_until(connection, interval_number, progress.clock)
            store_position = _describe_position(progress, until)
            if self._caught_up_with.get(interval_number) == store_position:
                return False
            update = self._observe_batch(connection, interval_number, progress, until)

        # The first step stores figures even if nothing is new, since a replay may have left them behind the state.
        if update.is_changed or interval_number not in self._caught_up_with:
            metrics = msgspec.msgpack.encode(update.monitor.measure_calibration(update.onset_weight))
            with self._store.write() as connection:
                self._save(connection, update, metrics)
            for alarm in update.alarms:
                message = "Drift: the %(copy)s model's risks of %(outcome)s are %(risks)s (%(subgroup)s)."
                log.warning(message, describe_alarm(alarm))
        if update.is_caught_up:
            self._caught_up_with[interval_number] = store_position
        return not update.is_caught_up

    def _catch_up(self, connection: Connection) -> ModelProgress:
        """Return the model's running state, and take up any change to its source of labels."""
        progress = models.load_progress(connection, self._stored.id)
        self._stored = self._stored.with_labels(progress.labels)
        return progress

    def _find_ready_until(self, connection: Connection, interval_number: int, clock: int) -> int:
        """Return the time before which an interval's slices have labels that can be trusted."""
        model = self._stored.model
        granularity = min(HOUR, model.layout.step)  # so that a clock that ticks every second rarely makes work
        released_until = (clock - model.intervals[interval_number].release_delay) // granularity * granularity
        if not self._waits_for_outcome_feed:
            return released_until
        confirmed_until = lesson_arrays.outcome_feed_confirmed_until(connection, self._stored, interval_number)
        return min(released_until, confirmed_until)

    def _observe_batch(
        self, connection: Connection, interval_number: int, progress: ModelProgress, until: int
    ) -> _MonitorUpdate:
        """Load an interval's monitor, and give it the next batch of the lessons before `until`. Nothing is written."""
        stored = self._stored
        interval = stored.model.intervals[interval_number]
        save_count, monitor = load_monitor(connection, stored, interval_number, progress)
        monitor.cursor = max(monitor.cursor, stored.labels.changed_at)  # earlier risks were of other labels

        onset_weight = diagnosis_counts.count_recent(connection, stored, progress.clock)[interval.outcome].onset_weight
        broken_spans = outages.load_broken_spans(connection, stored)
        lessons, monitor.cursor = lesson_arrays.load_served_lessons(
            connection, stored, interval_number, monitor.cursor, max(until, monitor.cursor), broken_spans
        )
        alarms = []
        if lessons:
            frozen_copy = self._load_frozen_copy(connection, progress.baseline_version)
            is_alerting = rollouts.load_coverage(connection, stored, progress.alerting).is_on_anywhere(progress.clock)
            alarms = monitor.observe(lessons, frozen_copy, onset_weight, is_alerting=is_alerting)
        is_caught_up = monitor.cursor >= until
        return _MonitorUpdate(
            outcome=interval.outcome_name,
            monitor=monitor,
            save_count=save_count,
            onset_weight=onset_weight,
            alarms=alarms,
            is_changed=bool(lessons) or monitor.was_reset or not is_caught_up,
            is_caught_up=is_caught_up,
        )

    def _load_frozen_copy(self, connection: Connection, number: int) -> ModelVersion:
        stamp = versions.load_stamp(connection, self._stored.id, number)
        if stamp not in self._frozen_copies:
            self._frozen_copies = {stamp: versions.load(connection, self._stored.id, self._stored.model, number)}
        return self._frozen_copies[stamp]

    def _save(self, connection: Connection, update: _MonitorUpdate, metrics: bytes) -> None:
        """Store a monitor with its alarms, or raise `WriteConflictError` if another tracker has stored one first."""
        model_id = self._stored.id
        calibration.save(connection, model_id, update.outcome, update.save_count, metrics, update.monitor.save())
        for alarm in update.alarms:
            decisions.add(connection, model_id, DecisionKind.ALARM, SYSTEM_ACTOR, **describe_alarm(alarm))


def _describe_position(progress: ModelProgress, until: int) -> tuple[int, ...]:
    """Return what must change before a monitor that has caught up has anything more to do."""
    return until, progress.version, progress.baseline_version, progress.labels.changes


def load_monitor(
    connection: Connection, stored: StoredModel, interval_number: int, progress: ModelProgress
) -> tuple[int, DriftMonitor]:
    """Return how many times an interval's monitor has been saved, and the monitor, less all that is out of date."""
    model = stored.model
    save_count, saved_state = calibration.load_state(
        connection, stored.id, model.intervals[interval_number].outcome_name
    )
    base_version = versions.load_provenance(connection, stored.id).base_version
    monitor = DriftMonitor(
        model, interval_number, base_version, progress.baseline_version, saved_state, progress.labels.changes
    )
    return save_count, monitor


def list_alarm_times(connection: Connection, stored: StoredModel) -> list[str]:
    """Return the times of a model's drift alarms, as ISO 8601 text, earliest first.

    Each time comes once, though both copies of the model may have raised an alarm at it.
    """
    entries = decisions.list_for_models(connection, [stored.id])
    times = {entry["details"]["at"] for entry in entries if entry["kind"] == DecisionKind.ALARM}
    return sorted(times, key=datetime.fromisoformat)


def describe_alarm(alarm: CalibrationAlarm) -> dict[str, object]:
    """Return an alarm's details, as the record of decisions holds them."""
    return {
        "outcome": alarm.outcome,
        "copy": alarm.copy,
        "subgroup": alarm.subgroup,
        "risks": alarm.miscalibration,
        "at": format_instant(alarm.time),
        "observed": alarm.observed,
        "expected": alarm.expected,
        "slope": alarm.slope,
    }
