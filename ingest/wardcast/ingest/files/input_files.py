"""Finds, opens and splits the files that a command is given."""

import codecs
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader, RawIOBase, TextIOWrapper
from pathlib import Path
from typing import IO, Any, cast

from wardcast.errors import WardcastError
from wardcast.ingest.event_splitting import (
    DEAD_LETTER_EXCERPT_BYTES,
    GZIP_MAGIC,
    HEAD_BYTES,
    EventOrDeadLetter,
    is_hl7,
    is_xml,
    split_stream,
)
from wardcast.ingest.files import skipped
from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.tables.parsing.csv_files import looks_like_table
from wardcast.ingest.tables.row_events import TextOpener, split_table
from wardcast.records.events import DeadLetter, Event

MAX_GZIP_EXPANSION = 400
"""How many times its own size a gzipped file may become. Real exports grow 10 to 50 times."""
_TABLES = (".csv", ".tsv", ".tab")
_SUFFIXES = (".json", ".ndjson", ".jsonl", ".xml", ".hl7", *_TABLES)
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
_EVENT_START = re.compile(r'\s*(?:[{\[].*"resourceType"\s*:|\{"row":|<.*"http://hl7\.org/fhir")', re.DOTALL)
_WORKBOOK_OR_ZIP = "This is a workbook or a zip archive. Save it as CSV, or unpack it."
_COMPRESSED = "This is compressed in a way that is not read. Unpack it, or use gzip."
_PACKED_FORMATS = {
    b"PK\x03\x04": _WORKBOOK_OR_ZIP,
    b"\xd0\xcf\x11\xe0": _WORKBOOK_OR_ZIP,
    b"PAR1\x15": "This is a Parquet file. Save it as CSV.",
    b"\xfd7zXZ": _COMPRESSED,
    b"BZh91AY": _COMPRESSED,
    b"\x28\xb5\x2f\xfd": _COMPRESSED,
    b"7z\xbc\xaf": _COMPRESSED,
}
"""How the files begin that may well hold data and cannot be read, and why each is refused."""
_CHUNK_BYTES = 2**20
_ALWAYS_EXPANDED = 2**26


def find_files(paths: Sequence[Path]) -> list[Path | SkippedFile]:
    """Return every file that is named or lies under a named folder: its path, or why it is not to be read."""
    listed: list[Path | SkippedFile] = []
    for path in paths:
        if path.is_dir():
            inside = list(_folder_contents(path, set()))
            if all(isinstance(entry, SkippedFile) for entry in inside):
                raise WardcastError(f"{path} holds no FHIR, HL7 v2 or CSV files, gzipped or not.")
            listed += inside
        elif path.is_file():
            listed.append(path)
        else:
            raise WardcastError(f"There is no file {path}.")
    return list(_without_repeats(listed))


def _folder_contents(folder: Path, visited: set[Path]) -> Iterator[Path | SkippedFile]:
    """Walk a folder in order of name, following links. A hidden folder is skipped as one entry."""
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(_HIDDEN_PREFIXES):
            yield SkippedFile(path, skipped.HIDDEN)
        elif path.is_dir():
            if path.resolve() not in visited:
                yield from _folder_contents(path, visited)
        elif not path.is_file():
            yield SkippedFile(path, skipped.NOT_A_FILE)
        elif _suffix(path) in _SUFFIXES or _holds_data(_head(path, None)):
            yield path
        else:
            yield SkippedFile(path, skipped.OTHER_FORMAT)


def _without_repeats(listed: Iterable[Path | SkippedFile]) -> Iterator[Path | SkippedFile]:
    """Skip a file's second mention, since a cohort that is read twice would count each patient twice."""
    seen = set[Path]()
    for entry in listed:
        if isinstance(entry, SkippedFile):
            yield entry
        elif (target := entry.resolve()) in seen:
            yield SkippedFile(entry, skipped.LISTED_TWICE)
        else:
            seen.add(target)
            yield entry


def _holds_data(head: bytes) -> bool:
    """Tell from how a file begins whether it holds events, or is an archive or workbook that may."""
    if head.startswith(tuple(_PACKED_FORMATS)):
        return True
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return bool(_EVENT_START.match(text)) or is_hl7(text.encode()[:64]) or looks_like_table(text)


def split_files(
    files: Sequence[Path | SkippedFile],
    progress: Callable[[int, int], None],
    encoding: str | None = None,
    skip: Callable[[SkippedFile], None] = lambda _: None,
) -> Iterator[list[EventOrDeadLetter]]:
    """Yield the files' events in chunks, reporting bytes done and in all. `skip` gets each file that gives none."""
    done, total = 0, total_bytes(files)
    stems = Counter[str]()
    for path in files:
        if isinstance(path, SkippedFile):
            skip(path)
            continue
        chunk, size, is_empty = [], 0, True
        stems[stem := Path(path.name.removesuffix(".gz")).stem] += 1
        for event, position in _events(path, stem if stems[stem] == 1 else f"{stem}({stems[stem]})", encoding):
            is_empty = False
            if isinstance(event, SkippedFile):
                skip(event)
                break
            chunk.append(event)
            if (
                size := size + (len(event.body) if isinstance(event, Event) else DEAD_LETTER_EXCERPT_BYTES)
            ) >= _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
                progress(done + position(), total)
        if is_empty:
            skip(SkippedFile(path, skipped.NO_EVENTS))
        yield chunk
        progress(done := done + path.stat().st_size, total)


def total_bytes(files: Iterable[Path | SkippedFile]) -> int:
    """Return the size on disk of the files that are to be read."""
    return sum(path.stat().st_size for path in files if isinstance(path, Path))


def _events(
    path: Path, stem: str, encoding: str | None
) -> Iterator[tuple[EventOrDeadLetter | SkippedFile, Callable[[], int]]]:
    head, name = _head(path, encoding), str(path)
    if packed := next((reason for start, reason in _PACKED_FORMATS.items() if head.startswith(start)), None):
        yield DeadLetter.for_whole_event(name, packed, b""), int
    elif not _is_stream(path, head):
        yield from ((piece, int) for piece in split_table(path, stem, make_text_opener(encoding)))
    else:
        with _opened(path, encoding) as (stream, position):
            yield from (
                (piece, position) for piece in split_stream(stream, head, name, codecs.BOM_UTF8 if encoding else b"")
            )


def _is_stream(path: Path, head: bytes) -> bool:
    """Whether a file is to be read as FHIR or HL7 v2, and not as a table."""
    if head.startswith(tuple(_PACKED_FORMATS)):
        return False
    if is_hl7(head) or is_xml(head):
        return True
    if _suffix(path) in _SUFFIXES:
        return _suffix(path) not in _TABLES
    is_json = b'"resourceType"' in head or b"{" in head.removeprefix(codecs.BOM_UTF8).lstrip()[:20]
    return is_json or not head.strip()


def make_text_opener(encoding: str | None) -> TextOpener:
    @contextmanager
    def text(table: Path) -> Iterator[IO[str]]:
        with _opened(table, None) as (stream, _), TextIOWrapper(stream, encoding or "utf-8", newline="") as decoded:
            yield decoded

    return text


def are_all_tables(files: Iterable[Path | SkippedFile]) -> bool:
    """Whether none of the files holds FHIR or HL7 v2."""
    return not any(_is_stream(path, _head(path, None)) for path in files if isinstance(path, Path))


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
        if file.peek(2).startswith(GZIP_MAGIC):
            stream = BufferedReader(_Blocks(_expanded(file)), 2**16)
        if encoding:
            text = TextIOWrapper(stream, encoding, newline="")
            stream = BufferedReader(_Blocks(iter(lambda: text.read(2**14).encode(), b"")), 2**16)
        with stream:
            yield stream, file.tell


def _expanded(file: IO[bytes]) -> Iterator[bytes]:
    size, content = 0, gzip.GzipFile(fileobj=file)
    while block := content.read1(2**16):
        if (size := size + len(block)) > _ALWAYS_EXPANDED + MAX_GZIP_EXPANSION * file.tell():
            raise gzip.BadGzipFile(f"it grows past the limit of {MAX_GZIP_EXPANSION} times its size")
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
