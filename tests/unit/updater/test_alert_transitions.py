"""When a patient's alert is raised and cleared. The model's alert has a quiet period of six hours."""

from tests.support.pipeline import source
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.records.facts import DATED, Fact
from wardcast.records.times import ALWAYS, HOUR, MINUTE, format_instant
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatus, RiskStatusCode
from wardcast.store.alerting.alerts import Alert
from wardcast.store.records.patients import PatientState
from wardcast.updater.engine.alerting import decide_transitions

MODEL = source("pulse").first_version().model
NOW = 100 * HOUR


def alert(state, hours_ago=1):
    return Alert("a", "pulse", "risk", format_instant(NOW - hours_ago * HOUR), "", None, state=state)


def decide(probability, latest=None, code=RiskStatusCode.OK, backfilled_at=ALWAYS):
    episodes = find_episodes(MODEL.layout, facts_to_array(MODEL.layout, [Fact("icu_stay", DATED, NOW, NOW)]), NOW)
    probabilities = () if probability is None else [probability]
    risk = CurrentRisk(1, NOW, RiskStatus(code, "The status says why."), episodes, probabilities)
    state = PatientState("p", 1, risk, backfilled_at=backfilled_at)
    latest_alerts = {("p", "sepsis"): latest} if latest else {}
    transitions = decide_transitions(MODEL, state, {"sepsis": 0.1}, latest_alerts, NOW)
    return [(transition.kind, transition.reason or transition.alert.text) for transition in transitions]


def test_an_alert_is_raised_at_the_threshold_and_only_once():
    assert decide(0.09) == []
    assert decide(0.1) == [("raised", "The risk of sepsis within 1h reached 10%.")]
    assert decide(0.3, alert("open")) == []


def test_an_alert_clears_only_well_below_the_threshold():
    assert decide(0.09, alert("open")) == []
    assert [kind for kind, _ in decide(0.01, alert("open"))] == ["cleared"]


def test_an_alert_stays_while_the_risk_is_stale_and_clears_once_the_patient_is_not_at_risk():
    assert decide(None, alert("open"), RiskStatusCode.STALE) == []
    assert decide(None, alert("open"), RiskStatusCode.NOT_AT_RISK) == [("cleared", "The status says why.")]


def test_a_second_alert_waits_for_the_quiet_period():
    assert decide(0.3, alert("cleared", hours_ago=5)) == []
    assert len(decide(0.3, alert("cleared", hours_ago=6))) == 1


def test_no_alert_is_raised_while_history_is_arriving():
    assert decide(0.3, backfilled_at=NOW - 14 * MINUTE) == []
    assert len(decide(0.3, backfilled_at=NOW - 15 * MINUTE)) == 1
