"""Compiles an inference problem into a *circuit*: a list of table products.

Variable elimination fixes the order. The products form a junction tree whose cliques are never
stored: `propagation` runs them forwards to collect, and backwards to distribute (Darwiche 2003,
"A differential approach to inference in Bayesian networks").

A circuit is a list of *factors*. Each is an array over some variables (its *scope*), and is of one of four kinds:

- A *table* is a node's probability table.
- An *indicator* holds one node's evidence, case by case. The backward pass gives that node's posterior in it.
- A *port* is filled by the caller at run time, such as with a filter's belief. The backward pass gives the message
  that reaches it, such as the next belief.
- A *product* multiplies two earlier factors, and may sum out one variable.

The compiler is itself compiled by numba, because a query that nobody has asked before should not take much longer
than one that is repeated. So it works on arrays of numbers, whose columns are named below.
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
from wardcast.bayes.inference.elimination import NO_VARIABLE, elimination_order
from wardcast.errors import WardcastError

MAX_CELLS = 2**26
"""Working cells that one circuit may use; each costs 16 bytes while it runs."""
_MAX_CLIQUE_WIDTH = MAX_CELLS.bit_length()  # a wider clique is too large even if its variables are binary
_MANY_UNKNOWN_NODES = 200  # from here, compiling in plain Python takes longer than loading the machine code
_NO_BLOCKS = np.zeros(1, np.int64)

FactorScope = tuple[int, ...]
IndexRows = NDArray[np.int32]

# The kinds of factor, as bit flags.
TABLE = 1
INDICATOR = 2
PORT = 4
PRODUCT = 8

# The columns of `Circuit.factors`.
KIND = 0
START = 1  # its first cell: in the flat tables for a table, and otherwise in the working cells
SIZE = 2  # its number of cells
FIRST_AXIS = 3  # its axes are `axes[FIRST_AXIS:END_AXIS]`
END_AXIS = 4
LEAF_KINDS = 5  # the kinds of table, indicator and port that went into it
LEFT = 6  # a product's first operand, or an indicator's node
RIGHT = 7  # a product's second operand
_NEXT = 8  # while compiling, the next factor in its bucket, or 0
_FACTOR_COLUMNS = 9

# The columns of `Circuit.axes`. A stride is 0 in a factor that lacks the variable, or that sums it out.
VARIABLE = 0
LENGTH = 1  # the variable's number of states, or 1 if it is fixed
STRIDE = 2  # in the factor itself
LEFT_STRIDE = 3  # in a product's first operand
RIGHT_STRIDE = 4  # and in its second
_AXIS_COLUMNS = 5

# A node's roles in a problem, as bit flags. `compile_circuit` explains them.
_USED = 1
_FIXED = 2
_ASKED = 4

# The rows of the compiler's scratch array.
_RANKS = 0  # each variable's place in the elimination order
_BUCKETS = 1  # the first factor in each bucket
_UNION = 2  # the variables of the product in hand
_SORT_KEYS = 3
_OPERAND_STRIDES = 4  # two rows: each variable's stride in the left operand, and in the right
_SCOPES = 6
_LENGTHS = 7
_SCRATCH_ROWS = 8


class CircuitTooLargeError(WardcastError):
    """Exact inference would need more than `MAX_CELLS` working cells."""

    def __init__(self) -> None:
        super().__init__(
            f"Exact inference here needs more than {MAX_CELLS:,} table cells. "
            "Observe more nodes, remove arcs, or ask for an approximate posterior."
        )


class Circuit(NamedTuple):
    """A compiled problem. It holds no probabilities, so it serves any network with this structure.

    When it runs, a table's cells stay in the flat tables. The *working cells* hold the indicators, the `before`
    ports, the `after` ports, a constant 1, and then the products.
    """

    structure: Structure
    factors: IndexRows  # the constant 1 comes first, and the sum over all states last
    axes: IndexRows  # of each factor, the innermost first
    blocks: Ints  # where each `before` port starts among them, and then where the last one ends
    width: int  # the cells in all the `before` ports, which is the length of a belief
    cells: int  # the number of working cells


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
    """Compile the sum, over all states, of the product of some nodes' tables and some ports.

    - `tables`: the nodes whose tables are used. With `ancestors`, so are their ancestors'.
    - `fixed`: nodes that are observed in every case, so their axes drop out.
    - `asked`: nodes that get an indicator, and whose tables are used. Each may be observed or not, case by case,
      and its posterior is reported.
    - `before` and `after`: the ports' scopes, which match in shape pair by pair.
    - `jit`: wait for the compiler's own machine code, which suits a caller that brings new problems all the time.
      Otherwise the compiler runs as plain Python, unless that code is loaded already or the problem is large.
    """
    roles = bytearray(len(structure.nodes))
    for node in tables:
        roles[node] = _USED
    for node in fixed:
        roles[node] |= _FIXED
    for node in asked:
        roles[node] = _USED | _ASKED

    members, starts, first_cells = _list_scopes(structure)
    blocks = _NO_BLOCKS
    width = 0
    if ports := before + after:
        port_sizes = [prod(structure.sizes[node] for node in port) for port in ports]
        port_edges = list(accumulate(port_sizes, initial=0))
        if port_edges[-1] > MAX_CELLS:
            raise CircuitTooLargeError
        members = np.append(members, np.array([*chain(*ports)], np.int64))
        starts = np.append(starts, starts[-1] + np.cumsum([len(port) for port in ports]))
        first_cells = np.append(first_cells, np.add(port_edges[:-1], structure.state_count))
        blocks = np.array(port_edges[: len(before) + 1], np.int64)
        width = port_edges[len(before)]

    is_large = len(structure.nodes) - len(fixed) >= _MANY_UNKNOWN_NODES
    plan = _plan if jit or is_large else compiled_if_ready(_plan)
    input_cells = structure.state_count + 2 * width
    factors, axes, cells = plan(roles, ancestors, members, starts, first_cells, structure.lengths, input_cells)
    if cells > MAX_CELLS:
        raise CircuitTooLargeError
    return Circuit(structure, factors, axes, blocks, width, cells)


@lru_cache(maxsize=64)
def _list_scopes(structure: Structure) -> tuple[Ints, Ints, Ints]:
    """Return `members`, `starts` and `first_cells` for every table and indicator that a circuit could use.

    With n nodes, scopes 0 to n - 1 are the tables' and n to 2n - 1 the indicators'. Any ports follow. Scope `s` is
    over the variables `members[starts[s] : starts[s + 1]]`, and its cells begin at `first_cells[s]`.
    """
    if structure.size >= 2**31:  # a circuit's indices are int32
        raise CircuitTooLargeError
    nodes = np.arange(len(structure.nodes), dtype=np.int64)
    members = np.append(structure.members, nodes)
    starts = np.cumsum([0, *map(len, structure.families), *[1] * len(nodes)], dtype=np.int64)
    first_cells = np.append(structure.offsets[:-1], structure.state_offsets[:-1])
    return members, starts, first_cells


@compiled
def _plan(
    roles: bytearray, ancestors: bool, members: Ints, starts: Ints, first_cells: Ints, sizes: Ints, input_cells: int
) -> tuple[IndexRows, IndexRows, int]:
    """Return a circuit's factors, their axes, and its number of working cells, which exceeds `MAX_CELLS` on failure.

    The indicators and ports take the first `input_cells`.
    """
    scratch = np.zeros((_SCRATCH_ROWS, len(first_cells) + 1), np.int64)
    scopes = scratch[_SCOPES]
    lengths = scratch[_LENGTHS][: len(sizes)]
    leaf_count, only_target = _select_scopes(roles, ancestors, members, starts, sizes, scopes, lengths)
    order, widest = elimination_order(scopes[:leaf_count], members, starts, lengths, only_target)

    max_products = leaf_count + len(order) + 1 if widest <= _MAX_CLIQUE_WIDTH else 0
    factors = np.empty((2 * max_products, _FACTOR_COLUMNS), np.int32)
    axes = np.empty((len(members) + max_products * (widest + 1), _AXIS_COLUMNS), np.int32)
    if widest > _MAX_CLIQUE_WIDTH:
        return factors, axes, MAX_CELLS + 1

    constant = factors[0]
    constant[KIND] = PORT
    constant[START] = input_cells
    constant[SIZE] = 1
    constant[FIRST_AXIS] = constant[END_AXIS] = constant[LEAF_KINDS] = constant[_NEXT] = 0
    _add_leaves(scopes[:leaf_count], members, starts, first_cells, sizes, lengths, factors, axes)
    factor_count, cells = _add_products(leaf_count + 1, input_cells + 1, order, lengths, factors, axes, scratch)
    axis_count = _compact_axes(factors, factor_count, axes, sizes)
    return factors[:factor_count].copy(), axes[:axis_count].copy(), cells


@inlined
def _select_scopes(
    roles: bytearray, ancestors: bool, members: Ints, starts: Ints, sizes: Ints, scopes: Ints, lengths: Ints
) -> tuple[int, int]:
    """List the tables, indicators and ports that the problem uses in `scopes`, and fill the variables' `lengths`.

    Return how many there are, and the asked node if there is just one and no port, or else `NO_VARIABLE`.
    """
    node_count = len(sizes)
    count = 0
    for node in range(node_count):
        lengths[node] = 1 if roles[node] & _FIXED else sizes[node]
        scopes[count] = node
        count += roles[node] & _USED  # otherwise the next node overwrites it

    visited = 0
    while ancestors and visited < count:
        for i in range(starts[scopes[visited]], starts[scopes[visited] + 1]):
            if not roles[members[i]] & _USED:
                roles[members[i]] |= _USED
                scopes[count] = members[i]
                count += 1
        visited += 1

    output_count = last_output = 0
    for scope in range(node_count, len(starts) - 1):
        is_port = scope >= 2 * node_count
        if is_port or roles[scope - node_count] & _ASKED:
            scopes[count] = scope
            count += 1
            output_count += 1
            last_output = scope - node_count
    return count, last_output if output_count == 1 and last_output < node_count else NO_VARIABLE


@inlined
def _add_leaves(
    scopes: Ints,
    members: Ints,
    starts: Ints,
    first_cells: Ints,
    sizes: Ints,
    lengths: Ints,
    factors: IndexRows,
    axes: IndexRows,
) -> None:
    """Write a factor, with its axes, for each table, indicator and port in `scopes`. They follow the constant 1."""
    axis = 0
    for leaf in range(len(scopes)):
        scope = scopes[leaf]
        row = factors[leaf + 1]
        row[FIRST_AXIS] = axis
        stride = size = 1
        for i in range(starts[scope + 1] - 1, starts[scope] - 1, -1):
            variable = members[i]
            axes[axis, VARIABLE] = variable
            axes[axis, LENGTH] = lengths[variable]
            axes[axis, STRIDE] = stride
            axis += 1
            stride *= sizes[variable]
            size *= lengths[variable]
        row[END_AXIS] = axis
        row[KIND] = row[LEAF_KINDS] = TABLE if scope < len(sizes) else INDICATOR if scope < 2 * len(sizes) else PORT
        row[START] = first_cells[scope]
        row[SIZE] = size
        row[LEFT] = scope - len(sizes)


@inlined
def _add_products(
    factor_count: int, cells: int, order: Ints, lengths: Ints, factors: IndexRows, axes: IndexRows, scratch: Ints
) -> tuple[int, int]:
    """Append the products by bucket elimination (Dechter 1999). Return the new counts of factors and working cells.

    Each variable has a bucket, whose factors are multiplied two at a time. The last product sums the variable out,
    and goes into a later bucket.
    """
    ranks = scratch[_RANKS]
    buckets = scratch[_BUCKETS]
    for rank in range(len(order)):
        ranks[order[rank]] = rank
    first_unplaced = 1
    for bucket in range(len(order) + 1):  # the last one takes the factors that have no variable left
        for factor in range(first_unplaced, factor_count):
            _put_in_bucket(factor, len(order), ranks, buckets, factors, axes)
        left = buckets[bucket]
        right = factors[left, _NEXT]  # a factor that is alone is multiplied by factor 0, the constant 1
        while True:
            following = factors[right, _NEXT]
            summed_rank = -1 if following else bucket
            size = _add_product_axes(factor_count, left, right, summed_rank, lengths, factors, axes, scratch)
            if cells + 1 + size > MAX_CELLS:
                return 0, MAX_CELLS + 1
            row = factors[factor_count]
            row[KIND] = PRODUCT
            row[START] = cells + 1  # the cell in front holds its scale
            row[SIZE] = size
            row[LEAF_KINDS] = factors[left, LEAF_KINDS] | factors[right, LEAF_KINDS]
            row[LEFT] = left
            row[RIGHT] = right
            left = first_unplaced = factor_count
            right = following
            factor_count += 1
            cells += 1 + size
            if not following:
                break
    return factor_count, cells


@inlined
def _put_in_bucket(
    factor: int, last_bucket: int, ranks: Ints, buckets: Ints, factors: IndexRows, axes: IndexRows
) -> None:
    """Put a factor in the bucket of its first variable to be eliminated. A bucket is a linked list, smallest first."""
    bucket = last_bucket
    for axis in range(factors[factor, FIRST_AXIS], factors[factor, END_AXIS]):
        if axes[axis, LENGTH] > 1 and axes[axis, STRIDE] and ranks[axes[axis, VARIABLE]] < bucket:
            bucket = ranks[axes[axis, VARIABLE]]
    previous = 0
    following = buckets[bucket]
    while following and factors[following, SIZE] < factors[factor, SIZE]:
        previous = following
        following = factors[following, _NEXT]
    factors[factor, _NEXT] = following
    if previous:
        factors[previous, _NEXT] = factor
    else:
        buckets[bucket] = factor


@inlined
def _add_product_axes(
    product: int,
    left: int,
    right: int,
    summed_rank: int,
    lengths: Ints,
    factors: IndexRows,
    axes: IndexRows,
    scratch: Ints,
) -> int:
    """Write the axes of a product that sums out the variable of rank `summed_rank`, if any. Return its size."""
    ranks = scratch[_RANKS]
    union = scratch[_UNION]
    keys = scratch[_SORT_KEYS]
    strides = scratch[_OPERAND_STRIDES : _OPERAND_STRIDES + 2]
    width = 0
    for side in range(2):
        operand = right if side else left
        for axis in range(factors[operand, FIRST_AXIS], factors[operand, END_AXIS]):
            if axes[axis, LENGTH] > 1 and axes[axis, STRIDE]:
                variable = axes[axis, VARIABLE]
                if not (strides[0, variable] or strides[1, variable]):
                    # An insertion sort. Long axes go inside, then those eliminated late, so that inner loops are long.
                    keys[variable] = lengths[variable] * len(ranks) + ranks[variable]
                    i = width
                    while i and keys[union[i - 1]] < keys[variable]:
                        union[i] = union[i - 1]
                        i -= 1
                    union[i] = variable
                    width += 1
                strides[side, variable] += axes[axis, STRIDE]

    first_axis = factors[product - 1, END_AXIS]
    row = axes[first_axis]  # a product of two numbers keeps this one axis
    row[LENGTH] = 1
    row[STRIDE] = row[LEFT_STRIDE] = row[RIGHT_STRIDE] = 0
    size = 1
    for i in range(width):
        variable = union[i]
        row = axes[first_axis + i]
        row[VARIABLE] = variable
        row[LENGTH] = lengths[variable]
        row[LEFT_STRIDE] = strides[0, variable]
        row[RIGHT_STRIDE] = strides[1, variable]
        strides[0, variable] = strides[1, variable] = 0  # ready for the next product
        row[STRIDE] = 0
        if ranks[variable] != summed_rank and size <= MAX_CELLS:
            row[STRIDE] = size
            size *= lengths[variable]
    factors[product, FIRST_AXIS] = first_axis
    factors[product, END_AXIS] = first_axis + (width or 1)
    return size


@inlined
def _compact_axes(factors: IndexRows, factor_count: int, axes: IndexRows, sizes: Ints) -> int:
    """Drop the axes that `propagation` does not need, and return how many stay.

    A table keeps only its fixed axes, which locate a case's cells. A product's neighbouring axes are merged where
    they are contiguous in it and in both operands, so that one loop runs over them.
    """
    kept = 0
    for factor in range(factor_count):
        first_axis = factors[factor, FIRST_AXIS]
        factors[factor, FIRST_AXIS] = kept
        is_product = factors[factor, KIND] == PRODUCT
        for axis in range(first_axis, factors[factor, END_AXIS]):
            can_merge = is_product and axis > first_axis
            for column in range(STRIDE, RIGHT_STRIDE + 1):
                can_merge = can_merge and axes[axis, column] == axes[kept - 1, column] * axes[kept - 1, LENGTH]
            if can_merge:
                axes[kept - 1, LENGTH] *= axes[axis, LENGTH]
            elif is_product or axes[axis, LENGTH] < sizes[axes[axis, VARIABLE]]:
                for column in range(_AXIS_COLUMNS):
                    axes[kept, column] = axes[axis, column]
                kept += 1
        factors[factor, END_AXIS] = kept
    return kept
