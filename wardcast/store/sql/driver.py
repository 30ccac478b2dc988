"""Runs statements on the database's driver itself, within one of SQLAlchemy's connections and transactions.

SQLAlchemy spends several times as long on a small statement as SQLite does, and every live batch runs some twenty. So
those come through here. Errors are raised as SQLAlchemy raises them, and never quote a parameter.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Boolean, Connection, Dialect, Select, Update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Parameters = Sequence[Any] | Mapping[str, Any]


class StatementResult(NamedTuple):
    """What a statement gave."""

    rows: Sequence[Any]  # tuples of the driver's own values, so that SQLite's booleans are 0 and 1
    changed_count: int  # how many rows an INSERT, UPDATE or DELETE wrote


def run_sql(connection: Connection, sql: str, parameters: Parameters = (), *, many: bool = False) -> StatementResult:
    """Run SQL that has the driver's own placeholders. Begin a transaction if none is open.

    With `many`, `parameters` is a list of rows, and the statement is run for each.
    """
    if not connection.in_transaction():
        connection.begin()
    dialect = connection.dialect
    pooled_connection = connection.connection
    cursor: Any = None
    try:
        cursor = pooled_connection.cursor()
        execute = cursor.executemany if many else cursor.execute
        execute(sql, parameters)
        # psycopg builds `description` afresh each time, which is slow. Its `rownumber` says the same.
        has_rows = dialect.name != "postgresql" or cursor.rownumber is not None
        return StatementResult(cursor.fetchall() if has_rows else (), cursor.rowcount)
    except dialect.loaded_dbapi.Error as error:
        is_disconnected = dialect.is_disconnect(error, pooled_connection, cursor)
        if is_disconnected:
            connection.invalidate(error)
        raise DBAPIError.instance(
            sql, None, error, dialect.loaded_dbapi.Error, connection_invalidated=is_disconnected, dialect=dialect
        ) from error


class PreparedStatement:
    """A SQLAlchemy statement that is turned into SQL once for each kind of database, and then run with `run_sql`.

    Its parameters and columns must be numbers, booleans, texts or bytes. An `expanding` parameter is a list of those.
    """

    def __init__(self, statement: Select[*tuple[Any, ...]] | Update) -> None:
        self._statement = statement
        self._compiled_by_dialect: dict[str, SQLCompiler] = {}
        self._constants: dict[str, Any] = {}  # the parameters whose values the statement itself gives
        columns = statement.exported_columns
        self._boolean_positions = [number for number, column in enumerate(columns) if isinstance(column.type, Boolean)]

    def run(self, connection: Connection, **values: Any) -> Sequence[Any]:
        """Run it with a value for each `bindparam`, and return its rows as tuples."""
        compiled = self._compiled_by_dialect.get(connection.dialect.name) or self._compile(connection.dialect)
        if compiled.post_compile_params:
            expanded = compiled.construct_expanded_state(values)
            sql = expanded.statement
            named = expanded.parameters
            positional_names = expanded.positiontup
        else:
            sql = compiled.string
            named = self._constants | values
            positional_names = compiled.positiontup
        parameters = [named[name] for name in positional_names] if positional_names else named
        rows = run_sql(connection, sql, parameters).rows
        return [self._convert_booleans(row) for row in rows] if self._boolean_positions else rows

    def load_column(self, connection: Connection, **values: Any) -> list[Any]:
        """Run it, and return the first value of each row."""
        return [row[0] for row in self.run(connection, **values)]

    def _compile(self, dialect: Dialect) -> SQLCompiler:
        compiled = self._statement.compile(dialect=dialect)
        self._constants |= {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
        self._compiled_by_dialect[dialect.name] = compiled
        return compiled

    def _convert_booleans(self, row: Sequence[Any]) -> tuple[Any, ...]:
        values = list(row)
        for position in self._boolean_positions:
            if values[position] is not None:
                values[position] = bool(values[position])
        return tuple(values)
