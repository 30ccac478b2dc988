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
from wardcast.features.slice_runs import SliceRun
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import MINUTE

STATISTICS = ("last", "new", "since", "change", "latest", "count", "mean", "max", "min", "trend")
"""Each is a kind of node in `docs/reference/model-file.md`, except "latest": the last value's effective time."""
_LAST, _NEW, _SINCE, _CHANGE, _LATEST, _COUNT, _MEAN, _MAX, _MIN, _TREND = range(len(STATISTICS))

_EFFECTIVE_SLICE, _KNOWN_SLICE, _VALUE, _TIME = range(4)
"""The columns of `readings`: the slice that a fact belongs to, the first that sees it, its value and effective time."""
_REQUEST_VARIABLE, _REQUEST_STATISTIC, _REQUEST_WINDOW = range(3)
"""The columns of `requests`."""
_VALUES, _AGES, _TIMES, _MEDIAN_BUFFER = range(4)
"""The rows of `history`: a variable's value, age in slices and effective time in each slice, and scratch space."""

SMOOTHING_WINDOW = 5 * MINUTE
"""Readings up to this long before a slice's latest one are smoothed together with it."""
_FEWEST_TO_SMOOTH = 3
"""Of two readings, nothing says which is the artefact."""


def compute_window_statistics(layout: Layout, run: SliceRun, requests: Ints) -> Floats:
    """Return an array of slice x request for one run of slices, with NaN where a statistic has no value.

    `requests` has a row (variable's number, index in `STATISTICS`, window in slices) for each statistic that is wanted,
    and is sorted by variable. A value belongs to the slice in which it was effective, and is seen from the slice in
    which it became known.

    How early in an unfinished slice a reading comes is only a habit of charting, so three rules hold there:

    1. A variable with no new reading keeps its history as of the slice before.
    2. So does the count of a variable that was measured in the slice before too.
    3. In a mean, the slice before counts by the share of a step that lies between the two readings.
    """
    facts = run.facts
    numbers = run.slice_numbers
    step = layout.step
    is_last_unfinished = run.as_of is not None and run.as_of < run.start + numbers[-1] * step

    readings = np.empty((len(facts), 4))
    offsets = np.zeros(len(layout.ignores_lookback) + 2, np.int64)
    lookback_start = run.start - layout.spec.episode.lookback
    _group_by_variable(facts, layout.ignores_lookback, lookback_start, run.start, step, readings, offsets)
    _sort_by_time(readings, offsets)

    out = np.empty((len(numbers), len(requests)))
    history = np.empty((4, len(facts) + 1))
    _summarise(readings, offsets, layout.uses_median, requests, numbers.start, step, is_last_unfinished, out, history)
    return out


@kernel
def _group_by_variable(
    facts: Floats, ignores_lookback: Mask, lookback_start: int, start: int, step: int, readings: Floats, offsets: Ints
) -> None:
    """Fill `readings` with the facts that count, so that variable v has the rows from `offsets[v]` to `offsets[v + 1]`.

    This is a counting sort. While the rows are placed, `offsets[v + 1]` is the next free row of variable v.
    """
    for i in range(len(facts)):
        variable = int(facts[i, VARIABLE])
        offsets[variable + 2] += ignores_lookback[variable] or facts[i, EFFECTIVE] >= lookback_start
    for variable in range(len(ignores_lookback)):
        offsets[variable + 2] += offsets[variable + 1]
    for i in range(len(facts)):
        variable = int(facts[i, VARIABLE])
        if ignores_lookback[variable] or facts[i, EFFECTIVE] >= lookback_start:
            row = offsets[variable + 1]
            offsets[variable + 1] += 1
            readings[row, _EFFECTIVE_SLICE] = np.ceil((facts[i, EFFECTIVE] - start) / step)
            readings[row, _KNOWN_SLICE] = max(np.ceil((facts[i, KNOWN] - start) / step), 0.0)
            readings[row, _VALUE] = facts[i, VALUE]
            readings[row, _TIME] = facts[i, EFFECTIVE]


@kernel
def _sort_by_time(readings: Floats, offsets: Ints) -> None:
    """Order each variable's readings by time, and then by value, in place.

    Shell's sort passes over rows that are nearly in order already, and compiles in a tenth of the time of numba's own.
    """
    for variable in range(len(offsets) - 2):
        first_row = offsets[variable]
        stop_row = offsets[variable + 1]
        gap = 1
        while 9 * gap < stop_row - first_row:
            gap = 3 * gap + 1
        while gap:
            for row in range(first_row + gap, stop_row):
                for later in range(row, first_row + gap - 1, -gap):
                    earlier = later - gap
                    interval = readings[later, _TIME] - readings[earlier, _TIME]
                    if interval > 0 or (interval == 0 and readings[later, _VALUE] >= readings[earlier, _VALUE]):
                        break
                    for cell in range(4):
                        readings[later, cell], readings[earlier, cell] = readings[earlier, cell], readings[later, cell]
            gap //= 3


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
        if readings[row, _TIME] < readings[newest_row, _TIME] - SMOOTHING_WINDOW:
            break
        if readings[row, _KNOWN_SLICE] <= slice_number:
            distinct_times += readings[row, _TIME] < previous_time
            previous_time = readings[row, _TIME]
            simultaneous_count += distinct_times == 1
            buffer[count] = readings[row, _VALUE]
            count += 1
    if distinct_times < _FEWEST_TO_SMOOTH:
        count = simultaneous_count
    return _median(buffer, count)


@kernel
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
            time = readings[newest_row, _TIME]
            if uses_median and newest_row > first_row and time - readings[newest_row - 1, _TIME] <= SMOOTHING_WINDOW:
                value = _smooth(readings, first_row, newest_row, slice_number, history[_MEDIAN_BUFFER])
            else:
                value = readings[newest_row, _VALUE]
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
