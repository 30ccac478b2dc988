"""The few elements of FHIR R4 and R5 that Wardcast reads. msgspec skips all the others without building them."""

from msgspec import MsgspecError, Raw, Struct, field, json


class Element(Struct, rename="camel", frozen=True, gc=False):
    pass


class Coding(Element, frozen=True):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class Concept(Element, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str | None = None


class Quantity(Element, frozen=True):
    value: float | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None


class Period(Element, frozen=True):
    start: str | None = None
    end: str | None = None


class Identifier(Element, frozen=True):
    system: str | None = None
    value: str | None = None
    use: str | None = None
    period: Period | None = None
    type: Concept | None = None


class Reference(Element, frozen=True):
    reference: str | None = None
    identifier: Identifier | None = None
    display: str | None = None
    type: str | None = None


class CodeableReference(Element, frozen=True):
    concept: Concept | None = None
    reference: Reference | None = None


class Meta(Element, frozen=True):
    version_id: str | None = None
    last_updated: str | None = None


class Range(Element, frozen=True):
    low: Quantity | None = None
    high: Quantity | None = None


class Component(Element, frozen=True):
    code: Concept | None = None
    value_quantity: Quantity | None = None
    value_integer: int | None = None
    value_string: str | None = None
    value_boolean: bool | None = None
    value_codeable_concept: Concept | None = None
    reference_range: tuple[Range, ...] = ()


class Observation(Component, tag_field="resourceType", tag=True, frozen=True):
    id: str | None = None
    meta: Meta | None = None
    contained: tuple[Raw, ...] = ()
    status: str | None = None
    category: tuple[Concept, ...] = ()
    subject: Reference | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    component: tuple[Component, ...] = ()


class Identified(Element, tag_field="resourceType", tag=True, frozen=True):
    id: str | None = None
    meta: Meta | None = None
    contained: tuple[Raw, ...] = ()


class About(Identified, frozen=True):
    status: str | None = None
    subject: Reference | None = None


class PatientLink(Element, frozen=True):
    other: Reference | None = None
    type: str | None = None


class HumanName(Element, frozen=True):
    use: str | None = None
    text: str | None = None
    family: str | None = None
    given: tuple[str | None, ...] = ()


class Patient(Identified, frozen=True):
    name: tuple[HumanName, ...] = ()
    identifier: tuple[Identifier, ...] = ()
    gender: str | None = None
    birth_date: str | None = None
    deceased_boolean: bool | None = None
    deceased_date_time: str | None = None
    link: tuple[PatientLink, ...] = ()


class Whereabouts(Element, frozen=True):
    location: Reference | None = None
    status: str | None = None
    physical_type: Concept | None = None
    form: Concept | None = None
    period: Period | None = None


class Encounter(About, frozen=True):
    class_: Coding | tuple[Concept, ...] | None = field(default=None, name="class")
    type: tuple[Concept, ...] = ()
    service_type: Concept | tuple[CodeableReference, ...] | None = None
    period: Period | None = None
    actual_period: Period | None = None
    location: tuple[Whereabouts, ...] = ()
    part_of: Reference | None = None


class Location(Identified, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    name: str | None = None
    alias: tuple[str, ...] = ()
    physical_type: Concept | None = None
    form: Concept | None = None
    type: tuple[Concept, ...] = ()
    part_of: Reference | None = None


class Staging(Element, frozen=True):
    summary: Concept | None = None
    type: Concept | None = None


class Condition(About, frozen=True):
    verification_status: Concept | None = None
    code: Concept | None = None
    encounter: Reference | None = None
    onset_date_time: str | None = None
    onset_period: Period | None = None
    abatement_date_time: str | None = None
    recorded_date: str | None = None
    stage: tuple[Staging, ...] = ()


class DiagnosticReport(About, frozen=True):
    code: Concept | None = None
    category: tuple[Concept, ...] = ()
    effective_date_time: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    conclusion_code: tuple[Concept, ...] = ()


class Ingredient(Element, frozen=True):
    item_codeable_concept: Concept | None = None
    item_reference: Reference | None = None
    item: CodeableReference | None = None


class Medication(Identified, frozen=True):
    code: Concept | None = None
    ingredient: tuple[Ingredient, ...] = ()


class Treatment(About, frozen=True):
    """A Procedure or one of the medication resources. They differ in little but the names of their times."""

    code: Concept | None = None
    medication_codeable_concept: Concept | None = None
    medication_reference: Reference | None = None
    medication: CodeableReference | None = None
    intent: str | None = None
    do_not_perform: bool | None = None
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


class Procedure(Treatment, frozen=True):
    pass


class MedicationAdministration(Treatment, frozen=True):
    pass


class MedicationStatement(Treatment, frozen=True):
    pass


class MedicationRequest(Treatment, frozen=True):
    pass


class MedicationDispense(Treatment, frozen=True):
    pass


class Request(Element, frozen=True):
    method: str = ""
    url: str = ""
    if_none_exist: str | None = None


class Response(Element, frozen=True):
    etag: str | None = None
    last_modified: str | None = None


class Entry(Element, frozen=True):
    full_url: str | None = None
    resource: Raw = Raw()
    request: Request | None = None
    response: Response | None = None


class Bundle(Identified, frozen=True):
    type: str | None = None
    entry: tuple[Raw, ...] = ()


class Header(Element, frozen=True):
    resource_type: str
    id: str | None = None


Clinical = (
    Observation | Patient | Encounter | Condition | DiagnosticReport | Location | Medication | Procedure
    | MedicationAdministration | MedicationStatement | MedicationRequest | MedicationDispense
)  # fmt: skip
CLINICAL_TYPES: dict[str, type[Struct]] = {kind.__name__: kind for kind in Clinical.__args__}

UNREADABLE = (MsgspecError, UnicodeError, RecursionError)
"""All that decoding an event can raise."""
decode_header = json.Decoder(Header).decode
decode_resource = json.Decoder(Clinical | Bundle, strict=False).decode


def codes_of(*concepts: Concept | None) -> list[tuple[str | None, str | None]]:
    """A concept with no coding is known by its text."""
    codes: list[tuple[str | None, str | None]] = []
    for concept in filter(None, concepts):
        codes += [(one.system, one.code) for one in concept.coding if one.code] or [(None, concept.text)]
    return [code for code in codes if code[1]]
