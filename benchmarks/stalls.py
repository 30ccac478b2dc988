"""The slowest answers while a revision and a rollback each put a new model version into service."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks import bedside, load
from benchmarks.bedside import DELAYS, PATIENTS, VITALS, figures, started
from benchmarks.bench import Bench, table, verdict
from benchmarks.load import Call
from wardcast.records.times import DAY, HOUR, MINUTE, SECOND
from wardcast.simulation import fhir_resources
from wardcast.simulation.ward import SIMULATION_START

SECONDS, BEFORE = 12, 2  # of load for each row, and of that before the change
MIDNIGHT = SIMULATION_START + DAY  # when icu-sepsis is revised
ILL, SEPSIS = [f"sim-ill-{i}" for i in range(100)], "91302008"  # with no onset at all, lessons would be held
STALL = 100  # milliseconds: what a person at a screen would begin to notice


def first_day() -> Iterator[bytes]:
    """Admit everyone at one time, so that all their slices close at the revision too."""
    for patient in (everyone := [*PATIENTS, *ILL]):
        yield from bedside.admission(patient, SIMULATION_START)
    for time in range(SIMULATION_START + 2 * HOUR, MIDNIGHT, 3 * HOUR):
        yield from (bedside.measurement(one, vital, time) for one in everyone for vital in VITALS[:2])
        if time == SIMULATION_START + 8 * HOUR:
            yield from (json.dumps(fhir_resources.build_condition(one, SEPSIS, time, time)).encode() for one in ILL)
    yield bedside.measurement(PATIENTS[0], VITALS[0], MIDNIGHT - MINUTE)


def row(name: str, port: int, start: int, new_versions: int, *more: Call) -> list[str]:
    polled, taken = bedside.under_load(port, port, SECONDS, start, *more)
    if len(seen := {json.loads(one.body)["model_version"] for one in polled}) != 1 + new_versions:
        raise SystemExit(f"During {name}, the answers came from the versions {sorted(seen)}.")
    found = bedside.delays(polled)
    return [name, *figures([*found, bedside.delays(taken)[2]]), verdict(f"no poll over {STALL} ms", found[2] < STALL)]


def measure(bench: Bench) -> str:
    with (
        TemporaryDirectory() as folder,
        started(
            "wardcast.cli", "serve", "--model", "icu-sepsis", "--store", Path(folder) / "ward.db", "--clock", "events"
        ) as port,
    ):
        bedside.send(port, first_day())
        bedside.poll_each(port)
        back = Call(BEFORE, port, load.post("/model/rollback", b'{"version": 1}'))
        rows = [
            row("no change", port, MIDNIGHT - (SECONDS + BEFORE) * SECOND, 0),
            row("a revision", port, MIDNIGHT - BEFORE * SECOND, 1),
            row("a rollback", port, MIDNIGHT + SECONDS * SECOND, 1, back),
        ]
        lessons = httpx.get(f"http://127.0.0.1:{port}/model/versions", trust_env=False).json()[-2]["lessons"]
    title = f"{len(PATIENTS):,} patients, {lessons:,} lessons"
    return table([title, *DELAYS, "slowest event, ms", "target"], rows)
