"""Files and request bodies to events: one JSON document, or one on each line; gzipped or not."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

from ingest.fhir.elements import UNREADABLE, decode_header
from wardcast.errors import WardcastError
from wardcast.model.events import DeadLetter, Event

MAX_EVENT_BYTES = 64 * 2**20
"""The limit on one JSON document or line, after decompression."""

GZIP = b"\x1f\x8b"
_KEPT_BYTES = 4096
_SUFFIXES = (".json", ".ndjson", ".jsonl")
_SNIFFED_LINES = 20
_CHUNK_BYTES = 2**20

Piece = Event | DeadLetter
"""An event, or why its bytes cannot be had."""


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files named, with a folder standing for the JSON files under it."""
    files = []
    for path in paths:
        if path.is_dir():
            inside = [p for p in path.rglob("*") if p.name.lower().removesuffix(".gz").endswith(_SUFFIXES)]
            if not inside:
                raise WardcastError(f"{path} holds no {', '.join(_SUFFIXES)} files, gzipped or not.")
            files += sorted(inside)
        elif path.is_file():
            files.append(path)
        else:
            raise WardcastError(f"There is no file {path}.")
    return files


def file_events(files: Sequence[Path], progress: Callable[[int, int], None]) -> Iterator[list[Piece]]:
    """Yield the files' events in chunks, reporting bytes done and in all."""
    done, total = 0, sum(path.stat().st_size for path in files)
    for path in files:
        with BufferedReader(path.open("rb", buffering=0), 2**16) as file:
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(GZIP) else file
            chunk, size = [], 0
            for event in stream_events(stream, str(path)):
                chunk.append(event)
                if (size := size + (len(event.body) if isinstance(event, Event) else _KEPT_BYTES)) >= _CHUNK_BYTES:
                    yield chunk
                    chunk, size = [], 0
                    progress(done + file.tell(), total)
            yield chunk
        progress(done := done + path.stat().st_size, total)


def stream_events(stream: IO[bytes], name: str) -> Iterator[Piece]:
    lines = _lines(stream, name)
    head = list(islice(lines, _SNIFFED_LINES))
    if _is_line_by_line([line for _, line in head]):
        for number, line in chain(head, lines):
            yield line if isinstance(line, DeadLetter) else Event(f"{name}:{number}", line)
    else:
        document = _joined(chain(head, lines), name)
        yield document if isinstance(document, DeadLetter) else Event(name, document)


def _lines(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes | DeadLetter]]:
    """Yield the numbered lines that are not blank."""
    number = 0
    try:
        while line := stream.readline(MAX_EVENT_BYTES + 1):
            number += 1
            if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                yield (
                    number,
                    DeadLetter.whole(name, "This is UTF-16, and FHIR is UTF-8. Save it as UTF-8.", line[:_KEPT_BYTES]),
                )
                return
            if len(line) > MAX_EVENT_BYTES:
                yield number, _too_large(f"{name}:{number}", line)
                while line and not line.endswith(b"\n"):
                    line = stream.readline(2**20)
            elif (line := line.removeprefix(codecs.BOM_UTF8)) and not line.isspace():
                yield number, line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield (
            number + 1,
            DeadLetter.whole(f"{name}:{number + 1}", f"The gzip data is cut off or damaged here: {error}.", b""),
        )


def _is_line_by_line(head: Sequence[bytes | DeadLetter]) -> bool:
    """Tell NDJSON from one document spread over lines, even when its first lines are damaged.

    Within a document, a line that holds a whole resource can only be followed by punctuation.
    """
    following = [line.lstrip()[:1] if isinstance(line, bytes) else b"" for line in [*head[1:], b""]]
    return len(head) < 2 or any(
        after not in (b",", b"]", b"}") and isinstance(line, bytes) and _is_resource(line)
        for line, after in zip(head, following, strict=True)
    )


def _is_resource(line: bytes) -> bool:
    try:
        return bool(decode_header(line).resource_type)
    except UNREADABLE:
        return False


def _joined(lines: Iterable[tuple[int, bytes | DeadLetter]], name: str) -> bytes | DeadLetter:
    document = bytearray()
    for _, line in lines:
        if isinstance(line, DeadLetter):
            return line
        document += line
        if len(document) > MAX_EVENT_BYTES:
            return _too_large(name, bytes(document[:_KEPT_BYTES]))
    return bytes(document)


def _too_large(where: str, start: bytes) -> DeadLetter:
    reason = f"This event is over the limit of {MAX_EVENT_BYTES // 2**20} MiB. Split it, or send NDJSON."
    return DeadLetter.whole(where, reason, start[:_KEPT_BYTES])
