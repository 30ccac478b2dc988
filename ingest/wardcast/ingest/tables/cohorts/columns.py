"""Looks at the columns of a cohort's table that give a model nothing: those it does not know, and those of ids."""

import numpy as np

from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.layout import Layout
from wardcast.ingest.files.sources import InputFile
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.bindings import ColumnBinder
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.ingest.tables.formats.wide import WIDE_ROLES, reads_age_as_birth_date
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.ingest.tables.parsing.headings import column_role, plain_name
from wardcast.ingest.tables.row_events import is_table_of_events


def find_unread_columns(layout: Layout, site: Site, table: InputFile, encoding: str | None) -> list[str]:
    """Return the headings of a wide table for which a model has no use. Any other table, or file, has none."""
    if is_table_of_events(table, encoding, site):
        return []
    try:
        with table.open_table(encoding) as opened:
            header = opened.header
    except (UnicodeError, WardcastError):  # reading its rows reports that
        return []
    translator = CohortTranslator(layout.spec)
    binder = ColumnBinder(FeedMapping(layout, site, None))

    def is_read(heading: str) -> bool:
        name = plain_name(heading)
        is_age = name == "age" and reads_age_as_birth_date(layout.spec)
        has_job = is_age or translator.mentions(heading) or column_role(heading) in WIDE_ROLES
        return has_job or bool(binder.find_binding(name, None, None))

    return [heading for heading in header if heading and not is_read(heading)]


def read_id_column(table: WideTable, heading: str) -> CodedColumn:
    """Return each row's cell under a heading, exactly as text. The rows above the headings come first.

    It is empty for those, and for a row with too many or too few cells, since the cell in that place may not be its id.
    """
    header = table.cells.header
    if heading not in header:
        raise WardcastError(f'{table.path} has no column "{heading}". {suggest_choice(heading, header)}')
    column = table.cells.columns[header.index(heading)]
    codes = column.codes.copy()
    codes[list(table.cells.misfits)] = len(column.cells)
    codes = np.pad(codes, (len(table.cells.rows_above_header), 0), constant_values=len(column.cells))
    return CodedColumn([*column.cells, ""], codes)
