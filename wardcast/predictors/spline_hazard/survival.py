"""Slices' forecasts: survival under each way to fill in their unknown inputs, and how sure that is.

A *slice* is one time step of a patient, and a *completion* is one such way. An unknown input keeps one value for the
whole forecast, so it is survival that is averaged, and not each step's hazard. The *clock* counts the episode's time.
"""

from functools import cached_property

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.predictors.completions import variance_between
from wardcast.predictors.hazard_terms import spread_over_weights
from wardcast.predictors.spline_hazard.coding import SplineCoding
from wardcast.predictors.spline_hazard.design import spread_over_groups
from wardcast.predictors.spline_hazard.regression import GroupWeights
from wardcast.predictors.spline_hazard.unknown_inputs import Completions

_MAX_LOG_ODDS = 300
"""Each of the two parts of a log odds is kept below this, so that the product of their odds is finite."""


class SurvivalCurves:
    """The forecasts of some slices that have the same completions, and the same clock's state in each step.

    `known_terms` is slice x term, with 0 for a covariate that is unknown.

    Attributes:
        risks: Slice x step: the probability of an onset by the step's end, averaged over the completions.

    """

    def __init__(
        self,
        coding: SplineCoding,
        weights: GroupWeights,
        known_terms: Floats,
        completions: Completions,
        clock_by_step: Ints,
    ) -> None:
        self._weights = weights
        self._known_terms = known_terms
        self._completions = completions
        self._possible_groups = np.bincount(completions.groups).nonzero()[0]
        self._baseline_terms = coding.baseline_terms[clock_by_step]
        self._period_terms = coding.period_terms[clock_by_step]

        # The odds are a slice's part times a completion's. Unlike BLAS, einsum gives equal slices exactly equal sums.
        baseline_count, period_count = coding.period_terms.shape
        groups = completions.groups
        effects = weights.means[:, baseline_count:].reshape(len(weights.means), period_count, len(coding.term_names))
        effects_by_step = np.einsum("sp,gpt->sgt", self._period_terms, effects)
        baselines = np.einsum("sb,gb->sg", self._baseline_terms, weights.means[:, :baseline_count])
        if len(self._possible_groups) == 1:
            own_effects = effects_by_step[:, groups[0]]
            slice_odds = _to_odds(np.einsum("st,rt->sr", own_effects, known_terms))[:, :, None]
            completion_odds = _to_odds(
                baselines[:, groups[:1]] + own_effects[:, completions.term_places] @ completions.terms.T
            )
        else:
            slice_odds = _to_odds(np.einsum("sgt,rt->srg", effects_by_step, known_terms))[:, :, groups]
            unknown_effects = effects_by_step[:, :, completions.term_places]
            from_terms = np.einsum("sct,ct->sc", unknown_effects[:, groups], completions.terms)
            completion_odds = _to_odds(baselines[:, groups] + from_terms)
        self._odds = slice_odds * completion_odds[:, None, :]  # step x slice x completion
        self._survival = 1 / (1 + self._odds)
        for step in range(1, len(clock_by_step)):
            self._survival[step] *= self._survival[step - 1]

        # Averaged as offsets, so that patients who are given one rate tie exactly, whatever is unknown of each.
        first = self._survival[:, :, 0]
        offsets = np.einsum("src,c->sr", self._survival - first[:, :, None], completions.probabilities)
        self.risks: Floats = (1 - first - offsets).T

    def compute_parameter_variances(self, step: int) -> Floats:
        """Return the posterior variance of each slice's risk by the end of `step`, by the delta method."""
        mean_gradients = self._completions.probabilities @ self._compute_gradients(step)
        gradients = self._expand_gradients(mean_gradients[:, None, :])[:, 0]
        variances: Floats = ((gradients @ self._covariance) * gradients).sum(axis=1)
        return variances

    def compute_input_variances(self, step: int) -> Floats:
        """Return the variance of that risk between the completions, with the doubt about what sets them apart."""
        probabilities = self._completions.probabilities
        deviations = self._compute_gradients(step)
        deviations -= (probabilities @ deviations)[:, None, :]
        slice_count, completion_count, width = deviations.shape
        if completion_count > width:  # it is then less work to shorten the covariance
            basis = self._expand_gradients(np.broadcast_to(np.eye(width), (slice_count, width, width)))
            covariance = basis @ self._covariance @ basis.transpose(0, 2, 1)
        else:
            deviations = self._expand_gradients(deviations)
            covariance = self._covariance
        from_weights = np.einsum("rcw,rcw->rc", deviations @ covariance, deviations) @ probabilities
        variances: Floats = variance_between(self._survival[step].T, probabilities) + from_weights
        return variances

    @cached_property
    def _covariance(self) -> Floats:
        """The covariance of the weights of the groups that the slices may be in."""
        weight_count = self._weights.means.shape[1]
        places = (self._possible_groups[:, None] * weight_count + np.arange(weight_count)).ravel()
        covariance: Floats = self._weights.covariance.take(places, axis=0).take(places, axis=1)
        return covariance

    def _compute_gradients(self, step: int) -> Floats:
        """Return slice x completion x short weight: the gradient of the risk by the end of `step`.

        A slice's known terms are the same in every completion. So they share one *short* weight, as a term of 1.
        """
        _, slice_count, completion_count = self._odds.shape
        odds = self._odds[: step + 1]
        by_log_odds = (self._survival[step] * odds / (1 + odds)).reshape(step + 1, -1).T
        terms = np.column_stack([np.ones(completion_count), self._completions.terms])
        gradients = spread_over_weights(
            by_log_odds @ self._baseline_terms[: step + 1],
            by_log_odds @ self._period_terms[: step + 1],
            np.tile(terms, (slice_count, 1)),
        )
        if len(self._possible_groups) > 1:
            is_in_group = np.equal.outer(self._completions.groups, self._possible_groups)
            gradients = spread_over_groups(np.tile(is_in_group, (slice_count, 1)), gradients)
        return gradients.reshape(slice_count, completion_count, -1)

    def _expand_gradients(self, gradients: Floats) -> Floats:
        """Turn slice x row x short weight into slice x row x weight of `_covariance`."""
        slice_count, row_count, _ = gradients.shape
        shape = slice_count, row_count, len(self._possible_groups)
        by_group = gradients.reshape(*shape, -1)
        baseline_count = self._baseline_terms.shape[1]
        short_effects = by_group[..., baseline_count:].reshape(*shape, self._period_terms.shape[1], -1)
        effects = short_effects[..., :1] * self._known_terms[:, None, None, None, :]
        effects[..., self._completions.term_places] = short_effects[..., 1:]
        by_weight = np.concatenate([by_group[..., :baseline_count], effects.reshape(*shape, -1)], axis=-1)
        return by_weight.reshape(slice_count, row_count, -1)


def _to_odds(log_odds: Floats) -> Floats:
    return np.exp(np.minimum(log_odds, _MAX_LOG_ODDS))
