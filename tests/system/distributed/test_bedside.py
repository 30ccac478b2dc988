"""Four services with access control run two models, deliver alerts and erase a patient."""

import json
import signal
from contextlib import closing

import redis
from kafka import KafkaConsumer

from tests.support.feeds import fhir
from tests.support.feeds.fhir import bundle, measured, patient, stay
from tests.support.identity_provider import TOKENS, walk_routes
from tests.support.pipeline import MODELS
from tests.support.processes import wait_for
from tests.support.store_search import tables_naming
from wardcast.records.times import HOUR, wall_clock_time


def test_four_guarded_services_run_two_models_deliver_alerts_and_erase_a_patient(cluster):
    stack = cluster(
        model=f"{MODELS / 'pulse.yaml'},{MODELS / 'triage.yaml'}", tokens=TOKENS, clock="wall", retention="30d"
    )
    services = [stack.start(name) for name in ("ingest", "updater", "serving", "monitoring")]
    ingest, updater, serving, _ = services
    for service in services:
        wait_for(service.is_ready)
        assert "/metrics" in walk_routes(service.http)
    assert stack.run("doctor")["ok"]
    serving.http.post("/model/alerts", json={"on": True}).raise_for_status()

    def admitted(who):
        now = (wall_clock_time() - fhir.ORIGIN) / HOUR
        return bundle([patient(who), stay(who, now), measured("heart_rate", 130, now, who, id=f"{who}-pulse")])

    def status(who, model="pulse"):
        return serving.http.get(f"/patients/{who}/risk?model={model}").json().get("status")

    for who in ("secret-erased", "secret-kept"):
        ingest.http.post("/fhir", json=admitted(who)).raise_for_status()
        wait_for(lambda who=who: status(who) == status(who, "triage") == "ok")
    topic = f"{stack.settings.topics}.alerts"
    address = stack.settings.kafka
    with closing(
        KafkaConsumer(topic, bootstrap_servers=address, auto_offset_reset="earliest", consumer_timeout_ms=60_000)
    ) as consumer:
        delivered = [json.loads(next(consumer).value) for _ in range(2)]
    assert (
        sorted(delivered, key=lambda change: change["number"]) == serving.http.get("/alerts/changes").json()["changes"]
    )

    status("secret-erased")
    assert stack.run("erase", "secret-erased")["names"] == 1
    with redis.Redis.from_url(stack.env["WARDCAST_REDIS"]) as cache:
        assert not cache.keys("*secret-erased*")
    for who in ("secret-erased", "secret-later"):
        ingest.http.post("/fhir", json=admitted(who)).raise_for_status()
    wait_for(lambda: status("secret-later") == status("secret-later", "triage") == "ok")
    stack.drain()
    assert tables_naming(stack.store, "secret-erased") == {"audit"}
    assert not any("secret" in process.log() + process.http.get("/metrics").text for process in services)

    updater.stop(signal.SIGKILL)
    wait_for(
        lambda: (
            [unit_alert["kind"] for unit_alert in serving.http.get("/worklist").json()["unit_alerts"]] == ["stale unit"]
        )
    )
