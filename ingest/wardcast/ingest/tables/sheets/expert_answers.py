"""A sheet of experts' limits and quantiles."""

import math
import re
from collections.abc import Iterator

from wardcast.authoring.elicitation.pools import ElicitedQuantity, ExpertAnswer
from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.cells import is_blank
from wardcast.ingest.tables.sheets.sheet import Sheet

_HEADINGS = {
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
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings.split()}


def _role(heading: str) -> str | None:
    plain = re.sub(r"[\s_-]|[(\[].*", "", heading.casefold()).replace(",", ".")
    if re.fullmatch(r"0?\.\d*[1-9]0*", plain):
        return f"{float(plain):g}"
    if plain not in _ROLES and (percent := re.fullmatch(r"[pq](\d\d?(?:\.\d+)?)%?|(\d\d?(?:\.\d+)?)%", plain)):
        return f"{chance:g}" if (chance := float(percent[1] or percent[2]) / 100) else None
    return _ROLES.get(plain)


def read_expert_answers(sheet: Sheet) -> Iterator[ExpertAnswer]:
    """Each row is one expert on one quantity."""
    roles = {role: heading for heading in reversed(sheet.columns) if (role := _role(heading))}
    if absent := [
        _HEADINGS[role].split()[role == "0.5"]
        for role in ("expert", "node", "lower", "0.25", "0.5", "0.75", "upper")
        if role not in roles
    ]:
        raise WardcastError(f"{sheet.path} has no column headed {', '.join(absent)}.")
    if unused := [
        heading for heading in sheet.columns if "weight" in heading.casefold() and heading != roles.get("weight")
    ]:
        raise WardcastError(f'{sheet.path}: it is unclear what "{unused[0]}" is. Head one column "weight".')
    weights = sheet.columns[roles["weight"]] if "weight" in roles else []
    if any(map(is_blank, weights)) and not all(map(is_blank, weights)):
        raise WardcastError(f"{sheet.path}: some rows have no weight. Give every row one, or none.")
    spellings: dict[str, ElicitedQuantity] = {}
    for row, line in enumerate(sheet.line_numbers):
        cells = {role: sheet.columns[heading][row] for role, heading in roles.items()}
        numbers: dict[str, float | None] = {}
        for role in cells.keys() - {"expert", "node", "state", "given"}:
            if (number := sheet.parse_number(cells[role].removesuffix("%"))) is None:
                raise WardcastError(
                    f'{sheet.path}: line {line} gives {roles[role]} as "{cells[role][:40]}", which is not a number.'
                )
            if math.isinf(number) and role not in ("lower", "upper"):
                raise WardcastError(f"{sheet.path}: line {line} gives an infinite {roles[role]}.")
            is_share = (cells[role].endswith("%") or "%)" in roles[role]) and cells.get("state")
            numbers[role] = None if math.isnan(number) else number / (100 if is_share else 1)
        if not (cells["expert"] and cells["node"]):
            raise WardcastError(f"{sheet.path}: line {line} names no expert, or no node.")
        quantity = ElicitedQuantity(cells["node"], cells.get("state", ""), cells.get("given", ""))
        weight = numbers.get("weight")
        quantity = spellings.setdefault(str(quantity).casefold(), quantity)
        stated = {float(role): value for role, value in numbers.items() if role[0] == "0"}
        yield ExpertAnswer(
            cells["expert"], quantity, stated, numbers["lower"], numbers["upper"], 1.0 if weight is None else weight
        )
