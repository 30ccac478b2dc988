"""What an event costs as the store grows to ten times a hospital's history."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import Table

from benchmarks.harness.large_ward import open_ward
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.workspace import Workspace
from benchmarks.sections.service.replay import hospital_store_path, replay_hospital
from benchmarks.sections.service.scale import TIMED_EVENTS, WARD_SIZES
from wardcast.records.resource_batch import DIGEST_BYTES, join_digests
from wardcast.store import tables
from wardcast.store.database import open_store
from wardcast.store.learning.lesson_blocks import DISCARDED, UNCLAIMED
from wardcast.store.records import key_index, key_runs
from wardcast.store.registry import models
from wardcast.store.sql.bulk import batched

MULTIPLE = 10
_KEYS_A_BATCH = 10_000
_BATCHES_A_COMMIT = 100
_COPY_NUMBERS = "(VALUES " + ", ".join(f"({number})" for number in range(1, MULTIPLE)) + ")"
"""An SQL table with a row for each copy. SQLite calls its column `column1`."""


def multiply_history(store_path: Path) -> None:
    """Store every patient's rows again under other names, with as many more resource keys, which are random."""
    with closing(sqlite3.connect(store_path)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000")
        # So that the timed revisions learn only the timed ward's lessons, as they do in the empty store.
        database.execute("UPDATE lesson_blocks SET revision = ? WHERE revision = ?", (DISCARDED, UNCLAIMED))
        for table in (tables.parcels, tables.slice_blocks, tables.lesson_blocks, tables.patients):
            _copy_patient_rows(database, table)
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")
    _add_random_keys(store_path)


def _add_random_keys(store_path: Path) -> None:
    """Multiply the keys in the index a batch at a time, so that it takes the shape that use would give it."""
    random = np.random.default_rng(0)
    with open_store(str(store_path), updating=True) as store:
        with store.read() as connection:
            [model_id] = models.list_ids(connection)
            key_count = sum(run.key_count for run in key_runs.list_runs(connection, model_id))
        for batch_numbers in batched(range((MULTIPLE - 1) * key_count // _KEYS_A_BATCH), _BATCHES_A_COMMIT):
            with store.write() as connection:
                for number in batch_numbers:
                    digests = join_digests([random.bytes(_KEYS_A_BATCH * DIGEST_BYTES)])
                    key_index.add(connection, model_id, digests, np.full(_KEYS_A_BATCH, number))


def _copy_patient_rows(database: sqlite3.Connection, table: Table) -> None:
    """Insert each copy of a table's rows, with its number before the patient's name. Its lessons are in no revision."""
    changed_values = {"patient": "column1 || patient", "revision": str(DISCARDED)}
    names = [column.name for column in table.columns if column is not table.autoincrement_column]
    columns = ", ".join(f'"{name}"' for name in names)
    values = ", ".join(changed_values.get(name, f'"{name}"') for name in names)
    [(last_original_row,)] = database.execute(f"SELECT max(rowid) FROM {table.name}")
    database.execute(
        f"INSERT INTO {table.name} ({columns}) SELECT {values} "
        f"FROM {_COPY_NUMBERS} CROSS JOIN {table.name} WHERE {table.name}.rowid <= {last_original_row}"
    )


def measure(workspace: Workspace) -> str:
    """Return the cost of the same ward's events in an empty store, in a hospital's, and in a multiple of that."""
    hospital_store = hospital_store_path(workspace)
    if not hospital_store.exists():
        replay_hospital(workspace)
    rows = []
    event_costs = []
    for name, multiple in (("none", 0), ("hospital B's", 1), (f"{MULTIPLE} times that", MULTIPLE)):
        with TemporaryDirectory(dir=workspace.work) as folder:
            store_path = Path(folder, "history.db")
            if multiple:
                shutil.copy(hospital_store, store_path)
            if multiple > 1:
                multiply_history(store_path)
            os.sync()  # or the first commit would wait for the whole copy
            with open_ward(store_path) as ward:
                gigabytes = store_path.stat().st_size / 1e9
                ward.grow(WARD_SIZES[0])
                event_cost = ward.time_events(TIMED_EVENTS).microseconds_an_event
        event_costs.append(event_cost)
        rows.append([name, f"{gigabytes:.1f}", format_figure(event_cost)])
    table = format_table(["history", "GB", "µs an event"], rows)
    return f"{table}\n\nTime an event grows {max(event_costs) / event_costs[0]:.2f} times."
