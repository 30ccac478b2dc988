"""Soft evidence, explanations, value of information and sensitivity, against enumeration."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given

from tests.support.oracles.networks import assignments, log_odds, nudged, posterior, question, seeds, worlds
from wardcast.bayes import Network, Node, Structure, approximate, diagnosis, information, sensitivity, teaching
from wardcast.bayes.evidence import drop_evidence, from_classifier
from wardcast.bayes.explanation import changes, explain
from wardcast.bayes.importance import importance
from wardcast.bayes.inputs import smallest_inputs
from wardcast.bayes.noisy import noisy_max, noisy_or
from wardcast.bayes.sampling import sample
from wardcast.errors import WardcastError

YES_NO = ("no", "yes")


def exactly(value):
    return pytest.approx(value, abs=1e-9)


def two_tests(first=((9, 1), (1, 9)), second=((9, 1), (1, 9))):
    structure = Structure([Node("ill", YES_NO), Node("one", YES_NO, ("ill",)), Node("two", YES_NO, ("ill",))])
    return Network.from_tables(structure, {"ill": [1, 1], "one": first, "two": second})


@given(seeds)
def test_soft_evidence_joints_and_the_differential_match_enumeration(seed):
    network, target, evidence = question(seed)
    assert list(network.query([target], evidence)[target].values()) == exactly(posterior(network, [target], evidence))
    names = network.structure.names[-2:]
    wanted = zip(assignments(network, names), posterior(network, names, evidence).ravel(), strict=True)
    combos = diagnosis.joint(network, names, evidence)
    assert {str(combo.states): combo.probability for combo in combos} == exactly(
        {str(states): p for states, p in wanted}
    )
    ranked = diagnosis.differential(network, [f"{name}=b" for name in names], evidence)
    assert [combo.probability for combo in ranked] == exactly(
        sorted((posterior(network, [n], evidence)[1] for n in names), reverse=True)
    )


@given(seeds)
def test_the_most_probable_explanation_is_the_likeliest_world(seed):
    network, _, evidence = question(seed)
    likeliest = diagnosis.most_probable(network, evidence)
    joint = worlds(network, evidence)
    states = {**evidence, **likeliest.states}
    assert likeliest.probability == exactly(joint.max() / joint.sum())
    assert joint[tuple(node.states.index(states[node.name]) for node in network.structure.nodes)] == exactly(
        joint.max()
    )


def test_a_classifier_trained_at_the_networks_prevalence_is_believed_unchanged():
    network = Network(Structure([Node("ill", YES_NO)]), [9, 1])
    soft = from_classifier({"no": 0.3, "yes": 0.7}, {"no": 0.9, "yes": 0.1})
    assert network.query(["ill"], {"ill": soft})["ill"]["yes"] == exactly(0.7)


@pytest.mark.parametrize("given", [{"no": 1}, {"no": 0, "yes": 0}, {"no": -1, "yes": 1}, {"no": np.nan, "yes": 1}, 0.5])
def test_soft_evidence_needs_a_likelihood_for_each_state(given):
    with pytest.raises(WardcastError, match="likelihood"):
        two_tests().query(["ill"], {"one": given})


@given(seeds)
def test_contributions_changes_and_conflict_match_enumeration(seed):
    network, target, evidence = question(seed)
    explanation = explain(network, f"{target}=a", evidence)
    now = posterior(network, [target], evidence)[0]
    assert (explanation.probability, explanation.baseline) == exactly((now, posterior(network, [target])[0]))
    assert {contribution.name for contribution in explanation.contributions} == evidence.keys()
    for contribution in explanation.contributions:
        left = posterior(network, [target], drop_evidence(evidence, contribution.name))[0]
        assert (contribution.without, contribution.log_odds) == exactly((left, log_odds(now) - log_odds(left)))
        assert contribution.paths or abs(contribution.log_odds) < 1e-9
        for path in contribution.paths:
            arcs = [{parent, node.name} for node in network.structure.nodes for parent in node.parents]
            assert (path.nodes[0], path.nodes[-1]) == (contribution.name, target)
            assert all(set(pair) in arcs for pair in pairwise(path.nodes))
    apart = np.prod([worlds(network, {name: observed}).sum() for name, observed in evidence.items()])
    assert explanation.conflict == exactly(np.log(apart / worlds(network, evidence).sum()))
    before = dict.fromkeys(list(evidence)[:2], "b")
    for change in changes(network, f"{target}=a", before, evidence):
        undone = drop_evidence(evidence, change.name) | {
            name: observed for name, observed in before.items() if name == change.name
        }
        assert change.log_odds == exactly(log_odds(now) - log_odds(posterior(network, [target], undone)[0]))


def test_a_path_names_its_weakest_link_and_is_closed_by_a_finding_on_it():
    structure = Structure([Node("a", YES_NO), Node("b", YES_NO, ("a",)), Node("c", YES_NO, ("b",))])
    network = Network.from_tables(structure, {"a": [1, 1], "b": [[6, 4], [4, 6]], "c": [[9, 1], [1, 9]]})
    [path] = explain(network, "a", {"c": "yes"}).contributions[0].paths
    assert (path.nodes, path.weakest, path.strength) == (["c", "b", "a"], ("a", "b"), exactly(0.2))
    assert [
        len(contribution.paths) for contribution in explain(network, "a", {"c": "yes", "b": "no"}).contributions
    ] == [1, 0]


def test_findings_that_pull_apart_are_flagged():
    network = two_tests(second=((8, 2), (2, 8)))
    assert not explain(network, "ill", {"one": "yes", "two": "yes"}).conflicting
    explanation = explain(network, "ill", {"one": "yes", "two": "no"})
    assert [(contribution.name, contribution.conflicts) for contribution in explanation.contributions] == [
        ("one", False),
        ("two", True),
    ]
    assert "two points the other way" in explanation.summary


@given(seeds)
def test_information_and_gain_match_enumeration(seed):
    network, target, evidence = question(seed)
    utilities = np.random.default_rng(seed).normal(size=(3, len(posterior(network, [target]))))
    costs = dict.fromkeys(network.structure.names[:2], 0.01)
    candidates = information.value_of_information(network, target, evidence, costs=costs, utilities=utilities)
    assert {candidate.name for candidate in candidates} == {
        n for n in network.structure.names if n != target and not isinstance(evidence.get(n), str)
    }
    assert [candidate.net_gain for candidate in candidates] == sorted(
        (candidate.net_gain for candidate in candidates), reverse=True
    )
    for candidate in candidates:
        joint = posterior(network, [target, candidate.name], evidence)
        bits = (joint * np.log2(joint / np.outer(joint.sum(1), joint.sum(0)))).sum()
        gain = sum(max(utilities @ column) for column in joint.T) - max(utilities @ joint.sum(1))
        assert (candidate.bits, candidate.gain, candidate.net_gain) == exactly(
            (bits, gain, gain - costs.get(candidate.name, 0))
        )


@given(seeds)
def test_no_smaller_set_of_inputs_keeps_the_accuracy(seed):
    network, target, _ = question(seed)
    names = [name for name in network.structure.names if name != target]

    def accuracy(chosen):
        return posterior(network, [target, *chosen]).max(axis=0).sum()

    bar = (accuracy([]) + 3 * accuracy(names)) / 4
    selection = smallest_inputs(network, target, bar)
    fewest = min(
        n for n in range(len(names) + 1) if any(accuracy(subset) >= bar - 1e-12 for subset in combinations(names, n))
    )
    assert (len(selection.names), selection.score, selection.proven) == (
        fewest,
        exactly(accuracy(selection.names)),
        True,
    )


def test_inputs_are_judged_by_auroc_and_a_bar_out_of_reach_is_refused():
    selection = smallest_inputs(two_tests(second=((7, 3), (3, 7))), "ill", 0.85, measure="auroc")
    assert (selection.names, selection.score) == (["one"], exactly(0.9))
    with pytest.raises(WardcastError, match=r"the best accuracy is 0\.9000"):
        smallest_inputs(two_tests(), "ill", 0.99)


@given(seeds)
def test_derivatives_and_tornado_ends_match_moving_each_parameter(seed):
    network, target, evidence = question(seed, most=5)

    def moved(cell, step):
        return posterior(nudged(network, cell, step), [target], evidence)[0]

    cells = range(network.structure.size)
    wanted = [(moved(cell, 1e-6) - moved(cell, -1e-6)) / 2e-6 for cell in cells]
    assert sensitivity.derivatives(network, f"{target}=a", evidence) == pytest.approx(wanted, abs=1e-6)
    named = {sensitivity.describe_cell(network, cell): cell for cell in cells}
    effects = sensitivity.tornado(network, f"{target}=a", evidence, 0.3).effects
    assert effects
    for effect in effects:
        cell = named[effect.parameter]
        step = 0.3 * min(effect.value, 1 - effect.value)
        assert (effect.at_low, effect.at_high) == exactly((moved(cell, -step), moved(cell, step)))


def test_a_parameter_of_zero_has_its_derivative():
    network = two_tests(first=((1, 0), (1, 9)))
    slope = sensitivity.derivatives(network, "ill", {"one": "yes"})[3]
    assert slope == pytest.approx(
        (posterior(nudged(network, 3, 1e-8), ["ill"], {"one": "yes"})[1] - 1) / 1e-8, abs=1e-6
    )


@given(seeds)
def test_importance_matches_its_definitions(seed):
    network, target, evidence = question(seed)
    risk = posterior(network, [target], evidence)[0]
    for measures in importance(network, f"{target}=a", evidence):
        risks = [
            posterior(network, [target], evidence | assignment)[0]
            for assignment in assignments(network, [measures.name])
        ]
        wanted = max(risks) / risk, risk / min(risks), 1 - min(risks) / risk
        assert (measures.risk_achievement, measures.risk_reduction, measures.fussell_vesely) == exactly(wanted)


def test_likelihood_weightings_errors_are_as_large_as_it_says():
    scores = []
    for seed in range(150):
        network, target, evidence = question(seed)
        inference = approximate.infer(network, [target], evidence, memory=0, samples=4000, seed=seed)
        assert inference.method == "weighting"
        error = inference.posteriors[target]["a"] - posterior(network, [target], evidence)[0]
        scores.append(error / inference.standard_errors[target]["a"])
    assert np.std(scores) == pytest.approx(1, abs=0.2)


def test_past_the_memory_limit_exact_is_refused_and_auto_samples():
    network = two_tests()
    assert approximate.infer(network, ["one"]).method == "exact"
    with pytest.raises(WardcastError, match="MiB allowed"):
        approximate.infer(network, ["one"], method="exact", memory=8)
    with pytest.raises(WardcastError, match="worth only"):
        approximate.infer(two_tests(((1, 0), (1, 0))), ["ill"], {"one": "yes"}, "weighting")


@given(seeds)
def test_loopy_propagation_is_exact_without_loops(seed):
    random = np.random.default_rng(seed)
    parents = [(), (), ("n0", "n1"), ("n2",), ("n2",), ("n1",)]
    structure = Structure(Node(f"n{i}", ("a", "b", "c"), parent_names) for i, parent_names in enumerate(parents))
    network = Network(structure, random.random(structure.size))
    evidence = {"n3": "a", "n5": {"a": 1, "b": 2, "c": 0}}
    for name, marginal in approximate.infer(network, structure.names, evidence, "loopy").posteriors.items():
        assert list(marginal.values()) == pytest.approx(posterior(network, [name], evidence), abs=1e-8)


@given(seeds)
def test_noisy_max_is_the_worst_of_independent_causes(seed):
    random = np.random.default_rng(seed)
    first = random.dirichlet([1, 1, 1], 2)
    second = random.dirichlet([1, 1, 1], 4)
    leak = random.dirichlet([1, 1, 1])
    wanted = np.zeros((2, 4, 3))
    for i, j, first_level, second_level, leak_level in np.ndindex(2, 4, 3, 3, 3):
        wanted[i, j, max(first_level, second_level, leak_level)] += (
            first[i, first_level] * second[j, second_level] * leak[leak_level]
        )
    assert noisy_max([first, second], leak) == exactly(wanted)
    assert noisy_or([0.2, 0.3, 0.4], 0.1)[1, 0, 1, 0] == exactly(0.9 * 0.8 * 0.6)


def test_samples_follow_the_joint_distribution():
    network = question(5, most=4)[0]
    seen = np.zeros(network.structure.sizes)
    np.add.at(seen, tuple(sample(network, 200_000, seed=1).T), 1)
    assert seen / seen.sum() == pytest.approx(worlds(network), abs=0.004)


def test_a_teaching_case_is_reviewed_against_the_network():
    network = two_tests(second=((6, 4), (4, 6)))
    case = teaching.draw_case(network, "ill", shown=0, seed=3)
    review = teaching.review(network, case, 0.9, "two")
    assert review.after == exactly(0.6 if case.truth["two"] == "yes" else 0.4)
    assert "too high" in review.feedback
    assert "one tells the most" in review.feedback
    with pytest.raises(WardcastError, match="not a test on offer"):
        teaching.review(network, case, 0.5, "ill")


def test_a_named_state_is_told_from_the_rest():
    structure = Structure([Node("x", ("a", "b", "c")), Node("ab", YES_NO, ("x",)), Node("c", YES_NO, ("x",))])
    network = Network.from_tables(
        structure, {"x": [9, 9, 2], "ab": [[1, 0], [0, 1], [1, 1]], "c": [[1, 0], [1, 0], [0, 1]]}
    )
    assert [information.value_of_information(network, target)[0].name for target in ("x", "x=c")] == ["ab", "c"]
    assert smallest_inputs(network, "x=c", 0.99).names == ["c"]


def test_findings_that_each_suffice_are_still_named():
    sure = two_tests(((1, 0), (1, 9)), ((1, 0), (1, 9)))
    assert "one (yes) and two (yes) each move it" in explain(sure, "ill", {"one": "yes", "two": "yes"}).summary
