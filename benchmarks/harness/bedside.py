"""The traffic of a simulated ICU: its patients' FHIR events, and the bedside screens' polls for their risks."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import httpx
import msgspec
import numpy as np

from benchmarks.harness.http_client import ScheduledRequest, TimedReply, encode_get, encode_post, send_on_schedule
from benchmarks.harness.markdown import format_figure
from wardcast.records.times import HOUR, SECOND, format_instant, wall_clock_time
from wardcast.simulation import fhir_resources
from wardcast.store.sql.bulk import batched


class VitalSign(NamedTuple):
    """Something that is measured at the bedside, with a normal value for it."""

    loinc_code: str
    usual_value: int
    unit: str


PATIENT_IDS = [f"sim-{number}" for number in range(5000)]
VITAL_SIGNS = [
    VitalSign("8867-4", 80, "/min"),  # heart rate
    VitalSign("8478-0", 80, "mm[Hg]"),  # mean blood pressure
    VitalSign("9279-1", 16, "/min"),  # respiratory rate
    VitalSign("59408-5", 96, "%"),  # oxygen saturation
]
SEPSIS_SNOMED_CODE = "91302008"
POLLS_A_SECOND = 1000
EVENTS_A_SECOND = 100
DELAY_HEADINGS = ["median, ms", "p99, ms", "slowest, ms"]

_POLL_REQUESTS = [encode_get(f"/patients/{patient_id}/risk") for patient_id in PATIENT_IDS]
_random = random.Random(0)
_observation_numbers = count()


def build_admission(patient_id: str, start: int) -> list[bytes]:
    """Return the Patient and the Encounter of an adult who enters the ICU at `start`."""
    birth_date = f"{_random.randrange(1940, 2000)}-01-01"
    patient = fhir_resources.build_patient(patient_id, _random.choice(["female", "male"]), birth_date)
    stay = fhir_resources.build_icu_stay(patient_id, start, None, "MICU")
    return [msgspec.json.encode(patient), msgspec.json.encode(stay)]


def build_measurement(patient_id: str, sign: VitalSign, time: int) -> bytes:
    """Return an Observation with a new id, and a value near the usual one."""
    observation_id = f"o{next(_observation_numbers)}"
    value = sign.usual_value + _random.randint(-3, 3)
    observation = fhir_resources.build_observation(
        observation_id, patient_id, sign.loinc_code, value, sign.unit, format_instant(time), vital_sign=True
    )
    return msgspec.json.encode(observation)


def build_recent_admissions(patient_ids: Iterable[str]) -> Iterator[bytes]:
    """Yield, for each patient, a stay that began one to two hours ago by the wall clock, and fresh vital signs."""
    now = wall_clock_time()
    for patient_id in patient_ids:
        yield from build_admission(patient_id, now - HOUR - _random.randrange(HOUR))
        for sign in VITAL_SIGNS:
            yield build_measurement(patient_id, sign, now)


def post_events(port: int, events: Iterable[bytes]) -> None:
    """Send events to a server in large batches, to fill its ward before anything is timed."""
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client:
        for batch in batched(events, 2000):
            client.post("/fhir", content=b"\n".join(batch)).raise_for_status()


def generate_polls() -> Iterator[bytes]:
    """Yield requests for the risks of patients drawn at random, without end."""
    while True:
        yield from _random.choices(_POLL_REQUESTS, k=100)


def poll_every_patient(port: int) -> bytes:
    """Poll for every patient once, as the bedsides of a running ward have. Return the body of one answer."""
    [replies] = send_on_schedule(ScheduledRequest(0, port, poll) for poll in _POLL_REQUESTS)
    return replies[0].body


def send_steady_load(
    serving_port: int, ingest_port: int, seconds: int, start: int, *other_requests: ScheduledRequest
) -> tuple[list[TimedReply], list[TimedReply]]:
    """Send polls and single events, each for a patient drawn at random. Return the replies to each of the two.

    The events' own times run on from `start`, in ms since the epoch. Every poll must be answered with a risk.
    """
    polls = [
        ScheduledRequest(number / POLLS_A_SECOND, serving_port, poll)
        for number, poll in enumerate(islice(generate_polls(), seconds * POLLS_A_SECOND))
    ]
    events = []
    for _ in range(seconds * EVENTS_A_SECOND):
        due = _random.uniform(0, seconds)
        event = build_measurement(_random.choice(PATIENT_IDS), _random.choice(VITAL_SIGNS), start + int(due * SECOND))
        events.append(ScheduledRequest(due, ingest_port, encode_post("/fhir", event)))
    poll_replies, event_replies, _ = send_on_schedule(polls, events, other_requests)
    check_all_have_risks([reply.body for reply in poll_replies])
    return poll_replies, event_replies


def check_all_have_risks(bodies: Sequence[bytes]) -> None:
    """Exit unless every answer's status is `ok`. An answer without a risk is cheaper, so its time would flatter."""
    failures = [body for body in bodies if b'"status":"ok"' not in body]
    if failures:
        raise SystemExit(f"{len(failures):,} of {len(bodies):,} answers had no risk, such as {failures[0].decode()}")


def format_delays(replies: Sequence[TimedReply]) -> list[str]:
    """Return the cells that go under `DELAY_HEADINGS`."""
    quantiles = np.quantile([reply.delay for reply in replies], [0.5, 0.99, 1])
    return [format_figure(1000 * seconds) for seconds in quantiles]
