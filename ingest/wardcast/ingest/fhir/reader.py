"""One FHIR event, which may be a Bundle or an envelope, to the resources that it holds."""

import codecs
import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw, Struct

from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.fhir import envelopes, strict_mode, xml
from wardcast.ingest.fhir.elements import (
    DECODE_ERRORS,
    Bundle,
    BundleEntry,
    BundleEntryRequest,
    Identifier,
    Observation,
    ResourceHeader,
    decode_header,
    decode_resource,
)
from wardcast.ingest.fhir.modifiers import check_modifier_extensions, check_resource_modifiers
from wardcast.ingest.fhir.references import (
    EMPTY_RESOLVER,
    BundleUrnMaps,
    ReferenceResolver,
    parse_identifier_search,
    parse_resource_key,
)
from wardcast.ingest.fhir.resource_reader import FhirResourceReader
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.items import UNREAD_RESOURCE_TYPE, EventItem, IgnoredItem, content_id
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.records.events import Refusal

MAX_NESTING_DEPTH = 8
"""Bundles and envelopes within one another."""
MAX_BUNDLE_ENTRIES = 200_000
_TYPE = re.compile(r"[A-Z][A-Za-z]+")
_STATUS_TYPES = ("SubscriptionStatus", "Parameters")

_decode_entry = msgspec.json.Decoder(BundleEntry).decode
_decode_array = msgspec.json.Decoder(tuple[Raw, ...]).decode


class FhirReadContext(Struct, gc=False):
    now: int
    strict_version: str | None
    urn_maps: BundleUrnMaps = ()
    depth: int = 0

    def descend(self, *urns: dict[str, str]) -> "FhirReadContext":
        if self.depth >= MAX_NESTING_DEPTH:
            raise WardcastError(f"lies within {MAX_NESTING_DEPTH} others, which is the limit. Flatten it.")
        return FhirReadContext(self.now, self.strict_version, (*urns, *self.urn_maps), self.depth + 1)


class FhirReader:
    def __init__(self, terms: FeedMapping) -> None:
        observations = ObservationReader(terms)
        self._resources, self._plain = FhirResourceReader(terms, observations), ObservationFastPath(terms, observations)
        self._site = terms.site
        self.resource_types = self._resources.resource_types

    def read(
        self,
        event: bytes | Raw,
        where: str,
        setting: FhirReadContext,
        key: str | None = None,
        entry: BundleEntry | None = None,
    ) -> Iterable[EventItem]:
        """Return one item for each resource in an event. `key` is the "Type/id", or the search, that it was sent to."""
        try:
            resource = decode_resource(event)
        except DECODE_ERRORS as error:
            return self._other(bytes(event), where, setting, key, error)
        is_bare = type(resource) is Observation and not (key or setting.strict_version or any(setting.urn_maps))
        if is_bare and (plain := self._plain.read(resource, setting.now)):
            return (plain,)
        kind = type(resource).__name__
        if key and "?" in key:
            entry, key = BundleEntry(request=BundleEntryRequest(method="PUT", url=key)), None
        try:
            if key and key != f"{kind}/{resource.id or key.partition('/')[2]}":
                raise WardcastError(f"was sent to {key[:300]}. Send it to its own type and id.")
            if isinstance(resource, Bundle):
                if len(resource.entry) > MAX_BUNDLE_ENTRIES:
                    raise WardcastError(f"has over {MAX_BUNDLE_ENTRIES:,} entries, which is the limit. Split it.")
                check_resource_modifiers(self._site, resource)
                urns: dict[str, str] = {}
                return self._entries(resource, where, setting.descend(urns), urns)
            if kind not in self.resource_types:
                return (IgnoredItem(UNREAD_RESOURCE_TYPE),)
            if setting.strict_version:
                strict_mode.validate_resource(setting.strict_version, kind, bytes(event))
            references = (
                ReferenceResolver(setting.urn_maps, resource.contained)
                if setting.urn_maps or resource.contained
                else EMPTY_RESOLVER
            )
            own_id = resource.id or (key or "").partition("/")[2] or _entry_id(entry, kind)
            return (self._resources.read(resource, own_id, where, setting.now, references, _conditional(entry)),)
        except WardcastError as error:
            name = f"{kind}/{resource.id[:256]}" if resource.id else kind
            return (Refusal(where, f"{name} {error}"),)

    def read_xml(self, event: bytes, where: str, setting: FhirReadContext, key: str | None) -> Iterable[EventItem]:
        try:
            converted = xml.convert_to_json(event, setting.strict_version, self.resource_types)
        except WardcastError as error:
            return (Refusal(where, str(error)),)
        return self.read(converted, where, FhirReadContext(setting.now, None, setting.urn_maps, setting.depth), key)

    def _other(
        self, event: bytes, where: str, setting: FhirReadContext, key: str | None, error: Exception
    ) -> Iterator[EventItem]:
        """Sort out an event that is not a well-formed resource of a type that is read."""
        try:
            if setting.depth == 0 and event.lstrip().startswith(b"["):
                for i, member in enumerate(_decode_array(event)):
                    yield from self.read(member, f"{where} item {i + 1}", setting.descend())
            elif wrapped := envelopes.unwrap_envelope(event):
                yield from self._unwrapped(wrapped, where, setting, key)
            elif (kind := decode_header(event).resource_type) in (known := [*self.resource_types, "Bundle"]):
                yield Refusal(where, f"This {kind} is not valid FHIR: {error}.")
            elif kind.capitalize() in known or not _TYPE.fullmatch(kind):
                yield Refusal(where, f'"{kind[:40]}" is not a resourceType. {suggest_choice(kind, known)}')
            else:
                yield IgnoredItem(UNREAD_RESOURCE_TYPE)
        except RecursionError:
            yield Refusal(where, "This JSON is past the limit on nesting, which no FHIR resource comes near.")
        except UnicodeError:
            yield Refusal(where, "This is not UTF-8 text. For a file, name its encoding, such as --encoding cp1252.")
        except DECODE_ERRORS as problem:
            yield Refusal(where, f"This is not a FHIR resource or an HL7 v2 message: {problem}.")
        except WardcastError as problem:
            yield Refusal(where, f"This envelope {problem}")

    def _unwrapped(
        self, wrapped: envelopes.UnwrappedEvent, where: str, setting: FhirReadContext, key: str | None
    ) -> Iterable[EventItem]:
        if wrapped.deleted_key:
            return (self._resources.read_deletion(wrapped.deleted_key, setting.now),)
        if wrapped.body.startswith(b"<"):
            return self.read_xml(codecs.BOM_UTF8 + wrapped.body, where, setting.descend(), key)
        return (
            self.read(wrapped.body, where, setting.descend(), key)
            if wrapped.body
            else (IgnoredItem(wrapped.ignored_reason),)
        )

    def _entries(
        self, bundle: Bundle, where: str, setting: FhirReadContext, urns: dict[str, str]
    ) -> Iterator[EventItem]:
        entries: list[tuple[int, BundleEntry | Exception]] = []
        for number, raw in enumerate(bundle.entry, start=1):
            try:
                entries.append((number, entry := _decode_entry(raw)))
            except DECODE_ERRORS as error:
                entries.append((number, error))
                continue
            if entry.full_url and entry.full_url.startswith("urn:"):
                header = _header(entry)
                urns[entry.full_url] = f"{header.resource_type}/{header.id or _entry_id(entry, header.resource_type)}"
        first = entries[0][1] if entries else None
        notifies = isinstance(first, BundleEntry) and _header(first).resource_type in _STATUS_TYPES
        if bundle.type == "history" and not notifies:
            entries.reverse()  # it lists the newest version first
        for number, found in entries:
            place = f"{where} entry {number}"
            try:
                if isinstance(found, Exception):
                    raise WardcastError(f"is not valid FHIR: {found}.")
                yield from self._entry(found, place, setting, notifies=notifies)
            except WardcastError as error:
                yield Refusal(place, f"This entry {error}")

    def _entry(
        self, entry: BundleEntry, where: str, setting: FhirReadContext, *, notifies: bool
    ) -> Iterable[EventItem]:
        check_modifier_extensions(self._site, entry, entry.request, entry.response)
        method, url = (entry.request.method.upper(), entry.request.url) if entry.request else ("", "")
        key = parse_resource_key(url) or (None if "?" in url else parse_resource_key(entry.full_url or ""))
        is_read = (key or url).partition("?")[0].partition("/")[0] in self.resource_types
        if method == "DELETE" and (key or is_read or not url):
            if not key:
                raise WardcastError("deletes by a search or with no URL. Send DELETE with Type/id.")
            response = entry.response
            versions = (response.last_modified, (response.etag or "").strip('W/"')) if response else ()
            return (self._resources.read_deletion(key, setting.now, *versions),)
        if method == "PATCH" and is_read:
            raise WardcastError("is a PATCH, which cannot be applied. Send the whole resource.")
        if entry.resource:
            return self.read(entry.resource, where, setting, None, entry)
        if notifies and is_read:
            raise WardcastError("gives only an id. Set the subscription's content to full-resource.")
        return (IgnoredItem("an entry with no resource"),)


def _header(entry: BundleEntry) -> ResourceHeader:
    try:
        return decode_header(entry.resource)
    except DECODE_ERRORS:
        return ResourceHeader("Patient")  # the entry is refused, and what refers to it may yet meet its correction


def _conditional(entry: BundleEntry | None) -> Identifier | None:
    request = entry and entry.request
    return (
        parse_identifier_search(request.if_none_exist or request.url)
        if request and (request.if_none_exist or "?" in request.url)
        else None
    )


def _entry_id(entry: BundleEntry | None, kind: str) -> str:
    """Return the id that an entry gives a resource with none of its own: from a URL, its condition, or its URN."""
    if entry is None:
        return ""
    full_url = entry.full_url or ""
    for url in (entry.request.url if entry.request else "", full_url):
        if (key := parse_resource_key(url)) and key.startswith(f"{kind}/"):
            return key.partition("/")[2]
    urn = own if full_url.startswith("urn:") and is_valid_id(own := full_url.rpartition(":")[2]) else ""
    if (conditional := _conditional(entry)) and not (kind == "Patient" and urn):
        return content_id(conditional.system, conditional.value)
    return urn
