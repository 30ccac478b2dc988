"""Prints results on standard output, and notes on standard error."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def sanitise_for_terminal(text: object) -> str:
    """Keep what an event holds from acting on the terminal."""
    return "".join(c if c.isprintable() else "\ufffd" for c in str(text))


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def print_result(as_json: bool, value: object, sentence: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(sentence)


def as_plain_json(value: Any) -> Any:
    """Give named tuples their names."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value := value._asdict() if hasattr(value, "_asdict") else value, dict):
        return {key: as_plain_json(own) for key, own in value.items()}
    return list(map(as_plain_json, value)) if isinstance(value, list) else value


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_records(records: Sequence[Any]) -> None:
    """Print dataclasses of one kind, one to a row."""
    names = [field.name for field in fields(records[0])] if records else []
    print_table([name.replace("_", " ") for name in names], ([getattr(one, n) for n in names] for one in records))


def print_note(*sentences: str) -> None:
    for sentence in sentences:
        print(sanitise_for_terminal(sentence), file=sys.stderr)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return " to ".join(map(_cell, value))
    if isinstance(value, list):
        return ", ".join(map(_cell, value)) or "none"
    if isinstance(value, dict):
        return "; ".join(f"{_cell(key)}: {_cell(own)}" for key, own in value.items()) or "none"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else sanitise_for_terminal(value)
