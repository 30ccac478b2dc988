"""Statements over many rows. They go straight to the driver, which is several times faster than Core."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar
from zlib import crc32

from sqlalchemy import Column, Connection, Dialect, Executable, Table

_ROWS_A_STATEMENT = 100
_Item = TypeVar("_Item")


class WriteConflictError(Exception):
    """Another worker got there first. The transaction must be rolled back, and its batch read again."""


def checksum(text: str) -> int:
    return crc32(text.encode()) >> 1


def batched(items: Iterable[_Item], size: int = 500) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def stream_rows(connection: Connection, query: Executable, at_once: int = 1000) -> Iterator[Sequence[Any]]:
    """Yield a query's rows without holding them all."""
    with connection.execute(query, execution_options={"yield_per": at_once}) as rows:
        yield from chain.from_iterable(rows.partitions())


def upsert_rows(
    connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]], only_if: str | None = "true"
) -> int:
    """Write rows in column order, with or without a generated id. Return how many were written.

    A row replaces one with the same primary key, `only_if` that SQL condition holds. With None, it never does.
    """
    if not rows:
        return 0
    dialect, written = connection.dialect, 0
    insert = partial(_insert, dialect, table, len(rows[0]), only_if)
    if dialect.name == "postgresql":
        for some in batched(rows, 10_000):
            arrays = tuple(map(list, zip(*some, strict=True)))
            written += connection.exec_driver_sql(insert(0), arrays).rowcount
        return written
    whole = len(rows) - len(rows) % _ROWS_A_STATEMENT
    if whole:
        groups = [tuple(chain.from_iterable(group)) for group in batched(rows[:whole], _ROWS_A_STATEMENT)]
        written += connection.exec_driver_sql(insert(_ROWS_A_STATEMENT), groups).rowcount
    if whole < len(rows):
        written += connection.exec_driver_sql(insert(1), list(rows[whole:])).rowcount
    return written


def allocate_ids(connection: Connection, table: Table, count: int) -> Sequence[int]:
    """Return ids for rows that are about to be written."""
    if not count:
        return ()
    if connection.dialect.name == "postgresql":
        query = f"SELECT nextval('{table.name}_id_seq') FROM generate_series(1, %s)"
        return connection.exec_driver_sql(query, (count,)).scalars().all()
    first = connection.exec_driver_sql(f"SELECT coalesce(max(id), 0) + 1 FROM {table.name}").scalar_one()
    return range(first, first + count)


def select_matching(
    connection: Connection,
    column: Column[Any],
    model: int,
    values: Collection[Any],
    names: str,
    *,
    with_time_range: bool = False,
    lock: bool = False,
    only_if: str = "true",
    outer_query: str = "{}",
) -> Iterator[Sequence[Any]]:
    """Yield the named columns of a model's rows in which `column` has one of the values.

    If `timed`, each value comes with the first and last `time` that is wanted. Rows are locked in the values' order.
    `within` is a query to make of those rows.
    """
    table, dialect = column.table, connection.dialect
    wanted = ", ".join(f't."{name}"' for name in names.split())
    found = f"t.{column.name} = v.column1 AND {only_if}"
    if (
        with_time_range
    ):  # bounds on the pair, or PostgreSQL may take an index of times and read every patient's rows for each
        found = f"(t.{column.name}, t.time) BETWEEN (v.column1, v.column2) AND (v.column1, v.column3) AND {only_if}"
    rows = values if with_time_range else zip(values)
    if dialect.name == "postgresql":
        # OFFSET makes each value one look-up in the index, whatever the planner believes of a growing table.
        arrays = _arrays(dialect, [column, table.c.time, table.c.time] if with_time_range else [column])
        each = f"SELECT {wanted} FROM {table.name} t WHERE t.model = %s AND {found} OFFSET 0{' FOR UPDATE' * lock}"
        query = outer_query.format(
            f"SELECT t.* FROM {arrays} v (column1{', column2, column3' * with_time_range}), LATERAL ({each}) t"
        )
        for some in batched(rows, 10_000):
            yield from connection.exec_driver_sql(query, (*map(list, zip(*some, strict=True)), model)).all()
        return
    for some in batched(rows):
        listed = ", ".join(["(?, ?, ?)" if with_time_range else "(?)"] * len(some))
        query = f"SELECT {wanted} FROM (VALUES {listed}) v CROSS JOIN {table.name} t ON t.model = ? AND {found}"
        yield from connection.exec_driver_sql(outer_query.format(query), (*chain.from_iterable(some), model)).all()


def _arrays(dialect: Dialect, columns: Iterable[Column[Any]]) -> str:
    kinds = (column.type.compile(dialect).partition(" COLLATE")[0] for column in columns)
    return f"unnest({', '.join(f'%b::{kind}[]' for kind in kinds)})"


@cache
def _insert(dialect: Dialect, table: Table, width: int, only_if: str | None, rows: int) -> str:
    quote = dialect.identifier_preparer.quote_identifier
    columns = list(table.columns)[-width:]
    names = [quote(column.name) for column in columns]
    into = f"INTO {table.name} ({', '.join(names)})"
    if dialect.name == "postgresql":
        insert = f"INSERT {into} SELECT * FROM {_arrays(dialect, columns)}"
    else:
        # An error rolls back the whole transaction. OR FAIL spares SQLite a copy of each page to undo one statement.
        values = f"({', '.join('?' * len(names))})"
        insert = f"INSERT OR FAIL {into} VALUES {', '.join([values] * rows)}"
    if only_if is None or width < len(table.columns):
        return f"{insert} ON CONFLICT DO NOTHING"
    keys = [quote(column.name) for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    return f"{insert} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes} WHERE {only_if}"
