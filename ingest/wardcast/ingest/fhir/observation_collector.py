"""Gathers the simple Observations among many events, for `observation_columns` to read.

This is the only Python that runs for each such event, so it builds as few objects as it can. The elements that a feed
repeats are left as JSON, and joined into two texts: the Observation's *kind* and its *occasion*. Each distinct text is
decoded later, and only then checked.

An Observation's *place* is a number by which the caller knows it, such as its index in a list of events.
"""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

from msgspec import Raw, defstruct, json

from wardcast.ingest.fhir.elements import (
    CLINICAL_RESOURCE_TYPES,
    DECODE_ERRORS,
    Bundle,
    ClinicalResource,
    CodeableConcept,
    Meta,
    Observation,
    Quantity,
    Reference,
)
from wardcast.ingest.fhir.resource_types.observation_fast_path import COMPLICATING_ELEMENTS, list_meaning_elements
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX

_Text = str | None
Kind = tuple[CodeableConcept | None, tuple[CodeableConcept, ...], _Text, _Text, _Text, _Text, _Text]
"""An Observation's code, category, status, unit and comparator, as `ObservationFastPath.interpret` takes them."""
Occasion = tuple[Reference | None, str, _Text, Meta | None]
"""An Observation's subject, effective time, time of issue and `meta`, which a set of vital signs shares."""


class _Absent:
    """The type of an element that must not be there. No JSON decodes as one, not even a null."""


_SimpleObservation = defstruct(
    "_SimpleObservation",
    [
        ("id", str, ""),
        ("effective_date_time", str, ""),
        ("category", Raw, Raw(b"[]")),
        *((element, Raw, Raw(b"null")) for element in ("code", "subject", "meta")),
        *((element, _Absent, None) for element in COMPLICATING_ELEMENTS),
    ],
    bases=(Observation,),
    tag="Observation",
    frozen=True,
)
"""An Observation whose repeated elements stay as JSON. One with any of the `COMPLICATING_ELEMENTS` fails to decode."""

_NO_QUANTITY = Quantity()
_OTHER_TYPES: list[Any] = [struct for struct in CLINICAL_RESOURCE_TYPES.values() if struct is not Observation]

decode_event = json.Decoder(reduce(or_, [_SimpleObservation, Bundle, *_OTHER_TYPES]), strict=False).decode
decode_kind = json.Decoder(Kind, strict=False).decode
decode_occasion = json.Decoder(Occasion, strict=False).decode
_encode = json.Encoder().encode


class ObservationCollector:
    """Some Observations of one site.

    Attributes:
        fields: Five for each Observation in turn: its place, id and value, and the numbers of its kind and occasion.
        kinds: The number of each `Kind`, by its JSON, which may not be valid as one.
        occasions: The same for each `Occasion`.

    """

    def __init__(self) -> None:
        self.fields: list[Any] = []
        self.kinds: dict[bytes, int] = {}
        self.occasions: dict[bytes, int] = {}

    def add_events(
        self, events: Iterator[tuple[int, bytes]], shift: int = 0
    ) -> tuple[int, ClinicalResource | None] | None:
        """Add numbered events, while each is one simple Observation in JSON. Its place is its number + `shift`.

        Return the first that is not, or None at the end. That is its number, with its resource if it is just one.
        """
        for number, body in events:
            try:
                resource = None if body.startswith(ROW_EVENT_PREFIX) else decode_event(body)
            except DECODE_ERRORS:
                return number, None
            if type(resource) is not _SimpleObservation:
                return number, None if type(resource) is Bundle else resource
            self.add(resource, number + shift)  # type: ignore[arg-type]
        return None

    def add(self, observation: Observation, place: int) -> None:
        """Add an Observation that has none of the `COMPLICATING_ELEMENTS`."""
        quantity = observation.value_quantity or _NO_QUANTITY
        kind = list_meaning_elements(observation, quantity)
        occasion = observation.subject, observation.effective_date_time, observation.issued, observation.meta
        self.fields += (
            place,
            observation.id,
            quantity.value,
            self.kinds.setdefault(_encode(kind), len(self.kinds)),
            self.occasions.setdefault(_encode(occasion), len(self.occasions)),
        )
