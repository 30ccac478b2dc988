"""Finds the files that a command is given, tells what format each is in, and splits them into unparsed events.

Every file is accounted for: it gives events, is refused as a dead letter (a record of the fault), or is listed as
skipped with a reason. `chunks` parses the events next, or `wardcast publish` sends them on as they are.
"""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO

from wardcast.errors import WardcastError
from wardcast.ingest.event_splitting import DEAD_LETTER_EXCERPT_BYTES, EventOrDeadLetter, is_hl7, is_xml, split_stream
from wardcast.ingest.files import skipped
from wardcast.ingest.files.opening import open_input_file, read_head
from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.tables.parsing.csv_files import looks_like_table
from wardcast.ingest.tables.row_events import TextOpener, split_table
from wardcast.records.events import DeadLetter, Event

ReportProgress = Callable[[int, int], None]
"""Is called with how many bytes of the files have been read, and how many there are in all."""

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_DATA_SUFFIXES = (".json", ".ndjson", ".jsonl", ".xml", ".hl7", *_TABLE_SUFFIXES)
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
_EVENT_START = re.compile(r'\s*(?:[{\[].*"resourceType"\s*:|\{"row":|<.*"http://hl7\.org/fhir")', re.DOTALL)
"""How a file starts if it holds FHIR as JSON, a table's rows as JSON, or FHIR as XML."""
_CHUNK_BYTES = 2**20

_WORKBOOK_OR_ZIP = "This is a workbook or a zip archive. Save it as CSV, or unpack it."
_OTHER_COMPRESSION = "This is compressed in a way that is not read. Unpack it, or use gzip."
_REFUSAL_BY_SIGNATURE = {
    b"PK\x03\x04": _WORKBOOK_OR_ZIP,  # zip and .xlsx
    b"\xd0\xcf\x11\xe0": _WORKBOOK_OR_ZIP,  # .xls
    b"PAR1\x15": "This is a Parquet file. Save it as CSV.",
    b"\xfd7zXZ": _OTHER_COMPRESSION,  # xz
    b"BZh91AY": _OTHER_COMPRESSION,  # bzip2
    b"\x28\xb5\x2f\xfd": _OTHER_COMPRESSION,  # Zstandard
    b"7z\xbc\xaf": _OTHER_COMPRESSION,  # 7-Zip
}
"""The first bytes of formats that cannot be read. They may well hold data, so they are refused and not just skipped."""


def find_files(paths: Sequence[Path]) -> list[Path | SkippedFile]:
    """Return every file that is named or lies under a named folder, as its path or as the reason to skip it.

    Raises `WardcastError` if a path does not exist, or if a folder holds nothing to read.
    """
    files: list[Path | SkippedFile] = []
    for path in paths:
        if path.is_dir():
            contents = list(_walk_folder(path, visited=set()))
            if all(isinstance(entry, SkippedFile) for entry in contents):
                raise WardcastError(f"{path} holds no FHIR, HL7 v2 or CSV files, gzipped or not.")
            files += contents
        elif path.is_file():
            files.append(path)
        else:
            raise WardcastError(f"There is no file {path}.")
    return list(_skip_repeats(files))


def split_files(
    files: Sequence[Path | SkippedFile],
    progress: ReportProgress,
    encoding: str | None = None,
    on_skip: Callable[[SkippedFile], None] = lambda _: None,
) -> Iterator[list[EventOrDeadLetter]]:
    """Yield the files' events in order, in chunks of about 1 MiB. A chunk never spans two files, and may be empty.

    `on_skip` is called for each file that gives no events, whether it was already marked as skipped or turns out so.
    """
    bytes_in_all = total_bytes(files)
    bytes_done = 0
    stem_counts = Counter[str]()
    for path in files:
        if isinstance(path, SkippedFile):
            on_skip(path)
            continue
        chunk: list[EventOrDeadLetter] = []
        chunk_bytes = 0
        is_empty = True
        for event, bytes_read in _split_file(path, _next_table_name(path, stem_counts), encoding):
            is_empty = False
            if isinstance(event, SkippedFile):
                on_skip(event)
                break
            chunk.append(event)
            chunk_bytes += len(event.body) if isinstance(event, Event) else DEAD_LETTER_EXCERPT_BYTES
            if chunk_bytes >= _CHUNK_BYTES:
                yield chunk
                chunk = []
                chunk_bytes = 0
                progress(bytes_done + bytes_read(), bytes_in_all)
        if is_empty:
            on_skip(SkippedFile(path, skipped.NO_EVENTS))
        yield chunk
        bytes_done += path.stat().st_size
        progress(bytes_done, bytes_in_all)


def total_bytes(files: Iterable[Path | SkippedFile]) -> int:
    """Return the size on disk of the files that are to be read."""
    return sum(path.stat().st_size for path in files if isinstance(path, Path))


def are_all_tables(files: Iterable[Path | SkippedFile]) -> bool:
    """Return whether none of the files holds FHIR or HL7 v2."""
    return not any(_is_fhir_or_hl7(path, read_head(path)) for path in files if isinstance(path, Path))


def make_text_opener(encoding: str | None) -> TextOpener:
    """Return a function that opens a table, gzipped or not, as text in this encoding. The default is UTF-8."""

    @contextmanager
    def open_text(path: Path) -> Iterator[IO[str]]:
        with open_input_file(path, None) as (stream, _), TextIOWrapper(stream, encoding or "utf-8", newline="") as text:
            yield text

    return open_text


def _walk_folder(folder: Path, visited: set[Path]) -> Iterator[Path | SkippedFile]:
    """Yield all the files under a folder in order of name, following links. A hidden folder is skipped as one entry."""
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(_HIDDEN_PREFIXES):
            yield SkippedFile(path, skipped.HIDDEN)
        elif path.is_dir():
            if path.resolve() not in visited:
                yield from _walk_folder(path, visited)
        elif not path.is_file():
            yield SkippedFile(path, skipped.NOT_A_FILE)
        elif _suffix(path) in _DATA_SUFFIXES or _may_hold_data(read_head(path)):
            yield path
        else:
            yield SkippedFile(path, skipped.OTHER_FORMAT)


def _skip_repeats(files: Iterable[Path | SkippedFile]) -> Iterator[Path | SkippedFile]:
    """Mark a file's second mention as skipped, since a cohort that is read twice would count each patient twice."""
    seen = set[Path]()
    for entry in files:
        if isinstance(entry, SkippedFile):
            yield entry
        elif (real_path := entry.resolve()) in seen:
            yield SkippedFile(entry, skipped.LISTED_TWICE)
        else:
            seen.add(real_path)
            yield entry


def _next_table_name(path: Path, stem_counts: Counter[str]) -> str:
    """Return a name for a file that no earlier one was given, such as "labs" and then "labs(2)", and count its use."""
    stem = Path(path.name.removesuffix(".gz")).stem
    stem_counts[stem] += 1
    return stem if stem_counts[stem] == 1 else f"{stem}({stem_counts[stem]})"


def _split_file(
    path: Path, table_name: str, encoding: str | None
) -> Iterator[tuple[EventOrDeadLetter | SkippedFile, Callable[[], int]]]:
    """Yield each of a file's events, with a function that returns how many of the file's bytes have been read."""

    def untracked() -> int:
        return 0

    head = read_head(path, encoding)
    if reason := _unreadable_format_reason(head):
        yield DeadLetter.for_whole_event(str(path), reason, b""), untracked
    elif _is_fhir_or_hl7(path, head):
        # Text that has been converted to UTF-8 is marked as such, to overrule any encoding that it declares.
        byte_order_mark = codecs.BOM_UTF8 if encoding else b""
        with open_input_file(path, encoding) as (stream, bytes_read):
            for event in split_stream(stream, head, str(path), byte_order_mark):
                yield event, bytes_read
    else:
        for row_event in split_table(path, table_name, make_text_opener(encoding)):
            yield row_event, untracked


def _unreadable_format_reason(head: bytes) -> str | None:
    """Return why a file that starts with `head` is refused, if it is an archive, a workbook or the like."""
    return next((reason for signature, reason in _REFUSAL_BY_SIGNATURE.items() if head.startswith(signature)), None)


def _may_hold_data(head: bytes) -> bool:
    """Return whether a file that starts with `head` holds events, or is an archive or a workbook that may."""
    if _unreadable_format_reason(head):
        return True
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return bool(_EVENT_START.match(text)) or is_hl7(text.encode()[:64]) or looks_like_table(text)


def _is_fhir_or_hl7(path: Path, head: bytes) -> bool:
    """Return whether a file is to be split as FHIR or HL7 v2, and not as a table."""
    if _unreadable_format_reason(head):
        return False
    if is_hl7(head) or is_xml(head):
        return True
    if _suffix(path) in _DATA_SUFFIXES:
        return _suffix(path) not in _TABLE_SUFFIXES
    is_json = b'"resourceType"' in head or b"{" in head.removeprefix(codecs.BOM_UTF8).lstrip()[:20]
    return is_json or not head.strip()


def _suffix(path: Path) -> str:
    """Return a file's suffix in lower case, looking past any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
