"""Reads Procedures and medications. An error's message continues a sentence."""

from wardcast.ingest.fhir.content import (
    IGNORED_STAGE_REASONS,
    ResourceContent,
    count_unmapped_code,
    parse_status,
    unmapped_code_reason,
)
from wardcast.ingest.fhir.elements import Medication, MedicationDispense, Procedure, TreatmentResource, extract_codes
from wardcast.ingest.fhir.modifiers import check_resource_modifiers
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.records.deferred_references import ConditionalFacts, ResourceDefinition
from wardcast.records.facts import DATED, Fact
from wardcast.records.resources import ResourceStage

_NOT_ORDERS = ("proposal", "plan", "option")


def _stage(treatment: TreatmentResource) -> ResourceStage:
    """Return how far a treatment has come, by its status and by each element that can say that it was not given."""
    stage = parse_status(treatment.status)
    adherence = {code for _, code in extract_codes(treatment.adherence.code)} if treatment.adherence else set()
    is_denied = treatment.do_not_perform or treatment.not_done or treatment.not_given or treatment.taken == "n"
    if stage == ResourceStage.WITHDRAWN or is_denied or "not-taking" in adherence:
        return ResourceStage.WITHDRAWN
    is_unfinished = treatment.status in ("in-progress", "on-hold", "stopped")
    is_in_pharmacy = isinstance(treatment, MedicationDispense) and is_unfinished and not treatment.when_handed_over
    return ResourceStage.PLANNED if is_in_pharmacy or treatment.intent in _NOT_ORDERS else stage


def read_treatment(terms: FeedMapping, one: TreatmentResource, references: ReferenceResolver) -> ResourceContent:
    kind = type(one).__name__
    stage = _stage(one)
    recorded = terms.timestamps.earliest_instant(one.recorded or one.date_asserted)
    if stage in IGNORED_STAGE_REASONS:
        return ResourceContent(stage, recorded, ignored_reason=IGNORED_STAGE_REASONS[stage])
    concept = (
        one.code
        if isinstance(one, Procedure)
        else one.medication_codeable_concept or (one.medication and one.medication.concept) or None
    )
    reference = one.medication_reference or (one.medication and one.medication.reference) or None
    names = {match.variable_name for match in terms.codes.find_bindings(kind, extract_codes(concept))}
    keys = [key] if (key := references.resolve_key(reference, "Medication")) else []
    if isinstance(contained := references.resolve_contained(reference), Medication):
        definition = _definition(terms, contained, references)
        if definition.values or definition.related_keys:
            check_resource_modifiers(terms.site, contained)
        names |= definition.values.keys() & terms.codes.variables_for(kind)
        keys += definition.related_keys
    if not (names or keys):
        count_unmapped_code(terms.survey, kind, concept)
        return ResourceContent(stage, recorded, ignored_reason=unmapped_code_reason(kind))

    time = terms.timestamps.require_instant(one.start_time, "time")
    facts = {name: Fact(name, DATED, time, max(time, recorded or time)) for name in terms.codes.variables_for(kind)}
    others = tuple(fact for name, fact in facts.items() if name not in names)
    notes = tuple(ConditionalFacts(key, others) for key in keys if others)
    return ResourceContent(stage, recorded, tuple(facts[name] for name in sorted(names)), notes)


def read_medication(terms: FeedMapping, medication: Medication, references: ReferenceResolver) -> ResourceContent:
    definition = _definition(terms, medication, references)
    if definition.values or definition.related_keys:
        return ResourceContent(ResourceStage.FINAL, None, notes=(definition,))
    if medication.status == "entered-in-error":
        return ResourceContent(
            ResourceStage.WITHDRAWN, None, ignored_reason=IGNORED_STAGE_REASONS[ResourceStage.WITHDRAWN]
        )
    return ResourceContent(ResourceStage.FINAL, None, ignored_reason=unmapped_code_reason("Medication"))


def _definition(terms: FeedMapping, medication: Medication, references: ReferenceResolver) -> ResourceDefinition:
    if medication.status == "entered-in-error":
        return ResourceDefinition({})
    concepts, keys = [medication.code], []
    for one in medication.ingredient:
        reference = one.item_reference or (one.item and one.item.reference) or None
        contained = references.resolve_contained(reference)
        concepts += one.item_codeable_concept, one.item.concept if one.item else None
        concepts += [contained.code] if isinstance(contained, Medication) else []
        keys += [key] if (key := references.resolve_key(reference, "Medication")) else []
    if not (values := terms.codes.map_medications(extract_codes(*concepts))):
        count_unmapped_code(terms.survey, "Medication", medication.code)
    return ResourceDefinition(values, tuple(key for key in keys if key.startswith("Medication/")))
