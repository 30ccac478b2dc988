"""Isotonic regression under any partial order: the nearest values in which each "better" one is at most its "worse".

SciPy and scikit-learn solve only a single chain. Here the order may also be a valley, or a grid with several axes.

The method is recursive partitioning, which is exact however unequal the weights. The values of a block that may have to
move begin as one *group*. A value above its group's mean has a *surplus*, which may flow along the pairs to worse
values that are below the mean. If it can all flow away, the group is pooled at its mean. If not, whatever the rest can
reach belongs above the mean, and the two parts are then solved apart.
"""

from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, compiled, inlined, kernel

_RELATIVE_ROUNDING = 1e-13
"""A surplus below this share of its group's weighted values counts as none."""
_UNREACHED = -2
_SOURCE = -1
_LISTED = -3


class _Scratch(NamedTuple):
    """What the partitioning keeps as it goes."""

    means: Floats  # for each value, that of its group
    surpluses: Floats  # for each value
    reached_by: Ints  # for each value, the pair by which a surplus can reach it
    members: Ints  # the places of the values in the group at hand
    flows: Floats  # for each pair, from better to worse. They stay valid after a split, since none crosses it
    open_pairs: Ints  # the numbers of the pairs within groups, with each group's together
    waiting_groups: Ints  # a stack, with a row of (start, stop) in `open_pairs` for each group


@compiled
def fit_isotonic(values: Floats, weights: Floats, pairs: Ints, block_starts: Ints) -> Floats:
    """Return values that keep an order exactly, and are as near as may be to `values` by weighted least squares.

    Args:
        values: One flat array.
        weights: A positive weight for each value.
        pairs: A row of (better, worse) for each constraint, as places in `values`.
        block_starts: The first row of each run of `pairs` that shares no value with another run, and then their count.

    """
    upper = values.copy()
    lower = values.copy()
    if not _find_envelopes(upper, lower, pairs, block_starts):
        return upper
    scratch = _Scratch(
        means=values.copy(),
        surpluses=np.zeros(len(values)),
        reached_by=np.zeros(len(values), np.int64),
        members=np.empty(len(values), np.int64),
        flows=np.zeros(len(pairs)),
        open_pairs=np.empty(len(pairs), np.int64),
        waiting_groups=np.empty((len(values), 2), np.int64),
    )
    pooled = values.copy()
    _pool_blocks(pooled, weights, upper, lower, pairs, block_starts, scratch)
    # Rounding may leave two means out of order. Each envelope keeps the order to the last bit, and so does their mean.
    upper = pooled.copy()
    _find_envelopes(upper, pooled, pairs, block_starts)
    return (upper + pooled) / 2


@kernel
def _pool_blocks(
    values: Floats, weights: Floats, upper: Floats, lower: Floats, pairs: Ints, block_starts: Ints, scratch: _Scratch
) -> None:
    """Split each block's groups until none can be split, and replace each value by the mean of its group.

    The result lies between the envelopes `lower` and `upper`, so a pair whose two ranges are in order is left out.
    """
    waiting = scratch.waiting_groups
    for block in range(len(block_starts) - 1):
        open_count = 0
        for pair in range(block_starts[block], block_starts[block + 1]):
            scratch.open_pairs[open_count] = pair
            open_count += upper[pairs[pair, 0]] > lower[pairs[pair, 1]]
        waiting[0, 0] = 0
        waiting[0, 1] = open_count
        waiting_count = int(open_count > 0)
        while waiting_count:
            waiting_count -= 1
            start = waiting[waiting_count, 0]
            group_pairs = scratch.open_pairs[start : waiting[waiting_count, 1]]
            members = scratch.members[: _list_members(pairs, group_pairs, scratch)]
            rounding = _centre_group(values, weights, members, scratch)
            if 0 < _route_surpluses(pairs, group_pairs, members, rounding, scratch) < len(members):
                for is_above in (False, True):
                    part_size = _move_part_to_front(pairs, group_pairs, scratch.reached_by, is_above)
                    waiting[waiting_count, 0] = start
                    waiting[waiting_count, 1] = start + part_size
                    waiting_count += part_size > 0  # a value that is in no pair stays as it is
                    start += part_size
                    group_pairs = group_pairs[part_size:]
            else:
                for place in members:
                    values[place] = scratch.means[place]


@inlined
def _list_members(pairs: Ints, group_pairs: Ints, scratch: _Scratch) -> int:
    """Put each place that some pairs have into `scratch.members` once, and return how many there are."""
    count = 0
    for pair in group_pairs:
        for place in (pairs[pair, 0], pairs[pair, 1]):
            if scratch.reached_by[place] != _LISTED:
                scratch.reached_by[place] = _LISTED
                scratch.members[count] = place
                count += 1
    return count


@inlined
def _centre_group(values: Floats, weights: Floats, members: Ints, scratch: _Scratch) -> float:
    """Measure a group's surpluses from its own mean. Return the largest surplus that is only a rounding error."""
    total_weight = 0.0
    weighted_sum = 0.0
    weighted_size = 0.0
    for place in members:
        total_weight += weights[place]
        weighted_sum += weights[place] * values[place]
        weighted_size += weights[place] * abs(values[place])
    mean = weighted_sum / total_weight
    for place in members:
        scratch.surpluses[place] += weights[place] * (scratch.means[place] - mean)
        scratch.means[place] = mean
    return _RELATIVE_ROUNDING * weighted_size


@inlined
def _move_part_to_front(pairs: Ints, group_pairs: Ints, reached_by: Ints, is_above: bool) -> int:
    """Put first the pairs whose two values are both above the mean, or both not, and return how many there are."""
    count = 0
    for position, pair in enumerate(group_pairs):
        is_better_above = reached_by[pairs[pair, 0]] != _UNREACHED
        is_worse_above = reached_by[pairs[pair, 1]] != _UNREACHED
        group_pairs[position] = group_pairs[count]
        group_pairs[count] = pair
        count += (is_better_above == is_above) & (is_worse_above == is_above)
    return count


@inlined
def _route_surpluses(pairs: Ints, group_pairs: Ints, members: Ints, rounding: float, scratch: _Scratch) -> int:
    """Find a group's maximum flow by augmenting paths, and return how many values the surpluses left can reach."""
    surpluses = scratch.surpluses
    reached_by = scratch.reached_by
    while True:
        for place in members:
            reached_by[place] = _SOURCE if surpluses[place] > rounding else _UNREACHED
        _search_paths(pairs, group_pairs, scratch.flows, reached_by)
        reached_count = 0
        has_moved = False
        for place in members:
            if reached_by[place] != _UNREACHED:
                reached_count += 1
                if surpluses[place] < 0:
                    has_moved |= _fill_deficit(surpluses, scratch.flows, reached_by, pairs, place) > 0
        if not has_moved:
            return reached_count


@inlined
def _search_paths(pairs: Ints, group_pairs: Ints, flows: Floats, reached_by: Ints) -> None:
    """Mark the pair by which a surplus can reach each value: towards the worse, or back against an earlier flow."""
    has_grown = True
    while has_grown:
        has_grown = False
        for pair in group_pairs:
            is_better_reached = reached_by[pairs[pair, 0]] != _UNREACHED
            is_worse_reached = reached_by[pairs[pair, 1]] != _UNREACHED
            if (is_better_reached != is_worse_reached) & (is_better_reached | (flows[pair] > 0)):
                reached_by[pairs[pair, int(is_better_reached)]] = pair
                has_grown = True


@inlined
def _fill_deficit(surpluses: Floats, flows: Floats, reached_by: Ints, pairs: Ints, sink: int) -> float:
    """Send all that can go along the marked path to a value that is below its mean, and return that amount."""
    amount: float = -surpluses[sink]
    source = sink
    while reached_by[source] != _SOURCE:
        pair = reached_by[source]
        if source == pairs[pair, 0]:
            amount = min(amount, flows[pair])
        source = pairs[pair, 0] + pairs[pair, 1] - source  # the pair's other end
    amount = min(amount, surpluses[source])
    surpluses[source] -= amount
    surpluses[sink] += amount

    place = sink
    while place != source:
        pair = reached_by[place]
        flows[pair] += amount if place == pairs[pair, 1] else -amount
        place = pairs[pair, 0] + pairs[pair, 1] - place
    return amount


@kernel
def _find_envelopes(upper: Floats, lower: Floats, pairs: Ints, block_starts: Ints) -> bool:
    """Raise each of `upper` to the highest of its betters, and bring each of `lower` to the lowest of its worses.

    Return whether any was out of order.
    """
    was_disordered = False
    for block in range(len(block_starts) - 1):
        has_changed = True
        while has_changed:
            has_changed = False
            for pair in range(block_starts[block], block_starts[block + 1]):
                better = pairs[pair, 0]
                worse = pairs[pair, 1]
                has_changed |= (upper[worse] < upper[better]) | (lower[worse] < lower[better])
                upper[worse] = max(upper[worse], upper[better])
                lower[better] = min(lower[worse], lower[better])
            was_disordered |= has_changed
    return was_disordered
