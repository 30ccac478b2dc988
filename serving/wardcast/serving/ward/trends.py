"""Says which way each patient's risk has moved, comparing like with like.

A risk that an earlier model version gave is worked out again under the version of the present risk, so a new version
alone moves no trend. A *slice* is one time step of an episode.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import Connection

from wardcast.arrays import Floats
from wardcast.features.batches import FeatureBatch
from wardcast.features.slice_runs import SliceRun
from wardcast.records.facts import KNOWN
from wardcast.records.times import NEVER
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.slice_batch import NO_EXTRAS, SliceBatch
from wardcast.scoring.status import OK_STATUS, RiskStatusCode
from wardcast.serving.ward.model_reading import Direction, ModelReading
from wardcast.store.records import patient_records, slices
from wardcast.versions.version import ModelVersion

_HISTORY_SLICES = 12
_COMPARED_SLICES = 4
"""The present risk is compared with the earliest of this many before it."""
_LEAST_RATIO = 1.3
_LEAST_SHARE_OF_HIGH_LINE = 0.1
"""A smaller move is of no concern, even if it doubles a tiny risk."""
_FIRST_SLICE_MOMENTS = 12
"""At how many moments within an episode's first step its first risk is looked for: every five minutes of an hour."""

History = list[Sequence[float] | None]
"""A patient's earlier risks, oldest first: for each slice one at each of the model's horizons, or None."""


def judge_direction(trend: Sequence[float | None], probability: float, high_line: float) -> Direction | None:
    """Return how a risk stands to those before it, or None if none of the recent ones is known.

    >>> [judge_direction([0.01, None], risk, high_line=0.1) for risk in (0.09, 0.015)]
    ['rising', 'steady']
    """
    earlier = next((risk for risk in trend[-_COMPARED_SLICES:] if risk is not None), None)
    if earlier is None:
        return None
    lower, higher = sorted((earlier, probability))
    if higher < _LEAST_RATIO * lower or higher - lower < _LEAST_SHARE_OF_HIGH_LINE * high_line:
        return "steady"
    return "rising" if probability > earlier else "falling"


def load_histories(
    connection: Connection, reading: ModelReading, risks: Mapping[str, CurrentRisk]
) -> dict[str, History]:
    """Return the earlier risks of some patients, by id. Each must have a probability to show."""
    step = reading.model.layout.step
    first_times = {
        patient_id: risk.episodes[-1].start + max(0, risk.inputs.slice_number - _HISTORY_SLICES) * step
        for patient_id, risk in risks.items()
        if risk.inputs
    }
    spans = [(patient_id, first_time, NEVER) for patient_id, first_time in first_times.items()]
    patient_ids = list(first_times)
    stored = slices.load_batch(connection, reading.service.stored_model, patient_ids, spans)
    is_recent = stored["time"] >= np.array(list(first_times.values()), np.int64)[stored.patients]
    past = stored.select(is_recent & stored["is_at_risk"])

    was_shown = past["is_served"] & (past["status"] == OK_STATUS)
    present_versions = np.array([risks[patient_id].version for patient_id in patient_ids], np.int64)[past.patients]
    is_outdated = was_shown & (past["version"] != present_versions)
    for number in np.unique(present_versions[is_outdated]).tolist():
        is_rescored = is_outdated & (present_versions == number)
        past["risks"][is_rescored] = _rescore(_load_version(reading, number), past.select(is_rescored))

    histories: dict[str, History] = {patient_id: [] for patient_id in patient_ids}
    columns = (past.patients.tolist(), past["risks"].tolist(), was_shown.tolist())
    for patient, slice_risks, is_shown in zip(*columns, strict=True):
        histories[patient_ids[patient]].append(slice_risks if is_shown else None)
    for patient_id, history in histories.items():
        risk = risks[patient_id]
        is_newly_admitted = risk.inputs is not None and risk.inputs.slice_number <= _COMPARED_SLICES
        if is_newly_admitted and history and history[0] is None:
            history[0] = _find_first_risks(connection, reading, patient_id, risk)
    return histories


def _rescore(version: ModelVersion, served: SliceBatch) -> Floats:
    """Return the risks that a version gives some slices, each of which has a recorded risk."""
    findings = served["findings"].copy()
    features = FeatureBatch(
        findings=findings,
        values=served["values"].copy() if served.widths.values else np.full(findings.shape, np.nan),
        elapsed=served["number"].astype(np.float64),
        soft_evidence=[(extras or NO_EXTRAS).soft_evidence for extras in served.extras.tolist()],
    )
    if version.mixtures:
        features = features.after_beliefs(served["served_belief"])
    return version.predict_risks(features)


def _find_first_risks(
    connection: Connection, reading: ModelReading, patient_id: str, risk: CurrentRisk
) -> list[float] | None:
    """Return the first risks that could be given in an episode's first step, if that was before the present ones.

    Most patients have no risk at the instant of admission, and none is stored until that step ends. So these are worked
    out from the facts, and a patient who falls ill within their first hour has something to be compared with.
    """
    model = reading.model
    stored_model = reading.service.stored_model
    start = risk.episodes[-1].start
    pause = model.layout.step // _FIRST_SLICE_MOMENTS
    moments = range(start + pause, min(start + model.layout.step, risk.as_of or start), pause)
    if not moments or reading.outage:  # the facts of a broken feed may be unsound
        return None
    facts = patient_records.load_fact_array(connection, stored_model.id, model.layout, patient_id)
    runs = [SliceRun(facts[facts[:, KNOWN] <= moment], start, range(1, 1), moment) for moment in moments]
    version = _load_version(reading, risk.version)
    spans = [(patient_id, start, start)] if version.mixtures else []  # hidden parents carry on from the first slice
    scored_runs = score_runs(version, runs, stored=slices.load_batch(connection, stored_model, [patient_id], spans))
    return next((scored.risks[0].tolist() for scored in scored_runs if scored.statuses[0] == RiskStatusCode.OK), None)


def _load_version(reading: ModelReading, number: int) -> ModelVersion:
    stamp = reading.find_version_stamp(number)
    assert stamp  # or the patient would have no probability to show
    return reading.service.load_version(stamp)
