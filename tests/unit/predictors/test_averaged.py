"""The `averaged` read-out, beyond what every read-out must do."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from tests.support.pipeline import edited
from wardcast.arrays import UNOBSERVED
from wardcast.bayes import Counts, Node, Structure
from wardcast.bayes.learning.structure_scores import AVERAGING_SAMPLE_SIZE, FamilyScorer
from wardcast.bayes.learning.subset_counts import SubsetCounts
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.learning.challengers import fit_challengers
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.predictors.averaged.predictor import AveragedPosterior
from wardcast.reasoning.query import NetworkQuery
from wardcast.versions.description import diff_versions
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: averaged
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  lactate: {codes: lactate, unit: mmol/L, range: [0, 30]}
  acid: {codes: acid, unit: mmol/L, range: [0, 30]}
  fever: {codes: fever, unit: Cel, range: [0, 10]}
episode: {starts: stay, end: negative}
nodes:
  lactate: {last: lactate, cuts: [2], states: [low, high], missing: unknown}
  acid: {last: acid, cuts: [3], states: [low, high], missing: unknown}
  fever: {last: fever, cuts: [1], states: [low, high], missing: unknown}
outcomes:
  ill: {variable: diagnosis, horizons: 4h, label_lag: 0h, readout: averaged}
arcs: [{from: ill, to: all}]
"""


def compile_model(extra="", *replacements):
    text = MODEL_FILE + extra
    for old, new in replacements:
        text = text.replace(old, new)
    return Model(text, "model.yaml")


def draw_lessons(size, seed=0, risks=(0.1, 0.5)):
    """Return patients whose risk goes by their lactate. The acid nearly repeats it, and the fever says nothing."""
    random = np.random.default_rng(seed)
    lactate = random.random(size) < 0.3
    findings = np.column_stack([lactate, lactate ^ (random.random(size) < 0.1), random.random(size) < 0.5])
    labels = random.random(size) < np.where(lactate, risks[1], risks[0])
    return LessonBatch.from_labels(findings.astype(np.int8), labels.astype(np.int8), np.ones(size))


def fit(model, lessons):
    return AveragedPosterior.fit(model.intervals[0], lessons)


def update(predictor, lessons):
    return predictor.update(lessons, lessons, lambda _: predictor)


def features(*rows):
    return FeatureBatch.from_findings(np.array(rows, np.int8))


def link(predictor, first, second):
    probabilities = predictor.sample.arc_probabilities()
    return probabilities.get((first, second), 0) + probabilities.get((second, first), 0)


def test_subset_counts_give_any_familys_score_and_table_as_the_cases_do():
    random = np.random.default_rng(0)
    nodes = Structure(Node(name, tuple("0123"[:size])) for name, size in zip("abcde", (2, 4, 3, 2, 3), strict=True))
    cases = random.integers([0, -1, -1, 0, 0], [2, 3, 3, 2, 3], (200, 5)).astype(np.int8)
    weights = random.random(200)
    counts = SubsetCounts.zeros(nodes, 3).add(cases, weights)
    scorer = FamilyScorer(nodes, cases, weights, 1000, AVERAGING_SAMPLE_SIZE)
    for child, *parents in [*permutations("abcde", 3), *permutations("abcde", 2), *"abcde"]:
        assert counts.score(child, parents) == pytest.approx(scorer.score("bdeu", child, parents))
        graph = Structure(replace(node, parents=tuple(parents)) if node.name == child else node for node in nodes.nodes)
        assert counts.to_counts(graph).values == pytest.approx(Counts.zeros(graph).add(cases, weights).values)


def test_it_finds_the_arcs_that_the_model_file_lacks_and_does_not_count_a_repeated_finding_twice():
    predictor = fit(compile_model(), draw_lessons(5000))
    assert min(link(predictor, "lactate", "ill"), link(predictor, "lactate", "acid")) > 0.99
    assert max(link(predictor, "acid", "ill"), link(predictor, "fever", "ill")) < 0.2
    assert predictor.predict(features([1, 1, 0], [1, 0, 0], [0, 0, 0]))[:, 0] == pytest.approx(
        [0.5, 0.5, 0.1], abs=0.03
    )


def test_an_unobserved_or_uncertain_finding_is_inferred_and_widens_the_interval():
    predictor = fit(compile_model(), draw_lessons(5000))
    only_acid = features([UNOBSERVED, 1, UNOBSERVED])
    high_given_acid = 0.27 / 0.34
    assert predictor.predict(only_acid)[0, 0] == pytest.approx(0.1 + 0.4 * high_given_acid, abs=0.03)
    variance = 0.4**2 * high_given_acid * (1 - high_given_acid)
    assert predictor.input_variances(only_acid, [0])[0, 0] == pytest.approx(variance, rel=0.25)
    doubted = replace(only_acid, soft_evidence=[{"lactate": {"low": 0.27, "high": 0.07}}])
    assert predictor.predict(doubted)[0, 0] == pytest.approx(0.3, abs=0.03)


def test_the_variance_is_that_of_the_mixture_over_graphs_and_so_above_either_graphs_own():
    """With 300 cases in each state, and only the arc from lactate in doubt, both graphs' posteriors are Betas."""
    arcs = ("[{from: ill, to: all}]", "[{from: lactate, to: ill}]")
    model = compile_model("relearning: {tiers: [[lactate], [ill]]}\n", arcs)
    findings = np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 0, 0]], np.int8)
    lessons = LessonBatch.from_labels(findings, np.array([0, 1, 0, 1], np.int8), np.array([225.0, 75, 202, 98]))
    predictor = fit(model, lessons)
    linked = link(predictor, "lactate", "ill")
    assert 0.2 < linked < 0.8
    shares = np.array([linked, 1 - linked])
    means = np.array([98 / 300, 173 / 600])
    own_variances = means * (1 - means) / [301, 601]
    [[risk]], [[variance]] = predictor.predict_with_variances(features([1, 0, 0]), [0])
    assert risk == pytest.approx(shares @ means, abs=0.001)
    assert variance == pytest.approx(shares @ (own_variances + (means - risk) ** 2), rel=0.03)
    assert variance > 1.2 * shares @ own_variances


def test_the_closed_form_variance_is_the_delta_methods():
    """Soft evidence that is all but certain sends a case the slow way."""
    predictor = fit(compile_model(), draw_lessons(200))
    slow = replace(features([1, 0, UNOBSERVED]), soft_evidence=[{"fever": {"low": 1e-12, "high": 1}}])
    risks, variances = predictor.predict_with_variances(features([1, 0, 1]), [0])
    assert np.ravel(predictor.predict_with_variances(slow, [0])) == pytest.approx([risks.item(), variances.item()])


def test_a_small_revision_weighs_the_same_graphs_again_as_a_new_sample_would():
    model = compile_model()
    old = draw_lessons(300)
    new = draw_lessons(30, seed=1)
    fitted = fit(model, old)
    revised = update(fitted, new)
    batch = fit(model, LessonBatch.concatenate([new, old]))
    assert np.array_equal(revised.subset_counts.values, batch.subset_counts.values)
    assert revised.graphs.sample is fitted.graphs.sample
    assert not np.array_equal(revised.sample.weights, fitted.sample.weights)
    assert revised.sample.arc_matrix == pytest.approx(batch.sample.arc_matrix, abs=0.08)


def test_revisions_find_an_arc_that_no_sampled_graph_had():
    predictor = fit(compile_model(), draw_lessons(20_000, risks=(0.2, 0.2)))
    assert link(predictor, "lactate", "ill") < 0.1
    for seed in range(1, 4):
        predictor = update(predictor, draw_lessons(2000, seed))
    assert link(predictor, "lactate", "ill") > 0.99


def test_every_graph_keeps_to_the_relearning_section():
    rules = """relearning:
  tiers: [[fever]]
  required: [{from: ill, to: acid}]
  forbidden: [{from: lactate, to: ill}]
  most_parents: 1
"""
    for structure in fit(compile_model(rules), draw_lessons(200)).sample.list_structures():
        parents = {node.name: node.parents for node in structure.nodes}
        assert parents["acid"] == ("ill",)
        assert set(parents["fever"]) <= {"ill"}
        assert "lactate" not in parents["ill"]
        assert max(map(len, parents.values())) == 1


def test_a_row_with_no_cases_has_the_overall_rate_and_not_a_half():
    arcs = ("[{from: ill, to: all}]", "[{from: lactate, to: ill}, {from: acid, to: ill}]")
    model = compile_model(f"relearning: {{required: {arcs[1]}}}\n", arcs)
    lessons = draw_lessons(2000, risks=(0.02, 0.02))
    lessons.findings[:, 1] = lessons.findings[:, 0]
    assert fit(model, lessons).predict(features([1, 0, 0]))[0, 0] == pytest.approx(lessons.labels.mean(), abs=0.001)


def test_an_onset_that_labels_several_slices_counts_once_and_arcs_between_inputs_are_not_shown():
    lessons = draw_lessons(150)
    static = fit(compile_model(), lessons)
    hourly = fit(compile_model("step: 1h\n"), LessonBatch.concatenate([lessons] * 4))
    assert hourly.sample.arc_matrix == pytest.approx(static.sample.arc_matrix, abs=0.05)
    structures = hourly.describe()["structures"]
    assert all("ill" in (arc["parent"], arc["child"]) for arc in structures["arcs"])
    assert "between inputs" in structures["note"]


def test_no_probability_is_shown_before_any_learning_or_if_the_chains_disagreed():
    model = compile_model()
    predictor = fit(model, draw_lessons(200))
    assert predictor.describe()["structures"]["arcs"]
    doubtful = replace(predictor, graphs=replace(predictor.graphs, disagreement=0.3))
    for hidden, reason in ((doubtful, "did not agree"), (AveragedPosterior.from_priors(model.intervals[0]), "nothing")):
        assert not hidden.describe()["structures"]["arcs"]
        assert reason in hidden.describe()["structures"]["note"]


def test_a_query_of_any_node_is_averaged_and_the_one_challenger_samples_again():
    model = compile_model()
    version = ModelVersion.from_networks(model, [fit(model, draw_lessons(2000))])
    query = NetworkQuery(version, ["acid"], {"lactate": "high"})
    assert query.posteriors()["acid"]["high"] == pytest.approx(0.9, abs=0.03)
    assert query.rank_possibilities("joint")[0].probability == pytest.approx(0.9, abs=0.03)

    lessons = draw_lessons(5000, seed=1)
    lessons = replace(lessons, findings=lessons.findings[:, ::-1])  # now the fever tells
    [challenger] = fit_challengers(version, lessons, lessons).values()
    assert link(challenger.predictors[0], "fever", "ill") > 0.99
    assert {"ill", "fever"} in map(set, diff_versions(version, challenger)["ill:4h"]["added"])


def test_an_edit_keeps_what_was_learned_of_the_other_nodes_unless_families_may_grow():
    model = compile_model("relearning: {most_parents: 2}\n")
    version = ModelVersion.from_networks(model, [fit(model, draw_lessons(5000))])
    recut = compile_model("relearning: {most_parents: 1}\n", ("cuts: [3]", "cuts: [4]"))
    [predictor] = inherit_version(recut, version).predictors
    assert predictor.subset_counts.table(["acid"]).tolist() == [0, 0, 5000]
    assert predictor.predict(features([1, 0, 0], [0, 1, 0]))[:, 0] == pytest.approx([0.5, 0.1], abs=0.03)
    assert compile_model().fingerprint != model.fingerprint
    assert inherit_version(compile_model(), version).unestimated_outcomes == ["ill"]


def test_two_sites_pool_to_the_fit_on_all_their_patients_and_small_cells_are_not_falsely_hidden():
    model = compile_model()
    blank = AveragedPosterior.from_priors(model.intervals[0])
    batches = [draw_lessons(100, seed) for seed in (0, 1)]
    pooled = AveragedPosterior.pool(
        model.intervals[0], [SiteContribution(fit(model, batch), blank) for batch in batches]
    )
    together = fit(model, LessonBatch.concatenate(batches))
    assert np.array_equal(pooled.predict(batches[0].features), together.predict(batches[0].features))
    with pytest.raises(WardcastError, match="cannot be hidden"):
        pooled.withhold(blank, DisclosureLimit(min_patients=5))


def test_a_stated_prior_needs_its_arcs_required_and_then_answers_before_any_learning():
    priors = "priors: {ill: {rows: [8, 2]}, lactate: {rows: {no: [9, 1], yes: [4, 6]}}}\n"
    with pytest.raises(WardcastError, match=r"priors\.lactate: .* ill -> lactate\. Put that arc under"):
        compile_model(priors)
    version = ModelVersion.from_priors(compile_model(priors + "relearning: {required: [{from: ill, to: lactate}]}\n"))
    assert version.predict_risks(features([1, 0, 0]))[0, 0] == pytest.approx(0.12 / (0.12 + 0.08))


def test_a_hidden_parent_is_refused():
    no_rows = ("rows: {normal: [99, 1], strained: [95, 5], failing: [75, 25]}", "anchor: 0")
    with pytest.raises(WardcastError, match="chooses its own arcs"):
        edited("circulation", ("label_lag: 1h}", "label_lag: 1h, readout: averaged}"), no_rows).first_version()


def test_too_many_cells_are_refused_with_the_cure():
    cuts = f"cuts: {np.linspace(0.1, 9.9, 99).round(1).tolist()},"
    with pytest.raises(WardcastError, match=r"Lower relearning\.most_parents"):
        compile_model("", *((f"cuts: [{cut}], states: [low, high],", cuts) for cut in (1, 2, 3)))
