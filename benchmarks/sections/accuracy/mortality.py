"""`icu-mortality` beside LightGBM, SAPS-I and SOFA, cross-validated by patient on the PhysioNet 2012 stays.

Each fold's fit finds its own cuts and interaction tables, so nothing of it has seen the stays that judge it.
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.harness.accuracy import (
    ACCURACY_HEADINGS,
    PeerInputs,
    compare_aurocs,
    fit_tuned_lightgbm,
    measure_accuracy,
    predict_lightgbm,
)
from benchmarks.harness.markdown import format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.stays import AFTER_ALL_STAYS
from benchmarks.harness.workspace import Workspace
from wardcast.app.workflows.study_data import open_study_data
from wardcast.arrays import Floats, Mask
from wardcast.evaluation.performance import measure_performance, reliability_curve
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.run_batch import group_runs
from wardcast.features.slice_runs import SliceRun
from wardcast.ingest.files.physionet2012 import StayOutcome, find_stays
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.status import RiskStatusCode
from wardcast.shipped import load_model_source
from wardcast.studies.episodes import PatientHistories, find_study_episodes
from wardcast.studies.fit import fit
from wardcast.versions.version import ModelVersion

MODEL = load_model_source("icu-mortality", with_parameters=False)

_LAYOUT = Layout(MODEL.spec)
_FOLDS = 5
_HOURS = (1, 6, 12, 24, 48)
_PEER_HOURS = (6, 12, 18, 24, 30, 36, 42, 48)
_CALIBRATION_BINS = 5
_OFTEN_UNSENT = {"gcs_total", "urine_output", "ventilation", "icu_unit"}


def load_patients(workspace: Workspace) -> tuple[PatientHistories, list[StayOutcome]]:
    """Return each stay's facts, as read from its FHIR events, and the challenge's own row of outcomes for it."""
    archive = workspace.data / "physionet2012" / "set-a.tar.xz"
    events = workspace.work / "physionet2012.ndjson"
    if not events.exists():
        run_wardcast("convert", "physionet2012", archive, "-o", events)
    with open_study_data(MODEL, [events], None, None) as study_data:
        patients = sorted(study_data.iter_patients())
    outcomes = {stay.name: stay.outcome for stay in find_stays([archive])}
    return patients, [outcomes[name] for name, _ in patients]


def list_runs(patients: PatientHistories) -> list[SliceRun]:
    """Return each stay's slices from hour 0 to hour 48, so that a slice's place is its hour."""
    episodes, _ = find_study_episodes(_LAYOUT, patients, AFTER_ALL_STAYS)
    return [episode.closed_slices(_LAYOUT, AFTER_ALL_STAYS) for episode in episodes]


def predict_risks(version: ModelVersion, patients: PatientHistories) -> Floats:
    """Return the risks as stay x hour. One that would not be shown in service is NaN."""
    return np.array(
        [
            np.where(np.array(scored.statuses) == RiskStatusCode.OK, np.ravel(scored.risks), np.nan)
            for scored in score_runs(version, list_runs(patients))
        ]
    )


def cross_validate(patients: PatientHistories) -> tuple[Floats, Floats]:
    """Return Wardcast's held-out risks as stay x hour: from all the facts, and without those that feeds often lack."""
    risks = np.empty((2, len(patients), _HOURS[-1] + 1))
    for fold in range(_FOLDS):
        training = [patient for place, patient in enumerate(patients) if place % _FOLDS != fold]
        version = fit(MODEL.text, MODEL.name, MODEL.spec, training, AFTER_ALL_STAYS).version
        testing = patients[fold::_FOLDS]
        thinned = [(name, [fact for fact in facts if fact.variable not in _OFTEN_UNSENT]) for name, facts in testing]
        risks[:, fold::_FOLDS] = predict_risks(version, testing), predict_risks(version, thinned)
    return risks[0], risks[1]


def cross_validate_peer(values: PeerInputs, labels: Mask, training_hours: Sequence[int]) -> Floats:
    """Return LightGBM's held-out risks as stay x hour, given the nodes' `values` as stay x hour x node."""
    risks = np.empty(values.shape[:2])
    categorical_columns = [list(MODEL.spec.nodes).index("unit")]
    for fold in range(_FOLDS):
        is_held_out = np.arange(len(labels)) % _FOLDS == fold
        inputs = np.concatenate(values[~is_held_out][:, training_hours])
        booster = fit_tuned_lightgbm(inputs, labels[~is_held_out], categorical_columns, len(training_hours))
        risks[is_held_out] = predict_lightgbm(booster, np.concatenate(values[is_held_out])).reshape(-1, risks.shape[1])
    return risks


def _format_auroc(scores: Floats, labels: Mask, is_judged: Mask) -> str:
    _, ranks = np.unique(scores[is_judged], return_inverse=True)  # a severity score is no probability
    return f"{measure_performance((ranks + 1) / (len(ranks) + 1), labels[is_judged]).auroc:.3f}"


def _compare_at_last_hour(risks: Floats, peers: dict[str, Floats], labels: Mask) -> str:
    """Return a table of each side's accuracy, and the differences. Each array has a risk for each stay."""
    has_risk = ~np.isnan(risks)
    sides = {"Wardcast": risks, **peers}
    rows = [[name, *measure_accuracy(side, labels, has_risk).format_cells()] for name, side in sides.items()]
    heading = f"hour 48: {has_risk.sum():,} stays, {labels[has_risk].sum()} deaths"
    lines = [format_table([heading, *ACCURACY_HEADINGS], rows), ""]
    for name, peer_risks in peers.items():
        difference, standard_error = compare_aurocs(risks[has_risk], peer_risks[has_risk], labels[has_risk])
        lines.append(
            f"Wardcast's AUROC less that of {name} is {difference:+.4f}, with a standard error of {standard_error:.4f}."
        )
    curve = reliability_curve(
        risks[has_risk], labels[has_risk].astype(np.float64), np.ones(has_risk.sum()), _CALIBRATION_BINS
    )
    fifths = ", ".join(f"{died:.1%} against {risk:.1%}" for risk, died in curve)
    return "\n".join([*lines, f"By fifths of its risk, the deaths and the mean risks were {fifths}."])


def _compare_with_scores(risks: Floats, outcomes: Sequence[StayOutcome], labels: Mask) -> str:
    """Return a table of AUROCs on the stays that have both of the challenge's scores, and both of the risks."""
    saps, sofa = np.array([(outcome.saps, outcome.sofa) for outcome in outcomes]).T
    sides = {"Wardcast, hour 48": risks[:, 48], "Wardcast, hour 24": risks[:, 24], "SAPS-I": saps, "SOFA": sofa}
    is_judged = np.all([side >= 0 for side in sides.values()], axis=0)
    cells = [_format_auroc(side, labels, is_judged) for side in sides.values()]
    return format_table([f"{is_judged.sum():,} stays", *sides], [["AUROC", *cells]])


def _compare_by_hour(risks: Floats, thinned_risks: Floats, peer_risks: Floats, labels: Mask) -> str:
    rows = []
    for hour in _HOURS:
        has_risk = ~np.isnan(risks[:, hour])
        full, thinned, peer = (
            measure_accuracy(side[:, hour], labels, has_risk).format_cells()
            for side in (risks, thinned_risks, peer_risks)
        )
        rows.append([hour, f"{has_risk.sum():,}", *full[:3], peer[0], thinned[0], thinned[2]])
    headings = [
        "hour",
        "stays",
        *ACCURACY_HEADINGS[:3],
        "LightGBM's AUROC",
        "AUROC, thin feed",
        "observed/expected, thin feed",
    ]
    return format_table(headings, rows)


def measure(workspace: Workspace) -> str:
    """Return the cross-validated figures at hour 48, beside the severity scores, and by hour."""
    patients, outcomes = load_patients(workspace)
    labels = np.array([outcome.died_in_hospital for outcome in outcomes])
    risks, thinned_risks = cross_validate(patients)

    calculator = NodeValueCalculator(_LAYOUT)
    rows = np.concatenate([calculator.compute(runs).nodes for runs in group_runs(list_runs(patients))])
    values = rows.astype(np.float32).reshape(*risks.shape, -1)
    peer_risks = cross_validate_peer(values, labels, _PEER_HOURS)
    peers = {
        "LightGBM, fitted on every sixth hour": peer_risks[:, 48],
        "LightGBM, fitted on hour 48": cross_validate_peer(values, labels, [48])[:, 48],
    }
    tables = [
        _compare_at_last_hour(risks[:, 48], peers, labels),
        _compare_with_scores(risks, outcomes, labels),
        _compare_by_hour(risks, thinned_risks, peer_risks, labels),
    ]
    return "\n\n".join(tables)
