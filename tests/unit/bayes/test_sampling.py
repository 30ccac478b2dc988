"""Likelihood weighting, against drawing every node of every case one at a time."""

import numpy as np
import pytest

from tests.support.oracles.networks import question
from wardcast.arrays import UNOBSERVED
from wardcast.bayes.evidence import encode_evidence
from wardcast.bayes.sampling import weighted_sample


def draw_one_at_a_time(network, count, random, case, likelihoods):
    structure = network.structure
    cases = np.tile(case, (count, 1))
    weights = np.ones(count)
    for node in structure.order:
        for number, drawn in enumerate(cases):
            row = network.table(structure.names[node])[tuple(drawn[list(structure.families[node][:-1])])]
            if likelihoods is not None:
                row = row * likelihoods[structure.state_slice(node)]
            point = random.random() * row.sum()
            if case[node] == UNOBSERVED:
                drawn[node] = min(row.cumsum().searchsorted(point, "right"), len(row) - 1)
                weights[number] *= row.sum()
            else:
                weights[number] *= row[case[node]]
    return cases, weights


@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.MT19937])
def test_skipping_observed_nodes_changes_no_draw_no_weight_and_no_later_number(bit_generator):
    for seed in range(40):
        network, _, evidence = question(seed)
        [case], soft_evidence = encode_evidence(network.structure, [evidence])
        likelihoods = None if soft_evidence is None else soft_evidence[0]
        generators = [np.random.Generator(bit_generator(seed)) for _ in range(2)]
        for generator in generators:
            generator.integers(9, size=seed % 2, dtype=np.uint32)  # which may leave half of a number spare

        cases, log_weights = weighted_sample(network, 30, generators[0], case, likelihoods)
        expected_cases, weights = draw_one_at_a_time(network, 30, generators[1], case, likelihoods)
        assert cases.tolist() == expected_cases.tolist()
        assert np.exp(log_weights) == pytest.approx(weights)
        later_numbers = [generator.integers(2**32, size=3, dtype=np.uint32).tolist() for generator in generators]
        assert later_numbers[0] == later_numbers[1]
