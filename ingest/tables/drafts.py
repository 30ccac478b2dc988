"""A cohort's table to the draft of a model file."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ingest.tables.cases import Kind, discretised, kind_of
from ingest.tables.cells import is_blank, plain_code
from ingest.tables.headings import heading_of, role_of
from ingest.tables.sheets import Sheet
from ingest.tables.wide import LENGTHS, NO, YES
from wardcast.bayes.arcs import Limits, arcs_of, in_tiers
from wardcast.errors import WardcastError
from wardcast.methods import Method
from wardcast.model.drafting import as_name, as_yaml
from wardcast.model.times import DAY, YEAR, format_duration

_EVENT = re.compile(r"(.*_)?(status|event|death|died|dead|outcome|recur|recurrence|relapse)|etype")
_TIME = re.compile(
    r"(.*_|.?|fu|os|surv|[drp]fs)time|(.*_)?follow_?up(_.*)?|(.*_)?surv(ival)?(_.*)?|os|duration|(.*_)?(hours|days|weeks|months|years)"
)
_ID = re.compile(r"p?id|.*_id|patient|subject|seqn|simulated_case")
_TAKEN = {"all", "start", "birth_date", "period", "age"}


@dataclass(frozen=True)
class Wishes:
    """What the author says of the table. The rest is guessed, and each guess is written at the top of the draft."""

    outcomes: list[str] = field(default_factory=list)  # each `[name:]column[=value]`; several compete
    follow_up: str | None = None
    patient: str | None = None
    visit: str | None = None
    only: dict[str, str] = field(default_factory=dict)
    treatments: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    horizons: list[int] = field(default_factory=list)
    step: int | None = None
    structure: Method | None = None
    bins: int = 7


class Draft:
    def __init__(self, sheet: Sheet, wishes: Wishes) -> None:
        self._sheet, self._wishes, self.notes = sheet, wishes, list[str]()
        self._plain = {heading: heading_of(heading)[0] for heading in sheet.columns}
        self._table: dict[str, Any] = {}
        self._used = set(map(sheet.heading, [*wishes.ignored, *wishes.only]))

    def text(self, name: str) -> str:
        wishes, outcomes = self._wishes, self._outcomes()
        lengths = self._follow_up(next(iter(outcomes.values()))[0])
        self._rows()
        self._table["events"] = {own: {"if": "=".join(filter(None, test))} for own, test in outcomes.items()}
        variables: dict[str, Any] = {"start": {"resource": "Condition", "codes": "start"}}
        variables |= {own: {"resource": "Condition", "codes": own} for own in outcomes}
        nodes, headings = self._covariates(variables)
        step, arcs = None, list[Any]()
        if lengths is None:
            horizons = wishes.horizons[-1:] or [30 * DAY]
            self.notes.append(
                f"Guessed: no column gives a follow-up, so all outcomes are known by {format_duration(horizons[0])}. "
                "If one does, give --follow-up, or it will pass for a predictor."
            )
            self._table["followed"] = format_duration(horizons[0])
            arcs = [{"from": own, "to": "all"} for own in outcomes]
            if wishes.structure:
                arcs = self._learned(wishes.structure, outcomes, headings)
        else:
            reach = float(np.nanquantile(lengths, 0.7))
            step = wishes.step or next(own for own in (YEAR, 30 * DAY, DAY, DAY // 24) if reach >= 2 * own or own < DAY)
            horizons = wishes.horizons or [
                step * max(own for own in (1, 2, 3, 5, 10) if own * step <= max(reach, step))
            ]
            if wishes.structure:
                raise WardcastError(
                    "With follow-up, every column is a parent of the hazard. --structure is for a table without."
                )
            last = max(1, min(int(np.nanquantile(lengths, 0.95) // step), 12))
            nodes = {"period": {"elapsed": "slices", "cuts": list(range(last))}} | nodes
            arcs = [{"from": "period", "to": "all"}, *({"from": node, "to": own} for own in outcomes for node in nodes)]
        lag = format_duration(min(90 * DAY, step or horizons[0]))
        model: dict[str, Any] = {"name": as_name(name)} | ({"step": format_duration(step)} if step else {})
        model |= {
            "variables": variables,
            "table": self._table,
            "episode": {"starts": "start", "end": "censors"},
            "nodes": nodes,
        }
        model["episode"] |= {"competing": True} if len(outcomes) > 1 else {}
        model["outcomes"] = {
            own: {"variable": own, "horizons": list(map(format_duration, horizons)), "label_lag": lag}
            for own in outcomes
        }
        model["arcs"] = arcs
        if step:
            # A cohort is seldom large enough to show that an effect bends, or changes much with time.
            regression = {"straightness": 0.8, "changes_at": [at for at in (2, 5) if at < last], "change_sd": 0.1}
            model["priors"] = {own: {"regression": regression} for own in outcomes}
        model["learning"] = {"revise_every": format_duration(min(30 * DAY, step or 7 * DAY))}
        head = [
            "A draft. Keep only what is known when a risk is wanted, and bind the codes to your feed's.",
            *self.notes,
        ]
        return "".join(f"# {' '.join(line.split())}\n" for line in head) + as_yaml(model)

    def _is_flag(self, heading: str) -> bool:
        cells = {cell.casefold() for cell in self._sheet.columns[heading] if not is_blank(cell)}
        return bool(cells & YES and cells & NO) and cells <= YES | NO

    def _outcomes(self) -> dict[str, tuple[str, str]]:
        if not (asked := self._wishes.outcomes):
            flags = [heading for heading in self._plain if self._is_flag(heading)]
            named = [heading for heading in self._plain if _EVENT.fullmatch(self._plain[heading])]
            if not (asked := [own for own in named if own in flags][:1] or ([] if named else flags[-1:])):
                raise WardcastError("Say which column is the outcome, as --outcome death:status=2.")
            self.notes.append(f"Guessed: the outcome is {asked[0]}. If not, give --outcome.")
        found: dict[str, tuple[str, str]] = {}
        for text in asked:
            name, _, test = text.rpartition(":")
            column, _, value = (part.strip() for part in test.partition("="))
            heading = self._sheet.heading(column)
            if not (value in map(plain_code, self._sheet.columns[heading]) if value else self._is_flag(heading)):
                raise WardcastError(f"Say which value of {heading} is the outcome, as --outcome {heading}=VALUE.")
            found[self._name(name or f"{self._plain[heading]}{'_' * bool(value)}{value}", found)] = heading, value
            self._used.add(heading)
        return found

    def _name(self, text: str, taken: dict[str, Any]) -> str:
        name = as_name(text.casefold())[:55]
        while name in (*_TAKEN, *taken) or role_of(name):
            name += "_of"
        return name

    def _lengths(self, text: str, option: str) -> tuple[str, np.typing.NDArray[np.float64]]:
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
        self._used.add(heading)
        size = next((own for stem, own in LENGTHS.items() if unit.casefold().startswith(stem)), 0)
        if not size:
            raise WardcastError(f'"{unit}" is not hours, days, weeks, months or years.')
        return f"{plain} ({unit.casefold()})", np.array(numbers) * size

    def _follow_up(self, event: str) -> np.typing.NDArray[np.float64] | None:
        if not (text := self._wishes.follow_up):
            times = [
                h
                for h, plain in self._plain.items()
                if _TIME.fullmatch(plain) and h not in self._used and self._sheet.numbers(h) and not self._is_flag(h)
            ]
            if not times:
                return None
            text = next((own for own in times if own[:1] == event[:1]), times[0])
            self.notes.append(f"Guessed: follow-up is {text}. If not, give --follow-up.")
        self._table["follow_up"], lengths = self._lengths(text, "--follow-up")
        return lengths

    def _rows(self) -> None:
        """Find what names a patient, and what tells a patient's rows apart."""
        sheet, only, visit = self._sheet, dict(self._wishes.only), self._wishes.visit
        patient = self._wishes.patient or next(
            (own for own, plain in self._plain.items() if _ID.fullmatch(plain)), None
        )
        if patient:
            self._used.add(patient := sheet.heading(patient))
            self._table["patient"], ids = patient, sheet.columns[patient]
            if len(set(ids)) < len(ids) and not (only or visit):
                apart = [
                    h
                    for h, cells in sheet.columns.items()
                    if h not in self._used and len(set(zip(ids, cells, strict=True))) == len(ids)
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
            self._table["visit"] = self._lengths(visit, "--visit")[0]
        if only:
            self._table["only"] = only
            self._used |= set(map(sheet.heading, only))

    def _covariates(self, variables: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Add a variable for each column that is left. Return the nodes, and the node of each heading."""
        sheet, nodes, headings, passed = self._sheet, {}, {}, []
        treatments = set(map(sheet.heading, self._wishes.treatments))
        for heading, plain in ((h, plain) for h, plain in self._plain.items() if h not in self._used):
            kind, unit = kind_of(sheet, heading, self._wishes.bins), heading_of(heading)[1]
            if not kind or (heading not in treatments and (_EVENT.fullmatch(plain) or _TIME.fullmatch(plain))):
                passed.append(heading)
                continue
            if plain == "age" and kind.cuts:
                variables["birth_date"] = {"resource": "Patient", "element": "birthDate"}
                nodes["age"], headings[heading] = {"age": "birth_date", "cuts": kind.cuts, "missing": "unknown"}, "age"
                continue
            headings[heading] = name = self._name(plain, variables)
            variables[name] = (
                {"codes": name}
                | self._variable(heading, kind, unit)
                | ({"treatment": True} if heading in treatments else {})
            )
            nodes[name] = {"last": name} | ({"cuts": kind.cuts} if kind.cuts else {}) | {"missing": "unknown"}
            if name != plain:
                self._table.setdefault("columns", {})[name] = heading
        if passed:
            self.notes.append(f"Left out, as constant, free text or another outcome: {', '.join(passed)}.")
        if not nodes:
            raise WardcastError("No column is left to predict from.")
        return nodes, headings

    def _variable(self, heading: str, kind: Kind, unit: str | None) -> dict[str, Any]:
        if kind.range:
            (low, high), margin = kind.range, 2 * (kind.range[1] - kind.range[0])
            limits = [
                float(f"{end:.2g}") for end in (max(0, low - margin) if low >= 0 else low - margin, high + margin)
            ]
            return {"unit": unit or "1", "range": [min(limits[0], low), max(limits[1], high)], "per_slice": "last"}
        if self._is_flag(heading):
            return {
                "categories": {
                    own: [s for s in kind.states if s.casefold() in words] for own, words in (("no", NO), ("yes", YES))
                }
            }
        return {"categories": {re.sub(r"\s*,\s*", " ", state): [state] for state in kind.states}}

    def _learned(
        self, method: Method, outcomes: dict[str, tuple[str, str]], headings: dict[str, str]
    ) -> list[dict[str, str]]:
        from wardcast.bayes.search import learn

        if len(outcomes) > 1:
            raise WardcastError("--structure takes one outcome.")
        [(outcome, (column, value))] = outcomes.items()
        cells = [
            cell if not value or is_blank(cell) else str(int(plain_code(cell) == value))
            for cell in self._sheet.columns[column]
        ]
        nodes, cases = discretised(
            replace(self._sheet, columns=self._sheet.columns | {column: cells}), [column, *headings], self._wishes.bins
        )
        found = learn(method, nodes, cases, np.ones(len(cases)), Limits(in_tiers(nodes.names, [])))
        names = headings | {column: outcome}
        return [{"from": names[parent], "to": names[child]} for parent, child in sorted(arcs_of(found))]
