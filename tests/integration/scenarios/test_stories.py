"""Short stories of simulated patients, each with the result that a clinician would expect.

Every story runs on each ICU model, as FHIR and as HL7 v2, charted hourly and by the minute.
"""

import pytest

from tests.support.oracles.explanations import assert_adds_up, assert_no_abnormal_value_lowers_the_risk
from tests.support.scenarios.bedside import CALM, SHOCK, USUAL_BLOODS, Bed
from wardcast.reasoning.explanation import explain

HOUR = 60
DAY = 24 * 60


def reads_vital_signs(run):
    return "heart_rate" in run.model.spec.variables


def twin_of(bed):
    """Another patient on the same ward, whose story starts now."""
    return Bed(bed.run, bed.feed, bed.every, "twin", bed.minute)


@pytest.mark.parametrize("calm_for", [2 * HOUR + 47, 7 * HOUR + 20, 10 * HOUR + 40, 11 * HOUR + 50])
def test_sudden_shock_triples_the_risk_within_five_minutes_however_it_is_charted(run, feed, calm_for):
    beds = [Bed(run, feed, every, f"every-{every}") for every in (60, 5, 1)]
    before = [bed.admit().chart(CALM, calm_for).risk() for bed in beds]
    after = [bed.chart(SHOCK, 5).risk() for bed in beds]
    assert max(before) < 1.25 * min(before)
    assert max(after) < 1.25 * min(after)
    if reads_vital_signs(run):
        assert min(after) > 3 * max(before)
    else:
        assert after == pytest.approx(before, rel=0.25)


def test_in_shock_the_organ_states_and_reasons_describe_the_present(bed):
    bed.admit().chart(CALM, 10 * HOUR + 40).chart(SHOCK, 5)
    if "circulation" in bed.run.model.spec.hidden:
        assert bed.organs()["circulation"]["failing"] > 0.5
        assert bed.organs()["respiration"]["normal"] < 0.5
    reasons = bed.reasons()
    assert reasons
    assert all(reasons[name] > 0 for name in reasons.keys() & {"heart_rate", "temperature", "respiratory_rate"})


def test_through_shock_and_recovery_explanations_add_up_and_no_abnormal_value_lowers_the_risk(run, feed):
    bed = Bed(run, feed, every=60).admit()
    recovering = SHOCK | {"heart_rate": 110, "mean_bp": 62, "temperature": 38.1}
    overshooting = CALM | {"heart_rate": 35, "systolic_bp": 210, "mean_bp": 140, "temperature": 34.5}
    for vitals, bloods in [
        (CALM, {}),
        (SHOCK, {"lactate": 8}),
        (recovering, {"lactate": 4}),
        (overshooting, {"wbc": 1}),
    ]:
        subject = bed.measure(bloods).chart(vitals, 3 * HOUR).subject()
        explanation = explain(subject)
        assert_adds_up(explanation)
        assert_no_abnormal_value_lowers_the_risk(subject, explanation)
        assert "not measured" not in explanation.summary


@pytest.mark.parametrize("calm_for", [5 * HOUR + 20, 5 * HOUR + 50, 5 * HOUR + 51])
def test_one_artefact_among_minute_readings_moves_nothing(run, feed, calm_for):
    """The last two come at the end of a slice, and first in the next."""
    steady, glitched = (Bed(run, feed, 1, who).admit().chart(CALM, calm_for) for who in ("steady", "glitched"))
    steady.chart(CALM, 1)
    glitched.chart(SHOCK, 1)
    for minutes in (0, 2 * HOUR):
        assert glitched.chart(CALM, minutes).risk() == steady.chart(CALM, minutes).risk()
        assert glitched.organs() == steady.organs()


def test_a_monitors_noise_does_not_inflate_the_risk(run, feed):
    hourly = Bed(run, feed, 60, "hourly").admit()
    monitored = Bed(run, feed, 1, "monitored").admit()
    hourly.chart(CALM, 8 * HOUR)
    for minute in range(8 * HOUR):
        swing = (0, 0.15, 0, -0.15, 0, 0.3, 0)[minute % 7]
        pulse_and_breathing = {name: CALM[name] * (1 + swing) for name in ("heart_rate", "respiratory_rate", "mean_bp")}
        monitored.chart(CALM | pulse_and_breathing, 1)
    assert monitored.risk() == pytest.approx(hourly.risk(), rel=0.25)


def test_the_risk_rises_with_organ_failure_and_falls_with_recovery(bed):
    well = bed.admit().chart(CALM, 6 * HOUR).risk()
    failing = {"creatinine": 1.15, "urea_nitrogen": 42, "potassium": 5.3, "lactate": 5.5, "wbc": 24}
    ill = bed.measure(failing).chart(SHOCK, 3 * HOUR).risk()
    bed.measure(USUAL_BLOODS | {"lactate": 1.1}).chart(CALM, 13 * HOUR)
    recovered = bed.measure(USUAL_BLOODS).wait(5).risk()
    assert ill > 2 * well
    assert recovered < ill / 2
    if "circulation" in bed.run.model.spec.hidden:
        assert bed.organs()["circulation"]["normal"] > 0.9


@pytest.mark.parametrize("is_discharge_sent", [True, False])
def test_a_readmitted_patient_starts_afresh_and_leaves_at_discharge(bed, is_discharge_sent):
    bed.admit().chart(SHOCK, 2 * HOUR)
    if is_discharge_sent:
        bed.discharge()
    for _ in range(20):  # on a ward
        bed.wait(DAY - 1).measure(CALM | USUAL_BLOODS).wait(1)
    twin = twin_of(bed.wait(3 * DAY - 4 * HOUR))
    assert bed.admit().chart(CALM, 4 * HOUR).risk() == twin.admit().chart(CALM, 4 * HOUR).risk()
    assert bed.wait(10).discharge().wait(1).answer().status == "not_at_risk"


def test_a_trip_to_the_scanner_leaves_the_risk_as_it_is(bed):
    twin = twin_of(bed).admit().chart(SHOCK, 5 * HOUR)
    bed.admit().chart(SHOCK, 5 * HOUR)
    for place, minutes in (("CT", 30), ("ICU", 2 * HOUR)):
        assert bed.move_to(place).chart(SHOCK, minutes).risk() == twin.chart(SHOCK, minutes).risk()


def test_a_patient_who_goes_from_theatre_to_a_ward_has_left(bed):
    bed.admit().chart(CALM, 2 * HOUR).move_to("OR").chart(CALM, HOUR)
    assert bed.answer().status == "ok"
    assert bed.move_to("Ward 4").wait(1).answer().status == "not_at_risk"


def test_a_history_entered_on_admission_leaves_the_risk_as_it_is(bed):
    twin = twin_of(bed).admit()
    bed.admit().note_sepsis_years_ago()
    assert bed.chart(SHOCK, 3 * HOUR).risk() == twin.chart(SHOCK, 3 * HOUR).risk()


def test_a_diagnosis_ends_the_risk_of_that_illness_alone(bed):
    bed.admit().chart(SHOCK, 3 * HOUR).diagnose_sepsis(hours_ago=1)
    assert bed.answer().status == ("not_at_risk" if "sepsis" in bed.run.model.spec.outcomes else "ok")


def test_a_patient_who_is_no_longer_measured_has_no_number(bed):
    answer = bed.admit().chart(CALM, 2 * HOUR).wait(50 * HOUR).answer()
    assert answer.status == "stale"
    assert all(risk.probability is None for risk in answer.risks)


def test_a_laboratory_outage_takes_no_risk_away_and_is_said(bed):
    """Glucose is taken every two hours across the ward for five days, and then stops for one."""
    ward = [Bed(bed.run, bed.feed, 2 * HOUR, f"other-{number}").admit() for number in range(12)]
    for turn in range(6 * 12):
        bloods = {"creatinine": 0.9} | ({"glucose": 105} if turn < 5 * 12 else {})
        for other in ward:
            other.measure({"heart_rate": 76, "mean_bp": 85} | bloods).wait(2 * HOUR)
        if turn % 12 == 11 and turn < 5 * 12:
            bed.run.send([event for other in ward for event in other.take_unsent()], ward[0].hours)
    bed.run.send([event for other in ward for event in other.take_unsent()], ward[0].hours)
    bed.wait(ward[0].minute - 2 * HOUR - 10).admit(bloods={"creatinine": 0.9})
    answer = bed.chart(CALM, 2 * HOUR).answer()
    assert answer.status == "ok"
    assert list(answer.unknown_inputs) == ["glucose"]
    assert "glucose" in answer.caution
    assert all(other.answer().status == "ok" for other in ward)


def test_intervals_are_usable_and_in_order_from_the_first_hour(bed):
    """No hospital stay is sent, which the fitting data always had."""
    bed.admit()
    for _ in range(5):
        risks = bed.chart(CALM, HOUR).answer().risks
        lows, highs = zip(*(risk.interval for risk in risks), strict=True)
        assert all(risk.probability / 10 < risk.interval[0] < risk.interval[1] < 0.5 for risk in risks)
        assert (list(lows), list(highs)) == (sorted(lows), sorted(highs))
