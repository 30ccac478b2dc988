"""Prints results on standard output, as tables or JSON, and notes on standard error."""

import logging
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any

import msgspec

from wardcast.app.notes import note_logger

_WIDTH_OFF_TERMINAL = 200
_COLUMN_GAP = 3
_NARROW_COLUMN_GAP = 2
_LONGEST_WHOLE_WORD = 24  # a longer one in a cell, such as a path, may be folded
_LEAST_ARC_PROBABILITY = 0.05


def sanitise_for_terminal(text: object) -> str:
    """Replace each character that is not printable, so that text from an event cannot control the terminal."""
    return "".join(character if character.isprintable() else "\ufffd" for character in str(text))


def print_json(value: object) -> None:
    """Print a value as one line of JSON, at once, since a program may be waiting for it."""
    print(msgspec.json.encode(value).decode(), flush=True)


def print_result(as_json: bool, value: object, sentence: str) -> None:
    """Print `value` as JSON if that was asked for, and otherwise the sentence."""
    if as_json:
        print_json(value)
    else:
        print(sentence)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under their headings, with each value formatted for people.

    Lines break between words. If the terminal is too narrow for that, each row is printed as a list of its values.
    """
    from rich import box  # here, since most commands print no table and Rich is slow to load
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    line_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OFF_TERMINAL
    cell_rows = [[format_cell(value) for value in row] for row in rows]
    longest_row = max(map(len, cell_rows), default=0)
    headings = [*headings, *[""] * (longest_row - len(headings))]
    for gap in (_COLUMN_GAP, _NARROW_COLUMN_GAP):
        widths = _fit_columns(headings, cell_rows, line_width - gap * (len(headings) - 1))
        if widths is not None:
            break
    else:
        _print_as_lists(headings, cell_rows)
        return

    right_padding = gap - 1  # the box puts one more space between columns
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, right_padding, 0, 0))
    for heading, width in zip(headings, widths, strict=True):
        shown_heading = heading if len(heading) <= width else heading.replace("/", "/\n")
        table.add_column(shown_heading, overflow="fold", width=width)
    for cells in cell_rows:
        table.add_row(*map(Text, cells))  # as Text, brackets are not read as markup
    Console(width=line_width).print(table)


def _fit_columns(headings: Sequence[str], cell_rows: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Return widths that add up to at most `room`, by narrowing the widest columns, or None if a word would split."""
    from rich.cells import cell_len

    widths = []
    least_widths = []
    for heading, *cells in zip_longest(headings, *cell_rows, fillvalue=""):
        widths.append(max(map(cell_len, [heading, *cells])))
        heading_word = max(map(cell_len, heading.replace("/", "/ ").split()), default=0)
        cell_word = max((cell_len(word) for cell in cells for word in cell.split()), default=0)
        least_widths.append(max(heading_word, min(cell_word, _LONGEST_WHOLE_WORD)))
    if sum(least_widths) > room:
        return None

    widths = [min(width, room) for width in widths]
    while sum(widths) > room:
        narrowable = [column for column, width in enumerate(widths) if width > least_widths[column]]
        widths[max(narrowable, key=widths.__getitem__)] -= 1
    return widths


def _print_as_lists(headings: Sequence[str], cell_rows: Sequence[Sequence[str]]) -> None:
    """Print each row with a line for each heading and its value, and a blank line between rows."""
    heading_width = max(map(len, headings))
    for position, cells in enumerate(cell_rows):
        if position:
            print()
        for heading, cell in zip(headings, cells, strict=False):
            print(f"{heading:<{heading_width}}  {cell}")


def print_records(records: Sequence[Any]) -> None:
    """Print dataclasses of one kind, one to a row, under the names of their fields."""
    names = [field.name for field in fields(records[0])] if records else []
    rows = ([getattr(record, name) for name in names] for record in records)
    print_table([name.replace("_", " ") for name in names], rows)


def print_dicts(rows: Sequence[Mapping[str, object]]) -> None:
    """Print one or more dicts that have the same keys, one to a row, under those keys."""
    print_table(list(rows[0]), [list(row.values()) for row in rows])


def print_arc_probabilities(arcs: Sequence[Mapping[str, Any]]) -> None:
    """Print the arcs that are at all likely, to the two decimals that sampling supports, and count the rest."""
    shown = [
        {key.replace("_", " "): f"{value:.2f}" if isinstance(value, float) else value for key, value in arc.items()}
        for arc in arcs
        if arc["probability"] >= _LEAST_ARC_PROBABILITY
    ]
    if shown:
        print_dicts(shown)
    if len(shown) < len(arcs):
        print(f"Arcs below {_LEAST_ARC_PROBABILITY}, which --json lists: {len(arcs) - len(shown):,}.")


def print_note(*sentences: str) -> None:
    """Print each sentence on standard error, where it does not mix with a result."""
    for sentence in sentences:
        print(sanitise_for_terminal(sentence), file=sys.stderr)


class _NotePrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


_NOTE_PRINTER = _NotePrinter()


def print_workflow_notes() -> None:
    """From here on, print the notes that workflows send through `wardcast.app.notes`. Calling it twice is harmless."""
    note_logger.addHandler(_NOTE_PRINTER)


def format_cell(value: object) -> str:
    """Return a value as a table shows it. A tuple is a range, and a float has four significant digits."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, tuple):
        return " to ".join(map(format_cell, value))
    if isinstance(value, list):
        return ", ".join(map(format_cell, value)) or "none"
    if isinstance(value, dict):
        return "; ".join(f"{format_cell(key)}: {format_cell(member)}" for key, member in value.items()) or "none"
    return sanitise_for_terminal(value)
