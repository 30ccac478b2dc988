"""Follows the calibration of the served model and of a frozen copy, as lessons are released."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.evaluation.drift import ALARM_THRESHOLD, DriftDetector
from wardcast.evaluation.performance import PerformanceMetrics, measure_performance, reliability_curve
from wardcast.features.batches import LessonBatch
from wardcast.records.times import ALWAYS, HOUR, format_duration, format_instant
from wardcast.service.logs import log
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.learning import calibration, diagnosis_counts, lesson_arrays
from wardcast.store.registry import decisions, models, versions
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import WriteConflictError
from wardcast.versions.version import ModelVersion

TRACKED_COPIES = ("served", "frozen")
WHOLE_POPULATION = "all"
_BINS = 10
_LABEL, _SHARE, _GROUPS = range(2, 5)
"""The window's columns, after the risk by each copy."""


@dataclass(frozen=True)
class CalibrationMetrics(PerformanceMetrics):
    """For one copy and subgroup, over the latest predictions. A figure is null where they cannot support it."""

    outcome: str
    horizon: str
    copy: str
    subgroup: str
    reliability: list[tuple[float, float]]  # the mean risk and the observed rate, by tenths
    towards_alarm: float  # the detector's evidence, as a share of its threshold


class _State(Struct):
    cursor: int = ALWAYS
    subgroups: str = ""
    starts: list[int] = msgspec.field(default_factory=lambda: [0, 0])  # the served line's first version; the frozen one
    detectors: list[list[float] | None] = msgspec.field(default_factory=lambda: [None, None])
    window: bytes = b""


class CalibrationTracker:
    """All that it knows is in the store, so it can be restarted, or run twice over."""

    def __init__(self, store: Store, stored: StoredModel, *, frozen: bool = False) -> None:
        """Nothing guards a `frozen` model's outcome feed, so there an alarm is the only sign of its silence."""
        self._store, self._stored, self._model, self._is_guarded = store, stored, stored.model, not frozen
        self._subgroups = list(stored.model.spec.monitoring.subgroups)
        self._frozen = lru_cache(maxsize=1)(self._load)
        self._seen: dict[int, object] = {}

    def _load(self, edition: versions.VersionStamp) -> ModelVersion:
        with self._store.read() as connection:
            return versions.load(connection, self._stored.id, self._model, edition.number)

    def step(self) -> None:
        for i, interval in enumerate(self._model.intervals):
            with suppress(WriteConflictError):
                while interval.after == 0 and self._follow(i):
                    pass

    def _follow(self, i: int) -> bool:
        """Take the next of an interval's lessons. Return whether more may be waiting."""
        own, interval = self._stored.id, self._model.intervals[i]
        outcome, stride = list(self._model.spec.outcomes)[interval.outcome], min(HOUR, self._model.layout.step)
        with self._store.read() as connection:
            reached = models.load_progress(connection, own)
            until = (reached.clock - interval.release_delay) // stride * stride
            if self._is_guarded:
                until = min(until, lesson_arrays.outcome_feed_confirmed_until(connection, self._stored, i))
            if reached.clock == ALWAYS or self._seen.get(i) == (seen := (until, reached.version, reached.baseline)):
                return False
            step, content = calibration.load_state(connection, own, outcome)
            state = msgspec.msgpack.decode(content, type=_State) if content else _State()
            starts = [versions.load_provenance(connection, own).base_version, reached.baseline]
            frozen = versions.load_stamp(connection, own, reached.baseline)
            onset_weight = diagnosis_counts.count_recent(connection, self._stored, reached.clock)[
                interval.outcome
            ].onset_weight
            broken = outages.load_broken_spans(connection, self._stored)
            lessons, cursor = lesson_arrays.load_served_lessons(
                connection, self._stored, i, state.cursor, max(until, state.cursor), broken
            )

        changed, window = self._restarted(state, starts)
        detectors = [DriftDetector(len(self._subgroups), kept) for kept in state.detectors]
        # An alert that works prevents the outcome, which would pass for risks that are too high.
        alarms, may_prevent = (
            [],
            reached.alerting and interval.outcome_spec.alert and not interval.outcome_spec.censored_by,
        )
        if lessons:
            rows, times = self._rows(i, lessons, starts[0], self._frozen(frozen))
            window = np.concatenate([window, rows])[-self._model.spec.monitoring.window :]
            for copy, detector in enumerate(detectors):
                dated_risks = rows[:, copy] * rows[:, _SHARE] / onset_weight
                for alarm in detector.update(dated_risks, rows[:, _LABEL], rows[:, _GROUPS:] > 0):
                    if may_prevent and alarm.miscalibration != "too low":
                        continue
                    subgroup = WHOLE_POPULATION if alarm.subgroup is None else self._subgroups[alarm.subgroup]
                    details = {
                        "outcome": outcome,
                        "copy": TRACKED_COPIES[copy],
                        "subgroup": subgroup,
                        "risks": alarm.miscalibration,
                    }
                    alarms.append(details | {"at": format_instant(times[alarm.row] + interval.release_delay)})
        if lessons or changed or cursor < until:
            state.cursor, state.window = cursor, window.tobytes()
            state.detectors = [detector.state.tolist() for detector in detectors]
            shown = self._figures(outcome, format_duration(interval.until), window, detectors, onset_weight)
            with self._store.write() as connection:
                calibration.save(connection, own, outcome, step, *map(msgspec.msgpack.encode, (shown, state)))
                for details in alarms:
                    decisions.add(connection, own, DecisionKind.ALARM, SYSTEM_ACTOR, **details)
            for details in alarms:
                log.warning("Drift: the %(copy)s model's risks of %(outcome)s are %(risks)s (%(subgroup)s).", details)
        if cursor >= until:
            self._seen[i] = seen
        return cursor < until

    def _restarted(self, state: _State, starts: list[int]) -> tuple[bool, Floats]:
        """Forget what was known of a copy that has been replaced. Return whether one was, and the window."""
        subgroups, changed = repr(self._model.spec.monitoring.subgroups), state.starts != starts
        if state.starts[0] != starts[0] or state.subgroups != subgroups:
            state.detectors, state.window, changed = [None, None], b"", True
        window = np.frombuffer(state.window).reshape(-1, _GROUPS + len(self._subgroups)).copy()
        if state.starts[1] != starts[1]:
            state.detectors[1], window[:, 1] = None, np.nan
        state.starts, state.subgroups = starts, subgroups
        return changed, window

    def _rows(self, i: int, lessons: LessonBatch, line: int, frozen: ModelVersion) -> tuple[Floats, list[int]]:
        rows = self._model.select_non_overlapping(self._model.intervals[i], lessons.slice_numbers) & (
            lessons.served_versions >= line
        )
        rows &= lessons.served_hazards > 0  # a model with no grounds expects nothing
        findings = lessons.findings[rows]
        copied = (
            lessons.served_hazards[rows]
            if frozen.unestimated_outcomes or not rows.any()
            else frozen.predictors[i].predict_hazards(lessons.select(rows).features)
        )
        columns: list[ArrayLike] = [lessons.served_hazards[rows], copied, lessons.labels[rows], lessons.weights[rows]]
        return np.column_stack([*columns, self._model.discretiser.subgroup_membership(findings)]), lessons.times[
            rows
        ].tolist()

    def _figures(
        self, outcome: str, horizon: str, window: Floats, detectors: list[DriftDetector], onset_weight: float
    ) -> list[CalibrationMetrics]:
        """Each onset in the window counts `onset_weight` times, for those that came undated."""
        shown = []
        for copy, detector in enumerate(detectors):
            scored = window[~np.isnan(window[:, copy])]
            for g, subgroup in enumerate([WHOLE_POPULATION, *self._subgroups]):
                rows = scored[scored[:, _GROUPS + g - 1] > 0] if g else scored
                shares = rows[:, _SHARE] * np.where(rows[:, _LABEL], onset_weight, 1.0)
                columns = rows[:, copy], rows[:, _LABEL], shares
                shown.append(
                    CalibrationMetrics(
                        **asdict(measure_performance(*columns)),
                        outcome=outcome,
                        horizon=horizon,
                        copy=TRACKED_COPIES[copy],
                        subgroup=subgroup,
                        reliability=reliability_curve(*columns, _BINS),
                        towards_alarm=(detector.evidence[g] if g else sum(detector.evidence)) / ALARM_THRESHOLD,
                    )
                )
        return shown
