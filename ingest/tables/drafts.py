"""A cohort's table to the draft of a model file."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ingest.tables.cases import Kind, discretised, kind_of
from ingest.tables.cells import NO, YES, is_blank, plain_code
from ingest.tables.guesses import Guesses, free_name, looks_like_an_outcome
from ingest.tables.headings import heading_of
from ingest.tables.sheets import Sheet
from wardcast.bayes.arcs import Limits, arcs_of, in_tiers
from wardcast.errors import WardcastError
from wardcast.methods import Method
from wardcast.model.times import DAY, YEAR, format_duration
from wardcast.model.writing import as_name, as_yaml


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
        self._sheet, self._wishes = sheet, wishes
        self._guesses = Guesses(sheet, [*wishes.ignored, *wishes.only])
        self._table, self.notes = self._guesses.table, self._guesses.notes

    def text(self, name: str) -> str:
        wishes, guesses = self._wishes, self._guesses
        outcomes = guesses.outcomes(wishes.outcomes)
        lengths = guesses.follow_up(wishes.follow_up, next(iter(outcomes.values()))[0])
        guesses.rows(wishes.patient, wishes.visit, dict(wishes.only))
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

    def _covariates(self, variables: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Add a variable for each column that is left. Return the nodes, and the node of each heading."""
        sheet, nodes, headings, passed = self._sheet, {}, {}, []
        treatments = set(map(sheet.heading, self._wishes.treatments))
        for heading in (own for own in sheet.columns if own not in self._guesses.used):
            kind, (plain, unit) = kind_of(sheet, heading, self._wishes.bins), heading_of(heading)
            if not kind or (heading not in treatments and looks_like_an_outcome(plain)):
                passed.append(heading)
                continue
            if plain == "age" and kind.cuts:
                variables["birth_date"] = {"resource": "Patient", "element": "birthDate"}
                nodes["age"], headings[heading] = {"age": "birth_date", "cuts": kind.cuts, "missing": "unknown"}, "age"
                continue
            headings[heading] = name = free_name(plain, variables)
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
        if self._sheet.is_flag(heading):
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
