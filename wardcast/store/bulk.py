"""Statements over many rows. They go straight to the driver, which is several times faster than Core."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar
from zlib import crc32

from sqlalchemy import Column, Connection, Dialect, Executable, Table

_ROWS_A_STATEMENT = 100
_Item = TypeVar("_Item")


class ConflictError(Exception):
    """Another worker got there first. The transaction must be rolled back, and its batch read again."""


def checksum(text: str) -> int:
    return crc32(text.encode()) >> 1


def batched(items: Iterable[_Item], size: int = 500) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def streamed(connection: Connection, query: Executable, at_once: int = 1000) -> Iterator[Sequence[Any]]:
    """Yield a query's rows without holding them all."""
    with connection.execute(query, execution_options={"yield_per": at_once}) as rows:
        yield from chain.from_iterable(rows.partitions())


def put(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]], only_if: str = "true") -> int:
    """Write rows in column order, leaving out a generated id. Return how many were written.

    A row replaces one with the same primary key, `only_if` that SQL condition holds.
    """
    dialect, written = connection.dialect, 0
    if dialect.name == "postgresql":
        for some in batched(rows, 10_000):
            arrays = tuple(map(list, zip(*some, strict=True)))
            written += connection.exec_driver_sql(_insert(dialect, table, 0, only_if), arrays).rowcount
        return written
    whole = len(rows) - len(rows) % _ROWS_A_STATEMENT
    if whole:
        groups = [tuple(chain.from_iterable(group)) for group in batched(rows[:whole], _ROWS_A_STATEMENT)]
        written += connection.exec_driver_sql(_insert(dialect, table, _ROWS_A_STATEMENT, only_if), groups).rowcount
    if whole < len(rows):
        written += connection.exec_driver_sql(_insert(dialect, table, 1, only_if), list(rows[whole:])).rowcount
    return written


def matching(
    connection: Connection,
    column: Column[Any],
    model: int,
    values: Collection[Any],
    names: str,
    *,
    lock: bool = False,
    only_if: str = "true",
) -> Iterator[Sequence[Any]]:
    """Yield the named columns of a model's rows in which `column` has one of the values.

    If `values` is a mapping, each gives the earliest `time` that is wanted. Rows are locked in the values' order.
    """
    table, dialect = column.table, connection.dialect
    wanted = ", ".join(f't."{name}"' for name in names.split())
    timed = isinstance(values, Mapping)
    found = f"t.{column.name} = v.column1 AND {only_if}" + (" AND t.time >= v.column2" if timed else "")
    rows = values.items() if isinstance(values, Mapping) else zip(values)
    if dialect.name == "postgresql":
        # OFFSET makes each value one look-up in the index, whatever the planner believes of a growing table.
        arrays = _arrays(dialect, [column, table.c.time] if timed else [column])
        each = f"SELECT {wanted} FROM {table.name} t WHERE t.model = %s AND {found} OFFSET 0{' FOR UPDATE' * lock}"
        query = f"SELECT t.* FROM {arrays} v (column1{', column2' * timed}), LATERAL ({each}) t"
        for some in batched(rows, 10_000):
            yield from connection.exec_driver_sql(query, (*map(list, zip(*some, strict=True)), model)).all()
        return
    for some in batched(rows):
        listed = ", ".join(["(?, ?)" if timed else "(?)"] * len(some))
        query = f"SELECT {wanted} FROM (VALUES {listed}) v CROSS JOIN {table.name} t ON t.model = ? AND {found}"
        yield from connection.exec_driver_sql(query, (*chain.from_iterable(some), model)).all()


def _arrays(dialect: Dialect, columns: Iterable[Column[Any]]) -> str:
    kinds = (column.type.compile(dialect).partition(" COLLATE")[0] for column in columns)
    return f"unnest({', '.join(f'%b::{kind}[]' for kind in kinds)})"


@cache
def _insert(dialect: Dialect, table: Table, rows: int, only_if: str) -> str:
    quote = dialect.identifier_preparer.quote_identifier
    columns = [column for column in table.columns if column is not table.autoincrement_column]
    names = [quote(column.name) for column in columns]
    into = f"INTO {table.name} ({', '.join(names)})"
    if dialect.name == "postgresql":
        insert = f"INSERT {into} SELECT * FROM {_arrays(dialect, columns)}"
    else:
        # An error rolls back the whole transaction. OR FAIL spares SQLite a copy of each page to undo one statement.
        values = f"({', '.join('?' * len(names))})"
        insert = f"INSERT OR FAIL {into} VALUES {', '.join([values] * rows)}"
    if table.autoincrement_column is not None:
        return f"{insert} ON CONFLICT DO NOTHING"
    keys = [quote(column.name) for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    return f"{insert} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes} WHERE {only_if}"
