"""The building blocks of `wardcast.bayes`, on examples small enough to work by hand."""

import numpy as np
import pytest

from wardcast.bayes import Network, Node, Structure
from wardcast.bayes.evidence import resolve_target
from wardcast.bayes.formats import bif, net
from wardcast.bayes.graphs.algorithms import assign_layers, back_door_set, requisite_nodes
from wardcast.bayes.graphs.influence_paths import arc_strength
from wardcast.bayes.inference.elimination import NO_VARIABLE, elimination_order
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers, list_arcs
from wardcast.bayes.sensitivity import describe_cell
from wardcast.errors import WardcastError
from wardcast.phrases import join_phrases


def binary_structure(**parents):
    return Structure(Node(name, ("no", "yes"), tuple(names.split())) for name, names in parents.items())


CONFOUNDED = binary_structure(age="", drug="age", death="age drug", rash="drug")
AGE, DRUG, DEATH, RASH = range(4)


def test_a_bare_target_means_its_positive_state_and_is_refused_if_it_has_none():
    structure = Structure([Node("sepsis", ("Present", "Absent")), Node("stage", ("early", "late"))])
    assert resolve_target(structure, "sepsis") == (0, 0)
    assert resolve_target(structure, "stage = late") == (1, 1)
    with pytest.raises(WardcastError, match="such as stage=early"):
        resolve_target(structure, "stage")


def test_a_confounder_is_adjusted_for_and_a_side_effect_cannot_be():
    assert back_door_set(CONFOUNDED, DRUG, DEATH) == [AGE]
    assert back_door_set(CONFOUNDED, DRUG, RASH) == []
    assert back_door_set(CONFOUNDED, DRUG, DEATH, given=[RASH]) is None


def test_only_a_nodes_own_table_matters_once_its_parents_are_observed():
    assert requisite_nodes(CONFOUNDED, DEATH, observed={AGE, DRUG, RASH}) == {DEATH}


def test_causes_are_drawn_above_their_effects_and_a_wide_layer_is_wrapped():
    assert [sorted(layer) for layer in assign_layers(CONFOUNDED)] == [[AGE], [DRUG], [DEATH, RASH]]
    wide = binary_structure(ill="", **{f"sign{number}": "ill" for number in range(12)})
    assert [len(layer) for layer in assign_layers(wide)] == [1, 6, 6]


def test_a_chain_is_eliminated_from_its_end_and_an_observed_variable_is_left_out():
    chain = binary_structure(a="", b="a", c="b", d="c")
    scopes = np.arange(4), chain.members, np.array([0, 1, 3, 5, 7])
    order, widest = elimination_order(*scopes, chain.lengths, 0)
    assert (order.tolist(), widest) == ([3, 2, 1, 0], 2)
    order, _ = elimination_order(*scopes, np.array([2, 1, 2, 2]), NO_VARIABLE)
    assert sorted(order.tolist()) == [0, 2, 3]


def test_limits_reverse_an_arc_that_runs_to_an_earlier_tier_and_cap_the_parents():
    allowed = arcs_allowed_by_tiers(CONFOUNDED.names, [["age"], ["drug"]], within=False)
    proposed = [("death", "age"), ("drug", "death"), ("death", "rash")]
    assert list_arcs(SearchLimits(allowed, most_parents=1).admit(CONFOUNDED, proposed)) == {("age", "death")}


def test_an_arcs_strength_and_a_cells_name():
    network = Network(binary_structure(ill="", test="ill"), [9, 1, 8, 2, 1, 9])
    assert arc_strength(network, parent=0, child=1) == pytest.approx(0.7)
    assert [describe_cell(network, cell) for cell in (1, 4)] == ["P(ill=yes)", "P(test=no | ill=yes)"]


@pytest.mark.parametrize("file_format", [bif, net])
def test_a_text_format_reads_back_what_it_wrote(file_format):
    structure = binary_structure(ill="", test="ill")
    text = file_format.write(structure, np.array([0.9, 0.1, 0.8, 0.2, 0.3, 0.7]))
    read_structure, tables, *_ = file_format.read(text)
    assert read_structure == structure
    assert tables["test"].tolist() == [[0.8, 0.2], [0.3, 0.7]]


@pytest.mark.parametrize(("phrases", "joined"), [("", ""), ("a", "a"), ("ab", "a and b"), ("abc", "a, b and c")])
def test_phrases_are_joined_as_in_a_sentence(phrases, joined):
    assert join_phrases(list(phrases)) == joined
