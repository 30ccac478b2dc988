"""Works out which of a cohort's columns give the outcome, the follow-up, the patient and the time of a visit.

`model_draft` uses this for `wardcast model init`. What the user gave as options is checked, and the rest is guessed
from the headings and the values. The result is the `table` section of a model file (see docs/reference/model-file.md),
and notes that tell the user of each guess and how to overrule it.

A cohort is a study's table, with a row for each patient or visit. A `Sheet` holds it in memory, as columns of text.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.cells import is_same_code, means_unknown, normalise_code
from wardcast.ingest.tables.parsing.durations import milliseconds_per_unit
from wardcast.ingest.tables.parsing.headings import column_role, parse_heading, plain_name
from wardcast.ingest.tables.sheets.discretisation import MAX_CATEGORIES
from wardcast.ingest.tables.sheets.sheet import Sheet, has_only_yes_and_no
from wardcast.phrases import phrase_count
from wardcast.spec.writing import to_valid_name

# These match a heading's plain name: in lower case, with underscores, and without its unit.
_OUTCOME_NAME = re.compile(r"(.*_)?(status|event|death|died|dead|outcome|recur|recurrence|relapse)|etype")
_DURATION_NAME = re.compile(
    r"(.*_|.?|fu|os|surv|[drp]fs)time|(.*_)?follow_?up(_.*)?|(.*_)?surv(ival)?(_.*)?|os|duration|t?stop"
    r"|(.*_)?(hours|days|weeks|months|years)"
)
_AGE_NAME = re.compile(r"(.*_)?age(_.*)?")
_PATIENT_NAME = re.compile(r"p?id|.*_id|patient|subject|seqn|simulated_case")
_UNIT_AT_END_OF_NAME = re.compile(r"(hour|day|week|month|year)s?$")

_RESERVED_NAMES = {"all", "start", "birth_date", "period", "age"}
"""The names that a draft uses for its own variables, nodes and arcs."""
_MAX_NAME_LENGTH = 55
_SURELY_DAYS_ABOVE = 1000
"""A column of lengths with no unit is taken to be in days if it goes above this."""
_MAX_ROW_TYPES = 5
"""If a column with up to this many values tells a patient's rows apart, it may be their type and not their time."""


class OutcomeColumn(NamedTuple):
    """Where a table says that an outcome happened."""

    heading: str
    value: str  # the value that means the outcome; empty for a column of yes and no


def looks_like_an_outcome(name: str) -> bool:
    """Return whether a heading's plain name suggests an outcome or a follow-up, which must not become a predictor."""
    return bool(_OUTCOME_NAME.fullmatch(name)) or _looks_like_follow_up(name)


def _looks_like_follow_up(name: str) -> bool:
    return bool(_DURATION_NAME.fullmatch(name)) and not _AGE_NAME.fullmatch(name)


def choose_unused_name(text: str, taken: Collection[str]) -> str:
    """Return a valid variable name from `text`, adding "_of" while it is taken or is a heading such as "time"."""
    name = to_valid_name(text.casefold())[:_MAX_NAME_LENGTH]
    # A name such as "care_unit" has the role "unit" whatever is added to it. A wide table does not read that role.
    while name in _RESERVED_NAMES or name in taken or column_role(name) not in (None, "unit"):
        name += "_of"
    return name


class ColumnGuesser:
    """Builds the `table` section for one sheet. Call `choose_outcomes`, `choose_follow_up`, then `choose_row_keys`."""

    def __init__(self, sheet: Sheet, ignored: list[str]) -> None:
        self._sheet = sheet
        self._name_by_heading = {heading: plain_name(heading) for heading in sheet.columns}
        self.table_section: dict[str, Any] = {}
        self.used_headings = set(map(sheet.find_heading, ignored))
        """The columns that are ignored or have been given a job, and so cannot be predictors."""
        self.notes: list[str] = []

    def choose_outcomes(self, options: list[str]) -> dict[str, OutcomeColumn]:
        """Fill in `events`, and return each outcome's column by the outcome's name.

        Each option is "[NAME:]COLUMN[=VALUE]". With none, one outcome is guessed.
        """
        outcomes: dict[str, OutcomeColumn] = {}
        for option in options or [self._guess_outcome_heading()]:
            name, column = self._parse_outcome_option(option)
            if not name:
                column_name = self._name_by_heading[column.heading]
                name = f"{column_name}_{column.value}" if column.value else column_name
            outcomes[choose_unused_name(name, outcomes)] = column
            self.used_headings.add(column.heading)
        self.table_section["events"] = {name: self._build_event(name, column) for name, column in outcomes.items()}
        return outcomes

    def _guess_outcome_heading(self) -> str:
        """Return the first yes-or-no column that is named like an outcome or, if no column is so named, the last."""
        unused = self._unused_headings()
        yes_no_headings = [heading for heading in unused if self._is_yes_no(heading)]
        named_like_outcome = [heading for heading in unused if _OUTCOME_NAME.fullmatch(self._name_by_heading[heading])]
        if named_like_outcome:
            candidates = [heading for heading in named_like_outcome if heading in yes_no_headings]
        else:
            candidates = yes_no_headings[-1:]
        if not candidates:
            raise WardcastError("Say which column is the outcome, as --outcome death:status=2.")
        self.notes.append(f"Guessed: the outcome is {candidates[0]}. If not, give --outcome.")
        return candidates[0]

    def _parse_outcome_option(self, option: str) -> tuple[str, OutcomeColumn]:
        """Return the name in "[NAME:]COLUMN[=VALUE]", which may be empty, and the column, checked against the sheet."""
        column_text, _, value = (part.strip() for part in option.partition("="))
        name = ""
        is_heading = column_text.casefold() in map(str.casefold, self._sheet.columns)  # a heading may hold a colon
        if ":" in column_text and not is_heading:
            name, _, column_text = column_text.partition(":")
        heading = self._sheet.find_heading(column_text.strip())
        known_values = self._known_values(heading)
        is_usable = any(is_same_code(known, value) for known in known_values) if value else self._is_yes_no(heading)
        if not is_usable:
            raise WardcastError(
                f"Say which value of {heading} is the outcome, as --outcome {heading}=VALUE. "
                f"It holds: {', '.join(known[:40] for known in known_values[:10]) or 'nothing'}."
            )
        return name.strip(), OutcomeColumn(heading, value)

    def _build_event(self, name: str, column: OutcomeColumn) -> dict[str, Any]:
        """Return an entry of `table.events`. It lists the values that mean no, so that no new word passes for one."""
        heading, value = column
        if unknown_count := sum(map(means_unknown, self._sheet.columns[heading])):
            unknown_rows = phrase_count(unknown_count, "row")
            self.notes.append(f"{heading} is empty or unknown in {unknown_rows}, which will teach nothing.")
        if not value:
            return {"if": heading}
        event: dict[str, Any] = {"if": f"{heading}={value}"}
        other_values = [known for known in self._known_values(heading) if not is_same_code(known, value)]
        if 0 < len(other_values) <= MAX_CATEGORIES:
            event["otherwise"] = other_values
        if 1 < len(other_values) <= MAX_CATEGORIES:
            self.notes.append(
                f"Guessed: there was no {name} where {heading} is {' or '.join(other_values)}. "
                "If one of these means that nobody knows, delete it under `otherwise`."
            )
        return event

    def choose_follow_up(self, option: str | None, outcome_heading: str) -> Floats | None:
        """Fill in `follow_up`, and return each row's in ms, with NaN for blanks. Return None if no column gives it."""
        if not option:
            candidates = [
                heading
                for heading in self._unused_headings()
                if _looks_like_follow_up(self._name_by_heading[heading])
                and self._sheet.parse_numeric_column(heading)
                and not self._sheet.is_yes_no_column(heading)
            ]
            if not candidates:
                return None
            # Prefer one with the outcome's initial, as "dtime" goes with "death" and "rtime" with "recur".
            option = next((heading for heading in candidates if heading[:1] == outcome_heading[:1]), candidates[0])
            self.notes.append(f"Guessed: follow-up is {option}. If not, give --follow-up.")
        heading_with_unit, follow_ups = self._use_duration_column(option, "--follow-up")
        self.table_section["follow_up"] = heading_with_unit
        return follow_ups

    def _use_duration_column(self, option: str, option_name: str) -> tuple[str, Floats]:
        """Mark a column of lengths of time as used. Return "name (unit)" for the model file, and its values in ms.

        The unit is the option's, or the heading's, or ends the name as in "os_months". Failing those it is guessed.
        """
        name, unit = parse_heading(option)
        same_name = (heading for heading, column_name in self._name_by_heading.items() if column_name == name)
        heading = next(same_name, None) or self._sheet.find_heading(option)
        numbers = self._sheet.parse_numeric_column(heading)
        if numbers is None:
            examples = (
                f' Line {line_number} has "{cell[:40]}".'
                for line_number, cell in self._sheet.numbered_cells(heading)
                if self._sheet.parse_number(cell) is None
            )
            raise WardcastError(f"{heading} must hold lengths of time, as numbers.{next(examples, '')}")

        _, unit_in_heading = parse_heading(heading)
        unit = unit or unit_in_heading
        if not unit and (unit_in_name := _UNIT_AT_END_OF_NAME.search(name)):
            unit = f"{unit_in_name[1]}s"
        if not unit:
            if not np.nanmax(numbers) > _SURELY_DAYS_ABOVE:
                raise WardcastError(f'Give the unit of {heading}, as {option_name} "{heading} (months)".')
            unit = "days"
            self.notes.append(f'Guessed: {heading} is in days. If not, give {option_name} "{heading} (UNIT)".')
        self.used_headings.add(heading)
        unit_length = milliseconds_per_unit(unit)
        if not unit_length:
            raise WardcastError(f'"{unit}" is not hours, days, weeks, months or years.')
        return f"{name} ({unit.casefold()})", np.array(numbers) * unit_length

    def choose_row_keys(self, patient: str | None, visit: str | None, only: dict[str, str]) -> None:
        """Fill in `patient` and, if patients have several rows, what tells those apart: `visit` or `only`."""
        sheet = self._sheet
        named_like_id = (heading for heading, name in self._name_by_heading.items() if _PATIENT_NAME.fullmatch(name))
        patient = patient or next(named_like_id, None)
        if patient:
            patient_heading = sheet.find_heading(patient)
            if not self._known_values(patient_heading):
                raise WardcastError(f"The column {patient} names no patient. Fill it in, delete it, or give --patient.")
            self.used_headings.add(patient_heading)
            self.table_section["patient"] = patient_heading
            patient_ids = sheet.columns[patient_heading]
            if len(set(patient_ids)) < len(patient_ids) and not (only or visit):
                visit, only = self._guess_visit_or_only(patient_heading)
        if visit:
            heading_with_unit, _ = self._use_duration_column(visit, "--visit")
            self.table_section["visit"] = heading_with_unit
        if only:
            self.table_section["only"] = only
            self.used_headings |= set(map(sheet.find_heading, only))

    def _guess_visit_or_only(self, patient_heading: str) -> tuple[str | None, dict[str, str]]:
        """Find the first column that tells each patient's rows apart. Return it as `visit`, or as `only`'s filter.

        If it has few values and all patients have the same number of rows, it is taken for a type of row, such as one
        for recurrence and one for death, and only the last type is kept. Otherwise it is the time of a visit.
        """
        columns = self._sheet.columns
        patient_ids = columns[patient_heading]
        for heading in self._unused_headings():
            if len(set(zip(patient_ids, columns[heading], strict=True))) == len(patient_ids):
                break
        else:
            raise WardcastError(
                f"Some rows share a {patient_heading}. Give --visit for their times, or --only to keep one of each."
            )
        values = sorted(set(columns[heading]))
        rows_per_patient = set(Counter(patient_ids).values())
        if len(values) <= _MAX_ROW_TYPES and len(rows_per_patient) == 1:
            kept_value = normalise_code(values[-1])
            self.notes.append(f"Guessed: keep the rows with {heading}={kept_value}. If not, give --only.")
            return None, {heading: kept_value}
        self.notes.append(f"Guessed: each row is a visit, at {heading}. If not, give --visit.")
        return heading, {}

    def changes_between_visits(self, heading: str) -> bool:
        """Return whether the table is one of visits, and some patient has two different values in this column."""
        if "visit" not in self.table_section or "patient" not in self.table_section:
            return False
        patient_ids = self._sheet.columns[self.table_section["patient"]]
        distinct_pairs = set(zip(patient_ids, self._sheet.columns[heading], strict=True))
        value_counts = Counter(patient_id for patient_id, cell in distinct_pairs if not means_unknown(cell))
        return max(value_counts.values(), default=0) > 1

    def _unused_headings(self) -> list[str]:
        return [heading for heading in self._sheet.columns if heading not in self.used_headings]

    def _known_values(self, heading: str) -> list[str]:
        """Return a column's distinct values, in one spelling each, without blanks and words such as "unknown"."""
        codes = map(normalise_code, sorted(set(self._sheet.columns[heading])))
        distinct = {code.casefold(): code for code in codes}
        return [code for code in distinct.values() if not means_unknown(code)]

    def _is_yes_no(self, heading: str) -> bool:
        return has_only_yes_and_no(self._known_values(heading))
