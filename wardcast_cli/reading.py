"""Reads the files that a command was given."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from ingest.chunks import read_files
from ingest.spool import Spool, spooled
from ingest.streams import find_files
from wardcast.errors import WardcastError
from wardcast.model.layout import Layout
from wardcast_cli.output import Report, printable


def spool_files(layout: Layout, paths: Sequence[Path], report: Report) -> AbstractContextManager[Spool]:
    files = find_files(paths)
    report("Reading events", 0, 1)
    return spooled(read_files(layout, files, partial(report, "Reading events")))


def warn_of_refusals(spool: Spool) -> None:
    """Show the first refusal. If there is nothing else, the input is wrong as a whole, so stop."""
    if first := next(spool.refusals(), None):
        example = f"{first.where}: {first.reason}"
        if spool.refused == spool.events:
            raise WardcastError(f"No event could be read. {example}")
        print(
            f"Refused {spool.refused:,} of {spool.events:,} events, such as {printable(example)}",
            file=sys.stderr,
        )
