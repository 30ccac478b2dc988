"""Finds the patients whom an event may name, when it could not be read."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from urllib.parse import unquote

from wardcast.records.events import Event

_MOST_BYTES = 64 * 2**20
_REFERENCES = re.compile(r"""(?:Patient/|urn:uuid:|identifier=[^"'&|]{0,200}\|)([^\s"'/?<&\\]{1,256})""")
_MEMBERS = re.compile(r'"([\w ]{1,20})\\?"\s{0,9}:\s{0,9}\\?"([^"\\\n]{1,256})')
_ELEMENTS = re.compile(r"""<(/?identifier|id|value)\b(?:\s{1,9}value=["']([^"']{1,256}))?""")
_IS_PATIENT = re.compile(r"""resourceType\\?"\s{0,9}:\s{0,9}\\?"Patient|<Patient\b""")
_PATIENT_COLUMN = re.compile(r"id|mrn|(pat|patient|person|subject)[_ ]?(id)?", re.IGNORECASE)
_SEGMENTS = re.compile(r"(?:PID\|[^|\r\n]*\|([^|\r\n]*\|[^|\r\n]*))|MRG\|([^|\r\n]*)")
_LONG_WORDS = re.compile(r"[\w.-]{8,256}")


def expand_id_spellings(names: Iterable[str]) -> set[str]:
    """Return how names appear in events: without the system or the site's prefix."""
    return {own for name in names for own in (name, unquote(re.split(r"[|:]", name)[-1])) if own}


def find_patient_mentions(event: Event) -> set[str]:
    """Return each text that may name a patient, in an event that could not be read.

    >>> find_patient_mentions(Event("", b'{"subject": {"reference": "Patient/7"}, "code": {"code": "9"}')) & {"7", "9"}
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
