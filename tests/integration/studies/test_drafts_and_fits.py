"""An unedited draft of a simulated table is a sound model, and `fit` says when a model is not."""

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import invoke, invoke_json
from wardcast.errors import WardcastError
from wardcast.evaluation.performance import measure_performance
from wardcast.log_odds import expit
from wardcast.shipped import load_model_source

MODEL = """
name: hand
variables:
  start: {resource: Condition, codes: start}
  died: {resource: Condition, codes: died}
  x0: {codes: x0, unit: "1", range: [-50, 50]}
  x1: {codes: x1, unit: "1", range: [-50, 50]}
  x2: {codes: x2, unit: "1", range: [-50, 50]}
table: {events: {died: {if: died}}, followed: 30d, patient: id}
episode: {starts: start, end: censors}
nodes:
  x0: {last: x0, cuts: {percentiles: [25, 50, 75]}}
  x1: {last: x1, cuts: {percentiles: [25, 50, 75]}}
  x2: {last: x2, cuts: [-1, 0, 1]}
outcomes: {died: {variable: died, horizons: 30d, label_lag: 1d, readout: exact}}
arcs: [{from: died, to: all}]
"""
WEIGHTED_MODEL = MODEL.replace("readout: exact", "readout: weighted")


def save(frame, path):
    frame.to_csv(path, index=False)
    return path


def simulate_wide_table(seed, size):
    """Return 45 noisy copies of 3 hidden causes, with a test that the sicker get; and each patient's true risk."""
    random = np.random.default_rng(seed)
    causes = random.normal(size=(size, 3))
    risks = expit(-1.6 + causes @ [1.2, -0.8, 0])
    columns = {f"lab_{number} (mg)": causes[:, number % 3] + random.normal(0, 0.6, size) for number in range(45)}
    frame = pd.DataFrame(columns).round(2)
    frame = frame.assign(id=frame.index, age=random.integers(20, 90, size), sex=random.choice(["F", "M"], size))
    frame["died"] = (random.random(size) < risks).astype(int)
    frame["lactate"] = np.where(random.random(size) < 0.2 + risks, random.gamma(2, size=size).round(1), np.nan)
    frame["lactate_count"] = frame.lactate.notna().astype(int)
    frame["height"] = np.where(random.random(size) < 0.5, random.integers(150, 200, size), np.nan)
    frame["autopsy_weight"] = np.where(frame.died, random.integers(50, 100, size), np.nan)
    return frame, risks


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    table = save(simulate_wide_table(0, 1000)[0], folder / "table.csv")
    invoke("model", "init", table, "-o", folder / "draft.yaml")
    assert invoke_json("fit", folder / "draft.yaml", table, "-o", folder / "fit")["warnings"] == []
    return folder


def predict(folder, frame):
    summary = invoke_json("predict", folder / "fit", save(frame, folder / "new.csv"), "-o", folder / "risks.csv")
    return pd.read_csv(folder / "risks.csv").risk, summary


def test_a_draft_of_correlated_columns_is_calibrated_and_nearly_as_good_as_the_truth(wide):
    frame, true_risks = simulate_wide_table(1, 800)
    risks, summary = predict(wide, frame)
    performance = measure_performance(risks, frame.died)
    assert summary["uncovered"] == 0
    assert performance.auroc > measure_performance(true_risks, frame.died).auroc - 0.02
    assert 0.8 < performance.slope < 1.25


def test_a_draft_says_what_it_compared_and_fills_in_the_settings(wide):
    source = load_model_source(str(wide / "draft.yaml"))
    spec = source.spec
    assert "# Chose the weighted read-out" in source.text and "# - naive Bayes: log loss" in source.text
    assert list(spec.monitoring.subgroups)[:2] == ["sex_f", "sex_m"]
    assert [group.node for group in spec.monitoring.subgroups.values()] == ["sex"] * 2 + ["age"] * 3
    assert (spec.variables["lab_7"].display, spec.variables["lab_7"].unit) == ("Lab 7", "mg")
    assert [len(spec.nodes[name].cuts) for name in ("lab_7", "height")] == [13, 9]
    assert (spec.nodes["lactate"].missing, spec.nodes["height"].missing) == ("state", "unknown")
    assert "autopsy_weight" not in spec.nodes


def test_a_patient_with_next_to_nothing_measured_gets_no_risk(wide):
    frame = simulate_wide_table(2, 3)[0].assign(lactate=np.nan, lactate_count=[0, 0, 5])
    labs = [heading for heading in frame if heading.startswith("lab_")]
    frame.loc[0, labs] = np.nan
    frame.loc[1, labs[3:]] = np.nan
    risks, summary = predict(wide, frame)
    assert risks.isna().tolist() == [True, True, False]
    assert all("Required inputs are absent" in row["reason"] for row in summary["no_risk"])


def test_bins_sets_the_cuts_of_any_read_out(wide):
    invoke("model", "init", wide / "table.csv", "-o", wide / "coarse.yaml", "--bins=3")
    assert len(load_model_source(str(wide / "coarse.yaml")).spec.nodes["lab_7"].cuts) == 2


def test_a_survival_draft_of_mostly_noise_gets_a_narrower_prior(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 20)).round(2)).add_prefix("x")
    days = random.exponential(900 / np.exp(0.3 * frame.x0))
    frame = frame.assign(died=(days < 1500).astype(int), days=np.ceil(days.clip(max=1500)))
    invoke("model", "init", save(frame, tmp_path / "table.csv"), "-o", tmp_path / "draft.yaml")
    assert load_model_source(str(tmp_path / "draft.yaml")).spec.priors["died"].regression.effect_sd <= 0.1


def test_a_treatment_in_a_draft_with_no_follow_up_changes_the_risk(tmp_path):
    frame = pd.DataFrame({"arm": ["a", "b"] * 200, "grade": [1, 1, 2, 2] * 100, "died": [1, 0] * 100 + [0] * 200})
    table = save(frame, tmp_path / "trial.csv")
    invoke("model", "init", table, "-o", tmp_path / "draft.yaml", "--treatment=arm")
    invoke("fit", tmp_path / "draft.yaml", table, "-o", tmp_path / "fit")
    options = ("predict", tmp_path / "fit", table, "-o", tmp_path / "risks.csv")
    means = [invoke_json(*options, f"--do=arm={arm}")["mean_risks"][0]["risk"] for arm in "ab"]
    assert means == pytest.approx([0.5, 0], abs=0.06)


def simulate_narrow_table(seed, size, log_odds, noise=1.0):
    """Return three columns that share a cause, and deaths whose `log_odds` are a function of that table."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(size, 1)) + random.normal(0, noise, (size, 3))).add_prefix("x").round(3)
    return frame.assign(id=frame.index, died=(random.random(size) < expit(np.array(log_odds(frame)))).astype(int))


def fit(folder, model_text, frame, *options, name="fit"):
    (folder / "model.yaml").write_text(model_text)
    done = invoke("fit", folder / "model.yaml", save(frame, folder / "table.csv"), "-o", folder / name, *options)
    return done, load_model_source(str(folder / name)).fitted


@pytest.mark.parametrize(
    ("model", "size", "effect", "verdict", "words"),
    [
        (MODEL, 500, 0, "no_better_than_chance", "Warning: The risk of died:30d is no better than chance"),
        (WEIGHTED_MODEL, 500, 0, "no_better_than_chance", "better than chance"),
        (MODEL, 500, 1, "badly_calibrated", "Its risks are too extreme"),
        (MODEL, 12, 1, "too_few_patients", "Too few patients to check"),
        (WEIGHTED_MODEL, 12, 1, "too_few_patients", "Too few patients to check"),
        (WEIGHTED_MODEL, 150, 1.5, "ok", "held-out AUROC"),
    ],
    ids=["useless", "useless, weighted", "too sure", "tiny", "tiny, weighted", "small and sound"],
)
def test_fit_says_what_cross_validation_shows(tmp_path, model, size, effect, verdict, words):
    done, fitted = fit(tmp_path, model, simulate_narrow_table(0, size, lambda frame: effect * frame.x0 - 1, noise=0.1))
    assert words in done.output
    assert ("Warning" in done.output) == (verdict != "ok")
    assert fitted.origin["cross_validation"]["died:30d"]["verdict"] == verdict


def test_a_fit_like_another_keeps_its_cuts_and_tables_and_none_of_its_numbers(tmp_path):
    at_home = simulate_narrow_table(0, 600, lambda frame: 2 * np.sign(frame.x0 * frame.x1), noise=2)
    away = simulate_narrow_table(1, 600, lambda frame: -2 * np.sign(frame.x0 * frame.x1), noise=2)
    _, first = fit(tmp_path, WEIGHTED_MODEL, at_home, name="first")
    _, second = fit(tmp_path, WEIGHTED_MODEL, away, "--like", tmp_path / "first")
    assert second.version.model.cuts == first.version.model.cuts
    assert second.origin["like"]["fingerprint"] == second.version.model.fingerprint

    def list_tables(fitted):
        tables = fitted.version.predictors[0].parameters.tables.layout.parents
        return [[(parent.node, list(parent.groups)) for parent in parents] for parents in tables]

    assert list_tables(second) == list_tables(first) != []
    assert second.version.predictors[0].total_counts.table("died").tolist() == np.bincount(away.died).tolist()
    risks, _ = predict(tmp_path, pd.DataFrame({"x0": [3, 3], "x1": [3, -3], "x2": 0}))
    assert risks.tolist() == pytest.approx([0.12, 0.88], abs=0.12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  x2: {last: x2, cuts: [-1, 0, 1]}\n", "", "it also has the nodes x2"),
        ("  x2: {last", "  other: {last", "it lacks the nodes other"),
        ("[-1, 0, 1]", "[-1, 1]", "other cuts, states, units, windows or variables for x2"),
        ('x0, unit: "1"', "x0, unit: mg", "other cuts, states, units, windows or variables for x0"),
        ("x0, cuts: {", "x0, cuts: {also: [7], ", "lacks a cut .* for x0"),
        ("horizons: 30d", "horizons: 20d", "it predicts died:30d, and not died:20d"),
        ("readout: exact", "readout: weighted", "it predicts died:30d by "),
    ],
)
def test_a_fit_like_another_model_is_refused(tmp_path, old, new, message):
    frame = simulate_narrow_table(0, 30, lambda frame: frame.x0)
    fit(tmp_path, MODEL, frame, name="first")
    with pytest.raises(WardcastError, match=message):
        fit(tmp_path, MODEL.replace(old, new), frame, "--like", tmp_path / "first")


def test_like_takes_a_shipped_model_but_no_bare_model_file(tmp_path):
    frame = simulate_narrow_table(0, 30, lambda frame: frame.x0)
    with pytest.raises(WardcastError, match="it lacks the nodes x0, x1, x2"):
        fit(tmp_path, MODEL, frame, "--like=mammography")
    with pytest.raises(WardcastError, match="is not fitted"):
        fit(tmp_path, MODEL, frame, "--like", tmp_path / "model.yaml")
