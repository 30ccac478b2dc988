"""A sheet's rows as a network's cases."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, States
from wardcast.bayes import Node, Structure
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.discretisation import name_states
from wardcast.ingest.tables.cohorts.translation import means_unknown
from wardcast.ingest.tables.parsing.cells import is_blank, normalise_code
from wardcast.ingest.tables.sheets.sheet import Sheet

MAX_NUMERIC_CODES, MAX_CATEGORIES = 8, 30
_REACH, _MOST_ODD = 2.0, 3
_NOT_FINITE = (None, math.inf, -math.inf)
_QUANTITY = re.compile(r"[<>= ]*(?P<number>-?\d+(?:[.,]\d+)?) ?(?P<unit>[%/a-zA-Z]\S*)?")


class ColumnType(NamedTuple):
    """What a column holds: numbers, with their range and cuts, or else categories."""

    states: tuple[str, ...]
    cuts: list[float] | None = None
    range: tuple[float, float] | None = None


class TidySheet(NamedTuple):
    sheet: Sheet
    placeholders: dict[str, list[str]]  # by heading, the words that were emptied
    units: dict[str, str]  # by heading, the unit that followed each number


def tidy_numeric_columns(sheet: Sheet) -> TidySheet:
    """Tidy the columns of measurements: "<0.1" and "22 mm" become their numbers, and "unknown" an empty cell."""
    columns, placeholders, units = dict(sheet.columns), {}, {}
    for heading, cells in sheet.columns.items():
        distinct = {cell for cell in cells if not is_blank(cell)}
        words = {cell for cell in distinct if sheet.parse_number(cell) is None}
        unknown = set(filter(means_unknown, words))
        quantities = {word: _QUANTITY.fullmatch(word) for word in words - unknown}
        numbers = {word: match["number"] for word, match in quantities.items() if match}
        stated_units = {match["unit"] for match in quantities.values() if match and match["unit"]}
        is_numeric = len(numbers) == len(quantities) and len(distinct - unknown) > MAX_NUMERIC_CODES
        # Among bare numbers, a letter makes a code, as in the stages 2 and 2a.
        has_one_unit = len(stated_units) == 1 and words == distinct
        if words and is_numeric and (has_one_unit or not stated_units):
            tidied = numbers | dict.fromkeys(unknown, "")
            columns[heading] = [tidied.get(cell, cell) for cell in cells]
            placeholders[heading] = sorted(unknown)
            if stated_units:
                units[heading] = stated_units.pop()
    return TidySheet(replace(sheet, columns=columns), placeholders, units)


def infer_column_type(sheet: Sheet, heading: str, bins: int) -> ColumnType | None:
    """Return None for a column that cannot be a node, because it is constant or is free text."""
    cells = {
        normalise_code(cell).casefold(): normalise_code(cell)
        for cell in reversed(sheet.columns[heading])
        if not is_blank(cell)
    }
    if (numbers := sheet.parse_numeric_column(heading)) is None:
        odd = {cell for cell in set(sheet.columns[heading]) if sheet.parse_number(cell.lstrip("<>= ")) in _NOT_FINITE}
        if 0 < len(odd) <= _MOST_ODD and len(cells) - len(odd) > MAX_NUMERIC_CODES:
            line, cell = next(
                pair for pair in zip(sheet.line_numbers, sheet.columns[heading], strict=True) if pair[1] in odd
            )
            raise WardcastError(
                f'{sheet.path}: line {line} gives {heading} as "{cell[:40]}", among numbers. '
                f"Make it a number or empty, or give --ignore."
            )
        return ColumnType(tuple(sorted(cells.values(), key=str.casefold))) if 1 < len(cells) <= MAX_CATEGORIES else None
    values = np.array([value for value in numbers if value == value])
    if len(cells) < 2:
        return None
    if len(cells) <= MAX_NUMERIC_CODES and not (values % 1).any():
        return ColumnType(tuple(sorted(cells.values(), key=lambda cell: sheet.parse_number(cell) or 0)))
    # Even steps of a normal score give the tails, where risk moves most, states of their own.
    shares = [NormalDist().cdf(_REACH * (2 * i / bins - 1)) for i in range(1, bins)]
    quantiles = np.quantile(values, shares, method="lower").tolist()
    rounded = sorted({float(f"{cut:.3g}") if abs(cut) < 1000 else float(round(cut)) for cut in quantiles})
    cuts = [cut for cut in rounded if cut < values.max()] or [float(values.min())]
    return ColumnType(name_states(cuts), cuts, (float(values.min()), float(values.max())))


def encode_cases(sheet: Sheet, structure: Structure) -> States:
    """Each cell is a state's name, or empty. Other columns are passed over."""
    return np.column_stack([_states(sheet, sheet.find_heading(node.name), node.states) for node in structure.nodes])


def discretise_sheet(sheet: Sheet, headings: Sequence[str], bins: int) -> tuple[Structure, States]:
    """Return a node with no arcs for each of the columns that can be one, and the cases."""
    nodes, columns = [], []
    for heading in headings:
        if kind := infer_column_type(sheet, heading, bins):
            nodes.append(Node(heading, kind.states))
            if kind.cuts is None:
                columns.append(_states(sheet, heading, kind.states))
            else:
                values = np.array(sheet.parse_numeric_column(heading))
                columns.append(
                    np.where(np.isnan(values), UNOBSERVED, np.searchsorted(kind.cuts, values)).astype(np.int8)
                )
    if len(nodes) < 2:
        raise WardcastError(
            f"{sheet.path} needs two columns that vary, of numbers or of up to {MAX_CATEGORIES} categories."
        )
    return Structure(nodes), np.column_stack(columns)


def _states(sheet: Sheet, heading: str, states: Sequence[str]) -> States:
    known, found = {s.casefold(): i for i, s in enumerate(states)} | {s: i for i, s in enumerate(states)}, []
    for line, cell in zip(sheet.line_numbers, sheet.columns[heading], strict=True):
        found.append(known.get(cell, known.get(normalise_code(cell).casefold(), UNOBSERVED)))
        if found[-1] == UNOBSERVED and not is_blank(cell):
            raise WardcastError(
                f'{sheet.path}: line {line} gives {heading} as "{cell[:40]}". {suggest_choice(cell, states)}'
            )
    return np.array(found, np.int8)
