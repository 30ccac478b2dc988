"""A long table's row, which holds one measurement, to an entry. An error's message continues a sentence."""

import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import count_unmapped_code
from wardcast.ingest.fhir.elements import CodeableConcept, Coding
from wardcast.ingest.items import IgnoredItem, content_id
from wardcast.ingest.mapping.codes import ANY_SYSTEM
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.tables.entries import RowEntry
from wardcast.ingest.tables.formats.wide import ColumnBinding
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, is_placeholder_zero, is_yes_or_no
from wardcast.ingest.tables.parsing.headings import long_column_role, parse_heading
from wardcast.ingest.tables.parsing.statuses import require_fhir_status
from wardcast.ingest.tables.rows import TableRow
from wardcast.spec.schema import VariableSpec

UNBOUND_ROW = "a row with no variable that the model binds"

ColumnFinder = Callable[[str | None, str | None, str | None], ColumnBinding | None]
"""Finds the variable that a label, a code system and a code name."""

_BLOOD = re.compile(r"blood|serum|plasma|arteri|venous|capillary|\b(?:bld|ser|plas)", re.IGNORECASE)
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d")


def read_long_row(
    terms: FeedMapping, row: TableRow, roles: Mapping[str, str], find_column: ColumnFinder
) -> RowEntry | IgnoredItem:
    """Return what a row says, or why it gives the model nothing. `roles` holds its cells by what their columns mean."""
    get = roles.get
    label = _label(roles)
    if not (label or get("code") or get("loinc")):
        raise WardcastError("has no variable or code.")
    if "loinc" in roles:
        column = find_column(None, get("system"), get("code")) or find_column(label, None, roles["loinc"])
    else:
        column = find_column(label, get("system"), get("code"))
    if column and _is_measurement_by_chance(column, roles):
        column = None
    variable = terms.spec.variables[column.variable_name] if column else None
    if row.short:
        _check_short_row(roles, variable)
    if not (column and variable):
        code = CodeableConcept((Coding(get("system"), get("loinc") or get("code") or label, label),))
        count_unmapped_code(terms.survey, "Observation", code, get("unit"))
        return IgnoredItem(UNBOUND_ROW)

    is_beside_zero = is_placeholder_zero(get("number"), get("value"))
    prefers_number = variable.is_number and not is_beside_zero
    value = get("number") or get("value") if prefers_number else get("value") or get("number")
    if value and _says_no(column, variable, value):
        return IgnoredItem("a row that says that something did not happen")
    is_error = get("error", "").casefold() in YES_WORDS
    status = require_fhir_status(roles["status"], is_result=column.kind == "Observation") if "status" in roles else None
    return RowEntry(
        column.kind,
        replace(column.code, text=label) if column.kind == "Condition" else column.code,  # it may say "history of"
        value,
        unit=get("unit") or column.unit or _implied_unit(row, column, variable),
        time=get("time"),
        end=get("end"),
        known=get("known"),
        status="entered-in-error" if is_error else status,
        locations=(roles["location"],) if variable.is_stay and "location" in roles else (),
        resource_id=content_id("row", roles["result_id"], column.variable_name) if "result_id" in roles else None,
        is_revisable=row.has_status and not is_error,
        has_zero_placeholder=is_beside_zero,
    )


def _label(roles: Mapping[str, str]) -> str | None:
    """Return a row's label, with its specimen unless that is blood: urine has a "Creatinine" too."""
    label, specimen = roles.get("variable"), roles.get("specimen")
    if label and specimen and not _BLOOD.search(specimen) and specimen.casefold() not in label.casefold():
        return f"{label} ({specimen})"
    return label


def _is_measurement_by_chance(column: ColumnBinding, roles: Mapping[str, str]) -> bool:
    """Whether a result's local number, which comes with no system, only happens to be a diagnosis's code too."""
    if column.kind not in ("Condition", "Procedure"):
        return False
    coding = column.code.coding[0]
    is_bare_number = coding.system == ANY_SYSTEM and (coding.code or "").isdecimal()
    value = roles.get("number") or roles.get("value") or "yes"
    is_measured = "unit" in roles or (value[-1].isdigit() and not is_yes_or_no(value))
    return is_bare_number and is_measured


def _check_short_row(roles: Mapping[str, str], variable: VariableSpec | None) -> None:
    """Refuse a row that stops early, unless it is plain that it has only left out empty cells at its end.

    A measurement shows that by reaching its unit. A stay whose value or unit is a date has lost a cell before its end.
    """
    needs_unit = variable is None or variable.is_number
    is_shifted_stay = (
        variable is not None and variable.is_stay and any(_DATE.match(roles.get(r, "")) for r in ("value", "unit"))
    )
    if is_shifted_stay or (needs_unit and "unit" not in roles):
        raise WardcastError(
            "has fewer cells than there are headings, so its values may lie under the wrong ones. "
            "Write every separator, also for empty cells."
        )


def _says_no(column: ColumnBinding, variable: VariableSpec, value: str) -> bool:
    """Whether a row's value denies the stay, diagnosis or treatment that it names."""
    if not (variable.is_occurrence or variable.is_stay) or (
        variable.resource == "Observation" and not column.is_matched_by_name
    ):
        return False
    if variable.is_occurrence and column.is_matched_by_name and value.casefold() not in YES_WORDS | NO_WORDS:
        raise WardcastError(f'gives {column.variable_name} as "{value[:40]}". Leave it empty, or write yes or no.')
    return value.casefold() in NO_WORDS


def _implied_unit(row: TableRow, column: ColumnBinding, variable: VariableSpec) -> str | None:
    """Return the unit in the heading of the values, or the model's if the table has no other way to give one."""
    headings = (heading for heading in row.row if long_column_role(heading) in ("value", "number"))
    headed = next(filter(None, (parse_heading(heading)[1] for heading in headings)), None)
    return headed or (variable.unit if column.is_matched_by_name and not row.has_units else None)
