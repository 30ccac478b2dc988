"""The fast path for polling a risk answers and audits as the route does, and its cache stays current."""

import asyncio

from prometheus_client import REGISTRY

from tests.support.feeds.fhir import admitted, bundle, patient
from tests.support.processes import run, wait_for
from wardcast.serving.risks.repository import RENEWAL_SHARDS
from wardcast.serving.risks.risk_service import RiskService
from wardcast.store.caching.cache import RISK_TTL_SECONDS, LocalCache, NoCache
from wardcast.updater.privacy.erasure import erase_patient


def from_store():
    return REGISTRY.get_sample_value("wardcast_risk_reads_total", {"source": "store"})


def test_a_poll_is_answered_and_recorded_as_by_the_route(server, tmp_path):
    store = tmp_path / "s.db"
    ward = server("serve", "--model", "icu-sepsis", "--store", store, "--clock", "events")
    old = patient("old") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]}
    ward.http.post("/fhir", json=bundle([*admitted(3), *admitted(3, "q"), old])).raise_for_status()

    def answer(path):
        response = ward.http.get(path)
        return response.status_code, response.content, {**response.headers, "date": ""}

    by_route = answer("/patients/old/risk")
    assert by_route[0] == 200 and by_route[2]["cache-control"] == "no-store"
    assert answer("/patients/p/risk") == answer("/patients/p/risk?model=icu-sepsis") == by_route
    assert [answer(f"/patients/p/risk?model={name}")[0] for name in ("other", "icu-sepsis@candidate")] == [404, 404]
    assert ward.http.post("/patients/p/risk").status_code == 405
    assert ward.http.get("/patients/q/risk").json()["patient"] == "q"
    assert "GET /patients/{patient}/risk" in wait_for(lambda: run("audit", "--store", store, "--patient", "q").stdout)
    assert 'count{code="200",route="/patients/{patient}/risk"} 4.0' in ward.http.get("/metrics").text


def test_a_polled_risk_stays_cached_until_another_process_changes_it(pipeline):
    ward = pipeline()
    now = [0.0]
    ward.send([*admitted(3), *admitted(3, "q"), *admitted(3, "r")])
    repository = RiskService(
        ward.store, ward.stored, LocalCache(lambda: now[0]), lambda: 0, lambda: False, lambda: None
    ).repository

    def polled():
        return [asyncio.run(repository.poll(name)) for name in "pqr"]

    first = polled()
    ward.send(admitted(4, "q"), now=2.9)
    erase_patient(ward.store, NoCache(), "r", "a test")
    before = from_store()
    now[0] = RISK_TTL_SECONDS - 1
    for _ in range(RENEWAL_SHARDS):
        repository.renew_cached_risks()
    now[0] = RISK_TTL_SECONDS + 1
    assert polled()[1:] == [ward.risk_service.find_risk("q"), None] != first[1:]
    assert from_store() - before == 2
