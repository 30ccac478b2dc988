"""Which of a cohort's columns give the outcome, the follow-up and the patient, where its author does not say."""

import re
from collections import Counter
from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.errors import WardcastError
from wardcast.ingest.tables.cohorts.translation import is_same_code, means_unknown
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, normalise_code
from wardcast.ingest.tables.parsing.durations import milliseconds_per_unit
from wardcast.ingest.tables.parsing.headings import column_role, parse_heading
from wardcast.ingest.tables.sheets.discretisation import MAX_CATEGORIES
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.spec.writing import to_valid_name

_EVENT = re.compile(r"(.*_)?(status|event|death|died|dead|outcome|recur|recurrence|relapse)|etype")
_TIME = re.compile(
    r"(.*_|.?|fu|os|surv|[drp]fs)time|(.*_)?follow_?up(_.*)?|(.*_)?surv(ival)?(_.*)?|os|duration|t?stop|(.*_)?(hours|days|weeks|months|years)"
)
_AGE = re.compile(r"(.*_)?age(_.*)?")
_ID = re.compile(r"p?id|.*_id|patient|subject|seqn|simulated_case")
_TAKEN = {"all", "start", "birth_date", "period", "age"}


def looks_like_an_outcome(plain: str) -> bool:
    return bool(_EVENT.fullmatch(plain)) or _looks_like_follow_up(plain)


def _looks_like_follow_up(plain: str) -> bool:
    return bool(_TIME.fullmatch(plain)) and not _AGE.fullmatch(plain)


def choose_unused_name(text: str, taken: dict[str, Any]) -> str:
    name = to_valid_name(text.casefold())[:55]
    while name in (*_TAKEN, *taken) or column_role(name):
        name += "_of"
    return name


class ColumnGuesser:
    """Gathers a model file's `table` section, the headings that it has `used`, and a note on each guess."""

    def __init__(self, sheet: Sheet, ignored: list[str]) -> None:
        self._sheet, self._plain = sheet, {heading: parse_heading(heading)[0] for heading in sheet.columns}
        self.table_section: dict[str, Any] = {}
        self.used_headings, self.notes = set(map(sheet.find_heading, ignored)), list[str]()

    def choose_outcomes(self, asked: list[str]) -> dict[str, tuple[str, str]]:
        """Return each outcome's heading, and the value that means it if the column is not yes and no."""
        if not asked:
            flags = [heading for heading in self._plain if heading not in self.used_headings and self._is_flag(heading)]
            named = [heading for heading in self._plain if _EVENT.fullmatch(self._plain[heading])]
            named = [heading for heading in named if heading not in self.used_headings]
            if not (asked := [own for own in named if own in flags][:1] or ([] if named else flags[-1:])):
                raise WardcastError("Say which column is the outcome, as --outcome death:status=2.")
            self.notes.append(f"Guessed: the outcome is {asked[0]}. If not, give --outcome.")
        outcomes: dict[str, tuple[str, str]] = {}
        for text in asked:
            name, heading, value = self._parse_outcome(text)
            default_name = f"{self._plain[heading]}_{value}" if value else self._plain[heading]
            outcomes[choose_unused_name(name or default_name, outcomes)] = heading, value
            self.used_headings.add(heading)
        self.table_section["events"] = {name: self._event(name, *test) for name, test in outcomes.items()}
        return outcomes

    def _parse_outcome(self, text: str) -> tuple[str, str, str]:
        """Split `[NAME:]COLUMN[=VALUE]` into its three parts. A heading or a value may hold a colon."""
        named_column, _, value = (part.strip() for part in text.partition("="))
        if named_column.casefold() in map(str.casefold, self._sheet.columns):
            name, column = "", named_column
        else:
            name, _, column = named_column.partition(":") if ":" in named_column else ("", "", named_column)
        heading = self._sheet.find_heading(column.strip())
        statuses = self._statuses(heading)
        if not (any(is_same_code(status, value) for status in statuses) if value else self._is_flag(heading)):
            raise WardcastError(
                f"Say which value of {heading} is the outcome, as --outcome {heading}=VALUE. "
                f"It holds: {', '.join(status[:40] for status in statuses[:10]) or 'nothing'}."
            )
        return name.strip(), heading, value

    def _statuses(self, heading: str) -> list[str]:
        """Return a column's distinct values, less those that stand for an unknown one."""
        codes = {
            normalise_code(cell).casefold(): normalise_code(cell) for cell in sorted(set(self._sheet.columns[heading]))
        }
        return [code for code in codes.values() if not means_unknown(code)]

    def _is_flag(self, heading: str) -> bool:
        statuses = {status.casefold() for status in self._statuses(heading)}
        return bool(statuses & YES_WORDS and statuses & NO_WORDS) and statuses <= YES_WORDS | NO_WORDS

    def _event(self, name: str, heading: str, value: str) -> dict[str, Any]:
        """Return an entry of `table.events`. It lists the values that mean no, so that no new word passes for one."""
        if unknown := sum(map(means_unknown, self._sheet.columns[heading])):
            self.notes.append(f"{heading} is empty or unknown in {unknown:,} rows, which will teach nothing.")
        if not value:
            return {"if": heading}
        event: dict[str, Any] = {"if": f"{heading}={value}"}
        others = [status for status in self._statuses(heading) if not is_same_code(status, value)]
        if 0 < len(others) <= MAX_CATEGORIES:
            event["otherwise"] = others
        if 1 < len(others) <= MAX_CATEGORIES:
            self.notes.append(
                f"Guessed: there was no {name} where {heading} is {' or '.join(others)}. "
                "If one of these means that nobody knows, delete it under `otherwise`."
            )
        return event

    def _lengths(self, text: str, option: str) -> tuple[str, Floats]:
        """Return a column's heading with its unit, and its values in milliseconds."""
        plain, unit = parse_heading(text)
        heading = next((own for own in self._plain if self._plain[own] == plain), None) or self._sheet.find_heading(
            text
        )
        if (numbers := self._sheet.parse_numeric_column(heading)) is None:
            lines = zip(self._sheet.line_numbers, self._sheet.columns[heading], strict=True)
            odd = (f' Line {line} has "{cell[:40]}".' for line, cell in lines if self._sheet.parse_number(cell) is None)
            raise WardcastError(f"{heading} must hold lengths of time, as numbers.{next(odd, '')}")
        named = re.search(r"(hour|day|week|month|year)s?$", plain)
        if not (unit := unit or parse_heading(heading)[1] or (named and f"{named[1]}s")):
            if not np.nanmax(numbers) > 1000:
                raise WardcastError(f'Give the unit of {heading}, as {option} "{heading} (months)".')
            unit = "days"
            self.notes.append(f'Guessed: {heading} is in days. If not, give {option} "{heading} (UNIT)".')
        self.used_headings.add(heading)
        if not (size := milliseconds_per_unit(unit)):
            raise WardcastError(f'"{unit}" is not hours, days, weeks, months or years.')
        return f"{plain} ({unit.casefold()})", np.array(numbers) * size

    def choose_follow_up(self, text: str | None, event: str) -> Floats | None:
        if not text:
            times = [
                h
                for h, plain in self._plain.items()
                if _looks_like_follow_up(plain)
                and h not in self.used_headings
                and self._sheet.parse_numeric_column(h)
                and not self._sheet.is_yes_no_column(h)
            ]
            if not times:
                return None
            text = next((own for own in times if own[:1] == event[:1]), times[0])
            self.notes.append(f"Guessed: follow-up is {text}. If not, give --follow-up.")
        self.table_section["follow_up"], lengths = self._lengths(text, "--follow-up")
        return lengths

    def changes_between_visits(self, heading: str) -> bool:
        """Say whether some patient has two values in a column."""
        if "visit" not in self.table_section or "patient" not in self.table_section:
            return False
        pairs = zip(self._sheet.columns[self.table_section["patient"]], self._sheet.columns[heading], strict=True)
        values = Counter(patient for patient, cell in set(pairs) if not means_unknown(cell))
        return max(values.values(), default=0) > 1

    def choose_row_keys(self, patient: str | None, visit: str | None, only: dict[str, str]) -> None:
        """Find what names a patient, and what tells a patient's rows apart."""
        sheet = self._sheet
        patient = patient or next((own for own, plain in self._plain.items() if _ID.fullmatch(plain)), None)
        if patient and not self._statuses(sheet.find_heading(patient)):
            raise WardcastError(f"The column {patient} names no patient. Fill it in, delete it, or give --patient.")
        if patient:
            self.used_headings.add(patient := sheet.find_heading(patient))
            self.table_section["patient"], ids = patient, sheet.columns[patient]
            if len(set(ids)) < len(ids) and not (only or visit):
                apart = [
                    h
                    for h, cells in sheet.columns.items()
                    if h not in self.used_headings and len(set(zip(ids, cells, strict=True))) == len(ids)
                ]
                if not apart:
                    raise WardcastError(
                        f"Some rows share a {patient}. Give --visit for their times, or --only to keep one of each."
                    )
                if len(values := sorted(set(sheet.columns[apart[0]]))) <= 5 and len(set(Counter(ids).values())) == 1:
                    only = {apart[0]: normalise_code(values[-1])}
                    self.notes.append(f"Guessed: keep the rows with {apart[0]}={only[apart[0]]}. If not, give --only.")
                else:
                    visit = apart[0]
                    self.notes.append(f"Guessed: each row is a visit, at {visit}. If not, give --visit.")
        if visit:
            self.table_section["visit"] = self._lengths(visit, "--visit")[0]
        if only:
            self.table_section["only"] = only
            self.used_headings |= set(map(sheet.find_heading, only))
