"""One row of a table to what is read and refused in it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from ingest.codes import ANY, NAME
from ingest.fhir.content import note_unmapped
from ingest.fhir.elements import UNREADABLE, Coding, Concept, codes_of
from ingest.items import Ignored, Item, digest, parts
from ingest.names import is_id
from ingest.tables import omop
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
        self._column = lru_cache(maxsize=4096)(self._find_column)

    def read(self, event: bytes, where: str, now: int) -> Item:
        try:
            row = decode_row(event)
            if row.layout == "omop" and row.name not in omop.TABLES:
                return Ignored("an OMOP table that is not read")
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
        get = roles.get
        if not (get("variable") or get("code")):
            raise WardcastError("has no variable or code.")
        if not (column := self._column(get("variable"), get("system"), get("code"))):
            code = Concept((Coding(get("system"), get("code") or get("variable"), get("variable")),))
            note_unmapped(self._terms.survey, "Observation", code, get("unit"))
            return ()
        variable, value, time = self._terms.spec.variables[column.name], get("value"), get("time")
        if variable.is_occurrence and (value or "").casefold() in ("0", "no", "false"):
            return ()
        unit = get("unit", variable.unit if column.is_named and not row.has_units else None)
        own_id = digest("row", get("result_id"), column.name) if get("result_id") else None
        places = tuple(filter(None, [get("location")])) if variable.is_stay else ()
        return [
            Entry(
                column.kind,
                column.code,
                value,
                None,
                unit,
                time,
                get("end"),
                get("known"),
                get("status"),
                places,
                own_id,
            )
        ]

    def _wide_column(self, heading: str) -> Column | None:
        column = (
            None
            if role_of(heading) and heading not in self._terms.spec.variables
            else self._column(heading, None, None)
        )
        if not (column or role_of(heading)):
            note_unmapped(self._terms.survey, "column", Concept(text=heading))
        return column

    def _find_column(self, label: str | None, system: str | None, code: str | None) -> Column | None:
        """Find the variable that a row's code or label names, whichever type of resource it comes from."""
        variables, codes = self._terms.spec.variables, self._terms.codes
        sent = [
            (own, text)
            for own, text in ((system or ANY, code), (ANY, label), (ANY, label and label.replace("_", " ")))
            if text
        ]
        named = {name.casefold(): name for name in variables}
        name = next((named[own] for text in (label, code) if text and (own := heading_of(text)[0]) in named), None)
        concept = Concept(
            tuple(Coding(*own.split("|", 1)) if "|" in own else Coding(system, own) for system, own in sent)
        )
        kinds = dict.fromkeys(v.element or v.resource for v in variables.values())
        kinds = {"MedicationAdministration" if kind == "Medication" else kind: None for kind in kinds}
        found = [match for kind in kinds for match in codes.matches(kind, codes_of(concept))]
        if not (name or found):
            return None
        own = name or min(found, key=lambda match: match[:3]).name
        variable = variables[own]
        kind = variable.element if variable.resource == "Patient" else variable.resource
        return Column(own, kind or "", Concept((Coding(NAME, own),)) if name else concept, bool(name))
