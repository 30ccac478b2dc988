"""Statistics of each variable's history, as it could be known at the end of each slice."""

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, kernel
from wardcast.model.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.model.layout import Layout
from wardcast.model.runs import Run

STATISTICS = ("last", "new", "since", "change", "latest", "count", "mean", "max", "min", "trend")
_LAST, _NEW, _SINCE, _CHANGE, _LATEST, _COUNT, _MEAN, _MAX, _MIN, _TREND = range(len(STATISTICS))
_SLICE, _SEEN, _VALUE, _TIME = range(4)
"""A row: the slice in which a fact was effective, the first that sees it, its value and its effective time."""


def summarise(layout: Layout, run: Run, wanted: Ints) -> Floats:
    """Return a row for each slice of a run, and a column for each `wanted` (variable, statistic, window).

    A value belongs to the slice in which it was effective, and is seen from the slice in which it
    became known. Each slice reduces a variable to one value, so sending it more often changes nothing.

    In an unfinished slice, a variable with no news keeps its history as of the slice before: that
    it was not measured is evidence only once the slice has closed.
    """
    facts, start, numbers = run.facts, run.start, run.numbers
    unfinished = run.as_of is not None and run.as_of < start + numbers[-1] * layout.step
    rows, bounds = np.empty((len(facts), 4)), np.zeros(len(layout.lasts) + 2, np.int64)
    _arrange(facts, layout.lasts, start - layout.spec.episode.lookback, start, layout.step, rows, bounds)
    _sort(rows, bounds, layout.by_median)
    out, scratch = np.empty((len(numbers), len(wanted))), np.empty((2, len(facts) + 1))
    _summarise(rows, bounds, layout.by_median, wanted, numbers.start, unfinished, out, scratch)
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
def _sort(rows: Floats, bounds: Ints, by_median: Mask) -> None:
    """Order each variable's rows by slice for a median, or else by time, and then by value.

    Shell's sort passes over rows that are nearly in order already, and compiles in a tenth of the time of numba's own.
    """
    for variable in range(len(by_median)):
        low, high, key, gap = bounds[variable], bounds[variable + 1], _SLICE if by_median[variable] else _TIME, 1
        while 9 * gap < high - low:
            gap = 3 * gap + 1
        while gap:
            for i in range(low + gap, high):
                for later in range(i, low + gap - 1, -gap):
                    step = rows[later, key] - rows[later - gap, key]
                    if step > 0 or (step == 0 and rows[later, _VALUE] >= rows[later - gap, _VALUE]):
                        break
                    for cell in range(4):
                        rows[later, cell], rows[later - gap, cell] = rows[later - gap, cell], rows[later, cell]
            gap //= 3


@kernel
def _summarise(
    rows: Floats,
    bounds: Ints,
    by_median: Mask,
    wanted: Ints,
    first: int,
    unfinished: bool,
    out: Floats,
    scratch: Floats,
) -> None:
    """`wanted` comes sorted by variable."""
    effective, known = rows[:, _SLICE], rows[:, _SEEN]
    values, ages = scratch[0], scratch[1]
    low_column = 0
    while low_column < len(wanted):
        variable, high_column, window = wanted[low_column, 0], low_column, 0
        while high_column < len(wanted) and wanted[high_column, 0] == variable:
            window = max(window, wanted[high_column, 2])
            high_column += 1
        low = top = bounds[variable]
        for row in range(len(out)):
            number = first + row
            while top < bounds[variable + 1] and effective[top] <= number:
                top += 1

            # Walk back a slice at a time, through the window and until two slices have given a value.
            found, latest, is_new, end = 0, np.nan, False, top
            while end > low and (found < 2 or number - effective[end - 1] <= window):
                begin, seen = end, 0
                while begin > low and effective[begin - 1] == effective[end - 1]:
                    begin -= 1
                    if known[begin] <= number:
                        seen += 1
                        if not found:
                            is_new = is_new or known[begin] == number
                            if seen == 1 or rows[begin, _TIME] > latest:
                                latest = rows[begin, _TIME]
                if seen:
                    lower, upper = ((seen - 1) // 2, seen // 2) if by_median[variable] else (seen - 1, seen - 1)
                    total, place = 0.0, 0
                    for i in range(begin, end):
                        if known[i] <= number:
                            total += rows[i, _VALUE] * (int(place == lower) + int(place == upper))
                            place += 1
                    values[found], ages[found] = total / 2, number - effective[begin]
                    found += 1
                end = begin
            if unfinished and row + 1 == len(out) and found and ages[0] > 0:
                for i in range(found):
                    ages[i] -= 1

            for column in range(low_column, high_column):
                statistic, n, total, highest, lowest = wanted[column, 1], 0, 0.0, -np.inf, np.inf
                while n < found and ages[n] < wanted[column, 2]:
                    total, highest, lowest = total + values[n], max(highest, values[n]), min(lowest, values[n])
                    n += 1
                if statistic == _COUNT:
                    out[row, column] = n
                elif found and (statistic == _LAST or (statistic == _NEW and is_new)):
                    out[row, column] = values[0]
                elif found and statistic == _SINCE:
                    out[row, column] = ages[0]
                elif found > 1 and statistic == _CHANGE:
                    out[row, column] = values[0] - values[1]
                elif statistic == _LATEST:
                    out[row, column] = latest
                elif n and statistic == _MEAN:
                    out[row, column] = total / n
                elif n and statistic == _MAX:
                    out[row, column] = highest
                elif n and statistic == _MIN:
                    out[row, column] = lowest
                elif n and statistic == _TREND:
                    out[row, column] = values[0] - total / n
                else:
                    out[row, column] = np.nan
        low_column = high_column
