"""Remembers what each *kind* of result means to a model: an OBX's type, code and unit, which a feed repeats endlessly.

Nearly every result is a bare number. Whether that can simply be converted is found once for each kind, by giving
`result_values` an OBX of that kind with a stand-in for its value.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import CodeableConcept, Coding, Observation
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.hl7.fields import read_concept
from wardcast.ingest.hl7.segments.result_values import add_value
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.shared_results import MeasurementRules
from wardcast.records.facts import Fact
from wardcast.service.hl7.parser import Hl7Delimiters, Segment

_VITAL_SIGNS_CATEGORY = (CodeableConcept((Coding(code="vital-signs"),)),)
_BARE_NUMBER = re.compile(r"-?\d{1,15}(?:\.\d{1,15})?", re.ASCII)
_STAND_IN = -2.5
"""It has every sign that a bare number can, so it is not read as itself if one of them is a delimiter."""


class ObxKind(NamedTuple):
    """What one model makes of an OBX's type, code and unit."""

    code: CodeableConcept
    category: tuple[CodeableConcept, ...]
    identifier: str  # the first text of OBX-3
    variable_name: str | None = None  # None if the model lacks the code
    is_occurrence: bool = False  # whether that variable says only that the test was done
    shared_rules: str | None = None  # as `MeasurementRules.describe` gives it
    to_model_unit: Callable[[float], float] | None = None  # None if even a bare number needs the full reader


class ObxKinds:
    """The kinds of results for one model and site."""

    def __init__(self, mapping: FeedMapping, observations: ObservationReader) -> None:
        self._variables = mapping.spec.variables
        self._observations = observations
        self._rules = MeasurementRules(mapping)
        self._fast_path = ObservationFastPath(mapping, observations)
        self._describe_cached = lru_cache(maxsize=4096)(self._describe)

    def describe(self, obx: Segment, *, is_from_monitor: bool) -> ObxKind:
        """Return a result's kind. One from a monitor is given the category of vital signs."""
        return self._describe_cached(tuple(obx.fields[2:4]), tuple(obx.fields[6:7]), obx.delimiters, is_from_monitor)

    def read_bare_number(
        self, obx: Segment, kind: ObxKind, effective_text: str | None, issued_text: str | None
    ) -> Fact | None:
        """Return the fact of a result whose OBX-5 is a bare number, or None if it needs the full reader."""
        text = obx.raw_field(5)
        if not (kind.to_model_unit and kind.variable_name and _BARE_NUMBER.fullmatch(text)):
            return None
        try:
            effective, known, _ = self._fast_path.read_times(effective_text, issued_text)
            return Fact(kind.variable_name, kind.to_model_unit(float(text)), effective, known)
        except WardcastError:
            return None

    def _describe(
        self, type_and_code: tuple[str, ...], unit: tuple[str, ...], delimiters: Hl7Delimiters, is_from_monitor: bool
    ) -> ObxKind:
        value_type, coded_field, *_ = *type_and_code, "", ""
        obx = Segment(["OBX", "", value_type, coded_field, "", str(_STAND_IN), *unit], delimiters)
        code = read_concept(obx, 3)
        category = _VITAL_SIGNS_CATEGORY if is_from_monitor else ()
        kind = ObxKind(code, category, obx.first_text(3))
        binding = self._observations.match_variable(code, category)
        if not binding:
            return kind
        variable = self._variables[binding.variable_name]
        return kind._replace(
            variable_name=binding.variable_name,
            is_occurrence=variable.occurrence,
            shared_rules=self._rules.describe(code, category),
            to_model_unit=self._find_converter(obx, kind) if variable.is_number and not variable.answers else None,
        )

    def _find_converter(self, obx: Segment, kind: ObxKind) -> Callable[[float], float] | None:
        try:
            quantity = add_value(Observation(), obx, is_number=True).value_quantity
        except WardcastError:
            return None
        if not quantity or quantity.value != _STAND_IN:
            return None
        meaning = self._fast_path.interpret(kind.code, kind.category, None, None, quantity.code, quantity.unit, None)
        return meaning.to_model_unit if meaning else None
