"""The `exact` read-out: the hazard is the network's own posterior probability of the outcome.

A *read-out* is a method that turns a patient's features into a risk. The *hazard* is the probability of an onset in one
time step, given none before. The outcome is node 0. Each row of `features` is a *slice*: one patient at one time step.
`elapsed` nodes count the time since their episode began.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.graphs.influence_paths import InfluencePath, InfluencePathFinder
from wardcast.bayes.sensitivity import posterior_gradients
from wardcast.bayes.sequences import TableHazard
from wardcast.bayes.uncertainty import table_loadings, variance
from wardcast.features.batches import FeatureBatch
from wardcast.log_odds import expit
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import (
    HasStepHazard,
    JointDistribution,
    QuestionSubject,
    RiskLoadings,
    TunableParameter,
)
from wardcast.predictors.completions import COMPLETIONS_FOR_A_WIDTH, complete_case, variance_between
from wardcast.predictors.network_hazard import NetworkHazard, SliceEvidence
from wardcast.predictors.table_sensitivity import list_influential_cells


class _TableLookups(NamedTuple):
    """Where a forecast reads the outcome's table."""

    unobserved_parents: list[int]
    indices: list[tuple[int | slice, ...]]  # one for each step; it leaves an axis for each unobserved parent


@dataclass(frozen=True, eq=False)
class ExactPosterior(NetworkHazard, JointDistribution, HasStepHazard):
    """Predicts by exact inference. It has no parameters but the Dirichlet counts."""

    traits = ReadoutTraits(repeats_one_step=True, infers_unknown_inputs=True, may_relearn_outcome_arcs=True)

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset by the end of each step, as slice x step."""
        risks = np.empty((len(features), step_count))
        for row, evidence in enumerate(self._iterate_slices(features)):
            if step_count == 1:
                risks[row] = self._joint([0], evidence)[1]
                continue
            lookups = self._find_table_lookups(evidence, step_count)
            # For each combination of the unobserved parents' states: its probability, and that of no onset so far.
            survival = self._joint(lookups.unobserved_parents, evidence)
            for step, index in enumerate(lookups.indices):
                survival = survival * self._step_survival[index]
                risks[row, step] = 1 - survival.sum()
        return risks

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances under the tables' Dirichlet posteriors, by the delta method.

        The risks have a column for every step up to the last of `steps`. The variances have one for each of `steps`.
        """
        variances = np.empty((len(features), len(steps)))
        for row, evidence in enumerate(self._iterate_slices(features)):
            for column, step in enumerate(steps):
                gradient = self._risk_gradient(evidence, step)
                variances[row, column] = variance(self.network, gradient, self._effective_row_sizes)
        return self.predict(features, steps[-1] + 1), variances

    @property
    def step_hazard(self) -> TableHazard:
        """The outcome's own table."""
        counts = self.total_counts.values
        return TableHazard(self.network, self.interval.outcome_name, counts, counts + self.pseudo_counts)

    def risk_gradient(self, features: FeatureBatch, step: int) -> Floats:
        """Return the gradient of the first row's risk by the end of `step`, in each cell of the tables."""
        return self._risk_gradient(next(self._iterate_slices(features)), step)

    def find_risk_loadings(self, features: FeatureBatch, step: int) -> RiskLoadings:
        """Return the loadings of the first row's risk on the tables."""
        return {"tables": table_loadings(self.network, self.risk_gradient(features, step), self._effective_row_sizes)}

    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield the cells of the tables that bear most on the first row's risk."""
        return list_influential_cells(self, self.risk_gradient(features, step), limit)

    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return the strongest paths from each node to the outcome that the evidence leaves open."""
        structure = self.network.structure
        hard_nodes, soft_nodes = self._split_evidence_nodes(subject, nodes)
        finder = InfluencePathFinder(self.network, 0, hard_nodes, soft_nodes)
        return {node: finder.strongest(structure.index(node)) for node in nodes}

    @cached_property
    def _step_survival(self) -> Floats:
        """The probability of no onset in one step, with an axis for each of the outcome's parents."""
        return self.network.table(self.interval.outcome_name)[..., 0]

    def _joint(self, nodes: Sequence[int], evidence: SliceEvidence) -> Floats:
        """Return the joint posterior of some nodes, with an axis for each."""
        if not nodes:
            return np.array(1.0)
        names = [self.interval.structure.names[node] for node in nodes]
        return self.network.joint(names, evidence.case, evidence.likelihoods)

    def _find_table_lookups(self, evidence: SliceEvidence, step_count: int) -> _TableLookups:
        """Return the part of the outcome's table that each step reads. Only `elapsed` parents differ between steps."""
        interval = self.interval
        parents = interval.structure.families[0][:-1]
        unobserved = [parent for parent in parents if evidence.case[parent] == UNOBSERVED]
        states_by_parent: list[Sequence[int | slice]] = []
        for parent in parents:
            name = interval.structure.names[parent]
            if parent in unobserved:
                states_by_parent.append([slice(None)] * step_count)
            elif interval.spec.nodes[name].elapsed:
                times = evidence.elapsed + np.arange(step_count)
                states_by_parent.append(np.searchsorted(interval.discretiser.cuts[name], times).tolist())
            else:
                states_by_parent.append([int(evidence.case[parent])] * step_count)
        indices = [tuple(states[step] for states in states_by_parent) for step in range(step_count)]
        return _TableLookups(unobserved, indices)

    def _predict_hazard(self, case: States) -> float:
        return float(self.network.joint([self.interval.outcome_name], case)[1])

    def _risk_gradient(self, evidence: SliceEvidence, step: int) -> Floats:
        structure = self.interval.structure
        case, _, likelihoods = evidence
        if step == 0:
            is_onset = np.array([0.0, 1.0])
            return posterior_gradients(self.network, [0], is_onset, case, likelihoods)[1]
        unobserved, indices = self._find_table_lookups(evidence, step + 1)
        survival = np.prod([self._step_survival[index] for index in indices], axis=0)
        gradient = np.zeros(structure.size)
        if unobserved:  # the other tables count through the posterior of those parents
            gradient = posterior_gradients(self.network, unobserved, 1 - survival, case, likelihoods)[1]
            survival = survival * self._joint(unobserved, evidence)
        outcome_gradient = structure.table(gradient, self.interval.outcome_name)
        for index in indices:
            outcome_gradient[(*index, 0)] -= survival / self._step_survival[index]
        return gradient

    def _input_variance(self, evidence: SliceEvidence, steps: Sequence[int]) -> Floats:
        """Return the variance of one slice's risk at each of `steps`, over the ways to fill in its unobserved nodes.

        Only the outcome's Markov blanket is filled in: once that is known, no other node bears on the risk.
        """
        structure = self.interval.structure
        outcome_and_children = [0, *structure.children[0]]
        blanket = sorted({int(member) for node in outcome_and_children for member in structure.families[node]} - {0})
        completions, probabilities = complete_case(
            self.network, evidence.case, evidence.likelihoods, blanket, COMPLETIONS_FOR_A_WIDTH
        )
        if steps[-1] == 0:
            hazards = self._predict_complete_cases(completions, outcome_and_children)
            return variance_between(hazards[:, None], probabilities)
        unobserved, indices = self._find_table_lookups(evidence, steps[-1] + 1)
        parent_states = tuple(completions[:, unobserved].T)
        step_survival = [
            np.broadcast_to(self._step_survival[index][parent_states], len(completions)) for index in indices
        ]
        survival = np.cumprod(step_survival, axis=0)[steps].T
        return variance_between(survival, probabilities)

    def _predict_complete_cases(self, cases: States, outcome_and_children: list[int]) -> Floats:
        """Return the probability of an onset in each case, which shows the whole Markov blanket of the outcome."""
        labelled_cases = cases.copy()
        log_likelihoods = []
        for label in (0, 1):
            labelled_cases[:, 0] = label
            cells = self.network.structure.cells(labelled_cases)[:, outcome_and_children]
            log_likelihoods.append(np.log(np.maximum(self.network.tables[cells], 1e-300)).sum(axis=1))
        return expit(log_likelihoods[1] - log_likelihoods[0])
