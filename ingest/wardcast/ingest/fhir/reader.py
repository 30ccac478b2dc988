"""Unpacks one FHIR event into resources, and reads each of them.

An *event* is one message as it was sent: a resource, a Bundle, a JSON array or a broker's envelope, perhaps nested.
`EventReader` calls this for every event in FHIR JSON or XML. The result is one *item* for each resource: what to store
for it, or why it is *ignored* (it is of no use to the model) or *refused* (it has a fault that the sender should mend).
Bad input never raises, and one bad resource never stops the others.

`where` is always the event's origin, such as a file and a line, for the user to see in a refusal.
"""

import codecs
import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw, Struct

from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.fhir import envelopes, strict_mode, xml
from wardcast.ingest.fhir.bundles import DecodedBundle, decode_bundle, derive_resource_id, read_conditional_identifier
from wardcast.ingest.fhir.elements import (
    DECODE_ERRORS,
    Bundle,
    BundleEntry,
    BundleEntryRequest,
    BundleEntryResponse,
    Observation,
    decode_header,
    decode_resource,
)
from wardcast.ingest.fhir.modifiers import check_modifier_extensions, check_resource_modifiers
from wardcast.ingest.fhir.references import EMPTY_RESOLVER, BundleUrnMaps, ReferenceResolver, parse_resource_key
from wardcast.ingest.fhir.resource_reader import FhirResourceReader
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.items import UNREAD_RESOURCE_TYPE, EventItem, IgnoredItem
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.records.events import Refusal

MAX_NESTING_DEPTH = 8
"""How many Bundles and envelopes may enclose a resource."""
MAX_BUNDLE_ENTRIES = 200_000
_RESOURCE_TYPE_PATTERN = re.compile(r"[A-Z][A-Za-z]+")

_decode_array = msgspec.json.Decoder(tuple[Raw, ...]).decode


class FhirReadContext(Struct, gc=False):
    """What a resource inherits from the event, the Bundles and the envelopes around it."""

    now: int  # when the event was received, in ms since the epoch; NEVER (plus infinity) if it is read from a file
    strict_version: str | None  # "R4" or "R5", if each resource must pass full validation
    urn_maps: BundleUrnMaps = ()
    depth: int = 0  # how many Bundles and envelopes enclose it

    def descend(self, *urn_maps: dict[str, str]) -> "FhirReadContext":
        """Return the context for the inside of an envelope, or of a Bundle with its URNs. Raise if that is too deep."""
        if self.depth >= MAX_NESTING_DEPTH:
            raise WardcastError(f"lies within {MAX_NESTING_DEPTH} others, which is the limit. Flatten it.")
        return FhirReadContext(self.now, self.strict_version, (*urn_maps, *self.urn_maps), self.depth + 1)


class FhirReader:
    """Reads FHIR events for one model and site. No event affects how another is read."""

    def __init__(self, mapping: FeedMapping) -> None:
        observations = ObservationReader(mapping)
        self._resource_reader = FhirResourceReader(mapping, observations)
        self._fast_path = ObservationFastPath(mapping, observations)
        self._site = mapping.site
        self.resource_types = self._resource_reader.resource_types

    def read(
        self,
        event: bytes | Raw,
        where: str,
        context: FhirReadContext,
        key: str | None = None,
        entry: BundleEntry | None = None,
    ) -> Iterable[EventItem]:
        """Return one item for each resource in a JSON event.

        `key` is the "Type/id", or the search, in the URL that the event was sent to. `entry` is the Bundle entry that
        holds it, if one does.
        """
        try:
            resource = decode_resource(event)
        except DECODE_ERRORS as error:
            return self._read_undecodable(bytes(event), where, context, key, error)
        may_take_fast_path = type(resource) is Observation and not (
            key or context.strict_version or any(context.urn_maps)
        )
        if may_take_fast_path and (item := self._fast_path.read(resource, context.now)):
            return (item,)

        resource_type = type(resource).__name__
        if key and "?" in key:  # a conditional update, which is read as the Bundle entry that would say the same
            entry = BundleEntry(request=BundleEntryRequest(method="PUT", url=key))
            key = None
        id_in_url = key.partition("/")[2] if key else ""
        try:
            if key and key != f"{resource_type}/{resource.id or id_in_url}":
                raise WardcastError(f"was sent to {key[:300]}. Send it to its own type and id.")
            if isinstance(resource, Bundle):
                return self._read_bundle(resource, where, context)
            if resource_type not in self.resource_types:
                return (IgnoredItem(UNREAD_RESOURCE_TYPE),)
            if context.strict_version:
                strict_mode.validate_resource(context.strict_version, resource_type, bytes(event))
            references = EMPTY_RESOLVER
            if context.urn_maps or resource.contained:
                references = ReferenceResolver(context.urn_maps, resource.contained)
            resource_id = resource.id or id_in_url or derive_resource_id(entry, resource_type)
            identifier = read_conditional_identifier(entry)
            return (self._resource_reader.read(resource, resource_id, where, context.now, references, identifier),)
        except WardcastError as error:
            name = f"{resource_type}/{resource.id[:256]}" if resource.id else resource_type
            return (Refusal(where, f"{name} {error}"),)

    def read_xml(self, event: bytes, where: str, context: FhirReadContext, key: str | None) -> Iterable[EventItem]:
        """Return one item for each resource in an XML event, by converting it to JSON and reading that."""
        try:
            as_json = xml.convert_to_json(event, context.strict_version, self.resource_types)
        except WardcastError as error:
            return (Refusal(where, str(error)),)
        # Strict mode has checked the XML. The JSON would fail it, since it has only the elements that are read.
        return self.read(as_json, where, msgspec.structs.replace(context, strict_version=None), key)

    def _read_undecodable(
        self, event: bytes, where: str, context: FhirReadContext, key: str | None, decode_error: Exception
    ) -> Iterator[EventItem]:
        """Read an event that did not decode as a resource. It is an array, an envelope, another type, or invalid."""
        try:
            if context.depth == 0 and event.lstrip().startswith(b"["):
                for number, member in enumerate(_decode_array(event), start=1):
                    yield from self.read(member, f"{where} item {number}", context.descend())
            elif unwrapped := envelopes.unwrap_envelope(event):
                yield from self._read_unwrapped(unwrapped, where, context, key)
            else:
                yield self._refuse_or_ignore(decode_header(event).resource_type, where, decode_error)
        except RecursionError:
            yield Refusal(where, "This JSON is past the limit on nesting, which no FHIR resource comes near.")
        except UnicodeError:
            yield Refusal(where, "This is not UTF-8 text. For a file, name its encoding, such as --encoding cp1252.")
        except DECODE_ERRORS as error:
            yield Refusal(where, f"This is not a FHIR resource or an HL7 v2 message: {error}.")
        except WardcastError as error:
            yield Refusal(where, f"This envelope {error}")

    def _refuse_or_ignore(self, resource_type: str, where: str, decode_error: Exception) -> EventItem:
        """Refuse an undecodable resource if the model reads its type or the type is misspelt, and else ignore it."""
        types_read = [*self.resource_types, "Bundle"]
        if resource_type in types_read:
            return Refusal(where, f"This {resource_type} is not valid FHIR: {decode_error}.")
        if resource_type.capitalize() in types_read or not _RESOURCE_TYPE_PATTERN.fullmatch(resource_type):
            suggestion = suggest_choice(resource_type, types_read)
            return Refusal(where, f'"{resource_type[:40]}" is not a resourceType. {suggestion}')
        return IgnoredItem(UNREAD_RESOURCE_TYPE)

    def _read_unwrapped(
        self, unwrapped: envelopes.UnwrappedEvent, where: str, context: FhirReadContext, key: str | None
    ) -> Iterable[EventItem]:
        if unwrapped.deleted_key:
            return (self._resource_reader.read_deletion(unwrapped.deleted_key, context.now),)
        if not unwrapped.body:
            return (IgnoredItem(unwrapped.ignored_reason),)
        if unwrapped.body.startswith(b"<"):
            # The byte order mark has it read as UTF-8, whatever encoding its XML declaration names.
            return self.read_xml(codecs.BOM_UTF8 + unwrapped.body, where, context.descend(), key)
        return self.read(unwrapped.body, where, context.descend(), key)

    def _read_bundle(self, bundle: Bundle, where: str, context: FhirReadContext) -> Iterator[EventItem]:
        """Raise at once if the whole Bundle must be refused. Otherwise return an iterator that reads its entries."""
        if len(bundle.entry) > MAX_BUNDLE_ENTRIES:
            raise WardcastError(f"has over {MAX_BUNDLE_ENTRIES:,} entries, which is the limit. Split it.")
        check_resource_modifiers(self._site, bundle)
        decoded = decode_bundle(bundle)
        return self._read_entries(decoded, where, context.descend(decoded.keys_by_urn))

    def _read_entries(self, bundle: DecodedBundle, where: str, context: FhirReadContext) -> Iterator[EventItem]:
        for number, entry in bundle.numbered_entries:
            entry_where = f"{where} entry {number}"
            try:
                if isinstance(entry, Exception):
                    raise WardcastError(f"is not valid FHIR: {entry}.")
                yield from self._read_entry(entry, entry_where, context, in_notification=bundle.is_notification)
            except WardcastError as error:
                yield Refusal(entry_where, f"This entry {error}")

    def _read_entry(
        self, entry: BundleEntry, where: str, context: FhirReadContext, *, in_notification: bool
    ) -> Iterable[EventItem]:
        """Read the deletion or the resource in one Bundle entry. Raise for a change that cannot be applied."""
        check_modifier_extensions(self._site, entry, entry.request, entry.response)
        method = entry.request.method.upper() if entry.request else ""
        url = entry.request.url if entry.request else ""
        key = parse_resource_key(url)
        if not key and "?" not in url:
            key = parse_resource_key(entry.full_url or "")
        resource_type = (key or url).partition("?")[0].partition("/")[0]
        is_type_read = resource_type in self.resource_types

        if method == "DELETE" and key:
            response = entry.response or BundleEntryResponse()
            version_id = (response.etag or "").strip('W/"')  # an ETag is written W/"3"
            return (self._resource_reader.read_deletion(key, context.now, response.last_modified, version_id),)
        if method == "DELETE" and (is_type_read or not url):
            raise WardcastError("deletes by a search or with no URL. Send DELETE with Type/id.")
        if method == "PATCH" and is_type_read:
            raise WardcastError("is a PATCH, which cannot be applied. Send the whole resource.")
        if entry.resource:
            return self.read(entry.resource, where, context, entry=entry)
        if in_notification and is_type_read:
            raise WardcastError("gives only an id. Set the subscription's content to full-resource.")
        return (IgnoredItem("an entry with no resource"),)
