"""Reads the files that a workflow was given, and tells the user what in them could not be used."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from wardcast.app.notes import notify
from wardcast.errors import WardcastError
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.history import spool_histories
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import describe_skipped_files
from wardcast.ingest.mapping.site_file import validate_text_encoding
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.phrases import phrase_count
from wardcast.progress import report_progress
from wardcast.records.times import ALWAYS


def read_sheet(table: DataSource, encoding: str | None) -> Sheet:
    """Read a table as plain columns of text, with no model to give them a meaning."""
    return Sheet.read(table, encoding and validate_text_encoding(encoding))


@contextmanager
def spool_files(reader: EventReader, paths: Sequence[DataSource], encoding: str | None) -> Iterator[Spool]:
    """Read files and folders of events into a spool: a temporary copy that can be read back by time or by patient."""
    with spool_files_for_models([reader], paths, encoding) as [spool]:
        yield spool


def spool_files_for_models(
    readers: Sequence[EventReader], paths: Sequence[DataSource], encoding: str | None
) -> AbstractContextManager[list[Spool]]:
    """Read files and folders in one pass, into a spool for each reader. The readers must have the same site."""
    files = find_files(paths)
    encoding = encoding and validate_text_encoding(encoding)
    report_progress("Reading events", 0, 1)
    return spool_histories(readers, files, partial(report_progress, "Reading events"), encoding)


def warn_of_refusals(spool: Spool) -> None:
    """Send notes of what was skipped, ignored and refused. If all was refused, the input is wrong, so raise."""
    warn_of_unused_input(spool)
    warn_of_refused_events(spool)


def warn_of_unused_input(spool: Spool) -> None:
    """Send notes of the files that were skipped, and of the events that no model in the spool's pass has a use for."""
    notify(*describe_skipped_files(spool.file_count, spool.skipped_files))
    for reason, count in spool.unused_by_reason.most_common():
        notify(f"Ignored {count:,} of {phrase_count(spool.event_count, 'event')}: {reason}.")


def warn_of_refused_events(spool: Spool, model_name: str | None = None) -> None:
    """Send a note of what was refused, or raise if all was. Give `model_name` if several models read the files."""
    first_refusal = next(spool.refusals(), None)
    if first_refusal is None:
        return
    example = f"{first_refusal.where}: {first_refusal.reason}"
    prefix = f"{model_name}: " if model_name else ""
    # An event counts as refused even if only a part of it was. So also check that no value at all was read,
    # which leaves `last_known` at `ALWAYS` (minus infinity).
    if spool.refused_count == spool.event_count and spool.last_known == ALWAYS:
        raise WardcastError(f"{prefix}No event could be read. {example}")
    notify(f"{prefix}Refused {spool.refused_count:,} of {phrase_count(spool.event_count, 'event')}, such as {example}")
    if spool.refused_count > 1:
        notify("`wardcast check --json` lists every refusal.")
