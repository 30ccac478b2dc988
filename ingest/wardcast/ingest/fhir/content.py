"""What one resource says, before it is known whose it is."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.ingest.mapping.codes import ANY_SYSTEM, CODE_SYSTEM_PATTERNS, VARIABLE_NAME_SYSTEM, normalise_system
from wardcast.ingest.mapping.survey import MappingSurvey, UnmappedCode
from wardcast.records.deferred_references import DeferredReference, LocationSnapshot
from wardcast.records.facts import Fact
from wardcast.records.resources import ResourceStage

_STAGES = {
    status: stage
    for stage, statuses in {
        ResourceStage.PLANNED: "planned registered provisional differential unconfirmed draft intended preparation",
        ResourceStage.PRELIMINARY: "preliminary partial arrived triaged in-progress onleave on-hold active unknown",
        ResourceStage.FINAL: "final finished confirmed completed discharged discontinued stopped ended recorded",
        ResourceStage.CORRECTED: "amended corrected appended modified",
        ResourceStage.WITHDRAWN: "cancelled entered-in-error refuted not-done not-taken declined",
    }.items()
    for status in statuses.split()
}
IGNORED_STAGE_REASONS = {ResourceStage.WITHDRAWN: "withdrawn", ResourceStage.PLANNED: "planned or unconfirmed"}
NO_VALUE_REASON = "no value"


class ResourceContent(Struct, gc=False):
    stage: ResourceStage
    issued: int | None
    facts: tuple[Fact, ...] = ()
    notes: tuple[DeferredReference, ...] = ()
    ignored_reason: str | None = None  # why it gives the model nothing
    refusal_reasons: Sequence[str] = ()  # why some of its parts could not be read
    sighting: LocationSnapshot | None = None  # is stored apart, so that a later version does not replace it


def is_known_status(status: str | None) -> bool:
    return status in _STAGES


@lru_cache(maxsize=64)
def parse_status(status: str | None) -> ResourceStage:
    if (stage := _STAGES.get((status or "final").lower())) is None:
        raise WardcastError(f'has the status "{str(status)[:40]}", which FHIR does not define.')
    return stage


def unmapped_code_reason(kind: str) -> str:
    return f"{kind} with no code that the model binds"


def count_unmapped_code(
    survey: MappingSurvey | None, kind: str, concept: CodeableConcept | None, unit: str | None = None
) -> None:
    if survey and concept:
        codings = [one for one in concept.coding if one.code and one.system != VARIABLE_NAME_SYSTEM]
        first = next(
            (one for one in codings if normalise_system(one.system) == "loinc"), codings[0] if codings else None
        )
        system = first.system if first and first.system != ANY_SYSTEM else None
        system = short if (short := normalise_system(system)) in CODE_SYSTEM_PATTERNS else system
        if code := (f"{system}|{first.code}" if system else first.code) if first else concept.text:
            display = (first and first.display) or concept.text or ""
            survey.unmapped_codes[UnmappedCode(kind, code[:300], display[:80], (unit or "")[:40])] += 1
