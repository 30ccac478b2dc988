"""Explains the risk of each row of a cohort's table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wardcast.app.workflows.prediction.risks import OUTPUT_COLUMNS
from wardcast.app.workflows.prediction.table_features import RowWithoutRisk, read_table_features
from wardcast.ingest.files.sources import DataSource
from wardcast.reasoning.details.quotes import add_quotes
from wardcast.reasoning.explanation import RiskExplanation, explain
from wardcast.reasoning.subject import find_horizon_column
from wardcast.records.horizons import format_horizon
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.prediction.risks import answer_for_rows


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
    table_features = read_table_features(version, table, site_file, encoding, ids, OUTPUT_COLUMNS)
    explanations = answer_for_rows(
        version, table_features.features, table_features.reasons, column, explain, "Explaining", shows_values=True
    )
    visits = table_features.visits
    for row, explanation in enumerate(explanations):
        if explanation is not None:
            quotes = visits.quotes.get(int(visits.patients[row]), ())
            explanations[row] = add_quotes(explanation, version.model.spec, quotes, as_of=int(visits.times[row]))
    outcome, length = version.model.horizons[column]
    return TableExplanations(
        outcome,
        format_horizon(length),
        explanations,
        table_features.list_rows_without_risk(),
        table_features.list_ids(),
    )
