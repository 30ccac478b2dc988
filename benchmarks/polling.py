"""`GET /patients/{id}/risk` on one worker, beside the same server returning a constant."""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import bedside, load
from benchmarks.bedside import DELAYS, PATIENTS, figures, started
from benchmarks.bench import Bench, figure, table, verdict
from deploy.native.stack import Stack
from tests.support.distributed.cluster import Cluster
from wardcast.records.times import wall_clock_time

CONSTANT = "benchmarks.constant_server"
ROUNDS = 3
ROUND, WARM_UP, STEADY = 1.5, 3, 15  # seconds

Rows = tuple[list[str], list[str]]


def rate(port: int) -> float:
    bedside.check_ok(bodies := load.flat_out(port, bedside.polls(), ROUND))
    return len(bodies) / ROUND


def compare(name: str, serving: int, ingest: int, share: float) -> Rows:
    body = bedside.poll_each(serving).decode()
    with started(CONSTANT, "route", body) as route, started(CONSTANT, "bare", body) as bare:
        rounds = [list(map(rate, (serving, route, bare))) for _ in range(ROUNDS)]
    ours, theirs, most = map(median, zip(*rounds, strict=True))
    bedside.under_load(serving, ingest, WARM_UP, wall_clock_time())
    found = bedside.delays(bedside.under_load(serving, ingest, STEADY, wall_clock_time())[0])
    shares = [f"{figure(own)} ({ours / own:.2f})" for own in (theirs, most)]
    return (
        [name, figure(ours), *shares, verdict(f"{share} of the route", ours / theirs >= share)],
        [name, *figures(found), verdict("p99 under 10 ms", found[1] < 10)],
    )


def in_process(folder: Path) -> Rows:
    with started("wardcast.cli", "serve", "--model", "icu-sepsis", "--store", folder / "ward.db") as port:
        bedside.send(port, bedside.admitted_lately(PATIENTS))
        return compare("in process", port, port, 0.5)


def with_redis(folder: Path) -> Rows:
    stack = Stack(folder / "stack")
    try:
        stack.up()
        with redirect_stderr(StringIO()), Cluster(stack, folder, clock="wall", partitions=6, patience="20s") as cluster:
            ingest, _, serving = (one.http.base_url.port for one in cluster.up("ingest", "updater", "serving"))
            cluster.publish(bedside.admitted_lately(PATIENTS))
            cluster.drain(600)
            return compare("with Redis", serving, ingest, 0.25)
    finally:
        stack.clean()


def measure(bench: Bench) -> str:
    with TemporaryDirectory() as folder:
        rates, delays = zip(in_process(Path(folder)), with_redis(Path(folder)), strict=True)
    return "\n\n".join(
        [
            table(["answers a second", "Wardcast", "constant route (ratio)", "bare constant (ratio)", "target"], rates),
            table([f"{bedside.POLLS:,} polls and {bedside.EVENTS} events a second", *DELAYS, "target"], delays),
        ]
    )
