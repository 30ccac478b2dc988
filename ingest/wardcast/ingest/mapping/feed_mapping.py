"""Gathers the translators that the FHIR, HL7 v2 and table readers share. `EventReader` builds it and hands it on."""

from datetime import tzinfo

from wardcast.features.layout import Layout
from wardcast.ingest.mapping.codes import CodeMapper
from wardcast.ingest.mapping.echoes import EchoDetector
from wardcast.ingest.mapping.imported_codes import import_codes
from wardcast.ingest.mapping.patient_ids import PatientIdMapper
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.mapping.timestamps import TimestampParser
from wardcast.ingest.mapping.values import ValueConverter
from wardcast.spec.audit import AuditSpec
from wardcast.text.findings import ReportReader

MAX_SUMMARIES = 200_000
"""The most values that the series in one event may give, since a few bytes are enough for each."""


class FeedMapping:
    """Everything needed to translate one site's codes, values, times and patient ids for one model.

    `layout` is the compiled model file, and `site` holds the hospital's own codes and settings. If there is a `survey`,
    what cannot be translated is counted in it, for the user to map. `default_zone` is for times that are sent without
    an offset, when the site file sets no time zone. With neither, such times are refused.
    """

    def __init__(
        self, layout: Layout, site: Site, survey: MappingSurvey | None, default_zone: tzinfo | None = None
    ) -> None:
        self.spec = layout.spec
        self.is_audit = isinstance(layout.spec, AuditSpec)  # if so, groups and units are kept, by their names
        self.label_variables = layout.spec.label_variables  # kept, since finding them takes a pass over every node
        self.site = site
        self.survey = survey
        self.codes = CodeMapper(layout.spec, import_codes(layout.spec, site).site.with_locations_of(layout.spec))
        self.has_occurrences = any(variable.occurrence for variable in layout.spec.variables.values())
        self.series_rules = layout.series_rules
        self.summaries_in_event = 0  # how many the event that is being read has given so far
        self.values = ValueConverter(layout.spec, site, survey)
        self.timestamps = TimestampParser(layout, site.zone or default_zone)
        self.report_readers = {
            name: ReportReader(variable.text) for name, variable in layout.spec.variables.items() if variable.text
        }
        self.patient_ids = PatientIdMapper(site.patients)
        self.echoes = EchoDetector(site.write_back, self.codes, survey)
        self.keeps_chart_details = bool(site.write_back.scores)  # such as birth dates, which only write-back needs
