"""Reads files into a spool for one model, with none of the checks on a whole history that the commands make."""

from wardcast.ingest.files.chunks import read_files_for_models
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.files.spool import open_spool
from wardcast.records.times import NEVER


def spool_files(reader, *paths, encoding=None):
    """Return a context manager that gives the spool of some files or folders."""
    chunks = read_files_for_models([reader], find_files(paths), lambda *_: None, encoding, [NEVER])
    return open_spool(chunk for [chunk] in chunks)
