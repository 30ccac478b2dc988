"""Splits the bytes of an HL7 v2 message into segments, fields and components. It knows nothing of what they mean.

A message is a list of segments, one to a line. With the usual delimiters, `|` separates a segment's fields, `~` a
field's repetitions, `^` their components, and `&` subcomponents. A field is split only when it is asked for, since most
are never read. "Raw" text still holds its escape sequences.

Error messages start with a verb ("has no ..."), because the caller puts "This HL7 v2 message" before them.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from wardcast.errors import WardcastError

HL7_NULL = '""'
"""A field that holds this deletes a value. An empty one says nothing."""

# These bound the work that a malformed message can cause. No field or component beyond them is read.
MAX_SEGMENTS = 100_000
_MAX_FIELDS = 100
_MAX_REPETITIONS = 1000
_COMPONENT_COUNT = 10
"""Each field is cut or padded to this many components, so that callers can index it without checking."""

_CODEC_BY_CHARACTER_SET = {
    **{f"{prefix}8859{part}": f"iso8859-{part}" for prefix in ("", "ISO") for part in (*range(1, 10), 15)},
    **{f"{prefix}{page}": f"cp{page}" for prefix in ("CP", "WINDOWS") for page in range(1250, 1259)},
    **dict.fromkeys(["UNICODEUTF8", "UTF8"], "utf-8"),
    **dict.fromkeys(["GB180302000", "GB18030", "GBK", "GB2312"], "gb18030"),
    **dict.fromkeys(["ISOIR87", "ISOIR159", "ISO2022JP"], "iso2022_jp_ext"),
    **dict.fromkeys(["KSX1001", "EUCKR"], "cp949"),
    "BIG5": "cp950",
    "SHIFTJIS": "cp932",
}
"""Python's codec for each character set in MSH-18, by the letters and digits of its name."""
_STANDARD_SEGMENT_NAMES = """
    ACC ADD AIG AIL AIP AIS AL1 ARV BLG CON CTD CTI DB1 DG1 DRG DSC ERR EVN FT1 GOL GP1 GP2 GT1 IAM IN1 IN2 IN3 INV IPC
    MRG MSA MSH NK1 NPU NTE OBR OBX ORC PD1 PDA PID PR1 PRB PRD PRT PV1 PV2 QRD QRF RGS RMI ROL RXA RXC RXD RXE RXG RXO
    RXR SAC SCH SFT SID SPM TCD TQ1 TQ2 TXA UAC UB1 UB2
"""
"""The standard's segments that come in messages about a patient."""
_ESCAPE_CODE = r"[FSRETHN]|X(?:[\dA-Fa-f]{2})+|\.[a-z]{2}[-+ \d]*"
"""What may come between two escape characters: a delimiter or highlighting, bytes in hex, or layout such as `.br`."""


class Hl7Delimiters(NamedTuple):
    """A message's delimiters, and the encoding of its text. Each message declares its own, in its header."""

    field: str = "|"
    component: str = "^"
    repetition: str = "~"
    escape: str = "\\"
    subcomponent: str = "&"
    encoding: str = "utf-8"

    @property
    def _by_escape_code(self) -> dict[str, str]:
        return {"F": self.field, "S": self.component, "R": self.repetition, "E": self.escape, "T": self.subcomponent}

    def unescape(self, text: str, line_break: str = " ") -> str:
        r"""Replace the escape sequences in a piece of text that has been split as far as it will be.

        >>> Hl7Delimiters().unescape(r"\H\A \T\ E\N\ \XB5\g")
        'A & E µg'
        """
        if self.escape not in text:
            return text
        escape = re.escape(self.escape)
        decode = partial(self._decode_escape_sequence, line_break)
        return re.sub(f"{escape}({_ESCAPE_CODE}){escape}", decode, text)

    def _decode_escape_sequence(self, line_break: str, sequence: re.Match[str]) -> str:
        """Return the text for one sequence. Other layout than a line break is a space. Highlighting is dropped."""
        code = sequence[1]
        if code.startswith((".br", ".sp")):
            return line_break
        if code.startswith("X"):
            encoded = bytes.fromhex(code[1:])
            try:
                return encoded.decode(self.encoding)
            except UnicodeError:  # senders of ASCII write Latin-1 this way
                return encoded.decode("latin-1")
        return " " if code.startswith(".") else self._by_escape_code.get(code, "")

    def escape_text(self, text: str) -> str:
        """Return text that is safe to put in one field: delimiters are escaped, and control characters are spaces."""
        sequences = {delimiter: f"{self.escape}{code}{self.escape}" for code, delimiter in self._by_escape_code.items()}
        return "".join(sequences.get(character, character if character.isprintable() else " ") for character in text)

    def decode_text(self, raw: str) -> str:
        """Return raw text unescaped and trimmed. HL7's null becomes empty."""
        return "" if raw == HL7_NULL else self.unescape(raw).strip()

    def split_subcomponents(self, raw_component: str) -> list[str]:
        """Return the text of each subcomponent. There is always at least one."""
        return [self.decode_text(raw) for raw in raw_component.split(self.subcomponent, _COMPONENT_COUNT)]


_USUAL_DELIMITERS = Hl7Delimiters()


class Segment(Struct, frozen=True, gc=False):
    """One line of a message. Its methods take a field's number in the standard, and read a missing field as empty.

    Components are in lists, so they count from 0: PID-5.2 is `pid.components(5)[1]`.
    """

    fields: list[str]  # raw, with the segment's name at 0
    delimiters: Hl7Delimiters

    @property
    def name(self) -> str:
        """The segment's three-letter name, such as "PID"."""
        return self.fields[0]

    def raw_field(self, number: int) -> str:
        """Return a whole field as it was sent, but trimmed."""
        return self.fields[number].strip() if number < len(self.fields) else ""

    def raw_repetitions(self, number: int) -> list[list[str]]:
        """Return ten components for each of a field's repetitions, still escaped."""
        return _split_field(self.raw_field(number), self.delimiters)

    def repetitions(self, number: int) -> list[list[str]]:
        """Return ten components for each of a field's repetitions, as text."""
        raw = self.raw_field(number)
        delimiters = self.delimiters
        repetitions = _split_field(raw, delimiters)
        if delimiters.escape not in raw and HL7_NULL not in raw and " " not in raw:  # most fields need no decoding
            return repetitions
        return [[part and delimiters.decode_text(part) for part in components] for components in repetitions]

    def components(self, number: int) -> list[str]:
        """Return the ten components of a field's first repetition, as text."""
        repetitions = self.repetitions(number)
        return repetitions[0] if repetitions else [""] * _COMPONENT_COUNT

    def first_subcomponents(self, number: int) -> list[str]:
        """Return the ten components of a field's first repetition, each cut to its first subcomponent."""
        repetitions = self.raw_repetitions(number)
        components = repetitions[0] if repetitions else [""] * _COMPONENT_COUNT
        return [self.delimiters.split_subcomponents(component)[0] for component in components]

    def first_text(self, number: int) -> str:
        """Return the first piece of text in a field: its first repetition's first component's first subcomponent."""
        raw = self.fields[number] if number < len(self.fields) else ""
        if not raw or raw.isalnum():  # most fields need no splitting
            return raw
        delimiters = self.delimiters
        repetition = raw.strip().lstrip(delimiters.repetition).partition(delimiters.repetition)[0]
        component = repetition.partition(delimiters.component)[0]
        return delimiters.decode_text(component.partition(delimiters.subcomponent)[0])

    def table_code(self, number: int) -> str:
        """Return a field's first text in capitals, for comparing with the codes in one of HL7's tables."""
        return self.first_text(number).upper()


def _split_field(raw: str, delimiters: Hl7Delimiters) -> list[list[str]]:
    """Return ten raw components for each repetition that is not empty."""
    padding = [""] * _COMPONENT_COUNT
    return [
        (repetition.split(delimiters.component, _COMPONENT_COUNT) + padding)[:_COMPONENT_COUNT]
        for repetition in raw.split(delimiters.repetition, _MAX_REPETITIONS)
        if repetition
    ]


def find_segment(segments: Sequence[Segment], name: str) -> Segment:
    """Return the first segment with this name or, if there is none, one whose fields are all empty."""
    for segment in segments:
        if segment.fields[0] == name:
            return segment
    return Segment([name], _USUAL_DELIMITERS)


def has_segment(segments: Sequence[Segment], *names: str) -> bool:
    """Return whether any segment has one of these names."""
    return any(segment.name in names for segment in segments)


def split_before(segments: Sequence[Segment], name: str) -> list[Sequence[Segment]]:
    """Split segments into groups that each begin with the named one. Any that come before it form the first group."""
    named_positions = [position for position, segment in enumerate(segments) if segment.fields[0] == name]
    boundaries = sorted({0, *named_positions, len(segments)})
    return [segments[start:stop] for start, stop in pairwise(boundaries)]


def parse_segments(message: bytes, default_encoding: str, errors: str = "replace") -> Iterator[Segment]:
    """Yield the header and then the other segments, each joined to the ADD segments that continue it.

    `default_encoding` is for a message that names none in MSH-18, and a byte order mark overrules both. `errors` is
    passed to `bytes.decode`. Raises `WardcastError` if the header is unreadable, or there are too many segments.
    """
    body = message.removeprefix(codecs.BOM_UTF8).lstrip()
    delimiters = _read_delimiters(body, default_encoding)
    if message.startswith(codecs.BOM_UTF8):
        delimiters = delimiters._replace(encoding="utf-8")
    lines = _split_lines(body.decode(delimiters.encoding, errors), delimiters)
    for position, line in enumerate(_join_continuations(lines, delimiters)):
        if position >= MAX_SEGMENTS:
            raise WardcastError(f"has over {MAX_SEGMENTS:,} segments, which is the limit. Split it.")
        fields = line.split(delimiters.field, _MAX_FIELDS)
        fields[0] = fields[0].upper()
        if position == 0:
            fields.insert(1, delimiters.field)  # the standard counts the separator itself as MSH-1
        yield Segment(fields, delimiters)


def _read_delimiters(body: bytes, default_encoding: str) -> Hl7Delimiters:
    """Return the delimiters in MSH-1 and MSH-2, and the encoding in MSH-18, from a message that is not yet decoded."""
    header = re.match(rb"(?:MSH|BHS|FHS)(?P<separator>[^\w\s])(?P<rest>[^\r\n]*)", body)
    if not header or not header["separator"].isascii():
        raise WardcastError("does not start with MSH and a field separator.")
    separator = header["separator"].decode()
    fields = header["rest"].decode("latin-1").split(separator, 24)  # from MSH-2, so MSH-18 is at 16
    characters = list(dict.fromkeys(fields[0]))[:4]
    are_symbols = all(char.isascii() and char.isprintable() and not char.isalnum() for char in characters)
    if len(characters) < 2 or not are_symbols:
        raise WardcastError("has no encoding characters in MSH-2. Send ^~\\&.")
    delimiters = Hl7Delimiters(separator, *characters)
    # Half of a two-byte character in the sender's name can look like a separator, and push MSH-18 to the right.
    for field in fields[16:24]:
        for character_set in field.split(delimiters.repetition, 4):
            if codec := _CODEC_BY_CHARACTER_SET.get(re.sub(r"[^A-Z\d]", "", character_set.upper())):
                return delimiters._replace(encoding=codec)
    return delimiters._replace(encoding=default_encoding)


def _split_lines(text: str, delimiters: Hl7Delimiters) -> Iterator[str]:
    """Yield each segment's text. A line break that no segment's name follows is text within a field."""
    text = text.replace("\x0b", "\r").replace("\x1c", "\r")  # MLLP's framing bytes
    first_break = re.search(r"[\r\n]", text)
    terminator = first_break[0] if first_break else "\r"
    for line in _compile_segment_boundary(delimiters.field, terminator).split(text, MAX_SEGMENTS):
        # What follows a segment's end and holds no field is a remark between messages, as in a log.
        last_field_start = max(0, line.rfind(delimiters.field))
        end = line.find(terminator, last_field_start)
        yield (line if end < 0 else line[:end]).strip("\r\n")


@lru_cache(maxsize=16)
def _compile_segment_boundary(separator: str, terminator: str) -> re.Pattern[str]:
    """Return a pattern for a line break that begins a new segment.

    `terminator` is the kind of break (CR or LF) that ends the header. After that kind, any three-character name begins
    a segment. After the other kind, which may be part of a report's text, only a standard name or a site's Z name does.
    """
    end_of_name = rf"(?:{re.escape(separator)}|[\r\n]|\Z)"
    standard_name = "|".join(_STANDARD_SEGMENT_NAMES.split())
    return re.compile(
        rf"{terminator}\n?[ \t]*(?=[A-Z][A-Z\d]{{2}}{end_of_name})"
        rf"|[\r\n][ \t]*(?=(?:(?i:{standard_name})|Z[A-Z\d]{{2}}){end_of_name})"
    )


def _join_continuations(lines: Iterator[str], delimiters: Hl7Delimiters) -> Iterator[str]:
    """Yield the lines, with the text of each ADD (addendum) appended to the segment that it continues.

    An ADD that is empty, or follows the header, continues a segment in another message. It is yielded as it is.
    """
    yield next(lines)  # the header
    add_prefix = f"ADD{delimiters.field}"
    pieces: list[str] = []
    for line in lines:
        if pieces and line.startswith(add_prefix) and line != add_prefix:
            pieces.append(line.removeprefix(add_prefix))
            continue
        if pieces:
            yield "".join(pieces)
        pieces = [line]
    if pieces:
        yield "".join(pieces)
