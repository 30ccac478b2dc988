"""The interface that every read-out implements.

A *read-out* is the way in which an outcome's risk is worked out, and a model file picks one with `readout:`. Its
`Predictor` class owns all that is particular to it: its checks on the model file, its parameters and its learning.

A *slice* is one time step of a patient's episode, and its *findings* are the states of the model's nodes. An *interval*
is a stretch of time after it, such as 6 to 12 hours. A *lesson* is a training example: a slice, and whether the outcome
began in the interval. A *revision* is an incremental update on a batch of lessons.

To add a read-out, subclass `Predictor` in a new module, set `readout`, write `predict_with_variances`, and list the
class in `registry.py`. The other methods have defaults that learn Dirichlet counts. `abilities.py` has optional extras.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes import Counts, Network
from wardcast.bayes.continuous import ContinuousPosterior
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.learning.reshaping import reshape_counts
from wardcast.bayes.uncertainty import beta_interval
from wardcast.errors import WardcastError
from wardcast.evaluation.performance import MetricEstimate
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork
from wardcast.model.moving_nodes import check_moving_nodes
from wardcast.model.ordering import list_ordered_nodes
from wardcast.model.pooling import DisclosureLimit
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import HasStepHazard, Intervenable
from wardcast.predictors.held_out import HeldOutRisks, predict_held_out
from wardcast.spec.checks import SpecError
from wardcast.spec.clinical import find_effects
from wardcast.spec.schema import ModelSpec

WARM_START_SHARE = 0.1
"""The share of the evidence of the version in service (the champion) that its refit (a challenger) starts with."""


class GroupStanding(NamedTuple):
    """How a predictor has done in one group of patients, and so what it gives them."""

    group: str
    auroc: MetricEstimate | None  # cross-validated by its fit, with a 95% interval; None if there were too few patients
    falls_back: bool  # whether the group is given its own rate, since the predictor has not beaten chance in it


@dataclass(frozen=True, eq=False)
class Predictor(LearnedNetwork[OutcomeInterval], ABC):
    """Predicts an outcome's onset in one interval, given none before it, and learns from that interval's lessons.

    The protocol is `fit`, `update`, `predict`, and from `LearnedNetwork` also `save`, `load`, `inherit`, `pool`,
    `withhold` and `describe`. A predictor is immutable: whatever learns returns a new one.

    Attributes:
        readout: The name that picks this class in a model file.
        traits: How it wants its networks built and its inputs prepared.
        altered_network: Tables to predict from in place of the posterior, for a what-if or a sensitivity analysis.

    """

    readout: ClassVar[str]
    traits: ClassVar[ReadoutTraits] = ReadoutTraits()

    altered_network: Network | None = field(default=None, kw_only=True)

    @property
    def interval(self) -> OutcomeInterval:
        """The interval that it predicts for, which is its network's definition."""
        return self.definition

    @property
    def network(self) -> Network:
        """The network that predictions use. The outcome is node 0."""
        return self.altered_network or self.posterior

    # Reading a model file

    @classmethod
    def handles(cls, spec: ModelSpec, outcome: str) -> bool:
        """Return whether the model file asks for this class for an outcome."""
        return spec.outcomes[outcome].readout == cls.readout

    @classmethod
    def describe_method(cls) -> str:
        """Return the method's name, as a phrase for a report."""
        return f"the {cls.readout} read-out"

    @classmethod
    def check_outcome(cls, spec: ModelSpec, outcome: str) -> None:
        """Raise a `SpecError` if an outcome's settings or arcs do not suit this read-out. No network is built yet."""
        if "weights" in spec.outcomes[outcome].model_fields_set:
            raise SpecError(("outcomes", outcome, "weights"), 'Weights need "readout: weighted".')

    @classmethod
    def check_interval(cls, interval: OutcomeInterval) -> None:
        """Raise a `SpecError` if a node of the interval's network does not suit this read-out."""
        spec = interval.spec
        for name in filter(spec.is_continuous, interval.structure.names):
            if not cls.traits.takes_continuous_nodes:
                message = (
                    f'{cls.describe_method().capitalize()} reads only states. Give {name} "cuts" in place of this, '
                    f'or give {interval.outcome_name} "readout: gaussian" or "readout: hazard".'
                )
                raise SpecError(("nodes", name, "continuous"), message)
        if interval.previous_nodes:
            if not issubclass(cls, HasStepHazard):
                message = f'{cls.describe_method().capitalize()} holds the findings still. Use "readout: exact".'
                raise SpecError(("nodes", min(interval.previous_nodes)), message)
            check_moving_nodes(interval)
        if not cls.traits.keeps_order and (ordered_nodes := list_ordered_nodes(interval)):
            message = (
                f"The model file says which way {ordered_nodes[0]} is worse, and {cls.describe_method()} cannot keep "
                f'to that. Give {interval.outcome_name} "readout: weighted" or a regression prior, or remove "worse".'
            )
            raise SpecError(("nodes", ordered_nodes[0]), message)
        for name in interval.structure.names[1:]:
            if spec.has_soft_evidence(name) and not cls.traits.infers_unknown_inputs:
                raise SpecError(("nodes", name), "Soft evidence counts only towards an exact outcome.")
            if find_effects(spec, name, "starting_effects") and not cls.traits.has_starting_effects:
                raise SpecError(("nodes", name), 'Starting effects need "readout: weighted". Use least effects.')
            is_treatment = any(spec.variables[variable].treatment for variable in spec.nodes[name].variables)
            if is_treatment and not issubclass(cls, Intervenable):
                message = f"A {cls.readout} read-out is not causal. Remove treatment from its variable, or use exact."
                raise SpecError(("nodes", name), message)

    @classmethod
    def parameter_meanings(cls, interval: OutcomeInterval) -> list[object]:
        """Return any settings, beside the graph, that saved parameters depend on. They join the model's fingerprint."""
        return []

    @property
    def starting_shares(self) -> dict[str, float]:
        """For each node with starting effects, the multiple of them that now applies, in log odds."""
        return {}

    # Learning

    @classmethod
    def fit(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Return a predictor that is fitted from its priors up, on one interval's lessons.

        Its counts are marked as *inherited*. The *local* counts are kept for what a store goes on to learn itself.
        """
        return cls.from_priors(interval).count(lessons).as_inherited()

    @classmethod
    def fit_and_cross_validate(cls, interval: OutcomeInterval, lessons: LessonBatch) -> tuple[Self, HeldOutRisks]:
        """Return what `fit` does, and the risks that fits on the other patients give each patient's lessons.

        A class whose `fit` cross-validates anyway overrides this, so that the work is done once.
        """
        return cls.fit(interval, lessons), predict_held_out(partial(cls.fit, interval), lessons)

    def fit_alike(self, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Return a fit on other lessons that keeps any structure which this one's `fit` chose, and none of its numbers.

        `interval` has the same nodes and states as this predictor's.
        """
        return self.fit(interval, lessons)

    def join_structures(self, sites: Sequence[Self]) -> Self:
        """Return a template for `fit_alike` with the structure that several sites' fits chose, whatever their cuts."""
        return self

    def count(self, lessons: LessonBatch) -> Self:
        """Add lessons to the local counts, and change nothing else. A negative weight takes a lesson back exactly."""
        cases = self.interval.to_cases(lessons.findings, lessons.labels)
        counts = self.local_counts.add(cases, lessons.weights)
        if self.interval.previous_nodes:
            # A move counts in full even if follow-up ended soon after, or those that lead to leaving would seem rare.
            unlabelled_cases = self.interval.to_cases(lessons.findings)
            tables = replace(counts, sparse=None).add(unlabelled_cases, lessons.slice_weights - lessons.weights)
            counts = replace(counts, values=tables.values)
        return replace(self, local_counts=counts)

    def update(self, lessons: LessonBatch, served: LessonBatch, served_by: Callable[[int], Self]) -> Self:
        """Return the predictor that has also learned a revision's lessons.

        Args:
            lessons: All the new lessons, including those of negative weight, which take earlier ones back.
            served: Each slice that was scored live, once, with the findings that it had then and its latest label.
                Parameters that cannot take a lesson back should learn from these alone.
            served_by: Returns this interval's predictor in an earlier version, given one of `served.served_versions`.

        """
        return self.count(lessons)

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Return a challenger, which starts warm from this predictor and is fitted on recent lessons.

        `interval` has the same nodes as this predictor's, and may have other arcs. The batches are as in `update`.
        """
        challenger = replace(self.from_priors(interval), inherited_counts=self._warm_start_counts(interval))
        return challenger.count(lessons)

    def extend(self, lessons: LessonBatch, served: LessonBatch) -> Self | None:
        """Return a challenger with more structure, beside the arcs, for what this one misses in recent lessons.

        It is None if the read-out has no such structure, or none helps. The batches are as in `update`.
        """
        return None

    def _warm_start_counts(self, interval: OutcomeInterval) -> Counts:
        """Return a small share of the counts, rearranged for the interval's arcs."""
        reshaped = reshape_counts(self.total_counts, interval.structure)
        return replace(self.total_counts, structure=reshaped.structure, values=reshaped.values).fade(WARM_START_SHARE)

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Return an edited model's predictor, with what `old` had learned of each node whose meaning is unchanged.

        Nothing carries over from another read-out: counts without their weights would give uncalibrated risks.
        """
        if isinstance(old, Predictor) and old.readout == cls.readout:
            return super().inherit(definition, old)
        return cls.from_priors(definition)

    def _find_min_counts(self, limit: DisclosureLimit) -> Floats:
        """Allow smaller counts where a patient gives fewer cases: to an onset, and to one stretch of elapsed time."""
        structure = self.interval.structure
        min_counts = super()._find_min_counts(limit)
        for name, family in zip(structure.names, structure.families, strict=True):
            if 0 in family:
                by_label = np.moveaxis(structure.table(min_counts, name), family.index(0), 0)
                by_label[1] = limit.min_onset_cases(self.interval.slices_per_onset)
            for axis, member in enumerate(structure.names[node] for node in family):
                if member in self.interval.spec.nodes and self.interval.spec.nodes[member].elapsed:
                    by_stretch = np.moveaxis(structure.table(min_counts, name), axis, -1)
                    slice_counts = np.diff(np.floor([-1, *self.interval.discretiser.cuts[member]])).clip(1)
                    bounded = by_stretch[..., : len(slice_counts)]  # the last stretch has no end
                    np.minimum(bounded, limit.min_patients * slice_counts, out=bounded)
        return min_counts

    # Predicting

    @abstractmethod
    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and how far the doubt about the parameters could move them.

        A slice's result must not depend on the other rows of its batch. Any finding may be `UNOBSERVED`.

        Args:
            features: The slices to predict for.
            steps: Which steps ahead to report on, counted from 0, in rising order. With `traits.repeats_one_step`, the
                interval is one time step, repeated to reach a horizon. Otherwise this is always `[0]`: the interval.

        Returns:
            The probability of an onset by the end of every step up to the last of `steps`, as slice x step; and its
            posterior variance at each of `steps`, as slice x `len(steps)`. With `[0]`, each has one column.

        """

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset by the end of each step, as slice x step."""
        risks, _ = self.predict_with_variances(features, [step_count - 1])
        return risks

    def predict_hazards(self, features: FeatureBatch) -> Floats:
        """Return the probability of an onset in the first step, for slices that were stored as lessons."""
        return self.predict(features)[:, 0]

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return how much the risk at each of `steps` varies over the states of the unobserved findings.

        The shape is slice x `len(steps)`. The default is zeros.
        """
        return np.zeros((len(features), len(steps)))

    def credible_bounds(self, risks: Floats, variances: Floats) -> Floats:
        """Return a 90% credible interval for each risk, with a last axis of (low, high), from a Beta distribution."""
        pairs = zip(risks.ravel().tolist(), variances.ravel().tolist(), strict=True)
        return np.reshape([beta_interval(risk, variance) for risk, variance in pairs], (*risks.shape, 2))

    def list_cautions(self, features: FeatureBatch) -> list[str]:
        """Return, for each slice, any sentences that must be shown wherever its risk is. The default has none."""
        return [""] * len(features)

    def list_standings(self) -> list[GroupStanding]:
        """Return the standing of each group that the predictor judges apart. The default judges none."""
        return []

    @property
    def input_marginals(self) -> Mapping[str, ContinuousPosterior]:
        """Each continuous node's distribution among all the patients, by its name."""
        return {}

    def infer_node(self, features: FeatureBatch, name: str, label: int = UNOBSERVED) -> Floats | ContinuousPosterior:
        """Return an input's posterior in the only slice of a batch: its states' probabilities, or its distribution.

        `label` is the outcome's state, if that is given. It is asked only where there are continuous nodes.
        """
        raise WardcastError(f"The read-out of {self.interval.outcome_name} cannot say what {name} is likely to be.")

    def check_query_evidence(self, evidence: Evidence) -> None:
        """Raise if `network` cannot answer an ad hoc query with this evidence.

        With a sparse table, `network` lacks the arcs into the outcome, so the outcome as evidence would change nothing.
        """
        if self.traits.has_sparse_table and self.interval.outcome_name in evidence:
            raise WardcastError(f"{self.interval.outcome_name} has a regression, so it cannot be evidence.")

    def with_network(self, network: Network) -> Self:
        """Return a predictor that predicts from other tables. It is for asking questions, and must not learn."""
        return replace(self, altered_network=network)
