"""The read-out of a hazard with many parents. Its table is never written out."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes.causal import MIN_SUPPORTING_CASES
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.evaluation.logistic import expit
from wardcast.predictors.completions import ENOUGH_FOR_A_WIDTH, completions, variance_between
from wardcast.predictors.forecast import FeatureBatch, Stepwise
from wardcast.predictors.logistic_hazard.regression import HazardRegression

_MOST_COMBINATIONS = 20_000
"""Of the unknown parents' states. Past this, as many are drawn."""


@cache
def _hashes(nodes: int) -> Ints:
    """A row's key is the sum of its states times these, wrapping around."""
    return np.random.default_rng(0).integers(2**62, size=nodes)


@lru_cache(maxsize=32)
def _whole(rows: SparseCounts, nodes: int) -> tuple[Ints, Floats, Floats]:
    """The sorted keys of the rows that show every parent, with their cases and onsets. The last matches nothing."""
    whole = (rows.states != UNOBSERVED).all(axis=1)
    states, weights = rows.states[whole].astype(np.int64), rows.weights[whole]
    keys, places = np.unique(states[:, :-1] @ _hashes(nodes)[list(rows.family[:-1])], return_inverse=True)
    cases, onsets = (
        np.bincount(places, own, len(keys) + 1).astype(np.float64) for own in (weights, weights * states[:, -1])
    )
    return np.append(keys, np.iinfo(np.int64).max), cases, onsets


@dataclass(frozen=True, eq=False)
class LogisticHazard(Stepwise):
    """Each row is Dirichlet, with the logistic model as its prior mean. The network holds the parents' tables."""

    rows: SparseCounts
    logistic: HazardRegression

    def _combinations(self, case: States, soft: Floats | None) -> tuple[Ints, Floats]:
        """Return the states that the covariates may have, and how likely each row of them is."""
        covariates = self.logistic.coding.covariates
        cases, shares = completions(self.network, case, soft, covariates, _MOST_COMBINATIONS)
        return cases[:, covariates].astype(np.int64), shares

    def _posterior_rows(self, states: Ints, coded: Floats, clock: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the hazards, their prior means and the cases that each is worth, as covariates' row x clock state."""
        coding, hashes = self.logistic.coding, _hashes(len(self.interval.structure.nodes))
        keys, cases, onsets = _whole(self.rows, len(hashes))
        wanted = (states @ hashes[coding.covariates])[:, None] + clock * hashes[coding.clock or 0]
        places = keys.searchsorted(wanted)
        places = np.where(keys[places] == wanted, places, -1)
        means = expit(self.logistic.log_odds(coded, clock))
        sizes = coding.prior.equivalent_sample_size + cases[places]
        return (
            ((coding.prior.equivalent_sample_size * means + onsets[places]) / sizes).clip(max=1 - 1e-12),
            means,
            sizes,
        )

    def _forecast(self, case: States, soft: Floats | None, clock: Ints, marks: list[int]) -> Floats:
        """Return the risk by each step, then its variance at each of the `marks`."""
        states, shares = self._combinations(case, soft)
        own, steps = np.unique(clock, return_inverse=True)
        coded, strength = self.logistic.coding.of(states), self.logistic.coding.prior.equivalent_sample_size
        hazards, means, sizes = self._posterior_rows(states, coded, own)
        survival, variances = np.cumprod(1 - hazards[:, steps], axis=1), []
        for mark in marks:
            slopes = (
                (shares * survival[:, mark])[:, None]
                / (1 - hazards)
                * np.bincount(steps[: mark + 1], minlength=len(own))
            )
            of_rows = (slopes**2 * hazards * (1 - hazards) / (sizes + 1)).sum()
            variances.append(
                of_rows + self.logistic.variance(coded, own, slopes * strength / sizes * means * (1 - means))
            )
        return np.concatenate([1 - shares @ survival, variances])

    def input_variance_alone(self, case: States, elapsed: float, soft: Floats | None) -> Floats:
        """Add to the spread between the completions the doubt about their rows, which cancels in their mean risk."""
        coding = self.logistic.coding
        cases, shares = completions(self.network, case, soft, coding.covariates, ENOUGH_FOR_A_WIDTH)
        states = cases[:, coding.covariates].astype(np.int64)
        coded = coding.of(states)
        clock = np.searchsorted(coding.cuts, elapsed + np.arange(self.reached[-1] + 1))
        clock_states, steps = np.unique(clock, return_inverse=True)
        hazards, means, sizes = self._posterior_rows(states, coded, clock_states)
        survival = np.cumprod(1 - hazards[:, steps], axis=1, dtype=np.float64)
        variances = variance_between(survival[:, self.reached], shares)
        for i, mark in enumerate(self.reached):
            slopes = survival[:, [mark]] / (1 - hazards) * np.bincount(steps[: mark + 1], minlength=len(clock_states))
            of_rows = (slopes**2 * hazards * (1 - hazards) / (sizes + 1)).sum(axis=1)
            in_log_odds = slopes * coding.prior.equivalent_sample_size / sizes * means * (1 - means)
            gradients = self.logistic.gradients(coded, clock_states, in_log_odds)
            gradients -= shares @ gradients
            of_weights = ((gradients @ self.logistic.covariance) * gradients).sum(axis=1)
            variances[i] += shares @ (of_rows * (1 - shares) + of_weights)
        return variances

    def _each(self, moments: FeatureBatch, steps: int, marks: list[int]) -> Floats:
        cuts, found = self.logistic.coding.cuts, np.empty((len(moments.findings), steps + len(marks)))
        for row, (case, elapsed, soft) in zip(found, self.cases(moments), strict=True):
            row[:] = self._forecast(case, soft, np.searchsorted(cuts, elapsed + np.arange(steps)), marks)
        return found

    def alone(self, moments: FeatureBatch, steps: int) -> Floats:
        return self._each(moments, steps, [])

    def variances_alone(self, moments: FeatureBatch, marks: list[int]) -> Floats:
        return self._each(moments, max(marks) + 1, marks)[:, max(marks) + 1 :]

    def hazard(self, case: States) -> float:
        clock = self.logistic.coding.clock
        return float(self._forecast(case, None, np.array([0 if clock is None else case[clock]], np.int64), [])[0])

    def unsupported(self, case: States, treatments: list[int]) -> list[str]:
        """The regression would give any treatment an effect. Name each finding with which it is hardly seen."""
        structure, rows, reasons = self.interval.structure, self.rows, []

        def named(*nodes: int) -> str:
            return " and ".join(f"{structure.names[node]}={structure.nodes[node].states[case[node]]}" for node in nodes)

        column = {node: rows.states[:, i] for i, node in enumerate(rows.family[:-1])}
        treatments = [node for node in treatments if node in column]
        treated = rows.weights * np.all([column[node] == case[node] for node in treatments], axis=0)
        if treated.sum() < MIN_SUPPORTING_CASES:
            return [f"No data supports this: fewer than {MIN_SUPPORTING_CASES} records have {named(*treatments)}."]
        for node in (
            node for node in self.logistic.coding.covariates if node not in treatments and case[node] != UNOBSERVED
        ):
            if treated @ (column[node] == case[node]) < MIN_SUPPORTING_CASES:
                reasons.append(
                    f"No data supports this: fewer than {MIN_SUPPORTING_CASES} records have {named(*treatments, node)}."
                )
        return reasons
