"""Reads files a chunk of events at a time, on two cores if they are large."""

import multiprocessing
import signal
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from multiprocessing.connection import Connection
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import msgspec
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.checks.date_outliers import refuse_after_cutoff
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter
from wardcast.ingest.files.input_files import split_files, total_bytes
from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.items import ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX
from wardcast.records.events import DeadLetter
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, NEVER
from wardcast.spec.schema import ModelSpec

PARALLEL_READ_MIN_BYTES = 64 * 2**20
"""Smaller input is read before a second process would have started."""

_encode = msgspec.msgpack.Encoder().encode
_links = attrgetter("links")


class ResourceGroup(Struct, array_like=True, gc=False):
    """Resources that follow each other, and have one patient and one first known time."""

    size: int
    patient: str | None
    first_known: int
    is_shared: bool  # other patients' facts may depend on it
    content: bytes

    @classmethod
    def from_resources(cls, own: Sequence[Resource], known: int) -> "ResourceGroup":
        patient = own[0].patient
        is_shared = any(map(_links, own)) or (not patient and any(one.deferred for one in own))
        return cls(len(own), patient, known, is_shared, _encode(own))


class EventChunk(NamedTuple):
    event_count: int
    groups: list[ResourceGroup]
    key_checksums: "array[int]"  # of each resource's key
    dead_letters: list[DeadLetter]
    ignored_by_reason: Counter[str]
    last_known: int
    known_times: Collection[int]  # at which its resources begin and cease to become known
    file_count: int = 0  # how many files it accounts for, the skipped ones among them
    skipped_files: Sequence[SkippedFile] = ()


def read_chunk(reader: EventReader, pieces: Iterable[EventOrDeadLetter], cutoff: int = NEVER) -> EventChunk:
    """Read some events into a chunk, refusing what is dated after `cutoff`."""
    events, read, letters, ignored = 0, list[Resource](), [], Counter[str]()
    for piece in pieces:
        if isinstance(piece, DeadLetter):
            events += 1
            letters.append(piece)
            continue
        refusals = []
        items = reader.read(piece.body, piece.where)
        if cutoff != NEVER:
            items = [
                refuse_after_cutoff(cutoff, item, piece.where, all_or_nothing=piece.body.startswith(ROW_EVENT_PREFIX))
                for item in items
            ]
        for item in items:
            events += 1
            if isinstance(item, Resource):
                read.append(item)
                continue
            read += resources_of(item)
            if refusal := refusal_of(item):
                refusals.append(refusal)
            elif reason := ignored_reason_of(item):
                ignored[reason] += 1
        if refusals:
            letters.append(DeadLetter(piece, refusals))
    groups, latest, times = [], ALWAYS, set[int]()
    for (_, (first, last)), own in groupby(read, lambda one: (one.patient, one.known_time_range())):
        groups.append(ResourceGroup.from_resources(list(own), first))
        latest = max(latest, last)
        times.update((first, last))
    checksums = array("I", [crc32(one.key.encode()) for one in read])
    return EventChunk(events, groups, checksums, letters, ignored, latest, times)


def read_files(
    reader: EventReader,
    files: Sequence[Path | SkippedFile],
    progress: Callable[[int, int], None],
    encoding: str | None = None,
    cutoff: int = NEVER,
) -> Iterator[EventChunk]:
    """Yield the files' chunks in order, and last a chunk with no events that accounts for the files."""
    skipped = list[SkippedFile]()
    yield from _packed(reader, split_files(files, progress, encoding, skipped.append), files, encoding, cutoff)
    yield read_chunk(reader, ())._replace(file_count=len(files), skipped_files=skipped)


def _packed(
    reader: EventReader,
    chunks: Iterable[list[EventOrDeadLetter]],
    files: Sequence[Path | SkippedFile],
    encoding: str | None,
    cutoff: int,
) -> Iterator[EventChunk]:
    if reader.survey or total_bytes(files) < PARALLEL_READ_MIN_BYTES:
        yield from (read_chunk(reader, chunk, cutoff) for chunk in chunks)
        return
    # A spawned process inherits no lock on a store, and ends by itself when its pipe breaks.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    partner = context.Process(
        target=_read_odd_chunks, args=(reader.layout.spec, reader.site, files, encoding, cutoff, theirs), daemon=True
    )
    partner.start()
    theirs.close()
    try:
        for number, chunk in enumerate(chunks):
            yield ours.recv() if number % 2 else read_chunk(reader, chunk, cutoff)
    except EOFError:
        raise WardcastError("The second reading process ended early. Check that the files are not changing.") from None
    finally:
        ours.close()
        partner.terminate()
        partner.join()


def _read_odd_chunks(
    spec: ModelSpec,
    site: Site,
    files: Sequence[Path | SkippedFile],
    encoding: str | None,
    cutoff: int,
    pipe: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reader = EventReader(Layout(spec), site)
    with suppress(BrokenPipeError):
        for chunk in islice(split_files(files, lambda done, total: None, encoding), 1, None, 2):
            pipe.send(read_chunk(reader, chunk, cutoff))
