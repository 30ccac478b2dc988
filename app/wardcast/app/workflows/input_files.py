"""Reads the files that a workflow was given, and tells the user what in them could not be used."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from wardcast.app.notes import notify
from wardcast.errors import WardcastError
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.history import spool_history
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import describe_skipped_files, summarise_input
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.tables.cohorts.visits import read_visits
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.records.times import ALWAYS
from wardcast.studies.episodes import ProgressCallback
from wardcast.studies.predict import TableVisit
from wardcast.versions.model import Model


def read_sheet(path: Path, encoding: str | None) -> Sheet:
    """Read a CSV file as plain columns of text, with no model to give them a meaning."""
    return Sheet.read(path, encoding and validate_text_encoding(encoding))


def load_visits(
    model: Model, table: Path, site_file: Path | None, encoding: str | None
) -> tuple[list[TableVisit], list[str]]:
    """Return each row of a cohort's table as a visit, and the model's variables for which it has no column."""
    reader = EventReader(model.layout, read_site(site_file, model.spec))
    visits, absent_variables = read_visits(reader, table, encoding and validate_text_encoding(encoding))
    if absent_variables:
        headings = ("age" if model.spec.variables[name].element == "birthDate" else name for name in absent_variables)
        notify(f"{table} has no column for: {', '.join(headings)}. Each is taken as unknown.")
    return visits, absent_variables


def spool_files(
    reader: EventReader, paths: Sequence[Path], encoding: str | None, progress: ProgressCallback
) -> AbstractContextManager[Spool]:
    """Read files and folders of events into a spool: a temporary copy that can be read back by time or by patient."""
    files = find_files(paths)
    encoding = encoding and validate_text_encoding(encoding)
    progress("Reading events", 0, 1)
    return spool_history(reader, files, partial(progress, "Reading events"), encoding)


def warn_of_refusals(spool: Spool) -> None:
    """Send notes of what was skipped, ignored and refused. If all was refused, the input is wrong, so raise."""
    summary = summarise_input(spool)
    notify(*describe_skipped_files(summary.file_count, summary.skipped_files))
    for reason, count in summary.ignored_by_reason.items():
        notify(f"Ignored {count:,} of {summary.event_count:,} events: {reason}.")
    first_refusal = next(spool.refusals(), None)
    if first_refusal is None:
        return
    example = f"{first_refusal.where}: {first_refusal.reason}"
    # An event counts as refused even if only a part of it was. So also check that no value at all was read,
    # which leaves `last_known` at `ALWAYS` (minus infinity).
    if spool.refused_count == spool.event_count and spool.last_known == ALWAYS:
        raise WardcastError(f"No event could be read. {example}")
    notify(f"Refused {spool.refused_count:,} of {spool.event_count:,} events, such as {example}")
    if spool.refused_count > 1:
        notify("`wardcast check --json` lists every refusal.")
