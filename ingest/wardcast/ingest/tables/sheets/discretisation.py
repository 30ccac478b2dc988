"""Turns a sheet's columns into the discrete nodes of a Bayesian network, and its rows into cases to learn from.

A sheet is a table in memory. A column of measurements is split into bins at *cuts* (bin edges). Any other column is
a list of categories. The bins or the categories are the node's *states*. `wardcast learn` and `wardcast model init`
choose their nodes this way.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Node, Structure
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.discretisation import name_states
from wardcast.ingest.tables.parsing.cells import is_blank, means_unknown, normalise_code
from wardcast.ingest.tables.parsing.durations import holds_age_in_years, unmask_age
from wardcast.ingest.tables.parsing.headings import plain_name
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.records.times import MAX_AGE_YEARS

DEFAULT_BINS = 7
MAX_NUMERIC_CODES = 8
"""A column with up to this many different whole numbers holds codes, such as stages, and not measurements."""
MAX_CATEGORIES = 30
"""A column with more different words than this is free text."""

MAX_TYPOS = 3
"""Up to this many different words among measurements are taken for mistakes, and not for categories."""
_MAX_NORMAL_SCORE = 2.0
"""Cuts are quantiles whose normal scores (z) lie evenly between minus and plus this, the two ends left out."""
_FINE_PERCENTILES_BY_FEWEST_VALUES = {
    1000: (2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 98),
    400: (5, 10, 20, 35, 50, 65, 80, 90, 95),
}
"""Each leaves 20 values in either tail."""
_COUNT_NAME = re.compile(r"(.*_)?count|.*_n|(n|num|number)_.*")
_QUANTITY = re.compile(r"[<>= ]*(?P<number>-?\d+(?:[.,]\d+)?) ?(?P<unit>[%/a-zA-Z]\S*)?")


class ColumnType(NamedTuple):
    """What a column holds: measurements, which have cuts and a range, or else categories."""

    states: tuple[str, ...]  # the names of the bins or the categories
    cuts: list[float] | None = None
    range: tuple[float, float] | None = None  # the least and the greatest value


class TidySheet(NamedTuple):
    """A sheet whose measurements are plain numbers, and what was taken out of its cells to make them so."""

    sheet: Sheet
    placeholders: dict[str, list[str]]  # by heading, the words such as "unknown" that were emptied
    units: dict[str, str]  # by heading, the unit that followed each number


def tidy_numeric_columns(sheet: Sheet) -> TidySheet:
    """Tidy the columns of measurements: "<0.1" and "22 mm" become their numbers, and "unknown" an empty cell."""
    columns = {heading: _unmask_ages(sheet, heading) for heading in sheet.columns}
    placeholders = {}
    units = {}
    for heading, cells in columns.items():
        distinct = {cell for cell in set(cells) if not is_blank(cell)}
        non_numbers = {cell for cell in distinct if sheet.parse_number(cell) is None}
        unknowns = set(filter(means_unknown, non_numbers))
        if not non_numbers or len(distinct - unknowns) <= MAX_NUMERIC_CODES:
            continue
        quantities = {cell: match for cell in non_numbers - unknowns if (match := _QUANTITY.fullmatch(cell))}
        if len(quantities) < len(non_numbers - unknowns):  # some cell holds other words
            continue
        # A unit must be the same in every cell. Among bare numbers, a letter makes a code, as in the stages 2 and 2a.
        stated_units = {match["unit"] for match in quantities.values() if match["unit"]}
        if stated_units and not (len(stated_units) == 1 and non_numbers == distinct):
            continue
        replacements = {cell: match["number"] for cell, match in quantities.items()} | dict.fromkeys(unknowns, "")
        columns[heading] = [replacements.get(cell, cell) for cell in cells]
        placeholders[heading] = sorted(unknowns)
        if stated_units:
            units[heading] = stated_units.pop()
    return TidySheet(replace(sheet, columns=columns), placeholders, units)


def _unmask_ages(sheet: Sheet, heading: str) -> list[str]:
    """Return a column's cells, with any masked age as 90. Among bands such as "80-89", "90+" stays a band."""
    cells = sheet.columns[heading]
    if not holds_age_in_years(heading):
        return cells
    numbers = {sheet.parse_number(cell) for cell in set(cells) if not is_blank(cell) and unmask_age(cell) == cell}
    ages = [number for number in numbers if number is not None]
    are_years = len(ages) > MAX_NUMERIC_CODES and max(ages) <= MAX_AGE_YEARS
    return list(map(unmask_age, cells)) if are_years else cells


def infer_column_type(sheet: Sheet, heading: str, bins: int) -> ColumnType | None:
    """Return a column's categories, or its cuts into at most `bins` bins; None if it is constant or free text."""
    # The cells are reversed so that, of two spellings such as "Yes" and "yes", the first in the file is kept.
    cells = dict.fromkeys(sheet.columns[heading])
    codes = (normalise_code(cell) for cell in reversed(cells) if not is_blank(cell))
    distinct = list({code.casefold(): code for code in codes}.values())
    numbers = sheet.parse_numeric_column(heading)
    if numbers is None:
        _refuse_typos_among_numbers(sheet, heading, len(distinct))
        return ColumnType(tuple(sorted(distinct, key=str.casefold))) if 1 < len(distinct) <= MAX_CATEGORIES else None
    if len(distinct) < 2:
        return None
    values = np.array(numbers)
    values = values[~np.isnan(values)]
    are_whole_numbers = not (values % 1).any()
    is_count = looks_like_a_count(heading)  # the next patient's may be one that no row has
    if len(distinct) <= MAX_NUMERIC_CODES and are_whole_numbers and not is_count:
        return ColumnType(tuple(sorted(distinct, key=lambda code: sheet.parse_number(code) or 0)))
    cuts = _cut_at_quantiles(values, list_cut_probabilities(bins))
    return ColumnType(name_states(cuts), cuts, (float(values.min()), float(values.max())))


def widen_range(least: float, greatest: float) -> list[float]:
    """Return the limits of a plausible value: the range that was seen, plus twice its width on each side, rounded.

    A column with no negative values keeps a floor of 0.
    """
    margin = 2 * (greatest - least)
    lower = max(0, least - margin) if least >= 0 else least - margin
    upper = greatest + margin
    return [min(float(f"{lower:.2g}"), least), max(float(f"{upper:.2g}"), greatest)]


def looks_like_a_count(heading: str) -> bool:
    """Return whether a heading suggests a count, as "lactate_count" and "n_visits" do."""
    return bool(_COUNT_NAME.fullmatch(plain_name(heading)))


def _refuse_typos_among_numbers(sheet: Sheet, heading: str, distinct_count: int) -> None:
    """Raise an error if a column would hold measurements, but for a few cells that are not numbers."""
    typos = {
        cell
        for cell in set(sheet.columns[heading])
        if sheet.parse_number(cell.lstrip("<>= ")) in (None, math.inf, -math.inf)
    }
    if 0 < len(typos) <= MAX_TYPOS and distinct_count - len(typos) > MAX_NUMERIC_CODES:
        line_number, typo = next((number, cell) for number, cell in sheet.numbered_cells(heading) if cell in typos)
        raise WardcastError(
            f'{sheet.path}: line {line_number} gives {heading} as "{typo[:40]}", among numbers. '
            "Make it a number or empty, or give --ignore."
        )


def list_cut_probabilities(bins: int) -> list[float]:
    """Return the `bins - 1` probabilities at whose quantiles a number is cut.

    They are at even steps of a normal score, not of probability. That gives the tails, where risk moves most, bins of
    their own.
    """
    return [NormalDist().cdf(_MAX_NORMAL_SCORE * (2 * i / bins - 1)) for i in range(1, bins)]


def list_fine_cut_probabilities(value_count: int) -> list[float] | None:
    """Return the probabilities of up to 13 cuts, as many as so many values can fill, or None if those are few."""
    for fewest_values, percentiles in _FINE_PERCENTILES_BY_FEWEST_VALUES.items():
        if value_count >= fewest_values:
            return [percentile / 100 for percentile in percentiles]
    return None


def choose_fine_cuts(values: Floats) -> list[float] | None:
    """Return up to 13 cuts, as many as the values that are not NaN can fill, or None if those are few."""
    known_values = values[~np.isnan(values)]
    probabilities = list_fine_cut_probabilities(len(known_values))
    return _cut_at_quantiles(known_values, probabilities) if probabilities else None


def _cut_at_quantiles(values: Floats, probabilities: Sequence[float]) -> list[float]:
    """Return the distinct rounded quantiles that have some value above them, and always at least one cut."""
    quantiles = np.quantile(values, probabilities, method="lower").tolist()
    rounded = sorted({float(f"{cut:.3g}") if abs(cut) < 1000 else float(round(cut)) for cut in quantiles})
    return [cut for cut in rounded if cut < values.max()] or [float(values.min())]


def encode_cases(sheet: Sheet, structure: Structure) -> States:
    """Return a sheet as cases for an existing network: state indexes of shape (rows, nodes).

    Each node needs a column whose cells name its states. A blank gives `UNOBSERVED`. Other columns are not read.
    """
    columns = [_encode_categories(sheet, sheet.find_heading(node.name), node.states) for node in structure.nodes]
    return np.column_stack(columns)


def discretise_sheet(sheet: Sheet, headings: Sequence[str], bins: int) -> tuple[Structure, States]:
    """Return a network with a node for each usable column and no arcs, and state indexes of shape (rows, nodes)."""
    nodes = []
    columns = []
    for heading in headings:
        column_type = infer_column_type(sheet, heading, bins)
        if column_type is None:
            continue
        nodes.append(Node(heading, column_type.states))
        if column_type.cuts is None:
            columns.append(_encode_categories(sheet, heading, column_type.states))
        else:
            values = np.array(sheet.parse_numeric_column(heading))
            bin_indexes = np.searchsorted(column_type.cuts, values)
            columns.append(np.where(np.isnan(values), UNOBSERVED, bin_indexes).astype(np.int8))
    if len(nodes) < 2:
        raise WardcastError(
            f"{sheet.path} needs two columns that vary, of numbers or of up to {MAX_CATEGORIES} categories."
        )
    return Structure(nodes), np.column_stack(columns)


def index_categories(sheet: Sheet, heading: str, categories: Mapping[str, Sequence[str]]) -> Floats:
    """Return each cell's place among the categories, each given with the cells that mean it, or NaN for none."""
    index_by_spelling = {
        spelling.casefold(): index for index, spellings in enumerate(categories.values()) for spelling in spellings
    }
    cells = sheet.columns[heading]
    index_by_cell = {cell: index_by_spelling.get(normalise_code(cell).casefold(), math.nan) for cell in set(cells)}
    return np.fromiter(map(index_by_cell.__getitem__, cells), np.float64, len(cells))


def _encode_categories(sheet: Sheet, heading: str, states: Sequence[str]) -> States:
    """Return each cell's index in `states`: by its exact spelling, or else in any letter case."""
    index_by_name = {state.casefold(): index for index, state in enumerate(states)}
    index_by_name |= {state: index for index, state in enumerate(states)}
    indexes = []
    for line_number, cell in sheet.numbered_cells(heading):
        index = index_by_name.get(cell)
        if index is None:
            index = index_by_name.get(normalise_code(cell).casefold(), UNOBSERVED)
        if index == UNOBSERVED and not is_blank(cell):
            raise WardcastError(
                f'{sheet.path}: line {line_number} gives {heading} as "{cell[:40]}". {suggest_choice(cell, states)}'
            )
        indexes.append(index)
    return np.array(indexes, np.int8)
