"""The design matrix of the hazard's regression, held without repeating a patient's terms for each time step.

A row of the matrix is a state of the *clock* and a *pattern*, which is a set of covariate terms. Many rows share each
pattern, so sums over the rows are taken by pattern first. `hazard_terms` explains the *baseline* and the *periods*.
"""

from dataclasses import dataclass
from itertools import compress, product
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Network
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.distinct_rows import find_distinct_rows
from wardcast.log_odds import expit
from wardcast.predictors.hazard_terms import CovariateCoding, spread_over_weights


@dataclass(frozen=True, eq=False)
class HazardDesign:
    """The counted rows of the outcome's table, as the regression reads them.

    Attributes:
        coding: How states become terms.
        terms: Pattern x covariate term.
        patterns: Each row's pattern.
        clock_states: Each row's state of the clock.
        labels: Whether each row is of onsets.
        weights: How many cases each row holds.

    """

    coding: CovariateCoding
    terms: Floats
    patterns: Ints
    clock_states: Ints
    labels: States
    weights: Floats

    @classmethod
    def from_counts(cls, coding: CovariateCoding, network: Network, rows: SparseCounts) -> Self:
        """Code some counted rows. The `network` fills in the parents that a row lacks."""
        structure = network.structure
        cases = np.full((len(rows.weights), len(structure.nodes)), UNOBSERVED, np.int8)
        cases[:, rows.family[:-1]] = rows.states[:, :-1]
        clock_states = coding.read_clock(cases)
        states = cases[:, coding.covariates]
        columns = list(np.ascontiguousarray(states.T))
        clock = coding.clock
        if clock is not None and (len(structure.children[clock]) or structure.nodes[clock].parents):
            is_complete = (states != UNOBSERVED).all(axis=1)  # for any other row, the time bears on what is filled in
            columns.append(np.where(is_complete, np.int8(0), cases[:, clock]))
        patterns = find_distinct_rows(len(cases), columns)
        terms = coding.encode_expected(network, cases[patterns.examples])
        return cls(coding, terms, patterns.groups, clock_states, rows.states[:, -1], rows.weights)

    @property
    def label_counts(self) -> Floats:
        """The cases, and the onsets among them."""
        return np.array([self.weights.sum(), self.weights @ self.labels])

    @property
    def term_counts(self) -> Floats:
        """Each term's sum over the cases, and then the number of those cases, as 2 x term."""
        sums = np.bincount(self.patterns, self.weights, len(self.terms)) @ self.terms
        return np.stack([sums, np.full(len(sums), self.weights.sum())])

    def build_matrix(self) -> Floats:
        """Return the matrix itself, with a column for each weight."""
        clock_states = self.clock_states
        return spread_over_weights(
            self.coding.baseline_terms[clock_states], self.coding.period_terms[clock_states], self.terms[self.patterns]
        )

    def multiply(self, coefficients: Floats) -> Floats:
        """Return each row's log odds."""
        coding = self.coding
        baseline_count, period_count = coding.period_terms.shape
        effects = coding.period_terms @ coefficients[baseline_count:].reshape(period_count, self.terms.shape[1])
        log_odds = self.terms @ effects.T + coding.baseline_terms @ coefficients[:baseline_count]
        by_row: Floats = log_odds[self.patterns, self.clock_states]
        return by_row

    def sum_gradient_and_hessian(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the log likelihood's gradient in the coefficients, and its negated Hessian."""
        baseline = self.coding.baseline_terms
        periods = self.coding.period_terms
        risks = expit(self.multiply(coefficients))
        residuals = self._sum_by_cell(self.weights * (self.labels - risks))
        curvatures = self._sum_by_cell(self.weights * risks * (1 - risks))
        gradient = spread_over_weights(residuals.sum(axis=0)[:, None] * baseline, periods, residuals.T @ self.terms)

        count = len(baseline)
        hessian = np.zeros((len(coefficients), len(coefficients)))
        hessian[:count] = baseline.T @ spread_over_weights(
            curvatures.sum(axis=0)[:, None] * baseline, periods, curvatures.T @ self.terms
        )
        hessian[count:, :count] = hessian[:count, count:].T
        term_count = self.terms.shape[1]
        starts = count + term_count * np.arange(periods.shape[1])
        places_by_period = [slice(start, start + term_count) for start in starts]
        for begun in np.unique(periods, axis=0):
            in_these_periods = curvatures @ (periods == begun).all(axis=1)
            scaled = self.terms * np.sqrt(in_these_periods)[:, None]
            information = scaled.T @ scaled
            for rows, columns in product(compress(places_by_period, begun), repeat=2):
                hessian[rows, columns] += information
        return gradient.sum(axis=0), hessian

    def _sum_by_cell(self, amounts: Floats) -> Floats:
        """Add up an amount for each row, as pattern x clock state."""
        shape = len(self.terms), len(self.coding.baseline_terms)
        cells = self.patterns * shape[1] + self.clock_states
        return np.bincount(cells, amounts, shape[0] * shape[1]).astype(np.float64).reshape(shape)
