"""Decodes the entries of a Bundle, and works out which resource each one is about. `reader` then reads them."""

from typing import NamedTuple

import msgspec

from wardcast.ingest.fhir.elements import DECODE_ERRORS, Bundle, BundleEntry, Identifier, ResourceHeader, decode_header
from wardcast.ingest.fhir.references import parse_identifier_search, parse_resource_key
from wardcast.ingest.items import content_id
from wardcast.ingest.mapping.patient_ids import is_valid_id

_NOTIFICATION_STATUS_TYPES = ("SubscriptionStatus", "Parameters")
"""A subscription's notification is a Bundle whose first entry is one of these."""

_decode_entry = msgspec.json.Decoder(BundleEntry).decode


class DecodedBundle(NamedTuple):
    """The entries of one Bundle, ready to be read."""

    # Each entry, or why it could not be decoded, with its position from 1, in the order in which to apply them.
    numbered_entries: list[tuple[int, BundleEntry | Exception]]
    keys_by_urn: dict[str, str]  # the "Type/id" of each entry that others can refer to by a URN
    is_notification: bool  # whether a FHIR subscription sent it


def decode_bundle(bundle: Bundle) -> DecodedBundle:
    """Decode all of a Bundle's entries before any is read, since one may refer to a later one by its URN."""
    entries: list[BundleEntry | Exception] = []
    keys_by_urn = {}
    for raw_entry in bundle.entry:
        try:
            entry = _decode_entry(raw_entry)
        except DECODE_ERRORS as error:
            entries.append(error)
            continue
        entries.append(entry)
        if entry.full_url and entry.full_url.startswith("urn:"):
            header = _read_header(entry)
            resource_id = header.id or derive_resource_id(entry, header.resource_type)
            keys_by_urn[entry.full_url] = f"{header.resource_type}/{resource_id}"

    first = entries[0] if entries else None
    is_notification = isinstance(first, BundleEntry) and _read_header(first).resource_type in _NOTIFICATION_STATUS_TYPES
    numbered_entries = list(enumerate(entries, start=1))
    if bundle.type == "history" and not is_notification:
        numbered_entries.reverse()  # a history lists the newest version first
    return DecodedBundle(numbered_entries, keys_by_urn, is_notification)


def _read_header(entry: BundleEntry) -> ResourceHeader:
    """Return the type and id of an entry's resource. One that cannot be decoded is assumed to be a Patient.

    Such an entry is refused, but the resources that refer to it are kept, and find their patient once it is corrected.
    """
    try:
        return decode_header(entry.resource)
    except DECODE_ERRORS:
        return ResourceHeader("Patient")


def read_conditional_identifier(entry: BundleEntry | None) -> Identifier | None:
    """Return the identifier that a conditional create or update searches for, or None if the entry is not one."""
    if entry is None or entry.request is None:
        return None
    request = entry.request
    if request.if_none_exist or "?" in request.url:
        return parse_identifier_search(request.if_none_exist or request.url)
    return None


def derive_resource_id(entry: BundleEntry | None, resource_type: str) -> str:
    """Return an id for a resource that has none, from the entry that holds it. Return "" if that gives none either.

    The id comes from the entry's URLs, else from a hash of its conditional identifier, else from its URN. For a Patient
    the URN comes before the identifier.
    """
    if entry is None:
        return ""
    request_url = entry.request.url if entry.request else ""
    full_url = entry.full_url or ""
    for url in (request_url, full_url):
        key = parse_resource_key(url)
        if key and key.startswith(f"{resource_type}/"):
            return key.partition("/")[2]

    urn_id = full_url.rpartition(":")[2]
    has_urn_id = full_url.startswith("urn:") and is_valid_id(urn_id)
    identifier = read_conditional_identifier(entry)
    if identifier and not (resource_type == "Patient" and has_urn_id):
        return content_id(identifier.system, identifier.value)
    return urn_id if has_urn_id else ""
