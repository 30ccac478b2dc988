"""One step of filtering a dynamic network, and learning one case, beside pyAgrum and pgmpy. The cases are simulated.

Each side has a `prepare_` method. Given a number of cases, it does any setting up, and returns the work to be timed.
"""

from collections.abc import Callable, Mapping
from statistics import median

import numpy as np
import pandas as pd
import pyagrum
from pgmpy.inference import VariableElimination

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.peers import (
    check_agreement,
    create_pyagrum_engine,
    load_network,
    time_cpu,
    to_data_frame,
    to_pyagrum,
)
from benchmarks.harness.workspace import Workspace
from wardcast import shipped
from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Counts, DynamicNetwork, Network, Structure
from wardcast.bayes.sampling import sample

CASES = 1000
ROUNDS = 7

_Work = Callable[[], Floats | None]
"""Returns the result, or None if it cannot be compared with Wardcast's."""
_Prepare = Callable[[int], _Work]


def _name_states(structure: Structure, case: States) -> dict[str, str]:
    """Return the state of each observed node of a case, by name."""
    return {
        node.name: node.states[state] for node, state in zip(structure.nodes, case, strict=True) if state != UNOBSERVED
    }


class FilteringSides:
    """Each side takes the last beliefs about the hidden nodes and one time step's findings, and gives the next beliefs.

    The network has two copies of each hidden node: its `previous` state and its `current` one.
    """

    def __init__(self, dynamic: DynamicNetwork) -> None:
        self._dynamic = dynamic
        self._cases = sample(dynamic.network, CASES)
        is_hidden = np.isin(dynamic.structure.names, [*dynamic.previous, *dynamic.previous.values()])
        is_missing = np.random.default_rng(0).random(self._cases.shape) < 0.5
        self._cases[is_hidden | is_missing] = UNOBSERVED
        self._findings = [_name_states(dynamic.structure, case) for case in self._cases]

    def _to_marginals(self, joint_belief: Floats) -> Floats:
        """Return each hidden node's distribution, end to end, which is what the peers give."""
        marginals = self._dynamic.belief_marginals(joint_belief)
        return np.concatenate([list(marginals[current].values()) for current in self._dynamic.previous.values()])

    def prepare_wardcast(self, case_count: int) -> _Work:
        """Return the work of calling Wardcast once for each step."""
        dynamic = self._dynamic
        one_row_batches = list(self._cases[:case_count, None])

        def work() -> Floats:
            belief = dynamic.initial
            for batch in one_row_batches:
                belief = dynamic.beliefs(batch, belief)[0]
            return self._to_marginals(belief)

        return work

    def prepare_wardcast_batch(self, case_count: int) -> _Work:
        """Return the work of calling Wardcast once for all the steps."""
        return lambda: self._to_marginals(self._dynamic.beliefs(self._cases[:case_count])[-1])

    def prepare_pyagrum(self, case_count: int) -> _Work:
        """Return pyAgrum's work. The last beliefs enter as soft evidence on flat priors, so one engine serves."""
        current_by_previous = self._dynamic.previous
        network = to_pyagrum(self._dynamic.network)
        for previous in current_by_previous:
            network.cpt(previous).fillWith(1).normalize()
        engine = create_pyagrum_engine(network)
        engine.setTargets(set(current_by_previous.values()))

        def work() -> Floats:
            beliefs = {previous: self._dynamic.network.table(previous).tolist() for previous in current_by_previous}
            for findings in self._findings[:case_count]:
                engine.setEvidence(findings | beliefs)
                for previous, current in current_by_previous.items():
                    beliefs[previous] = engine.posterior(current).tolist()
            return np.concatenate(list(beliefs.values()))

        return work

    def prepare_pgmpy(self, case_count: int) -> _Work:
        """Return pgmpy's work. The last beliefs are written over the previous nodes' priors."""
        current_by_previous = self._dynamic.previous
        current_nodes = list(current_by_previous.values())
        engine = VariableElimination(self._dynamic.network.to_pgmpy())

        def work() -> Floats:
            for findings in self._findings[:case_count]:
                posteriors = engine.query(current_nodes, findings, joint=False, show_progress=False)
                for previous, current in current_by_previous.items():
                    engine.model.get_cpds(previous).values[:] = posteriors[current].values
            return np.concatenate([posteriors[current].values for current in current_nodes])

        return work


class LearningSides:
    """Each side starts from flat probability tables, and has new tables after every case.

    pgmpy and pyAgrum's learner keep no counts. They weigh the old tables by one sample size, which only approximates
    counting, so their tables are not compared.
    """

    def __init__(self, network: Network) -> None:
        self._structure = network.structure
        self._cases = sample(network, CASES)
        self._flat_network = Network(network.structure, np.ones(network.structure.size))

    def _to_one_row_frames(self, case_count: int) -> list[pd.DataFrame]:
        return [to_data_frame(self._structure, batch) for batch in self._cases[:case_count, None]]

    def prepare_wardcast(self, case_count: int) -> _Work:
        """Return the work of calling Wardcast once for each case."""
        one_row_batches = list(self._cases[:case_count, None])

        def work() -> Floats:
            counts = Counts.zeros(self._structure)
            for batch in one_row_batches:
                counts = counts.add(batch)
                network = counts.network(prior=1.0)
            return network.tables

        return work

    def prepare_wardcast_batch(self, case_count: int) -> _Work:
        """Return the work of calling Wardcast once for all the cases."""
        return lambda: Counts.zeros(self._structure).add(self._cases[:case_count]).network(prior=1.0).tables

    def prepare_pyagrum_tensors(self, case_count: int) -> _Work:
        """Return the work of keeping counts in pyAgrum's tensors by hand, which is faster than its learner."""
        names = self._structure.names
        cases = self._cases[:case_count].tolist()
        network = to_pyagrum(self._flat_network)
        tables_and_counts = [(network.cpt(name), pyagrum.Tensor(network.cpt(name)).fillWith(1)) for name in names]
        cell = pyagrum.Instantiation()  # a state for every node, which picks one cell of each table
        for name in names:
            cell.add(network.variable(name))

        def work() -> Floats:
            for case in cases:
                for node, state in enumerate(case):
                    cell.chgVal(node, state)
                for table, counts in tables_and_counts:
                    counts.set(cell, counts.get(cell) + 1)
                    table.fillWith(counts).normalizeAsCPT()
            return np.concatenate([network.cpt(name).toarray().ravel() for name in names])

        return work

    def prepare_pyagrum_learner(self, case_count: int) -> _Work:
        """Return the work of running pyAgrum's learner on each case, with the last network as its prior."""
        frames = self._to_one_row_frames(case_count)
        first_network = to_pyagrum(self._flat_network)

        def work() -> None:
            network = first_network
            for prior_weight, frame in enumerate(frames, start=1):
                learner = pyagrum.BNLearner(frame, network)
                learner.setNumberOfThreads(1)
                learner.useDirichletPrior(network, prior_weight)
                network = learner.learnParameters(network.dag())

        return work

    def prepare_pgmpy(self, case_count: int) -> _Work:
        """Return the work of calling pgmpy's `fit_update` for each case."""
        frames = self._to_one_row_frames(case_count)
        model = self._flat_network.to_pgmpy()

        def work() -> None:
            for prior_weight, frame in enumerate(frames, start=1):
                model.fit_update(frame, n_prev_samples=prior_weight)

        return work


def compare(title: str, sides: FilteringSides | LearningSides, peers: Mapping[str, tuple[_Prepare, int]]) -> str:
    """Return a table of each side's median time for a case. Each peer comes with its number of cases in a round."""
    baseline = "Wardcast, a call for each"
    contestants = {
        baseline: (sides.prepare_wardcast, CASES),
        f"Wardcast, {CASES:,} in a call": (sides.prepare_wardcast_batch, CASES),
        **peers,
    }
    seconds_by_round: dict[str, list[float]] = {name: [] for name in contestants}
    sides.prepare_wardcast(1)()  # loads its machine code
    for _ in range(ROUNDS):
        for name, (prepare, case_count) in contestants.items():
            seconds, result = time_cpu(prepare(case_count))
            seconds_by_round[name].append(seconds / case_count)
            if result is not None:
                check_agreement(result, np.asarray(sides.prepare_wardcast_batch(case_count)()))

    medians = {name: median(round_seconds) for name, round_seconds in seconds_by_round.items()}
    rows = [
        [name, format_figure(1e6 * seconds), format_figure(seconds / medians[baseline]) if name in peers else ""]
        for name, seconds in medians.items()
    ]
    return format_table([title, "µs", "÷ Wardcast"], rows)


def measure(workspace: Workspace) -> str:
    """Return a table for filtering `icu-sepsis`'s hidden nodes, and one for learning the network alarm."""
    trajectory = shipped.load_model_source("icu-sepsis").first_version().trajectory
    assert trajectory
    filtering = FilteringSides(trajectory)
    filtering_peers = {
        "pyAgrum's lazy propagation": (filtering.prepare_pyagrum, 200),
        "pgmpy's variable elimination": (filtering.prepare_pgmpy, 50),
    }
    learning = LearningSides(load_network(workspace, "alarm"))
    learning_peers = {
        "pyAgrum's tensors, counted by hand": (learning.prepare_pyagrum_tensors, 200),
        "pyAgrum's learner": (learning.prepare_pyagrum_learner, 5),
        "pgmpy's `fit_update`": (learning.prepare_pgmpy, 3),
    }
    tables = [
        compare("a filter step", filtering, filtering_peers),
        compare("learning one case", learning, learning_peers),
    ]
    return "\n\n".join(tables)
