"""What the sender of a live event is told when several models read it, and when it is over the rate limit."""

import json
from concurrent.futures import Future
from functools import cache

import pytest

from wardcast import shipped
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import ignored_reason_of, refusal_of
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.transport.intake import EventIntake, IntakeLimitError
from wardcast.records.times import NEVER


@cache
def reader(*local_lactate_codes):
    layout = Layout(shipped.load_model_source("icu-sepsis", with_parameters=False).spec)
    return EventReader(layout, Site.model_validate({"codes": {"lactate": list(local_lactate_codes)}}))


def observations(*codes_and_values):
    resources = [
        {
            "resourceType": "Observation",
            "id": f"o{index}",
            "status": "final",
            "subject": {"reference": "Patient/p"},
            "code": {"coding": [{"system": "lab", "code": code}]},
            "effectiveDateTime": "2025-03-01T08:00:00Z",
            "valueQuantity": {"value": value, "unit": "mmol/L"},
        }
        for index, (code, value) in enumerate(codes_and_values)
    ]
    return "\n".join(map(json.dumps, resources)).encode()


def store_what_has_facts(readings):
    """Answer at once for each model, saying that only the resources with facts became current."""
    futures = [Future() for _ in readings]
    for future, reading in zip(futures, readings, strict=True):
        future.set_result([bool(resource.facts) for resource in reading.resources()])
    return futures


def intake(*readers, rate=1000, reporting_readers=0):
    return EventIntake(readers, store_what_has_facts, lambda: NEVER, rate, reporting_readers)


def test_an_item_counts_as_read_if_any_model_reads_it():
    reading, stored = intake(reader("lab|A"), reader("lab|B")).accept_event("test", observations(("A", 2), ("B", 3)))
    assert [ignored_reason_of(item) for item in reading.items] == [None, None]
    assert stored.result() == [True, True]


def test_one_models_refusal_reaches_the_sender():
    reading, _ = intake(reader(), reader("lab|B")).accept_event("test", observations(("B", 9000)))
    assert "outside the plausible" in refusal_of(reading.items[0]).reason


def test_a_candidate_models_refusal_does_not():
    with_candidate = intake(reader(), reader("lab|B"), reporting_readers=1)
    reading, _ = with_candidate.accept_event("test", observations(("B", 9000)))
    assert refusal_of(reading.items[0]) is None


def test_a_burst_past_the_rate_limit_is_taken_and_the_next_event_must_wait():
    limited = intake(reader("lab|A"), rate=1)
    limited.accept_event("test", observations(*[("A", 2)] * 100))
    with pytest.raises(IntakeLimitError) as refusal:
        limited.accept_event("test", observations(("A", 2)))
    assert 60 < refusal.value.retry_after <= 90
