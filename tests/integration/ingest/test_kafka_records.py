"""Records of the events topic give the same whether they are read as columns or one by one."""

import gzip
import random
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from tests.support.feeds import fhir
from tests.support.reading import layout
from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.transport.intake_counter import IntakeCounter
from wardcast.ingest.transport.kafka_relay import find_fact_partitions
from wardcast.ingest.transport.record_reading import RecordReader
from wardcast.ingest.transport.site_readers import SiteReaders
from wardcast.records.resource_batch import ResourceBatch, digest_resource_key
from wardcast.store import tables
from wardcast.store.sql.bulk import checksum

NO_EFFECT_HEADER = (("trace", b"1"),)
"""A record with any header is read by itself."""


class Record(NamedTuple):
    """The fields of aiokafka's record that the relay reads."""

    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    value: bytes | None
    headers: tuple = ()
    topic: str = "events"


def build_awkward_event(generator, hours):
    who = f"p{generator.randrange(12)}"
    pulse = fhir.measured("heart_rate", generator.randrange(60, 120), hours, who)
    rare_events = [
        fhir.stay(who, hours),
        fhir.deleted(pulse),
        fhir.bundle([pulse, fhir.measured("lactate", 2, hours, who)]),
        fhir.measured("temperature", 99.5, hours, who, unit="[degF]", issued=hours + 0.01),
        fhir.measured("heart_rate", 80, hours + generator.choice([0.2, 3, 30, 9000]), who),
        fhir.measured("heart_rate", 80, hours, who, unit="furlongs"),
        fhir.measured("heart_rate", 8000, hours, who),
        pulse
        | {"id": "again", "meta": {"versionId": "2", "lastUpdated": fhir.stamp(hours + generator.choice([0, 99]))}},
        pulse | {"code": fhir.coded("0000-0")},
        pulse | {"status": "entered-in-error"},
        fhir.without(pulse, "subject"),
        gzip.compress(fhir.encoded(pulse)),
        fhir.encoded(pulse) + b"\n" + fhir.encoded(pulse),
        b"{",
    ]
    return fhir.encoded(pulse if generator.random() < 0.7 else generator.choice(rare_events))


def build_records(seed):
    generator = random.Random(seed)
    records = []
    for partition in range(3):
        hours = 1.0
        for offset in range(200):
            hours += generator.choice([0] * 20 + [0.001, 0.01, 5])
            value = build_awkward_event(generator, hours) if offset != 7 else None
            records.append(Record(partition, 2 * offset, fhir.at(hours), timestamp_type=int(offset > 3), value=value))
    return records


def read_all(run, records, clock, other_models=()):
    """Return all that can be seen of the reading of some records, and how many were read as columns."""
    stored = run.updater.stored_model
    reader = EventReader(stored.model.layout, survey=MappingSurvey())
    guard = ClockGuard(run.store, stored) if clock == "events" else None
    readers = [reader, *(EventReader(layout(model), survey=MappingSurvey()) for model in other_models)]
    reading = RecordReader(SiteReaders(readers, keeps_unmapped=True), 0, guard, now=fhir.at(2)).read(records)
    unmapped_codes = reader.survey.unmapped_codes.copy()
    counter = IntakeCounter(run.store, reader, readers)
    with counter.save_in_background():
        counter.count_items(reading.items_to_count, reading.columns_to_count)
    with run.store.write() as connection:
        arrivals = sorted(connection.execute(tables.arrivals.delete().returning(tables.arrivals)))
        counts = sorted(connection.execute(tables.intake.delete().returning(tables.intake)))
    seen = {
        "resources": ResourceBatch.concatenate(reading.resources).to_resources(),
        "dead letters": reading.dead_letters,
        "unmapped": reading.unmapped,
        "unmapped codes": unmapped_codes,
        "latest known": reading.latest_known_by_partition,
        "arrivals": arrivals,
        "counts": [(row.kind, row.what, row[-1]) for row in counts],
        "guard": guard and (guard.surely_accepted_until, list(guard._recent_patients.items())),
    }
    return seen, sum(map(len, reading.columns_to_count))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("clock", ["wall", "events"])
def test_columns_give_what_single_readings_do(pipeline, clock, seed):
    run = pipeline("icu-sepsis")
    records = build_records(seed)
    seen, column_count = read_all(run, records, clock)
    expected, none_as_columns = read_all(run, [record._replace(headers=NO_EFFECT_HEADER) for record in records], clock)
    assert seen == expected
    assert seen["dead letters"] and seen["unmapped"]
    assert column_count > len(records) / 2 and none_as_columns == 0


@pytest.mark.parametrize("clock", ["wall", "events"])
def test_so_they_do_for_the_codes_that_only_another_model_binds(pipeline, clock):
    run = pipeline("icu-kidney")  # which has no use for a pulse
    records = build_records(0)
    seen, column_count = read_all(run, records, clock, ["icu-sepsis"])
    expected, _ = read_all(
        run, [record._replace(headers=NO_EFFECT_HEADER) for record in records], clock, ["icu-sepsis"]
    )
    for result in (seen, expected):
        result["resources"] = [
            replace(resource, key=digest_resource_key(resource.key)) for resource in result["resources"]
        ]
    assert seen == expected
    assert seen["unmapped"]
    assert column_count > len(records) / 3


def test_a_resource_goes_to_its_patients_partition_or_else_to_its_keys(pipeline):
    seen, _ = read_all(pipeline("icu-sepsis"), build_records(0), "wall")
    resources = seen["resources"]
    assert any(resource.patient is None for resource in resources)
    partitions = find_fact_partitions(ResourceBatch.from_resources(resources), 5)
    assert partitions.tolist() == [checksum(resource.patient or resource.key) % 5 for resource in resources]
