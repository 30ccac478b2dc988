"""Decides which of a patient's findings an outage of a feed leaves unknown.

A *finding* is the state of one node (a model feature) in one *slice* (a time step), and a *run* is consecutive slices
of one patient. A *requirement* is a set of variables, one of which must have a recent value for a risk to be given.

That a test was not ordered is evidence, and a dead feed must not pass for it. So the nodes that read a variable in an
outage are *withheld*: they are unobserved, and the risk is worked out from the rest. If that leaves a required input
or the patient's eligibility unknown, the slice is *blocked*, and gets no risk at all.

`outages.py` describes the kinds of outage, and `extraction.py` applies the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features.layout import Layout
from wardcast.features.outages import Outage, affected_span
from wardcast.features.slice_runs import SliceRun
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE
from wardcast.records.times import DAY, NEVER
from wardcast.spec.schema import NodeSpec

_SlicesByOutage = list[tuple[Outage, Mask]]
"""Outages, each with a mask over the slices of a run."""


class WithheldFindings(NamedTuple):
    """What the outages withhold from the slices of one run."""

    nodes: Mask  # slice x node: whether its finding is withheld
    required: Floats  # slice x requirement: the latest time at which a reliable value met it, or NaN
    blocked: Mask  # for each slice, whether an outage leaves a requirement unmet, or eligibility in doubt
    variables: tuple[str, ...]  # those that are unknown, wholly or in part, in the last slice
    blocking: tuple[Outage, ...]  # the outages that block the last slice


def find_withheld_findings(
    layout: Layout, run: SliceRun, values: Floats, required: Floats, outages: Sequence[Outage]
) -> WithheldFindings | None:
    """Return what the outages withhold from a run, or None if none can affect it.

    `values` (slice x node) and `required` (slice x requirement) are as the facts alone give them.
    """
    times = slice_times(layout, run)
    outages = [outage for outage in outages if _can_affect(layout, outage, run, times)]
    if not outages:
        return None

    is_withheld = np.zeros(values.shape, np.bool_)
    unknown_variables = set()
    unreliable: _SlicesByOutage = []
    for outage in outages:
        value_times = _find_last_value_times(layout, run, outage.variable, times)
        # Once a person has accepted an outage, the feed as it is counts as normal.
        applies = times < (outage.until if outage.accepted else NEVER)
        is_unreliable = applies & _is_last_value_unreliable(layout, outage, times, value_times)
        unreliable.append((outage, is_unreliable))
        for column, node in enumerate(layout.spec.nodes.values()):
            if outage.variable in node.variables:
                is_distorted = applies & _is_node_distorted(layout, outage, node, times, value_times, values[:, column])
                is_unknown = is_unreliable | is_distorted
                is_withheld[:, column] |= is_unknown
                if is_unknown[-1]:
                    unknown_variables.add(outage.variable)

    requirement_times, blocks = _recheck_requirements(layout, run, times, required, unreliable)
    is_blocked = np.zeros(len(times), np.bool_)
    for _, blocked_slices in blocks:
        is_blocked |= blocked_slices
    return WithheldFindings(
        nodes=is_withheld,
        required=requirement_times,
        blocked=is_blocked,
        variables=tuple(sorted(unknown_variables)),
        blocking=tuple(outage for outage, blocked_slices in blocks if blocked_slices[-1]),
    )


def slice_times(layout: Layout, run: SliceRun) -> Floats:
    """Return the time at which each slice of a run is read: its end or, for the current one, the run's `as_of`."""
    ends = [run.start + number * layout.step for number in run.closed]
    return np.array(ends if run.as_of is None else [*ends, run.as_of], np.float64)


def _can_affect(layout: Layout, outage: Outage, run: SliceRun, times: Floats) -> bool:
    """Return whether an outage is near enough in time to any slice of a run to matter."""
    if not len(times) or times[-1] < outage.since or run.start >= outage.until:
        return False
    _, affected_until = affected_span(layout, outage)
    # A shifted value stays a patient's last one for any length of time.
    return outage.kind == "shifted" or bool(times[0] <= affected_until)


def _find_last_value_times(layout: Layout, run: SliceRun, variable: str, times: Floats) -> Floats:
    """Return, for each time, when the variable's latest known value was effective, or minus infinity if it has none."""
    number = layout.variable_numbers[variable]
    facts = run.facts[run.facts[:, VARIABLE] == number]
    if not layout.ignores_lookback[number]:
        facts = facts[facts[:, EFFECTIVE] >= run.start - layout.spec.episode.lookback]
    facts = facts[facts[:, KNOWN].argsort()]
    latest_so_far = np.concatenate([[-np.inf], np.maximum.accumulate(facts[:, EFFECTIVE])])
    value_times: Floats = latest_so_far[facts[:, KNOWN].searchsorted(times, "right")]
    return value_times


def _is_during(outage: Outage, times: Floats, extension: int = 0) -> Mask:
    """Return whether each time falls in an outage, or in the `extension` ms after it."""
    return (times >= outage.since) & (times < outage.until + extension)


def _is_last_value_unreliable(layout: Layout, outage: Outage, times: Floats, value_times: Floats) -> Mask:
    """Return, for each slice, whether the patient's last value cannot be taken for their present one.

    While a feed is silent, a value is reliable until it is a day old, when a lost result has probably replaced it. That
    ranks patients better than dropping it at once. A model with long slices, or none, expects no repeat and keeps
    every value from before the outage: a tumour's grade does not age.
    """
    expects_repeats = layout.spec.step is not None and layout.spec.step <= DAY
    if outage.kind == "shifted":
        return (_is_during(outage, times) & expects_repeats) | _is_during(outage, value_times)
    if outage.kind == "silent":
        lacks_value = times - value_times > DAY if expects_repeats else np.isinf(value_times)
        return _is_during(outage, times) & lacks_value
    return np.zeros(len(times), np.bool_)


def _is_node_distorted(
    layout: Layout, outage: Outage, node: NodeSpec, times: Floats, value_times: Floats, node_values: Floats
) -> Mask:
    """Return, for each slice, whether a node misleads even though its variable's last value is reliable.

    `node.over` is the length of its window. A `change` node is the last value minus the one before, and a `since` node
    counts the slices since the last value.
    """
    if outage.kind == "shifted":
        # A window or a change may still hold a shifted value.
        reach = node.over or (layout.longest_window if node.change else 0)
        return _is_during(outage, times, reach) & (value_times >= outage.since)
    if node.count:
        # A count is too low until its window has left the outage behind.
        return _is_during(outage, times, node.over or 0)
    # An old value, or none, may mean a result that never came. A value from after the outage was detected shows
    # that this patient's results do arrive.
    may_lack_result = _is_during(outage, times, layout.longest_window) & (value_times < outage.raised)
    if node.kind == "since":
        return _is_during(outage, times) | may_lack_result
    has_no_value: Mask = np.isnan(node_values) | np.isinf(value_times)
    return may_lack_result & has_no_value


def _recheck_requirements(
    layout: Layout, run: SliceRun, times: Floats, required: Floats, unreliable: _SlicesByOutage
) -> tuple[Floats, _SlicesByOutage]:
    """Return `required` with only reliable values counted, and the slices that each outage blocks."""
    spec = layout.spec
    requirement_times = required.copy()
    eligibility_variables = {name for rule in spec.episode.eligible for name in spec.nodes[rule.node].variables}
    blocks = [(outage, slices) for outage, slices in unreliable if outage.variable in eligibility_variables]
    for column, requirement in enumerate(spec.requires):
        affecting = [(outage, slices) for outage, slices in unreliable if outage.variable in requirement.any_of]
        if not affecting:
            continue
        met_at = np.full(len(times), -np.inf)
        for variable in requirement.any_of:
            value_times = _find_last_value_times(layout, run, variable, times)
            for outage, is_unreliable in affecting:
                if outage.variable == variable:
                    value_times[is_unreliable] = -np.inf
            met_at = np.maximum(met_at, value_times)
        requirement_times[:, column] = np.where(np.isinf(met_at), np.nan, met_at)

        is_unmet = np.isinf(met_at) | (times - met_at > (requirement.within or np.inf))
        for outage, is_unreliable in affecting:
            is_feed_broken = _is_during(outage, times) & outage.is_fault
            blocks.append((outage, (is_unreliable | is_feed_broken) & is_unmet))
    return requirement_times, blocks
