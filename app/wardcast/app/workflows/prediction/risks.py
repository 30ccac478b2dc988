"""Gives the risks for each row of a cohort's table, for `wardcast predict`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wardcast.app.workflows.prediction.csv_columns import OutputColumn, write_csv_columns
from wardcast.app.workflows.prediction.table_features import RowWithoutRisk, read_table_features
from wardcast.arrays import Floats, Mask
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.phrases import phrase_count
from wardcast.predictors.paired_risks import PairedRiskTotals
from wardcast.reasoning.treatments import treatment_assumption
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.prediction.risks import OutcomeRisks, RiskRequest, predict
from wardcast.versions.model import Model

_DIFFERENCE_COLUMNS = ("comparator", "difference", "difference_low", "difference_high")
OUTPUT_COLUMNS = (
    "row",
    "outcome",
    "horizon",
    "risk",
    "low",
    "high",
    "unsupported",
    "reason",
    "caution",
    *_DIFFERENCE_COLUMNS,
)


class MeanRisk(NamedTuple):
    """The mean risk of one outcome by one horizon, over the rows that got one."""

    outcome: str
    horizon: str
    risk: float


class MeanDifference(NamedTuple):
    """The rows' mean risk with some treatments set, less their mean `comparator` risk, with a 90% credible interval."""

    outcome: str
    horizon: str
    comparator: float
    difference: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False)
class TablePredictions:
    """The risks for a table. Its output has a line for each row, outcome and point in time."""

    model: Model
    table: DataSource
    outcomes: list[OutcomeRisks]
    has_risk: Mask  # for each row
    rows_without_risk: list[RowWithoutRisk]
    absent_variables: list[str]  # those for which the table has no column
    assumption: str | None  # if treatments were set, the sentence that says how far the risks are causal
    mean_differences: list[MeanDifference]  # empty unless treatments were set
    id_columns: dict[str, CodedColumn]  # by heading, each row's cell
    has_intervals: bool
    has_differences: bool  # whether the output has the comparator's risk, and the difference from it

    @property
    def row_count(self) -> int:
        """How many rows the table has."""
        return len(self.has_risk)

    def count_unsupported_rows(self) -> int:
        """Count the rows for which the model has seen no patient like them with the treatment that was set."""
        return len({row for risks in self.outcomes for row in compress(count(), risks.unsupported)})

    def describe_unsupported_rows(self) -> list[str]:
        """Return a line on the rows that `count_unsupported_rows` counts, if there are any."""
        row_count = self.count_unsupported_rows()
        if not row_count:
            return []
        rows = phrase_count(row_count, "row")
        return [f"For {rows}, no data supports that treatment. The column `unsupported` says why."]

    def count_cautions(self) -> dict[str, int]:
        """Count the rows that have each caution."""
        by_outcome = [risks.cautions for risks in self.outcomes if any(risks.cautions)]
        counts = Counter[str]()
        for cautions, row_count in Counter(zip(*by_outcome, strict=True)).items():
            counts.update(dict.fromkeys(filter(None, cautions), row_count))
        return counts

    def describe_cautions(self) -> list[str]:
        """Return a line for each caution that some rows have."""
        return [
            f"For {row_count:,} of {phrase_count(self.row_count, 'row')}, as the column `caution` says: {caution}"
            for caution, row_count in self.count_cautions().items()
        ]

    def compute_mean_risks(self) -> list[MeanRisk]:
        """Return the mean risk of each outcome and point in time, if any row has a risk."""
        if not self.has_risk.any():
            return []
        return [
            MeanRisk(risks.outcome, point, float(column[self.has_risk].mean()))
            for risks in self.outcomes
            for point, column in zip(risks.points, risks.risks.T, strict=True)
        ]

    def tabulate(self) -> dict[str, OutputColumn]:
        """Return the output's columns by heading, with NaN for a missing number.

        A row with no risk has a line for each horizon, but none for the other steps of a curve.
        """
        outcomes = self.outcomes
        is_horizon = np.concatenate([risks.is_horizon for risks in outcomes])
        rows, points = np.nonzero(self.has_risk[:, None] | is_horizon)
        line_outcomes = np.repeat(np.arange(len(outcomes), dtype=np.int32), [len(risks.points) for risks in outcomes])
        line_outcomes = line_outcomes[points]

        def list_numbers(by_outcome: list[Floats]) -> Floats:
            return np.hstack(by_outcome)[rows, points].T

        def list_texts(by_outcome: list[list[str]]) -> CodedColumn:
            texts = CodedColumn.from_cells(chain.from_iterable(by_outcome))
            return CodedColumn(texts.cells, texts.codes.reshape(len(outcomes), -1)[line_outcomes, rows])

        columns: dict[str, OutputColumn] = {"row": rows}
        columns |= {heading: CodedColumn(ids.cells, ids.codes[rows]) for heading, ids in self.id_columns.items()}
        columns["outcome"] = CodedColumn([risks.outcome for risks in outcomes], line_outcomes)
        point_names = [point for risks in outcomes for point in risks.points]
        columns["horizon"] = CodedColumn(point_names, points.astype(np.int32))
        columns["risk"] = list_numbers([risks.risks for risks in outcomes])
        if self.has_intervals:
            columns["low"], columns["high"] = list_numbers([risks.bounds for risks in outcomes])
        if self.assumption:
            columns["unsupported"] = list_texts([risks.unsupported for risks in outcomes])
        if self.has_differences:
            columns |= zip(_DIFFERENCE_COLUMNS, list_numbers([risks.comparisons for risks in outcomes]), strict=True)
        if any(any(risks.cautions) for risks in outcomes):
            columns["caution"] = list_texts([risks.cautions for risks in outcomes])
        return columns

    def write(self, output: Path) -> None:
        """Write the predictions as CSV. A missing risk is an empty cell."""
        write_csv_columns(output, self.tabulate(), protected_paths=[self.table])


def predict_table(
    model: str | ModelSource,
    table: DataSource,
    *,
    treatments: Mapping[str, str] | None = None,
    versus: Mapping[str, str] | None = None,
    every_step: bool = False,
    intervals: bool = False,
    ids: Sequence[str] = (),
    site_file: Path | None = None,
    encoding: str | None = None,
) -> TablePredictions:
    """Return the risks for each row of a table, with `treatments` set for everyone.

    `treatments` is a what-if: it gives each named treatment that value, whatever the table says.
    Those risks are compared with the ones under the treatments in `versus` or, without it, under each row's own.
    The risks are at the model's horizons or, with `every_step`, at each step up to the last horizon. `intervals` gives
    each its 90% interval. `ids` are the headings of columns to copy into the output.
    """
    version = load_model_source(model).first_version()
    table_features = read_table_features(version, table, site_file, encoding, ids, OUTPUT_COLUMNS)
    has_risk = np.array([not reason for reason in table_features.reasons])
    outcomes = predict(
        version, table_features.features, has_risk, RiskRequest(treatments or {}, versus, every_step, intervals)
    )
    totals = {(risks.outcome, point): total for risks in outcomes for point, total in risks.totals.items()}
    return TablePredictions(
        model=version.model,
        table=table,
        outcomes=outcomes,
        has_risk=has_risk,
        rows_without_risk=table_features.list_rows_without_risk(),
        absent_variables=table_features.absent_variables,
        assumption=treatment_assumption(version.model) if treatments else None,
        mean_differences=list_mean_differences(totals),
        id_columns=table_features.id_columns,
        has_intervals=intervals,
        has_differences=bool(treatments and (intervals or versus)),
    )


def list_mean_differences(totals: Mapping[tuple[str, str], PairedRiskTotals]) -> list[MeanDifference]:
    """Return the mean difference that the treatments make, at each outcome and horizon."""
    means = {key: horizon_totals.compare_means() for key, horizon_totals in totals.items()}
    return [MeanDifference(*key, mean.comparator, mean.difference, mean.interval) for key, mean in means.items()]
