"""A network's nodes and arcs, and where each table lies in one flat array."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import MAX_STATES, UNOBSERVED, Floats, Ints, States, compiled
from wardcast.errors import WardcastError, suggest


@dataclass(frozen=True)
class Node:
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
        self._check()
        self.sizes = tuple(len(node.states) for node in self.nodes)
        self.families = tuple((*map(self.index, node.parents), i) for i, node in enumerate(self.nodes))
        self.shapes = tuple(tuple(self.sizes[i] for i in family) for family in self.families)
        self.offsets = np.cumsum([0, *map(prod, self.shapes)], dtype=np.int64)
        self.size = int(self.offsets[-1])
        self.state_offsets = np.cumsum([0, *self.sizes], dtype=np.int64)
        self._members = np.array([i for family in self.families for i in family], np.int64)
        self._sizes = np.array(self.sizes, np.int64)
        self._hash = hash(self.nodes)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self.nodes == other.nodes)

    def __hash__(self) -> int:
        return self._hash

    def _check(self) -> None:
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
        if name not in self._index:
            raise WardcastError(f'There is no node "{name}". {suggest(str(name), self.names)}')
        return self._index[name]

    def ancestry(self, nodes: Iterable[int]) -> set[int]:
        """Return `nodes` and all their ancestors."""
        found, waiting = set(), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += self.families[node][:-1]
        return found

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The nodes, each after its parents."""
        return tuple(TopologicalSorter({family[-1]: family[:-1] for family in self.families}).static_order())

    @cached_property
    def children(self) -> tuple[list[int], ...]:
        children: tuple[list[int], ...] = tuple([] for _ in self.nodes)
        for *parents, node in self.families:
            for parent in parents:
                children[parent].append(node)
        return children

    @cached_property
    def rows(self) -> Ints:
        """For each cell of the flat tables, the number of its row."""
        lengths = np.repeat(self._sizes, np.diff(self.offsets) // self._sizes)
        return np.repeat(np.arange(len(lengths)), lengths)

    def state(self, node: int, state: str) -> int:
        if state not in (states := self.nodes[node].states):
            raise WardcastError(f'{self.names[node]} has no state "{state}". {suggest(str(state), states)}')
        return states.index(state)

    def span(self, node: int) -> slice:
        """Return where a node's states lie among all nodes' states."""
        return slice(self.state_offsets[node], self.state_offsets[node + 1])

    def table(self, flat: Floats, name: str) -> Floats:
        """Return a view of one node's table in a flat array of probabilities or counts."""
        i = self.index(name)
        return flat[self.offsets[i] : self.offsets[i + 1]].reshape(self.shapes[i])

    def encode(self, cases: Iterable[Mapping[str, str]]) -> States:
        """Turn `{node: state}` mappings into rows of state numbers."""
        rows = []
        for case in cases:
            row = [UNOBSERVED] * len(self.nodes)
            for name, state in case.items():
                i = self.index(name)
                row[i] = self.state(i, state)
            rows.append(row)
        return np.array(rows, np.int8).reshape(len(rows), len(self.nodes))

    def checked(self, cases: ArrayLike) -> States:
        """Return `cases` ready for compiled code, which does not check bounds itself."""
        array = np.asarray(cases)
        if array.ndim != 2 or array.shape[1] != len(self.nodes) or array.dtype.kind not in "iu":
            raise WardcastError(f"Cases need one column of state numbers for each of {len(self.nodes)} nodes.")
        if array.size and (array.min() < UNOBSERVED or (array.max(axis=0) >= self._sizes).any()):
            raise WardcastError(f"A state number is out of range. Use {UNOBSERVED} for an unobserved node.")
        return np.ascontiguousarray(array, np.int8)

    def cells(self, cases: ArrayLike) -> Ints:
        """Return the flat cell that each case selects in each table, or -1 if its family is not all seen."""
        rows = self.checked(cases)
        cells = np.empty(rows.shape, np.int64)
        _find_cells(rows, self._members, self._sizes, self.offsets, cells)
        return cells


@compiled
def _find_cells(cases: States, members: Ints, sizes: Ints, offsets: Ints, cells: Ints) -> None:
    for row in range(len(cases)):
        node, cell, seen = 0, 0, True
        for member in members:
            seen = seen and cases[row, member] != UNOBSERVED
            cell = cell * sizes[member] + cases[row, member]
            if member == node:  # each family ends with its own node
                cells[row, node] = offsets[node] + cell if seen else -1
                node, cell, seen = node + 1, 0, True
