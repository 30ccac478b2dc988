"""Relearning keeps to the rules that a model file gives for its arcs."""

import numpy as np
import pytest

from tests.support.pipeline import edited
from wardcast.bayes import Node, Structure
from wardcast.bayes.learning.arcs import SearchLimits, list_arcs
from wardcast.bayes.search import learn
from wardcast.errors import WardcastError
from wardcast.model.constraints import allowed_arcs, required_arcs
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.version import ModelVersion


def triage(rules):
    return edited("triage", ("learning:", f"relearning: {rules}\nlearning:")).first_version()


def test_the_search_keeps_to_tiers_required_and_forbidden_arcs_and_the_limit_on_parents():
    draw = np.random.default_rng(0)
    age = draw.integers(0, 2, 5000)
    pulse = np.where(draw.random(5000) < 0.9, age, 1 - age)
    lactate = np.where(draw.random(5000) < 0.9, age + 2 * draw.integers(0, 2, 5000) * pulse, 0)
    cases = np.column_stack([draw.integers(0, 2, 5000), age, pulse, lactate]).astype(np.int8)

    def found(rules):
        model = triage(rules).model
        [interval, _] = model.intervals
        limits = SearchLimits(allowed_arcs(interval), required_arcs(interval), model.spec.relearning.most_parents, 1000)
        return list_arcs(learn("bic", interval.structure, cases, np.ones(5000), limits))

    tiers = "tiers: [age, pulse, lactate]"
    assert found(f"{{{tiers}}}") == {("age", "pulse"), ("age", "lactate"), ("pulse", "lactate")}
    assert found("{tiers: [lactate, pulse, age]}") == {("pulse", "age"), ("lactate", "age"), ("lactate", "pulse")}
    assert found("{tiers: [age], within_tiers: false}") == {("age", "pulse"), ("age", "lactate")}
    assert len(found(f"{{{tiers}, most_parents: 1}}")) == 2
    kept = found(f"{{{tiers}, required: [{{from: age, to: sepsis}}], forbidden: [{{from: age, to: pulse}}]}}")
    assert ("age", "sepsis") in kept and ("age", "pulse") not in kept


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("{tiers: [age, [pulse, age]]}", "two tiers"),
        ("{tiers: [puls]}", 'Did you mean "pulse"'),
        ("{required: [{from: age, to: pulse}]}", "under arcs too"),
        ("{forbidden: [{from: age, to: sepsis}]}", "Remove one"),
        ("{looks: [500, 200]}", "fewest episodes to most"),
    ],
)
def test_a_mistake_in_the_rules_is_named(rules, message):
    with pytest.raises(WardcastError, match=message):
        triage(rules)


def test_stated_priors_and_counts_follow_the_arcs_that_stay():
    model = triage("{}").model
    old = model.intervals[0].structure
    new = Structure(
        Node(n.name, n.states, {"sepsis": (), "pulse": ("sepsis", "age")}.get(n.name, n.parents)) for n in old.nodes
    )
    version = ModelVersion.from_priors(model.with_structures({0: new}))
    network = version.learned["sepsis:4h"].posterior
    assert network.table("sepsis") == pytest.approx([0.875, 0.125])
    assert network.table("pulse")[1] == pytest.approx(np.array([[0.3, 0.7]] * 2))
    assert version.model.fingerprint == model.fingerprint

    version = ModelVersion.from_priors(version.model)
    version.learned["sepsis:4h"].local_counts.table("pulse")[1, :, 1] = [3, 4]
    assert inherit_version(model, version).learned["sepsis:4h"].total_counts.table("pulse")[1, 1] == 7
