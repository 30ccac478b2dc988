"""Finds, opens and splits the files that a command is given."""

import codecs
import gzip
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader, RawIOBase, TextIOWrapper
from pathlib import Path
from typing import IO, Any, cast

from ingest.streams import GZIP, HEAD_BYTES, KEPT_BYTES, Piece, is_hl7, is_xml, stream_events
from ingest.tables.files import OpenText, table_events
from wardcast.errors import WardcastError
from wardcast.model.events import DeadLetter, Event

MAX_EXPANSION = 400
"""How many times its own size a gzipped file may become. Real exports grow 10 to 50 times."""
_TABLES = (".csv", ".tsv", ".tab")
_SUFFIXES = (".json", ".ndjson", ".jsonl", ".xml", ".hl7", *_TABLES)
_CHUNK_BYTES = 2**20
_ALWAYS_EXPANDED = 2**26


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files named. A folder stands for those under it that have a known suffix, or hold HL7 v2."""
    files = []
    for path in paths:
        if path.is_dir():
            inside = [p for p in path.rglob("*") if p.is_file() and not p.name.startswith((".", "~$"))]
            if not (inside := [p for p in inside if _suffix(p) in _SUFFIXES or is_hl7(_head(p, None)[:64])]):
                raise WardcastError(f"{path} holds no {', '.join(_SUFFIXES)} files, gzipped or not.")
            files += sorted(inside)
        elif path.is_file():
            files.append(path)
        else:
            raise WardcastError(f"There is no file {path}.")
    return files


def file_events(
    files: Sequence[Path], progress: Callable[[int, int], None], encoding: str | None = None
) -> Iterator[list[Piece]]:
    """Yield the files' events in chunks, reporting bytes done and in all."""
    done, total = 0, sum(path.stat().st_size for path in files)
    stems = Counter[str]()
    for path in files:
        chunk, size = [], 0
        stems[stem := Path(path.name.removesuffix(".gz")).stem] += 1
        for event, position in _events(path, stem if stems[stem] == 1 else f"{stem}({stems[stem]})", encoding):
            chunk.append(event)
            if (size := size + (len(event.body) if isinstance(event, Event) else KEPT_BYTES)) >= _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
                progress(done + position(), total)
        yield chunk
        progress(done := done + path.stat().st_size, total)


def _events(path: Path, stem: str, encoding: str | None) -> Iterator[tuple[Piece, Callable[[], int]]]:
    head, name = _head(path, encoding), str(path)
    is_json = b'"resourceType"' in head or b"{" in head.removeprefix(codecs.BOM_UTF8).lstrip()[:20]
    tabular = is_table(path) or (_suffix(path) not in _SUFFIXES and head.strip() and not is_json)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield DeadLetter.whole(name, "This is a workbook or a zip archive. Save it as CSV, or unpack it.", b""), int
    elif tabular and not (is_hl7(head) or is_xml(head)):
        yield from ((piece, int) for piece in table_events(path, stem, text_opener(encoding)))
    else:
        with _opened(path, encoding) as (stream, position):
            yield from (
                (piece, position) for piece in stream_events(stream, head, name, codecs.BOM_UTF8 if encoding else b"")
            )


def text_opener(encoding: str | None) -> OpenText:
    @contextmanager
    def text(table: Path) -> Iterator[IO[str]]:
        with _opened(table, None) as (stream, _), TextIOWrapper(stream, encoding or "utf-8", newline="") as decoded:
            yield decoded

    return text


def is_table(path: Path) -> bool:
    return _suffix(path) in _TABLES


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _head(path: Path, encoding: str | None) -> bytes:
    try:
        with _opened(path, encoding) as (stream, _):
            return cast(BufferedReader, stream).read1(HEAD_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        return b""  # reading it will say why


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
    """Yield a file's content in UTF-8, and a function that tells how far the file has been read."""
    with BufferedReader(path.open("rb", buffering=0), 2**16) as file:
        stream: IO[bytes] = file
        if file.peek(2).startswith(GZIP):
            stream = BufferedReader(_Blocks(_expanded(file)), 2**16)
        if encoding:
            text = TextIOWrapper(stream, encoding, newline="")
            stream = BufferedReader(_Blocks(iter(lambda: text.read(2**14).encode(), b"")), 2**16)
        with stream:
            yield stream, file.tell


def _expanded(file: IO[bytes]) -> Iterator[bytes]:
    size, content = 0, gzip.GzipFile(fileobj=file)
    while block := content.read1(2**16):
        if (size := size + len(block)) > _ALWAYS_EXPANDED + MAX_EXPANSION * file.tell():
            raise gzip.BadGzipFile(f"it grows past the limit of {MAX_EXPANSION} times its size")
        yield block


class _Blocks(RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._rest or next(self._blocks, b"")
        part, self._rest = block[: len(buffer)], block[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)
