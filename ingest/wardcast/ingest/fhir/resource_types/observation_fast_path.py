"""A quick way to read an Observation that holds one quantity, which is what nearly all events are.

It must give exactly what `ObservationReader` and `FhirResourceReader` would, and a test compares the two. It is quick
because it caches their answers for the codes, units, subjects and times that a feed repeats. Anything unusual or wrong
is left to them, so this never reports an error. `observation_columns` uses the same look-ups for many at once.

The result is one *fact*: a model variable's value, with when it was measured (*effective*) and when it was reported
(*known*). `now` is when the Observation was received, or NEVER for a file. All are in ms since the epoch.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import IGNORED_STAGE_REASONS, ResourceContent, describe_unmapped_code, parse_status
from wardcast.ingest.fhir.elements import CodeableConcept, Observation, Quantity, Reference
from wardcast.ingest.fhir.references import EMPTY_RESOLVER
from wardcast.ingest.fhir.resource_types.observation_values import ACCEPTED_COMPARATORS
from wardcast.ingest.fhir.resource_types.observations import ObservationReader, read_result_times
from wardcast.ingest.fhir.versions import read_version
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.ingest.reports.facts import match_report
from wardcast.records.events import UnmappedCode
from wardcast.records.facts import Fact
from wardcast.records.own_output import FHIR_ID_PREFIX
from wardcast.records.resources import Resource, ResourceStatus
from wardcast.records.times import NEVER, YEAR

COMPLICATING_ELEMENTS = (
    "component",
    "contained",
    "modifier_extension",
    "implicit_rules",
    "focus",
    "data_absent_reason",
    "value_range",
    "value_sampled_data",
)
"""What gives an Observation parts, or may change its sense."""
_get_complicating_elements = attrgetter(*COMPLICATING_ELEMENTS)


class Interpretation(NamedTuple):
    """How to read the results that have some code, status and unit."""

    variable_name: str | None  # None if they are ignored, since the model does not bind the code
    to_model_unit: Callable[[float], float]
    stage: ResourceStatus
    unmapped_code: UnmappedCode | None = None  # what the model's survey, if it has one, counts for each that is ignored


def has_simple_shape(observation: Observation) -> bool:
    """Return whether an Observation has a usable id and one time, and none of the `COMPLICATING_ELEMENTS`."""
    if not observation.effective_date_time or any(_get_complicating_elements(observation)):
        return False
    return is_usable_id(observation.id or "")


def is_usable_id(resource_id: str) -> bool:
    """Return whether an id is valid, and is not one that Wardcast gives to a risk that it writes to the chart."""
    return is_valid_id(resource_id) and not resource_id.startswith(FHIR_ID_PREFIX)


def list_meaning_elements(observation: Observation, quantity: Quantity) -> tuple[Any, ...]:
    """Return all that decides what an Observation's quantity means, as `ObservationFastPath.interpret` takes it."""
    return (
        observation.code,
        observation.category,
        observation.status,
        quantity.system,
        quantity.code,
        quantity.unit,
        quantity.comparator,
    )


class ObservationFastPath:
    """Reads simple numeric Observations from cached look-ups, and declines all others.

    The look-ups are `interpret`, `find_patient_id` and `read_times`, which the methods of the same names explain.
    """

    def __init__(self, mapping: FeedMapping, observations: ObservationReader) -> None:
        self._mapping = mapping
        self._observations = observations
        self.survey = mapping.survey
        self.timestamps = mapping.timestamps
        self.interpret = lru_cache(maxsize=4096)(self._interpret)
        self.find_patient_id = lru_cache(maxsize=16_384)(self._find_patient_id)
        self.read_times = lru_cache(maxsize=4096)(self._read_times)

    def read(self, observation: Observation, now: int) -> Resource | None:
        """Return what to store for an Observation received at `now`, or None if it needs the full reader."""
        content = self.read_content(observation) if has_simple_shape(observation) else None
        patient_id = self.find_patient_id(observation.subject) if content else None
        if content is None or patient_id is None:
            return None
        [fact] = content.facts
        version = read_version(self.timestamps, observation.meta, content.issued, content.stage, now, fact.effective)
        try:
            if now != NEVER:
                self.timestamps.check_not_in_future((fact.known,), now)
        except WardcastError:
            return None
        return Resource(f"Observation/{observation.id}", version, patient_id, content.facts)

    def read_content(self, observation: Observation) -> ResourceContent | None:
        """Return the one fact of an Observation whose shape is simple, or None if it needs the full reader."""
        quantity = observation.value_quantity
        if not quantity or quantity.value is None:
            return None
        meaning = self.interpret(*list_meaning_elements(observation, quantity))
        if not (meaning and meaning.variable_name):
            return None
        try:
            effective, known, issued = self.read_times(observation.effective_date_time, observation.issued)
            fact = Fact(meaning.variable_name, meaning.to_model_unit(quantity.value), effective, known)
        except WardcastError:
            return None
        return ResourceContent(meaning.stage, issued, (fact,))

    def _interpret(
        self,
        code: CodeableConcept | None,
        category: tuple[CodeableConcept, ...],
        status: str | None,
        unit_system: str | None,
        unit_code: str | None,
        unit_text: str | None,
        comparator: str | None,
    ) -> Interpretation | None:
        """Return how to read such a result, or None if only the full reader can say."""
        mapping = self._mapping
        try:
            stage = parse_status(status)
        except WardcastError:
            return None
        if stage in IGNORED_STAGE_REASONS or mapping.echoes.has_own_code(code, unit_code or unit_text):
            return None
        binding = self._observations.match_variable(code, category)
        if not binding:
            # A correction's tombstone has a time of its own.
            if stage == ResourceStatus.CORRECTED or match_report(mapping, code, category):
                return None
            unmapped = describe_unmapped_code("Observation", code, unit_text or unit_code) if self.survey else None
            return Interpretation(None, float, stage, unmapped)
        if comparator not in ACCEPTED_COMPARATORS or not mapping.spec.variables[binding.variable_name].is_number:
            return None
        unit = self._observations.values.choose_unit(binding, unit_system, unit_code, unit_text)
        if not mapping.values.knows_unit(binding.variable_name, unit or ""):
            return None  # only the full reader reports it, so that it is counted once
        to_model_unit = self._observations.values.unit_converter(binding, unit_system, unit_code, unit_text)
        return Interpretation(binding.variable_name, to_model_unit, stage)

    def _find_patient_id(self, subject: Reference | None) -> str | None:
        """Return the id of the patient whom a subject names, or None if it names none."""
        try:
            return EMPTY_RESOLVER.resolve_patient(subject, self._mapping.patient_ids)
        except WardcastError:
            return None

    def _read_times(self, effective_text: str | None, issued_text: str | None) -> tuple[int, int, int | None]:
        """Return when a result was effective, became known and was issued. Raise if the full reader must judge that."""
        effective, known = read_result_times(self.timestamps, effective_text, issued_text)
        if known > effective + YEAR:
            raise WardcastError("was issued so late that only the full reader can judge the time.")
        return effective, known, self.timestamps.earliest_instant(issued_text)
