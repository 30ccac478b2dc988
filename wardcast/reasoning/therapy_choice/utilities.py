"""Gives each therapy's expected utility for one patient, with the doubt about it.

The utility is the quality-adjusted time up to the horizon, discounted, less the therapy's burden. Each step's time in a
state is by the trapezoid rule, and is discounted from the step's middle. `health_states` explains the states, and
`predictors.paired_risks` the *loadings*, which carry the doubt about the parameters.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wardcast.arrays import Floats
from wardcast.predictors.paired_risks import LinearisedRisk, add_loadings
from wardcast.reasoning.curves import linearise_curve
from wardcast.reasoning.therapy_choice.preferences import TherapyQuestion
from wardcast.reasoning.treatments import TreatedSubject
from wardcast.records.times import YEAR

_UTILITY_DECIMALS = 10


@dataclass(frozen=True)
class TherapyForecasts:
    """One patient's risks under some therapies, from which their utilities follow under any preferences.

    Attributes:
        question: The patient's own preferences.
        therapies: Those of the question's that the data supports.
        curves: The risk by the end of each step, by therapy, outcome and step.
        are_nested: Whether each outcome includes the next. If not, they compete.
        step: The length of a step, in ms.

    """

    question: TherapyQuestion
    therapies: list[dict[str, str]]
    curves: list[list[list[LinearisedRisk]]]
    are_nested: bool
    step: int

    @classmethod
    def from_subjects(
        cls, question: TherapyQuestion, therapies: list[dict[str, str]], treated: Sequence[Sequence[TreatedSubject]]
    ) -> Self:
        """Forecast a patient who is given, for each therapy, as the subject of each outcome."""
        model = treated[0][0].subject.model
        step_count = question.horizon_length // model.layout.step
        curves = [[linearise_curve(subject, every_step=True)[:step_count] for subject in row] for row in treated]
        return cls(question, therapies, curves, not model.spec.episode.competing, model.layout.step)

    @cached_property
    def burdens(self) -> Floats:
        """Each therapy's burden: the sum of its treatments'."""
        return np.array([sum(map(self.question.burdens.__getitem__, therapy.items())) for therapy in self.therapies])

    def compute_state_times(self, discount: float | Floats) -> Floats:
        """Return the time to expect before any outcome, and then in each outcome's state, as therapy x state.

        Here and in `compute_utilities`, an array of discounts adds a first axis.
        """
        weights = self._weigh_step_ends(discount)[..., None, None, :]
        times_after = (self._state_probabilities * weights[..., 1:]).sum(axis=-1)
        return np.concatenate([weights.sum(axis=-1) - times_after.sum(axis=-1, keepdims=True), times_after], axis=-1)

    def compute_utilities(self, discount: float | Floats) -> Floats:
        """Return each therapy's expected utility. It is rounded, so that rounding error breaks no tie."""
        utilities: Floats = self.compute_state_times(discount) @ [1, *self.question.worth.values()] - self.burdens
        return utilities.round(_UTILITY_DECIMALS)

    def compute_contrast_loadings(self) -> Floats:
        """Return how the utilities, less their mean, move with independent standard normals, as therapy x factor.

        Nested outcomes are learned apart, but from the same patients and largely the same events, so they err together.
        Their errors are taken to be fully correlated, which errs towards wide intervals. Competing outcomes share no
        event, and their errors are independent.
        """
        worth = np.array(list(self.question.worth.values()))
        step_weights = self._weigh_step_ends(self.question.discount)[1:]
        if not self.are_nested:
            return self._find_covariance_root(np.outer(1 - worth, step_weights))
        losses = np.diag(-np.diff(worth, prepend=1))  # a row for each outcome, with what its onset takes away
        roots = [self._find_covariance_root(np.outer(loss, step_weights)) for loss in losses]
        return np.asarray(sum(roots), np.float64)

    @cached_property
    def _state_probabilities(self) -> Floats:
        """The chance of being in each outcome's state at the end of each step, as therapy x outcome x step."""
        risks = np.array([[[risk.probability for risk in curve] for curve in row] for row in self.curves])
        if not self.are_nested:
            return risks
        # The curves are learned apart and may cross, but no outcome is less likely than one that it includes.
        risks = np.maximum.accumulate(risks[:, ::-1], axis=1)[:, ::-1]
        return -np.diff(risks, axis=1, append=0)

    def _weigh_step_ends(self, discount: float | Floats) -> Floats:
        """Return the discounted time that the start, and then each step's end, stands for, in the question's unit."""
        middles = (np.arange(self.question.horizon_length // self.step) + 0.5) * self.step / YEAR
        halves = (1 + np.asarray(discount)[..., None]) ** -middles * self.step / self.question.unit_length / 2
        weights = np.zeros((*halves.shape[:-1], len(middles) + 1))
        weights[..., :-1] += halves
        weights[..., 1:] += halves
        return weights

    def _find_covariance_root(self, weights: Floats) -> Floats:
        """Return the symmetric root of the covariance of the therapies' weighted sums of risks, less their mean."""
        sums = [LinearisedRisk(0.0, _sum_loadings(curves, weights)) for curves in self.curves]
        covariance = np.array([[first.covariance(second) for second in sums] for first in sums])
        centring = np.eye(len(sums)) - 1 / len(sums)
        variances, axes = np.linalg.eigh(centring @ covariance @ centring)
        root: Floats = axes * np.sqrt(variances.clip(0)) @ axes.T
        return root


def _sum_loadings(curves: Sequence[Sequence[LinearisedRisk]], weights: Floats) -> Mapping[Hashable, Floats]:
    """Return the loadings of a sum of risks, whose weights are outcome x step."""
    total: dict[Hashable, Floats] = {}
    for outcome, step in np.argwhere(weights).tolist():
        add_loadings(total, curves[outcome][step].loadings, weights[outcome, step])
    return total
