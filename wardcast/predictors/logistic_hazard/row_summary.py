"""Stands in for the rows of a hazard's table where they may not go, since a row is often one patient's covariates.

A *summary* is a quadratic approximation of the rows' log likelihood in the regression's weights. Summaries add up, so
sites can pool them in one exchange. `hazard_terms` explains the *clock*, the *covariates*, *terms* and *periods*.

The regression centres its terms on their means, which differ between sites. So a summary is in the *raw* weights: those
that give the same log odds from terms that are not centred.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.learning.sparse_counts import SparseCounts, merge_duplicate_cases
from wardcast.log_odds import expit
from wardcast.model.learned_network import NamedArrays
from wardcast.model.pooling import NEGLIGIBLE_COUNT, subtract_counts
from wardcast.predictors.hazard_terms import CovariateCoding, spread_over_weights
from wardcast.predictors.logistic_hazard.design import HazardDesign
from wardcast.predictors.regression.gaussian_weights import GaussianWeights, clip_eigenvalues

_ARRAY_FIELDS = ("label_counts", "term_counts", "information", "pull")
_DECIMALS = 2
_CORRELATION_DECIMALS = 1
"""An exact sum over the one patient who has two rare findings would give away all of their others."""


@dataclass(frozen=True, eq=False)
class RowSummary:
    """The log likelihood of some rows, as `pull @ w - w @ information @ w / 2` in the raw weights `w`.

    Attributes:
        label_counts: As in `HazardDesign`.
        term_counts: As in `HazardDesign`. A term that joined the model later has no cases.
        information: Weight x weight.
        pull: For each weight.
        support: How many cases had each combination of treatments with each state of one other covariate. These rows
            are never fitted. They only say which comparisons of treatments the data supports.

    """

    label_counts: Floats
    term_counts: Floats
    information: Floats
    pull: Floats
    support: SparseCounts

    @classmethod
    def from_rows(
        cls, coding: CovariateCoding, rows: HazardDesign, raw_weights: Floats, support: SparseCounts, min_cases: float
    ) -> Self:
        """Summarise rows around the `raw_weights` that were fitted to them.

        A term or a weight that fewer than `min_cases` set apart from the rest gets no evidence.
        """
        term_sums, case_counts = rows.term_counts
        is_rare = np.minimum(term_sums, case_counts - term_sums) < min_cases
        rows = replace(rows, terms=np.where(is_rare, term_sums > case_counts / 2, rows.terms))
        design = rows.build_matrix()
        is_shown = rows.weights @ design >= min_cases
        risks = expit(design @ (raw_weights * is_shown))
        information = _approximate_information(coding, rows, rows.weights * risks * (1 - risks))
        information *= np.outer(is_shown, is_shown)
        gradient = rows.weights * (rows.labels - risks) @ design
        pull = (information @ raw_weights + gradient) * is_shown
        return cls(rows.label_counts, rows.term_counts.round(), information, pull.round(_DECIMALS), support)

    def plus(self, other: "RowSummary | None") -> Self:
        """Return the summary of both sets of rows."""
        if other is None:
            return self
        sums = {name: getattr(self, name) + getattr(other, name) for name in _ARRAY_FIELDS}
        return replace(self, **sums, support=self.support.plus(other.support))

    def minus(self, start: "RowSummary | None") -> Self | None:
        """Return the summary of the rows that are not in `start`, or None if there are none."""
        if start is None:
            return self
        if self.label_counts[0] - start.label_counts[0] < NEGLIGIBLE_COUNT:
            return None
        differences = {name: getattr(self, name) - getattr(start, name) for name in _ARRAY_FIELDS}
        differences["information"] = clip_eigenvalues(differences["information"])
        return replace(self, **differences, support=subtract_rows(self.support, start.support))

    def fade(self, factor: float) -> Self:
        """Return the summary with every row's weight multiplied by a factor."""
        faded = {name: getattr(self, name) * factor for name in _ARRAY_FIELDS}
        return replace(self, **faded, support=self.support.fade(factor))

    def measure_offset(self, raw_weights: Floats) -> float:
        """Return by how much some weights overstate these rows' log odds, on average."""
        return float((self.information[0] @ raw_weights - self.pull[0]) / max(self.information[0, 0], 1e-12))

    def shift_intercept(self, change: float) -> Self:
        """Return the summary of rows whose log odds are all higher by `change`."""
        return replace(self, pull=self.pull + change * self.information[0])

    def update_prior(self, prior: GaussianWeights, coding: CovariateCoding, term_means: Floats) -> GaussianWeights:
        """Return a prior over the regression's own weights, multiplied by this likelihood."""
        to_raw = build_raw_transform(coding, term_means * (self.term_counts[1] > 0))
        precision = prior.precision + to_raw.T @ self.information @ to_raw
        mean = np.linalg.solve(precision, prior.precision @ prior.mean + to_raw.T @ self.pull)
        return GaussianWeights(mean.astype(np.float64), precision)

    def recode(
        self, old: CovariateCoding, new: CovariateCoding, unchanged_nodes: Collection[str], support: SparseCounts
    ) -> Self:
        """Return the summary for an edited model. The rows say nothing of a weight that is new, or whose node is."""
        kept_terms = [name if name.partition("=")[0] in unchanged_nodes else None for name in old.term_names]
        term_map = _match_names(new.term_names, kept_terms)
        baseline_map = _match_names([-1, *new.clock_cuts], [-1, *old.clock_cuts])
        period_map = _match_names([0, *new.settings.changes_at], [0, *old.settings.changes_at])
        weight_map = np.zeros((len(new.prior_precision), len(old.prior_precision)))
        new_count, old_count = baseline_map.shape
        weight_map[:new_count, :old_count] = baseline_map
        weight_map[new_count:, old_count:] = np.kron(period_map, term_map)
        information = weight_map @ self.information @ weight_map.T
        return type(self)(
            self.label_counts, self.term_counts @ term_map.T, information, weight_map @ self.pull, support
        )

    def save(self) -> NamedArrays:
        """Return the summary as arrays. `load` is the inverse."""
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        arrays |= {"support_states": self.support.states, "support_weights": self.support.weights}
        return {f"summary.{name}": array for name, array in arrays.items()}

    @classmethod
    def load(cls, family: tuple[int, ...], arrays: NamedArrays) -> Self | None:
        """Return the summary among a predictor's arrays, or None if it saved none."""
        if "summary.pull" not in arrays:
            return None
        support = SparseCounts(family, arrays["summary.support_states"], arrays["summary.support_weights"])
        return cls(**{name: arrays[f"summary.{name}"] for name in _ARRAY_FIELDS}, support=support)


def build_raw_transform(coding: CovariateCoding, term_means: Floats) -> Floats:
    """Return the matrix that turns the weights of terms centred on `term_means` into raw weights."""
    baseline_count = len(coding.baseline_terms)
    periods_as_baseline = np.linalg.solve(coding.baseline_terms, coding.period_terms)
    matrix = np.eye(len(coding.prior_precision))
    matrix[:baseline_count, baseline_count:] = -np.kron(periods_as_baseline, term_means)
    return matrix


def subtract_rows(rows: SparseCounts, start: SparseCounts) -> SparseCounts:
    """Return what some counted rows have gained since a `start`."""
    if not (len(rows.weights) and len(start.weights)):
        return rows
    all_states = np.concatenate([rows.states, start.states])
    states, counts = merge_duplicate_cases(all_states, np.pad(rows.weights, (0, len(start.weights))))
    _, start_counts = merge_duplicate_cases(all_states, np.pad(start.weights, (len(rows.weights), 0)))
    gains = subtract_counts(counts, start_counts)
    return SparseCounts(rows.family, states[gains > 0], gains[gains > 0])


def count_support(rows: SparseCounts, treatments: Collection[int], min_cases: float) -> SparseCounts:
    """Return the `support` of some rows, given the treatments' node numbers, without any count below `min_cases`."""
    support = SparseCounts.zeros(rows.family)
    if not treatments:
        return support
    for node in [parent for parent in rows.family[:-1] if parent not in treatments] or [*treatments][:1]:
        is_kept = np.isin(rows.family, [*treatments, node])
        support = support.plus(replace(rows, states=np.where(is_kept, rows.states, UNOBSERVED).astype(np.int8)))
    is_shown = support.weights >= min_cases
    return SparseCounts(rows.family, support.states[is_shown], support.weights[is_shown].round())


def _approximate_information(coding: CovariateCoding, rows: HazardDesign, curvatures: Floats) -> Floats:
    """Return the rows' information, from only the terms' rounded means and correlations, and its total over time."""
    shares = curvatures / max(curvatures.sum(), 1e-300)
    terms = rows.terms[rows.patterns]
    deviations = terms - shares @ terms
    covariance = deviations.T * shares @ deviations
    spreads = np.sqrt(np.diag(covariance))
    correlations = (covariance / np.maximum(np.outer(spreads, spreads), 1e-9)).round(_CORRELATION_DECIMALS)
    spreads = spreads.round(_DECIMALS)
    covariance = clip_eigenvalues(correlations) * np.outer(spreads, spreads)

    totals = np.bincount(rows.clock_states, curvatures, len(coding.baseline_terms)).round(_DECIMALS)
    means = np.tile((shares @ terms).round(_DECIMALS), (len(totals), 1))
    mean_design = spread_over_weights(coding.baseline_terms, coding.period_terms, means)
    information: Floats = mean_design.T * totals @ mean_design
    first_effect = len(totals)
    information[first_effect:, first_effect:] += np.kron(
        coding.period_terms.T * totals @ coding.period_terms, covariance
    )
    return information


def _match_names(new_names: Collection[object], old_names: Collection[object]) -> Floats:
    """Return new x old: 1 where the two names are the same."""
    matches = [[new_name == old_name for old_name in old_names] for new_name in new_names]
    return np.array(matches, np.float64).reshape(len(new_names), len(old_names))
