"""Bounds on a posterior that hold whatever was missing from the data behind the tables."""

from collections import Counter
from math import exp

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.bayes.graphs.algorithms import requisite_nodes
from wardcast.bayes.inference.circuit import compile_circuit
from wardcast.bayes.inference.propagation import ImpossibleEvidenceError, propagate
from wardcast.errors import WardcastError


def robust_tables(structure: Structure, cases: ArrayLike, prior: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """Return each cell's lowest and highest estimate however the cases are filled in (Ramoni and Sebastiani 2001)."""
    rows, lower, upper = structure.validate_cases(cases), np.empty(structure.size), np.empty(structure.size)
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
    (node, state), ([case], soft) = resolve_target(structure, target), encode_evidence(structure, [evidence or {}])
    if case[node] != UNOBSERVED:
        return float(case[node] == state), float(case[node] == state)
    observed = frozenset(np.flatnonzero(case != UNOBSERVED).tolist())
    tables = requisite_nodes(structure, node, observed, set(map(structure.index, evidence or ())) - observed)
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
