"""Writes an ACK in the message's own delimiters."""

import os
from contextlib import suppress
from typing import Literal

from ingest.hl7.message import Marks, Segment, parse
from wardcast.errors import WardcastError
from wardcast.model.times import to_datetime, wall_time

Code = Literal["AA", "AE", "AR"]
"""Accepted; refused for what it holds; not taken, so send it again."""


def acknowledgement(message: bytes, code: Code, reason: str = "") -> bytes:
    header = Segment(["MSH", "|", "^~\\&"], Marks())
    with suppress(WardcastError):
        # A mark tells `parse` that this is UTF-8, which keeps each of the sender's bytes for the echo.
        header = next(
            parse(message[:8192].removeprefix(b"\xef\xbb\xbf").decode("latin-1").encode("utf-8-sig"), "utf-8")
        )
    marks, echo = header.marks, header.raw
    kind = marks.component.join(["ACK", header.components(9)[1], "ACK"])
    sent, own_id = f"{to_datetime(wall_time()):%Y%m%d%H%M%S}+0000", os.urandom(10).hex()
    text = marks.escaped(reason[:2000].encode("ascii", "replace").decode())
    segments = [
        [
            "MSH",
            "".join(marks[1:]),
            echo(5),
            echo(6),
            echo(3),
            echo(4),
            sent,
            "",
            kind,
            own_id,
            echo(11) or "P",
            echo(12) or "2.5",
        ],
        ["MSA", code, echo(10), text],
    ]
    if reason:
        error = marks.component.join(["207", "Application internal error", "HL70357"])
        segments.append(["ERR", "", "", error, "E", "", "", "", text])
    return "".join(marks.field.join(one).rstrip(marks.field) + "\r" for one in segments).encode("latin-1", "replace")
