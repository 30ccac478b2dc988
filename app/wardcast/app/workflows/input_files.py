"""Reads the files that a command was given."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from wardcast.cli.output import print_note
from wardcast.cli.progress import ProgressCallback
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
from wardcast.studies.predict import TableVisit
from wardcast.versions.model import Model


def read_sheet(path: Path, encoding: str | None) -> Sheet:
    return Sheet.read(path, encoding and validate_text_encoding(encoding))


def load_visits(
    model: Model, table: Path, site: Path | None, encoding: str | None
) -> tuple[list[TableVisit], list[str]]:
    visits, absent = read_visits(
        EventReader(model.layout, read_site(site, model.spec)), table, encoding and validate_text_encoding(encoding)
    )
    if absent:
        named = ("age" if model.spec.variables[name].element == "birthDate" else name for name in absent)
        print_note(f"{table} has no column for: {', '.join(named)}. Each is taken as unknown.")
    return visits, absent


def spool_files(
    reader: EventReader, paths: Sequence[Path], encoding: str | None, report: ProgressCallback
) -> AbstractContextManager[Spool]:
    files, encoding = find_files(paths), encoding and validate_text_encoding(encoding)
    report("Reading events", 0, 1)
    return spool_history(reader, files, partial(report, "Reading events"), encoding)


def warn_of_refusals(spool: Spool) -> None:
    """Say on standard error what was skipped, ignored and refused. If all was refused, the input is wrong, so stop."""
    account = summarise_input(spool)
    print_note(*describe_skipped_files(account.file_count, account.skipped_files))
    print_note(
        *(
            f"Ignored {count:,} of {account.event_count:,} events: {reason}."
            for reason, count in account.ignored_by_reason.items()
        )
    )
    if first := next(spool.refusals(), None):
        example = f"{first.where}: {first.reason}"
        if spool.refused_count == spool.event_count and spool.last_known == ALWAYS:
            raise WardcastError(f"No event could be read. {example}")
        print_note(f"Refused {spool.refused_count:,} of {spool.event_count:,} events, such as {example}")
        if spool.refused_count > 1:
            print_note("`wardcast check --json` lists every refusal.")
