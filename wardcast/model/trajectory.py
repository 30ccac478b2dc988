"""The trajectory: a two-slice network whose hidden nodes, such as organ states, are tracked through an episode.

Hidden nodes have no findings to count. They learn from the expected counts that the forward filter gives. A
*latent class*, which keeps one state, instead learns from the posterior that is stored with each lesson.

A *slice* is one time step of a patient's episode, a *finding* is an observed node's state, and a *belief* is the
filter's distribution of the hidden nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Mask, States
from wardcast.bayes import Counts, DynamicNetwork, Network
from wardcast.features.batches import LessonBatch
from wardcast.model.definitions import NetworkDefinition
from wardcast.model.hidden.filtering import HiddenStateFilter
from wardcast.model.hidden.joint_states import complete_lessons
from wardcast.model.hidden.order import order_hidden_tables
from wardcast.model.learned_network import LearnedNetwork
from wardcast.model.networks import previous_slice_name

_EM_PASSES = 3
_EPISODES_IN_A_GROUP = 64
_POSTERIOR_DRAWS = 8


@dataclass(frozen=True, eq=False)
class LearnedTrajectory(LearnedNetwork[NetworkDefinition]):
    """The trajectory's network and its counts."""

    @cached_property
    def dynamic_network(self) -> DynamicNetwork:
        """The posterior, ready to filter a patient's slices."""
        hidden_nodes = {previous_slice_name(name): name for name in self.definition.spec.hidden}
        return DynamicNetwork(self.posterior, hidden_nodes, joined=self.definition.spec.hidden_parents)

    @cached_property
    def posterior(self) -> Network:
        """The posterior means, kept in order for an outcome's hidden parent that has a `worse` direction."""
        return order_hidden_tables(self.definition, self.total_counts.network(self.pseudo_counts), self.total_counts)

    @cached_property
    def hidden_filter(self) -> HiddenStateFilter:
        """The filter for the hidden nodes that are an outcome's parents. There must be some."""
        return HiddenStateFilter(self.definition, self.dynamic_network)

    @cached_property
    def drawn_filters(self) -> list[HiddenStateFilter]:
        """Filters under a few sets of tables from the posterior, always the same, to show a belief's doubt."""
        random = np.random.default_rng(0)
        network = self.dynamic_network
        concentrations = self.total_counts.values + self.pseudo_counts
        filters = []
        for _ in range(_POSTERIOR_DRAWS):
            tables = Network(network.structure, random.gamma(concentrations) + 1e-9 * self.posterior.tables)
            drawn = DynamicNetwork(tables, network.previous, joined=self.definition.spec.hidden_parents)
            filters.append(HiddenStateFilter(self.definition, drawn))
        return filters

    @cached_property
    def _is_class_cell(self) -> Mask:
        """Whether `count_classes` counts each cell: there are latent classes, and no other hidden node in its table."""
        spec = self.definition.spec
        structure = self.definition.structure
        changing = {
            copy for name in spec.hidden.keys() - spec.latent_classes for copy in (name, previous_slice_name(name))
        }
        is_class_table = np.array([changing.isdisjoint((node.name, *node.parents)) for node in structure.nodes])
        is_class_cell: Mask = is_class_table[structure.cell_nodes] & bool(spec.latent_classes)
        return is_class_cell

    @classmethod
    def fit(
        cls, definition: NetworkDefinition, findings: States, sample_weights: Floats, episode_rows: Sequence[slice]
    ) -> Self:
        """Fit by expectation-maximisation. `episode_rows` divides the rows, in order, into whole episodes' slices."""
        trajectory = cls.from_priors(definition)
        cases = definition.to_cases(findings)
        starts = [rows.start for rows in episode_rows]
        is_start = np.isin(np.arange(len(cases)), starts)
        groups = list(starmap(slice, pairwise([*starts[::_EPISODES_IN_A_GROUP], len(cases)])))
        for _ in range(_EM_PASSES):
            network = trajectory.dynamic_network
            expected_counts = np.zeros(definition.structure.size)
            for rows in groups:
                expected_counts += network.count_sequences(cases[rows], is_start[rows], sample_weights[rows])
            trajectory = replace(trajectory, inherited_counts=Counts(definition.structure, expected_counts))
        return trajectory

    def count_classes(self, lessons: LessonBatch, *, conditions_on_survival: bool) -> Self:
        """Add one interval's lessons to the latent classes' tables. A negative weight takes a lesson back exactly.

        If the interval `conditions_on_survival`, the filter moves the classes' shares on from an episode's start, so
        only its first lesson counts towards them. Otherwise every slice is given the same shares, and all count.
        """
        spec = self.definition.spec
        if not (spec.latent_classes and len(lessons)):
            return self
        structure = self.definition.structure
        completed = complete_lessons(spec, lessons)
        cases = self.definition.to_cases(completed.findings)
        teaches_shares = (completed.slice_numbers == spec.learning.from_slice) | (not conditions_on_survival)
        for column, name in enumerate(spec.hidden_parents, start=len(spec.nodes)):
            if name in spec.latent_classes:
                states = completed.findings[:, column]
                cases[:, structure.index(name)] = states
                cases[:, structure.index(previous_slice_name(name))] = np.where(teaches_shares, states, UNOBSERVED)
        return replace(self, local_counts=self.local_counts.add(cases, completed.weights))

    def restart_classes(self, kept_share: float) -> Self:
        """Return the trajectory with only a share of the latent classes' counts, all inherited, for a challenger."""
        total = self.total_counts.values
        inherited = np.where(self._is_class_cell, total * kept_share, self.inherited_counts.values)
        local = np.where(self._is_class_cell, 0.0, self.local_counts.values)
        structure = self.definition.structure
        return replace(self, inherited_counts=Counts(structure, inherited), local_counts=Counts(structure, local))

    def update(self, served: LessonBatch, expected_by: Self) -> Self:
        """Take one step of online EM: add the expected counts of some slices under the tables of `expected_by`.

        `served` holds slices that were scored live. Each starts from the belief that was recorded then. `expected_by`
        is the trajectory as it was before this update's first chunk of slices, so that all chunks share one E-step.
        """
        if not len(served) or self._is_class_cell.all():
            return self
        cases = self.definition.to_cases(served.findings)
        beliefs = served.served_beliefs
        if self.definition.spec.latent_classes:
            beliefs = expected_by.hidden_filter.add_class_shares(beliefs)
        expected_counts = expected_by.dynamic_network.expected_counts(cases, beliefs, served.weights)
        expected_counts[self._is_class_cell] = 0
        return replace(self, local_counts=self.local_counts.add_expected(expected_counts))
