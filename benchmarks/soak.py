"""Real stays through Kafka under random faults, verified against an embedded replay.

    python -m benchmarks.soak training_setB [--faults 60] [--seed 0]

Rounds alternate between a frozen and a learning model. A last round runs with the offset check removed, and must fail.
"""

import json
import random
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from deploy.native.stack import Stack
from tests.support.distributed import faults
from tests.support.distributed.cluster import Cluster
from tests.support.distributed.faulty_command import REVISION, STEPS
from tests.support.distributed.feeds import Feeder, real_feed, replayed
from tests.support.distributed.verifier import Verdict, verify
from tests.support.processes import wait_for

FAULTS_A_ROUND = 15
STAYS = 800
EVENTS_A_DAY = 15_000
SERVICES = ("ingest", "ingest", "updater", "updater", "serving", "monitoring")


def backlog(cluster: Cluster, feeder: Feeder, name: str) -> None:
    """Stop every worker of one kind while a day of events comes."""
    workers, rate, until = cluster.running(name), feeder.rate, feeder.sent + EVENTS_A_DAY
    for worker in workers:
        worker.stop()
    feeder.rate = 5000
    wait_for(lambda: feeder.sent >= until or not feeder.is_running())
    feeder.rate = rate
    for worker in workers:
        worker.start(FAULTS="{}")
    cluster.balance()


def random_fault(cluster: Cluster, feeder: Feeder, draw: random.Random, learning: bool) -> str:
    worker = draw.choice(cluster.running("ingest", "updater"))
    kind = draw.choices(["kill", "freeze", "step", "rebalance", "restart", "backlog"], [3, 2, 6, 2, 3, 1])[0]
    if kind == "kill":
        faults.kill(cluster, service := draw.choice(cluster.running()))
        return f"kill -9 {service.name}"
    if kind == "freeze":
        faults.freeze(cluster, worker)
        return f"SIGSTOP {worker.name}"
    if kind == "rebalance":
        faults.join_and_leave(cluster, worker)
        return f"{worker.name} joins and leaves"
    if kind == "restart":
        server = draw.choice([cluster.stack.kafka, cluster.stack.postgres, cluster.stack.redis])
        faults.restart(cluster, server, crash=(crash := draw.random() < 0.7))
        return f"{server.name} {'crashes' if crash else 'restarts'}"
    if kind == "backlog":
        backlog(cluster, feeder, worker.name)
        return f"a day's backlog for {worker.name}"
    step, action = draw.choice(list(STEPS[worker.name])), draw.choice(["raise", "kill", "freeze"])
    if learning and worker.name == "updater" and action == "kill" and draw.random() < 0.5:
        step = draw.choice(list(REVISION))
        faults.at_revision(cluster, feeder, step)
    else:
        faults.at_step(cluster, worker, step, action)
    return f"{action} in {worker.name} at a step: {step}"


def soak_round(cluster: Cluster, feed: list[bytes], reference: Path, count: int, draw: random.Random) -> Verdict:
    cluster.up(*SERVICES, faults={})
    with Feeder(cluster, feed, 200) as feeder:
        for _ in range(count):
            began, learning = time.monotonic(), cluster.env["WARDCAST_FROZEN"] == "False"
            fault = random_fault(cluster, feeder, draw, learning)
            assert feeder.is_running(), "the feed ran out before the faults"
            done[fault.partition(":")[0]] += 1
            print(f"  {fault} ({time.monotonic() - began:.0f} s)", flush=True)
    cluster.drain(600)
    return verify(cluster, reference)


def unchecked_round(cluster: Cluster, feed: list[bytes], reference: Path) -> Verdict:
    unchecked = {"unchecked": True}
    cluster.up("ingest", "updater", faults=unchecked)
    with Feeder(cluster, feed, 200):
        for name, step in (("ingest", "events read"), ("updater", "facts read")):
            zombie = cluster.start(name, unchecked | {"steps": [[step, "freeze"]]})
            wait_for(lambda zombie=zombie: '"fault"' in zombie.log())
            faults.outlast(cluster, zombie)
    cluster.drain(600)
    return verify(cluster, reference)


def report(verdict: Verdict) -> None:
    print(f"  compared: {json.dumps(verdict.compared)}")
    print(
        f"  {verdict.lost.total():g} lost, {verdict.doubled.total():g} doubled, {verdict.differing.total()} differing"
    )
    print(f"  {verdict.faults}\n" if verdict.faults else "", end="", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("source", type=Path)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments, done, failed = parser.parse_args(), Counter[str](), False
    draw, feed = random.Random(arguments.seed), real_feed(arguments.source, STAYS)
    with TemporaryDirectory() as name:
        folder = Path(name)
        references = [replayed(feed, folder / f"{frozen}.db", frozen=frozen) for frozen in (False, True)]
        stack, logs = Stack(folder / "stack"), StringIO()
        try:
            stack.up()
            while (left := arguments.faults - done.total()) > 0:
                frozen = done.total() // FAULTS_A_ROUND % 2 == 1
                print(f"{len(feed):,} events, {'frozen' if frozen else 'learning'}:", flush=True)
                with redirect_stderr(logs := StringIO()), Cluster(stack, folder, frozen=frozen) as cluster:
                    report(verdict := soak_round(cluster, feed, references[frozen], min(left, FAULTS_A_ROUND), draw))
                failed |= bool(verdict.faults)
            print("Without the offset check, two frozen workers wake:", flush=True)
            with redirect_stderr(logs := StringIO()), Cluster(stack, folder, frozen=True) as cluster:
                report(verdict := unchecked_round(cluster, feed, references[True]))
        except BaseException:
            print(logs.getvalue(), file=sys.stderr)
            raise
        finally:
            stack.clean()
    print(f"{done.total()} faults: {json.dumps(dict(sorted(done.items())))}")
    sys.exit(failed or not verdict.faults)
