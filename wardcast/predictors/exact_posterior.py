"""The read-out that gives a network's own posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.sensitivity import posterior_gradients
from wardcast.bayes.uncertainty import row_sizes, variance
from wardcast.evaluation.logistic import expit
from wardcast.predictors.completions import ENOUGH_FOR_A_WIDTH, completions, variance_between
from wardcast.predictors.forecast import FeatureBatch, Stepwise


@dataclass(frozen=True, eq=False)
class ExactPosterior(Stepwise):
    def places(self, case: States, elapsed: float, steps: int) -> tuple[list[int], list[tuple[int | slice, ...]]]:
        """Return the outcome's unknown parents, and the part of its table that each step reads."""
        structure, cuts = self.interval.structure, self.model.discretiser.cuts
        parents = {node: structure.names[node] for node in structure.families[0][:-1]}
        now = {node: slice(None) if case[node] == UNOBSERVED else int(case[node]) for node in parents}
        unknown = [node for node in parents if case[node] == UNOBSERVED]
        clocks = [node for node, name in parents.items() if node not in unknown and self.model.spec.nodes[name].elapsed]
        later = (
            {node: int(np.searchsorted(cuts[parents[node]], elapsed + i)) for node in clocks} for i in range(steps)
        )
        return unknown, [tuple((now | moved).values()) for moved in later]

    def hazard(self, case: States) -> float:
        return float(self.network.joint(self.interval.structure.names[:1], case)[1])

    def alone(self, moments: FeatureBatch, steps: int) -> Floats:
        names = self.interval.structure.names
        found, stays = np.empty((len(moments.findings), steps)), self.network.table(names[0])[..., 0]
        for row, (case, elapsed, soft) in zip(found, self.cases(moments), strict=True):
            if steps == 1:
                row[:] = self.network.joint(names[:1], case, soft)[1]
                continue
            unknown, places = self.places(case, elapsed, steps)
            alive = self.network.joint([names[node] for node in unknown], case, soft) if unknown else np.array(1.0)
            for step, place in enumerate(places):
                alive = alive * stays[place]
                row[step] = 1 - alive.sum()
        return found

    def slopes(self, moments: FeatureBatch, step: int) -> Floats:
        return self._slopes(*self.cases(moments)[0], step)

    def _slopes(self, case: States, elapsed: float, soft: Floats | None, step: int) -> Floats:
        network, structure = self.network, self.interval.structure
        if not step:
            return posterior_gradients(network, [0], np.array([0.0, 1.0]), case, soft)[1]
        unknown, places = self.places(case, elapsed, step + 1)
        stays = network.table(structure.names[0])[..., 0]
        survival, found = np.prod([stays[place] for place in places], axis=0), np.zeros(structure.size)
        if unknown:
            found = posterior_gradients(network, unknown, 1 - survival, case, soft)[1]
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

    def variances_alone(self, moments: FeatureBatch, marks: list[int]) -> Floats:
        rows, network, sizes = self.cases(moments), self.network, self._sizes
        found = [variance(network, self._slopes(*row, step), sizes) for row in rows for step in marks]
        return np.reshape(found, (len(rows), len(marks)))

    def input_variance_alone(self, case: States, elapsed: float, soft: Floats | None) -> Floats:
        """Only the outcome's parents, its children and their other parents bear on it once they are known."""
        structure = self.interval.structure
        families = [0, *structure.children[0]]
        blanket = sorted({int(node) for family in families for node in structure.families[family]} - {0})
        cases, shares = completions(self.network, case, soft, blanket, ENOUGH_FOR_A_WIDTH)
        if self.reached == [0]:
            return variance_between(self._posteriors(cases, families)[:, None], shares)
        unknown, places = self.places(case, elapsed, self.reached[-1] + 1)
        stays = self.network.table(structure.names[0])[..., 0]
        steps = [np.broadcast_to(stays[place][tuple(cases[:, unknown].T)], len(cases)) for place in places]
        return variance_between(np.cumprod(steps, axis=0)[self.reached].T, shares)

    def _posteriors(self, cases: States, families: list[int]) -> Floats:
        """Return the probability of an onset in each case, which shows every node of the outcome's `families`."""
        labelled, log_likelihoods = cases.copy(), []
        for label in (0, 1):
            labelled[:, 0] = label
            cells = self.network.structure.cells(labelled)[:, families]
            log_likelihoods.append(np.log(np.maximum(self.network.tables[cells], 1e-300)).sum(axis=1))
        return expit(log_likelihoods[1] - log_likelihoods[0])
