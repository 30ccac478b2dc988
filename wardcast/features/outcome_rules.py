"""When an outcome's rule is met by a patient's facts."""

from collections.abc import Sequence

import numpy as np

from wardcast.arrays import Floats, Ints, compiled
from wardcast.features.layout import Layout
from wardcast.records.facts import DATED, EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.spec.schema import OutcomeRuleSpec

_SLACK = 1e-7
"""1.3 - 1.0 is a rise of 0.3, and so is the same after a change of unit."""


def find_times_rule_met(layout: Layout, rule: OutcomeRuleSpec, facts: Floats, now: int) -> Floats:
    """Return the effective times, in order, at which the facts known by `now` meet a rule."""
    if rule.variable:
        own = facts[(facts[:, VARIABLE] == layout.variable_numbers[rule.variable]) & (facts[:, KNOWN] <= now)]
        return _tested(layout, rule, rule.variable, own[own[:, EFFECTIVE].argsort()])
    parts = [find_times_rule_met(layout, part, facts, now) for part in rule.any + rule.all]
    if rule.any:
        return np.sort(np.concatenate(parts))
    if rule.at == "first":
        return _openings(parts, rule.within or 0, rule.ordered)
    return -_openings([-part[::-1] for part in reversed(parts)], rule.within or 0, rule.ordered)[::-1]


def _tested(layout: Layout, rule: OutcomeRuleSpec, name: str, facts: Floats) -> Floats:
    variable, values, times = layout.spec.variables[name], facts[:, VALUE], facts[:, EFFECTIVE]
    if not variable.is_number:
        wanted = list(variable.categories).index(rule.state) if rule.state else DATED
        return times[np.flatnonzero(values == wanted)]
    met = np.ones(len(facts), np.bool_)
    for limit, test, slack in (
        (rule.at_least, np.greater, -_SLACK),
        (rule.above, np.greater, _SLACK),
        (rule.at_most, np.less, _SLACK),
        (rule.below, np.less, -_SLACK),
    ):
        if limit is not None:
            met &= test(values, limit + slack)
    if rule.within:
        window = times.searchsorted(times - rule.within), times.searchsorted(times)
        lowest, highest = _lowest(values.copy(), *window), -_lowest(-values, *window)
        if rule.rise:
            met &= values - lowest > rule.rise - _SLACK
        if rule.fall:
            met &= highest - values > rule.fall - _SLACK
        if rule.times:
            baseline, sign = (lowest, 1) if rule.times >= 1 else (highest, -1)
            met &= (baseline > 0) & (sign * (values - rule.times * baseline) > -_SLACK)
    return times[met]


@compiled
def _lowest(values: Floats, starts: Ints, stops: Ints) -> Floats:
    """Return the least of each window's values, or infinity. Windows only move forward."""
    lowest, queue, head, tail, taken = np.full(len(values), np.inf), np.empty(len(values), np.int64), 0, 0, 0
    for i in range(len(values)):
        while taken < stops[i]:
            while tail > head and values[queue[tail - 1]] >= values[taken]:
                tail -= 1
            queue[tail], tail, taken = taken, tail + 1, taken + 1
        while head < tail and queue[head] < starts[i]:
            head += 1
        if head < tail:
            lowest[i] = values[queue[head]]
    return lowest


def _openings(parts: Sequence[Floats], within: int, ordered: bool) -> Floats:
    """Return each moment from which every part is met within the window."""
    opened = reached = parts[0] if ordered else np.sort(np.concatenate(parts))
    for part in parts:
        following = np.append(part, np.inf)[part.searchsorted(reached if ordered else opened)]
        reached = np.maximum(reached, following)
    return opened[np.flatnonzero(reached <= opened + within)]
