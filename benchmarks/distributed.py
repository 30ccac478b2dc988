"""Throughput, delay and cost of the distributed stack, with every server and service on this machine.

    python benchmarks/distributed.py training_setB [--stays 3000]

It reads CPU time from /proc, so it needs Linux.
"""

import itertools
import os
import random
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from datetime import datetime
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from sqlalchemy import func, select

from deploy.native.stack import Stack
from tests.distributed.cluster import Cluster
from tests.distributed.feeds import real_feed
from wardcast.model.times import DAY, HOUR, format_instant, to_datetime, wall_time
from wardcast.service.kafka.publisher import Message
from wardcast.simulation import events
from wardcast.store import patients, tables
from wardcast.store.partitions import Topic

BEDS = 5000
VITALS = [("8867-4", 80, "/min"), ("8478-0", 80, "mm[Hg]"), ("9279-1", 16, "/min"), ("59408-5", 96, "%")]
PEER = Path(__file__).with_name("faust_decoding.py")


def cpu_seconds(cluster: Cluster) -> Counter[str]:
    """Return each service's and server's CPU time, with its children's."""
    stack, used = cluster.stack, Counter[str]()
    names = {service.process.pid: service.name for service in cluster.running()}
    names |= {server.pid(): server.name for server in (stack.kafka, stack.postgres, stack.redis)}
    for pid, name in names.items():
        for own in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            if (stat := Path(f"/proc/{own}/stat")).exists():
                used[name] += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15])) / os.sysconf(
                    "SC_CLK_TCK"
                )
    return used


def report_cost(used: Counter[str], count: int) -> None:
    parts = ", ".join(f"{name} {1e6 * seconds / count:.0f}" for name, seconds in sorted(used.items()))
    print(f"  CPU microseconds an event: {1e6 * used.total() / count:.0f} ({parts})")


def report_memory(cluster: Cluster) -> None:
    statuses = [(s.name, Path(f"/proc/{s.process.pid}/status").read_text()) for s in cluster.running()]
    print("  peak MiB:", ", ".join(f"{n} {int(text.split('VmHWM:')[1].split()[0]) // 1024}" for n, text in statuses))


def real_stays(cluster: Cluster, feed: list[bytes]) -> None:
    """Time the whole way from the first publish to the last risk, with the publisher on this machine too."""
    _, *updaters, _ = cluster.up("ingest", "updater", "updater", "serving")
    before, began = cpu_seconds(cluster), time.monotonic()
    cluster.publish(feed)
    cluster.drain(3600)
    seconds = time.monotonic() - began
    print(f"Real stays, learning: {len(feed):,} events at {len(feed) / seconds:,.0f} a second")
    report_cost(cpu_seconds(cluster) - before, len(feed))
    report_memory(cluster)

    with cluster.store.read() as connection:
        now, size = (
            cluster.progress()[0].clock,
            connection.scalar(select(func.pg_database_size(func.current_database()))),
        )
        days = sum(min(e.end, now) - e.start for _, r in patients.risks(connection, 1) for e in r.episodes) / DAY
        versions = connection.scalar(select(func.pg_total_relation_size("versions")))
        count, lessons = connection.execute(select(func.count(), func.sum(tables.revisions.c.lessons))).one()
    logs = cluster.stack.kafka.folder / "data"
    kept = {t: sum(f.stat().st_size for f in logs.glob(f"{cluster.settings.topics}.{t}-*/*.log")) for t in Topic}
    revising = sum(updater.metric("wardcast_revision_duration_seconds_sum") for updater in updaters)
    print(f"  a patient-day: {len(feed) / days:.0f} events of {sum(map(len, feed)) / len(feed):.0f} bytes;", end=" ")
    print(
        f"{(size - versions) / days:,.0f} bytes in PostgreSQL;", *(f"{n / days:,.0f} in {t};" for t, n in kept.items())
    )
    print(f"  a version: {versions / (count + 1):,.0f} bytes")
    print(f"  a revision: {1e6 * revising / float(lessons):.0f} microseconds a lesson")

    for service in cluster.running():
        service.stop()
    peer = [
        cluster.settings.kafka,
        f"{cluster.settings.topics}.events",
        str(min(len(feed) // 2, 200_000)),
        cluster.folder,
    ]
    rate = subprocess.run([sys.executable, PEER, *peer], stdout=subprocess.PIPE, check=True).stdout
    print(f"  a stock Faust agent that only decodes the same topic: {float(rate):,.0f} a second", flush=True)


def measurement(patient: str, vital: tuple[str, int, str], now: int) -> bytes:
    code, usual, unit = vital
    own, value = os.urandom(16).hex(), usual + random.randint(-3, 3)
    return msgspec.json.encode(
        events.observation(own, patient, code, value, unit, format_instant(now), vital_sign=True)
    )


def ward_feed() -> Iterator[bytes]:
    """Every event is for a patient drawn at random, so hardly any two share the work of a risk."""
    while True:
        yield measurement(f"sim-{random.randrange(BEDS)}", random.choice(VITALS), wall_time())


def live(cluster: Cluster) -> None:
    *_, serving = cluster.up("ingest", "updater", "updater", "serving")
    now, probes = wall_time(), [f"sim-probe-{i}" for i in range(4)]
    for patient in [*probes, *(f"sim-{i}" for i in range(BEDS))]:
        start = now - HOUR - random.randrange(HOUR)
        admission = [events.patient(patient, "female", "1960-01-01"), events.icu_stay(patient, start, None, None)]
        for event in [*map(msgspec.json.encode, admission), *(measurement(patient, vital, now) for vital in VITALS)]:
            cluster.publisher.send(Message(event))
    cluster.publisher.send_all([])
    cluster.drain(600)

    def probe(patient: str, until: float) -> list[float]:
        delays = []
        while time.monotonic() < until:
            time.sleep(random.uniform(0, 0.2))
            began, stamp = time.monotonic(), wall_time() | 1
            cluster.publisher.send_all([Message(measurement(patient, VITALS[0], stamp))])
            while True:
                answer = serving.http.get(f"/patients/{patient}/risk").json()
                if answer["status"] == "ok" and datetime.fromisoformat(answer["as_of"]) >= to_datetime(stamp):
                    break
                time.sleep(0.02)
            delays.append(time.monotonic() - began)
        return delays

    rate, seconds, before = 500, 120, cpu_seconds(cluster)
    with ThreadPoolExecutor(len(probes)) as pool:
        probing = [pool.submit(probe, patient, time.monotonic() + seconds) for patient in probes]
        cluster.publish(itertools.islice(ward_feed(), rate * seconds), rate)
        delays = np.concatenate([one.result() for one in probing])
    p50, p99, worst = 1000 * np.quantile(delays, [0.5, 0.99, 1])
    print(f"{BEDS:,} simulated beds on the wall clock, {rate} events a second:")
    print(f"  publish to served, {len(delays):,} probes: median {p50:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms")
    report_cost(cpu_seconds(cluster) - before, rate * seconds)

    count, before, began = 300_000, cpu_seconds(cluster), time.monotonic()
    cluster.publish(itertools.islice(ward_feed(), count))
    cluster.drain(3600)
    print(f"The same beds at full speed: {count / (time.monotonic() - began):,.0f} events a second")
    report_cost(cpu_seconds(cluster) - before, count)
    report_memory(cluster)

    time.sleep(3)
    before = cpu_seconds(cluster)
    time.sleep(20)
    print(f"  with no events: {(cpu_seconds(cluster) - before).total() / 20:.2f} cores")


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("source", type=Path)
    parser.add_argument("--stays", type=int, default=3000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        stack, usual = Stack(Path(name) / "stack"), {"partitions": 6, "patience": "20s"}
        try:
            stack.up()
            with redirect_stderr(StringIO()):
                if arguments.stays:
                    with Cluster(stack, Path(name), **usual) as cluster:
                        feed = real_feed(arguments.source, arguments.stays)
                        real_stays(cluster, [line for line in feed if line.startswith(b"{")])
                with Cluster(stack, Path(name), clock="wall", **usual) as cluster:
                    live(cluster)
        finally:
            stack.clean()
