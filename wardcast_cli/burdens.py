"""The table of an alert's burden, which `validate` and `replay` print."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from wardcast_cli.output import print_table

if TYPE_CHECKING:
    from wardcast.model.burden import AlertReport


def print_burdens(reports: Sequence["AlertReport"]) -> None:
    headings = ["threshold", "alerts", "per 100 patient-days", "cases", "caught", "predictive value", "lead, hours", ""]
    for one in (one for one in reports if one.thresholds):
        print(f"\nAlerts on {one.outcome} within {one.horizon}. One is true if the onset follows within {one.window}.")
        print_table(
            headings, [[*astuple(own), "the model file's" * (own.threshold == one.threshold)] for own in one.thresholds]
        )
