"""A patient's current risk, or the reason that they have none. In `pulse` it is 1%, 9% or 30%, by heart rate."""

import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import PatientAt, admission, diagnosis, discharge, heart_rates
from tests.support.pipeline import edited, source

STAY = [admission(), *heart_rates(80, 110)]


def risk_at(hour, facts, model=None):
    return PatientAt(model or source("pulse"), facts, hour).current_risk()


@pytest.mark.parametrize(("rate", "probability"), [(100, 0.01), (101, 0.09), (130, 0.3)])
def test_the_latest_measurement_sets_the_risk_before_its_slice_closes(rate, probability):
    risk = risk_at(1.75, [admission(), *heart_rates(80, rate)])
    assert (risk.status.code, risk.as_of, risk.in_care) == ("ok", at(1.5), True)
    assert risk.probabilities == pytest.approx([probability])
    low, high = risk.credible_bounds
    assert low < probability < high


def test_a_risk_holds_the_inputs_that_it_came_from_and_when_they_expire():
    risk = risk_at(1.75, STAY)
    assert (risk.inputs.slice_number, risk.inputs.elapsed, list(risk.inputs.findings)) == (2, 1, [1])
    assert risk.status.fresh_until == at(5.5)


@pytest.mark.parametrize(
    ("facts", "hour", "code", "reason"),
    [
        (heart_rates(80), 1, "not_at_risk", "No episode has begun: no icu_stay is recorded."),
        ([admission()], 1, "insufficient", "Required inputs are absent: heart_rate."),
        ([*STAY, discharge(2)], 3, "not_at_risk", "The episode ended at 2024-03-01T02:00:00Z."),
        ([*STAY, diagnosis(2)], 3, "not_at_risk", "sepsis began at 2024-03-01T02:00:00Z."),
        ([*STAY, diagnosis(-1)], 3, "not_at_risk", "sepsis was present when the episode began."),
        ([*STAY, diagnosis(2, dated=False)], 3, "not_at_risk", "sepsis is recorded, with no time of onset."),
        (STAY, 60, "stale", "after 2024-03-01T01:30:00Z, so the episode is censored."),
    ],
    ids=["not admitted", "not measured", "discharged", "onset", "on arrival", "undated", "silent"],
)
def test_a_patient_with_no_probability_has_a_reason(facts, hour, code, reason):
    risk = risk_at(hour, facts)
    assert (risk.status.code, risk.probabilities) == (code, ())
    assert risk.status.reason.endswith(reason)


def test_a_discharged_patient_is_out_of_care_but_one_with_the_outcome_is_not():
    assert not risk_at(3, [*STAY, discharge(2)]).in_care
    assert risk_at(3, [*STAY, diagnosis(2)]).in_care


def test_an_ineligible_patient_is_given_the_model_files_reason():
    rule = "eligible: [{node: pulse, at_most: 100, reason: Too fast for this model.}]"
    risk = risk_at(1.75, STAY, edited("pulse", ("silence: 48h", f"silence: 48h, {rule}")))
    assert risk.status.status_at(at(1.75)) == ("not_at_risk", "Too fast for this model.")


def test_a_model_with_no_prior_and_no_onset_gives_no_probability():
    prior = "priors:\n  sepsis: {strength: 1000, rows: {low: [99, 1], near: [91, 9], high: [70, 30]}}\n"
    risk = risk_at(1.75, STAY, edited("pulse", (prior, "")))
    assert (risk.status.code, risk.probabilities) == ("insufficient", ())
    assert risk.status.reason == "The model has no stated prior for sepsis and has seen no onset yet."
