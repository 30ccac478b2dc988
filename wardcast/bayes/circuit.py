"""Compiles an inference problem into a list of table products.

Variable elimination fixes the order. The products form a junction tree whose cliques are never
stored: `propagation` runs them forwards to collect, and backwards to distribute (Darwiche 2003,
"A differential approach to inference in Bayesian networks").
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Ints
from wardcast.bayes.structure import Structure
from wardcast.errors import WardcastError

MAX_CELLS = 2**26
"""Working cells that one circuit may use; each costs 16 bytes while it runs."""

Scope = tuple[int, ...]


class TooLargeError(WardcastError):
    def __init__(self) -> None:
        super().__init__(
            f"Exact inference here needs more than {MAX_CELLS:,} table cells. "
            "Observe more nodes, remove arcs, or ask for an approximate posterior."
        )


@dataclass(frozen=True, eq=False)
class Circuit:
    """The working array holds the leaves, then the ports, a constant 1, and each product's result."""

    structure: Structure
    leaves: Ints  # per cell of a used table: its place in the flat tables, its node, the node's state
    shifts: Ints  # per fixed member of a family: the family's node, the member, its stride
    products: Ints  # left, right, result, result's size, first axis, end of axes
    axes: Ints  # length, then its stride in left, right and result
    blocks: Ints  # where each port starts and ends within a belief
    cells: int


class _Factor(NamedTuple):
    scope: Scope
    start: int


@lru_cache(maxsize=1024)
def compile_circuit(
    structure: Structure,
    tables: Scope,
    fixed: frozenset[int] = frozenset(),
    before: tuple[Scope, ...] = (),
    after: tuple[Scope, ...] = (),
) -> Circuit:
    """Compile the sum, over all states, of the product of the nodes' `tables` and the ports.

    Nodes in `fixed` are observed in every case, so their axes drop out; any other node may be
    observed or not, case by case. A port is a factor that the caller fills at run time. `before`
    and `after` list the ports' scopes, which match in shape pair by pair.
    """
    sizes = structure.sizes

    def size(scope: Scope) -> int:
        return prod(sizes[v] for v in scope)

    def strides(scope: Scope) -> dict[int, int]:
        return {v: size(scope[i + 1 :]) for i, v in enumerate(scope)}

    scopes = [tuple(v for v in structure.families[node] if v not in fixed) for node in tables]
    scopes += [*before, *after, ()]
    starts = [0]
    for scope in scopes:
        starts.append(starts[-1] + size(scope))
    *factors, one = map(_Factor, scopes, starts)
    cells = starts[-1]
    products: list[tuple[int, ...]] = []
    axes: list[tuple[int, ...]] = []

    def multiply(left: _Factor, right: _Factor, summed: int | None = None) -> _Factor:
        nonlocal cells
        union = sorted({*left.scope, *right.scope}, key=lambda v: (sizes[v], v))  # longest axis innermost
        result = _Factor(tuple(v for v in union if v != summed), cells)
        cells += size(result.scope)
        if cells > MAX_CELLS:
            raise TooLargeError
        steps = [strides(factor.scope) for factor in (left, right, result)]
        first = len(axes)
        axes.extend([(sizes[v], *(step.get(v, 0) for step in steps)) for v in union] or [(1, 0, 0, 0)])
        products.append((left.start, right.start, result.start, size(result.scope), first, len(axes)))
        return result

    for variable in elimination_order(scopes, sizes):
        bucket = sorted((f for f in factors if variable in f.scope), key=lambda f: size(f.scope))
        factors = [f for f in factors if variable not in f.scope]
        partial = bucket[0] if len(bucket) > 1 else one
        for factor in bucket[1:-1]:
            partial = multiply(partial, factor)
        factors.append(multiply(partial, bucket[-1], summed=variable))
    total = multiply(one, one)
    for factor in factors:
        total = multiply(total, factor)

    family_strides = {node: strides(structure.families[node]) for node in tables}
    return Circuit(
        structure,
        leaves=_leaves(structure, family_strides, fixed),
        shifts=np.array(
            [(node, v, step) for node in tables for v, step in family_strides[node].items() if v in fixed],
            np.int64,
        ).reshape(-1, 3),
        products=np.array(products, np.int64),
        axes=np.array(axes, np.int64),
        blocks=np.cumsum([0, *map(size, after)], dtype=np.int64),
        cells=cells,
    )


def _leaves(structure: Structure, strides: Mapping[int, Mapping[int, int]], fixed: frozenset[int]) -> Ints:
    parts = [np.empty((0, 3), np.int64)]
    for node, steps in strides.items():
        within = np.zeros(1, np.int64)
        for member, step in steps.items():
            if member not in fixed:
                within = (within[:, None] + step * np.arange(structure.sizes[member])).ravel()
        state = np.full_like(within, -1) if node in fixed else within % structure.sizes[node]
        parts.append(np.column_stack([structure.offsets[node] + within, np.full_like(within, node), state]))
    return np.concatenate(parts)


def elimination_order(scopes: Sequence[Scope], sizes: Sequence[int]) -> list[int]:
    """Order greedily by weighted fill-in, then by clique size."""
    neighbours: dict[int, set[int]] = {}
    for scope in scopes:
        for v in scope:
            neighbours.setdefault(v, set()).update(u for u in scope if u != v)

    def cost(v: int) -> tuple[int, int, int]:
        fill = sum(sizes[a] * sizes[b] for a, b in combinations(neighbours[v], 2) if b not in neighbours[a])
        return fill, prod(sizes[u] for u in neighbours[v]), v

    costs = {v: cost(v) for v in neighbours}
    order = []
    while costs:
        order.append(chosen := min(costs.values())[-1])
        clique = neighbours.pop(chosen)
        del costs[chosen]
        for v in clique:
            neighbours[v] = (neighbours[v] | clique) - {v, chosen}
        for v in clique.union(*(neighbours[v] for v in clique)):
            costs[v] = cost(v)
    return order
