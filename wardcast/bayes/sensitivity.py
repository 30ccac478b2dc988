"""How a posterior depends on each parameter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats, Mask, States
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.errors import WardcastError


@dataclass(frozen=True)
class ParameterEffect:
    parameter: str
    value: float
    derivative: float
    at_low: float  # the posterior once the parameter is lowered by the spread
    at_high: float


@dataclass(frozen=True)
class Tornado:
    target: str
    probability: float
    spread: float
    effects: list[ParameterEffect]  # the widest first


def posterior_gradients(
    network: Network, nodes: Sequence[int], values: Floats, case: States, likelihoods: Floats | None = None
) -> tuple[float, Floats, Floats]:
    """Return the posterior mean of `values`, each in [0, 1] for a combination of the nodes' states.

    Also return its slope in every cell of the tables, and that of the evidence's log probability. A backward sweep
    gives all cells' at once (Darwiche 2003).
    """
    cases, one = case[None], np.ones(1)
    plain = network.run(nodes, cases, likelihoods, joint=True, weights=one)
    mean = float(plain.forward[0] @ values.ravel())
    tilted = network.run(nodes, cases, likelihoods, joint=True, weights=one, before=1 + values.ravel() - mean)
    return mean, tilted.gradient - plain.gradient, plain.gradient


def target_gradients(network: Network, target: str, evidence: Evidence | None) -> tuple[float, Floats, Floats]:
    structure, (node, state) = network.structure, resolve_target(network.structure, target)
    [case], likelihoods = encode_evidence(structure, [evidence or {}])
    return posterior_gradients(network, [node], np.eye(structure.sizes[node])[state], case, likelihoods)


def derivatives(network: Network, target: str, evidence: Evidence | None = None) -> Floats:
    """Return the posterior's derivative in every cell, as one flat array. The rest of its row gives way in proportion.

    >>> from wardcast.bayes import Node, Structure
    >>> derivatives(Network(Structure([Node("ill", ("no", "yes"))]), [9, 1]), "ill").round(9).tolist()
    [-1.0, 1.0]
    """
    return apply_proportional_covariation(network, target_gradients(network, target, evidence)[1])


def apply_proportional_covariation(network: Network, raw: Floats) -> Floats:
    rows, cells = network.structure.rows, network.tables
    rest, others = np.bincount(rows, cells)[rows] - cells, np.bincount(rows)[rows] - 1
    evenly = np.where(others > 0, (np.bincount(rows, raw)[rows] - raw) / np.maximum(others, 1), raw)
    covaried: Floats = raw - np.divide(
        np.bincount(rows, raw * cells)[rows] - raw * cells, rest, out=evenly, where=rest > 1e-12
    )
    return covaried


def tornado(
    network: Network, target: str, evidence: Evidence | None = None, spread: float = 0.1, most: int = 15
) -> Tornado:
    """Move each parameter by `spread` of its distance from 0 or 1, whichever is nearer.

    A posterior is a ratio of two lines in any one parameter, so the ends are exact (Coupé and van der Gaag 2002).
    """
    check_spread(spread)
    structure, cells, (node, state) = network.structure, network.tables, resolve_target(network.structure, target)
    probability, *raw = target_gradients(network, target, evidence)
    slope, bend = (apply_proportional_covariation(network, own) for own in raw)
    step = spread * np.minimum(cells, 1 - cells)
    low, high = ((probability + move * slope / (1 + move * bend)).clip(0, 1) for move in (-step, step))
    widths = np.where(find_mirror_cells(structure), 0, np.abs(high - low))
    widest = [cell for cell in np.argsort(-widths, kind="stable")[:most].tolist() if widths[cell] > 1e-13]
    effects = [
        ParameterEffect(describe_cell(network, i), *(float(own[i]) for own in (cells, slope, low, high)))
        for i in widest
    ]
    return Tornado(structure.label(node, state), probability, spread, effects)


def find_mirror_cells(structure: Structure) -> Mask:
    """In a row of two, the first parameter only mirrors the second."""
    first: Mask = (np.bincount(structure.rows)[structure.rows] == 2) & (np.diff(structure.rows, prepend=-1) > 0)
    return first


def check_spread(spread: float) -> None:
    if not 0 < spread < 1:
        raise WardcastError("The spread is a share between 0 and 1, such as 0.1.")


def describe_cell(network: Network, cell: int) -> str:
    structure = network.structure
    node = int(np.searchsorted(structure.offsets, cell, "right")) - 1
    states = np.unravel_index(cell - structure.offsets[node], structure.shapes[node])
    *given, own = map(structure.label, structure.families[node], map(int, states))
    return f"P({own}{' | ' * bool(given)}{', '.join(given)})"
