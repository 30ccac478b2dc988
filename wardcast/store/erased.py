"""Keyed hashes of erased patients' names, which keep their events from being stored again."""

import gzip
import hmac
import re
import secrets
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select

from wardcast.model.events import Event
from wardcast.model.resource import Resource
from wardcast.store.tables import erased, keys

c = erased.c
_MOST_BYTES = 64 * 2**20
_REFERENCES = re.compile(r"""(?:Patient/|urn:uuid:|identifier=[^"'&|]{0,200}\|)([^\s"'/?<&\\]{1,256})""")
_MEMBERS = re.compile(r'"([\w ]{1,20})\\?"\s{0,9}:\s{0,9}\\?"([^"\\\n]{1,256})')
_ELEMENTS = re.compile(r"""<(/?identifier|id|value)\b(?:\s{1,9}value=["']([^"']{1,256}))?""")
_IS_PATIENT = re.compile(r"""resourceType\\?"\s{0,9}:\s{0,9}\\?"Patient|<Patient\b""")
_PATIENT_COLUMN = re.compile(r"id|mrn|(pat|patient|person|subject)[_ ]?(id)?", re.IGNORECASE)
_SEGMENTS = re.compile(r"(?:PID\|[^|\r\n]*\|([^|\r\n]*\|[^|\r\n]*))|MRG\|([^|\r\n]*)")
_LONG_WORDS = re.compile(r"[\w.-]{8,256}")


def spellings(names: Iterable[str]) -> set[str]:
    """Return how names appear in events: without the system or the site's prefix."""
    return {own for name in names for own in (name, unquote(re.split(r"[|:]", name)[-1])) if own}


def mentions(event: Event) -> set[str]:
    """Return each text that may name a patient, in an event that could not be read.

    >>> mentions(Event("", b'{"subject": {"reference": "Patient/7"}, "code": {"code": "9"}')) & {"7", "9"}
    {'7'}
    """
    body = event.body
    with suppress(EOFError, OSError, zlib.error):
        body = gzip.GzipFile(fileobj=BytesIO(body)).read(_MOST_BYTES) or body
    text = f"{event.where} {event.key or ''} {body.decode(errors='replace')}"
    found = {*_REFERENCES.findall(text), *_identifiers(text, is_row=body.startswith(b'{"row":'))}
    numbers = (own for groups in _SEGMENTS.findall(text) for own in re.split(r"[|~]", "".join(groups)))
    return found | {own.partition("^")[0].strip() for own in numbers} | set(_LONG_WORDS.findall(text))


def _identifiers(text: str, *, is_row: bool) -> Iterator[str]:
    """A result's value or a resource's own id may equal a short id by chance, so those are left out."""
    has_patient, within = bool(_IS_PATIENT.search(text)), False
    for key, value in _MEMBERS.findall(text):
        if _PATIENT_COLUMN.fullmatch(key) if is_row else key == "value" or (key == "id" and has_patient):
            yield value.strip()
    for tag, value in _ELEMENTS.findall(text):
        within = tag == "identifier" or (within and tag != "/identifier")
        if (tag == "value" and within) or (tag == "id" and has_patient):
            yield value


class Erased(NamedTuple):
    key: bytes = b""
    digests: Collection[bytes] = ()

    def digest(self, text: str, kind: str = "name") -> bytes:
        return hmac.digest(self.key, f"{kind} {text}".encode(errors="replace"), "sha256")[:16]

    def admitted(self, arrivals: Sequence[Resource]) -> Sequence[Resource | None]:
        """Put None for an erased patient's resource, and drop others' links to their names."""
        if not self.digests:
            return arrivals
        names = {one.patient for one in arrivals if one.patient}
        names.update(name for one in arrivals for link in one.links for name in (link.name, link.other))
        if not (gone := {name for name in names if self.digest(name) in self.digests}):
            return arrivals
        return [None if one.patient in gone else unlinked(one, gone) for one in arrivals]

    def is_named_in(self, event: Event) -> bool:
        return bool(self.digests) and any(self.digest(text, "text") in self.digests for text in mentions(event))


def unlinked(resource: Resource, names: Collection[str]) -> Resource:
    return replace(
        resource, links=tuple(one for one in resource.links if one.name not in names and one.other not in names)
    )


def load(connection: Connection) -> Erased:
    key = connection.scalar(select(keys.c.value).where(keys.c.name == "erasure"))
    return Erased(key, frozenset(connection.scalars(select(c.digest)))) if key else Erased()


def add(connection: Connection, names: Collection[str]) -> None:
    if not (known := load(connection)).key:
        known = Erased(secrets.token_bytes(32))
        connection.execute(insert(keys).values(name="erasure", value=known.key))
    digests, own = (
        {*map(known.digest, names), *(known.digest(text, "text") for text in spellings(names))},
        secrets.token_hex(8),
    )
    connection.execute(insert(erased), [{"digest": digest, "erasure": own} for digest in sorted(digests)])


def lift(connection: Connection, name: str) -> bool:
    """Let a patient be delivered again, under all their names. Return whether they were erased."""
    theirs = select(c.erasure).where(c.digest == load(connection).digest(name))
    return bool(connection.execute(delete(erased).where(c.erasure.in_(theirs))).rowcount)
