"""A network's nodes and arcs, and where each table lies in one flat array."""

from array import array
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

_NONE = np.empty(0)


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
        self.state_count = sum(self.sizes)
        self.members = np.array([i for family in self.families for i in family], np.int64)
        self.lengths = np.array(self.sizes, np.int64)  # `sizes`, for compiled code
        self._spans = tuple(starmap(slice, pairwise(self.state_offsets.tolist())))
        self._blank = array("b", [UNOBSERVED] * len(self.nodes))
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
        try:
            return self._index[name]
        except KeyError:
            raise WardcastError(f'There is no node "{name}". {suggest_choice(str(name), self.names)}') from None

    def ancestry(self, nodes: Iterable[int]) -> set[int]:
        """Return `nodes` and all their ancestors."""
        found, families = set(nodes), self.families
        waiting = list(found)
        for node in waiting:
            for member in families[node]:
                if member not in found:
                    found.add(member)
                    waiting.append(member)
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
        lengths = np.repeat(self.lengths, np.diff(self.offsets) // self.lengths)
        return np.repeat(np.arange(len(lengths)), lengths)

    def state(self, node: int, state: str) -> int:
        if state not in (states := self.nodes[node].states):
            raise WardcastError(f'{self.names[node]} has no state "{state}". {suggest_choice(str(state), states)}')
        return states.index(state)

    def label(self, node: int, state: int) -> str:
        return f"{self.names[node]}={self.nodes[node].states[state]}"

    def state_slice(self, node: int) -> slice:
        """Return where a node's states lie among all nodes' states."""
        return self._spans[node]

    def name_state_values(self, values: Floats, nodes: Iterable[int]) -> dict[str, dict[str, float]]:
        """Turn a value for each of all nodes' states into `{node: {state: value}}` for some nodes."""
        answer = {}
        for i in nodes:
            answer[self.names[i]] = dict(zip(self.nodes[i].states, values[self._spans[i]].tolist()))  # noqa: B905
        return answer

    def table(self, flat: Floats, name: str) -> Floats:
        """Return a view of one node's table in a flat array of probabilities or counts."""
        i = self.index(name)
        return flat[self.offsets[i] : self.offsets[i + 1]].reshape(self.shapes[i])

    def encode(self, cases: Iterable[Mapping[str, str]]) -> States:
        """Turn `{node: state}` mappings into rows of state numbers."""
        rows, count, blank = array("b"), 0, self._blank
        for case in cases:
            start, count = len(rows), count + 1
            rows += blank
            for name, state in case.items():
                try:
                    node = self._index[name]
                    rows[start + node] = self.nodes[node].states.index(state)
                except (KeyError, ValueError):
                    self.state(self.index(name), state)  # says what is wrong
        return np.ndarray((count, len(blank)), np.int8, rows)

    def validate_cases(self, cases: ArrayLike, sizes: Ints | None = None) -> States:
        """Return `cases` ready for compiled code, which does not check bounds itself. `sizes` may allow less."""
        given = np.asarray(cases)
        if given.ndim != 2 or given.shape[1] != len(self.nodes) or given.dtype.kind not in "iu":
            raise WardcastError(f"Cases need one column of state numbers for each of {len(self.nodes)} nodes.")
        rows = np.ascontiguousarray(given, np.int8)
        if not _are_within(rows, self.lengths if sizes is None else sizes) or (
            rows is not given and (rows != given).any()
        ):
            raise WardcastError(f"A state number is out of range. Use {UNOBSERVED} for an unobserved node.")
        return rows

    def cells(self, cases: ArrayLike) -> Ints:
        """Return the flat cell that each case selects in each table, or -1 if its family is not all seen."""
        rows = self.validate_cases(cases)
        cells = np.empty(rows.shape, np.int64)
        find_cells(rows, self.members, self.lengths, self.offsets, cells, _NONE, _NONE)
        return cells


@kernel
def _are_within(cases: States, sizes: Ints) -> bool:
    """Whether each state number is `UNOBSERVED`, or one of as many as its column's size."""
    within = True
    for row in range(len(cases)):
        for node in range(len(sizes)):
            within &= (cases[row, node] >= UNOBSERVED) & (cases[row, node] < sizes[node])
    return within


@kernel
def find_cells(
    cases: States, members: Ints, sizes: Ints, offsets: Ints, cells: Ints, weights: Floats, counts: Floats
) -> None:
    """Write each checked case's cells in `cells` or, if that is empty, add its weight to them in `counts`."""
    for row in range(len(cases)):
        node, cell, seen = 0, 0, True
        for member in members:
            seen &= cases[row, member] != UNOBSERVED
            cell = cell * sizes[member] + cases[row, member]
            if member == node:  # each family ends with its own node
                if len(cells):
                    cells[row, node] = offsets[node] + cell if seen else -1
                elif seen:
                    counts[offsets[node] + cell] += weights[row]
                node, cell, seen = node + 1, 0, True
