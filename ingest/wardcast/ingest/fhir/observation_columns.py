"""Reads many simple Observations at once, into the rows of a `ResourceBatch`. See `column_reading`.

An Observation's *kind* is its code, category, status and unit. Kinds, subjects and times are looked up by the rules of
`ObservationFastPath`, and anything unusual or wrong is left to the full reader.

Times are ms since the epoch, and `now` is NEVER for a file.
"""

from collections.abc import Callable, Sequence

import numpy as np

from wardcast.arrays import Mask
from wardcast.errors import WardcastError
from wardcast.ingest.column_reading import (
    UNREADABLE_TIME,
    InterpretedKinds,
    PlainReading,
    mark_not_given,
    number_distinct,
    number_names,
)
from wardcast.ingest.fhir.content import unmapped_code_reason
from wardcast.ingest.fhir.elements import Meta, Observation, Quantity
from wardcast.ingest.fhir.resource_types.observation_fast_path import Interpretation, ObservationFastPath
from wardcast.ingest.fhir.versions import parse_version_number, read_update_time
from wardcast.ingest.mapping.timestamps import TimestampParser
from wardcast.records.events import UnmappedCode
from wardcast.records.resource_batch import (
    NO_PATIENT,
    NOT_GIVEN,
    ResourceBatch,
    digest_resource_keys,
    make_blank_rows,
    turn_into_tombstones,
)
from wardcast.records.times import ALWAYS, NEVER

CodeFilter = Callable[[UnmappedCode], bool]
"""Says whether the events that have some unmapped code need only be counted."""

_NO_QUANTITY = Quantity()
_UNMAPPED_REASON = unmapped_code_reason("Observation")


class ObservationColumns:
    """Some Observations of one site, for each of which `has_simple_shape` holds."""

    def __init__(self, observations: Sequence[Observation], places: Sequence[int]) -> None:
        self.places = np.array(places, np.int64)
        self._digests = digest_resource_keys([f"Observation/{observation.id}".encode() for observation in observations])
        quantities = [observation.value_quantity or _NO_QUANTITY for observation in observations]
        self._values = np.array([quantity.value for quantity in quantities], np.float64)  # NaN for None
        self._kinds, self._kind_numbers = number_distinct(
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
        self._subjects, self._subject_numbers = number_distinct([observation.subject for observation in observations])
        self._times, self._time_numbers = number_distinct(
            [(observation.effective_date_time, observation.issued) for observation in observations]
        )
        self._metas, self._meta_numbers = number_distinct([observation.meta for observation in observations])
        self._shared_rows: dict[tuple[bool, int], tuple[ResourceBatch, Mask]] = {}

    def read(
        self, rules: ObservationFastPath, now: int, cutoff: int = NEVER, is_only_counted: CodeFilter | None = None
    ) -> PlainReading:
        """Return the resources of those that give one fact or have an unmapped code, and that are known by `cutoff`.

        `now` may be any time by which none had yet been received, such as when the first was. If the model has a
        survey, an unmapped code is left to the full reader unless `is_only_counted` says otherwise.
        """
        key = rules.timestamps.accepts_dates, now  # all else that bears on them is the site's
        if key not in self._shared_rows:
            self._shared_rows[key] = self._read_patients_and_times(rules, now)
        shared, has_good_times = self._shared_rows[key]

        meanings = [_decline_if_surveyed(rules.interpret(*kind), is_only_counted) for kind in self._kinds]
        kinds = InterpretedKinds(meanings, self._kind_numbers, self._values)
        is_fact = ~np.isnan(kinds.values) & (shared.rows["patient"] != NO_PATIENT)
        taken = np.flatnonzero((is_fact | kinds.is_unmapped) & has_good_times & (shared.rows["known"] <= cutoff))
        rows = kinds.complete_rows(shared.rows, taken)
        is_ignored = kinds.is_unmapped[taken]
        turn_into_tombstones(rows, is_ignored)

        if rules.survey:
            ignored_counts = np.bincount(self._kind_numbers[taken[is_ignored]], minlength=len(meanings)).tolist()
            for meaning, count in zip(meanings, ignored_counts, strict=True):
                if count and meaning and meaning.unmapped_code:
                    rules.survey.unmapped_codes[meaning.unmapped_code] += count
        places = self.places[taken]
        batch = ResourceBatch(rows, shared.patient_ids, kinds.variable_names)
        return PlainReading(batch, places, places[is_ignored], _UNMAPPED_REASON)

    def _read_patients_and_times(self, rules: ObservationFastPath, now: int) -> tuple[ResourceBatch, Mask]:
        """Return a row for each Observation with all but its variable, value and stage, and which have good times."""
        rows = make_blank_rows(len(self.places))
        rows["digest"] = self._digests
        patient_ids, patients = number_names(map(rules.find_patient_id, self._subjects))
        rows["patient"] = patients[self._subject_numbers]

        times = np.array([_read_times(rules, *texts) for texts in self._times], np.int64).reshape(-1, 4)
        earliest_effective, rows["effective"], rows["known"], rows["issued"] = times[self._time_numbers].T
        versions = np.array([_read_meta(rules.timestamps, meta) for meta in self._metas], np.int64).reshape(-1, 2)
        rows["updated"], rows["number"] = versions[self._meta_numbers].T
        latest = np.maximum.reduce([rows["known"], rows["issued"], rows["updated"]])
        return ResourceBatch(rows, patient_ids), rules.timestamps.are_credible(latest, now, earliest_effective)


def _decline_if_surveyed(meaning: Interpretation | None, is_only_counted: CodeFilter | None) -> Interpretation | None:
    code = meaning.unmapped_code if meaning else None
    return meaning if code is None or (is_only_counted and is_only_counted(code)) else None


def _read_times(
    rules: ObservationFastPath, effective_text: str | None, issued_text: str | None
) -> tuple[int, int, int, int]:
    """Return the earliest that the effective time can mean, and then the row's `effective`, `known` and `issued`."""
    try:
        effective, known, issued = rules.read_times(effective_text, issued_text)
        earliest_effective = rules.timestamps.earliest_instant(effective_text) or ALWAYS
    except WardcastError:
        return ALWAYS, ALWAYS, UNREADABLE_TIME, NOT_GIVEN
    return earliest_effective, effective, known, mark_not_given(issued)


def _read_meta(timestamps: TimestampParser, meta: Meta | None) -> tuple[int, int]:
    """Return the row's `updated` and `number`."""
    try:
        updated = read_update_time(timestamps, meta)
    except WardcastError:
        updated = UNREADABLE_TIME
    return mark_not_given(updated), mark_not_given(parse_version_number(meta.version_id) if meta else None)
