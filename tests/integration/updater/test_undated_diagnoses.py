"""Billing codes carry no time of onset. They must not lower risks, hide recorded ones, or pass unnoticed."""

import json
from random import Random

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support.feeds import fhir
from tests.support.feeds.fhir import admitted, at, measured, patient, sepsis, stay
from tests.support.pipeline import Pipeline, edited
from wardcast.cli.main import app
from wardcast.features.episodes import Episode
from wardcast.features.stays import StayEnding
from wardcast.learning.undated_diagnoses import count_diagnoses
from wardcast.monitoring import learning
from wardcast.monitoring.assessment import assess_predictions
from wardcast.monitoring.calibration_tracker import CalibrationTracker
from wardcast.monitoring.episode_counts import count_episodes
from wardcast.monitoring.predictions import read_predictions
from wardcast.records.times import NEVER
from wardcast.scoring.slices import list_slices
from wardcast.serving.risks.trajectory import load_trajectory
from wardcast.store.learning import calibration
from wardcast.updater.lifecycle.promotion import roll_back

WEIGHTED = edited(
    "pulse",
    ("arcs: [{from: pulse, to: sepsis}]", "arcs: [{from: sepsis, to: pulse}]"),
    ("rows: {low: [99, 1], near: [91, 9], high: [70, 30]}", "rows: [99, 1]"),
    ("    alert: {threshold: 0.1, quiet: 6h}", "    readout: weighted\n    weights: {daily_drift: 0.05}"),
    ("revise_every: 6h", "revise_every: 24h"),
)


def billing_code(who="p", recorded=None):
    code = fhir.without(sepsis(0, recorded, who, id=f"{who}-billed"), "onsetDateTime")
    code["encounter"] = {"reference": f"Encounter/{stay(who)['id']}"}
    return code if recorded else fhir.without(code, "recordedDate")


def ward(patients, is_undated):
    """Simulated six-hour stays, 24 a day. A third of the patients have a fast pulse, and fall ill more often."""
    random = Random(0)
    cases = 0
    for number in range(patients):
        who = f"p{number}"
        is_fast = random.random() < 1 / 3
        yield from (patient(who), stay(who, number, number + 6))
        yield from (measured("heart_rate", 130 if is_fast else 80, number + hour, who) for hour in (0, 3))
        onset = number + random.uniform(0, 6)
        if random.random() < (0.4 if is_fast else 0.1):
            cases += 1
            yield billing_code(who, number + 6 + 72) if is_undated(cases) else sepsis(onset, who=who)


def replayed(folder, name, is_undated, model=WEIGHTED, patients=1500, frozen=False):
    run = Pipeline(folder / f"{name}.db", model, live=False, frozen=frozen)
    run.send_files(fhir.write(folder / f"{name}.ndjson", ward(patients, is_undated)))
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undated")
    with replayed(folder, "dated", lambda _: False) as dated, replayed(folder, "half", lambda n: n % 2) as half:
        yield dated, half


def last_week(run):
    return np.mean([record.risks[0] for (_, time), record in run.records().items() if time > at(1500 - 168)])


def report(run):
    with run.store.read() as connection:
        return learning.build_learning_report(connection, run.stored)


def recorded(run):
    with run.store.read() as connection:
        return list(read_predictions(connection, run.stored))


def test_with_half_the_diagnoses_undated_risks_stay_where_they_would_be(runs):
    dated, half = runs
    assert last_week(dated) > 0.025, "it has learned its way up from the prior's 1%"
    assert last_week(half) == pytest.approx(last_week(dated), rel=0.15)
    assert not half.holds()
    assert "dated ones stand for them" in report(half).undated[0]
    assert report(dated).undated == []


def test_calibration_counts_the_undated_diagnoses(tmp_path):
    replay = []
    live = []
    for name, is_undated in (("dated", lambda _: False), ("half", lambda number: number % 2)):
        with replayed(tmp_path, name, is_undated, "pulse", patients=600, frozen=True) as run:
            replay.append(assess_predictions(run.model, recorded(run), run.updater.clock).horizons[0].observed_expected)
            CalibrationTracker(run.store, run.stored, learning_is_off=True).step()
            with run.store.read() as connection:
                served, _ = msgspec.msgpack.decode(calibration.load_metrics(connection, run.stored.id)["sepsis"])
        live.append(served["observed_expected"])
    assert replay[1] == pytest.approx(replay[0], rel=0.15)
    assert live[1] == pytest.approx(live[0], rel=0.15)


def test_a_rollback_catches_up_with_the_same_weight_on_onsets(runs):
    run = runs[1]
    before = run.updater.version.learned["sepsis:1h"].weight_vector
    roll_back(run.store, run.stored, "tester", 2)
    run.restart()
    assert run.updater.version.learned["sepsis:1h"].weight_vector == pytest.approx(before, abs=0.02)


@pytest.mark.parametrize(("model", "is_undated"), [(WEIGHTED, lambda _: True), ("pulse", lambda n: n % 2)])
def test_a_feed_with_too_few_dates_is_held_and_says_what_to_send(tmp_path, model, is_undated):
    with replayed(tmp_path, "s", is_undated, model, patients=300) as run:
        [hold] = run.holds()
        assert "cannot teach sepsis" in hold.reason
        assert "onsetDateTime" in hold.reason


@pytest.mark.parametrize(
    ("dated", "undated", "present", "can_teach", "is_held"),
    [
        (47, 47, 0, True, False),
        (47, 47, 10, True, False),
        (47, 5, 178, True, False),
        (47, 47, 178, False, True),
        (0, 94, 178, False, True),
        (1, 3, 0, False, False),
    ],
)
def test_diagnoses_present_at_the_start_do_not_pass_for_dated_onsets(dated, undated, present, can_teach, is_held):
    well = Episode(0, 10, StayEnding.RECORDED, False, (NEVER,), (True,), True, True, False, (NEVER,))
    episodes = [well, *[well._replace(onsets=(5,))] * dated, *[well._replace(onsets=(0,))] * present]
    [counted] = count_diagnoses(WEIGHTED.spec, episodes + [well._replace(labelled=(False,))] * undated)
    assert (counted.can_teach(WEIGHTED.spec), counted.is_clearly_short(WEIGHTED.spec)) == (can_teach, is_held)
    assert ("cannot teach" in counted.advice(WEIGHTED.spec)) != can_teach
    if can_teach:
        assert counted.onset_weight == pytest.approx((dated + undated) / dated, rel=0.15)


def test_replay_and_lessons_status_say_that_undated_diagnoses_cannot_teach(tmp_path):
    feed = fhir.write(tmp_path / "feed.ndjson", [*admitted(9), stay(end=9), billing_code(recorded=80)])
    store = ["--store", str(tmp_path / "s.db")]
    replay = CliRunner().invoke(app, ["replay", str(feed), "--model", "icu-sepsis", *store])
    status = CliRunner().invoke(app, ["lessons", "status", *store])
    for result in (replay, status):
        assert "This feed cannot teach sepsis" in result.stdout
        assert "No lessons are held" not in result.stdout
    counts = json.loads(CliRunner().invoke(app, ["lessons", "status", "--json", *store]).stdout)["episodes"]
    assert counts == {"sepsis": {"its outcome has no time of onset": 1}}


def list_predicted_risks(run):
    [chunk] = recorded(run)
    return [
        (closed.time, index, closed.prediction_log)
        for index, horizon in enumerate(chunk.horizons)
        for _, closed in list_slices(chunk.slices.select(horizon.is_predicted))
    ]


def test_a_billing_code_after_discharge_leaves_the_recorded_risks(pipeline):
    run = pipeline()
    run.send([patient(), stay()], now=0)
    run.send([*fhir.vitals(48), stay(end=48)], now=49)
    before = list_predicted_risks(run)
    run.send([billing_code(recorded=120)], now=120)
    assert len(before) == 2 * 48
    assert list_predicted_risks(run) == before
    assert len(load_trajectory(run.risk_service, "p").slices) == 48
    assert run.lessons() == {}


def test_a_billing_code_beside_a_dated_diagnosis_changes_no_lesson(pipeline):
    run = pipeline()
    run.send([*admitted(30), sepsis(20), stay(end=30)], now=100)
    before = run.lessons()
    run.send([billing_code(recorded=102)], now=102)
    assert sum(label for *_, label in before) == 12
    assert run.lessons() == before


def test_every_episode_is_counted_by_what_it_teaches(pipeline):
    run = pipeline()
    events = [event for who in ("well", "billed", "septic") for event in (*admitted(9, who), stay(who, end=9))]
    events += [billing_code("billed", 50), sepsis(-3, who="septic")]
    events += [patient("child", born="2015-01-01"), *admitted(9, "child")[1:], *admitted(9, "ageless")[1:]]
    events += [*admitted(0, "brief"), stay("brief", end=0.5), *admitted(0, "new", start=49.9)]
    events += [*admitted(0, "unwatched"), *fhir.vitals(2, "unwatched", start=20)]
    run.send(events, now=50)
    with run.store.read() as connection:
        counts = count_episodes(connection, run.stored)["sepsis"]
    assert counts == {
        "gives lessons": 1,
        "its outcome has no time of onset": 1,
        "its outcome was present at the start": 1,
        "the patient is not eligible": 1,
        "its eligibility or a required input is unknown": 1,
        "it was too short": 1,
        "it has only just begun": 1,
        "its data began late": 1,
    }


def test_a_replay_records_the_risks_that_were_given_before_a_billing_code_was_known(pipeline, tmp_path):
    events = [patient(), stay(end=40.5), *fhir.vitals(40)]  # the code is known from the discharge
    replay = pipeline(live=False, frozen=True)
    replay.send_files(fhir.write(tmp_path / "stay.ndjson", [*events, billing_code()]))
    uncoded = pipeline(live=False, frozen=True)
    uncoded.send_files(fhir.write(tmp_path / "uncoded.ndjson", events))

    assert len(replay.records()) == 41
    assert replay.records() == uncoded.records()
    assert not replay.findings()
