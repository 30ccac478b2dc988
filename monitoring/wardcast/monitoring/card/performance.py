"""Judges the risks that a store recorded, in one pass and bounded memory: overall, over time and by subgroup.

Only risks that could be shown count, each as it was recorded before its outcome was known. The *frozen copy* is the
version that monitoring keeps unchanged. It is judged only on predictions from after it was made, since it may have
learned the outcomes of earlier ones. A *slice* is one time step of a patient.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import timedelta
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection

from wardcast.arrays import Floats, Ints, Mask
from wardcast.evaluation.gate import MIN_OUTCOMES
from wardcast.evaluation.running_performance import PerformanceEstimates, RunningPerformance
from wardcast.features.batches import FeatureBatch
from wardcast.monitoring.assessment import add_to_burden
from wardcast.monitoring.card.small_cells import suppress_count
from wardcast.monitoring.predictions import RecordedPredictions, read_predictions
from wardcast.records.horizons import format_horizon
from wardcast.records.times import DAY, YEAR, to_datetime
from wardcast.scoring.alert_burden import AlertBurdenAccumulator, AlertBurdenReport
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.status import OK_STATUS
from wardcast.simulation.ward import SIMULATED_ID_PREFIX
from wardcast.store.learning import lessons
from wardcast.store.records import slices
from wardcast.store.registry import models, versions
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import checksum

MAX_ALERT_SLICES = 1_000_000
"""Alerts are simulated on at most this many of the latest slices, since those are held in memory."""

PeriodLength = Literal["week", "month", "quarter", "year"]
Breakdown = Literal["overall", "period", "subgroup"]


@dataclass(frozen=True)
class GroupPerformance:
    """How good the risks were for some predictions. A count is None if it is small."""

    name: str
    patients: int | None
    patients_with_outcome: int | None
    served: PerformanceEstimates | None  # None if too few patients had the outcome, or too few did not
    frozen: PerformanceEstimates | None  # also None unless the frozen copy is older than all of these predictions


@dataclass(frozen=True)
class HorizonPerformance:
    """One outcome's performance at one horizon. Only its first horizon has periods and subgroups."""

    outcome: str
    horizon: str
    overall: list[GroupPerformance]  # all predictions; then those since the frozen copy was made, if they are fewer
    periods: list[GroupPerformance]
    subgroups: list[GroupPerformance]


class _CellKey(NamedTuple):
    horizon_index: int
    breakdown: Breakdown
    name: str


class _Columns(NamedTuple):
    """Some whole patients' labelled predictions, with an entry for each."""

    patient_numbers: Ints
    patient_checksums: Ints
    labels: Ints
    sample_weights: Floats
    risks: Floats
    frozen_risks: Floats  # NaN where the frozen copy cannot be judged


@dataclass
class _Cell:
    """The running totals of one row of a table."""

    patients: int = 0
    patients_with_outcome: int = 0
    served: RunningPerformance = field(default_factory=RunningPerformance)
    frozen: RunningPerformance | None = field(default_factory=RunningPerformance)

    def add(self, columns: _Columns) -> None:
        self.patients += len(np.unique(columns.patient_numbers))
        self.patients_with_outcome += len(np.unique(columns.patient_numbers[columns.labels > 0]))
        outcomes = (columns.labels, columns.sample_weights, columns.patient_checksums)
        self.served.add(columns.risks, *outcomes)
        if np.isnan(columns.frozen_risks).any():
            self.frozen = None
        if self.frozen:
            self.frozen.add(columns.frozen_risks, *outcomes)

    def summarise(self, name: str, *, is_part: bool) -> GroupPerformance:
        without_outcome = self.patients - self.patients_with_outcome
        has_enough = min(self.patients_with_outcome, without_outcome) >= MIN_OUTCOMES
        patients = suppress_count(self.patients, rounded=is_part)
        is_hidden = patients is None or suppress_count(without_outcome) is None
        return GroupPerformance(
            name=name,
            patients=patients,
            patients_with_outcome=None if is_hidden else suppress_count(self.patients_with_outcome, rounded=is_part),
            served=self.served.estimate() if has_enough else None,
            frozen=self.frozen.estimate() if has_enough and self.frozen else None,
        )


class RecordedPerformance:
    """One model's recorded risks, tallied. Making one reads the store, and its methods need no connection.

    Attributes:
        frozen_version: The number of the frozen copy.
        has_simulated_patients: Whether any of the risks were of made-up patients.
        has_all_alert_slices: Whether `report_alerts` covers every recorded risk, and not only the latest.

    """

    def __init__(self, connection: Connection, stored: StoredModel, *, in_detail: bool) -> None:
        """Read all the model's predictions. Only `in_detail` are there periods, subgroups, a frozen copy and alerts."""
        model = stored.model
        progress = models.load_progress(connection, stored.id)
        self.frozen_version = progress.baseline_version
        self.has_simulated_patients = False
        self._model = model
        self._in_detail = in_detail
        self._cells: dict[_CellKey, _Cell] = defaultdict(_Cell)
        self._since_frozen = f"Since version {self.frozen_version}"

        self._frozen = None
        # Soft evidence is not recorded with a risk, so the frozen copy would be asked a harder question.
        if in_detail and not any(map(model.spec.has_soft_evidence, model.spec.nodes)):
            frozen = versions.load(connection, stored.id, model, self.frozen_version)
            self._frozen = None if frozen.unestimated_outcomes else frozen
        first_time = lessons.find_first_served_time(connection, stored.id)
        self._period_length = _choose_period_length(0 if first_time is None else progress.clock - first_time)

        self._alerts_since = slices.start_of_latest_slices(connection, stored.id, progress.clock, MAX_ALERT_SLICES)
        self.has_all_alert_slices = first_time is None or self._alerts_since <= first_time
        self._burdens = [
            AlertBurdenAccumulator(model, name, progress.clock)
            for name, outcome in model.spec.outcomes.items()
            if in_detail and outcome.alert
        ]
        for chunk in read_predictions(connection, stored):
            self._add_chunk(chunk)

    def summarise(self) -> list[HorizonPerformance]:
        """Return the figures at each of the model's horizons."""
        results = []
        for index, (outcome, horizon) in enumerate(self._model.horizons):
            everyone = self._cells[_CellKey(index, "overall", "All")]
            overall = [everyone.summarise("All", is_part=False)]
            since_frozen = self._cells.get(_CellKey(index, "overall", self._since_frozen))
            if since_frozen and not everyone.frozen:
                overall.append(since_frozen.summarise(self._since_frozen, is_part=True))
            periods = sorted(self._summarise_parts(index, "period"), key=attrgetter("name"))
            subgroups = self._summarise_parts(index, "subgroup")
            results.append(HorizonPerformance(outcome, format_horizon(horizon), overall, periods, subgroups))
        return results

    def report_alerts(self) -> list[AlertBurdenReport]:
        """Return what each outcome's alert would have done on the recorded risks, at several thresholds."""
        return [burden.report() for burden in self._burdens]

    def _summarise_parts(self, horizon_index: int, breakdown: Breakdown) -> list[GroupPerformance]:
        return [
            cell.summarise(key.name, is_part=True)
            for key, cell in self._cells.items()
            if (key.horizon_index, key.breakdown) == (horizon_index, breakdown)
        ]

    def _add_chunk(self, chunk: RecordedPredictions) -> None:
        """Tally the risks that were shown and have labels. All the others count only towards alerts."""
        served = chunk.slices
        patient_ids = [served.patient_ids[patient] for patient in np.unique(served.patients).tolist()]
        self.has_simulated_patients |= any(patient_id.startswith(SIMULATED_ID_PREFIX) for patient_id in patient_ids)
        for burden in self._burdens:
            add_to_burden(burden, chunk, self._alerts_since)

        is_judged_by_horizon = [horizon.has_label & (served["status"] == OK_STATUS) for horizon in chunk.horizons]
        if not np.any(is_judged_by_horizon):
            return
        checksums = np.array([checksum(patient_id) for patient_id in served.patient_ids])[served.patients]
        frozen_risks = self._predict_frozen(served)
        days, day_numbers = np.unique(served["time"] // DAY, return_inverse=True)
        periods = np.array([_name_period(day * DAY, self._period_length) for day in days.tolist()])[day_numbers]
        membership = self._model.discretiser.subgroup_membership(served["served_findings"].copy())

        for index, (outcome, horizon) in enumerate(self._model.horizons):
            is_judged = is_judged_by_horizon[index]
            columns = _Columns(
                patient_numbers=served.patients,
                patient_checksums=checksums,
                labels=chunk.horizons[index].labels,
                sample_weights=chunk.horizons[index].sample_weights,
                risks=served["risks"][:, index],
                frozen_risks=frozen_risks[:, index],
            )
            masks: dict[tuple[Breakdown, str], Mask] = {("overall", "All"): is_judged}
            if self._frozen:
                masks["overall", self._since_frozen] = ~np.isnan(columns.frozen_risks)
            if self._in_detail and horizon == self._model.spec.outcomes[outcome].horizons[0]:
                masks |= {("period", name): periods == name for name in set(periods[is_judged].tolist())}
                for name, is_member in zip(self._model.spec.monitoring.subgroups, membership.T, strict=True):
                    masks["subgroup", name] = is_member
            for (breakdown, name), mask in masks.items():
                rows = mask & is_judged
                self._cells[_CellKey(index, breakdown, name)].add(_Columns(*(column[rows] for column in columns)))

    def _predict_frozen(self, served: SliceBatch) -> Floats:
        """Return slice x horizon: the risk that the frozen copy gives, or NaN if an older version served the slice."""
        risks = np.full(served["risks"].shape, np.nan)
        rows = np.flatnonzero(served["version"] >= self.frozen_version)
        if not (self._frozen and len(rows)):
            return risks
        features = FeatureBatch.from_findings(served["served_findings"][rows])
        features = replace(features, elapsed=served["number"][rows].astype(np.float64))
        if self._model.keeps_values:
            features = replace(features, values=served["served_values"][rows])
        risks[rows] = self._frozen.predict_risks(features.after_beliefs(served["served_belief"][rows]))
        return risks


def _choose_period_length(span: int) -> PeriodLength:
    """Return the calendar period that cuts a span of time into a readable number of rows."""
    if span <= 60 * DAY:
        return "week"
    if span <= 1.5 * YEAR:
        return "month"
    return "quarter" if span <= 4 * YEAR else "year"


def _name_period(time: int, length: PeriodLength) -> str:
    """Return the name of the period, in UTC, that holds a time. The names of one length sort in order of time."""
    day = to_datetime(time).date()
    names = {
        "week": f"Week of {day - timedelta(days=day.weekday())}",
        "month": f"{day.year}-{day.month:02}",
        "quarter": f"{day.year} Q{(day.month + 2) // 3}",
        "year": str(day.year),
    }
    return names[length]
