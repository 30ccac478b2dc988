"""Whether an outcome's lessons are trusted, wait or are held, under the default limits."""

import pytest

from tests.support.pipeline import edited
from wardcast.learning.undated_diagnoses import DiagnosisCounts
from wardcast.updater.guards.outcome_feeds import OutcomeFeedEvidence, judge_outcome_feed

SPEC = edited("pulse", (", hold: {observed_share: 0}", "")).spec


def judge(observed, expected, late=0, undated=0):
    late_flags = [True] * late + [False] * (20 - late)
    evidence = OutcomeFeedEvidence(observed, expected, True, late_flags, DiagnosisCounts("sepsis", 20, undated))
    return judge_outcome_feed(SPEC, "sepsis", evidence)


@pytest.mark.parametrize(("observed", "late"), [(40, 0), (8, 0), (40, 4)])
def test_a_fifth_of_the_expected_onsets_and_few_late_ones_are_trusted(observed, late):
    assert judge(observed, 40, late) == (True, None)


def test_lessons_only_wait_while_a_lack_of_onsets_may_be_chance():
    assert judge(0, 29) == (False, None)


def test_a_silent_feed_is_held():
    assert "silent: 1 onset of sepsis is recorded where 30 were expected" in judge(1, 30).hold_reason


def test_a_late_feed_is_held():
    assert "late: 5 of the last 20 onsets of sepsis came after the label lag of 1h" in judge(40, 40, late=5).hold_reason


def test_a_feed_of_mostly_undated_diagnoses_is_held():
    assert "500 of 520 episodes with sepsis have no time of onset" in judge(40, 40, undated=500).hold_reason
