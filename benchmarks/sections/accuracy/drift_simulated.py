"""False alarms and delays of the drift detector in simulation, beside River's detectors on the same streams.

Each run is 25,000 patients whose log odds are N(-3, 1.2²), a fifth of them in a subgroup. The change comes after 5,000.
River's detectors watch each patient's Brier score, with their default settings.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from river import drift

from benchmarks.harness.markdown import format_table
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Floats, Mask
from wardcast.evaluation.drift import DriftDetector
from wardcast.log_odds import expit

RUNS = 400
PATIENTS = 25_000
CHANGE_ROW = 5000
# Given the usual log odds and who is in the subgroup, each gives the predicted and true log odds after the change.
SCENARIOS: dict[str, Callable[[Floats, Mask], tuple[Floats, Floats]]] = {
    "no change": lambda usual, _: (usual, usual),
    "case mix alone": lambda usual, _: (usual + 0.7, usual + 0.7),
    "odds times 1.5": lambda usual, _: (usual, usual + np.log(1.5)),
    "odds times 2": lambda usual, _: (usual, usual + np.log(2)),
    "odds times 0.5": lambda usual, _: (usual, usual + np.log(0.5)),
    "a slope of 0.6": lambda usual, _: (usual, -2 + 0.6 * (usual + 2)),
    "one subgroup's odds times 2.5": lambda usual, is_in_subgroup: (usual, usual + np.log(2.5) * is_in_subgroup),
}
CALIBRATED_SCENARIOS = ("no change", "case mix alone")


class SimulatedPredictions(NamedTuple):
    """One run. Each array has a row for each patient, in order."""

    risks: Floats
    labels: Mask
    is_in_subgroup: Mask


def simulate_run(seed: int, scenario: str) -> SimulatedPredictions:
    """Return risks that are calibrated until `CHANGE_ROW`, and follow the scenario from there."""
    random = np.random.default_rng([seed, list(SCENARIOS).index(scenario)])
    usual_log_odds = random.normal(-3, 1.2, PATIENTS)
    is_in_subgroup = random.random(PATIENTS) < 0.2
    predicted_log_odds, true_log_odds = SCENARIOS[scenario](usual_log_odds, is_in_subgroup)
    is_after_change = np.arange(PATIENTS) >= CHANGE_ROW
    risks = expit(np.where(is_after_change, predicted_log_odds, usual_log_odds))
    true_risks = expit(np.where(is_after_change, true_log_odds, usual_log_odds))
    return SimulatedPredictions(risks, random.random(PATIENTS) < true_risks, is_in_subgroup)


def detect_with_wardcast(run: SimulatedPredictions) -> list[int]:
    """Return the rows at which Wardcast's detector raises an alarm."""
    alarms = DriftDetector(subgroups=1).update(run.risks, run.labels, run.is_in_subgroup[:, None])
    return [alarm.row for alarm in alarms]


def detect_with_river(detector: drift.ADWIN | drift.PageHinkley, run: SimulatedPredictions) -> list[int]:
    """Return the rows at which one of River's detectors raises an alarm, up to its first after the change."""
    alarm_rows = []
    for row, brier_score in enumerate(((run.risks - run.labels) ** 2).tolist()):
        detector.update(brier_score)
        if detector.drift_detected:
            alarm_rows.append(row)
            if row >= CHANGE_ROW:
                break
    return alarm_rows


DETECTORS: dict[str, Callable[[SimulatedPredictions], list[int]]] = {
    "Wardcast": detect_with_wardcast,
    "ADWIN": lambda run: detect_with_river(drift.ADWIN(), run),
    "Page-Hinkley": lambda run: detect_with_river(drift.PageHinkley(), run),
}


def format_delay(alarm_rows_by_run: Sequence[list[int]]) -> str:
    """Return the median patients from the change to an alarm or, if most runs have none, the share of those."""
    delays = [
        min((row - CHANGE_ROW for row in alarm_rows if row >= CHANGE_ROW), default=np.inf)
        for alarm_rows in alarm_rows_by_run
    ]
    median_delay = np.median(delays)
    return f"{median_delay:,.0f}" if np.isfinite(median_delay) else f"no alarm in {np.isinf(delays).mean():.0%}"


def format_false_alarms(alarm_rows_by_run: Sequence[list[int]]) -> str:
    """Return the share of runs that have any alarm."""
    return f"{np.mean([bool(alarm_rows) for alarm_rows in alarm_rows_by_run]):.1%}"


def measure(workspace: Workspace) -> str:
    """Return a table of false alarms where the risks stay calibrated, and a table of delays where they do not."""
    false_alarm_rows = []
    delay_rows = []
    for scenario in SCENARIOS:
        alarms_by_detector = [
            [detect(simulate_run(seed, scenario)) for seed in range(RUNS)] for detect in DETECTORS.values()
        ]
        if scenario in CALIBRATED_SCENARIOS:
            false_alarm_rows.append([scenario, *map(format_false_alarms, alarms_by_detector)])
        else:
            delay_rows.append([scenario, *map(format_delay, alarms_by_detector)])
    tables = [
        format_table(["runs with a false alarm", *DETECTORS], false_alarm_rows),
        format_table(["median patients to an alarm", *DETECTORS], delay_rows),
    ]
    return "\n\n".join(tables)
