"""Takes a FHIR resource out of the envelope that a message broker or an integration engine put around it.

An envelope looks like `{"operationType": "UPDATE", "payload": ...}`, and holds the resource as an object, as a string
or in base64. `reader` tries this on an event (one message from a feed) that does not decode as a resource.
"""

import binascii
import re
from base64 import b64decode
from typing import NamedTuple

import msgspec
from msgspec import Raw

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.references import parse_resource_key

_BODY_FIELDS = ("payload", "resource", "data", "body", "message", "value", "content", "detail")
"""The fields that may hold the resource, in the order in which they are tried."""
_OPERATION_FIELDS = ("operationtype", "operation", "action", "method")
_MESSAGE_KEY_PREFIX = re.compile(rb"[\w./-]{1,200}[:\t](?=\{)")
"""The key that Kafka's console consumers print before each message."""
_JSON_OR_XML_START = (b"{", b"<")

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class UnwrappedEvent(NamedTuple):
    """What an envelope held. Exactly one of the fields is set."""

    body: bytes = b""  # JSON or XML: a resource, or another envelope
    deleted_key: str | None = None  # the "Type/id" of a resource to delete
    ignored_reason: str = ""


def unwrap_envelope(event: bytes) -> UnwrappedEvent | None:
    """Take off one layer of wrapping, or return None if the event is not an envelope.

    Raises one of `DECODE_ERRORS` if the event is not JSON, and `WardcastError` for a deletion that names no resource.
    """
    if key_prefix := _MESSAGE_KEY_PREFIX.match(event):
        return UnwrappedEvent(event[key_prefix.end() :])
    if event.lstrip().startswith(b'"'):
        body = _decode_body(event)
        return UnwrappedEvent(body) if body else None

    fields = {name.casefold(): bytes(value) for name, value in _decode_fields(event).items()}
    if "resourcetype" in fields:
        return None
    if "transactiontime" in fields and "output" in fields:
        return UnwrappedEvent(ignored_reason="a bulk export's manifest")
    body = _find_body(fields)
    if any(fields.get(name, b"").upper() == b'"DELETE"' for name in _OPERATION_FIELDS):
        return UnwrappedEvent(deleted_key=_read_deleted_key(fields.get("payloadid"), body or b"{}"))
    return UnwrappedEvent(body) if body else None


def _find_body(fields: dict[str, bytes]) -> bytes:
    """Return the JSON or XML in the first field that holds any, or else empty bytes."""
    for name in _BODY_FIELDS:
        if name in fields and (body := _decode_body(fields[name])):
            return body
    return b""


def _decode_body(value: bytes) -> bytes:
    """Return the JSON object or the XML in a JSON value, undoing quotes and base64. Anything else gives empty bytes."""
    if value.lstrip().startswith(b'"'):
        value = msgspec.json.decode(value).encode().lstrip()
        if not value.startswith(_JSON_OR_XML_START):
            try:
                value = b64decode(value, validate=True).lstrip()
            except binascii.Error:
                return b""
    return value if value.startswith(_JSON_OR_XML_START) else b""


def _read_deleted_key(payload_id: bytes | None, body: bytes) -> str:
    """Return the "Type/id" that a deletion names in its `payloadId`, or else in the resource that it holds."""
    resource = msgspec.json.decode(body, type=dict)
    from_payload_id = msgspec.json.decode(payload_id or b"null")
    from_resource = f"{resource.get('resourceType')}/{resource.get('id') or ''}"
    for candidate in (from_payload_id, from_resource):
        if isinstance(candidate, str) and (key := parse_resource_key(candidate)):
            return key
    raise WardcastError("deletes a resource that it does not name. Send its Type/id as payloadId.")
