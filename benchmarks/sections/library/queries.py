"""A query through the public Python API, beside pyAgrum's lazy propagation and pgmpy's variable elimination.

A query's *shape* is its target and its set of observed nodes. Wardcast compiles each shape once, so new shapes and
repeated ones are timed apart.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from random import Random
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pyagrum
from pgmpy.inference import VariableElimination

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.peers import check_agreement, create_pyagrum_engine, load_network, time_cpu, to_pyagrum
from benchmarks.harness.workspace import Workspace
from wardcast.bayes import Network
from wardcast.bayes.sampling import sample

NETWORKS = ("asia", "insurance", "alarm", "hepar2", "pathfinder", "andes")
OBSERVED_NODES = 4
ROUNDS = 7
QUERIES_A_ROUND = 40
PGMPY_QUERIES_A_ROUND = 8  # it is too slow to answer them all

_Shape = tuple[int, ...]
"""The target's number, and then those of the observed nodes."""
_Query = tuple[str, dict[str, str]]
"""The target, and the state of each observed node."""
_Engine = Callable[[str, dict[str, str]], Sequence[float]]
"""Returns the probability of each of the target's states."""


class SecondsAQuery(NamedTuple):
    """The mean CPU time that each side takes."""

    wardcast: float
    pyagrum: float
    pgmpy: float


class _PyAgrumEngine:
    """One engine for all queries, which is told only what has changed since the last."""

    def __init__(self, network: pyagrum.BayesNet) -> None:
        self._engine = create_pyagrum_engine(network)
        self._target = ""
        self._observed_nodes: set[str] = set()

    def __call__(self, target: str, evidence: dict[str, str]) -> list[float]:
        if target == self._target and evidence.keys() == self._observed_nodes:
            for name, state in evidence.items():
                self._engine.chgEvidence(name, state)
        else:
            self._engine.setEvidence(evidence)
            self._engine.setTargets({target})
            self._target = target
            self._observed_nodes = set(evidence)
        return list(self._engine.posterior(target).tolist())


def _draw_shapes(network: Network) -> list[_Shape]:
    """Return a shape for every query of every round. No two are alike."""
    random = Random(0)
    shapes: dict[_Shape, None] = {}  # a set that keeps its order
    while len(shapes) < ROUNDS * QUERIES_A_ROUND:
        target, *observed = random.sample(range(len(network.structure.nodes)), 1 + OBSERVED_NODES)
        shapes[(target, *sorted(observed))] = None
    return list(shapes)


def _draw_queries(network: Network, shapes: Sequence[_Shape], seed: int) -> list[_Query]:
    """Return a query of each shape. Each takes its states from a case of its own, drawn from the network."""
    nodes = network.structure.nodes
    queries = []
    for (target, *observed), case in zip(shapes, sample(network, len(shapes), seed), strict=True):
        evidence = {nodes[number].name: nodes[number].states[case[number]] for number in observed}
        queries.append((nodes[target].name, evidence))
    return queries


def _create_engines(network: Network) -> list[_Engine]:
    """Return Wardcast's engine, pyAgrum's and pgmpy's, each of which has answered once so that its code is loaded."""
    elimination = VariableElimination(network.to_pgmpy())
    engines: list[_Engine] = [
        lambda target, evidence: list(network.query([target], evidence)[target].values()),
        _PyAgrumEngine(to_pyagrum(network)),
        lambda target, evidence: elimination.query([target], evidence, show_progress=False).values,
    ]
    for engine in engines:
        engine(network.structure.names[0], {})
    return engines


def _answer_all(engine: _Engine, queries: Sequence[_Query]) -> list[Sequence[float]]:
    return [engine(target, evidence) for target, evidence in queries]


def _time_round(
    engines: Sequence[_Engine], queries: Sequence[_Query], pgmpy_count: int, warm_up: Sequence[_Query] = ()
) -> SecondsAQuery:
    """Time each engine on the queries, of which pgmpy gets the first `pgmpy_count`, and check that they agree."""
    mean_seconds = []
    probabilities = []
    for engine, engine_queries in zip(engines, (queries, queries, queries[:pgmpy_count]), strict=True):
        _answer_all(engine, warm_up)
        seconds, answers = time_cpu(partial(_answer_all, engine, engine_queries))
        mean_seconds.append(seconds / len(engine_queries))
        probabilities.append(np.concatenate(answers))
    wardcast_probabilities, *peers_probabilities = probabilities
    for peer_probabilities in peers_probabilities:
        check_agreement(peer_probabilities, wardcast_probabilities[: len(peer_probabilities)])
    return SecondsAQuery(*mean_seconds)


def time_network(network: Network) -> tuple[SecondsAQuery, SecondsAQuery]:
    """Return the times on shapes that are new, and then on shapes that are repeated."""
    engines = _create_engines(network)
    shapes = _draw_shapes(network)
    new_queries = _draw_queries(network, shapes, seed=0)
    new_rounds = [_time_round(engines, new_queries[start::ROUNDS], PGMPY_QUERIES_A_ROUND) for start in range(ROUNDS)]
    repeated_rounds = []
    for seed, shape in enumerate(shapes[:QUERIES_A_ROUND]):
        first, *repeats = _draw_queries(network, [shape] * (1 + QUERIES_A_ROUND), seed)
        repeated_rounds.append(_time_round(engines, repeats, pgmpy_count=1, warm_up=[first]))
    return SecondsAQuery(*np.mean(new_rounds, axis=0)), SecondsAQuery(*np.mean(repeated_rounds, axis=0))


def _format_times(title: str, seconds_by_network: Mapping[str, SecondsAQuery]) -> str:
    rows = []
    pyagrum_ratios = []
    pgmpy_ratios = []
    for name, seconds in seconds_by_network.items():
        pyagrum_ratios.append(seconds.pyagrum / seconds.wardcast)
        pgmpy_ratios.append(seconds.pgmpy / seconds.wardcast)
        microseconds = [1e6 * side_seconds for side_seconds in seconds]
        rows.append([name, *map(format_figure, [*microseconds, pyagrum_ratios[-1], pgmpy_ratios[-1]])])
    mean_ratios = [format_figure(geometric_mean(ratios)) for ratios in (pyagrum_ratios, pgmpy_ratios)]
    rows.append(["geometric mean", "", "", "", *mean_ratios])
    headings = [f"µs a query: {title}", "Wardcast", "pyAgrum", "pgmpy", "pyAgrum ÷ Wardcast", "pgmpy ÷ Wardcast"]
    return format_table(headings, rows)


def measure(workspace: Workspace) -> str:
    """Return a table for new shapes, and one for repeated shapes."""
    new_shapes = {}
    repeated_shapes = {}
    for name in NETWORKS:
        new_shapes[name], repeated_shapes[name] = time_network(load_network(workspace, name))
    tables = [
        _format_times("a new shape each time", new_shapes),
        _format_times("one shape, new states", repeated_shapes),
    ]
    return "\n\n".join(tables)
