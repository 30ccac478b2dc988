"""Exact inference in a `Network`, against enumeration and pgmpy, and the inputs that it refuses."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wardcast import bayes
from wardcast.bayes import Counts, ImpossibleEvidenceError, Network, Node, Structure
from wardcast.bayes.inference import circuit
from wardcast.errors import WardcastError


@st.composite
def networks(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    nodes = []
    for i in range(draw(st.integers(1, 7))):
        parents = [str(p) for p in random.permutation([node.name for node in nodes])[: random.integers(4)]]
        nodes.append(Node(f"n{i}", tuple("abc"[: random.integers(1, 4)]), tuple(parents)))
    structure = Structure(nodes[i] for i in random.permutation(len(nodes)))
    weights = random.random(structure.size) * (random.random(structure.size) > 0.25)
    for name in structure.names:
        table = structure.table(weights, name)
        table[..., 0] += table.sum(-1) == 0
    case = [random.integers(size) if random.random() < 0.4 else -1 for size in structure.sizes]
    return Network(structure, weights), np.array(case, np.int8)


def enumerated(network, case):
    structure = network.structure
    joint = np.zeros(structure.sizes)
    for world in product(*map(range, structure.sizes)):
        if all(seen in (-1, state) for seen, state in zip(case, world, strict=True)):
            cells = zip(structure.names, structure.families, strict=True)
            joint[world] = np.prod([network.table(name)[tuple(world[i] for i in family)] for name, family in cells])
    return joint


@given(networks())
def test_posteriors_joints_and_expected_counts_match_enumeration(drawn):
    network, case = drawn
    structure = network.structure
    joint = enumerated(*drawn)
    evidence = {node.name: node.states[state] for node, state in zip(structure.nodes, case, strict=True) if state >= 0}
    if not joint.any():
        for target in structure.names:
            with pytest.raises(ImpossibleEvidenceError):
                network.query([target], evidence)
        return
    joint = joint / joint.sum()
    axes = range(len(case))
    together = network.query(structure.names, evidence)
    counts = network.expected_counts([case], 2.0)
    for i, (name, family) in enumerate(zip(structure.names, structure.families, strict=True)):
        for answer in (together, network.query([name], evidence)):
            assert list(answer[name].values()) == pytest.approx(np.einsum(joint, axes, [i]), abs=1e-12)
        wanted = np.einsum(joint, axes, family)
        assert structure.table(counts, name) == pytest.approx(2 * wanted, abs=1e-12)
        assert network.joint([structure.names[j] for j in family], case) == pytest.approx(wanted, abs=1e-12)


@given(networks())
def test_a_network_survives_a_round_trip_through_pgmpy(drawn):
    model = drawn[0].to_pgmpy()
    assert model.check_model()
    back = Network.from_pgmpy(model)
    assert back.structure == drawn[0].structure
    assert back.tables == pytest.approx(drawn[0].tables)


def test_a_pgmpy_table_that_lists_a_parents_states_in_another_order_is_read_by_name():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork([("a", "b")])
    model.add_cpds(
        TabularCPD("a", 2, [[0.5], [0.5]], state_names={"a": ["x", "y"]}),
        TabularCPD("b", 2, [[0.9, 0.2], [0.1, 0.8]], ["a"], [2], state_names={"a": ["y", "x"], "b": [0, 1]}),
    )
    assert Network.from_pgmpy(model).query("b", {"a": "x"})["b"] == pytest.approx({"0": 0.2, "1": 0.8})


def grid(side, states):
    """Each node's parents are its neighbours above and to the left, so that the cliques are wide."""
    nodes = [
        Node(f"{i},{j}", states, (f"{i - 1},{j}",) * (i > 0) + (f"{i},{j - 1}",) * (j > 0))
        for i, j in product(range(side), repeat=2)
    ]
    structure = Structure(nodes)
    return Network(structure, np.random.default_rng(0).random(structure.size) ** 3)


def test_a_network_with_wide_cliques_matches_pgmpy():
    from pgmpy.inference import VariableElimination

    network = grid(6, ("a", "b", "c"))
    evidence = {"5,5": "a", "0,5": "b", "4,1": "c"}
    oracle = VariableElimination(network.to_pgmpy())
    together = network.query(["0,0", "3,3", "5,4"], evidence)
    for target, posterior in together.items():
        wanted = pytest.approx(oracle.query([target], evidence, show_progress=False).values, abs=1e-9)
        assert list(posterior.values()) == wanted
        assert list(network.query(target, evidence)[target].values()) == wanted


@given(networks())
def test_the_interpreter_compiles_the_same_circuit_as_the_machine_code(drawn):
    structure = drawn[0].structure
    seen = np.flatnonzero(drawn[1] >= 0).tolist()
    problem = structure, seen, seen, [0], ((0,),), ((0,),)
    quick = circuit.compile_circuit(*problem, ancestors=True, jit=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(circuit, "compiled_if_ready", lambda function: function.py_func)
        slow = circuit.compile_circuit(*problem, ancestors=True)
    assert np.array_equal(quick.factors[:, : circuit.LEFT], slow.factors[:, : circuit.LEFT])
    assert np.array_equal(
        quick.axes[:, circuit.LENGTH : circuit.LEFT_STRIDE], slow.axes[:, circuit.LENGTH : circuit.LEFT_STRIDE]
    )


def test_threads_that_share_a_network_get_their_own_answers():
    network = grid(6, ("a", "b"))
    asked = [(name, {"5,5": state}) for name in network.structure.names for state in "ab"] * 5
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda query: network.query(*query), asked))
    assert together == [network.query(*query) for query in asked]


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1, 1, 1, 0, 0], "wet's table is all zeros"), ([0, 0, 1, 1, 1, 1], "rain's table is all zeros")]
    + [([1, 1, 1, 1, 2, bad], "6 finite numbers") for bad in (-1, np.nan, np.inf)]
    + [([1, 1], "6 finite numbers")],
)
def test_tables_that_are_no_probabilities_are_refused(weights, message):
    with pytest.raises(WardcastError, match=message):
        Network(Structure([Node("rain", ("no", "yes")), Node("wet", ("no", "yes"), ("rain",))]), weights)


def test_long_unlikely_evidence_does_not_underflow():
    children = [Node(f"c{i}", ("rare", "usual"), ("root",)) for i in range(150)]
    tables = {"root": [1, 1]} | {child.name: [[1e-4, 1 - 1e-4], [1.01e-4, 1 - 1.01e-4]] for child in children}
    network = Network.from_tables(Structure([Node("root", ("a", "b")), *children]), tables)
    posterior = network.query(["root"], {child.name: "rare" for child in children})["root"]
    assert posterior["b"] / posterior["a"] == pytest.approx(1.01**150)


def test_a_query_too_large_for_memory_is_refused():
    roots = [Node(f"r{i}", tuple("abcd")) for i in range(16)]
    pairs = [Node(a.name + b.name, ("0", "1"), (a.name, b.name)) for a in roots for b in roots if a.name < b.name]
    structure = Structure(roots + pairs)
    with pytest.raises(WardcastError, match="table cells"):
        Network(structure, np.ones(structure.size)).query(["r0"], {pair.name: "0" for pair in pairs})


def test_mistakes_are_named_with_a_suggestion():
    structure = Structure([Node("rain", ("no", "yes"))])
    network = Network(structure, [1, 1])
    with pytest.raises(WardcastError, match='Did you mean "rain"'):
        network.query(["rian"])
    with pytest.raises(WardcastError, match='Did you mean "yes"'):
        network.query(["rain"], {"rain": "Yes"})
    for state in (2, -2, 256):
        with pytest.raises(WardcastError, match="out of range"):
            network.expected_counts([[state]])
        with pytest.raises(WardcastError, match="out of range"):
            network.run([0], np.array([[state]]))
    with pytest.raises(WardcastError, match="Likelihoods need"):
        network.joint(["rain"], np.array([-1]), np.ones(1))
    with pytest.raises(WardcastError, match="cycle"):
        Structure([Node("a", ("x",), ("b",)), Node("b", ("x",), ("a",))])


def test_counts_add_take_back_and_fade():
    structure = Structure([Node("a", ("0", "1")), Node("b", ("0", "1"), ("a",))])
    counts = Counts.zeros(structure).add([[0, 1], [1, 1], [1, -1], [-1, 0]], [1, 2, 4, 8])
    assert (counts.table("a").tolist(), counts.table("b").tolist()) == ([1, 6], [[0, 1], [0, 2]])
    assert counts.fade(0.5).add([[1, 1]], -1).table("b").tolist() == [[0, 0.5], [0, 0]]
    for weight in (-1, -1.0, np.nan, [-1]):
        with pytest.raises(WardcastError, match="below zero"):
            counts.add([[0, 0]], weight)


def test_the_public_names():
    assert bayes.__all__ == ["Counts", "DynamicNetwork", "ImpossibleEvidenceError", "Network", "Node", "Structure"]
