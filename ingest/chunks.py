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

from ingest.files import file_events
from ingest.items import ignored_for, refusal_of, resources_of
from ingest.reader import Reader
from ingest.site import Site
from ingest.streams import Piece
from wardcast.errors import WardcastError
from wardcast.model.events import DeadLetter
from wardcast.model.layout import Layout
from wardcast.model.resource import Resource
from wardcast.model.spec import ModelSpec
from wardcast.model.times import ALWAYS

SHARE_FROM_BYTES = 64 * 2**20
"""Smaller input is read before a second process would have started."""

_encode = msgspec.msgpack.Encoder().encode


class Chunk(NamedTuple):
    events: int
    cells: list[Any]  # for each resource in turn: its key, patient, first known time, encoding, and if others need it
    letters: list[DeadLetter]
    ignored: Counter[str]
    last_known: int


def pack(reader: Reader, pieces: Iterable[Piece]) -> Chunk:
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
                if refusal := refusal_of(item):
                    refusals.append(refusal)
                elif reason := ignored_for(item):
                    ignored[reason] += 1
            for one in resources_of(item):
                first, last = one.known()
                latest = last if last > latest else latest
                cells += one.key, one.patient, first, _encode(one), bool(one.links or (one.notes and not one.patient))
        if refusals:
            letters.append(DeadLetter(piece, refusals))
    return Chunk(events, cells, letters, ignored, latest)


def read_files(
    reader: Reader, files: Sequence[Path], progress: Callable[[int, int], None], encoding: str | None = None
) -> Iterator[Chunk]:
    """Yield the files' chunks in order."""
    chunks = file_events(files, progress, encoding)
    if reader.survey or sum(path.stat().st_size for path in files) < SHARE_FROM_BYTES:
        yield from (pack(reader, chunk) for chunk in chunks)
        return
    # A spawned process inherits no lock on a store, and ends by itself when its pipe breaks.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    partner = context.Process(
        target=_read_odd_chunks, args=(reader.layout.spec, reader.site, files, encoding, theirs), daemon=True
    )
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


def _read_odd_chunks(
    spec: ModelSpec, site: Site, files: Sequence[Path], encoding: str | None, pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reader = Reader(Layout(spec), site)
    with suppress(BrokenPipeError):
        for chunk in islice(file_events(files, lambda done, total: None, encoding), 1, None, 2):
            pipe.send(pack(reader, chunk))
