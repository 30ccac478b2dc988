"""The name and bed on a patient's banner follow locations, transfers and merges."""

import pytest

from tests.support.feeds import fhir, hl7
from tests.support.feeds.fhir import patient, stay
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.store.records import patients


def banner(run, who="p"):
    with run.store.read() as connection:
        return patients.load_banner(connection, run.stored.id, who)


def location(location_id, name, form=None, within=None):
    type_fields = {"physicalType": fhir.coded(form)} if form else {}
    return {
        "resourceType": "Location",
        "id": location_id,
        "name": name,
        **type_fields,
        **({"partOf": {"reference": f"Location/{within}"}} if within else {}),
    }


def at(location_id, start=0, end=None):
    period = {"start": fhir.stamp(start), **({"end": fhir.stamp(end)} if end else {})}
    return {"location": {"reference": f"Location/{location_id}"}, "period": period}


@pytest.mark.parametrize("order", [1, -1])
def test_a_bed_is_named_through_its_locations_whichever_comes_first(pipeline, order):
    run = pipeline()
    names = [{"use": "old", "family": "Before"}, {"use": "official", "given": ["Test", "A"], "family": "Case"}]
    numbers = [{"system": "urn:other", "value": "9"}, {"type": fhir.coded("MR"), "value": "007"}]
    events = [patient() | {"name": names, "identifier": numbers}, stay(location=[at("b1", 0, 2), at("b2", 2)])]
    events += [location("b1", "1", "bd", "r"), location("b2", "B", "bd", "r"), location("r", "12", "ro", "u")]
    for event in [*events, location("u", "North ICU", "wa", "h"), location("h", "General", "bu")][::order]:
        run.send([event], 3)
    assert banner(run) == PatientBanner("Test A Case", "007", "North ICU", "12 B")


def test_adt_moves_the_bed_and_a_cancellation_moves_it_back(pipeline):
    run = pipeline()
    person = hl7.pid(f5="Case^Test^A")
    run.send([hl7.adt("A01", 0, person=person), hl7.adt("A02", 2, "MICU^4^B", person=person)])
    assert banner(run) == PatientBanner("Test A Case", "p", "MICU", "4 B")
    run.send([hl7.adt("A12", 2, sent=3), hl7.oru(hl7.obx("heart_rate", 80, 3), person=hl7.pid(f5="Out^Dated"), sent=4)])
    assert banner(run) == PatientBanner("Test A Case", "p", "ICU", "1 A")


def test_a_merged_records_made_up_name_is_never_shown(pipeline):
    merged = {
        "name": [{"text": "Unknown Male"}],
        "link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}],
    }
    run = pipeline()
    run.send([patient(), patient("trauma") | merged, stay("trauma", serviceType={"text": "SICU"})])
    assert banner(run) == PatientBanner(None, None, "SICU", None)
