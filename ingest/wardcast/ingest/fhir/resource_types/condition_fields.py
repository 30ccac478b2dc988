"""Reads a Condition's statuses, onset and abatement, each of which FHIR lets a sender write in several forms.

`conditions` and `diagnosis_timing` decide what they mean.
"""

from contextlib import suppress

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import is_known_status, parse_status
from wardcast.ingest.fhir.elements import CodeableConcept, Condition, Period, extract_codes
from wardcast.ingest.fhir.modifiers import UnknownModifierError
from wardcast.ingest.mapping.timestamps import (
    ParsedTimestamp,
    TimestampParser,
    drop_placeholder_date,
    drop_placeholder_end,
)
from wardcast.records.resources import ResourceStatus

_SNOMED_CONFIRMED = "410605003"
"""Documents that are converted from CDA keep SNOMED CT's code in place of FHIR's."""
_DATE_LENGTH = len("YYYY-MM-DD")


def normalise_codes(*concepts: CodeableConcept | str | None) -> set[str]:
    """Return the codes of some statuses or categories, or else their texts, spelled as FHIR spells its codes.

    >>> normalise_codes(CodeableConcept(text="Problem List Item"))
    {'problem-list-item'}
    """
    as_concepts = [CodeableConcept(text=concept) if isinstance(concept, str) else concept for concept in concepts]
    return {"-".join(code.casefold().split()) for _, code in extract_codes(*as_concepts) if code}


def read_verification_stage(condition: Condition) -> ResourceStatus | None:
    """Return the stage that `verificationStatus` gives: FINAL if there is none, and None if no code in it is known.

    A stage here is how sure the diagnosis is, and not how advanced the disease: PLANNED is suspected, and WITHDRAWN is
    refuted or entered in error. If its codes disagree, one that refutes the diagnosis wins, and otherwise the least
    certain.
    """
    codes = normalise_codes(condition.verification_status)
    stages = {parse_status(code) for code in codes if is_known_status(code)}
    if not stages:
        return ResourceStatus.FINAL if not codes or _SNOMED_CONFIRMED in codes else None
    return ResourceStatus.WITHDRAWN if ResourceStatus.WITHDRAWN in stages else min(stages)


def unknown_status_error(element_name: str, codes: set[str]) -> UnknownModifierError:
    """Return the error for a status with no known code. The caller puts the resource's name before its message."""
    return UnknownModifierError(
        f'has the {element_name} "{min(codes)[:40]}", which FHIR does not define. Send one of its codes.'
    )


def read_onset(timestamps: TimestampParser, condition: Condition) -> str | None:
    """Return the date or time of onset in ISO 8601, from whichever element holds one."""
    period = condition.onset_period or Period()
    if onset := drop_placeholder_date(condition.onset_date_time or period.start):
        return onset
    if began_by := drop_placeholder_date(period.end):
        return began_by[:_DATE_LENGTH]  # it is only an upper limit, so its time of day is not the onset's
    return _as_iso_date(timestamps, condition.onset_string)


def read_abatement(timestamps: TimestampParser, condition: Condition) -> ParsedTimestamp | None:
    """Return the date or time at which the disease resolved, from whichever element holds one."""
    period = condition.abatement_period or Period()
    text = (
        drop_placeholder_end(condition.abatement_date_time or period.end)
        or drop_placeholder_date(period.start)
        or _as_iso_date(timestamps, condition.abatement_string)
    )
    return timestamps.parse(text) if text else None


def _as_iso_date(timestamps: TimestampParser, free_text: str | None) -> str | None:
    """Return free text if it is nothing but an ISO 8601 date or time, and otherwise None."""
    if text := drop_placeholder_date((free_text or "").strip()):
        with suppress(WardcastError):
            timestamps.parse(text)
            return text
    return None
