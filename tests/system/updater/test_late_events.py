"""Downtime is not an outage, nor is the end of a history, and late events clear an outage."""

import pytest
from sqlalchemy import delete, update

from tests.support.feeds import fhir
from tests.support.feeds.steady_ward import LEARNING_HOURS, SteadyWard
from tests.support.pipeline import Pipeline
from tests.support.processes import run as command
from tests.support.processes import run_json
from wardcast.records.times import HOUR, NEVER, wall_clock_time
from wardcast.store import tables
from wardcast.store.feeds import outages
from wardcast.store.registry import models

VARIABLES = ["heart_rate", "mean_bp", "glucose"]
STOP = LEARNING_HOURS
BACK = STOP + 12


def listing(run):
    with run.store.read() as connection:
        return [(row["variable"], row["until"] is None) for row in outages.describe_faults(connection, run.stored)]


def answers(run, ward):
    return {(answer.status, answer.unknown_inputs) for answer in map(run.risk, ward.patients)}


def replayed(path, events):
    with Pipeline(path, live=False, frozen=True) as run:
        run.send_files(fhir.write(path.with_suffix(".ndjson"), events))
    return path


def as_the_first_release_left_it(run):
    """It blamed the feeds for every silence, ended none without data, and never counted an hour twice."""
    with run.store.write() as connection:
        values = {"kind": "silent", "until": NEVER, "in_force_from": None, "released": False}
        assert connection.execute(update(tables.outages).values(values)).rowcount == len(VARIABLES)
        connection.execute(delete(tables.tallies).where(tables.tallies.c.hour > fhir.at(STOP) // HOUR))
        models.set_outage_summary(connection, run.stored.id, "A feed is broken.")


class TestDowntime:
    ward = SteadyWard(VARIABLES)

    @pytest.fixture
    def run(self, tmp_path):
        """A service that starts twelve hours after its history ends."""
        with Pipeline(replayed(tmp_path / "ward.db", self.ward.history()), wall_clock=True, frozen=True) as run:
            run.tick(BACK)
            yield run

    def test_the_missed_events_leave_it_as_if_it_had_run(self, run, tmp_path):
        assert (listing(run), run.updater.outage) == ([], None)
        for who in self.ward.patients:
            run.send([event for event in self.ward.measurements(STOP, BACK) if f"{who}-" in event["id"]], now=BACK)
            assert listing(run) == []
        assert answers(run, self.ward) == {("ok", ())}
        with Pipeline(
            replayed(tmp_path / "whole.db", self.ward.history() + self.ward.measurements(STOP, BACK))
        ) as whole:
            for receiving_run in (run, whole):
                receiving_run.send(self.ward.measurements(BACK, BACK + 24), now=BACK + 24)
            assert run.findings() == whole.findings()
            assert run.lessons() == whole.lessons()

    def test_without_them_new_values_give_a_risk_and_the_gap_teaches_nothing(self, run):
        run.send(self.ward.measurements(BACK, BACK + 1), now=BACK + 0.6)
        assert answers(run, self.ward) == {("ok", ("glucose", "heart_rate"))}, "whose counts lack those hours"
        for hour in range(BACK + 1, BACK + 31, 6):
            run.send(self.ward.measurements(hour, hour + 6), now=hour + 6)
        assert (listing(run), answers(run, self.ward)) == ([], {("ok", ())})
        assert not [time for _, time, *_ in run.lessons() if fhir.at(STOP + 1) < time < fhir.at(BACK)]

    def test_a_store_that_took_it_for_an_outage_recovers_at_its_next_start(self, run):
        run.send(self.ward.measurements(STOP, BACK), now=BACK)
        as_the_first_release_left_it(run)
        run.restart()
        run.tick(BACK)
        assert (listing(run), run.updater.outage, answers(run, self.ward)) == ([], None, {("ok", ())})


def test_a_round_of_tests_that_fell_in_the_downtime_is_no_outage(tmp_path):
    ward = SteadyWard(["heart_rate", "mean_bp"], beds=40)
    rounds = [fhir.measured("lactate", 1, hour + 0.5, who) for hour in range(9, STOP, 24) for who in ward.patients]
    with Pipeline(replayed(tmp_path / "ward.db", ward.history() + rounds), wall_clock=True, frozen=True) as run:
        run.tick(STOP + 7)
        for hour in range(STOP + 7, STOP + 20):
            run.send(ward.measurements(hour, hour + 1), now=hour + 1)
            assert listing(run) == []


@pytest.mark.parametrize("sent_hours", [36, 18], ids=["all of them", "the first half"])
def test_late_events_clear_the_part_of_an_outage_that_they_fill(pipeline, sent_hours):
    ward = SteadyWard(VARIABLES)
    run = pipeline(frozen=True)
    run.send(ward.admissions())
    run.send(ward.measurements(0, STOP) + ward.measurements(STOP, STOP + 36, without=["glucose"]), now=STOP + 36)
    run.restart()
    assert listing(run) == [("glucose", True)], "a true outage outlives a restart"
    run.send(ward.measurements(STOP, STOP + sent_hours, without=["heart_rate", "mean_bp"]), now=STOP + 36)
    if sent_hours == 36:
        assert (listing(run), answers(run, ward)) == ([], {("ok", ())})
    else:
        with run.store.read() as connection:
            [entry] = outages.list_faults(connection, run.stored.id)
        assert entry.is_open
        assert fhir.at(STOP + 17) <= entry.outage.since <= fhir.at(STOP + 19)


def test_a_feed_that_is_always_three_hours_late_is_not_silent(pipeline):
    ward = SteadyWard(VARIABLES)
    run = pipeline(frozen=True)
    run.send(ward.admissions())
    run.send(ward.measurements(0, STOP), now=STOP)
    for hour in range(STOP, STOP + 12):
        late = ward.measurements(hour - 4, hour - 3, without=["heart_rate", "mean_bp"])
        run.send(ward.measurements(hour, hour + 1, without=["glucose"]) + late, now=hour + 1)
        assert listing(run) == []


@pytest.mark.parametrize("is_old_store", [False, True])
def test_a_history_that_ends_in_discharges_is_no_outage(tmp_path, is_old_store):
    ward = SteadyWard(VARIABLES)
    later = SteadyWard(VARIABLES, beds=1, start=STOP + 30, prefix="new")
    path = replayed(tmp_path / "ward.db", ward.history() + ward.discharges(STOP + 10, apart=1))
    with Pipeline(path, wall_clock=True, frozen=True) as run:
        if is_old_store:
            as_the_first_release_left_it(run)
            run.restart()
        assert (listing(run), run.updater.outage) == ([], None)
        run.send(later.admissions() + later.measurements(0, 2), now=later.start + 2)
        assert (listing(run), answers(run, later)) == ([], {("ok", ())})


def test_the_commands_serve_both_histories_across_a_restart(tmp_path, server):
    start = (wall_clock_time() - fhir.at(0)) / HOUR - BACK
    ward = SteadyWard(VARIABLES, start=start)
    gone = SteadyWard(VARIABLES, start=start - 130, prefix="gone")
    history = gone.history() + gone.discharges(gone.start + STOP + 10, apart=1) + ward.history()
    store = tmp_path / "ward.db"
    files = fhir.write(tmp_path / "history.ndjson", history)
    assert run_json("replay", files, "--model", "icu-sepsis", "--store", store)["outages"] == []

    def seen(live):
        listed = live.http.get("/worklist").json()
        return listed["outage"], {(patient["status"], patient["caution"]) for patient in listed["patients"]}

    with server("serve", "--model", "icu-sepsis", "--store", store) as live:
        assert seen(live) == (None, {("stale", None)})
        assert live.http.post("/fhir", json=fhir.bundle(ward.measurements(STOP, BACK))).status_code == 200
        assert seen(live) == (None, {("ok", None)})
    assert seen(server("serve", "--model", "icu-sepsis", "--store", store)) == (None, {("ok", None)})
    assert "No feed has been broken" in command("feeds", "list", "--store", store).stdout
