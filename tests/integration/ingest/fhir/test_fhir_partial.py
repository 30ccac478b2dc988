"""Values in unusual forms, and resources of which only a part can be read."""

import pytest

from tests.support.feeds.fhir import admitted, at, coded, encoded, measured, patient, stamp, stay, without
from tests.support.pipeline import edited
from tests.support.reading import Read, hours, layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import resources_of
from wardcast.records.times import NEVER

GLUCOSE = without(measured("lactate", 1, 1), "valueQuantity") | {"code": coded("2345-7")}
CULTURE = GLUCOSE | {"code": coded("600-7")}
GREW = {"hasMember": [{"reference": "Observation/organism"}]}
FINISHED = stay() | {"status": "finished"}


def facts(read):
    return {fact.variable: fact.value for fact in read.patients.get("p", ())}


def in_mg(value):
    return {"value": value, "unit": "mg/dL"}


def test_a_bad_component_is_refused_alone():
    oxygen = {"code": coded("3150-0"), "valueQuantity": {"value": 6, "unit": "%"}}
    read = Read(measured("fio2", 86, 1, unit="%", code=coded("59408-5"), component=[oxygen]))
    assert facts(read) == {"spo2": 86}
    assert "fio2 as 6" in read.refused[0]


@pytest.mark.parametrize("bounds", [{"low": in_mg(600)}, {"high": in_mg(600)}, {"low": in_mg(600), "high": in_mg(600)}])
def test_a_range_with_one_number_is_read_as_it(bounds):
    assert Read(GLUCOSE | {"valueRange": bounds}).values("glucose") == [(1, 600)]


@pytest.mark.parametrize(
    "value",
    [
        {"valueRange": {"low": in_mg(100), "high": in_mg(200)}},
        {"valueRatio": {"numerator": {"value": 1}}},
        {"valueSampledData": {"data": "1 2"}},
        {"valueDateTime": stamp(1)},
    ],
)
def test_a_value_that_is_not_one_number_is_refused_and_not_called_absent(value):
    assert next(iter(value)) in Read(GLUCOSE | value).refused[0]


@pytest.mark.parametrize("value", [{"valueQuantity": {"value": 0, "unit": "/min"}}, {"valueString": "0"}])
def test_a_zero_beside_a_reason_for_absence_is_no_value(value):
    read = Read(GLUCOSE | {"code": coded("9279-1"), "dataAbsentReason": coded("error")} | value)
    assert (read.patients, read.ignored) == ({}, {"no value": 1})


def test_another_number_beside_a_reason_for_absence_is_refused():
    assert "dataAbsentReason" in Read(measured("heart_rate", 99, 1, dataAbsentReason=coded("unknown"))).refused[0]


@pytest.fixture
def with_cultures(pipeline):
    def start(variable, node):
        variables = ("\nvariables:\n", f"\nvariables:\n  culture: {variable}\n")
        nodes = ("\nnodes:\n", f"\nnodes:\n  cultured: {node}\n")
        arcs = ("arcs: [", "arcs: [{from: sepsis, to: cultured}, ")
        return pipeline(model=edited("pulse", variables, nodes, arcs))

    return start


@pytest.mark.parametrize(
    ("value", "state"),
    [
        (GREW, "yes"),
        ({"valueString": "NO GROWTH"}, "yes"),
        ({"valueBoolean": False}, "no"),
        ({"dataAbsentReason": coded("not-performed")}, "no"),
    ],
)
def test_an_observation_can_be_an_occurrence(with_cultures, value, state):
    run = with_cultures("{codes: loinc|600-7, occurrence: true}", "{has: culture}")
    run.send([*admitted(3), CULTURE | value], 3.5)
    assert run.state("cultured", 2) == state


def test_a_culture_that_grew_can_be_told_from_one_that_did_not(with_cultures):
    categories = "{negative: no growth, positive: Observation.hasMember}"
    run = with_cultures(f"{{codes: loinc|600-7, categories: {categories}}}", "{last: culture}")
    run.send([CULTURE | GREW, CULTURE | {"id": "2", "valueString": "NO GROWTH", "effectiveDateTime": stamp(2)}])
    assert run.values("culture") == [(1, 1), (2, 0)]


def test_a_finished_stay_with_no_end_was_over_when_it_was_updated(pipeline):
    run = pipeline()
    run.send(admitted(3), 3)
    run.send([FINISHED | {"meta": {"lastUpdated": stamp(3.25)}}], 3.5)
    assert run.risk().status == "not_at_risk"
    assert run.values("icu_stay.end") == [(3.25, at(0))]


@pytest.mark.parametrize(
    ("changes", "now", "end"),
    [
        ({}, at(5), 5),
        ({"period": {"start": stamp(0), "end": "9999-12-31"}}, at(5), 5),
        ({"period": {"start": stamp(0), "end": "2024-03-01"}}, at(5), 5),
        ({"period": {"start": stamp(0), "end": "2024-03-02"}}, NEVER, 48),
        ({"status": "unknown", "period": {"start": stamp(0), "end": stamp(4)}}, at(5), 4),
        ({"status": "unknown", "period": {"start": stamp(0), "end": stamp(50)}}, at(5), None),
    ],
)
def test_a_stay_with_no_exact_end_is_over_by_the_best_time_known(changes, now, end):
    [item] = EventReader(layout()).read(encoded(FINISHED | changes), "here", now)
    [resource] = resources_of(item)
    assert item is resource
    assert next((hours(fact.effective) for fact in resource.facts if fact.variable == "icu_stay.end"), None) == end


def test_a_finished_stay_with_no_sign_of_when_is_closed_and_reported():
    read = Read(patient(), stay(), FINISHED)
    assert facts(read)["icu_stay.end"] == at(0)
    assert "Send period.end" in read.refused[0]


def test_a_bad_location_does_not_lose_the_others():
    backwards = {"location": {"display": "ICU"}, "period": {"start": stamp(9), "end": stamp(8)}}
    sound = {"location": {"display": "ICU"}, "period": {"start": stamp(1), "end": stamp(5)}}
    read = Read(without(stay(end=20), "type") | {"location": [backwards, sound]})
    assert facts(read)["icu_stay.end"] == at(1)
    assert "ends before it starts" in read.refused[0]


def test_a_bad_stage_does_not_lose_the_diagnosis():
    cancer = {
        "resourceType": "Condition",
        "subject": {"reference": "Patient/p"},
        "code": coded("254837009", system="snomed"),
        "onsetDateTime": stamp(1),
        "stage": [{"type": coded("21908-9"), "summary": {"text": "not staged"}}],
    }
    read = Read(cancer, model="breast-survival")
    assert list(facts(read)) == ["cancer"]
    assert "not staged" in read.refused[0]
