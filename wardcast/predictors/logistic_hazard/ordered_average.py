"""Averages a risk over the covariates that are unobserved, in such a way that a worse finding never lowers it.

A *covariate* is an input of the regression, a *finding* is a node's state, and a node is *ordered* if the model file
says which way it is worse. A *case* has a state for each node, and a *completion* fills in its unobserved covariates.

An ordered regression is not enough, because a finding also changes what the network infers. At a given stage, a larger
tumour suggests fewer positive nodes, and so could lower the average. An ordered finding that bears on the inference is
called a *clue* here. The regression always reads the patient's own findings, but the average is taken once for each
combination of the clues' states. The answer is halfway between the highest average whose clues are no worse than the
patient's, and the lowest whose clues are no better. Neither can fall as a finding gets worse. Where worse clues suggest
worse covariates, as they mostly do, both are the plain average under the patient's own clues.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network, Structure
from wardcast.distinct_rows import find_distinct_rows
from wardcast.model.ordering import NodeOrder
from wardcast.predictors.completions import complete_case

_DRAWS_OF_SHRINKAGE = 10
"""With drawn completions, the overall average counts as this many draws in each group, lest a few draws decide."""


@dataclass(frozen=True)
class OrderedCompletions:
    """The completions of the cases that differ only in their ordered findings, grouped by the clues' states.

    Attributes:
        states: Completion x unobserved covariate.
        probabilities: Group x completion: their joint probability.
        clues: The clues' orders, by node number.
        clue_states: Group x clue.
        shrinkage: The probability that the overall average is worth in each group.

    """

    states: States
    probabilities: Floats
    clues: Mapping[int, NodeOrder]
    clue_states: States
    shrinkage: float

    @classmethod
    def from_case(
        cls,
        network: Network,
        case: States,
        likelihoods: Floats | None,
        covariates: Sequence[int],
        orders: Mapping[int, NodeOrder],
        limit: int,
    ) -> Self:
        """Complete a case as `complete_case` does. `orders` has each ordered node's order, by its number."""
        ordered_findings = [node for node, order in orders.items() if 0 <= case[node] <= len(order.signs)]
        informative_nodes = _find_informative_nodes(network.structure, case, covariates) if ordered_findings else ()
        clues = [node for node in ordered_findings if node in informative_nodes]
        unobserved = [node for node in covariates if case[node] == UNOBSERVED]

        # No ordered finding may reach the completions, or their draws would differ from one value to the next.
        blanked_case = case.copy()
        blanked_case[ordered_findings] = UNOBSERVED
        completions, probabilities = complete_case(network, blanked_case, likelihoods, [*clues, *unobserved], limit)
        were_drawn = len(completions) == limit
        is_possible = probabilities > 0  # a treatment that is set has only one possible state
        clue_states = completions.T[clues].compress(is_possible, axis=1)
        states = completions.T[unobserved].compress(is_possible, axis=1)
        probabilities = probabilities[is_possible]

        by_clues = find_distinct_rows(len(probabilities), clue_states)
        by_states = find_distinct_rows(len(probabilities), states)
        shape = len(by_clues.examples), len(by_states.examples)
        cells = np.ravel_multi_index((by_clues.groups, by_states.groups), shape)
        return cls(
            states=states.take(by_states.examples, axis=1).T,
            probabilities=np.bincount(cells, probabilities, prod(shape)).astype(np.float64).reshape(shape),
            clues={node: orders[node] for node in clues},
            clue_states=clue_states.take(by_clues.examples, axis=1).T,
            shrinkage=_DRAWS_OF_SHRINKAGE / limit if were_drawn else 0.0,
        )

    def average(self, cases: States, risks: Floats) -> Floats:
        """Return case x step, given the risks as case x completion x step."""
        totals = self.probabilities @ risks  # case x group x step
        group_probabilities = self.probabilities.sum(axis=1, keepdims=True)
        shrunk_totals = totals + self.shrinkage * totals.sum(axis=1, keepdims=True)
        averages = shrunk_totals / (group_probabilities + self.shrinkage)

        is_no_worse = np.ones((*averages.shape[:2], 1), np.bool_)
        is_no_better = is_no_worse.copy()
        for states, (node, order) in zip(self.clue_states.T, self.clues.items(), strict=True):
            is_no_worse[:, :, 0] &= order.is_no_worse(states, cases[:, [node]])
            is_no_better[:, :, 0] &= order.is_no_worse(cases[:, [node]], states)
        # The fallbacks serve a patient who is better, or worse, than every group that was drawn.
        highest = np.where(is_no_worse, averages, averages.min(axis=1, keepdims=True)).max(axis=1)
        lowest = np.where(is_no_better, averages, averages.max(axis=1, keepdims=True)).min(axis=1)
        halfway: Floats = (highest + lowest) / 2
        return halfway


def hide_ordered_findings(cases: States, orders: Mapping[int, NodeOrder]) -> States:
    """Return the cases with each ordered finding in its first state. Those that are then equal share completions."""
    hidden = cases.copy()
    for node, order in orders.items():
        hidden[(cases[:, node] > 0) & (cases[:, node] <= len(order.signs)), node] = 0
    return hidden


def _find_informative_nodes(structure: Structure, case: States, covariates: Sequence[int]) -> set[int]:
    """Return the unobserved covariates' Markov blanket, widened past each member that is unobserved too."""
    reached = {node for node in covariates if case[node] == UNOBSERVED}
    waiting = list(reached)
    while waiting:
        node = waiting.pop()
        blanket = {int(member) for child in (node, *structure.children[node]) for member in structure.families[child]}
        waiting += [member for member in blanket - reached if case[member] == UNOBSERVED]
        reached |= blanket
    return reached
