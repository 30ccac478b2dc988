"""Statistics of each variable's history, such as its mean over six hours, as they could be known at each slice's end.

A *slice* is one time step of a patient's episode. A *fact* is one reading, with when it was true (*effective*) and when
it became *known*.

A slice gives a variable one value: its latest reading in that slice. That is what a nurse who charts once an hour
writes down, so a monitor that sends a reading every minute gives the same history. Only a monitor sends three readings
within `SMOOTHING_WINDOW`, and then the value is their median, which one artefact cannot move. Every statistic is taken
over those values, one to a slice.

This runs for every event, so the work is done in numba kernels. They allocate nothing, and write to arrays that
`compute_window_statistics` gives them.
"""

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, inlined, kernel
from wardcast.features.layout import Layout
from wardcast.features.readings import group_by_variable
from wardcast.features.run_batch import RunBatch
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import MINUTE

STATISTICS = ("last", "new", "since", "change", "latest", "count", "mean", "max", "min", "trend")
"""Each is a kind of node in `docs/reference/model-file.md`, except "latest": the last value's effective time."""
_LAST, _NEW, _SINCE, _CHANGE, _LATEST, _COUNT, _MEAN, _MAX, _MIN, _TREND = range(len(STATISTICS))

_EFFECTIVE_SLICE = VARIABLE
_KNOWN_SLICE = KNOWN
"""The columns of `readings` that are overwritten, with the slice that a fact belongs to and the first that sees it."""
_REQUEST_VARIABLE, _REQUEST_STATISTIC, _REQUEST_WINDOW = range(3)
"""The columns of `requests`."""
_VALUES, _AGES, _TIMES, _MEDIAN_BUFFER = range(4)
"""The rows of `history`: a variable's value, age in slices and effective time in each slice, and scratch space."""

SMOOTHING_WINDOW = 5 * MINUTE
"""Readings up to this long before a slice's latest one are smoothed together with it."""
_FEWEST_TO_SMOOTH = 3
"""Of two readings, nothing says which is the artefact."""


def compute_window_statistics(layout: Layout, runs: RunBatch, requests: Ints) -> Floats:
    """Return an array of slice x request for all the runs' slices, with NaN where a statistic has no value.

    `requests` has a row (variable's number, index in `STATISTICS`, window in slices) for each statistic that is wanted,
    and is sorted by variable. A value belongs to the slice in which it was effective, and is seen from the slice in
    which it became known.

    How early in an unfinished slice a reading comes is only a habit of charting, so three rules hold there:

    1. A variable with no new reading keeps its history as of the slice before.
    2. So does the count of a variable that was measured in the slice before too.
    3. In a mean, the slice before counts by the share of a step that lies between the two readings.
    """
    variables = requests[:, _REQUEST_VARIABLE]
    lookbacks = np.full(len(layout.episode_lookbacks), -np.inf)
    lookbacks[variables] = layout.episode_lookbacks[variables]
    out = np.empty((runs.row_offsets[-1], len(requests)))
    _summarise_runs(
        runs.facts,
        runs.first_facts,
        runs.stop_facts,
        runs.starts,
        runs.first_slices,
        runs.as_of,
        runs.row_offsets,
        lookbacks,
        layout.uses_median,
        requests,
        layout.step,
        np.empty((runs.most_facts, 4)),
        np.empty(len(lookbacks) + 2, np.int64),
        np.empty((4, runs.most_facts + 1)),
        out,
    )
    return out


@kernel
def _summarise_runs(
    facts: Floats,
    first_facts: Ints,
    stop_facts: Ints,
    starts: Ints,
    first_slices: Ints,
    as_of: Ints,
    row_offsets: Ints,
    lookbacks: Floats,
    uses_median: Mask,
    requests: Ints,
    step: int,
    readings: Floats,
    offsets: Ints,
    history: Floats,
    out: Floats,
) -> None:
    """Fill `out` for the columns of a `RunBatch`. `readings`, `offsets` and `history` are scratch space."""
    for run in range(len(starts)):
        start = starts[run]
        group_by_variable(facts[first_facts[run] : stop_facts[run]], lookbacks, float(start), readings, offsets)
        for row in range(offsets[len(lookbacks)]):
            readings[row, _EFFECTIVE_SLICE] = np.ceil((readings[row, EFFECTIVE] - start) / step)
            readings[row, _KNOWN_SLICE] = max(np.ceil((readings[row, KNOWN] - start) / step), 0.0)
        run_out = out[row_offsets[run] : row_offsets[run + 1]]
        is_last_unfinished = as_of[run] < start + (first_slices[run] + len(run_out) - 1) * step
        _summarise(
            readings, offsets, uses_median, requests, first_slices[run], step, is_last_unfinished, run_out, history
        )


@kernel
def _median(values: Floats, count: int) -> float:
    """Return the median of the first `count` values, which it reorders (Hoare's selection)."""
    middle = count // 2
    low = 0
    high = count - 1
    while low < high:
        pivot = values[middle]
        left = low
        right = high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < middle:
            low = left
        if middle < left:
            high = right
    # An even count has a second middle value: the greatest of those that are now before `middle`.
    lower_middle = values[middle] if count % 2 else -np.inf
    for i in range(middle):
        lower_middle = max(lower_middle, values[i])
    return float(lower_middle + values[middle]) / 2


@kernel
def _smooth(readings: Floats, first_row: int, newest_row: int, slice_number: int, buffer: Floats) -> float:
    """Return the median of the reading in `newest_row` and those just before it that the slice can see.

    If they were taken at too few different times, only those simultaneous with the newest count. The readings may lie
    in the slice before, or the first of each hour would go unchecked. `first_row` is the variable's first.
    """
    count = simultaneous_count = distinct_times = 0
    previous_time = np.inf
    for row in range(newest_row, first_row - 1, -1):
        if readings[row, EFFECTIVE] < readings[newest_row, EFFECTIVE] - SMOOTHING_WINDOW:
            break
        if readings[row, _KNOWN_SLICE] <= slice_number:
            distinct_times += readings[row, EFFECTIVE] < previous_time
            previous_time = readings[row, EFFECTIVE]
            simultaneous_count += distinct_times == 1
            buffer[count] = readings[row, VALUE]
            count += 1
    if distinct_times < _FEWEST_TO_SMOOTH:
        count = simultaneous_count
    return _median(buffer, count)


@inlined
def _collect_history(
    readings: Floats, first_row: int, stop_row: int, slice_number: int, window: int, uses_median: bool, history: Floats
) -> tuple[int, bool]:
    """Fill `history` with one variable's value in each slice up to `slice_number`, as that one sees them, newest first.

    It reads the variable's rows backwards from `stop_row`, through the `window` and until two slices have given a
    value. Return how many did, and whether the newest of them has a reading that became known in this very slice.
    """
    length = 0
    is_new = False
    while stop_row > first_row and (length < 2 or slice_number - readings[stop_row - 1, _EFFECTIVE_SLICE] <= window):
        # Step back over one slice's readings, to find the newest that was known in time.
        row = stop_row
        newest_row = -1
        while row > first_row and readings[row - 1, _EFFECTIVE_SLICE] == readings[stop_row - 1, _EFFECTIVE_SLICE]:
            row -= 1
            if readings[row, _KNOWN_SLICE] <= slice_number:
                newest_row = max(newest_row, row)
                is_new = is_new or (length == 0 and readings[row, _KNOWN_SLICE] == slice_number)
        if newest_row >= 0:
            time = readings[newest_row, EFFECTIVE]
            is_dense = newest_row > first_row and time - readings[newest_row - 1, EFFECTIVE] <= SMOOTHING_WINDOW
            if uses_median and is_dense:
                value = _smooth(readings, first_row, newest_row, slice_number, history[_MEDIAN_BUFFER])
            else:
                value = readings[newest_row, VALUE]
            history[_VALUES, length] = value
            history[_AGES, length] = slice_number - readings[newest_row, _EFFECTIVE_SLICE]
            history[_TIMES, length] = time
            length += 1
        stop_row = row
    return length, is_new


@kernel
def _summarise(
    readings: Floats,
    offsets: Ints,
    uses_median: Mask,
    requests: Ints,
    first_slice: int,
    step: int,
    is_last_unfinished: bool,
    out: Floats,
    history: Floats,
) -> None:
    """Fill `out` (slice x request). A variable's history is collected once a slice, for all the requests on it.

    The rules are those that `compute_window_statistics` numbers.
    """
    ages = history[_AGES]
    times = history[_TIMES]
    first_column = 0
    while first_column < len(requests):
        variable = requests[first_column, _REQUEST_VARIABLE]
        stop_column = first_column
        longest_window = 0
        while stop_column < len(requests) and requests[stop_column, _REQUEST_VARIABLE] == variable:
            longest_window = max(longest_window, requests[stop_column, _REQUEST_WINDOW])
            stop_column += 1

        first_row = stop_row = offsets[variable]
        for out_row in range(len(out)):
            slice_number = first_slice + out_row
            while stop_row < offsets[variable + 1] and readings[stop_row, _EFFECTIVE_SLICE] <= slice_number:
                stop_row += 1
            length, is_new = _collect_history(
                readings, first_row, stop_row, slice_number, longest_window, uses_median[variable], history
            )

            is_unfinished = is_last_unfinished and out_row + 1 == len(out)
            is_repeat = is_unfinished and length > 1 and ages[0] == 0 and ages[1] == 1  # for rule 2
            overlap = max(0.0, 1 - (times[0] - times[1]) / step) if is_repeat else 0.0  # for rule 3
            if is_unfinished and length and ages[0] > 0:  # rule 1
                for i in range(length):
                    ages[i] -= 1

            for column in range(first_column, stop_column):
                statistic = requests[column, _REQUEST_STATISTIC]
                window = requests[column, _REQUEST_WINDOW]
                out[out_row, column] = _compute_statistic(
                    statistic, window, history, length, is_new, is_repeat, overlap
                )
        first_column = stop_column


@inlined
def _compute_statistic(
    statistic: int, window: int, history: Floats, length: int, is_new: bool, is_repeat: bool, overlap: float
) -> float:
    """Return one statistic of the first `length` entries of `history`, or NaN if it has no value.

    `is_repeat` says that the slice is unfinished, and that both it and the one before have a reading. Then `overlap` is
    the share of a step by which the second reading came early. Otherwise it is 0.
    """
    count = 0
    total = 0.0
    highest = -np.inf
    lowest = np.inf
    while count < length and history[_AGES, count] < window:
        total += history[_VALUES, count]
        highest = max(highest, history[_VALUES, count])
        lowest = min(lowest, history[_VALUES, count])
        count += 1
    has_just_left = count < length and history[_AGES, count] == window  # a value that the slice before still counted

    result = np.nan
    if statistic == _COUNT:
        result = count - 1 + has_just_left if is_repeat else count
    elif length and (statistic == _LAST or (statistic == _NEW and is_new)):
        result = history[_VALUES, 0]
    elif length and statistic == _SINCE:
        result = history[_AGES, 0]
    elif length > 1 and statistic == _CHANGE:
        result = history[_VALUES, 0] - history[_VALUES, 1]
    elif length and statistic == _LATEST:
        result = history[_TIMES, 0]
    elif count and statistic == _MAX:
        result = highest
    elif count and statistic == _MIN:
        result = lowest
    elif count and statistic in (_MEAN, _TREND):
        weight = float(count)
        if overlap:  # move that much weight from the slice before to the one that has just left the window
            total += overlap * ((history[_VALUES, count] if has_just_left else 0.0) - history[_VALUES, 1])
            weight += overlap * (has_just_left - 1)
        result = total / weight if statistic == _MEAN else history[_VALUES, 0] - total / weight
    return result
