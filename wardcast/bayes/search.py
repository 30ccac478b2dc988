"""Structure learning: finds a network's arcs from cases. `estimation` then learns its tables.

| method | finds |
|---|---|
| `bic`, `bdeu`, `k2`, `mml` | a local optimum of that score, by hill climbing |
| `naive` | naive Bayes: an arc from the class to every other node |
| `tan` | naive Bayes, with a tree among the other nodes (by pgmpy's search) |
| `pc` | the arcs that tests of conditional independence leave (by pgmpy's search) |
| `mmhc` | a hill climb on BDeu, among the arcs that such tests leave |
| `sem` | a hill climb on BIC, in turn with filling in the missing values |
| `exact` | the best BIC of all, for a few nodes |
"""

import warnings
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import chain, combinations
from math import inf, log

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.estimation import estimate, impute_missing
from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, list_arcs, with_arcs
from wardcast.bayes.learning.hill_climbing import hill_climb
from wardcast.bayes.learning.structure_scores import FamilyScorer
from wardcast.errors import WardcastError
from wardcast.method_names import MAX_NODES_FOR_EXACT_SEARCH, StructureMethodName

_LOG_SIGNIFICANCE = log(0.01)
_MAX_CONDITIONING_NODES = 3
_MAX_EM_ROUNDS = 6
_IMPUTATIONS = 3


def learn(
    method: StructureMethodName, start: Structure, cases: States, weights: Floats, limits: SearchLimits
) -> Structure:
    """Return the nodes of `start` with the arcs that a method finds in weighted cases, within the limits.

    For `naive` and `tan`, the class is node 0. The scores and `sem` climb from the arcs of `start`.

    >>> from wardcast.bayes import Node
    >>> nodes = Structure(Node(name, ("no", "yes")) for name in "abc")
    >>> cases = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]] * 20, np.int8)
    >>> list_arcs(learn("bic", nodes, cases, np.ones(80), SearchLimits({("a", "b"), ("a", "c"), ("b", "c")})))
    {('a', 'b')}
    """
    if len(cases) < 2:
        raise WardcastError("Learning a structure takes more than one case.")
    scorer = FamilyScorer(start, cases, weights, limits.most_cells)
    match method:
        case "naive" | "tan":
            class_name, *features = start.names
            naive_arcs = [(class_name, feature) for feature in features]
            tree_arcs = _find_tan_tree(start, cases) if method == "tan" and len(features) > 1 else []
            return limits.admit(start, naive_arcs + tree_arcs)
        case "pc":
            return limits.admit(start, _find_pc_arcs(start, scorer, limits))
        case "mmhc":
            return _max_min_hill_climb(start, scorer, limits)
        case "sem":
            return _structural_em(start, cases, weights, limits)
        case "exact":
            return _search_exactly(start, scorer, limits)
    return hill_climb(method, start, scorer, limits)


def arc_confidence(
    method: StructureMethodName,
    start: Structure,
    cases: States,
    weights: Floats,
    limits: SearchLimits,
    resamples: int,
    seed: int = 0,
) -> dict[ArcPair, float]:
    """Return the share of bootstrap resamples in which each arc is found (Friedman, Goldszmidt and Wyner 1999)."""
    random = np.random.default_rng(seed)
    arc_counts = Counter[ArcPair]()
    for _ in range(resamples):
        rows = random.integers(len(cases), size=len(cases))
        learned = learn(method, start, cases[rows], weights[rows], limits)
        arc_counts.update(sorted(list_arcs(learned)))
    return {arc: count / resamples for arc, count in arc_counts.most_common()}


def _find_tan_tree(start: Structure, cases: States) -> list[ArcPair]:
    """Return the tree of a tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt 1997). It ignores weights."""
    import pandas as pd

    with warnings.catch_warnings():  # pgmpy warns of names that it will move
        warnings.simplefilter("ignore", FutureWarning)
        from pgmpy.estimators import TreeSearch

        class_name, root = start.names[:2]
        search = TreeSearch(pd.DataFrame(cases, columns=list(start.names)), root_node=root, n_jobs=1)
        graph = search.estimate("tan", class_node=class_name, show_progress=False)
        return [(parent, child) for parent, child in graph.edges if parent != class_name]


def _find_pc_arcs(start: Structure, scorer: FamilyScorer, limits: SearchLimits) -> list[ArcPair]:
    """Run PC (Spirtes, Glymour and Scheines 2000). Return the arcs that it directs, then those that go either way."""
    import pandas as pd
    from pgmpy.causal_discovery import PC

    def is_independent(first: str, second: str, given: tuple[str, ...], **_: object) -> bool:
        if not limits.allows_either_way(first, second):
            return True
        return scorer.independence_log_p_value(first, second, list(given)) > _LOG_SIGNIFICANCE

    search = PC("stable", is_independent, "pdag", max_cond_vars=_MAX_CONDITIONING_NODES, n_jobs=1, show_progress=False)
    names_only = pd.DataFrame(0, range(2), list(start.names))  # our test holds the data
    graph = search.fit(names_only).causal_graph_
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(graph.to_dag().edges, key=lambda arc: (arc not in graph.directed_edges, arc))


def _max_min_hill_climb(start: Structure, scorer: FamilyScorer, limits: SearchLimits) -> Structure:
    """Climb from no arcs, allowing arcs only between mutual neighbours (Tsamardinos 2006)."""
    neighbours = {name: _find_neighbours(scorer, name, limits) for name in start.names}
    allowed = {
        (parent, child)
        for parent, child in limits.allowed
        if parent in neighbours[child] and child in neighbours[parent]
    }
    return hill_climb("bdeu", with_arcs(start, ()), scorer, replace(limits, allowed=allowed))


def _find_neighbours(scorer: FamilyScorer, node: str, limits: SearchLimits) -> list[str]:
    """Return a node's likely parents and children, by max-min. pgmpy's admits almost every node, and so never ends."""

    def largest_log_p_value(other: str, among: list[str]) -> float:
        """Return how weak the association with `other` can be made, by conditioning on a few of some nodes."""
        subsets = chain.from_iterable(combinations(among, size) for size in range(_MAX_CONDITIONING_NODES + 1))
        return max(scorer.independence_log_p_value(node, other, given) for given in subsets)

    neighbours: list[str] = []
    candidates = [other for other in scorer.columns if limits.allows_either_way(node, other)]
    while candidates:  # take the most strongly associated, and drop those that have become independent
        ranked = sorted((largest_log_p_value(other, neighbours), other) for other in candidates)
        candidates = [other for log_p_value, other in ranked if log_p_value < _LOG_SIGNIFICANCE]
        if candidates:
            neighbours.append(candidates.pop(0))
    for neighbour in list(neighbours):  # one that was taken early may be explained by later ones
        others = [other for other in neighbours if other != neighbour]
        if largest_log_p_value(neighbour, others) >= _LOG_SIGNIFICANCE:
            neighbours.remove(neighbour)
    return neighbours


def _structural_em(start: Structure, cases: States, weights: Floats, limits: SearchLimits) -> Structure:
    """Fill in the missing values from the network so far, climb on the BIC, and repeat (Friedman 1998)."""
    random = np.random.default_rng(0)
    copies = _IMPUTATIONS if (cases == UNOBSERVED).any() else 1
    copy_weights = np.tile(weights / copies, copies)
    structure = start
    for _ in range(_MAX_EM_ROUNDS):
        network = estimate(structure, cases, "em", weights)
        completed = impute_missing(network, np.tile(cases, (copies, 1)), random)
        previous = structure
        structure = hill_climb(
            "bic", previous, FamilyScorer(previous, completed, copy_weights, limits.most_cells), limits
        )
        if structure == previous:
            break
    return structure


def _search_exactly(start: Structure, scorer: FamilyScorer, limits: SearchLimits) -> Structure:
    """Return the structure with the best BIC, by dynamic programming over subsets (Silander and Myllymäki 2006).

    pgmpy's exact search takes no limits.
    """
    if len(start.nodes) > MAX_NODES_FOR_EXACT_SEARCH:
        raise WardcastError(f"Exact search takes up to {MAX_NODES_FOR_EXACT_SEARCH} nodes. Use bic, or leave some out.")
    limits.admit(start, ())  # raises an error if the required arcs form a cycle
    required = {name: frozenset(limits.required_parents(name)) for name in start.names}
    possible = {
        name: required[name].union(parent for parent, child in limits.allowed if child == name) for name in start.names
    }

    @cache
    def best_parents(node: str, among: frozenset[str]) -> tuple[float, tuple[str, ...]]:
        """Return the best score of a node whose parents are a subset of `among`, and that subset."""
        if not required[node] <= among:
            return -inf, ()
        options = [best_parents(node, among - {name}) for name in among - required[node]]
        if len(among) <= max(limits.most_parents, len(required[node])):
            parents = tuple(sorted(among))
            options.append((scorer.score("bic", node, parents), parents))
        return max(options)

    @cache
    def best_graph(nodes: frozenset[str]) -> tuple[float, tuple[ArcPair, ...]]:
        """Return the best score of a graph over some nodes, and its arcs. One node has no children, so try each."""
        options = []
        for sink in nodes:
            sink_score, parents = best_parents(sink, nodes & possible[sink])
            rest_score, rest_arcs = best_graph(nodes - {sink})
            options.append((sink_score + rest_score, (*rest_arcs, *((parent, sink) for parent in parents))))
        return max(options, default=(0.0, ()))

    _, arcs = best_graph(frozenset(start.names))
    return with_arcs(start, set(arcs))
