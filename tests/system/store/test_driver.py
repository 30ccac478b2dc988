"""Statements that go straight to the driver give SQLAlchemy's rows and errors, in SQLite and in PostgreSQL."""

import psycopg
import pytest
from sqlalchemy import bindparam, select, update
from sqlalchemy.exc import IntegrityError, OperationalError

from wardcast.store.database import open_store
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.sql.driver import PreparedStatement, run_sql
from wardcast.store.sql.postgres_arrays import PackedArray, pack_array
from wardcast.store.tables import alerts

ALERTS = [
    ("a", "sepsis", "ann", True, 2**50, -1, b"\x00\xff"),
    ("b", "sepsis", None, False, -(2**50), 0, b""),
    ("c", "100%", "o'hara", True, 7, 1, b"%s"),
]


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    location = str(tmp_path / "s.db") if request.param == "sqlite" else request.getfixturevalue("database")
    with open_store(location, updating=True) as store:
        with store.write() as connection:
            upsert_rows(connection, alerts, ALERTS)
        yield store


@pytest.mark.parametrize("names", [[], ["sepsis"], ["100%", "sepsis", "?"]])
def test_a_prepared_query_gives_what_sqlalchemy_does(store, names):
    plain = select(alerts, alerts.c.patient == "ann").where(alerts.c.raised % 5 != bindparam("rest")).order_by("id")
    with_list = plain.where(alerts.c.name.in_(bindparam("names", expanding=True)))
    for query, values in [(plain, {"rest": 2}), (with_list, {"rest": 3, "names": names})]:
        with store.read() as connection:
            rows = PreparedStatement(query).run(connection, **values)
            expected = [tuple(row) for row in connection.execute(query, values)]
        assert repr(list(rows)) == repr(expected)  # so that 1 does not pass for True


def test_a_packed_array_reaches_the_server_as_psycopgs_own_list_does(database):
    values_by_type = {
        "INTEGER": [0, -(2**31), 2**31 - 1, None],
        "BIGINT": [None, -(2**63), 2**63 - 1],
        "BOOLEAN": [True, None, False],
        "BYTEA": [b"", b"\x00\xff", None],
        "TEXT": ["", "Zoë {1,2}", "NULL", None],
        "DOUBLE PRECISION": [0.1, None],
    }
    with open_store(database, updating=True) as store, store.read() as connection:
        for sql_type, values in [*values_by_type.items(), ("TEXT", [None]), ("BIGINT", [3.0])]:
            packed = pack_array(connection, sql_type, values)
            assert run_sql(connection, f"SELECT %b::{sql_type}[]", [packed]).rows == [(values,)]
        assert isinstance(pack_array(connection, "BIGINT", [3]), PackedArray)


def test_a_first_statement_begins_the_snapshot_that_later_ones_see(store):
    count_sql = "SELECT count(*) FROM alerts WHERE standing"
    with store.read() as reading:
        assert run_sql(reading, count_sql).rows == [(2,)]
        with store.write() as writing:
            PreparedStatement(update(alerts).values(standing=bindparam("is_active"))).run(writing, is_active=True)
        assert run_sql(reading, count_sql).rows == [(2,)]
    with store.read() as reading:
        assert run_sql(reading, count_sql).rows == [(3,)]


def test_an_error_is_sqlalchemys_and_holds_no_parameters(store):
    rename = PreparedStatement(update(alerts).values(id=bindparam("new_id")))
    with pytest.raises(IntegrityError) as raised, store.write() as connection:
        rename.run(connection, new_id="secret")
    assert raised.value.params is None


def test_a_connection_that_the_server_has_closed_is_not_used_again(database):
    with open_store(database, updating=True) as store, psycopg.connect(database, autocommit=True) as administrator:
        with pytest.raises(OperationalError) as raised, store.write() as connection:
            [(process_id,)] = run_sql(connection, "SELECT pg_backend_pid()").rows
            administrator.execute("SELECT pg_terminate_backend(%s, 5000)", [process_id])
            run_sql(connection, "SELECT 1")
        assert raised.value.connection_invalidated
        with store.write() as connection:
            assert run_sql(connection, "SELECT 1").rows == [(1,)]
