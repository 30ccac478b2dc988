"""The table of an alert's burden, which `validate` and `replay` print."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from wardcast.cli.output import print_table

if TYPE_CHECKING:
    from wardcast.scoring.alert_burden import AlertBurdenReport


def print_alert_burden(reports: Sequence["AlertBurdenReport"]) -> None:
    """Print a table for each outcome on which the model file sets an alert."""
    for report in reports:
        if not (report.threshold and report.thresholds):
            continue
        print(
            f"\nAlerts on the {report.horizon} risk of {report.outcome}. "
            f"One is true if the onset follows within {report.window}."
        )
        headings = ["threshold", "alerts", "per 100 patient-days", "cases", "caught", "predictive value"]
        headings += ["lead, hours"] if report.every_slice else []
        rows = [
            [*astuple(burden)[: len(headings)], "the model file's" if burden.threshold == report.threshold else ""]
            for burden in report.thresholds
        ]
        print_table([*headings, ""], rows)
