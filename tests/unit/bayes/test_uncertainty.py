"""Credible intervals cover the truth, and robust bounds hold whatever values are missing."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given

from tests.support.oracles.networks import posterior, question, seeds
from wardcast.bayes import Counts, Network, Node, Structure
from wardcast.bayes.robust import robust_bounds
from wardcast.bayes.sampling import sample
from wardcast.bayes.uncertainty import credible_interval, row_sizes


@pytest.mark.parametrize("cases", [100, 2000])
def test_ninety_percent_intervals_cover_the_truth_nine_times_in_ten(cases):
    covered = []
    for seed in range(500):
        shape, target, evidence = question(seed % 50)
        structure = shape.structure
        random = np.random.default_rng([cases, seed])
        truth = Network(structure, random.exponential(size=structure.size))
        counts = Counts.zeros(structure).add(sample(truth, cases, random))
        low, high = credible_interval(
            counts.network(1.0), row_sizes(structure, counts.values + 1), f"{target}=a", evidence
        )
        covered.append(low <= posterior(truth, [target], evidence)[0] <= high)
    assert 0.85 <= np.mean(covered) <= 0.95


def test_one_row_gives_its_own_beta_interval():
    from scipy.stats import beta

    network = Network(Structure([Node("ill", ("no", "yes"))]), [17, 3])
    assert credible_interval(network, 20, "ill") == pytest.approx(beta(3, 17).interval(0.9))


@given(seeds)
def test_robust_bounds_hold_however_the_missing_values_are_filled_in(seed):
    network, target, evidence = question(seed, most=4)
    random = np.random.default_rng(seed)
    structure = network.structure
    cases = sample(network, 12, seed)

    def learned():
        return posterior(Counts.zeros(structure).add(cases).network(1.0), [target], evidence)[0]

    assert robust_bounds(structure, cases, f"{target}=a", evidence) == pytest.approx((learned(), learned()))
    rows, nodes = np.unravel_index(random.choice(cases.size, 4, replace=False), cases.shape)
    cases[rows, nodes] = -1
    low, high = robust_bounds(structure, cases, f"{target}=a", evidence)
    for states in product(*(range(structure.sizes[node]) for node in nodes)):
        cases[rows, nodes] = states
        assert low - 1e-12 <= learned() <= high + 1e-12
