"""The fast path for simple Observations must agree with the full reader."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import fhir
from tests.support.pipeline import source
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath

READER = EventReader(Layout(source("icu-sepsis").spec))
CHANGES = {
    "id": [None, "", "a/b", "other"],
    "status": [None, "amended", "cancelled", "registered", "PRELIMINARY", "odd"],
    "meta": [{}, {"versionId": "3"}, {"lastUpdated": fhir.stamp(4), "versionId": "1-1"}, {"lastUpdated": "soon"}],
    "subject": [None, {"reference": "Group/7"}, {"reference": "urn:uuid:7"}, {"identifier": {"value": "7"}}],
    "code": [None, fhir.coded("2708-6"), fhir.coded("nothing"), fhir.coded("nothing", "8310-5")],
    "category": [[], [fhir.coded("vital-signs")]],
    "effectiveDateTime": [None, "2025-01-01", "2025-01-01T03:00:00", fhir.stamp(900)],
    "issued": [fhir.stamp(0), fhir.stamp(5), "2025-01-01", fhir.stamp(900)],
    "valueQuantity": [
        None,
        {"unit": "/min"},
        {"value": 1e6, "unit": "/min"},
        {"value": 99, "unit": "degF"},
        {"value": 95, "code": "%", "unit": "percent"},
    ],
    "focus": [[{"reference": "Patient/fetus"}], [{"reference": "Device/monitor"}]],
    "modifierExtension": [[{"url": "http://example.org/negated"}]],
    "implicitRules": ["http://example.org/rules"],
    "dataAbsentReason": [fhir.coded("error")],
    "valueString": ["72 /min"],
    "component": [[{"code": fhir.coded("9279-1"), "valueQuantity": {"value": 18, "unit": "/min"}}]],
}
ELEMENTS_AND_VALUES = [(element, value) for element, values in CHANGES.items() for value in values]


def test_the_fast_path_reads_each_observation_as_the_full_reader_does(monkeypatch):
    fast_path_results = []
    read_by_fast_path = ObservationFastPath.read

    def read_and_record(*arguments):
        fast_path_results.append(read_by_fast_path(*arguments))
        return fast_path_results[-1]

    @settings(max_examples=400)
    @given(st.lists(st.sampled_from(ELEMENTS_AND_VALUES), max_size=3))
    def compare(changes):
        event = fhir.measured("heart_rate", 80, 3) | dict(changes)
        body = json.dumps({key: value for key, value in event.items() if value is not None}).encode()
        with monkeypatch.context() as patch:
            patch.setattr(ObservationFastPath, "read", lambda *_: None)
            by_full_reader = list(READER.read(body, "here", fhir.at(10)))
        with monkeypatch.context() as patch:
            patch.setattr(ObservationFastPath, "read", read_and_record)
            assert list(READER.read(body, "here", fhir.at(10))) == by_full_reader

    compare()
    assert 20 < fast_path_results.count(None) < len(fast_path_results) - 20
