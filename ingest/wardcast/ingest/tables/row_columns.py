"""Reads many of a long or mapped table's rows at once, if each holds one bare number. See `column_reading`.

A row's *kind* is the row itself, encoded, with a stand-in for its patient, its times and its value. `RowReader` says
what a kind means by reading that as it would any row, so no rule about codes, labels or units is repeated here.

Times are ms since the epoch.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import nan
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Floats, Ints
from wardcast.errors import WardcastError
from wardcast.ingest.column_reading import (
    UNREADABLE_TIME,
    InterpretedKinds,
    PlainReading,
    mark_not_given,
    number_names,
)
from wardcast.ingest.mapping.values import split_quantity
from wardcast.ingest.tables.entries import make_key_from_content
from wardcast.ingest.tables.formats.long import UNBOUND_ROW
from wardcast.ingest.tables.parsing.cells import is_placeholder_zero, is_yes_or_no, normalise_number
from wardcast.ingest.tables.parsing.dates import join_date_and_time
from wardcast.ingest.tables.row_reader import RowReader, find_roles
from wardcast.ingest.tables.rows import TableRow, encode_row
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import (
    NO_PATIENT,
    NOT_GIVEN,
    ResourceBatch,
    ResourceRows,
    digest_resource_keys,
    make_blank_rows,
)
from wardcast.records.times import ALWAYS, NEVER

_STAND_IN = "2.5"
"""What a kind has in each cell that differs from row to row."""
_PATIENT_ROLES = ("mrn", "patient", "id")
_VARYING_ROLES = (*_PATIENT_ROLES, "date", "time", "known", "number", "value")
_DECIMAL_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?", re.ASCII)

_Cell = str | None
"""A cell's text. An empty cell is None, or has no text."""


class _Plan(NamedTuple):
    """Where a row with some headings has the cells that differ from row to row."""

    headings: tuple[str, ...]  # one for each of the `_VARYING_ROLES`, which is "" if no column has it
    stand_ins: dict[str, str]  # by heading


class RowCollector:
    """Gathers rows of one site's files for `RowColumns`. It numbers the distinct kinds, patients, times and values."""

    def __init__(self) -> None:
        self.places: list[int] = []
        self.kinds: dict[bytes, int] = {}
        self.patients: dict[tuple[_Cell, _Cell, _Cell], int] = {}  # the cells that have the `_PATIENT_ROLES`
        self.times: dict[tuple[_Cell, _Cell, _Cell, str | None, bool], int] = {}  # as `_read_times` takes them
        self.values: dict[tuple[_Cell, _Cell, str | None], int] = {}  # as `_read_number` takes them
        self.numbers: list[int] = []  # for each row in turn, its number in each of those four

    def add_if_simple(self, row: TableRow, place: int) -> bool:
        """Add a row if it may be a lone measurement with no id or status, and return whether it was added."""
        is_mapped = row.layout == "mapped"
        if not (len(row.entries) == 1 if is_mapped else row.layout == "long") or row.has_status or row.short:
            return False
        plan = _plan_row(tuple(row.row), row.layout)
        if plan is None:
            return False
        record_number, patient_cell, row_id, date, time, known, number, text = map(row.row.get, plan.headings)
        entries = row.entries
        if is_mapped:
            [entry] = entries
            if entry.kind not in (None, "measurement") or entry.id or entry.status:
                return False
            date, time, known, number, text = None, entry.time, entry.known, entry.number, entry.value
            entries = [replace(entry, time="", known="", number="", value=_STAND_IN, visit="")]
        kind = encode_row(replace(row, row=row.row | plan.stand_ins, entries=entries))
        self.places.append(place)
        self.numbers += (
            self.kinds.setdefault(kind, len(self.kinds)),
            self.patients.setdefault((record_number, patient_cell, row_id if row.by_id else None), len(self.patients)),
            self.times.setdefault((date, time, known, row.dates, row.is_utc), len(self.times)),
            self.values.setdefault((number, text, row.decimal), len(self.values)),
        )
        return True


@lru_cache(maxsize=1024)
def _plan_row(headings: tuple[str, ...], layout: str) -> _Plan | None:
    """Return the plan for rows with these headings, or None if they have a result's id."""
    roles = find_roles(headings, layout)
    if "result_id" in roles or "" in headings:
        return None
    varying = tuple(headings[roles.index(role)] if role in roles else "" for role in _VARYING_ROLES)
    return _Plan(varying, dict.fromkeys(filter(None, varying), _STAND_IN))


class RowColumns:
    """Some simple rows of one site's files."""

    def __init__(self, collected: RowCollector) -> None:
        self._places = np.array(collected.places, np.int64)
        self._kinds = list(collected.kinds)
        self._patients = list(collected.patients)
        self._times = list(collected.times)
        numbers = np.array(collected.numbers, np.int64).reshape(-1, 4).T
        self._kind_numbers, self._patient_numbers, self._time_numbers, value_numbers = numbers
        values = collected.values
        self._values = np.array([_read_number(*cells) for cells in values], np.float64)[value_numbers]
        self._is_like_stand_in = np.array([_is_like_stand_in(*cells[:2]) for cells in values], np.bool_)[value_numbers]
        self._shared_rows: dict[bool, _SharedRows] = {}

    def read(self, reader: RowReader, cutoff: int = NEVER) -> PlainReading:
        """Return the resources of those that give one fact that is known by `cutoff`, and which others are ignored."""
        if reader.accepts_dates not in self._shared_rows:  # all else that bears on them is the site's
            self._shared_rows[reader.accepts_dates] = self._read_patients_and_times(reader)
        shared = self._shared_rows[reader.accepts_dates]

        kinds = InterpretedKinds(list(map(reader.interpret_kind, self._kinds)), self._kind_numbers, self._values)
        has_patient = shared.rows["patient"] != NO_PATIENT
        taken = np.flatnonzero(has_patient & ~np.isnan(kinds.values) & (shared.rows["known"] <= cutoff))
        shared.update_digests(taken, kinds)
        batch = ResourceBatch(kinds.complete_rows(shared.rows, taken), shared.patient_ids, kinds.variable_names)
        is_ignored = has_patient & kinds.is_unmapped & self._is_like_stand_in
        return PlainReading(batch, self._places[taken], self._places[is_ignored], UNBOUND_ROW)

    def _read_patients_and_times(self, reader: RowReader) -> "_SharedRows":
        rows = make_blank_rows(len(self._places))
        patient_ids, patients = number_names(_find_patient_id(reader, cells) for cells in self._patients)
        rows["patient"] = patients[self._patient_numbers]
        times = np.array([_read_times(reader, *cells) for cells in self._times], np.int64).reshape(-1, 3)
        rows["effective"], rows["known"], rows["issued"] = times[self._time_numbers].T
        return _SharedRows(rows, patient_ids)


class _SharedRows:
    """The rows that models with the same rules for times share.

    A table's row is keyed by its fact, on which models nearly always agree. So the rows keep the digest that the last
    model gave each, and the next works out only those that differ.
    """

    def __init__(self, rows: ResourceRows, patient_ids: Sequence[str]) -> None:
        self.rows = rows
        self.patient_ids = patient_ids
        self._digested_names = np.full(len(rows), "", np.object_)
        self._digested_values: Floats = np.full(len(rows), nan)

    def update_digests(self, taken: Ints, kinds: InterpretedKinds) -> None:
        """Give the rows that are `taken` the digests of their keys under one model."""
        names = np.array(kinds.variable_names, np.object_)[kinds.variables[taken]]
        values = kinds.values[taken]
        is_new = names != self._digested_names[taken]
        is_new |= values.view(np.int64) != self._digested_values[taken].view(np.int64)  # so that 0 is not -0
        changed = taken[is_new]
        self._digested_names[changed] = names[is_new]
        self._digested_values[changed] = values[is_new]

        times = self.rows["effective"][changed].tolist(), self.rows["known"][changed].tolist()
        facts = map(Fact, names[is_new].tolist(), values[is_new].tolist(), *times)
        self.rows["digest"][changed] = digest_resource_keys(
            make_key_from_content("Observation", self.patient_ids[patient], [fact]).encode()
            for patient, fact in zip(self.rows["patient"][changed].tolist(), facts, strict=True)
        )


def _find_patient_id(reader: RowReader, cells: Sequence[str | None]) -> str | None:
    row = TableRow({role: cell for role, cell in zip(_PATIENT_ROLES, cells, strict=True) if cell}, by_id=True)
    try:
        return reader.find_patient_id(row, row.row)
    except WardcastError:
        return None


def _read_times(
    reader: RowReader, date: str | None, time: str | None, known: str | None, date_order: str | None, is_utc: bool
) -> tuple[int, int, int]:
    """Return a row's `effective`, `known` and `issued`."""
    try:
        time = join_date_and_time(date, time)
        effective, known_time, issued = reader.read_result_times(time, known, date_order, is_utc=is_utc)
    except WardcastError:
        return ALWAYS, UNREADABLE_TIME, NOT_GIVEN
    return effective, known_time, mark_not_given(issued)


@lru_cache(maxsize=16_384)
def _read_number(number: str | None, text: str | None, decimal_mark: str | None) -> float:
    """Return the value in a row's numeric cell or else in its cell of text, or NaN if that is no bare number."""
    if is_placeholder_zero(number, text):
        return nan
    try:
        value, unit = split_quantity(normalise_number(number or text or "", decimal_mark)) or (nan, "")
    except WardcastError:
        return nan
    return nan if unit else value


def _is_like_stand_in(number: str | None, text: str | None) -> bool:
    """Return whether a row's value is as plainly a measurement as its kind's, so that it cannot make its code match."""
    cell = number or text or ""
    return bool(_DECIMAL_NUMBER.fullmatch(cell) and split_quantity(cell)) and not is_yes_or_no(cell)
