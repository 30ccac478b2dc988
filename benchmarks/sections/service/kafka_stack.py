"""Throughput, delay and cost on Kafka, with every server and service on this machine. It needs Linux, for /proc."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stderr, suppress
from datetime import datetime
from functools import partial
from io import StringIO
from itertools import cycle, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from kafka import KafkaAdminClient
from sqlalchemy import func, select

from benchmarks.harness.bedside import PATIENT_IDS, VITAL_SIGNS, build_measurement, build_recent_admissions
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import read_memory_mib
from benchmarks.harness.workspace import Workspace
from deploy.native.stack import Stack
from tests.support.distributed.cluster import Cluster, Service
from tests.support.processes import wait_for
from wardcast.records.times import DAY, to_datetime, wall_clock_time
from wardcast.service.kafka.publisher import OutgoingMessage
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.store import tables
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.records import patients

REAL_EVENTS = 750_000
SIMULATED_EVENTS = 300_000
PEER_PACKAGES = ("quixstreams==3.28.1", "river==0.27.0")
PEER_PROCESSES = 2
STEADY_EVENTS_A_SECOND = 500
STEADY_SECONDS = 60
IDLE_SECONDS = 10
SERVICES = ("ingest", "updater", "updater", "serving")
PROBERS = 4
PROBED_PATIENT_IDS = PATIENT_IDS[:400]
"""Under the steady load these get no events but the probes', so that a new risk must be the probe's."""
OTHER_PATIENT_IDS = PATIENT_IDS[400:]
HEADINGS = [
    "a backlog of events",
    "Wardcast, a second",
    "Quix Streams",
    "Wardcast ÷ Quix",
    "Wardcast, CPU µs an event",
    "Quix Streams",
    "largest service, MiB",
]

_MAX_BACKLOG_SECONDS = 3600
_PEER_SETTLING_SECONDS = 8
"""Long enough for the peer to finish a rebalance, restore its state and commit."""
_CLUSTER_SETTINGS = {"partitions": 6, "patience": "20s"}
_MODEL_ID = 1  # the only one in a new store
_CPU_TICK_FIELDS = slice(11, 15)
"""In /proc/PID/stat, after the command's name: user and system time, of the process and of its ended children."""


class BacklogCost(NamedTuple):
    """What it took to work through a backlog, from the first publish to the last stored risk."""

    events_a_second: float
    cpu_microseconds_an_event: float


def read_cpu_seconds(process_ids: Iterable[int]) -> float:
    """Return the CPU time that some processes have used so far, with their children's."""
    ticks = 0
    for parent_id in process_ids:
        child_ids = Path(f"/proc/{parent_id}/task/{parent_id}/children").read_text().split()
        for process_id in [parent_id, *child_ids]:
            with suppress(FileNotFoundError, ProcessLookupError):  # a child that has just ended
                fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[_CPU_TICK_FIELDS]))
    return ticks / os.sysconf("SC_CLK_TCK")


def list_process_ids(cluster: Cluster) -> list[int]:
    """Return the ids of Wardcast's running services, and of the servers that they use."""
    servers = (cluster.stack.kafka, cluster.stack.postgres, cluster.stack.redis)
    return [service.process.pid for service in cluster.running()] + [server.pid() for server in servers]


def time_backlog(
    cluster: Cluster, events: Sequence[bytes], process_ids: Sequence[int], wait_for_risks: Callable[[], object]
) -> BacklogCost:
    """Publish events as fast as possible, and wait until all are in the risks."""
    cpu_before = read_cpu_seconds(process_ids)
    began = time.monotonic()
    cluster.publish(events)
    wait_for_risks()
    seconds = time.monotonic() - began
    return BacklogCost(len(events) / seconds, 1e6 * (read_cpu_seconds(process_ids) - cpu_before) / len(events))


def time_wardcast(cluster: Cluster, events: Sequence[bytes]) -> tuple[BacklogCost, float]:
    """Return what a backlog costs the running services, and the peak memory of the largest, in MiB."""
    cost = time_backlog(cluster, events, list_process_ids(cluster), partial(cluster.drain, _MAX_BACKLOG_SECONDS))
    return cost, max(read_memory_mib(service.process.pid, "VmHWM") for service in cluster.running())


def install_peer(workspace: Workspace) -> Path:
    """Return the Python of an environment that has the peer's packages, which is made the first time."""
    python = workspace.work / "quix" / "bin" / "python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, python.parents[1]], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *PEER_PACKAGES], check=True)
    return python


def time_peer(stack: Stack, folder: Path, python: Path, events: Sequence[bytes]) -> BacklogCost:
    """Return what a backlog costs the Quix Streams app, on a topic like Wardcast's, once it is warm."""
    with Cluster(stack, folder, **_CLUSTER_SETTINGS) as cluster, open_topic_admin(cluster.settings) as topics:
        admissions = list(build_recent_admissions(PATIENT_IDS))
        cluster.publish(admissions)
        risks_topic = topics.full_name("risks")
        script = Path(__file__).parents[2] / "harness" / "quix_river.py"
        command = [python, "-P", script, stack.kafka.address, topics.full_name(TopicKind.EVENTS), risks_topic]
        workers = []
        for number in range(PEER_PROCESSES):
            workers.append(cluster.enter_context(subprocess.Popen([*command, folder / f"{risks_topic}-{number}"])))
            cluster.callback(workers[-1].kill)
        admin = cluster.enter_context(closing(KafkaAdminClient(bootstrap_servers=stack.kafka.address)))

        def count_risks() -> int:
            if any(worker.poll() is not None for worker in workers):
                raise SystemExit("The Quix Streams app has stopped.")
            metadata = topics.fetch_metadata("risks")
            return sum(metadata.end_offsets) if metadata else 0

        def is_warm() -> bool:
            if count_risks() < len(admissions):
                return False
            group = admin.describe_groups([risks_topic])[risks_topic]
            return group["group_state"] == "Stable" and len(group["members"]) == PEER_PROCESSES

        wait_for(is_warm, pause=0.5)
        time.sleep(_PEER_SETTLING_SECONDS)
        risk_count = count_risks() + len(events)
        wait_for_risks = partial(wait_for, lambda: count_risks() >= risk_count, _MAX_BACKLOG_SECONDS, pause=0.1)
        return time_backlog(cluster, events, [*(worker.pid for worker in workers), stack.kafka.pid()], wait_for_risks)


def format_row(title: str, cost: BacklogCost, peer_cost: BacklogCost, peak_mib: float) -> list[str]:
    """Return the cells that go under `HEADINGS`."""
    return [
        title,
        format_figure(cost.events_a_second),
        format_figure(peer_cost.events_a_second),
        f"{cost.events_a_second / peer_cost.events_a_second:.2f}",
        format_figure(cost.cpu_microseconds_an_event),
        format_figure(peer_cost.cpu_microseconds_an_event),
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


def generate_scattered_events(patient_ids: Sequence[str]) -> Iterator[bytes]:
    """Yield measurements of patients drawn at random, so that hardly any two share the work of a risk."""
    while True:
        yield build_measurement(random.choice(patient_ids), random.choice(VITAL_SIGNS), wall_clock_time())


def probe_delays(cluster: Cluster, serving: Service, patient_ids: Sequence[str], until: float) -> list[float]:
    """Publish one event after another. Return the seconds until each showed in the served risk.

    The patients and signs take turns. A fourth reading in a minute would join a summary that is dated at the minute's
    end, after which every probe would seem to have arrived already.
    """
    turns = cycle(product(VITAL_SIGNS, patient_ids))
    delays = []
    while time.monotonic() < until:
        sign, patient_id = next(turns)
        time.sleep(random.uniform(0, 0.2))
        began = time.monotonic()
        event_time = wall_clock_time() | 1  # odd, so never a whole second
        cluster.publisher.send_all([OutgoingMessage(build_measurement(patient_id, sign, event_time))])
        while True:
            answer = serving.http.get(f"/patients/{patient_id}/risk").json()
            if answer["status"] == "ok" and datetime.fromisoformat(answer["as_of"]) >= to_datetime(event_time):
                break
            time.sleep(0.02)
        delays.append(time.monotonic() - began)
    return delays


def describe_steady_load(cluster: Cluster, serving: Service) -> str:
    """Return sentences on the cores and the delay at a steady rate of events, and on the cores with no events."""
    cpu_before = read_cpu_seconds(list_process_ids(cluster))
    until = time.monotonic() + STEADY_SECONDS
    with ThreadPoolExecutor(PROBERS) as pool:
        probes = [
            pool.submit(probe_delays, cluster, serving, PROBED_PATIENT_IDS[number::PROBERS], until)
            for number in range(PROBERS)
        ]
        events = islice(generate_scattered_events(OTHER_PATIENT_IDS), STEADY_EVENTS_A_SECOND * STEADY_SECONDS)
        cluster.publish(events, STEADY_EVENTS_A_SECOND)
        delays = np.concatenate([probe.result() for probe in probes])
    busy_cores = (read_cpu_seconds(list_process_ids(cluster)) - cpu_before) / STEADY_SECONDS
    median_ms, p99_ms = 1000 * np.quantile(delays, [0.5, 0.99])

    time.sleep(3)  # for the last events to be applied
    cpu_before = read_cpu_seconds(list_process_ids(cluster))
    time.sleep(IDLE_SECONDS)
    idle_cores = (read_cpu_seconds(list_process_ids(cluster)) - cpu_before) / IDLE_SECONDS
    return (
        f"At a steady {STEADY_EVENTS_A_SECOND} events a second from those beds, the stack uses {busy_cores:.1f} cores, "
        f"and with none, {idle_cores:.2f}. The time from publishing to the new risk being served "
        f"has a median of {median_ms:.0f} ms and a p99 of {p99_ms:.0f} ms, over {len(delays):,} probes."
    )


def measure_real_events(stack: Stack, folder: Path, python: Path, events: Sequence[bytes]) -> tuple[list[str], str]:
    """Return the table's row for a backlog of a real hospital's events, and the sentences on storage."""
    with Cluster(stack, folder, **_CLUSTER_SETTINGS) as cluster:
        cluster.up(*SERVICES)
        cost, peak_mib = time_wardcast(cluster, events)
        storage_sentences = describe_storage(cluster, events)
    peer_cost = time_peer(stack, folder, python, events)
    return format_row(f"hospital B's first {len(events):,}", cost, peer_cost, peak_mib), storage_sentences


def measure_simulated_beds(stack: Stack, folder: Path, python: Path) -> tuple[list[str], str]:
    """Return the table's row for a backlog from simulated beds, and the sentences on a steady load from them."""
    with Cluster(stack, folder, clock="wall", **_CLUSTER_SETTINGS) as cluster:
        *_, serving = cluster.up(*SERVICES)
        cluster.publish(build_recent_admissions(PATIENT_IDS))
        cluster.drain(600)
        steady_sentences = describe_steady_load(cluster, serving)
        events = list(islice(generate_scattered_events(PATIENT_IDS), SIMULATED_EVENTS))
        cost, peak_mib = time_wardcast(cluster, events)
    peer_cost = time_peer(stack, folder, python, events)
    title = f"{SIMULATED_EVENTS:,} from {len(PATIENT_IDS):,} simulated beds"
    return format_row(title, cost, peer_cost, peak_mib), steady_sentences


def measure(workspace: Workspace) -> str:
    """Start Kafka, PostgreSQL and Redis, and return the figures for real events and for simulated ones."""
    peer_python = install_peer(workspace)
    with workspace.events_file("B").open("rb") as file:
        real_events = list(islice(file, REAL_EVENTS))
    with TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        stack = Stack(Path(folder, "stack"))
        try:
            stack.up()
            real_row, storage_sentences = measure_real_events(stack, Path(folder), peer_python, real_events)
            simulated_row, steady_sentences = measure_simulated_beds(stack, Path(folder), peer_python)
        finally:
            stack.clean()
    return f"{format_table(HEADINGS, [real_row, simulated_row])}\n\n{steady_sentences}\n\n{storage_sentences}"
