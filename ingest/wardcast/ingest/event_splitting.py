"""Splits the bytes of a file or a request into events: JSON or XML documents, lines of NDJSON, or HL7 v2 messages.

It finds only where each event starts and ends. `EventReader` parses them afterwards, and tables are split in the
`tables` package. Input that is too large or damaged becomes a dead letter (a record of what was refused, and why), in
its place among the events.
"""

import codecs
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import chain, islice
from typing import IO, overload

from wardcast.errors import WardcastError
from wardcast.ingest.fhir import envelopes
from wardcast.ingest.fhir.elements import DECODE_ERRORS, decode_header
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX
from wardcast.records.events import DeadLetter, Event

MAX_EVENT_BYTES = 64 * 2**20
"""The limit on one document, line or message, after decompression."""
GZIP_MAGIC = b"\x1f\x8b"
CHUNK_BYTES = 2**20
"""About how much of a file is read at once."""
HEAD_BYTES = 8192
"""How much of the start of a stream is looked at to tell its format."""
DEAD_LETTER_EXCERPT_BYTES = 4096
"""How much is kept of input that cannot be kept whole."""
DAMAGED_STREAM_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, UnicodeError)
"""What reading a stream raises if its compressed data is damaged, or if it is not text in the encoding given."""

_SAMPLE_LINE_COUNT = 20
"""How many lines are looked at to tell NDJSON from one JSON document."""
_SKIP_BLOCK_BYTES = 2**20
_HL7_BLOCK_BYTES = 2**22

# In these patterns, \xef\xbb\xbf is UTF-8's byte order mark. MLLP starts a frame with \x0b, and ends it with \x1c.
_XML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")
_HL7_HEADER_LINE = re.compile(rb"(?:\A|[\r\n\x0b])(?:\xef\xbb\xbf)?[ \t]*(?:MSH|FHS|BHS)[^\w\s][^\w\s]")
_HL7_LINE_BREAKS = b"\r\n\x0b\x1c"
_HL7_LINE = re.compile(rb"[^\r\n\x0b\x1c]+[\r\n\x0b\x1c]*")
_HL7_MESSAGE_HEADER = re.compile(rb"MSH[^\w\s]")
_HL7_BATCH_SEGMENT = re.compile(rb"(?:FHS|BHS|BTS|FTS)(?:[^\w ]|$)")

EventOrDeadLetter = Event | DeadLetter
"""An event, or the reason that its bytes could not be had."""

_NumberedLine = tuple[int, bytes | DeadLetter]
"""A line's number, from 1, and either the line or the reason that it could not be had."""


class EventLines(Sequence[EventOrDeadLetter]):
    """Consecutive lines of NDJSON. Most are never needed as an `Event`, so each is made one only when asked for."""

    def __init__(self, name: str, lines: Sequence[_NumberedLine]) -> None:
        self.name = name
        self.lines = lines

    def __len__(self) -> int:
        """Return how many events it has."""
        return len(self.lines)

    @overload
    def __getitem__(self, index: int) -> EventOrDeadLetter: ...
    @overload
    def __getitem__(self, index: slice) -> "EventLines": ...
    def __getitem__(self, index: int | slice) -> "EventOrDeadLetter | EventLines":
        """Return one event, or the lines of several."""
        if isinstance(index, slice):
            return EventLines(self.name, self.lines[index])
        number, line = self.lines[index]
        return line if isinstance(line, DeadLetter) else Event(f"{self.name}:{number}", line)


def list_bodies(events: Sequence[EventOrDeadLetter]) -> list[bytes]:
    """Return each event's bytes. A dead letter has none."""
    if isinstance(events, EventLines):
        return [line if type(line) is bytes else b"" for _, line in events.lines]
    return [event.body if isinstance(event, Event) else b"" for event in events]


def is_hl7(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is HL7 v2: it has a header segment, and is not XML or JSON."""
    return bool(_HL7_HEADER_LINE.search(head)) and not (is_xml(head) or head.lstrip().startswith(b"{"))


def is_xml(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is XML."""
    return bool(_XML_START.match(head))


def split_stream(
    stream: IO[bytes], head: bytes, name: str, byte_order_mark: bytes = b""
) -> Iterator[EventOrDeadLetter]:
    """Yield the events in a stream, in order. Each one's `where` is `name`, with its line or message number if any.

    `head` is a copy of the stream's first bytes. If the stream is known to be UTF-8, pass UTF-8's `byte_order_mark`.
    It is put before each HL7 v2 message or XML document, where it overrules any encoding that they declare.
    """
    for piece in split_stream_keeping_lines(stream, head, name, byte_order_mark):
        yield from piece if isinstance(piece, EventLines) else [piece]


def split_stream_keeping_lines(
    stream: IO[bytes], head: bytes, name: str, byte_order_mark: bytes = b""
) -> Iterator[EventOrDeadLetter | EventLines]:
    """Do as `split_stream` does, but yield the lines of NDJSON together, about `CHUNK_BYTES` at a time."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        reason = "This is UTF-16 text. Send UTF-8 or, for a file, give --encoding utf-16."
        yield DeadLetter.for_whole_event(name, reason, head[:DEAD_LETTER_EXCERPT_BYTES])
    elif is_hl7(head):
        yield from _split_hl7_events(stream, name, byte_order_mark)
    elif is_xml(head):
        yield _join_document(_read_lines(stream, name), name, byte_order_mark)
    else:
        later_lines = _read_lines(stream, name)
        first_lines = _take_sample(later_lines)
        lines = chain(first_lines, later_lines)
        if _is_ndjson([line for _, line in first_lines]):
            yield from _gather_lines(lines, name)
        else:
            yield _join_document(lines, name)


def split_hl7_messages(body: bytes) -> list[bytes]:
    """Return the HL7 v2 messages in some bytes, split just as `split_stream` splits them."""
    return list(_read_hl7_messages(BytesIO(body)))


def _read_lines(stream: IO[bytes], name: str) -> Iterator[_NumberedLine]:
    """Yield the lines that are not blank. Reading goes on after a line that is too long, and stops at damage."""
    number = 0
    try:
        while line := stream.readline(MAX_EVENT_BYTES + 1):
            number += 1
            if len(line) > MAX_EVENT_BYTES:
                yield number, _too_large_letter(f"{name}:{number}", line)
                while line and not line.endswith(b"\n"):  # skip the rest of it
                    line = stream.readline(_SKIP_BLOCK_BYTES)
                continue
            line = line.removeprefix(codecs.BOM_UTF8)
            if line and not line.isspace():
                yield number, line
    except DAMAGED_STREAM_ERRORS as error:
        yield number + 1, _damage_letter(f"{name}:{number + 1}", error)


def _gather_lines(lines: Iterable[_NumberedLine], name: str) -> Iterator[EventLines]:
    chunk = []
    size_bytes = 0
    for numbered_line in lines:
        chunk.append(numbered_line)
        _, line = numbered_line
        size_bytes += len(line) if type(line) is bytes else DEAD_LETTER_EXCERPT_BYTES
        if size_bytes >= CHUNK_BYTES:
            yield EventLines(name, chunk)
            chunk = []
            size_bytes = 0
    if chunk:
        yield EventLines(name, chunk)


def _take_sample(lines: Iterator[_NumberedLine]) -> list[_NumberedLine]:
    """Take the first lines from an iterator, stopping early once they add up to more than one event's limit."""
    sample = []
    size_bytes = 0
    for number, line in islice(lines, _SAMPLE_LINE_COUNT):
        sample.append((number, line))
        if isinstance(line, bytes):
            size_bytes += len(line)
        if size_bytes > MAX_EVENT_BYTES:
            break
    return sample


def _is_ndjson(first_lines: Sequence[bytes | DeadLetter]) -> bool:
    """Tell NDJSON from one JSON document that is spread over lines, even if some of the first lines are damaged.

    Inside a document, a line that holds a whole resource can only be followed by a comma or a closing bracket. So one
    that is followed by anything else shows NDJSON.
    """
    if len(first_lines) < 2:
        return True
    for line, next_line in zip(first_lines, [*first_lines[1:], b""], strict=True):
        document_goes_on = isinstance(next_line, bytes) and next_line.lstrip().startswith((b",", b"]", b"}"))
        if not document_goes_on and isinstance(line, bytes) and _is_whole_event(line):
            return True
    return False


def _is_whole_event(line: bytes) -> bool:
    """Return whether a line is by itself a table's row, a FHIR resource, or an envelope around a resource."""
    if line.startswith(ROW_EVENT_PREFIX):
        return True
    try:
        return bool(envelopes.unwrap_envelope(line) or decode_header(line).resource_type)
    except (*DECODE_ERRORS, WardcastError):
        return False


def _join_document(lines: Iterable[_NumberedLine], name: str, byte_order_mark: bytes = b"") -> EventOrDeadLetter:
    """Return all the lines as one event, or a dead letter if any is missing or together they are too large."""
    document = bytearray()
    for _, line in lines:
        if isinstance(line, DeadLetter):
            return line
        document += line
        if len(document) > MAX_EVENT_BYTES:
            return _too_large_letter(name, bytes(document[:DEAD_LETTER_EXCERPT_BYTES]))
    return Event(name, byte_order_mark + bytes(document))


def _split_hl7_events(stream: IO[bytes], name: str, byte_order_mark: bytes) -> Iterator[EventOrDeadLetter]:
    """Yield each HL7 v2 message as an event. They are numbered from 1, and any text before the first is number 0."""
    number = 0
    try:
        for message in _read_hl7_messages(stream):
            if message.startswith(b"MSH"):
                number += 1
            where = f"{name} message {number}"
            if len(message) > MAX_EVENT_BYTES:
                yield _too_large_letter(where, message)
            else:
                yield Event(where, byte_order_mark + message)
    except DAMAGED_STREAM_ERRORS as error:
        yield _damage_letter(f"{name} message {number + 1}", error)


def _read_hl7_messages(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield each message, from one MSH segment to the next, without the header and trailer segments of a batch.

    A message that is too large is cut off just past the limit. Line breaks are kept as they are, since one that differs
    from the header's may be text in a field.
    """
    message = bytearray()
    for line in _read_hl7_lines(stream):
        text = line.removeprefix(codecs.BOM_UTF8).lstrip()
        if _HL7_MESSAGE_HEADER.match(text):
            if message:
                yield bytes(message)
            message = bytearray(text)
        elif text.strip(_HL7_LINE_BREAKS) and len(message) <= MAX_EVENT_BYTES and not _HL7_BATCH_SEGMENT.match(text):
            message += line
    if message:
        yield bytes(message)


def _read_hl7_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield each line with the breaks that end it: CR, LF, or MLLP's framing bytes if a capture still has them."""
    last_line = b""  # held back, since the next block may continue it
    while block := stream.read(_HL7_BLOCK_BYTES):
        *whole_lines, last_line = _HL7_LINE.findall(last_line + block) or [b""]
        yield from whole_lines
        if len(last_line) > MAX_EVENT_BYTES:
            # Keep enough to show that it is too large, and its last byte, which may be the break that ends it.
            last_line = last_line[:MAX_EVENT_BYTES] + last_line[-1:]
    yield last_line


def _damage_letter(where: str, error: Exception) -> DeadLetter:
    if isinstance(error, UnicodeError):
        return DeadLetter.for_whole_event(where, "From about here, this is not text in the --encoding given.", b"")
    return DeadLetter.for_whole_event(where, f"The compressed data is cut off or damaged here: {error}.", b"")


def _too_large_letter(where: str, start: bytes) -> DeadLetter:
    reason = f"This event is over the limit of {MAX_EVENT_BYTES // 2**20} MiB. Split it, or send NDJSON."
    return DeadLetter.for_whole_event(where, reason, start[:DEAD_LETTER_EXCERPT_BYTES])
