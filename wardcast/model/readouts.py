"""How one interval's network gives risks: exactly, or by weighted log likelihood ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network
from wardcast.bayes.evidence import observe
from wardcast.bayes.sensitivity import slopes
from wardcast.bayes.uncertainty import row_sizes, variance
from wardcast.model.model import Interval, Model
from wardcast.model.weights import Weights, design, log_ratios

Soft = Mapping[str, Mapping[str, float]]
"""A classifier's likelihood for each state, by node."""


class Moments(NamedTuple):
    """All that risks are worked out from, one slice to a row."""

    findings: States
    elapsed: Floats
    soft: Sequence[Soft]


@dataclass(frozen=True, eq=False)
class Readout:
    model: Model
    interval: Interval
    network: Network
    seen: Floats  # the counts of data
    prior: Floats

    @cached_property
    def reached(self) -> list[int]:
        """Which of the steps that `risks` gives end at a horizon."""
        return [0]

    def risks(self, moments: Moments) -> Floats:
        """Return the probability of an onset by the end of each step, given none before the interval."""
        raise NotImplementedError

    def variances(self, moments: Moments) -> Floats:
        """Return the posterior variance of the risk at each step that is `reached`."""
        raise NotImplementedError

    def slopes(self, moments: Moments, step: int) -> Floats:
        """Return the slope of the first row's risk in each cell of the tables."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Weighted(Readout):
    weights: Weights

    @cached_property
    def ratios(self) -> Floats:
        return log_ratios(self.network)

    def terms(self, findings: States) -> Floats:
        """Return each table's log likelihood ratio. The outcome's own column is the intercept's 1."""
        return design(self.interval, self.ratios, findings)

    def risks(self, moments: Moments) -> Floats:
        return self.weights.hazards(self.terms(moments.findings))[:, None]

    @cached_property
    def _spreads(self) -> tuple[Floats, Floats]:
        """The covariance of the weights, and the variance of each log ratio.

        One onset labels every slice whose interval holds it. So the data's share of each variance counts that often.
        """
        interval, structure, cells = self.interval, self.network.structure, self.network.tables
        repeats = max(1, (interval.until - interval.after) // self.model.layout.step)
        seen, sizes = (row_sizes(structure, own)[structure.rows] for own in (self.seen, self.seen + self.prior))
        of_logs = (1 - cells) / cells / (sizes + 1) * (1 + (repeats - 1) * seen / sizes)
        of_ratios = np.zeros(structure.size + 1)
        for name in (structure.names[child] for child in structure.children[0]):
            structure.table(of_ratios, name)[:] = structure.table(of_logs, name).sum(axis=0)
        covariance, ridge = np.linalg.inv(self.weights.precision), Weights.prior(interval, 0.5).precision
        scales, axes = np.linalg.eigh(covariance - covariance @ ridge @ covariance)
        return covariance + (repeats - 1) * (axes * scales.clip(0)) @ axes.T, of_ratios

    def variances(self, moments: Moments) -> Floats:
        interval, (covariance, of_ratios) = self.interval, self._spreads
        cells = interval.structure.cells(interval.cases(moments.findings, labels=0))
        terms = self.ratios.take(cells)
        of_odds = np.einsum("ij,ij->i", terms @ covariance, terms) + of_ratios.take(cells) @ self.weights.mean**2
        hazards = self.weights.hazards(terms)
        found: Floats = of_odds * (hazards * (1 - hazards)) ** 2
        return found[:, None]

    def slopes(self, moments: Moments, step: int) -> Floats:
        structure, found = self.interval.structure, np.zeros(self.interval.structure.size)
        hazard, children = self.risks(moments)[0, 0], structure.children[0]
        for label, sign in enumerate((-1, 1)):
            cells = structure.cells(self.interval.cases(moments.findings[:1], labels=label))[0, children]
            weights, cells = self.weights.mean[children][cells >= 0], cells[cells >= 0]
            found[cells] = sign * hazard * (1 - hazard) * weights / self.network.tables[cells]
        return found


@dataclass(frozen=True, eq=False)
class Exact(Readout):
    """In a dynamic model it repeats one step's hazard. Findings hold still while `elapsed` nodes advance.

    A parent that is unknown has one state for the whole forecast, so survival is averaged over its states.
    """

    @cached_property
    def reached(self) -> list[int]:
        step = self.model.spec.step
        return [horizon // step - 1 for horizon in self.interval.spec.horizons] if step else [0]

    def _rows(self, moments: Moments) -> list[tuple[States, float, Floats | None]]:
        structure, cases = self.interval.structure, self.interval.cases(moments.findings)
        own = ({name: given for name, given in soft.items() if name in structure.names} for soft in moments.soft)
        likelihoods = [observe(structure, [soft])[1] if soft else None for soft in own]
        return list(zip(cases, moments.elapsed.tolist(), likelihoods, strict=True))

    def places(self, case: States, elapsed: float, steps: int) -> tuple[list[int], list[tuple[int | slice, ...]]]:
        """Return the outcome's unknown parents, and the part of its table that each step reads."""
        structure, cuts = self.interval.structure, self.model.state_map.cuts
        parents = {node: structure.names[node] for node in structure.families[0][:-1]}
        now = {node: slice(None) if case[node] == UNOBSERVED else int(case[node]) for node in parents}
        unknown = [node for node in parents if case[node] == UNOBSERVED]
        clocks = [node for node, name in parents.items() if node not in unknown and self.model.spec.nodes[name].elapsed]
        later = (
            {node: int(np.searchsorted(cuts[parents[node]], elapsed + i)) for node in clocks} for i in range(steps)
        )
        return unknown, [tuple((now | moved).values()) for moved in later]

    def risks(self, moments: Moments) -> Floats:
        names, steps = self.interval.structure.names, self.reached[-1] + 1
        found, stays = np.empty((len(moments.findings), steps)), self.network.table(names[0])[..., 0]
        for row, (case, elapsed, soft) in zip(found, self._rows(moments), strict=True):
            if steps == 1:
                row[:] = self.network.joint(names[:1], case, soft)[1]
                continue
            unknown, places = self.places(case, elapsed, steps)
            alive = self.network.joint([names[node] for node in unknown], case, soft) if unknown else np.array(1.0)
            for step, place in enumerate(places):
                alive = alive * stays[place]
                row[step] = 1 - alive.sum()
        return found

    def slopes(self, moments: Moments, step: int) -> Floats:
        return self._slopes(*self._rows(moments)[0], step)

    def _slopes(self, case: States, elapsed: float, soft: Floats | None, step: int) -> Floats:
        network, structure = self.network, self.interval.structure
        if self.reached == [0]:
            return slopes(network, [0], np.array([0.0, 1.0]), case, soft)[1]
        unknown, places = self.places(case, elapsed, step + 1)
        stays = network.table(structure.names[0])[..., 0]
        survival, found = np.prod([stays[place] for place in places], axis=0), np.zeros(structure.size)
        if unknown:
            found = slopes(network, unknown, 1 - survival, case, soft)[1]
            survival = survival * network.joint([structure.names[node] for node in unknown], case, soft)
        for place in places:
            structure.table(found, structure.names[0])[(*place, 0)] -= survival / stays[place]
        return found

    @cached_property
    def _sizes(self) -> Floats:
        """Each slice is a new trial of the hazard, but it repeats its patient's findings."""
        structure, seen = self.interval.structure, self.seen.copy()
        seen[structure.offsets[1] :] /= self.reached[-1] + 1
        return row_sizes(structure, seen + self.prior)

    def variances(self, moments: Moments) -> Floats:
        rows, network, sizes = self._rows(moments), self.network, self._sizes
        found = [variance(network, self._slopes(*row, step), sizes) for row in rows for step in self.reached]
        return np.reshape(found, (len(rows), len(self.reached)))


def score(readouts: Sequence[Readout], moments: Moments) -> tuple[Floats, Floats]:
    """Return each slice's hazard for every interval, and its risk for every horizon."""
    hazards, risks = [], []
    for readout in readouts:
        if readout.interval.after == 0:
            survival = np.ones(len(moments.findings))
        steps = readout.risks(moments)
        hazards.append(steps[:, 0])
        risks += [1 - survival * (1 - steps[:, step]) for step in readout.reached]
        survival = survival * (1 - steps[:, 0])
    return np.column_stack(hazards), np.column_stack(risks)
