"""Finds the yes/no tests of one interaction table: those that best split what the model still gets wrong.

The tests are picked one after another, and each splits every cell of those before it, as in an oblivious decision tree
(Kohavi 1994). A *case* has a state for each node of the outcome's network, of which the outcome is node 0.

A test is a threshold on a node's *slots*. Those are its states in order, and one last slot for `missing`, which may
fall on either side. Categories with no order take that of their risks, so a threshold can group them freely.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import UNOBSERVED, Floats, Ints, States, compiled, inlined, jitable, kernel
from wardcast.features.discretisation import MISSING
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.tables import LabelledCases

Slots = NDArray[np.uint8]
_Histograms = NDArray[np.float32]
"""Cell x candidate node x slot x (error, curvature): sums over the sampled cases."""

_NODE_SHARE = 0.25
"""The share of the nodes that each table chooses among. This and the noise make the tables differ."""
_FEWEST_CANDIDATES = 16
_GAIN_NOISE = 0.8


class SearchArrays(NamedTuple):
    """What the compiled loops read of a `SearchSpace`."""

    slots: Slots
    columns: Slots
    signs: States
    slot_counts: Ints
    varying_nodes: Ints  # the inputs whose state differs between cases. No table can use one that is never recorded


class SlotParents(NamedTuple):
    """One table's parents, as groupings of slots. Each field has a row for each parent."""

    nodes: Ints
    groups: States  # parent x slot
    group_counts: Ints


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Some cases in the form that the search reads.

    Attributes:
        slots: Case x node. An unobserved node has a slot that is drawn from the other cases', so that nothing can be
            learned from its being unobserved.
        columns: The same as node x case.
        slot_of_state: For each node, the slot of each of its states.
        state_shares: For each node, the share of the cases in each of its states.
        signs: Node x slot: 1 if the risk may only rise from that slot to the next, -1 if it may only fall, else 0.
        slot_counts: For each node, how many of the first slots hold its states other than `missing`.

    """

    slots: Slots
    columns: Slots
    slot_of_state: list[Ints]
    state_shares: list[Floats]
    signs: States
    slot_counts: Ints

    @classmethod
    def from_cases(cls, interval: OutcomeInterval, data: LabelledCases, signs: States) -> Self:
        """Prepare some cases. `signs` is node x state. An ordered node's slots are its states, so it fits both."""
        random = np.random.default_rng(0)
        state_columns = np.ascontiguousarray(data.cases.T)
        columns = np.zeros(state_columns.shape, np.uint8)
        slot_of_state = []
        state_shares = []
        slot_counts = []
        for number, node in enumerate(interval.structure.nodes):
            states = state_columns[number].astype(np.int64)
            is_observed = states != UNOBSERVED
            counts = np.bincount(states[is_observed], data.weights[is_observed], len(node.states)) + 1e-9
            shares = counts / counts.sum()
            states[~is_observed] = random.choice(len(shares), len(states) - int(is_observed.sum()), p=shares)

            slot_count = len(node.states) - (node.states[-1] == MISSING)
            slots = np.append(np.arange(slot_count), signs.shape[1])[: len(node.states)]
            if number and interval.spec.nodes[node.name].cuts is None and not signs[number].any():
                onsets = np.bincount(states, data.weights * data.labels, len(counts))
                risks = (onsets + 1) / (counts + counts.sum() / max(onsets.sum(), 1))  # smoothed by one onset
                slots[:slot_count] = risks[:slot_count].argsort(kind="stable").argsort()
            columns[number] = slots[states]
            slot_of_state.append(slots)
            state_shares.append(shares)
            slot_counts.append(slot_count)
        return cls(np.ascontiguousarray(columns.T), columns, slot_of_state, state_shares, signs, np.array(slot_counts))

    @cached_property
    def arrays(self) -> SearchArrays:
        """The form that the compiled loops read."""
        varying_nodes = 1 + np.flatnonzero(np.ptp(self.columns[1:], axis=1))
        return SearchArrays(self.slots, self.columns, self.signs, self.slot_counts, varying_nodes)

    @property
    def width(self) -> int:
        """How many slots each node has room for. The last is that of `missing`."""
        return int(self.signs.shape[1]) + 1

    def to_parent(self, node: int, groups: NDArray[np.integer]) -> Parent:
        """Return the parent that puts a node's states into these groups."""
        return Parent(node, groups, np.bincount(groups, self.state_shares[node]).astype(np.float64))

    def group_slots(self, parents: Sequence[Parent]) -> SlotParents:
        """Return some parents as groupings of slots."""
        groups = np.zeros((len(parents), self.width), np.int8)
        for row, parent in enumerate(parents):
            groups[row, self.slot_of_state[parent.node]] = parent.groups
        nodes = np.array([parent.node for parent in parents], np.int64)
        return SlotParents(nodes, groups, np.array([len(parent.shares) for parent in parents], np.int64))

    def group_states(self, parents: SlotParents) -> list[Parent]:
        """Return the inverse of `group_slots`."""
        return [
            self.to_parent(node, groups[self.slot_of_state[node]])
            for node, groups in zip(parents.nodes.tolist(), parents.groups, strict=True)
        ]


@jitable
def select_parents(tables: SlotParents, table: int, count: int) -> SlotParents:
    """Return a view of one table's first parents, given fields that have an axis of tables in front."""
    return SlotParents(tables.nodes[table, :count], tables.groups[table, :count], tables.group_counts[table, :count])


@compiled
def choose_tests(
    space: SearchArrays,
    rows: Ints,
    amounts: NDArray[np.float32],
    pseudo_events: float,
    random: np.random.Generator,
    tests: SlotParents,
    given_count: int,
) -> int:
    """Fill in the yes/no `tests` after the first `given_count`. Return how many there are when no other helps.

    `rows` are a sample of the cases, whose `amounts` are weighted so that they stand for all.
    """
    if not len(space.varying_nodes):
        return given_count
    candidates = _draw_candidates(space.varying_nodes, random)
    most_tests = len(tests.nodes)
    width = tests.groups.shape[1]
    histograms = np.zeros((1 << (most_tests - 1), len(candidates), width, 2), np.float32)
    gains = np.empty((len(candidates), width - 1, 2))
    sampled_slots = np.empty((len(rows), len(candidates)), np.uint8)
    cells = np.zeros(len(rows), np.uint8)
    positions = np.empty(len(rows), np.int64)
    _start_histograms(space.slots, candidates, rows, amounts, sampled_slots, histograms[0])

    for depth in range(most_tests):
        cell_count = 1 << depth
        if depth >= given_count:
            _measure_gains(histograms[:cell_count], candidates, space.signs, space.slot_counts, pseudo_events, gains)
            if not _pick_test(gains, candidates, random, tests, depth):
                return depth
        if depth + 1 < most_tests:
            column = space.columns[tests.nodes[depth]]
            moved_count = _list_rarer_answers(column, tests.groups[depth], rows, positions)
            _split_histograms(sampled_slots, amounts, positions[:moved_count], cells, cell_count, histograms)
    return most_tests


@jitable
def _draw_candidates(nodes: Ints, random: np.random.Generator) -> Ints:
    """Return a share of the nodes, in order, by Floyd's algorithm. They are those that `random.choice` would give."""
    count = min(len(nodes), max(_FEWEST_CANDIDATES, round(_NODE_SHARE * len(nodes))))
    is_drawn = np.zeros(len(nodes), np.bool_)
    for last in range(len(nodes) - count, len(nodes)):
        place = random.integers(0, last + 1)
        is_drawn[last if is_drawn[place] else place] = True
    for size in range(count, 1, -1):  # its shuffle's draws, without which the same data would give other tables
        random.integers(0, size)
    return nodes[is_drawn]


@jitable
def _pick_test(gains: Floats, candidates: Ints, random: np.random.Generator, tests: SlotParents, depth: int) -> bool:
    """Put the test whose gain is largest, with some noise, into row `depth` of `tests`. Return whether any gains."""
    best_gain = 0.0
    best = (0, 0, 0)
    for candidate, threshold, is_missing_low in np.ndindex(gains.shape):
        gain = float(gains[candidate, threshold, is_missing_low] * random.uniform(1 - _GAIN_NOISE, 1 + _GAIN_NOISE))
        if gain > best_gain:
            best_gain = gain
            best = (candidate, threshold, is_missing_low)
    candidate, threshold, is_missing_low = best
    tests.nodes[depth] = candidates[candidate]
    tests.group_counts[depth] = 2
    for slot in range(tests.groups.shape[1]):
        tests.groups[depth, slot] = slot > threshold
    tests.groups[depth, -1] = not is_missing_low
    return best_gain > 0


@inlined
def _add_case(slots: Slots, error: np.float32, curvature: np.float32, histogram: _Histograms) -> None:
    """Add a case's amounts to one cell's histogram, given its slot for each candidate."""
    for candidate in range(len(slots)):
        slot = slots[candidate]
        histogram[candidate, slot, 0] += error
        histogram[candidate, slot, 1] += curvature


@kernel
def _start_histograms(
    slots: Slots,
    candidates: Ints,
    rows: Ints,
    amounts: NDArray[np.float32],
    sampled_slots: Slots,
    histogram: _Histograms,
) -> None:
    """Copy the sampled cases' slots into `sampled_slots`, as case x candidate, and add all to the first cell."""
    for position in range(len(rows)):
        case = slots[rows[position]]
        for candidate in range(len(candidates)):
            sampled_slots[position, candidate] = case[np.uint64(candidates[candidate])]
    for position in range(len(rows)):
        _add_case(sampled_slots[position], amounts[position, 0], amounts[position, 1], histogram)


@kernel
def _list_rarer_answers(column: Slots, answers: States, rows: Ints, positions: Ints) -> int:
    """Put the positions in `rows` of the cases with the rarer answer first in `positions`, and return their number."""
    yes_count = 0
    for row in rows:
        yes_count += answers[column[np.uint64(row)]] != 0
    rarer_answer = 2 * yes_count < len(rows)
    count = 0
    for position in range(len(rows)):
        positions[count] = position  # written whatever the answer, since a branch that is hard to guess costs more
        count += answers[column[np.uint64(rows[position])]] == rarer_answer
    return count


@kernel
def _split_histograms(
    sampled_slots: Slots,
    amounts: NDArray[np.float32],
    moved: Ints,
    cells: Slots,
    cell_count: int,
    histograms: _Histograms,
) -> None:
    """Move some of the sampled cases to new cells, in place. The others' sums follow by subtraction."""
    for position in moved:
        cells[position] += cell_count
        _add_case(sampled_slots[position], amounts[position, 0], amounts[position, 1], histograms[cells[position]])
    for cell in range(cell_count):
        for candidate in range(histograms.shape[1]):
            kept = histograms[cell, candidate]
            taken = histograms[cell + cell_count, candidate]
            for slot in range(len(kept)):
                kept[slot, 0] -= taken[slot, 0]
                kept[slot, 1] -= taken[slot, 1]


@kernel
def _measure_gains(
    histograms: _Histograms, candidates: Ints, signs: States, slot_counts: Ints, pseudo_events: float, gains: Floats
) -> None:
    """Fill `gains`, as candidate x threshold x whether `missing` is low, with how far each test would cut the loss.

    A cell whose two halves would be in the wrong order gains nothing, because they would be pooled again.
    """
    gains[:] = 0.0
    for cell in range(len(histograms)):
        for candidate in range(len(candidates)):
            histogram = histograms[cell, candidate]
            slot_count = slot_counts[candidates[candidate]]
            total_error = float(histogram[-1, 0])
            total_curvature = float(histogram[-1, 1])
            for slot in range(slot_count):
                total_error += histogram[slot, 0]
                total_curvature += histogram[slot, 1]
            unsplit = total_error**2 / (total_curvature + pseudo_events)
            least_curvature = 1e-5 * (total_curvature + pseudo_events)  # any less is a rounding error
            if total_curvature <= least_curvature:
                continue
            node_signs = signs[candidates[candidate]]
            for is_missing_low in range(1 + (histogram[-1, 1] > least_curvature)):
                low_error = float(histogram[-1, 0]) * is_missing_low
                low_curvature = float(histogram[-1, 1]) * is_missing_low
                for threshold in range(slot_count):
                    low_error += histogram[threshold, 0]
                    low_curvature += histogram[threshold, 1]
                    high_error = total_error - low_error
                    high_curvature = total_curvature - low_curvature
                    low_value = low_error / (low_curvature + pseudo_events)
                    high_value = high_error / (high_curvature + pseudo_events)
                    is_in_order = node_signs[threshold] * (high_value - low_value) >= 0
                    counts = is_in_order & (min(low_curvature, high_curvature) > least_curvature)
                    gain = low_error * low_value + high_error * high_value - unsplit
                    gains[candidate, threshold, is_missing_low] += gain * counts
