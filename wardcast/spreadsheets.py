"""Keeps a spreadsheet from running a cell as a formula."""

import re

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+@\uff1d\uff0b\uff0d\uff20-](?![\d.]*$)")


def escape_formula(cell: object) -> object:
    """
    >>> [escape_formula(cell) for cell in (" =1+1", "-2.5", "@x", 3)]
    ["' =1+1", '-2.5', "'@x", 3]
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
