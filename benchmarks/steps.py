"""A filter step and learning one case, beside pyAgrum and pgmpy. The cases are simulated."""

from collections.abc import Callable, Mapping
from statistics import median

import numpy as np
import pandas as pd
import pyagrum
from pgmpy.inference import VariableElimination

from benchmarks.bench import Bench, figure, table, verdict
from benchmarks.peers import agree, frame, lazy_engine, shared_network, timed, to_pyagrum
from wardcast import shipped
from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Counts, DynamicNetwork, Network, Structure
from wardcast.bayes.sampling import sample

CASES, ROUNDS = 1000, 7

Work = Callable[[], Floats | None]
Side = Callable[[int], Work]
"""Sets up for so many cases, and returns the work to time."""


def by_name(structure: Structure, cases: States) -> list[dict[str, str]]:
    return [{n.name: n.states[i] for n, i in zip(structure.nodes, case, strict=True) if i >= 0} for case in cases]


class Filtering:
    """Each side takes one slice's findings and the last beliefs, and gives the next."""

    def __init__(self, dynamic: DynamicNetwork) -> None:
        self.dynamic, structure, random = dynamic, dynamic.structure, np.random.default_rng(0)
        self.cases = sample(dynamic.network, CASES)
        is_hidden = np.isin(structure.names, [*dynamic.previous, *dynamic.previous.values()])
        self.cases[is_hidden | (random.random(self.cases.shape) < 0.5)] = UNOBSERVED
        self.findings = by_name(structure, self.cases)

    def _flat(self, belief: Floats) -> Floats:
        believed = self.dynamic.belief_marginals(belief)
        return np.array([share for now in self.dynamic.previous.values() for share in believed[now].values()])

    def wardcast(self, count: int) -> Work:
        rows = list(self.cases[:count, None])

        def work() -> Floats:
            belief = self.dynamic.initial
            for row in rows:
                belief = self.dynamic.beliefs(row, belief)[0]
            return self._flat(belief)

        return work

    def batched(self, count: int) -> Work:
        return lambda: self._flat(self.dynamic.beliefs(self.cases[:count])[-1])

    def pyagrum(self, count: int) -> Work:
        """The last beliefs enter as soft evidence on nodes with flat priors, so one engine serves every step."""
        network, previous = to_pyagrum(self.dynamic.network), self.dynamic.previous
        for was in previous:
            network.cpt(was).fillWith(1).normalize()
        engine = lazy_engine(network)
        engine.setTargets(set(previous.values()))

        def work() -> Floats:
            beliefs = {was: self.dynamic.network.table(was).tolist() for was in previous}
            for findings in self.findings[:count]:
                engine.setEvidence(findings | beliefs)
                beliefs = {was: engine.posterior(now).tolist() for was, now in previous.items()}
            return np.concatenate(list(beliefs.values()))

        return work

    def pgmpy(self, count: int) -> Work:
        model, previous = self.dynamic.network.to_pgmpy(), self.dynamic.previous
        engine = VariableElimination(model)

        def work() -> Floats:
            for findings in self.findings[:count]:
                found = engine.query(list(previous.values()), findings, joint=False, show_progress=False)
                for was, now in previous.items():
                    engine.model.get_cpds(was).values[:] = found[now].values
            return np.concatenate([found[now].values for now in previous.values()])

        return work


class Learning:
    """Each side starts from flat tables, and has new tables after every case.

    pgmpy and pyAgrum's learner keep no counts. They weigh the old tables by one sample size, which only approximates
    counting, so their tables are not compared.
    """

    def __init__(self, network: Network) -> None:
        self.structure, self.cases = network.structure, sample(network, CASES)
        self.flat = Network(self.structure, np.ones(self.structure.size))

    def _rows(self, count: int) -> list[pd.DataFrame]:
        return [frame(self.structure, case) for case in self.cases[:count, None]]

    def wardcast(self, count: int) -> Work:
        rows = list(self.cases[:count, None])

        def work() -> Floats:
            counts = Counts.zeros(self.structure)
            for row in rows:
                counts = counts.add(row)
                network = counts.network(prior=1.0)
            return network.tables

        return work

    def batched(self, count: int) -> Work:
        return lambda: Counts.zeros(self.structure).add(self.cases[:count]).network(prior=1.0).tables

    def pyagrum_tensors(self, count: int) -> Work:
        """Keep the counts in pyAgrum's tensors by hand, which is faster than its learner."""
        network, cases, place = to_pyagrum(self.flat), self.cases[:count].tolist(), pyagrum.Instantiation()
        pairs = [(own := network.cpt(name), pyagrum.Tensor(own).fillWith(1)) for name in self.structure.names]
        for name in self.structure.names:
            place.add(network.variable(name))

        def work() -> Floats:
            for case in cases:
                for node, state in enumerate(case):
                    place.chgVal(node, state)
                for own, counts in pairs:
                    counts.set(place, counts.get(place) + 1)
                    own.fillWith(counts).normalizeAsCPT()
            return np.concatenate([network.cpt(name).toarray().ravel() for name in self.structure.names])

        return work

    def pyagrum_learner(self, count: int) -> Work:
        rows, start = self._rows(count), to_pyagrum(self.flat)

        def work() -> None:
            network = start
            for seen, row in enumerate(rows, start=1):
                learner = pyagrum.BNLearner(row, network)
                learner.setNumberOfThreads(1)
                learner.useDirichletPrior(network, seen)
                network = learner.learnParameters(network.dag())

        return work

    def pgmpy(self, count: int) -> Work:
        rows, model = self._rows(count), self.flat.to_pgmpy()

        def work() -> None:
            for seen, row in enumerate(rows, start=1):
                model.fit_update(row, n_prev_samples=seen)

        return work


def compare(heading: str, single: Side, batched: Side, peers: Mapping[str, tuple[Side, int]]) -> str:
    """Each peer comes with the number of cases that it is given in a round."""
    sides = {"Wardcast, a call for each": (single, CASES), f"Wardcast, {CASES:,} in a call": (batched, CASES), **peers}
    rounds: dict[str, list[float]] = {name: [] for name in sides}
    single(1)()  # loads its machine code
    for _ in range(ROUNDS):
        for name, (side, count) in sides.items():
            seconds, result = timed(side(count))
            rounds[name].append(seconds / count)
            if result is not None:
                agree(result, batched(count)())
    times = {name: median(own) for name, own in rounds.items()}
    ours, fastest = next(iter(times.values())), min(times[name] for name in peers)
    rows = [[name, figure(1e6 * own), figure(own / ours) if name in peers else ""] for name, own in times.items()]
    holds = verdict("50 times as fast as the fastest peer", fastest >= 50 * ours)
    return f"{table([heading, 'µs', '÷ Wardcast'], rows)}\n\n{holds}."


def measure(bench: Bench) -> str:
    trajectory = shipped.load_model_source("icu-sepsis").first_version().trajectory
    assert trajectory
    step, case = Filtering(trajectory), Learning(shared_network(bench, "alarm"))
    filters = {"pyAgrum's lazy propagation": (step.pyagrum, 200), "pgmpy's variable elimination": (step.pgmpy, 50)}
    learners = {
        "pyAgrum's tensors, counted by hand": (case.pyagrum_tensors, 200),
        "pyAgrum's learner": (case.pyagrum_learner, 5),
        "pgmpy's `fit_update`": (case.pgmpy, 3),
    }
    return "\n\n".join(
        [
            compare("a filter step", step.wardcast, step.batched, filters),
            compare("learning one case", case.wardcast, case.batched, learners),
        ]
    )
