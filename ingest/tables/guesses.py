"""Which of a cohort's columns give the outcome, the follow-up and the patient, where its author does not say."""

import re
from collections import Counter
from typing import Any

import numpy as np

from ingest.tables.cells import plain_code
from ingest.tables.headings import heading_of, role_of
from ingest.tables.lengths import unit_length
from ingest.tables.sheets import Sheet
from wardcast.arrays import Floats
from wardcast.errors import WardcastError
from wardcast.model.writing import as_name

_EVENT = re.compile(r"(.*_)?(status|event|death|died|dead|outcome|recur|recurrence|relapse)|etype")
_TIME = re.compile(
    r"(.*_|.?|fu|os|surv|[drp]fs)time|(.*_)?follow_?up(_.*)?|(.*_)?surv(ival)?(_.*)?|os|duration|(.*_)?(hours|days|weeks|months|years)"
)
_ID = re.compile(r"p?id|.*_id|patient|subject|seqn|simulated_case")
_TAKEN = {"all", "start", "birth_date", "period", "age"}


def looks_like_an_outcome(plain: str) -> bool:
    return bool(_EVENT.fullmatch(plain) or _TIME.fullmatch(plain))


def free_name(text: str, taken: dict[str, Any]) -> str:
    name = as_name(text.casefold())[:55]
    while name in (*_TAKEN, *taken) or role_of(name):
        name += "_of"
    return name


class Guesses:
    """Gathers a model file's `table` section, the headings that it has `used`, and a note on each guess."""

    def __init__(self, sheet: Sheet, ignored: list[str]) -> None:
        self._sheet, self._plain = sheet, {heading: heading_of(heading)[0] for heading in sheet.columns}
        self.table: dict[str, Any] = {}
        self.used, self.notes = set(map(sheet.heading, ignored)), list[str]()

    def outcomes(self, asked: list[str]) -> dict[str, tuple[str, str]]:
        """Return each outcome's heading, and the value that means it if the column is not yes and no."""
        if not asked:
            flags = [heading for heading in self._plain if self._sheet.is_flag(heading)]
            named = [heading for heading in self._plain if _EVENT.fullmatch(self._plain[heading])]
            if not (asked := [own for own in named if own in flags][:1] or ([] if named else flags[-1:])):
                raise WardcastError("Say which column is the outcome, as --outcome death:status=2.")
            self.notes.append(f"Guessed: the outcome is {asked[0]}. If not, give --outcome.")
        found: dict[str, tuple[str, str]] = {}
        for text in asked:
            name, _, test = text.rpartition(":")
            column, _, value = (part.strip() for part in test.partition("="))
            heading = self._sheet.heading(column)
            if not (value in map(plain_code, self._sheet.columns[heading]) if value else self._sheet.is_flag(heading)):
                raise WardcastError(f"Say which value of {heading} is the outcome, as --outcome {heading}=VALUE.")
            found[free_name(name or f"{self._plain[heading]}{'_' * bool(value)}{value}", found)] = heading, value
            self.used.add(heading)
        return found

    def _lengths(self, text: str, option: str) -> tuple[str, Floats]:
        """Return a column's heading with its unit, and its values in milliseconds."""
        plain, unit = heading_of(text)
        heading = next((own for own in self._plain if self._plain[own] == plain), None) or self._sheet.heading(text)
        if (numbers := self._sheet.numbers(heading)) is None:
            raise WardcastError(f"{heading} must hold lengths of time, as numbers.")
        named = re.search(r"(hour|day|week|month|year)s?$", plain)
        if not (unit := unit or heading_of(heading)[1] or (named and f"{named[1]}s")):
            if not np.nanmax(numbers) > 1000:
                raise WardcastError(f'Give the unit of {heading}, as {option} "{heading} (months)".')
            unit = "days"
            self.notes.append(f'Guessed: {heading} is in days. If not, give {option} "{heading} (UNIT)".')
        self.used.add(heading)
        if not (size := unit_length(unit)):
            raise WardcastError(f'"{unit}" is not hours, days, weeks, months or years.')
        return f"{plain} ({unit.casefold()})", np.array(numbers) * size

    def follow_up(self, text: str | None, event: str) -> Floats | None:
        if not text:
            times = [
                h
                for h, plain in self._plain.items()
                if _TIME.fullmatch(plain)
                and h not in self.used
                and self._sheet.numbers(h)
                and not self._sheet.is_flag(h)
            ]
            if not times:
                return None
            text = next((own for own in times if own[:1] == event[:1]), times[0])
            self.notes.append(f"Guessed: follow-up is {text}. If not, give --follow-up.")
        self.table["follow_up"], lengths = self._lengths(text, "--follow-up")
        return lengths

    def rows(self, patient: str | None, visit: str | None, only: dict[str, str]) -> None:
        """Find what names a patient, and what tells a patient's rows apart."""
        sheet = self._sheet
        patient = patient or next((own for own, plain in self._plain.items() if _ID.fullmatch(plain)), None)
        if patient:
            self.used.add(patient := sheet.heading(patient))
            self.table["patient"], ids = patient, sheet.columns[patient]
            if len(set(ids)) < len(ids) and not (only or visit):
                apart = [
                    h
                    for h, cells in sheet.columns.items()
                    if h not in self.used and len(set(zip(ids, cells, strict=True))) == len(ids)
                ]
                if not apart:
                    raise WardcastError(
                        f"Some rows share a {patient}. Give --visit for their times, or --only to keep one of each."
                    )
                if len(values := sorted(set(sheet.columns[apart[0]]))) <= 5 and len(set(Counter(ids).values())) == 1:
                    only = {apart[0]: plain_code(values[-1])}
                    self.notes.append(f"Guessed: keep the rows with {apart[0]}={only[apart[0]]}. If not, give --only.")
                else:
                    visit = apart[0]
                    self.notes.append(f"Guessed: each row is a visit, at {visit}. If not, give --visit.")
        if visit:
            self.table["visit"] = self._lengths(visit, "--visit")[0]
        if only:
            self.table["only"] = only
            self.used |= set(map(sheet.heading, only))
