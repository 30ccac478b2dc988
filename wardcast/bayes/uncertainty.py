"""How sure a posterior is, given how much data lies behind the tables and what was missing from it."""

from collections import Counter
from math import exp

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.circuit import compile_circuit
from wardcast.bayes.evidence import Evidence, observe, resolve
from wardcast.bayes.graph import requisite
from wardcast.bayes.network import Network
from wardcast.bayes.propagation import ImpossibleEvidenceError, propagate
from wardcast.bayes.sensitivity import target_slopes
from wardcast.bayes.structure import Structure
from wardcast.errors import WardcastError

LEVEL = 0.9


def row_sizes(structure: Structure, pseudo_counts: Floats) -> Floats:
    """Return how many cases each row of the tables is worth."""
    return np.bincount(structure.rows, pseudo_counts).astype(np.float64)


def variance(network: Network, raw_slopes: Floats, sizes: Floats | float) -> float:
    """Return the variance of a function of tables whose rows are Dirichlet, each worth its size in cases."""
    rows, weighted = network.structure.rows, raw_slopes * network.tables
    spreads = np.bincount(rows, weighted * raw_slopes) - np.bincount(rows, weighted) ** 2
    return float((spreads.clip(0) / (sizes + 1)).sum())


def beta_interval(mean: float, spread: float, level: float = LEVEL) -> tuple[float, float]:
    """Return the central interval of the Beta distribution with this mean and variance, widened to hold the mean."""
    from scipy.special import betaincinv  # slow to import, and weighted models never need it

    if not 0 < level < 1:
        raise WardcastError("A credible level lies between 0 and 1, such as 0.9.")
    if spread < 1e-30 or not 0 < mean < 1:
        return mean, mean
    size = max(mean * (1 - mean) / spread - 1, 0.01)
    low, high = betaincinv(mean * size, (1 - mean) * size, [(1 - level) / 2, (1 + level) / 2]).tolist()
    return min(low, mean), max(high, mean)


def credible_interval(
    network: Network, sizes: Floats | float, target: str, evidence: Evidence | None = None, level: float = LEVEL
) -> tuple[float, float]:
    """`sizes` gives the cases behind each row, or one number for all (Van Allen, Singh, Greiner and Hooper 2008).

    >>> from wardcast.bayes import Node, Structure
    >>> ill = Network(Structure([Node("ill", ("no", "yes"))]), [9, 1])
    >>> [round(end, 3) for end in credible_interval(ill, 100, "ill")]
    [0.056, 0.153]
    """
    if not np.all(np.asarray(sizes) > 0):
        raise WardcastError("A sample size is a number of cases above 0.")
    mean, raw, _ = target_slopes(network, target, evidence)
    return beta_interval(mean, variance(network, raw, sizes), level)


def robust_tables(structure: Structure, cases: ArrayLike, prior: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """Return each cell's lowest and highest estimate however the cases are filled in (Ramoni and Sebastiani 2001)."""
    rows, lower, upper = structure.checked(cases), np.empty(structure.size), np.empty(structure.size)
    priors = np.broadcast_to(np.asarray(prior, np.float64), structure.size)
    if not (priors > 0).all():
        raise WardcastError("The prior needs a pseudo-count above 0 in every cell.")
    for name, family, shape in zip(structure.names, structure.families, structure.shapes, strict=True):
        seen, could_be, could_not = structure.table(priors.copy(), name), np.zeros(shape), np.zeros(shape)
        for states, count in Counter(map(tuple, rows[:, list(family)].tolist())).items():
            place = tuple(slice(None) if state == UNOBSERVED else state for state in states)
            if UNOBSERVED not in states:
                seen[place] += count
            else:
                could_be[place] += count
                could_not[place[:-1]] += count * (np.arange(shape[-1]) != states[-1]) * (shape[-1] > 1)
        totals = seen.sum(axis=-1, keepdims=True)
        structure.table(lower, name)[:] = seen / (totals + could_not)
        structure.table(upper, name)[:] = (seen + could_be) / (totals + could_be)
    return lower, upper


def robust_bounds(
    structure: Structure, cases: ArrayLike, target: str, evidence: Evidence | None = None, prior: Floats | float = 1.0
) -> tuple[float, float]:
    """Bound the posterior of a network learned from `cases`, whatever their missing values were.

    The bounds always hold. They may be wider than the tightest, since each cell goes to its extreme by itself.
    """
    (node, state), ([case], soft) = resolve(structure, target), observe(structure, [evidence or {}])
    if case[node] != UNOBSERVED:
        return float(case[node] == state), float(case[node] == state)
    observed = frozenset(np.flatnonzero(case != UNOBSERVED).tolist())
    tables = requisite(structure, node, observed, set(map(structure.index, evidence or ())) - observed)
    circuit = compile_circuit(structure, tables, observed, tables - observed, ((node,),), ((node,),))
    is_target = np.eye(structure.sizes[node])[state]

    def weight(cells: Floats, states: Floats) -> float:
        try:
            return float(propagate(circuit, cells, case[None], states, likelihoods=soft).log_evidence[0])
        except ImpossibleEvidenceError:
            return -1e9

    lower, upper = robust_tables(structure, cases, prior)
    against = (
        weight(upper, 1 - is_target) - weight(lower, is_target),
        weight(lower, 1 - is_target) - weight(upper, is_target),
    )
    low, high = (1 / (1 + exp(min(own, 700))) for own in against)
    return low, high
