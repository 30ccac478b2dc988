"""Reads many simple Observations at once, into the rows of a `ResourceBatch`.

`ObservationColumns` is made once for all the models. It reduces each Observation to a value and to the numbers of its
*kind* (code, status and unit), its subject and its times, since a feed repeats all three. Each model then looks up only
the distinct ones, by the rules of `ObservationFastPath`. Anything unusual or wrong is left to the full reader.

An Observation's *place* is a number by which the caller knows it, such as its index in a list of events. Times are ms
since the epoch, and `now` is NEVER for a file.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from math import nan
from typing import NamedTuple, TypeVar

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import Meta, Observation, Quantity, Reference
from wardcast.ingest.fhir.resource_types.observation_fast_path import Interpretation, ObservationFastPath
from wardcast.ingest.fhir.versions import parse_version_number, read_update_time
from wardcast.ingest.mapping.timestamps import TimestampParser
from wardcast.records.resource_batch import (
    NO_PATIENT,
    NOT_GIVEN,
    NOT_PLAIN,
    ResourceBatch,
    ResourceRows,
    digest_resource_keys,
    make_blank_rows,
)
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.records.times import ALWAYS, NEVER

_NO_QUANTITY = Quantity()
_UNREADABLE = NEVER + 1
"""Stands for a time that only the full reader can judge. It is never credible."""
_DECLINED = -2
"""The `variable` of a kind that is left to the full reader."""

_Item = TypeVar("_Item", bound=Hashable)


class PlainReading(NamedTuple):
    """What one model took of some `ObservationColumns`: a resource for each of `places`, which are in order.

    A resource that is not plain is the tombstone of an Observation that is ignored, since the model lacks its code.
    """

    resources: ResourceBatch
    places: Ints


class ObservationColumns:
    """Some Observations of one site, for each of which `has_simple_shape` holds."""

    def __init__(self, observations: Sequence[Observation], places: Sequence[int]) -> None:
        self.places = np.array(places, np.int64)
        self._keys = [f"Observation/{observation.id}" for observation in observations]
        self._digests = digest_resource_keys(map(str.encode, self._keys))
        quantities = [observation.value_quantity or _NO_QUANTITY for observation in observations]
        self._values = np.array([quantity.value for quantity in quantities], np.float64)  # NaN for None
        self._kinds, self._kind_numbers = _number_distinct(
            [
                (
                    observation.code,
                    observation.category,
                    observation.status,
                    quantity.system,
                    quantity.code,
                    quantity.unit,
                    quantity.comparator,
                )
                for observation, quantity in zip(observations, quantities, strict=True)
            ]
        )
        self._subjects, self._subject_numbers = _number_distinct([observation.subject for observation in observations])
        self._times, self._time_numbers = _number_distinct(
            [(observation.effective_date_time or "", observation.issued) for observation in observations]
        )
        self._metas, self._meta_numbers = _number_distinct([observation.meta for observation in observations])
        self._shared_rows: dict[tuple[bool, int], tuple[ResourceBatch, Mask]] = {}

    def read(self, rules: ObservationFastPath, now: int, cutoff: int = NEVER) -> PlainReading:
        """Return the resources of those that give one fact or have an unmapped code, and that are known by `cutoff`.

        `now` may be any time by which none had yet been received, such as when the first was.
        """
        key = rules.timestamps.accepts_dates, now  # all else that bears on them is the site's
        if key not in self._shared_rows:
            self._shared_rows[key] = self._read_patients_and_times(rules, now)
        shared, has_good_times = self._shared_rows[key]

        interpretations = [rules.interpret(*kind) for kind in self._kinds]
        variable_names, variables = _number_variables(interpretations)
        variables = variables[self._kind_numbers]
        values = self._convert_values(interpretations, variables >= 0)
        is_fact = ~np.isnan(values) & (shared.rows["patient"] != NO_PATIENT)
        is_unmapped = variables == NOT_PLAIN
        taken = np.flatnonzero((is_fact | is_unmapped) & has_good_times & (shared.rows["known"] <= cutoff))

        rows = shared.rows.take(taken)
        stages = np.array([meaning.stage if meaning else 0 for meaning in interpretations], np.int64)
        rows["stage"] = stages[self._kind_numbers[taken]]
        rows["variable"] = variables[taken]
        rows["value"] = values[taken]
        tombstones = self._make_tombstones(rows, taken)
        return PlainReading(ResourceBatch(rows, shared.patient_ids, variable_names, tombstones), self.places[taken])

    def _read_patients_and_times(self, rules: ObservationFastPath, now: int) -> tuple[ResourceBatch, Mask]:
        """Return a row for each Observation with all but its variable, value and stage, and which have good times."""
        rows = make_blank_rows(len(self.places))
        rows["digest"] = self._digests
        patient_ids, patients = _number_patients(rules, self._subjects)
        rows["patient"] = patients[self._subject_numbers]

        times = np.array([_read_times(rules, *texts) for texts in self._times], np.int64).reshape(-1, 4)
        earliest_effective, rows["effective"], rows["known"], rows["issued"] = times[self._time_numbers].T
        versions = np.array([_read_meta(rules.timestamps, meta) for meta in self._metas], np.int64).reshape(-1, 2)
        rows["updated"], rows["number"] = versions[self._meta_numbers].T
        latest = np.maximum.reduce([rows["known"], rows["issued"], rows["updated"]])
        return ResourceBatch(rows, patient_ids), rules.timestamps.are_credible(latest, now, earliest_effective)

    def _convert_values(self, interpretations: Sequence[Interpretation | None], is_mapped: Mask) -> Floats:
        """Return each value in the model's unit, or NaN if it is unmapped, missing or refused."""
        converters = [meaning.to_model_unit if meaning else float for meaning in interpretations]
        values = np.full(len(is_mapped), nan)
        values[is_mapped] = _convert_each(
            map(converters.__getitem__, self._kind_numbers[is_mapped].tolist()), self._values[is_mapped].tolist()
        )
        return values

    def _make_tombstones(self, rows: ResourceRows, taken: Ints) -> list[Resource]:
        """Return a tombstone for each row that is `NOT_PLAIN`, and clear that row. `taken` says whose each row is."""
        positions = np.flatnonzero(rows["variable"] == NOT_PLAIN)
        if not len(positions):
            return []
        unmapped = rows.take(positions)
        versions = map(
            ResourceVersion,
            *(_list_given(unmapped[field]) for field in ("updated", "issued", "number")),
            unmapped["stage"].tolist(),
        )
        blank = make_blank_rows(len(positions))
        blank["digest"] = unmapped["digest"]
        blank["patient"] = NO_PATIENT
        blank["variable"] = NOT_PLAIN
        blank["known"] = ALWAYS
        rows.put(positions, blank)
        return list(map(Resource, map(self._keys.__getitem__, taken[positions].tolist()), versions))


def _number_distinct(items: Sequence[_Item]) -> tuple[list[_Item], Ints]:
    """Return the distinct items in the order in which they first come, and the index of each item among those."""
    first_indexes: dict[_Item, int] = {}
    first_of_each = np.fromiter(map(first_indexes.setdefault, items, count()), np.int64, len(items))
    is_first = first_of_each == np.arange(len(items))
    return list(first_indexes), (is_first.cumsum() - 1)[first_of_each]


def _number_variables(interpretations: Iterable[Interpretation | None]) -> tuple[list[str], Ints]:
    """Return the variables' names, and for each kind an index into them, `NOT_PLAIN` if unmapped, or `_DECLINED`."""
    numbers: dict[str, int] = {}
    variables = []
    for meaning in interpretations:
        if meaning and meaning.variable_name:
            variables.append(numbers.setdefault(meaning.variable_name, len(numbers)))
        else:
            variables.append(NOT_PLAIN if meaning else _DECLINED)
    return list(numbers), np.array(variables, np.int64)


def _number_patients(rules: ObservationFastPath, subjects: Iterable[Reference | None]) -> tuple[list[str], Ints]:
    """Return the patients' ids, and for each subject an index into them or `NO_PATIENT`."""
    numbers: dict[str, int] = {}
    patients = [
        numbers.setdefault(patient_id, len(numbers)) if patient_id else NO_PATIENT
        for patient_id in map(rules.find_patient_id, subjects)
    ]
    return list(numbers), np.array(patients, np.int64)


def _read_times(rules: ObservationFastPath, effective_text: str, issued_text: str | None) -> tuple[int, int, int, int]:
    """Return the earliest that the effective time can mean, and then the row's `effective`, `known` and `issued`."""
    try:
        effective, known, issued = rules.read_times(effective_text, issued_text)
        earliest_effective = rules.timestamps.earliest_instant(effective_text) or ALWAYS
    except WardcastError:
        return ALWAYS, ALWAYS, _UNREADABLE, NOT_GIVEN
    return earliest_effective, effective, known, NOT_GIVEN if issued is None else issued


def _read_meta(timestamps: TimestampParser, meta: Meta | None) -> tuple[int, int]:
    """Return the row's `updated` and `number`."""
    try:
        updated = read_update_time(timestamps, meta)
    except WardcastError:
        updated = _UNREADABLE
    number = parse_version_number(meta.version_id) if meta else None
    return NOT_GIVEN if updated is None else updated, NOT_GIVEN if number is None else number


def _convert_each(converters: Iterable[Callable[[float], float]], values: Iterable[float]) -> list[float]:
    """Return each value as its converter gives it, or NaN if that refuses it."""
    converted = []
    for convert, value in zip(converters, values, strict=True):
        try:
            converted.append(convert(value))
        except WardcastError:
            converted.append(nan)
    return converted


def _list_given(column: Ints) -> list[int | None]:
    return [None if value == NOT_GIVEN else value for value in column.tolist()]
