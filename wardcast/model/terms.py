"""The terms of a weighted read-out, which its weights multiply. `Interval.terms` names them.

They are the intercept's 1, each table's log likelihood ratio, each context's shift, each context's offset, and the
saturation. Sums over the tables are divided by the root of their number, so that one prior suits every weight.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Counts, Network
from wardcast.model.contexts import ContextCounts, Shifts, summed
from wardcast.model.model import Interval
from wardcast.model.pooling import halves


@dataclass(frozen=True, eq=False)
class Terms:
    interval: Interval
    network: Network
    counts: Counts
    repeats: int = 1  # how many slices one onset labels

    @cached_property
    def ratios(self) -> Floats:
        """Each cell's log likelihood ratio for the outcome, then a 0 for a family that is not all seen."""
        structure, tables = self.network.structure, self.network.tables
        ratios, cells = np.zeros(structure.size + 1), halves(structure).cells
        ratios[: structure.offsets[1]] = 1.0  # the outcome's own column is the intercept
        ratios[cells] = np.log(tables[cells[1]] / tables[cells[0]])
        return ratios

    @cached_property
    def shifts(self) -> Shifts | None:
        if not isinstance(self.counts, ContextCounts):
            return None
        return self.counts.shifts(self.interval.spec.weights.pooling, self.repeats)

    @cached_property
    def _scale(self) -> float:
        return float(len(self.interval.structure.children[0]) ** -0.5)

    def of(self, findings: States) -> Floats:
        """Return a row for each slice."""
        return self._of(findings)[0]

    def _of(self, findings: States) -> tuple[Floats, Ints, Ints]:
        """Return the terms, the cells that they come from, and the side of each context."""
        interval, cases = self.interval, self.interval.cases(findings, labels=0)
        found = [ratios := self.ratios.take(cells := interval.structure.cells(cases))]
        sides = interval.contexts.sides(inside := interval.contexts.hold(cases))
        if shifts := self.shifts:
            found += summed(shifts, interval.structure, cases, sides) * self._scale, inside - shifts.shares
        if interval.spec.weights.saturates:
            found.append(_saturation(self._total(ratios))[:, None])
        return np.concatenate(found, axis=1), cells, sides

    def _total(self, ratios: Floats) -> Floats:
        found: Floats = ratios[:, 1 : len(self.interval.structure.nodes)].sum(axis=1) * self._scale
        return found

    def with_variance(self, findings: States, weights: Floats, of_ratios: Floats) -> tuple[Floats, Floats]:
        """Return the terms, and the variance that the tables add to each slice's log odds."""
        (terms, cells, sides), (own, moved, _) = self._of(findings), self._split(weights)
        of_shifts = self.shifts.variances.take(sides) @ moved**2 if self.shifts else 0.0
        return terms, of_ratios.take(cells) @ own**2 + of_shifts

    def _split(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the weights of the nodes' ratios, of a single table's shifts, and of the offsets."""
        nodes, contexts = len(self.interval.structure.nodes), len(self.interval.contexts)
        return weights[:nodes], weights[nodes:][:contexts] * self._scale, weights[nodes + contexts :][:contexts]

    def pulls(self, findings: States, weights: Floats) -> Floats:
        """Return the slope of one slice's log odds in each node's log likelihood ratio."""
        own = self._split(weights)[0]
        if not self.interval.spec.weights.saturates:
            return own
        found: Floats = own + weights[-1] * 2 * np.tanh(self._total(self.of(findings[None]))) * self._scale
        return found

    def parts(self, findings: States, weights: Floats) -> Floats:
        """Split one slice's log odds into the intercept and a part for each node.

        A node has its own ratio and shifts, the offsets of the contexts that read it, and its share of the saturation.
        """
        interval, terms = self.interval, self.of(findings[None])
        (own, moved, offsets), contexts = self._split(weights), interval.contexts
        found: Floats = own * (ratios := terms[0, : len(own)])
        if shifts := self.shifts:
            [case] = cases = interval.cases(findings[None], labels=0)
            [inside], seen = contexts.hold(cases), np.flatnonzero(case != UNOBSERVED)
            states = interval.structure.state_offsets[seen] + case[seen]
            found[seen] += moved @ shifts.means[np.ix_(contexts.sides(inside), states)]
            np.add.at(found, contexts.nodes, offsets * (inside - shifts.shares))
        if interval.spec.weights.saturates and (total := self._total(terms)[0]):
            found[1:] += weights[-1] * terms[0, -1] * ratios[1:] * self._scale / total
        return found


def _saturation(totals: Floats) -> Floats:
    """A square near zero and straight far from it, so that its slope is bounded for an extreme patient."""
    found: Floats = 2 * (np.logaddexp(totals, -totals) - np.log(2))
    return found
