"""A logistic model of a hazard's rows, which is their prior mean where a flat one would drown them.

The counts of the rows are all that it needs. So each version fits it afresh, and a lesson can be taken back exactly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Network
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.evaluation.logistic import logit
from wardcast.features.discretisation import MISSING
from wardcast.predictors.gaussian_weights import GaussianWeights, chunks
from wardcast.spec.schema import RegressionPriorSpec
from wardcast.versions.model import Model, OutcomeInterval


def _precision(settings: RegressionPriorSpec, clock_steps: int, lines: list[int]) -> Floats:
    """Return the prior of the baseline's terms, then of the effects in each period. Steps in one line correlate."""
    baseline = np.square([settings.intercept_sd, *[settings.baseline_sd] * clock_steps])
    periods = np.square([settings.effect_sd, *[settings.change_sd] * len(settings.changes_at)])
    together = np.equal.outer(lines, lines) * settings.straightness + np.eye(len(lines)) * (1 - settings.straightness)
    covariance = np.diag(np.pad(baseline, (0, len(periods) * len(lines))))
    covariance[len(baseline) :, len(baseline) :] = np.kron(np.diag(periods), together)
    return np.linalg.inv(covariance).astype(np.float64)


class CovariateCoding:
    """A step up each ordered state, and an indicator for each other one. Effects may change with the clock."""

    def __init__(self, model: Model, interval: OutcomeInterval) -> None:
        structure, nodes = interval.structure, model.spec.nodes
        self.prior = model.spec.priors[structure.names[0]]
        settings = self.prior.regression or RegressionPriorSpec()
        self.clock = next((node for node in interval.sparse_parents if nodes[structure.names[node]].elapsed), None)
        self.covariates = [node for node in interval.sparse_parents if node != self.clock]
        self.cuts = [] if self.clock is None else model.discretiser.cuts[structure.names[self.clock]]
        begins = np.floor([-1, *self.cuts]) + 1
        self.baseline = np.tri(len(begins))  # clock state x term; the first is the intercept
        self.periods = (begins[:, None] >= [0, *settings.changes_at]).astype(np.float64)
        self.steps, self.names, lines = list[Floats](), list[str](), list[int]()
        for node in (structure.nodes[i] for i in self.covariates):
            size, known = len(node.states), len(node.states) - (MISSING in node.states)
            ordered = nodes[node.name].cuts is not None or node.name in settings.ordered or known == 2
            terms = np.eye(size)
            if ordered:
                terms[:known, :known] = np.tri(known)
            lines += [len(lines) + i * (not ordered or i >= known - 1) for i in range(size - ordered)]
            self.steps.append(terms[:, ordered:])
            self.names += [
                f"{node.name}={state}" + f" against {node.states[i - 1]}" * (ordered and i < known)
                for i, state in enumerate(node.states)
                if i >= ordered
            ]
        self.precision = _precision(settings, len(self.cuts), lines)

    def of(self, states: States | Ints) -> Floats:
        """Code rows that give each covariate's state."""
        return np.hstack([np.empty((len(states), 0)), *(own[states[:, i]] for i, own in enumerate(self.steps))])

    def expected(self, network: Network, cases: States) -> Floats:
        """Code cases, with an unknown covariate at its expectation given the others."""
        coded = self.of(cases[:, self.covariates])
        gaps = np.flatnonzero((cases[:, self.covariates] == UNOBSERVED).any(axis=1))
        for rows in (gaps[chunk] for chunk in chunks(len(gaps))):
            marginals = network.run(self.covariates, cases[rows]).marginals
            spans = map(network.structure.state_slice, self.covariates)
            coded[rows] = np.hstack([marginals[:, span] @ own for span, own in zip(spans, self.steps, strict=True)])
        return coded


@dataclass(frozen=True, eq=False)
class HazardRegression:
    coding: CovariateCoding
    centre: Floats  # of the coded covariates, so that one which was never seen has no effect
    weights: GaussianWeights

    @classmethod
    def fitted(cls, coding: CovariateCoding, network: Network, rows: SparseCounts) -> "HazardRegression":
        cases = np.full((len(rows.weights), len(network.structure.nodes)), UNOBSERVED, np.int8)
        cases[:, rows.family[:-1]] = rows.states[:, :-1]
        coded, stated = coding.expected(network, cases), coding.prior.rows
        centre = rows.weights @ coded / max(rows.weights.sum(), 1e-300)
        mean, labels = np.zeros(len(coding.precision)), rows.states[:, -1]
        rate = (
            stated[1] / sum(stated)
            if isinstance(stated, list)
            else (rows.weights @ labels + 0.5) / (rows.weights.sum() + 1)
        )
        mean[0] = logit(np.array(rate))
        clock = np.zeros(len(cases), np.int64) if coding.clock is None else cases[:, coding.clock]
        effects = coding.periods[clock][:, :, None] * (coded - centre)[:, None, :]
        terms = np.hstack([coding.baseline[clock], effects.reshape(len(cases), len(mean) - len(coding.baseline))])
        prior = GaussianWeights(mean, coding.precision)
        return cls(coding, centre, prior.fitted(terms, labels, rows.weights) if len(terms) else prior)

    @cached_property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.weights.precision).astype(np.float64)

    @cached_property
    def effects(self) -> Floats:
        """Log odds ratios: a row for the start, then one for each change."""
        coding = self.coding
        return self.weights.mean[len(coding.baseline) :].reshape(coding.periods.shape[1], len(coding.names))

    def log_odds(self, coded: Floats, clock: Ints) -> Floats:
        """Return a row for each of the coded covariates, and a column for each of the clock's states."""
        coding = self.coding
        baseline = coding.baseline[clock] @ self.weights.mean[: len(coding.baseline)]
        found: Floats = (coded - self.centre) @ (coding.periods[clock] @ self.effects).T + baseline
        return found

    def gradients(self, coded: Floats, clock: Ints, slopes: Floats) -> Floats:
        """Return the gradient in the weights of a function of each row, given its slopes in the `log_odds`."""
        by_period = slopes @ self.coding.periods[clock]
        effects = by_period[:, :, None] * (coded - self.centre)[:, None, :]
        return np.hstack([slopes @ self.coding.baseline[clock], effects.reshape(len(coded), self.effects.size)])

    def variance(self, coded: Floats, clock: Ints, slopes: Floats) -> float:
        """Return the variance of a function with these slopes in the `log_odds`."""
        effects = self.coding.periods[clock].T @ slopes.T @ (coded - self.centre)
        gradient = np.concatenate([slopes.sum(axis=0) @ self.coding.baseline[clock], effects.ravel()])
        return float(gradient @ self.covariance @ gradient)
