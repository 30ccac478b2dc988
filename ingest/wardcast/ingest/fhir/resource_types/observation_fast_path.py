"""A short way through an Observation of one quantity, which is what nearly all events are."""

from collections.abc import Callable
from functools import lru_cache

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import IGNORED_STAGE_REASONS, parse_status
from wardcast.ingest.fhir.elements import CodeableConcept, Observation, Reference
from wardcast.ingest.fhir.references import EMPTY_RESOLVER
from wardcast.ingest.fhir.resource_types.observations import ACCEPTED_COMPARATORS, ObservationReader, read_result_times
from wardcast.ingest.fhir.versions import read_version
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion
from wardcast.records.times import NEVER, YEAR

_Reading = tuple[str, Callable[[float], float], ResourceStage]
"""A variable, its conversion, and how far the result has come."""


class ObservationFastPath:
    """Remembers what the full reader makes of each code, unit, subject and time. It leaves anything unusual to it."""

    def __init__(self, terms: FeedMapping, observations: ObservationReader) -> None:
        self._terms, self._observations = terms, observations
        self._reading = lru_cache(maxsize=4096)(self._find_reading)
        self._patient = lru_cache(maxsize=16_384)(self._find_patient)
        self._times = lru_cache(maxsize=4096)(self._find_times)

    def read(self, one: Observation, now: int) -> Resource | None:
        quantity, time = one.value_quantity, one.effective_date_time
        if not (quantity and time and one.id and is_valid_id(one.id)) or one.component or one.contained:
            return None
        if one.modifier_extension or one.implicit_rules or one.focus or one.data_absent_reason or one.value_range:
            return None
        try:
            reading = self._reading(one.code, one.category, one.status, quantity.system, quantity.code, quantity.unit)
            if quantity.comparator and quantity.comparator not in ACCEPTED_COMPARATORS:
                return None
            if not reading or quantity.value is None or (patient := self._patient(one.subject)) is None:
                return None
            name, convert, stage = reading
            effective, known, version = self._times(time, one.issued, stage)
            if one.meta:
                version = read_version(self._terms.timestamps, one.meta, version.issued, stage, now, effective)
            if now != NEVER:
                self._terms.timestamps.check_not_in_future((known,), now)
            fact = Fact(name, convert(quantity.value), effective, known)
        except WardcastError:
            return None
        return Resource(f"Observation/{one.id}", version, patient, (fact,))

    def _find_reading(
        self, code: CodeableConcept | None, category: tuple[CodeableConcept, ...], status: str | None, *unit: str | None
    ) -> _Reading | None:
        stage, match = parse_status(status), self._observations.match_variable(code, category)
        if stage in IGNORED_STAGE_REASONS or not match or not self._terms.spec.variables[match.variable_name].is_number:
            return None
        return match.variable_name, self._observations.unit_converter(match, *unit), stage

    def _find_patient(self, subject: Reference | None) -> str | None:
        return EMPTY_RESOLVER.resolve_patient(subject, self._terms.patient_ids)

    def _find_times(self, time: str, issued: str | None, stage: ResourceStage) -> tuple[int, int, ResourceVersion]:
        stamps = self._terms.timestamps
        effective, known = read_result_times(stamps, time, issued)
        if known > effective + YEAR:
            raise WardcastError("was issued so late that only the full reader can judge the time.")
        return effective, known, ResourceVersion(None, stamps.earliest_instant(issued), None, stage)
