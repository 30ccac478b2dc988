"""Columns and remembered kinds give what the full readers do, on seeded feeds full of faults and oddities."""

import csv
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.feeds import fhir
from tests.support.reading import layout, site
from wardcast.ingest import batch_reading
from wardcast.ingest.column_reading import InterpretedKinds
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.files.input_files import find_files, split_files
from wardcast.ingest.hl7.segments.result_kinds import ObxKinds
from wardcast.ingest.items import refusal_of
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.tables.row_columns import RowCollector
from wardcast.records.events import Event
from wardcast.records.own_output import FHIR_ID_PREFIX
from wardcast.records.resource_batch import digest_resource_key
from wardcast.records.times import NEVER
from wardcast.store.records import resources

MODELS = ("icu-sepsis", "icu-kidney", "breast-survival")  # the last takes bare dates
SITE = site(time_zone="Europe/London")
EVENT_COUNT = 500
RESULTS = [
    ("8867-4", "/min", "heart_rate"),
    ("8310-5", "[degF]", "temp_c"),
    ("8310-5", "Cel", "temp_c"),
    ("2160-0", "umol/L", "creatinine"),
    ("2708-6", "%", "spo2"),
    ("9269-2", "{score}", "gcs_total"),
    ("600-7", "", "culture"),
    ("0000-0", "mg", "vancomycin"),
    ("91302008", "", "91302008"),
]
ODD_NUMBERS = ["", "0", "1", "-0.0", "36,5", "1,200", "1e2", "<40", "99999", "98.6 degF", "60-120", "none", " 37 "]
ODD_TIMES = ["", "2024-03-01", "2024-03-01T03:00:00", "1900-01-01T00:00:00Z", "2124-03-01T03:00:00Z", "soon"]
ODD_ELEMENTS = {
    "id": [None, "", "a/b", "repeated", f"{FHIR_ID_PREFIX}1"],
    "code": [None, 7, {"text": "Heart rate"}, {"coding": [{"code": ["8867-4"]}]}],
    "status": ["amended", "cancelled", "registered", "PRELIMINARY", "odd"],
    "meta": ["new", {"versionId": "3"}, *({"lastUpdated": time, "versionId": "1-1"} for time in ODD_TIMES)],
    "subject": [None, "p", {"reference": "Group/7"}, {"reference": "urn:uuid:7"}, {"identifier": {"value": "7"}}],
    "category": [[fhir.coded("vital-signs")], fhir.coded("vital-signs")],
    "effectiveDateTime": [None, *ODD_TIMES],
    "effectiveInstant": [fhir.stamp(2)],
    "issued": [fhir.stamp(5), fhir.stamp(50_000), *ODD_TIMES],
    "valueQuantity": [None, {"unit": "/min"}, {"value": 80}, {"value": 80, "unit": "/min", "comparator": "ad"}],
    "valueString": ["72 /min", 72],
    "valueSampledData": [{"origin": {"value": 0, "unit": "/min"}, "period": 1000, "dimensions": 1, "data": "60 61"}],
    "implicitRules": ["null"],
    "focus": [[], "null", [{"reference": "Patient/fetus"}]],
    "modifierExtension": [[{"url": "http://example.org/negated"}]],
    "component": [[{"code": fhir.coded("9279-1"), "valueQuantity": {"value": 18, "unit": "/min"}}]],
}


class Draws(random.Random):
    def mostly(self, usual, odd_ones):
        return usual if self.random() < 0.8 else self.choice(odd_ones)

    def number(self):
        return self.mostly(str(self.choice([36.6, 15, 88, 98.6])), ODD_NUMBERS)

    def time(self):
        return self.mostly(fhir.stamp(self.randrange(9)), ODD_TIMES)

    def patient(self):
        return self.mostly(f"p{self.randrange(5)}", ["", "unknown", "7.0", "a/b"])


def write_fhir(folder, draws):
    def draw_observation():
        code, unit, _ = draws.choice(RESULTS)
        value = draws.choice([36.6, 15, 88, 98.6, -1])
        event = fhir.measured("heart_rate", value, draws.randrange(9), unit=unit or "1") | {"code": fhir.coded(code)}
        for element in draws.sample(list(ODD_ELEMENTS), draws.choice([0, 0, 1, 1, 2, 3])):
            event[element] = draws.choice(ODD_ELEMENTS[element])
        return {name: value for name, value in event.items() if value is not None}

    def draw_bundle():
        entries = [{"fullUrl": "urn:uuid:7", "resource": draws.choice([fhir.patient("q"), fhir.stay("q")])}]
        for _ in range(4):
            entries.append({"resource": draw_observation()})
            entries.append({"resource": draw_observation() | {"subject": {"reference": "urn:uuid:7"}}})
        return {"resourceType": "Bundle", "type": "collection", "entry": entries}

    events = [draws.mostly(draw_observation, [draw_bundle, fhir.patient])() for _ in range(EVENT_COUNT)]
    fhir.write(folder / "events.ndjson", events)


def write_hl7(folder, draws):
    segments = []
    for number in range(EVENT_COUNT // 5):
        sent = draws.mostly("20240301120000+0000", ["20240301030500", "20240302"])
        segments += [f"MSH|^~\\&|LAB|H|||{sent}||ORU^R01|{number}|P|2.5", "PID|1||p^^^H^MR"]
        segments.append(f"OBR|1||{draws.mostly(number, ['', 1])}|panel|||{draws.mostly('202403010300', ['', '2024'])}")
        for position in range(5):
            code, unit, _ = draws.choice(RESULTS)
            fields = {
                2: draws.mostly("NM", ["ST", "SN", "CWE", "NA", "ED"]),
                3: f"{code}^^LN",
                5: draws.number(),
                6: draws.mostly(unit, ["", "furlong", f"^{unit}"]),
                8: draws.mostly("", ["H", "NAV"]),
                11: draws.mostly("F", ["", "C", "D", "I", "X", "?"]),
                14: draws.mostly("", ["202403010200", "20240301", "soon"]),
                19: draws.mostly("", ["202403010400", "20240301", "21240301", "soon"]),
            }
            segments.append("|".join(["OBX", str(position), *(fields.get(field, "") for field in range(2, 20))]))
    (folder / "events.hl7").write_text("\r".join(segments))


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_long_table(folder, draws):
    def draw_row():
        code, unit, label = draws.choice(RESULTS)
        return {
            "patient": draws.patient(),
            "time": draws.time(),
            "storetime": draws.mostly("", [fhir.stamp(10), *ODD_TIMES]),
            "code": draws.mostly(code, [""]),
            "label": label,
            "valuenum": draws.mostly("", ["0", "88"]),
            "value": draws.number(),
            "unit": draws.mostly(unit, ["", "furlong"]),
        }

    write_table(folder / "long.csv", [draw_row() for _ in range(EVENT_COUNT)])


def write_clif(folder, draws):
    stays = [
        {
            "patient_id": f"p{number}",
            "hospitalization_id": number,
            "admission_dttm": fhir.stamp(0),
            "discharge_dttm": "",
        }
        for number in range(3)
    ]
    vitals = [
        {
            "hospitalization_id": draws.randrange(4),
            "recorded_dttm": draws.time(),
            "vital_category": draws.choice(RESULTS)[2],
            "vital_value": draws.number(),
        }
        for _ in range(EVENT_COUNT)
    ]
    write_table(folder / "clif_hospitalization.csv", stays)
    write_table(folder / "clif_vitals.csv", vitals)


def read_all(events, cutoff, with_surveys):
    """Return all that can be seen of each model's reading."""
    readers = [EventReader(layout(model), SITE, MappingSurvey() if with_surveys else None) for model in MODELS]
    readings = batch_reading.read_batch(readers, events, [cutoff] * len(readers))
    return [
        (
            reading.item_count,
            [replace(resource, key=digest_resource_key(resource.key)) for resource in reading.resources.to_resources()],
            reading.resources.rows["known"].tolist(),
            reading.dead_letters,
            list(reading.ignored_by_reason.items()),
            list(reading.unused_by_reason.items()),
            reader.survey and (reader.survey, list(reader.survey.unmapped_codes)),
        )
        for reader, reading in zip(readers, readings, strict=True)
    ]


@pytest.mark.parametrize(("cutoff", "with_surveys"), [(NEVER, False), (fhir.at(6), False), (NEVER, True)])
@pytest.mark.parametrize("write_feed", [write_fhir, write_hl7, write_long_table, write_clif])
def test_the_shortcuts_change_nothing(tmp_path, monkeypatch, write_feed, cutoff, with_surveys):
    write_feed(tmp_path, Draws(cutoff + with_surveys))
    events = [event for chunk in split_files(find_files([tmp_path]), lambda *_: None, site=SITE) for event in chunk]
    shortcuts = Counter()

    def count_results(owner, name, count):
        original = getattr(owner, name)

        def call_and_count(*arguments):
            result = original(*arguments)
            shortcuts[name] += count(result)
            return result

        monkeypatch.setattr(owner, name, call_and_count)

    count_results(InterpretedKinds, "complete_rows", len)
    count_results(ObxKinds, "read_bare_number", bool)
    count_results(ObservationFastPath, "read_content", bool)
    with_shortcuts = read_all(events, cutoff, with_surveys)
    assert shortcuts.total() > 20
    assert with_surveys or write_feed is write_hl7 or shortcuts["complete_rows"] > 20

    shortcuts.clear()
    monkeypatch.setattr(ObservationFastPath, "_interpret", lambda *_: None)
    monkeypatch.setattr(RowCollector, "add_if_simple", lambda *_: False)
    assert read_all(events, cutoff, with_surveys) == with_shortcuts
    assert shortcuts.total() == 0
    _, _, _, dead_letters, *_ = with_shortcuts[0]
    assert dead_letters


@pytest.mark.parametrize("element", ["component", "contained", "focus", "modifierExtension"])
def test_a_null_in_place_of_a_list_is_refused_in_a_file_as_it_is_when_sent_alone(element):
    body = fhir.encoded(fhir.measured("heart_rate", 80, 1) | {element: None})
    reader = EventReader(layout("icu-sepsis"))
    [reading] = batch_reading.read_batch([reader], [Event("here", body)], [NEVER])
    [letter] = reading.dead_letters
    assert letter.refusals == [refusal_of(item) for item in reader.read(body, "here")]
    assert not reading.resources.is_plain.any()


def test_a_tombstone_that_is_only_a_row_is_stored_and_wins_or_loses_as_any_other(pipeline):
    def build_pulse(name, version, code="8867-4"):
        meta = {"versionId": str(version)}
        return fhir.measured("heart_rate", 80, 1, id=name, meta=meta) | {"code": fhir.coded(code)}

    feed = [
        [build_pulse("recoded", 1), build_pulse("mended", 1, "0000-0"), build_pulse("late", 2, "0000-0")],
        [build_pulse(f"unknown-{number}", number % 3, "0000-0") for number in range(300)],
        [build_pulse("recoded", 2, "0000-0"), build_pulse("mended", 2), build_pulse("late", 1)],
    ]
    keys = [f"Observation/{event['id']}" for events in feed for event in events]
    stored = []
    for run, as_objects in ((pipeline("icu-sepsis"), False), (pipeline("icu-sepsis"), True)):
        reader = EventReader(layout("icu-sepsis"))
        for events in feed:
            [reading] = batch_reading.read_batch(
                [reader], [Event("", fhir.encoded(event)) for event in events], [NEVER]
            )
            assert reading.resources.is_tombstone_row.any()
            run.updater.apply(reading.resources.to_resources() if as_objects else reading.resources, fhir.at(2))
        with run.store.read() as connection:
            stored.append(
                {key: entry.resource for key, entry in resources.find(connection, run.stored.id, keys).items()}
            )
    assert stored[0] == stored[1]
    assert len(stored[0]) == 303
    assert [key for key, resource in stored[0].items() if resource.facts] == ["Observation/mended"]
