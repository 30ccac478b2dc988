"""Structure learning finds the true arcs, keeps to its limits, and scores as pgmpy does."""

from itertools import combinations, product
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from tests.support.oracles.networks import posterior, random_network
from wardcast.bayes import Network, Node, Structure
from wardcast.bayes.estimation import estimate
from wardcast.bayes.graphs.algorithms import markov_blanket
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers, list_arcs, with_arcs
from wardcast.bayes.learning.structure_scores import FamilyScorer
from wardcast.bayes.sampling import sample
from wardcast.bayes.search import arc_confidence, learn
from wardcast.errors import WardcastError
from wardcast.method_names import StructureMethodName, StructureScoreName

PARENTS = {"y": ("a", "b"), "a": (), "b": (), "c": ("y",), "d": ("c",), "e": ()}
COPY = [[85, 15], [15, 85]]
TABLES = {"y": [[[95, 5], [40, 60]], [[40, 60], [5, 95]]], "a": [1, 1], "b": [1, 1], "c": COPY, "d": COPY, "e": [1, 1]}
TRUTH = Network.from_tables(
    Structure(Node(name, ("no", "yes"), parent_names) for name, parent_names in PARENTS.items()), TABLES
)
EMPTY = with_arcs(TRUTH.structure, ())
CASES = sample(TRUTH, 3000)
ONES = np.ones(3000)
FREE, TIERED = (SearchLimits(arcs_allowed_by_tiers(EMPTY.names, tiers)) for tiers in ([], [["a", "b"], ["y"], ["c"]]))


def with_gaps(share):
    return np.where(np.random.default_rng(0).random(CASES.shape) < share, -1, CASES).astype(np.int8)


@pytest.mark.parametrize("method", sorted(set(get_args(StructureMethodName)) - {"naive", "tan"}))
def test_a_method_finds_the_true_arcs_within_tiers(method):
    cases = with_gaps(0.2) if method == "sem" else CASES
    assert list_arcs(learn(method, EMPTY, cases, ONES, TIERED)) == list_arcs(TRUTH.structure)


@pytest.mark.parametrize("method", get_args(StructureMethodName))
def test_a_method_keeps_every_limit(method):
    limits = SearchLimits(set(FREE.allowed) - {("y", "c"), ("c", "y")}, {("e", "d")}, most_parents=1)
    learned_structure = learn(method, EMPTY, with_gaps(0.05), ONES, limits)
    assert {("e", "d")} < list_arcs(learned_structure) <= limits.allowed
    assert max(len(node.parents) for node in learned_structure.nodes) == 1
    with pytest.raises(WardcastError, match="cycle"):
        learn(method, EMPTY, CASES, ONES, SearchLimits(FREE.allowed, {("a", "b"), ("b", "a")}))


def test_tan_adds_a_tree_to_naive_bayes():
    naive, tan = (list_arcs(learn(method, EMPTY, CASES, ONES, FREE)) for method in ("naive", "tan"))
    assert naive == {("y", name) for name in "abcde"} < tan
    assert len(tan - naive) == 4
    assert {frozenset("ab"), frozenset("cd")} < set(map(frozenset, tan))


@pytest.mark.parametrize("seed", range(4))
def test_exact_search_has_the_best_score_of_all_graphs(seed):
    network = random_network(seed, most=4)
    nodes = with_arcs(network.structure, ())
    cases = sample(network, 400, seed)
    tally = FamilyScorer(nodes, cases, np.ones(400), 10**6)
    pairs = list(combinations(nodes.names, 2))

    def total(arcs):
        try:
            return sum(tally.score("bic", node.name, node.parents) for node in with_arcs(nodes, arcs).nodes)
        except WardcastError:
            return -np.inf

    best = max(
        total({pair[::way] for pair, way in zip(pairs, ways, strict=True) if way})
        for ways in product((0, 1, -1), repeat=len(pairs))
    )
    assert total(
        list_arcs(learn("exact", nodes, cases, np.ones(400), SearchLimits(arcs_allowed_by_tiers(nodes.names, []))))
    ) == pytest.approx(best)


def test_a_peak_with_arcs_the_wrong_way_round_is_left_for_the_true_one():
    peak = with_arcs(EMPTY, {("y", "a"), ("y", "b"), ("a", "b"), ("y", "c"), ("c", "d")})
    assert list_arcs(learn("bic", peak, CASES, ONES, FREE)) == list_arcs(TRUTH.structure)


def test_arcs_stay_as_they_are_where_others_would_only_score_the_same():
    nodes = Structure(Node(name, ("no", "yes")) for name in "cd")
    for arcs in ({("c", "d")}, {("d", "c")}):
        start = with_arcs(nodes, arcs)
        limits = SearchLimits(arcs_allowed_by_tiers("cd", []))
        assert learn("bic", start, CASES[:, 3:5], ONES, limits) == start


def test_a_climb_drops_arcs_that_are_barred_too_wide_or_against_a_required_one():
    learned_structure = learn(
        "bic", TRUTH.structure, CASES, ONES, SearchLimits(set(FREE.allowed) - {("c", "d")}, {("c", "y")}, 3, 4)
    )
    assert ("c", "y") in list_arcs(learned_structure) and ("c", "d") not in list_arcs(learned_structure)
    assert max(len(node.parents) for node in learned_structure.nodes) == 1


def test_a_repeated_case_counts_like_a_weighted_one():
    twice = FamilyScorer(EMPTY, np.tile(with_gaps(0.1), (2, 1)), np.ones(6000), 99)
    weighted = FamilyScorer(EMPTY, with_gaps(0.1), 2 * ONES, 99)
    wanted = np.zeros((3, 3))
    np.add.at(wanted, tuple(with_gaps(0.1)[:, :2].T + 1), 2)
    assert twice.counts(["y", "a"]).tolist() == weighted.counts(["y", "a"]).tolist() == wanted.tolist()


@pytest.mark.parametrize("kind", get_args(StructureScoreName))
@pytest.mark.parametrize("parents", [(), ("c",), ("b", "e")])
def test_scoring_every_added_parent_at_once_equals_scoring_each_family(kind, parents):
    nodes = Structure([*EMPTY.nodes, Node("constant", ("no", "yes")), Node("wide", tuple("123456789"))])
    random = np.random.default_rng(0)
    cases = np.column_stack([with_gaps(0.1), np.ones(3000, np.int8), random.integers(2, 8, 3000)])
    weights = random.lognormal(size=3000) * (random.random(3000) < 0.9)
    scorer = FamilyScorer(nodes, cases, weights, most_cells=40)
    candidates = [name for name in nodes.names if name not in (*parents, "y", "d")]
    scores = scorer.score_additions(kind, "y", parents, np.array([nodes.index(name) for name in candidates]))
    wanted = [scorer.score(kind, "y", (*parents, name)) if name in candidates else -np.inf for name in nodes.names]
    assert scores == pytest.approx(wanted, abs=1e-7)


@pytest.mark.parametrize("kind", get_args(StructureScoreName))
def test_a_table_with_more_cells_than_cases_scores_as_the_full_one_does(kind):
    few_cases = with_gaps(0.2)[:30]
    weightless_cases = np.array(list(product((-1, 0, 1), repeat=6)), np.int8)  # so that no row is left out
    sparse = FamilyScorer(EMPTY, few_cases, ONES[:30], 1000)
    full = FamilyScorer(EMPTY, np.vstack([few_cases, weightless_cases]), np.append(ONES[:30], np.zeros(729)), 1000)
    assert sparse.score(kind, "y", "abc") == pytest.approx(full.score(kind, "y", "abc"))
    others = np.array([4, 5])
    assert sparse.score_additions(kind, "y", "abc", others) == pytest.approx(
        full.score_additions(kind, "y", "abc", others)
    )


def test_scores_and_estimates_match_pgmpys():
    from pgmpy.parameter_estimator import DiscreteMLE
    from pgmpy.structure_score import BIC, K2, BDeu

    frame = pd.DataFrame(np.array(["no", "yes"])[CASES], columns=list(EMPTY.names))
    for kind, pgmpy_score in (("bic", BIC), ("bdeu", BDeu), ("k2", K2)):
        assert FamilyScorer(EMPTY, CASES, ONES, 100).score(kind, "y", ("a", "c")) == pytest.approx(
            pgmpy_score(frame).local_score("y", ("a", "c"))
        )
    fitted = Network.from_pgmpy(TRUTH.to_pgmpy().fit(frame, DiscreteMLE()))
    assert estimate(TRUTH.structure, CASES, "mle").table("y") == pytest.approx(fitted.table("y"))


def test_em_undoes_the_bias_of_values_that_are_missing_at_random():
    cases = CASES.copy()
    cases[(CASES[:, 3] == 1) & (np.arange(3000) % 5 > 0), 0] = -1  # y is seldom recorded where its sign c is present
    truth = posterior(TRUTH, ["y"])[1]
    estimates = [posterior(estimate(TRUTH.structure, cases, method), ["y"])[1] for method in ("em", "bayes")]
    assert abs(estimates[0] - truth) < 0.03 < 0.08 < abs(estimates[1] - truth)


def test_the_bootstrap_is_sure_of_true_arcs_only():
    confidences = arc_confidence("bic", EMPTY, CASES[:500], ONES[:500], TIERED, 20)
    assert {arc for arc, share in confidences.items() if share > 0.8} == list_arcs(TRUTH.structure)


def test_a_markov_blanket_has_parents_children_and_their_other_parents():
    assert markov_blanket(TRUTH.structure, 0).names == ("y", "a", "b", "c")
    assert markov_blanket(TRUTH.structure, 1).names == ("y", "a", "b")
