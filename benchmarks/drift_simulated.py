"""False alarms and delays of the drift detector in simulation, beside River's detectors on the same streams.

Each run is 25,000 patients whose log odds are N(-3, 1.2²), a fifth of them in a subgroup. The change comes after 5,000.
River's detectors watch each patient's Brier score, with their default settings.
"""

from collections.abc import Callable

import numpy as np
from river import drift

from benchmarks.bench import Bench, table
from wardcast.arrays import Floats, Mask
from wardcast.evaluation.drift import DriftDetector
from wardcast.evaluation.logistic import expit

RUNS, PATIENTS, CHANGE = 400, 25_000, 5000
CHANGES: dict[str, Callable[[Floats, Mask], tuple[Floats, Floats]]] = {  # to the stated and the true log odds
    "no change": lambda x, group: (x, x),
    "case mix alone": lambda x, group: (x + 0.7, x + 0.7),
    "odds times 1.5": lambda x, group: (x, x + np.log(1.5)),
    "odds times 2": lambda x, group: (x, x + np.log(2)),
    "odds times 0.5": lambda x, group: (x, x + np.log(0.5)),
    "a slope of 0.6": lambda x, group: (x, -2 + 0.6 * (x + 2)),
    "one subgroup's odds times 2.5": lambda x, group: (x, x + np.log(2.5) * group),
}
CALIBRATED = ("no change", "case mix alone")


def stream(seed: int, name: str) -> tuple[Floats, Mask, Mask]:
    draw = np.random.default_rng([seed, list(CHANGES).index(name)])
    logit, group, later = draw.normal(-3, 1.2, PATIENTS), draw.random(PATIENTS) < 0.2, np.arange(PATIENTS) >= CHANGE
    stated, true = (np.where(later, changed, logit) for changed in CHANGES[name](logit, group))
    return expit(stated), draw.random(PATIENTS) < expit(true), group[:, None]


def peer(detector: drift.ADWIN | drift.PageHinkley, risks: Floats, labels: Mask) -> list[int]:
    alarms = []
    for row, loss in enumerate(((risks - labels) ** 2).tolist()):
        detector.update(loss)
        if detector.drift_detected:
            alarms.append(row)
            if row >= CHANGE:
                break
    return alarms


DETECTORS: dict[str, Callable[[Floats, Mask, Mask], list[int]]] = {
    "Wardcast": lambda *columns: [alarm.row for alarm in DriftDetector(1).update(*columns)],
    "ADWIN": lambda risks, labels, _: peer(drift.ADWIN(), risks, labels),
    "Page-Hinkley": lambda risks, labels, _: peer(drift.PageHinkley(), risks, labels),
}


def delay(alarms: list[list[int]]) -> str:
    delays = np.array([min((row - CHANGE for row in own if row >= CHANGE), default=np.inf) for own in alarms])
    return f"{median:,.0f}" if np.isfinite(median := np.median(delays)) else f"missed in {np.isinf(delays).mean():.0%}"


def false_alarms(alarms: list[list[int]]) -> str:
    return f"{np.mean(list(map(bool, alarms))):.1%}"


def measure(bench: Bench) -> str:
    def row(name: str, summary: Callable[[list[list[int]]], str]) -> list[str]:
        return [name, *(summary([own(*stream(seed, name)) for seed in range(RUNS)]) for own in DETECTORS.values())]

    false = [row(name, false_alarms) for name in CALIBRATED]
    true = [row(name, delay) for name in CHANGES if name not in CALIBRATED]
    return "\n\n".join(
        [
            table(["runs with a false alarm", *DETECTORS], false),
            table(["median patients to an alarm", *DETECTORS], true),
        ]
    )
