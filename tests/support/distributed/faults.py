"""Faults to inject into a running `Cluster`. Each returns with every server and service running again.

A *worker* is an ingest or updater service. The steps of a commit are listed in `faulty_command.py`.
"""

import json
import signal
import time

from tests.support.distributed.cluster import POLL_SECONDS
from tests.support.processes import wait_for

_NO_FAULTS = "{}"
_FAST_RATE = 2000
"""Events a second, at which the clock soon reaches the next revision."""


def kill(cluster, service):
    """Kill a service with no warning, and start it again."""
    service.stop(signal.SIGKILL)
    service.start(FAULTS=_NO_FAULTS)
    cluster.balance()


def freeze(cluster, worker):
    """Suspend a worker until it has lost its partitions, and then let it run on."""
    worker.send(signal.SIGSTOP)
    outlast(cluster, worker)


def outlast(cluster, frozen):
    """Wait until a suspended worker's partitions have new owners who are committing, and then resume it."""
    others = [worker for worker in cluster.running(frozen.name) if worker is not frozen]
    wait_for(lambda: sum(worker.owned() for worker in others) == cluster.settings.partitions, pause=POLL_SECONDS)
    taken_over_at = time.time() * 1000

    def has_committed_since():
        progress, _ = cluster.progress()
        return progress.applied_until > taken_over_at

    wait_for(has_committed_since, pause=POLL_SECONDS)
    frozen.send(signal.SIGCONT)
    cluster.balance()


def join_and_leave(cluster, worker):
    """Start another worker of the same kind, and then stop this one cleanly."""
    cluster.up(worker.name, faults={})
    assert worker.stop() == 0
    cluster.balance()


def at_step(cluster, worker, step, action):
    """Restart a worker so that it meets a fault at one step of a commit. The action is raise, kill or freeze."""
    earlier_faults = worker.log().count('"fault"')
    worker.stop()
    worker.start(FAULTS=json.dumps({"steps": [[step, action]]}))
    wait_for(lambda: worker.log().count('"fault"') > earlier_faults, pause=POLL_SECONDS)
    if action == "kill":
        worker.process.wait()
        worker.start(FAULTS=_NO_FAULTS)
    if action == "freeze":
        outlast(cluster, worker)
    cluster.balance()


def restart(cluster, server, *, crash=True):
    """Take Kafka, PostgreSQL or Redis down for a second, and wait until the services have caught up."""
    server.stop(crash=crash)
    time.sleep(1)
    server.start()
    cluster.drain()
    cluster.balance()


def at_revision(cluster, feeder, step):
    """Kill whichever updater makes the next revision, at one of its steps."""
    updaters = cluster.running("updater")
    usual_rate = feeder.rate
    for updater in updaters:
        updater.stop()
        updater.start(FAULTS=json.dumps({"steps": [[step, "kill"]]}))
    feeder.rate = _FAST_RATE
    wait_for(lambda: any(updater.process.poll() is not None for updater in updaters))
    feeder.rate = usual_rate
    for updater in updaters:
        updater.stop()
        updater.start(FAULTS=_NO_FAULTS)
    cluster.balance()
