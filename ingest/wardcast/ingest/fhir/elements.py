"""The few elements of FHIR R4 and R5 that Wardcast reads. msgspec skips all the others without building them."""

from msgspec import MsgspecError, Raw, Struct, field, json

from wardcast.ingest.mapping.timestamps import drop_placeholder_date


class FhirElement(Struct, rename="camel", frozen=True, gc=False):
    pass


class OpaqueElement(FhirElement, frozen=True):
    """An element of which it matters only that it is there."""


class Extension(FhirElement, frozen=True):
    url: str = ""


class BackboneElement(FhirElement, frozen=True):
    """A resource, or a part of one, that an extension can give another meaning."""

    modifier_extension: tuple[Extension, ...] = ()


class Coding(FhirElement, frozen=True):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class CodeableConcept(FhirElement, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str | None = None


class Quantity(FhirElement, frozen=True):
    value: float | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None
    comparator: str | None = None


class Period(FhirElement, frozen=True):
    start: str | None = None
    end: str | None = None


class Identifier(FhirElement, frozen=True):
    system: str | None = None
    value: str | None = None
    use: str | None = None
    period: Period | None = None
    type: CodeableConcept | None = None


class Reference(FhirElement, frozen=True):
    reference: str | None = None
    identifier: Identifier | None = None
    display: str | None = None
    type: str | None = None


class CodeableReference(FhirElement, frozen=True):
    concept: CodeableConcept | None = None
    reference: Reference | None = None


class Meta(FhirElement, frozen=True):
    version_id: str | None = None
    last_updated: str | None = None


class Range(BackboneElement, frozen=True):
    low: Quantity | None = None
    high: Quantity | None = None


class ObservationComponent(BackboneElement, frozen=True):
    code: CodeableConcept | None = None
    value_quantity: Quantity | None = None
    value_integer: int | None = None
    value_string: str | None = None
    value_boolean: bool | None = None
    value_codeable_concept: CodeableConcept | None = None
    value_range: Range | None = None
    value_ratio: OpaqueElement | None = None
    value_sampled_data: OpaqueElement | None = None
    value_period: OpaqueElement | None = None
    value_attachment: OpaqueElement | None = None
    value_reference: OpaqueElement | None = None
    value_time: str | None = None
    value_date_time: str | None = None
    data_absent_reason: CodeableConcept | None = None
    reference_range: tuple[Range, ...] = ()


class Observation(ObservationComponent, tag_field="resourceType", tag=True, frozen=True):
    id: str | None = None
    meta: Meta | None = None
    implicit_rules: str | None = None
    contained: tuple[Raw, ...] = ()
    status: str | None = None
    category: tuple[CodeableConcept, ...] = ()
    subject: Reference | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    component: tuple[ObservationComponent, ...] = ()
    focus: tuple[Reference, ...] = ()
    has_member: tuple[OpaqueElement, ...] = ()


class DomainResource(BackboneElement, tag_field="resourceType", tag=True, frozen=True):
    id: str | None = None
    meta: Meta | None = None
    implicit_rules: str | None = None
    contained: tuple[Raw, ...] = ()


class SubjectResource(DomainResource, frozen=True):
    status: str | None = None
    subject: Reference | None = None


class PatientLink(BackboneElement, frozen=True):
    other: Reference | None = None
    type: str | None = None


class HumanName(FhirElement, frozen=True):
    use: str | None = None
    text: str | None = None
    family: str | None = None
    given: tuple[str | None, ...] = ()


class Patient(DomainResource, frozen=True):
    name: tuple[HumanName, ...] = ()
    identifier: tuple[Identifier, ...] = ()
    gender: str | None = None
    birth_date: str | None = None
    deceased_boolean: bool | None = None
    deceased_date_time: str | None = None
    link: tuple[PatientLink, ...] = ()


class EncounterLocation(BackboneElement, frozen=True):
    location: Reference | None = None
    status: str | None = None
    physical_type: CodeableConcept | None = None
    form: CodeableConcept | None = None
    period: Period | None = None


class Encounter(SubjectResource, frozen=True):
    class_: Coding | tuple[CodeableConcept, ...] | None = field(default=None, name="class")
    type: tuple[CodeableConcept, ...] = ()
    service_type: CodeableConcept | tuple[CodeableReference, ...] | None = None
    period: Period | None = None
    actual_period: Period | None = None
    location: tuple[EncounterLocation, ...] = ()
    part_of: Reference | None = None


class Location(DomainResource, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    name: str | None = None
    alias: tuple[str, ...] = ()
    physical_type: CodeableConcept | None = None
    form: CodeableConcept | None = None
    type: tuple[CodeableConcept, ...] = ()
    part_of: Reference | None = None


class ConditionStage(BackboneElement, frozen=True):
    summary: CodeableConcept | None = None
    type: CodeableConcept | None = None


class Condition(SubjectResource, frozen=True):
    clinical_status: str | CodeableConcept | None = None  # a bare code before R4
    verification_status: CodeableConcept | None = None
    category: tuple[CodeableConcept, ...] = ()
    code: CodeableConcept | None = None
    encounter: Reference | None = None
    onset_date_time: str | None = None
    onset_period: Period | None = None
    onset_string: str | None = None
    onset_age: OpaqueElement | None = None
    onset_range: OpaqueElement | None = None
    abatement_date_time: str | None = None
    abatement_period: Period | None = None
    abatement_string: str | None = None
    abatement_age: OpaqueElement | None = None
    abatement_range: OpaqueElement | None = None
    abatement_boolean: bool | None = None  # before R4
    recorded_date: str | None = None
    stage: tuple[ConditionStage, ...] = ()


class DiagnosticReport(SubjectResource, frozen=True):
    code: CodeableConcept | None = None
    category: tuple[CodeableConcept, ...] = ()
    effective_date_time: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    conclusion_code: tuple[CodeableConcept, ...] = ()


class MedicationIngredient(BackboneElement, frozen=True):
    item_codeable_concept: CodeableConcept | None = None
    item_reference: Reference | None = None
    item: CodeableReference | None = None


class Medication(DomainResource, frozen=True):
    status: str | None = None
    code: CodeableConcept | None = None
    ingredient: tuple[MedicationIngredient, ...] = ()


class MedicationAdherence(BackboneElement, frozen=True):
    code: CodeableConcept | None = None


class TreatmentResource(SubjectResource, frozen=True):
    """A Procedure or one of the medication resources. They differ in little but the names of their times."""

    code: CodeableConcept | None = None
    medication_codeable_concept: CodeableConcept | None = None
    medication_reference: Reference | None = None
    medication: CodeableReference | None = None
    intent: str | None = None
    do_not_perform: bool | None = None
    adherence: MedicationAdherence | None = None
    # Before R4, these three said what a status now says.
    not_done: bool | None = None
    not_given: bool | None = None
    taken: str | None = None
    performed_date_time: str | None = None
    performed_period: Period | None = None
    occurrence_date_time: str | None = None
    occurrence_period: Period | None = None
    occurence_date_time: str | None = None  # as R5 spells it in MedicationAdministration
    occurence_period: Period | None = None
    effective_date_time: str | None = None
    effective_period: Period | None = None
    when_handed_over: str | None = None
    authored_on: str | None = None
    date_asserted: str | None = None
    recorded: str | None = None

    @property
    def start_time(self) -> str | None:
        """When it began, or failing that when it was ordered or reported."""
        period = self.performed_period or self.occurrence_period or self.occurence_period or self.effective_period
        times = (
            self.performed_date_time,
            self.occurrence_date_time,
            self.occurence_date_time,
            self.effective_date_time,
            period.start if period else None,
            self.when_handed_over,
            self.authored_on,
            self.date_asserted,
        )
        return next(filter(drop_placeholder_date, times), None)


class Procedure(TreatmentResource, frozen=True):
    pass


class MedicationAdministration(TreatmentResource, frozen=True):
    pass


class MedicationStatement(TreatmentResource, frozen=True):
    pass


class MedicationRequest(TreatmentResource, frozen=True):
    pass


class MedicationDispense(TreatmentResource, frozen=True):
    pass


class BundleEntryRequest(BackboneElement, frozen=True):
    method: str = ""
    url: str = ""
    if_none_exist: str | None = None


class BundleEntryResponse(BackboneElement, frozen=True):
    etag: str | None = None
    last_modified: str | None = None


class BundleEntry(BackboneElement, frozen=True):
    full_url: str | None = None
    resource: Raw = Raw()
    request: BundleEntryRequest | None = None
    response: BundleEntryResponse | None = None


class Bundle(DomainResource, frozen=True):
    type: str | None = None
    entry: tuple[Raw, ...] = ()


class ResourceHeader(FhirElement, frozen=True):
    resource_type: str
    id: str | None = None


ClinicalResource = (
    Observation | Patient | Encounter | Condition | DiagnosticReport | Location | Medication | Procedure
    | MedicationAdministration | MedicationStatement | MedicationRequest | MedicationDispense
)  # fmt: skip
CLINICAL_RESOURCE_TYPES: dict[str, type[Struct]] = {kind.__name__: kind for kind in ClinicalResource.__args__}

DECODE_ERRORS = (MsgspecError, UnicodeError, RecursionError)
"""All that decoding an event can raise."""
decode_header = json.Decoder(ResourceHeader).decode
decode_resource = json.Decoder(ClinicalResource | Bundle, strict=False).decode


def extract_codes(*concepts: CodeableConcept | None) -> list[tuple[str | None, str | None]]:
    """A concept with no coding is known by its text."""
    codes: list[tuple[str | None, str | None]] = []
    for concept in filter(None, concepts):
        codes += [(one.system, one.code) for one in concept.coding if one.code] or [(None, concept.text)]
    return [code for code in codes if code[1]]
