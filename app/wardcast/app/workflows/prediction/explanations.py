"""Explains the risk of each row of a cohort's table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wardcast.app.workflows.prediction.risks import OUTPUT_COLUMNS
from wardcast.app.workflows.prediction.table_features import RowWithoutRisk, read_table_features
from wardcast.ingest.files.sources import DataSource
from wardcast.progress import report_progress
from wardcast.reasoning.details.quotes import add_quotes
from wardcast.reasoning.explanation import RiskExplanation, explain
from wardcast.reasoning.subject import Subject, find_horizon_column
from wardcast.records.horizons import format_horizon
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.prediction.risks import build_row_subject
from wardcast.studies.prediction.visits import TableVisits


@dataclass(frozen=True)
class TableExplanations:
    """Why each row of a table has its risk of one outcome by one horizon."""

    outcome: str
    horizon: str
    explanations: list[RiskExplanation | None]  # one for each row, or None if it has no risk
    rows_without_risk: list[RowWithoutRisk]
    id_columns: dict[str, list[str]]


def explain_table(
    model: str | ModelSource,
    table: DataSource,
    *,
    outcome: str | None = None,
    horizon: str | None = None,
    ids: Sequence[str] = (),
    site_file: Path | None = None,
    encoding: str | None = None,
) -> TableExplanations:
    """Explain the risk that `predict_table` gives each row, at the first of the model's horizons that matches."""
    version = load_model_source(model).first_version()
    column = find_horizon_column(version.model, outcome, horizon)
    read = read_table_features(version, table, site_file, encoding, ids, OUTPUT_COLUMNS)
    explanations: list[RiskExplanation | None] = []
    for row, reason in enumerate(read.reasons):
        report_progress("Explaining", row, len(read.reasons))
        if reason:
            explanations.append(None)
        else:
            subject = build_row_subject(version, read.features, row, column)
            explanations.append(_explain_visit(subject, read.visits, row))
    outcome, length = version.model.horizons[column]
    return TableExplanations(
        outcome, format_horizon(length), explanations, read.list_rows_without_risk(), read.list_ids()
    )


def _explain_visit(subject: Subject, visits: TableVisits, row: int) -> RiskExplanation:
    quotes = visits.quotes.get(int(visits.patients[row]), ())
    return add_quotes(explain(subject), subject.model.spec, quotes, as_of=int(visits.times[row]))
