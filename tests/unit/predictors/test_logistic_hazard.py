"""An exact outcome with a regression prior, on patients drawn from a known network."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.support.oracles.networks import posterior
from tests.support.pipeline import edited, source
from wardcast.bayes import Network
from wardcast.bayes.sampling import sample
from wardcast.errors import WardcastError
from wardcast.predictors import completions
from wardcast.reasoning.curves import curves
from wardcast.reasoning.explanation import explain
from wardcast.reasoning.query import NetworkQuery
from wardcast.reasoning.sensitivity import tornado
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.what_if import what_if
from wardcast.versions import serialisation
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.version import ModelVersion

NOISY = "noisy: {leak: 0.02, causes: {stage=late: 0.2, surgery=no: 0.05, marker=high: 0.1, year=early: 0.03}}"
REGRESSION = NOISY, "regression: {changes_at: 2}"
PARENTS = ["stage", "surgery", "marker"]


def truth():
    return source("therapy").first_version().learned["relapsed:1y"].posterior


def with_cases(version, cases):
    [predictor] = version.predictors
    return version.with_networks([replace(predictor, local_counts=predictor.local_counts.add(cases))])


def learned(*edits, cases=None):
    first = edited("therapy", REGRESSION, *edits).first_version()
    [part] = first.model.networks
    drawn = sample(truth(), 3000) if cases is None else cases
    return with_cases(first, drawn[:, [truth().structure.index(name) for name in part.structure.names]])


def risk(version, horizon="3y", **evidence):
    return Subject.of(version, evidence, horizon=horizon).predict_with_interval()[0]


def test_a_row_is_its_counts_with_a_penalised_logistic_model_as_the_prior_mean():
    cases = sample(truth(), 3000)
    y = cases[:, 0]
    year = cases[:, truth().structure.index("year")]
    x = cases[:, list(map(truth().structure.index, PARENTS))]

    def terms(year, parent_states):
        return np.column_stack(
            [
                0.5 * year,
                0.4 * (parent_states - x.mean(axis=0)),
                0.25 * year[:, None] * (parent_states - x.mean(axis=0)),
            ]
        )

    mean = (
        LogisticRegression(tol=1e-10)
        .fit(terms(year, x), y)
        .predict_proba(terms(np.zeros(1), np.array([[1, 0, 1]])))[0, 1]
    )
    in_row = (year == 0) & (x == [1, 0, 1]).all(axis=1)
    wanted = (100 * mean + y[in_row].sum()) / (100 + in_row.sum())
    assert risk(learned(), "1y", stage="late", surgery="no", marker="high") == pytest.approx(wanted, rel=1e-3)


def test_unknown_parents_are_summed_out_or_sampled(monkeypatch):
    version = learned()
    evidence = {"spread": {"absent": 1.0, "present": 4.0}, "surgery": "no"}
    shares = posterior(version.learned["relapsed:1y"].posterior, ["stage", "marker"], evidence).ravel()
    risks = [risk(version, surgery="no", stage=a, marker=b) for a, b in product(("early", "late"), ("low", "high"))]
    assert risk(version, **evidence) == pytest.approx(shares @ risks)
    monkeypatch.setattr(completions, "prod", lambda sizes: 10**9)
    assert risk(version, **evidence) == pytest.approx(shares @ risks, abs=0.005)


def test_intervals_cover_the_truth_nine_times_in_ten():
    random = np.random.default_rng(0)
    covered = []
    structure = truth().structure
    for _ in range(300):
        tables = truth().tables.copy()
        states = np.indices((2, 2, 2, 2))  # stage, surgery, marker, year
        effects = np.tensordot(random.normal(0, 0.4, 3), states[:3] - 0.5, 1) + states[3] * (
            random.normal(0, 0.5) + np.tensordot(random.normal(0, 0.25, 3), states[:3] - 0.5, 1)
        )
        mean = 1 / (1 + np.exp(2 - effects))
        hazards = random.beta(100 * mean, 100 * (1 - mean))
        structure.table(tables, "relapsed")[:] = np.stack([1 - hazards, hazards], axis=-1)
        version = learned(cases=sample(Network(structure, tables), 1500, random))
        low, high = Subject.of(
            version, {"stage": "late", "surgery": "yes", "marker": "low"}, horizon="3y"
        ).predict_with_interval()[1]
        covered.append(low <= 1 - (1 - hazards[1, 1, 0, 0]) ** 2 * (1 - hazards[1, 1, 0, 1]) <= high)
    assert 0.85 <= np.mean(covered) <= 0.95


def test_a_lesson_is_taken_back_exactly_and_a_version_is_stored_whole():
    version = learned()
    extra = sample(truth(), 50, seed=9)
    [(name, learned_interval)] = version.learned.items()
    undone = ModelVersion(
        version.model,
        {name: replace(learned_interval, local_counts=learned_interval.local_counts.add(extra).add(extra, -1))},
    )
    assert risk(serialisation.load_version(version.model, serialisation.dump_version(undone)), stage="late") == risk(
        version, stage="late"
    )


def test_every_question_is_answered_from_the_sparse_table():
    version = learned()
    subject = Subject.of(version, {"spread": "present", "surgery": "no", "marker": "high"}, horizon="3y")
    first_paths = {contribution.name: contribution.paths[0].nodes for contribution in explain(subject).contributions}
    assert first_paths["spread"] == [
        "spread",
        "stage",
        "relapsed",
    ]
    assert "odds ratio of" in tornado(subject).effects[0].parameter
    asked = NetworkQuery(version, ["relapsed"], {"stage": "late"}).posteriors()
    assert asked["relapsed"]["yes"] == pytest.approx(risk(version, "1y", stage="late"))
    with pytest.raises(WardcastError, match="cannot be evidence"):
        NetworkQuery(version, ["stage"], {"relapsed": "yes"})
    patient_curve, best, worst = curves(subject)
    assert ([point.after for point in patient_curve.points], patient_curve.points[-1].probability) == (
        ["1y", "2y", "3y"],
        pytest.approx(subject.predict_with_interval()[0]),
    )
    done = what_if(subject, do={"surgery": "yes"})
    assert (best.therapy, best.points[-1].probability, worst.points[-1].probability) == (
        {"surgery": "yes"},
        pytest.approx(done.probability),
        pytest.approx(done.before),
    )
    known = Subject.of(version, {"stage": "late", "surgery": "no"}, horizon="3y")
    assert what_if(known, do={"surgery": "yes"}, looking_back=True).probability == pytest.approx(
        what_if(known, do={"surgery": "yes"}).probability
    )


def test_a_sparse_table_keeps_its_rates_under_a_new_parent():
    old = learned(("[surgery, spread, relapsed]", "[surgery, spread]"))
    new = inherit_version(learned().model, old)
    assert new.learned["relapsed:1y"].total_counts.sparse.weights.sum() == 3000
    assert risk(new, surgery="no", marker="low") == pytest.approx(risk(old, surgery="no", marker="low"), abs=0.02)


def test_a_full_table_keeps_its_rates_under_a_new_parent():
    first = edited(
        "therapy", ("[surgery, spread, relapsed]", "[surgery, spread]"), ("stage=late: 0.2, ", "")
    ).first_version()
    [part] = first.model.networks
    old = with_cases(first, sample(truth(), 3000))
    before, after = (
        model_version.learned[part.name].total_counts.table("relapsed")
        for model_version in (old, inherit_version(source("therapy").first_version().model, old))
    )
    assert after / after.sum(-1, keepdims=True) == pytest.approx(np.array([before / before.sum(-1, keepdims=True)] * 2))
    assert after.sum(-1).max() == pytest.approx(50)
