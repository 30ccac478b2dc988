"""What `explain`, `validate` and `replay` return: a few DataFrames, and the notes that go with them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import pandas as pd

from wardcast.api.arguments import FilePath, to_path
from wardcast.api.display import Displayable, Overview
from wardcast.api.tables import flatten_record, tabulate_alerts, tabulate_counts, tabulate_records
from wardcast.app.workflows.prediction.explanations import TableExplanations
from wardcast.app.workflows.validation import ValidationResult, check_report_name
from wardcast.errors import WardcastError
from wardcast.phrases import phrase_count
from wardcast.studies.metrics import ValidationMetrics

_CONTRIBUTION_COLUMNS = ["row", "variable", "kind", "value", "unit", "log_odds", "without", "text", "quote"]
_REPLAY_METRICS = ["auroc", "slope", "observed_expected", "brier"]
_SHOWN_COMPARISONS = [
    "score",
    "outcome",
    "horizon",
    "auc_model",
    "auc_score",
    "auc_difference",
    "auc_difference_low",
    "auc_difference_high",
]
_SHOWN_FAIRNESS = ["outcome", "attribute", "group", "patients", "cases", "auc", "sensitivity", "concerns"]
_SHOWN_METRICS = ["auc", "auc_low", "auc_high", "c_index", "brier", "observed_expected", "slope"]


@dataclass(frozen=True, eq=False, repr=False)
class ExplainedRisks(Displayable):
    """Why each row of a table has its risk.

    Attributes:
        risks: For each `row`, its `risk`, the `baseline` of the reference patient, and a `summary` in words. Where
            there is no risk, the summary says why.
        contributions: For each `row` and `variable`, its `log_odds`, and the risk `without` it. A row's log odds add
            up from its baseline to its risk. `kind` is "patient", or "care" for such things as which tests were done.
            `quote` is the sentence of a report from which the finding was read, if it was.
        notes: What was not used.

    """

    risks: pd.DataFrame
    contributions: pd.DataFrame
    notes: list[str]

    @classmethod
    def from_workflow(cls, result: TableExplanations, notes: list[str]) -> Self:
        """Tabulate a workflow's explanations."""
        reason_by_row = {entry.row: entry.reason for entry in result.rows_without_risk}
        risk_rows: list[tuple[object, ...]] = []
        contribution_rows = []
        for row, explanation in enumerate(result.explanations):
            if explanation is None:
                risk_rows.append((row, result.outcome, result.horizon, None, None, reason_by_row[row]))
                continue
            risk_rows.append(
                (
                    row,
                    result.outcome,
                    result.horizon,
                    explanation.probability,
                    explanation.baseline,
                    explanation.summary,
                )
            )
            contribution_rows += [
                (row, part.name, part.kind, part.value, part.unit, part.log_odds, part.without, part.text, part.quote)
                for part in explanation.contributions
            ]
        risks = pd.DataFrame(risk_rows, columns=["row", "outcome", "horizon", "risk", "baseline", "summary"])
        contributions = pd.DataFrame(contribution_rows, columns=_CONTRIBUTION_COLUMNS)
        for table in (risks, contributions):
            for place, (heading, ids) in enumerate(result.id_columns.items(), start=1):
                if heading in table:
                    raise WardcastError(f'The result has a column "{heading}" of its own. Rename the one in the table.')
                table.insert(place, heading, [ids[row] for row in table["row"]])
        return cls(
            risks.astype({"risk": float, "baseline": float}), contributions.astype({"row": int, "value": float}), notes
        )

    def _describe(self) -> Overview:
        heading = f"The risks of {self.risks['risk'].count():,} of {phrase_count(len(self.risks), 'row')}, explained."
        return Overview(heading, self.notes, {"risks": self.risks, "contributions": self.contributions})


class ValidationSummary(Displayable):
    """How well a model predicted some patients. A figure `x` has its 95% interval in `x_low` and `x_high`.

    Attributes:
        notes: What was not used, and each reason to doubt the figures.

    """

    def __init__(self, result: ValidationResult, notes: list[str]) -> None:
        self._result = result
        self._report = result.report
        self.notes = notes

    @cached_property
    def performance(self) -> pd.DataFrame:
        """A row for each outcome and horizon: for the model, and then for each rival that was fitted beside it."""
        return pd.DataFrame(keys | dict(flatten_record(metrics)) for keys, metrics in self._list_models())

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """The model's performance in each subgroup that its file monitors."""
        return pd.DataFrame(
            {"outcome": result.outcome, "horizon": result.horizon, "subgroup": name, **dict(flatten_record(metrics))}
            for result in self._report.results
            for name, metrics in result.subgroups.items()
        )

    @cached_property
    def sites(self) -> pd.DataFrame:
        """The model's performance at each `site`, if each was left out in turn."""
        return pd.DataFrame(
            {"outcome": result.outcome, "horizon": result.horizon, "site": name, **dict(flatten_record(metrics))}
            for result in self._report.results
            for name, metrics in result.sites.items()
        )

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """For each bin of risk, the mean `predicted` risk and the `observed` share with the outcome."""
        return pd.DataFrame(
            keys | {"predicted": predicted, "observed": observed}
            for keys, metrics in self._list_models()
            for predicted, observed in metrics.calibration
        )

    @cached_property
    def decision_curves(self) -> pd.DataFrame:
        """The `net_benefit` of acting above each `threshold`, by each model and by the policy "treat all"."""
        curves = [(keys, metrics.net_benefit) for keys, metrics in self._list_models()]
        for result in self._report.results:
            curves.append(
                ({"outcome": result.outcome, "horizon": result.horizon, "model": "treat all"}, result.treat_all)
            )
        return pd.DataFrame(
            keys | {"threshold": threshold, "net_benefit": benefit}
            for keys, benefits in curves
            for threshold, benefit in zip(self._report.thresholds, benefits, strict=False)  # a curve may be empty
        )

    @cached_property
    def alerts(self) -> pd.DataFrame:
        """What an alert would have cost and caught, at each of several thresholds."""
        return tabulate_alerts(self._report.alerts)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """The model beside each score that `compare` named, on the same patients."""
        return tabulate_records(self._report.comparisons)

    @cached_property
    def fairness(self) -> pd.DataFrame:
        """The model's performance by sex, age, race, ethnicity and unit, and any `concerns` about a group, in words."""
        groups = self._report.fairness
        return tabulate_records(groups).assign(concerns=[" ".join(group.concerns.values()) for group in groups])

    @property
    def summary(self) -> str:
        """The findings in plain words, with which the full report opens."""
        return "\n\n".join("\n".join([section.heading, *section.paragraphs]) for section in self._report.summary)

    @cached_property
    def left_out(self) -> pd.DataFrame:
        """How many patients, rows or files were not judged, by reason."""
        return tabulate_counts(self._report.left_out_reasons)

    def as_json(self) -> dict[str, Any]:
        """Return every figure, as `wardcast validate --json` gives them."""
        figures: dict[str, Any] = json.loads(msgspec.json.encode(self._result.as_json()))
        return figures

    def save(self, path: FilePath) -> None:
        """Write the full report: as JSON if the name ends in .json, and otherwise as HTML."""
        check_report_name(to_path(path))
        self._result.write(to_path(path))

    def _list_models(self) -> list[tuple[dict[str, Any], ValidationMetrics]]:
        return [
            ({"outcome": result.outcome, "horizon": result.horizon, "model": name}, metrics)
            for result in self._report.results
            for name, metrics in [(self._report.model, result.model), *result.others.items()]
        ]

    def _describe(self) -> Overview:
        report = self._report
        tables = {
            "performance": self.performance[["outcome", "horizon", "model", "events", *_SHOWN_METRICS]],
            "sites": self.sites.filter(["outcome", "horizon", "site", "events", *_SHOWN_METRICS]),
            "comparisons": self.comparisons.filter(_SHOWN_COMPARISONS),
            "fairness": self.fairness.filter(_SHOWN_FAIRNESS),
            "left_out": self.left_out,
        }
        return Overview(
            f"Validation of {report.model}: {report.design}, on {phrase_count(report.patients, 'patient')}.",
            self.notes,
            tables,
        )


@dataclass(frozen=True, eq=False, repr=False)
class ReplaySummary(Displayable):
    """What a model would have said at each time step of some past events, and how well it did.

    Attributes:
        performance: A row for each outcome and horizon, over the time steps whose outcome is known.
        alerts: What an alert would have cost and caught, at each of several thresholds.
        episodes: For each outcome, how many patients' periods at risk taught the model, and why the others did not.
        predictions: Every recorded risk, as `wardcast replay --predictions` writes them. `time` is in UTC.
        details: All that `wardcast replay --json` gives, such as the counts of events and any drift alarms.
        notes: What was not used.

    """

    performance: pd.DataFrame
    alerts: pd.DataFrame
    episodes: pd.DataFrame
    predictions: pd.DataFrame
    details: dict[str, Any]
    notes: list[str]

    @classmethod
    def from_workflow(cls, summary: dict[str, Any], rows: Sequence[list[object]], notes: list[str]) -> Self:
        """Tabulate a replay's summary, and any `rows` of predictions, of which the first holds the headings."""
        predictions = pd.DataFrame()
        if rows:
            predictions = pd.DataFrame(rows[1:], columns=rows[0]).astype({"risk": float})
            predictions["status"] = predictions["status"].map(str)
            predictions["time"] = pd.to_datetime(predictions["time"], format="ISO8601", utc=True)
        details = json.loads(msgspec.json.encode(summary))
        performance = pd.DataFrame(details["performance"]).astype(dict.fromkeys(_REPLAY_METRICS, float))
        episodes = pd.DataFrame(
            [(outcome, *entry) for outcome, counts in summary["episodes"].items() for entry in counts.items()],
            columns=["outcome", "episodes", "count"],
        )
        return cls(performance, tabulate_alerts(summary["alerts"]), episodes, predictions, details, notes)

    def _describe(self) -> Overview:
        details = self.details
        heading = (
            f"Replayed {phrase_count(details['events'], 'event')} through {details['model']}, "
            f"of which {phrase_count(details['refused'], 'was', 'were')} refused. "
            f"It learned {phrase_count(details['lessons']['learned'], 'lesson')}, "
            f"and is at version {details['model_version']}."
        )
        tables = {"performance": self.performance, "alerts": self.alerts, "episodes": self.episodes}
        return Overview(heading, self.notes, tables)
