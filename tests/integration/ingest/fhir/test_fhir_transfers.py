"""A server that sends only where the patient is now, in each version of one Encounter."""

from itertools import permutations

import pytest

from tests.support.feeds.fhir import at, deleted, encoded, patient, stamp, stay, vitals, without, write
from tests.support.reading import Read
from wardcast.ingest.items import resources_of

VISIT = without(stay(), "type", "partOf")
UNIT = {"resourceType": "Location", "id": "unit", "name": "ICU"}
WARD = {"display": "4 West"}


def version(hour, location, **elements):
    whereabouts = [{"location": location}] if location else []
    return VISIT | {"meta": {"lastUpdated": stamp(hour)}, "location": whereabouts} | elements


def discharged(hour, location):
    return version(hour + 0.5, location, status="finished", period={"start": stamp(0), "end": stamp(hour)})


@pytest.mark.parametrize("icu", [{"display": "ICU"}, {"reference": "Location/unit"}])
def test_a_transfer_is_dated_by_its_version_in_any_order(icu):
    versions = [version(0.1, WARD), version(5, icu), version(9, WARD), discharged(20, WARD)]
    for events in permutations(versions):
        assert Read(UNIT, *events).stays() == [(5, 9)]


@pytest.mark.parametrize(
    ("events", "stays"),
    [
        ([discharged(20, {"display": "ICU"})], [(0, 20)]),
        ([version(0.1, {"display": "ICU"}), version(4, {"display": "ICU, bed 2"})], [(0, None)]),
        ([version(0.1, WARD), version(5, {"display": "ICU"}), discharged(20, None)], [(5, 20)]),
        ([version(5, {"display": "ICU"}), deleted(VISIT)], []),
        ([version(5, {"display": "ICU"}), version(6, WARD, status="entered-in-error")], []),
    ],
    ids=["only the last version", "a bed move", "discharged to nowhere", "deleted", "withdrawn"],
)
def test_the_current_version_bounds_what_the_others_showed(events, stays):
    assert Read(*events).stays() == stays


def test_a_live_version_with_no_time_is_dated_by_its_first_arrival(pipeline):
    run = pipeline(wall_clock=True)
    for hour, number, location in [(0, 1, WARD), (5, 2, {"display": "ICU"}), (7, 2, {"display": "ICU"})]:
        event = version(0, location, meta={"versionId": str(number)})
        [item] = run.reader.read(encoded(event), "test", at(hour))
        run.updater.apply(resources_of(item), at(hour))
    run.send([patient(), *vitals(2, start=5)], 7)
    assert run.risk().status == "ok"
    assert min(time for _, time in run.slices()) == at(5)


def test_a_stay_that_ended_in_a_transfer_teaches_as_one_with_dates(pipeline, tmp_path):
    versions = [version(0.1, WARD), version(5, {"display": "ICU"}), version(14, WARD), discharged(20, WARD)]
    periods = [{"location": {"display": "ICU"}, "period": {"start": stamp(5), "end": stamp(14)}}]
    current = pipeline()
    dated = pipeline()
    current.send_files(write(tmp_path / "current.ndjson", [patient(), *versions, *vitals(20)]))
    dated.send_files(write(tmp_path / "dated.ndjson", [patient(), versions[-1] | {"location": periods}, *vitals(20)]))
    for run in (current, dated):
        run.tick(90)
    assert current.lessons() == dated.lessons() != {}
    assert current.records().keys() == dated.records().keys()
