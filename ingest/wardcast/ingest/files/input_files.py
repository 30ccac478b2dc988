"""Splits the files that `listing` found into unparsed events.

Every file is accounted for: it gives events, is refused as a dead letter (a record of the fault), or is listed as
skipped with a reason. `chunks` parses the events next, or `wardcast publish` sends them on as they are.
"""

import codecs
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from wardcast.ingest.event_splitting import (
    CHUNK_BYTES,
    DAMAGED_STREAM_ERRORS,
    DEAD_LETTER_EXCERPT_BYTES,
    EventLines,
    EventOrDeadLetter,
    is_hl7,
    is_xml,
    split_stream_keeping_lines,
)
from wardcast.ingest.files import skipped
from wardcast.ingest.files.listing import EVENT_SUFFIXES, TABLE_SUFFIXES, ListedFile, TableFinder, suffix_of
from wardcast.ingest.files.listing import find_files as find_files
from wardcast.ingest.files.skipped import SkippedFile, UnreadRows
from wardcast.ingest.files.sources import InputFile, RefusedFile, TextFile
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.tables.row_events import SplitResult, split_table
from wardcast.records.events import DeadLetter, Event

ReportProgress = Callable[[int, int], None]
"""Is called with how many bytes of the files have been read, and how many there are in all."""


def split_files(
    files: Sequence[ListedFile],
    progress: ReportProgress,
    encoding: str | None = None,
    on_skip: Callable[[SkippedFile], None] = lambda _: None,
    site: Site = DEFAULT_SITE,
    on_unread_rows: Callable[[UnreadRows], None] = lambda _: None,
) -> Iterator[Sequence[EventOrDeadLetter]]:
    """Yield the files' events in order, in chunks of about 1 MiB. A chunk never spans two files.

    `on_skip` is called for each file that gives no events, whether it was already marked as skipped or turns out so.
    `site` may map some tables, and `on_unread_rows` is told of the rows that a mapping leaves out.
    """
    bytes_in_all = total_bytes(files)
    bytes_done = 0
    stem_counts = Counter[str]()
    finder = TableFinder(files)
    for file in files:
        if isinstance(file, SkippedFile):
            on_skip(file)
            continue
        chunk: list[EventOrDeadLetter] = []
        chunk_bytes = 0
        is_empty = True
        for event, bytes_read in _split_file(file, _next_table_name(file, stem_counts), encoding, finder, site):
            is_empty = False
            if isinstance(event, SkippedFile):
                on_skip(event)
                break
            if isinstance(event, UnreadRows):
                on_unread_rows(event)
                continue
            if isinstance(event, EventLines):  # a chunk already, and then so is all of the file
                yield event
                progress(bytes_done + bytes_read(), bytes_in_all)
                continue
            chunk.append(event)
            chunk_bytes += len(event.body) if isinstance(event, Event) else DEAD_LETTER_EXCERPT_BYTES
            if chunk_bytes >= CHUNK_BYTES:
                yield chunk
                chunk = []
                chunk_bytes = 0
                progress(bytes_done + bytes_read(), bytes_in_all)
        if is_empty:
            on_skip(SkippedFile(file.path, skipped.NO_EVENTS))
        if chunk:
            yield chunk
        bytes_done += file.size
        progress(bytes_done, bytes_in_all)


def total_bytes(files: Iterable[ListedFile]) -> int:
    """Return the size of the files that are to be read."""
    return sum(file.size for file in files if isinstance(file, InputFile))


def are_all_tables(files: Iterable[ListedFile], encoding: str | None = None) -> bool:
    """Return whether none of the files holds FHIR or HL7 v2."""
    text_files = (file for file in files if isinstance(file, TextFile))
    return not any(_is_fhir_or_hl7(file, file.stored.read_head(encoding)) for file in text_files)


def _next_table_name(file: InputFile, stem_counts: Counter[str]) -> str:
    """Return a name for a file that no earlier one was given, such as "labs" and then "labs(2)", and count its use."""
    stem = file.name
    stem_counts[stem] += 1
    return stem if stem_counts[stem] == 1 else f"{stem}({stem_counts[stem]})"


def _split_file(
    file: InputFile, table_name: str, encoding: str | None, finder: TableFinder, site: Site
) -> Iterator[tuple[SplitResult | EventLines, Callable[[], int]]]:
    """Yield each of a file's events, with a function that returns how many of the file's bytes have been read."""

    def untracked() -> int:
        return 0

    if isinstance(file, RefusedFile):
        yield DeadLetter.for_whole_event(str(file.path), f"This file cannot be read: {file.reason}", b""), untracked
    elif isinstance(file, TextFile) and _is_fhir_or_hl7(file, head := file.stored.read_head(encoding)):
        # Text that has been converted to UTF-8 is marked as such, to overrule any encoding that it declares.
        byte_order_mark = codecs.BOM_UTF8 if encoding else b""
        try:
            with file.stored.open(encoding) as (stream, bytes_read):
                for event in split_stream_keeping_lines(stream, head, str(file.path), byte_order_mark):
                    yield event, bytes_read
        except DAMAGED_STREAM_ERRORS as error:  # on opening, since the splitting reports any later damage
            yield DeadLetter.for_whole_event(str(file.path), f"Its archive is damaged here: {error}.", b""), untracked
    else:
        for row_event in split_table(file, table_name, encoding, finder, site):
            yield row_event, untracked


def _is_fhir_or_hl7(file: TextFile, head: bytes) -> bool:
    """Return whether a file is to be split as FHIR or HL7 v2, and not as a table."""
    if is_hl7(head) or is_xml(head):
        return True
    if suffix_of(file.path) in EVENT_SUFFIXES + TABLE_SUFFIXES:
        return suffix_of(file.path) in EVENT_SUFFIXES
    is_json = b'"resourceType"' in head or b"{" in head.removeprefix(codecs.BOM_UTF8).lstrip()[:20]
    return is_json or not head.strip()
