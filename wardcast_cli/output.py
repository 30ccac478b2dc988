"""Results go to standard output, and progress to standard error."""

import csv
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from wardcast.spreadsheets import as_text

Report = Callable[[str, int, int], None]
"""Takes a stage's name, how much of it is done, and its total or 0."""

_LOG_EVERY = 10.0


def printable(text: object) -> str:
    """Keep what an event holds from acting on the terminal."""
    return "".join(c if c.isprintable() else "\ufffd" for c in str(text))


def print_json(value: object, path: Path | None = None) -> None:
    if path:
        path.write_bytes(msgspec.json.encode(value) + b"\n")
    else:
        print(msgspec.json.encode(value).decode(), flush=True)


def as_plain_json(value: Any) -> Any:
    """Give named tuples their names."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value := value._asdict() if hasattr(value, "_asdict") else value, dict):
        return {key: as_plain_json(own) for key, own in value.items()}
    return list(map(as_plain_json, value)) if isinstance(value, list) else value


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, keep: Iterable[Path] = ()
) -> None:
    """A spreadsheet that opens it runs no cell as a formula."""
    with replacing(path, keep=keep) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(as_text, row) for row in chain[Sequence[object]]([header], rows))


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
        print(printable(sentence), file=sys.stderr)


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
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else printable(value)


@contextmanager
def progress() -> Iterator[Report]:
    """Show bars on a terminal. Elsewhere, print a line for each stage and every ten seconds."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeElapsedColumn(),
    )
    tasks: dict[str, TaskID] = {}
    printed = 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bars:

        def report(stage: str, done: int, total: int) -> None:
            nonlocal printed
            amount = f"{done / total:.0%}" if total else f"{done:,}" if done else ""
            if not console.is_terminal and (stage not in tasks or time.monotonic() - printed > _LOG_EVERY):
                printed = time.monotonic()
                print(f"{stage} {amount}", file=sys.stderr, flush=True)
            if stage not in tasks:
                for earlier in tasks.values():
                    bars.update(earlier, completed=1, total=1, amount="100%")
                tasks[stage] = bars.add_task(stage, total=None, amount=amount)
            bars.update(tasks[stage], completed=done, total=total or None, amount=amount)

        yield report


@contextmanager
def replacing(path: Path, *, keep: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch file that takes `path`'s place only once it is complete. It may not be one of `keep`."""
    if path.is_dir() or any(path.resolve() == other.resolve() for other in keep):
        raise FileExistsError(f"{path} is a folder or one of the inputs. Choose another name for the output.")
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    scratch.touch(mode=0o600)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
