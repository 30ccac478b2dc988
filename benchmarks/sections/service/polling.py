"""`GET /patients/{id}/risk` on one worker, beside the same HTTP server returning a constant."""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness import bedside
from benchmarks.harness.http_client import send_flat_out
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_server
from benchmarks.harness.workspace import Workspace
from deploy.native.stack import Stack
from tests.support.distributed.cluster import Cluster
from wardcast.records.times import wall_clock_time

CONSTANT_SERVER = "benchmarks.harness.constant_server"
ROUNDS = 3
ROUND_SECONDS = 1.5
WARM_UP_SECONDS = 3
STEADY_SECONDS = 15


class PollingCells(NamedTuple):
    """One deployment's cells in each of the two tables."""

    rates: list[str]
    delays: list[str]


def measure_rate(port: int) -> float:
    """Return how many polls a second a server answers, when it is sent them as fast as it can answer."""
    bodies = send_flat_out(port, bedside.generate_polls(), ROUND_SECONDS)
    bedside.check_all_have_risks(bodies)
    return len(bodies) / ROUND_SECONDS


def measure_deployment(serving_port: int, ingest_port: int) -> PollingCells:
    """Measure a running Wardcast with a full ward: its rate beside the two constants', then its delays under load."""
    body = bedside.poll_every_patient(serving_port).decode()
    with (
        run_server(CONSTANT_SERVER, "route", body) as route_port,
        run_server(CONSTANT_SERVER, "bare", body) as bare_port,
    ):
        # The servers take turns within each round, so that a slow moment of the machine touches all three.
        rounds = [[measure_rate(port) for port in (serving_port, route_port, bare_port)] for _ in range(ROUNDS)]
    wardcast_rate, *constant_rates = map(median, zip(*rounds, strict=True))
    constant_cells = [f"{format_figure(rate)} ({wardcast_rate / rate:.2f})" for rate in constant_rates]

    bedside.send_steady_load(serving_port, ingest_port, WARM_UP_SECONDS, wall_clock_time())
    poll_replies, _ = bedside.send_steady_load(serving_port, ingest_port, STEADY_SECONDS, wall_clock_time())
    return PollingCells([format_figure(wardcast_rate), *constant_cells], bedside.format_delays(poll_replies))


def measure_in_process(folder: Path) -> PollingCells:
    """Measure `wardcast serve`, which holds the risks in its own memory."""
    with run_server("wardcast.cli", "serve", "--model", "icu-sepsis", "--store", folder / "ward.db") as port:
        bedside.post_events(port, bedside.build_recent_admissions(bedside.PATIENT_IDS))
        return measure_deployment(serving_port=port, ingest_port=port)


def measure_with_redis(folder: Path) -> PollingCells:
    """Measure `wardcast run serving`, with the rest of the distributed stack on this machine."""
    stack = Stack(folder / "stack")
    try:
        stack.up()
        with redirect_stderr(StringIO()), Cluster(stack, folder, clock="wall", partitions=6, patience="20s") as cluster:
            ingest, _, serving = cluster.up("ingest", "updater", "serving")
            cluster.publish(bedside.build_recent_admissions(bedside.PATIENT_IDS))
            cluster.drain(600)
            return measure_deployment(serving.http.base_url.port, ingest.http.base_url.port)
    finally:
        stack.clean()


def measure(workspace: Workspace) -> str:
    """Return a table of rates and a table of delays."""
    with TemporaryDirectory() as folder:
        deployments = {"in process": measure_in_process(Path(folder)), "with Redis": measure_with_redis(Path(folder))}
    rates = format_table(
        ["answers a second", "Wardcast", "constant route (ratio)", "bare constant (ratio)"],
        [[name, *cells.rates] for name, cells in deployments.items()],
    )
    delays = format_table(
        [f"{bedside.POLLS_A_SECOND:,} polls and {bedside.EVENTS_A_SECOND} events a second", *bedside.DELAY_HEADINGS],
        [[name, *cells.delays] for name, cells in deployments.items()],
    )
    return f"{rates}\n\n{delays}"
