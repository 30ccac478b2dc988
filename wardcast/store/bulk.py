"""Statements over many rows. They go to the driver as tuples, which is several times faster than Core."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

from sqlalchemy import Column, Connection, Dialect, Table

_ROWS_A_STATEMENT = 100
_Item = TypeVar("_Item")


def batched(items: Iterable[_Item], size: int = 500) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def put(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Write rows in column order, replacing any with the same key. A generated id is left out."""
    whole = len(rows) - len(rows) % _ROWS_A_STATEMENT
    if whole:
        groups = [tuple(chain.from_iterable(group)) for group in batched(rows[:whole], _ROWS_A_STATEMENT)]
        connection.exec_driver_sql(_insert(connection.dialect, table, _ROWS_A_STATEMENT), groups)
    if whole < len(rows):
        connection.exec_driver_sql(_insert(connection.dialect, table, 1), list(rows[whole:]))


def matching(
    connection: Connection, column: Column[Any], model: int, values: Iterable[object], since: int | None = None
) -> Iterator[Sequence[Any]]:
    """Yield a model's rows in which `column` has one of the values, and `time` is at least `since`."""
    recent, extra = ("", ()) if since is None else (" AND time >= ?", (since,))
    for batch in batched(values):
        query = f"SELECT * FROM {column.table.name} WHERE model = ? AND {column.name} IN ({_marks(len(batch))})"
        yield from connection.exec_driver_sql(query + recent, (model, *batch, *extra)).all()


def _marks(count: int) -> str:
    return ", ".join("?" * count)


@cache
def _insert(dialect: Dialect, table: Table, rows: int) -> str:
    quote = dialect.identifier_preparer.quote_identifier
    names = [quote(column.name) for column in table.columns if column is not table.autoincrement_column]
    values = ", ".join([f"({_marks(len(names))})"] * rows)
    # An error rolls back the whole transaction. OR FAIL spares SQLite a copy of each page to undo one statement.
    insert = f"INSERT OR FAIL INTO {table.name} ({', '.join(names)}) VALUES {values}"
    if table.autoincrement_column is not None:
        return f"{insert} ON CONFLICT DO NOTHING"
    keys = [quote(column.name) for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    return f"{insert} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
