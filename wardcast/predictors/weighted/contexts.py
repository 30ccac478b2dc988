"""Contexts, such as being on oxygen, which change what every finding of a weighted outcome means.

Each finding has one more table for each context, whose parents are the outcome and whether the context holds. As in
averaged one-dependence estimators, no table has two contexts, so none runs short of cases.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wardcast.arrays import MAX_STATES, UNOBSERVED, Floats, Ints, Mask, States, kernel
from wardcast.bayes import Counts, Structure
from wardcast.errors import suggest_choice
from wardcast.features.discretisation import Discretiser
from wardcast.predictors.weighted.pooled_priors import pooled, state_ratios, sums
from wardcast.spec.schema import ModelSpec
from wardcast.spec.validation import SpecError

_ALIKE = 8
"""How many of a context's tables err together, since they count the same patients. It makes intervals as wide as a
bootstrap's at one hospital."""


@dataclass(frozen=True, eq=False)
class Contexts:
    names: tuple[str, ...]
    nodes: Ints  # the node that each one reads, in the outcome's network
    members: Mask  # context x state of its node. The last column is for an unknown state, and is false

    def __len__(self) -> int:
        return len(self.names)

    def hold(self, cases: States) -> Mask:
        """Return a row for each case, and a column for each context."""
        found: Mask = self.members[np.arange(len(self)), cases.take(self.nodes, axis=1)]
        return found

    def sides(self, inside: Mask) -> Ints:
        """Number the side of each context that each case is on, as `Shifts` does."""
        found: Ints = np.arange(len(self)) + len(self) * ~inside
        return found


def context_terms(name: str) -> tuple[str, str]:
    return f"{name} shift", f"{name} offset"


def compile_contexts(spec: ModelSpec, outcome: str, structure: Structure, state_map: Discretiser) -> Contexts:
    contexts = spec.outcomes[outcome].weights.contexts
    members = np.zeros((len(contexts), MAX_STATES + 1), np.bool_)
    for row, (name, context) in zip(members, contexts.items(), strict=True):
        place, node = ("outcomes", outcome, "weights", "contexts", name), context.node
        if node not in structure.names[1:]:
            message = f'The network of {outcome} has no node "{node}". {suggest_choice(node, structure.names[1:])}'
            raise SpecError((*place, "node"), message)
        states, cuts = state_map.states[node], spec.nodes[node].cuts
        if context.states:
            for state in sorted(set(context.states) - set(states)):
                raise SpecError((*place, "states"), f'{node} has no state "{state}". {suggest_choice(state, states)}')
            row[[states.index(state) for state in context.states]] = True
        elif not isinstance(cuts, list) or context.bound not in cuts:
            raise SpecError(place, f"A context sees only states, so list {context.bound:g} among {node}'s cuts.")
        else:
            first_above = cuts.index(context.bound) + 1
            row[slice(first_above) if context.above is None else slice(first_above, len(cuts) + 1)] = True
    nodes = np.array([structure.index(context.node) for context in contexts.values()], np.int64)
    return Contexts(tuple(contexts), nodes, members)


class Shifts(NamedTuple):
    """How far a context moves each state's log likelihood ratio. The sides are inside each context, then outside."""

    means: Floats  # side x all nodes' states, then a 0 for an unknown one
    variances: Floats  # for each side, of a typical case's sum over its findings
    shares: Floats  # of the cases that are inside each context


@dataclass(frozen=True, eq=False)
class ContextCounts(Counts):
    """A network's counts, with those of its contexts' tables."""

    contexts: Contexts = field(kw_only=True)
    within: Floats = field(kw_only=True)  # class x all nodes' states x (each context, then every case)

    @classmethod
    def of(cls, structure: Structure, contexts: Contexts) -> Self:
        within = np.zeros((2, structure.state_count, len(contexts) + 1))
        return cls(structure, np.zeros(structure.size), contexts=contexts, within=within)

    def add(self, cases: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        rows, within = self.structure.validate_cases(cases), self.within.copy()
        each = np.full(len(rows), weights, np.float64)
        spread = np.column_stack([self.contexts.hold(rows) * each[:, None], each])
        _count(rows, self.structure.state_offsets, np.ascontiguousarray(spread), within)
        return replace(self, values=super().add(rows, each).values, within=np.maximum(within, 0.0))

    def plus(self, other: Counts) -> Self:
        assert isinstance(other, ContextCounts)
        return replace(self, values=self.values + other.values, within=self.within + other.within)

    def fade(self, factor: float) -> Self:
        return replace(self, values=super().fade(factor).values, within=self.within * factor)

    def shifts(self, pooling: float, repeats: int) -> Shifts:
        """One onset labels `repeats` slices, so the data's share of each variance counts that often."""
        structure, inside, everywhere = self.structure, self.within[..., :-1], self.within[..., -1:]
        seen = np.concatenate([inside, np.maximum(everywhere - inside, 0)], axis=2).reshape(2, -1)
        nodes, width = np.repeat(np.arange(len(structure.nodes)), structure.sizes), 2 * len(self.contexts)
        rows = (nodes[:, None] * width + np.arange(width)).ravel()
        ratios = np.repeat(state_ratios(structure, everywhere[..., 0]), width)
        cells = seen + pooled(seen, rows, ratios, pooling)
        sizes, data = sums(cells, rows), sums(seen, rows)
        spreads = ((1 + (repeats - 1) * data / sizes) / (sizes + 1)).take(rows, axis=1)
        cells /= sizes.take(rows, axis=1)
        means, variances = np.log(cells[1] / cells[0] / ratios), ((1 / cells - 1) * spreads).sum(axis=0)
        told = np.isin(nodes, structure.children[0])
        typical = ((cells[0] * variances).reshape(-1, width).T * told).sum(axis=1)
        typical *= min(_ALIKE, len(structure.children[0]))
        table = np.zeros((width, len(nodes) + 1))
        table[:, :-1] = means.reshape(-1, width).T * told
        return Shifts(table, typical, inside[:, :2].sum(axis=(0, 1)) / max(everywhere[:, :2].sum(), 1e-300))


def summed(shifts: Shifts, structure: Structure, cases: States, sides: Ints) -> Floats:
    """Add up each case's shifts over its findings, for each context."""
    found, states = np.empty(sides.shape), np.full(-(-cases.shape[1] // 4) * 4, shifts.means.shape[1] - 1, np.uint64)
    _sum(cases, structure.state_offsets, sides, shifts.means, states, found)
    return found


@kernel
def _count(cases: States, offsets: Ints, weights: Floats, counts: Floats) -> None:
    for row in range(len(cases)):
        for node in range(cases.shape[1]):
            if cases[row, node] != UNOBSERVED:
                label, state = cases[row, 0], offsets[node] + cases[row, node]
                for column in range(weights.shape[1]):
                    counts[label, state, column] += weights[row, column]


@kernel
def _sum(cases: States, offsets: Ints, sides: Ints, table: Floats, states: NDArray[np.uint64], found: Floats) -> None:
    for row in range(len(cases)):
        for node in range(cases.shape[1]):
            states[node] = offsets[-1] if cases[row, node] == UNOBSERVED else offsets[node] + cases[row, node]
        for context in range(sides.shape[1]):
            side, first, second = np.uint64(sides[row, context]), 0.0, 0.0
            for i in range(len(states) // 4):  # two sums, so that an addition need not wait for the one before
                first += table[side, states[4 * i]] + table[side, states[4 * i + 1]]
                second += table[side, states[4 * i + 2]] + table[side, states[4 * i + 3]]
            found[row, context] = first + second
