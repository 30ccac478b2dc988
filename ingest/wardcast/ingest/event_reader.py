"""Reads one event in any format: finds out whether it is FHIR, HL7 v2 or a table's row, and calls that reader.

Files and live feeds both come through here. No event's reading depends on an earlier one, so any worker can read any
event.

An *event* is the raw bytes of one thing that was sent. It is read into *items* (see `items`), which hold either
resources, reduced to the values that the model needs, or the reason that there are none.
"""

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
    """Reads events for one model at one site.

    `layout` gives the model's variables, and `site` the hospital's own codes and conventions. If a `survey` is given,
    the codes, units and locations that neither of them knows are counted in it.
    """

    def __init__(self, layout: Layout, site: Site = DEFAULT_SITE, survey: MappingSurvey | None = None) -> None:
        self.layout = layout
        self.site = site
        self.survey = survey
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

    def read(self, event: bytes, where: str, now: int = NEVER, key: str | None = None) -> Iterable[EventItem]:
        """Return one item for each resource, message or row in an event. Bad input gives a refusal, and never raises.

        `where` names the event's source in refusals. A time far ahead of `now` (ms since the epoch) is refused; the
        default, NEVER, turns that check off. `key` is the "Type/id" that the event was sent to, as with an HTTP PUT.
        """
        if event.startswith(ROW_EVENT_PREFIX):
            return (self._row_reader.read(event, where, now),)
        if not event.startswith(b"{"):  # plain JSON, the usual case, skips these checks
            start = event.removeprefix(codecs.BOM_UTF8).lstrip()[:3]
            if start == b"MSH":
                return (self._hl7_reader.read(event, where, now),)
            if start.startswith(b"<"):
                return self._fhir_reader.read_xml(event, where, FhirReadContext(now, self.site.strict), key)
            event = event.removeprefix(codecs.BOM_UTF8)
        return self._fhir_reader.read(event, where, FhirReadContext(now, self.site.strict), key)
