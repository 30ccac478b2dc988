"""What an event costs as the store grows to ten times a hospital's history."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench, figure, table, verdict
from benchmarks.large_ward import ward_in
from benchmarks.replay import hospital_store, replayed
from benchmarks.scale import EVENTS, SIZES
from wardcast.store import tables
from wardcast.store.learning.lessons import LessonState
from wardcast.store.records.resource_blocks import DIGEST_BYTES

TIMES = 10


def multiply(path: Path) -> None:
    """Store every patient's rows again under other names, with as many more keys, which are random."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000")
        # Or the next revision would read past all the copies. In a real store, history comes before what is pending.
        database.execute(
            "UPDATE lessons SET state = ? WHERE state = ?", (LessonState.DISCARDED.value, LessonState.PENDING.value)
        )
        copies = ", ".join(f"({number})" for number in range(1, TIMES))
        for own in (tables.parcels, tables.slices, tables.lessons, tables.patients):
            names = [f'"{column.name}"' for column in own.columns if column is not own.autoincrement_column]
            cells = ", ".join(names).replace('"patient"', "column1 || patient")
            # The copies' lessons are in no revision.
            cells = cells.replace('"state"', str(LessonState.DISCARDED.value)).replace('"revision"', "NULL")
            [(last,)] = database.execute(f"SELECT max(rowid) FROM {own.name}")
            source = f"(VALUES {copies}) CROSS JOIN {own.name} WHERE {own.name}.rowid <= {last}"
            database.execute(f"INSERT INTO {own.name} ({', '.join(names)}) SELECT {cells} FROM {source}")
        keys = (
            f"SELECT model, randomblob({DIGEST_BYTES}), parcel FROM resources CROSS JOIN (VALUES {copies}) ORDER BY 2"
        )
        database.execute(f"INSERT INTO resources {keys}")
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")


def measure(bench: Bench) -> str:
    if not hospital_store(bench).exists():
        replayed(bench, hospital_store(bench))
    rows, costs = [], []
    for name, times in (("none", 0), ("hospital B's", 1), (f"{TIMES} times that", TIMES)):
        with TemporaryDirectory(dir=bench.work) as folder:
            path = Path(folder) / "history.db"
            if times:
                shutil.copy(hospital_store(bench), path)
            if times > 1:
                multiply(path)
            os.sync()  # or the first commit would wait for the whole copy
            with ward_in(path) as ward:
                size = path.stat().st_size
                ward.grow(SIZES[0])
                timing = ward.run(EVENTS)
        costs.append(1e6 * timing.seconds / timing.events)
        rows.append([name, f"{size / 1e9:.1f}", figure(costs[-1])])
    spread = max(costs) / costs[0]
    return (
        f"{table(['history', 'GB', 'µs an event'], rows)}\n\n"
        f"Time an event grows {spread:.2f} times. {verdict('Within 1.5', spread <= 1.5)}."
    )
