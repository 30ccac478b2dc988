"""The `weighted` read-out: the log odds are a weighted sum of log likelihood ratios, plus interaction tables.

The first part is the *base*. With every weight at 1 it is the network's own posterior, naive Bayes, which counts
correlated findings in full and so is far too sure. The weights are a logistic regression that undoes this, and
`design_matrix.py` lists their terms. The tables, in `interactions/`, add what findings mean only together.

A *read-out* is a method of prediction. A *finding* is one node's state in a *slice*, which is one time step of a
patient. A *lesson* is a labelled slice, and it was *served* if that slice was scored live. `lessons.weights` are sample
weights, and not the regression's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath, arc_strength
from wardcast.bayes.uncertainty import CREDIBLE_LEVEL
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.log_odds import expit, logit
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.networks import list_stated_arcs
from wardcast.model.ordering import list_ordered_nodes
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import (
    AdditiveLogOdds,
    Explainable,
    NodePair,
    QuestionSubject,
    SensitivityAnalysable,
    TunableParameter,
)
from wardcast.predictors.base import Predictor
from wardcast.predictors.held_out import HeldOutRisks
from wardcast.predictors.regression.gaussian_weights import chunk_rows
from wardcast.predictors.table_sensitivity import list_influential_cells
from wardcast.predictors.weighted import relearning, site_pooling
from wardcast.predictors.weighted.contexts import compile_contexts, list_context_meanings
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder, sum_over_cells
from wardcast.predictors.weighted.fitting import WeightedFit
from wardcast.predictors.weighted.inheritance import inherit_parameters
from wardcast.predictors.weighted.interactions.attribution import compute_shapley_values, rank_pairs
from wardcast.predictors.weighted.interactions.joining import FoundTables, join_tables
from wardcast.predictors.weighted.interactions.tables import InteractionTables
from wardcast.predictors.weighted.orders import NetworkOrder
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.pooled_priors import compute_pseudo_counts
from wardcast.predictors.weighted.uncertainty import LogOddsUncertainty
from wardcast.records.times import DAY
from wardcast.spec.checks import SpecError
from wardcast.spec.schema import ModelSpec

_NORMAL_BOUNDS = np.array([-1, 1]) * NormalDist().inv_cdf((1 + CREDIBLE_LEVEL) / 2)
_LONGEST_DRIFT = 30 * DAY
"""The most of a gap between revisions that loosens the intercept. One onset labels many slices, so after years with no
lessons, as in data whose dates are shifted, the next patient alone would otherwise multiply everyone's risk."""
_SLICES_IN_CACHE = 256
"""How many slices are worked on at once. With more, the time goes on fetching memory."""


@dataclass(frozen=True, eq=False)
class WeightedNaiveBayes(Predictor, Explainable, AdditiveLogOdds, SensitivityAnalysable):
    """Predicts from Dirichlet tables of the outcome's children, with learned weights and interactions.

    Attributes:
        parameters: All that it has learned beside the counts.

    """

    readout = "weighted"
    # The weights can let each dated onset stand for undated ones.
    traits = ReadoutTraits(keeps_order=True, has_starting_effects=True, min_dated_share=1 / 3)

    parameters: WeightedParameters

    @property
    def weight_vector(self) -> Floats:
        """The mean of the base's weights. A node's own is the weight on its value."""
        return self.parameters.weights.mean

    @property
    def starting_shares(self) -> dict[str, float]:
        """For each node with starting effects, the multiple of them that now applies, in log odds."""
        starting = self.parameters.order.starting
        names = [self.interval.structure.names[node] for node in starting.nodes]
        return dict(zip(names, starting.shares.mean.tolist(), strict=True))

    @cached_property
    def pseudo_counts(self) -> Floats:
        """The stated priors, and a pooled one for each child of the outcome that states none."""
        return compute_pseudo_counts(self.interval, self.total_counts)

    @cached_property
    def design(self) -> DesignMatrixBuilder:
        """What turns cases into the terms that the weights multiply."""
        return DesignMatrixBuilder(self.network, self.parameters.order.signs)

    @cached_property
    def _cell_effects(self) -> Floats:
        """What each cell of the Dirichlet tables adds to the log odds."""
        return self.design.weigh_cells(self.weight_vector)

    @cached_property
    def _uncertainty(self) -> LogOddsUncertainty:
        counts = self.total_counts.values
        return LogOddsUncertainty(self.interval, self.design, self.parameters, counts, self.pseudo_counts)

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
        """Also refuse a context that the network cannot test, and an ordered node that is another's parent."""
        super().check_interval(interval)
        compile_contexts(interval)
        structure = interval.structure
        for name in list_ordered_nodes(interval):
            if children := structure.children[structure.index(name)]:
                child = structure.names[children[0]]
                message = (
                    f"A worse {name} could lower the risk by changing what {child} means. Remove the arc from {name} "
                    f'to {child}, since `wardcast fit` finds such interactions and keeps them in order, or "worse".'
                )
                raise SpecError(("arcs",), message)

    @classmethod
    def parameter_meanings(cls, interval: OutcomeInterval) -> list[object]:
        """Return what each context means, if there are any."""
        return list_context_meanings(interval)

    # Parameters

    @classmethod
    def from_priors(cls, definition: OutcomeInterval) -> Self:
        """Return a predictor with no counts, and with the weights and contexts that the model file states."""
        no_counts = cls.no_counts(definition)
        return cls(definition, no_counts, cls.no_counts(definition), WeightedParameters.from_priors(definition))

    def save(self) -> NamedArrays:
        """Return the counts, the weights and the interaction tables."""
        return {**super().save(), **self.parameters.save()}

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Return the predictor whose `save` gave these arrays."""
        inherited_counts = replace(cls.no_counts(definition), values=arrays["inherited"])
        local_counts = replace(inherited_counts, values=arrays["counts"])
        parameters = WeightedParameters.load(definition, arrays, inherited_counts.plus(local_counts))
        return cls(definition, inherited_counts, local_counts, parameters)

    def describe(self) -> dict[str, Any]:
        """Add the weights on being measured, the interaction tables, and how `fit` chose those."""
        return {
            **self.parameters.describe(self.interval),
            "starting_shares": self.starting_shares,
            **super().describe(),
        }

    # Learning

    @classmethod
    def fit(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Count the lessons, fit the weights on cross-fitted terms, and search for interaction tables."""
        predictor, _ = cls.fit_and_cross_validate(interval, lessons)
        return predictor

    @classmethod
    def fit_and_cross_validate(cls, interval: OutcomeInterval, lessons: LessonBatch) -> tuple[Self, HeldOutRisks]:
        """Return the fit, and the held-out risks by which its tables were chosen."""
        fit = WeightedFit(interval, lessons)
        recipe, held_out = fit.choose_recipe(interval.outcome_spec.weights.most_tables)
        return cls(interval, fit.counts, cls.no_counts(interval), fit.search_tables(recipe)), held_out

    def fit_alike(self, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Return a fit on other lessons, whose interaction tables have the same parents as this one's."""
        fit = WeightedFit(interval, lessons)
        return type(self)(interval, fit.counts, self.no_counts(interval), fit.refill_tables(self.parameters))

    def join_structures(self, sites: Sequence[Self]) -> Self:
        """Return a template whose interaction tables are taken from all the sites'."""
        found = [FoundTables(site.interval, site.parameters.tables, site.parameters.recipe) for site in sites]
        tables, recipe = join_tables(self.interval, found)
        return replace(self, parameters=replace(self.parameters, tables=tables, recipe=recipe, is_slope_fixed=True))

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Return a warm-started refit that counts the `lessons`, and fits all else on the `served` ones."""
        inherited_counts = self._warm_start_counts(interval)
        counts, parameters = relearning.refit(
            self.parameters, self.interval, interval, inherited_counts, lessons, served
        )
        return type(self)(interval, inherited_counts, counts, parameters)

    def extend(self, lessons: LessonBatch, served: LessonBatch) -> Self | None:
        """Return the predictor with new interaction tables for what it gets wrong in the `served` lessons, if any."""
        parameters = relearning.extend(self.parameters, self.interval, served, self.design)
        return replace(self, parameters=parameters) if parameters else None

    def update(self, lessons: LessonBatch, served: LessonBatch, served_by: Callable[[int], Self]) -> Self:
        """Count the lessons, and move the weights and the interaction tables by one step on the served ones.

        Each slice's terms come from the version that served it. Later counts already hold the same stay's outcome, and
        would make its findings look better than they are.
        """
        predictor = self.count(lessons)
        if not len(served):
            return predictor
        cases = self.interval.to_cases(served.findings, labels=0)
        design = np.empty((len(served), len(self.weight_vector)))
        for version_number in np.unique(served.served_versions).tolist():
            rows = served.served_versions == version_number
            design[rows] = served_by(version_number).design.build(cases[rows])
        order = NetworkOrder.from_counts(self.interval, predictor.total_counts).with_shares_of(self.parameters.order)
        parameters = replace(self.parameters, order=order).learn(design, cases, served.labels, served.weights)
        return replace(predictor, parameters=parameters)

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Also loosen the parameters, and let the intercept drift so that it can follow a change in incidence."""
        predictor = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        drift_time = min(elapsed, max(_LONGEST_DRIFT, self.interval.spec.learning.revise_every))
        intercept_variance = self.interval.outcome_spec.weights.daily_drift**2 * drift_time / DAY
        # These adapt by noisy steps, where counts adapt by adding up, so at a new hospital they are loosened less.
        kept_share = inherited_share**0.5
        weights = self.parameters.weights.forget(kept_share, intercept_variance)
        tables = self.parameters.tables.fade(kept_share * recent_share)
        return replace(predictor, parameters=replace(self.parameters, weights=weights, tables=tables))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Also carry over the weights and the interaction tables, as far as their nodes are unchanged."""
        predictor = super().inherit(definition, old)
        if not isinstance(old, WeightedNaiveBayes):
            return predictor
        parameters = inherit_parameters(definition, predictor.total_counts, old.parameters, old.interval)
        return replace(predictor, parameters=parameters)

    @classmethod
    def pool(cls, definition: OutcomeInterval, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Also pool the weights and the interaction tables, which must have the same parents at every site."""
        predictor = super().pool(definition, contributions)
        parameters = site_pooling.pool_parameters(definition, predictor.total_counts, contributions)
        predictor = replace(predictor, parameters=parameters)
        return replace(predictor, parameters=site_pooling.calibrate_intercept(predictor, contributions))

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Also take back what was learned of the weights and the interaction tables' cells that few patients have."""
        predictor = super().withhold(start, limit)
        parameters = site_pooling.withhold_parameters(self, start, predictor.total_counts, limit)
        return replace(predictor, parameters=parameters)

    # Predicting

    def compute_log_odds(self, findings: States) -> Floats:
        """Return each slice's log odds of an onset in the interval."""
        log_odds = np.empty(len(findings))
        for rows in chunk_rows(len(findings), _SLICES_IN_CACHE):
            cases = self.interval.to_cases(findings[rows], labels=0)
            base = self._sum_base(cases, self.interval.structure.cells(cases))
            log_odds[rows] = base + self.parameters.tables.sum_values(cases)
        return log_odds

    def _sum_base(self, cases: States, cells: Ints) -> Floats:
        """Return the log odds without the interaction tables. Each row is summed alone, so its batch cannot matter."""
        return sum_over_cells(self._cell_effects, cells) + self.parameters.order.sum_stated_effects(cases)

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset in the interval, as one column."""
        return expit(self.compute_log_odds(features.findings))[:, None]

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances from the weights and the tables, by the delta method."""
        tables = self.parameters.tables
        uncertainty = self._uncertainty
        log_odds = np.empty(len(features))
        variances = np.empty(len(features))
        for rows in chunk_rows(len(features), _SLICES_IN_CACHE):
            cases = self.interval.to_cases(features.findings[rows], labels=0)
            cells = self.interval.structure.cells(cases)
            table_sums, table_variances = tables.layout.sum_cells(
                cases, tables.values, uncertainty.interaction_variances
            )
            log_odds[rows] = self._sum_base(cases, cells) + table_sums
            variances[rows] = uncertainty.measure_base(cases, cells) + table_variances
        hazards = expit(log_odds)
        return hazards[:, None], (variances * (hazards * (1 - hazards)) ** 2)[:, None]

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return the variance from unobserved findings, which are taken to vary independently of each other."""
        cases = self.interval.to_cases(features.findings, labels=0)
        variances = np.zeros((len(features), 1))
        rows = np.flatnonzero((cases == UNOBSERVED).any(axis=1))
        if len(rows):
            hazards = expit(self.compute_log_odds(features.findings[rows]))
            variances[rows, 0] = self._uncertainty.measure_unobserved(cases[rows]) * (hazards * (1 - hazards)) ** 2
        return variances

    def credible_bounds(self, risks: Floats, variances: Floats) -> Floats:
        """Return a 90% credible interval for each risk, from a normal distribution of its log odds."""
        log_odds_deviations = np.sqrt(variances) / np.maximum(risks * (1 - risks), 1e-12)
        log_odds_deviations = log_odds_deviations.round(7)  # the last bits of a matrix product depend on its batch
        return expit(logit(risks)[..., None] + log_odds_deviations[..., None] * _NORMAL_BOUNDS)

    # Abilities

    @cached_property
    def normal_states(self) -> Mapping[str, int]:
        """For each input node, the state that stands for normal."""
        return dict(
            zip(self.interval.structure.names[1:], self.parameters.order.normal_states[1:].tolist(), strict=True)
        )

    def attribute_log_odds(self, findings: States, reference: States) -> Floats:
        """Return each of the model's nodes' Shapley value, through the base, the tables and its stated effects."""
        case, reference_case = self.interval.to_cases(np.stack([findings, reference]), labels=0)
        nodes = np.arange(len(case))
        stated_effects = self.parameters.order.stated_effects
        parts = stated_effects[nodes, case] - stated_effects[nodes, reference_case]
        for tables in (self._base_as_tables, self.parameters.tables):
            parts += compute_shapley_values(tables.layout, tables.values, case, reference_case)
        model_parts = np.zeros(len(findings))
        model_parts[self.interval.finding_columns[1:]] = parts[1:]
        return model_parts

    @cached_property
    def _base_as_tables(self) -> InteractionTables:
        return InteractionTables.from_network(self.interval.structure, self._cell_effects)

    def list_interacting_nodes(self, limit: int) -> list[NodePair]:
        """Return the pairs of nodes that interact most in the interaction tables."""
        names = self.interval.structure.names
        return [
            NodePair(names[pair.first], names[pair.second], pair.strength, pair.first_states, pair.second_states)
            for pair in rank_pairs(self.parameters.tables, self._uncertainty.state_shares, limit)
        ]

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
        """Return the gradient of the first row's risk in each cell of the Dirichlet tables."""
        hazard = self.predict(features)[0, 0]
        [case] = self.interval.to_cases(features.findings[:1], labels=0)
        gradient: Floats = hazard * (1 - hazard) * self.design.differentiate(case, self.weight_vector)
        return gradient

    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield the cells of the tables that bear most on the first row's risk."""
        return list_influential_cells(self, self.risk_gradient(features, step), limit)
