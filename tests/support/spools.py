"""Reads files into a spool for one model."""

from contextlib import contextmanager

from wardcast.ingest.files.chunks import read_files_for_models
from wardcast.ingest.files.history import spool_histories
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.files.spool import open_spool
from wardcast.records.times import NEVER


def spool_files(reader, *paths, encoding=None):
    """Return a context manager that gives the spool of some files or folders, with no search for stray dates."""
    chunks = read_files_for_models([reader], find_files(paths), lambda *_: None, encoding, [NEVER])
    return open_spool(chunk for [chunk] in chunks)


@contextmanager
def spool_history(reader, files):
    """Give the spool of some files that `find_files` listed, as a command would, with any stray dates refused."""
    with spool_histories([reader], files, lambda *_: None) as [spool]:
        yield spool
