"""What FHIR clients and subscriptions expect of the routes that take events."""

import json
from http.client import HTTPConnection

import pytest

from tests.support.feeds.fhir import bundle, measured, patient
from tests.support.processes import Server
from wardcast.ingest.event_splitting import MAX_EVENT_BYTES


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    store = tmp_path_factory.mktemp("routes") / "s.db"
    with Server("serve", "--model", "icu-sepsis", "--clock", "events", "--store", store) as server:
        yield server.http


@pytest.mark.parametrize("path", ["/fhir", "/fhir/Observation"])
def test_medplums_notice_of_a_deletion_takes_the_result_back(http, path):
    lactate = measured("lactate", 7.7, 1, "medplum")
    http.post("/fhir", json=bundle([measured("heart_rate", 80, 1, "medplum"), lactate])).raise_for_status()
    notice = http.post(path, json={}, headers={"X-Medplum-Deleted-Resource": f"Observation/{lactate['id']}"})
    assert notice.status_code == 200
    assert set(http.get("/patients/medplum/facts").json()) == {"heart_rate"}


def test_a_notice_that_names_no_resource_is_refused(http):
    assert http.post("/fhir", json={}, headers={"X-Medplum-Deleted-Resource": "k20"}).status_code == 400


def test_only_batches_are_advertised(http):
    [rest] = http.get("/fhir/metadata").json()["rest"]
    assert [interaction["code"] for interaction in rest["interaction"]] == ["batch"]


def test_a_created_entry_says_where_it_is(http):
    refused = measured("lactate", 2, 1, unit="g")
    entries = http.post("/fhir", json=bundle([patient("new"), refused], "batch")).json()["entry"]
    assert [(entry["response"]["status"][:3], entry["response"].get("location")) for entry in entries] == [
        ("201", "Patient/new"),
        ("422", None),
    ]
    assert "was taken" not in entries[1]["response"]["outcome"]["issue"][0]["diagnostics"]
    assert http.post("/fhir", json=bundle([refused, refused], "batch")).status_code == 422


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_client_that_sends_all_of_a_large_body_before_it_listens_gets_413(http, is_chunked):
    megabyte = b" " * 2**20
    count = MAX_EVENT_BYTES // len(megabyte) + 16
    headers = {"Connection": "close"} | ({} if is_chunked else {"Content-Length": str(count * len(megabyte))})
    connection = HTTPConnection(http.base_url.host, http.base_url.port)
    connection.request("POST", "/fhir", iter([megabyte] * count), headers)
    response = connection.getresponse()
    assert response.status == 413
    assert "64 MiB" in json.load(response)["issue"][0]["diagnostics"]
    connection.close()
