"""One row of a table to what is read and refused in it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import count_unmapped_code
from wardcast.ingest.fhir.elements import DECODE_ERRORS, CodeableConcept, Coding
from wardcast.ingest.items import EventItem, IgnoredItem, build_composite_item
from wardcast.ingest.mapping.codes import ANY_SYSTEM, VARIABLE_NAME_SYSTEM, is_standard_code
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.entries import RowEntry, RowEntryReader
from wardcast.ingest.tables.formats import omop
from wardcast.ingest.tables.formats.long import UNBOUND_ROW, read_long_row
from wardcast.ingest.tables.formats.wide import STATUS_ROLES, WIDE_ROLES, ColumnBinding, read_wide_row
from wardcast.ingest.tables.parsing.cells import normalise_id
from wardcast.ingest.tables.parsing.dates import join_date_and_time
from wardcast.ingest.tables.parsing.headings import column_role, long_column_role, parse_heading
from wardcast.ingest.tables.rows import TableRow, decode_row
from wardcast.records.events import Refusal
from wardcast.records.resources import Resource


class RowReader:
    def __init__(self, terms: FeedMapping, in_utc: FeedMapping) -> None:
        """The CDM has no time zones, so it is read `in_utc` unless the site has one."""
        self._terms, self._entries, self._omop = terms, RowEntryReader(terms), RowEntryReader(in_utc)
        self._cohort = CohortTranslator(terms.spec)
        self._column = lru_cache(maxsize=4096)(self._find_column)

    def read(self, event: bytes, where: str, now: int) -> EventItem:
        try:
            row = decode_row(event)
            if row.layout == "omop" and row.name not in omop.CDM_TABLES:
                return IgnoredItem("an OMOP table that is not read")
            if row.layout == "wide":
                translated = self._cohort.translate_row(row)
                if not isinstance(translated, TableRow):
                    return translated
                row = translated
            elif row.layout == "omop" and "person_id" not in row.row:  # earlier releases kept the headings' case
                row.row = {heading.casefold(): cell for heading, cell in row.row.items()}
            if not row.row:
                return IgnoredItem("a row with no values")
            roles = self._roles(row)
            patient = self._patient(row, roles)
            entries = list(self._said(row, roles))
        except DECODE_ERRORS as error:
            return Refusal(where, f"This is not a table's row: {error}.")
        except WardcastError as error:
            return Refusal(where, f"This row {error}")
        reader = self._omop if row.layout == "omop" else self._entries
        resources: list[Resource] = []
        refused: list[str] = []
        ignored: list[str | None] = []
        for entry in entries:
            if isinstance(entry, IgnoredItem):
                ignored.append(entry.reason)
                continue
            if isinstance(entry, WardcastError):
                refused.append(f"This row {entry}")
                continue
            try:
                resource, content = reader.read(row, patient, entry)
                if resource:
                    reader.mapping.timestamps.check_not_in_future(resource.known_time_range()[1:], now)
                    resources.append(resource)
                ignored.append(content.ignored_reason)
                for reason in content.refusal_reasons:
                    refused.append(f"This row {reason}")
            except WardcastError as error:
                refused.append(f"This row {error}")
        unread = ignored[0] if ignored else UNBOUND_ROW
        return build_composite_item(where, resources, list(dict.fromkeys(refused)), unread if all(ignored) else None)

    def _roles(self, row: TableRow) -> dict[str, str]:
        """Return a row's cells by what their columns mean."""
        if row.layout == "omop":
            return {"patient": row.row.get("person_id", "")}
        roles: dict[str, str] = {}
        for role, cell in zip(_roles_of(tuple(row.row), row.layout), row.row.values(), strict=True):
            if role:
                roles.setdefault(role, cell)
        if "date" in roles:
            roles["time"] = join_date_and_time(roles["date"], roles.get("time")) or ""
        return roles

    def _patient(self, row: TableRow, roles: Mapping[str, str]) -> str:
        if number := roles.get("mrn"):
            return self._terms.patient_ids.from_record_number(normalise_id(number))
        if "patient" not in roles and row.layout == "wide" and row.name:
            name = row.name
        else:
            name = normalise_id(roles.get("patient") or (roles.get("id", "") if row.by_id else ""))
        if not is_valid_id(name) or name.casefold() in ("unknown", "none"):
            raise WardcastError("has no patient, or one whose id is over 256 characters or holds / or ?.")
        return name

    def _said(self, row: TableRow, roles: Mapping[str, str]) -> Iterable[RowEntry | IgnoredItem | WardcastError]:
        """Return each thing that a row says: an entry, why it gives the model nothing, or why it is refused."""
        if row.layout == "omop":
            return omop.read_omop_row(row.name, row.row, row.contested)
        if row.layout == "wide":
            return read_wide_row(self._entries, row, roles, self._wide_column)
        return [read_long_row(self._terms, row, roles, self._column)]

    def _wide_column(self, heading: str) -> ColumnBinding | None:
        column = self._column(heading, None, None)
        if not (column or column_role(heading) in WIDE_ROLES or long_column_role(heading) in STATUS_ROLES):
            count_unmapped_code(self._terms.survey, "column", CodeableConcept(text=heading))
        return column

    def _find_column(self, label: str | None, system: str | None, code: str | None) -> ColumnBinding | None:
        """Find the variable that a row's code names, whichever type of resource it comes from, or else its label."""
        if code and (
            (found := self._by_code(system or ANY_SYSTEM, code) or self._by_name(code))
            or is_standard_code(system, code)
        ):
            return found  # urine creatinine is labelled Creatinine too
        return (
            (
                self._by_code(ANY_SYSTEM, label)
                or self._by_code(ANY_SYSTEM, label.replace("_", " "))
                or self._by_name(label)
            )
            if label
            else None
        )

    def _by_code(self, system: str, code: str) -> ColumnBinding | None:
        coding = Coding(*code.split("|", 1)) if "|" in code else Coding(system, code)
        found = self._terms.codes.find_bindings_of_any_kind([(coding.system, coding.code)])
        return self._column_of(found[0].variable_name, coding) if found else None

    def _by_name(self, text: str) -> ColumnBinding | None:
        plain, unit = parse_heading(text)
        name = next((name for name in self._terms.spec.variables if name.casefold() == plain), None)
        # What is in brackets may be a unit, or make it another test: Glucose (CSF).
        if name is None or (unit is not None and not self._terms.values.knows_unit(name, unit)):
            return None
        return self._column_of(name, Coding(VARIABLE_NAME_SYSTEM, name))._replace(unit=unit)

    def _column_of(self, name: str, coding: Coding) -> ColumnBinding:
        variable = self._terms.spec.variables[name]
        kind = variable.element if variable.resource == "Patient" else variable.resource
        return ColumnBinding(name, kind or "", CodeableConcept((coding,)), coding.system == VARIABLE_NAME_SYSTEM)


@lru_cache(maxsize=1024)
def _roles_of(headings: tuple[str, ...], layout: str) -> list[str | None]:
    """Return what each heading means. A record number has a role of its own, since it is not the patient's id."""
    find_role = long_column_role if layout == "long" else column_role
    return ["mrn" if parse_heading(heading)[0] == "mrn" else find_role(heading) for heading in headings]
