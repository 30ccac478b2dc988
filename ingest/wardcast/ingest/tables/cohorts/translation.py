"""A cohort's row as its authors headed it, to one in the model's own names. An error's message continues a sentence."""

import re

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.items import IgnoredItem
from wardcast.ingest.tables.formats.wide import HOURS_AFTER_START_UNIT
from wardcast.ingest.tables.parsing.cells import YES_WORDS, is_blank, is_yes_or_no, normalise_code
from wardcast.ingest.tables.parsing.durations import UNDATED_EPISODE_START, parse_duration_cell
from wardcast.ingest.tables.parsing.headings import FOLLOW_UP_HEADINGS, column_role, parse_heading
from wardcast.ingest.tables.rows import TableRow
from wardcast.records.times import HOUR, format_instant, parse_instant
from wardcast.spec.schema import EventColumnSpec, ModelSpec

NOT_SELECTED = "a row that the model's table.only passes over"
UNKNOWN_OUTCOME = "a row whose outcome is empty or unknown"
UNKNOWN_FOLLOW_UP = "a row whose follow-up is empty"
EMPTY_ROW = "a row with no value"
_UNKNOWN = re.compile(
    r"(\d+\W+)?\W*(unk|unknown|missing|none given|no data|no information|undetermined|indeterminate|discrepancy|pending"
    r"|not[ _](available|applicable|known|reported|recorded|stated|evaluated|specified|collected))\W*"
)


def means_unknown(cell: str) -> bool:
    """Say whether a cell is empty, or is a word that stands in for a value.

    >>> [means_unknown(cell) for cell in ("[Not Available]", "9: Unknown", "Alive", "Dead, cause unknown")]
    [True, True, False, False]
    """
    return is_blank(cell) or bool(_UNKNOWN.fullmatch(cell.casefold()))


def is_same_code(cell: str, wanted: str) -> bool:
    return normalise_code(cell).casefold() == normalise_code(wanted).casefold()


def _plain(heading: str) -> str:
    return parse_heading(heading)[0]


class CohortTranslator:
    """Follows the `table` section of a model file."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._table = table = spec.table
        self._variables = {
            _plain(heading): (name, parse_heading(heading)[1])
            for name, headings in table.columns.items()
            for heading in headings
        }
        self._meanings = {name.casefold(): meanings for name, meanings in table.values.items()}
        self._events = [(name, event) for name, events in table.events.items() for event in events]
        self._labels = set(map(str.casefold, spec.label_variables))
        self._statuses = {_plain(event.column) for _, event in self._events}
        self._lengths = set(map(_plain, [*table.follow_up, *(event.at for _, event in self._events if event.at)]))
        self._ends = self._statuses | self._lengths
        self._dropped = self._ends | set(map(_plain, [*table.only, *table.patient, *table.visit, *table.ignore]))

    def variable_for_heading(self, heading: str) -> str:
        name = _plain(heading)
        return self._variables[name][0] if name in self._variables else heading

    def translate_row(self, row: TableRow) -> TableRow | IgnoredItem:
        """Return a row with its findings and its outcome, or why it teaches nothing."""
        if not row.row:
            return IgnoredItem(EMPTY_ROW)
        cells = {_plain(heading): cell for heading, cell in row.row.items()}
        blank = set(map(_plain, row.blank))
        for name in self._lengths.intersection(cells):
            if means_unknown(cells[name]):
                del cells[name]
                blank.add(name)
        for heading, wanted in self._table.only.items():
            if _plain(heading) in blank or not is_same_code(cells.get(_plain(heading), wanted), wanted):
                return IgnoredItem(NOT_SELECTED)
        findings = self._renamed(row, cells, self._dropped)
        follow_up = self._length(row, cells, self._table.follow_up)
        if follow_up is None and self._ends.intersection(cells):
            follow_up = self._table.followed
        # Without its outcome or its follow-up, a row would pass for a survivor's.
        if self._is_outcome_unknown(row, cells, blank):
            reason = UNKNOWN_OUTCOME
        elif follow_up is None and blank & {*self._ends, *FOLLOW_UP_HEADINGS}:
            reason = UNKNOWN_FOLLOW_UP
        else:
            return replace(findings, row=findings.row | self._ending(row, cells, follow_up))
        if not findings.dated or not (self._table.visit or "time" in map(column_role, findings.row)):
            return IgnoredItem(reason)
        # Another of this patient's rows may give the outcome, so this visit's findings stand.
        visit = {heading: cell for heading, cell in findings.row.items() if _plain(heading) not in self._labels}
        return replace(findings, row=visit | {"follow_up (hours)": "0"})

    def extract_findings(self, row: TableRow) -> TableRow:
        """Return a row with its findings alone, to be scored."""
        cells = {_plain(heading): cell for heading, cell in row.row.items()}
        findings = self._renamed(row, cells, {*self._dropped, *self._labels, *FOLLOW_UP_HEADINGS})
        starts = self._spec.episode.starts
        is_episode = {*cells, *map(_plain, row.blank)}.intersection(FOLLOW_UP_HEADINGS)
        if findings.dated and is_episode and starts not in map(str.casefold, findings.row):
            findings.row[starts] = "yes"
        return findings

    def _renamed(self, row: TableRow, cells: dict[str, str], dropped: set[str]) -> TableRow:
        """Return a row without its `dropped` columns, and with the model's names for its headings and values."""
        renamed = {}
        for heading, cell in row.row.items():
            name, unit = parse_heading(heading)
            if name in self._variables:
                name, stated_unit = self._variables[name]
                heading = f"{name} ({unit or stated_unit})" if unit or stated_unit else name
            elif name in dropped:
                continue
            meanings = self._meanings.get(name.casefold(), {})
            if (meant := next((value for key, value in meanings.items() if is_same_code(cell, key)), cell)) is not None:
                renamed[heading] = meant
        if patient := next((cells[name] for name in map(_plain, self._table.patient) if name in cells), None):
            others = {heading: cell for heading, cell in renamed.items() if column_role(heading) != "patient"}
            renamed = {"patient": normalise_code(patient)} | others
        blank = [
            self.variable_for_heading(heading)
            for heading in row.blank
            if _plain(heading) in self._variables or _plain(heading) not in dropped
        ]
        dated = row.dated and any(column_role(heading) in ("time", "date") for heading in (*renamed, *blank))
        if (visit := self._length(row, cells, self._table.visit)) is not None:
            renamed, dated = self._at_visit(renamed, visit), True
        elif set(map(_plain, row.blank)).intersection(map(_plain, self._table.visit)):
            raise WardcastError(f"has no {_plain(self._table.visit[0])}, so its visit cannot be placed.")
        return replace(row, row=renamed, dated=dated, blank=blank)

    def _at_visit(self, cells: dict[str, str], visit: int) -> dict[str, str]:
        """Date a visit's cells. What is noted at a visit counts from then, and not from the start."""
        time = format_instant(parse_instant(UNDATED_EPISODE_START) + visit)
        occurrences = {name.casefold() for name, variable in self._spec.variables.items() if variable.is_occurrence}
        dated = {
            heading: time if heading.casefold() in occurrences and cell.casefold() in YES_WORDS else cell
            for heading, cell in cells.items()
        }
        # The time goes first, since a variable named "start" also reads as one.
        return {"time": time} | dated | {self._spec.episode.starts: UNDATED_EPISODE_START, "time": time}

    def _is_outcome_unknown(self, row: TableRow, cells: dict[str, str], blank: set[str]) -> bool:
        if self._statuses & blank:
            return True
        for _, event in self._events:
            cell = cells.get(_plain(event.column))
            stated = [event.value or "", *event.otherwise]
            if cell and means_unknown(cell) and not any(is_same_code(cell, value) for value in stated):
                return True
        if row.dated and not any(name in cells for name in (*FOLLOW_UP_HEADINGS, *self._lengths)):
            return False  # a flow sheet's row, which holds only what happened at its time
        # Under an outcome's own name, an empty cell among dates says that it never happened.
        unanswered = {*map(_plain, row.unanswered), *(name for name, cell in cells.items() if means_unknown(cell))}
        return any(self.variable_for_heading(name).casefold() in self._labels for name in unanswered)

    def _ending(self, row: TableRow, cells: dict[str, str], follow_up: int | None) -> dict[str, str]:
        """Return the cells that say when each event happened, and how long the patient was followed."""
        times: dict[str, int] = {}
        for name, event in self._events:
            if _happened(cells.get(_plain(event.column)), event):
                time = self._length(row, cells, [event.at]) if event.at else follow_up
                if time is None:
                    raise WardcastError(f"says that {name} happened, but not when.")
                times[name] = min(time, times.get(name, time))
        ending = {f"{name} ({HOURS_AFTER_START_UNIT})": _hours(time) for name, time in times.items()}
        return ending if follow_up is None else ending | {"follow_up (hours)": _hours(follow_up)}

    def _length(self, row: TableRow, cells: dict[str, str], headings: list[str]) -> int | None:
        """Return the length of time under the first of some headings that the row has. The table's own unit stands."""
        for name, stated_unit in map(parse_heading, headings):
            if name in cells:
                unit = next(unit for plain, unit in map(parse_heading, row.row) if plain == name)
                return parse_duration_cell(row, unit or stated_unit, cells[name], name)
        return None


def _hours(length: int) -> str:
    return f"{length / HOUR:.9f}"


def _happened(cell: str | None, event: EventColumnSpec) -> bool:
    if cell is None:
        return False
    if event.value is None:
        if not is_yes_or_no(cell):
            raise WardcastError(f'gives {event.column} as "{cell[:40]}", which is neither yes nor no.')
        return cell.casefold() in YES_WORDS
    if event.otherwise and not any(is_same_code(cell, value) for value in (event.value, *event.otherwise)):
        raise WardcastError(
            f'gives {event.column} as "{cell[:40]}". Write one of: {", ".join([event.value, *event.otherwise])}; '
            "or leave it empty if it is unknown."
        )
    return is_same_code(cell, event.value)
