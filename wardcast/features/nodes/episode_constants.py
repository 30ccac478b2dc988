"""The nodes that have one value for a whole episode: the patient's age, and the hours in another stay before it.

A *run* is consecutive slices (time steps) of one episode, and a *fact* is one timed value. Times are in ms.
"""

from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, kernel
from wardcast.features.layout import Layout
from wardcast.features.run_batch import RunBatch
from wardcast.features.slice_runs import SliceRun
from wardcast.features.stays import WatchedClock, find_marker_facts, find_stay_periods
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE, end_fact_name
from wardcast.records.times import DAY, HOUR, MASKED_AGE_YEARS, MAX_AGE_YEARS, NEVER, is_masked_birth_date

_ONE_DAY_IN_YEARS = 1 / 365


class _Extremes(NamedTuple):
    """For each run, the least and the greatest of some numbers. They are infinity and minus infinity if it has none."""

    lowest: Floats
    highest: Floats


def compute_ages(runs: RunBatch, birth_date_variable: int) -> Floats:
    """Return each run's patient's age in years at the episode's start. One that is masked as over 89 is 90.

    It is NaN if it is impossible, or if records disagree on the birth date, for they may be two people's.
    """
    birth_dates = _find_extremes(runs, birth_date_variable, VALUE, known_by=np.full(len(runs), NEVER))
    has_one_date = birth_dates.lowest == birth_dates.highest
    born = np.where(has_one_date, birth_dates.lowest, 0).astype(np.int64)
    years = count_years_between(born, runs.starts)
    # A birth date has no zone, so it may seem up to a day after the start.
    ages = np.where(has_one_date & (years > -_ONE_DAY_IN_YEARS), np.maximum(years, 0.0), np.nan)
    for run in (ages > MAX_AGE_YEARS).nonzero()[0].tolist():
        ages[run] = MASKED_AGE_YEARS if is_masked_birth_date(born.item(run), years.item(run)) else np.nan
    return ages


def count_years_between(born: Ints, then: Ints) -> Floats:
    """Return each age in years at an instant. It is a whole number on each birthday, whatever the leap years.

    >>> count_years_between(np.array([0]), np.array([365 * DAY])).tolist()
    [1.0]
    """
    birth_months = _count_months(born)
    # Counting from the first of the month turns 29 February into 1 March in other years.
    time_into_month = born // DAY * DAY - _find_month_starts(birth_months)
    whole_years = (_count_months(then - time_into_month) - birth_months) // 12
    last_birthday_months = birth_months + 12 * whole_years
    year_starts = _find_month_starts(last_birthday_months)
    year_lengths = _find_month_starts(last_birthday_months + 12) - year_starts
    years: Floats = whole_years + (then - time_into_month - year_starts) / year_lengths
    return years


def _count_months(instants: Ints) -> Ints:
    return instants.view("datetime64[ms]").astype("datetime64[M]").view(np.int64)


def _find_month_starts(months: Ints) -> Ints:
    return months.view("datetime64[M]").astype("datetime64[ms]").view(np.int64)


def compute_hours_before(layout: Layout, runs: RunBatch, stay_variable: str) -> Floats:
    """Return how many hours another stay, such as the hospital's, had run when each run's episode began, or NaN."""
    numbers = layout.variable_numbers
    # Until a stay of that kind has ended, all are running, and the latest counts.
    latest_starts = _find_extremes(runs, numbers[stay_variable], EFFECTIVE, known_by=runs.starts).highest
    hours = np.where(np.isinf(latest_starts), np.nan, (runs.starts - latest_starts) / HOUR)
    latest_ends = _find_extremes(runs, numbers[end_fact_name(stay_variable)], EFFECTIVE, known_by=runs.starts).highest
    for run in np.isfinite(latest_ends).nonzero()[0].tolist():
        hours[run] = _compute_hours_in_running_stay(layout, runs[run], stay_variable)
    return hours


def _compute_hours_in_running_stay(layout: Layout, run: SliceRun, stay_variable: str) -> float:
    markers = find_marker_facts(layout, run.facts, run.start)
    periods = find_stay_periods(layout, markers, stay_variable, WatchedClock(run.start))
    return min(((run.start - start) / HOUR for start, end in periods if end >= run.start), default=np.nan)


def _find_extremes(runs: RunBatch, variable: int, column: int, known_by: Ints) -> _Extremes:
    """Return the extremes of one column of a variable's facts, among those known by each run's time."""
    extremes = _Extremes(np.empty(len(runs)), np.empty(len(runs)))
    _fill_extremes(runs.facts, runs.first_facts, runs.stop_facts, variable, column, known_by, *extremes)
    return extremes


@kernel
def _fill_extremes(
    facts: Floats,
    first_facts: Ints,
    stop_facts: Ints,
    variable: int,
    column: int,
    known_by: Ints,
    lowest: Floats,
    highest: Floats,
) -> None:
    for run in range(len(first_facts)):
        lowest[run] = np.inf
        highest[run] = -np.inf
        for row in range(first_facts[run], stop_facts[run]):
            if facts[row, VARIABLE] == variable and facts[row, KNOWN] <= known_by[run]:
                lowest[run] = min(lowest[run], facts[row, column])
                highest[run] = max(highest[run], facts[row, column])
