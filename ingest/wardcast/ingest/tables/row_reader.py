"""Reads the event that holds one row of a table, and returns its resources, or why it was ignored or refused.

Such an event is parsed once, and each model's `RowReader` reads the result. The module for the row's layout, in
`formats`, turns it into entries (one for each thing that the row says), and `entries` turns each into a resource.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import ResourceContent, count_unmapped_code
from wardcast.ingest.fhir.elements import DECODE_ERRORS, CodeableConcept
from wardcast.ingest.fhir.resource_types.observation_fast_path import Interpretation
from wardcast.ingest.items import EventItem, IgnoredItem, build_composite_item
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.ingest.shared_results import MeasurementRules, SharedResults
from wardcast.ingest.tables.bindings import ColumnBinder, ColumnBinding
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.entries import EntryResult, RowEntry, RowEntryReader
from wardcast.ingest.tables.formats import omop
from wardcast.ingest.tables.formats.long import UNBOUND_ROW, read_long_row
from wardcast.ingest.tables.formats.mapped import read_mapped_row
from wardcast.ingest.tables.formats.wide import STATUS_ROLES, WIDE_ROLES, read_wide_row
from wardcast.ingest.tables.parsing.cells import normalise_id
from wardcast.ingest.tables.parsing.dates import join_date_and_time
from wardcast.ingest.tables.parsing.headings import column_role, long_column_role, plain_name
from wardcast.ingest.tables.rows import TableRow, decode_row
from wardcast.records.events import Refusal
from wardcast.records.resources import Resource, ResourceStatus


class ParsedRow(Struct, gc=False):
    """A decoded row, and what the first model to read it found out for the others."""

    row: TableRow
    where: str  # its origin, for a refusal to show
    # Its cells by their columns' roles, and its patient. Never kept for a wide row, which each model rewrites first.
    cells_and_patient: tuple[dict[str, str], str] | None = None


def parse_row(event: bytes, where: str) -> ParsedRow | Refusal:
    """Decode an event that holds a `TableRow`, or refuse it."""
    try:
        row = decode_row(event)
    except DECODE_ERRORS as error:
        return Refusal(where, f"This is not a table's row: {error}.")
    if row.layout == "omop" and "person_id" not in row.row:  # earlier releases kept the headings' case
        row.row = {heading.casefold(): cell for heading, cell in row.row.items()}
    return ParsedRow(row, where)


class RowReader:
    """Reads rows of any layout for one model and site. No row affects how another is read."""

    def __init__(self, mapping: FeedMapping, utc_mapping: FeedMapping) -> None:
        """`utc_mapping` is for OMOP, CLIF and MEDS. It takes a time with no zone as UTC, unless the site has a zone."""
        self._mapping = mapping
        self._entry_reader = RowEntryReader(mapping)
        self._utc_entry_reader = RowEntryReader(utc_mapping)
        self._rules = MeasurementRules(mapping)
        self._translator = CohortTranslator(mapping.spec)
        self._find_binding = lru_cache(maxsize=4096)(ColumnBinder(mapping).find_binding)
        self.interpret_kind = lru_cache(maxsize=16_384)(self._interpret_kind)
        self.accepts_dates = mapping.timestamps.accepts_dates

    def read(self, parsed: ParsedRow, now: int, shared: SharedResults | None) -> EventItem:
        """Return the resources in a row, with the reasons for any part that is ignored or refused.

        One bad cell does not lose the rest of its row. A time far ahead of `now` (ms since the epoch) is refused.
        `shared` holds what any other models have made of the row.
        """
        row = parsed.row
        where = parsed.where
        entry_reader = self._utc_entry_reader if row.layout == "omop" or row.is_utc else self._entry_reader
        try:
            if row.layout == "omop" and row.name not in omop.CDM_TABLES:
                return IgnoredItem("an OMOP table that is not read")
            if row.layout == "wide":
                translated = self._translator.translate_row(row)
                if isinstance(translated, IgnoredItem):
                    return translated
                row = translated
            if not row.row:
                return IgnoredItem("a row with no values")
            cells_by_role, patient_id = parsed.cells_and_patient or self._find_cells_and_patient(row)
            if row.layout != "wide":
                parsed.cells_and_patient = cells_by_role, patient_id
            if self._mapping.survey:
                self._mapping.survey.note_patient(patient_id)
            entries = list(self._extract_entries(entry_reader, row, cells_by_role, patient_id))
        except WardcastError as error:
            return Refusal(where, f"This row {error}")

        resources: list[Resource] = []
        refusal_reasons: list[str] = []
        ignored_reasons: list[str | None] = []  # None for an entry that was used
        unread_reason = None
        for entry in entries:
            if isinstance(entry, IgnoredItem):
                ignored_reasons.append(entry.reason)
                continue
            if isinstance(entry, WardcastError):
                refusal_reasons.append(f"This row {entry}")
                continue
            try:
                if isinstance(entry, Resource):
                    resource: Resource | None = entry
                    content = ResourceContent(ResourceStatus.FINAL, None)
                elif shared is None:
                    resource, content = entry_reader.read(row, patient_id, entry)
                else:
                    resource, content = self._read_or_share(entry_reader, parsed, row, patient_id, entry, shared)
                if resource:
                    _, last_known = resource.known_time_range()
                    entry_reader.mapping.timestamps.check_not_in_future((last_known,), now)
                    resources.append(resource)
                ignored_reasons.append(content.ignored_reason)
                unread_reason = unread_reason or content.unread_reason
                for reason in content.refusal_reasons:
                    refusal_reasons.append(f"This row {reason}")
            except WardcastError as error:
                refusal_reasons.append(f"This row {error}")

        ignored_reason = unread_reason
        if all(ignored_reasons):  # the row counts as ignored only if none of its entries was used
            ignored_reason = ignored_reasons[0] if ignored_reasons else UNBOUND_ROW
        distinct_refusals = list(dict.fromkeys(refusal_reasons))
        return build_composite_item(where, resources, distinct_refusals, ignored_reason)

    def read_result_times(
        self, time: str | None, known: str | None, date_order: str | None, *, is_utc: bool
    ) -> tuple[int, int, int | None]:
        """Return when a measurement was effective, became known and was issued, from its cells. Raise if unsure."""
        entry_reader = self._utc_entry_reader if is_utc else self._entry_reader
        return entry_reader.fast_path.read_times(
            entry_reader.to_iso_time_in_order(date_order, time), entry_reader.to_iso_time_in_order(date_order, known)
        )

    def _interpret_kind(self, kind: bytes) -> Interpretation | None:
        """Return how to read the bare number in any row of a kind (see `row_columns`), or None if there is more."""
        if self._mapping.survey:  # it must count each row's code, and would count this one too
            return None
        row = decode_row(kind)
        try:
            [entry] = self._extract_entries(self._entry_reader, row, _index_cells_by_role(row), "")
        except WardcastError:
            return None
        if entry == IgnoredItem(UNBOUND_ROW):
            return Interpretation(None, float, ResourceStatus.FINAL)
        if not isinstance(entry, RowEntry) or entry.kind != "Observation" or entry.unit is None:
            return None
        if entry.status or entry.resource_id or entry.is_revisable:
            return None
        meaning = self._entry_reader.fast_path.interpret(entry.code, (), None, None, None, entry.unit, None)
        return meaning if meaning and meaning.variable_name else None

    def _read_or_share(
        self,
        entry_reader: RowEntryReader,
        parsed: ParsedRow,
        row: TableRow,
        patient_id: str,
        entry: RowEntry,
        shared: SharedResults,
    ) -> tuple[Resource | None, ResourceContent]:
        """Read an entry, unless it is a measurement that another model has read by the same rules."""
        rules = self._rules.describe(entry.code, ()) if entry.kind == "Observation" else None
        key = id(parsed), patient_id, entry, rules
        result: tuple[Resource | None, ResourceContent] | None = shared.get(key)
        if result is None:
            result = _, content = entry_reader.read(row, patient_id, entry)
            # A withdrawn row has no facts, but is still read for its key, which may count its unit in the survey.
            if rules is not None and content.facts and not content.refusal_reasons:
                shared[key] = result
        return result

    def find_patient(self, row: TableRow) -> str:
        """Return the id of the patient of a row that is in the model's own names. Raise if it has no valid one."""
        return self.find_patient_id(row, _index_cells_by_role(row))

    def _find_cells_and_patient(self, row: TableRow) -> tuple[dict[str, str], str]:
        cells_by_role = _index_cells_by_role(row)
        return cells_by_role, self.find_patient_id(row, cells_by_role)

    def find_patient_id(self, row: TableRow, cells_by_role: Mapping[str, str]) -> str:
        """Return the row's patient: by record number, else by the column of patients, else by the id made up for it."""
        if record_number := cells_by_role.get("mrn"):
            return self._mapping.patient_ids.from_record_number(normalise_id(record_number))
        if "patient" not in cells_by_role and row.layout == "wide" and row.name:
            patient_id = row.name
        else:
            cell = cells_by_role.get("patient") or (cells_by_role.get("id", "") if row.by_id else "")
            patient_id = normalise_id(cell)
        if not is_valid_id(patient_id) or patient_id.casefold() in ("unknown", "none"):
            raise WardcastError("has no patient, or one whose id is over 256 characters or holds / or ?.")
        return patient_id

    def _extract_entries(
        self, entry_reader: RowEntryReader, row: TableRow, cells_by_role: Mapping[str, str], patient_id: str
    ) -> Iterable[EntryResult | Resource]:
        if row.layout == "mapped":
            return read_mapped_row(entry_reader, row, patient_id, self._find_binding)
        if row.layout == "omop":
            return omop.read_omop_row(row.name, row.row, row.contested)
        if row.layout == "wide":
            return read_wide_row(entry_reader, row, cells_by_role, self._bind_wide_column)
        return [read_long_row(self._mapping, row, cells_by_role, self._find_binding)]

    def _bind_wide_column(self, heading: str) -> ColumnBinding | None:
        """Return the variable that a wide table's heading names. A column with no use is counted, for `check`."""
        binding = self._find_binding(heading, None, None)
        if not (binding or column_role(heading) in WIDE_ROLES or long_column_role(heading) in STATUS_ROLES):
            count_unmapped_code(self._mapping.survey, "column", CodeableConcept(text=heading))
        return binding


def _index_cells_by_role(row: TableRow) -> dict[str, str]:
    """Return a row's cells by their columns' roles, such as "patient" or "value". A date is joined into "time"."""
    if row.layout == "omop":
        return {"patient": row.row.get("person_id", "")}
    cells_by_role: dict[str, str] = {}
    for role, cell in zip(find_roles(tuple(row.row), row.layout), row.row.values(), strict=True):
        if role:
            cells_by_role.setdefault(role, cell)
    if "date" in cells_by_role:
        cells_by_role["time"] = join_date_and_time(cells_by_role["date"], cells_by_role.get("time")) or ""
    return cells_by_role


@lru_cache(maxsize=1024)
def find_roles(headings: tuple[str, ...], layout: str) -> list[str | None]:
    """Return each heading's role. A medical record number gets the role "mrn", since it is not the patient's id."""
    find_role = long_column_role if layout == "long" else column_role
    return ["mrn" if plain_name(heading) == "mrn" else find_role(heading) for heading in headings]
