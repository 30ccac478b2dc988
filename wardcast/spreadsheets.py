"""Guards exported CSV files against formula injection, in which a spreadsheet runs a cell's text as a formula."""

import re

# A leading tab or line break, or a leading = + - @ (plain or full-width) that is not the sign of a plain number.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+@\uff1d\uff0b\uff0d\uff20-](?![\d.]*$)")


def escape_formula(cell: object) -> object:
    """Return a cell with an apostrophe in front if it looks like a formula, and otherwise unchanged.

    >>> [escape_formula(cell) for cell in (" =1+1", "-2.5", "@x", 3)]
    ["' =1+1", '-2.5', "'@x", 3]
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
