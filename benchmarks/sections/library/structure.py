"""The search for arcs that relearning uses, beside three libraries' hill climbing, on simulated cases."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from statistics import mean

import numpy as np
import pandas as pd
import pyagrum
import pybnesian
from pgmpy.causal_discovery import HillClimbSearch
from pgmpy.structure_score import BIC

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.peers import load_network, time_cpu, to_data_frame, to_pyagrum
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import States
from wardcast.bayes import Structure
from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, arcs_allowed_by_tiers, list_arcs, with_arcs
from wardcast.bayes.sampling import sample
from wardcast.bayes.search import learn

CASES_BY_NETWORK = {"alarm": 20_000, "insurance": 100_000, "hepar2": 2000, "andes": 5000}
SAMPLES = 3
_PGMPY_NETWORK = "alarm"
"""pgmpy takes minutes on the larger ones."""


def search_with_wardcast(no_arcs: Structure, cases: States) -> set[ArcPair]:
    """Return the arcs that Wardcast finds, when any arc and any number of parents is allowed."""
    no_limits = SearchLimits(arcs_allowed_by_tiers(no_arcs.names, []), most_parents=len(no_arcs.names))
    return list_arcs(learn("bic", no_arcs, cases, np.ones(len(cases)), no_limits))


def search_with_pgmpy(frame: pd.DataFrame) -> set[ArcPair]:
    """Return the arcs that pgmpy finds."""
    search = HillClimbSearch("bic-d", return_type="dag", show_progress=False)
    return set(search.fit(frame).causal_graph_.edges)


def search_with_pyagrum(learner: pyagrum.BNLearner) -> set[ArcPair]:
    """Return the arcs that pyAgrum finds, with a learner that has already loaded the cases."""
    learner.setNumberOfThreads(1)
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useNoPrior()
    return {(learner.nameFromId(parent), learner.nameFromId(child)) for parent, child in learner.learnDAG().arcs()}


def search_with_pybnesian(frame: pd.DataFrame) -> set[ArcPair]:
    """Return the arcs that pybnesian finds."""
    return set(pybnesian.hc(frame, bn_type=pybnesian.DiscreteBNType(), score="bic", operators=["arcs"]).arcs())


def score_bic(no_arcs: Structure, frame: pd.DataFrame, arcs: Iterable[ArcPair]) -> float:
    """Return pgmpy's BIC for some arcs, by which every side is judged. Higher is better."""
    scorer = BIC(frame)
    return float(sum(scorer.local_score(node.name, node.parents) for node in with_arcs(no_arcs, set(arcs)).nodes))


def compare_searches(workspace: Workspace, name: str, case_count: int) -> list[list[str]]:
    """Return a row for each search on one network: its mean time, and how far it scores from the true arcs."""
    true_network = load_network(workspace, name)
    no_arcs = with_arcs(true_network.structure, ())
    search_with_wardcast(no_arcs, sample(true_network, 100))  # loads its machine code
    seconds_by_side = defaultdict(list)
    score_gaps_by_side = defaultdict(list)
    for seed in range(SAMPLES):
        cases = sample(true_network, case_count, seed)
        frame = to_data_frame(no_arcs, cases)
        true_score = score_bic(no_arcs, frame, list_arcs(true_network.structure))
        searches = {
            "Wardcast": partial(search_with_wardcast, no_arcs, cases),
            "pyAgrum": partial(search_with_pyagrum, pyagrum.BNLearner(frame, to_pyagrum(true_network))),
            "pybnesian": partial(search_with_pybnesian, frame),
        }
        if name == _PGMPY_NETWORK:
            searches["pgmpy"] = partial(search_with_pgmpy, frame)
        for side, search in searches.items():
            seconds, arcs = time_cpu(search)
            seconds_by_side[side].append(seconds)
            score_gaps_by_side[side].append(score_bic(no_arcs, frame, arcs) - true_score)

    rows = []
    for side, score_gaps in score_gaps_by_side.items():
        seconds = mean(seconds_by_side[side])
        ratio = seconds / mean(seconds_by_side["Wardcast"])
        gaps = ", ".join(f"{gap:+,.0f}" for gap in score_gaps)
        rows.append([f"{name}, {case_count:,} cases", side, format_figure(seconds), format_figure(ratio), gaps])
    return rows


def measure(workspace: Workspace) -> str:
    """Return the table for all the networks."""
    rows = [row for name, count in CASES_BY_NETWORK.items() for row in compare_searches(workspace, name, count)]
    return format_table(["", "search", "seconds", "÷ Wardcast", "BIC less the true network's, in each sample"], rows)
