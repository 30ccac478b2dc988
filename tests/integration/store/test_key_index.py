"""The index of keys finds exactly what is stored, as keys move from its table to runs and down their trie."""

import random

import numpy as np
import pytest
from sqlalchemy import func, select

from tests.support.pipeline import source
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch, digest_resource_key, join_digests
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.store import tables
from wardcast.store.database import open_store
from wardcast.store.privacy import removal
from wardcast.store.records import key_filter, key_index, key_runs, resources
from wardcast.store.records.key_filter import KeyFilter
from wardcast.updater.lifecycle.registration import register_model

VERSION = ResourceVersion(None, None, None, 2)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Yield a store whose runs and filter are so small that a few thousand keys fill several levels."""
    monkeypatch.setattr(key_index, "MIN_KEYS_PER_RUN", 100)
    monkeypatch.setattr(key_index, "MAX_GATHERED_KEYS", 30)
    monkeypatch.setattr(key_runs, "MAX_RUNS_PER_NODE", 3)
    monkeypatch.setattr(key_runs, "MIN_KEYS_TO_SPLIT", 100)
    monkeypatch.setattr(key_filter, "MIN_BLOCKS", 2)
    with open_store(str(tmp_path / "store.db"), updating=True) as opened:
        yield opened


def make_result(number, value=0.0):
    return Resource(f"Observation/{number}", VERSION, f"p{number % 7}", (Fact("pulse", value, number, number),))


def digest_all(numbers):
    return join_digests(digest_resource_key(f"Observation/{number}") for number in numbers)


def find_values(connection, model_id, numbers, known_keys=None):
    found = resources.find_by_digest(connection, model_id, digest_all(numbers), known_keys).to_objects()
    return {stored.resource.facts[0].effective: stored.resource.facts[0].value for stored in found}


def count_entries(connection, model_id):
    in_table = connection.scalar(select(func.count()).where(tables.resources.c.model == model_id))
    runs = key_runs.list_runs(connection, model_id)
    return in_table + sum(len(key_runs.load_hashes(connection, run)) for run in runs)


def test_the_index_agrees_with_a_dictionary(store):
    rng = random.Random(0)
    expected = {1: {}, 2: {}}
    filters = {1: KeyFilter(), 2: KeyFilter()}
    with store.write() as connection:
        for step in range(160):
            model_id = rng.choice([1, 1, 1, 2])
            values = expected[model_id]
            numbers = rng.sample(range(40_000), rng.choice([1, 20, 90, 300]))
            held = {number: values[number] for number in numbers if number in values}
            assert find_values(connection, model_id, numbers, filters[model_id]) == held

            withdrawn = rng.sample(sorted(values), min(len(values), rng.choice([0, 3])))
            outdated = resources.find_by_digest(connection, model_id, digest_all({*held, *withdrawn}))
            resources.remove(connection, model_id, outdated)
            batch = ResourceBatch.from_resources(make_result(number, float(step)) for number in numbers)
            resources.add(connection, model_id, [], 0, batch)
            for number in withdrawn:
                del values[number]
            values.update(dict.fromkeys(numbers, float(step)))

        assert max(run.node for run in key_runs.list_runs(connection, 1)) >= 0x100  # the third level
        for model_id, values in expected.items():
            assert find_values(connection, model_id, range(40_000), filters[model_id]) == values
            assert count_entries(connection, model_id) == len(values)


def test_erasure_and_purging_leave_no_entry(store):
    assert register_model(store, source("pulse")).id == 1
    with store.write() as connection:
        for model_id in (1, 2):
            for first in range(0, 1400, 140):
                resources.add(connection, model_id, list(map(make_result, range(first, first + 140))), 0)
        removal.remove_patient(connection, 1, ["p0"], 0)
        assert count_entries(connection, 1) == 1200
        while removal.purge_retired_model_batch(connection, 1):
            pass
        assert set(connection.scalars(select(tables.key_pages.c.model).union(select(tables.key_runs.c.model)))) == {2}
        assert len(find_values(connection, 2, range(1400))) == 1400


def test_keys_that_are_added_while_another_model_is_purged_mix_with_none_of_its_own(store):
    assert register_model(store, source("pulse")).id == 1
    with store.write() as connection:
        for model_id, first, count in ((2, 0, 140), (1, 10_000, 1000)):
            resources.add(connection, model_id, list(map(make_result, range(first, first + count))), 0)
        while key_runs.list_runs(connection, 1):
            removal.purge_retired_model_batch(connection, 1)
        resources.add(connection, 2, list(map(make_result, range(140, 280))), 0)
        assert count_entries(connection, 2) == 280


def test_the_filter_passes_every_stored_key_and_few_others(store):
    rng = np.random.default_rng(0)
    stored, new = rng.integers(2**63, size=(2, 20_000))
    known_keys = KeyFilter()
    with store.write() as connection:
        for hashes in np.split(stored, 20):
            key_runs.add(connection, 1, hashes, np.ones_like(hashes))
            assert known_keys.may_hold(connection, 1, hashes).all()
        assert known_keys.may_hold(connection, 1, stored).all()
        assert known_keys.may_hold(connection, 1, new).mean() < 0.005
