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

import numpy as np
from sqlalchemy import func, select

from benchmarks.bedside import PATIENTS, VITALS, admitted_lately, measurement
from benchmarks.bench import Bench, figure, memory_mib, table, verdict
from deploy.native.stack import Stack
from tests.support.distributed.cluster import Cluster, Service
from wardcast.records.times import DAY, to_datetime, wall_clock_time
from wardcast.service.kafka.publisher import OutgoingMessage
from wardcast.store import tables
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.records import patients

REAL, SCATTERED = 750_000, 300_000
RATE, SECONDS = 500, 60
SERVICES = "ingest", "updater", "updater", "serving"
PEER = Path(__file__).with_name("faust_decoding.py")


def cpu_seconds(cluster: Cluster) -> float:
    """Return the CPU time of the services and servers, with their children's."""
    stack, ticks = cluster.stack, 0
    pids = [*(one.process.pid for one in cluster.running()), stack.kafka.pid(), stack.postgres.pid(), stack.redis.pid()]
    for pid in pids:
        for own in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            if (stat := Path(f"/proc/{own}/stat")).exists():
                ticks += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def backlog(cluster: Cluster, feed: Iterable[bytes], count: int) -> tuple[float, float]:
    """Return the rate from the first publish to the last risk, and the CPU microseconds an event."""
    before, began = cpu_seconds(cluster), time.monotonic()
    cluster.publish(islice(feed, count))
    cluster.drain(3600)
    return count / (time.monotonic() - began), 1e6 * (cpu_seconds(cluster) - before) / count


def beside_faust(cluster: Cluster, load: str, rate: float, cost: float) -> list[str]:
    """The peer reads the same topic with the cores to itself."""
    peak = max(memory_mib(one.process.pid, "VmHWM") for one in cluster.running())
    for service in cluster.running():
        service.stop()
    peer = [sys.executable, PEER, cluster.settings.kafka, f"{cluster.settings.topics}.events", "150000", cluster.folder]
    theirs = float(subprocess.run(peer, stdout=subprocess.PIPE, check=True).stdout)
    return [
        load,
        figure(rate),
        figure(theirs),
        verdict(f"{rate / theirs:.2f}", 2 * rate >= theirs),
        *map(figure, (cost, peak)),
    ]


def sizes(cluster: Cluster, feed: Sequence[bytes]) -> str:
    with cluster.store.read() as connection:
        now = cluster.progress()[0].clock
        days = sum(min(e.end, now) - e.start for _, r in patients.stream_risks(connection, 1) for e in r.episodes) / DAY
        versions = connection.scalar(select(func.pg_total_relation_size("versions")))
        size = connection.scalar(select(func.pg_database_size(func.current_database()))) - versions
        count = connection.scalar(select(func.count()).select_from(tables.versions))
    logs = cluster.stack.kafka.folder / "data"
    kept = sum(
        file.stat().st_size for own in TopicKind for file in logs.glob(f"{cluster.settings.topics}.{own}-*/*.log")
    )
    return (
        f"A real patient-day is {len(feed) / days:.0f} events of {sum(map(len, feed)) / len(feed):.0f} bytes. "
        f"It takes {figure(size / days / 1000)} KB in PostgreSQL, and {figure(kept / days / 1000)} KB in the topics. "
        f"A version takes {figure(versions / count / 1000)} KB."
    )


def scattered() -> Iterator[bytes]:
    """Every event is for a patient drawn at random, so hardly any two share the work of a risk."""
    while True:
        yield measurement(random.choice(PATIENTS[4:]), random.choice(VITALS), wall_clock_time())


def probe(cluster: Cluster, serving: Service, patient: str, until: float) -> list[float]:
    delays = []
    while time.monotonic() < until:
        time.sleep(random.uniform(0, 0.2))
        began, stamp = time.monotonic(), wall_clock_time() | 1
        cluster.publisher.send_all([OutgoingMessage(measurement(patient, VITALS[0], stamp))])
        while True:
            answer = serving.http.get(f"/patients/{patient}/risk").json()
            if answer["status"] == "ok" and datetime.fromisoformat(answer["as_of"]) >= to_datetime(stamp):
                break
            time.sleep(0.02)
        delays.append(time.monotonic() - began)
    return delays


def live(cluster: Cluster, serving: Service) -> str:
    before, until = cpu_seconds(cluster), time.monotonic() + SECONDS
    with ThreadPoolExecutor(4) as pool:
        probing = [pool.submit(probe, cluster, serving, patient, until) for patient in PATIENTS[:4]]
        cluster.publish(islice(scattered(), RATE * SECONDS), RATE)
        delays = np.concatenate([one.result() for one in probing])
    cores, (median, p99) = (cpu_seconds(cluster) - before) / SECONDS, 1000 * np.quantile(delays, [0.5, 0.99])
    time.sleep(3)
    before = cpu_seconds(cluster)
    time.sleep(10)
    return (
        f"At a steady {RATE} events a second from those beds, the stack uses {cores:.1f} cores, and with none, "
        f"{(cpu_seconds(cluster) - before) / 10:.2f}. The time from publishing to the new risk being served "
        f"has a median of {median:.0f} ms and a p99 of {p99:.0f} ms, over {len(delays):,} probes."
    )


def measure(bench: Bench) -> str:
    with bench.events("B").open("rb") as file:
        feed = list(islice(file, REAL))
    with TemporaryDirectory() as name, redirect_stderr(StringIO()):
        stack, usual = Stack(Path(name) / "stack"), {"partitions": 6, "patience": "20s"}
        try:
            stack.up()
            with Cluster(stack, Path(name), **usual) as cluster:
                cluster.up(*SERVICES)
                figures, stored = backlog(cluster, feed, REAL), sizes(cluster, feed)
                rows = [beside_faust(cluster, f"hospital B's first {REAL:,}", *figures)]
            with Cluster(stack, Path(name), clock="wall", **usual) as cluster:
                *_, serving = cluster.up(*SERVICES)
                cluster.publish(admitted_lately(PATIENTS))
                cluster.drain(600)
                steady, figures = live(cluster, serving), backlog(cluster, scattered(), SCATTERED)
                rows.append(beside_faust(cluster, f"{SCATTERED:,} from {len(PATIENTS):,} simulated beds", *figures))
        finally:
            stack.clean()
    headings = [
        "a backlog of events",
        "Wardcast, a second",
        "Faust",
        "at least half",
        "CPU µs an event",
        "largest service, MiB",
    ]
    return f"{table(headings, rows)}\n\n{steady}\n\n{stored}"
