"""Builds the DataFrames of the results from what the workflows return."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from wardcast.app.workflows.prediction.csv_columns import OutputColumn
from wardcast.evaluation.performance import MetricEstimate
from wardcast.ingest.files.data_frames import iter_columns
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.scoring.alert_burden import AlertBurdenReport


def flatten_record(record: Any) -> Iterator[tuple[str, object]]:
    """Yield a dataclass's fields as cells, less its lists. An estimate `x` gives `x`, `x_low` and `x_high`.

    A number that is None becomes NaN, so that a column has the same type whatever the data could give.
    """
    for field in fields(record):
        value = getattr(record, field.name)
        declared_type = str(field.type)
        if isinstance(value, list | dict):
            continue
        if MetricEstimate.__name__ in declared_type:
            yield from flatten_estimate(field.name, value)
        else:
            yield field.name, np.nan if value is None and declared_type.startswith(("int", "float")) else value


def flatten_estimate(name: str, estimate: Iterable[float] | None) -> Iterator[tuple[str, float]]:
    """Yield the cells of a value and its interval, which are NaN if there is none."""
    return zip((name, f"{name}_low", f"{name}_high"), estimate or [np.nan] * 3, strict=True)


def tabulate_columns(columns: Mapping[str, OutputColumn]) -> pd.DataFrame:
    """Return some columns of text and of numbers."""
    return pd.DataFrame(
        {
            heading: pd.Series(column.cells).array.take(column.codes) if isinstance(column, CodedColumn) else column
            for heading, column in columns.items()
        }
    )


def tabulate_records(records: Iterable[Any]) -> pd.DataFrame:
    """Return a row for each of some dataclasses."""
    return pd.DataFrame([dict(flatten_record(record)) for record in records])


def tabulate_counts(count_by_reason: Mapping[str, int]) -> pd.DataFrame:
    """Return the columns `reason` and `count`, the commonest first."""
    return pd.DataFrame(Counter(count_by_reason).most_common(), columns=["reason", "count"])


def tabulate_alerts(reports: Iterable[AlertBurdenReport]) -> pd.DataFrame:
    """Return a row for each outcome and threshold: what an alert there would have cost and caught."""
    return pd.DataFrame(
        {"outcome": report.outcome, "horizon": report.horizon, **dict(flatten_record(burden))}
        for report in reports
        for burden in report.thresholds
    )


def restore_id_types(result: pd.DataFrame, data: object, headings: Sequence[str]) -> None:
    """Replace a result's ids, which are text, by the DataFrame's own values, so that the two can be merged."""
    if isinstance(data, Mapping):
        data = list(data.values())
    [table] = data if isinstance(data, list | tuple) else [data]
    if isinstance(table, pd.DataFrame):
        for heading, values in iter_columns(table):
            if heading in headings:
                result[heading] = values.iloc[result["row"]].set_axis(result.index)
