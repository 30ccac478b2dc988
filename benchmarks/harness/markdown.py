"""Writes figures and tables in the form that the docs have them."""

from collections.abc import Iterable, Sequence


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    rule = "|---" * len(headings) + "|"
    return "\n".join([_format_row(headings), rule, *map(_format_row, rows)])


def _format_row(cells: Sequence[object]) -> str:
    return "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)


def format_figure(value: float) -> str:
    """Return a time, rate or ratio to three significant digits, such as "0.219" or "22,300"."""
    rounded = f"{value:.3g}"
    return f"{float(rounded):,.0f}" if value >= 100 else rounded
