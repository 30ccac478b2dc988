"""The `exact` read-out for an outcome whose prior is a `regression`: a hazard with many parents.

The outcome's table would be too large to write out, so only the rows that were seen are counted. Each row has a
Dirichlet posterior whose prior mean is the regression's prediction. The network holds only the parents' own tables,
and infers those parents that are unobserved.

Where the model file says which way a node is worse, the regression is fitted to keep that *order*, and alone gives each
row's mean: a row's own few cases could set it below a better neighbour. `ordered_average` then sees to the inference.
`shrunk_table` works out the forecasts and their variances.

A *read-out* is a method of prediction, and the *hazard* is the probability of an onset in one time step, given none
before. A *slice* is one time step of a patient, and a *finding* is one node's state in it. The *clock* is the parent
that counts time in the episode, and the others are *covariates*. A *completion* fills in the unobserved ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from math import log
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Counts, Network
from wardcast.bayes.causal import Actions
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.bayes.uncertainty import table_loadings
from wardcast.distinct_rows import find_distinct_rows
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.model.count_inheritance import find_shared_parents
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.ordering import list_ordered_nodes
from wardcast.model.pooling import DisclosureLimit, SiteContribution, find_common_intercept
from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.abilities import HasStepHazard, QuestionSubject, RiskLoadings, TunableParameter
from wardcast.predictors.base import WARM_START_SHARE
from wardcast.predictors.completions import COMPLETIONS_FOR_A_WIDTH, complete_case
from wardcast.predictors.hazard_terms import (
    CovariateCoding,
    describe_obstacle_to_order,
    find_orders,
    has_regression_shape,
)
from wardcast.predictors.held_out import HasQuickEstimate
from wardcast.predictors.logistic_hazard import questions
from wardcast.predictors.logistic_hazard.design import HazardDesign
from wardcast.predictors.logistic_hazard.ordered_average import OrderedCompletions, hide_ordered_findings
from wardcast.predictors.logistic_hazard.regression import HazardRegression
from wardcast.predictors.logistic_hazard.row_summary import RowSummary, count_support, subtract_rows
from wardcast.predictors.logistic_hazard.seen_rows import SeenRows
from wardcast.predictors.logistic_hazard.shrunk_table import ShrunkTable, SurvivalForecast
from wardcast.predictors.logistic_hazard.step_hazard import RegressionStepHazard
from wardcast.predictors.network_hazard import NetworkHazard, SliceEvidence
from wardcast.predictors.recent_risks import predict_or_recall
from wardcast.predictors.regression.gaussian_weights import chunk_rows
from wardcast.spec.checks import SpecError
from wardcast.spec.schema import ModelSpec

_MAX_COMPLETIONS = 20_000
"""The most combinations of the unobserved parents' states to sum over. If there are more, this many are sampled."""
_CASES_IN_A_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class LogisticHazard(NetworkHazard, HasQuickEstimate, HasStepHazard):
    """Predicts from a sparse table of the hazard, shrunk towards a logistic regression.

    Attributes:
        altered_regression: A regression to use in place of the fitted one, for a sensitivity analysis.
        summary: What stands in for rows that stayed at their own site, if there are any. It counts as inherited.

    """

    traits = ReadoutTraits(repeats_one_step=True, infers_unknown_inputs=True, has_sparse_table=True, keeps_order=True)

    altered_regression: HazardRegression | None = field(default=None, kw_only=True)
    summary: RowSummary | None = field(default=None, kw_only=True)

    @property
    def rows(self) -> SparseCounts:
        """The counted rows of the outcome's table. Each holds the parents' states, then the label."""
        return _sparse_rows(self.total_counts)

    @cached_property
    def regression(self) -> HazardRegression:
        """The regression that is fitted to `rows` and any `summary`."""
        if self.altered_regression:
            return self.altered_regression
        coding = CovariateCoding(self.interval, find_orders(self.interval, self.total_counts))
        return HazardRegression.fit(coding, self.posterior, self.rows, self.summary)

    @cached_property
    def _table(self) -> ShrunkTable:
        """The outcome's table. A seen row's own counts move it away from the regression, unless there is an order."""
        coding = self.regression.coding
        rows = _sparse_rows(self.no_counts(self.interval)) if coding.orders else self.rows
        return ShrunkTable(self.regression, SeenRows(rows, coding, len(self.interval.structure.nodes)))

    # Reading a model file

    @staticmethod
    def has_regression_prior(spec: ModelSpec, outcome: str) -> bool:
        """Return whether an outcome's entry under `priors` has a `regression`."""
        return outcome in spec.priors and spec.priors[outcome].regression is not None

    @classmethod
    def handles(cls, spec: ModelSpec, outcome: str) -> bool:
        """Return whether the outcome is exact and has a regression."""
        return super().handles(spec, outcome) and cls.has_regression_prior(spec, outcome)

    @classmethod
    def describe_method(cls) -> str:
        """Return the method's name, as a phrase for a report."""
        return "a logistic prior"

    @classmethod
    def check_outcome(cls, spec: ModelSpec, outcome: str) -> None:
        """Refuse an outcome that has children, or two clocks among its parents."""
        super().check_outcome(spec, outcome)
        if not has_regression_shape(spec, outcome):
            message = "An outcome with a regression has parents only, and at most one of them is elapsed."
            raise SpecError(("priors", outcome, "regression"), message)

    @classmethod
    def check_interval(cls, interval: OutcomeInterval) -> None:
        """Refuse an order that the regression could not keep."""
        super().check_interval(interval)
        for name in list_ordered_nodes(interval):
            if obstacle := describe_obstacle_to_order(interval, name):
                raise SpecError(("nodes", name), obstacle)

    # Parameters

    @classmethod
    def no_counts(cls, definition: OutcomeInterval) -> Counts:
        """Return empty counts that include the outcome's sparse table."""
        return Counts.zeros(definition.structure, (*definition.sparse_parents, 0))

    def count_bytes(self) -> bytes:
        """Return the parents' counts, followed by the seen rows and any summary of others."""
        summary_bytes = self.summary.pull.tobytes() if self.summary else b""
        return super().count_bytes() + self.rows.states.tobytes() + self.rows.weights.tobytes() + summary_bytes

    def save(self) -> NamedArrays:
        """Return the parents' tables and the seen rows. The regression is fitted again from those."""
        arrays = dict(super().save())
        for name, counts in (("inherited", self.inherited_counts), ("counts", self.local_counts)):
            arrays[f"{name}.states"] = _sparse_rows(counts).states
            arrays[f"{name}.weights"] = _sparse_rows(counts).weights
        return {**arrays, **self.summary.save()} if self.summary else arrays

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Return the predictor whose `save` gave these arrays."""
        family = (*definition.sparse_parents, 0)

        def load_counts(name: str) -> Counts:
            rows = SparseCounts(family, arrays[f"{name}.states"], arrays[f"{name}.weights"])
            return Counts(definition.structure, arrays[name], rows)

        return cls(definition, load_counts("inherited"), load_counts("counts"), summary=RowSummary.load(family, arrays))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Carry over the old outcome's rows too, whether sparse or not. A new parent was unobserved in each."""
        predictor = super().inherit(definition, old)
        shared_nodes = find_shared_parents(definition, old.definition)
        if not isinstance(old, NetworkHazard) or definition.outcome_name not in shared_nodes:
            return predictor
        if isinstance(old, LogisticHazard):
            old_rows = old.rows
        else:
            table = old.total_counts.table(definition.outcome_name)
            old_rows = SparseCounts(
                old.interval.structure.families[0], np.argwhere(table).astype(np.int8), table[table > 0]
            )

        def carry_over(rows: SparseCounts) -> SparseCounts:
            cases = np.full((len(rows.weights), len(definition.structure.nodes)), UNOBSERVED, np.int8)
            for column, old_node in enumerate(rows.family):
                name = old.definition.structure.names[old_node]
                if name in shared_nodes:
                    cases[:, definition.structure.index(name)] = rows.states[:, column]
            return _sparse_rows(predictor.inherited_counts).add(cases, rows.weights)

        summary = None
        if isinstance(old, LogisticHazard) and old.summary:
            support = carry_over(old.summary.support)
            summary = old.summary.recode(old.regression.coding, predictor.regression.coding, shared_nodes, support)
        return predictor._with_evidence(carry_over(old_rows), summary)

    def _with_evidence(self, rows: SparseCounts, summary: RowSummary | None) -> Self:
        """Return the predictor with other inherited rows, and another summary."""
        return replace(self, inherited_counts=replace(self.inherited_counts, sparse=rows), summary=summary)

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Also discount the summary, as the inherited rows are."""
        predictor = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        return replace(predictor, summary=self.summary and self.summary.fade(inherited_share * recent_share))

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Also start from a share of the summary."""
        challenger = super().refit(interval, lessons, served)
        return replace(challenger, summary=self.summary and self.summary.fade(WARM_START_SHARE))

    @classmethod
    def pool(cls, definition: OutcomeInterval, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Also add up the rows, which is exact, and the summaries of any rows that were withheld."""
        predictor = super().pool(definition, contributions)
        rows = predictor.rows
        summaries = []
        for part in contributions:
            rows = rows.plus(subtract_rows(part.network.rows, part.start.rows).fade(part.share))
            if part.network.summary and (gained := part.network.summary.minus(part.start.summary)):
                summaries.append(gained.fade(part.share))
        if not summaries:
            return predictor._with_evidence(rows, None)

        # A quadratic holds only near its own site's hazard, and would favour the sites where that is high.
        summary = reduce(RowSummary.plus, summaries)
        raw_weights = predictor._with_evidence(rows, summary).regression.raw_weights
        offsets = np.array([site.measure_offset(raw_weights) for site in summaries])
        change = find_common_intercept(np.array([site.label_counts for site in summaries]), offsets)
        return predictor._with_evidence(rows, summary.shift_intercept(change + summary.measure_offset(raw_weights)))

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Also put a summary in place of the rows that were counted since `start`, whatever the limit."""
        predictor = super().withhold(start, limit)
        own_rows = subtract_rows(self.rows, start.rows)
        if not len(own_rows.weights):
            return predictor
        spec = self.interval.spec
        regression = self.regression
        names = self.interval.structure.names
        treatments = [
            node
            for node in regression.coding.covariates
            if any(spec.variables[variable].treatment for variable in spec.nodes[names[node]].variables)
        ]
        summary = RowSummary.from_rows(
            regression.coding,
            HazardDesign.from_counts(regression.coding, self.posterior, own_rows),
            regression.raw_weights,
            count_support(own_rows, treatments, limit.min_cases),
            limit.min_cases,
        )
        return predictor._with_evidence(start.rows, summary.plus(self.summary))

    def describe(self) -> dict[str, Any]:
        """Add the seen rows, and each term's odds ratio at the start followed by its factor at each change."""
        odds_ratios = np.exp(self.regression.log_odds_ratios.T).tolist()
        regression = {
            "odds_ratios": dict(zip(self.regression.coding.term_names, odds_ratios, strict=True)),
            "rows": self.rows.states.tolist(),
            "counts": self.rows.weights.tolist(),
        }
        return {"regression": regression} | super().describe()

    def with_network(self, network: Network) -> Self:
        """Return a predictor that infers unobserved parents from other tables, and keeps this regression."""
        return replace(self, altered_network=network, altered_regression=self.regression)

    # Predicting

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset by the end of each step, as slice x step."""
        return predict_or_recall(self._predict_distinct, features, step_count)

    def _predict_distinct(self, features: FeatureBatch, step_count: int) -> Floats:
        """Return what `predict` does, working out equal slices once."""
        cases = self.interval.to_cases(features.findings)
        distinct = find_distinct_rows(len(cases), self._list_distinguishing_columns(features, cases))
        features = features if len(cases) == 1 else features.select(distinct.examples)
        cases = cases[distinct.examples]
        risks = np.empty((len(cases), step_count))
        for rows, evidence in self._group_alike_slices(features, cases):
            risks[rows] = self._predict_alike(
                cases[rows], evidence.likelihoods, self._clock_states(evidence, step_count)
            )
        return risks[distinct.groups]

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances from the rows and from the regression, by the delta method."""
        step_count = steps[-1] + 1
        cases = self.interval.to_cases(features.findings)
        risks = np.empty((len(cases), step_count))
        variances = np.empty((len(cases), len(steps)))
        for rows, evidence in self._group_alike_slices(features, cases):
            clock_by_step = self._clock_states(evidence, step_count)
            if UNOBSERVED in evidence.case[self.regression.coding.covariates]:
                risks[rows] = self._predict_alike(cases[rows], evidence.likelihoods, clock_by_step)
                for row in rows.tolist():
                    forecast = self._forecast(evidence._replace(case=cases[row]), clock_by_step, _MAX_COMPLETIONS)
                    variances[row] = [self._table.compute_parameter_variance(forecast, step) for step in steps]
                continue
            for chunk in chunk_rows(len(rows), _CASES_IN_A_CHUNK):
                block = rows[chunk]
                forecast = self._table.forecast_completions(
                    cases[block], cases[block], np.ones(len(block)), clock_by_step
                )
                risks[block] = 1 - forecast.survival
                for column, step in enumerate(steps):
                    variances[block, column] = self._table.compute_completion_variances(forecast, step)
        return risks, variances

    def estimate_hazards(self, features: FeatureBatch) -> Floats:
        """Return all the slices' hazards at once. An unobserved covariate takes its expected value, as in the fit."""
        cases = self.interval.to_cases(features.findings)
        return self._table.estimate_hazards(cases, self.regression.coding.encode_expected(self.network, cases))

    def _clock_states(self, evidence: SliceEvidence, step_count: int) -> Ints:
        return self.regression.coding.advance_clock(evidence.elapsed, step_count)

    def _list_distinguishing_columns(self, features: FeatureBatch, cases: States) -> Iterator[NDArray[Any]]:
        """Yield columns, such that slices which are equal in all of them have the same evidence."""
        yield from np.ascontiguousarray(cases.T)
        yield features.elapsed
        if any(features.soft_evidence):
            yield np.array([row if reports else -1 for row, reports in enumerate(features.soft_evidence)])

    def _group_alike_slices(self, features: FeatureBatch, cases: States) -> Iterator[tuple[Ints, SliceEvidence]]:
        """Yield the slices that have the same clock and the same completions, with the evidence of the first."""
        if len(cases) == 1:
            yield np.zeros(1, np.int64), next(self._iterate_slices(features))
            return
        coding = self.regression.coding
        situations = hide_ordered_findings(cases, coding.orders)
        situations[(cases[:, coding.covariates] != UNOBSERVED).all(axis=1)] = 0  # nothing is left to infer
        alike = find_distinct_rows(len(cases), self._list_distinguishing_columns(features, situations))
        yield from zip(alike.list_members(), self._iterate_slices(features.select(alike.examples)), strict=True)

    def _predict_alike(self, cases: States, likelihoods: Floats | None, clock_by_step: Ints) -> Floats:
        """Return case x step: the risks of cases that share their completions, given the clock's state in each step."""
        coding = self.regression.coding
        states = cases[:, coding.covariates]
        if UNOBSERVED not in states[0]:
            nothing = np.empty((1, 0), np.int8)
            chunks = chunk_rows(len(cases), _CASES_IN_A_CHUNK)
            return np.vstack(
                [self._table.predict_completed(states[chunk], nothing, clock_by_step)[:, 0] for chunk in chunks]
            )
        completions = OrderedCompletions.from_case(
            self.network, cases[0], likelihoods, coding.covariates, coding.orders, _MAX_COMPLETIONS
        )
        risks = []
        for chunk in chunk_rows(len(cases), max(1, _CASES_IN_A_CHUNK // max(completions.probabilities.shape))):
            by_completion = self._table.predict_completed(states[chunk], completions.states, clock_by_step)
            risks.append(completions.average(cases[chunk], by_completion))
        return np.vstack(risks)

    def _forecast(self, evidence: SliceEvidence, clock_by_step: Ints, max_completions: int) -> SurvivalForecast:
        """Work out one slice's hazards and survival, given the clock's state in each step."""
        completions, probabilities = complete_case(
            self.network, evidence.case, evidence.likelihoods, self.regression.coding.covariates, max_completions
        )
        return self._table.forecast_completions(evidence.case[None], completions, probabilities, clock_by_step)

    def _predict_hazard(self, case: States) -> float:
        clock_by_step = self.regression.coding.read_clock(case[None])
        return float(self._predict_alike(case[None], None, clock_by_step)[0, 0])

    def _input_variance(self, evidence: SliceEvidence, steps: Sequence[int]) -> Floats:
        forecast = self._forecast(evidence, self._clock_states(evidence, steps[-1] + 1), COMPLETIONS_FOR_A_WIDTH)
        return self._table.compute_input_variances(forecast, steps)

    # Abilities

    @property
    def step_hazard(self) -> RegressionStepHazard:
        """The seen rows, shrunk towards the regression."""
        return RegressionStepHazard(self.regression, self.rows, self._table.seen_rows)

    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return each node's strongest paths through the outcome's parents."""
        hard_nodes, soft_nodes = self._split_evidence_nodes(subject, nodes)
        return questions.trace_paths(self.interval, self.network, subject, nodes, hard_nodes, soft_nodes)

    def find_risk_loadings(self, features: FeatureBatch, step: int) -> RiskLoadings:
        """Return the loadings on the regression, on each row that the risk reads, and on the parents' own tables."""
        evidence = next(self._iterate_slices(features))
        covariates = self.regression.coding.covariates
        completions, probabilities = complete_case(
            self.network, evidence.case, evidence.likelihoods, covariates, COMPLETIONS_FOR_A_WIDTH
        )
        clock_by_step = self._clock_states(evidence, step + 1)
        forecast = self._table.forecast_completions(evidence.case[None], completions, probabilities, clock_by_step)
        loadings = self._table.find_loadings(forecast, step)
        if len(completions) > 1:
            risks = 1 - forecast.survival[:, step]
            table_gradient = questions.find_table_gradient(
                self.network, covariates, evidence, completions, probabilities, risks
            )
            loadings["tables"] = table_loadings(self.network, table_gradient, self._effective_row_sizes)
        return loadings

    def find_unsupported(self, actions: Actions, evidence: Evidence, findings: States) -> list[str]:
        """Also name each finding with which the treatment is hardly seen: a regression would give any an effect."""
        reasons = super().find_unsupported(actions, evidence, findings)
        [case] = self.interval.to_cases(findings[None])
        rows = self.rows.plus(self.summary.support) if self.summary else self.rows
        return reasons + questions.describe_gaps(self.interval, rows, self.regression.coding.covariates, actions, case)

    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield every term's odds ratio at the start of the episode."""
        odds_ratios = np.exp(self.regression.log_odds_ratios[0]).tolist()
        for term, (name, odds_ratio) in enumerate(zip(self.regression.coding.term_names, odds_ratios, strict=True)):
            yield TunableParameter(
                f"odds ratio of {name}", odds_ratio, odds_ratio, partial(self._with_odds_ratio, term)
            )

    def _with_odds_ratio(self, term: int, odds_ratio: float) -> Self:
        """Move one odds ratio, and the intercept so that the hazard of a patient without that finding stays put."""
        regression = self.regression
        mean = regression.weights.mean.copy()
        position = len(regression.coding.baseline_terms) + term
        mean[0] += (log(odds_ratio) - mean[position]) * regression.term_means[term]
        mean[position] = log(odds_ratio)
        return replace(self, altered_regression=replace(regression, weights=replace(regression.weights, mean=mean)))


def _sparse_rows(counts: Counts) -> SparseCounts:
    assert counts.sparse is not None  # `no_counts` and `load` always make them
    return counts.sparse
