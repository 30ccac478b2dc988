"""Reads the files that a command was given."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from ingest.chunks import read_files
from ingest.files import find_files
from ingest.reader import Reader
from ingest.site import text_encoding
from ingest.spool import Spool, spooled
from wardcast.errors import WardcastError
from wardcast.model.times import ALWAYS
from wardcast_cli.output import Report, printable


def spool_files(
    reader: Reader, paths: Sequence[Path], encoding: str | None, report: Report
) -> AbstractContextManager[Spool]:
    files, encoding = find_files(paths), encoding and text_encoding(encoding)
    report("Reading events", 0, 1)
    return spooled(read_files(reader, files, partial(report, "Reading events"), encoding))


def warn_of_refusals(spool: Spool) -> None:
    """Show the first refusal. If there is nothing else, the input is wrong as a whole, so stop."""
    if first := next(spool.refusals(), None):
        example = f"{first.where}: {first.reason}"
        if spool.refused == spool.events and spool.last_known == ALWAYS:
            raise WardcastError(f"No event could be read. {example}")
        print(
            f"Refused {spool.refused:,} of {spool.events:,} events, such as {printable(example)}",
            file=sys.stderr,
        )
