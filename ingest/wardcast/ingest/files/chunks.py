"""Reads files of events into resources, a chunk of about 1 MiB at a time, ready for a `Spool` to store.

However many models there are, each event is split out and decoded once, and each model gets chunks of its own.

A long reading is shared with a second process, which `spooling.second_process` runs.

A `Spool` is a temporary store on disk. A resource holds *facts* (values of the model's variables), and a fact's *known
time* is when it became available, such as when a result was reported. A dead letter is a refused event, with the
reasons. `ALWAYS` and `NEVER` are minus and plus infinity, so a `cutoff` of NEVER refuses nothing.
"""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wardcast.ingest.batch_reading import BatchReading, read_batch
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter
from wardcast.ingest.files.input_files import ReportProgress, split_files, total_bytes
from wardcast.ingest.files.listing import ListedFile
from wardcast.ingest.files.skipped import SkippedFile, UnreadRows
from wardcast.ingest.files.sources import InputFile
from wardcast.ingest.spooling.second_process import SecondProcess
from wardcast.records.events import DeadLetter
from wardcast.records.resource_batch import NO_RESOURCES, ResourceBatch
from wardcast.records.times import NEVER

PARALLEL_READ_MIN_BYTES = 512 * 2**20
"""For input of this size a second process is started at once. Less may be finished before that would be ready."""
_PARALLEL_READ_MIN_SECONDS = 1.5
"""It is also started once smaller input, such as a compressed table, has taken this long."""


class EventChunk(NamedTuple):
    """All that was read from one chunk of events."""

    event_count: int  # resources, messages and rows, whether read, ignored or refused
    resources: ResourceBatch
    dead_letters: list[DeadLetter]
    ignored_by_reason: Counter[str]
    unused_by_reason: Counter[str]  # those that every model in the same pass ignored
    packed: bytes = b""  # the resources as a second process sent them, if it read them
    file_count: int = 0  # how many files there were, skipped ones included. Only the last chunk has these two
    skipped_files: Sequence[SkippedFile] = ()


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
    if has_survey or has_table_in_memory or _count_cores() < 2:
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
    """Yield every chunk in order. Once the reading proves to be long, a second process takes half of them."""
    is_large = total_bytes(files) >= PARALLEL_READ_MIN_BYTES
    start_at = time.monotonic() + (0 if is_large else _PARALLEL_READ_MIN_SECONDS)
    second_process = None
    try:
        for number, events in enumerate(unread_chunks):
            if not second_process and time.monotonic() >= start_at:
                second_process = SecondProcess(readers, files, encoding, cutoffs)
            if second_process and (sent := second_process.offer(number, events)):
                yield [_unpack_chunk(reading, packed) for reading, packed in sent]
            else:
                yield _read_chunk_for_models(readers, events, cutoffs)
    finally:
        if second_process:
            second_process.stop()


def _unpack_chunk(reading: BatchReading, packed: bytes) -> EventChunk:
    return EventChunk(*reading._replace(resources=ResourceBatch.from_bytes(packed)), packed)


def _count_cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
