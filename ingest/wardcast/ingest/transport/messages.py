"""One request body or Kafka message to its resources and refusals."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import GZIP_MAGIC, HEAD_BYTES, MAX_EVENT_BYTES, split_stream
from wardcast.ingest.fhir.elements import DECODE_ERRORS
from wardcast.ingest.fhir.reader import MAX_BUNDLE_ENTRIES
from wardcast.ingest.items import EventItem, refusal_of, resources_of
from wardcast.records.events import DeadLetter, Event, Refusal
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS

RESOURCE_KEY_HEADER = "fhir-url"
"""The Kafka header that gives the "Type/id" to which an event was sent."""
RESENT_HEADER = "wardcast-resent"
"""On a dead letter that is sent again: its event as it first came, less the body."""

ItemScreen = Callable[[Sequence[EventItem], str], list[EventItem]]
"""Takes an event's items and its place, and returns them with any that cannot be taken refused."""


class JsonEnvelope(msgspec.Struct, rename="camel"):
    resource_type: object = None
    type: object = None


class EventReading(NamedTuple):
    event: Event
    items: list[EventItem]
    envelope: JsonEnvelope | None = None  # what its JSON says that it is, if it is one JSON object
    too_large: bool = False
    size_bytes: int = 0  # in bytes, once decompressed

    def resources(self) -> list[Resource]:
        """Return its resources and tombstones, each marked with its arrival."""
        found = [resource for item in self.items for resource in resources_of(item)]
        if not (arrival := self.event.arrival):
            return found
        return [replace(r, version=replace(r.version, arrival=(*arrival, i))) for i, r in enumerate(found)]

    def apply_screen(self, screen: ItemScreen | None) -> "EventReading":
        return self._replace(items=screen(self.items, self.event.where)) if screen else self

    def to_dead_letter(self) -> DeadLetter:
        return DeadLetter(self.event, list(filter(None, map(refusal_of, self.items))))


_decode_envelope = msgspec.json.Decoder(JsonEnvelope).decode


def read_message(reader: EventReader, event: Event, now: int) -> EventReading:
    """Read a resource, a Bundle, an array, NDJSON or HL7 v2, gzipped or not. A time far ahead of `now` is refused."""
    body, where = event.body, event.where
    if body.startswith(GZIP_MAGIC):
        try:
            body = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_EVENT_BYTES + 1)
        except (EOFError, OSError, zlib.error) as error:
            return EventReading(event, [Refusal(where, f"The gzip data is cut off or damaged: {error}.")])
    if len(body) > MAX_EVENT_BYTES:
        return _too_large(event, f"{MAX_EVENT_BYTES // 2**20} MiB once decompressed")
    mark, body = codecs.BOM_UTF8 * body.startswith(codecs.BOM_UTF8), body.removeprefix(codecs.BOM_UTF8)
    try:
        envelope: JsonEnvelope | None = _decode_envelope(body)
    except DECODE_ERRORS:
        envelope = None
    items: Iterable[EventItem]
    if envelope or event.key or not body.strip():
        items = reader.read(mark + body, where, now, event.key)
    else:
        items = _lines(reader, body, mark, where, now)
    if len(items := list(islice(items, MAX_BUNDLE_ENTRIES + 1))) > MAX_BUNDLE_ENTRIES:
        return _too_large(event, f"{MAX_BUNDLE_ENTRIES:,} resources")
    return EventReading(event, items, envelope, size_bytes=len(body))


def reread_dead_letter(
    reader: EventReader, event: Event, now: int, screen: ItemScreen | None = None
) -> tuple[list[Resource], DeadLetter]:
    """Read a dead letter's event. The letter that is returned replaces it, and ends it if nothing is refused."""
    reading = read_message(reader, replace(event, arrival=event.arrival or (ALWAYS, 0, 0)), now).apply_screen(screen)
    return reading.resources(), DeadLetter(event, reading.to_dead_letter().refusals)


def _lines(reader: EventReader, body: bytes, mark: bytes, where: str, now: int) -> Iterator[EventItem]:
    for piece in split_stream(BytesIO(body), body[:HEAD_BYTES], where, mark):
        yield from reader.read(piece.body, piece.where, now) if isinstance(piece, Event) else piece.refusals


def _too_large(event: Event, limit: str) -> EventReading:
    return EventReading(
        event,
        [Refusal(event.where, f"This event is over the limit of {limit}. Split it.")],
        None,
        True,
        MAX_EVENT_BYTES,
    )
