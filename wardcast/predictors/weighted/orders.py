"""The model file's `worse` and its stated effects, as arrays over the nodes of one outcome's network.

A *node* is one feature, and its *states* are its bins. A *case* has a state for each node, and the outcome is node 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.bayes import Counts
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.ordering import find_normal_state, order_node
from wardcast.predictors.weighted.starting_effects import StartingEffects


@dataclass(frozen=True, eq=False)
class NetworkOrder:
    """Which way the risk may move with each node, and the least that it must.

    Attributes:
        normal_states: For each node, the state that stands for normal.
        signs: Node x state: 1 if the risk may only rise from that state to the next, -1 if it may only fall, else 0.
        least_effects: Node x state: the log odds that least effects add, against the best state. They are fixed, and
            all that is learned keeps the order on top of them. The last column, for unobserved, has their mean.
        starting: The starting effects. With the least effects, they are the *stated* effects.

    """

    normal_states: States
    signs: States
    least_effects: Floats
    starting: StartingEffects

    @classmethod
    def from_counts(cls, interval: OutcomeInterval, counts: Counts) -> Self:
        """Return the order, taking a node's normal state from the counted cases if the model file gives none."""
        nodes = interval.structure.nodes
        state_counts = [counts.by_state(node.name) for node in nodes]
        normal_states = np.zeros(len(nodes), np.int8)
        for node in range(1, len(nodes)):
            normal_states[node] = find_normal_state(interval, nodes[node].name, state_counts[node])
        order = cls.from_summary(interval, normal_states, np.zeros(len(nodes)))
        for table in (order.least_effects, order.starting.curves):
            for node in np.flatnonzero(table.any(axis=1)).tolist():
                node_counts = state_counts[node]
                table[node, -1] = table[node, : len(node_counts)] @ node_counts / max(node_counts.sum(), 1)
        return order

    @classmethod
    def from_summary(cls, interval: OutcomeInterval, normal_states: States, mean_least_effects: Floats) -> Self:
        """Return the order, given the two things about each node that come from the counts."""
        signs, least_curves, starting_curves = _compile_orders(interval, tuple(normal_states.tolist()))
        least_effects = np.column_stack([least_curves, mean_least_effects])
        starting = StartingEffects.from_curves(interval, np.column_stack([starting_curves, np.zeros(len(signs))]))
        return cls(normal_states, signs, least_effects, starting)

    def with_shares_of(self, earlier: Self) -> Self:
        """Return this order with what an earlier one for the same nodes had learned of the starting effects."""
        return replace(self, starting=replace(self.starting, shares=earlier.starting.shares))

    @cached_property
    def stated_effects(self) -> Floats:
        """Node x state: the log odds that the least effects and the starting effects add together."""
        return self.least_effects + self.starting.effects

    @property
    def mean_least_effects(self) -> Floats:
        """For each node, what its least effects add to the average case."""
        return self.least_effects[:, -1]

    @property
    def ordered_nodes(self) -> Ints:
        """The numbers of the nodes that have an order."""
        return np.flatnonzero(self.signs.any(axis=1))

    @cached_property
    def _nodes_with_effects(self) -> Ints:
        return np.flatnonzero(self.stated_effects.any(axis=1))

    def sum_stated_effects(self, cases: States) -> Floats:
        """Return what the stated effects add to each case's log odds."""
        return self._sum_effects(self.stated_effects, cases)

    def sum_least_effects(self, cases: States) -> Floats:
        """Return what the least effects alone add to each case's log odds."""
        return self._sum_effects(self.least_effects, cases)

    def _sum_effects(self, effects: Floats, cases: States) -> Floats:
        nodes = self._nodes_with_effects
        sums: Floats = effects[nodes, cases[:, nodes]].sum(axis=1)
        return sums

    def bound_weights(self, weight_count: int) -> Floats:
        """Return the lowest value of each weight. That of an ordered node's value would turn it over if negative."""
        lowest = np.full(weight_count, -np.inf)
        lowest[self.ordered_nodes] = 0.0
        return lowest


@lru_cache(maxsize=16)  # a revision seldom moves a normal state
def _compile_orders(interval: OutcomeInterval, normal_states: tuple[int, ...]) -> tuple[States, Floats, Floats]:
    """Return the signs, the least effects and the starting effects, each as node x state. Never change them."""
    structure = interval.structure
    signs = np.zeros((len(structure.nodes), max(structure.sizes)), np.int8)
    least_curves = np.zeros(signs.shape)
    starting_curves = np.zeros(signs.shape)
    for node in range(1, len(signs)):
        if order := order_node(interval, structure.names[node], normal_states[node]):
            signs[node, : len(order.signs)] = order.signs
            least_curves[node, : len(order.signs) + 1] = order.least_curve
            starting_curves[node, : len(order.signs) + 1] = order.starting_curve
    return signs, least_curves, starting_curves
