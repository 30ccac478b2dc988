"""A file's or a request's bytes to events: JSON documents or lines, XML, or HL7 v2 messages."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import chain, islice
from typing import IO

from wardcast.errors import WardcastError
from wardcast.ingest.fhir import envelopes
from wardcast.ingest.fhir.elements import DECODE_ERRORS, decode_header
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX
from wardcast.records.events import DeadLetter, Event

MAX_EVENT_BYTES = 64 * 2**20
"""The limit on one document, line or message, after decompression."""

GZIP_MAGIC = b"\x1f\x8b"
HEAD_BYTES = 8192
DEAD_LETTER_EXCERPT_BYTES = 4096
_SNIFFED_LINES = 20
_HL7 = re.compile(rb"(?:\A|[\r\n\x0b])(?:\xef\xbb\xbf)?[ \t]*(?:MSH|FHS|BHS)[^\w\s][^\w\s]")
_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")
_LINE_BREAKS = b"\r\n\x0b\x1c"
_LINE = re.compile(rb"[^\r\n\x0b\x1c]+[\r\n\x0b\x1c]*")
_MESSAGE_HEADER = re.compile(rb"MSH[^\w\s]")
_BATCH_SEGMENT = re.compile(rb"(?:FHS|BHS|BTS|FTS)(?:[^\w ]|$)")
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError)

EventOrDeadLetter = Event | DeadLetter
"""An event, or why its bytes cannot be had."""


def is_hl7(head: bytes) -> bool:
    return bool(_HL7.search(head)) and not (_XML.match(head) or head.lstrip().startswith(b"{"))


def is_xml(head: bytes) -> bool:
    return bool(_XML.match(head))


def split_stream(stream: IO[bytes], head: bytes, name: str, mark: bytes = b"") -> Iterator[EventOrDeadLetter]:
    """`head` is how the stream begins. A byte order `mark` overrules the encoding that HL7 v2 or XML declares."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield DeadLetter.for_whole_event(
            name,
            "This is UTF-16 text. Send UTF-8 or, for a file, give --encoding utf-16.",
            head[:DEAD_LETTER_EXCERPT_BYTES],
        )
    elif is_hl7(head):
        yield from _messages(stream, name, mark)
    elif is_xml(head):
        document = _joined(_lines(stream, name), name)
        yield document if isinstance(document, DeadLetter) else Event(name, mark + document)
    else:
        lines = _lines(stream, name)
        top = _top(lines)
        if _is_line_by_line([line for _, line in top]):
            for number, line in chain(top, lines):
                yield line if isinstance(line, DeadLetter) else Event(f"{name}:{number}", line)
        else:
            document = _joined(chain(top, lines), name)
            yield document if isinstance(document, DeadLetter) else Event(name, document)


def _top(lines: Iterator[tuple[int, bytes | DeadLetter]]) -> list[tuple[int, bytes | DeadLetter]]:
    top, size = [], 0
    for number, line in islice(lines, _SNIFFED_LINES):
        top.append((number, line))
        if isinstance(line, bytes) and (size := size + len(line)) > MAX_EVENT_BYTES:
            break
    return top


def _damaged(where: str, error: Exception) -> DeadLetter:
    if isinstance(error, UnicodeError):
        return DeadLetter.for_whole_event(where, "From about here, this is not text in the --encoding given.", b"")
    return DeadLetter.for_whole_event(where, f"The gzip data is cut off or damaged here: {error}.", b"")


def _lines(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes | DeadLetter]]:
    """Yield the numbered lines that are not blank."""
    number = 0
    try:
        while line := stream.readline(MAX_EVENT_BYTES + 1):
            number += 1
            if len(line) > MAX_EVENT_BYTES:
                yield number, _too_large(f"{name}:{number}", line)
                while line and not line.endswith(b"\n"):
                    line = stream.readline(2**20)
            elif (line := line.removeprefix(codecs.BOM_UTF8)) and not line.isspace():
                yield number, line
    except _DAMAGE as error:
        yield number + 1, _damaged(f"{name}:{number + 1}", error)


def split_hl7_messages(body: bytes) -> list[bytes]:
    """Return the HL7 v2 messages in some bytes, as `stream_events` splits them."""
    return list(_split_messages(BytesIO(body)))


def _messages(stream: IO[bytes], name: str, mark: bytes) -> Iterator[EventOrDeadLetter]:
    number = 0
    try:
        for message in _split_messages(stream):
            number += message.startswith(b"MSH")
            where = f"{name} message {number}"
            yield _too_large(where, message) if len(message) > MAX_EVENT_BYTES else Event(where, mark + message)
    except _DAMAGE as error:
        yield _damaged(f"{name} message {number + 1}", error)


def _split_messages(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield each message, cut just past the limit, and leave out the segments of a batch.

    Line breaks are kept as they are, since one that differs from the header's may be text in a field.
    """
    message = bytearray()
    for line in _hl7_lines(stream):
        text = line.removeprefix(codecs.BOM_UTF8).lstrip()
        if _MESSAGE_HEADER.match(text):
            if message:
                yield bytes(message)
            message = bytearray(text)
        elif text.strip(_LINE_BREAKS) and len(message) <= MAX_EVENT_BYTES and not _BATCH_SEGMENT.match(text):
            message += line
    if message:
        yield bytes(message)


def _hl7_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield each line with the breaks that end it: CR, LF, or MLLP's frames if a capture still has them."""
    rest = b""
    while block := stream.read(2**22):
        *lines, rest = _LINE.findall(rest + block) or [b""]
        yield from lines
        if len(rest) > MAX_EVENT_BYTES:
            rest = rest[:MAX_EVENT_BYTES] + rest[-1:]
    yield rest


def _is_line_by_line(head: Sequence[bytes | DeadLetter]) -> bool:
    """Tell NDJSON from one document spread over lines, even when its first lines are damaged.

    Within a document, a line that holds a whole resource can only be followed by punctuation.
    """
    following = [line.lstrip()[:1] if isinstance(line, bytes) else b"" for line in [*head[1:], b""]]
    return len(head) < 2 or any(
        after not in (b",", b"]", b"}") and isinstance(line, bytes) and _is_event(line)
        for line, after in zip(head, following, strict=True)
    )


def _is_event(line: bytes) -> bool:
    try:
        return line.startswith(ROW_EVENT_PREFIX) or bool(
            envelopes.unwrap_envelope(line) or decode_header(line).resource_type
        )
    except (*DECODE_ERRORS, WardcastError):
        return False


def _joined(lines: Iterable[tuple[int, bytes | DeadLetter]], name: str) -> bytes | DeadLetter:
    document = bytearray()
    for _, line in lines:
        if isinstance(line, DeadLetter):
            return line
        document += line
        if len(document) > MAX_EVENT_BYTES:
            return _too_large(name, bytes(document[:DEAD_LETTER_EXCERPT_BYTES]))
    return bytes(document)


def _too_large(where: str, start: bytes) -> DeadLetter:
    reason = f"This event is over the limit of {MAX_EVENT_BYTES // 2**20} MiB. Split it, or send NDJSON."
    return DeadLetter.for_whole_event(where, reason, start[:DEAD_LETTER_EXCERPT_BYTES])
