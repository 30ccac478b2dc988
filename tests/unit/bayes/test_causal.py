"""Interventions, back-door adjustment and counterfactuals, against enumeration and published bounds."""

from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given

from tests.support.oracles.networks import assignments, posterior, random_network, seeds
from wardcast.bayes import Network, Node, Structure
from wardcast.bayes.causal import intervention
from wardcast.bayes.counterfactuals import counterfactual
from wardcast.errors import WardcastError

YES_NO = ("no", "yes")


def confounded(treated=((9, 1), (2, 8))):
    """The sick are treated more often, and treatment halves the risk."""
    structure = Structure(
        [Node("sick", YES_NO), Node("drug", YES_NO, ("sick",)), Node("dies", YES_NO, ("sick", "drug"))]
    )
    tables = {"sick": [1, 1], "drug": treated, "dies": [[[90, 10], [95, 5]], [[20, 80], [60, 40]]]}
    return Network.from_tables(structure, tables)


def test_an_intervention_undoes_confounding():
    effect = intervention(confounded(), "dies", {"drug": "yes"})
    assert (effect.probability, effect.adjusted_for, effect.unsupported) == (
        pytest.approx(0.225),
        {"drug": ["sick"]},
        [],
    )
    assert effect.observed > intervention(confounded(), "dies", {"drug": "no"}).observed


def test_an_intervention_says_when_no_data_supports_it():
    assert "never occurs in 50%" in intervention(confounded(((1, 0), (2, 8))), "dies", {"drug": "yes"}).unsupported[0]
    counts = np.full(confounded().structure.size, 50.0)
    confounded().structure.table(counts, "dies")[0, 1] = 1
    assert "fewer than 5" in intervention(confounded(), "dies", {"drug": "yes"}, counts=counts).unsupported[0]
    assert not intervention(confounded(), "dies", {"drug": "yes"}, {"sick": "yes"}, counts).unsupported
    with pytest.raises(WardcastError, match="counterfactual"):
        intervention(confounded(), "dies", {"drug": "yes"}, {"drug": "no"})


@given(seeds)
def test_an_intervention_equals_the_back_door_adjustment(seed):
    network = random_network(seed)
    action, target = network.structure.names[-2:]
    effect = intervention(network, f"{target}=a", {action: "b"})
    for given_names in (effect.adjusted_for[action], list(network.structure.nodes[-2].parents)):
        strata = zip(assignments(network, given_names), posterior(network, given_names).ravel(), strict=True)
        adjusted = sum(share * posterior(network, [target], stratum | {action: "b"})[0] for stratum, share in strata)
        assert effect.probability == pytest.approx(adjusted, abs=1e-9)


def twin_worlds(network, do, shifts):
    """Yield (probability, factual, counterfactual) for each stretch of the nodes' uniform draws.

    A row turns its draw by its shift, which gives other mechanisms with the same tables.
    """
    structure = network.structure
    stretches = []
    for name, shift in zip(structure.names, shifts, strict=True):
        edges = np.unique([0, 1, *((network.table(name).cumsum(-1) - shift[..., None]) % 1).ravel()])
        stretches.append([(high - low, (low + high) / 2) for low, high in pairwise(edges) if high - low > 1e-12])
    for draws in product(*stretches):
        factual = []
        other = []
        for world, actions in ((factual, {}), (other, do)):
            for node, family, shift, (_, draw) in zip(structure.nodes, structure.families, shifts, draws, strict=True):
                row = tuple(world[parent] for parent in family[:-1])
                state = int((network.table(node.name)[row].cumsum() < (draw + shift[row]) % 1).sum())
                world.append(node.states.index(actions[node.name]) if node.name in actions else state)
        yield np.prod([length for length, _ in draws]), factual, other


@given(seeds)
def test_a_counterfactual_matches_its_mechanism_and_its_bounds_hold_for_others(seed):
    network = random_network(seed, most=4, states=2)
    random = np.random.default_rng(seed)
    structure = network.structure
    seen = {i: int(random.integers(2)) for i in range(len(structure.nodes)) if random.random() < 0.6}
    do = {str(name): "b" for name in random.choice(structure.names[:-1], random.integers(1, 3))}
    estimate = counterfactual(
        network, f"{structure.names[-1]}=a", do, {f"n{i}": "ab"[state] for i, state in seen.items()}
    )

    def answer(scale):
        shifts = [scale * np.array(random.random(shape[:-1])) for shape in structure.shapes]
        kept = [
            (p, other)
            for p, real, other in twin_worlds(network, do, shifts)
            if all(real[i] == s for i, s in seen.items())
        ]
        return sum(p for p, other in kept if other[-1] == 0) / sum(p for p, _ in kept)

    assert estimate.probability == pytest.approx(answer(0), abs=1e-8)
    assert estimate.bounds[0] - 1e-8 <= answer(1) <= estimate.bounds[1] + 1e-8
    assert estimate.identified == ("rank" not in estimate.assumption)


def test_the_bounds_on_necessity_are_tian_and_pearls():
    estimate = counterfactual(confounded(), "dies=no", {"drug": "yes"}, {"sick": "yes", "drug": "no", "dies": "yes"})
    assert estimate.bounds == pytest.approx(((0.8 - 0.4) / 0.8, 0.6 / 0.8))
    assert counterfactual(confounded(), "dies", {"drug": "yes"}, {"drug": "no"}).identified


def test_a_finding_that_opens_a_back_door_is_adjusted_around():
    parents = {"u": (), "v": (), "x": ("u",), "m": ("u", "v"), "y": ("v", "x")}
    structure = Structure(Node(name, YES_NO, parent_names) for name, parent_names in parents.items())
    network = Network(structure, np.arange(1, structure.size + 1))
    assert [intervention(network, "y", {"x": "yes"}, seen).adjusted_for["x"] for seen in ({}, {"m": "yes"})] == [
        [],
        ["u"],
    ]
