"""Reads Procedures and the medication resources. Each gives facts that say only that a treatment began, and when.

A *fact* is one timed value of a model variable. Here the value is always the constant DATED, so no dose is kept.

An order or a dose may name its drug by a reference to a Medication, which can arrive later. The treatment is then
stored with every fact that it could give (`ConditionalFacts`), and the Medication with the variables that it maps to
(`ResourceDefinition`). `wardcast.features.derivation` joins the two.

Error messages start with a verb ("has no ..."), because the caller puts the resource's name before them.
"""

from wardcast.ingest.fhir.content import (
    IGNORED_STAGE_REASONS,
    ResourceContent,
    count_unmapped_code,
    parse_status,
    unmapped_code_reason,
)
from wardcast.ingest.fhir.elements import (
    CodeableConcept,
    Medication,
    MedicationDispense,
    Procedure,
    TreatmentResource,
    extract_codes,
)
from wardcast.ingest.fhir.modifiers import check_resource_modifiers
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.records.deferred_references import ConditionalFacts, ResourceDefinition
from wardcast.records.facts import DATED, Fact
from wardcast.records.resources import ResourceStatus

_INTENTS_SHORT_OF_AN_ORDER = ("proposal", "plan", "option")


def read_treatment(
    mapping: FeedMapping, treatment: TreatmentResource, references: ReferenceResolver
) -> ResourceContent:
    """Return a fact for each variable that a procedure or a drug maps to, or why it gives none."""
    resource_type = type(treatment).__name__
    stage = _read_stage(treatment)
    recorded = mapping.timestamps.earliest_instant(treatment.recorded or treatment.date_asserted)
    if stage in IGNORED_STAGE_REASONS:
        return ResourceContent(stage, recorded, ignored_reason=IGNORED_STAGE_REASONS[stage])
    matched_names, medication_keys = _identify_treatment(mapping, treatment, references)
    if not (matched_names or medication_keys):
        count_unmapped_code(mapping.survey, resource_type, _treatment_code(treatment))
        return ResourceContent(stage, recorded, ignored_reason=unmapped_code_reason(resource_type))

    effective = mapping.timestamps.require_instant(treatment.start_time, "time")
    known = max(effective, recorded or effective)
    possible_facts = {name: Fact(name, DATED, effective, known) for name in mapping.codes.variables_for(resource_type)}
    facts = tuple(possible_facts[name] for name in sorted(matched_names))
    undecided_facts = tuple(fact for name, fact in possible_facts.items() if name not in matched_names)
    deferred = tuple(ConditionalFacts(key, undecided_facts) for key in medication_keys) if undecided_facts else ()
    return ResourceContent(stage, recorded, facts, deferred)


def _read_stage(treatment: TreatmentResource) -> ResourceStatus:
    """Return the stage of a treatment's status, or WITHDRAWN if it was not given, or PLANNED if it is not yet."""
    stage = parse_status(treatment.status)
    adherence = {code for _, code in extract_codes(treatment.adherence.code)} if treatment.adherence else set()
    is_negated = treatment.do_not_perform or treatment.not_done or treatment.not_given or treatment.taken == "n"
    if stage == ResourceStatus.WITHDRAWN or is_negated or "not-taking" in adherence:
        return ResourceStatus.WITHDRAWN
    is_unfinished = treatment.status in ("in-progress", "on-hold", "stopped")
    is_in_pharmacy = isinstance(treatment, MedicationDispense) and is_unfinished and not treatment.when_handed_over
    if is_in_pharmacy or treatment.intent in _INTENTS_SHORT_OF_AN_ORDER:
        return ResourceStatus.PLANNED
    return stage


def _treatment_code(treatment: TreatmentResource) -> CodeableConcept | None:
    if isinstance(treatment, Procedure):
        return treatment.code
    return treatment.medication_codeable_concept or (treatment.medication.concept if treatment.medication else None)


def _identify_treatment(
    mapping: FeedMapping, treatment: TreatmentResource, references: ReferenceResolver
) -> tuple[set[str], list[str]]:
    """Return the variables that a treatment is known to map to, and the keys of the Medications that may add more."""
    resource_type = type(treatment).__name__
    bindings = mapping.codes.find_bindings(resource_type, extract_codes(_treatment_code(treatment)))
    variable_names = {binding.variable_name for binding in bindings}

    reference = treatment.medication_reference or (treatment.medication.reference if treatment.medication else None)
    medication_key = references.resolve_key(reference, "Medication")
    medication_keys = [medication_key] if medication_key else []
    contained = references.resolve_contained(reference)
    if isinstance(contained, Medication):
        definition = _read_definition(mapping, contained, references)
        if definition.values or definition.related_keys:
            check_resource_modifiers(mapping.site, contained)
        variable_names |= definition.values.keys() & mapping.codes.variables_for(resource_type)
        medication_keys += definition.related_keys
    return variable_names, medication_keys


def read_medication(mapping: FeedMapping, medication: Medication, references: ReferenceResolver) -> ResourceContent:
    """Return a Medication as a definition for the treatments that refer to it. It gives no facts of its own."""
    if medication.status == "entered-in-error":
        stage = ResourceStatus.WITHDRAWN
        return ResourceContent(stage, None, ignored_reason=IGNORED_STAGE_REASONS[stage])
    definition = _read_definition(mapping, medication, references)
    if definition.values or definition.related_keys:
        return ResourceContent(ResourceStatus.FINAL, None, deferred=(definition,))
    return ResourceContent(ResourceStatus.FINAL, None, ignored_reason=unmapped_code_reason("Medication"))


def _read_definition(mapping: FeedMapping, medication: Medication, references: ReferenceResolver) -> ResourceDefinition:
    """Return the variables that a drug and its coded ingredients map to, and the keys of its other ingredients."""
    if medication.status == "entered-in-error":
        return ResourceDefinition({})
    concepts = [medication.code]
    ingredient_keys = []
    for ingredient in medication.ingredient:
        concepts.append(ingredient.item_codeable_concept)
        reference = ingredient.item_reference
        if ingredient.item:
            concepts.append(ingredient.item.concept)
            reference = reference or ingredient.item.reference
        contained = references.resolve_contained(reference)
        if isinstance(contained, Medication):
            concepts.append(contained.code)
        key = references.resolve_key(reference, "Medication")
        if key and key.startswith("Medication/"):
            ingredient_keys.append(key)
    values = mapping.codes.map_medications(extract_codes(*concepts))
    if not values:
        count_unmapped_code(mapping.survey, "Medication", medication.code)
    return ResourceDefinition(values, tuple(ingredient_keys))
