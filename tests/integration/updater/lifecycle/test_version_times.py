"""Which version is current when one is dated in the future, or is refused."""

import pytest
from msgspec.structs import replace

from tests.support.feeds.fhir import at, coded, deleted, encoded, measured, patient, stamp, write
from tests.support.reading import Read, layout, site
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.transport.messages import read_message, reread_dead_letter
from wardcast.records.events import Event

FAR = "2207-03-01T00:00:00Z"
WRONG = measured("lactate", 18, 1)


def updated(resource, time):
    return resource | {"meta": {"lastUpdated": time}}


def corrected(resource=WRONG, unit="mmol/L"):
    return resource | {"valueQuantity": {"value": 1.8, "unit": unit}}


def receive(run, resource, hour):
    event = Event("test", encoded(resource), None, (at(hour), 0, 0))
    run.updater.apply(read_message(run.reader, event, at(hour)).resources(), at(hour))
    return event


SPOILED = {
    "updated": updated(WRONG, FAR),
    "updated, with a component": updated(WRONG, FAR) | {"component": [{"code": coded("other")}]},
    "issued": WRONG | {"status": "registered", "issued": FAR},
}
CORRECTION = updated(corrected(), stamp(3)) | {"issued": stamp(3), "status": "corrected"}


@pytest.mark.parametrize("name", SPOILED)
def test_a_version_from_the_future_blocks_no_correction(pipeline, tmp_path, name):
    live = pipeline(wall_clock=True)
    replayed = pipeline()
    receive(live, SPOILED[name], 2)
    receive(live, CORRECTION, 3)
    replayed.send_files(write(tmp_path / "events.ndjson", [SPOILED[name], CORRECTION]))
    assert live.values("lactate") == replayed.values("lactate") == [(1, 1.8)]


def test_a_live_version_only_a_day_ahead_blocks_no_correction(pipeline):
    run = pipeline(wall_clock=True)
    receive(run, updated(WRONG, stamp(26)), 2)
    receive(run, updated(corrected(), stamp(3)), 3)
    assert run.values("lactate") == [(1, 1.8)]


def test_a_deletion_dated_in_the_future_can_be_undone(pipeline):
    run = pipeline(wall_clock=True)
    deletion = deleted(WRONG)
    deletion["entry"][0]["response"] = {"lastModified": FAR}
    receive(run, deletion, 2)
    receive(run, CORRECTION, 3)
    assert run.values("lactate") == [(1, 1.8)]


def test_a_patient_updated_in_the_future_can_be_corrected():
    read = Read(updated(patient(born="1945-01-01"), FAR), updated(patient(born="1954-01-01"), stamp(3)))
    assert read.values("birth_date") == Read(patient(born="1954-01-01")).values("birth_date")


@pytest.mark.parametrize("wall_clock", [True, False])
def test_a_future_version_that_is_already_stored_blocks_no_correction(pipeline, wall_clock):
    run = pipeline(wall_clock=wall_clock)
    [resource] = run.reader.read(encoded(WRONG), "test")
    run.updater.apply([replace(resource, version=replace(resource.version, updated=at(24 * 365 * 180)))], at(2))
    receive(run, CORRECTION, 3)
    assert run.values("lactate") == [(1, 1.8)]


def test_data_shifted_by_a_century_is_still_ordered_by_its_updates():
    shifted = WRONG | {"effectiveDateTime": "2150-03-01T10:00:00Z"}
    read = Read(updated(corrected(shifted), "2150-03-01T12:00:00Z"), updated(shifted, "2150-03-01T11:00:00Z"))
    assert [value for _, value in read.values("lactate")] == [1.8]


def test_a_correction_that_is_refused_takes_back_the_wrong_value_until_it_is_resent(pipeline):
    run = pipeline(wall_clock=True)
    receive(run, WRONG, 2)
    event = receive(run, corrected(unit="mM") | {"status": "corrected"}, 3)
    assert run.values("lactate") == []
    resources, _ = reread_dead_letter(EventReader(layout(), site(units={"mM": "mmol/L"})), event, at(4))
    run.updater.apply(resources, at(4))
    assert run.values("lactate") == [(1, 1.8)]


def test_a_result_refused_in_a_file_can_be_resent(pipeline, tmp_path):
    run = pipeline()
    refused = corrected(unit="mM")
    run.send_files(write(tmp_path / "events.ndjson", [measured("heart_rate", 80, 2), WRONG, refused]))
    assert run.values("lactate") == []
    resources, _ = reread_dead_letter(
        EventReader(layout(), site(units={"mM": "mmol/L"})), Event("file", encoded(refused)), at(4)
    )
    run.updater.apply(resources, at(4))
    assert run.values("lactate") == [(1, 1.8)]
