"""Several models read an event that was decoded once, and each gets just what it would have got alone."""

import json
from collections import Counter
from concurrent.futures import Future

import pytest
from msgspec.structs import replace

from tests.support.feeds import fhir, formats
from tests.support.pipeline import source
from tests.support.reading import layout, site
from wardcast import shipped
from wardcast.app.model_sources import ACUTE_CARE_MODELS
from wardcast.ingest import event_decoder
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import CHUNK_BYTES
from wardcast.ingest.fhir import observation_collector, unpacking, xml
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.files import chunks, history
from wardcast.ingest.files.history import spool_histories
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.items import ignored_reason_of, refusal_of
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.spooling.second_process import SecondProcess
from wardcast.ingest.transport import shared_decoder
from wardcast.ingest.transport.intake import EventIntake
from wardcast.records.events import Event
from wardcast.records.resource_batch import digest_resource_key
from wardcast.records.times import DAY, NEVER
from wardcast.simulation.hospital.admissions import SimulatedHospital
from wardcast.simulation.hospital.schema import load_hospital_scenario
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario

MODELS = (*ACUTE_CARE_MODELS, "breast-survival")  # the last takes bare dates, which the others refuse
SITE = site(time_zone="UTC")
URINE_IN_FEET = fhir.measured("lactate", 3, 1, unit="[ft_i]") | {"code": fhir.coded("9187-6")}


@pytest.fixture(autouse=True)
def _stop_the_clock(monkeypatch):
    """The refusal of a date in the future quotes the time."""
    monkeypatch.setattr(history, "wall_clock_time", lambda: SIMULATION_START + 30 * DAY)


def create_readers(models=MODELS, local=SITE):
    return [EventReader(layout(model), local, MappingSurvey()) for model in models]


def read_together(readers, path):
    """Return all that each reader's spool and survey hold after one pass."""
    with spool_histories(readers, find_files([path]), lambda *_: None) as spools:
        return [
            {
                "resources": [
                    replace(resource, key=digest_resource_key(resource.key))
                    for batch in spool.batches_in_time_order()
                    for resource in batch.to_resources()
                ],
                "corrections": spool.correction_times,
                "dead letters": [(letter.event, letter.refusals) for letter in spool.dead_letters()],
                "counts": (spool.event_count, spool.ignored_by_reason, spool.skipped_files),
                "survey": reader.survey,
            }
            for reader, spool in zip(readers, spools, strict=True)
        ]


def assert_same_as_alone(path):
    together = read_together(create_readers(), path)
    assert together[0]["resources"]
    for reader, result in zip(create_readers(), together, strict=True):
        assert read_together([reader], path) == [result], reader.layout.spec.name


@pytest.fixture(scope="module")
def feeds(tmp_path_factory):
    """A folder with one day of a small ward in every format, in which some units and values are wrong."""
    folder = tmp_path_factory.mktemp("feeds")
    scenario = WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml").model_copy(update={"beds": 2})
    ward = SimulatedWard(source("icu-sepsis").spec, scenario)
    events = list(map(json.loads, ward.advance_to(SIMULATION_START + DAY)))
    quantities = [event["valueQuantity"] for event in events if "valueQuantity" in event]
    for quantity in quantities[::11]:
        quantity |= {"unit": "furlong", "code": "furlong"}
    for quantity in quantities[::13]:
        quantity["value"] = 99999
    fhir.write(folder / "events.ndjson", events)
    (folder / "events.xml").write_text(formats.as_xml(fhir.bundle(events)))
    (folder / "events.hl7").write_text("".join(formats.as_v2(events)))
    formats.write_rows(folder / "long.csv", formats.as_long_rows(events))
    formats.write_omop(folder / "omop", events)
    (folder / "wide.csv").write_text("patient,time,heart_rate,mean_bp,lactate\np,2025-01-01T03:00Z,80,70,x\n")
    return folder


@pytest.mark.parametrize("name", ["events.ndjson", "events.xml", "events.hl7", "long.csv", "wide.csv", "omop"])
def test_each_model_reads_a_file_as_it_would_alone(feeds, name):
    assert_same_as_alone(feeds / name)


def test_and_so_a_hospitals_treatments_and_a_mistyped_year(tmp_path):
    events = SimulatedHospital(load_hospital_scenario(), SIMULATION_START).advance_to(SIMULATION_START + DAY // 6)
    mistyped = fhir.measured("lactate", 2, 24 * 365 * 50, "sim-1")
    assert_same_as_alone(fhir.write(tmp_path / "hospital.ndjson", [*map(json.loads, events), mistyped]))


def test_and_so_real_hl7_messages(data):
    assert_same_as_alone(data / "hl7v2")


def test_a_second_process_reads_for_every_model(feeds, monkeypatch):
    readers = [EventReader(layout(model), SITE) for model in ACUTE_CARE_MODELS[:2]]

    def list_digests():
        with spool_histories(readers, find_files([feeds]), lambda *_: None) as spools:
            return [spool.digest for spool in spools]

    in_one_process = read_together(readers, feeds), list_digests()
    monkeypatch.setattr(chunks, "PARALLEL_READ_MIN_BYTES", 0)
    monkeypatch.setattr(SecondProcess, "is_ready", lambda _: True)
    assert (read_together(readers, feeds), list_digests()) == in_one_process


@pytest.mark.parametrize("long_line_count", [3, 0], ids=["grown", "emptied"])
def test_a_file_that_changes_before_the_second_process_reads_it_costs_no_other_its_events(
    tmp_path, monkeypatch, long_line_count
):
    first, _ = (fhir.write(tmp_path / f"{name}.ndjson", fhir.admitted(2, name)) for name in "ab")
    readers = [EventReader(layout(), SITE)]
    in_one_process = read_together(readers, tmp_path)

    def change_the_first_file(_):
        long_line = fhir.patient("late") | {"text": {"div": "x" * CHUNK_BYTES}}
        fhir.write(tmp_path / "new", [long_line] * long_line_count).replace(first)
        return True

    monkeypatch.setattr(chunks, "PARALLEL_READ_MIN_BYTES", 0)
    monkeypatch.setattr(chunks, "_count_cores", lambda: 2)
    monkeypatch.setattr(SecondProcess, "is_ready", change_the_first_file)
    assert read_together(readers, tmp_path) == in_one_process


@pytest.fixture
def calls(monkeypatch):
    """How often each format's parser has been called, and how often a FHIR measurement has been translated."""
    counts = Counter()

    def count_calls(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: counts.update([name]) or original(*arguments))

    count_calls(unpacking, "decode_resource")
    count_calls(observation_collector, "decode_event")
    count_calls(xml, "convert_to_json")
    count_calls(event_decoder, "parse_message")
    count_calls(event_decoder, "parse_row")
    count_calls(ObservationFastPath, "read")
    return counts


def test_files_are_parsed_no_more_for_five_models_than_for_one(feeds, calls):
    def count_parsing(models):
        calls.clear()
        read_together(create_readers(models), feeds)
        del calls["read"]
        return dict(calls)

    for_one, for_five, for_ten = map(count_parsing, (MODELS[:1], MODELS, MODELS * 2))
    assert for_ten == for_five
    # An Observation that the columns leave to any model's full reader is decoded once more, for them all.
    assert for_five.pop("decode_resource") - for_one.pop("decode_resource") <= for_one["decode_event"]
    assert for_five == for_one
    assert len(for_one) == 4


def accept(event, models, local=SITE):
    """Return what the sender of an event is told, and each model's own reading."""
    readings = []

    def submit(given_readings):
        readings.extend(given_readings)
        return Future()

    intake = EventIntake(create_readers(models, local), submit, lambda: NEVER, 1000)
    answer, _ = intake.accept_event("test", fhir.encoded(event))
    return answer.items, [reading.items for reading in readings]


def test_a_live_measurement_is_decoded_and_translated_once_for_four_models(calls):
    [answer], readings = accept(fhir.measured("lactate", 3, 1), ACUTE_CARE_MODELS)
    assert [(fact.variable, fact.value) for fact in answer.facts] == [("lactate", 3)]
    assert readings == [[answer]] * 4
    assert calls == {"decode_resource": 1, "read": 1}


def test_a_fault_in_what_one_model_reads_reaches_the_sender_and_is_nothing_to_the_other():
    [answer], [[on_the_ward], [in_the_icu]] = accept(URINE_IN_FEET, ["ward-deterioration", "icu-kidney"])
    assert ignored_reason_of(on_the_ward) == "Observation with no code that the model binds"
    assert "which icu-kidney does not know" in refusal_of(in_the_icu).reason
    assert answer == in_the_icu


def test_each_models_refusal_names_that_model():
    _, readings = accept(URINE_IN_FEET, ["icu-sepsis", "icu-kidney"])
    assert ["which icu-sepsis does" in refusal_of(item).reason for [item] in readings] == [True, False]


def test_a_document_that_only_the_second_model_refuses_whole_is_refused_to_its_sender():
    invalid_procedure = {"resourceType": "Procedure", "id": "no-status"}
    document = formats.as_xml(fhir.bundle([fhir.patient(), invalid_procedure]))
    [answer], [on_the_ward, _] = accept(document, ["ward-deterioration", "icu-kidney"], site(strict="R4"))
    assert "is not valid FHIR R4" in refusal_of(answer).reason
    assert [refusal_of(item) for item in on_the_ward] == [None, None]


def test_only_what_every_model_ignores_counts_as_unused(tmp_path):
    unknown = fhir.measured("lactate", 3, 2) | {"code": fhir.coded("0000-0")}
    files = find_files([fhir.write(tmp_path / "events.ndjson", [fhir.measured("heart_rate", 80, 1), unknown])])
    with spool_histories(create_readers(["icu-kidney", "icu-sepsis"]), files, lambda *_: None) as spools:
        assert [spool.ignored_by_reason.total() for spool in spools] == [2, 1]
        assert [spool.unused_by_reason.total() for spool in spools] == [1, 1]


def test_kafka_relays_decode_a_record_once_unless_one_falls_far_behind(calls, monkeypatch):
    decoder = shared_decoder.SharedDecoder(event_decoder.EventDecoder(SITE), relay_count=2)
    events = [Event("topic", fhir.encoded(fhir.measured("lactate", 3, hour)), None, (1, 0, hour)) for hour in range(3)]
    first_relays = [decoder.decode(event).content.parts for event in events]
    assert [decoder.decode(event).content.parts for event in events] == first_relays
    assert calls["decode_resource"] == 3

    monkeypatch.setattr(shared_decoder, "MAX_KEPT_BYTES", 1)
    assert [decoder.decode(event).content.parts for event in events * 2] == first_relays * 2
    assert calls["decode_resource"] == 9
