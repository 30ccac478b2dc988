"""The `weighted` read-out: the log odds are a weighted sum of each finding's log likelihood ratio.

With every weight at 1 that is the network's own posterior, naive Bayes, which counts correlated findings in full and
so is far too sure. The weights are a logistic regression that undoes this. `design_matrix.py` lists their terms.

A *read-out* is a method of prediction. A *finding* is one node's state in a *slice*, which is one time step of a
patient. A *lesson* is a labelled slice, and it was *served* if that slice was scored live. `lessons.weights` are sample
weights, and not the regression's. A *context* is a yes/no test, such as being on oxygen, that changes what the findings
mean.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Counts
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath, arc_strength
from wardcast.bayes.uncertainty import CREDIBLE_LEVEL
from wardcast.evaluation.logistic import expit, logit
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.model.count_inheritance import find_shared_parents
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.networks import list_stated_arcs
from wardcast.model.priors import stated_pseudo_counts
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import (
    AdditiveLogOdds,
    Explainable,
    LogOddsTerms,
    QuestionSubject,
    SensitivityAnalysable,
    TunableParameter,
)
from wardcast.predictors.base import Predictor
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.table_sensitivity import list_influential_cells
from wardcast.predictors.weighted.contexts import ContextCounts, Contexts, compile_contexts
from wardcast.predictors.weighted.cross_fitting import build_out_of_fold_design, count_by_fold, sum_counts
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder, name_terms
from wardcast.predictors.weighted.pooled_priors import pair_cells, pool_tables
from wardcast.predictors.weighted.uncertainty import LogOddsUncertainty
from wardcast.predictors.weighted.weight_priors import inherit_weights, stated_weight_prior, warm_start_prior
from wardcast.records.times import DAY
from wardcast.spec.schema import ModelSpec
from wardcast.spec.validation import SpecError

_NORMAL_BOUNDS = np.array([-1, 1]) * NormalDist().inv_cdf((1 + CREDIBLE_LEVEL) / 2)


@dataclass(frozen=True, eq=False)
class WeightedNaiveBayes(Predictor, Explainable, AdditiveLogOdds, SensitivityAnalysable):
    """Predicts from Dirichlet tables of the outcome's children, with a learned weight on each.

    Attributes:
        contexts: The model file's contexts. If there are any, the counts are `ContextCounts`.
        weights: The posterior over the weights, in the order of `term_names`.

    """

    readout = "weighted"
    traits = ReadoutTraits(min_dated_share=1 / 3)  # the weights can let each dated onset stand for undated ones

    contexts: Contexts
    weights: GaussianWeights

    @property
    def term_names(self) -> tuple[str, ...]:
        """What each weight is for. The outcome's name stands for the intercept."""
        return name_terms(self.interval, self.contexts)

    @property
    def weight_vector(self) -> Floats:
        """The mean of the weights."""
        return self.weights.mean

    @cached_property
    def pseudo_counts(self) -> Floats:
        """The stated priors, and a pooled one for each child of the outcome that states none."""
        interval = self.interval
        structure = interval.structure
        stated = stated_pseudo_counts(interval.spec, interval.prior_means, self.total_counts)
        pseudo_counts = stated.copy()
        pooling = interval.outcome_spec.weights.pooling
        pseudo_counts[pair_cells(structure).cells] = pool_tables(structure, self.total_counts.values, pooling)
        for name in interval.spec.priors.keys() & structure.names:
            structure.table(pseudo_counts, name)[:] = structure.table(stated, name)
        return pseudo_counts

    @cached_property
    def design(self) -> DesignMatrixBuilder:
        """What turns findings into the terms that the weights multiply."""
        shifts = None
        if isinstance(self.total_counts, ContextCounts):
            pooling = self.interval.outcome_spec.weights.pooling
            shifts = self.total_counts.estimate_shifts(pooling, self._slices_per_onset)
        return DesignMatrixBuilder(self.interval, self.network, self.contexts, shifts)

    @property
    def _slices_per_onset(self) -> int:
        interval = self.interval
        return max(1, (interval.until - interval.after) // interval.slice_length)

    @cached_property
    def _uncertainty(self) -> LogOddsUncertainty:
        counts = self.total_counts.values
        return LogOddsUncertainty(self.design, self.weights, counts, self.pseudo_counts, self._slices_per_onset)

    # Reading a model file

    @classmethod
    def check_outcome(cls, spec: ModelSpec, outcome: str) -> None:
        """Refuse any arc from an observed node into the outcome."""
        for arc in list_stated_arcs(spec):
            if arc.child == outcome and arc.parent in spec.nodes:
                message = f"A weighted outcome has children and no parents. Write from: {outcome}, to: {arc.parent}."
                raise SpecError(arc.key_path, message)

    @classmethod
    def check_interval(cls, interval: OutcomeInterval) -> None:
        """Also refuse a context that names a node, state or cut which the network lacks."""
        super().check_interval(interval)
        compile_contexts(interval)

    @classmethod
    def parameter_meanings(cls, interval: OutcomeInterval) -> list[object]:
        """Return the terms and what each context means, if there are contexts."""
        contexts = compile_contexts(interval)
        return [name_terms(interval, contexts), contexts.meanings(interval)] if contexts else []

    # Parameters

    @classmethod
    def no_counts(cls, definition: OutcomeInterval) -> Counts:
        """Return empty counts, which include the contexts' tables if there are contexts."""
        contexts = compile_contexts(definition)
        return ContextCounts.empty(definition.structure, contexts) if contexts else super().no_counts(definition)

    @classmethod
    def from_priors(cls, definition: OutcomeInterval) -> Self:
        """Return a predictor with no counts, and with the weights that the model file states."""
        return cls(
            definition,
            inherited_counts=cls.no_counts(definition),
            local_counts=cls.no_counts(definition),
            contexts=compile_contexts(definition),
            weights=stated_weight_prior(definition, base_rate=definition.prior_means[1]),
        )

    def save(self) -> NamedArrays:
        """Return the counts, the contexts' counts and the weights."""
        arrays = dict(super().save())
        for name, counts in (("inherited", self.inherited_counts), ("counts", self.local_counts)):
            if isinstance(counts, ContextCounts):
                arrays[f"{name}.within"] = counts.within
        return arrays | {"mean": self.weights.mean, "precision": self.weights.precision}

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Return the predictor whose `save` gave these arrays."""
        predictor = super().load(definition, arrays)
        for name, counts in (("inherited", predictor.inherited_counts), ("counts", predictor.local_counts)):
            if isinstance(counts, ContextCounts):
                counts.within[:] = arrays[f"{name}.within"]
        return replace(predictor, weights=GaussianWeights(arrays["mean"], arrays["precision"]))

    def describe(self) -> dict[str, Any]:
        """Add the contexts' weights and counts, if there are contexts."""
        if not (isinstance(self.local_counts, ContextCounts) and isinstance(self.inherited_counts, ContextCounts)):
            return super().describe()
        node_count = len(self.interval.structure.nodes)
        return {
            "terms": dict(zip(self.term_names[node_count:], self.weights.mean[node_count:].tolist(), strict=True)),
            "contexts": {
                "counts": self.local_counts.describe_contexts(),
                "inherited_counts": self.inherited_counts.describe_contexts(),
            },
            **super().describe(),
        }

    # Learning

    @classmethod
    def fit(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Count the lessons, and fit the weights on cross-fitted terms."""
        base_rate = float(np.average(lessons.labels, weights=lessons.weights))
        untrained = replace(cls.from_priors(interval), weights=stated_weight_prior(interval, base_rate))
        return untrained._cross_fit(lessons, lessons).as_inherited()

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Return a warm-started refit that counts the `lessons`, and fits its weights on the `served` ones."""
        warm_start = replace(
            self.from_priors(interval),
            inherited_counts=self._warm_start_counts(interval),
            weights=warm_start_prior(self.weights, self.interval, interval),
        )
        return warm_start._cross_fit(lessons, served)

    def _cross_fit(self, count_lessons: LessonBatch, weight_lessons: LessonBatch) -> Self:
        """Learn the local counts and the weights of a predictor that has no local counts. Its weights are the prior."""
        fold_counts = count_by_fold(self.interval, self.local_counts, count_lessons)
        design = build_out_of_fold_design(
            weight_lessons,
            self.inherited_counts,
            fold_counts,
            len(self.term_names),
            builder_for=lambda counts: replace(self, inherited_counts=counts).design,
        )
        weights = self.weights.fit(design, weight_lessons.labels, weight_lessons.weights)
        return replace(self, local_counts=sum_counts(fold_counts), weights=weights)

    def update(self, lessons: LessonBatch, served: LessonBatch, served_by: Callable[[int], Self]) -> Self:
        """Count the lessons, and move the weights by one Newton step on the served ones.

        Each slice's terms come from the version that served it. Later counts already hold the same stay's outcome, and
        would make its findings look better than they are.
        """
        predictor = self.count(lessons)
        if not len(served):
            return predictor
        design = np.empty((len(served), len(self.weights.mean)))
        for version_number in np.unique(served.served_versions).tolist():
            rows = served.served_versions == version_number
            design[rows] = served_by(version_number).design.build(served.findings[rows])
        return replace(predictor, weights=self.weights.update(design, served.labels, served.weights))

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Also loosen the weights, and let the intercept drift so that it can follow a change in incidence."""
        predictor = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        intercept_variance = self.interval.outcome_spec.weights.daily_drift**2 * elapsed / DAY
        return replace(predictor, weights=self.weights.forget(inherited_share, intercept_variance))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Also carry over the counts of unchanged contexts, and the weights of all unchanged tables and contexts."""
        predictor = super().inherit(definition, old)
        if not isinstance(old, WeightedNaiveBayes):
            return predictor
        shared_parents = find_shared_parents(definition, old.interval)
        nodes = definition.structure.nodes
        kept_terms = [node.name for node in nodes if shared_parents.get(node.name) == node.parents]
        if definition.outcome_name in shared_parents:
            for context in predictor._inherit_context_counts(old, list(shared_parents)):
                kept_terms += [f"{context} shift", f"{context} offset"]

        def keeps_its_meaning(term: str) -> bool:
            is_in_both = term in definition.spec.nodes and term in old.interval.spec.nodes
            return is_in_both and definition.node_meaning(term) == old.interval.node_meaning(term)

        # A node that only has new parents starts a new weight, so the others need not make up for it.
        dropped_terms = [term for term in old.term_names if term not in kept_terms and not keeps_its_meaning(term)]
        weights = inherit_weights(
            predictor.weights,
            old.weights,
            kept=list(map(predictor.term_names.index, kept_terms)),
            kept_in_old=list(map(old.term_names.index, kept_terms)),
            dropped_from_old=list(map(old.term_names.index, dropped_terms)),
        )
        return replace(predictor, weights=weights)

    def _inherit_context_counts(self, old: "WeightedNaiveBayes", shared_nodes: list[str]) -> list[str]:
        """Copy the counts of the unchanged contexts in place, and return their names.

        A new context starts with every inherited case outside it.
        """
        old_meanings = old.contexts.meanings(old.interval)
        meanings = self.contexts.meanings(self.interval)
        unchanged = [name for name in meanings if meanings[name] == old_meanings.get(name)]
        counts = self.inherited_counts
        old_counts = old.total_counts
        if isinstance(counts, ContextCounts) and isinstance(old_counts, ContextCounts):
            every_case = -1
            columns = [*map(self.contexts.names.index, unchanged), every_case]
            old_columns = [*map(old.contexts.names.index, unchanged), every_case]
            for name in shared_nodes:
                states = counts.structure.state_slice(counts.structure.index(name))
                old_states = old_counts.structure.state_slice(old_counts.structure.index(name))
                counts.within[:, states, columns] = old_counts.within[:, old_states, old_columns]
        return unchanged

    # Predicting

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset in the interval, as one column."""
        return self._predict_from_findings(features.findings)[:, None]

    def _predict_from_findings(self, findings: States) -> Floats:
        return self.weights.predict(self.design.build(findings))

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances from the weights and the tables, by the delta method."""
        hazards, log_odds_variances = self._uncertainty.predict_with_variances(features.findings)
        variances = log_odds_variances * (hazards * (1 - hazards)) ** 2
        return hazards[:, None], variances[:, None]

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return the variance from unobserved findings, which are taken to vary independently of each other."""
        is_unobserved = self.interval.to_cases(features.findings, labels=0) == UNOBSERVED
        variances = np.zeros((len(features), 1))
        rows = np.flatnonzero(is_unobserved.any(axis=1))
        if len(rows):
            hazards = self._predict_from_findings(features.findings[rows])
            log_odds_variances = (is_unobserved[rows] * self._uncertainty.unobserved_node_variances).sum(axis=1)
            variances[rows, 0] = log_odds_variances * (hazards * (1 - hazards)) ** 2
        return variances

    def credible_bounds(self, risks: Floats, variances: Floats) -> Floats:
        """Return a 90% credible interval for each risk, from a normal distribution of its log odds."""
        log_odds_deviations = np.sqrt(variances) / np.maximum(risks * (1 - risks), 1e-12)
        log_odds_deviations = log_odds_deviations.round(7)  # the last bits of a matrix product depend on its batch
        return expit(logit(risks)[..., None] + log_odds_deviations[..., None] * _NORMAL_BOUNDS)

    # Abilities

    def split_log_odds(self, findings: States) -> LogOddsTerms:
        """Return each finding's weighted log ratio, and what each context adds through each finding."""
        return self.design.split_log_odds(findings, self.weights.mean)

    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return each node's arc from the outcome, if it has one. No longer path counts."""
        return self._direct_paths

    @cached_property
    def _direct_paths(self) -> dict[str, list[InfluencePath]]:
        structure = self.network.structure
        outcome = self.interval.outcome_name
        paths: dict[str, list[InfluencePath]] = {name: [] for name in structure.names[1:]}
        for child in structure.children[0]:
            name = structure.names[child]
            paths[name].append(InfluencePath([name, outcome], (outcome, name), arc_strength(self.network, 0, child)))
        return paths

    def measure_conflict(self, evidence: Evidence) -> float:
        """Return 0: naive Bayes is no judge of how likely findings are together."""
        return 0.0

    def joint_with_result(self, subject: QuestionSubject, node: str, results: list[int], risk: float) -> Floats:
        """Return the joint distribution of the outcome and a test's result, as (no, yes) x result.

        The results' likelihood ratios are in proportion to the odds that this read-out gives after each. That the test
        was ordered at all does not count as evidence.
        """
        structure = self.interval.structure
        family = structure.families[structure.index(node)]
        [case] = self.interval.to_cases(subject.findings[None])
        other_parent_states = [case[parent] for parent in family[1:-1]]
        if family[0] != 0 or UNOBSERVED in other_parent_states:
            return np.array([[1 - risk], [risk]])  # the node has no term, so its result would say nothing
        given_no_onset = self.network.table(node)[(0, *other_parent_states)][results]
        hazards = self.predict_hazards(subject.build_feature_batch([{node: result} for result in results]))
        given_onset = given_no_onset * hazards / (1 - hazards)
        return np.array([(1 - risk) * given_no_onset / given_no_onset.sum(), risk * given_onset / given_onset.sum()])

    def risk_gradient(self, features: FeatureBatch, step: int) -> Floats:
        """Return the gradient of the first row's risk in each cell of the tables."""
        structure = self.interval.structure
        children = structure.children[0]
        hazard = self.predict(features)[0, 0]
        gradient = np.zeros(structure.size)
        for label, sign in enumerate((-1, 1)):
            cells = structure.cells(self.interval.to_cases(features.findings[:1], labels=label))[0, children]
            is_read = cells >= 0
            cells = cells[is_read]
            weights = self.weights.mean[children][is_read]
            gradient[cells] = sign * hazard * (1 - hazard) * weights / self.network.tables[cells]
        return gradient

    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield the cells of the tables that bear most on the first row's risk."""
        return list_influential_cells(self, self.risk_gradient(features, step), limit)
