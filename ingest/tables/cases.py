"""A table with a column for each of a network's nodes, to cases."""

import csv
from pathlib import Path

import numpy as np

from ingest.tables.cells import is_blank
from ingest.tables.files import open_table
from wardcast.arrays import UNOBSERVED, States
from wardcast.bayes import Structure
from wardcast.errors import WardcastError, suggest


def read_cases(path: Path, structure: Structure, encoding: str | None = None) -> States:
    """An empty cell is a missing value. Other columns are passed over."""
    try:
        with open_table(path, lambda own: own.open(encoding=encoding or "utf-8", newline="")) as (header, rows, _):
            columns = [_column(header, name) for name in structure.names]
            known = [
                {s.casefold(): i for i, s in enumerate(n.states)} | {s: i for i, s in enumerate(n.states)}
                for n in structure.nodes
            ]
            cases = bytearray()
            for line, cells in rows:
                if any(cells[len(header) :]):
                    raise WardcastError(f"line {line} has more cells than there are headings.")
                for node, states, cell in zip(
                    structure.nodes, known, (cells[i].removeprefix("'") for i in columns), strict=True
                ):
                    state = states.get(
                        cell, states.get(cell.casefold(), states.get(cell.removesuffix(".0"), UNOBSERVED))
                    )
                    if state == UNOBSERVED and not is_blank(cell):
                        raise WardcastError(
                            f'line {line} gives {node.name} as "{cell[:40]}". {suggest(cell, node.states)}'
                        )
                    cases.append(state % 256)
    except (UnicodeError, LookupError):
        raise WardcastError(
            f"{path} is not text in the encoding given, by default UTF-8. Try --encoding cp1252, or utf-16."
        ) from None
    except (WardcastError, csv.Error) as error:
        raise WardcastError(f"Cannot read {path}: {error}") from None
    return np.frombuffer(cases, np.int8).reshape(-1, len(columns))


def _column(header: list[str], name: str) -> int:
    found = [i for i, own in enumerate(header) if own == name] or [
        i for i, own in enumerate(header) if own.casefold() == name.casefold()
    ]
    if len(found) != 1:
        raise WardcastError(f'it needs one column headed "{name}", and has {len(found)}.')
    return found[0]
