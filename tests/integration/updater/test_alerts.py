"""When the updater raises and clears alerts, and how their burden is measured and kept to a budget."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.alerting import list_alert_changes, switch_alerts
from tests.support.feeds import fhir
from tests.support.feeds.drifting_ward import Hospital, demo_model
from tests.support.feeds.fhir import measured, patient, sepsis, stay
from tests.support.pipeline import Pipeline, edited
from wardcast.errors import WardcastError
from wardcast.evaluation.alerts import (
    AlertPolicy,
    RiskSeries,
    find_threshold_for_budget,
    measure_alert_burden,
    simulate_alerts,
)
from wardcast.monitoring.alert_budgets import adjust_alert_thresholds
from wardcast.records.times import DAY, HOUR
from wardcast.store.alerting import alerts, budgets

LOW = 80
NEAR = 105
HIGH = 130
"""Heart rates whose risks are 1%, 9% and 30%."""


def pulses(run, rates, start=0):
    for hour, rate in enumerate(rates, start=start):
        run.send([measured("heart_rate", rate, hour + 0.5)])


@pytest.fixture
def ward(pipeline):
    run = switch_alerts(pipeline("pulse", frozen=True))
    run.send([patient(), stay()])
    return run


def test_alerts_are_silent_until_turned_on_and_cleared_when_turned_off(pipeline):
    run = pipeline("pulse", frozen=True)
    run.send([patient(), stay()])
    pulses(run, [HIGH, HIGH])
    assert list_alert_changes(run) == []
    switch_alerts(run).tick(1.6)
    switch_alerts(run, on=False)
    assert list_alert_changes(run) == [("raised", 1.6), ("cleared", 1.6)]


def test_a_risk_that_hovers_alerts_once_and_a_new_rise_waits_out_the_quiet_period(ward):
    pulses(ward, [LOW, HIGH, NEAR, HIGH, LOW, HIGH, HIGH, HIGH, HIGH])
    assert list_alert_changes(ward) == [("raised", 1.5), ("cleared", 1.5), ("raised", 7.5)]


def test_an_alert_outlasts_a_restart_and_lost_data_and_ends_with_the_onset(ward):
    pulses(ward, [HIGH])
    ward.restart()
    ward.tick(9)
    assert (ward.risk().status, list_alert_changes(ward)) == ("stale", [("raised", 0.5)])
    ward.send([sepsis(8.5, 9)])
    assert list_alert_changes(ward)[1:] == [("cleared", 0.5)]


def test_a_changed_model_neither_repeats_an_alert_nor_turns_them_off(ward):
    pulses(ward, [HIGH])
    ward.restart(edited("pulse", ("cuts: [100, 120]", "cuts: [100, 121]")))
    pulses(ward, [HIGH, LOW], start=1)
    assert list_alert_changes(ward) == [("raised", 0.5), ("cleared", 0.5)]


def test_back_fill_raises_none_and_a_risk_that_stays_high_afterwards_does(pipeline):
    run = switch_alerts(pipeline("pulse", wall_clock=True, frozen=True))
    run.tick(20.2)
    for event in [patient(), stay(), *(measured("heart_rate", HIGH, hour + 0.1) for hour in range(21))]:
        run.send([event], 20.2)
    assert (run.probabilities()[0], list_alert_changes(run)) == (pytest.approx(0.3), [])
    run.tick(20.5)
    assert list_alert_changes(run) == [("raised", 20.5)]


def test_a_replay_raises_none(pipeline, tmp_path):
    run = switch_alerts(pipeline("pulse", live=False))
    run.send_files(fhir.write(tmp_path / "e.ndjson", [patient(), stay(), measured("heart_rate", HIGH, 0.5)]))
    assert (run.probabilities()[0], list_alert_changes(run)) == (pytest.approx(0.3), [])


def test_a_model_with_no_alert_cannot_be_turned_on(pipeline):
    with pytest.raises(WardcastError, match="no alert"):
        switch_alerts(pipeline("triage"))


@given(rates=st.lists(st.sampled_from([LOW, NEAR, HIGH]), min_size=1, max_size=16))
def test_the_reports_rule_raises_what_the_updater_does(tmp_path_factory, rates):
    with switch_alerts(Pipeline(tmp_path_factory.mktemp("alerts") / "s.db", "pulse", frozen=True)) as run:
        run.send([patient(), stay()])
        pulses(run, rates)
        risks = np.array([{LOW: 0.01, NEAR: 0.09, HIGH: 0.3}[rate] for rate in rates])
        course = RiskSeries(np.zeros(len(rates), int), np.arange(len(rates)) * HOUR, risks, HOUR)
        wanted = simulate_alerts(course, AlertPolicy(0.8, 6 * HOUR, HOUR), 0.1).nonzero()[0].tolist()
        assert [int(hour) for kind, hour in list_alert_changes(run) if kind == "raised"] == wanted


def test_burden_counts_alerts_cases_and_lead_time():
    risks = np.array([[0.1, 0.6, 0.7, 0.7], [0.1, 0.1, 0.1, 0.2], [0.6, 0.1, np.nan, 0.6]]).ravel()
    course = RiskSeries(np.repeat([0, 1, 2], 4), np.tile(np.arange(4), 3) * HOUR, risks, HOUR)
    waits = np.array([4, 3, 2, 1] * 2 + [np.inf] * 4) * HOUR
    rule = AlertPolicy(0.8, 0, 3 * HOUR)
    burden = measure_alert_burden(course, rule, 0.5, waits, np.ones(12))
    assert (burden.alerts, burden.per_100_days, burden.cases, burden.caught) == (3, 600, 2, 0.5)
    assert (burden.predictive_value, burden.lead_hours) == (pytest.approx(1 / 3), 3)
    assert find_threshold_for_budget(course, rule, 1) == 0.7


def test_a_budget_holds_the_alerts_of_a_live_ward(pipeline):
    run = switch_alerts(pipeline(demo_model(("threshold: 0.4", "budget: 8")), frozen=True))
    ward = Hospital(run)
    for _ in range(16):
        ward.hours(12, stride=1)
        adjust_alert_thresholds(run.store, run.stored)
    with run.store.read() as connection:
        assert 0 < budgets.load_effective_thresholds(connection, run.stored)["sepsis"] < 1
        count = len(alerts.list_raised_since(connection, run.model.name, ward.now - 3 * DAY))
    days = sum(time >= ward.now - 3 * DAY for _, time in run.records()) / 12
    assert 100 * count / days == pytest.approx(8, rel=0.3)


def test_a_treatment_censors_the_lessons_that_follow_it(pipeline):
    run = pipeline(edited("pulse", ("label_lag: 1h", "label_lag: 1h\n    censored_by: drug")), frozen=True)
    given = {"resourceType": "Procedure", "id": "d", "status": "completed", "subject": {"reference": "Patient/p"}}
    given |= {"code": fhir.coded("antibiotic"), "performedDateTime": fhir.stamp(2.25)}
    run.send([patient(), stay()])
    pulses(run, [HIGH] * 4)
    run.send([sepsis(4.5)], 9)
    before = {(key[1], key[4]): weight for key, weight in run.lessons().items()}
    run.send([given], 10)
    after = {(key[1], key[4]): weight for key, weight in run.lessons().items()}
    assert (fhir.at(4), 1) in before
    assert after == {(fhir.at(0), 0): 1, (fhir.at(1), 0): 1, (fhir.at(2), 0): 0.25}


def test_a_late_admission_or_a_corrected_one_mutes_nobody(pipeline):
    run = switch_alerts(pipeline("pulse", wall_clock=True, frozen=True))
    run.tick(0.5)
    run.send([stay("late"), measured("heart_rate", HIGH, 0.4, "late"), stay()], 0.5)
    for hour in range(1, 4):
        run.send([measured("heart_rate", LOW, hour)], hour + 0.01)
    run.send([stay(start=0.02), measured("heart_rate", HIGH, 3.1)], 3.1)
    assert list_alert_changes(run) == [("raised", 0.5), ("raised", 3.1)]


def test_an_acknowledged_alert_follows_a_transfer_and_a_merge(ward):
    pulses(ward, [LOW, LOW, HIGH])
    with ward.store.write() as connection:
        alerts.record_change(connection, *alerts.list_active(connection, "pulse"), "acknowledged", "a nurse")
    ward.send([stay(serviceType={"text": "SICU"})])
    ward.send([patient("q"), patient() | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/q"}}]}])
    assert [kind for kind, _ in list_alert_changes(ward)] == ["raised", "acknowledged", "moved", "moved"]
    with ward.store.read() as connection:
        assert [(alert.patient, alert.unit, alert.state) for alert in alerts.list_active(connection, "pulse")] == [
            ("q", "SICU", "acknowledged")
        ]


def test_a_patient_who_is_heard_of_after_a_long_silence_is_listed_with_no_risk(ward):
    pulses(ward, [LOW])
    ward.tick(60)
    assert ward.worklist() == []
    pulses(ward, [HIGH], start=61)
    assert [row[:2] for row in ward.worklist()] == [("p", "stale")] and "Data has come since" in ward.risk().reason
    ward.tick(120)
    assert ward.worklist() == []
