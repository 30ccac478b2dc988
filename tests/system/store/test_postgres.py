"""A store in PostgreSQL: migrations, locks, frozen services, and the same results as in SQLite."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.exc import OperationalError

from tests.support.distributed.verifier import StoreSnapshot
from tests.support.feeds import fhir
from tests.support.feeds.fhir import admitted, at
from tests.support.pipeline import Pipeline
from tests.support.processes import run, run_json
from wardcast.errors import WardcastError
from wardcast.store.database import open_store
from wardcast.store.records import slices
from wardcast.store.sql import locks, postgres
from wardcast.store.tables import metadata


def test_services_that_start_at_once_migrate_once_and_lock_out_a_sole_writer(database):
    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        opening = [open_store(database, updating=True, patience=5000) for _ in range(6)]
        store, *_ = pool.map(stack.enter_context, opening)
        with store.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        with pytest.raises(WardcastError, match="Another Wardcast"), open_store(database, updating=True):
            pass


def test_another_programs_database_is_left_as_it_was(database):
    with psycopg.connect(database, autocommit=True) as other_program:
        other_program.execute("CREATE TABLE patients (name text)")
        with pytest.raises(WardcastError, match="not a Wardcast store"), open_store(database, updating=True):
            pass
        assert other_program.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone() == (1,)


def test_a_service_that_froze_within_a_statement_is_evicted(database):
    with open_store(database, updating=True, patience=500) as store:
        frozen = psycopg.connect(database, application_name="wardcast service")
        frozen.execute(f"SELECT pg_advisory_xact_lock({locks.LockKey.BATCHES:d}, 0)")
        frozen.pgconn.exec_(b"COPY positions FROM STDIN")
        with pytest.raises(OperationalError, match="lock timeout"), store.write() as connection:
            locks.acquire_for_transaction(connection, locks.LockKey.BATCHES)
        time.sleep(0.1)
        with store.write() as connection:
            assert postgres.terminate_stalled_transactions(connection, 500) == 1
            locks.acquire_for_transaction(connection, locks.LockKey.BATCHES)
        frozen.close()


def test_a_replay_into_postgresql_gives_what_one_into_sqlite_does(database, tmp_path):
    events = [*fhir.admitted(50, "well"), *fhir.admitted(20, "ill", fhir.ILL), fhir.sepsis(20, who="ill")]
    file = fhir.write(tmp_path / "events.ndjson", [*events, {"hello": "\0"}])
    replays = []
    for i, store in enumerate([database, str(tmp_path / "s.db")]):
        run("replay", file, "--model", "icu-sepsis", "--store", store, "--predictions", tmp_path / f"{i}.csv")
        with open_store(store) as opened:
            replays.append((StoreSnapshot(opened).counted, (tmp_path / f"{i}.csv").read_text()))
    assert replays[0] == replays[1]
    assert run_json("model", "list", "--store", database)[-1]["version"] == 2


def test_a_patients_slices_are_found_without_reading_everyone_elses(database):
    with Pipeline(database, frozen=True) as run:
        run.send([event for i in range(30) for event in admitted(20, f"p{i}")], 20.5)
        with run.store.read() as connection:
            counted = "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index"
            counted += " WHERE indrelid = 'slice_blocks'::regclass"
            before = connection.exec_driver_sql(counted).scalar()
            patient_ids = [f"p{i}" for i in range(30)]
            batch = slices.load_batch(connection, run.stored, patient_ids, [(who, at(5), at(6)) for who in patient_ids])
            assert connection.exec_driver_sql(counted).scalar() - before <= 3 * 30
    assert list(batch.patients[batch["time"] == at(6)]) == list(range(30))
