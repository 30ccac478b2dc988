"""One patient is taken through time by the pure functions alone, with dictionaries for the store."""

from dataclasses import fields
from random import Random
from types import SimpleNamespace

import pytest

from tests.support.patient_facts import list_written_slices, no_slices
from tests.support.pipeline import source
from tests.support.stored_lessons import to_log, to_rows
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.records.facts import DATED, Fact
from wardcast.records.times import ALWAYS, HOUR, MINUTE, NEVER
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.slices import SliceScope
from wardcast.updater.engine.patient_update import update_patients
from wardcast.updater.engine.update_plan import BatchContext, PatientSnapshot, plan_update

# Hourly slices, a horizon and a label lag of an hour each, and a revision every six hours.
VERSION = source("pulse").first_version()


def at(hours):
    return round(hours * HOUR) + 2400 * HOUR


def fact(variable, value, hours):
    return Fact(variable, value, at(hours), at(hours))


def vars_of(update):
    return {field.name: getattr(update, field.name) for field in fields(update)}


ADMISSION = [fact("icu_stay", DATED, 0), fact("heart_rate", 80, 0)]


class Patient:
    def __init__(self, *, tracks_episodes=False):
        self.tracks_episodes = tracks_episodes
        self.episodes = None
        self.facts = []
        self.slices = no_slices(VERSION.model)
        self.lessons = []
        self.clock = ALWAYS
        self.carried = {}

    def update(self, hours, *new_facts):
        layout = VERSION.model.layout
        self.facts += new_facts
        facts = facts_to_array(layout, self.facts)
        served_from = at(hours) if self.clock == ALWAYS else self.clock
        batch = BatchContext(VERSION, at(hours), SliceScope(served_from=served_from))
        episodes = find_episodes(layout, facts, batch.now)
        snapshot = PatientSnapshot(
            facts,
            episodes,
            keeps_episodes=self.tracks_episodes and episodes == self.episodes,
            processed_until=self.clock,
            recompute_from=min([self.clock, *(new.known for new in new_facts)]),
            **self.carried,
        )
        plan = plan_update(batch, snapshot)
        is_wanted = self.slices["time"] == plan.resumed_from
        for since, until in plan.slice_spans:
            is_wanted |= (self.slices["time"] >= since) & (self.slices["time"] <= until)
        lessons_from = NEVER if plan.lessons_from is None else plan.lessons_from
        stored_lessons = to_log([lesson for lesson in self.lessons if lesson.time >= lessons_from])
        group = update_patients(batch, [snapshot], [plan], self.slices.select(is_wanted), stored_lessons)
        update = SimpleNamespace(
            **vars_of(group.patients[0]), slices=list_written_slices(group), lessons=to_rows(group.lessons)
        )

        self.slices = SliceBatch.concatenate([self.slices, group.appended_slices, group.rewritten_slices]).sort()
        self.lessons += update.lessons
        self.clock = batch.now
        self.episodes = episodes
        names = ("last_lesson_due", "backfilled_at", "retention_review_at", "diagnosed_at")
        self.carried = {name: getattr(update, name) for name in names}
        return update


@pytest.fixture
def admitted():
    patient = Patient()
    patient.update(0, *ADMISSION)
    return patient


def summarise(lessons):
    return [((lesson.time - at(0)) / HOUR, lesson.label, lesson.weight) for lesson in lessons]


def test_a_new_measurement_changes_the_risk_before_its_slice_closes(admitted):
    assert admitted.update(0.2).risk.probabilities == pytest.approx([0.01])
    update = admitted.update(0.5, fact("heart_rate", 130, 0.5))
    assert update.risk.probabilities == pytest.approx([0.3])
    assert update.slices == []


def test_a_slice_is_complete_at_its_end_and_closes_just_after(admitted):
    assert admitted.update(0.5).timer == at(1) - 1
    at_the_end = admitted.update(1)
    assert (at_the_end.slices, at_the_end.timer) == ([], at(1))
    [closed] = admitted.update(1.1).slices
    assert (closed.time, closed.prediction_log.risks) == (at(1), pytest.approx([0.01]))


def test_a_lesson_is_released_once_after_its_horizon_and_label_lag(admitted):
    assert admitted.update(2).lessons == []
    assert summarise(admitted.update(2.1).lessons) == [(0, 0, 1)]
    assert summarise(admitted.update(3.1).lessons) == [(1, 0, 1)]
    assert admitted.update(3.2).lessons == []


def test_a_late_diagnosis_takes_back_the_negative_lesson_and_adds_a_positive(admitted):
    admitted.update(3.5)
    update = admitted.update(3.6, fact("sepsis_diagnosis", DATED, 1.5))
    assert summarise(update.lessons) == [(1, 0, -1), (1, 1, 1)]
    assert update.risk.probabilities == ()


def test_a_diagnosis_is_dated_at_the_next_revision_and_keeps_that_date(admitted):
    assert admitted.update(1).diagnosed_at is None
    assert admitted.update(2, fact("sepsis_diagnosis", DATED, 1.5)).diagnosed_at == at(6)
    assert admitted.update(7).diagnosed_at == at(6)


def test_old_history_mutes_alerts_and_sets_a_timer_for_the_end_of_the_muting():
    update = Patient().update(3.2, *ADMISSION)
    assert update.backfilled_at == at(3.2)
    assert update.timer == at(3.2) + 15 * MINUTE - 1


def test_an_admission_that_is_a_little_late_mutes_nothing():
    assert Patient().update(0.5, *ADMISSION).backfilled_at == ALWAYS


def test_a_fact_dated_in_the_future_sets_a_timer():
    assert Patient().update(0, fact("icu_stay", DATED, 5)).timer == at(5) - 1


def test_retention_counts_from_when_a_patient_with_no_episode_was_first_heard_of():
    patient = Patient()
    patient.update(1, fact("heart_rate", 80, 1))
    update = patient.update(9, fact("heart_rate", 80, 9))
    assert (update.retention_review_at, update.timer) == (at(1), NEVER)


def test_retention_leaves_an_open_episode_alone(admitted):
    assert admitted.update(1).retention_review_at == NEVER


@pytest.mark.parametrize("seed", range(3))
def test_passing_over_the_lessons_that_a_late_result_cannot_reach_changes_nothing(seed):
    random = Random(seed)
    patients = [Patient(), Patient(tracks_episodes=True)]
    hours = 0
    new_facts = ADMISSION
    while hours < 40:
        compared, spared = (patient.update(hours, *new_facts) for patient in patients)
        assert (spared.lessons, spared.slices) == (compared.lessons, compared.slices)
        assert (spared.risk, spared.timer) == (compared.risk, compared.timer)
        hours += random.choice([0.25, 0.5, 1, 3])
        late_hours = max(0, hours - random.choice([0.25, 1, 2.25, 3, 3.5, 4, 6]))
        new_facts = [fact("heart_rate", random.choice([80, 110, 130]), late_hours)]
        if hours > 35:
            new_facts.append(fact("sepsis_diagnosis", DATED, 33))
    assert any(lesson.weight < 0 for lesson in patients[1].lessons)
