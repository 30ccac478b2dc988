"""Retention keeps for each patient of a group what it would if it took them singly, and reads no more than it must."""

import pytest
from sqlalchemy import Engine, event

from tests.support.feeds import fhir
from tests.support.pipeline import Pipeline
from tests.support.stored_lessons import Lesson, to_log
from wardcast.records.times import DAY, NEVER
from wardcast.store.learning import lessons
from wardcast.store.privacy import removal
from wardcast.store.records import patients
from wardcast.updater.privacy.patient_expiry import expire_patients
from wardcast.updater.privacy.retention import apply_retention

CUTOFF = 400
PATIENTS = ["alias", "back", "gone", "gone-alias", "long", "longer"]


def merge(old_id, new_id):
    return fhir.patient(old_id) | {"link": [{"type": "replaced-by", "other": {"reference": f"Patient/{new_id}"}}]}


def chart(patient_id, *hours):
    return [fhir.measured("heart_rate", 90, hour, patient_id) for hour in hours]


@pytest.mark.parametrize("groups", [[PATIENTS], [[patient_id] for patient_id in PATIENTS]], ids=["together", "singly"])
def test_each_patient_keeps_what_their_own_episodes_need(tmp_path, groups):
    with Pipeline(tmp_path / "store.db", "pulse", frozen=True) as run:
        run.send([fhir.stay("gone", 0, 5), *chart("gone", 1), *chart("gone-alias", 2), *chart("alias", 3)], 6)
        run.send([merge("gone-alias", "gone"), fhir.stay("back", 0, 5), *chart("back", 1)], 6)
        run.send([fhir.stay("longer", 370), *chart("longer", 1, 371), fhir.stay("long", 390), *chart("long", 371)], 392)
        run.send([*chart("alias", 391), fhir.stay("back", 410, id="second"), *chart("back", 411)], 412)
        run.send([merge("alias", "long")], 412)

        for patient_ids in groups:
            with run.store.write() as connection:
                expire_patients(connection, run.stored, patient_ids, fhir.at(CUTOFF), fhir.at(CUTOFF))

        hours = {patient_id: [hour for hour, _ in run.values("heart_rate", patient_id)] for patient_id in PATIENTS}
        assert hours == {"alias": [], "back": [411], "gone": [], "gone-alias": [], "long": [391], "longer": [371]}
        with run.store.read() as connection:
            kept_ids = {state.patient for state in patients.find_all(connection, run.stored.id, PATIENTS)}
        assert kept_ids == {"alias", "back", "long", "longer"}


def add_anonymised_lessons(run, lessons_to_add):
    with run.store.write() as connection:
        lessons.add(connection, run.stored.id, to_log(lessons_to_add))
        removal.remove_history(connection, run.stored.id, {lesson.patient for lesson in lessons_to_add}, NEVER)


def test_anonymised_lessons_go_only_once_all_of_a_patients_are_discarded(pipeline):
    run = pipeline("pulse", frozen=True)
    run.tick(CUTOFF)
    discarded = [Lesson("discarded", 1, discarded=True), Lesson("mixed", 2, discarded=True)]
    add_anonymised_lessons(run, [*discarded, Lesson("mixed", 3), Lesson("waiting", 4)])
    with run.store.write() as connection:
        lessons.add(connection, run.stored.id, to_log([Lesson("named", 5, discarded=True)]))
    apply_retention(run.store, "pulse", DAY)
    assert [lesson.time for lesson in run.lesson_rows()] == [2, 3, 4, 5]


def test_retention_does_not_go_through_the_lessons_that_wait_for_a_frozen_model(pipeline):
    run = pipeline("pulse", frozen=True)
    run.tick(CUTOFF)
    steps = []

    def count_steps(connection, *_):
        connection.connection.set_progress_handler(lambda: steps.append(1), 1)

    def count_steps_of_retention():
        event.listen(Engine, "before_cursor_execute", count_steps)
        steps.clear()
        try:
            apply_retention(run.store, "pulse", DAY)
        finally:
            event.remove(Engine, "before_cursor_execute", count_steps)
        return len(steps)

    add_anonymised_lessons(run, [Lesson(f"early-{number}") for number in range(10)])
    steps_with_few = count_steps_of_retention()
    add_anonymised_lessons(run, [Lesson(f"late-{number}") for number in range(500)])
    assert count_steps_of_retention() < 1.2 * steps_with_few
