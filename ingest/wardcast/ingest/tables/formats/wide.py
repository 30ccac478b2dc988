"""Reads a row of a wide table, which has a column for each variable, as one entry for each filled cell.

There are two kinds of wide table. In a *cohort*, each row is a whole episode (the time for which a patient is at risk):

    age,stage,surgery,death,follow_up (months)
    71,late,yes,1,18

In a *flow sheet*, which has a column of times and no follow-up, each row is only what was measured at that time.

`row_reader` calls `read_wide_row` once `cohorts.translation` has put the row into the model's own names, and passes the
entries (each one statement, still as text) on to `entries`. Errors have no subject ("has no column ..."), because
`row_reader` puts "This row" before them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import IGNORED_STAGE_REASONS, count_unmapped_code, is_known_status, parse_status
from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.ingest.items import IgnoredItem, content_id
from wardcast.ingest.tables.bindings import ColumnBinding
from wardcast.ingest.tables.entries import EntryResult, RowEntry, RowEntryReader
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, is_yes_or_no, says_not_tested
from wardcast.ingest.tables.parsing.dates import split_date_and_time
from wardcast.ingest.tables.parsing.durations import (
    UNDATED_EPISODE_START,
    birth_date_from_age,
    holds_age_in_years,
    parse_duration_cell,
    unmask_age,
    years_per_unit,
)
from wardcast.ingest.tables.parsing.headings import (
    FOLLOW_UP_HEADINGS,
    column_role,
    long_column_role,
    parse_heading,
    plain_name,
)
from wardcast.ingest.tables.parsing.statuses import IN_ERROR_STATUS, find_fhir_status
from wardcast.ingest.tables.rows import TableRow
from wardcast.records.times import DAY, SECOND, format_instant
from wardcast.spec.schema import ModelSpec

HOURS_AFTER_START_UNIT = "hours after the start"
"""The unit of a column that says how long into the episode something happened. `cohorts.translation` writes it."""
NO_KNOWN_COLUMN = "has no column that names a variable"
"""How the reason begins for refusing a row of an unrelated table."""
WIDE_ROLES = ("patient", "id", "time", "date", "end", "known", "follow_up")
"""The roles of the columns that are always read, beside the variables'."""
STATUS_ROLES = ("status", "error")

_MAX_WORDS_IN_DATE = 5

_BindColumn = Callable[[str], ColumnBinding | None]


class _Cell(NamedTuple):
    """A filled cell in a column that names one of the model's variables."""

    binding: ColumnBinding
    unit: str | None  # in brackets after its heading
    text: str


_UnitAndText = tuple[str | None, str]
"""The cell of an age or a follow-up: the unit in its heading, and its text."""


def read_wide_row(
    reader: RowEntryReader, row: TableRow, cells_by_role: Mapping[str, str], bind_column: _BindColumn
) -> Iterator[EntryResult]:
    """Yield an entry for each cell that the model reads, applying the row's status if the table has a column for one.

    `cells_by_role` holds the cells that are not variables, such as "patient" and "time". `bind_column` returns the
    variable that a heading names.
    """
    entries = _read_cells(reader, row, cells_by_role, bind_column)
    headings = (*row.row, *row.blank)
    status_headings = [
        heading
        for heading in headings
        if long_column_role(heading) in STATUS_ROLES and not bind_column(plain_name(heading))
    ]
    if not status_headings:
        yield from entries
        return

    has_follow_up = any(plain_name(heading) in FOLLOW_UP_HEADINGS for heading in headings)
    is_flow_sheet = row.dated and not has_follow_up and "end" not in cells_by_role
    status = _read_status(reader, row, status_headings, is_flow_sheet=is_flow_sheet)
    ignored_reason = IGNORED_STAGE_REASONS.get(parse_status(status))
    if ignored_reason:
        yield IgnoredItem(ignored_reason)
        if not is_flow_sheet:
            return
    for entry in entries:
        if is_flow_sheet and isinstance(entry, RowEntry) and (entry.kind == "Observation" or entry.coded_variables):
            yield entry._replace(status=status, is_revisable=True)  # it may correct or withdraw an earlier value
        elif not ignored_reason:  # the patient's sex or stay is not taken back with one row that repeats it
            yield entry


def _read_status(reader: RowEntryReader, row: TableRow, headings: list[str], *, is_flow_sheet: bool) -> str | None:
    """Return the FHIR status under these headings. Of several, the latest stage wins: an error beats "final".

    A column that holds no status is counted as unread, for `wardcast check`.

    A column named "status" is as often the patient's, and in a cohort it is the outcome. So a single letter, such as D,
    is never read, and in a cohort only a word for an error is.
    """
    statuses = []
    for heading in headings:
        cell = row.row.get(heading)
        if cell is None:
            continue
        if long_column_role(heading) == "error":
            status = IN_ERROR_STATUS if cell.casefold() in YES_WORDS else None
            is_understood = is_flow_sheet and is_yes_or_no(cell)
        else:
            status = find_fhir_status(cell) if len(cell) > 1 else None
            is_understood = is_known_status(status) if is_flow_sheet else status == IN_ERROR_STATUS
        if not is_understood:
            count_unmapped_code(reader.mapping.survey, "column", CodeableConcept(text=plain_name(heading)))
        elif status:
            statuses.append(status)
    return max(statuses, key=parse_status, default=None)


def _read_cells(
    reader: RowEntryReader, row: TableRow, cells_by_role: Mapping[str, str], bind_column: _BindColumn
) -> Iterator[RowEntry | WardcastError]:
    """Yield an entry for each cell that the model reads. An age that cannot be read is yielded as its error."""
    spec = reader.mapping.spec
    cells, age, follow_up = _classify_cells(spec, row, bind_column)
    cells, texts_by_report = _set_aside_report_texts(spec, cells)

    # Find when the episode starts and ends, and when the row's values were taken.
    start_variable = spec.episode.starts
    start_cells = [cell for cell in cells if cell.binding.variable_name == start_variable]
    start_date = next((cell.text for cell in start_cells if not is_yes_or_no(cell.text)), None)
    row_time = cells_by_role.get("time") or start_date or (None if row.dated else UNDATED_EPISODE_START)
    episode = _RowEpisode(reader, row, start=start_date or row_time, end=cells_by_role.get("end"))
    if follow_up:
        episode.end = episode.time_after_start(parse_duration_cell(row, *follow_up))

    # A cohort's row starts an episode even if no column says so. A flow sheet's does not.
    is_cohort = not row.dated or follow_up
    if not (row.dated or follow_up or start_date):
        _refuse_unread_time(spec, row, bind_column)
    if is_cohort and not start_cells and (start_binding := bind_column(start_variable)):
        cells.append(_Cell(start_binding, None, "yes"))

    # The outcomes are placed before any entry is made, since that may move the episode's end.
    outcome_variables = reader.mapping.label_variables
    onsets = {cell: episode.place_outcome(cell) for cell in cells if cell.binding.variable_name in outcome_variables}
    known = cells_by_role.get("known")
    for cell in cells:
        binding = cell.binding
        variable = spec.variables[binding.variable_name]
        unit = variable.unit if cell.unit is None and binding.is_matched_by_name else cell.unit
        is_age = variable.is_number and holds_age_in_years(binding.variable_name) and years_per_unit(unit) in (1, None)
        text = unmask_age(cell.text) if is_age else cell.text
        entry = RowEntry(binding.kind, binding.code, text, unit=unit, time=row_time, known=known)
        if variable.reads:  # in a flow sheet, the row's end can only be that of its treatments
            entry = entry._replace(end=None if is_cohort or start_cells else episode.end)
        elif variable.occurrence and cell.text.casefold() in NO_WORDS and not says_not_tested(cell.text):
            entry = entry._replace(value=None)  # a negative result, of a test that was done
        elif variable.is_occurrence or variable.is_stay:  # the cell says whether or when it happened
            if cell.unit != HOURS_AFTER_START_UNIT and cell.text.casefold() in NO_WORDS:
                continue
            entry = entry._replace(time=onsets[cell] if cell in onsets else episode.time_of_occurrence(cell))
            if follow_up and binding.variable_name in spec.discharge_stays:
                entry = entry._replace(end=episode.end)
            if binding.variable_name == start_variable:
                record_id = _make_episode_record_id(cells_by_role, start_date, episode.end)
                entry = entry._replace(end=episode.end, resource_id=record_id)
            if variable.text:
                coded_variables = tuple(other.binding.variable_name for other in cells)
                entry = entry._replace(
                    value=texts_by_report.get(binding.variable_name), coded_variables=coded_variables
                )
        elif cell in onsets:
            entry = entry._replace(time=onsets[cell] or row_time)
        yield entry

    if age and all(cell.binding.kind != "birthDate" for cell in cells):
        try:
            yield RowEntry("birthDate", value=birth_date_from_age(row, episode.start_instant(), *age))
        except WardcastError as error:
            yield error


def _classify_cells(
    spec: ModelSpec, row: TableRow, bind_column: _BindColumn
) -> tuple[list[_Cell], _UnitAndText | None, _UnitAndText | None]:
    """Return a row's cells that name variables, its age, and its follow-up. Refuse a row of an unrelated table."""
    cells: list[_Cell] = []
    age = follow_up = None
    for heading, text in row.row.items():
        name, unit = parse_heading(heading)
        if name in FOLLOW_UP_HEADINGS:
            follow_up = unit, text
        elif name == "age" and reads_age_as_birth_date(spec):
            age = unit, text
        elif binding := bind_column(name):
            cells.append(_Cell(binding, unit, text))
    if not cells and not age and not any(bind_column(plain_name(heading)) for heading in row.blank):
        raise WardcastError(f"{NO_KNOWN_COLUMN} of {spec.name}, or one of its codes.")
    return cells, age, follow_up


def _set_aside_report_texts(spec: ModelSpec, cells: list[_Cell]) -> tuple[list[_Cell], dict[str, str]]:
    """Return a row's cells without its reports' texts, and those by variable. Each report is left one cell."""
    kept = []
    text_cells: dict[str, list[_Cell]] = {}
    for cell in cells:
        name = cell.binding.variable_name
        if cell.binding.holds_text or (spec.variables[name].text and _is_prose(cell.text)):
            text_cells.setdefault(name, []).append(cell)
        else:
            kept.append(cell)
    for name, (first, *_) in text_cells.items():
        if all(cell.binding.variable_name != name for cell in kept):
            kept.append(first._replace(unit=None, text="yes"))
    return kept, {name: "\n\n".join(cell.text for cell in parts) for name, parts in text_cells.items()}


def _is_prose(cell: str) -> bool:
    """Return whether a report's own cell is its text, and not its date or a yes or no."""
    has_date = cell[:1].isdecimal() or any(character.isdecimal() for character in cell[-4:])
    return not (is_yes_or_no(cell) or (has_date and len(cell.split()) <= _MAX_WORDS_IN_DATE))


def _refuse_unread_time(spec: ModelSpec, row: TableRow, bind_column: _BindColumn) -> None:
    """Refuse an undated row that holds a date and time in a column which is not read, if the model works by the hour.

    It is probably a flow sheet whose time column has an unknown heading. As a cohort, each row would start a stay.
    """
    if not spec.step or spec.step >= DAY:
        return
    for heading, text in row.row.items():
        is_unread = not column_role(heading) and not bind_column(plain_name(heading))
        if is_unread and ":" in text and all(split_date_and_time(text)):
            raise WardcastError(
                f'has a time under "{heading[:40]}", a heading that is not known. If its values were taken then, '
                'head that column "time". Otherwise remove the column.'
            )


def reads_age_as_birth_date(spec: ModelSpec) -> bool:
    """Return whether the model needs a birth date, and has no variable of its own named `age`."""
    has_birth_date = any(variable.element == "birthDate" for variable in spec.variables.values())
    return has_birth_date and "age" not in spec.variables


def _make_episode_record_id(cells_by_role: Mapping[str, str], start: str | None, end: str | None) -> str | None:
    """Return an id for the episode as one visit's row gives it, or None if the table is not one of visits.

    Each visit's row repeats the episode, perhaps with a longer follow-up. With ids of their own, those records do not
    replace one another, so the longest follow-up counts in whatever order the rows come.
    """
    patient = cells_by_role.get("mrn") or cells_by_role.get("patient") or cells_by_role.get("id")
    return content_id("row", patient, start, end) if patient and start and end and "time" in cells_by_role else None


@dataclass
class _RowEpisode:
    """The start and end of a row's episode, as text, from which the times of its other cells are worked out."""

    reader: RowEntryReader
    row: TableRow
    start: str | None
    end: str | None

    def start_instant(self) -> int:
        """Return the start in ms since the epoch. Raise an error if the row has none."""
        return self.reader.mapping.timestamps.require_instant(self.reader.to_iso_time(self.row, self.start), "time")

    def time_after_start(self, milliseconds: int) -> str:
        return format_instant(self.start_instant() + milliseconds)

    def time_of_occurrence(self, cell: _Cell) -> str | None:
        """Return when a stay, diagnosis or treatment happened, or None if it did not. A yes means at the start."""
        if cell.unit == HOURS_AFTER_START_UNIT:
            return self.time_after_start(parse_duration_cell(self.row, "hours", cell.text))
        if cell.text.casefold() in NO_WORDS:
            return None
        return self.start if cell.text.casefold() in YES_WORDS else cell.text

    def place_outcome(self, cell: _Cell) -> str | None:
        """Return when an outcome happened, or None if it did not. A plain yes means at the end of follow-up.

        An outcome at the very start would count as one that the patient came with, and the row would be left out of
        training. So it is moved to a second later, and `end` is moved with it if need be.
        """
        variable_name = cell.binding.variable_name
        variable = self.reader.mapping.spec.variables[variable_name]
        is_stated_time = False
        if not (variable.is_occurrence or variable.is_stay):  # a measurement that defines the outcome
            onset = self.end
        elif cell.unit != HOURS_AFTER_START_UNIT and cell.text.casefold() in YES_WORDS:
            if not self.end:
                raise WardcastError(
                    f"says that {variable_name} happened, but not when. Give its date, or a follow_up column."
                )
            onset = self.end
        else:
            onset = self.time_of_occurrence(cell)
            is_stated_time = cell.unit != HOURS_AFTER_START_UNIT

        if not (onset and self._is_at_start(onset)):
            return onset
        if is_stated_time and not self._is_bare_date(onset):
            return onset  # a stated time of day that equals the start's does say that the patient came with it
        if self.end and self._is_at_start(self.end):
            self.end = self.time_after_start(SECOND)
        return self.time_after_start(SECOND)

    def _is_at_start(self, time: str) -> bool:
        timestamps = self.reader.mapping.timestamps
        try:
            return timestamps.require_instant(self.reader.to_iso_time(self.row, time), "time") == self.start_instant()
        except WardcastError:
            return False  # the cell's own entry will be refused, or read as undated

    def _is_bare_date(self, time: str) -> bool:
        """Return whether a time has no time of day, and so stands for a whole day or longer."""
        return self.reader.mapping.timestamps.parse(self.reader.to_iso_time(self.row, time) or "").length > 0
