"""`fit` warns when the data clearly contradicts a model file's `worse`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from wardcast.cli.main import app
from wardcast.features.batches import LessonBatch
from wardcast.studies.fitting.order_check import describe_contradicted_orders
from wardcast.versions.model import Model

MODEL_FILE = """
name: ordered
variables:
  start: {resource: Condition, codes: start}
  died: {resource: Condition, codes: died}
  lactate: {codes: lactate, unit: mmol/L, range: [0, 30], normal: [1, 2], worse: WORSE}
table: {events: {died: {if: died}}, patient: id, followed: 30d}
episode: {starts: start, end: censors}
nodes:
  lactate: {last: lactate, cuts: [1, 2, 4]}
outcomes:
  died: {variable: died, horizons: 30d, label_lag: 30d, readout: weighted, weights: {most_tables: 0}}
arcs: [{from: died, to: all}]
"""
RISING = [0.1, 0.1, 0.4, 0.4, 0.9]


def check(worse, risks, patients_per_state=200, repeats=1, node="{last: lactate, cuts: [1, 2, 4]}"):
    """Return the warnings for patients with exactly these risks in each state. The last state is `missing`."""
    text = MODEL_FILE.replace("WORSE", worse).replace("{last: lactate, cuts: [1, 2, 4]}", node)
    [interval] = Model(text + "step: 1d", "model.yaml").intervals
    states = np.repeat(np.arange(len(risks), dtype=np.int8), patients_per_state)
    labels = np.concatenate([np.arange(patients_per_state) < round(risk * patients_per_state) for risk in risks])
    lessons = LessonBatch.from_labels(states[:, None], labels.astype(np.int8), np.ones(len(states)))
    lessons = replace(lessons, patient_checksums=np.arange(len(states)))
    return describe_contradicted_orders(interval, LessonBatch.concatenate([lessons] * repeats))


def test_a_reversed_direction_is_named_with_its_odds_ratio():
    [warning] = check("low", RISING)
    odds_ratio = (160.5 / 240.5) / (40.5 / 360.5)
    assert warning.startswith(
        f'The data contradicts "worse: low" for lactate: above 2, the odds of died are {odds_ratio:.2f} times those'
    )


@pytest.mark.parametrize(
    ("worse", "risks", "patients_per_state", "warning_count"),
    [
        ("high", RISING, 200, 0),
        ("high", [0.4, 0.4, 0.1, 0.1, 0.1], 200, 1),
        ("low", [0, 0, 1, 1, 0], 20, 1),
        ("low", [0.2, 0.2, 0.24, 0.24, 0.2], 20_000, 0),
        ("high", [0.5, 0.1, 0.1, 0.5, 0.1], 200, 0),
        ("both", [0.5, 0.1, 0.1, 0.5, 0.1], 200, 0),
        ("both", [0.1, 0.5, 0.5, 0.1, 0.1], 200, 1),
    ],
    ids=["agrees", "falls", "separated", "sure but small", "U-shaped", "two-sided", "two-sided, inverted"],
)
def test_only_a_large_and_sure_contradiction_is_reported(worse, risks, patients_per_state, warning_count):
    assert len(check(worse, risks, patients_per_state)) == warning_count


def test_many_slices_of_a_few_patients_prove_nothing():
    assert check("low", RISING, patients_per_state=10, repeats=100) == []


def test_a_change_is_no_ground():
    assert check("low", RISING, node="{change: lactate, cuts: [-1, 0, 1]}") == []


def test_fit_puts_it_with_its_other_warnings(tmp_path):
    rows = [f"{number},{1 + 4 * (number % 2)},{int(number % 10 in (0, 1, 3, 5))}" for number in range(300)]
    (tmp_path / "table.csv").write_text("\n".join(["id,lactate (mmol/L),died", *rows]))
    (tmp_path / "model.yaml").write_text(MODEL_FILE.replace("WORSE", "low"))
    arguments = ["fit", tmp_path / "model.yaml", tmp_path / "table.csv", "-o", tmp_path / "fit", "--json"]
    origin = json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)
    assert origin["warnings"][-1].startswith('The data contradicts "worse: low" for lactate')
