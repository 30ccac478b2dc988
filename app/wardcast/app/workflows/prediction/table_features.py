"""Reads a cohort's table for the commands that answer for each of its rows, and words why some get no answer."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wardcast.app.notes import notify
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch
from wardcast.ingest.files.sources import DataSource, path_of
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.tables.cohorts.columns import read_id_column
from wardcast.ingest.tables.cohorts.visits import read_visits, read_wide_table
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.phrases import phrase_count
from wardcast.progress import report_progress
from wardcast.studies.prediction.visits import TableVisits, build_visit_features
from wardcast.versions.version import ModelVersion

_REASONS_SHOWN = 10


class RowWithoutRisk(NamedTuple):
    """A row that got no risk: its number from 0, its place in the file, and why."""

    row: int
    where: str
    reason: str


@dataclass(frozen=True, eq=False)
class TableFeatures:
    """What a model is given for each row of a table."""

    visits: TableVisits
    features: FeatureBatch
    reasons: list[str]  # why each row has no risk; empty if it has one
    absent_variables: list[str]  # those for which the table has no column
    id_columns: dict[str, CodedColumn]  # by heading

    def list_rows_without_risk(self) -> list[RowWithoutRisk]:
        """Return the rows that have a reason to get no risk."""
        locate = self.visits.locate
        return [RowWithoutRisk(row, locate(row), reason) for row, reason in enumerate(self.reasons) if reason]

    def list_ids(self) -> dict[str, list[str]]:
        """Return each row's cell in each of the `id_columns`."""
        return {heading: column.to_list() for heading, column in self.id_columns.items()}


def read_table_features(
    version: ModelVersion,
    source: DataSource,
    site_file: Path | None,
    encoding: str | None,
    ids: Sequence[str] = (),
    output_columns: Collection[str] = (),
) -> TableFeatures:
    """Read a table. `ids` are the headings of columns to copy, as text, into an output that has `output_columns`."""
    spec = version.model.spec
    report_progress("Reading the table")
    site = read_site(site_file, spec)
    table = read_wide_table(source, encoding and validate_text_encoding(encoding), site)
    visits, absent_variables = read_visits(version.model.layout, site, table)
    if absent_variables:
        headings = ("age" if spec.variables[name].element == "birthDate" else name for name in absent_variables)
        notify(f"{path_of(source)} has no column for: {', '.join(headings)}. Each is taken as unknown.")
    for heading in ids:
        if heading in output_columns:
            raise WardcastError(f'The output has a column "{heading}" of its own. Rename the one in the table.')
    id_columns = {heading: read_id_column(table, heading) for heading in ids}
    features, reasons = build_visit_features(version, visits, absent_variables)
    return TableFeatures(visits, features, reasons, absent_variables, id_columns)


def describe_rows_without_risk(rows: Sequence[RowWithoutRisk], row_count: int, how_to_list: str) -> list[str]:
    """Return lines on the commonest reasons that rows have no risk, each with the first row that it applies to."""
    if not rows:
        return []
    lines = [f"No risk for {len(rows):,} of {phrase_count(row_count, 'row')}:"]
    count_by_reason = Counter(row.reason for row in rows)
    for reason, count in count_by_reason.most_common(_REASONS_SHOWN):
        first_place = next(row.where for row in rows if row.reason == reason)
        others = f" and {count - 1:,} more" if count > 1 else ""
        lines.append(f"  {first_place}{others}: {reason}")
    if len(count_by_reason) > _REASONS_SHOWN:
        lines.append(f"  Other reasons: {len(count_by_reason) - _REASONS_SHOWN:,}. {how_to_list} lists them all.")
    return lines
