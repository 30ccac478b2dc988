"""Decides which of a patient's findings an outage of a feed leaves unknown.

A *finding* is the state of one node (a model feature) in one *slice* (a time step), and a *run* is consecutive slices
of one patient. A *requirement* is a set of variables, one of which must have a recent value for a risk to be given.

That a test was not ordered is evidence, and a dead feed must not pass for it. So the nodes that read a variable in an
outage are *withheld*: they are unobserved, and the risk is worked out from the rest. If that leaves a required input
or the patient's eligibility unknown, the slice is *blocked*, and gets no risk at all.

`outages.py` describes the kinds of outage, and `extraction.py` applies the result.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, kernel
from wardcast.features.layout import Layout
from wardcast.features.outages import Outage, affected_span
from wardcast.features.run_batch import RunBatch
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE
from wardcast.records.times import DAY, NEVER
from wardcast.spec.schema import NodeSpec

_SlicesByOutage = list[tuple[Outage, Mask]]
"""Outages, each with a mask over the slices of all the runs."""


class WithheldFindings(NamedTuple):
    """What the outages withhold from the slices of one run."""

    nodes: Mask  # slice x node: whether its finding is withheld
    required: Floats  # slice x requirement: the latest time at which a reliable value met it, or NaN
    blocked: Mask  # for each slice, whether an outage leaves a requirement unmet, or eligibility in doubt
    variables: tuple[str, ...]  # those that are unknown, wholly or in part, in the last slice
    blocking: tuple[Outage, ...]  # the outages that block the last slice


class WithheldSlices(NamedTuple):
    """What the outages withhold from the slices of many runs. The first three are as in `WithheldFindings`."""

    nodes: Mask
    required: Floats
    blocked: Mask
    by_run: list[WithheldFindings | None]  # None for a run that no outage can affect


def find_withheld_findings(
    layout: Layout, runs: RunBatch, values: Floats, required: Floats, outages: Sequence[Outage]
) -> WithheldSlices | None:
    """Return what the outages withhold from some runs, or None if none can affect any.

    `values` (slice x node) and `required` (slice x requirement) are as the facts alone give them.
    """
    times = runs.find_read_times(layout.step).astype(np.float64)
    affected = _find_affected_slices(layout, runs, times, outages)
    if not affected:
        return None

    is_withheld = np.zeros(values.shape, np.bool_)
    unknown: _SlicesByOutage = []
    unreliable: _SlicesByOutage = []
    for outage, is_affected in affected:
        value_times = _find_last_value_times(layout, runs, outage.variable, times)
        # Once a person has accepted an outage, the feed as it is counts as normal.
        applies = is_affected & (times < (outage.until if outage.accepted else NEVER))
        is_unreliable = applies & _is_last_value_unreliable(layout, outage, times, value_times)
        unreliable.append((outage, is_unreliable))
        has_unknown_node = np.zeros(len(times), np.bool_)
        for column, node in layout.nodes_by_variable.get(outage.variable, ()):
            is_distorted = applies & _is_node_distorted(layout, outage, node, times, value_times, values[:, column])
            is_unknown = is_unreliable | is_distorted
            is_withheld[:, column] |= is_unknown
            has_unknown_node |= is_unknown
        unknown.append((outage, has_unknown_node))

    requirement_times, blocks = _recheck_requirements(layout, runs, times, required, affected, unreliable)
    is_blocked = _join_masks(blocks, len(times))
    by_run: list[WithheldFindings | None] = [None] * len(runs)
    is_any_affected = _join_masks(affected, len(times))
    for run, (first_row, stop_row) in enumerate(pairwise(runs.row_offsets.tolist())):
        if first_row < stop_row and is_any_affected[first_row]:
            by_run[run] = WithheldFindings(
                nodes=is_withheld[first_row:stop_row],
                required=requirement_times[first_row:stop_row],
                blocked=is_blocked[first_row:stop_row],
                variables=tuple(sorted({outage.variable for outage, slices in unknown if slices[stop_row - 1]})),
                blocking=tuple([outage for outage, slices in blocks if slices[stop_row - 1]]),
            )
    return WithheldSlices(is_withheld, requirement_times, is_blocked, by_run)


def _join_masks(slices_by_outage: _SlicesByOutage, slice_count: int) -> Mask:
    """Return whether each slice is in the mask of any outage."""
    is_in_any = np.zeros(slice_count, np.bool_)
    for _, slices in slices_by_outage:
        is_in_any |= slices
    return is_in_any


def _find_affected_slices(layout: Layout, runs: RunBatch, times: Floats, outages: Sequence[Outage]) -> _SlicesByOutage:
    """Return each outage that is near enough in time to any slice of a run to matter, with all such runs' slices."""
    first_times = times[runs.row_offsets[:-1].repeat(runs.slice_counts)]
    last_times = times[runs.row_offsets[1:].repeat(runs.slice_counts) - 1]
    earliest_time = times.min(initial=np.inf)
    affected = []
    for outage in outages:
        # A shifted value stays a patient's last one for any length of time.
        affected_until = np.inf if outage.kind == "shifted" else affected_span(layout, outage)[1]
        if earliest_time <= affected_until:
            is_near = (last_times >= outage.since) & (first_times <= affected_until) & (runs.row_starts < outage.until)
            if is_near.any():
                affected.append((outage, is_near))
    return affected


def _find_last_value_times(layout: Layout, runs: RunBatch, variable: str, times: Floats) -> Floats:
    """Return, for each slice, when the variable's latest known value was effective, or else minus infinity."""
    number = layout.variable_numbers[variable]
    counts_from = runs.starts - layout.episode_lookbacks[number]
    value_times = np.full(len(times), -np.inf)
    _fill_last_value_times(
        runs.facts, runs.first_facts, runs.stop_facts, runs.row_offsets, number, counts_from, times, value_times
    )
    return value_times


@kernel
def _fill_last_value_times(
    facts: Floats,
    first_facts: Ints,
    stop_facts: Ints,
    row_offsets: Ints,
    variable: int,
    counts_from: Floats,
    times: Floats,
    value_times: Floats,
) -> None:
    """Note each of a variable's facts in the first slice that sees it, and then carry the latest forward."""
    for run in range(len(first_facts)):
        first_row = row = row_offsets[run]
        stop_row = row_offsets[run + 1]
        for fact in range(first_facts[run], stop_facts[run]):
            if facts[fact, VARIABLE] == variable and facts[fact, EFFECTIVE] >= counts_from[run]:
                # Facts come nearly in order, so the slice is near that of the one before.
                while row > first_row and times[row - 1] >= facts[fact, KNOWN]:
                    row -= 1
                while row < stop_row and times[row] < facts[fact, KNOWN]:
                    row += 1
                if row < stop_row:
                    value_times[row] = max(value_times[row], facts[fact, EFFECTIVE])
        for row in range(first_row + 1, stop_row):
            value_times[row] = max(value_times[row], value_times[row - 1])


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
    layout: Layout,
    runs: RunBatch,
    times: Floats,
    required: Floats,
    affected: _SlicesByOutage,
    unreliable: _SlicesByOutage,
) -> tuple[Floats, _SlicesByOutage]:
    """Return `required` with only reliable values counted, and the slices that each outage blocks.

    `affected` and `unreliable` have the same outages, in the same order.
    """
    spec = layout.spec
    requirement_times = required.copy()
    eligibility_variables = {name for rule in spec.episode.eligible for name in spec.nodes[rule.node].variables}
    blocks = [(outage, slices) for outage, slices in unreliable if outage.variable in eligibility_variables]
    for column, requirement in enumerate(spec.requires):
        places = [place for place, (outage, _) in enumerate(affected) if outage.variable in requirement.any_of]
        if not places:
            continue
        met_at = np.full(len(times), -np.inf)
        for variable in requirement.any_of:
            value_times = _find_last_value_times(layout, runs, variable, times)
            for outage, is_unreliable in unreliable:
                if outage.variable == variable:
                    value_times[is_unreliable] = -np.inf
            met_at = np.maximum(met_at, value_times)
        is_rechecked = _join_masks([affected[place] for place in places], len(times))
        requirement_times[is_rechecked, column] = np.where(np.isinf(met_at), np.nan, met_at)[is_rechecked]

        is_unmet = np.isinf(met_at) | (times - met_at > (requirement.within or np.inf))
        for place in places:
            outage, is_affected = affected[place]
            _, is_unreliable = unreliable[place]
            is_feed_broken = is_affected & _is_during(outage, times) & outage.is_fault
            blocks.append((outage, (is_unreliable | is_feed_broken) & is_unmet))
    return requirement_times, blocks
