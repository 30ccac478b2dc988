"""`wardcast replay` over a hospital's events, beside the least that any pipeline does with them."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.bench import Bench, figure, table, verdict, wardcast
from wardcast.store.sql.bulk import batched


def replayed(bench: Bench, store: Path) -> dict[str, float]:
    for old in store.parent.glob(f"{store.name}*"):
        old.unlink()
    return wardcast("replay", bench.events("B"), "--model", "icu-sepsis", "--store", store, "--first", "48h")


def hospital_store(bench: Bench) -> Path:
    return bench.work / "hospital.db"


def baseline(events: Path, path: Path) -> float:
    """Return the seconds that it takes to decode each event, and insert one indexed row for it."""
    began = time.perf_counter()
    with closing(sqlite3.connect(path)) as database, events.open("rb") as file:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE events (id TEXT, body); CREATE INDEX i ON events (id)"
        )
        for lines in batched(file, 10_000):
            decoded = map(msgspec.json.decode, lines)
            rows = [(event["id"], event.get("valueQuantity", {}).get("value")) for event in decoded]
            with database:
                database.executemany("INSERT INTO events VALUES (?, ?)", rows)
    return time.perf_counter() - began


def measure(bench: Bench) -> str:
    events, store = bench.events("B"), hospital_store(bench)
    run = replayed(bench, store)
    with TemporaryDirectory(dir=bench.work) as folder:
        least = baseline(events, path := Path(folder) / "baseline.db")
        size = path.stat().st_size
    count, seconds = run["events"], run["wall_seconds"]
    rows = [
        ["`wardcast replay`", figure(seconds), figure(count / seconds), round(store.stat().st_size / count)],
        ["decoding, and one indexed row an event", figure(least), figure(count / least), round(size / count)],
    ]
    return (
        table([f"{count:,} events", "seconds", "events a second", "bytes stored an event"], rows)
        + f"\n\nThe replay takes {seconds / least:.1f} times as long, and {run['peak_mib']} MiB. "
        + verdict("At most 5 times", seconds <= 5 * least)
        + "."
    )
