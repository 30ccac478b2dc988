"""Says what each node does through some tables: to one case's log odds, to their doubt, and with other nodes.

A *case* has a state for each node. A table's *parents* group the states of a few nodes, and it has a *cell* for each
combination of their groups.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from math import comb
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States, inlined, kernel
from wardcast.predictors.weighted.interactions.layout import (
    LayoutArrays,
    Spread,
    TableLayout,
    spread_case,
)
from wardcast.predictors.weighted.interactions.tables import InteractionTables


class PairInteraction(NamedTuple):
    """What two nodes do together that is not the sum of what each does alone."""

    first: int
    second: int
    strength: float  # the standard deviation of that part of the log odds
    first_states: tuple[int, int]  # the two states of each between which it is greatest
    second_states: tuple[int, int]


def compute_shapley_values(layout: TableLayout, values: Floats, case: States, reference: States) -> Floats:
    """Return each node's part in the difference that the tables make between a case and a reference.

    A node's part is its effect averaged over every order of changing the nodes (baseline Shapley; Sundararajan and
    Najmi 2020). A table has few parents, so that is worked out exactly.
    """
    parts = np.zeros(len(case))
    most_parents = int(np.diff(layout.parent_starts).max(initial=0))
    order_shares = np.zeros((most_parents + 1, most_parents + 1))  # players x how many come before this one
    for players in range(1, most_parents + 1):
        order_shares[players, :players] = [1 / (players * comb(players - 1, before)) for before in range(players)]
    players_scratch = np.empty(most_parents, np.int64)
    values_scratch = np.empty(2**most_parents)
    mixed = reference.copy()
    _add_shapley_values(
        layout.arrays,
        layout.make_spread(),
        values,
        case,
        reference,
        order_shares,
        mixed,
        players_scratch,
        values_scratch,
        parts,
    )
    return parts


@kernel
def _add_shapley_values(
    layout: LayoutArrays,
    spread: Spread,
    values: Floats,
    case: States,
    reference: States,
    order_shares: Floats,
    mixed: States,
    players: Ints,
    subset_values: Floats,
    parts: Floats,
) -> None:
    """Add to `parts`. `mixed` starts as the reference, and takes the case's states for each subset of the players."""
    for table in range(len(layout.cell_starts) - 1):
        # The players are the table's distinct nodes that differ. Each is marked in `mixed` as it is found.
        player_count = 0
        for parent in range(layout.parent_starts[table], layout.parent_starts[table + 1]):
            node = layout.nodes[parent]
            if mixed[node] != case[node]:
                mixed[node] = case[node]
                players[player_count] = node
                player_count += 1
        for subset in range(2**player_count - 1, -1, -1):  # the last, empty, one restores the reference
            for player in range(player_count):
                mixed[players[player]] = case[players[player]] if subset >> player & 1 else reference[players[player]]
            subset_values[subset] = 0.0
            for entry in range(spread_case(layout, table, mixed, spread)):
                subset_values[subset] += spread.shares[entry] * values[spread.cells[entry]]
        for subset in range(2**player_count):
            size = 0
            for player in range(player_count):
                size += subset >> player & 1
            for player in range(player_count):
                if not subset >> player & 1:
                    effect = subset_values[subset | 1 << player] - subset_values[subset]
                    parts[players[player]] += order_shares[player_count, size] * effect


def measure_unobserved_spread(
    tables: InteractionTables, cases: States, other_effects: Floats, state_shares: Floats
) -> Floats:
    """Return, for each case, the variance of its log odds over the states of each unobserved node, summed.

    What a state would add through the tables depends on the case's other findings. What it adds by other ways is in
    `other_effects`. That and `state_shares` are node x state, and at least as wide as any node.
    """
    layout = tables.layout
    variances = np.zeros(len(cases))
    scratch = np.empty(other_effects.shape)
    arrays = (tables.values, layout.groups, cases, other_effects, state_shares, scratch, variances)
    _add_unobserved_spread(layout.arrays, layout.make_spread(), *arrays)
    return variances


@kernel
def _add_unobserved_spread(
    layout: LayoutArrays,
    spread: Spread,
    values: Floats,
    groups: States,
    cases: States,
    other_effects: Floats,
    state_shares: Floats,
    effects: Floats,
    variances: Floats,
) -> None:
    for row in range(len(cases)):
        case = cases[row]
        for node in range(len(case)):
            if case[node] == UNOBSERVED:
                for state in range(effects.shape[1]):
                    effects[node, state] = other_effects[node, state]
        for table in range(len(layout.cell_starts) - 1):
            _add_group_means(layout, spread, values, groups, table, case, effects)
        for node in range(len(case)):
            if case[node] == UNOBSERVED:
                mean = 0.0
                for state in range(effects.shape[1]):
                    mean += state_shares[node, state] * effects[node, state]
                for state in range(effects.shape[1]):
                    variances[row] += state_shares[node, state] * (effects[node, state] - mean) ** 2


@inlined
def _add_group_means(
    layout: LayoutArrays, spread: Spread, values: Floats, groups: States, table: int, case: States, effects: Floats
) -> None:
    """For each unobserved parent of a table, add the case's value given each group to the effects of its states."""
    count = spread_case(layout, table, case, spread)
    for parent in range(layout.parent_starts[table], layout.parent_starts[table + 1]):
        node = layout.nodes[parent]
        for group in range(layout.group_counts[parent]):
            if case[node] != UNOBSERVED or layout.shares[parent, group] == 0:
                continue
            mean = 0.0
            for entry in range(count):
                place = (spread.cells[entry] - layout.cell_starts[table]) // layout.strides[parent]
                if place % layout.group_counts[parent] == group:
                    mean += spread.shares[entry] * values[spread.cells[entry]] / layout.shares[parent, group]
            for state in range(groups.shape[1]):
                if groups[parent, state] == group:
                    effects[node, state] += mean


def _average_over_pairs(tables: InteractionTables, state_shares: list[Floats]) -> Iterator[tuple[int, int, Floats]]:
    """Yield each two nodes of each table, and their state x state values averaged over the table's other parents."""
    for table in tables.split():
        parents = table.parents
        group_shares = [np.bincount(parent.groups, state_shares[parent.node]) for parent in parents]
        cells = table.values.reshape([len(shares) for shares in group_shares])
        for axes in permutations(range(len(parents)), 2):
            first, second = (parents[axis] for axis in axes)
            if first.node < second.node:
                other_axes = [axis for axis in range(len(parents)) if axis not in axes]
                averaged = cells.transpose([*axes, *other_axes])
                for axis in reversed(other_axes):
                    averaged = averaged @ group_shares[axis]
                yield first.node, second.node, averaged[first.groups][:, second.groups]


def rank_pairs(tables: InteractionTables, state_shares: list[Floats], limit: int) -> list[PairInteraction]:
    """Return the pairs of nodes that interact most, given each node's share of the cases in each state.

    Each table is averaged over its other parents. What is left after taking out each node's own effect is summed over
    the tables, as in a functional analysis of variance.
    """
    sums: dict[tuple[int, int], Floats | float] = defaultdict(float)
    for first, second, effects in _average_over_pairs(tables, state_shares):
        sums[first, second] += effects
    pairs = [_describe_pair(*nodes, np.asarray(effects), state_shares) for nodes, effects in sums.items()]
    return sorted(pairs, key=lambda pair: -pair.strength)[:limit]


def _describe_pair(first: int, second: int, effects: Floats, state_shares: list[Floats]) -> PairInteraction:
    """Summarise two nodes' joint effects, which are first's state x second's state."""
    effects = effects - state_shares[first] @ effects
    effects = effects - (effects @ state_shares[second])[:, None]
    weighted = effects * np.sqrt(np.outer(state_shares[first], state_shares[second]))
    first_state, second_state = np.unravel_index(np.abs(weighted).argmax(), weighted.shape)
    sign = np.sign(weighted[first_state, second_state])
    first_opposite = (sign * weighted[:, second_state]).argmin()
    second_opposite = (sign * weighted[first_state]).argmin()
    return PairInteraction(
        first,
        second,
        strength=float(np.linalg.norm(weighted)),
        first_states=(int(min(first_state, first_opposite)), int(max(first_state, first_opposite))),
        second_states=(int(min(second_state, second_opposite)), int(max(second_state, second_opposite))),
    )
