"""False alarms and delays of the drift detector in simulation, beside River's detectors on the same streams.

    python benchmarks/drift_simulated.py [RUNS]

Each run is 25,000 patients whose log odds are N(-3, 1.2²), a fifth of them in a subgroup. The change comes after 5,000.
River's detectors watch each patient's Brier score, with their default settings.
"""

import sys
from collections.abc import Callable

import numpy as np
from river import drift

from wardcast.arrays import Floats, Mask
from wardcast.evaluation.drift import DriftDetector
from wardcast.evaluation.logistic import expit

PATIENTS, CHANGE = 25_000, 5000
CHANGES: dict[str, Callable[[Floats, Mask], tuple[Floats, Floats]]] = {  # to the stated and the true log odds
    "none": lambda x, group: (x, x),
    "case mix alone": lambda x, group: (x + 0.7, x + 0.7),
    "odds x1.5": lambda x, group: (x, x + np.log(1.5)),
    "odds x2": lambda x, group: (x, x + np.log(2)),
    "odds x0.5": lambda x, group: (x, x + np.log(0.5)),
    "slope 0.6": lambda x, group: (x, -2 + 0.6 * (x + 2)),
    "subgroup's odds x2.5": lambda x, group: (x, x + np.log(2.5) * group),
}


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
    "Wardcast": lambda *columns: [alarm.row for alarm in DriftDetector(1).feed(*columns)],
    "ADWIN": lambda risks, labels, _: peer(drift.ADWIN(), risks, labels),
    "Page-Hinkley": lambda risks, labels, _: peer(drift.PageHinkley(), risks, labels),
}

if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 400
    for name in CHANGES:
        streams, cells = [stream(seed, name) for seed in range(runs)], []
        for detector, alarms_of in DETECTORS.items():
            alarms = [alarms_of(*columns) for columns in streams]
            delay = np.median([min((row - CHANGE for row in own if row >= CHANGE), default=np.inf) for own in alarms])
            cells.append(f"{detector} {np.mean(list(map(bool, alarms))):.1%} alarm, median delay {delay:,.0f}")
        print(f"{name}: {'; '.join(cells)}", flush=True)
