"""Statements over many rows. They go to the driver as tuples, which is several times faster than Core."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Connection, Dialect, Table

_Item = TypeVar("_Item")


def batched(items: Iterable[_Item], size: int = 500) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def put(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Write rows in column order, replacing any with the same key. A generated id is left out."""
    if rows:
        connection.exec_driver_sql(_statement(connection.dialect, table), list(rows))


@cache
def _statement(dialect: Dialect, table: Table) -> str:
    quote = dialect.identifier_preparer.quote_identifier
    names = [quote(column.name) for column in table.columns if column is not table.autoincrement_column]
    insert = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    if table.autoincrement_column is not None:
        return f"{insert} ON CONFLICT DO NOTHING"
    keys = [quote(column.name) for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    return f"{insert} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
