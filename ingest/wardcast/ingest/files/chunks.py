"""Reads files of events into resources, a chunk of about 1 MiB at a time, ready for a `Spool` to store.

However many models there are, each event is split out and decoded once, and each model gets chunks of its own.

Large input is read on two cores. Both processes split all the files into the same chunks, which is cheap. This one
then parses the even chunks, while the other parses the odd ones and sends them back through a pipe.

A `Spool` is a temporary store on disk. A resource holds *facts* (values of the model's variables), and a fact's *known
time* is when it became available, such as when a result was reported. A dead letter is a refused event, with the
reasons. `ALWAYS` and `NEVER` are minus and plus infinity, so a `cutoff` of NEVER refuses nothing.
"""

import pickle
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from tempfile import TemporaryFile
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.batch_reading import read_batch
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter
from wardcast.ingest.files.input_files import ReportProgress, split_files, total_bytes
from wardcast.ingest.files.listing import ListedFile
from wardcast.ingest.files.skipped import SkippedFile, UnreadRows
from wardcast.ingest.files.sources import InputFile
from wardcast.records.events import DeadLetter
from wardcast.records.resource_batch import NO_RESOURCES, ResourceBatch
from wardcast.records.times import NEVER

PARALLEL_READ_MIN_BYTES = 64 * 2**20
"""Input smaller than this is read in one process, since it is finished before a second would have started."""


class EventChunk(NamedTuple):
    """All that was read from one chunk of events."""

    event_count: int  # resources, messages and rows, whether read, ignored or refused
    resources: ResourceBatch
    dead_letters: list[DeadLetter]
    ignored_by_reason: Counter[str]
    unused_by_reason: Counter[str]  # those that every model in the same pass ignored
    file_count: int = 0  # how many files there were, skipped ones included. Only the last chunk has these two
    skipped_files: Sequence[SkippedFile] = ()


def read_files(
    reader: EventReader, files: Sequence[ListedFile], progress: ReportProgress, encoding: str | None = None
) -> Iterator[EventChunk]:
    """Yield the files' chunks in order, for one model."""
    return (chunk for [chunk] in read_files_for_models([reader], files, progress, encoding, [NEVER]))


def read_files_for_models(
    readers: Sequence[EventReader],
    files: Sequence[ListedFile],
    progress: ReportProgress,
    encoding: str | None,
    cutoffs: Sequence[int],
) -> Iterator[list[EventChunk]]:
    """Yield the files' chunks in order, as a list with one for each reader. The readers must have the same site.

    Each refuses anything dated after its own one of the `cutoffs`. The last chunk has no events. It gives the number of
    files, lists those that were skipped, and counts the rows that a mapping left out.
    """
    skipped_files: list[SkippedFile] = []
    unread_rows: list[UnreadRows] = []
    unread_chunks = split_files(files, progress, encoding, skipped_files.append, readers[0].site, unread_rows.append)
    # A reader's survey, which counts unmapped codes, would miss whatever a second process read.
    has_survey = any(reader.survey for reader in readers)
    has_table_in_memory = any(isinstance(file, InputFile) and file.is_in_memory for file in files)
    if has_survey or has_table_in_memory or total_bytes(files) < PARALLEL_READ_MIN_BYTES:
        yield from (_read_chunk_for_models(readers, events, cutoffs) for events in unread_chunks)
    else:
        yield from _read_in_two_processes(readers, unread_chunks, files, encoding, cutoffs)
    unread_by_reason = Counter[str]()
    for reason, row_count in unread_rows:
        unread_by_reason[reason] += row_count
    last_chunk = EventChunk(
        event_count=unread_by_reason.total(),
        resources=NO_RESOURCES,
        dead_letters=[],
        ignored_by_reason=unread_by_reason,
        unused_by_reason=unread_by_reason,
        file_count=len(files),
        skipped_files=skipped_files,
    )
    yield [last_chunk] * len(readers)


def read_chunk(reader: EventReader, events: Iterable[EventOrDeadLetter], cutoff: int = NEVER) -> EventChunk:
    """Read some events into a chunk, refusing anything dated after `cutoff`."""
    [chunk] = _read_chunk_for_models([reader], list(events), [cutoff])
    return chunk


def _read_chunk_for_models(
    readers: Sequence[EventReader], events: Sequence[EventOrDeadLetter], cutoffs: Sequence[int]
) -> list[EventChunk]:
    return [EventChunk(*reading) for reading in read_batch(readers, events, cutoffs)]


def _read_in_two_processes(
    readers: Sequence[EventReader],
    unread_chunks: Iterable[Sequence[EventOrDeadLetter]],
    files: Sequence[ListedFile],
    encoding: str | None,
    cutoffs: Sequence[int],
) -> Iterator[list[EventChunk]]:
    """Yield every chunk in order, reading the even ones here and taking the odd ones from a second process."""
    # A new interpreter inherits no lock on a store, and ends by itself when its pipe breaks. Unlike one that
    # `multiprocessing` spawns, it does not run the user's own script again.
    command = [sys.executable, "-P", "-c", f"import {__name__} as chunks; chunks.send_odd_chunks()"]
    request = [reader.layout.spec for reader in readers], readers[0].site, files, encoding, cutoffs
    with TemporaryFile() as request_file:
        pickle.dump(request, request_file)
        request_file.seek(0)
        second_process = subprocess.Popen(command, stdin=request_file, stdout=subprocess.PIPE)
    with second_process:
        assert second_process.stdout
        try:
            for number, events in enumerate(unread_chunks):
                is_odd = number % 2
                yield pickle.load(second_process.stdout) if is_odd else _read_chunk_for_models(readers, events, cutoffs)
        except (EOFError, pickle.UnpicklingError):
            message = "The second reading process ended early. Check that the files are not changing."
            raise WardcastError(message) from None
        finally:
            second_process.terminate()


def send_odd_chunks() -> None:
    """Run the second process: take a request from standard input, and write chunks 1, 3, 5 and so on to its output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the first process ends this one
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # and if the first is killed, this one ends quietly
    specs, site, files, encoding, cutoffs = pickle.load(sys.stdin.buffer)
    readers = [EventReader(Layout(spec), site) for spec in specs]
    unread_chunks = split_files(files, lambda done, total: None, encoding, site=site)
    for events in islice(unread_chunks, 1, None, 2):
        # Pickled whole before it is written, since the pipe takes nothing until the first process is ready.
        sys.stdout.buffer.write(pickle.dumps(_read_chunk_for_models(readers, events, cutoffs)))
        sys.stdout.buffer.flush()
