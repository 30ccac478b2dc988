"""Reads and writes many rows at a time, in SQLite or PostgreSQL.

Every batch of events goes through `upsert_rows` and `select_matching`. They build SQL text and hand it straight to the
driver, which is several times faster than SQLAlchemy Core. PostgreSQL is sent one array for each column, and SQLite a
list of VALUES. Arguments that are pieces of SQL must come from the code, and never from data.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar
from zlib import crc32

from sqlalchemy import Column, Connection, Dialect, Executable, Table

from wardcast.records.times import NEVER
from wardcast.store.sql.driver import run_sql
from wardcast.store.sql.postgres_arrays import pack_array

_SQLITE_ROWS_PER_INSERT = 100
_POSTGRES_ROWS_PER_STATEMENT = 10_000
_Item = TypeVar("_Item")


class WriteConflictError(Exception):
    """Another worker changed the same rows first. The transaction must be rolled back, and its batch read again."""


def checksum(text: str) -> int:
    """Return a hash that is the same in every process, and has 31 bits so that it fits a signed SQL integer."""
    return crc32(text.encode()) >> 1


def batched(items: Iterable[_Item], size: int = 500) -> Iterator[list[_Item]]:
    """Yield the items in lists of up to `size`. The default suits the parameters of one SQL statement."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def stream_rows(connection: Connection, query: Executable, rows_per_fetch: int = 1000) -> Iterator[Sequence[Any]]:
    """Yield a query's rows without holding them all in memory."""
    with connection.execute(query, execution_options={"yield_per": rows_per_fetch}) as rows:
        yield from chain.from_iterable(rows.partitions())


def upsert_rows(
    connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]], only_if: str | None = "true"
) -> int:
    """Insert rows, or replace those with the same primary key. Return how many were written.

    Args:
        connection: A writing transaction.
        table: Where to write.
        rows: Values in the order of the table's columns. Leave out the first, the id, to have it generated.
        only_if: The SQL condition on which a stored row is replaced, in which `excluded` names the new row. With None,
            no row is.

    """
    if not rows:
        return 0
    insert_sql = partial(_build_insert, connection.dialect, table, len(rows[0]), only_if)
    written = 0
    if connection.dialect.name == "postgresql":
        for batch in batched(rows, _POSTGRES_ROWS_PER_STATEMENT):
            arrays = _to_column_arrays(connection, table.columns.values()[-len(rows[0]) :], batch)
            written += run_sql(connection, insert_sql(0), arrays).changed_count
        return written

    # Full groups of rows share one long statement, and the rest go singly, so SQLite compiles only two statements.
    grouped_count = len(rows) - len(rows) % _SQLITE_ROWS_PER_INSERT
    for group in batched(rows[:grouped_count], _SQLITE_ROWS_PER_INSERT):
        written += run_sql(connection, insert_sql(len(group)), tuple(chain.from_iterable(group))).changed_count
    if grouped_count < len(rows):
        written += run_sql(connection, insert_sql(1), rows[grouped_count:], many=True).changed_count
    return written


def add_to_totals(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert rows into a table of totals. Where a row with that key is stored, add to its last column instead."""
    if not rows:
        return
    total = table.columns.keys()[-1]
    keys = ", ".join(column.name for column in table.primary_key)
    placeholders = ", ".join(["%s" if connection.dialect.name == "postgresql" else "?"] * len(table.columns))
    on_conflict = f"ON CONFLICT ({keys}) DO UPDATE SET {total} = {table.name}.{total} + excluded.{total}"
    connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES ({placeholders}) {on_conflict}", list(rows))


def allocate_ids(connection: Connection, table: Table, count: int) -> Sequence[int]:
    """Return unused ids for rows that are about to be written. In SQLite, write them before asking again."""
    if not count:
        return ()
    if connection.dialect.name == "postgresql":
        query = f"SELECT nextval('{table.name}_id_seq') FROM generate_series(1, %s)"
        return [new_id for (new_id,) in run_sql(connection, query, (count,)).rows]
    [(first_id,)] = run_sql(connection, f"SELECT coalesce(max(id), 0) + 1 FROM {table.name}").rows
    return range(first_id, first_id + count)


def select_matching(
    connection: Connection,
    column: Column[Any],
    model_id: int,
    values: Collection[Any],
    column_names: str,
    *,
    with_time_range: bool = False,
    first_time_column: str = "",
    lock: bool = False,
    only_if: str = "true",
    outer_query: str = "{}",
) -> Iterator[Sequence[Any]]:
    """Yield a model's rows in which `column` has one of the values, with one index look-up for each value.

    Args:
        connection: Any connection.
        column: The column to search, which also says which table.
        model_id: Whose rows to search.
        values: What to look for.
        column_names: The columns to return, separated by spaces.
        with_time_range: Each value is (value, first, last), and matches only rows with a `time` in that range.
        first_time_column: Each row covers the stretch from this column to its `time`, and matches if any of that is in
            the range. Those of one value must not overlap.
        lock: Lock the rows until the commit, in the order of the values.
        only_if: A further SQL condition, in which `t` names the table.
        outer_query: SQL to run over the matching rows, with `{}` in their place. It runs once for each batch of values.

    """
    if not values:
        return
    table = column.table
    selected = ", ".join(f't."{name}"' for name in column_names.split())
    # In the SQL, `v` is the table of values. Its columns have the names that SQLite gives to those of a VALUES list.
    if with_time_range:
        is_match = f"{_build_time_match(column, model_id, first_time_column)} AND {only_if}"
    else:
        is_match = f"t.{column.name} = v.column1 AND {only_if}"
    value_rows = values if with_time_range else zip(values)

    if connection.dialect.name == "postgresql":
        value_columns = [column, table.c.time, table.c.time] if with_time_range else [column]
        value_names = "column1, column2, column3" if with_time_range else "column1"
        value_table = f"{_unnest_arrays(connection.dialect, value_columns)} v ({value_names})"
        # OFFSET makes each value one look-up in the index, whatever the planner believes of a growing table.
        lookup = f"SELECT {selected} FROM {table.name} t WHERE t.model = %s AND {is_match} OFFSET 0"
        if lock:
            lookup += " FOR UPDATE"
        query = outer_query.format(f"SELECT t.* FROM {value_table}, LATERAL ({lookup}) t")
        for batch in batched(value_rows, _POSTGRES_ROWS_PER_STATEMENT):
            arrays = _to_column_arrays(connection, value_columns, batch)
            yield from run_sql(connection, query, (*arrays, model_id)).rows
        return

    # SQLite has one writer at a time, so it needs no row locks. CROSS JOIN keeps the values as the outer loop.
    for batch in batched(value_rows):
        placeholders = ", ".join(["(?, ?, ?)" if with_time_range else "(?)"] * len(batch))
        join = f"(VALUES {placeholders}) v CROSS JOIN {table.name} t ON t.model = ? AND {is_match}"
        query = outer_query.format(f"SELECT {selected} FROM {join}")
        yield from run_sql(connection, query, (*chain.from_iterable(batch), model_id)).rows


def _build_time_match(column: Column[Any], model_id: int, first_time_column: str) -> str:
    """Return the SQL condition of `select_matching` with a time range."""
    # Bounds on the pair, or PostgreSQL may take an index of times and read every patient's rows for each value.
    from_first = f"(t.{column.name}, t.time) BETWEEN (v.column1, v.column2)"
    if not first_time_column:
        return f"{from_first} AND (v.column1, v.column3)"
    pair = f"n.{column.name}, n.time"
    next_end = (
        f"SELECT n.time FROM {column.table.name} n WHERE n.model = {model_id:d} "
        f"AND ({pair}) BETWEEN (v.column1, v.column3) AND (v.column1, {NEVER}) ORDER BY {pair} LIMIT 1"
    )
    return f"{from_first} AND (v.column1, coalesce(({next_end}), v.column3)) AND t.{first_time_column} <= v.column3"


def _to_column_arrays(
    connection: Connection, columns: Iterable[Column[Any]], rows: Sequence[Sequence[Any]]
) -> list[Any]:
    """Transpose rows into the array parameters that `_unnest_arrays` takes."""
    values_by_column = zip(columns, zip(*rows, strict=True), strict=True)
    return [
        pack_array(connection, _name_type(connection.dialect, column), values) for column, values in values_by_column
    ]


def _unnest_arrays(dialect: Dialect, columns: Iterable[Column[Any]]) -> str:
    """Return PostgreSQL that makes rows of one binary array parameter for each column."""
    parameters = ", ".join(f"%b::{_name_type(dialect, column)}[]" for column in columns)
    return f"unnest({parameters})"


@cache
def _name_type(dialect: Dialect, column: Column[Any]) -> str:
    return column.type.compile(dialect).partition(" COLLATE")[0]


@cache
def _build_insert(dialect: Dialect, table: Table, column_count: int, only_if: str | None, row_count: int) -> str:
    """Return the INSERT for a table's last `column_count` columns. Only SQLite's depends on `row_count`."""
    quote = dialect.identifier_preparer.quote_identifier
    columns = list(table.columns)[-column_count:]
    names = [quote(column.name) for column in columns]
    into = f"INTO {table.name} ({', '.join(names)})"
    if dialect.name == "postgresql":
        insert = f"INSERT {into} SELECT * FROM {_unnest_arrays(dialect, columns)}"
    else:
        # An error rolls back the whole transaction. OR FAIL spares SQLite a copy of each page to undo one statement.
        placeholders = f"({', '.join('?' * len(names))})"
        insert = f"INSERT OR FAIL {into} VALUES {', '.join([placeholders] * row_count)}"

    has_generated_id = column_count < len(table.columns)
    if only_if is None or has_generated_id:
        return f"{insert} ON CONFLICT DO NOTHING"
    keys = [quote(column.name) for column in table.primary_key]
    assignments = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
    return f"{insert} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {assignments} WHERE {only_if}"
