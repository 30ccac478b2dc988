"""`validate` judges the forecast of hidden nodes. The expected figures are those of a two-state chain."""

import pytest

from tests.support.feeds import fhir
from tests.support.pipeline import edited
from wardcast.app.workflows.validation import validate_files

HIDDEN_HEART = """
  pulse_now: {new: heart_rate, cuts: [100]}
hidden:
  heart: {states: [calm, racing], start: [1, 1]}
outcomes:"""
# A pulse all but reveals the state, which changes in one hour out of ten.
PRIORS = """priors:
  heart: {strength: 1000000000, rows: {calm: [9, 1], racing: [1, 9]}}
  pulse_now: {strength: 1000000000, rows: {calm: [1000000000, 1], racing: [1, 1000000000]}}
"""
PULSES_BY_HOUR = {0: 80, 1: 80, 3: 130, 4: 130}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model file, and ten patients with the same pulses. Half of them have an onset after the last."""
    folder = tmp_path_factory.mktemp("forecasts")
    source = edited(
        "pulse",
        ("\noutcomes:", HIDDEN_HEART),
        ("to: sepsis}]", "to: sepsis}, {from: heart, to: pulse_now}]"),
        ("priors:\n", PRIORS),
        ("horizons: 1h", "horizons: [1h, 2h]"),
    )
    (folder / "model.yaml").write_text(source.text)
    events = [fhir.measured("heart_rate", 80, 30, "bystander")]  # by then, every label is known
    for number in range(10):
        patient = f"p{number}"
        events += [fhir.patient(patient), fhir.stay(patient, start=0, end=4.9)]
        events += [fhir.measured("heart_rate", pulse, hour, patient) for hour, pulse in PULSES_BY_HOUR.items()]
        if number % 2:
            events.append(fhir.sepsis(4.5, who=patient))
    return str(folder / "model.yaml"), [fhir.write(folder / "events.ndjson", events)]


@pytest.fixture(scope="module")
def validation(files):
    return validate_files(*files, resamples=20)


def find_result(validation, node, horizon):
    [result] = [result for result in validation.report.trajectory if (result.node, result.horizon) == (node, horizon)]
    return result


def values(estimates):
    return {method: estimate.value for method, estimate in estimates.items()}


def test_a_measurement_is_judged_only_where_it_has_a_last_value_and_a_later_one(validation):
    # Hour 0 to 1 stays calm, hour 2 (last seen calm) to 3 turns racing, and hour 3 to 4 stays racing.
    result = find_result(validation, "pulse_now", "1h")
    assert result.forecasts == 30
    assert values(result.brier) == pytest.approx(
        {
            "forecast": 2 * (0.1**2 + 0.82**2 + 0.1**2) / 3,
            "hidden states held": 2 * 0.9**2 / 3,
            "last value": 2 / 3,
            # The other folds' eight patients, and one more in each cell, make the table [[9, 9], [1, 9]].
            "last value, calibrated": 2 * (0.5**2 + 0.5**2 + 0.1**2) / 3,
            "base rates": 2 * ((18 / 28) ** 2 + 2 * (10 / 28) ** 2) / 3,
        }
    )
    assert result.accuracy["forecast"].value == pytest.approx(2 / 3)
    assert result.brier_gains["last value"] == pytest.approx([2 / 3 - 0.4616] * 3)
    assert find_result(validation, "all measurements", "1h").brier == result.brier


def test_a_longer_horizon_repeats_the_step(validation):
    # From hours 1 and 2, the pulse turns racing: two and three steps after it was last seen calm.
    result = find_result(validation, "pulse_now", "2h")
    assert result.forecasts == 20
    assert result.brier["forecast"].value == pytest.approx(0.82**2 + 0.756**2)


def test_a_hidden_node_is_judged_against_the_later_belief(validation):
    # The chance that it is calm runs 1, 1, 0.9, 0, 0.
    result = find_result(validation, "heart", "1h")
    assert result.forecasts == 40
    assert result.accuracy["last value"].value == pytest.approx((1 + 0.9 + 0 + 1) / 4)


def test_the_report_shows_the_figures(validation, tmp_path):
    validation.write(tmp_path / "report.html")
    assert '<th scope="row">pulse_now</th><td>1h</td><td>30</td><td>0.462' in (tmp_path / "report.html").read_text()
    assert validation.as_json()["trajectory"][0]["node"] == "all measurements"
