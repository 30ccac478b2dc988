"""Reads one event in any format for one model: has it decoded, and calls the reader for FHIR, HL7 v2 or rows.

Files and live feeds both come through here. No event's reading depends on an earlier one, so any worker can read any
event.

An *event* is the raw bytes of one thing that was sent. It is read into *items* (see `items`), which hold either
resources, reduced to the values that the model needs, or the reason that there are none.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC
from functools import cached_property

from wardcast.features.layout import Layout
from wardcast.ingest.column_reading import PlainReading
from wardcast.ingest.event_decoder import DecodedEvent, EventDecoder, EventPart
from wardcast.ingest.fhir.observation_columns import CodeFilter, ObservationColumns
from wardcast.ingest.fhir.reader import FhirReader
from wardcast.ingest.fhir.unpacking import UnpackedResource
from wardcast.ingest.hl7.reader import Hl7Reader, ParsedHl7Message
from wardcast.ingest.items import EventItem
from wardcast.ingest.mapping.codes import ANY_SYSTEM
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.shared_results import SharedResults
from wardcast.ingest.tables.row_columns import RowColumns
from wardcast.ingest.tables.row_reader import ParsedRow, RowReader
from wardcast.ingest.treatments.matching import is_kind_read
from wardcast.records.events import UnmappedCode
from wardcast.records.times import NEVER


class EventReader:
    """Reads events for one model at one site.

    `layout` gives the model's variables, and `site` the hospital's own codes and conventions. If a `survey` is given,
    the codes, units and locations that neither of them knows are counted in it.
    """

    def __init__(self, layout: Layout, site: Site = DEFAULT_SITE, survey: MappingSurvey | None = None) -> None:
        self.layout = layout
        self.site = site
        self.survey = survey
        self.decoder = EventDecoder(site)
        self._mapping = FeedMapping(layout, site, survey)
        self._fhir_reader = FhirReader(self._mapping)
        self._hl7_reader = Hl7Reader(self._mapping)
        self.resource_types = self._fhir_reader.resource_types  # the FHIR types that this model reads

    @cached_property
    def _row_reader(self) -> RowReader:
        """The reader for tables, built on first use.

        The second mapping is only for OMOP tables, whose times have no zone: it takes UTC unless the site has a zone.
        """
        return RowReader(self._mapping, FeedMapping(self.layout, self.site, self.survey, UTC))

    def read(self, event: bytes, where: str, now: int = NEVER, key: str | None = None) -> list[EventItem]:
        """Return one item for each resource, message or row in an event. Bad input gives a refusal, and never raises.

        `where` names the event's source in refusals. A time far ahead of `now` (ms since the epoch) is refused; the
        default, NEVER, turns that check off. `key` is the "Type/id" that the event was sent to, as with an HTTP PUT.
        """
        return self._read_parts(self.decoder.decode(event, where, key), now, None)

    def read_decoded(self, event: DecodedEvent, now: int = NEVER) -> list[EventItem]:
        """Return what `read` would, for an event that was decoded once for several models at this site."""
        return self._read_parts(event.parts, now, event.shared)

    def read_columns(
        self,
        columns: ObservationColumns,
        now: int = NEVER,
        cutoff: int = NEVER,
        is_only_counted: CodeFilter | None = None,
    ) -> PlainReading:
        """Return the resources of those simple Observations that need no closer look. See `ObservationColumns.read`."""
        return columns.read(self._fhir_reader.fast_path, now, cutoff, is_only_counted)

    def read_row_columns(self, columns: RowColumns, cutoff: int = NEVER) -> PlainReading:
        """Do the same for some simple rows of a table in a file."""
        return columns.read(self._row_reader, cutoff)

    def begin_event(self) -> None:
        """Start afresh the limit on what one event's parts may give, before `read_part` is called for them."""
        self._mapping.summaries_in_event = 0

    def read_part(self, part: EventPart, now: int, shared: SharedResults | None) -> Sequence[EventItem]:
        """Return the items of one part of a decoded event. There is nearly always one."""
        if type(part) is UnpackedResource:  # the usual case
            return (self._fhir_reader.read_resource(part, now, shared),)
        if isinstance(part, ParsedRow):
            return (self._row_reader.read(part, now, shared),)
        if isinstance(part, ParsedHl7Message):
            return (self._hl7_reader.read(part, now, shared),)
        return self._fhir_reader.read(part, now, shared)

    def binds(self, unmapped: UnmappedCode) -> bool:
        """Return whether this model has a variable for a code that another model's survey has counted."""
        system, _, code = unmapped.code.rpartition("|")
        codes = [(system or ANY_SYSTEM, code)]
        return bool(self._mapping.codes.find_bindings_of_any_kind(codes, names=[unmapped.display]))

    def reads_kind(self, kind: str) -> bool:
        """Return whether this model looks up the codes of a kind of record, and so would count one that it lacks."""
        return kind == "column" or kind in self.resource_types or is_kind_read(self._mapping, kind)

    def _read_parts(self, parts: Iterable[EventPart], now: int, shared: SharedResults | None) -> list[EventItem]:
        self.begin_event()
        items: list[EventItem] = []
        for part in parts:
            items += self.read_part(part, now, shared)
        return items
