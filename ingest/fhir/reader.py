"""One FHIR event, which may be a Bundle, to the resources that it holds."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from ingest.fhir.clinical import ClinicalReader
from ingest.fhir.elements import CLINICAL_TYPES, UNREADABLE, Bundle, Clinical, Entry, Header, Patient, decode_header
from ingest.fhir.stamps import ZONE_REACH, read_stamp
from wardcast.errors import WardcastError, suggest
from wardcast.model.events import Refusal
from wardcast.model.facts import Resource, ResourceVersion, Stage, end_of
from wardcast.model.layout import Layout
from wardcast.model.times import HOUR, MINUTE, NEVER, format_instant

MAX_DEPTH = 8
"""Bundles within Bundles."""
MAX_ENTRIES = 200_000
_SKEW = 15 * MINUTE
_READ_TYPES = (*CLINICAL_TYPES, "Bundle")
_TYPE = re.compile(r"[A-Z][A-Za-z]+")
_REFERENCE = re.compile(r"(?:[^?]*/)?([A-Z][A-Za-z]+)/([^/?]+)(?:/_history/[^/]*)?")

_decode = msgspec.json.Decoder(Clinical | Bundle, strict=False).decode
_decode_entry = msgspec.json.Decoder(Entry).decode
_decode_array = msgspec.json.Decoder(tuple[Raw, ...]).decode


class Ignored(NamedTuple):
    """A resource with no facts. Its tombstone takes back any earlier version that had some."""

    reason: str
    tombstone: Resource | None = None


Item = Resource | Ignored | Refusal


class _Setting(Struct, gc=False):
    now: int
    aliases: tuple[Mapping[str, str], ...]  # each enclosing Bundle's URNs to "Type/id", innermost first
    depth: int


def standing_part(item: Item) -> Resource | None:
    return item if isinstance(item, Resource) else item.tombstone if isinstance(item, Ignored) else None


def _deletion(key: str, updated: int | None, number: int | None) -> Ignored:
    if key.partition("/")[0] not in CLINICAL_TYPES:
        return Ignored("a resource type that is not read")
    if not _is_id(key.partition("/")[2]):
        raise WardcastError("has an id that is empty, over 256 characters, or holds /, ? or a control character.")
    return Ignored("deleted", Resource(key, ResourceVersion(updated, None, number, Stage.DELETED)))


def _is_id(text: str) -> bool:
    """FHIR allows less, but real feeds send underscores and ids of 130 characters."""
    return 0 < len(text) <= 256 and text.isprintable() and "/" not in text and "?" not in text


def _number(version_id: str | None) -> int | None:
    return int(version_id) if version_id and version_id.isdecimal() and len(version_id) < 19 else None


def _key(url: str) -> str | None:
    match = _REFERENCE.fullmatch(url) if len(url) < 2048 else None
    return f"{match[1]}/{match[2]}" if match else None


class FhirReader:
    def __init__(self, layout: Layout) -> None:
        self._clinical = ClinicalReader(layout)
        self._ahead = 12 * HOUR + ZONE_REACH if self._clinical.takes_dates else _SKEW

    def read(self, event: bytes, where: str, now: int = NEVER, key: str | None = None) -> Iterable[Item]:
        """Return one item for each resource in an event. Nothing that an event holds makes this raise.

        A time far ahead of `now` is refused. `key` is the "Type/id" that the event was sent to.
        """
        return self._event(event, where, _Setting(now, (), 0), key)

    def _event(
        self, event: bytes | Raw, where: str, setting: _Setting, key: str | None, entry: Entry | None = None
    ) -> Iterable[Item]:
        try:
            resource = _decode(event)
        except UNREADABLE as error:
            return self._other(bytes(event), where, setting, error)
        kind = type(resource).__name__
        try:
            if key and key != f"{kind}/{resource.id or key.partition('/')[2]}":
                raise WardcastError(f"was sent to {key[:300]}. Send it to its own type and id.")
            if not isinstance(resource, Bundle):
                return (
                    self._resource(
                        resource, kind, resource.id or (key or "").partition("/")[2] or _entry_id(entry, kind), setting
                    ),
                )
            if setting.depth >= MAX_DEPTH:
                raise WardcastError(f"lies within {MAX_DEPTH} others, which is the limit. Flatten it.")
            if len(resource.entry) > MAX_ENTRIES:
                raise WardcastError(f"has over {MAX_ENTRIES:,} entries, which is the limit. Split it.")
            return self._entries(resource.entry, where, setting)
        except WardcastError as error:
            name = f"{kind}/{resource.id[:256]}" if resource.id else kind
            return (Refusal(where, f"{name} {error}"),)

    def _other(self, event: bytes, where: str, setting: _Setting, error: Exception) -> Iterator[Item]:
        """Sort out an event that is not a well-formed resource of a type that is read."""
        try:
            if setting.depth == 0 and event.lstrip().startswith(b"["):
                for i, member in enumerate(_decode_array(event)):
                    yield from self._event(member, f"{where} item {i + 1}", _Setting(setting.now, (), 1), None)
            elif (kind := decode_header(event).resource_type) in _READ_TYPES:
                yield Refusal(where, f"This {kind} is not valid FHIR R4: {error}.")
            elif kind.capitalize() in _READ_TYPES or not _TYPE.fullmatch(kind):
                yield Refusal(where, f'"{kind[:40]}" is not a resourceType. {suggest(kind, _READ_TYPES)}')
            else:
                yield Ignored("a resource type that is not read")
        except RecursionError:
            yield Refusal(where, "This JSON nests too deeply to be a FHIR resource.")
        except UNREADABLE as problem:
            yield Refusal(where, f"This is not a FHIR resource in UTF-8 JSON: {problem}.")

    def _entries(self, raws: tuple[Raw, ...], where: str, setting: _Setting) -> Iterator[Item]:
        entries: list[Entry | Exception] = []
        aliases = {}
        for raw in raws:
            try:
                entries.append(entry := _decode_entry(raw))
            except UNREADABLE as error:
                entries.append(error)
                continue
            if entry.full_url and entry.full_url.startswith("urn:"):
                aliases[entry.full_url] = _own_key(entry)
        within = _Setting(setting.now, (aliases, *setting.aliases), setting.depth + 1)
        for i, found in enumerate(entries):
            place = f"{where} entry {i + 1}"
            try:
                if isinstance(found, Exception):
                    raise WardcastError(f"is not valid FHIR R4: {found}.")
                if found.request and found.request.method.upper() == "DELETE":
                    yield _deleted(found)
                elif found.resource:
                    yield from self._event(found.resource, place, within, None, found)
                else:
                    yield Ignored("an entry with no resource")
            except WardcastError as error:
                yield Refusal(place, f"This entry {error}")

    def _resource(self, resource: Clinical, kind: str, own_id: str, setting: _Setting) -> Resource | Ignored:
        content, meta = self._clinical.read(resource), resource.meta
        if own_id and not _is_id(own_id):
            raise WardcastError("has an id over 256 characters, or one that holds /, ? or a control character.")
        updated = read_stamp(meta.last_updated).earliest if meta and meta.last_updated else None
        version = ResourceVersion(updated, content.issued, _number(meta.version_id) if meta else None, content.stage)
        patient: str | None = own_id
        if not (content.ignored or isinstance(resource, Patient)):
            reference = resource.subject and resource.subject.reference
            for aliases in setting.aliases:
                reference = aliases.get(reference or "", reference)
            patient = _patient(reference)
        if content.ignored or patient is None:
            tombstone = Resource(f"{kind}/{own_id}", version) if own_id else None
            return Ignored(content.ignored or "not about a patient", tombstone)
        if not patient:
            raise WardcastError("has no id, so nothing can refer to it. Give it one.")
        for fact in content.facts:
            if fact.known > setting.now + self._ahead:
                raise WardcastError(
                    f"is stamped {format_instant(fact.known)}, ahead of the clock's "
                    f"{format_instant(setting.now)}. Check the sender's clock and time zone."
                )
        # With no id, a resource is known by what it says, so a repeat counts once and an end finds its start.
        if not own_id:
            said = [fact for fact in content.facts if not fact.variable.endswith(end_of(""))]
            own_id = blake2b(msgspec.msgpack.encode((patient, said)), digest_size=16).hexdigest()
        return Resource(f"{kind}/{own_id}", version, patient, content.facts)


def _own_key(entry: Entry) -> str:
    try:
        header = decode_header(entry.resource)
    except UNREADABLE:
        header = Header("Patient")  # the entry is refused, and what refers to it may yet meet its correction
    return f"{header.resource_type}/{header.id or _entry_id(entry, header.resource_type)}"


def _entry_id(entry: Entry | None, kind: str) -> str:
    """Return the id that an entry gives a resource with none of its own: from a URL, or a URN's last part."""
    if entry is None:
        return ""
    full_url = entry.full_url or ""
    for url in (entry.request.url if entry.request else "", full_url):
        if (key := _key(url)) and key.startswith(f"{kind}/"):
            return key.partition("/")[2]
    return full_url.rpartition(":")[2] if full_url.startswith("urn:") else ""


def _deleted(entry: Entry) -> Ignored:
    if not (key := entry.request and _key(entry.request.url)):
        raise WardcastError("deletes by a search or with no URL. Send DELETE with Type/id.")
    response = entry.response
    updated = read_stamp(response.last_modified).earliest if response and response.last_modified else None
    return _deletion(key, updated, _number((response.etag or "").strip('W/"')) if response else None)


@lru_cache(maxsize=4096)
def _patient(reference: str | None) -> str | None:
    """Return the id of the patient that a subject names, or None if it names something else."""
    if not reference:
        raise WardcastError("has no subject.reference. Send Patient/{id}.")
    key = f"Patient/{reference.rpartition(':')[2]}" if reference.startswith("urn:uuid:") else _key(reference)
    kind, _, own = (key or "").partition("/")
    if kind in ("Group", "Device", "Location"):
        return None
    if kind != "Patient" or not _is_id(own):
        raise WardcastError(f'has the subject "{reference[:80]}", which names no patient by id. Send Patient/{{id}}.')
    return own
