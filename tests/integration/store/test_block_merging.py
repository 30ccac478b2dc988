"""Merging small blocks changes how many rows hold a patient's resources, and nothing else."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from tests.support.pipeline import Pipeline
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.store import tables
from wardcast.store.privacy import removal
from wardcast.store.records import block_merging, key_index, key_runs, patient_records, resources
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.sql.bulk import WriteConflictError
from wardcast.updater.engine.conflict_resolution import upsert_resources

PATIENTS = ["ann", "bob"]


def make_reading(number, patient_id="ann", variables=("heart_rate",), edition=0):
    facts = tuple(Fact(variable, edition + 0.5, number, number) for variable in variables)
    version = ResourceVersion(None, edition if number % 3 else None, edition, 2, (1, 0, 0, 0) if number % 2 else None)
    return Resource(f"Observation/{number}", version, patient_id if facts else None, facts)


def count_blocks(connection):
    return connection.scalar(select(func.count()).where(tables.parcels.c.patient.is_not(None)))


def check_readings_sent_singly(location, monkeypatch, count):
    monkeypatch.setattr(block_merging, "KEYS_PER_PROMPT", 4)
    monkeypatch.setattr(block_merging, "MIN_BLOCKS_TO_MERGE", 4)
    monkeypatch.setattr(key_index, "MAX_GATHERED_KEYS", 30)
    monkeypatch.setattr(key_index, "MIN_KEYS_PER_RUN", 10)
    random = Random(0)
    kinds = [("heart_rate",)] * 6 + [("lactate",), ("systolic_bp", "mean_bp"), ()]
    current = {}
    key_filter = KeyFilter()
    with Pipeline(location, frozen=True) as run, run.store.write() as connection:
        model_id = run.stored.id
        for step in range(count):
            number = random.randrange(step + 1) if random.random() < 0.2 else step  # some replace an earlier one
            resource = make_reading(number, random.choice(PATIENTS), random.choice(kinds), edition=step)
            current[resource.key] = resource
            batch = ResourceBatch.from_resources([resource])
            upsert_resources(connection, model_id, batch, 10, run.updater.clock_policy, key_filter)

        assert count_blocks(connection) < count / 5
        stored_by_key = resources.find(connection, model_id, current)
        assert {key: stored.resource for key, stored in stored_by_key.items()} == current
        for patient_id in PATIENTS:
            facts = [fact for resource in current.values() if resource.patient == patient_id for fact in resource.facts]
            assert Counter(patient_records.load_direct_facts(connection, model_id, patient_id)) == Counter(facts)

        removal.remove_patient(connection, model_id, PATIENTS, 10)
        key_count = connection.scalar(select(func.count()).select_from(tables.resources))
        if connection.dialect.name == "sqlite":
            runs = key_runs.list_runs(connection, model_id)
            key_count += sum(len(key_runs.load_hashes(connection, key_run)) for key_run in runs)
        assert count_blocks(connection) == 0
        assert key_count == sum(resource.patient is None for resource in current.values())  # only the tombstones'


def test_readings_sent_singly_end_in_few_blocks_and_can_be_corrected_and_erased(tmp_path, monkeypatch):
    check_readings_sent_singly(tmp_path / "store.db", monkeypatch, 800)


def test_the_same_in_postgresql(database, monkeypatch):
    check_readings_sent_singly(database, monkeypatch, 300)


def test_a_merge_and_another_workers_correction_lose_nothing(database, monkeypatch):
    monkeypatch.setattr(block_merging, "KEYS_PER_PROMPT", 1)
    readings = [make_reading(number) for number in range(block_merging.MIN_BLOCKS_TO_MERGE + 5)]
    prompt = ResourceBatch.from_resources(readings[-1:]).rows["digest"]
    with Pipeline(database, frozen=True) as run:
        model_id = run.stored.id
        with run.store.write() as connection:
            for reading in readings:
                resources.add(connection, model_id, [], 0, ResourceBatch.from_resources([reading]))
            found = resources.find(connection, model_id, [reading.key for reading in readings])

        corrected = replace(readings[0], facts=(Fact("heart_rate", 99, 0, 0),))
        with run.store.write() as correcting:
            resources.remove(correcting, model_id, [found[corrected.key]])
            with run.store.write() as merging:  # it passes over the locked block
                block_merging.merge_if_due(merging, model_id, prompt)
            resources.add(correcting, model_id, [corrected], 0)
        with pytest.raises(WriteConflictError), run.store.write() as late:
            resources.remove(late, model_id, [found[readings[1].key]])

        with run.store.read() as connection:
            assert count_blocks(connection) == 2
            stored_by_key = resources.find(connection, model_id, found)
        assert [stored_by_key[reading.key].resource for reading in readings] == [corrected, *readings[1:]]
