"""Connects to a store in PostgreSQL, with timeouts that keep a frozen or lost service from blocking the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, text

MAX_SERVICE_CONNECTIONS = 8
"""The most that one service opens. Twelve services then fit in the 97 that a stock PostgreSQL gives its users."""
_MAX_EMBEDDED_CONNECTIONS = 15
"""The most for a process that has the store to itself, such as `wardcast serve`, which does every service's work."""

_SERVICE_APPLICATION_NAME = "wardcast service"
_SESSION_SETTINGS = {
    "jit": "off",
    "enable_seqscan": "off",  # a plan made while a table was empty is kept as the table grows
    "tcp_keepalives_idle": "30",  # a lost host gives up its locks
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
_CLIENT_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
"""libpq parameters, which the store's URL may override."""


@contextmanager
def connect(url: URL, patience: int | None) -> Iterator[Engine]:
    """Yield an engine with a pool of connections, and close them afterwards.

    A service of the distributed stack gives a `patience`, in ms. The server then ends any transaction of its that is
    idle for that long, and any wait for a lock.
    """
    settings = dict(_SESSION_SETTINGS)
    if patience:
        settings |= {
            "application_name": _SERVICE_APPLICATION_NAME,
            "idle_in_transaction_session_timeout": str(patience),
            "lock_timeout": str(patience),
        }

    def configure_session(connection: Any, _record: object) -> None:
        query = "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) s (name, value)"
        connection.execute(query, [list(settings), list(settings.values())])
        # An acknowledged event must outlive a crash of the server.
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")
        connection.commit()

    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**_CLIENT_DEFAULTS, **url.query, "client_encoding": "utf8"}),
        hide_parameters=True,  # they hold patient data, so they stay out of error messages
        isolation_level="READ COMMITTED",
        pool_size=MAX_SERVICE_CONNECTIONS if patience else _MAX_EMBEDDED_CONNECTIONS,
        max_overflow=0,
        pool_pre_ping=True,
        pool_timeout=10,
    )
    event.listen(engine, "connect", configure_session)
    try:
        yield engine
    finally:
        engine.dispose()


def terminate_stalled_transactions(connection: Connection, patience: int) -> int:
    """End the transactions of services that have been frozen for `patience` ms, and return how many.

    This catches a service that froze within a statement, where no timeout of the server's applies.
    """
    query = """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = current_user AND application_name = :name
          AND xact_start IS NOT NULL AND wait_event_type = 'Client'
          AND state_change < clock_timestamp() - :patience * interval '1 millisecond'
    """
    return len(connection.execute(text(query), {"name": _SERVICE_APPLICATION_NAME, "patience": patience}).all())
