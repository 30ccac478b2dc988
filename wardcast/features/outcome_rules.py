"""Finds when a patient's facts meet an outcome's rule, such as "creatinine rises by 0.3 within 48 hours".

A model file may define an outcome by a rule in place of a diagnosis code. A rule tests one variable or score, or
combines other rules with `any`, `all` or `with`, as `docs/modelling/outcome-rules.md` describes. `episodes.py` takes
the first time that it is met as the onset.

`facts` has a row for each of the patient's values: its variable, the value, when it was true (*effective*) and when it
became *known*. Times are in ms.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask, compiled, jitable, kernel
from wardcast.features.layout import Layout
from wardcast.features.readings import copy_reading
from wardcast.features.scores.evaluation import find_series
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments, Readings
from wardcast.records.facts import DATED, EFFECTIVE, KNOWN, VARIABLE
from wardcast.records.times import ALWAYS, NEVER
from wardcast.spec.outcome_schema import OutcomeRuleSpec

_TOLERANCE = 1e-7
"""Allows for rounding, so that 1.3 - 1.0 is a rise of 0.3, and so is the same after a change of unit."""
_NO_TIMES = np.empty(0)


class SettledOnsets(NamedTuple):
    """The times up to `until` at which each outcome's rule was met, so that the facts behind them can be dropped."""

    until: int
    times: Mapping[str, Floats]  # by outcome


NOTHING_SETTLED = SettledOnsets(ALWAYS, {})


def find_rule_onsets(
    layout: Layout, facts: Floats, now: int, settled: SettledOnsets = NOTHING_SETTLED
) -> dict[str, Floats]:
    """Return, for each outcome that has a rule, the times at which it is met: the settled ones, and then the later."""
    if not layout.rules:
        return {}
    known_facts = np.empty(facts.shape)
    known_facts = known_facts[: _select_in_hindsight(facts, layout.rule_lookbacks, settled.until, now, known_facts)]
    series = find_series(layout.score_programs.compile(series=layout.rule_series), known_facts)
    matcher = _RuleMatcher(layout, known_facts, dict(zip(layout.rule_series, series, strict=True)))
    onsets = {}
    for name, rule in layout.rules.items():
        times = matcher.find_times(rule)
        settled_times = settled.times.get(name, _NO_TIMES)
        onsets[name] = np.concatenate([settled_times, times[times > settled.until]]) if len(times) else settled_times
    return onsets


@kernel
def _select_in_hindsight(facts: Floats, lookbacks: Floats, since: int, now: int, selected: Floats) -> int:
    """Copy the facts known by `now` that can bear on an onset from `since` on, and return how many there are.

    A label is hindsight, so each copy counts as known from when it was true.
    """
    count = 0
    for row in range(len(facts)):
        if facts[row, KNOWN] <= now and facts[row, EFFECTIVE] + lookbacks[int(facts[row, VARIABLE])] >= since:
            copy_reading(facts, row, selected, count)
            selected[count, KNOWN] = facts[row, EFFECTIVE]
            count += 1
    return count


class _RuleMatcher(NamedTuple):
    """Finds when one patient meets rules."""

    layout: Layout
    facts: Floats
    readings: Mapping[str, Readings]  # of each of the `Layout.rule_series`

    def find_times(self, rule: OutcomeRuleSpec) -> Floats:
        """Return the times, in order, at which a rule is met, and any rule under its `with` is met nearby."""
        times = self._find_times_alone(rule)
        return times[self._is_met_near(rule.near, times)] if rule.near and len(times) else times

    def _find_times_alone(self, rule: OutcomeRuleSpec) -> Floats:
        if name := rule.tested_name:
            values, times, _ = self.readings[name]
            if not len(times):
                return times
            variable = self.layout.spec.variables.get(name)
            if variable and not variable.is_number:
                wanted_value = list(variable.categories).index(rule.state) if rule.state else DATED
                return times[np.flatnonzero(values == wanted_value)]
            return times[_test_numbers(rule, values, times, rule.within)]

        times_by_part = [self.find_times(part) for part in rule.any + rule.all]
        if rule.any:
            return np.sort(np.concatenate(times_by_part)) if any(map(len, times_by_part)) else _NO_TIMES
        if not all(map(len, times_by_part)):
            return _NO_TIMES
        if rule.at == "first":
            return _find_window_starts(times_by_part, rule.within or 0, rule.ordered)
        # To date it by the last part to be met, run the same search backwards in time.
        mirrored = [-times[::-1] for times in reversed(times_by_part)]
        return -_find_window_starts(mirrored, rule.within or 0, rule.ordered)[::-1]

    def _is_met_near(self, rule: OutcomeRuleSpec, anchors: Floats) -> Mask:
        """Return, for each time in `anchors`, whether a rule is met from its `before` until its `after` around that."""
        name = rule.tested_name
        window_starts = anchors - rule.before
        window_ends = anchors + rule.after
        tests_change = bool(rule.rise or rule.fall or rule.times)
        if name and name not in self.readings:
            times = _list_whole_steps(self.layout.step, window_starts - (rule.within or 0), window_ends)
            values = PatientScores(self.layout, self.facts).evaluate(name, Moments(times, times))
        elif name and tests_change and not rule.within:
            values, times, _ = self.readings[name]
        else:
            return _has_time_between(self.find_times(rule), window_starts, window_ends)
        if rule.within or not tests_change:
            return _has_time_between(times[_test_numbers(rule, values, times, rule.within)], window_starts, window_ends)

        # A change with no window of its own is measured inside the anchor's, so each distinct one is searched apart.
        row_ranges = list(zip(times.searchsorted(window_starts), times.searchsorted(window_ends, "right"), strict=True))
        is_met = {
            (first, stop): _test_numbers(rule, values[first:stop], times[first:stop], NEVER).any()
            for first, stop in set(row_ranges)
        }
        return np.array([is_met[rows] for rows in row_ranges])


def _list_whole_steps(step: int, starts: Floats, ends: Floats) -> Floats:
    """Return, in order, the whole steps since the epoch, such as full hours, in any of some rising spans."""
    first_steps = np.ceil(starts / step)
    stop_steps = np.floor(ends / step) + 1
    first_steps[1:] = np.maximum(first_steps[1:], stop_steps[:-1])
    steps: Floats = np.concatenate([np.arange(*span) for span in zip(first_steps, stop_steps, strict=True)])
    return steps * step


def _has_time_between(times: Floats, starts: Floats, ends: Floats) -> Mask:
    return times.searchsorted(starts) < times.searchsorted(ends, "right")


def _test_numbers(rule: OutcomeRuleSpec, values: Floats, times: Floats, within: int | None) -> Mask:
    """Return whether each of a variable's values, which are in order of time, passes every test in a rule."""
    passes = np.ones(len(values), np.bool_)
    if rule.at_least is not None:
        passes &= values > rule.at_least - _TOLERANCE
    if rule.above is not None:
        passes &= values > rule.above + _TOLERANCE
    if rule.at_most is not None:
        passes &= values < rule.at_most + _TOLERANCE
    if rule.below is not None:
        passes &= values < rule.below - _TOLERANCE
    if within and (rule.rise or rule.fall or rule.times):
        _test_changes(values, times, within, rule.rise or 0.0, rule.fall or 0.0, rule.times or 0.0, passes)
    return passes


@compiled
def _test_changes(
    values: Floats, times: Floats, within: int, rise: float, fall: float, multiple: float, passes: Mask
) -> None:
    """Clear `passes` where a value fails a rule's `rise`, `fall` or `times`, each of which is 0 if it has none.

    A change is measured from the lowest or highest of the strictly earlier readings in the window.
    """
    lowest = _find_earlier_minima(values, 1.0, times, within)
    negated_highest = _find_earlier_minima(values, -1.0, times, within)
    for row in range(len(values)):
        value = values[row]
        highest = -negated_highest[row]
        if rise:
            passes[row] &= value - lowest[row] > rise - _TOLERANCE
        if fall:
            passes[row] &= highest - value > fall - _TOLERANCE
        if multiple >= 1:
            passes[row] &= lowest[row] > 0 and value - multiple * lowest[row] > -_TOLERANCE
        elif multiple:
            passes[row] &= highest > 0 and value - multiple * highest < _TOLERANCE


@jitable
def _find_earlier_minima(values: Floats, sign: float, times: Floats, within: int) -> Floats:
    """Return the least of `sign` times the known values in [time - within, time), for each time, or else infinity.

    `queue[head:tail]` is a monotonic queue: the rows that may yet be a window's minimum, with rising values.
    """
    minima = np.empty(len(values))
    queue = np.empty(len(values), np.int64)
    head = tail = next_row = 0
    for row in range(len(values)):
        while times[next_row] < times[row]:
            if not np.isnan(values[next_row]):
                while tail > head and sign * values[queue[tail - 1]] >= sign * values[next_row]:
                    tail -= 1
                queue[tail] = next_row
                tail += 1
            next_row += 1
        while head < tail and times[queue[head]] < times[row] - within:
            head += 1
        minima[row] = sign * values[queue[head]] if head < tail else np.inf
    return minima


def _find_window_starts(times_by_part: Sequence[Floats], within: int, ordered: bool) -> Floats:
    """Return each time at which one part of an `all` rule is met, and the rest follow `within` that many ms.

    If `ordered`, the parts must be met in the order given.
    """
    starts = times_by_part[0] if ordered else np.sort(np.concatenate(times_by_part))
    all_met_at = starts
    for times in times_by_part:
        search_from = all_met_at if ordered else starts
        next_met_at = np.append(times, np.inf)[times.searchsorted(search_from)]
        all_met_at = np.maximum(all_met_at, next_met_at)
    return starts[np.flatnonzero(all_met_at <= starts + within)]
