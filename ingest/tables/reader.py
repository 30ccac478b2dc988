"""One row of a table to what is read and refused in it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from ingest.codes import ANY, NAME, is_standard
from ingest.fhir.content import note_unmapped
from ingest.fhir.elements import UNREADABLE, Coding, Concept
from ingest.items import Ignored, Item, digest, parts
from ingest.names import is_id
from ingest.tables import omop
from ingest.tables.cells import NO, YES
from ingest.tables.cohorts import Cohort
from ingest.tables.entries import Entries, Entry
from ingest.tables.headings import heading_of, role_of
from ingest.tables.rows import Row, decode_row
from ingest.tables.wide import Column, wide_entries
from ingest.terms import Terms
from wardcast.errors import WardcastError
from wardcast.model.events import Refusal


class RowReader:
    def __init__(self, terms: Terms, in_utc: Terms) -> None:
        """The CDM has no time zones, so it is read `in_utc` unless the site has one."""
        self._terms, self._entries, self._omop = terms, Entries(terms), Entries(in_utc)
        self._cohort = Cohort(terms.spec)
        self._column = lru_cache(maxsize=4096)(self._find_column)

    def read(self, event: bytes, where: str, now: int) -> Item:
        try:
            row = decode_row(event)
            if row.layout == "omop" and row.name not in omop.TABLES:
                return Ignored("an OMOP table that is not read")
            if row.layout == "wide":
                if (translated := self._cohort.translated(row)) is None:
                    return Ignored("a row that the model's table.only passes over")
                row = translated
            roles = self._roles(row)
            patient, entries = self._patient(row, roles), list(self._said(row, roles))
        except UNREADABLE as error:
            return Refusal(where, f"This is not a table's row: {error}.")
        except WardcastError as error:
            return Refusal(where, f"This row {error}")
        reader, resources, refused, ignored = self._omop if row.layout == "omop" else self._entries, [], [], []
        for entry in entries:
            try:
                resource, reason = reader.read(row, patient, entry)
                if resource:
                    reader.terms.stamps.check_past(resource.known()[1:], now)
                    resources.append(resource)
                ignored.append(reason)
            except WardcastError as error:
                refused.append(f"This row {error}")
        unread = ignored[0] if ignored else "a row with no variable that the model binds"
        return parts(where, resources, list(dict.fromkeys(refused)), unread if all(ignored) else None)

    def _roles(self, row: Row) -> dict[str, str]:
        roles: dict[str, str] = {}
        for heading, cell in row.row.items():
            if role := role_of(heading):
                roles.setdefault("mrn" if heading_of(heading)[0] == "mrn" else role, cell)
        if date := roles.get("date"):
            clock = roles.get("time", "")
            roles["time"] = clock if len(clock) > 15 else f"{date} {clock}".strip()
        return roles

    def _patient(self, row: Row, roles: Mapping[str, str]) -> str:
        if number := roles.get("mrn"):
            return self._terms.names.of_number(number)
        name = roles.get("patient") or (row.name if row.layout == "wide" else "")
        if not is_id(name := name or (roles.get("id", "") if row.by_id else "")):
            raise WardcastError("has no patient, or one whose id is over 256 characters or holds / or ?.")
        return name

    def _said(self, row: Row, roles: Mapping[str, str]) -> Iterable[Entry]:
        if row.layout == "omop":
            return omop.entries(row.name, {heading.casefold(): cell for heading, cell in row.row.items()})
        if row.layout == "wide":
            return wide_entries(self._entries, row, roles, self._wide_column)
        return self._long(row, roles)

    def _long(self, row: Row, roles: Mapping[str, str]) -> Iterator[Entry]:
        get = roles.get
        if not (get("variable") or get("code")):
            raise WardcastError("has no variable or code.")
        if not (column := self._column(get("variable"), get("system"), get("code"))):
            code = Concept((Coding(get("system"), get("code") or get("variable"), get("variable")),))
            note_unmapped(self._terms.survey, "Observation", code, get("unit"))
            return
        variable, value = self._terms.spec.variables[column.name], get("value")
        if variable.is_occurrence and value and value.casefold() not in YES:
            if value.casefold() in NO:
                return
            if column.is_named:
                raise WardcastError(f'gives {column.name} as "{value[:40]}". Leave it empty, or write yes or no.')
        headed = next((heading_of(heading)[1] for heading in row.row if role_of(heading) == "value"), None)
        unit = (
            get("unit") or column.unit or headed or (variable.unit if column.is_named and not row.has_units else None)
        )
        yield Entry(
            column.kind, column.code, value, None, unit, get("time"), get("end"), get("known"), get("status"),
            places=tuple(filter(None, [get("location")])) if variable.is_stay else (),
            own_id=digest("row", get("result_id"), column.name) if get("result_id") else None,
        )  # fmt: skip

    def _wide_column(self, heading: str) -> Column | None:
        column = self._column(heading, None, None)
        if not (column or role_of(heading)):
            note_unmapped(self._terms.survey, "column", Concept(text=heading))
        return column

    def _find_column(self, label: str | None, system: str | None, code: str | None) -> Column | None:
        """Find the variable that a row's code names, whichever type of resource it comes from, or else its label."""
        if code and ((found := self._by_code(system or ANY, code) or self._by_name(code)) or is_standard(system, code)):
            return found  # urine creatinine is labelled Creatinine too
        return (
            (self._by_code(ANY, label) or self._by_code(ANY, label.replace("_", " ")) or self._by_name(label))
            if label
            else None
        )

    def _by_code(self, system: str, code: str) -> Column | None:
        coding = Coding(*code.split("|", 1)) if "|" in code else Coding(system, code)
        found = self._terms.codes.matches_anywhere([(coding.system, coding.code)])
        return self._column_of(found[0].name, coding) if found else None

    def _by_name(self, text: str) -> Column | None:
        plain, unit = heading_of(text)
        name = next((name for name in self._terms.spec.variables if name.casefold() == plain), None)
        # What is in brackets may be a unit, or make it another test: Glucose (CSF).
        if name is None or (unit is not None and not self._terms.values.knows(name, unit)):
            return None
        return self._column_of(name, Coding(NAME, name))._replace(unit=unit)

    def _column_of(self, name: str, coding: Coding) -> Column:
        variable = self._terms.spec.variables[name]
        kind = variable.element if variable.resource == "Patient" else variable.resource
        return Column(name, kind or "", Concept((coding,)), coding.system == NAME)
