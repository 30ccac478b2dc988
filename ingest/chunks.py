"""Reads files a chunk of events at a time, on two cores if they are large."""

import multiprocessing
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ingest.fhir.reader import FhirReader
from ingest.streams import Piece, file_events
from wardcast.errors import WardcastError
from wardcast.model.events import DeadLetter, Refusal
from wardcast.model.facts import Resource
from wardcast.model.layout import Layout
from wardcast.model.spec import ModelSpec
from wardcast.model.times import ALWAYS

SHARE_FROM_BYTES = 64 * 2**20
"""Smaller input is read before a second process would have started."""

_encode = msgspec.msgpack.Encoder().encode


class Chunk(NamedTuple):
    events: int
    cells: list[Any]  # for each resource in turn: its key, patient, first known time and encoding
    letters: list[DeadLetter]
    ignored: Counter[str]
    last_known: int


def pack(reader: FhirReader, pieces: Iterable[Piece]) -> Chunk:
    events, cells, letters, ignored, latest = 0, list[Any](), [], Counter[str](), ALWAYS
    for piece in pieces:
        if isinstance(piece, DeadLetter):
            events += 1
            letters.append(piece)
            continue
        refusals = []
        for item in reader.read(piece.body, piece.where):
            events += 1
            if not isinstance(item, Resource):
                if isinstance(item, Refusal):
                    refusals.append(item)
                    continue
                ignored[item.reason] += 1
                if item.tombstone is None:
                    continue
                item = item.tombstone
            first, last = item.known()
            latest = last if last > latest else latest
            cells += item.key, item.patient, first, _encode(item)
        if refusals:
            letters.append(DeadLetter(piece, refusals))
    return Chunk(events, cells, letters, ignored, latest)


def read_files(layout: Layout, files: Sequence[Path], progress: Callable[[int, int], None]) -> Iterator[Chunk]:
    """Yield the files' chunks in order."""
    reader, chunks = FhirReader(layout), file_events(files, progress)
    if sum(path.stat().st_size for path in files) < SHARE_FROM_BYTES:
        yield from (pack(reader, chunk) for chunk in chunks)
        return
    # A spawned process inherits no lock on a store, and ends by itself when its pipe breaks.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    partner = context.Process(target=_read_odd_chunks, args=(layout.spec, files, theirs), daemon=True)
    partner.start()
    theirs.close()
    try:
        for number, chunk in enumerate(chunks):
            yield ours.recv() if number % 2 else pack(reader, chunk)
    except EOFError:
        raise WardcastError("The second reading process ended early. Check that the files are not changing.") from None
    finally:
        ours.close()
        partner.terminate()
        partner.join()


def _read_odd_chunks(spec: ModelSpec, files: Sequence[Path], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reader = FhirReader(Layout(spec))
    with suppress(BrokenPipeError):
        for chunk in islice(file_events(files, lambda done, total: None), 1, None, 2):
            pipe.send(pack(reader, chunk))
