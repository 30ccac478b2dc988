"""Which source labels a stored model's outcome, who may change it, and what a change does."""

import json

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from tests.support.feeds import fhir, infections
from tests.support.feeds.fhir import at
from tests.support.feeds.infections import infection, plain_stay, ward
from tests.support.pipeline import edited, source
from wardcast.cli.main import app
from wardcast.monitoring.calibration_tracker import CalibrationTracker
from wardcast.monitoring.predictions import read_predictions
from wardcast.records.times import DAY, HOUR
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.store import tables
from wardcast.store.learning import calibration, holds, jobs, labels
from wardcast.store.registry import decisions, models
from wardcast.updater.engine import patient_queue, revising
from wardcast.updater.guards import label_sources
from wardcast.updater.relearning.training_window import read_training_window

SEPSIS_3 = {"sepsis": "sepsis-3"}
DIAGNOSES = {"sepsis": "sepsis_diagnosis"}


def report(run):
    with run.store.read() as connection:
        return labels.report(connection, run.stored)[0]


def choose(run, sources):
    with run.store.write() as connection:
        labels.choose(connection, run.stored, sources, "an operator")


def label_decisions(run):
    with run.store.read() as connection:
        entries = decisions.list_for_models(connection, models.list_ids(connection))
    return [(entry["by"], entry["details"]["source"]) for entry in entries if entry["kind"] == "labels changed"]


def positive_hours(run, who):
    """Return the hours whose 6-hour lessons stand as positives."""
    keys = [key for key in run.lessons() if key[0] == who and key[2] == 0 and key[4] == 1]
    return sorted((time - at(0)) // HOUR for _, time, *_ in keys)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_choice_is_no_part_of_the_fingerprint():
    model = source("icu-sepsis").first_version().model
    by_rule = model.with_labels(SEPSIS_3)
    assert by_rule.fingerprint == model.fingerprint
    assert [interval.release_delay for interval in by_rule.intervals] == [6 * DAY + 6 * HOUR, 6 * DAY + 12 * HOUR]
    assert by_rule.with_labels(DIAGNOSES).intervals[0].release_delay == 18 * HOUR
    assert model.spec.label_variables == by_rule.spec.label_variables == {"sepsis_diagnosis", "culture", "antibiotic"}


def test_a_new_store_moves_to_sepsis_3_and_ends_as_one_that_began_there(pipeline):
    stays = ward(4, infected=())
    late_infections = [*infection("p0"), *infection("p1")]
    moved = pipeline()
    registry = ModelRegistry(moved.store, [moved.stored], registered_only=True)
    moved.send(stays, now=60)
    assert report(moved).source == "sepsis_diagnosis" and moved.lessons()
    moved.send(late_infections, now=61)
    assert (report(moved).source, label_decisions(moved)) == ("sepsis-3", [("Wardcast", "sepsis-3")])
    registry.refresh()
    assert registry.get_model("icu-sepsis").model.spec.preferred_sources == SEPSIS_3

    moved.tick(100)
    assert moved.updater.version.number == 1  # the lessons that diagnoses released wait out the longer lag
    moved.tick(220)
    direct = pipeline()
    choose(direct, SEPSIS_3)
    direct.send([*stays, *late_infections], now=220)
    assert moved.lessons() == direct.lessons()
    assert positive_hours(moved, "p0") == [14, 15, 16, 17, 18, 19]
    assert (moved.updater.version.number, moved.holds()) == (2, [])


def test_an_early_revision_in_a_busy_back_fill_does_not_learn_from_the_lesser_source(pipeline, monkeypatch):
    monkeypatch.setattr(label_sources, "_SURVEY_PAUSE_FACTOR", 1e9)
    run = pipeline(wall_clock=True)
    stays = ward(6, infected=())
    run.send([*stays, *infection("p0")[:1]], now=241)  # a survey, which is followed by a pause
    assert report(run).source == "sepsis_diagnosis"
    monkeypatch.setattr(revising, "EARLY_REVISION_LESSONS", 1)
    run.send([fhir.sepsis(10, who="p5"), *(event for number in range(4) for event in infection(f"p{number}"))], 241.1)
    assert report(run).source == "sepsis-3"


def test_two_stray_cultures_change_nothing(pipeline):
    run = pipeline()
    stays = [event for number in range(30) for event in plain_stay(f"p{number}", hours=3)]
    run.send([*stays, *infection("p0"), *infection("p1")], now=48)
    assert (report(run).source, report(run).better) == ("sepsis_diagnosis", None)


def test_once_an_onset_is_learned_only_an_operator_changes_the_labels(pipeline, monkeypatch):
    run = pipeline()
    run.send([*ward(6, infected=()), fhir.sepsis(10, who="p5")], now=31)
    run.tick(72)
    run.send([event for number in range(4) for event in infection(f"p{number}")], now=240)
    assert (report(run).source, report(run).better) == ("sepsis_diagnosis", "sepsis-3")
    assert positive_hours(run, "p5") == [4, 5, 6, 7, 8, 9]
    tracker = CalibrationTracker(run.store, run.stored)
    tracker.step()
    with run.store.write() as connection:
        holds.add(connection, run.stored.id, holds.LessonHold("sepsis", "The outcome feed is silent.", at(240)))
        decisions.add(connection, run.stored.id, decisions.DecisionKind.ALARM, "Wardcast")
        jobs.enqueue(connection, run.stored.id, "Wardcast")
        watched_before = calibration.load_metrics(connection, run.stored.id)

    listing = command("lessons", "labels", "--store", run.path).stdout
    assert "The feed has all that Sepsis-3 needs" in listing and "Every stored patient is labelled again" in listing
    changed = json.loads(command("lessons", "labels", "Sepsis-3", "--store", run.path, "--json").stdout)
    assert (changed["changed"], changed["patients_to_relabel"]) == (True, 6)

    monkeypatch.setattr(patient_queue, "MAX_QUEUED_PER_BATCH", 2)
    version = run.updater.version.number
    run.updater.apply((), at(264))
    assert run.updater.version.number == version  # no revision while some patients have the old labels
    run.restart()
    run.tick(265)
    run.tick(288)
    assert (positive_hours(run, "p5"), positive_hours(run, "p0")) == ([], [14, 15, 16, 17, 18, 19])
    assert run.updater.version.number == version + 1
    assert run.holds() == []  # four onsets were found in slices that had been negatives, and none of them was late
    tracker.step()
    with run.store.read() as connection:
        assert not decisions.list_open_alarms(connection, run.stored.id)
        assert not jobs.find_active(connection, run.stored.id)
        assert calibration.load_metrics(connection, run.stored.id) != watched_before
        assert read_training_window(connection, run.updater.stored_model) is None


def test_a_store_of_the_first_release_keeps_its_labels_even_under_a_new_model(pipeline):
    run = pipeline()
    with run.store.write() as connection:
        connection.execute(update(tables.models).values(labels=None))
    run.restart(edited("icu-sepsis", ("horizons: [6h, 12h]", "horizons: [6h]")))
    run.send(ward(3, infected={0}), now=48)
    assert (report(run).source, report(run).better, label_decisions(run)) == ("sepsis_diagnosis", "sepsis-3", [])


def test_a_new_model_keeps_the_source_and_an_edit_to_its_rule_relabels(pipeline):
    run = pipeline()
    run.send(ward(2, infected={0}), now=31)
    one_horizon = ("horizons: [6h, 12h]", "horizons: [6h]")
    run.restart(edited("icu-sepsis", one_horizon))
    run.tick(200)
    assert positive_hours(run, "p0") == [14, 15, 16, 17, 18, 19]
    run.restart(edited("icu-sepsis", one_horizon, ("sofa, rise: 2", "sofa, rise: 4")))
    assert positive_hours(run, "p0") == []
    assert label_decisions(run) == [("Wardcast", "sepsis-3"), ("whoever started the service", "sepsis-3")]


def test_a_source_that_the_feed_cannot_support_is_refused_unless_forced(pipeline):
    run = pipeline()
    run.send(ward(2, infected=()), now=31)
    with pytest.raises(Exception, match=r"lacks culture \(0 of 2 patients\), antibiotic"):
        command("lessons", "labels", "sepsis-3", "--store", run.path)
    with pytest.raises(Exception, match='Did you mean "sepsis-3"'):
        command("lessons", "labels", "sepsis3", "--store", run.path)
    assert "That is a change" in command("lessons", "labels", "sepsis-3", "--force", "--store", run.path).stdout


def test_a_diagnosis_ends_the_risk_under_sepsis_3_and_changes_no_label(pipeline):
    run = pipeline()
    choose(run, SEPSIS_3)
    billing_code = fhir.without(fhir.sepsis(0, 29, who="billed"), "onsetDateTime")
    run.send([*plain_stay("p", is_open=True), fhir.sepsis(10, recorded=17), *plain_stay("billed"), billing_code], 18)
    risk = run.risk()
    assert risk.status == "not_at_risk"
    assert "a diagnosis of sepsis was recorded at 2024-03-01T17:00:00Z" in risk.reason
    run.send(infection("p"), now=220)
    assert positive_hours(run, "p") == [14, 15, 16]  # by the rule's onset at 20, until the diagnosis was known
    assert len([key for key in run.lessons() if key[0] == "billed" and key[2] == 0]) == 29
    assert run.holds() == []


def test_hours_after_a_backdated_onset_are_never_lessons_or_figures_and_are_not_late(pipeline):
    run = pipeline()
    choose(run, SEPSIS_3)
    names = ["p0", "p1", "p2", "p3"]
    run.send(
        [event for who in names for event in [*plain_stay(who, hours=96), *infection(who, antibiotic_after=70)]], 1
    )
    run.tick(89)
    assert run.risk("p0").status == "ok"
    for hour in range(90, 300, 24):
        run.tick(hour)
    assert max(time for who, time in run.records() if who == "p0") >= at(88)
    assert max(row.time for row in run.lesson_rows()) == at(infections.ONSET_HOUR - 1)
    with run.store.read() as connection:
        [chunk] = read_predictions(connection, run.updater.stored_model)
    assert chunk.slices["time"][chunk.horizons[0].is_predicted].max() == at(infections.ONSET_HOUR - 1)
    assert run.holds() == [] and run.updater.version.number > 1


def test_replay_and_validate_choose_from_the_files_unless_overruled(tmp_path):
    diagnoses = [fhir.sepsis(number * 24 + 12, who=f"p{number}") for number in (1, 4)]
    feed = fhir.write(tmp_path / "feed.ndjson", [*ward(12, infected={0, 2, 3}, every=24), *diagnoses])

    def replay(store, *options):
        arguments = ["replay", feed, "--model", "icu-sepsis", "--store", tmp_path / store, "--json", *options]
        summary = json.loads(command(*arguments).stdout)
        return summary["labels"][0]["source"], summary["performance"][0]["positives"], summary["model_version"] > 1

    assert replay("a.db") == replay("a.db") == ("sepsis-3", 18, True)
    assert replay("b.db", "--labels", "sepsis_diagnosis") == replay("b.db") == ("sepsis_diagnosis", 12, True)

    page = tmp_path / "report.html"
    shown = command("validate", "icu-sepsis", feed, "-o", page, "--at", "16h", "--resamples", 20).stdout
    assert "come from Sepsis-3, with a lag of 6d" in shown and "come from Sepsis-3" in page.read_text()
