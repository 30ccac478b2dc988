"""Sensitivity analysis: how a posterior depends on each parameter, which is one cell of one table.

A *gradient* here treats the cells as free of each other. A *derivative* keeps the cell's row adding up to 1, by
moving the rest of the row in proportion. Both are laid out like the *flat tables*: all the tables, end to end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats, Mask, States
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.errors import WardcastError

_NEGLIGIBLE_SWING = 1e-13


@dataclass(frozen=True)
class ParameterEffect:
    """How the posterior responds to one parameter: one bar of a tornado plot."""

    parameter: str  # such as "P(test=pos | ill=yes)"
    value: float
    derivative: float
    at_low: float  # the posterior once the parameter is lowered by the spread
    at_high: float


@dataclass(frozen=True)
class Tornado:
    """The parameters that move a posterior most, when each in turn is lowered and raised by `spread`."""

    target: str
    probability: float
    spread: float
    effects: list[ParameterEffect]  # the widest first


def posterior_gradients(
    network: Network, nodes: Sequence[int], values: Floats, case: States, likelihoods: Floats | None = None
) -> tuple[float, Floats, Floats]:
    """Return the posterior mean of `values`, its gradient, and the gradient of the evidence's log probability.

    `values` has a number in [0, 1] for each combination of the nodes' states. A backward pass gives the gradient in
    all cells at once (Darwiche 2003).
    """
    cases = case[None]
    weights = np.ones(1)
    plain = network.run(nodes, cases, likelihoods, joint=True, weights=weights)
    mean = float(plain.forward[0] @ values.ravel())
    # One more factor, f, adds log E[f] to the log evidence. With f = 1 + values - mean, E[f] is 1, and so the
    # gradient of that term is the gradient of the mean.
    tilted = network.run(nodes, cases, likelihoods, joint=True, weights=weights, before=1 + values.ravel() - mean)
    return mean, tilted.gradient - plain.gradient, plain.gradient


def target_gradients(network: Network, target: str, evidence: Evidence | None) -> tuple[float, Floats, Floats]:
    """Return the posterior of `node=state`, its gradient, and the gradient of the evidence's log probability."""
    structure = network.structure
    node, state = resolve_target(structure, target)
    [case], likelihoods = encode_evidence(structure, [evidence or {}])
    return posterior_gradients(network, [node], np.eye(structure.sizes[node])[state], case, likelihoods)


def derivatives(network: Network, target: str, evidence: Evidence | None = None) -> Floats:
    """Return the posterior's derivative in every cell, as one flat array. The rest of its row gives way in proportion.

    >>> from wardcast.bayes import Node, Structure
    >>> derivatives(Network(Structure([Node("ill", ("no", "yes"))]), [9, 1]), "ill").round(9).tolist()
    [-1.0, 1.0]
    """
    _, gradient, _ = target_gradients(network, target, evidence)
    return apply_proportional_covariation(network, gradient)


def apply_proportional_covariation(network: Network, gradient: Floats) -> Floats:
    """Turn a gradient into derivatives, by taking from each cell the mean gradient of the rest of its row.

    That mean is weighted by the cells' probabilities or, if the rest of the row is all zeros, is unweighted.
    """
    rows = network.structure.rows
    cells = network.tables

    def sum_rest_of_row(values: Floats) -> Floats:
        sums: Floats = np.bincount(rows, values)[rows] - values
        return sums

    other_cell_counts = np.bincount(rows)[rows] - 1
    unweighted_mean = np.where(
        other_cell_counts > 0, sum_rest_of_row(gradient) / np.maximum(other_cell_counts, 1), gradient
    )
    rest_probability = sum_rest_of_row(cells)
    mean = np.divide(
        sum_rest_of_row(gradient * cells), rest_probability, out=unweighted_mean, where=rest_probability > 1e-12
    )
    covaried: Floats = gradient - mean
    return covaried


def tornado(
    network: Network, target: str, evidence: Evidence | None = None, spread: float = 0.1, most: int = 15
) -> Tornado:
    """Return up to `most` parameters that swing the posterior furthest, widest first.

    Each moves by `spread` of its distance from 0 or 1, whichever is nearer. A posterior is a ratio of two linear
    functions of any one parameter, so the ends are exact (Coupé and van der Gaag 2002).
    """
    check_spread(spread)
    structure = network.structure
    cells = network.tables
    node, state = resolve_target(structure, target)
    probability, posterior_gradient, evidence_gradient = target_gradients(network, target, evidence)
    slopes = apply_proportional_covariation(network, posterior_gradient)
    evidence_slopes = apply_proportional_covariation(network, evidence_gradient)

    def posteriors_after(moves: Floats) -> Floats:
        posteriors: Floats = (probability + moves * slopes / (1 + moves * evidence_slopes)).clip(0, 1)
        return posteriors

    steps = spread * np.minimum(cells, 1 - cells)
    at_low = posteriors_after(-steps)
    at_high = posteriors_after(steps)
    swings = np.where(find_mirror_cells(structure), 0, np.abs(at_high - at_low))
    effects = [
        ParameterEffect(
            parameter=describe_cell(network, cell),
            value=float(cells[cell]),
            derivative=float(slopes[cell]),
            at_low=float(at_low[cell]),
            at_high=float(at_high[cell]),
        )
        for cell in np.argsort(-swings, kind="stable")[:most].tolist()
        if swings[cell] > _NEGLIGIBLE_SWING
    ]
    return Tornado(structure.label(node, state), probability, spread, effects)


def find_mirror_cells(structure: Structure) -> Mask:
    """Mark the first cell of each row of two. It is 1 less the second, so a report need not show both."""
    is_in_row_of_two = np.bincount(structure.rows)[structure.rows] == 2
    is_first_in_row = np.diff(structure.rows, prepend=-1) > 0
    is_mirror: Mask = is_in_row_of_two & is_first_in_row
    return is_mirror


def check_spread(spread: float) -> None:
    """Raise a `WardcastError` unless a tornado's spread is between 0 and 1."""
    if not 0 < spread < 1:
        raise WardcastError("The spread is a share between 0 and 1, such as 0.1.")


def describe_cell(network: Network, cell: int) -> str:
    """Return the name of a cell of the flat tables, such as `P(test=pos | ill=yes)`."""
    structure = network.structure
    node = int(structure.cell_nodes[cell])
    states = np.unravel_index(cell - structure.offsets[node], structure.shapes[node])
    *conditions, event = map(structure.label, structure.families[node], map(int, states))
    return f"P({event} | {', '.join(conditions)})" if conditions else f"P({event})"
