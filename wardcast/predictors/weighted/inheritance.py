"""Carries the `weighted` read-out's weights and interaction tables over to an edited model file.

A node is *unchanged* if its states and its stated effects are the same in both files. What was learned of it lies on
top of those effects, so it would count twice, or not at all, beside others. A *context* is a yes/no test that the
file states. A table's *parents* group the states of a few nodes.
"""

from dataclasses import replace

import numpy as np

from wardcast.bayes import Counts
from wardcast.model.count_inheritance import find_shared_parents
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.weighted.contexts import compile_contexts, make_empty_tables
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.tables import InteractionTable, InteractionTables
from wardcast.predictors.weighted.orders import NetworkOrder
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.weight_priors import inherit_weights, stated_weight_prior
from wardcast.spec.clinical import EFFECTS_KEYS, find_effects


def inherit_parameters(
    interval: OutcomeInterval, counts: Counts, old: WeightedParameters, old_interval: OutcomeInterval
) -> WeightedParameters:
    """Return what still applies of `old`, put into the edited file's order. `counts` are those that carried over.

    A table is averaged over any parent whose node has changed or gone. A new context gets empty tables.
    """
    shared_nodes = find_shared_parents(interval, old_interval).keys()
    if interval.outcome_name not in shared_nodes:
        return WeightedParameters.from_priors(interval)
    restated = {
        name
        for name in shared_nodes - {interval.outcome_name}
        if _list_effects(interval, name) != _list_effects(old_interval, name)
    }
    order = NetworkOrder.from_counts(interval, counts)
    prior = stated_weight_prior(interval, base_rate=interval.prior_means[1])
    weights = inherit_weights(prior, interval, old.weights, old_interval, restated)
    for name in restated:
        if any(_list_effects(interval, name)):  # they stand in for the value's effect, until more is learned
            weights.mean[interval.structure.index(name)] = 0.0

    new_numbers = {
        old_interval.structure.index(name): interval.structure.index(name) for name in shared_nodes - restated
    }
    old_numbers = {new_number: old_number for old_number, new_number in new_numbers.items()}
    order = replace(order, starting=order.starting.inherit(old.order.starting, old_numbers))
    weights.mean[0] += old.order.stated_effects[:, -1].sum() - order.stated_effects[:, -1].sum()
    tables = []
    for old_table in old.tables.split():
        table = _keep_parents(old_table, new_numbers)
        if table.parents:
            tables.append(table)
        else:
            weights.mean[0] += table.values.item()
    old_contexts = [
        (new_numbers.get(context.node), context.groups.tolist()) for context in compile_contexts(old_interval).values()
    ]
    for context in compile_contexts(interval).values():
        if (context.node, context.groups.tolist()) not in old_contexts:
            tables += make_empty_tables(interval, context)
    return WeightedParameters(weights, InteractionTables.from_tables(tables), order, old.recipe).put_in_order()


def _list_effects(interval: OutcomeInterval, name: str) -> list[dict[float, float]]:
    return [find_effects(interval.spec, name, key) for key in EFFECTS_KEYS]


def _keep_parents(table: InteractionTable, new_numbers: dict[int, int]) -> InteractionTable:
    """Return a table with only the parents whose nodes have a new number, as if the others were unobserved."""
    shape = [len(parent.shares) for parent in table.parents]
    values = table.values.reshape(shape)
    information = table.information.reshape(shape)
    parents: list[Parent] = []
    for parent in table.parents:
        if parent.node in new_numbers:
            parents.append(parent._replace(node=new_numbers[parent.node]))
        else:
            values = np.tensordot(values, parent.shares, (len(parents), 0))
            information = information.sum(axis=len(parents))
    return InteractionTable(parents, np.ravel(values), np.ravel(information))
