"""Bounds on a posterior that hold whatever the missing values in the training data were.

EM assumes that values are missing at random, which clinical data seldom is. These bounds assume nothing about it.
"""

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

_LOG_OF_ZERO = -1e9  # finite, so that it can be subtracted from itself
_MAX_EXPONENT = 700  # `exp` overflows soon after


def robust_tables(structure: Structure, cases: ArrayLike, prior: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """Return each table cell's lowest and highest estimate, however the cases are filled in, as two flat arrays.

    This is the robust Bayesian estimator (Ramoni and Sebastiani 2001). `prior` gives the cells' pseudo-counts.
    """
    rows = structure.validate_cases(cases)
    lower = np.empty(structure.size)
    upper = np.empty(structure.size)
    priors = np.broadcast_to(np.asarray(prior, np.float64), structure.size)
    if not (priors > 0).all():
        raise WardcastError("The prior needs a pseudo-count above 0 in every cell.")
    for name, family, shape in zip(structure.names, structure.families, structure.shapes, strict=True):
        complete = structure.table(priors.copy(), name)
        could_raise = np.zeros(shape)  # incomplete cases that could fall in each cell
        could_lower = np.zeros(shape)  # and that could fall elsewhere in its row
        size = shape[-1]
        for states, count in Counter(map(tuple, rows[:, list(family)].tolist())).items():
            matching = tuple(slice(None) if state == UNOBSERVED else state for state in states)
            if UNOBSERVED not in states:
                complete[matching] += count
                continue
            could_raise[matching] += count
            if size > 1:
                could_lower[matching[:-1]] += count * (np.arange(size) != states[-1])
        totals = complete.sum(axis=-1, keepdims=True)
        structure.table(lower, name)[:] = complete / (totals + could_lower)
        structure.table(upper, name)[:] = (complete + could_raise) / (totals + could_raise)
    return lower, upper


def robust_bounds(
    structure: Structure, cases: ArrayLike, target: str, evidence: Evidence | None = None, prior: Floats | float = 1.0
) -> tuple[float, float]:
    """Return the lowest and highest posterior of a network learned from `cases`, whatever their missing values were.

    The bounds always hold. They may be wider than the tightest, since each cell goes to its extreme by itself.
    """
    node, state = resolve_target(structure, target)
    [case], likelihoods = encode_evidence(structure, [evidence or {}])
    if case[node] != UNOBSERVED:
        certainty = float(case[node] == state)
        return certainty, certainty
    observed = frozenset(np.flatnonzero(case != UNOBSERVED).tolist())
    soft = set(map(structure.index, evidence or ())) - observed
    # The extreme tables' rows do not add up to 1, so a table that cannot move the target would only widen the bounds.
    requisite = requisite_nodes(structure, node, observed, soft)
    target_port = ((node,),)  # an extra factor on the target, which selects the states to sum over
    circuit = compile_circuit(
        structure, tables=requisite, fixed=observed, asked=requisite - observed, before=target_port, after=target_port
    )

    def log_joint(tables: Floats, selected_states: Floats) -> float:
        """Return the log weight, under some tables, of the evidence with the target in one of the selected states."""
        try:
            result = propagate(circuit, tables, case[None], before=selected_states, likelihoods=likelihoods)
        except ImpossibleEvidenceError:
            return _LOG_OF_ZERO
        return float(result.log_evidence[0])

    lower, upper = robust_tables(structure, cases, prior)
    target_state = np.eye(structure.sizes[node])[state]
    other_states = 1 - target_state
    most_against = log_joint(upper, other_states) - log_joint(lower, target_state)
    least_against = log_joint(lower, other_states) - log_joint(upper, target_state)
    return _to_probability(most_against), _to_probability(least_against)


def _to_probability(log_odds_against: float) -> float:
    return 1 / (1 + exp(min(log_odds_against, _MAX_EXPONENT)))
