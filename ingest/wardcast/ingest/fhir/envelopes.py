"""Finds the resource in a broker's envelope: as an object, as a string, or in base64."""

import binascii
import re
from base64 import b64decode
from typing import NamedTuple

import msgspec
from msgspec import Raw

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.references import parse_resource_key

_HOLDERS = ("payload", "resource", "data", "body", "message", "value", "content", "detail")
_KEYED = re.compile(rb"[\w./-]{1,200}[:\t](?=\{)")
_decode = msgspec.json.Decoder(dict[str, Raw]).decode


class UnwrappedEvent(NamedTuple):
    body: bytes = b""
    deleted_key: str | None = None
    ignored_reason: str = ""


def unwrap_envelope(event: bytes) -> UnwrappedEvent | None:
    """Take off one layer, or return None if this is no envelope."""
    if keyed := _KEYED.match(event):  # as console consumers print a message after its key
        return UnwrappedEvent(event[keyed.end() :])
    if event.lstrip().startswith(b'"'):
        return UnwrappedEvent(body) if (body := _body(event)) else None
    fields = {name.casefold(): bytes(value) for name, value in _decode(event).items()}
    if "resourcetype" in fields:
        return None
    if "transactiontime" in fields and "output" in fields:
        return UnwrappedEvent(ignored_reason="a bulk export's manifest")
    bodies = (body for name in _HOLDERS if name in fields and (body := _body(fields[name])))
    if any(fields.get(name, b"").upper() == b'"DELETE"' for name in ("operationtype", "operation", "action", "method")):
        return UnwrappedEvent(deleted_key=_deleted(fields.get("payloadid"), next(bodies, b"{}")))
    return next(map(UnwrappedEvent, bodies), None)


def _body(value: bytes) -> bytes:
    if value.lstrip().startswith(b'"'):
        value = msgspec.json.decode(value).encode().lstrip()
        if not value.startswith((b"{", b"<")):
            try:
                value = b64decode(value, validate=True).lstrip()
            except binascii.Error:
                return b""
    return value if value.startswith((b"{", b"<")) else b""


def _deleted(payload_id: bytes | None, body: bytes) -> str:
    fields = msgspec.json.decode(body, type=dict)
    named = (msgspec.json.decode(payload_id or b"null"), f"{fields.get('resourceType')}/{fields.get('id') or ''}")
    for text in named:
        if isinstance(text, str) and (key := parse_resource_key(text)):
            return key
    raise WardcastError("deletes a resource that it does not name. Send its Type/id as payloadId.")
