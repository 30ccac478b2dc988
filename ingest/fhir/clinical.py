"""Reads the facts in one Patient, Encounter, Observation or Condition.

An error's message continues a sentence that the resource's name begins.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

from msgspec import Struct

from ingest.bindings import Bindings, Code
from ingest.fhir.elements import (
    Clinical,
    Component,
    Concept,
    Condition,
    Encounter,
    Observation,
    Patient,
    Period,
)
from ingest.fhir.stamps import read_stamp
from wardcast.errors import WardcastError
from wardcast.model.facts import DATED, UNDATED, Fact, Stage, end_of
from wardcast.model.layout import Layout
from wardcast.model.times import ALWAYS, DAY

_UCUM = "http://unitsofmeasure.org"
_DATES_SUFFICE = 7 * DAY
"""A model whose slices or horizons are at least this long reads a bare date as noon UTC."""

_STAGES = {
    status: stage
    for stage, statuses in {
        Stage.PLANNED: "planned registered provisional differential unconfirmed",
        Stage.PRELIMINARY: "preliminary arrived triaged in-progress onleave unknown",
        Stage.FINAL: "final finished confirmed",
        Stage.CORRECTED: "amended corrected",
        Stage.WITHDRAWN: "cancelled entered-in-error refuted",
    }.items()
    for status in statuses.split()
}

_WITHOUT_FACTS = {Stage.WITHDRAWN: "withdrawn", Stage.PLANNED: "planned or unconfirmed"}


class Content(Struct, gc=False):
    stage: Stage
    issued: int | None
    facts: tuple[Fact, ...]
    ignored: str | None = None  # why there are no facts


def _codes(concept: Concept | None) -> list[Code]:
    return [(coding.system, coding.code) for coding in concept.coding] if concept else []


@lru_cache(maxsize=64)
def _stage(status: str | None) -> Stage:
    if (stage := _STAGES.get((status or "final").lower())) is None:
        raise WardcastError(f'has the status "{str(status)[:40]}", which FHIR R4 does not define.')
    return stage


def _earliest(text: str | None) -> int | None:
    return read_stamp(text).earliest if text else None


class ClinicalReader:
    def __init__(self, layout: Layout) -> None:
        self._variables = layout.spec.variables
        self._numeric = {name for name, variable in self._variables.items() if variable.is_number}
        self._bindings = Bindings(layout.spec)
        self.takes_dates = layout.finest >= _DATES_SUFFICE
        # A feed repeats a few codes and units millions of times.
        self._bound = lru_cache(maxsize=4096)(self._find_variable)
        self._converter = lru_cache(maxsize=4096)(self._find_converter)

    def read(self, resource: Clinical) -> Content:
        if isinstance(resource, Observation):
            if content := self._plain(resource):
                return content
            stage, issued = _stage(resource.status), _earliest(resource.issued)
        elif isinstance(resource, Condition):
            statuses = [code for _, code in _codes(resource.verification_status) if code in _STAGES]
            stage, issued = _stage(statuses[0] if statuses else None), _earliest(resource.recorded_date)
        else:
            stage, issued = _stage(resource.status if isinstance(resource, Encounter) else None), None
        if stage in _WITHOUT_FACTS:
            return Content(stage, issued, (), _WITHOUT_FACTS[stage])
        if isinstance(resource, Observation):
            facts = self._observation(resource)
        elif isinstance(resource, Condition):
            facts = self._condition(resource, issued)
        elif isinstance(resource, Encounter):
            facts = self._encounter(resource, stage)
        else:
            facts = self._patient(resource)
        if facts is None:
            return Content(stage, issued, (), f"{type(resource).__name__} with no code that the model binds")
        return Content(stage, issued, tuple(facts), None if facts or isinstance(resource, Patient) else "no value")

    def _plain(self, observation: Observation) -> Content | None:
        """Read the commonest event, one number at one instant, in half the time. Otherwise return None."""
        quantity, text = observation.value_quantity, observation.effective_date_time
        if quantity is None or quantity.value is None or not text or observation.component:
            return None
        name, stage = self._bound(observation.code, observation.category), _stage(observation.status)
        if name not in self._numeric or stage in _WITHOUT_FACTS or (stamp := read_stamp(text)).length:
            return None
        known = self._known(observation, stamp.start)
        value = self._converter(name, quantity.system, quantity.code, quantity.unit)(quantity.value)
        return Content(stage, _earliest(observation.issued), (Fact(name, value, stamp.start, known),))

    def _known(self, observation: Observation, effective: int) -> int:
        return max(effective, self._instant(observation.issued, "issued")) if observation.issued else effective

    def _instant(self, text: str | None, element: str) -> int:
        if not text:
            raise WardcastError(f"has no {element}. Send when it happened.")
        stamp = read_stamp(text)
        if stamp.length and not (self.takes_dates and stamp.length == DAY):
            wanted = "the day" if self.takes_dates else "a time and zone"
            raise WardcastError(f'gives {element} as "{text}", too coarse for this model. Send {wanted} too.')
        return stamp.middle

    def _find_variable(self, code: Concept | None, category: tuple[Concept, ...]) -> str | None:
        categories = (coding.code for concept in category for coding in concept.coding)
        return self._bindings.variable((("Observation", *coding) for coding in _codes(code)), categories)

    def _find_converter(
        self, name: str, system: str | None, code: str | None, text: str | None
    ) -> Callable[[float], float]:
        # A UCUM code is the unit. A code from another system counts only if the model knows it.
        coded = code and (system == _UCUM or not text or self._bindings.knows_unit(name, code))
        return self._bindings.converter(name, (code if coded else text) or "")

    def _observation(self, observation: Observation) -> list[Fact] | None:
        values, bound = {}, False
        for part in (observation, *observation.component):
            if name := self._bound(part.code, observation.category):
                bound = True
                if (value := self._value(name, part)) is not None:
                    values[name] = value
        if not values:
            return [] if bound else None
        period = observation.effective_period
        text = (
            observation.effective_date_time
            or observation.effective_instant
            or (period and (period.end or period.start))
        )
        effective = self._instant(text or observation.issued, "effectiveDateTime")
        known = self._known(observation, effective)
        return [Fact(name, value, effective, known) for name, value in values.items()]

    def _value(self, name: str, part: Component) -> float | None:
        quantity, concept = part.value_quantity, part.value_codeable_concept
        if quantity and quantity.value is not None and name in self._numeric:
            return self._converter(name, quantity.system, quantity.code, quantity.unit)(quantity.value)
        number = f"{quantity.value:g}" if quantity and quantity.value is not None else None
        plain = (part.value_string, part.value_integer, part.value_boolean, number, concept and concept.text)
        sent = [*_codes(concept), *((None, str(value).strip()) for value in plain if value is not None)]
        if not sent:
            return None
        if name not in self._numeric:
            if (category := self._bindings.category(name, sent)) is None:
                raise self._bindings.unknown_category(name, sent[0][1] or "")
            return float(category)
        try:
            value = float(part.value_string or "" if part.value_integer is None else part.value_integer)
        except (ValueError, OverflowError):
            raise WardcastError(f'gives {name} as "{str(sent[0][1])[:40]}". Send a valueQuantity.') from None
        return self._bindings.converter(name, "")(value)

    def _condition(self, condition: Condition, recorded: int | None) -> list[Fact] | None:
        name = self._bindings.variable(("Condition", *code) for code in _codes(condition.code))
        if not name:
            return None
        text = condition.onset_date_time or (condition.onset_period and condition.onset_period.start)
        if text and read_stamp(text).length <= (DAY if self.takes_dates else 0):
            value, effective = DATED, read_stamp(text).middle
        elif (earliest := _earliest(text or condition.recorded_date)) is not None:
            value, effective = UNDATED, earliest
        else:
            raise WardcastError(f"gives {name} with no onsetDateTime or recordedDate. Send when it began.")
        known = effective if recorded is None else max(effective, recorded)
        facts = [Fact(name, value, effective, known)]
        if condition.abatement_date_time:
            abated = max(effective, read_stamp(condition.abatement_date_time).middle)
            facts.append(Fact(end_of(name), float(effective), abated, max(known, abated)))
        return facts

    def _encounter(self, encounter: Encounter, stage: Stage) -> list[Fact] | None:
        elements = {
            "class": [(encounter.class_.system, encounter.class_.code)] if encounter.class_ else [],
            "type": [code for concept in encounter.type for code in _codes(concept)],
            "serviceType": _codes(encounter.service_type),
        }
        stay = self._bindings.variable((element, *code) for element, codes in elements.items() for code in codes)
        values = self._categorised(elements.items()) | ({stay: 1.0} if stay else {})
        if not values:
            return None
        period = encounter.period or Period()
        start = self._instant(period.start, "period.start")
        facts = [Fact(name, value, start, start) for name, value in values.items()]
        # While a stay is in progress, its period's end is only a plan.
        if stay and stage == Stage.FINAL and (period.end or encounter.status):
            if (end := self._instant(period.end, "period.end")) < start:
                raise WardcastError("ends before it starts. Correct its period.")
            facts.append(Fact(end_of(stay), float(start), end, end))
        return facts

    def _patient(self, patient: Patient) -> list[Fact]:
        values = self._categorised([("gender", [(None, patient.gender)])])
        if patient.birth_date:
            born = read_stamp(patient.birth_date)
            time = born.middle if born.length > DAY else born.start
            values |= {name: float(time) for name, v in self._variables.items() if v.element == "birthDate"}
        return [Fact(name, value, ALWAYS, ALWAYS) for name, value in values.items()]

    def _categorised(self, elements: Iterable[tuple[str, list[Code]]]) -> dict[str, float]:
        return {
            name: float(category)
            for element, codes in elements
            for name, variable in self._variables.items()
            if variable.element == element and (category := self._bindings.category(name, codes)) is not None
        }
