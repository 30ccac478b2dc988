"""The HTTP API of a running server: risks, worklists, trajectories, and the routes that take events."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.operationoutcome import OperationOutcome

from tests.support.feeds import fhir
from tests.support.feeds.fhir import ILL, admitted, bundle, measured, patient, stamp, stay, without
from tests.support.pipeline import source
from tests.support.processes import Server, run, run_json
from wardcast.records.times import HOUR, wall_clock_time


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    store = tmp_path_factory.mktemp("ward") / "s.db"
    with Server("serve", "--model", "icu-sepsis", "--store", store, "--clock", "events", "--frozen") as started:
        events = [*admitted(8, "well"), *admitted(8, "ill", ILL), *admitted(1, "quiet"), *admitted(2, "left")]
        started.http.post("/fhir", json=bundle([*events, stay("left", end=2)])).raise_for_status()
        started.store = store
        yield started


def test_a_risk_has_the_documented_shape(ward):
    answer = ward.http.get("/patients/ill/risk").json()
    risks = answer.pop("risks")
    assert answer == {
        "patient": "ill",
        "model": "icu-sepsis",
        "model_version": 1,
        "as_of": stamp(7.5),
        "status": "ok",
        "reason": None,
        "unknown_inputs": [],
        "caution": None,
    }
    assert [(r["outcome"], r["horizon"]) for r in risks] == [("sepsis", "6h"), ("sepsis", "12h")]
    assert 0 < risks[0]["probability"] < risks[1]["probability"] < 1


@pytest.mark.parametrize(
    "path",
    ["/patients/nobody/risk", "/patients/nobody/facts", "/patients/nobody/trajectory", "/patients/ill/risk?model=x"],
)
def test_an_unknown_patient_or_model_is_not_found(ward, path):
    assert ward.http.get(path).status_code == 404


def test_the_worklist_ranks_patients_in_care_and_puts_those_with_no_number_last(ward):
    listed = ward.http.get("/worklist?horizon=12h&model=icu-sepsis").json()["patients"]
    assert [(row["patient"], row["status"]) for row in listed] == [("ill", "ok"), ("well", "ok"), ("quiet", "stale")]
    assert len(ward.http.get("/worklist?limit=1").json()["patients"]) == 1
    assert [ward.http.get(f"/worklist?{query}").status_code for query in ("horizon=7h", "limit=0")] == [400, 400]


def test_the_trajectory_names_organ_states_and_forecasts_them(ward):
    ill, well, quiet = (ward.http.get(f"/patients/{who}/trajectory").json() for who in ("ill", "well", "quiet"))
    assert [point["slice"] for point in ill["slices"]] == list(range(8))
    assert [point["risks"][0]["probability"] is None for point in ill["slices"]] == [True] + [False] * 7
    assert ill["states"]["circulation"]["failing"] > 0.9 > 0.1 > well["states"]["circulation"]["failing"]
    failing = [step["states"]["circulation"]["failing"] for step in ill["forecast"]]
    assert (len(failing), ill["forecast"][-1]["time"]) == (12, stamp(19.5))
    assert failing == sorted(failing, reverse=True)
    assert (quiet["states"], quiet["forecast"]) == (None, [])


def test_a_risk_assessment_gives_percentages_with_their_periods(ward):
    response = ward.http.get("/fhir/RiskAssessment?patient=Patient/ill")
    Bundle.model_validate_json(response.content)
    assert response.headers["content-type"].startswith("application/fhir+json")
    prediction = response.json()["entry"][0]["resource"]["prediction"][0]
    risk = ward.http.get("/patients/ill/risk").json()["risks"][0]["probability"]
    assert prediction["probabilityDecimal"] == pytest.approx(100 * risk)
    assert prediction["whenPeriod"] == {"start": stamp(7.5), "end": stamp(13.5)}
    stale = ward.http.get("/fhir/RiskAssessment?patient=quiet").json()["entry"][0]["resource"]
    assert "prediction" not in stale
    assert stale["note"][0]["text"].startswith("stale")
    assert ward.http.get("/fhir/RiskAssessment?patient=nobody").json()["total"] == 0


def test_post_put_and_delete_are_applied_before_they_are_answered(ward):
    def facts():
        return ward.http.get("/patients/x/facts").json()

    assert ward.http.post("/fhir/Observation", json=measured("lactate", 2, 3, "x", id="l")).status_code == 201
    assert facts() == {"lactate": {"value": 2, "unit": "mmol/L", "effective": stamp(3)}}
    corrected = fhir.without(measured("lactate", 5, 3, "x", status="corrected"), "id")
    assert ward.http.put("/fhir/Observation/l", json=corrected).status_code == 200
    assert facts()["lactate"]["value"] == 5
    assert ward.http.put("/fhir/Observation/other", json=corrected | {"id": "l"}).status_code == 422
    assert ward.http.delete("/fhir/Observation/l").status_code == 200
    assert ward.http.put("/fhir/Observation/l", json=corrected).json()["issue"][0]["severity"] == "warning"
    assert facts() == {}


def test_a_refused_event_is_answered_kept_and_left_out_of_the_log(ward):
    bad = measured("lactate", 2, 3, "secret-id", unit="mg/L")
    response = ward.http.post("/fhir", json=bad)
    assert response.status_code == 422
    assert "mg/L" in OperationOutcome.model_validate_json(response.content).issue[0].diagnostics
    response = ward.http.post("/fhir", json=bundle([bad, patient("secret-id")], "transaction"))
    answer = Bundle.model_validate_json(response.content)
    assert (answer.type, [entry.response.status[:3] for entry in answer.entry]) == (
        "transaction-response",
        ["422", "201"],
    )
    assert [ward.http.post("/fhir", content=body).status_code for body in (b"", b"<Patient/>", b"\x1f\x8bx")] == [
        400
    ] * 3
    letters = run_json("dead-letters", "list", "--store", ward.store)["dead_letters"]
    assert [json.loads(letter["event"]) for letter in letters if "secret-id" in letter["event"]] == [
        bundle([bad, patient("secret-id")], "transaction"),
        bad,
    ]
    assert "secret-id" not in ward.log()


def test_gzipped_ndjson_is_taken_and_a_bomb_is_refused(ward):
    lines = "\n".join(json.dumps(measured(name, 90, 1, "y")) for name in ("heart_rate", "mean_bp"))
    ward.http.post(
        "/fhir", content=gzip.compress(lines.encode()), headers={"Content-Encoding": "gzip"}
    ).raise_for_status()
    assert set(ward.http.get("/patients/y/facts").json()) == {"heart_rate", "mean_bp"}
    assert ward.http.post("/fhir", content=gzip.compress(b" " * (65 * 2**20), 1)).status_code == 413


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Host": "elsewhere.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
    ],
)
def test_without_tokens_a_web_page_cannot_call_in(ward, headers):
    assert ward.http.get("/worklist", headers=headers).status_code == 403


def test_a_second_writer_and_an_open_address_without_tokens_are_refused(ward):
    serve = ("serve", "--model", "icu-sepsis", "--store", ward.store, "--port", 0)
    assert "Another Wardcast" in run(*serve, ok=False).stderr
    assert "WARDCAST_TOKENS" in run(*serve, "--host", "0.0.0.0", ok=False).stderr


def test_the_wall_clock_serves_the_present_and_refuses_the_future(server, tmp_path):
    http = server("serve", "--model", "icu-sepsis", "--store", tmp_path / "s.db").http
    now = (wall_clock_time() - fhir.ORIGIN) / HOUR
    http.post("/fhir", json=bundle([*admitted(6, start=now - 6), *admitted(6, "old", start=now - 20)]))
    assert [http.get(f"/patients/{who}/risk").json()["status"] for who in ("p", "old")] == ["ok", "stale"]
    assert http.post("/fhir", json=measured("lactate", 2, now + 1)).status_code == 422
    assert http.post("/lessons/release").status_code == 409


def test_a_kill_loses_no_acknowledged_event_and_resending_counts_none_twice(server, tmp_path, pipeline):
    command = ("serve", "--model", "icu-sepsis", "--store", tmp_path / "s.db", "--clock", "events", "--frozen")
    stays = {f"k{i}": [*admitted(3, f"k{i}", start=i), stay(f"k{i}", i, i + 3.2)] for i in range(120)}
    first = server(*command)
    acknowledged = []

    def send(who):
        try:
            first.http.post("/fhir", json=bundle(stays[who])).raise_for_status()
        except httpx.TransportError:
            return
        acknowledged.append(who)
        if len(acknowledged) >= 60:
            first.process.kill()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, stays))
    first.process.wait()
    assert len(acknowledged) < len(stays)

    second = server(*command)
    for who in acknowledged:
        assert set(second.http.get(f"/patients/{who}/facts").json()) == set(fhir.WELL)
    everything = [event for events in stays.values() for event in events]
    second.http.post("/fhir", json=bundle(everything)).raise_for_status()
    second.process.terminate()
    assert second.process.wait() == 0

    whole = pipeline(frozen=True)
    whole.send(everything)
    with type(whole)(tmp_path / "s.db", frozen=True) as resumed:
        assert (resumed.findings(), resumed.lessons()) == (whole.findings(), whole.lessons())


def test_the_wall_clock_refuses_a_store_whose_clock_is_in_the_future(pipeline):
    with pipeline() as replayed:
        replayed.tick(24 * 365 * 150)
    assert (
        "in the future" in run("serve", "--model", "icu-sepsis", "--store", replayed.path, "--port", 0, ok=False).stderr
    )


def test_a_dead_letter_is_read_again_by_the_running_service_after_a_fix(server, tmp_path):
    text = source("triage").text
    model = tmp_path / "model.yaml"
    store = tmp_path / "s.db"
    serve = ("serve", "--model", model, "--store", store, "--clock", "events")
    model.write_text(text)
    with server(*serve) as first:
        odd = without(measured("lactate", 450, 1, unit="mg/L"), "id")
        assert first.http.put("/fhir/Observation/l1", json=odd).status_code == 422
        assert 'wardcast_dead_letters{model="triage"} 1' in first.http.get("/metrics").text
    model.write_text(text.replace("unit: mmol/L,", "unit: mmol/L, units: {mg/L: 0.01},"))
    http = server(*serve).http
    assert run_json("dead-letters", "resend", "--all", "--store", store) == {"read": 1, "refused": 0, "waiting": 0}
    assert http.get("/patients/p/facts").json()["lactate"]["value"] == 4.5
    http.delete("/fhir/Observation/l1")  # it kept the id that it was sent to
    assert http.get("/patients/p/facts").json() == {}
    assert [
        http.post("/query", json=body).status_code for body in ({"targets": ["pulse"]}, {"targets": ["x"]}, [])
    ] == [200, 400, 400]
