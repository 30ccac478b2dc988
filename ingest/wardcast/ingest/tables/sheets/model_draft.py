"""Drafts a model file from a cohort's table, for `wardcast model init`.

`column_guesses` finds the outcome, the follow-up and the patient. Each column that is left becomes a predictor: a
variable, and a node whose cuts (bin edges) or categories come from `discretisation`. The draft is one of two kinds:

- With a follow-up, a discrete-time survival model. Time is divided into steps, and each outcome's hazard in a step is a
  regression on all the predictors and on the node `period`, which counts the steps so far.
- Without, a classifier for one horizon: naive Bayes, or the arcs that a structure search finds.

docs/reference/model-file.md explains each key that is written here.
"""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers, list_arcs
from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, is_same_code, means_unknown
from wardcast.ingest.tables.parsing.durations import years_per_unit
from wardcast.ingest.tables.parsing.headings import column_role, parse_heading, plain_name
from wardcast.ingest.tables.sheets.column_guesses import (
    ColumnGuesser,
    OutcomeColumn,
    choose_unused_name,
    looks_like_an_outcome,
)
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

_OPENING_COMMENT = "A draft. Keep only what is known when a risk is wanted, and bind the codes to your feed's."
_DEFAULT_HORIZON = 30 * DAY
_MAX_LABEL_LAG = 90 * DAY
"""The longest that a draft waits for an outcome to be recorded, before it learns that there was none."""
_MAX_PERIOD_CUTS = 12


@dataclass(frozen=True)
class DraftOptions:
    """The options of `wardcast model init`. What is left out is guessed, and each guess is noted atop the draft."""

    outcomes: list[str] = field(default_factory=list)  # each "[NAME:]COLUMN[=VALUE]"; several are competing risks
    follow_up: str | None = None  # a heading, as are `patient`, `visit`, `treatments` and `ignored_columns`
    patient: str | None = None
    visit: str | None = None
    only: dict[str, str] = field(default_factory=dict)  # read only the rows with these values, by heading
    treatments: list[str] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    horizons: list[int] = field(default_factory=list)  # in ms, shortest first
    step: int | None = None  # in ms
    structure: StructureMethodName | None = None
    bins: int = 7  # the most for a column of measurements
    causal: bool = False  # whether the model may present a treatment's what-if answer as its effect


@dataclass(frozen=True)
class _Design:
    """The parts of a draft that differ between a survival model and a classifier."""

    horizons: list[int]
    nodes: dict[str, Any]
    arcs: list[dict[str, str]]
    step: int | None = None
    priors: dict[str, Any] | None = None


def choose_step(follow_up: float, horizons: list[int]) -> int:
    """Return the length of a survival model's step, for a typical follow-up. All times are in ms.

    The step divides every horizon, and is near the longest of a year, 30 days, a day and an hour that fits twice into
    the follow-up.

    >>> [format_duration(choose_step(400 * DAY, horizons)) for horizons in ([], [28 * DAY, 84 * DAY], [YEAR])]
    ['30d', '28d', '974h']
    """
    usual_step = next((step for step in (YEAR, 30 * DAY, DAY) if follow_up >= 2 * step), HOUR)
    common_divisor = math.gcd(*horizons)  # 0 if there are none
    if common_divisor % usual_step == 0:
        return usual_step
    # Try the steps within about a factor of 3 of the usual one: first those of whole days, then hours, then minutes.
    part_counts = range(max(1, common_divisor // (3 * usual_step)), 3 * common_divisor // usual_step + 1)
    for unit in (DAY, HOUR, MINUTE):
        if steps := [common_divisor // count for count in part_counts if common_divisor % (count * unit) == 0]:
            return min(steps, key=lambda step: abs(math.log(step / usual_step)))
    return common_divisor


class ModelDraft:
    """One draft. Call `render` once. `notes` then holds the guesses and warnings to show to the user."""

    def __init__(self, sheet: Sheet, options: DraftOptions) -> None:
        tidy = tidy_numeric_columns(sheet)
        self._sheet = tidy.sheet
        self._placeholders_by_heading = tidy.placeholders
        self._cell_unit_by_heading = tidy.units
        self._options = options
        self._guesser = ColumnGuesser(self._sheet, [*options.ignored_columns, *options.only])
        self.notes = self._guesser.notes
        # The model file's sections, as they are filled in.
        self._table = self._guesser.table_section
        self._variables: dict[str, Any] = {"start": {"resource": "Condition", "codes": "start"}}
        self._predictor_nodes: dict[str, Any] = {}
        self._node_by_heading: dict[str, str] = {}

    def render(self, name: str) -> str:
        """Return the YAML text of a model called `name`, with the notes as comments at its top."""
        options = self._options
        outcomes = self._guesser.choose_outcomes(options.outcomes)
        first_outcome = next(iter(outcomes.values()))
        follow_ups = self._guesser.choose_follow_up(options.follow_up, first_outcome.heading)
        self._guesser.choose_row_keys(options.patient, options.visit, dict(options.only))
        for outcome in outcomes:
            self._variables[outcome] = {"resource": "Condition", "codes": outcome}
        self._add_predictors()
        self._ignore_misleading_columns()
        if follow_ups is None:
            design = self._design_classifier(outcomes)
        else:
            design = self._design_survival_model(list(outcomes), follow_ups)
        comments = "".join(f"# {' '.join(note.split())}\n" for note in (_OPENING_COMMENT, *self.notes))
        return comments + dump_model_yaml(self._assemble(name, list(outcomes), design))

    def _assemble(self, name: str, outcomes: list[str], design: _Design) -> dict[str, Any]:
        """Return the whole model file, with its keys in the order in which they are written."""
        model: dict[str, Any] = {"name": to_valid_name(name)}
        if design.step:
            model["step"] = format_duration(design.step)
        if self._options.treatments or self._options.causal:
            model["causal"] = self._options.causal
        model["variables"] = self._variables
        model["table"] = self._table
        # The period at risk begins with a made-up variable that every row gives, and its end is right-censoring.
        model["episode"] = {"starts": "start", "end": "censors"}
        if len(outcomes) > 1:
            model["episode"]["competing"] = True
        model["requires"] = [{"any_of": _choose_required_variables(self._variables)}]
        model["nodes"] = design.nodes
        label_lag = min(_MAX_LABEL_LAG, design.step or design.horizons[0])
        model["outcomes"] = {
            outcome: {
                "variable": outcome,
                "horizons": list(map(format_duration, design.horizons)),
                "label_lag": format_duration(label_lag),
            }
            for outcome in outcomes
        }
        model["arcs"] = design.arcs
        if design.priors:
            model["priors"] = design.priors
        model["learning"] = {"revise_every": format_duration(min(30 * DAY, design.step or 7 * DAY))}
        return model

    def _add_predictors(self) -> None:
        """Add a variable and a node for each column that has no other job and can be a predictor."""
        sheet = self._sheet
        treatment_headings = set(map(sheet.find_heading, self._options.treatments))
        left_out = []
        for heading in sheet.columns:
            if heading in self._guesser.used_headings:
                continue
            column_type = infer_column_type(sheet, heading, self._options.bins)
            is_treatment = heading in treatment_headings
            if not column_type or (looks_like_an_outcome(plain_name(heading)) and not is_treatment):
                left_out.append(heading)
            elif age_cuts := self._find_age_cuts(heading, column_type):
                self._add_age(heading, age_cuts)
            else:
                self._add_predictor(heading, column_type, is_treatment=is_treatment)
        if left_out:
            self.notes.append(f"Left out, as constant, free text or another outcome: {', '.join(left_out)}.")
        if not self._predictor_nodes:
            raise WardcastError("No column is left to predict from.")

    def _find_age_cuts(self, heading: str, column_type: ColumnType) -> list[float] | None:
        """Return a column's cuts in years if it is the age at the start, which a birth date can replace; else None."""
        name, unit = parse_heading(heading)
        unit_years = years_per_unit(unit)
        if name != "age" or heading in self._cell_unit_by_heading:
            return None
        if not (unit_years and column_type.cuts and column_type.range):
            return None
        youngest, oldest = column_type.range
        if youngest < 0 or oldest * unit_years > MAX_AGE_YEARS or self._guesser.changes_between_visits(heading):
            return None
        return sorted({float(f"{cut * unit_years:.4g}") for cut in column_type.cuts})

    def _add_age(self, heading: str, cuts: list[float]) -> None:
        """Add age as a node that is worked out from the birth date, which is what a live feed sends."""
        self._variables["birth_date"] = {"resource": "Patient", "element": "birthDate"}
        self._predictor_nodes["age"] = {"age": "birth_date", "cuts": cuts, "missing": "unknown"}
        self._register_column(heading, "age")

    def _add_predictor(self, heading: str, column_type: ColumnType, *, is_treatment: bool) -> None:
        """Add a column as a variable, and a node of the same name that holds its last value."""
        column_name, unit = parse_heading(heading)
        name = choose_unused_name(column_name, self._variables)
        variable: dict[str, Any] = {"codes": name}
        if column_type.range:
            variable["unit"] = unit or self._cell_unit_by_heading.get(heading) or "1"
            variable["range"] = _widen_range(*column_type.range)
            variable["per_slice"] = "last"
        else:
            variable["categories"] = self._list_categories(heading, column_type.states)
        if is_treatment:
            variable["treatment"] = True
        self._variables[name] = variable

        node: dict[str, Any] = {"last": name}
        if column_type.cuts:
            node["cuts"] = column_type.cuts
        node["missing"] = "unknown"
        self._predictor_nodes[name] = node
        self._register_column(heading, name)
        if name != column_name:
            self._table.setdefault("columns", {})[name] = heading

    def _register_column(self, heading: str, node_name: str) -> None:
        """Record a column's node, and have `table.values` read the column's words for unknown as missing."""
        self._node_by_heading[heading] = node_name
        if placeholders := self._placeholders_by_heading.get(heading):
            self._table.setdefault("values", {})[node_name] = dict.fromkeys(placeholders)

    def _list_categories(self, heading: str, spellings: tuple[str, ...]) -> dict[str, list[str]]:
        """Return each category's name, with the cells that mean it."""
        if self._sheet.is_yes_no_column(heading):
            return {
                "no": [spelling for spelling in spellings if spelling.casefold() in NO_WORDS],
                "yes": [spelling for spelling in spellings if spelling.casefold() in YES_WORDS],
            }
        return {re.sub(r"\s*,\s*", " ", spelling): [spelling] for spelling in spellings}

    def _ignore_misleading_columns(self) -> None:
        """List under `table.ignore` the unused columns that would be read anyway, as a time, an age or a variable."""
        duration_names = {plain_name(self._table[key]) for key in ("follow_up", "visit") if key in self._table}
        outcome_headings = {event["if"].partition("=")[0] for event in self._table["events"].values()}
        ignored = []
        for heading in self._sheet.columns:
            name = plain_name(heading)
            is_used = heading in self._node_by_heading or heading in outcome_headings or name in duration_names
            would_be_read = name in ("age", *self._variables) or column_role(heading) not in (None, "patient", "id")
            if would_be_read and not is_used:
                ignored.append(heading)
        if ignored:
            self._table["ignore"] = ignored

    def _design_classifier(self, outcomes: dict[str, OutcomeColumn]) -> _Design:
        """Design the model for a table with no follow-up, in which every outcome is taken as known by one horizon."""
        horizons = self._options.horizons
        horizon = horizons[-1] if horizons else _DEFAULT_HORIZON
        if len(horizons) > 1:
            self.notes.append("Only the last horizon is kept, since the table does not say when outcomes came.")
        self.notes.append(
            f"Guessed: no column gives a follow-up, so all outcomes are known by {format_duration(horizon)}. "
            "If one does, give --follow-up, or it will pass for a predictor."
        )
        self._table["followed"] = format_duration(horizon)
        if self._options.structure:
            arcs = self._learn_arcs(self._options.structure, outcomes)
        else:
            arcs = [{"from": outcome, "to": "all"} for outcome in outcomes]
        return _Design(horizons=[horizon], nodes=self._predictor_nodes, arcs=arcs)

    def _learn_arcs(self, method: StructureMethodName, outcomes: dict[str, OutcomeColumn]) -> list[dict[str, str]]:
        """Return the arcs that a structure search finds among the one outcome and the predictors."""
        from wardcast.bayes.search import learn

        if len(outcomes) > 1:
            raise WardcastError("--structure takes one outcome.")
        [(outcome, column)] = outcomes.items()
        labels = [_to_label(cell, column.value) for cell in self._sheet.columns[column.heading]]
        sheet = replace(self._sheet, columns=self._sheet.columns | {column.heading: labels})
        unconnected, cases = discretise_sheet(sheet, [column.heading, *self._node_by_heading], self._options.bins)
        every_arc = arcs_allowed_by_tiers(unconnected.names, [])
        structure = learn(method, unconnected, cases, np.ones(len(cases)), SearchLimits(every_arc))
        node_names = self._node_by_heading | {column.heading: outcome}
        return [{"from": node_names[parent], "to": node_names[child]} for parent, child in sorted(list_arcs(structure))]

    def _design_survival_model(self, outcomes: list[str], follow_ups: Floats) -> _Design:
        """Design the model for a table with a follow-up, which is given in ms for each row."""
        step, horizons = self._choose_step_and_horizons(follow_ups)
        if self._options.structure:
            raise WardcastError(
                "With follow-up, every column is a parent of the hazard. --structure is for a table without."
            )
        # Each step has its own baseline hazard, until only 5% of patients are still followed or the cuts run out.
        steps_followed = int(np.nanquantile(follow_ups, 0.95) // step)
        cut_count = max(1, min(steps_followed, _MAX_PERIOD_CUTS))
        nodes = {"period": {"elapsed": "slices", "cuts": list(range(cut_count))}} | self._predictor_nodes
        arcs = [{"from": "period", "to": "all"}]
        arcs += [{"from": node, "to": outcome} for outcome in outcomes for node in nodes]
        # A cohort is seldom large enough to show that an effect bends, or changes much with time.
        changes_at = [period for period in (2, 5) if period < cut_count]
        regression = {"straightness": 0.8, "changes_at": changes_at, "change_sd": 0.1}
        priors = {outcome: {"regression": regression} for outcome in outcomes}
        return _Design(horizons=horizons, nodes=nodes, arcs=arcs, step=step, priors=priors)

    def _choose_step_and_horizons(self, follow_ups: Floats) -> tuple[int, list[int]]:
        """Return the step and the horizons in ms: the user's, or ones that suit how long patients were followed."""
        if not (follow_ups > 0).any():
            raise WardcastError(f"Nobody has a follow-up above 0 in {self._table['follow_up']}. Give --follow-up.")
        typical_follow_up = float(np.nanquantile(follow_ups, 0.7))
        step = self._options.step or choose_step(typical_follow_up, self._options.horizons)
        steps_ahead = max(count for count in (1, 2, 3, 5, 10) if count * step <= max(typical_follow_up, step))
        horizons = self._options.horizons or [steps_ahead * step]
        for horizon in horizons:
            if horizon % step:
                raise WardcastError(
                    f"The horizon {format_duration(horizon)} is not a whole number of steps of "
                    f"{format_duration(step)}. Change one of them, or leave out --step."
                )
            if not (follow_ups >= horizon).any():
                self.notes.append(f"Nobody was followed for {format_duration(horizon)}: that risk is an extrapolation.")
        return step, horizons


def _to_label(cell: str, outcome_value: str) -> str:
    """Return an outcome's cell as yes or no, or empty if it is unknown. With no `outcome_value` it already is so."""
    if means_unknown(cell):
        return ""
    if not outcome_value:
        return cell
    return "1" if is_same_code(cell, outcome_value) else "0"


def _widen_range(least: float, greatest: float) -> list[float]:
    """Return the limits of a plausible value: the range that was seen, plus twice its width on each side, rounded.

    A column with no negative values keeps a floor of 0.
    """
    margin = 2 * (greatest - least)
    lower = max(0, least - margin) if least >= 0 else least - margin
    upper = greatest + margin
    return [min(float(f"{lower:.2g}"), least), max(float(f"{upper:.2g}"), greatest)]


def _choose_required_variables(variables: dict[str, Any]) -> list[str]:
    """Return the variables of which a risk needs at least one: the measurements or, with none, all the predictors."""
    predictors = [name for name, variable in variables.items() if variable.get("resource") != "Condition"]
    measurements = [name for name in predictors if name != "birth_date" and not variables[name].get("treatment")]
    return measurements or predictors
