"""Predictors' risks become risks at horizons: steps are repeated, intervals are chained, and events compete."""

import numpy as np
import pytest

from tests.support.pipeline import edited, source
from wardcast.features.batches import FeatureBatch
from wardcast.predictors.forecast import IntervalForecast, chain_intervals

HIGH_PULSE = FeatureBatch.from_findings(np.array([[2]], np.int8))
"""One slice of the `pulse` model, in which the hourly risk of sepsis is 30%."""


def with_death(death_percent, *, competing):
    """Return `pulse` with horizons of one to three hours, and death as a second outcome with a constant hazard."""
    row = [100 - death_percent, death_percent]
    return edited(
        "pulse",
        ("horizons: 1h", "horizons: [1h, 2h, 3h]"),
        ("episode: {", f"  died: {{resource: Patient, element: deceased}}\nepisode: {{competing: {competing}, "),
        ("to: sepsis", "to: [sepsis, death]"),
        ("arcs:", "  death: {variable: died, horizons: [1h, 2h, 3h], label_lag: 1h}\narcs:"),
        ("learning:", f"  death: {{strength: 1000, rows: {{low: {row}, near: {row}, high: {row}}}}}\nlearning:"),
    ).first_version()


def test_a_second_interval_adds_risk_only_for_those_who_had_no_onset_in_the_first():
    forecasts = source("triage").first_version().forecasts
    first_interval = np.array([[0.1], [0.5], [1.0]])
    second_interval = np.array([[0.2], [0.0], [0.3]])
    risks = chain_intervals(forecasts, [first_interval, second_interval])
    assert risks == pytest.approx(np.array([[0.1, 0.28], [0.5, 0.5], [1, 1]]))


def test_each_outcome_starts_its_own_chain():
    forecasts = source("triage").first_version().forecasts * 2
    interval_risks = [np.array([[risk]]) for risk in (0.1, 0.2, 0.5, 0.5)]
    assert chain_intervals(forecasts, interval_risks)[0] == pytest.approx([0.1, 0.28, 0.5, 0.75])


def test_an_hourly_hazard_is_repeated_up_to_each_horizon():
    version = edited("pulse", ("horizons: 1h", "horizons: [1h, 3h]")).first_version()
    assert version.predict_risks(HIGH_PULSE)[0] == pytest.approx([0.3, 0.657])


def test_a_curve_reports_the_steps_between_horizons_too():
    [predictor] = edited("pulse", ("horizons: 1h", "horizons: [1h, 3h]")).first_version().predictors
    assert IntervalForecast(predictor).reported_steps == [0, 2]
    assert IntervalForecast(predictor, reports_every_step=True).reported_steps == [0, 1, 2]


def test_outcomes_that_do_not_compete_leave_each_other_alone():
    [risks] = with_death(20, competing=False).predict_risks(HIGH_PULSE)
    assert risks == pytest.approx([0.3, 0.51, 0.657, 0.2, 0.36, 0.488])


def test_a_competing_event_takes_patients_out_before_the_next_step():
    [risks] = with_death(20, competing=True).predict_risks(HIGH_PULSE)  # half are left after each hour
    assert risks == pytest.approx([0.3, 0.45, 0.525, 0.2, 0.3, 0.35])


def test_competing_hazards_that_add_to_more_than_one_are_scaled_down():
    [risks] = with_death(90, competing=True).predict_risks(HIGH_PULSE)
    assert risks == pytest.approx([0.25, 0.25, 0.25, 0.75, 0.75, 0.75])


def test_the_risks_that_come_with_variances_allow_for_competing_events_too():
    uncertain = with_death(20, competing=True).forecasts[0].predict_with_variances(HIGH_PULSE)
    assert uncertain.risks[0] == pytest.approx([0.3, 0.45, 0.525])
    assert uncertain.parameter_variances.shape == (1, 3)
    assert (uncertain.parameter_variances > 0).all()
