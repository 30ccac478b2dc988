"""Keeps the descriptions in different reports apart, such as those of a left and a right mammogram.

A report's text may describe one *subject*, such as a mass, by several variables. A `last` node would take each from
whichever report gave it last, and so could describe a mass that nobody has. Here they are all taken from one report.

A *fact* is one timed value, and a *slice* is one time step. A report's facts are known by sharing its two times.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.layout import Layout
from wardcast.features.run_batch import RunBatch
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE
from wardcast.spec.text_schema import ReportTextSpec

_Descriptor = tuple[float, float]
"""A variable's number, and its value."""


class SubjectChooser:
    """Chooses among the reports of one variable: the most worrying in a model with no step, and else the latest."""

    def __init__(self, layout: Layout, report_variable: str, text: ReportTextSpec) -> None:
        spec = layout.spec
        numbers = layout.variable_numbers
        self._layout = layout
        self._report_number = numbers[report_variable]
        self._descriptor_numbers = [numbers[name] for name in text.findings]
        self._variable_by_column = {
            column: numbers[node.variables[0]]
            for column, node in enumerate(spec.nodes.values())
            if node.kind == "last" and node.variables[0] in text.findings
        }
        self._worst_first = [
            (numbers[name], list(spec.variables[name].categories).index(category))
            for name, category in text.ranked_values
        ]

    def keep_one_subject(self, runs: RunBatch, values: Floats) -> None:
        """Set the descriptors' columns of `values` (slice x node) by one report, in each slice that sees several."""
        report_rows = np.flatnonzero(runs.facts[:, VARIABLE] == self._report_number)
        report_counts = report_rows.searchsorted(runs.stop_facts) - report_rows.searchsorted(runs.first_facts)
        for run_number in np.flatnonzero(report_counts > 1).tolist():
            run = runs[run_number]
            is_report = run.facts[:, VARIABLE] == self._report_number
            report_times = set(map(tuple, run.facts[is_report][:, [EFFECTIVE, KNOWN]].tolist()))
            is_recent = run.facts[:, EFFECTIVE] >= run.start - self._layout.spec.episode.lookback
            facts = run.facts[is_recent & np.isin(run.facts[:, VARIABLE], self._descriptor_numbers)]
            for row, number in enumerate(run.slice_numbers, start=runs.row_offsets[run_number]):
                known = facts[facts[:, KNOWN] <= run.start + number * self._layout.step]
                if chosen := self._choose(known, report_times):
                    for column, variable in self._variable_by_column.items():
                        values[row, column] = chosen.get(variable, np.nan)

    def _choose(self, facts: Floats, report_times: set[tuple[float, ...]]) -> dict[float, float]:
        """Return one report's values by variable, or none if some values came apart from any report."""
        by_times = defaultdict[tuple[float, float], list[_Descriptor]](list)
        for variable, value, effective, known in facts.tolist():
            by_times[effective, known].append((variable, value))
        if self._layout.spec.step:
            by_times = defaultdict(list, sorted(by_times.items())[-1:])
        if not by_times.keys() <= report_times:
            return {}
        descriptions = [self._untangle(by_times[times]) for times in sorted(by_times, reverse=True)]
        return dict(max(descriptions, key=lambda description: (self._rank(description), len(description)), default=()))

    def _untangle(self, descriptors: list[_Descriptor]) -> list[_Descriptor]:
        """Return what is surely true of one subject, given the descriptors of reports that have the same times.

        Nothing says which came from which, so that is the most worrying one, with any on which they all agree.
        """
        report_count = max(Counter(variable for variable, _ in descriptors).values())
        worst = max(sorted(descriptors), key=lambda descriptor: self._rank([descriptor]))
        counts = Counter(descriptors)
        return [descriptor for descriptor in counts if descriptor == worst or counts[descriptor] == report_count]

    def _rank(self, descriptors: Sequence[_Descriptor]) -> list[bool]:
        return [descriptor in descriptors for descriptor in self._worst_first]


def list_subject_choosers(layout: Layout) -> list[SubjectChooser]:
    """Return a chooser for each report variable whose findings describe one subject."""
    return [
        SubjectChooser(layout, name, variable.text)
        for name, variable in layout.spec.variables.items()
        if variable.text and variable.text.subject
    ]
