"""Sends real stays through Kafka under random faults, and verifies the store against a replay in one process.

    python -m benchmarks.soak training_setB [--faults 60] [--seed 0]

Rounds alternate between a learning and a frozen model. A last round runs with the offset check removed, and must fail:
that shows that the verifier can see a message counted twice. The exit status is 0 only if all is as it should be.
"""

import json
import random
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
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
EVENTS_A_SECOND = 200
BACKLOG_EVENTS_A_SECOND = 5000
SERVICES = ("ingest", "ingest", "updater", "updater", "serving", "monitoring")
FAULT_WEIGHTS = {"kill": 3, "freeze": 2, "step": 6, "rebalance": 2, "restart": 3, "backlog": 1}


def build_backlog(cluster: Cluster, feeder: Feeder, service_name: str) -> None:
    """Stop every worker of one kind while a day of events comes, and then start them again."""
    workers = cluster.running(service_name)
    sent_when_done = feeder.sent + EVENTS_A_DAY
    for worker in workers:
        worker.stop()
    feeder.rate = BACKLOG_EVENTS_A_SECOND
    wait_for(lambda: feeder.sent >= sent_when_done or not feeder.is_running())
    feeder.rate = EVENTS_A_SECOND
    for worker in workers:
        worker.start(FAULTS="{}")
    cluster.balance()


def inject_random_fault(cluster: Cluster, feeder: Feeder, draw: random.Random) -> str:
    """Cause one fault and wait for the cluster to recover. Return a description, with any detail after a colon."""
    worker = draw.choice(cluster.running("ingest", "updater"))
    [kind] = draw.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()))
    if kind == "kill":
        service = draw.choice(cluster.running())
        faults.kill(cluster, service)
        return f"kill -9 {service.name}"
    if kind == "freeze":
        faults.freeze(cluster, worker)
        return f"SIGSTOP {worker.name}"
    if kind == "rebalance":
        faults.join_and_leave(cluster, worker)
        return f"{worker.name} joins and leaves"
    if kind == "restart":
        server = draw.choice([cluster.stack.kafka, cluster.stack.postgres, cluster.stack.redis])
        is_crash = draw.random() < 0.7
        faults.restart(cluster, server, crash=is_crash)
        return f"{server.name} {'crashes' if is_crash else 'restarts'}"
    if kind == "backlog":
        build_backlog(cluster, feeder, worker.name)
        return f"a day's backlog for {worker.name}"

    # The worker fails at one step of a commit, or of a revision of the model.
    step = draw.choice(list(STEPS[worker.name]))
    action = draw.choice(["raise", "kill", "freeze"])
    is_learning = cluster.env["WARDCAST_FROZEN"] == "False"
    if is_learning and worker.name == "updater" and action == "kill" and draw.random() < 0.5:
        step = draw.choice(list(REVISION))
        faults.at_revision(cluster, feeder, step)
    else:
        faults.at_step(cluster, worker, step, action)
    return f"{action} in {worker.name} at a step: {step}"


def feed_through_faults(cluster: Cluster, events: list[bytes], fault_count: int, draw: random.Random) -> Counter[str]:
    """Send all the events while causing that many faults, and return how many there were of each kind."""
    fault_counts = Counter[str]()
    cluster.up(*SERVICES, faults={})
    with Feeder(cluster, events, EVENTS_A_SECOND) as feeder:
        for _ in range(fault_count):
            began = time.monotonic()
            description = inject_random_fault(cluster, feeder, draw)
            assert feeder.is_running(), "the feed ran out before the faults"
            fault_counts[description.partition(":")[0]] += 1
            print(f"  {description} ({time.monotonic() - began:.0f} s)", flush=True)
    return fault_counts


def feed_without_offset_check(cluster: Cluster, events: list[bytes]) -> None:
    """Send all the events. Two workers freeze with a batch in hand, lose their partitions, wake, and commit it."""
    no_offset_check = {"unchecked": True}
    cluster.up("ingest", "updater", faults=no_offset_check)
    with Feeder(cluster, events, EVENTS_A_SECOND):
        for service_name, step in (("ingest", "events read"), ("updater", "facts read")):
            zombie = cluster.start(service_name, no_offset_check | {"steps": [[step, "freeze"]]})
            wait_for(lambda zombie=zombie: '"fault"' in zombie.log())
            faults.outlast(cluster, zombie)


def verify_round(cluster: Cluster, reference_store: Path) -> bool:
    """Wait for the last events, and print how the store compares with the reference. Return whether they match."""
    cluster.drain(600)
    verdict: Verdict = verify(cluster, reference_store)
    print(f"  compared: {json.dumps(verdict.compared)}")
    print(
        f"  {verdict.lost.total():g} lost, {verdict.doubled.total():g} doubled, {verdict.differing.total()} differing",
        flush=True,
    )
    if verdict.faults:
        print(f"  {verdict.faults}", flush=True)
    return not verdict.faults


@contextmanager
def open_quiet_cluster(stack: Stack, folder: Path, *, frozen: bool) -> Iterator[Cluster]:
    """Yield a new cluster, whose logs are printed only if something raises."""
    logs = StringIO()
    try:
        with redirect_stderr(logs), Cluster(stack, folder, frozen=frozen) as cluster:
            yield cluster
    except BaseException:
        print(logs.getvalue(), file=sys.stderr)
        raise


def soak(stack: Stack, folder: Path, events: list[bytes], fault_total: int, draw: random.Random) -> bool:
    """Run the rounds, and return whether all matched their reference but the last."""
    references = {frozen: replayed(events, folder / f"{frozen}.db", frozen=frozen) for frozen in (False, True)}
    stack.up()
    fault_counts = Counter[str]()
    matches = []
    for round_number, faults_before in enumerate(range(0, fault_total, FAULTS_A_ROUND)):
        frozen = round_number % 2 == 1
        print(f"{len(events):,} events, {'frozen' if frozen else 'learning'}:", flush=True)
        with open_quiet_cluster(stack, folder, frozen=frozen) as cluster:
            fault_counts += feed_through_faults(cluster, events, min(fault_total - faults_before, FAULTS_A_ROUND), draw)
            matches.append(verify_round(cluster, references[frozen]))

    print("Without the offset check, two frozen workers wake:", flush=True)
    with open_quiet_cluster(stack, folder, frozen=True) as cluster:
        feed_without_offset_check(cluster, events)
        matches_without_check = verify_round(cluster, references[True])
    print(f"{fault_counts.total()} faults: {json.dumps(dict(sorted(fault_counts.items())))}")
    return all(matches) and not matches_without_check


def main() -> None:
    """Run the soak on servers of its own, and exit with its result."""
    parser = ArgumentParser()
    parser.add_argument("source", type=Path)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    events = real_feed(arguments.source, STAYS)
    with TemporaryDirectory() as folder:
        stack = Stack(Path(folder, "stack"))
        try:
            has_passed = soak(stack, Path(folder), events, arguments.faults, random.Random(arguments.seed))
        finally:
            stack.clean()
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
