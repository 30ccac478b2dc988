"""Works out each node's value in each slice, before `discretisation.py` cuts it into a state.

Most nodes are one statistic of one variable, such as the highest heart rate in six hours, and
`nodes/window_statistics.py` computes those. This module asks it for all that a model needs at once, and derives the
other kinds of node.

A *node* is one feature of the model, a *slice* is one time step of a patient's episode, and a *run* is consecutive
slices. A *requirement* is an input without which no risk is given. A *watched* variable is one whose feed is checked
for outages.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features.batches import SoftFindings
from wardcast.features.layout import Layout
from wardcast.features.nodes.described_subjects import list_subject_choosers
from wardcast.features.nodes.episode_constants import compute_ages, compute_hours_before
from wardcast.features.nodes.window_statistics import STATISTICS, compute_window_statistics
from wardcast.features.run_batch import RunBatch
from wardcast.features.scores.evaluation import evaluate_scores
from wardcast.features.scores.windows import Moments
from wardcast.features.slice_runs import SliceRun
from wardcast.features.soft_evidence import (
    ReportedCategory,
    average_probabilities,
    find_sure_categories,
    to_likelihoods,
)
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import DAY

_DECIMALS = 8
"""Rounding makes a mean that equals a cut fall on the same side however it was summed."""


class NodeValues(NamedTuple):
    """What the facts give for some slices. Each field has a row for each slice."""

    nodes: Floats  # slice x node; NaN where there is no value
    required: Floats  # slice x requirement: the latest effective time that meets it, or NaN
    elapsed: Floats  # slices since the episode began
    measured: Mask  # slice x watched variable: whether a value became known
    soft_evidence: Sequence[SoftFindings]  # for each slice, a classifier's likelihoods by node


class _StatisticRequest(NamedTuple):
    """One column to ask of `compute_window_statistics`."""

    variable: int
    statistic: int  # its index in `STATISTICS`
    window: int  # in slices


class _DerivedNode(NamedTuple):
    """A node that is not itself one of the `STATISTICS`."""

    number: int
    kind: str
    variables: tuple[str, ...]
    input_columns: list[int]  # those of its variables' last values


class _ClassifierNode(NamedTuple):
    """A node whose variable a classifier reports on."""

    number: int
    name: str
    variable: str
    time_column: int  # that of the variable's latest effective time


class NodeValueCalculator:
    """Computes the values of one model's nodes, and when its requirements were last met.

    The constructor lists every statistic that is needed, and notes which column of the result serves each need.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        spec = layout.spec

        def request(variable: str, kind: str, window: int | None = None) -> _StatisticRequest:
            statistic = STATISTICS.index(kind if kind in STATISTICS else "last")
            return _StatisticRequest(layout.variable_numbers[variable], statistic, (window or 0) // layout.step)

        for_nodes = [
            [request(name, node.kind, node.over) for name in node.variables if not (node.score or node.previous)]
            for node in spec.nodes.values()
        ]
        for_requirements = [[request(name, "latest") for name in requirement.any_of] for requirement in spec.requires]
        for_watched = [request(name, "new") for name in layout.watched_variables]
        for_classifiers = {
            name: request(node.variables[0], "latest")
            for name, node in spec.nodes.items()
            if spec.has_soft_evidence(name)
        }
        never_empty = {request(spec.episode.starts, "last")}
        requests = sorted(never_empty.union(*for_nodes, *for_requirements, for_watched, for_classifiers.values()))
        columns = {key: column for column, key in enumerate(requests)}

        self._requests = np.array(requests, np.int64)
        # An `elapsed`, `score` or `previous` node needs no statistic. It takes column 0, which is then overwritten.
        self._node_columns = np.array([columns[keys[0]] if keys else 0 for keys in for_nodes])
        self._watched_columns = np.array([columns[key] for key in for_watched], np.int64)
        self._requirement_columns = [np.array([columns[key] for key in keys]) for keys in for_requirements]
        self._classifier_nodes = [
            _ClassifierNode(number, name, node.variables[0], columns[for_classifiers[name]])
            for number, (name, node) in enumerate(spec.nodes.items())
            if name in for_classifiers
        ]
        self._derived_nodes = [
            _DerivedNode(number, node.kind, node.variables, [columns[key] for key in for_nodes[number]])
            for number, node in enumerate(spec.nodes.values())
            if node.kind not in STATISTICS and not (node.score or node.previous)
        ]
        self._score_columns = np.flatnonzero([bool(node.score) for node in spec.nodes.values()])
        self._subject_choosers = list_subject_choosers(layout)

    def compute(self, runs: Sequence[SliceRun]) -> NodeValues:
        """Return the values for every slice of every run, in order."""
        runs = RunBatch.from_runs(runs)
        statistics = compute_window_statistics(self._layout, runs, self._requests)
        elapsed = self._count_elapsed_steps(runs)
        values = statistics.take(self._node_columns, axis=1)
        self._fill_derived_nodes(runs, values, statistics, elapsed)
        for chooser in self._subject_choosers:
            chooser.keep_one_subject(runs, values)
        if self._layout.node_scores:
            values[:, self._score_columns] = self._evaluate_scores(runs)

        requirement_times = np.empty((len(values), len(self._requirement_columns)))
        for requirement, columns in enumerate(self._requirement_columns):
            requirement_times[:, requirement] = np.fmax.reduce(statistics.take(columns, axis=1), axis=1)
            if self._layout.spec.requires[requirement].in_episode:
                requirement_times[requirement_times[:, requirement] < runs.row_starts, requirement] = np.nan
        soft_evidence: Sequence[SoftFindings] = [{}] * len(values)
        if self._classifier_nodes:
            soft_evidence = self._extract_soft_evidence(runs, values, statistics)
        is_measured = ~np.isnan(statistics.take(self._watched_columns, axis=1))
        return NodeValues(values.round(_DECIMALS, out=values), requirement_times, elapsed, is_measured, soft_evidence)

    def _fill_derived_nodes(self, runs: RunBatch, values: Floats, statistics: Floats, elapsed: Floats) -> None:
        """Set the derived nodes' columns of `values`, each of which starts as its first variable's last value."""
        for number, kind, variables, input_columns in self._derived_nodes:
            if kind == "elapsed":
                values[:, number] = elapsed
            elif kind == "has":
                values[:, number] = ~np.isnan(values[:, number])
            elif kind == "ratio":
                denominators = statistics[:, input_columns[1]]
                values[:, number] /= np.where(denominators == 0, np.nan, denominators)
            elif kind == "age":
                birth_date_variable = self._layout.variable_numbers[variables[0]]
                values[:, number] = compute_ages(runs, birth_date_variable).repeat(runs.slice_counts)
            else:  # hours_before
                values[:, number] = compute_hours_before(self._layout, runs, variables[0]).repeat(runs.slice_counts)

    def _evaluate_scores(self, runs: RunBatch) -> Floats:
        """Return slice x score node, by what was known at each slice's end."""
        program = self._layout.score_programs.compile(self._layout.node_scores)
        slice_ends = runs.find_slice_ends(self._layout.step).astype(np.float64)
        moments = Moments(slice_ends, slice_ends)
        return evaluate_scores(program, runs.facts, runs.first_facts, runs.stop_facts, moments, runs.row_offsets)

    def _extract_soft_evidence(
        self, runs: RunBatch, values: Floats, statistics: Floats
    ) -> list[dict[str, dict[str, float]]]:
        """Return each slice's likelihoods by node, wherever a node's latest value is a classifier's report.

        The node's entry in `values` becomes NaN. But if a sure category was reported for the same moment, the entry
        becomes that category, and there are no likelihoods.
        """
        layout = self._layout
        slice_ends = runs.find_slice_ends(layout.step)
        runs_of_rows = np.arange(len(runs)).repeat(runs.slice_counts)
        soft_evidence: list[dict[str, dict[str, float]]] = [{} for _ in range(len(values))]
        for node in self._classifier_nodes:
            variable = layout.spec.variables[node.variable]
            for row in np.flatnonzero(ReportedCategory.decode_has_probability(values[:, node.number])).tolist():
                facts = runs[runs_of_rows.item(row)].facts
                is_of_variable = facts[:, VARIABLE] == layout.variable_numbers[node.variable]
                is_latest = facts[:, EFFECTIVE] == statistics[row, node.time_column]
                reports = facts[is_of_variable & is_latest & (facts[:, KNOWN] <= slice_ends[row]), VALUE].tolist()
                if sure_categories := find_sure_categories(reports):
                    values[row, node.number] = min(sure_categories)
                else:
                    values[row, node.number] = np.nan
                    soft_evidence[row][node.name] = to_likelihoods(variable, average_probabilities(variable, reports))
        return soft_evidence

    def _count_elapsed_steps(self, runs: RunBatch) -> Floats:
        """Return how many whole steps have passed at each slice.

        The current slice rounds down, because its `as_of` varies with the charting. Only where a step is longer than a
        day does it round to the nearest, so that month 11 is year 1.
        """
        step = self._layout.step
        rounding = step // 2 if step > DAY else 0
        current_steps = (runs.as_of - runs.starts + rounding) // step
        return np.where(runs.is_closed, runs.slice_numbers, current_steps.repeat(runs.slice_counts)).astype(np.float64)
