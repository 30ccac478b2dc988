"""Prints results on standard output, as tables or JSON, and notes on standard error."""

import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import msgspec

from wardcast.app.notes import note_logger

_WIDTH_OFF_TERMINAL = 200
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
    """Print rows under their headings, with each value formatted for people."""
    from rich import box  # here, since most commands print no table and Rich is slow to load
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(format_cell(value)) for value in row))  # as Text, brackets are not read as markup
    Console(width=None if sys.stdout.isatty() else _WIDTH_OFF_TERMINAL).print(table)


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
