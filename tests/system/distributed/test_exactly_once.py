"""Real stays through Kafka give what an embedded replay gives, whatever goes wrong on the way."""

import json
import signal

from tests.support.distributed import faults
from tests.support.distributed.faulty_command import REVISION, STEPS
from tests.support.distributed.feeds import Feeder
from tests.support.distributed.verifier import verify
from tests.support.processes import wait_for
from wardcast.store.sql.bulk import batched


def test_two_updaters_give_the_embedded_findings_labels_and_risks(cluster, feed, reference, server):
    stack = cluster(frozen=1)
    services = stack.up("ingest", "updater", "updater", "serving", "monitoring")  # all at once, on an empty database
    _, *updaters, serving, monitoring = services
    half = len(feed) // 2
    file = stack.folder / "feed.ndjson"
    bundles = [
        b'{"resourceType": "Bundle", "type": "batch", "entry": [%b]}'
        % b",".join(b'{"resource": %b}' % e for e in batch)
        for batch in batched(feed[:half], 37)
    ]
    file.write_bytes(b"\n".join([*bundles, *feed[half:]]))
    assert stack.run("publish", file)["events"] == len(bundles) + len(feed) - half
    stack.drain()

    verdict = verify(stack, reference(True))
    assert verdict.faults == {}
    assert verdict.compared["labels"] > 1000 and verdict.compared["risks"] > 20
    assert min(updater.metric("wardcast_resources_applied_total") for updater in updaters) > len(feed) / 4
    embedded = server("serve", "--model", "icu-sepsis", "--store", reference(True), "--clock", "events", "--frozen")
    worklist = embedded.http.get("/worklist").json()
    assert serving.http.get("/worklist").json()["patients"] == worklist["patients"]
    for row in worklist["patients"][:5]:
        for route in ("risk", "facts", "trajectory"):
            path = f"/patients/{row['patient']}/{route}"
            assert serving.http.get(path).json() == embedded.http.get(path).json()
    assert monitoring.metric("wardcast_dead_letters") == stack.run("dead-letters", "list")["total"] > 0
    assert monitoring.metric("wardcast_server_up") == 2
    assert stack.run("doctor")["ok"]

    for service in services:
        assert service.http.get("/health").status_code == 200
        shown = service.http.get("/metrics").text
        assert service.stop() == 0
        entries = [json.loads(line) for line in service.log().splitlines()]
        assert {(entry["service"], entry["level"]) for entry in entries} == {(service.name, "info")}
        assert entries[-1]["message"] == "Stopping."
        assert not [row for row in worklist["patients"] if row["patient"] in service.log() + shown]


def test_a_failure_at_each_step_of_a_commit_loses_and_doubles_nothing(cluster, feed, reference):
    stack = cluster()
    planned = {"ingest": [*STEPS["ingest"]], "updater": [*STEPS["updater"], *REVISION]}
    workers = [stack.start(name, {"steps": [[s, "raise"] for s in steps]}) for name, steps in planned.items()]
    stack.balance()
    with Feeder(stack, feed, 400) as feeder:
        wait_for(lambda: '"fault": "cache written"' in workers[1].log() and "watermarks published" in workers[0].log())
        assert feeder.is_running()
    stack.drain()
    for worker in workers:
        assert [e["fault"] for e in map(json.loads, worker.log().splitlines()) if "fault" in e] == planned[worker.name]
    assert verify(stack, reference(False)).faults == {}


def test_kills_freezes_rebalances_and_restarts_lose_and_double_nothing(cluster, feed, reference):
    stack = cluster()
    ingest, _, first, second, *readers = stack.up(
        "ingest", "ingest", "updater", "updater", "serving", "monitoring", faults={}
    )
    with Feeder(stack, feed, 150) as feeder:
        for reader in readers:
            reader.stop(signal.SIGKILL)
            reader.start()
        faults.at_step(stack, ingest, "facts published", "kill")
        faults.at_step(stack, first, "committed", "kill")
        faults.at_step(stack, second, "risks stored", "freeze")  # holding its locks
        faults.freeze(stack, ingest)
        faults.join_and_leave(stack, first)
        for server in (stack.stack.kafka, stack.stack.postgres, stack.stack.redis):
            faults.restart(stack, server)
        assert feeder.is_running()
    stack.drain()
    verdict = verify(stack, reference(False))
    assert verdict.faults == {}
    assert stack.progress()[0].version > 2
    assert {row["status"] for row in readers[0].http.get("/worklist?limit=5").json()["patients"]} == {"ok"}


def test_only_the_offset_check_stops_a_worker_that_wakes_after_losing_its_partitions(cluster, feed, reference):
    stack = cluster(frozen=1)
    stack.up("ingest", "updater")
    with Feeder(stack, feed, 300):
        zombie = stack.start("updater", {"steps": [["facts read", "freeze"]]})
        wait_for(lambda: '"fault"' in zombie.log())
        faults.outlast(stack, zombie)
        wait_for(lambda: zombie.metric("wardcast_batch_failures_total", cause="conflict"))
        assert all(row.message_count == row.next_offset for rows in stack.progress()[1].values() for row in rows)

        zombie.stop()
        zombie = stack.start("updater", {"steps": [["facts read", "freeze"]], "unchecked": True})
        wait_for(lambda: '"fault"' in zombie.log())
        faults.outlast(stack, zombie)
    stack.drain()
    assert verify(stack, reference(True)).doubled["facts messages"] > 0
