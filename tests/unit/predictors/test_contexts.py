"""Contexts, on simulated patients in whom a drug reverses what a fast pulse means."""

from dataclasses import replace

import numpy as np
import pytest

from wardcast.errors import WardcastError
from wardcast.evaluation.logistic import logit
from wardcast.evaluation.performance import measure_performance
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.learning.challengers import refit_version
from wardcast.learning.revision import revise, unlearn
from wardcast.predictors.base import WARM_START_SHARE
from wardcast.records.times import DAY
from wardcast.versions import serialisation
from wardcast.versions.description import describe_version
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

TEXT = """
name: reversal
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  drug: {resource: Procedure, codes: drug}
  pulse: {codes: pulse, unit: /min, range: [0, 300]}
  heat: {codes: heat, unit: Cel, range: [20, 45]}
episode: {starts: stay, end: negative}
nodes:
  drugged: {has: drug}
  fast: {last: pulse, cuts: [100], missing: unknown}
  warm: {last: heat, cuts: [37, 38]}
outcomes:
  ill:
    variable: diagnosis
    horizons: 1h
    label_lag: 0h
    readout: weighted
    weights:
      ridge: 1
      pooling: 20
      contexts: {treated: {node: drugged, states: "yes"}, fever: {node: warm, above: 37}}
arcs: [{from: ill, to: all}]
"""
NAME = "ill:1h"


def model(*replacements):
    text = TEXT
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return Model(text, "model.yaml")


def lessons(seed, size=2000, version=1):
    random = np.random.default_rng(seed)
    drugged, fast = random.integers(2, size=(2, size))
    labels = (random.random(size) < np.where(drugged == fast, 0.05, 0.4)).astype(np.int8)
    findings = np.column_stack([drugged, np.where(random.random(size) < 0.1, -1, fast), random.integers(4, size=size)])
    batch = LessonBatch.from_labels(findings.astype(np.int8), labels, np.ones(size))
    return replace(batch, patient_checksums=np.arange(size), served_versions=np.full(size, version))


def hazards(predictor, findings):
    return predictor.predict_hazards(FeatureBatch.from_findings(findings))


def taught(compiled_model, days=20):
    version = ModelVersion.from_priors(compiled_model)
    for day in range(days):
        batch = lessons(day, version=version.number)
        version = revise(version, [(batch, batch)], day * DAY, {version.number: version}.__getitem__)
    return version


def test_a_context_learns_online_what_no_single_table_can():
    unseen = lessons(99, 20_000)
    plain = model(("contexts: {", "# {"))
    known = unseen.findings[:, 1] >= 0
    risks, others = (
        hazards(taught(compiled_model).predictors[0], unseen.findings)[known] for compiled_model in (model(), plain)
    )
    drugged, fast, _ = unseen.findings[known].T
    assert risks == pytest.approx(np.where(drugged == fast, 0.05, 0.4), abs=0.05)
    assert measure_performance(others, unseen.labels[known]).auroc == pytest.approx(0.5, abs=0.02)


def test_a_shift_is_what_an_arc_from_the_context_would_add_to_the_overall_ratio():
    joined = taught(model(("to: all}", "to: all}, {from: drugged, to: warm}")), 2)
    table = joined.learned[NAME].posterior.table("warm")
    seen = joined.learned[NAME].total_counts.table("warm").sum(axis=1)
    overall = (seen[1] + 1) / (seen[0] * seen[1].sum() / seen[0].sum() + 1)
    readout = taught(model(), 2).predictors[0]
    inside, outside = readout.design.shifts.means[[0, 2], readout.interval.structure.state_slice(3)]
    assert np.array([outside, inside]) == pytest.approx(np.log(table[1] / table[0] / overall))


def test_context_counts_equal_a_plain_count_and_can_be_taken_back():
    batch = lessons(1)
    version = taught(model(), 2)
    shown = describe_version(unlearn(version, lessons(0)))["networks"][NAME]["contexts"]["counts"]
    _, fast, warm = batch.findings.T
    feverish = (warm == 1) | (warm == 2)  # the last state is missing, which is above nothing
    wanted = [[(feverish & (batch.labels == label) & (fast == state)).sum() for state in (0, 1)] for label in (0, 1)]
    assert shown["fever"]["fast"] == wanted


def test_each_slices_parts_add_up_to_its_log_odds():
    readout = taught(model(), 3).predictors[0]
    findings = lessons(9, 50).findings
    parts = np.array([readout.split_log_odds(row).shapley_values() for row in findings])
    assert parts.sum(axis=1) == pytest.approx(logit(hazards(readout, findings)), abs=1e-10)
    assert parts[:, 0] == pytest.approx(readout.weights.mean[0])
    assert (findings[:, 1] < 0).any()
    assert not parts[findings[:, 1] < 0, 2].any(), "an unknown finding has no part"


def test_a_risk_is_less_sure_inside_a_context_with_few_cases():
    batch = lessons(0, 20_000)
    batch = batch.select((batch.findings[:, 0] == 0) | (batch.patient_checksums < 200))
    readout = refit_version(ModelVersion.from_priors(model()), {}, batch, batch).predictors[0]
    inside, _, outside, _ = readout.design.shifts.variances
    assert inside > 20 * outside
    risks, variances = readout.predict_with_variances(
        FeatureBatch.from_findings(np.array([[0, 0, 0], [1, 1, 0]], np.int8)), [0]
    )
    untreated, treated = (variances / (risks * (1 - risks)) ** 2).ravel()
    assert treated > 5 * untreated


def test_a_context_whose_node_is_unknown_adds_no_variance():
    readout = taught(model(), 3).predictors[0]
    findings = np.array([[-1, 1, -1], [0, 1, -1]], np.int8)
    unknown, known = readout.design.build_with_variances(
        findings, readout.weights.mean, np.zeros_like(readout.design.log_ratios)
    )[1]
    assert unknown == 0 < known


def test_a_stored_version_gives_the_same_risks():
    version = taught(model(), 3)
    findings = lessons(9).findings
    loaded = serialisation.load_version(model(), serialisation.dump_version(version, deflate=False))
    assert np.array_equal(hazards(loaded.predictors[0], findings), hazards(version.predictors[0], findings))


def test_a_changed_context_starts_afresh_and_the_others_are_inherited():
    old = taught(model(), 3)
    changed = model(("above: 37", "above: 38"))
    assert changed.fingerprint != old.model.fingerprint
    before = old.learned[NAME]
    after = inherit_version(changed, old).learned[NAME]
    assert np.array_equal(after.total_counts.within[..., [0, 2]], before.total_counts.within[..., [0, 2]])
    assert not after.total_counts.within[..., 1].any()
    weights = dict(zip(after.term_names, after.weights.mean, strict=True))
    assert (weights["fever shift"], weights["fever offset"]) == (0.2, 0.0)


def test_the_other_weights_make_up_for_a_context_that_is_removed():
    old = taught(model())
    findings = lessons(99, 20_000).findings
    new = inherit_version(
        model((", fever: {node: warm, above: 37}", ""), ("treated: {node: drugged", "hot: {node: drugged")), old
    )
    before = old.predictors[0]
    risks = hazards(old.predictors[0], findings)
    terms = before.design.build(findings)
    root = np.sqrt(risks * (1 - risks))
    closest = np.linalg.lstsq(terms[:, :4] * root[:, None], terms @ before.weights.mean * root)[0]
    assert new.predictors[0].weights.mean[0] == pytest.approx(closest[0], abs=0.05)
    assert abs(before.weights.mean[0] - closest[0]) > 0.2


def test_leaving_a_finding_out_gives_the_risk_with_it_unknown():
    readout = taught(model(), 3).predictors[0]
    kept = 1 - np.eye(4)[1:]
    for row in lessons(9, 20).findings:
        unknown = np.where(kept[:, 1:], row, -1).astype(np.int8)
        pieces = readout.split_log_odds(row)
        assert pieces.log_odds_with(kept) == pytest.approx(logit(hazards(readout, unknown)))


def test_a_challenger_with_new_arcs_keeps_its_contexts():
    champion = taught(model(), 3)
    recent = lessons(7, 20_000)
    arcs = model(("to: all}", "to: all}, {from: drugged, to: warm}")).intervals[0].structure
    new = refit_version(champion, {0: arcs}, recent, recent)
    assert new.learned[NAME].inherited_counts.within == pytest.approx(
        WARM_START_SHARE * champion.learned[NAME].total_counts.within
    )
    assert hazards(new.predictors[0], np.array([[0, 0, 0], [1, 0, 0]], np.int8)) == pytest.approx([0.05, 0.4], abs=0.03)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("above: 37", "above: 37.5", "list 37.5 among warm's cuts"),
        ("above: 37", "above: 37, at_most: 38", "exactly one of"),
        ("node: warm", "node: wram", 'no node "wram"'),
        ('states: "yes"', "states: given", 'drugged has no state "given"'),
    ],
)
def test_a_wrong_context_is_refused_with_its_cure(old, new, message):
    with pytest.raises(WardcastError, match=message):
        model((old, new))
