"""Accuracy, speed and memory on the PhysioNet 2019 stays, through the public commands.

    python benchmarks/icu.py HOSPITAL_A HOSPITAL_B --work DIR

Each hospital is a folder or archive of .psv files. Converted events and fits in DIR are reused.
"""

import argparse
import csv
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from ingest.physionet import find_stays
from wardcast.evaluation.performance import performance
from wardcast.store.bulk import batched

FIRST = 48


def wardcast(*arguments: object) -> dict[str, Any]:
    """Run a command, and add its wall time and peak memory to its JSON."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "wardcast_cli", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output.decode())
    return {**json.loads(output), "wall_seconds": time.perf_counter() - began, "peak_mib": usage.ru_maxrss // 1024}


def converted(path: Path, sources: list[Path], folds: tuple[int, ...] = (1, 2, 3, 4)) -> Path:
    if not path.exists():
        wardcast("convert", "physionet2019", *sources, *(f"--fold={fold}" for fold in folds), "-o", path)
    return path


def fitted(folder: Path, events: Path) -> Path:
    if not folder.exists():
        wardcast("fit", "icu-sepsis", events, "--first", f"{FIRST}h", "-o", folder)
    return folder


def figures(predictions: Path, source: Path) -> dict[str, Any]:
    """Score the at-risk hours that have a row in the challenge's files, against the organisers' labels."""
    with predictions.open() as file:
        risks = {(r["patient"], int(r["slice"]), r["horizon"]): float(r["risk"]) for r in csv.DictReader(file)}
    patients = {patient for patient, _, _ in risks}
    pairs: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for stay in (stay for stay in find_stays([source]) if stay.name in patients):
        rows = stay.rows()
        labelled = next((row["ICULOS"] for row in rows if row["SepsisLabel"]), float("inf"))
        for hour in (int(row["ICULOS"]) for row in rows if row["ICULOS"] <= min(FIRST, labelled + 5)):
            for group in ("6h", "men" if rows[0]["Gender"] else "women", "65+" if rows[0]["Age"] >= 65 else "18-64"):
                pairs[group].append((risks[stay.name, hour, "6h"], hour >= labelled))
            pairs["12h"].append((risks[stay.name, hour, "12h"], hour >= labelled - 6))
    return {horizon: asdict(performance(*zip(*own, strict=True))) for horizon, own in pairs.items()}


def organ_states_in_order(store: Path) -> bool:
    """Whether each measurement's worst state grows likelier from normal to strained to failing."""
    nodes = wardcast("model", "show", "--store", store)["networks"]["trajectory"]["nodes"]
    lower_is_worse = ("mean_bp_now", "systolic_bp_now", "spo2_now")
    tables = {name: node["table"] for name, node in nodes.items() if name.endswith("_now")}
    worst = [[row[0 if name in lower_is_worse else -1] for row in table] for name, table in tables.items()]
    return all(normal < strained < failing for normal, strained, failing in worst)


def replayed(work: Path, name: str, events: Path, model: Path, source: Path, *more: str) -> None:
    store, predictions = work / f"{name}.db", work / f"{name}.csv"
    for old in work.glob(f"{name}.db*"):
        old.unlink()
    options = ("--store", store, "--first", f"{FIRST}h", "--predictions", predictions, *more)
    summary = wardcast("replay", events, "--model", model, *options)
    kept = {
        key: summary[key]
        for key in ("events", "refused", "model_version", "holds", "outages", "drift_alarms", "peak_mib")
    }
    speed = {"events_per_second": round(summary["events"] / summary["wall_seconds"])}
    speed["bytes_stored_per_event"] = round(store.stat().st_size / summary["events"])
    kept["organ_states_in_order"] = organ_states_in_order(store)
    print(json.dumps({"run": name, **kept, **speed, **figures(predictions, source)}), flush=True)


def baseline(work: Path, events: Path) -> None:
    """The least that any pipeline does: decode each event, and insert one indexed row for it."""
    began, count = time.perf_counter(), 0
    (path := work / "baseline.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, events.open("rb") as file:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE events (id TEXT, body); CREATE INDEX i ON events (id)"
        )
        for lines in batched(file, 10_000):
            decoded = map(msgspec.json.decode, lines)
            rows = [(event["id"], event.get("valueQuantity", {}).get("value")) for event in decoded]
            with database:
                count += database.executemany("INSERT INTO events VALUES (?, ?)", rows).rowcount
    print(json.dumps({"run": "baseline", "events_per_second": round(count / (time.perf_counter() - began))}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("a", type=Path)
    parser.add_argument("b", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", choices=["held-out", "frozen", "learning"], nargs="+")
    arguments = parser.parse_args()
    work, hospitals = arguments.work, {"A": arguments.a, "B": arguments.b}
    parts = arguments.only or ["held-out", "frozen", "learning"]
    if "held-out" in parts:
        model = fitted(work / "fit-234", converted(work / "AB-234.ndjson", [*hospitals.values()], (2, 3, 4)))
        for name, source in hospitals.items():
            replayed(work, f"{name}-1", converted(work / f"{name}-1.ndjson", [source], (1,)), model, source, "--frozen")
    for part in (part for part in parts if part != "held-out"):
        model = fitted(work / "fit-A", converted(work / "A.ndjson", [hospitals["A"]]))
        events = converted(work / "B.ndjson", [hospitals["B"]])
        replayed(work, f"B-{part}", events, model, hospitals["B"], *["--frozen"] * (part == "frozen"))
        if part == "learning":
            baseline(work, events)


if __name__ == "__main__":
    main()
