"""The trajectory: a two-slice network whose hidden nodes, such as organ states, are tracked through an episode.

Hidden nodes have no findings to count. They learn from the expected counts that the forward filter gives.

A *slice* is one time step of a patient's episode, a *finding* is an observed node's state, and a *belief* is the
filter's distribution of the hidden nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes import Counts, DynamicNetwork
from wardcast.features.batches import LessonBatch
from wardcast.model.definitions import NetworkDefinition
from wardcast.model.learned_network import LearnedNetwork
from wardcast.model.networks import previous_slice_name

_EM_PASSES = 3


@dataclass(frozen=True, eq=False)
class LearnedTrajectory(LearnedNetwork[NetworkDefinition]):
    """The trajectory's network and its counts."""

    @cached_property
    def dynamic_network(self) -> DynamicNetwork:
        """The posterior, ready to filter a patient's slices."""
        hidden_nodes = {previous_slice_name(name): name for name in self.definition.spec.hidden}
        return DynamicNetwork(self.posterior, hidden_nodes)

    @classmethod
    def fit(
        cls, definition: NetworkDefinition, findings: States, sample_weights: Floats, episode_rows: Sequence[slice]
    ) -> Self:
        """Fit by expectation-maximisation. Each of `episode_rows` picks one whole episode's slices, in order."""
        trajectory = cls.from_priors(definition)
        cases = definition.to_cases(findings)
        for _ in range(_EM_PASSES):
            network = trajectory.dynamic_network
            expected_counts = np.zeros(definition.structure.size)
            for rows in episode_rows:
                beliefs_before = np.vstack([network.initial, network.beliefs(cases[rows])[:-1]])
                expected_counts += network.expected_counts(cases[rows], beliefs_before, sample_weights[rows])
            trajectory = replace(trajectory, inherited_counts=Counts(definition.structure, expected_counts))
        return trajectory

    def update(self, served: LessonBatch, expected_by: DynamicNetwork) -> Self:
        """Take one step of online EM: add the expected counts of some slices under the network `expected_by`.

        `served` holds slices that were scored live. Each starts from the belief that was recorded then. `expected_by`
        is the trajectory as it was before this update's first chunk of slices, so that all chunks share one E-step.
        """
        cases = self.definition.to_cases(served.findings)
        expected_counts = expected_by.expected_counts(cases, served.served_beliefs, served.weights)
        return replace(self, local_counts=self.local_counts.add_expected(expected_counts))
