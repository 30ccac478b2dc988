"""The `gaussian` read-out, on simulated patients whose true risk is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.learning.challengers import fit_challengers
from wardcast.learning.revision import revise, unlearn
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.gaussian_posterior import GaussianPosterior
from wardcast.records.times import DAY
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.serialisation import dump_version, load_version
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: simulated
variables:
  visit: {resource: Encounter, element: type, codes: clinic}
  diagnosis: {resource: Condition, codes: ill}
  sex: {resource: Patient, element: gender, categories: {male: male, female: female}}
  weight: {codes: weight, unit: kg, range: [0, 300]}
  marker: {codes: marker, unit: U/mL, range: [0, 100000]}
episode: {starts: visit, end: negative}
nodes:
  sex: {last: sex, missing: unknown}
  weight: {last: weight, continuous: linear}
  marker: {last: marker, continuous: log, floor: 0.001, cuts: [37]}
outcomes:
  ill: {variable: diagnosis, horizons: 30d, label_lag: 0d, readout: gaussian}
arcs:
  - {from: ill, to: [weight, marker]}
  - {from: sex, to: weight}
  - {from: weight, to: marker}
"""
MODEL = Model(MODEL_FILE, "model.yaml")


def edit_model(old, new):
    assert old in MODEL_FILE
    return Model(MODEL_FILE.replace(old, new), "model.yaml")


def draw_lessons(seed, size, model=MODEL, unknown_share=0.0):
    random = np.random.default_rng(seed)
    is_ill = random.random(size) < 0.2
    sex = random.integers(2, size=size)
    weight = random.normal(80 - 12 * sex - 6 * is_ill, 10)
    values = np.column_stack([sex, weight, np.exp(random.normal(1 + 1.5 * is_ill + 0.03 * weight, 1))])
    values[random.random(values.shape) < unknown_share] = np.nan
    lessons = LessonBatch.from_labels(model.discretiser.discretise(values), is_ill.astype(np.int8), np.ones(size))
    return replace(lessons, values=values, patient_checksums=np.arange(size))


def find_true_risk(sex, weight, marker):
    known = ~np.isnan([weight, marker])
    densities = np.zeros(2)
    for is_ill in (0, 1):
        for possible_sex in (0, 1) if np.isnan(sex) else (sex,):
            mean_weight = 80 - 12 * possible_sex - 6 * is_ill
            mean = np.array([mean_weight, 1 + 1.5 * is_ill + 0.03 * mean_weight])[known]
            covariance = np.array([[100, 3], [3, 1.09]])[known][:, known]
            point = np.array([weight, np.log(marker)])[known]
            densities[is_ill] += stats.multivariate_normal(mean, covariance).pdf(point) if known.any() else 1
    return 0.2 * densities[1] / (densities @ [0.8, 0.2])


def fit(lessons, model=MODEL):
    return ModelVersion.from_networks(model, [GaussianPosterior.fit(model.intervals[0], lessons)])


def to_features(*rows):
    values = np.array(rows, np.float64)
    return replace(FeatureBatch.from_findings(MODEL.discretiser.discretise(values)), values=values)


PATIENTS = draw_lessons(99, 60, unknown_share=0.3).features


def assert_same_risks(first, second, tolerance=1e-10):
    assert first.predict_risks(PATIENTS) == pytest.approx(second.predict_risks(PATIENTS), abs=tolerance)


def test_risks_reach_the_truth_whichever_inputs_are_unknown():
    risks = fit(draw_lessons(0, 100_000, unknown_share=0.1)).predict_risks(PATIENTS)[:, 0]
    assert risks == pytest.approx([find_true_risk(*values) for values in PATIENTS.values], abs=0.01)


def test_streaming_with_wrong_lessons_taken_back_equals_a_batch():
    lessons = draw_lessons(0, 400, unknown_share=0.2)
    wrong = replace(draw_lessons(1, 20), labels=np.ones(20, np.int8))
    wrong.values[:, 2] = 99_999
    batches = [wrong, *map(lessons.select, np.split(np.random.default_rng(0).permutation(400), 20))]
    version = ModelVersion.from_priors(MODEL)
    for day, batch in enumerate(batches):
        version = revise(version, [(batch, batch)], day * DAY, lambda _: None)
    assert_same_risks(unlearn(version, wrong), fit(lessons))


def test_a_saved_version_gives_the_same_risks_and_intervals_alone_or_in_a_batch():
    version = fit(draw_lessons(0, 300))
    together = predict_with_intervals(version.forecasts, PATIENTS)
    loaded = load_version(MODEL, dump_version(version))
    for row in range(len(PATIENTS)):
        alone = predict_with_intervals(loaded.forecasts, PATIENTS.select(np.array([row])))
        assert np.array_equal(alone.risks[0], together.risks[row])
        assert alone.bounds[0] == pytest.approx(together.bounds[row], abs=1e-12)


@pytest.mark.parametrize("spread", ["shared", "separate"])
def test_the_variance_of_a_risk_is_that_between_fits_on_fresh_samples(spread):
    model = Model(f"{MODEL_FILE}priors: {{weight: {{spread: {spread}}}, marker: {{spread: {spread}}}}}", "model.yaml")
    features = to_features([0, 70, 150], [np.nan, 60, 40], [1, np.nan, 90], [1, 90, np.nan])
    answers = [
        fit(draw_lessons(seed, 1000), model).predictors[0].predict_with_variances(features, [0]) for seed in range(150)
    ]
    risks, variances = np.array(answers)[..., 0].transpose(1, 0, 2)
    assert np.sqrt(variances.mean(axis=0)) == pytest.approx(risks.std(axis=0), rel=0.2)


def test_an_interval_covers_what_an_unknown_marker_might_show():
    version = fit(draw_lessons(0, 20_000))
    known, unknown = predict_with_intervals(version.forecasts, to_features([0, 80, 60], [0, 80, np.nan])).bounds[:, 0]
    lessons = draw_lessons(1, 4000)
    markers = lessons.values[(lessons.values[:, 0] == 0) & (abs(lessons.values[:, 1] - 80) < 3), 2]
    high_risk = np.quantile([find_true_risk(0, 80, marker) for marker in markers], 0.95)
    assert known[1] - known[0] < 0.03
    assert unknown[1] == pytest.approx(high_risk, abs=0.12)


def test_stated_priors_alone_give_bayes_rule_with_student_t_densities():
    model = Model(
        MODEL_FILE.replace("  - {from: weight, to: marker}\n", "")
        + """priors:
  ill: {rows: [0.9, 0.1]}
  marker: {mean: {"no": 20, "yes": 300}, sd: {"no": 15, "yes": 400}, strength: 5}""",
        "model.yaml",
    )
    densities = []
    for mean, sd in ((20, 15), (300, 400)):
        log_variance = np.log(1 + (sd / mean) ** 2)
        densities.append(stats.t(7, np.log(mean) - log_variance / 2, np.sqrt(log_variance * 5 / 7)).pdf(np.log(80)))
    [[risk]] = ModelVersion.from_priors(model).predict_risks(to_features([np.nan, np.nan, 80]))
    assert risk == pytest.approx(0.1 * densities[1] / (0.9 * densities[0] + 0.1 * densities[1]))


def test_a_state_with_no_value_stands_for_its_median_and_soft_evidence_counts():
    version = fit(draw_lessons(0, 20_000))
    markers = draw_lessons(1, 20_000).values[:, 2]
    by_state = FeatureBatch.from_findings(np.array([[-1, -1, 1]], np.int8))
    by_value = to_features([np.nan, np.nan, np.median(markers[markers > 37])])
    assert version.predict_risks(by_state) == pytest.approx(version.predict_risks(by_value), abs=0.01)

    reported = replace(to_features([np.nan, 65, 50]), soft_evidence=[{"sex": {"male": 1e-9, "female": 1.0}}])
    assert version.predict_risks(reported) == pytest.approx(version.predict_risks(to_features([1, 65, 50])))


def test_an_edited_model_keeps_what_is_still_true():
    lessons = draw_lessons(0, 2000)
    version = fit(lessons)
    for arc in ("  - {from: weight, to: marker}\n", "  - {from: sex, to: weight}\n"):
        simpler = edit_model(arc, "")
        assert_same_risks(inherit_version(simpler, version), fit(lessons, simpler))

    [rescaled] = inherit_version(edit_model("floor: 0.001", "floor: 1"), version).predictors
    assert [statistics.weights.sum() for statistics in rescaled.inputs.total] == [2000, 0]


def test_a_challenger_keeps_the_continuous_nodes_arcs_and_follows_the_new_patients():
    lessons = draw_lessons(1, 20_000)
    lessons = replace(lessons, labels=1 - lessons.labels)
    challengers = fit_challengers(fit(draw_lessons(0, 500)), lessons, lessons)
    assert list(challengers) == ["refit"]
    assert_same_risks(challengers["refit"], fit(lessons), tolerance=0.02)


def test_sites_pool_to_the_fit_on_all_their_patients_and_small_rows_stay_behind():
    [interval] = MODEL.intervals
    start = GaussianPosterior.fit(interval, draw_lessons(0, 200))
    sites = [draw_lessons(1, 300, unknown_share=0.2), draw_lessons(2, 500)]
    pooled = GaussianPosterior.pool(
        interval,
        [SiteContribution(start, GaussianPosterior.from_priors(interval))]
        + [SiteContribution(start.count(lessons), start) for lessons in sites],
    )
    everyone = LessonBatch.concatenate([draw_lessons(0, 200), *sites])
    assert_same_risks(ModelVersion.from_networks(MODEL, [pooled]), fit(everyone))

    few = draw_lessons(3, 20)
    assert 0 < few.labels.sum() < 10
    withheld = GaussianPosterior.fit(interval, few).withhold(start.from_priors(interval), DisclosureLimit(10))
    marker = withheld.inputs.total[1]
    assert marker.weights.tolist() == [20 - few.labels.sum(), 0]
    assert not (marker.means[1].any() or marker.scatters[1].any())


def test_a_prior_by_one_outcomes_states_is_left_out_of_anothers_network():
    second_outcome = "  other: {variable: diagnosis, horizons: 9d, label_lag: 0d, readout: gaussian}\n"
    text = MODEL_FILE.replace("arcs:\n", f"{second_outcome}arcs:\n  - {{from: other, to: weight}}\n")
    model = Model(text + 'priors: {marker: {mean: {"no": 20, "yes": 300}, sd: 1}}', "model.yaml")
    own, other = (predictor.inputs.regressions[1] for predictor in ModelVersion.from_priors(model).predictors)
    assert np.exp(own.means) == pytest.approx([20, 300], rel=0.01)
    assert len(other.means) == 1


def test_the_fingerprint_follows_the_scale_the_floor_and_the_prior():
    variants = [
        MODEL,
        edit_model("continuous: log, floor: 0.001", "continuous: linear"),
        edit_model("floor: 0.001", "floor: 1"),
        *(Model(f"{MODEL_FILE}priors: {{weight: {{mean: {mean}, sd: 9}}}}", "model.yaml") for mean in (70, 80)),
    ]
    assert len({model.fingerprint for model in variants}) == len(variants)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("readout: gaussian", "readout: exact", 'reads only states. Give weight "cuts"'),
        ("readout: gaussian", "readout: weighted", "reads only states"),
        (", floor: 0.001", "", 'Add a "floor"'),
        ("range: [0, 100000]", "range: [-5, 5]", "can be negative"),
        ("continuous: linear", "continuous: linear, floor: 1", "A floor goes with"),
        ("continuous: linear", "continuous: linear, missing: state", 'add a node with "has"'),
        ("missing: unknown", "continuous: linear", "Only a measured number"),
        ("unit: kg", "unit: kg, worse: low", "cannot keep to that"),
        ("{from: sex, to: weight}", "{from: weight, to: sex}", "Reverse the arc"),
        ("arcs:", "priors: {weight: {rows: [1]}}\narcs:", 'a "mean" and an "sd"'),
        ("arcs:", "priors: {weight: {mean: 70}}\narcs:", 'both a "mean" and an "sd"'),
        ("arcs:", "priors: {sex: {mean: 1, sd: 1}}\narcs:", "which sex is not"),
        ("arcs:", "priors: {marker: {mean: -1, sd: 1}}\narcs:", "not its logarithm"),
        ("arcs:", 'priors: {marker: {mean: {"no": 1}, sd: 1}}\narcs:', 'Add a number for "yes"'),
    ],
)
def test_a_mistake_in_the_model_file_is_refused_with_its_cure(old, new, message):
    with pytest.raises(WardcastError, match=message):
        edit_model(old, new)
