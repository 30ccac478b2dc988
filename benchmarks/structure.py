"""The hill climbing that drift relearning uses, beside pgmpy's and pyAgrum's, on simulated cases of alarm."""

from collections.abc import Iterable
from functools import partial
from statistics import mean

import numpy as np
import pandas as pd
import pyagrum
from pgmpy.causal_discovery import HillClimbSearch
from pgmpy.structure_score import BIC

from benchmarks.bench import Bench, figure, table, verdict
from benchmarks.peers import frame, shared_network, timed, to_pyagrum
from wardcast.arrays import States
from wardcast.bayes import Structure
from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, arcs_allowed_by_tiers, list_arcs, with_arcs
from wardcast.bayes.sampling import sample
from wardcast.bayes.search import learn

ROWS, SAMPLES = 20_000, 3


def by_wardcast(nodes: Structure, cases: States) -> set[ArcPair]:
    anything = SearchLimits(arcs_allowed_by_tiers(nodes.names, []), most_parents=len(nodes.names))
    return list_arcs(learn("bic", nodes, cases, np.ones(len(cases)), anything))


def by_pgmpy(data: pd.DataFrame) -> set[ArcPair]:
    return set(HillClimbSearch("bic-d", return_type="dag", show_progress=False).fit(data).causal_graph_.edges)


def by_pyagrum(learner: pyagrum.BNLearner) -> set[ArcPair]:
    learner.setNumberOfThreads(1)
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useNoPrior()
    return {(learner.nameFromId(a), learner.nameFromId(b)) for a, b in learner.learnDAG().arcs()}


def bic(nodes: Structure, data: pd.DataFrame, arcs: Iterable[ArcPair]) -> float:
    scorer = BIC(data)
    return float(sum(scorer.local_score(node.name, node.parents) for node in with_arcs(nodes, set(arcs)).nodes))


def measure(bench: Bench) -> str:
    truth = shared_network(bench, "alarm")
    nodes, seconds, scores = with_arcs(truth.structure, ()), [], []
    by_wardcast(nodes, sample(truth, 10))  # loads its machine code
    for seed in range(SAMPLES):
        data = frame(nodes, cases := sample(truth, ROWS, seed))
        learner = pyagrum.BNLearner(data, to_pyagrum(truth))
        searches = partial(by_wardcast, nodes, cases), partial(by_pgmpy, data), partial(by_pyagrum, learner)
        results, true_score = [timed(search) for search in searches], bic(nodes, data, list_arcs(truth.structure))
        seconds.append([taken for taken, _ in results])
        scores.append([bic(nodes, data, arcs) - true_score for _, arcs in results])
    times = [mean(own) for own in zip(*seconds, strict=True)]
    rows = [
        [name, figure(taken), figure(taken / times[0]), ", ".join(f"{score:+,.0f}" for score in own)]
        for name, taken, *own in zip(("Wardcast", "pgmpy", "pyAgrum"), times, *scores, strict=True)
    ]
    headings = ["search", "seconds", "÷ Wardcast", "BIC less the true network's, in each sample"]
    as_good = all(ours >= pgmpys - 1e-6 for ours, pgmpys, _ in scores)
    verdicts = verdict("5 times as fast as pgmpy", times[1] >= 5 * times[0]), verdict("As good a score", as_good)
    return f"{table(headings, rows)}\n\n{'. '.join(verdicts)}."
