"""The same stays give the same risks in every input format, and no malformed event makes a reader raise."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import fhir, formats, hl7
from tests.support.feeds.arbitrary_json import JSON_VALUES
from tests.support.pipeline import Pipeline, source
from tests.support.reading import checked, layout, site
from wardcast import shipped
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_chunk
from wardcast.ingest.files.spool import open_spool
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.tables.rows import TableRow, encode_row
from wardcast.ingest.transport.messages import read_message
from wardcast.records.events import Event
from wardcast.records.times import DAY, NEVER
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario


def test_the_same_stays_give_identical_risks_in_every_format(pipeline, tmp_path):
    scenario = WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml").model_copy(
        update={"beds": 6, "share_ill": 0.5}
    )
    events = list(
        map(json.loads, SimulatedWard(source("icu-sepsis").spec, scenario).advance_to(SIMULATION_START + 4 * DAY))
    )
    events = [
        event | ({"recordedDate": event["onsetDateTime"]} if "onsetDateTime" in event else {}) for event in events
    ]
    (tmp_path / "r4.xml").write_text(formats.as_xml(fhir.bundle(events)))
    (tmp_path / "r5.xml").write_text(formats.as_xml(fhir.bundle(map(formats.as_r5, events))))
    (tmp_path / "v2.hl7").write_text("".join(formats.as_v2(events)))
    paths = [
        [fhir.write(tmp_path / "r4.ndjson", events)],
        [fhir.write(tmp_path / "r5.ndjson", map(formats.as_r5, events))],
        *([tmp_path / name] for name in ("r4.xml", "r5.xml", "v2.hl7")),
        [formats.write_rows(tmp_path / "long.csv", formats.as_long_rows(events))],
        sorted(formats.write_omop(tmp_path / "omop", events).iterdir()),
    ]
    results = []
    for format_paths in paths:
        assert checked(*format_paths)["refused"] == []
        run = pipeline()
        run.send_files(*format_paths)
        risks = {key: (record.status, record.risks, record.version) for key, record in run.records().items()}
        results.append((risks, run.lessons(), run.worklist()))
    assert len(results[0][0]) > 300 and any(label for *_, label in results[0][1])
    assert [
        format_paths[0].name for format_paths, result in zip(paths, results, strict=True) if result != results[0]
    ] == []


LOCATED = fhir.stay(end=9, location=[{"location": {"reference": "Location/l"}, "period": {"start": fhir.stamp(0)}}])
ABOUT = {"id": "x", "subject": {"identifier": {"system": "s", "value": "1"}}, "effectiveDateTime": fhir.stamp(1)}
RESOURCES = [
    fhir.patient() | {"identifier": [{"system": "s", "value": "1"}], "deceasedDateTime": fhir.stamp(9)},
    fhir.patient("q") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]},
    LOCATED,
    formats.as_r5(LOCATED),
    {"resourceType": "Location", "id": "l", "name": "ICU", "partOf": {"reference": "Location/l"}},
    fhir.without(fhir.sepsis(1), "onsetDateTime") | {"encounter": {"reference": "Encounter/p-icu"}},
    {"resourceType": "DiagnosticReport", "contained": [fhir.measured("lactate", 2, 1)], **ABOUT},
    {"resourceType": "MedicationStatement", "medicationReference": {"reference": "Medication/m"}, **ABOUT},
    {"payload": {"operationType": "DELETE", "payloadId": "Observation/1", "payload": "e30="}},
]
TEXTS = [
    hl7.adt("A01", 0, more=[hl7.segment("DG1", f3="A41.9^^I10", f5=hl7.time(2))], f44=hl7.time(0), f6="MICU"),
    *(
        hl7.adt(trigger, hour, f45=hl7.time(5))
        for hour, trigger in enumerate(["A02", "A12", "A03", "A13", "A08", "A11"])
    ),
    hl7.oru(hl7.obx("lactate", 2, 1), hl7.obx("wbc", "<^2", 1, "C", f2="SN"), issued=2),
    hl7.merge("q", "p", 3),
    formats.as_xml(fhir.bundle(RESOURCES[:-1])),
    *(
        encode_row(row).decode()
        for row in [
            TableRow({"patient": "p", "time": "14/03/2024 09:30Z", "code": "2160-0", "value": "1,5", "unit": "mg/dL"}),
            TableRow(
                {"age": "61", "sex": "F", "sepsis_diagnosis": "1", "follow_up (h)": "9", "icu_unit": "MICU"},
                "wide",
                "r",
                dated=False,
            ),
            TableRow(
                {"person_id": "p", "year_of_birth": "1950", "death_datetime": "2024-03-02 00:00:00"}, "omop", "person"
            ),
            TableRow(
                {"person_id": "p", "visit_concept_id": "32037", "visit_start_date": "2024-03-01 10:00"},
                "omop",
                "visit_occurrence",
            ),
        ]
    ),
]
SCRAPS = st.sampled_from(
    [*"|^~\\&\r<>\"'{}[]:,-+.09 \0é", "", "99999999999", "1e999", "nan", "+9999", "\\u0000", "MSH|^~\\&|"]
)
READERS = [
    EventReader(layout(model), local, MappingSurvey())
    for model, local in [("icu-sepsis", site(time_zone="Asia/Tokyo")), ("oncology", site(patients={"identifier": "s"}))]
]


@st.composite
def damaged(draw):
    if draw(st.booleans()):
        text = draw(st.sampled_from(TEXTS))
        for _ in range(draw(st.integers(0, 3))):
            place = draw(st.randoms(use_true_random=False)).randrange(len(text))
            text = text[:place] + draw(SCRAPS) + text[place + draw(st.integers(0, 3)) :]
        return text.encode()
    event = json.loads(json.dumps(draw(st.sampled_from(RESOURCES))))
    for _ in range(draw(st.integers(0, 2))):
        holder = event
        key = draw(st.sampled_from(list(event)))
        while isinstance(holder[key], dict | list) and holder[key] and draw(st.integers(0, 9)) < 8:
            holder = holder[key]
            key = draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        holder[key] = draw(JSON_VALUES)
    return json.dumps(event).encode()


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    with Pipeline(folder / "a.db", frozen=True) as sepsis, Pipeline(folder / "b.db", "oncology", frozen=True) as other:
        yield sepsis, other


@settings(max_examples=settings().max_examples * 6)
@given(events=st.lists(damaged() | st.binary(max_size=20), min_size=1, max_size=6))
def test_no_event_makes_a_reader_or_an_updater_raise(workers, events):
    for reader, run in zip(READERS, workers, strict=True):
        readings = [read_message(reader, Event("here", body), NEVER) for body in events]
        assert all(reading.items for reading in readings)
        resources = [resource for reading in readings for resource in reading.resources()]
        names = [
            name
            for r in resources
            for name in (r.key, r.patient or "", *(n for k in r.links for n in (k.source, k.target)))
        ]
        assert all(name.isprintable() and len(name.encode()) < 2000 for name in names)  # or PostgreSQL would refuse it
        run.updater.apply(resources, fhir.at(30), [reading.to_dead_letter() for reading in readings])
        with open_spool([read_chunk(reader, [Event("here", body) for body in events])]) as spool:
            assert len(list(spool.facts_by_patient(reader.layout.spec))) <= spool.resource_count
