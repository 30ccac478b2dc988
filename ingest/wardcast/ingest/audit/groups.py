"""Says which groups a patient is in, for the fairness table: by sex, age, race, ethnicity and unit."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from unicodedata import normalize

from wardcast.features.derivation.adt_movements import resolve_movements_by_visit
from wardcast.ingest.mapping.demographics import GROUP_NAMES, combine_groups
from wardcast.ingest.spooling.patients import SpooledPatient
from wardcast.ingest.tables.entries import UNIT_ELEMENT
from wardcast.records.deferred_references import AdtMovement, MovementType, StatedGroup, UnitPeriod
from wardcast.records.facts import Fact
from wardcast.records.times import NEVER, YEAR
from wardcast.scoring.patient_banner import name_unit_and_bed
from wardcast.spec.schema import ModelSpec
from wardcast.spec.variable_schema import CodeSpec, VariableSpec
from wardcast.studies.audit.inputs import UNKNOWN_GROUP, PatientGroup
from wardcast.studies.episodes import StudyEpisode


def _define(element: str, headings: str) -> VariableSpec:
    """Return a variable of the Patient, even for an element that no model file may name."""
    codes = [CodeSpec(code=heading) for heading in headings.split()]
    return VariableSpec(resource="Patient").model_copy(update={"element": element, "codes": codes})


GROUP_VARIABLES = {
    "sex": _define("gender", "sex gender sex_category"),
    "birth_date": _define("birthDate", "birth_date birthdate date_of_birth dob"),
    "race": _define("race", "race race_category race_ethnicity race/ethnicity race_and_ethnicity patient_race"),
    "ethnicity": _define("ethnicity", "ethnicity ethnicity_category ethnic_group patient_ethnicity"),
    "unit": _define(UNIT_ELEMENT, "unit ward care_unit careunit first_careunit icu_unit icu_type icutype department"),
}
"""What an audit reads of every patient, each with the headings that a table may give it."""

_AGE_LIMITS = (18, 45, 65, 80)
_AGE_BANDS = ("Under 18", "18 to 44", "45 to 64", "65 to 79", "80 and over")
_UNKNOWN = PatientGroup(UNKNOWN_GROUP)


class _UnitStay(NamedTuple):
    """A time in a unit. Of several at once the greatest counts: a place beats a mere service, then the latest."""

    is_place: bool
    since: int
    until: int
    name: str


class _PatientDetails(NamedTuple):
    groups: Mapping[str, str]  # by element of Patient
    birth_time: float | None
    units: Sequence[_UnitStay]


class GroupDirectory:
    """Holds each patient's groups. Where the model reads a sex or a birth date itself, its reading is preferred."""

    def __init__(self, model: ModelSpec, model_facts: Mapping[str, Sequence[Fact]]) -> None:
        self._model = model
        self._model_facts = model_facts
        self._details: dict[str, _PatientDetails] = {}
        self._local_groups = {UNKNOWN_GROUP.casefold(): _UNKNOWN}  # by their names in lower case
        # An age that has been centred says nothing of a patient's years.
        self._is_age_centred = "age" in model.variables and any(
            fact.variable == "age" and fact.value < 0 for facts in model_facts.values() for fact in facts
        )

    def add_patient(self, patient: SpooledPatient) -> None:
        """Take one patient's details from the audit's resources."""
        references = [reference for resource in patient.resources for reference in resource.deferred]
        stated = [reference for reference in references if isinstance(reference, StatedGroup)]
        groups = {
            element: combine_groups(element, (entry.group for entry in stated if entry.element == element))
            for element in ("gender", "race", "ethnicity")
        }
        births = [fact.value for fact in patient.stated_facts if fact.variable == "birth_date"]
        units = list(_list_adt_units([reference for reference in references if isinstance(reference, AdtMovement)]))
        for period in references:
            if isinstance(period, UnitPeriod) and (
                name := name_unit_and_bed(period.place, patient.find_definitions)[0]
            ):
                units.append(_UnitStay(bool(period.place.locations), period.place.since, period.until, name))
        birth_time = None if self._is_age_centred else max(births, default=None)
        self._details[patient.patient_id] = _PatientDetails(groups, birth_time, units)

    def find_groups(self, member: StudyEpisode, time: int) -> dict[str, PatientGroup]:
        """Return a patient's groups, with their age at the episode's start and their unit at `time`."""
        details = self._details.get(member.patient_id, _PatientDetails({}, None, ()))
        sex = details.groups.get("gender")
        birth_time = details.birth_time
        variables = self._model.variables
        for fact in self._model_facts[member.patient_id]:
            variable = variables.get(fact.variable)
            if variable and variable.element == "birthDate":
                birth_time = fact.value
            elif variable and variable.element == "gender":
                sex = list(variable.categories)[int(fact.value)]
        age = None if birth_time is None else (member.episode.start - birth_time) / YEAR
        return {
            "sex": self._name_group(sex),
            "age": _UNKNOWN
            if age is None or age < 0
            else PatientGroup(_AGE_BANDS[bisect_right(_AGE_LIMITS, round(age, 2))]),
            "race": self._name_group(details.groups.get("race")),
            "ethnicity": self._name_group(details.groups.get("ethnicity")),
            "unit": self._name_local_group(_find_unit(details.units, time, member.episode.end)),
        }

    def _name_group(self, group: str | None) -> PatientGroup:
        standard_name = GROUP_NAMES.get((group or "").casefold())
        return PatientGroup(standard_name) if standard_name else self._name_local_group(group)

    def _name_local_group(self, text: str | None) -> PatientGroup:
        """Return the group of a sender's own text, under the first spelling that was seen."""
        text = normalize("NFKC", text or UNKNOWN_GROUP)
        return self._local_groups.setdefault(text.casefold(), PatientGroup(text, is_standard=False))


def _list_adt_units(movements: Sequence[AdtMovement]) -> Iterator[_UnitStay]:
    """Yield each unit that a visit's movements name, until the next that names one or the discharge."""
    for visit in resolve_movements_by_visit(movements).values():
        until = NEVER
        for movement in reversed(visit):
            if movement.movement_type == MovementType.DISCHARGE:
                until = movement.time
            elif movement.unit_and_bed and movement.unit_and_bed[0]:
                yield _UnitStay(True, movement.time, until, movement.unit_and_bed[0])
                until = movement.time


def _find_unit(units: Sequence[_UnitStay], time: int, episode_end: int) -> str | None:
    """Return the unit that a patient was in at a time or, failing that, the next that they entered in the episode."""
    current = max((unit for unit in units if unit.since <= time < unit.until), default=None)
    later = min((unit for unit in units if time < unit.since < episode_end), key=lambda unit: unit.since, default=None)
    unit = current or later
    return unit.name if unit else None
