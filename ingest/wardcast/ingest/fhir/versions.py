"""Reads the fields that say which of two versions of a resource is the later."""

from contextlib import suppress

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import (
    ClinicalResource,
    Condition,
    DiagnosticReport,
    Encounter,
    Meta,
    Observation,
    Period,
    TreatmentResource,
)
from wardcast.ingest.mapping.timestamps import TimestampParser
from wardcast.records.resources import ResourceStage, ResourceVersion
from wardcast.records.times import ALWAYS


def parse_version_number(version_id: str | None) -> int | None:
    return int(version_id) if version_id and version_id.isdecimal() and len(version_id) < 19 else None


def read_version(
    stamps: TimestampParser, meta: Meta | None, issued: int | None, stage: ResourceStage, now: int, about: int
) -> ResourceVersion:
    """Return a resource's version, less any time that lies in the future, which would block every correction.

    `about` is when the thing that the resource describes happened.
    """
    if issued is not None and not stamps.is_credible(issued, now, about):
        issued = None
    if not meta:
        return ResourceVersion(None, issued, None, stage)
    updated = stamps.parse_version_time(meta.last_updated, now, about)
    return ResourceVersion(updated, issued, parse_version_number(meta.version_id), stage)


def read_clinical_time(stamps: TimestampParser, resource: ClinicalResource) -> int:
    """Return roughly when the thing that a resource describes happened, or ALWAYS if it does not say."""
    period = None
    text = None
    match resource:
        case Observation():
            period = resource.effective_period
            text = resource.effective_date_time or resource.effective_instant
        case DiagnosticReport():
            period = resource.effective_period
            text = resource.effective_date_time
        case Encounter():
            period = resource.period or resource.actual_period
        case Condition():
            period = resource.onset_period
            text = resource.onset_date_time
        case TreatmentResource():
            text = resource.start_time
    with suppress(WardcastError):
        return stamps.earliest_instant(text or (period or Period()).start) or ALWAYS
    return ALWAYS
