"""The base of the read-outs that take continuous nodes. It learns their distribution beside the discrete counts.

A *read-out* is a method that turns a patient's features into a risk. A *slice* is one time step of a patient, and a
*lesson* is a labelled slice. A continuous node's *cuts* are bin edges that serve only to name its states.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.continuous import ContinuousPosterior, HybridNetwork, Mixture
from wardcast.bayes.continuous.conditioning import HybridCases
from wardcast.bayes.continuous.uncertainty import find_roots
from wardcast.bayes.evidence import encode_evidence
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.model.continuous_inputs import ContinuousInputs
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.predictors.base import WARM_START_SHARE, Predictor
from wardcast.predictors.completions import complete_case
from wardcast.spec.checks import SpecError

_RAREST_STATE = 1e-6


@dataclass(frozen=True, eq=False)
class ContinuousPredictor(Predictor):
    """A predictor that knows the joint distribution of its inputs, whether discrete or continuous.

    A subclass's traits include `takes_continuous_nodes` and `reads_values`.

    Attributes:
        inputs: The continuous nodes' statistics. They add, subtract and fade with the counts.

    """

    inputs: ContinuousInputs = field(kw_only=True)

    # Reading a model file

    @classmethod
    def check_interval(cls, interval: OutcomeInterval) -> None:
        """Refuse arcs and priors that do not suit the continuous nodes, and more unknowns than can be summed over."""
        super().check_interval(interval)
        inputs = ContinuousInputs.from_priors(interval)
        network = inputs.network(cls.no_counts(interval).network(interval.prior_means))
        try:
            network.marginals  # noqa: B018 (the query in which everything is unknown)
        except WardcastError:
            message = "The continuous nodes have too many discrete parents between them to sum over. Remove some arcs."
            raise SpecError(("arcs",), message) from None

    # Learning

    @classmethod
    def from_priors(cls, definition: OutcomeInterval) -> Self:
        """Return a predictor with no counts and no statistics."""
        inputs = ContinuousInputs.from_priors(definition)
        return cls(definition, cls.no_counts(definition), cls.no_counts(definition), inputs=inputs)

    def count(self, lessons: LessonBatch) -> Self:
        """Add lessons to the local counts and statistics. A negative weight takes a lesson back."""
        inputs = self.inputs.add(lessons.findings, lessons.features.values, lessons.weights, lessons.labels)
        return replace(super().count(lessons), inputs=inputs)

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Discount the statistics with the counts."""
        aged = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        return replace(aged, inputs=self.inputs.age(inherited_share=inherited_share, recent_share=recent_share))

    def as_inherited(self) -> Self:
        """Mark the statistics as inherited too."""
        return replace(super().as_inherited(), inputs=self.inputs.as_inherited())

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Start the challenger's statistics warm, as its counts are."""
        challenger = super().refit(interval, lessons, served)
        warm_start = ContinuousInputs.inherit(interval, self.inputs)
        warm_start = warm_start.age(inherited_share=WARM_START_SHARE, recent_share=1.0)
        return replace(challenger, inputs=challenger.inputs.plus(warm_start))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Carry over the statistics of each continuous node whose meaning is unchanged."""
        predictor = super().inherit(definition, old)
        if isinstance(old, ContinuousPredictor) and old.readout == cls.readout:
            return replace(predictor, inputs=ContinuousInputs.inherit(definition, old.inputs))
        return predictor

    @classmethod
    def pool(cls, definition: OutcomeInterval, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Add up the sites' statistics, as their counts are."""
        pooled = super().pool(definition, contributions)
        inputs = pooled.inputs
        for contribution in contributions:
            gains = contribution.network.inputs.since(contribution.start.inputs)
            inputs = inputs.plus(gains.age(inherited_share=contribution.share, recent_share=1.0))
        return replace(pooled, inputs=inputs)

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Also leave out each row of the statistics that has gained too few patients."""
        gains = self.inputs.since(start.inputs).without_small_rows(self._find_min_counts(limit))
        return replace(super().withhold(start, limit), inputs=start.inputs.as_inherited().plus(gains))

    # Storing and describing

    def count_bytes(self) -> bytes:
        """Return the counts, followed by the statistics."""
        arrays = self.inputs.as_inherited().save()
        return super().count_bytes() + b"".join(array.tobytes() for array in arrays.values())

    def save(self) -> NamedArrays:
        """Add the statistics."""
        return {**super().save(), **self.inputs.save()}

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Read the statistics too."""
        return replace(super().load(definition, arrays), inputs=ContinuousInputs.load(definition, arrays))

    def describe(self) -> dict[str, Any]:
        """Add each continuous node's regressions."""
        return super().describe() | {"continuous": self.inputs.describe()}

    # Inferring what is unknown

    @cached_property
    def input_network(self) -> HybridNetwork:
        """The joint distribution of the network's nodes, with the continuous ones uncut."""
        return self.inputs.network(self.network)

    @property
    def input_marginals(self) -> dict[str, ContinuousPosterior]:
        """Each continuous node's distribution among all the patients, by its name."""
        return dict(zip(self.inputs.names, self.input_network.marginals, strict=True))

    def scaled_values(self, features: FeatureBatch) -> Floats:
        """Return slice x continuous node: each value on its node's scale, or NaN if it is unknown.

        A question may name a node's state and give no value. The node then takes the median of that state.
        """
        scaled = self.inputs.scale(features.values)
        states = features.findings[:, self.inputs.columns]
        scaled[states == UNOBSERVED] = np.nan
        for row, node in np.argwhere(np.isnan(scaled) & (states != UNOBSERVED)).tolist():
            scaled[row, node] = self._state_medians[node][states[row, node]]
        return scaled

    def infer_inputs(self, features: FeatureBatch, also: Sequence[str] = ()) -> Mixture:
        """Return the distribution of each slice's unknown nodes, given the rest. See `HybridNetwork.condition`."""
        cases = self.interval.to_cases(features.findings)[:, self.inputs.discrete_nodes]
        return self.input_network.condition(
            cases, self.scaled_values(features), also, self.encode_soft_evidence(features)
        )

    def infer_node(self, features: FeatureBatch, name: str, label: int = UNOBSERVED) -> Floats | ContinuousPosterior:
        """Return a node's posterior in the only slice of a batch: its states' probabilities, or its distribution.

        `label` is the outcome's state, if that is given.
        """
        cases = self.interval.to_cases(features.findings, label)[:, self.inputs.discrete_nodes]
        evidence = HybridCases(cases, self.scaled_values(features), self.encode_soft_evidence(features))
        return self.input_network.infer_node(name, evidence)

    def encode_soft_evidence(self, features: FeatureBatch) -> Floats | None:
        """Return the slices' soft evidence as `input_network` takes it, or None if there is none."""
        if not any(features.soft_evidence):
            return None
        discrete = self.inputs.structure.discrete
        if continuous := [name for reports in features.soft_evidence for name in reports if name in self.inputs.names]:
            raise WardcastError(f"{continuous[0]} is continuous, so give it a value and not likelihoods.")
        relevant = [
            {name: reports[name] for name in discrete.names if name in reports} for reports in features.soft_evidence
        ]
        return encode_evidence(discrete, relevant)[1]

    def draw_inputs(self, features: FeatureBatch, count: int) -> tuple[States, Floats]:
        """Return `count` ways to fill in the only slice of a batch, drawn from its posterior with a fixed seed.

        They are the states of the discrete nodes of `input_network`, and the continuous nodes' values on their scales.
        """
        mixture = self.infer_inputs(features)
        tables = self.input_network.tables
        likelihoods = self.encode_soft_evidence(features)
        random = np.random.default_rng(0)
        components = np.searchsorted(mixture.probabilities.cumsum(), (np.arange(count) + 0.5) / count)
        cases = mixture.cases[components]
        values = mixture.means[components]
        for component in np.unique(components):
            draws = np.flatnonzero(components == component)
            every_node = range(cases.shape[1])
            completions, probabilities = complete_case(tables, mixture.cases[component], likelihoods, every_node, count)
            cases[draws] = random.choice(completions, len(draws), p=probabilities)
            root = find_roots(mixture.covariances[component])
            values[draws] += random.standard_normal((len(draws), len(root))) @ root.T
        return cases, values

    def to_interval_cases(self, mixture: Mixture) -> States:
        """Return a mixture's discrete states in the order of `network`'s nodes. The continuous ones are unobserved."""
        cases = np.full((len(mixture.cases), len(self.interval.structure.nodes)), UNOBSERVED, np.int8)
        cases[:, self.inputs.discrete_nodes] = mixture.cases
        return cases

    @cached_property
    def _state_medians(self) -> list[Floats]:
        """For each continuous node, the median of each of its states, on its scale."""
        return [
            _find_state_medians(marginal, self.interval.discretiser.cuts[name])
            for name, marginal in self.input_marginals.items()
        ]


def _find_state_medians(marginal: ContinuousPosterior, cuts: Sequence[float]) -> Floats:
    """Return the median between each pair of cuts, on the node's scale. The one state of an uncut node says nothing."""
    if not cuts:
        return np.array([np.nan])
    shares = marginal.divide_at(cuts)
    middles = (shares.cumsum() - shares / 2).clip(_RAREST_STATE, 1 - _RAREST_STATE)
    medians = np.clip([marginal.quantile(share) for share in middles], [-np.inf, *cuts], [*cuts, np.inf])
    return marginal.scale.apply(medians)
