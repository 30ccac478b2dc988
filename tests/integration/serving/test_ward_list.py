"""The ward list's order, trends and search, on a real store."""

from copy import copy

import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import measured, patient, stay
from wardcast.errors import WardcastError
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.serving.ward.model_reading import ModelReading
from wardcast.serving.ward.search import compile_search
from wardcast.serving.ward.ward_list import WardQuery, build_ward_list, stamp_ward_list


def read(function, run, **query):
    with run.store.read() as connection:
        reading = ModelReading(connection, run.model.name, run.risk_service, None)
        return function(connection, [reading], WardQuery(**query))


def list_rows(run, **query):
    ward_list, _ = read(build_ward_list, run, **query)
    return {row.patient: row for row in ward_list.patients}


def in_unit(who, unit):
    return stay(who, serviceType={"text": unit})


def test_the_sickest_come_first_across_units_and_nobody_without_a_risk_comes_after_the_calm(pipeline):
    run = pipeline("pulse")
    units = {"calm": "A", "near": "A", "stale": "A", "unmeasured": "B", "septic": "B", "high": "C", "gone": "C"}
    rates = {"calm": 70, "near": 110, "high": 130, "gone": 130}
    run.send([in_unit(who, unit) for who, unit in units.items()] + [measured("heart_rate", 130, 1, "stale")])
    run.send([measured("heart_rate", rate, 6, who) for who, rate in rates.items()])
    run.send([fhir.sepsis(5, who="septic"), stay("gone", 0, 6.5)])

    rows = list_rows(run)
    assert list(rows) == ["high", "septic", "stale", "unmeasured", "near", "calm"]
    assert [row.concerns for row in rows.values()] == [["high"], ["recorded"], ["unknown"], ["unknown"], [], []]
    assert rows["septic"].risks[0].onset == fhir.stamp(5)
    assert rows["stale"].risks[0].reason == "No heart rate in the last 4h."
    assert rows["stale"].risks[0].probability is None
    assert list(list_rows(run, unit="A")) == ["stale", "near", "calm"]
    assert list(list_rows(run, concern="unknown")) == ["stale", "unmeasured"]

    short_list, fresh_until = read(build_ward_list, run, limit=1)
    assert (short_list.matching, short_list.counts) == (6, {"alert": 0, "high": 1, "recorded": 1, "unknown": 2})
    assert fresh_until == fhir.at(10)


def test_reasons_give_real_values_and_a_calm_patient_has_none(pipeline):
    run = pipeline("icu-sepsis")
    run.send([*fhir.admitted(3, "calm"), *fhir.admitted(3, "ill", fhir.ILL)])
    rows = list_rows(run)
    assert rows["calm"].reasons == []
    assert "Temperature 39.1 °C (normal 36 to 37.5)" in rows["ill"].reasons


def test_an_outcome_with_no_threshold_is_high_only_well_above_its_usual_risk(pipeline):
    run = pipeline("icu-mortality")
    run.send(fhir.admitted(3))
    ward_list, _ = read(build_ward_list, run)
    assert 0.2 < ward_list.outcomes[0].high_from < 0.5  # about one ICU patient in ten dies
    assert ward_list.patients[0].concerns == []


def test_a_new_version_alone_makes_nobody_rising(pipeline):
    run = pipeline("pulse")
    others = [f"other-{number}" for number in range(150)]
    run.send([stay(who) for who in ("flat", "worse", *others)])
    run.send([measured("heart_rate", 70, 0.5, who) for who in ("flat", "worse", *others)])
    run.send([fhir.sepsis(1.5, who=who) for who in others])
    for hour in range(2, 6):
        run.send([measured("heart_rate", 70, hour + 0.5, who) for who in ("flat", "worse")])
    [before] = run.probabilities("flat")
    run.send([measured("heart_rate", 70, 6.5, "flat"), measured("heart_rate", 130, 6.5, "worse")])
    [after] = run.probabilities("flat")
    assert after > 3 * before

    rows = list_rows(run, limit=200)
    [flat] = rows["flat"].risks
    assert flat.direction == "steady"
    assert flat.trend[1:] == pytest.approx([after] * 6)
    assert rows["worse"].risks[0].direction == "rising"


@pytest.mark.parametrize("now", [0.9, 2.5])
def test_a_patient_who_falls_ill_in_their_first_hour_is_rising(pipeline, now):
    run = pipeline("pulse")
    run.send([stay("worse"), stay("same"), measured("heart_rate", 70, 0.2, "worse")])
    run.send([measured("heart_rate", 110, 0.2, "same")])
    run.send([measured("heart_rate", 110, 0.8, who) for who in ("worse", "same")])
    run.tick(now)
    risks = {who: row.risks[0] for who, row in list_rows(run).items()}
    assert (risks["worse"].trend[0], risks["worse"].probability) == pytest.approx((0.01, 0.09))
    assert (risks["worse"].direction, risks["same"].direction) == ("rising", "steady")


@pytest.mark.parametrize("model", ["breast-survival", "breast-recurrence", "icu-sepsis"])
@pytest.mark.parametrize("death", [{"deceasedDateTime": fhir.stamp(3)}, {"deceasedBoolean": True}])
def test_a_patient_who_has_died_leaves_and_returns_if_that_was_a_mistake(pipeline, model, death):
    run = pipeline(model)
    cancer = fhir.sepsis(0, code=fhir.coded("254837009", system="http://snomed.info/sct"))
    surgery = {
        "resourceType": "Procedure",
        "id": "surgery",
        "status": "completed",
        "subject": {"reference": "Patient/p"},
        "code": fhir.coded("172043006", system="http://snomed.info/sct"),
        "performedDateTime": fhir.stamp(0),
    }
    run.send([*fhir.admitted(2), cancer, surgery])
    assert list(list_rows(run)) == ["p"]
    run.send([patient() | death], now=4)
    assert list_rows(run) == {}
    assert run.worklist() == []
    run.send([patient()], now=4)
    assert list(list_rows(run)) == ["p"]


def test_a_units_stamp_changes_only_with_its_own_patients(pipeline):
    run = pipeline("pulse")
    run.send([in_unit("a", "A"), in_unit("b", "B"), *(measured("heart_rate", 70, 0.1, who) for who in "ab")])
    before = {unit: read(stamp_ward_list, run, unit=unit) for unit in ("A", "B", None)}
    run.send([measured("heart_rate", 110, 0.2, "b")])
    assert [unit for unit in before if read(stamp_ward_list, run, unit=unit) != before[unit]] == ["B", None]


def test_a_search_finds_a_name_a_record_number_or_a_bed():
    banner = PatientBanner("Zoë O'Brien-Núñez", "A-700412", "MICU", "Bed 12")
    for text in ("zoe", "NUNEZ, Zoë", "obrien", "700412", "a700412", "bed 12", "MICU, Bed 12", "micu zoe"):
        assert compile_search(text)("p", banner), text
    for text in ("bed 1", "bed 2", "zoe smith", "700413", "?!"):
        assert not compile_search(text)("p", banner), text
    with pytest.raises(WardcastError, match="at most 100"):
        compile_search("x" * 101)


def test_a_patient_whose_stored_risk_is_unchanged_is_ranked_anew_when_the_clock_or_the_pipeline_changes(pipeline):
    run = pipeline("pulse")
    run.send([stay("p"), measured("heart_rate", 130, 6)])
    service = copy(run.risk_service)

    def list_concerns(hour, *, is_behind=False):
        service.now = lambda: fhir.at(hour)
        service.is_behind = lambda: is_behind
        with run.store.read() as connection:
            reading = ModelReading(connection, run.model.name, service, None)
            ward_list, _ = build_ward_list(connection, [reading], WardQuery())
        return ward_list.patients[0].concerns

    assert [list_concerns(hour) for hour in (7, 8, 11, 9)] == [["high"], ["high"], ["unknown"], ["high"]]
    assert [list_concerns(7, is_behind=is_behind) for is_behind in (True, False)] == [["unknown"], ["high"]]
