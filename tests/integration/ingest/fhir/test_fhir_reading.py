"""FHIR events become facts: values, units, references, versions, file layouts, and what is refused."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import fhir
from tests.support.feeds.arbitrary_json import JSON_VALUES
from tests.support.feeds.fhir import at, bundle, coded, measured, patient, sepsis, stamp, stay, without
from tests.support.pipeline import source
from tests.support.reading import Read
from tests.support.spools import spool_files
from wardcast.features.layout import Layout
from wardcast.ingest import event_splitting
from wardcast.ingest.checks.dry_run import build_check_report
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files import chunks
from wardcast.ingest.files.spool import open_spool
from wardcast.ingest.items import CompositeItem, IgnoredItem, refusal_of
from wardcast.ingest.spooling.second_process import SecondProcess
from wardcast.records.events import Event, Refusal
from wardcast.records.resources import Resource

LAYOUT = Layout(source("icu-sepsis").spec)
READER = EventReader(LAYOUT)
LACTATE = measured("lactate", 2.5, 1, id="lab")


def read(event, **options):
    return list(READER.read(json.dumps(event).encode(), "here", **options))


def values(event):
    return {fact.variable: fact.value for item in read(event) for fact in item.facts}


def checked(path):
    with spool_files(READER, path) as spool:
        return {
            key: value
            for key, value in build_check_report(READER, spool).items()
            if key in ("facts", "episodes", "ignored", "refused")
        }


@pytest.mark.parametrize(
    ("event", "wanted"),
    [
        (measured("temperature", 98.6, 1, unit="[degF]"), {"temperature": 37}),
        (measured("fio2", 40, 1, unit="%"), {"fio2": 0.4}),
        (measured("lactate", 18.016, 1, unit="MG/dl"), {"lactate": 2}),
        (LACTATE | {"valueQuantity": {"value": "2.5", "unit": "mmol/L", "comparator": ">"}}, {"lactate": 2.5}),
        (LACTATE | {"code": {"coding": [{"code": "local"}, *LACTATE["code"]["coding"]]}}, {"lactate": 2.5}),
        (without(LACTATE, "valueQuantity") | {"code": coded("11558-4"), "valueString": "7.31"}, {"ph": 7.31}),
        (measured("fio2", 93, 1, unit="%", code=coded("2708-6")), {"sao2": 93}),
        (measured("fio2", 93, 1, unit="%", code=coded("2708-6", "59408-5")), {"spo2": 93}),
        (measured("fio2", 93, 1, unit="%", code=coded("2708-6"), category=[coded("vital-signs")]), {"spo2": 93}),
        (
            without(LACTATE, "valueQuantity")
            | {
                "code": coded("85354-9"),
                "component": [
                    {"code": coded("8480-6"), "valueQuantity": {"value": 120, "unit": "mmHg"}},
                    {"code": coded("8462-4"), "dataAbsentReason": coded("error")},
                ],
            },
            {"systolic_bp": 120},
        ),
        (stay(serviceType=coded("SICU", system="local")), {"icu_stay": 1, "icu_unit": 1}),
        (without(stay(), "type", "partOf"), {"hospital_stay": 1}),
        (stay(end=5, status="in-progress"), {"icu_stay": 1}),
    ],
)
def test_values_are_read_into_the_models_variables_and_units(event, wanted):
    assert values(event) == wanted


@pytest.mark.parametrize("extra_fields", [{}, {"component": [{}]}], ids=["the short way", "the long way"])
def test_a_fact_is_known_when_issued_but_never_before_it_was_effective(extra_fields):
    for issued, known in [(None, 1), (4, 4), (0, 1)]:
        event = measured("lactate", 2, 1, issued=issued, effectiveDateTime="2024-03-01T06:30:00+05:30", **extra_fields)
        [fact] = read(event)[0].facts
        assert (fact.effective, fact.known) == (at(1), at(known))


@pytest.mark.parametrize(
    "reference", ["Patient/p", "https://ehr.example/r4/Patient/p", "Patient/p/_history/3", "urn:uuid:1"]
)
def test_every_form_of_reference_finds_the_patient(reference):
    entries = [
        {"resource": LACTATE | {"subject": {"reference": reference}}},
        {"fullUrl": "urn:uuid:1", "resource": patient()},
    ]
    assert [item.patient for item in read({"resourceType": "Bundle", "entry": entries})] == ["p", "p"]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (measured("lactate", 2, 1, unit="mg/L", id="lab-88"), 'Observation/lab-88 gives lactate in "mg/L", which'),
        (LACTATE | {"valueQuantity": {"value": 2}}, "with no unit"),
        (LACTATE | {"valueQuantity": LACTATE["valueQuantity"] | {"code": "mg/L"}}, 'in "mg/L"'),
        (LACTATE | {"valueQuantity": {"value": "NaN", "unit": "mmol/L"}}, "outside the plausible"),
        (measured("temperature", 37, 1, unit="[degF]"), "outside the plausible"),
        (measured("fio2", 40, 1), "outside the plausible"),
        (measured("fio2", 4, 1, unit="L/min"), "does not know"),
        (without(LACTATE, "valueQuantity") | {"valueString": "haemolysed"}, "not one number"),
        (without(LACTATE, "subject"), "no subject"),
        (LACTATE | {"subject": {"reference": "Patient?name=Ann"}}, "names no patient"),
        (without(LACTATE, "effectiveDateTime"), "no effective time"),
        (LACTATE | {"effectiveDateTime": "2024-03-01"}, "too coarse"),
        (LACTATE | {"effectiveDateTime": "2024-03-01T10:00:00"}, "no time zone"),
        (LACTATE | {"effectiveDateTime": "03/04/2024 10:00"}, "ISO 8601"),
        (LACTATE | {"effectiveDateTime": "3024-03-01T10:00:00Z"}, "outside the years"),
        (LACTATE | {"status": "done"}, "status"),
        (LACTATE | {"code": "32693-4"}, "not valid FHIR"),
        (LACTATE | {"resourceType": "observation"}, 'Did you mean "Observation"'),
        (LACTATE | {"resourceType": "Observation "}, 'Did you mean "Observation"'),
        (stay(start=5, end=1), "ends before it starts"),
        (stay(status="finished"), "no end"),
        (without(sepsis(1), "onsetDateTime", "recordedDate"), "when it began"),
        (without(patient(), "id"), "no id"),
        ({"hello": "world"}, "not a FHIR resource"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_reason_and_never_stops_the_rest(event, reason):
    before, refused, after = read(bundle([patient(), event, stay()]))
    refusal = refusal_of(refused)
    assert isinstance(before, Resource) and isinstance(after, Resource)
    assert reason in refusal.reason
    assert refusal.where == "here entry 2"


def test_entries_with_no_id_stay_apart_whatever_their_urls():
    url = "https://ehr.example/FHIR/Observation"
    entries = [
        {"resource": without(measured("lactate", 2, hour), "id"), "fullUrl": url, "request": {"url": url}}
        for hour in range(5)
    ]
    assert len({item.key for item in read({"resourceType": "Bundle", "entry": entries})}) == 5


def test_a_stamp_far_ahead_of_the_clock_is_refused():
    assert isinstance(read(LACTATE, now=at(0.9))[0], Resource)
    assert "ahead of the clock" in refusal_of(read(LACTATE, now=at(0))[0]).reason


def test_nesting_past_the_limit_is_refused():
    event = LACTATE
    for _ in range(9):
        event = bundle([event])
    assert "limit" in read(event)[0].reason
    deep = b'{"resourceType": "Observation", "x": ' + b"[" * 100_000
    assert [type(item) for item in READER.read(deep, "here")] == [Refusal]


@pytest.mark.parametrize(
    ("earlier", "later", "wanted"),
    [
        ({}, {"status": "corrected"}, [4]),
        ({"issued": stamp(2)}, {"status": "amended"}, [4]),
        ({"issued": stamp(2), "status": "corrected"}, {"issued": stamp(3)}, [4]),
        ({"meta": {"versionId": "9"}}, {"meta": {"versionId": "10"}}, [4]),
        (
            {"meta": {"lastUpdated": stamp(2), "versionId": "1-1"}, "issued": stamp(5)},
            {"meta": {"lastUpdated": stamp(3)}},
            [4],
        ),
        ({}, {"status": "entered-in-error", "subject": None}, []),
        ({}, {"status": "corrected", "valueQuantity": None}, []),
        ({}, {"status": "corrected", "code": coded("0000-0")}, []),
    ],
)
def test_the_later_version_wins_in_either_order(tmp_path, earlier, later, wanted):
    versions = [LACTATE | earlier, measured("lactate", 4, 0.5, id="lab") | later]
    for events in (versions, versions[::-1]):
        assert [fact["value"] for fact in checked(fhir.write(tmp_path / "e.ndjson", events))["facts"]] == wanted


def test_arrival_decides_only_a_tie_and_a_deletion_wins_in_either_order(tmp_path):
    tie = measured("lactate", 4, 0.5, id="lab")
    gone = fhir.deleted(LACTATE)
    anonymous = without(LACTATE, "id")
    for events, wanted in [
        ([LACTATE, tie], [4]),
        ([gone, LACTATE], []),
        ([LACTATE, gone], []),
        ([anonymous] * 2, [2.5]),
    ]:
        assert [fact["value"] for fact in checked(fhir.write(tmp_path / "e.ndjson", events))["facts"]] == wanted


EVENTS = [patient(), stay(), LACTATE, {"resourceType": "Organization", "id": "o"}]
LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\ufeff\n\n" + LINES.replace("\n", "\r\n\r\n").rstrip(),
        json.dumps(bundle(EVENTS)),
        "\ufeff" + json.dumps(bundle(EVENTS), indent=2),
        json.dumps(bundle(EVENTS), indent=0),
        json.dumps(EVENTS),
        "[" + ",\n".join(map(json.dumps, EVENTS)) + "\n]",
        '{"resourceType": "Bundle",\n"entry": [\n'
        + ",\n".join(json.dumps({"resource": e}) for e in [bundle(EVENTS)])
        + "\n]}",
    ],
    ids=range(8),
)
def test_a_file_gives_the_same_result_however_it_was_saved(tmp_path, text, compress):
    (tmp_path / "events.json").write_bytes(compress(text.encode()))
    fact = {"patient": "p", "variable": "lactate", "value": 2.5, "unit": "mmol/L", "effective": stamp(1)}
    ignored = {"a resource type that the model does not read": 1}
    assert checked(tmp_path) == {"facts": [fact], "episodes": 1, "ignored": ignored, "refused": []}


@pytest.mark.parametrize("junk", [b"Export of 1 March", b'{"resourceType": "Obs', b"{", b"\xff\x00", b"x" * 3000])
def test_a_damaged_first_line_costs_only_itself(tmp_path, monkeypatch, junk):
    monkeypatch.setattr(event_splitting, "MAX_EVENT_BYTES", 2000)
    path = tmp_path / "e.ndjson"
    path.write_bytes(junk + b"\n" + LINES.encode())
    result = checked(path)
    assert (len(result["facts"]), [refusal["where"] for refusal in result["refused"]]) == (1, [f"{path}:1"])


def test_a_cut_off_gzip_file_gives_what_it_has_and_says_so(tmp_path):
    path = tmp_path / "e.ndjson.gz"
    path.write_bytes(gzip.compress(LINES.encode())[:-6])
    result = checked(path)
    assert len(result["facts"]) == 1
    assert "cut off" in result["refused"][0]["reason"]


def test_two_processes_read_what_one_does(tmp_path, monkeypatch):
    events = [measured("lactate", 2 if i % 999 else 99, i % 7, id=f"l{i % 6000}") for i in range(9000)]
    fhir.write(tmp_path / "a.ndjson", events)
    fhir.write(tmp_path / "b.ndjson", [*EVENTS, fhir.deleted(events[1])])
    alone = checked(tmp_path)
    monkeypatch.setattr(chunks, "PARALLEL_READ_MIN_BYTES", 0)
    assert checked(tmp_path) == alone  # it need not wait for the second process
    monkeypatch.setattr(SecondProcess, "is_ready", lambda _: True)
    assert checked(tmp_path) == alone
    monkeypatch.setattr("sys.executable", "false")  # nor does it matter if that cannot start
    assert checked(tmp_path) == alone
    assert len(alone["refused"]) == 10


@settings(max_examples=600)
@given(data=st.data())
def test_no_damage_to_an_event_makes_the_reader_raise(data):
    lactate = LACTATE | {"meta": {"versionId": "1", "lastUpdated": stamp(1)}, "issued": stamp(2), "valueInteger": 1}
    event = json.loads(json.dumps(bundle([patient(), stay(end=2), lactate, sepsis(1), fhir.deleted(LACTATE)])))
    for _ in range(3):
        holder = event
        key = "entry"
        while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 9)) < 9:
            holder = holder[key]
            key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        holder[key] = data.draw(JSON_VALUES)
    items = read(event)
    assert all(isinstance(item, Resource | IgnoredItem | Refusal | CompositeItem) for item in items)
    with open_spool([chunks.read_chunk(READER, [Event("here", json.dumps(event).encode())])]) as spool:
        assert build_check_report(READER, spool)["episodes"] <= 1


def test_every_public_r4_example_is_read_ignored_or_refused(data):
    result = checked(data / "fhir" / "synthea-r4-bundles")
    assert {"heart_rate", "systolic_bp", "hematocrit"} <= {fact["variable"] for fact in result["facts"]}
    assert sum(checked(data / "fhir" / "hl7-r4-examples")["ignored"].values()) > 500


def test_a_result_issued_on_a_bare_date_can_be_withdrawn_under_a_yearly_model():
    reader = EventReader(Layout(source("survival").spec))
    result = LACTATE | {"issued": "2024-03-02"}
    [final], [withdrawn] = (
        reader.read(json.dumps(event).encode(), "here") for event in (result, result | {"status": "entered-in-error"})
    )
    assert final.facts[0].known == at(36)
    assert withdrawn.tombstone.version.supersedes(final.version)


def test_the_types_to_choose_from_are_listed_in_the_same_order_in_every_process():
    [reason] = Read({"resourceType": "?"}).refused
    choices = reason.partition("Choose from: ")[2].removesuffix(", ...").split(", ")
    assert len(choices) > 5
    assert choices == sorted(choices)
