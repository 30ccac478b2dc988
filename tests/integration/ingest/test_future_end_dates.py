"""An end that has not come leaves a stay or a diagnosis open."""

import pytest

from tests.support.feeds.fhir import sepsis, stamp
from tests.support.reading import Read

NO_END = "2099-12-31T00:00:00Z"


def in_icu(start, location_end, status="in-progress", end=None):
    return {
        "resourceType": "Encounter",
        "id": "e",
        "status": status,
        "class": {"code": "IMP"},
        "subject": {"reference": "Patient/p"},
        "period": {"start": start, "end": end},
        "location": [{"location": {"display": "ICU"}, "period": {"start": start, "end": location_end}}],
    }


@pytest.mark.parametrize("end", [NO_END, "2099-12-31", "2100-01-01T00:00:00Z", "2079-06-06T23:59:00Z"])
def test_a_location_that_ends_in_the_future_is_where_the_patient_is(end):
    read = Read(in_icu(stamp(0), end))
    assert read.stays() == [(0, None)]
    assert read.patients == Read(in_icu(stamp(0), None)).patients


def test_a_location_with_no_real_end_ends_with_its_encounter():
    assert Read(in_icu(stamp(0), NO_END, "finished", stamp(9))).stays() == [(0, 9)]


@pytest.mark.parametrize("year", [2024, 2150])
def test_a_real_end_is_kept_even_in_shifted_dates(year):
    read = Read(in_icu(f"{year}-03-01T00:00:00Z", f"{year}-03-01T09:00:00Z"))
    [(start, end)] = read.stays(now=200 * 365 * 24)
    assert end - start == 9


def test_a_diagnosis_has_not_abated_on_a_date_that_stands_for_no_end():
    assert Read(sepsis(2, abatementDateTime=NO_END)).patients == Read(sepsis(2)).patients
