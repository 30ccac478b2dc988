"""Parses one event in any format: FHIR JSON or XML, HL7 v2, or a table's row. No model has a say in this.

An *event* is the raw bytes of one thing that was sent. It is decoded once into *parts*, one for each resource, message
or row in it, and each model's `EventReader` then reads those.
"""

import codecs
from collections.abc import Iterable

from msgspec import Struct

from wardcast.ingest.fhir.unpacking import FhirPart, FhirUnpacker
from wardcast.ingest.hl7.reader import ParsedHl7Message, parse_message
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.shared_results import SharedResults
from wardcast.ingest.tables.row_reader import ParsedRow, parse_row
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX

EventPart = FhirPart | ParsedHl7Message | ParsedRow


class DecodedEvent(Struct):
    """The parts of one event, with the results that the models which read it can share."""

    parts: list[EventPart]
    shared: SharedResults | None = None  # None if only one model reads it


class EventDecoder:
    """Decodes the events of one site, whose site file may name an encoding or ask for strict validation."""

    def __init__(self, site: Site) -> None:
        self._encoding = site.encoding
        self.is_strict = bool(site.strict)  # if so, each FHIR resource must come through `decode`
        self._fhir_unpacker = FhirUnpacker(site)

    def decode(self, event: bytes, where: str, key: str | None = None) -> Iterable[EventPart]:
        """Return an event's parts. Bad input gives a refusal in place of a part, and never raises.

        `where` names the event's source in refusals. `key` is the "Type/id" that it was sent to, as with an HTTP PUT.
        """
        if event.startswith(ROW_EVENT_PREFIX):
            return (parse_row(event, where),)
        if not event.startswith(b"{"):  # plain JSON, the usual case, skips these checks
            start = event.removeprefix(codecs.BOM_UTF8).lstrip()[:3]
            if start == b"MSH":
                return (parse_message(event, where, self._encoding),)
            if start.startswith(b"<"):
                return self._fhir_unpacker.unpack_xml(event, where, key)
            event = event.removeprefix(codecs.BOM_UTF8)
        return self._fhir_unpacker.unpack_json(event, where, key)
