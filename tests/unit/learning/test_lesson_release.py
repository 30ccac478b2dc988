"""Which lessons a patient's slices give, and when: in `pulse`, an hour's horizon plus an hour's lag after each ends."""

from random import Random

import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import EVERY_SLICE, PatientAt, admission, diagnosis, discharge, heart_rates, hour_of
from tests.support.pipeline import edited, source
from tests.support.stored_lessons import to_rows
from wardcast.features.episodes import Episode
from wardcast.features.slice_runs import closed_slice_numbers
from wardcast.features.stays import StayEnding
from wardcast.learning.lessons import LessonRequest, derive_lessons, label_episodes, next_release_time
from wardcast.records.times import ALWAYS, HOUR, MINUTE, NEVER
from wardcast.scoring.slices import SliceScope

STAY = [admission(), *heart_rates(80, 110, 130, 130)]


def lessons_at(hour, facts=STAY, model=None, scope=EVERY_SLICE, released=(), **options):
    patient = PatientAt(model or source("pulse"), facts, hour)
    request = LessonRequest(0, patient.episodes, **options)
    return to_rows(derive_lessons(patient.model, patient.slice_batch(scope), [request], patient.now, scope, released))


def labels(lessons):
    """Return (the hour at which the slice ended, label, weight) for each lesson."""
    return [(hour_of(lesson.time), lesson.label, lesson.weight) for lesson in lessons]


@pytest.mark.parametrize(("hour", "slice_ends"), [(2, []), (2.01, [0]), (4, [0, 1]), (4.01, [0, 1, 2])])
def test_a_lesson_is_released_once_its_interval_and_the_label_lag_have_passed(hour, slice_ends):
    assert labels(lessons_at(hour)) == [(end, 0, 1) for end in slice_ends]


def test_only_the_slice_before_an_onset_is_positive_and_later_ones_teach_nothing():
    assert labels(lessons_at(10, [*STAY, diagnosis(2.5)])) == [(0, 0, 1), (1, 0, 1), (2, 1, 1)]


def test_an_onset_waits_as_long_as_a_negative_would():
    assert labels(lessons_at(3.9, [*STAY, diagnosis(2.5)])) == [(0, 0, 1), (1, 0, 1)]


def test_a_lesson_carries_its_slices_findings_and_the_risk_that_was_served():
    _, *lessons = lessons_at(5.5)
    assert [list(lesson.findings) for lesson in lessons] == [[0], [1], [2]]
    assert [lesson.hazard for lesson in lessons] == pytest.approx([0.01, 0.09, 0.3])
    assert [lesson.served for lesson in lessons] == [True, True, True]


def test_a_back_filled_slice_teaches_but_is_not_counted_as_served():
    assert [lesson.served for lesson in lessons_at(4.5, scope=SliceScope(served_from=at(2)))] == [False, False, True]


@pytest.mark.parametrize(("ending", "weight"), [("negative", 1), ("censors", 0.25)])
def test_a_discharge_that_censors_weights_the_last_lesson_by_the_share_that_was_observed(ending, weight):
    model = edited("pulse", ("end: negative", f"end: {ending}"))
    facts = [admission(), *heart_rates(80), discharge(1.25)]
    assert labels(lessons_at(10, facts, model)) == [(0, 0, 1), (1, 0, weight)]


@pytest.mark.parametrize("sepsis", [diagnosis(3, dated=False), diagnosis(-1)], ids=["undated", "before admission"])
def test_a_stay_teaches_nothing_if_its_onset_is_unknown_or_came_before_it(sepsis):
    assert lessons_at(10, [*STAY, sepsis]) == []


@pytest.mark.parametrize(
    ("options", "slice_ends"),
    [
        ({"since": at(2)}, [2, 3]),
        ({"released_from": at(5)}, [3]),
        ({"scope": SliceScope(max_elapsed=HOUR)}, [0, 1]),
        ({"scope": SliceScope(learns_from=at(3))}, [1, 2, 3]),
    ],
)
def test_lessons_can_be_limited_by_their_slices_time_or_their_release(options, slice_ends):
    assert [hour_of(lesson.time) for lesson in lessons_at(5.5, **options)] == slice_ends


def test_a_stored_lesson_stays_released_when_the_label_lag_grows():
    model = edited("pulse", ("label_lag: 1h", "label_lag: 12h"))
    assert lessons_at(4.5, model=model) == []
    assert labels(lessons_at(4.5, model=model, released={("p", at(1), 0)})) == [(1, 0, 1)]


@pytest.mark.parametrize(
    ("facts", "hour", "release"),
    [
        ([admission()], 0.25, at(2)),
        (STAY, 4, at(4)),
        (STAY, 4.5, at(5)),
        ([*STAY, discharge(3.75)], 4.5, at(5)),
        ([*STAY, discharge(3.75)], 5.5, NEVER),
        ([], 1, NEVER),
    ],
    ids=["just admitted", "due now", "in care", "discharged with one to come", "all released", "no episode"],
)
def test_the_next_release_is_that_of_the_oldest_slice_that_still_waits(facts, hour, release):
    patient = PatientAt(source("pulse"), facts, hour)
    assert next_release_time(patient.model, patient.episodes, patient.now, EVERY_SLICE) == release


def draw_episode(random, to_discharge):
    """Return an episode whose end, onset, treatment and discharge fall anywhere, or not at all."""

    def draw_time():
        return random.choice([NEVER, at(0) + random.randrange(-8, 240) * 15 * MINUTE])

    return Episode(
        start=at(0),
        end=at(random.randrange(1, 200) / 4),
        ending=StayEnding.RECORDED,
        censored=random.random() < 0.5,
        onsets=(draw_time(),),
        labelled=(random.random() < 0.9,),
        fully_observed=True,
        start_known=True,
        ended_undated=False,
        treatment_times=(draw_time(),),
        discharges=(draw_time(),) if to_discharge else (),
    )


@pytest.mark.parametrize("name", ["icu-sepsis", "icu-mortality"])
def test_a_range_of_slices_is_labelled_as_each_would_be_by_itself(name):
    model = source(name).first_version().model
    random = Random(0)
    for interval in model.intervals:
        episodes = [draw_episode(random, interval.outcome_spec.discharge) for _ in range(300)]
        now = at(30) + interval.release_delay
        expected = []
        for owner, episode in enumerate(episodes):
            for number in closed_slice_numbers(model.layout, episode, ALWAYS, NEVER)[model.spec.learning.from_slice :]:
                end = episode.start + number * model.layout.step
                label, share = episode.label(0, end + interval.after, end + interval.until) or (0, 0)
                if share and episode.release_time(0, interval.outcome_spec, end, interval.until) < now:
                    expected.append((owner, number, label, share * interval.weigh_slice(number)))
        labelled = label_episodes(model, episodes, interval, now, EVERY_SLICE)
        assert len(expected) > 100
        assert [row for row in zip(*labelled, strict=True) if row[-1]] == expected
