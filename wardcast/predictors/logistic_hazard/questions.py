"""Works out for a `LogisticHazard` its paths of influence, its gradient in the network's tables, and gaps in its data.

A *case* has a state for each of the network's nodes, and a *completion* fills in the unobserved ones. The outcome's
*covariates* are its parents, but for any that counts time.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network
from wardcast.bayes.causal import MIN_SUPPORTING_CASES, Actions
from wardcast.bayes.graphs.influence_paths import InfluencePath, InfluencePathFinder
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.bayes.sensitivity import posterior_gradients
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.abilities import QuestionSubject
from wardcast.predictors.network_hazard import SliceEvidence

_MAX_PATHS = 3


def trace_paths(
    interval: OutcomeInterval,
    network: Network,
    subject: QuestionSubject,
    nodes: Sequence[str],
    hard_nodes: Collection[int],
    soft_nodes: Collection[int],
) -> dict[str, list[InfluencePath]]:
    """Return each node's strongest paths through the outcome's parents.

    There is no table to judge an arc into the outcome by. Its strength is how far its parent can move this risk.
    """
    structure = network.structure
    outcome = interval.outcome_name
    paths: dict[str, list[InfluencePath]] = {node: [] for node in nodes}
    for parent in interval.sparse_parents:
        name = structure.names[parent]
        if name not in subject.finding_nodes:
            continue
        every_state = subject.build_feature_batch([{name: state} for state in range(structure.sizes[parent])])
        last_arc = InfluencePath([name, outcome], (name, outcome), float(np.ptp(subject.predict_risks(every_state))))
        if name in paths:
            paths[name].append(last_arc)
        if parent in hard_nodes:
            continue  # a parent whose state is known blocks every path through it
        finder = InfluencePathFinder(network, parent, hard_nodes, soft_nodes)
        for node in nodes:
            for path in finder.strongest(structure.index(node), 1):
                weakest = min(path, last_arc, key=lambda part: part.strength)
                paths[node].append(replace(weakest, nodes=[*path.nodes, outcome]))
    return {node: sorted(paths[node], key=lambda path: -path.strength)[:_MAX_PATHS] for node in nodes}


def find_table_gradient(
    network: Network,
    covariates: Sequence[int],
    evidence: SliceEvidence,
    completions: States,
    probabilities: Floats,
    risks: Floats,
) -> Floats:
    """Return the gradient of the completions' mean risk in the network's tables, which weigh them."""
    structure = network.structure
    unobserved = [node for node in covariates if evidence.case[node] == UNOBSERVED]
    if prod(structure.sizes[node] for node in unobserved) == len(completions):  # every one is listed
        return posterior_gradients(network, unobserved, risks, evidence.case, evidence.likelihoods)[1]
    # They were drawn, with a state for every node, so the score function estimates it.
    cells = structure.cells(completions)[:, 1:]
    deviations = np.repeat(probabilities * (risks - probabilities @ risks), cells.shape[1])
    return np.bincount(cells.ravel(), deviations, structure.size) / np.maximum(network.tables, 1e-300)


def describe_gaps(
    interval: OutcomeInterval, rows: SparseCounts, covariates: Sequence[int], actions: Actions, case: States
) -> list[str]:
    """Return a sentence for each of a case's findings with which the `rows` hardly show its treatments."""
    structure = interval.structure
    row_matches = {node: rows.states[:, column] == case[node] for column, node in enumerate(rows.family)}

    def describe_gap(nodes: Sequence[int]) -> str:
        states = " and ".join(f"{structure.names[node]}={structure.nodes[node].states[case[node]]}" for node in nodes)
        return f"No data supports this: fewer than {MIN_SUPPORTING_CASES} records have {states}."

    treatments = [node for node in map(structure.index, actions) if node in interval.sparse_parents]
    treated_cases = rows.weights * np.all([row_matches[node] for node in treatments], axis=0)
    if treated_cases.sum() < MIN_SUPPORTING_CASES:
        return [describe_gap(treatments)]
    reasons = []
    for node in covariates:
        is_other_finding = node not in treatments and case[node] != UNOBSERVED
        if is_other_finding and treated_cases @ row_matches[node] < MIN_SUPPORTING_CASES:
            reasons.append(describe_gap([*treatments, node]))
    return reasons
