"""Sorts a cohort's columns into groups that can be read apart from one another, for `plain_rows`.

Most columns give one variable, whatever else their row says. The others form the *context*, which is read as a whole:
it says when the row's values were taken, when its episode starts and ends, and what became of its patient.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from wardcast.ingest.tables.bindings import ColumnBinding
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.ingest.tables.formats.wide import STATUS_ROLES, reads_age_as_birth_date
from wardcast.ingest.tables.parsing.cells import NO_WORDS, is_blank, is_yes_or_no
from wardcast.ingest.tables.parsing.headings import FOLLOW_UP_HEADINGS, column_role, long_column_role, plain_name
from wardcast.records.times import DAY
from wardcast.spec.audit import AuditSpec
from wardcast.spec.schema import ModelSpec

BindColumn = Callable[[str], ColumnBinding | None]
"""Returns the variable that a heading's plain name gives."""

_TIME_ROLES = ("time", "date", "known", "end")
_ID_ROLES = ("patient", "id")


class VariableColumns(NamedTuple):
    """The columns that give one variable."""

    indexes: list[int]
    is_measurement: bool  # whether its facts take the row's time
    is_timed: bool


@dataclass(frozen=True)
class ColumnGroups:
    """A table's columns, by their places. One that is in no group has no effect on any row."""

    variables: list[VariableColumns] = field(default_factory=list)
    context: list[int] = field(default_factory=list)
    patient: list[int] = field(default_factory=list)  # those that name the row's patient
    unread_follow_ups: list[str] = field(default_factory=list)  # headings that matter, though their cells do not
    has_times: bool = False  # whether the context sets the time of the measurements


def group_columns(
    spec: ModelSpec, table: WideTable, translator: CohortTranslator, bind_column: BindColumn, *, is_scoring: bool
) -> ColumnGroups:
    """Return a table's groups of columns. It has no `variables` if its rows can be read only whole.

    `is_scoring` is true if the rows are to be given risks, so that their outcomes are not read.
    """
    patient_columns = set(map(plain_name, spec.table.patient))
    visit_columns = set(map(plain_name, spec.table.visit))
    outcome_variables = spec.label_variables
    outcome_columns = set(map(str.casefold, outcome_variables))
    context = set[int]()
    times = set[int]()
    visits = set[int]()
    patient = []
    unread_follow_ups = []
    columns_by_variable = defaultdict[str, list[int]](list)
    for index, heading in enumerate(table.cells.header):
        if not heading:
            continue
        cells = table.cells.columns[index].cells
        new_heading = translator.translate_heading(heading, is_scoring=is_scoring) or ""
        role = column_role(new_heading)
        variable_name = _find_variable(spec, new_heading, bind_column) if new_heading else None
        if variable_name:
            if spec.variables[variable_name].text:  # how a report is read depends on all its row's other cells
                return ColumnGroups()
            columns_by_variable[_find_first_of_element(spec, variable_name)].append(index)
            if variable_name in outcome_variables or not _stands_alone(spec, variable_name):
                context.add(index)

        if plain_name(heading) in visit_columns:
            visits.add(index)
        if variable_name == spec.episode.starts:
            meanings = (translator.recode_cell(heading, cell) for cell in cells if not is_blank(cell))
            if not all(is_yes_or_no(meaning or "yes") for meaning in meanings):
                times.add(index)
        if role in _TIME_ROLES:
            times.add(index)
        if plain_name(heading) in outcome_columns and any(cell.casefold() in NO_WORDS for cell in cells):
            context.add(index)  # a row that leaves it empty is passed over
        is_status = long_column_role(new_heading) in STATUS_ROLES and not variable_name
        if is_status or role == "follow_up" or (translator.gives_outcome(heading) and not is_scoring):
            context.add(index)
        elif plain_name(heading) in FOLLOW_UP_HEADINGS:
            unread_follow_ups.append(heading)
        if new_heading and not (variable_name or role) and spec.step and spec.step < DAY and ":" in "".join(cells):
            context.add(index)  # it may be a time under a heading that is not known, for which a row is refused
        if role in _ID_ROLES or plain_name(heading) in patient_columns:
            patient.append(index)
            if variable_name or index in context | times | visits:
                return ColumnGroups()

    context |= times | visits
    variables = []
    for name, indexes in columns_by_variable.items():
        variable = spec.variables[name]
        if variable.element == "birthDate":  # an age counts back from the start, which no visit moves
            needs_context = bool(times)
        else:
            needs_context = bool(times or visits) and variable.is_timed and not variable.is_measurement
        if needs_context or context.intersection(indexes):
            context.update(indexes)
        else:
            variables.append(VariableColumns(indexes, variable.is_measurement, variable.is_timed))
    return ColumnGroups(variables, sorted(context), patient, unread_follow_ups, has_times=bool(times or visits))


def _find_variable(spec: ModelSpec, heading: str, bind_column: BindColumn) -> str | None:
    """Return the variable that a heading in the model's own names gives."""
    name = plain_name(heading)
    if name == "age" and reads_age_as_birth_date(spec):
        return next(name for name, variable in spec.variables.items() if variable.element == "birthDate")
    binding = bind_column(name)
    return binding.variable_name if binding else None


def _find_first_of_element(spec: ModelSpec, variable_name: str) -> str:
    """Return the first variable that reads the same element of Patient, as one cell gives them all, or else itself."""
    variable = spec.variables[variable_name]
    if variable.resource != "Patient":
        return variable_name
    return next(name for name, other in spec.variables.items() if other.element == variable.element)


def _stands_alone(spec: ModelSpec, variable_name: str) -> bool:
    """Return whether a variable's cells give only facts, which is not so for a stay or an audit's groups."""
    variable = spec.variables[variable_name]
    is_group = isinstance(spec, AuditSpec) and variable.resource == "Patient" and variable.element != "birthDate"
    return not (is_group or variable_name == spec.episode.starts or variable.resource == "Encounter")
