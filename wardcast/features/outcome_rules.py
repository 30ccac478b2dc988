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

from wardcast.arrays import Floats, Ints, Mask, compiled
from wardcast.features.layout import Layout
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments
from wardcast.records.facts import DATED, EFFECTIVE, KNOWN, VARIABLE
from wardcast.records.times import ALWAYS, NEVER
from wardcast.spec.outcome_schema import OutcomeRuleSpec
from wardcast.spec.scores import has_readings

_TOLERANCE = 1e-7
"""Allows for rounding, so that 1.3 - 1.0 is a rise of 0.3, and so is the same after a change of unit."""


class SettledOnsets(NamedTuple):
    """The times up to `until` at which each outcome's rule was met, so that the facts behind them can be dropped."""

    until: int
    times: Mapping[str, Floats]  # by outcome


NOTHING_SETTLED = SettledOnsets(ALWAYS, {})


def find_rule_onsets(
    layout: Layout, facts: Floats, now: int, settled: SettledOnsets = NOTHING_SETTLED
) -> dict[str, Floats]:
    """Return, for each outcome that has a rule, the times at which it is met: the settled ones, and then the later."""
    rules = {name: outcome.rule for name, outcome in layout.spec.outcomes.items() if outcome.rule}
    if not rules:
        return {}
    lookbacks = layout.rule_lookbacks.take(facts[:, VARIABLE].astype(np.intp))
    facts = facts.compress(facts[:, EFFECTIVE] + lookbacks >= settled.until, axis=0)
    onsets = {}
    for name, rule in rules.items():
        times = find_times_rule_met(layout, rule, facts, now)
        onsets[name] = np.concatenate([settled.times.get(name, times[:0]), times[times > settled.until]])
    return onsets


def find_times_rule_met(layout: Layout, rule: OutcomeRuleSpec, facts: Floats, now: int) -> Floats:
    """Return the effective times, in order, at which the facts known by `now` meet a rule."""
    known_facts = facts.compress(facts[:, KNOWN] <= now, axis=0)
    known_facts[:, KNOWN] = known_facts[:, EFFECTIVE]  # a label is hindsight, so a result counts from when it was true
    return _RuleMatcher(layout, PatientScores(layout, known_facts)).find_times(rule)


class _RuleMatcher(NamedTuple):
    """Finds when one patient meets rules."""

    layout: Layout
    scores: PatientScores

    def find_times(self, rule: OutcomeRuleSpec) -> Floats:
        """Return the times, in order, at which a rule is met, and any rule under its `with` is met nearby."""
        times = self._find_times_alone(rule)
        return times[self._is_met_near(rule.near, times)] if rule.near and len(times) else times

    def _find_times_alone(self, rule: OutcomeRuleSpec) -> Floats:
        if name := rule.tested_name:
            values, times, _ = self.scores.find_readings(name)
            variable = self.layout.spec.variables.get(name)
            if variable and not variable.is_number:
                wanted_value = list(variable.categories).index(rule.state) if rule.state else DATED
                return times[np.flatnonzero(values == wanted_value)]
            return times[_test_numbers(rule, values, times, rule.within)] if len(times) else times

        times_by_part = [self.find_times(part) for part in rule.any + rule.all]
        if rule.any:
            return np.sort(np.concatenate(times_by_part))
        if not all(map(len, times_by_part)):
            return np.empty(0)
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
        if name and not has_readings(name, self.layout.spec.scores):
            times = _list_whole_steps(self.layout.step, window_starts - (rule.within or 0), window_ends)
            values = self.scores.evaluate(name, Moments(times, times))
        elif name and tests_change and not rule.within:
            values, times, _ = self.scores.find_readings(name)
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
    if within:
        # A change is measured from the lowest or highest of the strictly earlier readings in the window.
        window_starts = times.searchsorted(times - within)
        window_stops = times.searchsorted(times)
        is_unknown = np.isnan(values)
        lowest = _sliding_minimum(np.where(is_unknown, np.inf, values), window_starts, window_stops)
        highest = -_sliding_minimum(np.where(is_unknown, np.inf, -values), window_starts, window_stops)
        if rule.rise:
            passes &= values - lowest > rule.rise - _TOLERANCE
        if rule.fall:
            passes &= highest - values > rule.fall - _TOLERANCE
        if rule.times and rule.times >= 1:
            passes &= (lowest > 0) & (values - rule.times * lowest > -_TOLERANCE)
        elif rule.times:
            passes &= (highest > 0) & (values - rule.times * highest < _TOLERANCE)
    return passes


@compiled
def _sliding_minimum(values: Floats, starts: Ints, stops: Ints) -> Floats:
    """Return the least of `values[starts[i]:stops[i]]` for each i, or infinity where that is empty.

    The windows must only move forward. `queue[head:tail]` is a monotonic queue: the indices that may yet be a window's
    minimum, with rising values.
    """
    minima = np.full(len(values), np.inf)
    queue = np.empty(len(values), np.int64)
    head = tail = next_index = 0
    for i in range(len(values)):
        while next_index < stops[i]:
            while tail > head and values[queue[tail - 1]] >= values[next_index]:
                tail -= 1
            queue[tail] = next_index
            tail += 1
            next_index += 1
        while head < tail and queue[head] < starts[i]:
            head += 1
        if head < tail:
            minima[i] = values[queue[head]]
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
