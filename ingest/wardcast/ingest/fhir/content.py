"""`ResourceContent`, which the reader of each resource type returns, and the status rules that those readers share.

FHIR has different status codes for each type of resource. Wardcast reduces them all to a *stage*: planned, preliminary,
final, corrected or withdrawn. A code is *bound* if the model file or the site file (the hospital's own settings) maps
it to a model variable. A *fact* is one timed value of such a variable.
"""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import CodeableConcept, Coding
from wardcast.ingest.mapping.codes import ANY_SYSTEM, CODE_SYSTEM_PATTERNS, VARIABLE_NAME_SYSTEM, normalise_system
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records.deferred_references import DeferredReference, LocationSnapshot
from wardcast.records.events import UnmappedCode
from wardcast.records.facts import Fact
from wardcast.records.resources import ResourceStatus

_STATUSES_BY_STAGE = {
    ResourceStatus.PLANNED: "planned registered provisional differential unconfirmed draft intended preparation",
    ResourceStatus.PRELIMINARY: "preliminary partial arrived triaged in-progress onleave on-hold active unknown",
    ResourceStatus.FINAL: "final finished confirmed completed discharged discontinued stopped ended recorded",
    ResourceStatus.CORRECTED: "amended corrected appended modified",
    ResourceStatus.WITHDRAWN: "cancelled entered-in-error refuted not-done not-taken declined",
}
_STAGE_BY_STATUS = {status: stage for stage, statuses in _STATUSES_BY_STAGE.items() for status in statuses.split()}

IGNORED_STAGE_REASONS = {ResourceStatus.WITHDRAWN: "withdrawn", ResourceStatus.PLANNED: "planned or unconfirmed"}
"""The stages at which a resource gives no facts, each with the reason that the user is shown."""
NO_VALUE_REASON = "no value"


class ResourceContent(Struct, gc=False):
    """The clinical content of one resource, before its key, version and patient are added."""

    stage: ResourceStatus
    issued: int | None  # when it was issued or recorded, in ms since the epoch; helps to order its versions
    facts: tuple[Fact, ...] = ()
    # What becomes a fact only when it is joined to another resource, such as a reference to a Location.
    deferred: tuple[DeferredReference, ...] = ()
    ignored_reason: str | None = None  # why it gives the model nothing, which need not be a fault
    refusal_reasons: Sequence[str] = ()  # why some of its parts could not be read
    # Where this version of an Encounter puts the patient. Stored apart, so that a later version does not replace it.
    location_snapshot: LocationSnapshot | None = None
    # Why a report's text gives nothing. The resource is counted as ignored for that reason, and its facts are kept.
    unread_reason: str | None = None


def is_known_status(status: str | None) -> bool:
    """Return whether this is a FHIR status code, in lower case, of any resource type that Wardcast reads."""
    return status in _STAGE_BY_STATUS


@lru_cache(maxsize=64)
def parse_status(status: str | None) -> ResourceStatus:
    """Return the stage of a FHIR status code. A missing status is final, and an unknown one raises `WardcastError`."""
    stage = _STAGE_BY_STATUS.get((status or "final").lower())
    if stage is None:
        raise WardcastError(f'has the status "{str(status)[:40]}", which FHIR does not define.')
    return stage


def unmapped_code_reason(resource_type: str) -> str:
    """Return the reason that the user is shown when none of a resource's codes maps to a model variable."""
    return f"{resource_type} with no code that the model binds"


def count_unmapped_code(
    survey: MappingSurvey | None, resource_type: str, concept: CodeableConcept | None, unit: str | None = None
) -> None:
    """Add a code that maps to no variable to the `survey`, if any: the tally that `wardcast check` lists."""
    if survey and (code := describe_unmapped_code(resource_type, concept, unit)):
        survey.add_unmapped_code(code)


def describe_unmapped_code(
    resource_type: str, concept: CodeableConcept | None, unit: str | None
) -> UnmappedCode | None:
    """Return a concept as a survey counts it, or None if it has neither a code nor a text."""
    if not concept:
        return None
    coding = _coding_to_report(concept)
    code = _format_code(coding) if coding else concept.text
    display = (coding and coding.display) or concept.text or ""
    return UnmappedCode(resource_type, code[:300], display[:80], (unit or "")[:40]) if code else None


def _coding_to_report(concept: CodeableConcept) -> Coding | None:
    """Return a concept's LOINC coding, or else the first that the sender gave."""
    codings = [coding for coding in concept.coding if coding.code and coding.system != VARIABLE_NAME_SYSTEM]
    for coding in codings:
        if normalise_system(coding.system) == "loinc":
            return coding
    return codings[0] if codings else None


def _format_code(coding: Coding) -> str | None:
    """Write a code as a site file would: `system|code`, with a short name such as `loinc` for a standard system."""
    system = None if coding.system == ANY_SYSTEM else coding.system
    short_name = normalise_system(system)
    if short_name in CODE_SYSTEM_PATTERNS:
        system = short_name
    return f"{system}|{coding.code}" if system else coding.code
