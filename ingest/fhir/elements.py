"""The few FHIR elements that Wardcast reads. msgspec skips all the others without building them."""

from msgspec import MsgspecError, Raw, Struct, field, json


class Element(Struct, rename="camel", frozen=True, gc=False):
    pass


class Coding(Element, frozen=True):
    system: str | None = None
    code: str | None = None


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


class Reference(Element, frozen=True):
    reference: str | None = None


class Meta(Element, frozen=True):
    version_id: str | None = None
    last_updated: str | None = None


class Component(Element, frozen=True):
    code: Concept | None = None
    value_quantity: Quantity | None = None
    value_integer: int | None = None
    value_string: str | None = None
    value_boolean: bool | None = None
    value_codeable_concept: Concept | None = None


class Observation(Component, tag_field="resourceType", tag=True, frozen=True):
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


class Identified(Element, tag_field="resourceType", tag=True, frozen=True):
    id: str | None = None
    meta: Meta | None = None


class Patient(Identified, frozen=True):
    gender: str | None = None
    birth_date: str | None = None


class Encounter(Identified, frozen=True):
    status: str | None = None
    class_: Coding | None = field(default=None, name="class")
    type: tuple[Concept, ...] = ()
    service_type: Concept | None = None
    subject: Reference | None = None
    period: Period | None = None


class Condition(Identified, frozen=True):
    verification_status: Concept | None = None
    code: Concept | None = None
    subject: Reference | None = None
    onset_date_time: str | None = None
    onset_period: Period | None = None
    abatement_date_time: str | None = None
    recorded_date: str | None = None


class Request(Element, frozen=True):
    method: str = ""
    url: str = ""


class Response(Element, frozen=True):
    etag: str | None = None
    last_modified: str | None = None


class Entry(Element, frozen=True):
    full_url: str | None = None
    resource: Raw = Raw()
    request: Request | None = None
    response: Response | None = None


class Bundle(Identified, frozen=True):
    entry: tuple[Raw, ...] = ()


class Header(Element, frozen=True):
    resource_type: str
    id: str | None = None


Clinical = Observation | Patient | Encounter | Condition
CLINICAL_TYPES = ("Patient", "Encounter", "Observation", "Condition")

UNREADABLE = (MsgspecError, UnicodeError, RecursionError)
"""All that decoding an event can raise."""
decode_header = json.Decoder(Header).decode
