"""Compiles an inference problem into a list of table products.

Variable elimination fixes the order. The products form a junction tree whose cliques are never
stored: `propagation` runs them forwards to collect, and backwards to distribute (Darwiche 2003,
"A differential approach to inference in Bayesian networks").

The compiler is itself compiled, because a query that nobody has asked before should not take much longer than one
that is repeated. So it works on arrays of numbers, whose columns are named below.
"""

from collections.abc import Collection
from functools import lru_cache
from itertools import accumulate, chain
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Ints, compiled, compiled_if_ready, inlined
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.inference.elimination import elimination_order
from wardcast.errors import WardcastError

MAX_CELLS = 2**26
"""Working cells that one circuit may use; each costs 16 bytes while it runs."""
_WIDEST = MAX_CELLS.bit_length()
_USED, _FIXED, _ASKED = 1, 2, 4
_NO_BLOCKS = np.zeros(1, np.int64)

FactorScope = tuple[int, ...]
IndexRows = NDArray[np.int32]

# A factor's columns: its kind, its first cell, how many it has, its rows among the axes, the kinds that went
# into it, the two factors whose product it is (an indicator's node is its LEFT), and the next in its bucket.
KIND, START, SIZE, FIRST, END, HOLDS, LEFT, RIGHT, _NEXT = range(9)
TABLE, INDICATOR, PORT, PRODUCT = 1, 2, 4, 8
# An axis's columns: its variable and length, then its stride in the factor itself, in its left and in its right.
VARIABLE, LENGTH, OWN, IN_LEFT, IN_RIGHT = range(5)


class CircuitTooLargeError(WardcastError):
    def __init__(self) -> None:
        super().__init__(
            f"Exact inference here needs more than {MAX_CELLS:,} table cells. "
            "Observe more nodes, remove arcs, or ask for an approximate posterior."
        )


class Circuit(NamedTuple):
    """A table's cells stay in the flat tables. The working cells hold the indicators, the ports, a 1, then products."""

    structure: Structure
    factors: IndexRows  # the constant 1 comes first, and the sum over all states last
    axes: IndexRows  # of each factor, the innermost first
    blocks: Ints  # where each port starts and ends within a belief
    width: int  # of a belief
    cells: int


def compile_circuit(
    structure: Structure,
    tables: Collection[int],
    fixed: Collection[int] = (),
    asked: Collection[int] = (),
    before: tuple[FactorScope, ...] = (),
    after: tuple[FactorScope, ...] = (),
    *,
    ancestors: bool = False,
    jit: bool = False,
) -> Circuit:
    """Compile the sum, over all states, of the product of the ports and the nodes' `tables`, or their `ancestors'` too.

    Nodes in `fixed` are observed in every case, so their axes drop out. A node in `asked` gets an indicator: it may be
    observed or not, case by case, and its posterior is reported. A port is a factor that the caller fills at run time.
    `before` and `after` list the ports' scopes, which match in shape pair by pair.

    `jit` is for a caller that may bring new problems all the time. The others do not wait for this file's machine code.
    """
    roles, (members, starts, places), blocks, width = bytearray(len(structure.nodes)), _scopes(structure), _NO_BLOCKS, 0
    for node in tables:
        roles[node] = _USED
    for node in fixed:
        roles[node] |= _FIXED
    for node in asked:
        roles[node] = _USED | _ASKED
    if ports := before + after:
        edges = list(accumulate((prod(structure.sizes[v] for v in port) for port in ports), initial=0))
        if edges[-1] > MAX_CELLS:
            raise CircuitTooLargeError
        members = np.append(members, np.array([*chain(*ports)], np.int64))
        starts = np.append(starts, starts[-1] + np.cumsum([len(port) for port in ports]))
        places = np.append(places, np.add(edges[:-1], structure.state_count))
        blocks, width = np.array(edges[: len(before) + 1], np.int64), edges[len(before)]
    plan = _plan if jit else compiled_if_ready(_plan)
    factors, axes, cells = plan(
        roles, ancestors, members, starts, places, structure.lengths, structure.state_count + 2 * width
    )
    if cells > MAX_CELLS:
        raise CircuitTooLargeError
    return Circuit(structure, factors, axes, blocks, width, cells)


@lru_cache(maxsize=64)
def _scopes(structure: Structure) -> tuple[Ints, Ints, Ints]:
    """Return the members of each table and then of each indicator, where each one's members start, and its cells."""
    if structure.size >= 2**31:
        raise CircuitTooLargeError
    nodes = np.arange(len(structure.nodes), dtype=np.int64)
    return (
        np.append(structure.members, nodes),
        np.cumsum([0, *map(len, structure.families), *[1] * len(nodes)], dtype=np.int64),
        np.append(structure.offsets[:-1], structure.state_offsets[:-1]),
    )


@compiled
def _plan(
    roles: bytearray, ancestors: bool, members: Ints, starts: Ints, places: Ints, sizes: Ints, cells: int
) -> tuple[IndexRows, IndexRows, int]:
    """Return the factors, their axes and the working cells. The indicators and ports take the first `cells`."""
    work = np.zeros((8, len(places) + 1), np.int64)
    scopes, lengths = work[6], work[7][: len(sizes)]
    count, last = _choose(roles, ancestors, members, starts, sizes, scopes, lengths)
    order, widest = elimination_order(scopes[:count], members, starts, lengths, last)
    most = (count + len(order) + 1) * (widest <= _WIDEST)
    factors, axes = np.empty((2 * most, 9), np.int32), np.empty((len(members) + most * (widest + 1), 5), np.int32)
    if widest > _WIDEST:
        return factors, axes, MAX_CELLS + 1
    one = factors[0]
    one[KIND], one[START], one[SIZE], one[FIRST], one[END], one[HOLDS], one[_NEXT] = PORT, cells, 1, 0, 0, 0, 0
    _add_leaves(scopes[:count], members, starts, places, sizes, lengths, factors, axes)
    made, cells = _add_products(count + 1, cells + 1, order, lengths, factors, axes, work)
    kept = _tighten(factors, made, axes, sizes)
    return factors[:made].copy(), axes[:kept].copy(), cells


@inlined
def _choose(
    roles: bytearray, ancestors: bool, members: Ints, starts: Ints, sizes: Ints, scopes: Ints, lengths: Ints
) -> tuple[int, int]:
    """Fill `scopes` and `lengths`. Return how many scopes there are, and the one node that is asked for, or -1."""
    count = done = asked = last = 0
    for node in range(len(sizes)):
        lengths[node] = 1 if roles[node] & _FIXED else sizes[node]
        scopes[count] = node
        count += roles[node] & _USED
    while ancestors and done < count:
        for i in range(starts[scopes[done]], starts[scopes[done] + 1]):
            if not roles[members[i]] & _USED:
                roles[members[i]] |= _USED
                scopes[count], count = members[i], count + 1
        done += 1
    for scope in range(len(sizes), len(starts) - 1):
        if scope >= 2 * len(sizes) or roles[scope - len(sizes)] & _ASKED:
            scopes[count], count, asked, last = scope, count + 1, asked + 1, scope - len(sizes)
    return count, last if asked == 1 and last < len(sizes) else -1


@inlined
def _add_leaves(
    scopes: Ints,
    members: Ints,
    starts: Ints,
    places: Ints,
    sizes: Ints,
    lengths: Ints,
    factors: IndexRows,
    axes: IndexRows,
) -> None:
    """Write a factor for each scope, after the constant 1."""
    drawn = 0
    for f in range(len(scopes)):
        scope, row, first, stride, size = scopes[f], factors[f + 1], drawn, 1, 1
        for i in range(starts[scope + 1] - 1, starts[scope] - 1, -1):
            v = members[i]
            axes[drawn, VARIABLE], axes[drawn, LENGTH], axes[drawn, OWN] = v, lengths[v], stride
            drawn, stride, size = drawn + 1, stride * sizes[v], size * lengths[v]
        row[KIND] = row[HOLDS] = TABLE if scope < len(sizes) else INDICATOR if scope < 2 * len(sizes) else PORT
        row[START], row[SIZE], row[FIRST], row[END], row[LEFT] = places[scope], size, first, drawn, scope - len(sizes)


@inlined
def _add_products(
    made: int, cells: int, order: Ints, lengths: Ints, factors: IndexRows, axes: IndexRows, work: Ints
) -> tuple[int, int]:
    """Go on from `made` factors and `cells` by bucket elimination (Dechter 1999). Return how many it has come to."""
    ranks, buckets, waiting = work[0], work[1], 1
    for rank in range(len(order)):
        ranks[order[rank]] = rank
    for bucket in range(len(order) + 1):  # the last one takes the factors that have no variable left
        for new in range(waiting, made):
            _put_in_bucket(new, len(order), ranks, buckets, factors, axes)
        left, right = buckets[bucket], factors[buckets[bucket], _NEXT]
        while True:
            following = factors[right, _NEXT]  # a factor that is alone is multiplied by factor 0, the constant 1
            size = _add_axes(made, left, right, -1 if following else bucket, lengths, factors, axes, work)
            if cells + 1 + size > MAX_CELLS:
                return 0, MAX_CELLS + 1
            row = factors[made]
            row[KIND], row[START], row[SIZE] = PRODUCT, cells + 1, size  # the cell in front holds its scale
            row[HOLDS], row[LEFT], row[RIGHT] = factors[left, HOLDS] | factors[right, HOLDS], left, right
            left, right, waiting, made, cells = made, following, made, made + 1, cells + 1 + size
            if not following:
                break
    return made, cells


@inlined
def _put_in_bucket(new: int, home: int, ranks: Ints, buckets: Ints, factors: IndexRows, axes: IndexRows) -> None:
    """A factor waits for the first of its variables to go. A bucket lists its factors from the smallest up."""
    for axis in range(factors[new, FIRST], factors[new, END]):
        if axes[axis, LENGTH] > 1 and axes[axis, OWN] and ranks[axes[axis, VARIABLE]] < home:
            home = ranks[axes[axis, VARIABLE]]
    ahead, behind = 0, buckets[home]
    while behind and factors[behind, SIZE] < factors[new, SIZE]:
        ahead, behind = behind, factors[behind, _NEXT]
    factors[new, _NEXT] = behind
    if ahead:
        factors[ahead, _NEXT] = new
    else:
        buckets[home] = new


@inlined
def _add_axes(
    f: int, left: int, right: int, summed: int, lengths: Ints, factors: IndexRows, axes: IndexRows, work: Ints
) -> int:
    """Write the axes of product `f`, which sums out the variable whose rank is `summed`. Return its size."""
    ranks, union, keys, strides = work[0], work[2], work[3], work[4:6]
    first, width, size = factors[f - 1, END], 0, 1
    for side in range(2):
        factor = right if side else left
        for axis in range(factors[factor, FIRST], factors[factor, END]):
            if axes[axis, LENGTH] > 1 and axes[axis, OWN]:
                v = axes[axis, VARIABLE]
                if not (strides[0, v] or strides[1, v]):
                    # Long axes go inside, then those that last, so that the inner loops are long.
                    i, keys[v] = width, lengths[v] * len(ranks) + ranks[v]
                    while i and keys[union[i - 1]] < keys[v]:
                        union[i], i = union[i - 1], i - 1
                    union[i], width = v, width + 1
                strides[side, v] += axes[axis, OWN]
    row = axes[first]
    row[LENGTH], row[OWN], row[IN_LEFT], row[IN_RIGHT] = 1, 0, 0, 0  # the one axis of a product of two numbers
    for i in range(width):
        v, row = union[i], axes[first + i]
        row[VARIABLE], row[LENGTH], row[IN_LEFT], row[IN_RIGHT] = v, lengths[v], strides[0, v], strides[1, v]
        row[OWN] = strides[0, v] = strides[1, v] = 0
        if ranks[v] != summed and size <= MAX_CELLS:
            row[OWN], size = size, size * lengths[v]
    factors[f, FIRST], factors[f, END] = first, first + (width or 1)
    return size


@inlined
def _tighten(factors: IndexRows, count: int, axes: IndexRows, sizes: Ints) -> int:
    """Keep only a table's fixed axes, and join those of a product that one loop can run over. Return how many stay."""
    kept = 0
    for f in range(count):
        first, end, factors[f, FIRST] = factors[f, FIRST], factors[f, END], kept
        for axis in range(first, end):
            follows = factors[f, KIND] == PRODUCT and axis > first
            for column in range(OWN, IN_RIGHT + 1):
                follows = follows and axes[axis, column] == axes[kept - 1, column] * axes[kept - 1, LENGTH]
            if follows:
                axes[kept - 1, LENGTH] *= axes[axis, LENGTH]
            elif factors[f, KIND] == PRODUCT or axes[axis, LENGTH] < sizes[axes[axis, VARIABLE]]:
                for column in range(IN_RIGHT + 1):
                    axes[kept, column] = axes[axis, column]
                kept += 1
        factors[f, END] = kept
    return kept
