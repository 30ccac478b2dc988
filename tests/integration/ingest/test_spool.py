"""The spool's sorts give what sorting in memory would, however its resources are cut into chunks and buckets."""

import random
from collections import Counter, defaultdict

import pytest

from tests.support.reading import layout
from wardcast.ingest.files import spool as spool_module
from wardcast.ingest.files.chunks import EventChunk
from wardcast.ingest.files.spool import open_spool
from wardcast.ingest.spooling import batch_table
from wardcast.records.deferred_references import LinkType, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import ALWAYS

MERGE = Resource(
    "Patient/merge",
    ResourceVersion(None, None, None, ResourceStatus.FINAL),
    links=(ResourceLink(LinkType.REPLACED_BY, "p1", "p30"),),
)


def draw_resources(seed):
    """Return resources with few distinct times, one very large patient, and many that share a key."""
    generator = random.Random(seed)
    resources = [MERGE]
    for number in range(3000):
        known = generator.choice([ALWAYS, 5, generator.randrange(400)])
        facts = [Fact("heart_rate", number, known, known), Fact("lactate", 1, known, known)]
        facts = facts[: generator.choice([0, 1, 1, 1, 2])]
        patient = generator.choice(["p7", f"p{generator.randrange(40)}"]) if facts else None
        version = ResourceVersion(None, None, generator.choice([None, 1, 2]), ResourceStatus.FINAL)
        resources.append(Resource(f"Observation/{generator.randrange(6000)}", version, patient, tuple(facts)))
    return resources


def cut_into_chunks(resources, size):
    for start in range(0, len(resources), size):
        batch = ResourceBatch.from_resources(resources[start : start + size])
        yield EventChunk(len(batch), batch, [], Counter(), Counter())


def find_newest_positions(resources):
    newest_by_key = {}
    for position, resource in enumerate(resources):
        newest = newest_by_key.get(resource.key)
        if newest is None or resource.version.supersedes(resources[newest].version):
            newest_by_key[resource.key] = position
    return newest_by_key


def list_contents(resources):
    return [(resource.version, resource.patient, resource.facts) for resource in resources]


@pytest.fixture(autouse=True)
def _use_small_buckets(monkeypatch):
    monkeypatch.setattr(batch_table, "BUCKET_SIZE", 100)
    monkeypatch.setattr(spool_module, "_FIRST_PATIENTS", 9)
    monkeypatch.setattr(batch_table, "SAMPLE_INTERVAL", 7)


@pytest.mark.parametrize(("seed", "chunk_size"), [(0, 37), (1, 5000)])
def test_a_replay_gets_each_version_by_time_until_the_newest(seed, chunk_size):
    resources = draw_resources(seed)
    places = [(resource.known_time_range()[0], position) for position, resource in enumerate(resources)]
    newest = find_newest_positions(resources)
    kept = sorted(
        place for place, resource in zip(places, resources, strict=True) if place <= places[newest[resource.key]]
    )
    expected = list_contents(resources[position] for _, position in kept)
    first_times = {}
    for known, position in kept:
        first_times.setdefault(resources[position].key, known)
    corrections = {known for known, position in kept if known > first_times[resources[position].key]}

    with open_spool(cut_into_chunks(resources, chunk_size)) as spool:
        assert (spool.resource_count, spool.correction_times) == (len(expected), sorted(corrections))
        for skip in (0, 1234, len(expected)):
            batches = list(spool.batches_in_time_order(skip))
            assert all(batches)
            assert list_contents(ResourceBatch.concatenate(batches).to_resources()) == expected[skip:]
        if chunk_size < 100:
            assert max(map(len, spool.batches_in_time_order())) < len(expected) / 8


@pytest.mark.parametrize(("seed", "chunk_size"), [(0, 37), (1, 5000)])
def test_a_study_gets_each_patients_newest_facts_in_the_files_order(seed, chunk_size):
    resources = draw_resources(seed)
    expected = defaultdict(list)
    for position in sorted(find_newest_positions(resources).values()):
        resource = resources[position]
        if resource.patient == "p1":
            expected["p30"] += [fact for fact in resource.facts if fact.effective != ALWAYS]
        elif resource.patient:
            expected[resource.patient] += resource.facts

    with open_spool(cut_into_chunks(resources, chunk_size)) as spool:
        for _ in range(2):
            patients = spool.facts_by_patient(layout().spec)
            assert [(patient, list(facts)) for patient, facts in patients] == sorted(expected.items())


def test_long_series_are_sorted_a_few_at_a_time():
    def build_series(number):
        facts = tuple(Fact("heart_rate", 80, time, time) for time in range(-number, 50 - number))
        return Resource(f"Observation/{number}", MERGE.version, "p", facts)

    with open_spool(cut_into_chunks(list(map(build_series, range(90))), 3)) as spool:
        sizes = list(map(len, spool.batches_in_time_order()))
    assert sum(sizes) == 90
    assert max(sizes) <= 3


def test_the_digest_changes_with_any_value_patient_or_order():
    def digest(resources):
        with open_spool(cut_into_chunks(resources, 100)) as spool:
            return spool.digest

    def pulse(number, patient="p", value=80, variable="heart_rate"):
        return Resource(f"Observation/{number}", MERGE.version, patient, (Fact(variable, value, 1, 1),))

    inputs = [
        [pulse(1), pulse(2)],
        [pulse(2), pulse(1)],
        [pulse(1), pulse(2, value=81)],
        [pulse(1, "q"), pulse(2, "q")],
        [pulse(1, variable="lactate"), pulse(2, variable="lactate")],
        [pulse(1), pulse(2), MERGE],
    ]
    assert len(set(map(digest, inputs))) == len(inputs)
    assert digest(inputs[0]) == digest(inputs[0])
