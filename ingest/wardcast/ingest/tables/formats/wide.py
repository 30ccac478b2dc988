"""A wide table's row, with a column for each variable, to entries. An error's message continues a sentence."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import IGNORED_STAGE_REASONS, count_unmapped_code, is_known_status, parse_status
from wardcast.ingest.fhir.elements import CodeableConcept
from wardcast.ingest.items import IgnoredItem, content_id
from wardcast.ingest.tables.entries import RowEntry, RowEntryReader
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, is_yes_or_no
from wardcast.ingest.tables.parsing.durations import UNDATED_EPISODE_START, birth_date_from_age, parse_duration_cell
from wardcast.ingest.tables.parsing.headings import FOLLOW_UP_HEADINGS, long_column_role, parse_heading
from wardcast.ingest.tables.parsing.statuses import find_fhir_status
from wardcast.ingest.tables.rows import TableRow
from wardcast.records.times import SECOND, format_instant
from wardcast.spec.schema import ModelSpec

HOURS_AFTER_START_UNIT = "hours after the start"
"""The unit of an occurrence's column whose cells say how long into the episode it happened."""
WIDE_ROLES = ("patient", "id", "time", "date", "end", "known", "follow_up")
"""The roles of the columns that are always read, beside the variables'."""
STATUS_ROLES = ("status", "error")
_IN_ERROR = "entered-in-error"


class ColumnBinding(NamedTuple):
    variable_name: str  # the variable's
    kind: str
    code: CodeableConcept
    is_matched_by_name: bool  # by the variable's own name, and not a code
    unit: str | None = None  # in brackets after that name


class _Cell(NamedTuple):
    column: ColumnBinding
    unit: str | None  # in brackets after its heading
    text: str


def read_wide_row(
    reader: RowEntryReader, row: TableRow, roles: Mapping[str, str], column_of: Callable[[str], ColumnBinding | None]
) -> Iterator[RowEntry | IgnoredItem | WardcastError]:
    """Yield what a row says, under its status if it has one."""
    entries = _cell_entries(reader, row, roles, column_of)
    headings = [
        heading
        for heading in (*row.row, *row.blank)
        if long_column_role(heading) in STATUS_ROLES and not column_of(parse_heading(heading)[0])
    ]
    if not headings:
        yield from entries
        return
    names = {parse_heading(heading)[0] for heading in (*row.row, *row.blank)}
    is_flow_sheet = row.dated and names.isdisjoint(FOLLOW_UP_HEADINGS) and "end" not in roles
    status = _status(reader, row, headings, is_flow_sheet=is_flow_sheet)
    if reason := IGNORED_STAGE_REASONS.get(parse_status(status)):
        yield IgnoredItem(reason)
    for entry in entries if is_flow_sheet or not reason else ():
        if is_flow_sheet and isinstance(entry, RowEntry) and entry.kind == "Observation":
            yield entry._replace(status=status, is_revisable=True)
        elif not reason:  # the patient's sex or stay is not taken back with one row that repeats it
            yield entry


def _status(reader: RowEntryReader, row: TableRow, headings: list[str], *, is_flow_sheet: bool) -> str | None:
    """Return the FHIR status that a row has under some headings, and report as unread those that hold something else.

    A column named "status" is as often the patient's, and in a cohort it is the outcome. So a letter, such as D, is not
    read, and in a cohort nor is any word but one for an error.
    """
    statuses = []
    for heading in filter(row.row.__contains__, headings):
        cell = row.row[heading]
        if long_column_role(heading) == "error":
            status = _IN_ERROR if cell.casefold() in YES_WORDS else None
            is_read = is_flow_sheet and is_yes_or_no(cell)
        else:
            status = find_fhir_status(cell) if len(cell) > 1 else None
            is_read = is_known_status(status) if is_flow_sheet else status == _IN_ERROR
        if not is_read:
            count_unmapped_code(reader.mapping.survey, "column", CodeableConcept(text=parse_heading(heading)[0]))
        elif status:
            statuses.append(status)
    return max(statuses, key=parse_status, default=None)


def _cell_entries(
    reader: RowEntryReader, row: TableRow, roles: Mapping[str, str], column_of: Callable[[str], ColumnBinding | None]
) -> Iterator[RowEntry | WardcastError]:
    """Yield an entry for each cell that the model reads. An age that cannot be read is yielded as its error."""
    spec = reader.mapping.spec
    cells: list[_Cell] = []
    age = follow_up = None
    for heading, text in row.row.items():
        name, unit = parse_heading(heading)
        if name in FOLLOW_UP_HEADINGS:
            follow_up = unit, text
        elif name == "age" and _takes_age(spec):
            age = unit, text
        elif column := column_of(name):
            cells.append(_Cell(column, unit, text))
    if not cells and not age and not any(column_of(parse_heading(heading)[0]) for heading in row.blank):
        raise WardcastError(f"has no column that names a variable of {spec.name}, or one of its codes.")

    starts = spec.episode.starts
    start_cells = [cell for cell in cells if cell.column.variable_name == starts]
    began = next((cell.text for cell in start_cells if not is_yes_or_no(cell.text)), None)
    time = roles.get("time") or began or (None if row.dated else UNDATED_EPISODE_START)
    course = _Course(reader, row, began or time, roles.get("end"))
    if follow_up:
        course.end = course.after(parse_duration_cell(row, *follow_up))
    # A row of a cohort is an episode. One of a flow sheet, which has times and nothing more, is not.
    if (not row.dated or follow_up) and not start_cells and (start_column := column_of(starts)):
        cells.append(_Cell(start_column, None, "yes"))

    labels = spec.label_variables
    onsets = {cell: course.onset(cell) for cell in cells if cell.column.variable_name in labels}
    for cell in cells:
        column, variable = cell.column, spec.variables[cell.column.variable_name]
        unit = variable.unit if cell.unit is None and column.is_matched_by_name else cell.unit
        entry = RowEntry(column.kind, column.code, cell.text, unit=unit, time=time, known=roles.get("known"))
        if variable.is_occurrence or variable.is_stay:
            if cell.unit != HOURS_AFTER_START_UNIT and cell.text.casefold() in NO_WORDS:
                continue
            entry = entry._replace(time=onsets[cell] if cell in onsets else course.time_of(cell))
            if column.variable_name == starts:
                entry = entry._replace(end=course.end, resource_id=_visit_id(roles, began, course.end))
        elif cell in onsets:
            entry = entry._replace(time=onsets[cell] or time)
        yield entry
    if age and all(cell.column.kind != "birthDate" for cell in cells):
        try:
            yield RowEntry("birthDate", value=birth_date_from_age(row, course.start_instant(), *age))
        except WardcastError as error:
            yield error


def _takes_age(spec: ModelSpec) -> bool:
    """Say whether a column headed `age` stands for a birth date."""
    has_birth_date = any(variable.element == "birthDate" for variable in spec.variables.values())
    return has_birth_date and "age" not in spec.variables


def _visit_id(roles: Mapping[str, str], began: str | None, end: str | None) -> str | None:
    """Give each visit's record of the episode an id of its own, so that the longest follow-up stands in any order."""
    patient = roles.get("mrn") or roles.get("patient") or roles.get("id")
    return content_id("row", patient, began, end) if patient and began and end and "time" in roles else None


@dataclass
class _Course:
    """The start and end of a row's episode, as its cells give them, and the times that are counted from those."""

    reader: RowEntryReader
    row: TableRow
    start: str | None
    end: str | None

    def start_instant(self) -> int:
        return self.reader.mapping.timestamps.require_instant(self.reader.to_iso_time(self.row, self.start), "time")

    def after(self, length: int) -> str:
        return format_instant(self.start_instant() + length)

    def time_of(self, cell: _Cell) -> str | None:
        """Return when an occurrence happened, or None if it did not. A plain yes means at the start."""
        if cell.unit == HOURS_AFTER_START_UNIT:
            return self.after(parse_duration_cell(self.row, "hours", cell.text))
        if cell.text.casefold() in NO_WORDS:
            return None
        return self.start if cell.text.casefold() in YES_WORDS else cell.text

    def onset(self, cell: _Cell) -> str | None:
        """Return when an outcome happened, or None if it did not. A plain yes means at the end of follow-up.

        An outcome at the very start would count as one from before the episode, and its patient would teach nothing.
        So it moves to a second later, and takes the end of follow-up with it.
        """
        variable = self.reader.mapping.spec.variables[cell.column.variable_name]
        if not (variable.is_occurrence or variable.is_stay):
            when, is_counted = self.end, True
        elif cell.unit != HOURS_AFTER_START_UNIT and cell.text.casefold() in YES_WORDS:
            if not self.end:
                raise WardcastError(
                    f"says that {cell.column.variable_name} happened, but not when. Give its date, or a follow_up column."
                )
            when, is_counted = self.end, True
        else:
            when, is_counted = self.time_of(cell), cell.unit == HOURS_AFTER_START_UNIT
        # A time of day that equals the start's is left alone: it says that the patient came with the outcome.
        if not (when and self._is_start(when) and (is_counted or self._is_day(when))):
            return when
        if self.end and self._is_start(self.end):
            self.end = self.after(SECOND)
        return self.after(SECOND)

    def _is_start(self, text: str) -> bool:
        stamps = self.reader.mapping.timestamps
        try:
            return stamps.require_instant(self.reader.to_iso_time(self.row, text), "time") == self.start_instant()
        except WardcastError:
            return False  # the cell's own entry will be refused, or read as undated

    def _is_day(self, text: str) -> bool:
        return self.reader.mapping.timestamps.parse(self.reader.to_iso_time(self.row, text) or "").length > 0
