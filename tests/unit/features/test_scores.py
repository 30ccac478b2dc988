"""Scores: what each part of a formula gives, what a slice may see, and the shipped SOFA at its published thresholds."""

from math import nan

import numpy as np
import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import admission, measurement
from wardcast.errors import WardcastError
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments
from wardcast.features.slice_runs import SliceRun
from wardcast.shipped import load_model_source
from wardcast.versions.model import Model

MODEL_FILE = """
name: scored
step: 1h
variables:
  icu_stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  sex: {resource: Patient, element: gender, categories: {female: female, male: male}}
  urine: {codes: urine, unit: mL, range: [0, 5000]}
  oxygen: {codes: oxygen, unit: "1", range: [0, 1]}
  gas: {codes: gas, unit: "mm[Hg]", range: [0, 800], worse: low}
  device: {codes: device, categories: {air: air, mask: mask}}
scores:
  ratio: {at: gas, formula: "gas / last(oxygen, 4h)"}
  tried: {formula: "FORMULA", over: 6h, worse: high}
episode: {starts: icu_stay, end: negative}
nodes:
  tried: {score: tried, cuts: [1]}
outcomes:
  ill: {variable: diagnosis, horizons: 1h, label_lag: 0h, readout: weighted}
arcs: [{from: ill, to: all}]
"""
NASAL_CANNULA, VENTILATOR = 1, 2  # among the shipped `oxygen_device`'s categories
URINE = [measurement("urine", volume, hour) for hour, volume in [(1, 500), (4, 60), (6, 30), (9, 90)]]


def compile_formula(formula):
    return Model(MODEL_FILE.replace("FORMULA", formula), "model.yaml")


def values_by_hour(formula, facts, hours):
    """Return a formula's value as a node has it at the end of some hours of a stay."""
    model = compile_formula(formula)
    run = SliceRun(facts_to_array(model.layout, [admission(), *facts]), at(0), range(max(hours) + 1))
    return model.extractor.extract([run]).features.values[hours, 0].tolist()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("urine", [nan, 500, 90, nan]),
        ("sum(urine)", [nan, 500, 180, nan]),
        ("sum(urine, 5h)", [nan, 500, 120, nan]),
        ("count(urine, 1d)", [0, 1, 4, 4]),
        ("min(urine) + max(urine) / 2", [nan, 750, 75, nan]),
        ("mean(urine)", [nan, 500, 60, nan]),
        ("hourly(urine)", [nan, nan, 22.5, nan]),  # 180 mL in the eight hours since 01:00
        ("hourly(urine, 3h)", [nan, nan, 30, nan]),
        ("hourly(urine, 1h)", [nan, nan, nan, nan]),  # a gap of three hours says nothing of the last one
        ("either(urine, -1)", [-1, 500, 90, -1]),
        ("lowest(urine, 100) + highest(urine, 100)", [200, 600, 190, 200]),
        ("50 < urine <= 90", [0, 0, 1, 0]),
        ("urine != 90", [0, 1, 0, 0]),
        ("not known(urine) or urine == 90", [1, 0, 1, 1]),
        ("7 if urine > 100 else unknown", [nan, 7, nan, nan]),
        ("urine / 0", [nan] * 4),
    ],
)
def test_each_part_of_a_formula(formula, expected):
    assert values_by_hour(formula, URINE, [0, 1, 9, 15]) == pytest.approx(expected, nan_ok=True)


def test_a_category_is_compared_by_name():
    facts = [measurement("device", 0, 1), measurement("device", 1, 2)]

    assert values_by_hour("(device == 'mask') + 2 * (device != 'mask')", facts, [0, 1, 2]) == [0, 2, 1]


def test_a_result_counts_from_when_it_is_known_until_its_window_has_passed_since_it_was_taken():
    facts = [measurement("gas", 80, 1, known=2.5)]

    assert values_by_hour("known(gas)", facts, [2, 3, 6, 7]) == [0, 1, 1, 0]


def test_a_reading_pairs_values_of_its_own_time_and_no_later_fact_changes_it():
    facts = [measurement("oxygen", 0.8, 1), measurement("gas", 80, 2), measurement("oxygen", 0.4, 3)]
    charted_late = measurement("oxygen", 0.5, 1.5, known=4)

    assert values_by_hour("min(ratio)", [*facts, charted_late], [1, 2, 5]) == pytest.approx(
        [nan, 100, 100], nan_ok=True
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("urine +", "This is not a formula"),
        ("urine ** 2", r'"urine \*\* 2" is not allowed'),
        ("__import__('os').getcwd()", "is not allowed"),
        ("mni(urine)", 'no function "mni"'),
        ("min(urine, gas)", "use lowest or highest"),
        ("min(urine, 6 hours)", "not a duration"),
        ("urin", 'Did you mean "urine"'),
        ("device > 0", "device == 'air'"),
        ("device == 'tube'", 'no category of device called "tube"'),
        ("urine + 'mask'", "Compare a category with its variable"),
        ("diagnosis", r"Use count\(diagnosis\)"),
        ("count(sex)", "needs values that have a time"),
        ("tried + 1", "rest on each other"),
        ("3", "reads no variable"),
        ("(" * 190 + "urine +" + ")" * 190, "This is not a formula"),
        ("urine + " * 60 + "1", "may have 400 characters"),
    ],
)
def test_a_mistake_in_a_formula_is_named(formula, message):
    with pytest.raises(WardcastError, match=message):
        compile_formula(formula)


def test_a_score_over_an_ordered_variable_must_say_which_way_is_worse():
    with pytest.raises(WardcastError, match="A worse gas could lower the risk"):
        Model(MODEL_FILE.replace("FORMULA", "gas").replace(", worse: high", ""), "model.yaml")


def test_the_fingerprint_follows_a_formula_and_not_its_spelling():
    fingerprints = [compile_formula(formula).fingerprint for formula in ("sum(urine)", "(sum( urine ))", "max(urine)")]

    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


@pytest.fixture(scope="module")
def sepsis_layout():
    return Layout(load_model_source("icu-sepsis", with_parameters=False).spec)


def sofa(layout, facts, hour):
    times = np.array([float(at(hour))])
    return PatientScores(layout, facts_to_array(layout, facts)).evaluate("sofa", Moments(times, times)).item()


@pytest.mark.parametrize(
    ("variable", "values_and_points", "others"),
    [
        ("platelets", {150: 0, 149: 1, 100: 1, 99: 2, 50: 2, 49: 3, 20: 3, 19: 4}, {}),
        ("bilirubin_total", {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 5.9: 2, 6: 3, 11.9: 3, 12: 4}, {}),
        ("creatinine", {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 3.4: 2, 3.5: 3, 4.9: 3, 5: 4}, {}),
        ("gcs_total", {15: 0, 14: 1, 13: 1, 12: 2, 10: 2, 9: 3, 6: 3, 5: 4}, {}),
        ("gcs_motor", {6: 0, 3: 2}, {"gcs_eye": 4, "gcs_verbal": 5}),
        ("gcs_motor", {1: 0}, {}),
        ("mean_bp", {70: 0, 69: 1}, {}),
        ("dobutamine", {0: 0, 2: 2}, {}),
        ("dopamine", {5: 2, 5.1: 3, 15: 3, 15.1: 4}, {"mean_bp": 50}),
        ("epinephrine", {0.1: 3, 0.11: 4}, {}),
        ("norepinephrine", {0: 0, 0.1: 3, 0.11: 4}, {}),
        ("norepinephrine.whole_body", {5: 3, 6: 4}, {"weight": 50}),
        ("norepinephrine.whole_body", {8: 3, 9: 4}, {}),
        ("pao2", {200: 0, 199: 1, 150: 1, 149: 2, 40: 2}, {"fio2": 0.5}),
        ("pao2", {100: 2, 99: 3, 50: 3, 49: 4}, {"fio2": 0.5, "ventilation": 1}),
        ("pao2", {49: 4}, {"fio2": 0.5, "peep": 5}),
    ],
)
def test_the_shipped_sofa_gives_the_published_points(sepsis_layout, variable, values_and_points, others):
    def score(value):
        return sofa(sepsis_layout, [measurement(*pair, 1) for pair in {**others, variable: value}.items()], 2)

    assert {value: score(value) for value in values_and_points} == values_and_points


@pytest.mark.parametrize(
    ("charted", "points"),
    [
        ([("oxygen_device", NASAL_CANNULA, 2)], 2),
        ([("ventilation", 1, 0.5), ("ventilation", 0, 2)], 2),
        ([("oxygen_device", NASAL_CANNULA, 0.5)], 4),
        ([("oxygen_device", NASAL_CANNULA, 1)], 4),
        ([("oxygen_device", NASAL_CANNULA, 2), ("peep", 5, 2.5)], 4),
        ([("oxygen_device", VENTILATOR, 2), ("peep", 0, 2.5)], 4),
    ],
    ids=["extubated", "ended", "intubated", "charted together", "intubated again", "no PEEP on a ventilator"],
)
def test_a_peep_counts_as_support_until_later_charting_says_otherwise(sepsis_layout, charted, points):
    facts = [measurement(*fact) for fact in [("peep", 5, 1), *charted, ("fio2", 1, 3), ("pao2", 90, 3)]]

    assert sofa(sepsis_layout, facts, 4) == points


@pytest.mark.parametrize(("hourly_volume", "points"), [(21, 0), (20, 3), (8, 4)])
def test_sofa_counts_urine_only_once_a_whole_day_has_been_collected(sepsis_layout, hourly_volume, points):
    facts = [measurement("urine_output", hourly_volume, hour) for hour in range(25)]

    assert [sofa(sepsis_layout, facts, hour) for hour in (23, 24)] == [0, points]
