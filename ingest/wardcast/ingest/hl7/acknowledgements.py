"""Writes the answer to an MLLP frame: an ACK for each message, in that message's own delimiters."""

import codecs
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Literal, NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.event_splitting import HEAD_BYTES, split_hl7_messages
from wardcast.ingest.hl7.parser import Hl7Delimiters, Segment, parse_segments
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of
from wardcast.records.times import to_datetime, wall_clock_time

_LONGEST_TEXT = 2000


class AckStatus(NamedTuple):
    code: Literal["AA", "AE", "AR"]  # accepted; refused for what it holds; not taken, so send it again
    text: str = ""


def ack_status_for(item: EventItem) -> AckStatus:
    if refusal := refusal_of(item):
        return AckStatus("AE", refusal.reason)
    reason = ignored_reason_of(item)
    return AckStatus("AA", f"No facts: {reason}." if reason else "")


def build_acknowledgement(frame: bytes, verdicts: Sequence[AckStatus]) -> bytes:
    """Return the answer to a frame. A batch gets a batch.

    `verdicts` has one for each message or, for them all, just one.
    """
    messages = split_hl7_messages(frame)
    envelope = _envelope_headers(frame)
    if not (messages or envelope):
        messages = [frame]
    if len(verdicts) != len(messages):
        worst = next((verdict for verdict in verdicts if verdict.code != "AA"), AckStatus("AA"))
        verdicts = [worst] * len(messages)
    answer = b"".join(map(_ack, messages, verdicts))
    for header in reversed(envelope):
        trailer = ["BTS", str(len(messages))] if header.name == "BHS" else ["FTS", "1"]
        reply = [*_reply_header(header), "", "", "", _new_control_id(), header.raw_field(11)]
        answer = _encode([reply], header.delimiters) + answer + _encode([trailer], header.delimiters)
    return answer


def _header(start: bytes) -> Segment | None:
    """Read the segment that some bytes start with, keeping each of the sender's bytes for the echo."""
    with suppress(WardcastError):
        return next(parse_segments(start[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8), "latin-1", "surrogateescape"))
    return None


def _envelope_headers(frame: bytes) -> list[Segment]:
    """Return the file header and the batch header that a frame begins with, if it has them."""
    lines = frame[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).strip().splitlines()
    headers = filter(None, map(_header, [line for line in lines if line][:2]))
    return list(takewhile(lambda header: header.name != "MSH", headers))


def _ack(message: bytes, verdict: AckStatus) -> bytes:
    header = _header(message) or Segment(["MSH", "|", "^~\\&"], Hl7Delimiters())
    marks = header.delimiters
    trigger = next(iter(header.raw_repetitions(9)), ["", ""])[1]
    message_type = marks.component.join(["ACK", trigger, "ACK"])
    text = marks.escape_text(verdict.text[:_LONGEST_TEXT].encode("ascii", "replace").decode())
    segments = [
        [
            *_reply_header(header),
            "",
            message_type,
            _new_control_id(),
            header.raw_field(11) or "P",
            header.raw_field(12) or "2.5",
        ],
        ["MSA", verdict.code, header.raw_field(10), text],
    ]
    if verdict.code != "AA":
        error = marks.component.join(["207", "Application internal error", "HL70357"])
        segments.append(["ERR", "", "", error, "E", "", "", "", text])
    return _encode(segments, marks)


def _reply_header(header: Segment) -> list[str]:
    """Return a header's first seven fields, with its sender and receiver swapped."""
    marks = header.delimiters
    delimiters = marks.component + marks.repetition + marks.escape + marks.subcomponent
    now = f"{to_datetime(wall_clock_time()):%Y%m%d%H%M%S}+0000"
    return [
        header.name,
        delimiters,
        header.raw_field(5),
        header.raw_field(6),
        header.raw_field(3),
        header.raw_field(4),
        now,
    ]


def _new_control_id() -> str:
    return os.urandom(10).hex()


def _encode(segments: Sequence[Sequence[str]], marks: Hl7Delimiters) -> bytes:
    text = "".join(marks.field.join(fields).rstrip(marks.field) + "\r" for fields in segments)
    try:
        return text.encode(marks.encoding, "surrogateescape")
    except UnicodeError:
        return text.encode(marks.encoding, "replace")
