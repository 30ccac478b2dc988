"""One event, in any format, to what is read, ignored and refused in it."""

import codecs
from collections.abc import Iterable
from datetime import UTC
from functools import cached_property

from wardcast.features.layout import Layout
from wardcast.ingest.fhir.reader import FhirReadContext, FhirReader
from wardcast.ingest.hl7.reader import Hl7Reader
from wardcast.ingest.items import EventItem
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.tables.row_reader import RowReader
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX
from wardcast.records.times import NEVER


class EventReader:
    def __init__(self, layout: Layout, site: Site = DEFAULT_SITE, survey: MappingSurvey | None = None) -> None:
        self.layout, self.site, self.survey, self._terms = layout, site, survey, FeedMapping(layout, site, survey)
        self._fhir, self._hl7 = FhirReader(self._terms), Hl7Reader(self._terms)
        self.resource_types = self._fhir.resource_types

    @cached_property
    def _rows(self) -> RowReader:
        return RowReader(self._terms, FeedMapping(self.layout, self.site, self.survey, UTC))

    def read(self, event: bytes, where: str, now: int = NEVER, key: str | None = None) -> Iterable[EventItem]:
        """Return one item for each resource, message or row in an event. Nothing that it holds makes this raise.

        A time far ahead of `now` is refused. `key` is the "Type/id" that the event was sent to.
        """
        if event.startswith(ROW_EVENT_PREFIX):
            return (self._rows.read(event, where, now),)
        if not event.startswith(b"{"):
            start = event.removeprefix(codecs.BOM_UTF8).lstrip()[:3]
            if start == b"MSH":
                return (self._hl7.read(event, where, now),)
            if start.startswith(b"<"):
                return self._fhir.read_xml(event, where, FhirReadContext(now, self.site.strict), key)
            event = event.removeprefix(codecs.BOM_UTF8)
        return self._fhir.read(event, where, FhirReadContext(now, self.site.strict), key)
