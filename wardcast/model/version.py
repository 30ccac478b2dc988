"""A model version: what a model had learned at one moment, and the risks that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Counts, DynamicNetwork, Network
from wardcast.model.model import TRAJECTORY, Interval, Model, Part
from wardcast.model.priors import pseudo_counts
from wardcast.model.weights import Weights, design, log_ratios


@dataclass(frozen=True, eq=False)
class Learned:
    """One network's parameters. `counts` holds this store's lessons alone, so it can be audited against them."""

    inherited: Counts
    counts: Counts
    weights: Weights | None = None

    @property
    def total(self) -> Counts:
        return self.inherited.add_expected(self.counts.values)


def posterior(model: Model, part: Part, counts: Counts) -> Network:
    weighted = isinstance(part, Interval) and part.spec.readout == "weighted"
    pooling = part.spec.weights.pooling if weighted and isinstance(part, Interval) else None
    return counts.network(pseudo_counts(model.spec, part.prior_means, counts, pooling))


@dataclass(frozen=True, eq=False)
class ModelVersion:
    model: Model
    learned: Mapping[str, Learned]  # by the name of each part of the model
    number: int = 1
    time: int | None = None  # of its revision; None while it has learned nothing in this store

    @classmethod
    def from_priors(cls, model: Model) -> "ModelVersion":
        learned = {}
        for part in model.parts:
            weights = None
            if isinstance(part, Interval) and part.spec.readout == "weighted":
                weights = Weights.prior(part, rate=part.prior_means[1])
            learned[part.name] = Learned(Counts.zeros(part.structure), Counts.zeros(part.structure), weights)
        return cls(model, learned)

    @cached_property
    def networks(self) -> dict[str, Network]:
        return {p.name: posterior(self.model, p, self.learned[p.name].total) for p in self.model.parts}

    @cached_property
    def trajectory(self) -> DynamicNetwork | None:
        return DynamicNetwork(self.networks[TRAJECTORY], self.model.previous) if self.model.trajectory else None

    @cached_property
    def ungrounded(self) -> list[str]:
        """The outcomes for which it has neither a stated prior nor an onset to go on."""
        names, priors = list(self.model.spec.outcomes), self.model.spec.priors
        return sorted(
            {
                name
                for interval in self.model.intervals
                if not ((name := names[interval.outcome]) in priors and priors[name].rows)
                and not self.learned[interval.name].total.table(name)[..., 1].any()
            }
        )

    @cached_property
    def _ratios(self) -> dict[str, Floats]:
        return {name: log_ratios(self.networks[name]) for name, own in self.learned.items() if own.weights}

    def terms(self, interval: Interval, findings: States) -> Floats:
        """Return each table's log likelihood ratio, for a weighted interval."""
        return design(interval, self._ratios[interval.name], findings)

    def hazards(self, number: int, findings: States) -> Floats:
        """Return each slice's hazard for one of the model's intervals."""
        interval = self.model.intervals[number]
        if weights := self.learned[interval.name].weights:
            return weights.hazards(self.terms(interval, findings))
        cases, places = np.unique(interval.cases(findings), axis=0, return_inverse=True)
        return np.array([self._forecast(interval, case, 0, 1)[0] for case in cases])[places.ravel()]

    def score(self, findings: States, elapsed: Floats) -> tuple[Floats, Floats]:
        """Return each slice's hazard for every interval, and its risk for every horizon."""
        model, hazards, risks = self.model, [], []
        for interval in model.intervals:
            if interval.after == 0:
                survival = np.ones(len(findings))
            if weights := self.learned[interval.name].weights:
                steps = weights.hazards(self.terms(interval, findings))[:, None]
            else:
                count = interval.spec.horizons[-1] // model.spec.step if model.spec.step else 1
                cases = interval.cases(findings)
                steps = np.array([self._forecast(interval, *row, count) for row in zip(cases, elapsed, strict=True)])
                steps = steps.reshape(len(findings), count)
            hazards.append(steps[:, 0])
            reached = [h // interval.until - 1 for h in interval.spec.horizons] if steps.shape[1] > 1 else [0]
            risks += [1 - survival * (1 - steps[:, step]) for step in reached]
            survival = survival * (1 - steps[:, 0])
        return np.column_stack(hazards), np.column_stack(risks)

    def _forecast(self, interval: Interval, case: States, elapsed: float, steps: int) -> Floats:
        """Return the exact probability of an onset within each of the next `steps` intervals.

        Findings hold still while `elapsed` nodes advance. A parent that is unknown has one state for
        the whole forecast, so survival is averaged over its states, not the hazard.
        """
        network, model = self.networks[interval.name], self.model
        outcome = interval.structure.nodes[0]
        if steps == 1:
            return network.joint([outcome.name], case)[1:]
        states = {parent: case[interval.structure.index(parent)] for parent in outcome.parents}
        unknown = [parent for parent, state in states.items() if state == UNOBSERVED]
        clocks = [parent for parent in states if model.spec.nodes[parent].elapsed]
        alive = network.joint(unknown, case) if unknown else np.array(1.0)
        risks = np.empty(steps)
        for step in range(steps):
            for clock in clocks:
                states[clock] = np.searchsorted(model.state_map.cuts[clock], elapsed + step)
            row = tuple(slice(None) if parent in unknown else state for parent, state in states.items())
            alive = alive * network.table(outcome.name)[(*row, 0)]
            risks[step] = 1 - alive.sum()
        return risks
