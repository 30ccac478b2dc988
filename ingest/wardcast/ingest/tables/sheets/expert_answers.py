"""Reads the sheet of experts' judgements that `wardcast elicit` turns into priors.

Each row is one expert's belief about one quantity, as plausible limits and quantiles:

    expert,node,state,lower,q1,median,q3,upper
    Ana,relapse,yes,5%,15%,20%,30%,60%

A column's *role* is what it holds, however it is headed. A quantile's role is its probability as text, such as "0.25".
"""

import math
import re
from collections.abc import Iterator, Mapping

from wardcast.authoring.elicitation.pools import ElicitedQuantity, ExpertAnswer
from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.cells import is_blank
from wardcast.ingest.tables.sheets.sheet import Sheet

_HEADINGS_BY_ROLE = {
    "expert": "expert name assessor",
    "node": "node variable quantity",
    "state": "state category",
    "given": "given condition parents",
    "lower": "lower lowerlimit min minimum l",
    "upper": "upper upperlimit max maximum u",
    "weight": "weight weights w",
    "0.25": "q1 lowerquartile firstquartile",
    "0.5": "q2 median m",
    "0.75": "q3 upperquartile thirdquartile",
}
_ROLE_BY_HEADING = {heading: role for role, headings in _HEADINGS_BY_ROLE.items() for heading in headings.split()}
_REQUIRED_ROLES = ("expert", "node", "lower", "0.25", "0.5", "0.75", "upper")
_QUARTILE_NAMES = {"0.25": "q1", "0.5": "median", "0.75": "q3"}
_TEXT_ROLES = ("expert", "node", "state", "given")

_SPACING_OR_BRACKETS = re.compile(r"[\s_-]|[(\[].*")
_PROBABILITY = re.compile(r"0?\.\d*[1-9]0*")
_PERCENTILE = re.compile(r"[pq](\d\d?(?:\.\d+)?)%?|(\d\d?(?:\.\d+)?)%")
"""Such as p5, q95 or 2.5%."""


def read_expert_answers(sheet: Sheet) -> Iterator[ExpertAnswer]:
    """Yield each row's answer. An empty limit or quantile is None, and an empty weight is 1."""
    heading_by_role = _find_columns(sheet)
    _check_weights(sheet, heading_by_role.get("weight"))
    first_spellings: dict[str, ElicitedQuantity] = {}  # so that letter case does not make two quantities of one
    for row_index, line_number in enumerate(sheet.line_numbers):
        cells = {role: sheet.columns[heading][row_index] for role, heading in heading_by_role.items()}
        numbers = _parse_numbers(sheet, line_number, cells, heading_by_role)
        if not (cells["expert"] and cells["node"]):
            raise WardcastError(f"{sheet.path}: line {line_number} names no expert, or no node.")
        quantity = ElicitedQuantity(cells["node"], cells.get("state", ""), cells.get("given", ""))
        weight = numbers.get("weight")
        yield ExpertAnswer(
            expert=cells["expert"],
            quantity=first_spellings.setdefault(str(quantity).casefold(), quantity),
            quantiles={float(role): number for role, number in numbers.items() if role.startswith("0")},
            lower=numbers["lower"],
            upper=numbers["upper"],
            weight=1.0 if weight is None else weight,
        )


def _find_columns(sheet: Sheet) -> dict[str, str]:
    """Return the heading of the first column with each role. Raise an error if a required one is missing."""
    heading_by_role: dict[str, str] = {}
    for heading in sheet.columns:
        if role := _find_role(heading):
            heading_by_role.setdefault(role, heading)
    if missing := [_QUARTILE_NAMES.get(role, role) for role in _REQUIRED_ROLES if role not in heading_by_role]:
        raise WardcastError(f"{sheet.path} has no column headed {', '.join(missing)}.")
    return heading_by_role


def _find_role(heading: str) -> str | None:
    """Return a column's role, or None if it is not read.

    >>> [_find_role(heading) for heading in ("Lower limit", "Q1", "p95", "0,05", "notes")]
    ['lower', '0.25', '0.95', '0.05', None]
    """
    name = _SPACING_OR_BRACKETS.sub("", heading.casefold()).replace(",", ".")
    if name in _ROLE_BY_HEADING:  # so q1 is a quartile, and not the first percentile
        return _ROLE_BY_HEADING[name]
    if _PROBABILITY.fullmatch(name):
        return f"{float(name):g}"
    if percentile := _PERCENTILE.fullmatch(name):
        probability = float(percentile[1] or percentile[2]) / 100
        return f"{probability:g}" if probability else None
    return None


def _check_weights(sheet: Sheet, weight_heading: str | None) -> None:
    """Refuse a column that looks like weights but would not be read, and weights that only some rows have."""
    for heading in sheet.columns:
        if "weight" in heading.casefold() and heading != weight_heading:
            raise WardcastError(f'{sheet.path}: it is unclear what "{heading}" is. Head one column "weight".')
    weights = sheet.columns[weight_heading] if weight_heading else []
    if any(map(is_blank, weights)) and not all(map(is_blank, weights)):
        raise WardcastError(f"{sheet.path}: some rows have no weight. Give every row one, or none.")


def _parse_numbers(
    sheet: Sheet, line_number: int, cells: Mapping[str, str], heading_by_role: Mapping[str, str]
) -> dict[str, float | None]:
    """Return a row's limits, quantiles and weight by role, with None for an empty cell. Only a limit may be infinite.

    A row that names a state is about that state's probability, so its percentages are divided by 100. In any other
    row, % is the unit of a measurement.
    """
    numbers: dict[str, float | None] = {}
    for role, cell in cells.items():
        if role in _TEXT_ROLES:
            continue
        heading = heading_by_role[role]
        number = sheet.parse_number(cell.removesuffix("%"))
        if number is None:
            raise WardcastError(
                f'{sheet.path}: line {line_number} gives {heading} as "{cell[:40]}", which is not a number.'
            )
        if math.isinf(number) and role not in ("lower", "upper"):
            raise WardcastError(f"{sheet.path}: line {line_number} gives an infinite {heading}.")
        is_percentage = cell.endswith("%") or "%)" in heading
        if is_percentage and cells.get("state"):
            number /= 100
        numbers[role] = None if math.isnan(number) else number
    return numbers
