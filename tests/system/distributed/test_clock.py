"""Across processes, the clock waits for every event that Kafka has received."""

import json
import signal

import pytest

from tests.support.distributed.verifier import StoreSnapshot
from tests.support.feeds import fhir
from tests.support.feeds.worlds import known
from tests.support.processes import wait_for
from tests.support.stored_slices import load_slices
from wardcast.records.times import HOUR, wall_clock_time
from wardcast.service.kafka.publisher import OutgoingMessage


def test_a_days_backlog_with_an_outcome_in_it_is_never_read_as_no_outcome(cluster):
    stack = cluster(clock="wall")
    ward = [*fhir.admitted(40, "well"), *fhir.admitted(14, "ill", fhir.ILL), fhir.sepsis(14, 15, "ill")]

    def start(shift, *names):
        started = [stack.start(name, {"shift": shift}) for name in names]
        wait_for(lambda: all(service.is_ready() for service in started))
        return started

    def publish(since, until):
        """Each event is received when it became known, by the clock that `faulty_command.py` gives the broker."""

        def message(body, partition, hours):
            return OutgoingMessage(body, None, partition, [("received", b"%d" % fhir.at(hours))])

        for event in sorted(ward, key=known):
            if since <= (hours := _hours(event)) < until:
                if partition := 3 * (event["resourceType"] == "Condition"):  # behind more than a batch can take
                    stack.publisher.send_all([message(b'{"resourceType": "Basic"}', partition, since)] * 3000)
                stack.publisher.send(message(json.dumps(event).encode(), partition, hours))
        stack.publisher.send_all([])

    shift = fhir.at(12.2) - wall_clock_time()
    first = start(shift, "ingest", "updater")
    publish(0, 12)
    stack.drain(since=wall_clock_time() + shift)
    assert [service.stop(signal.SIGKILL) for service in first] == [-9, -9]
    publish(12, 40)

    # A day later, the updaters are back before ingest.
    shift = fhir.at(40) - wall_clock_time()
    serving, *_ = start(shift, "serving", "updater", "updater")
    answer = serving.http.get("/patients/ill/risk").json()
    assert (answer["status"], answer["risks"][0]["probability"]) == ("stale", None)
    assert serving.http.get("/worklist").json()["behind"]
    assert stack.progress()[0].clock < fhir.at(12.3)

    start(shift, "ingest")
    stack.drain(since=wall_clock_time() + shift)
    contents = StoreSnapshot(stack.store)
    labels = {
        ((time - fhir.ORIGIN) // HOUR, label): weight
        for (who, time, interval, _, label), weight in contents.counted["labels"].items()
        if (who, interval) == ("ill", 0)
    }
    assert labels == {(hour, int(hour >= 8)): 1 for hour in range(1, 14)}  # so none was released and taken back
    with stack.store.read() as connection:
        recorded = [stored_slice.time for _, stored_slice in load_slices(connection, 1) if stored_slice.prediction_log]
    assert not [time for time in recorded if time < fhir.at(40)]  # nothing was served meanwhile
    wait_for(lambda: serving.http.get("/patients/ill/risk").json()["status"] == "not_at_risk")
    assert stack.run("lessons", "status")["holds"] == []


def _hours(event):
    stamps = {fhir.stamp(half / 2): half / 2 for half in range(100)}
    return stamps.get(known(event), 0)


@pytest.mark.parametrize("dead", ["ingest", "updater"])
def test_while_a_worker_is_dead_risks_are_stale_and_the_clock_waits(cluster, dead):
    stack = cluster()
    names = ("ingest", "updater", "serving")
    services = dict(zip(names, stack.up(*names), strict=True))

    def risk():
        return services["serving"].http.get("/patients/p/risk").json()

    stack.publish(fhir.admitted(3))
    stack.drain()
    before = risk()
    assert before["status"] == "ok"
    services[dead].stop(signal.SIGKILL)
    stack.publish(fhir.vitals(2, values=fhir.ILL, start=3))
    wait_for(lambda: risk()["status"] == "stale")
    assert (risk()["risks"][0]["probability"], stack.progress()[0].clock) == (None, fhir.at(2.5))
    assert services["serving"].is_ready()
    [problem] = [check for check in stack.run("doctor", ok=False)["checks"] if check["verdict"] == "problem"]
    assert f"wardcast run {dead}" in problem["detail"]

    services[dead].start()
    stack.drain()
    assert risk()["risks"][0]["probability"] > before["risks"][0]["probability"]
