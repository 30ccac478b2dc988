"""The `hazard` read-out: a discrete-time logistic hazard whose parents are discrete, uncut or splines.

It learns two regressions side by side, each with partially pooled weights for every group: one on all the parents, and
one on time alone, which is the group's own *rate*. A group is given its rate, with a caution, until the first has been
shown to beat chance in that group.

The *hazard* is the probability of an onset in one time step, given none before. A *slice* is one time step of a
patient, and a *lesson* is a labelled slice. The *clock* is the parent that counts time in the episode, and the others
are *covariates*. `docs/modelling/hazards.md` is the manual.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from math import exp, log
from typing import Any, Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.evaluation.performance import MetricEstimate
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.log_odds import expit
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.ordering import list_order_meanings
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import Explainable, QuestionSubject, SensitivityAnalysable, TunableParameter
from wardcast.predictors.base import WARM_START_SHARE, GroupStanding
from wardcast.predictors.continuous_predictor import ContinuousPredictor
from wardcast.predictors.hazard_terms import has_regression_shape, spread_over_weights
from wardcast.predictors.held_out import HasQuickEstimate, HeldOutRisks, predict_held_out, thin_lessons
from wardcast.predictors.spline_hazard import checks, inheritance, rare_cells
from wardcast.predictors.spline_hazard.chance_tests import ChanceTests
from wardcast.predictors.spline_hazard.coding import SplineCoding
from wardcast.predictors.spline_hazard.design import GroupedDesign
from wardcast.predictors.spline_hazard.likelihood import QuadraticLikelihood
from wardcast.predictors.spline_hazard.regression import GroupWeights, PooledRegression
from wardcast.predictors.spline_hazard.survival import SurvivalCurves
from wardcast.predictors.spline_hazard.unknown_inputs import (
    EncodedSlices,
    draw_standard_normals,
    encode_slices,
    vary_node,
)
from wardcast.spec.checks import SpecError
from wardcast.spec.display import name_node, name_outcome, uncapitalise
from wardcast.spec.schema import ModelSpec

_PAIRS_FOR_AN_AVERAGE = 256
_MIN_ONSETS_FOR_A_RATE = 3
"""An intercept's information is about the number of onsets that it has learned from."""
_LIKELIHOODS = ("likelihood", "rate_likelihood")


@dataclass(frozen=True, eq=False)
class SplineHazard(ContinuousPredictor, Explainable, SensitivityAnalysable, HasQuickEstimate):
    """Predicts from a hierarchical logistic regression of the hazard, averaged over the inputs that are unknown.

    Attributes:
        likelihood: What the regression on all the parents has learned.
        rate_likelihood: The same for the regression on time alone.
        tests: Whether the first has been shown to beat chance in each group.
        altered_weights: Weights to predict from in place of the learned ones, for a sensitivity analysis.

    """

    readout = "hazard"
    traits = ReadoutTraits(
        repeats_one_step=True,
        infers_unknown_inputs=True,
        reads_values=True,
        has_sparse_table=True,
        keeps_order=True,
        takes_continuous_nodes=True,
        has_splines=True,
        has_groups=True,
    )

    likelihood: QuadraticLikelihood = field(default=QuadraticLikelihood.flat(0), kw_only=True)
    rate_likelihood: QuadraticLikelihood = field(default=QuadraticLikelihood.flat(0), kw_only=True)
    tests: ChanceTests = field(default=ChanceTests.untested(0, 0), kw_only=True)
    altered_weights: GroupWeights | None = field(default=None, kw_only=True)

    # The regressions

    @cached_property
    def coding(self) -> SplineCoding:
        """How the parents become terms."""
        return SplineCoding(self.interval, self.total_counts, self.inputs.names)

    @cached_property
    def _term_means(self) -> Floats:
        """Each term's mean in the learned distribution of the inputs."""
        structure = self.interval.structure
        covariates = self.coding.covariates
        nothing_known = np.full((1, len(structure.nodes)), UNOBSERVED, np.int8)
        [marginals] = self.posterior.run(covariates, nothing_known).marginals
        means, deviations = self.input_network.marginal_moments
        sample = means + deviations * draw_standard_normals(_PAIRS_FOR_AN_AVERAGE, len(means))
        return self.coding.average_terms({node: marginals[structure.state_slice(node)] for node in covariates}, sample)

    @cached_property
    def _term_units(self) -> Floats:
        _, deviations = self.input_network.marginal_moments
        return self.coding.list_term_units(deviations)

    @cached_property
    def _base_rate(self) -> float:
        by_label = self.total_counts.table(self.interval.outcome_name).clip(min=0)
        return self.coding.estimate_base_rate(by_label[1], by_label.sum())

    @cached_property
    def _regression(self) -> PooledRegression:
        groups = self.interval.outcome_spec.groups
        return PooledRegression.on_covariates(self.coding, groups, self._base_rate, self._term_means, self._term_units)

    @cached_property
    def _rate_regression(self) -> PooledRegression:
        return PooledRegression.on_clock(self.coding, self.interval.outcome_spec.groups, self._base_rate)

    @cached_property
    def fitted_weights(self) -> GroupWeights:
        """The posterior of the regression on all the parents, whether or not a group is given it."""
        return self._regression.solve(self.likelihood)

    @cached_property
    def _falls_back(self) -> Mask:
        """Whether each group is given its rate."""
        return ~self.tests.has_passed & self.interval.outcome_spec.fall_back

    @cached_property
    def _knows_own_rate(self) -> Mask:
        """Whether each group's rate rests on its own patients, and not on the prior or the other groups."""
        intercept_information = np.diag(self.rate_likelihood.information)[:: len(self.coding.baseline_terms)]
        return intercept_information >= _MIN_ONSETS_FOR_A_RATE

    @cached_property
    def _served_weights(self) -> GroupWeights:
        if self.altered_weights or not self._falls_back.any():
            return self.altered_weights or self.fitted_weights
        return self._rate_regression.solve(self.rate_likelihood).where(self._falls_back, self.fitted_weights)

    # Reading a model file

    @classmethod
    def describe_method(cls) -> str:
        """Return the method's name, as a phrase for a report."""
        return "a logistic regression of the hazard"

    @classmethod
    def check_outcome(cls, spec: ModelSpec, outcome: str) -> None:
        """Refuse children, two clocks, and a prior for the rows of a table."""
        super().check_outcome(spec, outcome)
        if not has_regression_shape(spec, outcome):
            message = "A hazard has parents only, and at most one of them is elapsed. Point each arc at the outcome."
            raise SpecError(("outcomes", outcome, "readout"), message)
        prior = spec.priors.get(outcome)
        if prior and (prior.noisy or isinstance(prior.rows, dict)):
            raise SpecError(("priors", outcome), 'A hazard has no table. Give at most one row, and a "regression".')

    @classmethod
    def check_interval(cls, interval: OutcomeInterval) -> None:
        """Refuse an order that could not be kept, a grouping node that is none, and too many weights."""
        super().check_interval(interval)
        checks.check_groups(interval)
        checks.check_orders(interval)
        checks.check_size(interval, super().from_priors(interval).coding)

    @classmethod
    def parameter_meanings(cls, interval: OutcomeInterval) -> list[object]:
        """Return the grouping node and the terms' names, which hold the knots."""
        coding = super().from_priors(interval).coding
        return [coding.group, coding.term_names]

    # Learning

    @classmethod
    def from_priors(cls, definition: OutcomeInterval) -> Self:
        """Return a predictor that has learned nothing, and has passed no test."""
        predictor = super().from_priors(definition)
        coding = predictor.coding
        group_count = len(coding.group_names)
        baseline_count, period_count = coding.period_terms.shape
        effect_count = period_count * (len(coding.term_names) + len(coding.covariates))
        return replace(
            predictor,
            likelihood=QuadraticLikelihood.flat(group_count * (baseline_count + effect_count)),
            rate_likelihood=QuadraticLikelihood.flat(group_count * baseline_count),
            tests=ChanceTests.untested(group_count, baseline_count),
        )

    @classmethod
    def fit(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Return a fit on the lessons, which cross-validation has judged in each group."""
        predictor, _ = cls.fit_and_cross_validate(interval, lessons)
        return predictor

    @classmethod
    def fit_and_cross_validate(cls, interval: OutcomeInterval, lessons: LessonBatch) -> tuple[Self, HeldOutRisks]:
        """Return the fit, and the held-out hazards of its regression on all the parents."""
        predictor = cls._fit_untested(interval, lessons)
        held_out = predict_held_out(lambda training: cls._fit_untested(interval, training)._without_fallback(), lessons)
        cases = interval.to_cases(held_out.lessons.findings)
        coding = predictor.coding
        tests = predictor.tests.with_cross_validation(held_out, coding.read_groups(cases), coding.read_clock(cases))
        return replace(predictor, tests=tests), held_out

    @classmethod
    def _fit_untested(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        counted = cls.from_priors(interval).count(lessons).as_inherited()
        return counted._learn(thin_lessons(lessons), drops_rare_cells=True)

    def update(self, lessons: LessonBatch, served: LessonBatch, served_by: Callable[[int], Self]) -> Self:
        """Put the regression on trial with the served lessons, and then learn all the lessons.

        Like counts, the likelihoods take in corrections and history that came late, so a death that is recorded late
        still counts. Unlike counts, they take a lesson back only approximately.
        """
        tests = self.tests
        if len(served):
            cases = self.interval.to_cases(served.findings)
            hazards = self._without_fallback().estimate_hazards(served.features)
            tests = tests.continue_trial(served, hazards, self.coding.read_groups(cases), self.coding.read_clock(cases))
        return replace(self.count(lessons)._learn(lessons), tests=tests)

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Return a challenger that starts warm and keeps these verdicts: it is itself tested before it is served."""
        challenger = replace(super().refit(interval, lessons, served), tests=self.tests)
        return challenger._with_likelihoods(lambda name: getattr(self, name).fade(WARM_START_SHARE))._learn(lessons)

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Discount the likelihoods with the counts. At the first revision, all that they hold is inherited."""
        aged = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        return aged._with_likelihoods(lambda name: getattr(self, name).fade(inherited_share * recent_share))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Carry over what was learned of each unchanged covariate, and the verdicts if none has changed or gone."""
        predictor = super().inherit(definition, old)
        if not isinstance(old, SplineHazard):
            return predictor
        coding = predictor.coding
        baseline = inheritance.describe_baseline(definition, coding)
        is_comparable = baseline == inheritance.describe_baseline(old.interval, old.coding)
        if not (is_comparable and np.array_equal(coding.period_terms, old.coding.period_terms)):
            return predictor
        covariates = inheritance.describe_covariates(definition, coding)
        old_covariates = inheritance.describe_covariates(old.interval, old.coding)
        likelihood = old.likelihood.transform(inheritance.map_weights(coding, covariates, old.coding, old_covariates))
        predictor = replace(predictor, likelihood=likelihood)
        least_weights = predictor._rate_regression.fixed_weights, old._rate_regression.fixed_weights
        if np.array_equal(*(weights[weights != 0] for weights in least_weights)):
            predictor = replace(predictor, rate_likelihood=old.rate_likelihood)
        meanings = [*covariates, *list_order_meanings(definition)]
        keeps_all = all(meaning in meanings for meaning in (*old_covariates, *list_order_meanings(old.interval)))
        return replace(predictor, tests=old.tests) if keeps_all else predictor

    @classmethod
    def pool(cls, definition: OutcomeInterval, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Add up what the sites' likelihoods have gained, and weigh their tests together."""
        pooled = super().pool(definition, contributions)

        def add_gains(name: str) -> QuadraticLikelihood:
            total: QuadraticLikelihood = getattr(pooled, name)
            for site in contributions:
                total = total.plus(getattr(site.network, name), site.share).plus(getattr(site.start, name), -site.share)
            return total

        tests = pooled.tests.pool([site.network.tests for site in contributions])
        return replace(pooled._with_likelihoods(add_gains), tests=tests)

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Also leave out the likelihoods' rare cells, and the counts of the trial in service."""
        withheld = super().withhold(start, limit)
        min_onsets = limit.min_onset_cases(1)
        if not min_onsets:
            return withheld
        cells = {
            "likelihood": rare_cells.list_cells(self.coding, self._term_units),
            "rate_likelihood": rare_cells.list_clock_cells(self.coding),
        }

        def without_rare_gains(name: str) -> QuadraticLikelihood:
            gains = getattr(self, name).plus(getattr(start, name), -1)
            return rare_cells.without_few_onsets(gains, cells[name], min_onsets).plus(getattr(start, name))

        tests = replace(self.tests, log_likelihoods=start.tests.log_likelihoods, label_counts=start.tests.label_counts)
        return replace(withheld._with_likelihoods(without_rare_gains), tests=tests)

    def _with_likelihoods(self, find: Callable[[str], QuadraticLikelihood]) -> Self:
        """Return the predictor with both likelihoods replaced, given a function of the field's name."""
        return replace(self, likelihood=find("likelihood"), rate_likelihood=find("rate_likelihood"))

    def _without_fallback(self) -> Self:
        return replace(self, tests=self.tests.waive())

    def _learn(self, lessons: LessonBatch, *, drops_rare_cells: bool = False) -> Self:
        """Add lessons that are already counted to both likelihoods. An unknown input takes its expected value."""
        if not len(lessons):
            return self
        coding = self.coding
        slices = encode_slices(self, coding, lessons.features)
        terms, group_shares = slices.average(len(coding.group_names))
        deviations = terms - slices.is_unknown[:, coding.term_owners] * self._term_means
        rows = self._spread_over_time(slices, np.hstack([deviations, slices.is_unknown]))
        design = GroupedDesign.from_shares(group_shares, rows)
        likelihood = self._regression.learn(self.likelihood, design, lessons, np.zeros(len(lessons)))
        if drops_rare_cells:
            cells = rare_cells.list_cells(coding, self._term_units)
            likelihood = rare_cells.without_few_patients(likelihood, cells, design, lessons.patient_checksums)

        rate_design = GroupedDesign.from_shares(group_shares, coding.baseline_terms[slices.clock_states])
        least_effects = self._spread_over_time(slices, terms) @ self._rate_regression.fixed_weights[0]
        rate_likelihood = self._rate_regression.learn(self.rate_likelihood, rate_design, lessons, least_effects)
        return replace(self, likelihood=likelihood, rate_likelihood=rate_likelihood)

    def _spread_over_time(self, slices: EncodedSlices, terms: Floats) -> Floats:
        """Return the slices' rows of one group's design matrix."""
        clock_states = slices.clock_states
        return spread_over_weights(
            self.coding.baseline_terms[clock_states], self.coding.period_terms[clock_states], terms
        )

    # Storing and describing

    @property
    def weight_vector(self) -> Floats:
        """Every group's weights in the regression on all the parents."""
        return self.fitted_weights.means.ravel()

    def node_weight(self, node: int) -> float | None:
        """Return None, since a node has a weight for each of its terms and groups."""
        return None

    def save(self) -> NamedArrays:
        """Add the likelihoods and the tests."""
        arrays = {**super().save(), **self.tests.save()}
        for name in _LIKELIHOODS:
            likelihood = getattr(self, name)
            arrays |= {f"{name}.{part.name}": getattr(likelihood, part.name) for part in fields(likelihood)}
        return arrays

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Read the likelihoods and the tests too."""
        loaded = replace(super().load(definition, arrays), tests=ChanceTests.load(arrays))
        return loaded._with_likelihoods(
            lambda name: QuadraticLikelihood(arrays[f"{name}.information"], arrays[f"{name}.slope"])
        )

    def describe(self) -> dict[str, Any]:
        """Add each group's tests, and each term's odds ratio at the start followed by its factor at each change."""
        coding = self.coding
        effects = self.fitted_weights.means[:, len(coding.baseline_terms) :]
        odds_ratios = np.exp(effects.reshape(len(effects), coding.period_terms.shape[1], len(coding.term_names)))
        groups = {
            standing.group: {
                "falls_back": standing.falls_back,
                "auroc": standing.auroc and standing.auroc._asdict(),
                "trial_log_ratio": float(log_ratio),
                "odds_ratios": dict(zip(coding.term_names, by_period.T.tolist(), strict=True)),
            }
            for standing, log_ratio, by_period in zip(
                self.list_standings(), self.tests.log_ratios, odds_ratios, strict=True
            )
        }
        return {"groups": groups} | super().describe()

    def list_standings(self) -> list[GroupStanding]:
        """Return each group's cross-validated AUROC, and whether it is given its rate."""
        aurocs = [None if np.isnan(auroc[0]) else MetricEstimate(*auroc) for auroc in self.tests.aurocs.tolist()]
        return list(map(GroupStanding, self.coding.group_names, aurocs, self._falls_back.tolist()))

    # Predicting

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset by the end of each step, as slice x step."""
        risks = np.empty((len(features), step_count))
        for rows, curves in self._forecast(features, step_count):
            risks[rows] = curves.risks
        return risks

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances from the doubt about the weights."""
        risks = np.empty((len(features), steps[-1] + 1))
        variances = np.empty((len(features), len(steps)))
        for rows, curves in self._forecast(features, steps[-1] + 1, has_gradients=True):
            risks[rows] = curves.risks
            variances[rows] = np.column_stack([curves.compute_parameter_variances(step) for step in steps])
        return risks, variances

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return the variance of the risk over the ways to fill in each slice's unknown inputs."""
        variances = np.zeros((len(features), len(steps)))
        for rows, curves in self._forecast(features, steps[-1] + 1, has_gradients=True, min_completions=2):
            variances[rows] = np.column_stack([curves.compute_input_variances(step) for step in steps])
        return variances

    def predict_hazards(self, features: FeatureBatch) -> Floats:
        """Return each slice's hazard, taking the time in the episode from the clock's state."""
        slices = encode_slices(self, self.coding, features)
        hazards = np.empty(len(features))
        for rows, completions in slices.iterate_blocks(slices.clock_states, width=1):
            clock_by_step = slices.clock_states[rows[:1]]
            terms = slices.known_terms[rows]
            curves = SurvivalCurves(self.coding, self._served_weights, terms, completions, clock_by_step)
            hazards[rows] = curves.risks[:, 0]
        return hazards

    def estimate_hazards(self, features: FeatureBatch) -> Floats:
        """Return all the slices' hazards at once. An unknown input takes its expected value, as in learning."""
        slices = encode_slices(self, self.coding, features)
        terms, group_shares = slices.average(len(self.coding.group_names))
        log_odds = self._spread_over_time(slices, terms) @ self._served_weights.means.T
        hazards: Floats = (expit(log_odds) * group_shares).sum(axis=1)
        return hazards

    def list_cautions(self, features: FeatureBatch) -> list[str]:
        """Say of each slice that is given its group's rate that it is."""
        groups = self.coding.read_groups(self.interval.to_cases(features.findings))
        return [self._cautions[group] for group in groups.tolist()]

    @cached_property
    def _cautions(self) -> dict[int, str]:
        """The caution for each group by number, and under `UNOBSERVED` for a patient whose group is unknown."""
        spec = self.interval.spec
        groups = self.interval.outcome_spec.groups
        risk = f"The risk of {name_outcome(spec, self.interval.outcome_name)}"
        least_effects = ", beyond their stated least effects" if self._rate_regression.fixed_weights.any() else ""
        reason = (
            f"and does not count this patient's own findings{least_effects}. "
            "The model has not been shown to tell such patients apart better than chance."
        )

        def describe(group: int, whose: str) -> str:
            if not self._falls_back[group]:
                return ""
            if self._knows_own_rate[group]:
                return f"{risk} is the average for {whose}, {reason}"
            return f"{risk} is only a guess at the average for {whose}, from few or no outcomes, {reason}"

        if not groups:
            return {0: describe(0, "all patients")}
        grouping = uncapitalise(name_node(spec, groups.by))
        cautions = {
            group: describe(group, f"this group ({grouping}: {name})")
            for group, name in enumerate(self.coding.group_names)
        }
        in_part = f"{risk} is averaged over groups, as the {grouping} is unknown. For some it is only the group's rate."
        return cautions | {UNOBSERVED: in_part if self._falls_back.any() else ""}

    def _forecast(
        self, features: FeatureBatch, step_count: int, *, has_gradients: bool = False, min_completions: int = 1
    ) -> Iterator[tuple[Ints, SurvivalCurves]]:
        """Yield some slices' numbers and their forecasts, in no order, if there are so many ways to fill them in."""
        coding = self.coding
        slices = encode_slices(self, coding, features)
        width = max(step_count, self._served_weights.means.shape[1]) if has_gradients else step_count
        for rows, completions in slices.iterate_blocks(features.elapsed, width, min_completions):
            clock_by_step = coding.advance_clock(features.elapsed[rows[0]], step_count)
            terms = slices.known_terms[rows]
            yield rows, SurvivalCurves(coding, self._served_weights, terms, completions, clock_by_step)

    # Abilities

    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return each parent's arc to the outcome, whose strength is how far the parent can move this risk."""
        outcome = self.interval.outcome_name
        paths: dict[str, list[InfluencePath]] = {node: [] for node in nodes}
        for node in paths.keys() & self.interval.graph.nodes[0].parents:
            variants, _ = vary_node(self, subject.build_feature_batch([{node: UNOBSERVED}]), node)
            strength = float(np.ptp(subject.predict_risks(variants)))
            paths[node].append(InfluencePath([node, outcome], (node, outcome), strength))
        return paths

    def measure_conflict(self, evidence: Evidence) -> float:
        """Return 0, for not known: the evidence holds states, and no values."""
        return 0.0

    def joint_with_result(self, subject: QuestionSubject, node: str, results: list[int], risk: float) -> Floats:
        """Weigh the risk after each result by how likely it is. A continuous node's results are its quantiles."""
        unmeasured = replace(subject.build_feature_batch([{node: UNOBSERVED}]), soft_evidence=[subject.soft_evidence])
        variants, probabilities = vary_node(self, unmeasured, node)
        risks = subject.predict_risks(variants)
        joint: Floats = np.array([1 - risks, risks]) * probabilities
        return joint

    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield each term's odds ratio at the start, in the groups that the patient may be in and that count it."""
        coding = self.coding
        [own_group] = coding.read_groups(self.interval.to_cases(features.findings[:1]))
        for group, group_name in enumerate(coding.group_names):
            if own_group not in (group, UNOBSERVED) or self._falls_back[group]:
                continue
            effects = self.fitted_weights.means[group, len(coding.baseline_terms) :]
            for term, name in enumerate(coding.term_names):
                odds_ratio = exp(effects[term] * self._term_units[term])
                unit = " per SD" if coding.covariates[coding.term_owners[term]] in coding.splines else ""
                where = f" in {group_name}" if own_group == UNOBSERVED else ""
                set_to = partial(self._with_odds_ratio, group, term)
                yield TunableParameter(f"odds ratio of {name}{unit}{where}", odds_ratio, odds_ratio, set_to)

    def _with_odds_ratio(self, group: int, term: int, odds_ratio: float) -> Self:
        """Move one odds ratio, and the intercept so that the hazard of an average patient stays put."""
        means = self._served_weights.means.copy()
        position = len(self.coding.baseline_terms) + term
        change = log(odds_ratio) / self._term_units[term] - means[group, position]
        means[group, position] += change
        means[group, 0] -= change * self._term_means[term]
        return replace(self, altered_weights=self._served_weights._replace(means=means))
