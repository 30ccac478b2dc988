"""The first schema's lessons move into blocks whole, and blocks work in PostgreSQL as they do in SQLite."""

import msgspec
import numpy as np
import pytest
from sqlalchemy import MetaData, create_engine, select

from tests.support.oracles.lesson_list import check_random_changes
from tests.support.pipeline import Pipeline, source
from tests.support.released.first_schema import create_first_schema
from tests.support.stored_lessons import Lesson, to_log, to_rows
from wardcast.records.times import HOUR
from wardcast.store import tables
from wardcast.store.database import open_store
from wardcast.store.learning import lessons
from wardcast.store.learning.lesson_blocks import DISCARDED, UNCLAIMED, unpack_blocks
from wardcast.store.migrations import lesson_rows

PENDING, RELEASED, OLD_DISCARDED, LEARNED = range(4)
BELIEF = np.array([0.25, 0.75]).tobytes()
OLD_LESSONS = [  # id, model, patient, hour, label, weight, served, state, revision
    (3, 1, "a", 0, 0, 1.0, True, LEARNED, 1),
    (4, 1, "a", 1, 0, 1.0, True, LEARNED, 1),
    (5, 1, "a", 2, 0, 1.0, True, LEARNED, 2),
    (6, 2, "a", 2, 0, 1.0, False, PENDING, None),
    (7, 1, "a", 3, 0, 0.5, True, LEARNED, 2),
    (8, 1, "a", 3, 0, -0.5, False, RELEASED, None),
    (9, 1, "a", 3, 1, 1.0, False, RELEASED, None),
    (10, 1, "a", 4, 0, 1.0, False, PENDING, None),
    (11, 1, "\x01anonymous", 0, 1, 1.0, True, LEARNED, 1),
    (12, 1, "b", 0, 0, 1.0, False, OLD_DISCARDED, None),
]


def write_first_schema_lessons(url):
    create_first_schema(url)
    engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    old = MetaData()
    old.reflect(engine)
    with engine.begin() as connection:
        for hour in range(4):
            log = [hour + 1, "ok", [0.1], b"\2" if hour == 1 else b"\1", BELIEF, [0.0, 0.2]]
            content = msgspec.msgpack.encode([hour * HOUR, hour, b"\1", 0, BELIEF, [0.1], log, b"", {}])
            connection.execute(old.tables["slices"].insert().values((1, "a", hour * HOUR, content)))
        for lesson_id, model_id, patient_id, hour, label, weight, served, state, revision in OLD_LESSONS:
            row = (lesson_id, model_id, patient_id, hour * HOUR, 0, b"\1", label, weight, 0.1, served, lesson_id == 9)
            connection.execute(old.tables["lessons"].insert().values((*row, state, revision)))
        if "postgresql" in url:
            connection.exec_driver_sql("SELECT setval('lessons_id_seq', 12)")
    engine.dispose()


def assert_lessons_are_migrated(url):
    write_first_schema_lessons(url)
    with open_store(url) as store, store.write() as connection:
        lessons.add(connection, 1, to_log([Lesson("new", hour * HOUR) for hour in range(20)]))
        blocks = connection.execute(select(tables.lesson_blocks).order_by(tables.lesson_blocks.c.id)).all()
    log, ids, revisions = unpack_blocks(source("pulse").first_version().model, blocks)
    *rows, first_new = to_rows(log)[: len(OLD_LESSONS) + 1]
    assert first_new.patient == "new" and (np.diff(ids) > 0).all()
    assert ids[: len(rows)].tolist() == [old[0] for old in OLD_LESSONS]
    assert [(row.patient, row.time // HOUR, row.label, row.weight, row.served) for row in rows] == [
        old[2:7] for old in OLD_LESSONS
    ]
    assert revisions[: len(rows)].tolist() == [1, 1, 2, UNCLAIMED, 2, UNCLAIMED, UNCLAIMED, UNCLAIMED, 1, DISCARDED]
    assert [(block.id, block.lessons) for block in blocks if block.released] == [(9, 2)]
    assert [block.id for block in blocks if block.model == 2] == [6]
    assert [number for number, row in enumerate(rows) if row.late] == [6]
    assert [row[-6:-1] for row in rows if row.served_version] == [
        (hour + 1, hour, b"\2" if hour == 1 else b"\1", b"", BELIEF) for hour in range(4)
    ]


@pytest.fixture(autouse=True)
def several_pages(monkeypatch):
    monkeypatch.setattr(lesson_rows, "_ROWS_AT_ONCE", 7)


def test_lessons_are_migrated_in_sqlite(tmp_path):
    assert_lessons_are_migrated(f"sqlite:///{tmp_path}/ward.db")


def test_lessons_are_migrated_in_postgresql(database):
    assert_lessons_are_migrated(database)


def test_blocks_agree_with_a_list_of_lessons_in_postgresql(database, monkeypatch):
    with Pipeline(database, "pulse", frozen=True) as run:
        check_random_changes(run, monkeypatch, seed=1)
