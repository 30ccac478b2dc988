"""A store with the first schema is upgraded whole or not at all."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine, event, inspect

from tests.support.released.first_schema import create_first_schema
from wardcast.errors import WardcastError
from wardcast.progress import show_progress
from wardcast.records.events import DeadLetter
from wardcast.records.refusal_causes import list_causes
from wardcast.store import migrations
from wardcast.store.database import open_store
from wardcast.store.feeds import dead_letters
from wardcast.store.sql import schema
from wardcast.store.tables import metadata


def assert_a_failed_upgrade_changes_nothing(url):
    create_first_schema(url, "CREATE TABLE undelivered (in_the_way integer)")
    with pytest.raises(WardcastError, match="already exists"), open_store(url):
        pass
    with open_store(url, migrating=False) as store, store.read() as connection:
        assert schema.current_revision(connection, store.name) == "0001"
        assert "diagnosed" not in [column["name"] for column in inspect(connection).get_columns("patients")]


def test_the_files_names_give_the_schemas_in_alembics_order():
    scripts = ScriptDirectory(Path(migrations.__file__).parent).walk_revisions()
    assert schema.known_revisions() == [script.revision for script in scripts]


def test_an_upgrade_shows_as_a_stage_of_the_work_that_opened_the_store(tmp_path):
    url = f"sqlite:///{tmp_path}/ward.db"
    create_first_schema(url)
    stages = set()

    def note_stage(_connection, _cursor, statement, *_):
        if "CREATE TABLE" in statement:
            stages.add(display.position.stage)

    with show_progress("Starting") as display, ExitStack() as stack:
        event.listen(Engine, "before_cursor_execute", note_stage)
        stack.callback(event.remove, Engine, "before_cursor_execute", note_stage)
        stack.enter_context(open_store(url))
        assert (stages, display.position.stage) == ({"Upgrading the store"}, "Starting")


def test_a_failed_upgrade_changes_nothing_in_sqlite(tmp_path):
    assert_a_failed_upgrade_changes_nothing(f"sqlite:///{tmp_path}/ward.db")


def test_a_failed_upgrade_changes_nothing_in_postgresql(database):
    assert_a_failed_upgrade_changes_nothing(database)


def test_services_that_start_at_once_upgrade_the_tables_once(database, caplog):
    create_first_schema(database)
    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        opening = [open_store(database, updating=True, patience=20_000) for _ in range(6)]
        store, *_ = pool.map(stack.enter_context, opening)
        with store.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert caplog.text.count("Upgraded the tables") == 1


def test_an_upgrade_finds_the_causes_of_the_dead_letters_in_postgresql(database):
    reason = "Observation/1 has no effective time. Send when it happened."
    letter = DeadLetter.for_whole_event("a file", reason, b"{}")
    content = msgspec.msgpack.encode(letter).hex()
    create_first_schema(database, f"INSERT INTO dead_letters VALUES (1, 'a', 5, false, decode('{content}', 'hex'))")
    with open_store(database) as store, store.read() as connection:
        [(cause_ids, tally)] = dead_letters.tally_by_causes(connection, [1])
    assert (cause_ids, tally.total) == ({cause.id for cause in list_causes(letter.refusals)}, 1)
