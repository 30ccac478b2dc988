"""Lessons in blocks behave as a plain list of lessons would, however holds, corrections and retention cut them."""

import pytest
from sqlalchemy import func, select

from tests.support.oracles.lesson_list import check_random_changes
from tests.support.stored_lessons import Lesson, to_log
from wardcast.records.times import HOUR
from wardcast.store import tables
from wardcast.store.learning import lessons


@pytest.mark.parametrize("seed", range(4))
def test_blocks_agree_with_a_list_of_lessons(pipeline, monkeypatch, seed):
    check_random_changes(pipeline("pulse", frozen=True), monkeypatch, seed)


def test_a_day_of_one_patients_lessons_is_one_row(pipeline):
    run = pipeline("pulse", frozen=True)
    with run.store.write() as connection:
        lessons.add(connection, run.stored.id, to_log([Lesson(time=hour * HOUR) for hour in range(5, 53)]))
        assert connection.scalar(select(func.count()).select_from(tables.lesson_blocks)) == 2
