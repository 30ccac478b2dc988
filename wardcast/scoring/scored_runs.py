"""Findings and risks for many patients' slices at once, which shares out the cost of each array operation."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.features.discretisation import ELIGIBLE, UNDECIDED
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValues
from wardcast.features.outages import Outage, spans_excluded_from_learning
from wardcast.features.slice_runs import SliceRun
from wardcast.features.withheld_findings import WithheldFindings, find_withheld_findings, slice_times
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.forecast import FeatureBatch
from wardcast.scoring.status import RiskStatusCode, compute_status_codes
from wardcast.versions.version import ModelVersion

_SLICES_AT_ONCE = 4096


class ScoredRun(NamedTuple):
    """A run's slices, one to a row."""

    run: SliceRun
    values: Floats
    required: Floats
    findings: States  # unobserved where an outage withholds one
    unmasked: States  # the findings as the facts alone give them
    tracked: States  # the findings as the trajectory's network takes them
    measured: NDArray[np.uint8]  # packed bits
    eligible: list[int]
    statuses: list[RiskStatusCode]
    hazards: list[list[float]]
    risks: list[list[float]]
    intervals: list[list[float]]  # each horizon's low end, then its high one
    soft: list[dict[str, dict[str, float]]]
    elapsed: list[float]
    unknowns: WithheldFindings | None  # None unless an outage bears on the run


def in_groups(runs: Sequence[SliceRun]) -> Iterator[Sequence[SliceRun]]:
    """Split runs into groups whose arrays stay small."""
    first = slices = 0
    for i, run in enumerate(runs, start=1):
        if (slices := slices + len(run.slice_numbers)) >= _SLICES_AT_ONCE or i == len(runs):
            yield runs[first:i]
            first, slices = i, 0


def score_runs(version: ModelVersion, runs: Sequence[SliceRun], outages: Sequence[Outage] = ()) -> Iterator[ScoredRun]:
    """Yield each run's findings and risks, worked out without what the `outages` leave unknown."""
    model, grounded = version.model, not version.unestimated_outcomes
    for group in in_groups(runs):
        values = model.node_values.compute(group)
        unmasked = model.discretiser.discretise(values.nodes)
        eligible = model.discretiser.judge_eligibility(values.nodes, unmasked)
        findings = unmasked.copy() if outages else unmasked
        unknowns = _withhold(model.layout, group, values, findings, outages)
        hazards, risks, intervals = predict_with_intervals(
            version.readouts, FeatureBatch(findings, values.elapsed, values.soft_evidence)
        )
        intervals = intervals.reshape(len(risks), -1)
        ends = np.repeat([run.start for run in group], [len(run.slice_numbers) for run in group])
        judged = compute_status_codes(model.spec, values.required, ends + values.elapsed * model.layout.step)
        for row in np.flatnonzero((eligible != ELIGIBLE) | (not grounded)).tolist():
            judged[row] = RiskStatusCode.INSUFFICIENT
        if outages:
            _bar_from_teaching(model.layout, group, eligible, outages, unknowns)
        tracked = model.trajectory.to_cases(findings) if model.trajectory else findings
        # A model with no grounds expects nothing, so its guesses cannot make a live outcome feed look silent.
        lists: list[list[Any]] = [eligible.tolist(), judged, (hazards * grounded).tolist(), risks.tolist()]
        lists += intervals.tolist(), values.soft_evidence, values.elapsed.tolist()
        measured, end = np.packbits(values.measured, axis=1), 0
        columns: list[Any] = [values.nodes, values.required, findings, unmasked, tracked, measured, *lists]
        for run, run_unknowns in zip(group, unknowns, strict=True):
            rows = slice(end, end := end + len(run.slice_numbers))
            for row in np.flatnonzero(run_unknowns.blocked).tolist() if run_unknowns else ():
                judged[rows.start + row] = RiskStatusCode.STALE
            if not run.start_known:
                judged[rows] = [RiskStatusCode.INSUFFICIENT] * len(run.slice_numbers)
            yield ScoredRun._make([run, *(column[rows] for column in columns), run_unknowns])


def _withhold(
    layout: Layout, runs: Sequence[SliceRun], values: NodeValues, findings: States, outages: Sequence[Outage]
) -> list[WithheldFindings | None]:
    """Take what the outages leave unknown out of `findings` and `values`, in place. Return it for each run."""
    if not outages:
        return [None] * len(runs)
    names = list(layout.spec.nodes)
    unknowns_by_run = []
    first = 0
    for run in runs:
        rows = slice(first, first + len(run.slice_numbers))
        unknowns = find_withheld_findings(layout, run, values.nodes[rows], values.required[rows], outages)
        if unknowns:
            findings[rows][unknowns.nodes] = UNOBSERVED
            values.required[rows] = unknowns.required
            for row, withheld in enumerate(unknowns.nodes, start=first):
                values.soft_evidence[row] = {
                    node: given for node, given in values.soft_evidence[row].items() if not withheld[names.index(node)]
                }
        unknowns_by_run.append(unknowns)
        first = rows.stop
    return unknowns_by_run


def _bar_from_teaching(
    layout: Layout,
    runs: Sequence[SliceRun],
    eligible: Ints,
    outages: Sequence[Outage],
    unknowns: Sequence[WithheldFindings | None],
) -> None:
    """Mark the closed slices that must give no lesson as undecided, in place. Any that they gave is taken back."""
    times = np.concatenate([slice_times(layout, run) for run in runs])
    is_closed = np.array([number in run.closed for run in runs for number in run.slice_numbers], np.bool_)
    is_barred = np.concatenate(
        [
            run_unknowns.blocked if run_unknowns else np.zeros(len(run.slice_numbers), np.bool_)
            for run, run_unknowns in zip(runs, unknowns, strict=True)
        ]
    )
    for since, until in spans_excluded_from_learning(layout, outages):
        is_barred |= (times >= since) & (times <= until)
    eligible[is_barred & is_closed & (eligible == ELIGIBLE)] = UNDECIDED


def warm_up(version: ModelVersion) -> None:
    """Compile the scoring code now, so that no transaction stands open for the seconds that it takes."""
    [scored] = score_runs(version, [SliceRun(np.empty((0, 4)), 0, range(1))])
    if version.trajectory:
        version.trajectory.beliefs(scored.tracked)
