"""Rewrites a cohort's row, as its authors headed and coded it, in the model's own names.

A cohort is a study's table, with a row for each patient or visit. The `table` section of the model file says how (see
docs/reference/model-file.md). For example, with

    events: {died: {if: status=2}}
    follow_up: dtime (days)

the cells `status=2, dtime=10` become `died (hours after the start)=240, follow_up (hours)=240`, which `formats.wide`
can read. A row's *findings* are its predictors: all that is not its outcome or its follow-up. The *start* is that of
the episode, the period in which the patient is at risk. An *event* here is an entry of `table.events`: something that
may have happened to the patient, and not a message.

Errors have no subject ("gives status as ..."), because the caller puts "This row" before them.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.items import IgnoredItem
from wardcast.ingest.tables.formats.wide import HOURS_AFTER_START_UNIT
from wardcast.ingest.tables.parsing.cells import YES_WORDS, is_same_code, is_yes_or_no, means_unknown, normalise_code
from wardcast.ingest.tables.parsing.durations import UNDATED_EPISODE_START, parse_duration_cell
from wardcast.ingest.tables.parsing.headings import FOLLOW_UP_HEADINGS, column_role, parse_heading, plain_name
from wardcast.ingest.tables.rows import TableRow
from wardcast.records.times import HOUR, format_instant, parse_instant
from wardcast.spec.schema import EventColumnSpec, ModelSpec

# The reasons for ignoring a row, as the user sees them.
NOT_SELECTED = "a row that the model's table.only passes over"
UNKNOWN_OUTCOME = "a row whose outcome is empty or unknown"
UNKNOWN_FOLLOW_UP = "a row whose follow-up is empty"
EMPTY_ROW = "a row with no value"

_FOLLOW_UP_IN_HOURS = "follow_up (hours)"

_CellsByName = dict[str, str]
"""A row's filled cells, by the `plain_name` of their headings."""


class CohortTranslator:
    """Applies the `table` section of one model file to the rows of a wide table."""

    def __init__(self, spec: ModelSpec) -> None:
        table = spec.table
        self._spec = spec
        self._table = table
        self._variable_and_unit_by_column = {
            plain_name(heading): (variable_name, parse_heading(heading)[1])
            for variable_name, headings in table.columns.items()
            for heading in headings
        }
        self._recodings_by_variable = {name.casefold(): recodings for name, recodings in table.values.items()}
        self._events = [(variable_name, event) for variable_name, events in table.events.items() for event in events]
        self._outcome_variables = set(map(str.casefold, spec.label_variables))

        # Sets of columns, by plain name.
        event_times = [event.at for _, event in self._events if event.at]
        self._status_columns = {plain_name(event.column) for _, event in self._events}
        self._duration_columns = set(map(plain_name, [*table.follow_up, *event_times]))
        self._outcome_columns = self._status_columns | self._duration_columns
        other_headings = [*table.only, *table.patient, *table.visit, *table.ignore]
        self._non_finding_columns = self._outcome_columns | set(map(plain_name, other_headings))
        self._learning_columns = {*self._outcome_columns, *map(plain_name, table.only), *FOLLOW_UP_HEADINGS}
        self._unscored_columns = {*self._non_finding_columns, *self._outcome_variables, *FOLLOW_UP_HEADINGS}
        self._occurrences = {name.casefold() for name, variable in spec.variables.items() if variable.is_occurrence}

    def variable_for_heading(self, heading: str) -> str:
        """Return the variable that `table.columns` gives for a heading, or else the heading itself."""
        variable_name, _ = self._variable_and_unit_by_column.get(plain_name(heading), (heading, None))
        return variable_name

    def mentions(self, heading: str) -> bool:
        """Return whether the `table` section gives a column any job, even that of being ignored."""
        name = plain_name(heading)
        return name in self._variable_and_unit_by_column or name in self._non_finding_columns

    def translate_heading(self, heading: str, *, is_scoring: bool) -> str | None:
        """Return the heading under which a column's cells are passed on, or None if they are not."""
        return self._rename_column(heading, self._unscored_columns if is_scoring else self._non_finding_columns)

    def gives_outcome(self, heading: str) -> bool:
        """Return whether a column says which rows to learn from, or what became of their patients and when."""
        name = plain_name(heading)
        is_outcome_variable = self.variable_for_heading(name).casefold() in self._outcome_variables
        return is_outcome_variable or name in self._learning_columns

    def recode_cell(self, heading: str, cell: str) -> str | None:
        """Return what `table.values` says that a cell means, or else the cell. A code recoded as null gives None."""
        for code, meaning in self._find_recodings(heading).items():
            if is_same_code(cell, code):
                return meaning
        return cell

    def find_recoded(self, heading: str, cells: Sequence[str]) -> list[bool]:
        """Return whether `table.values` changes each of a column's cells."""
        if not self._find_recodings(heading):
            return [False] * len(cells)
        return [self.recode_cell(heading, cell) != cell for cell in cells]

    def translate_row(self, row: TableRow) -> TableRow | IgnoredItem:
        """Return a row to learn from, with its findings, outcome and follow-up, or the reason that it is ignored."""
        if not row.row:
            return IgnoredItem(EMPTY_ROW)
        cells = {plain_name(heading): cell for heading, cell in row.row.items()}
        blank_columns = set(map(plain_name, row.blank))
        for column in self._duration_columns.intersection(cells):
            if means_unknown(cells[column]):
                del cells[column]
                blank_columns.add(column)
        for heading, wanted in self._table.only.items():
            column = plain_name(heading)
            if column in blank_columns or (column in cells and not is_same_code(cells[column], wanted)):
                return IgnoredItem(NOT_SELECTED)

        findings = self._translate_findings(row, cells, self._non_finding_columns)
        follow_up = _read_duration(row, cells, self._table.follow_up)
        if follow_up is None and self._outcome_columns.intersection(cells):
            follow_up = self._table.followed
        # Without its outcome or its follow-up, a row would pass for a survivor's.
        if self._is_outcome_unknown(row, cells, blank_columns):
            return self._keep_only_as_visit(findings, UNKNOWN_OUTCOME)
        if follow_up is None and blank_columns & {*self._outcome_columns, *FOLLOW_UP_HEADINGS}:
            return self._keep_only_as_visit(findings, UNKNOWN_FOLLOW_UP)
        return replace(findings, row=findings.row | self._translate_outcomes(row, cells, follow_up))

    def extract_findings(self, row: TableRow) -> TableRow:
        """Return a row to be scored: its findings, without its outcome or its follow-up."""
        cells = {plain_name(heading): cell for heading, cell in row.row.items()}
        findings = self._translate_findings(row, cells, self._unscored_columns)
        findings.unanswered = []  # or an empty outcome cell would have the row ignored, as it is for learning
        # In a dated table it is the follow-up that makes a row start an episode, so that must be said another way.
        start_variable = self._spec.episode.starts
        had_follow_up = {*cells, *map(plain_name, row.blank)}.intersection(FOLLOW_UP_HEADINGS)
        if findings.dated and had_follow_up and start_variable not in map(str.casefold, findings.row):
            findings.row[start_variable] = "yes"
        return findings

    def _translate_findings(self, row: TableRow, cells: _CellsByName, dropped_columns: set[str]) -> TableRow:
        """Return a row with the model's names for its headings and values, and with the time of its visit, if any.

        `dropped_columns` are left out, unless `table.columns` names them as variables.
        """
        translated = {}
        for heading, cell in row.row.items():
            name = plain_name(heading)
            new_heading = self._rename_column(heading, dropped_columns)
            if new_heading is None or self._has_preferred_column(name, cells):
                continue
            value = self.recode_cell(heading, cell)
            if value is not None:  # a code that is recoded as null is missing
                translated[new_heading] = value

        if patient := next((cells[name] for name in map(plain_name, self._table.patient) if name in cells), None):
            others = {heading: cell for heading, cell in translated.items() if column_role(heading) != "patient"}
            translated = {"patient": normalise_code(patient)} | others

        blank = [
            self.variable_for_heading(heading)
            for heading in row.blank
            if plain_name(heading) in self._variable_and_unit_by_column or plain_name(heading) not in dropped_columns
        ]
        visit_offset = _read_duration(row, cells, self._table.visit)
        if visit_offset is not None:
            return replace(row, row=self._date_visit(translated, visit_offset), dated=True, blank=blank)
        if set(map(plain_name, row.blank)).intersection(map(plain_name, self._table.visit)):
            raise WardcastError(f"has no {plain_name(self._table.visit[0])}, so its visit cannot be placed.")
        still_has_times = row.dated and any(
            column_role(heading) in ("time", "date") for heading in (*translated, *blank)
        )
        return replace(row, row=translated, dated=still_has_times, blank=blank)

    def _find_recodings(self, heading: str) -> Mapping[str, str | None]:
        name = plain_name(heading)
        name, _ = self._variable_and_unit_by_column.get(name, (name, None))
        return self._recodings_by_variable.get(name.casefold(), {})

    def _rename_column(self, heading: str, dropped_columns: set[str]) -> str | None:
        name, unit = parse_heading(heading)
        if name not in self._variable_and_unit_by_column:
            return None if name in dropped_columns else heading
        variable_name, unit_in_model_file = self._variable_and_unit_by_column[name]
        unit = unit or unit_in_model_file
        return f"{variable_name} ({unit})" if unit else variable_name

    def _has_preferred_column(self, column: str, cells: _CellsByName) -> bool:
        """Return whether a row has filled a column that `table.columns` lists before this one, for its variable."""
        if column not in self._variable_and_unit_by_column:
            return False
        variable_name, _ = self._variable_and_unit_by_column[column]
        columns = [plain_name(heading) for heading in self._table.columns[variable_name]]
        return any(name in cells and not means_unknown(cells[name]) for name in columns[: columns.index(column)])

    def _date_visit(self, cells: dict[str, str], visit_offset: int) -> dict[str, str]:
        """Return a visit's cells with a time `visit_offset` ms after the made-up start of the episode.

        A "yes" for a diagnosis or a treatment becomes that time too, so that it counts from the visit, not the start.
        """
        time = format_instant(parse_instant(UNDATED_EPISODE_START) + visit_offset)
        dated_cells = {
            heading: time if heading.casefold() in self._occurrences and cell.casefold() in YES_WORDS else cell
            for heading, cell in cells.items()
        }
        # "time" must be the first key, since a variable named "start" has the role of a time too. It is given again
        # at the end to overrule any cell of that name.
        return {"time": time} | dated_cells | {self._spec.episode.starts: UNDATED_EPISODE_START, "time": time}

    def _is_outcome_unknown(self, row: TableRow, cells: _CellsByName, blank_columns: set[str]) -> bool:
        """Return whether a cell that should say if an outcome happened is empty, or holds a word such as "unknown"."""
        if self._status_columns & blank_columns:
            return True
        for _, event in self._events:
            cell = cells.get(plain_name(event.column))
            listed_values = [event.value or "", *event.otherwise]
            if cell and means_unknown(cell) and not any(is_same_code(cell, value) for value in listed_values):
                return True
        if row.dated and not any(name in cells for name in (*FOLLOW_UP_HEADINGS, *self._duration_columns)):
            return False  # a flow sheet's row, which holds only what happened at its time
        # The outcome may have a column under its own name. An empty cell there is unknown only if the column says "no"
        # elsewhere. Among dates, it says that the outcome never happened.
        unknown_columns = {name for name, cell in cells.items() if means_unknown(cell)}
        unknown_columns.update(map(plain_name, row.unanswered))
        return any(self.variable_for_heading(name).casefold() in self._outcome_variables for name in unknown_columns)

    def _keep_only_as_visit(self, findings: TableRow, ignored_reason: str) -> TableRow | IgnoredItem:
        """Ignore a row whose outcome or follow-up is unknown, unless it is one of a patient's visits.

        A visit keeps its findings, with a follow-up of 0, since another of the patient's rows may give the outcome.
        """
        is_visit = findings.dated and (self._table.visit or "time" in map(column_role, findings.row))
        if not is_visit:
            return IgnoredItem(ignored_reason)
        cells = {
            heading: cell
            for heading, cell in findings.row.items()
            if plain_name(heading) not in self._outcome_variables
        }
        return replace(findings, row=cells | {_FOLLOW_UP_IN_HOURS: "0"})

    def _translate_outcomes(self, row: TableRow, cells: _CellsByName, follow_up: int | None) -> dict[str, str]:
        """Return the cells that say when each of `table.events` first happened, and how long follow-up (ms) was."""
        onsets: dict[str, int] = {}
        for variable_name, event in self._events:
            if _has_happened(cells.get(plain_name(event.column)), event):
                onset = _read_duration(row, cells, [event.at]) if event.at else follow_up
                if onset is None:
                    raise WardcastError(f"says that {variable_name} happened, but not when.")
                onsets[variable_name] = min(onset, onsets.get(variable_name, onset))
        outcome_cells = {f"{name} ({HOURS_AFTER_START_UNIT})": _format_hours(onset) for name, onset in onsets.items()}
        if follow_up is not None:
            outcome_cells[_FOLLOW_UP_IN_HOURS] = _format_hours(follow_up)
        return outcome_cells


def _read_duration(row: TableRow, cells: _CellsByName, headings: list[str]) -> int | None:
    """Return the milliseconds under the first of the model file's `headings` that the row has filled, or None.

    A unit in the table's own heading overrules the one in the model file.
    """
    for name, unit_in_model_file in map(parse_heading, headings):
        if name in cells:
            unit_in_table = next(unit for column, unit in map(parse_heading, row.row) if column == name)
            return parse_duration_cell(row, unit_in_table or unit_in_model_file, cells[name], name)
    return None


def _format_hours(milliseconds: int) -> str:
    return f"{milliseconds / HOUR:.9f}"


def _has_happened(cell: str | None, event: EventColumnSpec) -> bool:
    """Return whether a cell meets an event's `if`. Refuse a value that the model file does not allow for."""
    if cell is None:
        return False
    if event.value is None:
        if not is_yes_or_no(cell):
            raise WardcastError(f'gives {event.column} as "{cell[:40]}", which is neither yes nor no.')
        return cell.casefold() in YES_WORDS
    allowed_values = [event.value, *event.otherwise]
    if event.otherwise and not any(is_same_code(cell, value) for value in allowed_values):
        raise WardcastError(
            f'gives {event.column} as "{cell[:40]}". Write one of: {", ".join(allowed_values)}; '
            "or leave it empty if it is unknown."
        )
    return is_same_code(cell, event.value)
