"""Filtering, smoothing and forecasting in a `DynamicNetwork`, against the unrolled network."""

import numpy as np
import pytest

from wardcast.bayes import DynamicNetwork, ImpossibleEvidenceError, Network, Node, Structure

TWO = ("a", "b")
THREE = ("a", "b", "c")
PREVIOUS = {"x0": "x", "y0": "y", "z0": "z", "v0": "v"}
# x and y are coupled, z runs alone, and the observed v depends on its own past.
STRUCTURE = Structure(
    [
        Node("x0", THREE),
        Node("y0", TWO, ("x0",)),
        Node("z0", TWO),
        Node("v0", TWO),
        Node("x", THREE, ("x0", "y0")),
        Node("y", TWO, ("y0", "x")),
        Node("z", TWO, ("z0",)),
        Node("u", THREE, ("x", "y")),
        Node("v", TWO, ("z", "v0")),
    ]
)
SLICES = 5
AHEAD = 3


def example(seed):
    random = np.random.default_rng(seed)
    dynamic = DynamicNetwork(Network(STRUCTURE, random.random(STRUCTURE.size) + 0.02), PREVIOUS)
    seen = [
        {
            name: str(random.choice(TWO))
            for name, chance in [("u", 0.7), ("v", 0.6), ("y", 0.2)]
            if random.random() < chance
        }
        for _ in range(SLICES)
    ]
    return dynamic, seen


def until(seen, last):
    return {
        f"{name}@{t}": state
        for t, step_evidence in enumerate(seen[: last + 1])
        for name, state in step_evidence.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_filter_smoother_and_forecast_match_pgmpy_on_the_unrolled_network(seed):
    from pgmpy.inference import VariableElimination

    dynamic, seen = example(seed)
    oracle = VariableElimination(dynamic.unroll(SLICES + AHEAD).to_pgmpy())

    def check(posteriors, t, evidence):
        for name, posterior in posteriors.items():
            if (node := f"{name}@{t}") in evidence:
                assert posterior[evidence[node]] == pytest.approx(1)
            else:
                wanted = oracle.query([node], evidence, show_progress=False).values
                assert list(posterior.values()) == pytest.approx(wanted, abs=1e-9)

    cases = STRUCTURE.encode(seen)
    beliefs, filtered = dynamic.filter(cases)
    smoothed = dynamic.smooth(cases)
    assert set(dynamic.posteriors(filtered[0])) == set("xyzuv")
    for t in range(SLICES):
        check(dynamic.posteriors(filtered[t]), t, until(seen, t))
        check(dynamic.belief_marginals(beliefs[t]), t, until(seen, t))
        check(dynamic.posteriors(smoothed[t]), t, until(seen, SLICES))
    for step, marginals in enumerate(dynamic.forecast(beliefs[-1], AHEAD)):
        check(dynamic.posteriors(marginals), SLICES + step, until(seen, SLICES))


def test_two_slice_expected_counts_match_the_unrolled_network():
    dynamic, seen = example(0)
    cases = STRUCTURE.encode(seen)
    unrolled = dynamic.unroll(SLICES)
    counts = dynamic.expected_counts(cases, np.vstack([dynamic.initial, dynamic.filter(cases)[0][:-1]]))
    wanted = sum(
        unrolled.joint([f"x@{t - 1}", f"y@{t - 1}", f"x@{t}"], unrolled.structure.encode([until(seen, t)])[0])
        for t in range(SLICES)
    )
    assert STRUCTURE.table(counts, "x") == pytest.approx(wanted)


def test_counting_whole_sequences_equals_filtering_and_then_counting_each():
    dynamic, seen = example(0)
    cases = STRUCTURE.encode(seen)
    sequences = [cases, cases[2:3], cases[::-1]]
    weights = [np.arange(len(sequence)) + 0.5 for sequence in sequences]
    wanted = sum(
        dynamic.expected_counts(sequence, np.vstack([dynamic.initial, dynamic.beliefs(sequence)[:-1]]), slice_weights)
        for sequence, slice_weights in zip(sequences, weights, strict=True)
    )
    is_start = np.concatenate([np.arange(len(sequence)) == 0 for sequence in sequences])
    assert dynamic.count_sequences(np.vstack(sequences), is_start, np.concatenate(weights)) == pytest.approx(wanted)


def test_a_filter_resumes_from_a_belief_and_keeps_independent_chains_apart():
    dynamic, seen = example(1)
    cases = STRUCTURE.encode(seen)
    beliefs = dynamic.filter(cases)[0]
    assert beliefs.shape[1] == 3 * 2 + 2 * 2
    assert np.array_equal(dynamic.filter(cases[2:], beliefs[1])[0], beliefs[2:])
    assert np.array_equal(dynamic.beliefs(cases), beliefs)
    assert np.array_equal(dynamic.beliefs(cases[2:], beliefs[1]), beliefs[2:])


def test_an_impossible_sequence_is_an_error():
    structure = Structure([Node("was", TWO), Node("is", TWO, ("was",))])
    stuck = DynamicNetwork(Network.from_tables(structure, {"was": [1, 1], "is": np.eye(2)}), {"was": "is"})
    with pytest.raises(ImpossibleEvidenceError, match="is=b"):
        stuck.filter(structure.encode([{"is": "a"}, {}, {"is": "b"}]))
