"""A query through the public Python API, beside pyAgrum's lazy propagation and pgmpy's variable elimination."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from statistics import geometric_mean

import numpy as np
import pyagrum
from pgmpy.inference import VariableElimination

from benchmarks.bench import Bench, figure, table, verdict
from benchmarks.peers import agree, lazy_engine, shared_network, timed, to_pyagrum
from wardcast.bayes import Network
from wardcast.bayes.sampling import sample

NETWORKS = ("asia", "insurance", "alarm", "hepar2", "pathfinder", "andes")
FINDINGS, ROUNDS, EACH_ROUND, FOR_PGMPY = 4, 7, 40, 8

Query = tuple[str, dict[str, str]]
Answer = Callable[[str, dict[str, str]], Sequence[float]]


class Agrum:
    """One engine, told only what has changed since the last query."""

    def __init__(self, network: pyagrum.BayesNet) -> None:
        self._engine, self._shape = lazy_engine(network), ("", set[str]())

    def __call__(self, target: str, evidence: dict[str, str]) -> list[float]:
        if self._shape == (target, evidence.keys()):
            for name, state in evidence.items():
                self._engine.chgEvidence(name, state)
        else:
            self._engine.setEvidence(evidence)
            self._engine.setTargets({target})
            self._shape = target, set(evidence)
        return list(self._engine.posterior(target).tolist())


def shapes(network: Network, random: Random) -> list[tuple[int, ...]]:
    """Return a target and the observed nodes for every query of every round. No two are alike."""
    found: dict[tuple[int, ...], None] = {}
    while len(found) < ROUNDS * EACH_ROUND:
        target, *seen = random.sample(range(len(network.structure.nodes)), 1 + FINDINGS)
        found[(target, *sorted(seen))] = None
    return list(found)


def queries(network: Network, chosen: Sequence[tuple[int, ...]], seed: int) -> list[Query]:
    """Each query takes its states from a case of its own, drawn from the network."""
    nodes = network.structure.nodes
    return [
        (nodes[target].name, {nodes[i].name: nodes[i].states[case[i]] for i in seen})
        for (target, *seen), case in zip(chosen, sample(network, len(chosen), seed), strict=True)
    ]


def compare(network: Network) -> tuple[list[float], list[float]]:
    """Return the mean seconds that Wardcast, pyAgrum and pgmpy take: on new shapes, then on repeated ones."""
    elimination = VariableElimination(network.to_pgmpy())
    sides: list[Answer] = [
        lambda target, evidence: list(network.query([target], evidence)[target].values()),
        Agrum(to_pyagrum(network)),
        lambda target, evidence: elimination.query([target], evidence, show_progress=False).values,
    ]
    for side in sides:
        side(network.structure.names[0], {})

    def answers(side: Answer, asked: Sequence[Query]) -> list[Sequence[float]]:
        return [side(*query) for query in asked]

    def seconds(asked: Sequence[Query], for_pgmpy: int, warm_up: Sequence[Query] = ()) -> list[float]:
        results = []
        for side, own in zip(sides, (asked, asked, asked[:for_pgmpy]), strict=True):
            answers(side, warm_up)
            taken, found = timed(partial(answers, side, own))
            results.append((taken / len(own), np.concatenate(found)))
        for _, found in results[1:]:
            agree(found, results[0][1][: len(found)])
        return [taken for taken, _ in results]

    chosen = shapes(network, Random(0))
    new = queries(network, chosen, seed=0)
    fresh = [seconds(new[start::ROUNDS], FOR_PGMPY) for start in range(ROUNDS)]
    repeats = [queries(network, [shape] * (1 + EACH_ROUND), seed) for seed, shape in enumerate(chosen[:EACH_ROUND])]
    again = [seconds(asked[1:], 1, warm_up=asked[:1]) for asked in repeats]
    return np.mean(fresh, axis=0).tolist(), np.mean(again, axis=0).tolist()


def measure(bench: Bench) -> str:
    results, tables = {name: compare(shared_network(bench, name)) for name in NETWORKS}, []
    for kind, heading in enumerate(("a new shape each time", "one shape, new states")):
        times = {name: both[kind] for name, both in results.items()}
        rows = [
            [name, *(figure(1e6 * one) for one in own), *(figure(one / own[0]) for one in own[1:])]
            for name, own in times.items()
        ]
        ratios = [[own[peer] / own[0] for own in times.values()] for peer in (1, 2)]
        means = list(map(geometric_mean, ratios))
        rows.append(["geometric mean", "", "", "", *map(figure, means)])
        headings = [f"µs a query: {heading}", "Wardcast", "pyAgrum", "pgmpy", "pyAgrum ÷ Wardcast", "pgmpy ÷ Wardcast"]
        verdicts = verdict("10 times as fast as pyAgrum", means[0] >= 10), verdict("Never slower", min(ratios[0]) >= 1)
        tables += [table(headings, rows), f"{'. '.join(verdicts)}."]
    return "\n\n".join(tables)
