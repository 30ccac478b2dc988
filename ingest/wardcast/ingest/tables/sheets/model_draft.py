"""A cohort's table to the draft of a model file."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers, list_arcs
from wardcast.errors import WardcastError
from wardcast.ingest.tables.cohorts.translation import is_same_code, means_unknown
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS
from wardcast.ingest.tables.parsing.durations import years_per_unit
from wardcast.ingest.tables.parsing.headings import column_role, parse_heading
from wardcast.ingest.tables.sheets.column_guesses import ColumnGuesser, choose_unused_name, looks_like_an_outcome
from wardcast.ingest.tables.sheets.discretisation import (
    ColumnType,
    discretise_sheet,
    infer_column_type,
    tidy_numeric_columns,
)
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.method_names import StructureMethodName
from wardcast.records.times import DAY, HOUR, MAX_AGE_YEARS, MINUTE, YEAR, format_duration
from wardcast.spec.writing import dump_model_yaml, to_valid_name


@dataclass(frozen=True)
class DraftOptions:
    """What the author says of the table. The rest is guessed, and each guess is written at the top of the draft."""

    outcomes: list[str] = field(default_factory=list)  # each `[name:]column[=value]`; several compete
    follow_up: str | None = None
    patient: str | None = None
    visit: str | None = None
    only: dict[str, str] = field(default_factory=dict)
    treatments: list[str] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    horizons: list[int] = field(default_factory=list)
    step: int | None = None
    structure: StructureMethodName | None = None
    bins: int = 7
    causal: bool = False


def choose_step(reach: float, horizons: list[int]) -> int:
    """Return a step that divides every horizon, and is near the longest usual one that fits twice into `reach`.

    >>> [format_duration(choose_step(400 * DAY, horizons)) for horizons in ([], [28 * DAY, 84 * DAY], [YEAR])]
    ['30d', '28d', '974h']
    """
    usual = next((step for step in (YEAR, 30 * DAY, DAY) if reach >= 2 * step), HOUR)
    common = math.gcd(*horizons)
    if common % usual == 0:
        return usual
    for unit in (DAY, HOUR, MINUTE):
        counts = range(max(1, common // (3 * usual)), 3 * common // usual + 1)
        if steps := [common // count for count in counts if common % (count * unit) == 0]:
            return min(steps, key=lambda step: abs(math.log(step / usual)))
    return common


class ModelDraft:
    def __init__(self, sheet: Sheet, wishes: DraftOptions) -> None:
        self._sheet, self._placeholders, self._cell_units = tidy_numeric_columns(sheet)
        self._wishes = wishes
        self._guesses = ColumnGuesser(self._sheet, [*wishes.ignored_columns, *wishes.only])
        self._table, self.notes = self._guesses.table_section, self._guesses.notes

    def render(self, name: str) -> str:
        wishes, guesses = self._wishes, self._guesses
        outcomes = guesses.choose_outcomes(wishes.outcomes)
        lengths = guesses.choose_follow_up(wishes.follow_up, next(iter(outcomes.values()))[0])
        guesses.choose_row_keys(wishes.patient, wishes.visit, dict(wishes.only))
        variables: dict[str, Any] = {"start": {"resource": "Condition", "codes": "start"}}
        variables |= {own: {"resource": "Condition", "codes": own} for own in outcomes}
        nodes, headings = self._covariates(variables)
        self._ignore_the_rest(variables, headings)
        step, arcs = None, list[Any]()
        if lengths is None:
            horizons = wishes.horizons[-1:] or [30 * DAY]
            if len(wishes.horizons) > 1:
                self.notes.append("Only the last horizon is kept, since the table does not say when outcomes came.")
            self.notes.append(
                f"Guessed: no column gives a follow-up, so all outcomes are known by {format_duration(horizons[0])}. "
                "If one does, give --follow-up, or it will pass for a predictor."
            )
            self._table["followed"] = format_duration(horizons[0])
            arcs = [{"from": own, "to": "all"} for own in outcomes]
            if wishes.structure:
                arcs = self._learned(wishes.structure, outcomes, headings)
        else:
            step, horizons = self._step_and_horizons(lengths)
            if wishes.structure:
                raise WardcastError(
                    "With follow-up, every column is a parent of the hazard. --structure is for a table without."
                )
            last = max(1, min(int(np.nanquantile(lengths, 0.95) // step), 12))
            nodes = {"period": {"elapsed": "slices", "cuts": list(range(last))}} | nodes
            arcs = [{"from": "period", "to": "all"}, *({"from": node, "to": own} for own in outcomes for node in nodes)]
        lag = format_duration(min(90 * DAY, step or horizons[0]))
        model: dict[str, Any] = {"name": to_valid_name(name)} | ({"step": format_duration(step)} if step else {})
        model |= {"causal": wishes.causal} if wishes.treatments or wishes.causal else {}
        model |= {
            "variables": variables,
            "table": self._table,
            "episode": {"starts": "start", "end": "censors"},
            "requires": [{"any_of": _evidence(variables)}],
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
        return "".join(f"# {' '.join(line.split())}\n" for line in head) + dump_model_yaml(model)

    def _step_and_horizons(self, lengths: Floats) -> tuple[int, list[int]]:
        """Return those that the author gave, and choose the rest by how long most patients were followed."""
        wishes = self._wishes
        if not (lengths > 0).any():
            raise WardcastError(f"Nobody has a follow-up above 0 in {self._table['follow_up']}. Give --follow-up.")
        reach = float(np.nanquantile(lengths, 0.7))
        step = wishes.step or choose_step(reach, wishes.horizons)
        steps_ahead = max(count for count in (1, 2, 3, 5, 10) if count * step <= max(reach, step))
        horizons = wishes.horizons or [steps_ahead * step]
        for horizon in horizons:
            if horizon % step:
                raise WardcastError(
                    f"The horizon {format_duration(horizon)} is not a whole number of steps of "
                    f"{format_duration(step)}. Change one of them, or leave out --step."
                )
            if not (lengths >= horizon).any():
                self.notes.append(f"Nobody was followed for {format_duration(horizon)}: that risk is an extrapolation.")
        return step, horizons

    def _ignore_the_rest(self, variables: dict[str, Any], headings: dict[str, str]) -> None:
        """List the unused columns that would be read all the same, as a time, an age or a variable."""
        lengths = {parse_heading(self._table[key])[0] for key in ("follow_up", "visit") if key in self._table}
        statuses = {event["if"].partition("=")[0] for event in self._table["events"].values()}
        ignored = []
        for heading in self._sheet.columns:
            plain = parse_heading(heading)[0]
            is_used = heading in headings or heading in statuses or plain in lengths
            is_read = plain in ("age", *variables) or column_role(heading) not in (None, "patient", "id")
            if is_read and not is_used:
                ignored.append(heading)
        if ignored:
            self._table["ignore"] = ignored

    def _age_cuts(self, heading: str, kind: ColumnType) -> list[float] | None:
        """Return a column's cuts in years, if it is an age at the start that a birth date can stand for."""
        plain, unit = parse_heading(heading)
        unit_years = years_per_unit(unit)
        if plain != "age" or heading in self._cell_units or not (unit_years and kind.cuts and kind.range):
            return None
        youngest, oldest = kind.range
        if youngest < 0 or oldest * unit_years > MAX_AGE_YEARS or self._guesses.changes_between_visits(heading):
            return None
        return sorted({float(f"{cut * unit_years:.4g}") for cut in kind.cuts})

    def _covariates(self, variables: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Add a variable for each column that is left. Return the nodes, and the node of each heading."""
        sheet, nodes, headings, passed = self._sheet, {}, {}, []
        treatments = set(map(sheet.find_heading, self._wishes.treatments))
        for heading in (own for own in sheet.columns if own not in self._guesses.used_headings):
            kind, (plain, unit) = infer_column_type(sheet, heading, self._wishes.bins), parse_heading(heading)
            if not kind or (heading not in treatments and looks_like_an_outcome(plain)):
                passed.append(heading)
                continue
            if age_cuts := self._age_cuts(heading, kind):
                variables["birth_date"] = {"resource": "Patient", "element": "birthDate"}
                nodes["age"], headings[heading] = {"age": "birth_date", "cuts": age_cuts, "missing": "unknown"}, "age"
                self._note_placeholders("age", heading)
                continue
            headings[heading] = name = choose_unused_name(plain, variables)
            self._note_placeholders(name, heading)
            variables[name] = (
                {"codes": name}
                | self._variable(heading, kind, unit or self._cell_units.get(heading))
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

    def _note_placeholders(self, name: str, heading: str) -> None:
        if words := self._placeholders.get(heading):
            self._table.setdefault("values", {})[name] = dict.fromkeys(words)

    def _variable(self, heading: str, kind: ColumnType, unit: str | None) -> dict[str, Any]:
        if kind.range:
            (low, high), margin = kind.range, 2 * (kind.range[1] - kind.range[0])
            limits = [
                float(f"{end:.2g}") for end in (max(0, low - margin) if low >= 0 else low - margin, high + margin)
            ]
            return {"unit": unit or "1", "range": [min(limits[0], low), max(limits[1], high)], "per_slice": "last"}
        if self._sheet.is_yes_no_column(heading):
            return {
                "categories": {
                    own: [s for s in kind.states if s.casefold() in words]
                    for own, words in (("no", NO_WORDS), ("yes", YES_WORDS))
                }
            }
        return {"categories": {re.sub(r"\s*,\s*", " ", state): [state] for state in kind.states}}

    def _learned(
        self, method: StructureMethodName, outcomes: dict[str, tuple[str, str]], headings: dict[str, str]
    ) -> list[dict[str, str]]:
        from wardcast.bayes.search import learn

        if len(outcomes) > 1:
            raise WardcastError("--structure takes one outcome.")
        [(outcome, (column, value))] = outcomes.items()
        cells = [
            "" if means_unknown(cell) else str(int(is_same_code(cell, value))) if value else cell
            for cell in self._sheet.columns[column]
        ]
        nodes, cases = discretise_sheet(
            replace(self._sheet, columns=self._sheet.columns | {column: cells}), [column, *headings], self._wishes.bins
        )
        found = learn(method, nodes, cases, np.ones(len(cases)), SearchLimits(arcs_allowed_by_tiers(nodes.names, [])))
        names = headings | {column: outcome}
        return [{"from": names[parent], "to": names[child]} for parent, child in sorted(list_arcs(found))]


def _evidence(variables: dict[str, Any]) -> list[str]:
    """Return the variables of which a risk needs at least one: what is measured or, failing that, whatever is read."""
    findings = [name for name, variable in variables.items() if variable.get("resource") != "Condition"]
    measured = [name for name in findings if name != "birth_date" and not variables[name].get("treatment")]
    return measured or findings
