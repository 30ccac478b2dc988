"""What it costs to keep an event with an unmapped code, to search the kept ones, and to recover them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.bedside import VITAL_SIGNS, build_admission, build_measurement
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.workspace import Workspace
from wardcast.app.wiring.embedded import EmbeddedPipeline, start_embedded
from wardcast.ingest.mapping.site_file import Site
from wardcast.records.times import MINUTE
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.feeds import unmapped_events
from wardcast.store.privacy import erased_patients

PATIENT_IDS = [f"sim-{number}" for number in range(50)]
EVENT_COUNT = 5000
SINGLE_EVENT_COUNT = 500
CONCURRENT_EVENTS = 100
LOCAL_PULSE = VITAL_SIGNS[0]._replace(loinc_code="0000-0")


@contextmanager
def start_ward(workspace: Workspace, keep_for: str) -> Iterator[EmbeddedPipeline]:
    """Run a frozen `icu-sepsis` on a new store, with the patients admitted."""
    settings = Settings.model_validate({"keep_unmapped": keep_for, "rate_limit": 10**9})
    sources = [load_model_source("icu-sepsis")]
    with (
        TemporaryDirectory(dir=workspace.work) as folder,
        start_embedded(
            sources, str(Path(folder, "s.db")), Authenticator(settings), settings, use_wall_clock=False, frozen=True
        ) as pipeline,
    ):
        time_sending(
            pipeline,
            [event for who in PATIENT_IDS for event in build_admission(who, SIMULATION_START)],
            CONCURRENT_EVENTS,
        )
        yield pipeline


def build_events(count: int) -> list[bytes]:
    """Return heart rates under a code that the model does not bind, one a minute for each patient."""
    minutes = range(count // len(PATIENT_IDS))
    return [
        build_measurement(who, LOCAL_PULSE, SIMULATION_START + minute * MINUTE)
        for minute in minutes
        for who in PATIENT_IDS
    ]


def time_sending(pipeline: EmbeddedPipeline, events: Sequence[bytes], at_once: int) -> float:
    """Send events, waiting for their commit after every `at_once`. Return the CPU seconds that each took."""
    began = time.process_time()
    for start in range(0, len(events), at_once):
        for _, applied in [pipeline.intake.accept_event("bench", event) for event in events[start : start + at_once]]:
            applied.result()
    return (time.process_time() - began) / len(events)


def time_recovery(pipeline: EmbeddedPipeline) -> float:
    """Bind the code, and return the CPU seconds that each kept event took to reach the risks."""
    store = pipeline.updaters[0].store

    def count_kept() -> int:
        with store.read() as connection:
            return unmapped_events.sum_counts(connection, "events")

    kept_count = count_kept()
    began = time.process_time()
    site = Site.model_validate({"codes": {"heart_rate": f"loinc|{LOCAL_PULSE.loinc_code}"}})
    pipeline.intake.site_readers = pipeline.intake.site_readers.for_site(site)
    while count_kept():
        time.sleep(0.2)
    return (time.process_time() - began) / kept_count


def measure(workspace: Workspace) -> str:
    """Return the CPU time for each event, with keeping off and on."""
    seconds = {}
    for keep_for, label in (("off", "not kept"), ("3d", "kept")):
        with start_ward(workspace, keep_for) as pipeline:
            seconds[f"{label}, sent one at a time"] = time_sending(pipeline, build_events(SINGLE_EVENT_COUNT), 1)
            events = build_events(EVENT_COUNT)
            seconds[f"{label}, {CONCURRENT_EVENTS} at once"] = time_sending(pipeline, events, CONCURRENT_EVENTS)
            if keep_for != "off":
                with pipeline.updaters[0].store.write() as connection:
                    began = time.process_time()
                    unmapped_events.find_mentioning(connection, ["mrn:700003"])
                    seconds["searched, for an erasure"] = (time.process_time() - began) / EVENT_COUNT
                seconds["recovered"] = time_recovery(pipeline)
    with start_ward(workspace, "3d") as pipeline:
        with pipeline.updaters[0].store.write() as connection:
            erased_patients.add(connection, ["mrn:700003"])
        after_erasure = time_sending(pipeline, build_events(EVENT_COUNT), CONCURRENT_EVENTS)
    seconds[f"kept, {CONCURRENT_EVENTS} at once, in a store that has erased a patient"] = after_erasure
    rows = [[label, format_figure(1e6 * cost)] for label, cost in seconds.items()]
    return format_table(["an unmapped Observation is", "CPU µs"], rows)
