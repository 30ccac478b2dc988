"""How one interval's network gives risks: exactly, or by weighted log likelihood ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Counts, Network
from wardcast.bayes.evidence import encode_evidence
from wardcast.bayes.uncertainty import row_sizes
from wardcast.predictors.gaussian_weights import GaussianWeights, chunks
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder
from wardcast.predictors.weighted.pooled_priors import halves, ratio_variances
from wardcast.versions.model import Model, OutcomeInterval

_IN_CACHE = 256
"""Slices whose terms are worked on at once. With more, the time goes on fetching memory."""

SoftFindings = Mapping[str, Mapping[str, float]]
"""A classifier's likelihood for each state, by node."""


class FeatureBatch(NamedTuple):
    """All that risks are worked out from, one slice to a row."""

    findings: States
    elapsed: Floats
    soft_evidence: Sequence[SoftFindings]


@dataclass(frozen=True, eq=False)
class Readout:
    model: Model
    interval: OutcomeInterval
    network: Network
    seen: Floats  # the counts of data
    prior: Floats

    @cached_property
    def reached(self) -> list[int]:
        """Which of the steps that `risks` gives end at a horizon."""
        return [0]

    def risks(self, moments: FeatureBatch) -> Floats:
        """Return the probability of an onset by the end of each step, given none before the interval."""
        raise NotImplementedError

    def hazards(self, findings: States) -> Floats:
        """Return each slice's probability of an onset in the first step, from its findings alone."""
        raise NotImplementedError

    def assessed(self, moments: FeatureBatch) -> tuple[Floats, Floats]:
        """Return `risks`, and the posterior variance of the risk at each step that is `reached`."""
        raise NotImplementedError

    def input_variances(self, moments: FeatureBatch) -> Floats:
        """Return how much the risk at each step that is `reached` varies over the states of the unknown findings."""
        raise NotImplementedError

    def slopes(self, moments: FeatureBatch, step: int) -> Floats:
        """Return the slope of the first row's risk in each cell of the tables."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class WeightedNaiveBayes(Readout):
    weights: GaussianWeights
    counts: Counts

    @cached_property
    def terms(self) -> DesignMatrixBuilder:
        repeats = max(1, (self.interval.until - self.interval.after) // self.model.layout.step)
        return DesignMatrixBuilder(self.interval, self.network, self.counts, repeats)

    def hazards(self, findings: States) -> Floats:
        return self.weights.hazards(self.terms.of(findings))

    def risks(self, moments: FeatureBatch) -> Floats:
        return self.hazards(moments.findings)[:, None]

    @cached_property
    def _spreads(self) -> tuple[Floats, Floats]:
        """A square root of the weights' covariance, and the variance of each log ratio.

        One onset labels every slice whose interval holds it. So the data's share of each variance counts that often.
        """
        structure, cells, repeats = self.network.structure, self.network.tables, self.terms.repeats
        seen, sizes = (row_sizes(structure, own)[structure.rows] for own in (self.seen, self.seen + self.prior))
        of_logs = (1 - cells) / cells / (sizes + 1) * (1 + (repeats - 1) * seen / sizes)
        of_ratios, pairs = np.zeros(structure.size + 1), halves(structure).cells
        of_ratios[pairs] = ratio_variances(of_logs[pairs])
        # In units of the prior's spread, 1 / size of each axis's precision is the prior's, and the rest is the data's.
        units = np.diag(GaussianWeights.prior(self.interval, 0.5).precision) ** -0.5
        sizes, axes = np.linalg.eigh(self.weights.precision * np.outer(units, units))
        variances = (1 + (repeats - 1) * (1 - 1 / sizes).clip(0)) / sizes
        return units[:, None] * axes * np.sqrt(variances), of_ratios

    def assessed(self, moments: FeatureBatch) -> tuple[Floats, Floats]:
        (root, of_ratios), (hazards, of_odds) = self._spreads, np.empty((2, len(moments.findings)))
        for rows in chunks(len(hazards), _IN_CACHE):
            terms, of_tables = self.terms.with_variance(moments.findings[rows], self.weights.mean, of_ratios)
            hazards[rows], along = self.weights.hazards(terms), terms @ root
            of_odds[rows] = np.einsum("ij,ij->i", along, along) + of_tables
        return hazards[:, None], (of_odds * (hazards * (1 - hazards)) ** 2)[:, None]

    @cached_property
    def _part_variances(self) -> Floats:
        """The variance of each node's part of the log odds, in a slice with no onset whose finding is unknown.

        It is the spread between the node's states, plus the mean doubt about a state's ratio and the node's weight.
        """
        structure, (root, of_ratios) = self.network.structure, self._spreads
        cells, count = halves(structure).cells[0], len(structure.nodes)
        nodes = structure.offsets.searchsorted(cells, "right") - 1
        counts, ratios = (self.seen + self.prior)[cells], self.terms.ratios[cells]
        shares = counts / np.bincount(nodes, counts)[nodes]
        deviations = ratios - np.bincount(nodes, shares * ratios)[nodes]
        of_ratio = np.bincount(nodes, shares * (deviations**2 + of_ratios[cells]), count)
        of_weight = np.bincount(nodes, shares * ratios**2, count) * (root[:count] ** 2).sum(axis=1)
        variances: Floats = of_ratio * self.weights.mean[:count] ** 2 + of_weight
        return variances

    def input_variances(self, moments: FeatureBatch) -> Floats:
        """Unknown findings are taken to vary independently of each other."""
        is_unknown = self.interval.to_cases(moments.findings, labels=0) == UNOBSERVED
        variances = np.zeros((len(is_unknown), 1))
        if len(rows := np.flatnonzero(is_unknown.any(axis=1))):
            hazards = self.hazards(moments.findings[rows])
            variances[rows, 0] = (is_unknown[rows] * self._part_variances).sum(axis=1) * (hazards * (1 - hazards)) ** 2
        return variances

    def slopes(self, moments: FeatureBatch, step: int) -> Floats:
        structure, found = self.interval.structure, np.zeros(self.interval.structure.size)
        hazard, children = self.risks(moments)[0, 0], structure.children[0]
        for label, sign in enumerate((-1, 1)):
            cells = structure.cells(self.interval.to_cases(moments.findings[:1], labels=label))[0, children]
            weights, cells = self.weights.mean[children][cells >= 0], cells[cells >= 0]
            found[cells] = sign * hazard * (1 - hazard) * weights / self.network.tables[cells]
        return found


@dataclass(frozen=True, eq=False)
class Stepwise(Readout):
    """In a dynamic model it repeats one step's hazard. Findings hold still while `elapsed` nodes advance.

    A parent that is unknown has one state for the whole forecast, so survival is averaged over its states.
    """

    rivals: tuple["Stepwise", ...] = field(default=(), kw_only=True)  # the events that compete with it
    every_step: bool = field(default=False, kw_only=True)  # as if each were a horizon, for a curve

    @cached_property
    def reached(self) -> list[int]:
        step = self.model.spec.step
        marks = [horizon // step - 1 for horizon in self.interval.outcome_spec.horizons] if step else [0]
        return list(range(marks[-1] + 1)) if self.every_step else marks

    def cases(self, moments: FeatureBatch) -> list[tuple[States, float, Floats | None]]:
        structure, cases = self.interval.structure, self.interval.to_cases(moments.findings)
        own = (
            {name: given for name, given in soft.items() if name in structure.names} for soft in moments.soft_evidence
        )
        likelihoods = [encode_evidence(structure, [soft])[1] if soft else None for soft in own]
        return list(zip(cases, moments.elapsed.tolist(), likelihoods, strict=True))

    def alone(self, moments: FeatureBatch, steps: int) -> Floats:
        """Return the risk by the end of each step, if nothing competed."""
        raise NotImplementedError

    def variances_alone(self, moments: FeatureBatch, marks: list[int]) -> Floats:
        raise NotImplementedError

    def input_variance_alone(self, case: States, elapsed: float, soft: Floats | None) -> Floats:
        """Return one case's `input_variances`, if nothing competed."""
        raise NotImplementedError

    def hazard(self, case: States) -> float:
        raise NotImplementedError

    def hazards(self, findings: States) -> Floats:
        cases, places = np.unique(self.interval.to_cases(findings), axis=0, return_inverse=True)
        return np.array([self.hazard(case) for case in cases])[places.ravel()]

    def risks(self, moments: FeatureBatch) -> Floats:
        """With rivals, this is the cumulative incidence: the chance of being the first event."""
        curves = [one.alone(moments, self.reached[-1] + 1) for one in (self, *self.rivals)]
        if not self.rivals:
            return curves[0]
        stays = np.maximum(1 - np.pad(curves, ((0, 0), (0, 0), (1, 0))), 1e-300)
        hazards = 1 - stays[..., 1:] / stays[..., :-1]
        hazards /= np.maximum(hazards.sum(axis=0), 1)
        spared = np.cumprod(np.pad(1 - hazards.sum(axis=0), ((0, 0), (1, 0)), constant_values=1), axis=1)
        found: Floats = (spared[:, :-1] * hazards[0]).cumsum(axis=1)
        return found

    def assessed(self, moments: FeatureBatch) -> tuple[Floats, Floats]:
        return self.risks(moments), self.variances(moments)

    def variances(self, moments: FeatureBatch) -> Floats:
        """A rival takes a patient out halfway, on average."""
        marks = self.reached
        found = self._among_rivals(moments, self.variances_alone(moments, marks))
        if not self.rivals:
            return found
        risks = self.risks(moments)[:, marks]
        for rival in self.rivals:
            spared = 2 - rival.alone(moments, marks[-1] + 1)[:, marks]
            found += rival.variances_alone(moments, marks) * (risks / spared) ** 2
        return found

    def input_variances(self, moments: FeatureBatch) -> Floats:
        variances = np.zeros((len(moments.findings), len(self.reached)))
        for row, (case, elapsed, soft) in enumerate(self.cases(moments)):
            if (case[1:] == UNOBSERVED).any():
                variances[row] = self.input_variance_alone(case, elapsed, soft)
        return self._among_rivals(moments, variances) if variances.any() else variances

    def _among_rivals(self, moments: FeatureBatch, variances: Floats) -> Floats:
        """Scale the variances of the risks if nothing competed, by as much as the rivals lower those risks."""
        if not self.rivals:
            return variances
        alone = self.alone(moments, self.reached[-1] + 1)
        scaled: Floats = variances * (self.risks(moments) / np.maximum(alone, 1e-300))[:, self.reached] ** 2
        return scaled


def predict_horizons(readouts: Sequence[Readout], moments: FeatureBatch) -> tuple[Floats, Floats]:
    """Return each slice's hazard for every interval, and its risk for every horizon."""
    return chained(readouts, [readout.risks(moments) for readout in readouts])


def chained(readouts: Sequence[Readout], each: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Multiply out the risks that `each` interval gives, which assume no onset before it."""
    hazards, risks = [], []
    for readout, steps in zip(readouts, each, strict=True):
        if readout.interval.after == 0:
            survival = np.ones(len(steps))
        hazards.append(steps[:, 0])
        risks += [1 - survival * (1 - steps[:, step]) for step in readout.reached]
        survival = survival * (1 - steps[:, 0])
    return np.column_stack(hazards), np.column_stack(risks)
