"""Says what each node does through some tables: its share of one case's log odds, and whom it interacts with.

A *case* has a state for each node. A table's *parents* group the states of a few nodes, and it has a *cell* for each
combination of their groups.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, States, inlined, kernel
from wardcast.predictors.weighted.interactions.layout import (
    LayoutArrays,
    TableLayout,
    find_cell_share,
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
        layout.arrays, values, case, reference, order_shares, mixed, players_scratch, values_scratch, parts
    )
    return parts


@inlined
def _look_up(layout: LayoutArrays, values: Floats, table: int, case: States) -> float:
    """Return one table's value for one case."""
    cell = layout.cell_starts[table]
    for parent in range(layout.parent_starts[table], layout.parent_starts[table + 1]):
        cell += layout.offsets[parent, case[layout.nodes[parent]] + 1]
    if cell >= 0:
        return float(values[cell])
    total = 0.0
    for cell in range(layout.cell_starts[table], layout.cell_starts[table + 1]):
        total += find_cell_share(layout, table, cell, case) * values[cell]
    return total


@kernel
def _add_shapley_values(
    layout: LayoutArrays,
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
            subset_values[subset] = _look_up(layout, values, table, mixed)
        for subset in range(2**player_count):
            size = 0
            for player in range(player_count):
                size += subset >> player & 1
            for player in range(player_count):
                if not subset >> player & 1:
                    effect = subset_values[subset | 1 << player] - subset_values[subset]
                    parts[players[player]] += order_shares[player_count, size] * effect


def average_main_effects(tables: InteractionTables, state_shares: list[Floats]) -> list[Floats]:
    """Return, for each node, what each of its states adds through the tables, averaged over their other parents."""
    effects = [np.zeros(len(shares)) for shares in state_shares]
    for (node,), table_effects in _average_tables(tables, state_shares, kept_count=1):
        effects[node] += table_effects
    return effects


def _average_tables(
    tables: InteractionTables, state_shares: list[Floats], kept_count: int
) -> Iterator[tuple[tuple[int, ...], Floats]]:
    """Yield each table averaged over all but `kept_count` of its parents, in every way, with an axis for each node."""
    for table in tables.split():
        parents = table.parents
        group_shares = [np.bincount(parent.groups, state_shares[parent.node]) for parent in parents]
        cells = table.values.reshape([len(shares) for shares in group_shares])
        axes_by_node = sorted(range(len(parents)), key=lambda axis: parents[axis].node)
        for kept in combinations(axes_by_node, kept_count):
            averaged = cells.transpose([*kept, *(axis for axis in range(len(parents)) if axis not in kept)])
            for axis in reversed(range(len(parents))):
                if axis not in kept:
                    averaged = averaged @ group_shares[axis]
            yield tuple(parents[axis].node for axis in kept), averaged[np.ix_(*(parents[axis].groups for axis in kept))]


def rank_pairs(tables: InteractionTables, state_shares: list[Floats], limit: int) -> list[PairInteraction]:
    """Return the pairs of nodes that interact most, given each node's share of the cases in each state.

    Each table is averaged over its other parents. What is left after taking out each node's own effect is summed over
    the tables, as in a functional analysis of variance.
    """
    sums: dict[tuple[int, int], Floats | float] = defaultdict(float)
    for (first, second), effects in _average_tables(tables, state_shares, kept_count=2):
        if first != second:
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
