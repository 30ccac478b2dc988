"""Reads many simple Observations at once, into the rows of a `ResourceBatch`. See `column_reading`.

`observation_collector` gathers them. Their kinds, subjects and times are looked up by the rules of
`ObservationFastPath`, and anything unusual or wrong is left to the full reader.

Times are ms since the epoch, and `now` is NEVER for a file.
"""

from collections.abc import Callable
from functools import lru_cache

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
from wardcast.ingest.fhir.elements import DECODE_ERRORS, Meta
from wardcast.ingest.fhir.observation_collector import (
    Kind,
    ObservationCollector,
    Occasion,
    decode_kind,
    decode_occasion,
)
from wardcast.ingest.fhir.resource_types.observation_fast_path import Interpretation, ObservationFastPath, is_usable_id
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

_NO_TIMES = (ALWAYS, ALWAYS, UNREADABLE_TIME, NOT_GIVEN)
_UNMAPPED_REASON = unmapped_code_reason("Observation")


class ObservationColumns:
    """Some simple Observations, ready for any number of models to read."""

    def __init__(self, collected: ObservationCollector) -> None:
        places, ids, values, kind_numbers, occasion_numbers = (collected.fields[start::5] for start in range(5))
        self.places = np.array(places, np.int64)
        self._has_usable_id = np.fromiter(map(is_usable_id, ids), np.bool_, len(ids))
        self._digests = digest_resource_keys([f"Observation/{resource_id}".encode() for resource_id in ids])
        self._values = np.array(values, np.float64)  # NaN for None
        self._kinds = list(map(_decode_kind, collected.kinds))
        self._kind_numbers = np.array(kind_numbers, np.int64)
        self._occasions = list(map(_decode_occasion, collected.occasions))
        self._occasion_numbers = np.array(occasion_numbers, np.int64)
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
        shared, is_sound = self._shared_rows[key]

        meanings = [
            _decline_if_surveyed(rules.interpret(*kind) if kind else None, is_only_counted) for kind in self._kinds
        ]
        kinds = InterpretedKinds(meanings, self._kind_numbers, self._values)
        is_fact = ~np.isnan(kinds.values) & (shared.rows["patient"] != NO_PATIENT)
        taken = np.flatnonzero((is_fact | kinds.is_unmapped) & is_sound & (shared.rows["known"] <= cutoff))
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
        """Return the rows, with all but their variables, values and stages, and which have a good id and times."""
        rows = make_blank_rows(len(self._occasions))
        patient_ids, rows["patient"] = number_names(
            rules.find_patient_id(subject) for subject, _, _, _ in self._occasions
        )
        texts, text_numbers = number_distinct([(effective, issued) for _, effective, issued, _ in self._occasions])
        times = np.array([_read_times(rules, *pair) for pair in texts], np.int64).reshape(-1, 4)
        earliest_effective, rows["effective"], rows["known"], rows["issued"] = times[text_numbers].T
        metas, meta_numbers = number_distinct([meta for _, _, _, meta in self._occasions])
        versions = np.array([_read_meta(rules.timestamps, meta) for meta in metas], np.int64).reshape(-1, 2)
        rows["updated"], rows["number"] = versions[meta_numbers].T
        latest = np.maximum.reduce([rows["known"], rows["issued"], rows["updated"]])
        has_good_times = rules.timestamps.is_credible(latest, now, earliest_effective)

        rows = rows.take(self._occasion_numbers)
        rows["digest"] = self._digests
        return ResourceBatch(rows, patient_ids), has_good_times[self._occasion_numbers] & self._has_usable_id


@lru_cache(maxsize=4096)
def _decode_kind(text: bytes) -> Kind | None:
    try:
        kind: Kind = decode_kind(text)
    except DECODE_ERRORS:
        return None
    return kind


def _decode_occasion(text: bytes) -> Occasion:
    """Return an occasion, which has no time if it is not valid."""
    try:
        occasion: Occasion = decode_occasion(text)
    except DECODE_ERRORS:
        return None, "", None, None
    return occasion


def _decline_if_surveyed(meaning: Interpretation | None, is_only_counted: CodeFilter | None) -> Interpretation | None:
    code = meaning.unmapped_code if meaning else None
    return meaning if code is None or (is_only_counted and is_only_counted(code)) else None


def _read_times(rules: ObservationFastPath, effective_text: str, issued_text: str | None) -> tuple[int, int, int, int]:
    """Return the earliest that the effective time can mean, and then the row's `effective`, `known` and `issued`."""
    if not effective_text:  # another element may give it
        return _NO_TIMES
    try:
        effective, known, issued = rules.read_times(effective_text, issued_text)
        earliest_effective = rules.timestamps.earliest_instant(effective_text) or ALWAYS
    except WardcastError:
        return _NO_TIMES
    return earliest_effective, effective, known, mark_not_given(issued)


def _read_meta(timestamps: TimestampParser, meta: Meta | None) -> tuple[int, int]:
    """Return the row's `updated` and `number`."""
    try:
        updated = read_update_time(timestamps, meta)
    except WardcastError:
        updated = UNREADABLE_TIME
    return mark_not_given(updated), mark_not_given(parse_version_number(meta.version_id) if meta else None)
