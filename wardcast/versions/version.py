"""A model version: what a model had learned at one moment, and the risks that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from wardcast.arrays import Floats, States
from wardcast.bayes import Counts, DynamicNetwork, Network
from wardcast.model.priors import pseudo_counts
from wardcast.predictors.exact_posterior import ExactPosterior
from wardcast.predictors.forecast import Readout, Stepwise, WeightedNaiveBayes
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.logistic_hazard.predictor import LogisticHazard
from wardcast.predictors.logistic_hazard.regression import CovariateCoding, HazardRegression
from wardcast.versions.model import TRAJECTORY, Model, NetworkDefinition, OutcomeInterval


@dataclass(frozen=True, eq=False)
class Learned:
    """One network's parameters. `counts` holds this store's lessons alone, so it can be audited against them."""

    inherited_counts: Counts
    local_counts: Counts
    weights: GaussianWeights | None = None

    @property
    def total_counts(self) -> Counts:
        return self.inherited_counts.plus(self.local_counts)


def _prior(model: Model, part: NetworkDefinition, counts: Counts) -> Floats:
    weighted = isinstance(part, OutcomeInterval) and part.outcome_spec.readout == "weighted"
    pooling = part.outcome_spec.weights.pooling if weighted and isinstance(part, OutcomeInterval) else None
    return pseudo_counts(model.spec, part.prior_means, counts, pooling)


def posterior(model: Model, part: NetworkDefinition, counts: Counts) -> Network:
    return counts.network(_prior(model, part, counts))


@dataclass(frozen=True, eq=False)
class ModelVersion:
    model: Model
    learned: Mapping[str, Learned]  # by the name of each part of the model
    number: int = 1
    time: int | None = None  # of its revision; None while it has learned nothing in this store

    @classmethod
    def from_priors(cls, model: Model) -> "ModelVersion":
        learned = {}
        for part in model.networks:
            weights = None
            if isinstance(part, OutcomeInterval) and part.outcome_spec.readout == "weighted":
                weights = GaussianWeights.prior(part, rate=part.prior_means[1])
            learned[part.name] = Learned(part.zeros(), part.zeros(), weights)
        return cls(model, learned)

    @cached_property
    def _totals(self) -> dict[str, tuple[Counts, Floats]]:
        """Each network's counts and pseudo-counts."""
        totals = ((part, self.learned[part.name].total_counts) for part in self.model.networks)
        return {part.name: (total, _prior(self.model, part, total)) for part, total in totals}

    @cached_property
    def networks(self) -> dict[str, Network]:
        return {name: total.network(prior) for name, (total, prior) in self._totals.items()}

    @cached_property
    def trajectory(self) -> DynamicNetwork | None:
        return (
            DynamicNetwork(self.networks[TRAJECTORY], self.model.previous_slice_nodes)
            if self.model.trajectory
            else None
        )

    @cached_property
    def unestimated_outcomes(self) -> list[str]:
        """The outcomes for which it has neither a stated prior nor an onset to go on."""
        names, priors = list(self.model.spec.outcomes), self.model.spec.priors
        return sorted(
            {
                name
                for interval in self.model.intervals
                if not ((name := names[interval.outcome]) in priors and (priors[name].rows or priors[name].noisy))
                and not self._totals[interval.name][0].table(name)[..., 1].any()
            }
        )

    @cached_property
    def readouts(self) -> tuple[Readout, ...]:
        """One for each of the model's intervals."""
        found: list[Readout] = []
        for interval in self.model.intervals:
            own, (total, prior) = self.learned[interval.name], self._totals[interval.name]
            parts = self.model, interval, self.networks[interval.name], total.values, prior
            if total.sparse:
                found.append(
                    LogisticHazard(
                        *parts,
                        total.sparse,
                        HazardRegression.fitted(CovariateCoding(self.model, interval), parts[2], total.sparse),
                    )
                )
            else:
                found.append(WeightedNaiveBayes(*parts, own.weights, total) if own.weights else ExactPosterior(*parts))
        if self.model.spec.episode.competing and self.model.spec.step:
            rivals = [one for one in found if isinstance(one, Stepwise)]
            found = [
                replace(one, rivals=tuple(r for r in rivals if r is not one)) if isinstance(one, Stepwise) else one
                for one in found
            ]
        return tuple(found)

    def terms(self, number: int, findings: States) -> Floats:
        """Return what a weighted interval's weights multiply."""
        return cast(WeightedNaiveBayes, self.readouts[number]).terms.of(findings)

    def hazards(self, number: int, findings: States) -> Floats:
        """Return each slice's hazard for one of the model's intervals, from its findings alone."""
        return self.readouts[number].hazards(findings)
