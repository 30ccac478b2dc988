"""`model init` drafts from simulated events a model that `fit` takes unedited, or says what the feed lacks."""

import random

import pytest

from tests.support.commands import invoke_json
from tests.support.feeds import fhir, formats
from wardcast.errors import WardcastError
from wardcast.shipped import load_model_source

LOCAL = "https://hospital.example/codes"
DELIRIUM = {"coding": [{"system": "http://hl7.org/fhir/sid/icd-10", "code": "F05.1", "display": "Delirium"}]}


def local_result(code, display, patient, hour, **value):
    observation = fhir.without(fhir.measured("heart_rate", 0, hour, patient), "valueQuantity")
    return observation | {"code": {"coding": [{"system": LOCAL, "code": code, "display": display}]}} | value


def simulate_stays(count=45):
    """Every third patient becomes delirious in their twelfth hour. Only a local score of agitation foretells it."""
    rng = random.Random(0)
    events = []
    for number in range(count):
        patient = f"p{number}"
        is_ill = number % 3 == 0
        start = 24 * number
        events += [fhir.patient(patient), fhir.stay(patient, start, start + 16)]
        for hour in range(start + 1, start + 16, 2):
            agitation = {"value": round(rng.gauss(6 if is_ill else 2, 0.7), 1), "unit": "pts"}
            events.append(fhir.measured("heart_rate", rng.randrange(60, 110), hour, patient))
            events.append(local_result("ag", "Agitation score", patient, hour, valueQuantity=agitation))
        screening = "positive" if is_ill else rng.choice(["negative", "not assessable"])
        events.append(local_result("cam", "CAM-ICU", patient, start + 12, valueString=screening))
        if is_ill:
            events.append(fhir.sepsis(start + 12, who=patient) | {"code": DELIRIUM})
            events.append(fhir.measured("lactate", 5, start + 13, patient))  # only ever after the onset
    return events


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    return fhir.write(tmp_path_factory.mktemp("feed") / "events.ndjson", simulate_stays())


def draft(feed, folder, *options):
    """Return the draft's path, its parsed content, and its notes as one text."""
    path = folder / "draft.yaml"
    notes = invoke_json("model", "init", feed, "-o", path, *options)["notes"]
    return path, load_model_source(str(path)).spec, " ".join(notes)


def test_a_draft_learns_a_coded_outcome_from_a_local_measurement(feed, tmp_path):
    path, spec, notes = draft(feed, tmp_path, "--outcome", "icd10|F05*", "--horizon", "12h")
    assert "each icu_stay: 45 have measurements, and 15 of those have the outcome" in notes
    assert set(spec.nodes) == {"band", "sex", "age", "heart_rate", "agitation_score"}
    assert (spec.variables["heart_rate"].range, spec.variables["heart_rate"].worse) == ((10, 350), None)
    agitation = spec.variables["agitation_score"]
    assert (agitation.codes[0].code, agitation.unit, 10 < agitation.range[1] < 30) == (f"{LOCAL}|ag", "pts", True)
    assert (spec.requires[0].any_of, spec.requires[0].within) == (["heart_rate", "agitation_score"], 4 * 3_600_000)
    [check] = invoke_json("fit", path, feed, "-o", tmp_path / "fitted")["cross_validation"].values()
    assert check["auroc"]["value"] > 0.9


@pytest.mark.parametrize(("outcome", "name"), [("delirium", "delirium"), ("CAM-ICU=positive", "cam_icu")])
def test_an_outcome_may_be_a_name_or_a_result_in_the_feed(feed, tmp_path, outcome, name):
    path, spec, notes = draft(feed, tmp_path, "--outcome", outcome, "--ignore", "sex")
    assert (list(spec.outcomes), "15 of those" in notes, "sex" in spec.nodes) == ([name], True, False)
    assert invoke_json("check", "--model", path, feed)["refused"] == []


def test_an_outcome_may_be_a_limit_on_a_shared_number(feed, tmp_path):
    _, spec, notes = draft(feed, tmp_path, "--outcome", "lactate > 4")
    assert (spec.outcomes["lactate_above"].rule.above, "15 of those" in notes) == (4, True)


@pytest.mark.parametrize("as_hl7", [False, True])
def test_a_shipped_outcome_is_drafted_from_hl7_or_a_long_table(tmp_path, as_hl7):
    events = []
    for number in range(6):
        patient = f"p{number}"
        hospital_stay = fhir.without(fhir.stay(patient, -1), "type")
        events += [
            fhir.patient(patient),
            hospital_stay,
            fhir.stay(patient),
            fhir.measured("heart_rate", 80, 1, patient),
        ]
    events.append(fhir.sepsis(5, who="p0"))
    path = tmp_path / "feed"
    if as_hl7:
        path.write_text("".join(formats.as_v2(events)))
    else:
        formats.write_rows(path, (row + [""] * (7 - len(row)) for row in formats.as_long_rows(events)))
    _, spec, notes = draft(path, tmp_path, "--outcome", "sepsis")
    assert "6 have measurements, and 1 of those" in notes
    assert (spec.variables["heart_rate"].worse, list(spec.outcomes["sepsis"].preferred_labels)) == (
        "high",
        ["sepsis-3"],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "For events, give one --outcome: aki, death"),
        (["--outcome=deliri"], r'Give one of these codes.*icd10\|F05\.1 \("Delirium"\)'),
        (["--outcome=lactate"], 'as in --outcome "lactate>4"'),
        (["--outcome=death"], "In no stay that has measurements does death begin"),
        (["--outcome=death", "--episode=emergency_stay"], "no stay to follow"),
        (["--outcome=death", "--horizon=90min"], "whole number of steps of 1h"),
        (["--outcome=death", "--follow-up=days"], "--follow-up is only for a cohort's table"),
    ],
)
def test_a_draft_that_cannot_be_made_says_why(feed, options, message):
    with pytest.raises(WardcastError, match=message):
        invoke_json("model", "init", feed, *options)
