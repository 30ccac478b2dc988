"""Slices that are stored in blocks read back as a plain dictionary of them would."""

import random

import numpy as np
import pytest

from tests.support.pipeline import source
from wardcast.records.times import ALWAYS, HOUR, MINUTE, NEVER
from wardcast.scoring.slice_batch import SliceBatch, SliceExtras, SliceWidths
from wardcast.store.database import open_store
from wardcast.store.records import slices
from wardcast.updater.lifecycle.registration import register_model

PATIENT_IDS = ["a", "b", "c"]


@pytest.fixture
def store_and_model(tmp_path):
    with open_store(str(tmp_path / "s.db"), updating=True) as store:
        stored = register_model(store, source("pulse"))
        with store.write() as connection:
            yield connection, stored


def build_batch(stored, marks):
    """Return a slice for each (patient, time), with its mark as its number and, if that is odd, as its caution."""
    keys = sorted(marks)
    patients = np.array([PATIENT_IDS.index(patient_id) for patient_id, _ in keys], np.int64)
    batch = SliceBatch.allocate(PATIENT_IDS, patients, SliceWidths.for_model(stored.model))
    batch["time"][:] = [time for _, time in keys]
    batch["number"][:] = [marks[key] for key in keys]
    batch.extras[:] = [SliceExtras(caution=str(marks[key])) if marks[key] % 2 else None for key in keys]
    return batch


def read_marks(batch):
    marks = {}
    for row, patient in enumerate(batch.patients):
        mark = int(batch["number"][row])
        assert batch.extras[row] == (SliceExtras(caution=str(mark)) if mark % 2 else None)
        marks[batch.patient_ids[patient], int(batch["time"][row])] = mark
    assert list(marks) == sorted(marks, key=lambda key: (batch.patient_ids.index(key[0]), key[1]))
    assert len(marks) == len(batch)
    return marks


def write_at_random(connection, stored, chance):
    """Write runs of slices that overlap, interleave and lie on both sides of 1970. Return what should be stored."""
    expected = {}
    for _ in range(12):
        marks = {}
        for patient_id in chance.sample(PATIENT_IDS, 2):
            start = chance.randrange(-60, 60) * HOUR + chance.choice([0, 0, 20 * MINUTE])
            marks |= {(patient_id, start + hour * HOUR): chance.randrange(99) for hour in range(chance.randint(1, 40))}
        slices.rewrite(connection, stored.id, build_batch(stored, marks))
        expected |= marks
    return expected


@pytest.mark.parametrize("seed", range(5))
def test_every_query_gives_what_was_last_written(store_and_model, seed, monkeypatch):
    connection, stored = store_and_model
    monkeypatch.setattr(slices, "SLICES_IN_A_CHUNK", 20)
    monkeypatch.setattr(slices, "_BLOCKS_IN_A_CHUNK", 3)
    chance = random.Random(seed)
    expected = write_at_random(connection, stored, chance)
    assert [read_marks(batch) for batch in slices.stream_batches(connection, stored)] == [
        {key: mark for key, mark in expected.items() if key[0] == patient_id} for patient_id in PATIENT_IDS
    ]

    for _ in range(10):
        since, until = sorted(chance.randrange(-200, 300) * 20 * MINUTE for _ in range(2))
        between = {key: mark for key, mark in expected.items() if since <= key[1] < until}
        assert read_marks(slices.load_batch_between(connection, stored, since, until)) == between
        chunks = [read_marks(batch.sort()) for batch in slices.stream_batches_between(connection, stored, since, until)]
        assert sorted(item for chunk in chunks for item in chunk.items()) == sorted(between.items())

        loaded = read_marks(slices.load_batch(connection, stored, PATIENT_IDS, [("b", since, until - 1)]))
        assert {key for key in between if key[0] == "b"} <= loaded.keys()
        assert loaded.items() <= expected.items()

        limit = chance.randrange(60)
        latest_first = sorted((time for _, time in expected if time < until), reverse=True)
        start = latest_first[limit] + 1 if len(latest_first) > limit else ALWAYS
        assert slices.start_of_latest_slices(connection, stored.id, until, limit) == start


def test_deleting_by_time_cuts_through_blocks(store_and_model):
    connection, stored = store_and_model
    expected = write_at_random(connection, stored, random.Random(0))
    slices.remove_before(connection, stored.id, ["a"], 5 * HOUR)
    slices.remove_from(connection, stored.id, 30 * HOUR)
    assert read_marks(slices.load_batch_between(connection, stored, ALWAYS, NEVER)) == {
        (patient_id, time): mark
        for (patient_id, time), mark in expected.items()
        if time < 30 * HOUR and (patient_id != "a" or time >= 5 * HOUR)
    }
