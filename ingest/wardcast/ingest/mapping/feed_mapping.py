"""All that turns a sender's words into a model's."""

from datetime import tzinfo

from wardcast.features.layout import Layout
from wardcast.ingest.mapping.codes import CodeMapper
from wardcast.ingest.mapping.patient_ids import PatientIdMapper
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.mapping.timestamps import TimestampParser
from wardcast.ingest.mapping.values import ValueConverter


class FeedMapping:
    def __init__(self, layout: Layout, site: Site, survey: MappingSurvey | None, zone: tzinfo | None = None) -> None:
        """`zone` is for times that have none, if the site has none either."""
        self.spec, self.site, self.survey = layout.spec, site, survey
        self.codes = CodeMapper(layout.spec, site.with_locations_of(layout.spec))
        self.values = ValueConverter(layout.spec, site, survey)
        self.timestamps, self.patient_ids = TimestampParser(layout, site.zone or zone), PatientIdMapper(site.patients)
