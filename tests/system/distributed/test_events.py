"""What publishers send, over HTTP and straight to the topic."""

import gzip
import json
import os
import signal
import subprocess
import time

import pytest
import redis
from kafka import KafkaProducer

from tests.support import processes
from tests.support.distributed.cluster import Cluster
from tests.support.feeds import fhir
from tests.support.pipeline import source
from tests.support.processes import wait_for
from wardcast.records.times import wall_clock_time


@pytest.fixture(scope="module")
def ward(stack, tmp_path_factory):
    with Cluster(stack, tmp_path_factory.mktemp("ward"), frozen=1) as running:
        running.ingest, _, _, running.serving = running.up("ingest", "updater", "updater", "serving")
        running.topic = f"{running.settings.topics}.events"
        yield running


def values(stack, who):
    stack.drain()
    response = stack.running("serving")[0].http.get(f"/patients/{who}/facts")
    return {name: fact["value"] for name, fact in response.json().items()} if response.is_success else None


def test_the_receiver_takes_corrections_and_deletions_that_cross_partitions(ward):
    http = ward.ingest.http
    lactate = fhir.measured("lactate", 4, 1, "a")
    path = f"/fhir/Observation/{lactate['id']}"
    assert http.post("/fhir/Observation", json=lactate).status_code == 201
    assert values(ward, "a") == {"lactate": 4}
    for i, who in enumerate("bcdefg"):  # nothing but their arrival tells these versions apart
        moved = fhir.without(fhir.measured("lactate", 5 + i, 1, who), "id")
        assert http.put(path, json=moved).status_code == 200
    assert values(ward, "g") == {"lactate": 10}
    assert not any(ward.serving.http.get(f"/patients/{who}/facts").json().get("lactate") for who in "abcdef")
    assert http.delete(path).status_code == 200
    assert values(ward, "g") == {}
    assert ward.serving.http.get("/patients/%00/risk").status_code == 404


def test_a_bundle_far_above_kafkas_usual_limit_is_taken_whole(ward):
    note = [{"text": os.urandom(2**21).hex()}]
    events = [fhir.measured("lactate", 2, 1, "big", note=note), fhir.measured("wbc", 9, 1, "big")]
    assert ward.ingest.http.post("/fhir", json=fhir.bundle(events)).status_code == 200
    assert values(ward, "big") == {"lactate": 2, "wbc": 9}


def test_aborted_transactions_are_passed_over_and_an_open_one_holds_the_clock(ward):
    def event(variable, value):
        return json.dumps(fhir.measured(variable, value, 1, "t")).encode()

    options = {"bootstrap_servers": ward.settings.kafka, "compression_type": "gzip"}
    with KafkaProducer(**options, transactional_id="engine") as engine:
        engine.init_transactions()
        engine.begin_transaction()
        engine.send(ward.topic, event("lactate", 9), partition=0).get()
        engine.abort_transaction()
        assert values(ward, "t") is None
        engine.begin_transaction()
        sent = engine.send(ward.topic, gzip.compress(event("wbc", 7) + b"\n" + event("fio2", 0.4)), partition=0).get()
        wait_for(lambda: ward.serving.http.get("/worklist").json()["behind"])
        assert ward.progress()[0].applied_until <= sent.timestamp + 100
        engine.commit_transaction()
    assert values(ward, "t") == {"wbc": 7, "fio2": 0.4}


def test_answers_stay_right_when_redis_is_flushed_or_down(ward):
    def risk():
        return ward.serving.http.get("/patients/r/risk").json()["risks"][0]["probability"]

    def reads(source):
        return ward.serving.metric("wardcast_risk_reads_total", source=source)

    ward.publish(fhir.admitted(3, "r"))
    ward.drain()
    cached = reads("cache")
    stored = reads("store")
    well = risk()
    assert (reads("cache"), reads("store")) == (cached + 1, stored)  # the updater wrote it through
    asked = {"targets": ["circulation"], "evidence": {"lactate_now": ">4"}}
    answer = ward.serving.http.post("/query", json=asked).json()
    with redis.Redis.from_url(ward.stack.redis.url) as client:
        [key] = client.keys("wardcast:*:query:1:*")
        client.set(key, json.dumps(answer | {"network": "from the cache"}))
        assert ward.serving.http.post("/query", json=asked).json()["network"] == "from the cache"
        client.flushall()
    assert (risk(), reads("store")) == (well, stored + 1)

    ward.stack.redis.stop(crash=True)
    try:
        ward.publish([fhir.measured(name, value, 2.6, "r") for name, value in fhir.ILL.items()])
        ward.drain()
        ill = risk()
        assert ward.serving.http.post("/query", json=asked).json() == answer
    finally:
        ward.stack.redis.start()
    assert risk() == ill > well


def test_the_receiver_acknowledges_nothing_while_kafka_is_down(ward):
    event = fhir.measured("lactate", 3, 1, "k")
    ward.stack.kafka.stop(crash=True)
    try:
        assert ward.ingest.http.post("/fhir", json=event).status_code == 503
        wait_for(lambda: not ward.ingest.is_ready())
        wait_for(lambda: "Kafka cannot be read" in ward.ingest.log())
        time.sleep(3)
    finally:
        ward.stack.kafka.start()
    wait_for(lambda: ward.ingest.http.post("/fhir", json=event).status_code == 201)
    assert values(ward, "k") == {"lactate": 3}
    entries = [json.loads(line) for line in ward.ingest.log().splitlines()]
    assert len(entries) < 40 and "Batches are committing again." in [entry["message"] for entry in entries]


def test_a_store_that_hangs_gets_503_and_not_a_hung_request(ward):
    server = ward.stack.postgres.pid()
    processes_of_server = [server, *map(int, subprocess.check_output(["pgrep", "-P", str(server)]).split())]
    try:
        for pid in processes_of_server:
            os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: not ward.serving.is_ready())
        assert ward.serving.http.get("/patients/k/risk", timeout=5).status_code == 503
    finally:
        for pid in processes_of_server:
            os.kill(pid, signal.SIGCONT)
    wait_for(ward.serving.is_ready)


def test_dead_letters_keep_their_bytes_and_place_and_are_read_again_after_a_fix(cluster, tmp_path):
    text = source("triage").text
    (model := tmp_path / "model.yaml").write_text(text)
    stack = cluster(model=model, partitions=6)
    # Before any service has run, the broker makes the topic, and keeps the publisher's own timestamps.
    with KafkaProducer(bootstrap_servers=stack.settings.kafka) as early:
        for value, ahead in ((100, 600_000), (55, -600_000)):
            body = json.dumps(fhir.measured("heart_rate", value, 1, "early", id="early")).encode()
            early.send(f"{stack.settings.topics}.events", body, b"key", timestamp_ms=wall_clock_time() + ahead).get()
    ingest, *_ = stack.up("ingest", "updater", "serving")
    assert values(stack, "early") == {"heart_rate": 55}
    odd = fhir.measured("lactate", 450, 1, unit="mg/L", subject={"reference": "urn:uuid:7"})
    pulse = fhir.measured("heart_rate", 70, 1)
    entries = [{"fullUrl": "urn:uuid:7", "resource": fhir.patient()}, {"resource": odd}, {"resource": pulse}]
    body = json.dumps({"resourceType": "Bundle", "type": "batch", "entry": entries}, indent=1).encode()
    stack.publish([body, b"\xff\x00junk", fhir.measured("heart_rate", 95, 1, id=pulse["id"])])
    assert values(stack, "p") == {"heart_rate": 95}

    bundle, junk = sorted(stack.run("dead-letters", "list")["dead_letters"], key=lambda letter: letter["source"])
    assert bundle["source"].startswith(f"{stack.settings.topics}.events partition ")
    assert [(refusal["where"][-7:], "mg/L" in refusal["reason"]) for refusal in bundle["refused"]] == [
        ("entry 2", True)
    ]
    assert processes.run("dead-letters", "show", bundle["id"], **stack.env).stdout.encode() == body

    model.write_text(text.replace("unit: mmol/L,", "unit: mmol/L, units: {mg/L: 0.01},"))
    ingest.stop()
    stack.up("ingest")
    assert stack.run("dead-letters", "resend", "--all") == {"read": 1, "refused": 1, "waiting": 0}
    assert values(stack, "p") == {"lactate": 4.5, "heart_rate": 95}  # the later correction is still current
    assert stack.run("dead-letters", "discard", junk["id"]) == {"discarded": 1}
    assert stack.run("dead-letters", "list")["total"] == 0
    assert "not simulated" in processes.run("simulate", ok=False, **stack.env).stderr
