"""A network's nodes and arcs, and the array layouts that the rest of `wardcast.bayes` shares.

Nodes, and each node's states, are numbered in the order that they are given.

- A *case* is one row of state numbers, with a column for each node and `UNOBSERVED` where there is no value.
- A node's *family* is its parents, then itself. Its *table* has an axis for each of them, and a *row* of the table
  is the node's distribution for one combination of its parents' states.
- The *flat tables* are all the tables end to end, in one array of `Structure.size` *cells*. Probabilities, counts
  and gradients are all laid out so.
- Marginals and likelihoods have an entry for each state of each node, `Structure.state_count` in all.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, starmap
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import MAX_STATES, UNOBSERVED, Floats, Ints, States, kernel
from wardcast.errors import WardcastError, suggest_choice

_NO_FLOATS = np.empty(0)


@dataclass(frozen=True)
class Node:
    """A discrete variable, with the names of its states and of its parents."""

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...] = ()


class Structure:
    """The graph of a network. A node's table has one axis for each parent, then one for the node.

    >>> structure = Structure([Node("rain", ("no", "yes")), Node("wet", ("no", "yes"), ("rain",))])
    >>> structure.shapes, structure.size
    (((2,), (2, 2)), 6)
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = tuple(nodes)
        self.names = tuple(node.name for node in self.nodes)
        self._index = {name: i for i, name in enumerate(self.names)}
        self._validate()
        self.sizes = tuple(len(node.states) for node in self.nodes)  # each node's number of states
        self.families = tuple((*map(self.index, node.parents), i) for i, node in enumerate(self.nodes))
        self.shapes = tuple(tuple(self.sizes[i] for i in family) for family in self.families)  # of the tables
        # Where each table starts in the flat tables, and then where the last one ends.
        self.offsets = np.cumsum([0, *map(prod, self.shapes)], dtype=np.int64)
        self.size = int(self.offsets[-1])
        # The same for each node's states, among all nodes' states.
        self.state_offsets = np.cumsum([0, *self.sizes], dtype=np.int64)
        self.state_count = sum(self.sizes)
        # For compiled code, which takes only arrays: `families` end to end, and `sizes`.
        self.members = np.array([i for family in self.families for i in family], np.int64)
        self.lengths = np.array(self.sizes, np.int64)
        self._state_slices = tuple(starmap(slice, pairwise(self.state_offsets.tolist())))
        self._unobserved_case = np.full(len(self.nodes), UNOBSERVED, np.int8).tobytes()
        self._hash = hash(self.nodes)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self.nodes == other.nodes)

    def __hash__(self) -> int:
        return self._hash

    def _validate(self) -> None:
        if len(self._index) < len(self.nodes):
            raise WardcastError("Two nodes have the same name. Give each its own.")
        for node in self.nodes:
            if not 0 < len(node.states) <= MAX_STATES or len(set(node.states)) < len(node.states):
                raise WardcastError(f"{node.name} needs 1 to {MAX_STATES} states, each with its own name.")
            if len(set(node.parents)) < len(node.parents):
                raise WardcastError(f"{node.name} lists a parent twice.")
        try:
            TopologicalSorter({node.name: node.parents for node in self.nodes}).prepare()
        except CycleError as error:
            raise WardcastError(f"The arcs form a cycle: {' -> '.join(error.args[1])}. Remove one.") from None

    def index(self, name: str) -> int:
        """Return the number of the node with this name. An unknown name is a `WardcastError`."""
        try:
            return self._index[name]
        except KeyError:
            raise WardcastError(f'There is no node "{name}". {suggest_choice(str(name), self.names)}') from None

    def ancestry(self, nodes: Iterable[int]) -> set[int]:
        """Return `nodes` and all their ancestors."""
        families = self.families
        reached = set(nodes)
        queue = list(reached)
        for node in queue:  # which grows as ancestors are reached
            for member in families[node]:
                if member not in reached:
                    reached.add(member)
                    queue.append(member)
        return reached

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The nodes' numbers in topological order: each after its parents."""
        return tuple(TopologicalSorter({family[-1]: family[:-1] for family in self.families}).static_order())

    @cached_property
    def children(self) -> tuple[list[int], ...]:
        """For each node, the numbers of its children."""
        children: tuple[list[int], ...] = tuple([] for _ in self.nodes)
        for *parents, node in self.families:
            for parent in parents:
                children[parent].append(node)
        return children

    @cached_property
    def isolated_nodes(self) -> Ints:
        """The nodes that have no arc."""
        has_no_arc = [not (node.parents or children) for node, children in zip(self.nodes, self.children, strict=True)]
        return np.flatnonzero(has_no_arc)

    @cached_property
    def rows(self) -> Ints:
        """For each cell of the flat tables, the number of its row. So `np.bincount(rows, cells)` sums each row."""
        rows_per_table = np.diff(self.offsets) // self.lengths
        row_lengths = np.repeat(self.lengths, rows_per_table)
        return np.repeat(np.arange(len(row_lengths)), row_lengths)

    @cached_property
    def cell_nodes(self) -> Ints:
        """For each cell of the flat tables, the number of the node whose table it is in."""
        return np.repeat(np.arange(len(self.nodes)), np.diff(self.offsets))

    def state(self, node: int, state: str) -> int:
        """Return the number of a node's state, given its name. An unknown name is a `WardcastError`."""
        states = self.nodes[node].states
        if state not in states:
            raise WardcastError(f'{self.names[node]} has no state "{state}". {suggest_choice(str(state), states)}')
        return states.index(state)

    def label(self, node: int, state: int) -> str:
        """Return the text `node=state`, given their numbers."""
        return f"{self.names[node]}={self.nodes[node].states[state]}"

    def state_slice(self, node: int) -> slice:
        """Return where a node's states lie among all nodes' states."""
        return self._state_slices[node]

    def name_state_values(self, values: Floats, nodes: Iterable[int]) -> dict[str, dict[str, float]]:
        """Turn an array of shape (state_count,), such as marginals, into `{node: {state: value}}` for some nodes."""
        named = {}
        for node in nodes:
            node_values = values[self._state_slices[node]].tolist()
            named[self.names[node]] = dict(zip(self.nodes[node].states, node_values))  # noqa: B905 (strict is slower)
        return named

    def table(self, flat: Floats, name: str) -> Floats:
        """Return a view of one node's table in a flat array of probabilities or counts."""
        node = self.index(name)
        return flat[self.offsets[node] : self.offsets[node + 1]].reshape(self.shapes[node])

    def sum_over_parents(self, flat: Floats, name: str) -> Floats:
        """Return the total for each of one node's states, in a flat array of counts."""
        table = self.table(flat, name)
        totals: Floats = table.reshape(-1, table.shape[-1]).sum(axis=0)
        return totals

    def encode(self, cases: Iterable[Mapping[str, str]]) -> States:
        """Turn `{node: state}` mappings into state numbers, of shape (cases, nodes)."""
        numbers = bytearray()
        case_count = 0
        for case in cases:
            start = len(numbers)
            numbers += self._unobserved_case
            case_count += 1
            for name, state in case.items():
                try:
                    node = self._index[name]
                    numbers[start + node] = self.nodes[node].states.index(state)
                except (KeyError, ValueError):
                    self.state(self.index(name), state)  # raises an error that says which name is wrong
        return np.ndarray((case_count, len(self.nodes)), np.int8, numbers)

    def validate_cases(self, cases: ArrayLike, sizes: Ints | None = None) -> States:
        """Check the shape and range of cases, and return them as contiguous int8.

        Compiled code does not check bounds, so every case comes through here. `sizes` may allow each node fewer
        states than it has.
        """
        given = np.asarray(cases)
        if given.ndim != 2 or given.shape[1] != len(self.nodes) or given.dtype.kind not in "iu":
            raise WardcastError(f"Cases need one column of state numbers for each of {len(self.nodes)} nodes.")
        narrowed = np.ascontiguousarray(given, np.int8)
        has_overflowed = narrowed is not given and (narrowed != given).any()
        if has_overflowed or not _are_in_range(narrowed, self.lengths if sizes is None else sizes):
            raise WardcastError(f"A state number is out of range. Use {UNOBSERVED} for an unobserved node.")
        return narrowed

    def cells(self, cases: ArrayLike) -> Ints:
        """Return the flat cell that each case selects in each node's table, or -1 if its family is not all seen."""
        rows = self.validate_cases(cases)
        cells = np.empty(rows.shape, np.int64)
        find_cells(rows, self.members, self.lengths, self.offsets, cells, _NO_FLOATS, _NO_FLOATS)
        return cells


@kernel
def _are_in_range(cases: States, sizes: Ints) -> bool:
    """Say whether each state number is `UNOBSERVED`, or from 0 to below its column's size."""
    in_range = True
    for row in range(len(cases)):
        for node in range(len(sizes)):
            in_range &= (cases[row, node] >= UNOBSERVED) & (cases[row, node] < sizes[node])
    return in_range


@kernel
def find_cells(
    cases: States, members: Ints, sizes: Ints, offsets: Ints, cells: Ints, weights: Floats, counts: Floats
) -> None:
    """Find the flat cell that each validated case selects in each table, and either record it or count it.

    If `cells` has the shape of `cases`, it receives them. If it is empty, each case's weight is added to them in
    `counts`. `members`, `sizes` and `offsets` are a `Structure`'s `members`, `lengths` and `offsets`.
    """
    for row in range(len(cases)):
        node = 0
        cell = 0
        is_observed = True
        for member in members:
            is_observed &= cases[row, member] != UNOBSERVED
            cell = cell * sizes[member] + cases[row, member]
            if member == node:  # each family ends with its own node
                if len(cells):
                    cells[row, node] = offsets[node] + cell if is_observed else -1
                elif is_observed:
                    counts[offsets[node] + cell] += weights[row]
                node += 1
                cell = 0
                is_observed = True
