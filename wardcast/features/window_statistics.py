"""Statistics of each variable's history, as it could be known at the end of each slice.

A slice gives a variable one value: where the patient stood at its latest reading. That is what a nurse who charts once
an hour writes down, so a monitor that sends a reading every minute gives the same history. Only a monitor sends three
readings within `SMOOTHING_WINDOW`, and then the value is their median, which one artefact cannot move.
"""

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, kernel
from wardcast.features.layout import Layout
from wardcast.features.slice_runs import SliceRun
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import MINUTE

STATISTICS = ("last", "new", "since", "change", "latest", "count", "mean", "max", "min", "trend")
_LAST, _NEW, _SINCE, _CHANGE, _LATEST, _COUNT, _MEAN, _MAX, _MIN, _TREND = range(len(STATISTICS))
_SLICE, _SEEN, _VALUE, _TIME = range(4)
"""A row: the slice in which a fact was effective, the first that sees it, its value and its effective time."""
_VALUES, _AGES, _TIMES, _READINGS = range(4)
"""The rows of the scratch array."""

SMOOTHING_WINDOW = 5 * MINUTE
"""Readings up to this long before a slice's latest one are smoothed together with it."""
_FEWEST_TO_SMOOTH = 3
"""Of two readings, nothing says which is the artefact."""


def compute_window_statistics(layout: Layout, run: SliceRun, wanted: Ints) -> Floats:
    """Return a row for each slice of a run, and a column for each `wanted` (variable, statistic, window).

    A value belongs to the slice in which it was effective, and is seen from the slice in which it became known.

    How early in an unfinished slice a reading comes is only a habit of charting, so three rules hold there:

    - A variable with no news keeps its history as of the slice before.
    - So does the count of a variable that was measured in the slice before too.
    - In a mean, the slice before counts by the share of a step that lies between the two readings.
    """
    facts, start, numbers = run.facts, run.start, run.slice_numbers
    unfinished = run.as_of is not None and run.as_of < start + numbers[-1] * layout.step
    rows = np.empty((len(facts), 4))
    bounds = np.zeros(len(layout.ignores_lookback) + 2, np.int64)
    _arrange(facts, layout.ignores_lookback, start - layout.spec.episode.lookback, start, layout.step, rows, bounds)
    _sort(rows, bounds)
    out = np.empty((len(numbers), len(wanted)))
    scratch = np.empty((4, len(facts) + 1))
    _summarise(rows, bounds, layout.uses_median, wanted, numbers.start, layout.step, unfinished, out, scratch)
    return out


@kernel
def _arrange(facts: Floats, lasts: Mask, since: int, start: int, step: int, rows: Floats, bounds: Ints) -> None:
    """Fill `rows` with the facts that count, so that variable v has those from `bounds[v]` to `bounds[v + 1]`."""
    for i in range(len(facts)):
        variable = int(facts[i, VARIABLE])
        bounds[variable + 2] += lasts[variable] or facts[i, EFFECTIVE] >= since
    for variable in range(len(lasts)):
        bounds[variable + 2] += bounds[variable + 1]
    for i in range(len(facts)):
        variable = int(facts[i, VARIABLE])
        if lasts[variable] or facts[i, EFFECTIVE] >= since:
            row = bounds[variable + 1]
            bounds[variable + 1] += 1
            rows[row, _SLICE] = np.ceil((facts[i, EFFECTIVE] - start) / step)
            rows[row, _SEEN] = max(np.ceil((facts[i, KNOWN] - start) / step), 0.0)
            rows[row, _VALUE], rows[row, _TIME] = facts[i, VALUE], facts[i, EFFECTIVE]


@kernel
def _sort(rows: Floats, bounds: Ints) -> None:
    """Order each variable's rows by time, and then by value.

    Shell's sort passes over rows that are nearly in order already, and compiles in a tenth of the time of numba's own.
    """
    for variable in range(len(bounds) - 2):
        low, high, gap = bounds[variable], bounds[variable + 1], 1
        while 9 * gap < high - low:
            gap = 3 * gap + 1
        while gap:
            for i in range(low + gap, high):
                for later in range(i, low + gap - 1, -gap):
                    step = rows[later, _TIME] - rows[later - gap, _TIME]
                    if step > 0 or (step == 0 and rows[later, _VALUE] >= rows[later - gap, _VALUE]):
                        break
                    for cell in range(4):
                        rows[later, cell], rows[later - gap, cell] = rows[later - gap, cell], rows[later, cell]
            gap //= 3


@kernel
def _median(values: Floats, count: int) -> float:
    """Return the median of the first `count` values, which it reorders (Hoare's selection)."""
    middle, low, high = count // 2, 0, count - 1
    while low < high:
        pivot, left, right = values[middle], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < middle:
            low = left
        if middle < left:
            high = right
    below = values[middle] if count % 2 else -np.inf
    for i in range(middle):
        below = max(below, values[i])
    return float(below + values[middle]) / 2


@kernel
def _settled_value(rows: Floats, low: int, newest: int, number: int, readings: Floats) -> float:
    """Return a variable's value at the reading in row `newest`, by the rows from `low` that slice `number` sees.

    The readings that are smoothed may lie in the slice before, or the first of each hour would go unchecked.
    """
    count = simultaneous = instants = 0
    instant = np.inf
    for row in range(newest, low - 1, -1):
        if rows[row, _TIME] < rows[newest, _TIME] - SMOOTHING_WINDOW:
            break
        if rows[row, _SEEN] <= number:
            instants += rows[row, _TIME] < instant
            instant = rows[row, _TIME]
            simultaneous += instants == 1
            readings[count] = rows[row, _VALUE]
            count += 1
    if instants < _FEWEST_TO_SMOOTH:
        count = simultaneous
    return _median(readings, count)


@kernel
def _walk_back(
    rows: Floats, low: int, top: int, number: int, window: int, by_median: bool, scratch: Floats
) -> tuple[int, bool]:
    """Put the value, age in slices and time of each slice that slice `number` sees in `scratch`, newest first.

    It reads one variable's rows, from `low` to `top`, through the `window` and until two slices have given a value.
    Return how many did, and whether the newest has news that became known in slice `number`.
    """
    found, is_new, end = 0, False, top
    while end > low and (found < 2 or number - rows[end - 1, _SLICE] <= window):
        begin, newest = end, -1
        while begin > low and rows[begin - 1, _SLICE] == rows[end - 1, _SLICE]:
            begin -= 1
            if rows[begin, _SEEN] <= number:
                newest = max(newest, begin)
                is_new = is_new or (not found and rows[begin, _SEEN] == number)
        if newest >= 0:
            if by_median and newest > low and rows[newest, _TIME] - rows[newest - 1, _TIME] <= SMOOTHING_WINDOW:
                scratch[_VALUES, found] = _settled_value(rows, low, newest, number, scratch[_READINGS])
            else:
                scratch[_VALUES, found] = rows[newest, _VALUE]
            scratch[_AGES, found] = number - rows[newest, _SLICE]
            scratch[_TIMES, found] = rows[newest, _TIME]
            found += 1
        end = begin
    return found, is_new


@kernel
def _summarise(
    rows: Floats,
    bounds: Ints,
    by_median: Mask,
    wanted: Ints,
    first: int,
    step: int,
    unfinished: bool,
    out: Floats,
    scratch: Floats,
) -> None:
    """`wanted` comes sorted by variable."""
    values, ages, times = scratch[_VALUES], scratch[_AGES], scratch[_TIMES]
    low_column = 0
    while low_column < len(wanted):
        variable, high_column, longest = wanted[low_column, 0], low_column, 0
        while high_column < len(wanted) and wanted[high_column, 0] == variable:
            longest = max(longest, wanted[high_column, 2])
            high_column += 1
        low = top = bounds[variable]
        for row in range(len(out)):
            number = first + row
            while top < bounds[variable + 1] and rows[top, _SLICE] <= number:
                top += 1
            found, is_new = _walk_back(rows, low, top, number, longest, by_median[variable], scratch)

            is_open = unfinished and row + 1 == len(out)
            is_routine = is_open and found > 1 and ages[0] == 0 and ages[1] == 1
            overlap = max(0.0, 1 - (times[0] - times[1]) / step) if is_routine else 0.0
            if is_open and found and ages[0] > 0:
                for i in range(found):
                    ages[i] -= 1

            for column in range(low_column, high_column):
                statistic, window = wanted[column, 1], wanted[column, 2]
                count, total, highest, lowest = 0, 0.0, -np.inf, np.inf
                while count < found and ages[count] < window:
                    total += values[count]
                    highest, lowest = max(highest, values[count]), min(lowest, values[count])
                    count += 1
                has_just_left = count < found and ages[count] == window
                if statistic == _COUNT:
                    out[row, column] = count - 1 + has_just_left if is_routine else count
                elif found and (statistic == _LAST or (statistic == _NEW and is_new)):
                    out[row, column] = values[0]
                elif found and statistic == _SINCE:
                    out[row, column] = ages[0]
                elif found > 1 and statistic == _CHANGE:
                    out[row, column] = values[0] - values[1]
                elif found and statistic == _LATEST:
                    out[row, column] = times[0]
                elif count and statistic == _MAX:
                    out[row, column] = highest
                elif count and statistic == _MIN:
                    out[row, column] = lowest
                elif count and statistic in (_MEAN, _TREND):
                    weight = float(count)
                    if overlap:
                        total += overlap * ((values[count] if has_just_left else 0.0) - values[1])
                        weight += overlap * (has_just_left - 1)
                    out[row, column] = total / weight if statistic == _MEAN else values[0] - total / weight
                else:
                    out[row, column] = np.nan
        low_column = high_column
