"""Prints a validation's audit: its summary, its comparisons with scores in use, and its fairness table."""

import textwrap
from typing import TYPE_CHECKING

from wardcast.cli.output import print_table, sanitise_for_terminal

if TYPE_CHECKING:
    from wardcast.evaluation.performance import MetricEstimate
    from wardcast.studies.validation.results import ValidationReport

_LINE_WIDTH = 100
_PAIRED_FIGURES = {
    "auc": "AUC",
    "brier": "Brier",
    "observed_expected": "observed/expected",
    "sensitivity": "caught",
    "precision": "alerts true",
    "lead_hours": "lead, hours",
}
_GROUP_FIGURES = {
    "rate": "rate",
    "coverage": "given a risk",
    "auc": "AUC",
    "observed_expected": "observed/expected",
    "flag_rate": "flagged",
    "sensitivity": "caught",
    "precision": "alerts true",
}


def print_summary(report: "ValidationReport") -> None:
    """Print the summary in plain words."""
    for section in report.summary:
        print(f"\n{section.heading}")
        for paragraph in section.paragraphs:
            print(
                textwrap.fill(
                    sanitise_for_terminal(paragraph), _LINE_WIDTH, initial_indent="  ", subsequent_indent="  "
                )
            )
    print()


def print_comparisons(report: "ValidationReport") -> None:
    """Print a table for each score in use, outcome and horizon."""
    for entry in report.comparisons:
        print(sanitise_for_terminal(f"Against {entry.score}, {entry.origin}: {entry.outcome} {entry.horizon}"))
        rows: list[list[object]] = [
            ["had a value", entry.coverage_model, entry.coverage_score, ""],
            ["threshold", entry.threshold_model, entry.threshold_score, ""],
            ["alerts", round(entry.alerts_model), round(entry.alerts_score), ""],
        ]
        for name, heading in _PAIRED_FIGURES.items():
            estimates = [getattr(entry, f"{name}_{side}") for side in ("model", "score", "difference")]
            if any(estimates):
                rows.append([heading, *map(_format_estimate, estimates)])
        print_table(["", "model", "score", "difference"], rows)
        print()


def print_fairness(report: "ValidationReport") -> None:
    """Print each group's figures. The report has their intervals and ratios too."""
    for outcome, horizon in dict.fromkeys((row.outcome, row.horizon) for row in report.fairness):
        print(f"Fairness: {outcome} {horizon}. A ! marks a figure that is clearly worse than another group's.")
        rows = []
        for row in report.fairness:
            if row.outcome == outcome:
                estimates = {name: getattr(row, name) for name in _GROUP_FIGURES}
                cells = [
                    figure and f"{figure.value:.3f}{' !' if name in row.concerns else ''}"
                    for name, figure in estimates.items()
                ]
                size = "" if row.size == "enough" else row.size
                rows.append([row.attribute, row.group, row.patients, row.cases, *cells, size])
        print_table(["", "group", "patients", "cases", *_GROUP_FIGURES.values(), ""], rows)
        print()


def _format_estimate(estimate: "MetricEstimate | None") -> str | None:
    return f"{estimate.value:z.3f} ({estimate.low:z.3f} to {estimate.high:z.3f})" if estimate else None
