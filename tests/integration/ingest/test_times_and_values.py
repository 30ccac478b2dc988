"""Times and values that every reader shares: hour 24, placeholder dates, and numbers with no unit."""

import pytest

from tests.support.feeds.fhir import at, coded, measured, patient, sepsis, stamp, stay, without
from tests.support.reading import Read
from wardcast.records.facts import DATED, UNDATED

LACTATE = measured("lactate", 2.5, 1)
PLACEHOLDERS = [
    "0000-00-00",
    "0000-00-00T00:00:00+0000",
    "0001-01-01T00:00:00Z",
    "1753-01-01",
    "1840-12-31",
    "1899-12-30T00:00:00",
    "1899-12-31T19:00:00-05:00",
    "1900-01-01",
    "2999-12-31",
    "9999-12-31T23:59:59Z",
]


def unitless(code, text):
    return Read(without(LACTATE, "valueQuantity") | {"code": coded(code), "valueString": text})


@pytest.mark.parametrize(
    ("time", "hour"), [("2024-02-29T24:00:00Z", 0), ("2024-03-01T24:00+02:00", 22), ("2024-03-01 24:00:00.000Z", 24)]
)
def test_hour_24_is_the_end_of_its_day(time, hour):
    assert Read(LACTATE | {"effectiveDateTime": time}).values("lactate") == [(hour, 2.5)]


@pytest.mark.parametrize("time", ["2024-03-01T24:30:00Z", "2024-03-01T24:00:01Z", "2024-03-01T25:00:00Z"])
def test_a_time_past_the_end_of_the_day_is_refused(time):
    assert "ISO 8601" in Read(LACTATE | {"effectiveDateTime": time}).refused[0]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_a_placeholder_is_no_date_and_the_record_is_kept(placeholder):
    read = Read(
        patient() | {"deceasedDateTime": placeholder},
        stay(period={"start": stamp(0), "end": placeholder}),
        LACTATE | {"issued": placeholder, "meta": {"lastUpdated": placeholder}},
        sepsis(5, abatementDateTime=placeholder, recordedDate=placeholder),
    )
    assert read.values("death") == read.values("sepsis_diagnosis.end") == []
    assert read.stays() == [(0, None)]
    assert read.values("lactate") == [(1, 2.5)]
    assert read.values("sepsis_diagnosis") == [(5, DATED)]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_a_placeholder_is_no_birth_date(placeholder):
    assert [fact.variable for fact in Read(patient(born=placeholder)).patients["p"]] == ["sex"]


def test_a_result_whose_only_time_is_a_placeholder_is_refused():
    assert "has no effective time" in Read(LACTATE | {"effectiveDateTime": "1900-01-01T00:00:00Z"}).refused[0]


def test_a_death_before_birth_is_no_death():
    assert Read(patient(born="1954-01-01") | {"deceasedDateTime": "1950-05-05T10:00:00Z"}).values("death") == []


def test_a_death_on_the_day_of_birth_is_accepted():
    [(_, value)] = Read(patient(born="2024-03-01") | {"deceasedDateTime": "2024-03-01"}).values("death")
    assert value == UNDATED


def test_a_day_of_issue_does_not_lose_an_exact_result():
    [same_day] = Read(LACTATE | {"issued": "2024-03-01"}).patients["p"]
    [days_later] = Read(LACTATE | {"issued": "2024-03-04"}).patients["p"]
    assert same_day.effective == same_day.known == days_later.effective == at(1)
    assert at(48) < days_later.known <= at(72)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("8480-6", "16"),  # a disconnected arterial line, or 120 mmHg in kPa
        ("8478-0", "12"),
        ("8462-4", "9"),
        ("2019-8", "4.9"),
        ("2160-0", "0.04"),  # below the assay's range, or a normal creatinine in mmol/L
        ("2345-7", "4.9"),  # a meter's error, or a normal glucose in mmol/L
        ("17861-6", "0.9"),
        ("6690-2", "900"),  # leukaemia, or neutropenia per microlitre
    ],
)
def test_a_number_with_no_unit_is_never_guessed_into_an_overlapping_unit(code, text):
    read = unitless(code, text)
    assert read.patients == {}
    assert "outside the plausible" in read.refused[0]


@pytest.mark.parametrize(
    ("code", "text", "variable", "wanted"),
    [
        ("8480-6", "120", "systolic_bp", 120),
        ("8310-5", "37", "temperature", 37),
        ("8310-5", "98.6", "temperature", 37),
        ("3150-0", "40", "fio2", 0.4),
        ("4544-3", "0.42", "hematocrit", 42),
    ],
)
def test_a_number_that_can_be_in_only_one_unit_is_read(code, text, variable, wanted):
    assert unitless(code, text).values(variable) == [(1, wanted)]


@pytest.mark.parametrize("value", [{"valueCodeableConcept": {"text": "II"}}, {"valueString": "ii"}])
def test_a_category_is_read_by_its_own_name(value):
    staging = without(LACTATE, "valueQuantity") | {"code": coded("21908-9")} | value
    read = Read(staging, model="breast-survival")
    [(_, number)] = read.values("stage")
    assert list(read.layout.spec.variables["stage"].categories)[int(number)] == "II"
