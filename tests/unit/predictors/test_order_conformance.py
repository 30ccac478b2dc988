"""A read-out either keeps the model file's `worse`, whatever the data says, or refuses the file.

Each class in the registry is checked. The lessons say the opposite of the file: the worse the findings, the rarer an
onset. Every combination of findings is then compared with its neighbours.
"""

from dataclasses import replace
from itertools import product
from math import log

import numpy as np
import pytest

from tests.support.contrary_learning import draw_contrary_lessons, revise_contrarily
from wardcast.arrays import UNOBSERVED
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch
from wardcast.learning.challengers import fit_challengers
from wardcast.learning.revision import unlearn
from wardcast.log_odds import logit
from wardcast.model.constraints import allowed_arcs
from wardcast.predictors.registry import PREDICTOR_TYPES
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.serialisation import dump_version, load_version
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: ordered
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  lactate: {codes: lactate, unit: mmol/L, range: [0, 30], worse: high, least_effects: {4: 1.5}}
  pressure: {codes: pressure, unit: "mm[Hg]", range: [0, 300], worse: low, least_effects: {55: 1.2}}
  temperature: {codes: temperature, unit: Cel, range: [20, 45], worse: both, normal: [36, 38]}
  coma: {codes: coma, categories: {none: none, light: light, deep: deep}, worse: high}
  ward: {codes: ward, categories: {medical: medical, surgical: surgical}}
episode: {starts: stay, end: negative}
nodes:
  lactate: {last: lactate, cuts: [2, 4]}
  pressure: {last: pressure, cuts: [55, 65], missing: unknown}
  temperature: {last: temperature, cuts: [36, 38, 40], missing: unknown}
  coma: {last: coma, missing: unknown}
  ward: {last: ward, missing: unknown}
outcomes:
  ill: {variable: diagnosis, horizons: [1h, 3h], label_lag: 0h, readout: READOUT}
priors: {ill: {rows: [9, 1]PRIOR}}
"""
PARENTS = ", ".join(f"{{from: {node}, to: ill}}" for node in ("lactate", "pressure", "temperature", "coma", "ward"))
ARCS = ["arcs: [{from: ill, to: all}]\n", f"arcs: [{PARENTS}, {{from: ward, to: [pressure, coma]}}]\n"]
PRIORS = ["", ", regression: {}"]
STATES = [[0, 1, 2, 3], [0, 1, 2, UNOBSERVED], [0, 1, 2, 3], [0, 1, 2], [0, UNOBSERVED]]
"""Those of each node that are tried. The last of lactate's is `missing`."""
ROUNDING = 1e-9

KEEPERS = [readout for readout in PREDICTOR_TYPES if readout.traits.keeps_order]
OTHERS = [readout for readout in PREDICTOR_TYPES if not readout.traits.keeps_order]


def without_orders(text):
    for setting in ("least_effects: {4: 1.5}", "least_effects: {55: 1.2}", "worse: high", "worse: low", "worse: both"):
        text = text.replace(f", {setting}", "")
    return text


def write_model_file(predictor_type):
    """Return the first variant of the model file that, but for its orders, the read-out accepts and is chosen for."""
    for arcs, prior in product(ARCS, PRIORS):
        text = MODEL_FILE.replace("READOUT", predictor_type.readout).replace("PRIOR", prior) + arcs
        try:
            model = Model(without_orders(text), "model.yaml")
        except WardcastError:
            continue
        if model.predictor_type(model.intervals[0]) is predictor_type:
            return text
    pytest.fail("No variant of the model file picks this read-out. Add one to ARCS or PRIORS.")


def fit_version(model, lessons):
    predictors = [
        model.predictor_type(interval).fit(interval, lessons.for_interval(number))
        for number, interval in enumerate(model.intervals)
    ]
    return ModelVersion.from_networks(model, predictors)


@pytest.fixture(scope="module", params=KEEPERS, ids=lambda predictor_type: predictor_type.__name__)
def fitted(request):
    model = Model(write_model_file(request.param), "model.yaml")
    return fit_version(model, draw_contrary_lessons(model, 0, 3000))


@pytest.fixture(scope="module")
def unordered(fitted):
    """The same fit, of the same file with no orders."""
    model = Model(without_orders(fitted.model.text), "model.yaml")
    return fit_version(model, draw_contrary_lessons(fitted.model, 0, 3000))


def assert_keeps_order(version):
    features = FeatureBatch.from_findings(np.array(list(product(*STATES)), np.int8))
    shape = [len(states) for states in STATES]
    risks = version.predict_risks(features).reshape(*shape, -1)
    assert np.diff(risks[:3], axis=0).min() >= -ROUNDING, "lactate"
    assert np.diff(risks[:, :3], axis=1).max() <= ROUNDING, "pressure"
    assert np.diff(risks[:, :, :2], axis=2).max() <= ROUNDING, "a low temperature"
    assert np.diff(risks[:, :, 1:], axis=2).min() >= -ROUNDING, "a high temperature"
    assert np.diff(risks, axis=3).min() >= -ROUNDING, "coma"
    for predictor in version.predictors:
        log_odds = logit(predictor.predict_hazards(features)).reshape(shape)[:, :3, :, :, 0]  # with nothing unobserved
        assert (log_odds[2] - log_odds[1]).min() >= log(1.5) - 1e-6, "lactate's least effect"
        assert (log_odds[:, 0] - log_odds[:, 1]).min() >= log(1.2) - 1e-6, "pressure's least effect"


@pytest.mark.parametrize("predictor_type", OTHERS)
def test_a_readout_that_cannot_keep_an_order_refuses_it(predictor_type):
    with pytest.raises(WardcastError, match=r"nodes\.lactate: .* cannot keep to that"):
        Model(write_model_file(predictor_type), "model.yaml")


def test_the_lessons_do_reverse_the_order_of_a_model_that_states_none(unordered):
    with pytest.raises(AssertionError, match="lactate"):
        assert_keeps_order(unordered)


def test_the_order_holds_before_any_lesson_and_after_a_fit(fitted):
    assert_keeps_order(ModelVersion.from_priors(fitted.model))
    assert_keeps_order(fitted)


def test_the_order_holds_after_each_revision_after_an_erasure_and_once_stored(fitted):
    version = fitted
    for seed in (1, 2):
        version = revise_contrarily(version, seed, 3000)
        assert_keeps_order(version)
    erased = unlearn(version, draw_contrary_lessons(version.model, 2, 3000))
    assert_keeps_order(erased)
    assert_keeps_order(load_version(erased.model, dump_version(erased)))


def test_the_order_holds_in_every_challenger(fitted):
    lessons = draw_contrary_lessons(fitted.model, 1, 3000)
    lessons.findings[:, 3] = lessons.findings[:, 1]  # which invites an arc between two ordered nodes
    lessons.findings[:, 4] = lessons.findings[:, 2] // 2  # and one between an ordered node and the ward
    challengers = fit_challengers(fitted, lessons, lessons)
    assert len(challengers) > 1
    for challenger in challengers.values():
        assert_keeps_order(challenger)


def test_relearning_may_add_arcs_into_ordered_nodes_and_none_out_of_them(fitted):
    assert allowed_arcs(fitted.model.intervals[0]) == {
        ("ward", child) for child in ("lactate", "pressure", "temperature", "coma")
    }


def test_the_order_holds_from_the_moment_that_it_is_added_to_a_model_in_service(fitted, unordered):
    assert_keeps_order(inherit_version(fitted.model, unordered))


def test_an_order_that_the_data_agrees_with_is_learned_beyond_its_least_effect(fitted):
    lessons = draw_contrary_lessons(fitted.model, 3, 6000)
    is_high = lessons.findings[:, 0] == 2
    labels = np.random.default_rng(0).random(len(lessons)) < np.where(is_high, 0.5, 0.1)
    version = fit_version(fitted.model, replace(lessons, labels=labels.astype(np.int8)))
    features = FeatureBatch.from_findings(np.array([[0, 2, 1, 0, 0], [2, 2, 1, 0, 0]], np.int8))
    assert version.predict_risks(features)[:, 0] == pytest.approx([0.1, 0.5], abs=0.08)
