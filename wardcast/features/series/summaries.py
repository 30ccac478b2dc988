"""How a variable's dense readings become one value for each period, such as the median of each minute.

Periods are counted from 1970 UTC, and each includes its end, as a time step of the model does. Times are in ms.
"""

from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.spec.schema import ModelSpec
from wardcast.spec.variable_schema import SeriesSpec, SeriesSummary

_DECIMALS = 8
"""Rounding keeps a summary that equals a bin edge on the same side, however it was added up."""
_ADDING_FUNCTIONS = ("sum", "hourly")


class SeriesRule(NamedTuple):
    """How one variable is summarised."""

    period: int
    summary: SeriesSummary


def find_series_rules(spec: ModelSpec) -> dict[str, SeriesRule]:
    """Return the rule of each numeric measurement.

    Where the model file states no summary, it is the sum for an amount that a score adds up, such as steps or urine,
    and otherwise the median.
    """
    lookups = [lookup for score in spec.scores.values() for lookup in score.lookups]
    amounts = {lookup.name for lookup in lookups if lookup.function in _ADDING_FUNCTIONS}
    rules = {}
    for name, variable in spec.variables.items():
        if variable.is_measurement and variable.is_number:
            series = variable.series or SeriesSpec()
            rules[name] = SeriesRule(series.every, series.summary or ("sum" if name in amounts else "median"))
    return rules


def find_run_starts(*keys: Floats) -> Ints:
    """Return the first row of each run of rows whose keys are all equal. There must be at least one row."""
    differs = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(np.concatenate([[True], differs]))


def summarise_runs(values: Floats, starts: Ints, summary: SeriesSummary) -> Floats:
    """Return the summary of each run of values, given the row at which each starts.

    >>> summarise_runs(np.array([80.0, 250.0, 82.0, 90.0, 92.0]), np.array([0, 3]), "median").tolist()
    [82.0, 91.0]
    """
    sizes = np.concatenate((starts[1:], [len(values)])) - starts
    run_numbers = np.arange(len(starts)).repeat(sizes)
    ordered = values[np.lexsort((values, run_numbers))]  # so that even a sum does not depend on the order of arrival
    summaries: Floats
    match summary:
        case "median":
            summaries = (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2
        case "min":
            summaries = ordered[starts]
        case "max":
            summaries = ordered[starts + sizes - 1]
        case "sum":
            summaries = np.add.reduceat(ordered, starts)
        case "mean":
            summaries = np.add.reduceat(ordered, starts) / sizes
    return summaries.round(_DECIMALS)
