"""The slowest answers while a revision and a rollback each put a new model version into service.

A *revision* is the update in which the model learns its new labelled examples (lessons). The ward's history is sent on
the events' own clock, so that its risks are recorded, and up to a few minutes ago. The server then starts again on the
wall clock, as in live service, and the lessons that wait bring a revision forward.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx

from benchmarks.harness import bedside
from benchmarks.harness.bedside import DELAY_HEADINGS, PATIENT_IDS, SEPSIS_SNOMED_CODE, VITAL_SIGNS
from benchmarks.harness.http_client import ScheduledRequest, encode_post
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_server
from benchmarks.harness.workspace import Workspace
from wardcast.records.times import HOUR, MINUTE, SECOND, wall_clock_time
from wardcast.simulation import fhir_resources
from wardcast.store.database import open_store
from wardcast.store.registry import models

SECONDS_A_ROW = 12
SECONDS_BEFORE_CHANGE = 2
HOURS_IN_CARE = 28
"""By then the ward has given more than the 50,000 lessons that bring a revision forward."""
SEPTIC_PATIENT_IDS = [f"sim-ill-{number}" for number in range(100)]
"""With no onset at all, the outcome feed would look dead, and nothing would be learned."""


class Stall(NamedTuple):
    """The delays under one load."""

    name: str
    poll_delays: list[str]  # the cells under `DELAY_HEADINGS`
    slowest_event_seconds: float


def generate_hour(admitted_at: int, hour: int) -> Iterator[bytes]:
    """Yield the events of one of the ward's hours. All are admitted at once, so their slices end together."""
    now = admitted_at + hour * HOUR
    patient_ids = [*PATIENT_IDS, *SEPTIC_PATIENT_IDS]
    if hour == 0:
        for patient_id in patient_ids:
            yield from bedside.build_admission(patient_id, now)
    if hour % 3 == 0:
        for patient_id in patient_ids:
            for sign in VITAL_SIGNS[:2]:
                yield bedside.build_measurement(patient_id, sign, now)
    if hour == 8:
        for patient_id in SEPTIC_PATIENT_IDS:
            yield json.dumps(fhir_resources.build_condition(patient_id, SEPSIS_SNOMED_CODE, now, now)).encode()
    # The clock moves every hour, so that lessons are stored one at a time, as they are in live service.
    yield bedside.build_measurement(PATIENT_IDS[0], VITAL_SIGNS[0], now + HOUR - MINUTE)


def measure_stall(name: str, port: int, start: int, *other_requests: ScheduledRequest, version_count: int) -> Stall:
    """Load the server with events timed from `start`, and return its delays. Exit unless that many versions answer."""
    poll_replies, event_replies = bedside.send_steady_load(port, port, SECONDS_A_ROW, start, *other_requests)
    versions = {json.loads(reply.body)["model_version"] for reply in poll_replies}
    if len(versions) != version_count:
        raise SystemExit(f"During {name}, the answers came from the versions {sorted(versions)}.")
    return Stall(name, bedside.format_delays(poll_replies), max(reply.delay for reply in event_replies))


def set_paused(store_path: Path, *, paused: bool) -> None:
    """Stop or resume the revisions of a store's model, as `wardcast lessons` does."""
    with open_store(str(store_path)) as store, store.write() as connection:
        models.set_paused(connection, models.load_by_name(connection, None).id, paused=paused)


def resume_revisions(store_path: Path) -> None:
    """Resume learning, and return just before the minute at which the updater will count the lessons that wait.

    It resumes as the minute before begins. A drift alarm from the simulated history is then dealt with while there is
    nothing to relearn from, so no challenger is fitted during the rows that follow.
    """
    time.sleep((SECOND - wall_clock_time()) % MINUTE / SECOND + SECONDS_BEFORE_CHANGE)
    set_paused(store_path, paused=False)
    time.sleep((-SECONDS_BEFORE_CHANGE * SECOND - wall_clock_time()) % MINUTE / SECOND)


def measure(workspace: Workspace) -> str:
    """Return the delays with no change, through a revision, through a rollback, and as all the slices close."""
    closing_time = wall_clock_time() // MINUTE * MINUTE - MINUTE
    with TemporaryDirectory() as folder:
        store_path = Path(folder, "ward.db")
        serve = ["wardcast.cli", "serve", "--model", "icu-sepsis", "--store", store_path]
        with run_server(*serve, "--clock", "events", "--frozen") as port:
            for hour in range(HOURS_IN_CARE):
                bedside.post_events(port, generate_hour(closing_time - HOURS_IN_CARE * HOUR, hour))
            bedside.poll_every_patient(port)
            just_before = closing_time - SECONDS_BEFORE_CHANGE * SECOND
            closing = measure_stall("every slice closes at once", port, just_before, version_count=1)

        set_paused(store_path, paused=True)
        with run_server(*serve, "--clock", "wall") as port:
            bedside.poll_every_patient(port)
            usual = measure_stall("no change", port, wall_clock_time(), version_count=1)
            resume_revisions(store_path)
            revision = measure_stall("a revision", port, wall_clock_time(), version_count=2)
            request = ScheduledRequest(SECONDS_BEFORE_CHANGE, port, encode_post("/model/rollback", b'{"version": 1}'))
            rollback = measure_stall("a rollback", port, wall_clock_time(), request, version_count=2)
            versions = httpx.get(f"http://127.0.0.1:{port}/model/versions", trust_env=False).json()

    revised_version = versions[-2]  # the last is the rollback's
    title = f"{len(PATIENT_IDS):,} patients, {revised_version['lessons']:,} lessons"
    rows = [
        [name, *poll_delays, format_figure(1000 * seconds), f"{seconds / usual.slowest_event_seconds:.1f}"]
        for name, poll_delays, seconds in (usual, revision, rollback, closing)
    ]
    return format_table([title, *DELAY_HEADINGS, "slowest event, ms", "times the usual"], rows)
