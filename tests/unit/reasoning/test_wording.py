"""Findings in a clinician's words."""

from math import nan

import pytest

from wardcast.reasoning.typical_patient import read_value
from wardcast.reasoning.wording import find_wordings
from wardcast.spec.display import format_unit
from wardcast.versions.model import Model

MODEL_FILE = """
name: words
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  hospital_stay: {resource: Encounter, element: class, codes: IMP}
  birth_date: {resource: Patient, element: birthDate}
  diagnosis: {resource: Condition, codes: ill}
  lactate: {codes: lactate, unit: mmol/L, range: [0, 30], display: Lactate, normal: [0.5, 2]}
  pulse: {codes: pulse, unit: /min, range: [10, 350], display: Heart rate, normal: [60, 100]}
  mean_bp: {codes: map, unit: "mm[Hg]", range: [15, 300], display: Mean arterial pressure, normal: [70, 100]}
  temperature: {codes: temperature, unit: Cel, range: [20, 45], display: Temperature, normal: [36, 37.5]}
  ph: {codes: ph, unit: "[pH]", range: [6, 8], display: pH, normal: [7.35, 7.45]}
  white_cells: {codes: wbc, unit: 10*3/uL, range: [0, 600]}
  lymph_nodes: {codes: nodes, unit: "{nodes}", range: [0, 99], normal: [0, 0]}
  grade: {codes: grade, categories: {low: low, high: high}, display: Tumour grade}
episode: {starts: stay, end: negative}
nodes:
  time: {elapsed: slices, cuts: [3, 12]}
  age: {age: birth_date, cuts: [50]}
  wait: {hours_before: hospital_stay, cuts: [4]}
  lactate: {last: lactate, cuts: [2, 4]}
  lactate_since: {since: lactate, cuts: [0, 2, 5]}
  lactate_count: {count: lactate, over: 24h, cuts: [0, 2]}
  lactate_change: {change: lactate, cuts: [0]}
  pulse: {last: pulse, cuts: [100], states: [slow, fast]}
  pulse_max: {max: pulse, over: 12h, cuts: [104]}
  pulse_mean: {mean: pulse, over: 6h, cuts: [104]}
  pulse_trend: {trend: pulse, over: 24h, cuts: [-10, -2, 2]}
  mean_bp: {last: mean_bp, cuts: [65]}
  mean_bp_min: {min: mean_bp, over: 12h, cuts: [65]}
  shock: {ratio: [pulse, mean_bp], cuts: [0.534884, 0.633094], display: Shock index}
  temperature: {last: temperature, cuts: [38]}
  ph: {last: ph, cuts: [7.2]}
  white_cells: {last: white_cells, cuts: [12]}
  lymph_nodes: {last: lymph_nodes, cuts: [0, 3]}
  grade: {last: grade}
outcomes:
  ill: {variable: diagnosis, horizons: 1h, label_lag: 0h}
arcs: [{from: ill, to: all}]
"""


@pytest.fixture(scope="module")
def wordings():
    return find_wordings(Model(MODEL_FILE, "model.yaml"))


@pytest.mark.parametrize(
    ("node", "value", "with_value", "with_state_alone"),
    [
        ("lactate", 8, "Lactate 8.0 mmol/L (normal 0.5 to 2)", "Lactate above 4 mmol/L (normal 0.5 to 2)"),
        ("lactate", 1.2, "Lactate 1.2 mmol/L", "Lactate 2 mmol/L or less"),
        ("lactate", 2.004, "Lactate 2.004 mmol/L (normal 0.5 to 2)", "Lactate 2 to 4 mmol/L (normal 0.5 to 2)"),
        ("lactate_since", 0, "Lactate just measured", "Lactate just measured"),
        ("lactate_since", 4, "Lactate last measured 4 h ago", "Lactate last measured 3 h to 5 h ago"),
        ("lactate_count", 0, "Lactate not measured in the last 24 h", "Lactate not measured in the last 24 h"),
        (
            "lactate_count",
            3,
            "Lactate measured in 3 of the last 24 hours",
            "Lactate measured in 3 or more of the last 24 hours",
        ),
        ("lactate_change", 1.5, "Lactate 1.5 mmol/L above the value before", "Lactate above the value before"),
        ("pulse", 140, "Heart rate 140 /min (normal 60 to 100)", "Heart rate (fast)"),
        (
            "pulse_max",
            140,
            "Heart rate up to 140 /min in 12 h (normal 60 to 100)",
            "Highest heart rate in 12 h above 104 /min (normal 60 to 100)",
        ),
        (
            "pulse_mean",
            83.666,
            "Heart rate averaging 84 /min over 6 h",
            "Average heart rate over 6 h of 104 /min or less",
        ),
        (
            "pulse_trend",
            -12.4,
            "Heart rate 12 /min below its 24 h mean",
            "Heart rate 10 /min or more below its 24 h mean",
        ),
        (
            "mean_bp",
            52,
            "Mean arterial pressure 52 mmHg (normal 70 to 100)",
            "Mean arterial pressure 65 mmHg or less (normal 70 to 100)",
        ),
        (
            "mean_bp_min",
            72,
            "Mean arterial pressure down to 72 mmHg in 12 h",
            "Lowest mean arterial pressure in 12 h above 65 mmHg",
        ),
        ("pulse_trend", -5, "Heart rate 5 /min below its 24 h mean", "Heart rate 2 to 10 /min below its 24 h mean"),
        ("pulse_trend", 0, "Heart rate level with its 24 h mean", "Heart rate close to its 24 h mean"),
        ("shock", 0.608, "Shock index 0.61", "Shock index 0.535 to 0.633"),
        (
            "temperature",
            39.2222,
            "Temperature 39.2 °C (normal 36 to 37.5)",
            "Temperature above 38 °C (normal 36 to 37.5)",
        ),
        ("ph", 7.1, "pH 7.10 (normal 7.35 to 7.45)", "pH 7.2 or less (normal 7.35 to 7.45)"),
        ("white_cells", 22.4, "white cells 22.4 ×10³/µL", "white cells above 12 ×10³/µL"),
        ("lymph_nodes", 0, "lymph nodes 0", "lymph nodes 0"),
        ("lymph_nodes", 2, "lymph nodes 2 (normal 0)", "lymph nodes above 0 and up to 3 (normal 0)"),
        ("grade", 1, "Tumour grade (high)", "Tumour grade (high)"),
        ("age", 67.9, "age 67 years", "age above 50 years"),
        ("time", 11, "time in care (11 h)", "time in care (4 h to 12 h)"),
        ("wait", 100, "length of hospital stay beforehand (4 days)", "length of hospital stay beforehand (above 4 h)"),
    ],
)
def test_a_finding_gives_its_value_or_else_its_bin(wordings, node, value, with_value, with_state_alone):
    wording = wordings[node]
    reading = read_value(wording.role, value)
    assert wording.phrase(reading) == with_value
    assert wording.phrase(reading._replace(value=nan)) == with_state_alone


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("lactate", "Lactate not measured"),
        ("lactate_change", "Lactate measured once or never"),
        ("pulse_max", "Heart rate not measured in the last 12 h"),
        ("age", "age not recorded"),
        ("shock", "Shock index not known"),
    ],
)
def test_a_missing_value_says_what_was_not_done(wordings, node, text):
    role = wordings[node].role
    assert wordings[node].phrase(role.read_state(role.missing_state)) == text


@pytest.mark.parametrize(
    ("ucum", "written"),
    [("umol/L", "µmol/L"), ("10*9/L", "×10⁹/L"), ("cm[H2O]", "cmH2O"), ("u[IU]/mL", "µIU/mL"), ("units", "units")],
)
def test_a_unit_is_written_as_on_a_chart(ucum, written):
    assert format_unit(ucum) == written
