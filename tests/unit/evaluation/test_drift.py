"""The drift detectors alarm on real change and seldom otherwise, and the gate passes only a better challenger."""

import numpy as np
import pytest

from wardcast.evaluation import gate
from wardcast.evaluation.drift import DriftDetector
from wardcast.log_odds import expit


def stream(seed, shift=0.0, odds=1.0, slope=1.0, subgroup_odds=1.0, size=20_000):
    draw = np.random.default_rng(seed)
    logit = draw.normal(-3, 1.2, size) + shift
    members = draw.random((size, 1)) < 0.2
    true = -2 + slope * (logit + 2) + np.log(odds) + np.log(subgroup_odds) * members[:, 0]
    return expit(logit), draw.random(size) < expit(true), members


@pytest.mark.parametrize("shift", [0, 0.7], ids=["no change", "case mix alone"])
def test_calibrated_risks_seldom_alarm(shift):
    assert sum(bool(DriftDetector(1).update(*stream(seed, shift))) for seed in range(100)) <= 8


@pytest.mark.parametrize(
    ("change", "sign", "subgroup"),
    [
        ({"odds": 2}, "too low", None),
        ({"odds": 0.5}, "too high", None),
        ({"slope": 0.5}, "too extreme", None),
        ({"subgroup_odds": 3}, "too low", 0),
    ],
)
def test_each_kind_of_drift_is_found_and_named(change, sign, subgroup):
    firsts = [DriftDetector(1).update(*stream(seed, **change))[0] for seed in range(20)]
    assert np.median([alarm.row for alarm in firsts]) < 2000
    assert sum((alarm.miscalibration, alarm.subgroup) == (sign, subgroup) for alarm in firsts) >= (
        5 if "slope" in change else 14
    )


@pytest.mark.parametrize(("odds", "most"), [(1.5, 2208), (2, 529), (0.5, 966)])
def test_changed_odds_are_found_within_the_reference_delays(odds, most):
    def delay(seed):
        columns = map(
            np.concatenate, zip(stream(seed, size=5000), stream(seed + 1000, odds=odds, size=8000), strict=True)
        )
        return min((alarm.row - 5000 for alarm in DriftDetector(1).update(*columns) if alarm.row >= 5000), default=8000)

    assert np.median([delay(seed) for seed in range(100)]) <= most


def test_a_detector_rebuilt_from_its_state_goes_on_as_before():
    columns = stream(0, odds=1.5)
    first = DriftDetector(1)
    early = first.update(*(column[:777] for column in columns))
    late = DriftDetector(1, first.state.tolist()).update(*(column[777:] for column in columns))
    assert [a.row for a in early] + [a.row + 777 for a in late] == [a.row for a in DriftDetector(1).update(*columns)]


def test_the_gate_passes_only_a_better_calibrated_challenger_on_enough_outcomes():
    risks, labels, _ = stream(0, size=4000)

    def judged(champion, challenger, size=4000):
        return gate.score_challenger(
            gate.compute_contributions(labels[:size], np.ones(size), champion[:size], challenger[:size])
        )

    flat = np.full(4000, risks.mean())
    better = judged(flat, risks)
    worse = judged(risks, flat)
    assert better.passes and worse.is_hopeless and not judged(risks, risks).passes
    assert gate.pick_winner([worse, better]) == 1 and gate.pick_winner([worse]) is None
    few = judged(flat / 1000, risks, 200)
    assert few.z > gate.MIN_Z_SCORE and few.outcomes < 20 and not few.passes
    assert judged(flat / 100, risks / 3).z > gate.MIN_Z_SCORE and not judged(flat / 100, risks / 3).passes
