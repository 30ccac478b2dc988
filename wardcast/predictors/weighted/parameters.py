"""What the `weighted` read-out learns beside its Dirichlet counts.

The *base* is the weighted sum of the log likelihood ratios that the counts give. The log odds are the base, plus the
interaction tables, plus any effects that the model file states.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes import Counts
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import NamedArrays
from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.contexts import compile_contexts, make_empty_tables
from wardcast.predictors.weighted.design_matrix import list_optional_nodes
from wardcast.predictors.weighted.first_release import convert_contexts, convert_weights
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.tables import InteractionTables, LabelledCases
from wardcast.predictors.weighted.interactions.tuning import Recipe
from wardcast.predictors.weighted.orders import NetworkOrder
from wardcast.predictors.weighted.weight_priors import unfitted_prior


@dataclass(frozen=True, eq=False)
class WeightedParameters:
    """The parameters that are learned step by step, and so cannot take a training example back.

    Attributes:
        weights: The posterior over the base's weights, in the order that `design_matrix.py` gives.
        tables: The interaction tables.
        order: Which way the risk may move with each node.
        recipe: How `fit` made the tables.
        is_slope_fixed: Whether a fit that keeps these tables keeps the recipe's slope too. It must if they were chosen
            on its own patients, on whom they would look too good. This is never saved.

    """

    weights: GaussianWeights
    tables: InteractionTables
    order: NetworkOrder
    recipe: Recipe
    is_slope_fixed: bool = False

    @classmethod
    def from_priors(cls, interval: OutcomeInterval) -> Self:
        """Return the weights that the model file states, and empty tables for its contexts."""
        contexts = compile_contexts(interval).values()
        tables = [table for context in contexts for table in make_empty_tables(interval, context)]
        return cls(
            weights=unfitted_prior(interval),
            tables=InteractionTables.from_tables(tables),
            order=NetworkOrder.from_counts(interval, Counts.zeros(interval.structure)),
            recipe=Recipe(),
        ).put_in_order()

    def learn(self, design: Floats, cases: States, labels: States, sample_weights: Floats) -> Self:
        """Return the parameters after one step on new cases, given the base's terms for each.

        The weights move first, and the tables learn what they leave.
        """
        table_sums = self.tables.sum_values(cases)
        offsets = self.order.sum_least_effects(cases) + table_sums
        weights, starting = self.order.starting.regress_with(
            self.weights,
            design,
            self.order.bound_weights(len(self.weights.mean)),
            cases,
            lambda prior, terms, lowest: prior.update(
                np.asarray(terms, np.float64), labels, sample_weights, offsets, lowest
            ),
        )
        order = replace(self.order, starting=starting)
        data = LabelledCases(cases, labels, sample_weights, order.sum_stated_effects(cases) + design @ weights.mean)
        tables = self.tables.learn(data, table_sums)
        return replace(self, weights=weights, tables=tables.order(order.signs), order=order)

    def describe(self, interval: OutcomeInterval) -> dict[str, Any]:
        """Return the weights on being measured, the recipe and the tables as plain data.

        A table's `values` have an axis for each parent, whose `groups` list the node's states.
        """
        structure = interval.structure
        optional_names = [structure.names[node] for node in list_optional_nodes(structure)]
        measured_weights = self.weights.mean[len(structure.nodes) :].tolist()

        def describe_parent(parent: Parent) -> dict[str, Any]:
            node = structure.nodes[parent.node]
            groups = [np.compress(parent.groups == group, node.states).tolist() for group in range(len(parent.shares))]
            return {"node": node.name, "groups": groups}

        return {
            "measured_weights": dict(zip(optional_names, measured_weights, strict=True)),
            "recipe": self.recipe._asdict(),
            "interaction_tables": [
                {
                    "parents": [describe_parent(parent) for parent in table.parents],
                    "values": table.values.reshape([len(parent.shares) for parent in table.parents]).tolist(),
                }
                for table in self.tables.split()
            ],
        }

    def put_in_order(self) -> Self:
        """Return the nearest parameters under which no worse value lowers the risk."""
        weights = self.weights.bounded_by(self.order.bound_weights(len(self.weights.mean)))
        return replace(self, weights=weights, tables=self.tables.order(self.order.signs))

    def save(self) -> NamedArrays:
        """Return the parameters as arrays. The precision is symmetric, so half of it is enough."""
        return {
            "mean": self.weights.mean,
            "precision.lower": self.weights.precision[np.tril_indices(len(self.weights.mean))],
            "normal_states": self.order.normal_states,
            "mean_least_effects": self.order.mean_least_effects,
            "recipe": np.array(self.recipe, np.float64),
            **self.tables.save(),
            **self.order.starting.save(),
        }

    @classmethod
    def load(cls, interval: OutcomeInterval, arrays: NamedArrays, counts: Counts) -> Self:
        """Return the parameters that were saved as these arrays, beside these counts, by this release or the first."""
        if "recipe" not in arrays:
            weights = convert_weights(interval.structure, arrays)
            return cls(
                weights, convert_contexts(interval, arrays), NetworkOrder.from_counts(interval, counts), Recipe()
            )
        mean = arrays["mean"]
        rows, columns = np.tril_indices(len(mean))
        precision = np.empty((len(mean), len(mean)))
        precision[rows, columns] = precision[columns, rows] = arrays["precision.lower"]
        base_share, tests, table_count, rate, slope = arrays["recipe"].tolist()
        order = NetworkOrder.from_summary(interval, arrays["normal_states"], arrays["mean_least_effects"])
        return cls(
            weights=GaussianWeights(mean, precision),
            tables=InteractionTables.load(arrays),
            order=replace(order, starting=order.starting.restore(arrays)),
            recipe=Recipe(base_share, int(tests), int(table_count), rate, slope),
        )
