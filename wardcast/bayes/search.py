"""Learns a network's arcs from cases. PC and the tree of TAN are pgmpy's searches."""

import warnings
from collections import Counter
from dataclasses import replace
from functools import cache, partial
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
from wardcast.method_names import MAX_NODES_FOR_EXACT_SEARCH, StructureMethodName, StructureScoreName

_SIGNIFICANCE, _MOST_GIVEN = log(0.01), 3
_ROUNDS, _COPIES = 6, 3


def learn(
    method: StructureMethodName, start: Structure, cases: States, weights: Floats, limits: SearchLimits
) -> Structure:
    """Return the arcs that a method finds within the limits. For `naive` and `tan`, the class is node 0.

    >>> from wardcast.bayes import Node
    >>> nodes = Structure(Node(name, ("no", "yes")) for name in "abc")
    >>> cases = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]] * 20, np.int8)
    >>> list_arcs(learn("bic", nodes, cases, np.ones(80), SearchLimits({("a", "b"), ("a", "c"), ("b", "c")})))
    {('a', 'b')}
    """
    if len(cases) < 2:
        raise WardcastError("Learning a structure takes more than one case.")
    tally, (first, *others) = FamilyScorer(start, cases, weights, limits.most_cells), start.names
    match method:
        case "naive" | "tan":
            tree = _tree(start, cases) if method == "tan" and len(others) > 1 else []
            return limits.admit(start, [*((first, name) for name in others), *tree])
        case "pc":
            return limits.admit(start, _pc(start, tally, limits))
        case "mmhc":
            near = {name: _neighbours(tally, name, limits) for name in start.names}
            within = {(a, b) for a, b in limits.allowed if a in near[b] and b in near[a]}
            return _climb("bdeu", with_arcs(start, ()), tally, replace(limits, allowed=within))
        case "sem":
            return _structural_em(start, cases, weights, limits)
        case "exact":
            return _exact(start, tally, limits)
    return _climb(method, start, tally, limits)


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
    random, found = np.random.default_rng(seed), Counter[ArcPair]()
    for rows in (random.integers(len(cases), size=len(cases)) for _ in range(resamples)):
        found.update(sorted(list_arcs(learn(method, start, cases[rows], weights[rows], limits))))
    return {arc: count / resamples for arc, count in found.most_common()}


def _climb(kind: StructureScoreName, start: Structure, tally: FamilyScorer, limits: SearchLimits) -> Structure:
    return hill_climb(start, partial(tally.score, kind), limits)


def _tree(start: Structure, cases: States) -> list[ArcPair]:
    """The tree of a tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt 1997). Cases count alike."""
    import pandas as pd

    with warnings.catch_warnings():  # of names that it will move
        warnings.simplefilter("ignore", FutureWarning)
        from pgmpy.estimators import TreeSearch

        label, root = start.names[:2]
        search = TreeSearch(pd.DataFrame(cases, columns=list(start.names)), root_node=root, n_jobs=1)
        return [arc for arc in search.estimate("tan", class_node=label, show_progress=False).edges if arc[0] != label]


def _pc(start: Structure, tally: FamilyScorer, limits: SearchLimits) -> list[ArcPair]:
    """PC (Spirtes, Glymour and Scheines 2000): the arcs that it directs, then those that may point either way."""
    import pandas as pd
    from pgmpy.causal_discovery import PC

    def is_independent(one: str, other: str, given: tuple[str, ...], **_: object) -> bool:
        joinable = (one, other) in limits.allowed or (other, one) in limits.allowed
        return not joinable or tally.independence_log_p_value(one, other, list(given)) > _SIGNIFICANCE

    search = PC("stable", is_independent, "pdag", max_cond_vars=_MOST_GIVEN, n_jobs=1, show_progress=False)
    found = search.fit(pd.DataFrame(0, range(2), list(start.names))).causal_graph_  # it needs only the names
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(found.to_dag().edges, key=lambda arc: (arc not in found.directed_edges, arc))


def _neighbours(tally: FamilyScorer, node: str, limits: SearchLimits) -> list[str]:
    """Max-min parents and children (Tsamardinos 2006). pgmpy's admits almost every node, and so never ends."""

    def weakest(other: str, among: list[str]) -> float:
        subsets = chain.from_iterable(combinations(among, size) for size in range(_MOST_GIVEN + 1))
        return max(tally.independence_log_p_value(node, other, given) for given in subsets)

    chosen: list[str] = []
    waiting = [other for other in tally.columns if (node, other) in limits.allowed or (other, node) in limits.allowed]
    while ranked := sorted(pair for other in waiting if (pair := (weakest(other, chosen), other))[0] < _SIGNIFICANCE):
        chosen.append(ranked[0][1])
        waiting = [other for _, other in ranked[1:]]
    for other in list(chosen):
        if weakest(other, [own for own in chosen if own != other]) >= _SIGNIFICANCE:
            chosen.remove(other)
    return chosen


def _structural_em(start: Structure, cases: States, weights: Floats, limits: SearchLimits) -> Structure:
    """Fill in the missing values from the network so far, climb on the BIC, and repeat (Friedman 1998)."""
    random, copies = np.random.default_rng(0), _COPIES if (cases == UNOBSERVED).any() else 1
    found, shares = start, np.tile(weights / copies, copies)
    for _ in range(_ROUNDS):
        filled = impute_missing(estimate(found, cases, "em", weights), np.tile(cases, (copies, 1)), random)
        before, found = found, _climb("bic", found, FamilyScorer(found, filled, shares, limits.most_cells), limits)
        if found == before:
            break
    return found


def _exact(start: Structure, tally: FamilyScorer, limits: SearchLimits) -> Structure:
    """The best BIC of all, by dynamic programming over subsets (Silander and Myllymäki 2006).

    pgmpy's takes no limits.
    """
    if len(start.nodes) > MAX_NODES_FOR_EXACT_SEARCH:
        raise WardcastError(f"Exact search takes up to {MAX_NODES_FOR_EXACT_SEARCH} nodes. Use bic, or leave some out.")
    limits.admit(start, ())
    required = {name: frozenset(a for a, b in limits.required if b == name) for name in start.names}
    choices = {name: required[name].union(a for a, b in limits.allowed if b == name) for name in start.names}

    @cache
    def parents(node: str, among: frozenset[str]) -> tuple[float, tuple[str, ...]]:
        if not required[node] <= among:
            return -inf, ()
        fits = len(among) <= max(limits.most_parents, len(required[node]))
        own = [(tally.score("bic", node, chosen := tuple(sorted(among))), chosen)] if fits else []
        return max(own + [parents(node, among - {name}) for name in among - required[node]])

    @cache
    def best(nodes: frozenset[str]) -> tuple[float, tuple[ArcPair, ...]]:
        options = [(last, *parents(last, nodes & choices[last]), *best(nodes - {last})) for last in nodes]
        return max(
            ((own + rest, (*arcs, *((p, last) for p in chosen))) for last, own, chosen, rest, arcs in options),
            default=(0.0, ()),
        )

    return with_arcs(start, set(best(frozenset(start.names))[1]))
