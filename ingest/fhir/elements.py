"""The few FHIR elements that Wardcast reads. msgspec skips all the others without building them."""

from msgspec import Raw, Struct, field


class Element(Struct, rename="camel", gc=False):
    pass


class Coding(Element):
    system: str | None = None
    code: str | None = None


class Concept(Element):
    coding: tuple[Coding, ...] = ()
    text: str | None = None


class Quantity(Element):
    value: float | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None


class Period(Element):
    start: str | None = None
    end: str | None = None


class Reference(Element):
    reference: str | None = None


class Meta(Element):
    version_id: str | None = None
    last_updated: str | None = None


class Component(Element):
    code: Concept | None = None
    value_quantity: Quantity | None = None
    value_integer: int | None = None
    value_string: str | None = None
    value_boolean: bool | None = None
    value_codeable_concept: Concept | None = None


class Observation(Component, tag_field="resourceType", tag=True):
    id: str | None = None
    meta: Meta | None = None
    status: str | None = None
    category: tuple[Concept, ...] = ()
    subject: Reference | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    component: tuple[Component, ...] = ()


class Identified(Element, tag_field="resourceType", tag=True):
    id: str | None = None
    meta: Meta | None = None


class Patient(Identified):
    gender: str | None = None
    birth_date: str | None = None


class Encounter(Identified):
    status: str | None = None
    class_: Coding | None = field(default=None, name="class")
    type: tuple[Concept, ...] = ()
    service_type: Concept | None = None
    subject: Reference | None = None
    period: Period | None = None


class Condition(Identified):
    verification_status: Concept | None = None
    code: Concept | None = None
    subject: Reference | None = None
    onset_date_time: str | None = None
    onset_period: Period | None = None
    abatement_date_time: str | None = None
    recorded_date: str | None = None


class Request(Element):
    method: str = ""
    url: str = ""


class Response(Element):
    etag: str | None = None
    last_modified: str | None = None


class Entry(Element):
    full_url: str | None = None
    resource: Raw = Raw()
    request: Request | None = None
    response: Response | None = None


class Bundle(Identified):
    entry: tuple[Raw, ...] = ()


class Header(Element):
    resource_type: str
    id: str | None = None


Clinical = Observation | Patient | Encounter | Condition
CLINICAL_TYPES = ("Patient", "Encounter", "Observation", "Condition")
