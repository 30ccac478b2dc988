"""A stored lesson that turns out wrong is taken back with a negative weight, and the right one is added."""

import numpy as np
import pytest

from tests.support.feeds.fhir import at
from tests.support.stored_lessons import Lesson, to_log, to_rows
from wardcast.learning.lessons import find_corrections
from wardcast.records.times import HOUR

NEGATIVE = Lesson(time=at(1), values=np.float64(np.nan).tobytes(), hazard=0.01, served=True)
TAKEN_BACK = NEGATIVE._replace(weight=-1.0, served=False)


def corrections(stored, wanted):
    return to_rows(find_corrections(to_log([NEGATIVE, *wanted]).select(slice(1, None)), to_log(stored), ["q", "p"]))


def test_a_new_lesson_is_added_as_it_is():
    assert corrections([], [NEGATIVE]) == [NEGATIVE]


def test_a_lesson_that_teaches_the_same_is_left_alone_even_if_its_hazard_differs():
    assert corrections([NEGATIVE], [NEGATIVE._replace(hazard=0.5)]) == []


def test_a_lesson_that_is_no_longer_wanted_is_taken_back_once():
    assert corrections([NEGATIVE], []) == [TAKEN_BACK]
    assert corrections([TAKEN_BACK], []) == []


@pytest.mark.parametrize("change", [{"findings": b"\2"}, {"values": bytes(8)}, {"weight": 0.25}])
def test_a_changed_lesson_replaces_the_old_one_and_is_not_served_a_second_time(change):
    changed = NEGATIVE._replace(**change)
    assert corrections([NEGATIVE], [changed]) == [TAKEN_BACK, changed._replace(served=False)]


def test_a_lesson_that_was_taken_back_can_return():
    assert corrections([TAKEN_BACK], [NEGATIVE]) == [NEGATIVE._replace(served=False)]


@pytest.mark.parametrize("was_served", [True, False], ids=["served", "back-filled"])
def test_an_onset_that_replaces_a_negative_is_late_if_the_slice_had_a_recorded_risk(was_served):
    positive = NEGATIVE._replace(label=1, served=was_served)
    assert corrections([NEGATIVE], [positive]) == [
        TAKEN_BACK,
        positive._replace(served=False, late=was_served),
    ]


def test_the_correction_of_a_discarded_lesson_is_discarded_too():
    appended = corrections([NEGATIVE._replace(discarded=True)], [NEGATIVE._replace(findings=b"\2")])
    assert [(lesson.weight, lesson.discarded) for lesson in appended] == [(-1, True), (1, True)]


def test_each_patients_corrections_come_in_the_order_of_the_log_and_before_their_new_lessons():
    stored = [NEGATIVE._replace(patient=who, time=at(hour)) for who, hour in [("p", 2), ("q", 1), ("p", 1)]]
    wanted = [
        NEGATIVE._replace(patient=who, time=at(hour), weight=0.5) for who in "qp" for hour in range(3 - (who == "q"))
    ]
    appended = [(row.patient, (row.time - at(0)) // HOUR, row.weight) for row in corrections(stored, wanted)]
    assert appended[:3] == [("q", 1, -1), ("q", 1, 0.5), ("q", 0, 0.5)]
    assert appended[3:] == [("p", 2, -1), ("p", 2, 0.5), ("p", 1, -1), ("p", 1, 0.5), ("p", 0, 0.5)]
