"""Each node's value in each slice, before it is cut into states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features import soft_evidence
from wardcast.features.batches import SoftFindings
from wardcast.features.layout import Layout
from wardcast.features.slice_runs import SliceRun
from wardcast.features.stays import find_marker_facts, find_stay_periods
from wardcast.features.window_statistics import STATISTICS, compute_window_statistics
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import DAY, HOUR, MAX_AGE_YEARS, years_between

_DECIMALS = 8
"""Rounding makes a mean that equals a cut fall on the same side however it was summed."""


class NodeValues(NamedTuple):
    nodes: Floats  # slice x node; NaN where there is no value
    required: Floats  # slice x requirement: the latest effective time that meets it, or NaN
    elapsed: Floats  # slices since the episode began
    measured: Mask  # slice x watched variable: whether a value became known
    soft_evidence: Sequence[SoftFindings]  # for each slice, a classifier's likelihoods by node


class NodeValueCalculator:
    """A model's nodes and requirements, compiled to statistics of its variables."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        spec = layout.spec

        def statistic(variable: str, kind: str, over: int | None = None) -> tuple[int, int, int]:
            kind = kind if kind in STATISTICS else "last"
            return layout.variable_numbers[variable], STATISTICS.index(kind), (over or 0) // layout.step

        nodes = list(spec.nodes.values())
        inputs = [[statistic(v, node.kind, node.over) for v in node.variables] for node in nodes]
        required = [[statistic(v, "latest") for v in requirement.any_of] for requirement in spec.requires]
        watched = [statistic(v, "new") for v in layout.watched_variables]
        soft = {
            i: statistic(node.last, "latest")
            for i, node in enumerate(nodes)
            if node.last and spec.variables[node.last].prevalence
        }
        wanted = sorted({statistic(spec.episode.starts, "last")}.union(*inputs, *required, watched, soft.values()))
        column = {key: i for i, key in enumerate(wanted)}
        self._wanted = np.array(wanted, np.int64)
        self._columns = np.array([column[keys[0]] if keys else 0 for keys in inputs])
        self._watched = np.array([column[key] for key in watched], np.int64)
        self._required = [[column[key] for key in keys] for keys in required]
        self._soft = {i: column[key] for i, key in soft.items()}
        self._derived = [
            (i, node.kind, node.variables, [column[key] for key in inputs[i]])
            for i, node in enumerate(nodes)
            if node.kind not in STATISTICS
        ]

    def compute(self, runs: Sequence[SliceRun]) -> NodeValues:
        """Return a row for each slice of each run."""
        layout, lengths = self._layout, [len(run.slice_numbers) for run in runs]
        history = np.concatenate([compute_window_statistics(layout, run, self._wanted) for run in runs])
        elapsed = np.array([n for run in runs for n in self._elapsed(run)], np.float64)
        nodes = history.take(self._columns, axis=1)
        for i, kind, variables, columns in self._derived:
            if kind == "elapsed":
                nodes[:, i] = elapsed
            elif kind == "has":
                nodes[:, i] = ~np.isnan(nodes[:, i])
            elif kind == "ratio":
                below = history[:, columns[1]]
                nodes[:, i] /= np.where(below == 0, np.nan, below)
            elif kind == "age":
                nodes[:, i] = np.repeat([_age(run, layout.variable_numbers[variables[0]]) for run in runs], lengths)
            else:
                nodes[:, i] = np.repeat([self._hours_before(run, variables[0]) for run in runs], lengths)
        required = np.empty((len(nodes), len(self._required)))
        for i, columns in enumerate(self._required):
            required[:, i] = np.fmax.reduce(history[:, columns], axis=1)
        soft = self._take_soft(runs, nodes, history) if self._soft else [{}] * len(nodes)
        measured = ~np.isnan(history.take(self._watched, axis=1))
        return NodeValues(nodes.round(_DECIMALS, out=nodes), required, elapsed, measured, soft)

    def _take_soft(self, runs: Sequence[SliceRun], nodes: Floats, history: Floats) -> list[dict[str, dict[str, float]]]:
        """Where a classifier has the last word on a node, leave the node unknown and return its likelihoods."""
        layout, named = self._layout, list(self._layout.spec.nodes.items())
        slices = [(run.facts, run.start + number * layout.step) for run in runs for number in run.slice_numbers]
        soft: list[dict[str, dict[str, float]]] = [{} for _ in slices]
        for i, latest in self._soft.items():
            name, [bound] = named[i][0], named[i][1].variables
            for row in np.flatnonzero(nodes[:, i] % 1 > 0).tolist():
                (facts, end), variable = slices[row], layout.spec.variables[bound]
                own = (facts[:, VARIABLE] == layout.variable_numbers[bound]) & (
                    facts[:, EFFECTIVE] == history[row, latest]
                )
                values = facts[own & (facts[:, KNOWN] <= end), VALUE]
                nodes[row, i] = min(values[values % 1 == 0], default=np.nan)
                if np.isnan(nodes[row, i]):
                    soft[row][name] = soft_evidence.likelihoods(
                        variable, soft_evidence.probabilities(variable, values.tolist())
                    )
        return soft

    def _elapsed(self, run: SliceRun) -> list[int]:
        """Return how many whole steps have passed at each slice. The current one's `as_of` varies with the charting.

        Only where a step is longer than a day does it count as the nearest one, so month 11 is year 1.
        """
        step = self._layout.step
        rounding = step // 2 if step > DAY else 0
        return [*run.closed] + ([] if run.as_of is None else [(run.as_of - run.start + rounding) // step])

    def _hours_before(self, run: SliceRun, variable: str) -> float:
        stays = find_stay_periods(
            self._layout, find_marker_facts(self._layout, run.facts, run.start), variable, run.start
        )
        return min(((run.start - begun) / HOUR for begun, end in stays if end >= run.start), default=np.nan)


def _age(run: SliceRun, variable: int) -> float:
    """An impossible age is unknown. So is one on which records disagree, for they may be two people's."""
    births = set(run.facts[run.facts[:, VARIABLE] == variable, VALUE].tolist())
    years = years_between(int(births.pop()), run.start) if len(births) == 1 else np.nan
    # A birth date has no zone, so it may seem up to a day after the start.
    return max(years, 0.0) if -1 / 365 < years <= MAX_AGE_YEARS else np.nan
