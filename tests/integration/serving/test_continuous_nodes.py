"""A model with continuous nodes is served, questioned and taught by its patients' real values."""

from random import Random

import numpy as np
import pytest
from litestar.testing import TestClient

from tests.support.feeds import fhir
from tests.support.pipeline import Pipeline, source
from wardcast import api, shipped
from wardcast.app.wiring.embedded import start_embedded
from wardcast.log_odds import logit
from wardcast.reasoning.explanation import explain
from wardcast.reasoning.learned_effects import describe_effects
from wardcast.reasoning.query import NetworkQuery
from wardcast.reasoning.subject import Subject
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.store.caching.cache import LocalCache
from wardcast.updater.privacy.erasure import erase_patient

pytestmark = pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Serve a patient whose pulse rose from 105 to 128, and whose lactate is 3.1."""
    settings = Settings(url="http://127.0.0.1")
    store = str(tmp_path_factory.mktemp("uncut") / "store.db")
    with (
        start_embedded([source("uncut")], store, Authenticator(settings), settings, use_wall_clock=False) as run,
        TestClient(run.app, base_url=settings.url) as client,
    ):
        earlier = [fhir.measured("heart_rate", 105, 0.5), fhir.measured("lactate", 3.1, 0.6)]
        for resources in ([fhir.patient(), fhir.stay(), *earlier], [fhir.measured("heart_rate", 128, 3.5)]):
            client.post("/fhir", json=fhir.bundle(resources)).raise_for_status()
        yield client


def get_risk(client):
    return client.get("/patients/p/risk").json()["risks"][0]["probability"]


def query(client, **question):
    return client.post("/query", json=question).json()


def test_an_explanation_gives_the_values_and_a_change_within_one_state(client):
    answer = client.get("/patients/p/explanation").json()
    explanation = answer["explanation"]
    texts = {contribution["name"]: contribution["text"] for contribution in explanation["contributions"]}
    assert texts["heart_rate"] == "Heart rate 128 /min (normal 60 to 100)"
    assert texts["lactate"] == "Lactate 3.1 mmol/L (normal 0.5 to 2)"
    total = sum(contribution["log_odds"] for contribution in explanation["contributions"])
    assert total == pytest.approx(np.diff(logit(np.array([explanation["baseline"], get_risk(client)]))).item())

    [change] = answer["since"]["changes"]
    assert (change["text"], change["log_odds"] > 0) == ("Heart rate 128 /min (was 105 /min)", True)


def test_a_supposed_value_moves_the_risk_though_its_state_stays(client):
    def suppose(**findings):
        return client.post("/patients/p/what-if", json={"findings": findings})

    worse = suppose(lactate=3.6).json()["what_if"]
    assert worse["changed"] == {"lactate": "3.6"}
    assert worse["probability"] > worse["before"] == pytest.approx(get_risk(client))
    assert suppose(pulse=90).json()["what_if"]["probability"] < get_risk(client)
    assert "Give it a number from 0 to 300" in suppose(pulse=900).text
    assert "Give it a number" in suppose(pulse="any").text


def test_a_query_takes_values_and_gives_percentiles(client):
    assert query(client, targets=["sepsis"], patient="p")["posteriors"]["sepsis"]["yes"] == pytest.approx(
        get_risk(client)
    )
    by_values = query(client, targets=["sepsis"], patient="p", evidence={"pulse": 128, "lactate": "3.1"})
    assert by_values["posteriors"]["sepsis"]["yes"] == pytest.approx(get_risk(client))

    given_sepsis = query(client, targets=["pulse", "lactate"], evidence={"sepsis": "yes"})
    assert list(given_sepsis["posteriors"]) == ["lactate"]
    assert given_sepsis["posteriors"]["lactate"]["raised"] == pytest.approx(0.82, abs=0.02)  # a log-normal's
    expected = {"5%": 110 - 1.645 * 18, "50%": 110, "95%": 110 + 1.645 * 18}
    assert given_sepsis["quantiles"]["pulse"] == pytest.approx(expected, abs=0.01)
    assert "cannot be ranked" in client.post("/query", json={"targets": ["sepsis"], "rank": "joint"}).text


def test_the_model_page_gets_each_values_unit_and_curve(client):
    [network, _] = client.get("/model/networks").json()
    assert (network["nodes"]["lactate"]["continuous"], network["nodes"]["lactate"]["unit"]) == ("log", "mmol/L")
    assert "Heart rate: against 80 /min, the odds are" in client.get("/model/effects").text


def simulate_stays(random):
    """Return the resources of stays in which those who go on to sepsis have higher pulses and lactates."""
    resources = []
    for number in range(24):
        who = f"p{number}"
        is_septic = number % 3 == 0
        resources += [fhir.patient(who, f"{random.randrange(1940, 1990)}-01-01"), fhir.stay(who, number, number + 8)]
        for hour in range(number, number + 6):
            resources.append(fhir.measured("heart_rate", round(random.gauss(80 + 30 * is_septic, 12)), hour + 0.5, who))
        lactate = round(random.lognormvariate(is_septic, 0.4), 1) if number else 0
        resources.append(fhir.measured("lactate", lactate, number + 1.2, who))
        if is_septic:
            resources.append(fhir.sepsis(number + 6.5, who=who))
    return [*resources, fhir.measured("heart_rate", 70, 50, "outpatient")]  # by when every label is due


@pytest.mark.filterwarnings("ignore::wardcast.api.WardcastWarning")
def test_a_shuffled_stream_with_a_corrected_value_learns_what_a_fit_does(tmp_path):
    random = Random(0)
    resources = simulate_stays(random)
    api.fit(source("uncut").name, fhir.write(tmp_path / "events.ndjson", resources)).save(tmp_path / "fit")
    fitted = shipped.load_model_source(str(tmp_path / "fit")).first_version()

    right = next(resource for resource in resources if resource["resourceType"] == "Observation")
    wrong = right | {"valueQuantity": right["valueQuantity"] | {"value": 299}}
    shuffled = random.sample([wrong if resource is right else resource for resource in resources], len(resources))
    with Pipeline(tmp_path / "store.db", "uncut") as run:
        for start in range(0, len(shuffled), 50):
            run.send(shuffled[start : start + 50])
        run.tick(60)
        run.learn_all()
        run.restart()
        run.send([right | {"status": "corrected", "meta": {"versionId": "2"}}], 70)
        run.learn_all()
        streamed = run.updater.version

    assert_same_statistics(streamed, fitted)


def assert_same_statistics(version, expected_version):
    for predictor, expected_predictor in zip(version.predictors, expected_version.predictors, strict=True):
        for got, wanted in zip(predictor.inputs.total, expected_predictor.inputs.total, strict=True):
            assert wanted.weights.all()
            for key in ("weights", "means", "scatters"):
                assert getattr(got, key) == pytest.approx(getattr(wanted, key), rel=1e-9)


def find_subject(resource):
    return resource.get("subject", {}).get("reference", "").removeprefix("Patient/")


def test_an_erased_patient_leaves_the_statistics_of_a_store_that_never_saw_them(tmp_path):
    resources = simulate_stays(Random(0))
    others = [resource for resource in resources if "p3" not in (resource["id"], find_subject(resource))]
    with Pipeline(tmp_path / "all.db", "uncut") as erased, Pipeline(tmp_path / "others.db", "uncut") as unseen:
        for run, feed in ((erased, resources), (unseen, others)):
            run.send(feed, 60)
            run.learn_all()
        erase_patient(erased.store, LocalCache(), "p3", "a test")
        erased.restart("uncut")
        assert_same_statistics(erased.updater.version, unseen.updater.version)


def test_beside_a_hidden_parent_an_ordered_value_is_compared_with_a_normal_one(tmp_path):
    model_file = tmp_path / "model.yaml"
    model_file.write_text(
        source("uncut").text.partition("nodes:\n")[0].replace("normal: [0.5, 2]", "normal: [0.5, 2], worse: high")
        + """nodes:
  pulse: {last: heart_rate, cuts: [100], missing: unknown}
  lactate: {last: lactate, continuous: log, floor: 0.2}
hidden: {frailty: {states: [fit, frail], start: [1, 1], constant: true}}
outcomes: {sepsis: {variable: sepsis_diagnosis, horizons: 2h, label_lag: 0h, readout: hazard, fall_back: false}}
arcs: [{from: frailty, to: [pulse, sepsis]}, {from: lactate, to: sepsis}]
priors: {pulse: {rows: {fit: [9, 1], frail: [1, 1]}}}
"""
    )
    with pytest.warns(api.WardcastWarning):
        fitted = api.fit(model_file, fhir.write(tmp_path / "events.ndjson", simulate_stays(Random(0))))
    fitted.save(tmp_path / "fit")
    version = shipped.load_model_source(str(tmp_path / "fit")).first_version()
    [contribution] = explain(Subject.of(version, {"lactate": "6"})).contributions
    assert contribution.log_odds > 0.1
    query = NetworkQuery(version, ["sepsis", "lactate"], {})
    assert 0.5 < query.quantiles()["lactate"]["50%"] < 3
    assert describe_effects(version)["sepsis:1h"]["effects"]
