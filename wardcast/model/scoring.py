"""Findings and risks for many patients' slices at once, which shares out the cost of each array operation."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, States
from wardcast.model.credible import assess
from wardcast.model.readouts import Moments
from wardcast.model.runs import Run
from wardcast.model.states import ELIGIBLE
from wardcast.model.status import Status, statuses
from wardcast.model.version import ModelVersion

_SLICES_AT_ONCE = 4096


class Scored(NamedTuple):
    """A run's slices, one to a row."""

    run: Run
    values: Floats
    required: Floats
    findings: States
    tracked: States  # the findings as the trajectory's network takes them
    measured: NDArray[np.uint8]  # packed bits
    eligible: list[int]
    statuses: list[Status]
    hazards: list[list[float]]
    risks: list[list[float]]
    intervals: list[list[float]]  # each horizon's low end, then its high one
    soft: list[dict[str, dict[str, float]]]
    elapsed: list[float]


def in_groups(runs: Sequence[Run]) -> Iterator[Sequence[Run]]:
    """Split runs into groups whose arrays stay small."""
    first = slices = 0
    for i, run in enumerate(runs, start=1):
        if (slices := slices + len(run.numbers)) >= _SLICES_AT_ONCE or i == len(runs):
            yield runs[first:i]
            first, slices = i, 0


def score_runs(version: ModelVersion, runs: Sequence[Run]) -> Iterator[Scored]:
    model, grounded = version.model, not version.ungrounded
    for group in in_groups(runs):
        values = model.features.values(group)
        findings = model.state_map.findings(values.nodes)
        eligible = model.state_map.eligible(values.nodes, findings)
        hazards, risks, intervals = assess(version.readouts, Moments(findings, values.elapsed, values.soft))
        intervals = intervals.reshape(len(risks), -1)
        ends = np.repeat([run.start for run in group], [len(run.numbers) for run in group])
        judged = statuses(model.spec, values.required, ends + values.elapsed * model.layout.step)
        for row in np.flatnonzero((eligible != ELIGIBLE) | (not grounded)).tolist():
            judged[row] = Status.INSUFFICIENT
        tracked = model.trajectory.cases(findings) if model.trajectory else findings
        # A model with no grounds expects nothing, so its guesses cannot make a live outcome feed look silent.
        lists: list[list[Any]] = [eligible.tolist(), judged, (hazards * grounded).tolist(), risks.tolist()]
        lists += intervals.tolist(), values.soft, values.elapsed.tolist()
        measured, end = np.packbits(values.measured, axis=1), 0
        for run in group:
            rows = slice(end, end := end + len(run.numbers))
            if not run.start_known:
                judged[rows] = [Status.INSUFFICIENT] * len(run.numbers)
            arrays = values.nodes[rows], values.required[rows], findings[rows], tracked[rows], measured[rows]
            yield Scored(run, *arrays, *[own[rows] for own in lists])


def warm_up(version: ModelVersion) -> None:
    """Compile the scoring code now, so that no transaction stands open for the seconds that it takes."""
    [scored] = score_runs(version, [Run(np.empty((0, 4)), 0, range(1))])
    if version.trajectory:
        version.trajectory.beliefs(scored.tracked)
