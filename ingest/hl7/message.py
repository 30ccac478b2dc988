"""A message's segments, fields and times. An error's message continues a sentence."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import NamedTuple

from wardcast.errors import WardcastError

MOST_SEGMENTS = 100_000
NULL = '""'
"""A field that holds this deletes a value. An empty one says nothing."""

_CHARACTER_SETS = {f"8859/{n}": f"iso8859-{n}" for n in (*range(1, 10), 15)} | {"UNICODE UTF-8": "utf-8"}
_LINE = re.compile(r"[^\r\n\x0b\x1c]+")
_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:(\d\d)(\.\d{1,6})?)?([+-]\d\d:?\d\d|Z)?", re.ASCII)


class Marks(NamedTuple):
    field: str = "|"
    component: str = "^"
    repeat: str = "~"
    escape: str = "\\"
    part: str = "&"

    def unescaped(self, text: str) -> str:
        if self.escape not in text:
            return text
        meant, mark = dict(zip("FSRET", self, strict=True)), re.escape(self.escape)
        return re.sub(f"{mark}([FSRET]){mark}", lambda match: meant[match[1]], text)

    def escaped(self, text: str) -> str:
        codes = {mark: f"{self.escape}{code}{self.escape}" for code, mark in zip("FSRET", self, strict=True)}
        return "".join(codes.get(c, c if c.isprintable() else " ") for c in text)


class Segment(NamedTuple):
    fields: list[str]  # numbered as in the standard, with the name at 0
    marks: Marks

    @property
    def name(self) -> str:
        return self.fields[0]

    def raw(self, number: int) -> str:
        return self.fields[number].strip() if number < len(self.fields) else ""

    def repeats(self, number: int) -> list[list[str]]:
        """Return the first ten components of each of a field's repetitions."""
        marks, found = self.marks, []
        for one in filter(None, self.raw(number).split(marks.repeat, 1000)):
            own = ["" if c == NULL else marks.unescaped(c).strip() for c in one.split(marks.component, 10)]
            found.append((own + [""] * 10)[:10])
        return found

    def components(self, number: int) -> list[str]:
        return next(iter(self.repeats(number)), [""] * 10)

    def first(self, number: int) -> str:
        return self.components(number)[0].partition(self.marks.part)[0] if self.raw(number) else ""


def parse(event: bytes, encoding: str) -> Iterator[Segment]:
    """Yield MSH and then the other segments. Names are never read, so a byte that is not text in one does no harm."""
    body = event.removeprefix(codecs.BOM_UTF8).lstrip()
    top = re.match(rb"MSH([^\w\s])([^\r\n]*)", body)
    if not top or not top[1].isascii():
        raise WardcastError("does not start with MSH and a field separator.")
    header = top[2].decode("latin-1").split(separator := top[1].decode(), 20)
    others = list(dict.fromkeys(header[0]))[:4]
    if len(others) < 2 or not all(c.isascii() and c.isprintable() and not c.isalnum() for c in others):
        raise WardcastError("has no encoding characters in MSH-2. Send ^~\\&.")
    marks = Marks(separator, *others)
    declared = header[16].partition(marks.repeat)[0].strip().upper() if len(header) > 16 else ""
    encoding = "utf-8" if event.startswith(codecs.BOM_UTF8) else _CHARACTER_SETS.get(declared, encoding)
    for number, line in enumerate(_LINE.finditer(body.decode(encoding, errors="replace"))):
        if number >= MOST_SEGMENTS:
            raise WardcastError(f"has over {MOST_SEGMENTS:,} segments, which is the limit. Split it.")
        fields = line[0].lstrip().split(separator, 100)
        yield Segment([fields[0], separator, *fields[1:]] if fields[0] == "MSH" else fields, marks)


class Times:
    """Writes a message's times in ISO 8601. One with no offset takes MSH-7's, or else the site's zone."""

    def __init__(self, sent: str, zone: tzinfo | None) -> None:
        match = _TIME.fullmatch(sent)
        self._offset: str = (match[8] if match else None) or ""
        self._zone = zone
        self._sent: datetime | None = None
        if self._offset and zone:
            with suppress(ValueError):
                self._sent = datetime.fromisoformat(self.iso(sent, "MSH-7") or "")

    def _follows_zone(self, local: str) -> bool:
        """A sender's zone knows better than MSH-7 for a time on the other side of a change of the clocks."""
        if not (self._zone and self._sent and self._sent.tzinfo):
            return False
        try:
            offsets = {
                datetime.fromisoformat(local).replace(tzinfo=self._zone, fold=fold).utcoffset() for fold in (0, 1)
            }
            return len(offsets) == 1 and self._sent.utcoffset() == self._sent.astimezone(self._zone).utcoffset()
        except (ValueError, OverflowError):
            return False

    def iso(self, text: str, field: str) -> str | None:
        if not text:
            return None
        if not (match := _TIME.fullmatch(text)):
            raise WardcastError(f'has the time "{text[:40]}" in {field}. Send YYYYMMDDHHMMSS+ZZZZ.')
        day = "-".join(filter(None, match.group(1, 2, 3)))
        if not match[4]:
            return day
        local = f"{day}T{match[4]}:{match[5] or '00'}:{match[6] or '00'}{match[7] or ''}"
        if not ((offset := match[8] or ("" if self._follows_zone(local) else self._offset)) or self._zone):
            raise WardcastError(
                f'has "{text}" in {field}, and no time zone there or in MSH-7. Set time_zone in the site file.'
            )
        return local + offset
