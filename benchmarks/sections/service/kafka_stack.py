"""Throughput, delay and cost on Kafka, with every server and service on this machine. It needs Linux, for /proc."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from datetime import datetime
from io import StringIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from sqlalchemy import func, select

from benchmarks.harness.bedside import PATIENT_IDS, VITAL_SIGNS, build_measurement, build_recent_admissions
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import read_memory_mib
from benchmarks.harness.workspace import Workspace
from deploy.native.stack import Stack
from tests.support.distributed.cluster import Cluster, Service
from wardcast.records.times import DAY, to_datetime, wall_clock_time
from wardcast.service.kafka.publisher import OutgoingMessage
from wardcast.store import tables
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.records import patients

REAL_EVENTS = 750_000
SIMULATED_EVENTS = 300_000
FAUST_EVENTS = 150_000
STEADY_EVENTS_A_SECOND = 500
STEADY_SECONDS = 60
IDLE_SECONDS = 10
SERVICES = ("ingest", "updater", "updater", "serving")
PROBED_PATIENT_IDS = PATIENT_IDS[:4]
"""These get no events but the probes', so that a new risk must be the probe's."""
OTHER_PATIENT_IDS = PATIENT_IDS[4:]

_CLUSTER_SETTINGS = {"partitions": 6, "patience": "20s"}
_MODEL_ID = 1  # the only one in a new store
_CPU_TICK_FIELDS = slice(11, 15)
"""In /proc/PID/stat, after the command's name: user and system time, of the process and of its ended children."""


class BacklogCost(NamedTuple):
    """What it took to work through a backlog, from the first publish to the last stored risk."""

    events_a_second: float
    cpu_microseconds_an_event: float


def read_cpu_seconds(cluster: Cluster) -> float:
    """Return the CPU time that the services and servers have used so far, with their children's."""
    process_ids = [service.process.pid for service in cluster.running()]
    process_ids += [cluster.stack.kafka.pid(), cluster.stack.postgres.pid(), cluster.stack.redis.pid()]
    ticks = 0
    for parent_id in process_ids:
        child_ids = Path(f"/proc/{parent_id}/task/{parent_id}/children").read_text().split()
        for process_id in [parent_id, *child_ids]:
            stat_file = Path(f"/proc/{process_id}/stat")
            if stat_file.exists():
                fields = stat_file.read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[_CPU_TICK_FIELDS]))
    return ticks / os.sysconf("SC_CLK_TCK")


def time_backlog(cluster: Cluster, events: Iterable[bytes], event_count: int) -> BacklogCost:
    """Publish that many events as fast as possible, and wait until all are in the risks."""
    cpu_before = read_cpu_seconds(cluster)
    began = time.monotonic()
    cluster.publish(islice(events, event_count))
    cluster.drain(3600)
    seconds = time.monotonic() - began
    return BacklogCost(event_count / seconds, 1e6 * (read_cpu_seconds(cluster) - cpu_before) / event_count)


def compare_with_faust(cluster: Cluster, title: str, cost: BacklogCost) -> list[str]:
    """Stop the services, so that Faust has the cores to itself, and time it on the same topic. Return a table's row."""
    peak_mib = max(read_memory_mib(service.process.pid, "VmHWM") for service in cluster.running())
    for service in cluster.running():
        service.stop()
    arguments = [cluster.settings.kafka, f"{cluster.settings.topics}.events", FAUST_EVENTS, cluster.folder]
    command = [sys.executable, "-m", "benchmarks.harness.faust_decoding", *map(str, arguments)]
    faust_rate = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return [
        title,
        format_figure(cost.events_a_second),
        format_figure(faust_rate),
        f"{cost.events_a_second / faust_rate:.2f}",
        format_figure(cost.cpu_microseconds_an_event),
        format_figure(peak_mib),
    ]


def describe_storage(cluster: Cluster, events: Sequence[bytes]) -> str:
    """Return sentences on the space that a patient-day of these events takes, and that a model version takes."""
    with cluster.store.read() as connection:
        now = cluster.progress()[0].clock
        episodes = [episode for _, risk in patients.stream_risks(connection, _MODEL_ID) for episode in risk.episodes]
        database_bytes = connection.scalar(select(func.pg_database_size(func.current_database())))
        version_bytes = connection.scalar(select(func.pg_total_relation_size("versions")))
        version_count = connection.scalar(select(func.count()).select_from(tables.versions))
    patient_days = sum(min(episode.end, now) - episode.start for episode in episodes) / DAY
    topic_bytes = 0
    for topic in TopicKind:
        segments = (cluster.stack.kafka.folder / "data").glob(f"{cluster.settings.topics}.{topic}-*/*.log")
        topic_bytes += sum(segment.stat().st_size for segment in segments)

    database_kb = format_figure((database_bytes - version_bytes) / patient_days / 1000)
    topic_kb = format_figure(topic_bytes / patient_days / 1000)
    version_kb = format_figure(version_bytes / version_count / 1000)
    mean_event_bytes = sum(map(len, events)) / len(events)
    return (
        f"A real patient-day is {len(events) / patient_days:.0f} events of {mean_event_bytes:.0f} bytes. "
        f"It takes {database_kb} KB in PostgreSQL, and {topic_kb} KB in the topics. A version takes {version_kb} KB."
    )


def generate_scattered_events() -> Iterator[bytes]:
    """Yield measurements of patients drawn at random, so that hardly any two share the work of a risk."""
    while True:
        yield build_measurement(random.choice(OTHER_PATIENT_IDS), random.choice(VITAL_SIGNS), wall_clock_time())


def probe_delays(cluster: Cluster, serving: Service, patient_id: str, until: float) -> list[float]:
    """Publish one event after another for a patient. Return the seconds until each showed in the served risk."""
    delays = []
    while time.monotonic() < until:
        time.sleep(random.uniform(0, 0.2))
        began = time.monotonic()
        event_time = wall_clock_time() | 1  # odd, so never a whole second
        cluster.publisher.send_all([OutgoingMessage(build_measurement(patient_id, VITAL_SIGNS[0], event_time))])
        while True:
            answer = serving.http.get(f"/patients/{patient_id}/risk").json()
            if answer["status"] == "ok" and datetime.fromisoformat(answer["as_of"]) >= to_datetime(event_time):
                break
            time.sleep(0.02)
        delays.append(time.monotonic() - began)
    return delays


def describe_steady_load(cluster: Cluster, serving: Service) -> str:
    """Return sentences on the cores and the delay at a steady rate of events, and on the cores with no events."""
    cpu_before = read_cpu_seconds(cluster)
    until = time.monotonic() + STEADY_SECONDS
    with ThreadPoolExecutor(len(PROBED_PATIENT_IDS)) as pool:
        probes = [pool.submit(probe_delays, cluster, serving, patient_id, until) for patient_id in PROBED_PATIENT_IDS]
        events = islice(generate_scattered_events(), STEADY_EVENTS_A_SECOND * STEADY_SECONDS)
        cluster.publish(events, STEADY_EVENTS_A_SECOND)
        delays = np.concatenate([probe.result() for probe in probes])
    busy_cores = (read_cpu_seconds(cluster) - cpu_before) / STEADY_SECONDS
    median_ms, p99_ms = 1000 * np.quantile(delays, [0.5, 0.99])

    time.sleep(3)  # for the last events to be applied
    cpu_before = read_cpu_seconds(cluster)
    time.sleep(IDLE_SECONDS)
    idle_cores = (read_cpu_seconds(cluster) - cpu_before) / IDLE_SECONDS
    return (
        f"At a steady {STEADY_EVENTS_A_SECOND} events a second from those beds, the stack uses {busy_cores:.1f} cores, "
        f"and with none, {idle_cores:.2f}. The time from publishing to the new risk being served "
        f"has a median of {median_ms:.0f} ms and a p99 of {p99_ms:.0f} ms, over {len(delays):,} probes."
    )


def measure_real_events(stack: Stack, folder: Path, events: Sequence[bytes]) -> tuple[list[str], str]:
    """Return the table's row for a backlog of a real hospital's events, and the sentences on storage."""
    with Cluster(stack, folder, **_CLUSTER_SETTINGS) as cluster:
        cluster.up(*SERVICES)
        cost = time_backlog(cluster, events, len(events))
        storage_sentences = describe_storage(cluster, events)
        return compare_with_faust(cluster, f"hospital B's first {len(events):,}", cost), storage_sentences


def measure_simulated_beds(stack: Stack, folder: Path) -> tuple[list[str], str]:
    """Return the table's row for a backlog from simulated beds, and the sentences on a steady load from them."""
    with Cluster(stack, folder, clock="wall", **_CLUSTER_SETTINGS) as cluster:
        *_, serving = cluster.up(*SERVICES)
        cluster.publish(build_recent_admissions(PATIENT_IDS))
        cluster.drain(600)
        steady_sentences = describe_steady_load(cluster, serving)
        cost = time_backlog(cluster, generate_scattered_events(), SIMULATED_EVENTS)
        title = f"{SIMULATED_EVENTS:,} from {len(PATIENT_IDS):,} simulated beds"
        return compare_with_faust(cluster, title, cost), steady_sentences


def measure(workspace: Workspace) -> str:
    """Start Kafka, PostgreSQL and Redis, and return the figures for real events and for simulated ones."""
    with workspace.events_file("B").open("rb") as file:
        real_events = list(islice(file, REAL_EVENTS))
    with TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        stack = Stack(Path(folder, "stack"))
        try:
            stack.up()
            real_row, storage_sentences = measure_real_events(stack, Path(folder), real_events)
            simulated_row, steady_sentences = measure_simulated_beds(stack, Path(folder))
        finally:
            stack.clean()
    headings = [
        "a backlog of events",
        "Wardcast, a second",
        "Faust",
        "Wardcast ÷ Faust",
        "CPU µs an event",
        "largest service, MiB",
    ]
    return f"{format_table(headings, [real_row, simulated_row])}\n\n{steady_sentences}\n\n{storage_sentences}"
