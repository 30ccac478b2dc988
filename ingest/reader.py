"""One event, in any format, to what is read, ignored and refused in it."""

import codecs
from collections.abc import Iterable
from datetime import UTC
from functools import cached_property

from ingest.fhir.reader import FhirReader, Setting
from ingest.hl7.reader import Hl7Reader
from ingest.items import Item
from ingest.site import NO_SITE, Site
from ingest.survey import Survey
from ingest.tables.reader import RowReader
from ingest.tables.rows import ROW_START
from ingest.terms import Terms
from wardcast.model.layout import Layout
from wardcast.model.times import NEVER


class Reader:
    def __init__(self, layout: Layout, site: Site = NO_SITE, survey: Survey | None = None) -> None:
        self.layout, self.site, self.survey, self._terms = layout, site, survey, Terms(layout, site, survey)
        self._fhir, self._hl7 = FhirReader(self._terms), Hl7Reader(self._terms)
        self.kinds = self._fhir.kinds

    @cached_property
    def _rows(self) -> RowReader:
        return RowReader(self._terms, Terms(self.layout, self.site, self.survey, UTC))

    def read(self, event: bytes, where: str, now: int = NEVER, key: str | None = None) -> Iterable[Item]:
        """Return one item for each resource, message or row in an event. Nothing that it holds makes this raise.

        A time far ahead of `now` is refused. `key` is the "Type/id" that the event was sent to.
        """
        if event.startswith(ROW_START):
            return (self._rows.read(event, where, now),)
        if not event.startswith(b"{"):
            start = event.removeprefix(codecs.BOM_UTF8).lstrip()[:3]
            if start == b"MSH":
                return (self._hl7.read(event, where, now),)
            if start.startswith(b"<"):
                return self._fhir.read_xml(event, where, Setting(now, self.site.strict), key)
            event = event.removeprefix(codecs.BOM_UTF8)
        return self._fhir.read(event, where, Setting(now, self.site.strict), key)
