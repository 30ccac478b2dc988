"""A store in PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, text

MAX_SERVICE_CONNECTIONS = 8
"""The most that one service opens. Twelve services then fit in the 97 that a stock PostgreSQL gives its users."""
_LONE_CONNECTIONS = 15
"""The most for a process that has the store to itself, and so does the work of all four services."""

_SERVICE = "wardcast service"
_SETTINGS = {
    "jit": "off",
    "enable_seqscan": "off",  # a plan made while a table was empty is kept as the table grows
    "tcp_keepalives_idle": "30",  # a lost host gives up its locks
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
_CLIENT = {"connect_timeout": "5", "keepalives_idle": "10", "keepalives_interval": "5", "tcp_user_timeout": "30000"}


@contextmanager
def connect(url: URL, patience: int | None) -> Iterator[Engine]:
    """With `patience`, a transaction that stands still for that long is ended, and so is a wait for a lock."""
    settings = dict(_SETTINGS)
    if patience:
        settings |= {
            "application_name": _SERVICE,
            "idle_in_transaction_session_timeout": str(patience),
            "lock_timeout": str(patience),
        }

    def configure(connection: Any, _record: object) -> None:
        query = "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) s (name, value)"
        connection.execute(query, [list(settings), list(settings.values())])
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")
        connection.commit()

    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**_CLIENT, **url.query, "client_encoding": "utf8"}),
        hide_parameters=True,
        isolation_level="READ COMMITTED",
        pool_size=MAX_SERVICE_CONNECTIONS if patience else _LONE_CONNECTIONS,
        max_overflow=0,
        pool_pre_ping=True,
        pool_timeout=10,
    )
    event.listen(engine, "connect", configure)
    try:
        yield engine
    finally:
        engine.dispose()


def terminate_stalled_transactions(connection: Connection, patience: int) -> int:
    """End the transactions of services that froze within a statement, where no timeout of the server's applies."""
    query = """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = current_user AND application_name = :name
          AND xact_start IS NOT NULL AND wait_event_type = 'Client'
          AND state_change < clock_timestamp() - :patience * interval '1 millisecond'
    """
    return len(connection.execute(text(query), {"name": _SERVICE, "patience": patience}).all())
