"""Isotonic regression under any partial order: the nearest values in which each "better" one is at most its "worse".

SciPy and scikit-learn solve only a single chain. Here the order may also be a valley, or a grid with several axes.

The method is recursive partitioning, which is exact however unequal the weights. A block begins as one *group*.
A value above its group's mean has a *surplus*, which may flow along the pairs to worse values that are below the mean.
If it can all flow away, the group is pooled at its mean. If not, whatever the rest can reach belongs above the mean,
and becomes a group of its own.
"""

import numpy as np

from wardcast.arrays import Floats, Ints, kernel

_RELATIVE_ROUNDING = 1e-13
"""A surplus below this share of its block's weighted values counts as none."""
_UNREACHED = -2
_SOURCE = -1


def fit_isotonic(values: Floats, weights: Floats, pairs: Ints, block_starts: Ints) -> Floats:
    """Return values that keep an order exactly, and are as near as may be to `values` by weighted least squares.

    Args:
        values: One flat array.
        weights: A positive weight for each value.
        pairs: A row of (better, worse) for each constraint, as places in `values`.
        block_starts: The first row of each run of `pairs` that shares no value with another run, and then their count.

    """
    pooled = _pool_by_partitioning(values, weights, pairs, block_starts)
    # Rounding may leave two means out of order. Each envelope keeps the order to the last bit, and so does their mean.
    upper = pooled.copy()
    lower = pooled.copy()
    _find_envelopes(upper, lower, pairs, block_starts)
    return (upper + lower) / 2


def _pool_by_partitioning(values: Floats, weights: Floats, pairs: Ints, block_starts: Ints) -> Floats:
    """Split the groups until none can be split, and return the mean of each value's group."""
    better, worse = pairs.T
    block_of_pair = np.repeat(np.arange(len(block_starts) - 1), np.diff(block_starts))
    is_disordered = np.bincount(block_of_pair, values[better] > values[worse]) > 0
    open_pairs = np.flatnonzero(is_disordered[block_of_pair])  # those within a group that may yet be split
    if not len(open_pairs):
        return values
    groups = np.arange(len(values))  # each is numbered by one of its values; at first, most are alone
    groups[pairs[open_pairs]] = better[block_starts[block_of_pair[open_pairs]], None]
    roundings = _RELATIVE_ROUNDING * np.bincount(groups, np.abs(weights * values))[groups].astype(np.float64)

    flows = np.zeros(len(pairs))  # from better to worse. They stay valid after a split, since none crosses it
    surpluses = np.zeros(len(values))
    means = values
    while True:
        previous_means = means
        shifts = np.bincount(groups, weights * (values - values[groups]))[groups] / np.bincount(groups, weights)[groups]
        means = values[groups] + shifts  # so a value that is alone stays exactly as it is
        surpluses += weights * (previous_means - means)
        reached_by = np.where(surpluses > roundings, _SOURCE, _UNREACHED)
        _route_surpluses(
            surpluses, roundings, flows, reached_by, pairs, open_pairs, np.searchsorted(open_pairs, block_starts)
        )
        is_above = reached_by != _UNREACHED
        above_counts = np.bincount(groups, is_above)
        is_split = ((above_counts > 0) & (above_counts < np.bincount(groups)))[groups]
        if not is_split.any():
            return means
        halves = 2 * groups + is_above
        numbers = np.empty(2 * len(values), np.int64)
        numbers[halves] = np.arange(len(values))
        groups = numbers[halves]
        is_within_group = groups[better[open_pairs]] == groups[worse[open_pairs]]
        open_pairs = open_pairs[is_within_group & is_split[better[open_pairs]]]


@kernel
def _route_surpluses(
    surpluses: Floats,
    roundings: Floats,
    flows: Floats,
    reached_by: Ints,
    pairs: Ints,
    open_pairs: Ints,
    block_starts: Ints,
) -> None:
    """Find each block's maximum flow, in place, by augmenting paths. `block_starts` are places in `open_pairs`.

    `reached_by` is left with the pair by which the surpluses that remain can reach each value.
    """
    for block in range(len(block_starts) - 1):
        block_pairs = open_pairs[block_starts[block] : block_starts[block + 1]]
        has_moved = True
        while has_moved:
            _search_paths(surpluses, roundings, flows, reached_by, pairs, block_pairs)
            has_moved = False
            for pair in block_pairs:
                for place in (pairs[pair, 0], pairs[pair, 1]):
                    if reached_by[place] == pair and surpluses[place] < 0:
                        has_moved |= _fill_deficit(surpluses, flows, reached_by, pairs, place) > 0


@kernel
def _search_paths(
    surpluses: Floats, roundings: Floats, flows: Floats, reached_by: Ints, pairs: Ints, block_pairs: Ints
) -> None:
    """Mark the pair by which a surplus can reach each value: towards the worse, or back against an earlier flow."""
    for pair in block_pairs:
        for place in (pairs[pair, 0], pairs[pair, 1]):
            reached_by[place] = _SOURCE if surpluses[place] > roundings[place] else _UNREACHED
    has_grown = True
    while has_grown:
        has_grown = False
        for pair in block_pairs:
            is_better_reached = reached_by[pairs[pair, 0]] != _UNREACHED
            is_worse_reached = reached_by[pairs[pair, 1]] != _UNREACHED
            if is_better_reached != is_worse_reached and (is_better_reached or flows[pair] > 0):
                reached_by[pairs[pair, 1 if is_better_reached else 0]] = pair
                has_grown = True


@kernel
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
def _find_envelopes(upper: Floats, lower: Floats, pairs: Ints, block_starts: Ints) -> None:
    """Raise each of `upper` to the highest of its betters, and bring each of `lower` to the lowest of its worses."""
    for block in range(len(block_starts) - 1):
        has_changed = True
        while has_changed:
            has_changed = False
            for pair in range(block_starts[block], block_starts[block + 1]):
                better = pairs[pair, 0]
                worse = pairs[pair, 1]
                if upper[worse] < upper[better] or lower[worse] < lower[better]:
                    upper[worse] = max(upper[worse], upper[better])
                    lower[better] = min(lower[worse], lower[better])
                    has_changed = True
