"""Learning is put on hold when the outcome feed is silent or late, until a person releases or discards the lessons."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.feeds.fhir import patient, sepsis, stay
from tests.support.pipeline import edited
from wardcast.errors import WardcastError
from wardcast.spec.loading import parse_spec
from wardcast.store.learning import holds

# The model expects an onset in a fifth of these patients within four hours, and holds at five expected.
MODEL = edited(
    "triage",
    ("horizons: [4h, 8h]", "horizons: [4h]"),
    ("{revise_every: 4h}", "{revise_every: 24h, hold: {expected_onsets: 5}}"),
    ("strength: 20,", "strength: 2000,"),
)


def admit(run, day, onsets=2):
    """Admit ten patients, and return the onsets' events."""
    names = [f"d{day}-{i}" for i in range(10)]
    run.send([event for who in names for event in (patient(who), stay(who, 24 * day + 1))])
    return [sepsis(24 * day + 2, who=who) for who in names[:onsets]]


def days(run, numbers, onsets=2):
    for day in numbers:
        run.send(admit(run, day, onsets))
        run.tick(24 * day + 12)
        run.tick(24 * day + 24)


def decide(run, decision):
    with run.store.write() as connection:
        return holds.release_or_discard(connection, run.stored, decision, "a test", None)


def outcomes(run):
    return run.updater.version.learned["sepsis:4h"].local_counts.table("sepsis").sum(axis=0).tolist()


def test_a_live_feed_is_learned_every_day(pipeline):
    run = pipeline(MODEL)
    days(run, range(6))
    assert (run.updater.version.number, run.holds(), outcomes(run)) == (7, [], [48, 12])


def test_nothing_is_learned_before_the_first_outcome_and_nothing_is_lost_by_waiting(pipeline):
    run = pipeline(MODEL)
    days(run, [0], onsets=0)
    assert run.updater.version.number == 1
    days(run, [1])
    assert outcomes(run) == [18, 2]


def test_a_silent_feed_holds_the_lessons_until_a_person_discards_them(pipeline, caplog):
    run = pipeline(MODEL)
    days(run, [0])
    days(run, range(1, 5), onsets=0)
    assert "silent" in run.holds()[0].reason
    assert "silent" in caplog.text
    run.restart()
    days(run, [5], onsets=9)
    assert outcomes(run) == [8, 2], "a hold outlasts a restart and the feed's return"

    assert decide(run, "discard") == 50
    run.send([sepsis(26, who="d1-0")])  # an onset for a discarded lesson would teach one class only
    run.send([sepsis(2, who="d0-9")])  # but a learned lesson is still corrected
    days(run, [6])
    assert (run.holds(), outcomes(run)) == ([], [15, 5])


def test_a_feed_later_than_its_lag_is_held_and_release_teaches_the_corrected_labels(pipeline):
    run = pipeline(MODEL)
    owed = []
    for day in range(2):
        owed += admit(run, day)
        run.tick(24 * day + 24)
    run.send(owed)
    run.tick(72)
    assert "late" in run.holds()[0].reason
    assert run.updater.version.number == 1
    decide(run, "release")
    days(run, [3])
    assert (run.holds(), outcomes(run)) == ([], [24, 6])


def test_weights_learn_the_current_label_when_held_lessons_are_released(pipeline):
    model = edited(
        "triage",
        ("label_lag: 2h}", "label_lag: 2h, readout: weighted}"),
        ("{from: age, to: sepsis}", "{from: sepsis, to: age}"),
        ("rows: {younger: [95, 5], older: [80, 20]}", "rows: [80, 20]"),
        ("revise_every: 4h", "revise_every: 240h"),
    )
    prompt = pipeline(model)
    tardy = pipeline(model)
    for run in (prompt, tardy):
        onsets = admit(run, 0, onsets=4)
        run.tick(2 if run is prompt else 20)
        run.send(onsets, 21)
        run.learn_all()
    prompt_weights, tardy_weights = (run.updater.version.learned["sepsis:4h"].weight_vector for run in (prompt, tardy))
    assert prompt_weights[0] > np.log(0.25)
    assert tardy_weights == pytest.approx(prompt_weights)


def test_deciding_with_no_hold_is_an_error(pipeline):
    with pytest.raises(WardcastError, match="nothing to discard"):
        decide(pipeline(MODEL), "discard")


def test_discarded_lessons_do_not_come_back_under_a_changed_model(pipeline):
    run = pipeline(MODEL)
    days(run, range(4), onsets=0)
    decide(run, "discard")
    text = MODEL.text.replace("cuts: [2, 4]", "cuts: [3]")
    run.restart(replace(MODEL, text=text, spec=parse_spec(text, "model.yaml")))
    days(run, [4])
    assert outcomes(run) == [8, 2]
