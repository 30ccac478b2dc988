"""What outages leave unknown about a patient.

That a test was not ordered is evidence, and a dead feed must not pass for it. So the nodes that read a variable in an
outage are unobserved, and the risk is worked out from the rest.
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


class WithheldFindings(NamedTuple):
    """For the slices of one run."""

    nodes: Mask  # slice x node: whether its finding is withheld
    required: Floats  # slice x requirement: the latest time at which a sound value met it, or NaN
    blocked: Mask  # for each slice, whether an outage leaves a requirement unmet, or eligibility in doubt
    variables: tuple[str, ...]  # those that are unknown, wholly or in part, in the last slice
    blocking: tuple[Outage, ...]  # those that block the last slice


def find_withheld_findings(
    layout: Layout, run: SliceRun, values: Floats, required: Floats, outages: Sequence[Outage]
) -> WithheldFindings | None:
    """Return what the outages withhold from a run, or None if none bears on it.

    `values` (slice x node) and `required` (slice x requirement) are as the facts alone give them.
    """
    times = slice_times(layout, run)
    outages = [outage for outage in outages if _bears_on(layout, outage, run, times)]
    if not outages:
        return None
    nodes = list(layout.spec.nodes.values())
    withheld = np.zeros(values.shape, np.bool_)
    unknown_variables = set()
    unsound: list[tuple[Outage, Mask]] = []
    for outage in outages:
        latest = _latest_times(layout, run, outage.variable, times)
        applies = times < (outage.until if outage.accepted else NEVER)  # once accepted, it is the usual way
        is_unsound = applies & _is_unsound(layout, outage, times, latest)
        unsound.append((outage, is_unsound))
        for column, node in enumerate(nodes):
            if outage.variable in node.variables:
                rows = is_unsound | (applies & _is_distorted(layout, outage, node, times, latest, values[:, column]))
                withheld[:, column] |= rows
                if rows[-1]:
                    unknown_variables.add(outage.variable)

    sound_required, blocks = _judge_requirements(layout, run, times, required, unsound)
    blocked = np.any([rows for _, rows in blocks], axis=0) if blocks else np.zeros(len(times), np.bool_)
    blocking = tuple(outage for outage, rows in blocks if rows[-1])
    return WithheldFindings(withheld, sound_required, blocked, tuple(sorted(unknown_variables)), blocking)


def slice_times(layout: Layout, run: SliceRun) -> Floats:
    """Return the time at which each slice of a run is read: its end or, for the current one, the run's `as_of`."""
    ends = [run.start + number * layout.step for number in run.closed]
    return np.array(ends if run.as_of is None else [*ends, run.as_of], np.float64)


def _bears_on(layout: Layout, outage: Outage, run: SliceRun, times: Floats) -> bool:
    if not len(times) or times[-1] < outage.since or run.start >= outage.until:
        return False
    # A shifted value stays a patient's latest one for any length of time.
    return outage.kind == "shifted" or bool(times[0] <= affected_span(layout, outage)[1])


def _latest_times(layout: Layout, run: SliceRun, variable: str, times: Floats) -> Floats:
    """Return, for each time, when the variable's latest known value was effective, or minus infinity."""
    number = layout.variable_numbers[variable]
    facts = run.facts[run.facts[:, VARIABLE] == number]
    if not layout.ignores_lookback[number]:
        facts = facts[facts[:, EFFECTIVE] >= run.start - layout.spec.episode.lookback]
    facts = facts[facts[:, KNOWN].argsort()]
    latest_so_far = np.concatenate([[-np.inf], np.maximum.accumulate(facts[:, EFFECTIVE])])
    latest: Floats = latest_so_far[facts[:, KNOWN].searchsorted(times, "right")]
    return latest


def _is_unsound(layout: Layout, outage: Outage, times: Floats, latest: Floats) -> Mask:
    """Return, for each slice, whether the patient's latest value cannot be taken for their present one.

    While a feed is silent, a value is sound until it is a day old, when a lost result has probably replaced it. That
    ranks patients better than dropping it at once. A model with long slices, or none, expects no repeat and keeps
    every value from before the outage: a tumour's grade does not age.
    """
    is_during = (times >= outage.since) & (times < outage.until)
    expects_repeats = layout.spec.step is not None and layout.spec.step <= DAY
    is_unsound: Mask
    if outage.kind == "shifted":
        is_unsound = (is_during & expects_repeats) | ((latest >= outage.since) & (latest < outage.until))
    elif outage.kind == "silent":
        is_unsound = is_during & (times - latest > DAY if expects_repeats else np.isinf(latest))
    else:
        is_unsound = np.zeros(len(times), np.bool_)
    return is_unsound


def _is_distorted(
    layout: Layout, outage: Outage, node: NodeSpec, times: Floats, latest: Floats, values: Floats
) -> Mask:
    """Return, for each slice, whether a node misleads even though the latest value is sound.

    A count is too low until its window has left the outage behind. An absence may be a result that never came.
    """

    def within(reach: int) -> Mask:
        return (times >= outage.since) & (times < outage.until + reach)

    if outage.kind == "shifted":
        reach = node.over or (layout.longest_window if node.change else 0)
        return within(reach) & (latest >= outage.since)
    if node.count:
        return within(node.over or 0)
    is_unheard = within(layout.longest_window) & (latest < outage.raised)
    if node.since:
        return within(0) | is_unheard
    is_absent: Mask = np.isnan(values) | np.isinf(latest)
    return is_unheard & is_absent


def _judge_requirements(
    layout: Layout, run: SliceRun, times: Floats, required: Floats, unsound: Sequence[tuple[Outage, Mask]]
) -> tuple[Floats, list[tuple[Outage, Mask]]]:
    """Return when each requirement was last met by a sound value, and the slices that each outage blocks."""
    spec = layout.spec
    sound_required = required.copy()
    deciding = {variable for rule in spec.episode.eligible for variable in spec.nodes[rule.node].variables}
    blocks = [(outage, rows) for outage, rows in unsound if outage.variable in deciding]
    for column, requirement in enumerate(spec.requires):
        affecting = [(outage, rows) for outage, rows in unsound if outage.variable in requirement.any_of]
        if not affecting:
            continue
        met = np.full(len(times), -np.inf)
        for variable in requirement.any_of:
            latest = _latest_times(layout, run, variable, times)
            for outage, rows in affecting:
                if outage.variable == variable:
                    latest[rows] = -np.inf
            met = np.maximum(met, latest)
        sound_required[:, column] = np.where(np.isinf(met), np.nan, met)
        is_unmet = np.isinf(met) | (times - met > (requirement.within or np.inf))
        for outage, rows in affecting:
            is_broken = (times >= outage.since) & (times < outage.until) & outage.is_fault
            blocks.append((outage, (rows | is_broken) & is_unmet))
    return sound_required, blocks
