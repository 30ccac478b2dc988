"""Splits a message into segments, fields and components. An error's message continues a sentence."""

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from wardcast.errors import WardcastError

MAX_SEGMENTS = 100_000
HL7_NULL = '""'
"""A field that holds this deletes a value. An empty one says nothing."""

_COMPONENTS = 10
_ENCODINGS = {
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
_SEGMENT_NAMES = """
    ACC ADD AIG AIL AIP AIS AL1 ARV BLG CON CTD CTI DB1 DG1 DRG DSC ERR EVN FT1 GOL GP1 GP2 GT1 IAM IN1 IN2 IN3 INV IPC
    MRG MSA MSH NK1 NPU NTE OBR OBX ORC PD1 PDA PID PR1 PRB PRD PRT PV1 PV2 QRD QRF RGS RMI ROL RXA RXC RXD RXE RXG RXO
    RXR SAC SCH SFT SID SPM TCD TQ1 TQ2 TXA UAC UB1 UB2
"""
"""The standard's segments that come in messages about a patient."""


class Hl7Delimiters(NamedTuple):
    """A message's delimiters, and the encoding of its text."""

    field: str = "|"
    component: str = "^"
    repetition: str = "~"
    escape: str = "\\"
    subcomponent: str = "&"
    encoding: str = "utf-8"

    @property
    def _by_code(self) -> dict[str, str]:
        return {"F": self.field, "S": self.component, "R": self.repetition, "E": self.escape, "T": self.subcomponent}

    def unescape(self, text: str) -> str:
        r"""Replace the escape sequences in a piece of text that has been split as far as it will be.

        >>> Hl7Delimiters().unescape(r"\H\A \T\ E\N\ \XB5\g")
        'A & E µg'
        """
        if self.escape not in text:
            return text
        mark = re.escape(self.escape)
        return re.sub(rf"{mark}([FSRETHN]|X(?:[\dA-Fa-f]{{2}})+|\.[a-z]{{2}}[-+ \d]*){mark}", self._meaning, text)

    def _meaning(self, sequence: re.Match[str]) -> str:
        code = sequence[1]
        if code.startswith("X"):
            try:
                return bytes.fromhex(code[1:]).decode(self.encoding)
            except UnicodeError:  # senders of ASCII write Latin-1 this way
                return bytes.fromhex(code[1:]).decode("latin-1")
        return " " if code.startswith(".") else self._by_code.get(code, "")

    def escape_text(self, text: str) -> str:
        """Make text safe to put in one field."""
        sequences = {mark: f"{self.escape}{code}{self.escape}" for code, mark in self._by_code.items()}
        return "".join(sequences.get(character, character if character.isprintable() else " ") for character in text)

    def decode_text(self, component: str) -> str:
        return "" if component == HL7_NULL else self.unescape(component).strip()

    def split_subcomponents(self, component: str) -> list[str]:
        return [self.decode_text(part) for part in component.split(self.subcomponent, _COMPONENTS)]


class Segment(NamedTuple):
    fields: list[str]  # numbered as in the standard, with the name at 0
    delimiters: Hl7Delimiters

    @property
    def name(self) -> str:
        return self.fields[0]

    def raw_field(self, number: int) -> str:
        return self.fields[number].strip() if number < len(self.fields) else ""

    def raw_repetitions(self, number: int) -> list[list[str]]:
        """Return the first ten components of each of a field's repetitions, still escaped."""
        return _split_field(self.raw_field(number), self.delimiters)

    def repetitions(self, number: int) -> list[list[str]]:
        """Return the first ten components of each of a field's repetitions, as text."""
        raw, marks = self.raw_field(number), self.delimiters
        if marks.escape not in raw and HL7_NULL not in raw and " " not in raw:  # as most are
            return _split_field(raw, marks)
        return [[part and marks.decode_text(part) for part in components] for components in _split_field(raw, marks)]

    def components(self, number: int) -> list[str]:
        """Return the ten components of a field's first repetition."""
        return next(iter(self.repetitions(number)), [""] * _COMPONENTS)

    def first_subcomponents(self, number: int) -> list[str]:
        """Return the first subcomponent of each of the ten components of a field's first repetition."""
        components = next(iter(self.raw_repetitions(number)), [""] * _COMPONENTS)
        return [self.delimiters.split_subcomponents(component)[0] for component in components]

    def first_text(self, number: int) -> str:
        """Return the first piece of text in a field."""
        raw = self.fields[number] if number < len(self.fields) else ""
        if not raw or raw.isalnum():  # as most are
            return raw
        marks = self.delimiters
        repetition = raw.strip().lstrip(marks.repetition).partition(marks.repetition)[0]
        return marks.decode_text(repetition.partition(marks.component)[0].partition(marks.subcomponent)[0])

    def table_code(self, number: int) -> str:
        """Return a field's value from one of HL7's tables, in capitals."""
        return self.first_text(number).upper()


def _split_field(raw: str, marks: Hl7Delimiters) -> list[list[str]]:
    padding = [""] * _COMPONENTS
    repetitions = raw.split(marks.repetition, 1000)
    return [(text.split(marks.component, _COMPONENTS) + padding)[:_COMPONENTS] for text in repetitions if text]


def find_segment(segments: Sequence[Segment], name: str) -> Segment:
    """Return the first segment of a name or, if there is none, an empty one."""
    for segment in segments:
        if segment.name == name:
            return segment
    return Segment([name], Hl7Delimiters())


def has_segment(segments: Sequence[Segment], *names: str) -> bool:
    return any(segment.name in names for segment in segments)


def split_before(segments: Sequence[Segment], name: str) -> list[Sequence[Segment]]:
    """Split segments into runs that each begin with the named one, after a run of any that come before the first."""
    starts = {0, len(segments), *(i for i, segment in enumerate(segments) if segment.name == name)}
    return [segments[start:stop] for start, stop in pairwise(sorted(starts))]


def parse_segments(event: bytes, encoding: str, errors: str = "replace") -> Iterator[Segment]:
    """Yield the header and then the other segments, each joined to the ADD segments that continue it.

    `encoding` is for a message that names none in MSH-18. A byte order mark overrules both.
    """
    body = event.removeprefix(codecs.BOM_UTF8).lstrip()
    marks = _read_marks(body, encoding)
    if event.startswith(codecs.BOM_UTF8):
        marks = marks._replace(encoding="utf-8")
    for number, line in enumerate(_join_addenda(_lines(body.decode(marks.encoding, errors), marks), marks)):
        if number >= MAX_SEGMENTS:
            raise WardcastError(f"has over {MAX_SEGMENTS:,} segments, which is the limit. Split it.")
        name, *fields = line.split(marks.field, 100)
        yield Segment([name.upper(), *([marks.field] if number == 0 else []), *fields], marks)


def _read_marks(body: bytes, encoding: str) -> Hl7Delimiters:
    header = re.match(rb"(?:MSH|BHS|FHS)([^\w\s])([^\r\n]*)", body)
    if not header or not header[1].isascii():
        raise WardcastError("does not start with MSH and a field separator.")
    separator = header[1].decode()
    fields = header[2].decode("latin-1").split(separator, 24)
    delimiters = list(dict.fromkeys(fields[0]))[:4]
    if len(delimiters) < 2 or not all(
        mark.isascii() and mark.isprintable() and not mark.isalnum() for mark in delimiters
    ):
        raise WardcastError("has no encoding characters in MSH-2. Send ^~\\&.")
    marks = Hl7Delimiters(separator, *delimiters)
    # Half of a two-byte character in the sender's name can look like a separator, and push MSH-18 to the right.
    names = (
        re.sub(r"[^A-Z\d]", "", name.upper()) for field in fields[16:24] for name in field.split(marks.repetition, 4)
    )
    return marks._replace(encoding=next((_ENCODINGS[name] for name in names if name in _ENCODINGS), encoding))


def _lines(text: str, marks: Hl7Delimiters) -> Iterator[str]:
    """Yield each segment's text. A line break that no segment's name follows is text within a field."""
    text = text.replace("\x0b", "\r").replace("\x1c", "\r")
    first_break = re.search(r"[\r\n]|\Z", text)
    terminator = (first_break and first_break[0]) or "\r"
    for line in _segment_start(marks.field, terminator).split(text, MAX_SEGMENTS):
        # What follows a segment's end and holds no field is a remark between messages, as in a log.
        end = line.find(terminator, max(0, line.rfind(marks.field)))
        yield (line if end < 0 else line[:end]).strip("\r\n")


@lru_cache(maxsize=16)
def _segment_start(separator: str, terminator: str) -> re.Pattern[str]:
    """Any name begins a segment after the break that ends the header. After another, only a standard or a Z name."""
    name_ends = rf"(?:{re.escape(separator)}|[\r\n]|\Z)"
    standard = "|".join(_SEGMENT_NAMES.split())
    return re.compile(
        rf"{terminator}\n?[ \t]*(?=[A-Z][A-Z\d]{{2}}{name_ends})"
        rf"|[\r\n][ \t]*(?=(?:(?i:{standard})|Z[A-Z\d]{{2}}){name_ends})"
    )


def _join_addenda(lines: Iterator[str], marks: Hl7Delimiters) -> Iterator[str]:
    """Append the text of each ADD to the segment before it.

    An ADD that is empty, or follows the header, continues a segment in another message. It is yielded as it is.
    """
    yield next(lines)
    pieces: list[str] = []
    for line in lines:
        if pieces and line.startswith(f"ADD{marks.field}") and line[4:]:
            pieces.append(line[4:])
            continue
        if pieces:
            yield "".join(pieces)
        pieces = [line]
    if pieces:
        yield "".join(pieces)
