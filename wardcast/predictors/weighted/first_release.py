"""Converts the `weighted` parameters of the first release into today's, which then give the same risks.

That release had one weight for each node. For each *context*, a yes/no test, it also counted every node's states inside
the context, by class (no onset, onset). It had two more weights for each:

- on the *shift*: how far the case's side of the context moved the log likelihood ratios of its states, summed over the
  nodes and divided by the root of their number;
- on the *offset*: whether the case was inside, less the share of cases that were.

Both are sums of terms that depend on the context and at most one node, so each term is an interaction table.
"""

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Structure
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import NamedArrays
from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.contexts import compile_contexts, make_empty_tables
from wardcast.predictors.weighted.design_matrix import list_optional_nodes, list_term_nodes
from wardcast.predictors.weighted.interactions.tables import InteractionTable, InteractionTables
from wardcast.predictors.weighted.pooled_priors import pool_rows, state_likelihood_ratios, sum_by_group


def convert_weights(structure: Structure, arrays: NamedArrays) -> GaussianWeights:
    """Return weights in which a node's two terms both have its one old weight. They may part as they learn."""
    node_count = len(structure.nodes)
    term_nodes = list_term_nodes(structure)
    precision = np.zeros((len(term_nodes), len(term_nodes)))
    precision[:node_count, :node_count] = arrays["precision"][:node_count, :node_count]
    for term, node in enumerate(list_optional_nodes(structure).tolist(), start=node_count):
        # That the two are equal is as sure as the old weight was.
        precision[np.ix_([node, term], [node, term])] += arrays["precision"][node, node] * np.array([[1, -1], [-1, 1]])
    return GaussianWeights(arrays["mean"][term_nodes], precision)


def convert_contexts(interval: OutcomeInterval, arrays: NamedArrays) -> InteractionTables:
    """Return a table for each context's offset, and one for its shift of each node."""
    contexts = compile_contexts(interval)
    if not contexts:
        return InteractionTables.from_tables([])
    structure = interval.structure
    counts = arrays["inherited.within"] + arrays["counts.within"]  # class x state x (each context, then every case)
    all_cases = counts[..., -1]
    shift_weights, offset_weights = arrays["mean"][len(structure.nodes) :].reshape(2, -1)
    shift_weights = shift_weights / np.sqrt(len(structure.children[0]))

    tables = []
    for column, context in enumerate(contexts.values()):
        inside = counts[..., column]
        sides = np.array([np.maximum(all_cases - inside, 0), inside])[: len(context.shares)]  # side x class x state
        shifts = np.array([_estimate_shifts(interval, side, all_cases) for side in sides])
        for table in make_empty_tables(interval, context):
            states = structure.state_slice(table.parents[-1].node)
            values = shift_weights[column] * shifts[:, states]
            tables.append(InteractionTable(table.parents, values.ravel(), sides[:, 1, states].ravel()))
        # The first two states are the outcome's, so between them they count every case once.
        inside_share = inside[:, :2].sum() / max(all_cases[:, :2].sum(), 1e-300)
        offsets = offset_weights[column] * (np.arange(len(sides)) - inside_share)
        tables.append(InteractionTable([context], offsets, sides[:, 1, 1]))
    return InteractionTables.from_tables(tables)


def _estimate_shifts(interval: OutcomeInterval, side: Floats, all_cases: Floats) -> Floats:
    """Return how far one side moves each state's log likelihood ratio. Both counts are class x all nodes' states."""
    structure = interval.structure
    node_of_state = np.repeat(np.arange(len(structure.nodes)), structure.sizes)
    overall_ratios = state_likelihood_ratios(structure, all_cases)
    posterior_counts = side + pool_rows(side, node_of_state, overall_ratios, interval.outcome_spec.weights.pooling)
    probabilities = posterior_counts / sum_by_group(posterior_counts, node_of_state).take(node_of_state, axis=1)
    shifts: Floats = np.log(probabilities[1] / probabilities[0] / overall_ratios)
    return shifts
