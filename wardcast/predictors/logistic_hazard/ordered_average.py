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
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States
from wardcast.bayes import Network, Structure
from wardcast.model.ordering import NodeOrder
from wardcast.predictors.completions import complete_case

_DRAWS_OF_SHRINKAGE = 10
"""With drawn completions, the overall average counts as this many draws in each group, lest a few draws decide."""


@dataclass(frozen=True)
class OrderedCompletions:
    """One case's completions, in a group for each combination of the clues' states.

    Attributes:
        cases: Completion x node. Every observed node has the patient's own state.
        probabilities: Each completion's, jointly with its group.
        groups: Each completion's group.
        is_no_worse: For each group, whether every clue is at most as bad as the patient's.
        is_no_better: For each group, whether every clue is at least as bad as the patient's.
        shrinkage: The probability that the overall average is worth in each group.

    """

    cases: States
    probabilities: Floats
    groups: Ints
    is_no_worse: Mask
    is_no_better: Mask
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
        informative_nodes = _find_informative_nodes(network.structure, case, covariates)
        clues = [node for node in ordered_findings if node in informative_nodes]
        unobserved = [node for node in covariates if case[node] == UNOBSERVED]

        # No ordered finding may reach the completions, or their draws would differ from one value to the next.
        blanked_case = case.copy()
        blanked_case[ordered_findings] = UNOBSERVED
        completions, probabilities = complete_case(network, blanked_case, likelihoods, [*clues, *unobserved], limit)
        were_drawn = len(completions) == limit
        completions = completions[probabilities > 0]  # a treatment that is set has only one possible state
        probabilities = probabilities[probabilities > 0]

        clue_states, groups = np.unique(completions[:, clues], axis=0, return_inverse=True)
        is_no_worse = np.ones(len(clue_states), np.bool_)
        is_no_better = np.ones(len(clue_states), np.bool_)
        for states, node in zip(clue_states.T, clues, strict=True):
            is_no_worse &= orders[node].is_no_worse(states, case[node])
            is_no_better &= orders[node].is_no_worse(case[node], states)

        completions[:, ordered_findings] = case[ordered_findings]
        shrinkage = _DRAWS_OF_SHRINKAGE / limit if were_drawn else 0.0
        return cls(completions, probabilities, groups.ravel(), is_no_worse, is_no_better, shrinkage)

    def average(self, risks: Floats) -> Floats:
        """Return the risk at each step, given each completion's as completion x step."""
        totals = np.column_stack([np.bincount(self.groups, self.probabilities * column) for column in risks.T])
        group_probabilities = np.bincount(self.groups, self.probabilities)[:, None]
        averages = (totals + self.shrinkage * totals.sum(axis=0)) / (group_probabilities + self.shrinkage)
        # The fallbacks serve a patient who is better, or worse, than every group that was drawn.
        highest = np.where(self.is_no_worse[:, None], averages, averages.min(axis=0)).max(axis=0)
        lowest = np.where(self.is_no_better[:, None], averages, averages.max(axis=0)).min(axis=0)
        halfway: Floats = (highest + lowest) / 2
        return halfway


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
