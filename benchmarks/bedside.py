"""Simulated patients in care, the events that they give, and the polls for their risks."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice
from urllib.parse import urlsplit

import httpx
import msgspec
import numpy as np

from benchmarks import load
from benchmarks.bench import figure
from benchmarks.load import Call, Reply
from wardcast.records.times import HOUR, SECOND, format_instant, wall_clock_time
from wardcast.simulation import fhir_resources
from wardcast.store.sql.bulk import batched

PATIENTS = [f"sim-{i}" for i in range(5000)]
POLLS, EVENTS = 1000, 100  # a second
VITALS = [("8867-4", 80, "/min"), ("8478-0", 80, "mm[Hg]"), ("9279-1", 16, "/min"), ("59408-5", 96, "%")]
DELAYS = ["median, ms", "p99, ms", "slowest, ms"]

_POLLS = [load.get(f"/patients/{patient}/risk") for patient in PATIENTS]
_draw, _numbers = random.Random(0), count()


@contextmanager
def started(module: str, *arguments: object) -> Iterator[int]:
    """Run a server with default settings, and yield its port."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("WARDCAST_")}
    command = [sys.executable, "-m", module, *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        try:
            if not (process.stdout and (line := process.stdout.readline())):
                raise SystemExit(f"{module} did not start.")
            yield urlsplit(json.loads(line)["url"]).port
        finally:
            process.terminate()


def admission(patient: str, start: int) -> list[bytes]:
    born = f"{_draw.randrange(1940, 2000)}-01-01"
    own = (
        fhir_resources.build_patient(patient, _draw.choice(["female", "male"]), born),
        fhir_resources.build_icu_stay(patient, start, None, "MICU"),
    )
    return list(map(msgspec.json.encode, own))


def measurement(patient: str, vital: tuple[str, int, str], time: int) -> bytes:
    code, usual, unit = vital
    own, value = f"o{next(_numbers)}", usual + _draw.randint(-3, 3)
    return msgspec.json.encode(
        fhir_resources.build_observation(own, patient, code, value, unit, format_instant(time), vital_sign=True)
    )


def admitted_lately(patients: Iterable[str]) -> Iterator[bytes]:
    """Give each a stay that began one to two hours ago by the wall clock, and fresh vital signs."""
    now = wall_clock_time()
    for patient in patients:
        yield from admission(patient, now - HOUR - _draw.randrange(HOUR))
        yield from (measurement(patient, vital, now) for vital in VITALS)


def send(port: int, lines: Iterable[bytes]) -> None:
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client:
        for some in batched(lines, 2000):
            client.post("/fhir", content=b"\n".join(some)).raise_for_status()


def polls() -> Iterator[bytes]:
    while True:
        yield from _draw.choices(_POLLS, k=100)


def poll_each(port: int) -> bytes:
    """Poll for every patient once, as the bedsides of a running ward have. Return one of the answers."""
    return load.on_schedule(Call(0, port, poll) for poll in _POLLS)[0][0].body


def under_load(serving: int, ingest: int, seconds: int, start: int, *more: Call) -> tuple[list[Reply], list[Reply]]:
    """Send polls and single events, each for a patient drawn at random. The events' stamps run on from `start`."""
    asked = [Call(i / POLLS, serving, poll) for i, poll in enumerate(islice(polls(), seconds * POLLS))]
    sent = []
    for due in (_draw.uniform(0, seconds) for _ in range(seconds * EVENTS)):
        event = measurement(_draw.choice(PATIENTS), _draw.choice(VITALS), start + int(due * SECOND))
        sent.append(Call(due, ingest, load.post("/fhir", event)))
    polled, taken, _ = load.on_schedule(asked, sent, more)
    check_ok([reply.body for reply in polled])
    return polled, taken


def check_ok(bodies: Sequence[bytes]) -> None:
    if other := [body for body in bodies if b'"status":"ok"' not in body]:
        raise SystemExit(f"{len(other):,} of {len(bodies):,} answers had no risk, such as {other[0].decode()}")


def delays(replies: Sequence[Reply]) -> list[float]:
    """Return the figures that `DELAYS` names."""
    return list(1000 * np.quantile([reply.delay for reply in replies], [0.5, 0.99, 1]))


def figures(values: Iterable[float]) -> list[str]:
    return list(map(figure, values))
