"""The slowest answers while a revision and a rollback each put a new model version into service.

A *revision* is the scheduled update in which the model learns its new labelled examples (lessons). The server runs on
the events' own clock, so the times on the events decide when that comes.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.harness import bedside
from benchmarks.harness.bedside import DELAY_HEADINGS, PATIENT_IDS, SEPSIS_SNOMED_CODE, VITAL_SIGNS
from benchmarks.harness.http_client import ScheduledRequest, encode_post
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_server
from benchmarks.harness.workspace import Workspace
from wardcast.records.times import DAY, HOUR, MINUTE, SECOND
from wardcast.simulation import fhir_resources
from wardcast.simulation.ward import SIMULATION_START

SECONDS_A_ROW = 12
SECONDS_BEFORE_CHANGE = 2
REVISION_TIME = SIMULATION_START + DAY  # `icu-sepsis` is revised at midnight
SEPTIC_PATIENT_IDS = [f"sim-ill-{number}" for number in range(100)]
"""With no onset at all, the outcome feed would look dead, and nothing would be learned."""


def generate_first_day() -> Iterator[bytes]:
    """Yield the events up to a minute before the revision. All are admitted at once, so all their hours end with it."""
    patient_ids = [*PATIENT_IDS, *SEPTIC_PATIENT_IDS]
    for patient_id in patient_ids:
        yield from bedside.build_admission(patient_id, SIMULATION_START)
    for time in range(SIMULATION_START + 2 * HOUR, REVISION_TIME, 3 * HOUR):
        for patient_id in patient_ids:
            for sign in VITAL_SIGNS[:2]:
                yield bedside.build_measurement(patient_id, sign, time)
        if time == SIMULATION_START + 8 * HOUR:
            for patient_id in SEPTIC_PATIENT_IDS:
                yield json.dumps(fhir_resources.build_condition(patient_id, SEPSIS_SNOMED_CODE, time, time)).encode()
    yield bedside.build_measurement(PATIENT_IDS[0], VITAL_SIGNS[0], REVISION_TIME - MINUTE)


def measure_row(name: str, port: int, start: int, *other_requests: ScheduledRequest, version_count: int) -> list[str]:
    """Load the server with events timed from `start`, and return its delays. Exit unless that many versions answer."""
    poll_replies, event_replies = bedside.send_steady_load(port, port, SECONDS_A_ROW, start, *other_requests)
    versions = {json.loads(reply.body)["model_version"] for reply in poll_replies}
    if len(versions) != version_count:
        raise SystemExit(f"During {name}, the answers came from the versions {sorted(versions)}.")
    slowest_event_seconds = max(reply.delay for reply in event_replies)
    return [name, *bedside.format_delays(poll_replies), format_figure(1000 * slowest_event_seconds)]


def measure(workspace: Workspace) -> str:
    """Return the delays with no change, through a revision, and through a rollback."""
    with TemporaryDirectory() as folder:
        options = ["--model", "icu-sepsis", "--store", Path(folder, "ward.db"), "--clock", "events"]
        with run_server("wardcast.cli", "serve", *options) as port:
            bedside.post_events(port, generate_first_day())
            bedside.poll_every_patient(port)
            just_before_revision = REVISION_TIME - SECONDS_BEFORE_CHANGE * SECOND
            rollback = ScheduledRequest(SECONDS_BEFORE_CHANGE, port, encode_post("/model/rollback", b'{"version": 1}'))
            rows = [
                measure_row("no change", port, just_before_revision - SECONDS_A_ROW * SECOND, version_count=1),
                measure_row("a revision", port, just_before_revision, version_count=2),
                measure_row("a rollback", port, REVISION_TIME + SECONDS_A_ROW * SECOND, rollback, version_count=2),
            ]
            versions = httpx.get(f"http://127.0.0.1:{port}/model/versions", trust_env=False).json()
    revised_version = versions[-2]  # the last is the rollback's
    title = f"{len(PATIENT_IDS):,} patients, {revised_version['lessons']:,} lessons"
    return format_table([title, *DELAY_HEADINGS, "slowest event, ms"], rows)
