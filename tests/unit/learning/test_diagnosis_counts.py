"""Whether a feed can teach an outcome when some of its diagnoses have no time of onset, and how onsets are weighted."""

import pytest

from tests.support.patient_facts import PatientAt, admission, diagnosis, heart_rates
from tests.support.pipeline import source
from wardcast.learning.undated_diagnoses import DiagnosisCounts, count_diagnoses, explain_missing_label


def episode_with(*diagnoses):
    [episode] = PatientAt(source("pulse"), [admission(), *heart_rates(80), *diagnoses], 5).episodes
    return episode


def test_episodes_are_counted_as_dated_undated_or_present_at_the_start():
    episodes = [
        episode_with(),
        *[episode_with(diagnosis(2))] * 3,
        *[episode_with(diagnosis(2, dated=False))] * 2,
        episode_with(diagnosis(-1)),
    ]
    assert count_diagnoses(source("pulse").spec, episodes) == [DiagnosisCounts("sepsis", dated=3, undated=2, present=1)]


@pytest.mark.parametrize(
    ("diagnoses", "reason"),
    [
        ([], None),
        ([diagnosis(2)], None),
        ([diagnosis(2, dated=False)], "its outcome has no time of onset"),
        ([diagnosis(2), diagnosis(4, dated=False)], None),
        ([diagnosis(-1)], "its outcome was present at the start"),
    ],
    ids=["no outcome", "dated", "undated", "a billing code beside a dated one", "on arrival"],
)
def test_an_episode_with_no_label_says_why(diagnoses, reason):
    assert explain_missing_label(episode_with(*diagnoses), 0) == reason


@pytest.mark.parametrize(
    ("dated", "undated", "present", "weight"),
    [(10, 0, 0, 1), (10, 10, 0, 2), (10, 30, 20, 8**0.5), (0, 10, 0, 1)],
    ids=["all dated", "half dated", "midway between 2 and 4", "none to weight"],
)
def test_each_dated_onset_is_weighted_to_count_for_the_undated_ones(dated, undated, present, weight):
    assert DiagnosisCounts("sepsis", dated, undated, present).onset_weight == pytest.approx(weight)


@pytest.mark.parametrize(
    ("model", "dated", "undated", "present", "can_teach"),
    [
        ("pulse", 0, 0, 0, True),
        ("pulse", 86, 14, 0, True),
        ("pulse", 84, 16, 0, False),
        ("icu-sepsis", 34, 66, 0, True),
        ("icu-sepsis", 33, 67, 0, False),
        ("icu-sepsis", 50, 50, 20, True),
        ("icu-sepsis", 50, 50, 100, False),
    ],
)
def test_an_exact_outcome_needs_85_percent_dated_and_a_weighted_one_a_third(model, dated, undated, present, can_teach):
    assert DiagnosisCounts("sepsis", dated, undated, present).can_teach(source(model).spec) == can_teach


@pytest.mark.parametrize(
    ("dated", "undated", "is_short"), [(0, 7, False), (0, 8, True), (80, 20, False), (75, 25, True)]
)
def test_a_shortfall_is_clear_only_beyond_what_chance_explains(dated, undated, is_short):
    assert DiagnosisCounts("sepsis", dated, undated).is_clearly_short(source("pulse").spec) == is_short


def test_the_advice_gives_the_counts_and_says_what_to_send():
    spec = source("pulse").spec
    assert DiagnosisCounts("sepsis", 10, 0).advice(spec) is None
    assert DiagnosisCounts("sepsis", 90, 10).advice(spec).startswith("10 of 100 episodes with sepsis have no time")
    advice = DiagnosisCounts("sepsis", 1, 9).advice(spec)
    assert advice.startswith("This feed cannot teach sepsis: 9 of 10 episodes")
    assert "Send each sepsis_diagnosis with the time that it began" in advice
