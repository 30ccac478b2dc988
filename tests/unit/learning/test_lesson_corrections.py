"""A stored lesson that turns out wrong is taken back with a negative weight, and the right one is added."""

import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import PatientAt, admission, heart_rates
from tests.support.pipeline import source
from wardcast.learning.lessons import Lesson, find_corrections
from wardcast.scoring.slices import SliceScope

NEGATIVE = Lesson(time=at(1), interval=0, findings=b"\0", values=b"", label=0, weight=1.0, hazard=0.01, served=True)
TAKEN_BACK = NEGATIVE._replace(weight=-1.0, served=False)


def corrections(stored, wanted, served_from=0):
    patient = PatientAt(source("pulse"), [admission(), *heart_rates(80)], 1.5)
    latest = {(lesson.time, lesson.interval): lesson for lesson in stored}
    return find_corrections(wanted, latest, patient.slices(SliceScope(served_from=at(served_from))))


def test_a_new_lesson_is_added_as_it_is():
    assert corrections([], [NEGATIVE]) == [NEGATIVE]


def test_a_lesson_that_teaches_the_same_is_left_alone_even_if_its_hazard_differs():
    assert corrections([NEGATIVE], [NEGATIVE._replace(hazard=0.5)]) == []


def test_a_lesson_that_is_no_longer_wanted_is_taken_back_once():
    assert corrections([NEGATIVE], []) == [TAKEN_BACK]
    assert corrections([TAKEN_BACK], []) == []


@pytest.mark.parametrize("change", [{"findings": b"\2"}, {"values": b"other"}, {"weight": 0.25}])
def test_a_changed_lesson_replaces_the_old_one_and_is_not_served_a_second_time(change):
    changed = NEGATIVE._replace(**change)
    assert corrections([NEGATIVE], [changed]) == [TAKEN_BACK, changed._replace(served=False)]


def test_a_lesson_that_was_taken_back_can_return():
    assert corrections([TAKEN_BACK], [NEGATIVE]) == [NEGATIVE._replace(served=False)]


@pytest.mark.parametrize(("served_from", "is_late"), [(0, True), (2, False)], ids=["served", "back-filled"])
def test_an_onset_that_replaces_a_negative_is_late_if_the_slice_had_a_recorded_risk(served_from, is_late):
    positive = NEGATIVE._replace(label=1)
    assert corrections([NEGATIVE], [positive], served_from) == [
        TAKEN_BACK,
        positive._replace(served=False, late=is_late),
    ]


def test_the_correction_of_a_discarded_lesson_is_discarded_too():
    appended = corrections([NEGATIVE._replace(discarded=True)], [NEGATIVE._replace(findings=b"\2")])
    assert [(lesson.weight, lesson.discarded) for lesson in appended] == [(-1, True), (1, True)]
