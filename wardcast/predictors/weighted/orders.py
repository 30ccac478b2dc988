"""The model file's `worse` and `least_effects`, as arrays over the nodes of one outcome's network.

A *node* is one feature, and its *states* are its bins. A *case* has a state for each node, and the outcome is node 0.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.bayes import Counts
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.ordering import find_normal_state, order_node


@dataclass(frozen=True, eq=False)
class NetworkOrder:
    """Which way the risk may move with each node, and the least that it must.

    Attributes:
        normal_states: For each node, the state that stands for normal.
        signs: Node x state: 1 if the risk may only rise from that state to the next, -1 if it may only fall, else 0.
        least_effects: Node x state: the log odds that least effects add, against the normal state. They are fixed,
            and all that is learned keeps the order on top of them. The last column, of zeros, is for unobserved.

    """

    normal_states: States
    signs: States
    least_effects: Floats

    @classmethod
    def from_normal_states(cls, interval: OutcomeInterval, normal_states: States) -> Self:
        """Return the order in which each two-sided node turns at its normal state."""
        structure = interval.structure
        signs = np.zeros((len(structure.nodes), max(structure.sizes)), np.int8)
        least_effects = np.zeros((len(signs), signs.shape[1] + 1))
        for node in range(1, len(signs)):
            if order := order_node(interval, structure.names[node], int(normal_states[node])):
                signs[node, : len(order.signs)] = order.signs
                curve = order.least_curve
                least_effects[node, : len(curve)] = curve - curve[normal_states[node]]
        return cls(normal_states, signs, least_effects)

    @classmethod
    def from_counts(cls, interval: OutcomeInterval, counts: Counts) -> Self:
        """Return the order, taking a node's normal state from the counted cases if the model file gives none."""
        normal_states = [0]
        for node in interval.structure.nodes[1:]:
            state_counts = counts.table(node.name).reshape(-1, len(node.states)).sum(axis=0)
            normal_states.append(find_normal_state(interval, node.name, state_counts))
        return cls.from_normal_states(interval, np.array(normal_states, np.int8))

    @property
    def ordered_nodes(self) -> Ints:
        """The numbers of the nodes that have an order."""
        return np.flatnonzero(self.signs.any(axis=1))

    def sum_least_effects(self, cases: States) -> Floats:
        """Return what the least effects add to each case's log odds."""
        nodes = np.flatnonzero(self.least_effects.any(axis=1))
        sums: Floats = self.least_effects[nodes, cases[:, nodes]].sum(axis=1)
        return sums

    def bound_weights(self, weight_count: int) -> Floats:
        """Return the lowest value of each weight. That of an ordered node's value would turn it over if negative."""
        lowest = np.full(weight_count, -np.inf)
        lowest[self.ordered_nodes] = 0.0
        return lowest
