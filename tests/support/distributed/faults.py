"""Faults to do to a running cluster. Each returns with every server and service running again."""

import json
import signal
import time

from tests.support.processes import wait_for


def kill(cluster, service):
    service.stop(signal.SIGKILL)
    service.start(FAULTS="{}")
    cluster.balance()


def freeze(cluster, worker):
    worker.send(signal.SIGSTOP)
    outlast(cluster, worker)


def outlast(cluster, frozen):
    """Wait until a frozen worker's partitions have new owners who are committing, then wake it."""
    others = [other for other in cluster.running(frozen.name) if other is not frozen]
    wait_for(lambda: sum(other.owned() for other in others) == cluster.settings.partitions or time.sleep(0.2))
    since = time.time() * 1000
    wait_for(lambda: cluster.progress()[0].applied > since or time.sleep(0.2))
    frozen.send(signal.SIGCONT)
    cluster.balance()


def join_and_leave(cluster, worker):
    cluster.up(worker.name, faults={})
    assert worker.stop() == 0
    cluster.balance()


def at_step(cluster, worker, step, action):
    """Replace a worker with one that meets a fault at one step of a commit."""
    fired = worker.log().count('"fault"')
    worker.stop()
    worker.start(FAULTS=json.dumps({"steps": [[step, action]]}))
    wait_for(lambda: worker.log().count('"fault"') > fired or time.sleep(0.2))
    if action == "kill":
        worker.process.wait()
        worker.start(FAULTS="{}")
    if action == "freeze":
        outlast(cluster, worker)
    cluster.balance()


def restart(cluster, server, *, crash=True):
    server.stop(crash=crash)
    time.sleep(1)
    server.start()
    cluster.drain()
    cluster.balance()


def at_revision(cluster, feeder, step):
    """Kill whichever updater makes the next revision, at one of its steps."""
    updaters, rate = cluster.running("updater"), feeder.rate
    for updater in updaters:
        updater.stop()
        updater.start(FAULTS=json.dumps({"steps": [[step, "kill"]]}))
    feeder.rate = 2000
    wait_for(lambda: any(updater.process.poll() is not None for updater in updaters))
    feeder.rate = rate
    for updater in updaters:
        updater.stop()
        updater.start(FAULTS="{}")
    cluster.balance()
