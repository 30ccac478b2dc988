"""Summarises the readings in a window of time, for the functions of a score's formula, such as `min(platelets, 24h)`.

A *reading* has a value, the time when that was true (*effective*) and the time when it became *known*. Every reading
counts here, since a score such as SOFA is defined by the worst value, and a sum needs them all. Times are in ms.
"""

from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, inlined, kernel
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE
from wardcast.records.times import HOUR
from wardcast.spec.formulas import WINDOW_FUNCTIONS

_LAST, _MIN, _MAX, _MEAN, _SUM, _COUNT, _HOURLY = range(len(WINDOW_FUNCTIONS))


class Readings(NamedTuple):
    """One variable's readings in order of effective time. Of simultaneous ones, the last is the one that stands."""

    values: Floats
    effective: Floats
    known: Floats


class Moments(NamedTuple):
    """The times at which a score is wanted, each with the time by which a reading must have been known to count."""

    times: Floats
    known_by: Floats


def summarise_window(readings: Readings, function: str, window: int, moments: Moments) -> Floats:
    """Return one of the `WINDOW_FUNCTIONS` of the readings in (time - window, time], for each moment.

    With no reading there, a count is 0 and any other function is NaN.
    """
    series = np.empty((len(readings.values), 4))
    series[:, VALUE] = readings.values
    series[:, EFFECTIVE] = readings.effective
    series[:, KNOWN] = readings.known
    results = np.empty(len(moments.times))
    _summarise_moments(series, WINDOW_FUNCTIONS.index(function), window, *moments, results)
    return results


@kernel
def _summarise_moments(
    series: Floats, function: int, window: int, times: Floats, known_by: Floats, results: Floats
) -> None:
    for moment in range(len(times)):
        results[moment] = summarise_at(series, function, window, times[moment], known_by[moment])


@inlined
def summarise_at(series: Floats, function: int, window: int, time: float, known_by: float) -> float:
    """Return what `summarise_window` does, at one moment. `series` has the columns of facts, and is in order."""
    count = 0
    result = np.nan
    for row in range(_count_until(series, time) - 1, -1, -1):
        if series[row, EFFECTIVE] <= time - window:
            break
        if series[row, KNOWN] > known_by:
            continue
        count += 1
        if function == _HOURLY:
            result = _compute_hourly_rate(series, row, known_by, window)
        elif count == 1:
            result = series[row, VALUE]
        elif function == _MIN:
            result = min(result, series[row, VALUE])
        elif function == _MAX:
            result = max(result, series[row, VALUE])
        else:
            result += series[row, VALUE]
        if function in (_LAST, _HOURLY):
            break
    if function == _COUNT:
        result = count
    elif function == _MEAN:
        result /= max(count, 1)
    return result


@inlined
def _count_until(series: Floats, time: float) -> int:
    """Return how many readings were effective by a time, by bisection."""
    low = 0
    high = len(series)
    while low < high:
        middle = (low + high) // 2
        if series[middle, EFFECTIVE] <= time:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _compute_hourly_rate(series: Floats, latest_row: int, known_by: float, window: int) -> float:
    """Return the amount an hour, such as of urine, over the fewest latest readings that cover a window.

    A reading is what has collected since the one before. So the result is NaN unless an earlier reading, at most two
    windows before the latest, shows when the collection began.
    """
    total = 0.0
    for row in range(latest_row, -1, -1):
        if series[row, KNOWN] <= known_by:
            covered = series[latest_row, EFFECTIVE] - series[row, EFFECTIVE]
            if covered >= window:
                return total * HOUR / covered if covered <= 2 * window else np.nan
            total += series[row, VALUE]
    return np.nan
