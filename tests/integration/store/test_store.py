"""Opening a SQLite store: its migrations, its single writer, and files that are not stores."""

import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from wardcast.errors import WardcastError
from wardcast.store.database import open_store
from wardcast.store.tables import metadata


def test_the_migrations_build_the_tables_that_the_code_uses_in_a_private_file(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/new/s.db", updating=True) as store, store.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
    assert (tmp_path / "new" / "s.db").stat().st_mode & 0o077 == 0


def test_a_store_has_one_writer_and_any_number_of_readers(tmp_path):
    path = tmp_path / "s.db"
    with open_store(str(path), updating=True), open_store(str(path)):
        (tmp_path / "alias.db").symlink_to(path)
        with (
            pytest.raises(WardcastError, match="Another Wardcast"),
            open_store(str(tmp_path / "alias.db"), updating=True),
        ):
            pass


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE theirs (a)", "not a Wardcast store"),
        ("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999')", "later Wardcast"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_not_a_store_is_refused_and_left_as_it_was(tmp_path, script, message):
    path = tmp_path / "s.db"
    if script:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)
    else:
        path.write_text("precious notes\n" * 100)
    before = path.read_bytes()
    with pytest.raises(WardcastError, match=message), open_store(str(path), updating=True):
        pass
    assert path.read_bytes() == before


def test_sqlite_writes_keep_to_one_connection_so_that_its_cache_lasts(tmp_path):
    with open_store(str(tmp_path / "store.db"), updating=True) as store:
        writers = set()
        for _ in range(3):
            with store.write() as connection:
                writers.add(connection.connection.dbapi_connection)
            with store.read() as first, store.read() as second:
                assert not writers & {first.connection.dbapi_connection, second.connection.dbapi_connection}
        assert len(writers) == 1
