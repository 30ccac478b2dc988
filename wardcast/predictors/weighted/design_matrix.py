"""The terms of a weighted read-out, which its weights multiply. `OutcomeInterval.terms` names them.

They are the intercept's 1, each table's log likelihood ratio, each context's shift, and each context's offset.
A shift is a sum over the tables, divided by the root of their number so that one prior suits every weight.
A context whose node is unknown has neither.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Counts, Network
from wardcast.predictors.weighted.contexts import ContextCounts, Shifts, summed
from wardcast.predictors.weighted.pooled_priors import halves
from wardcast.versions.model import OutcomeInterval


class Pieces(NamedTuple):
    """What makes up one slice's log odds."""

    alone: Floats  # what each node adds by itself
    paired: Floats  # what each context adds through each node
    context_nodes: Ints

    def parts(self) -> Floats:
        """Split the log odds into the intercept and a part for each node.

        A shift needs both its finding and its context's node, so each gets half. Those are their Shapley values.
        """
        found: Floats = self.alone + self.paired.sum(axis=0) / 2
        np.add.at(found, self.context_nodes, self.paired.sum(axis=1) / 2)
        return found

    def keeping(self, kept: Floats) -> Floats:
        """Return the log odds for each row of `kept`, which has 1 for a node that counts and 0 for the rest."""
        found: Floats = kept @ self.alone + (kept @ self.paired.T * kept[:, self.context_nodes]).sum(axis=1)
        return found


@dataclass(frozen=True, eq=False)
class DesignMatrixBuilder:
    interval: OutcomeInterval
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
        return self.counts.shifts(self.interval.outcome_spec.weights.pooling, self.repeats)

    @cached_property
    def _scale(self) -> float:
        return float(len(self.interval.structure.children[0]) ** -0.5)

    def of(self, findings: States) -> Floats:
        """Return a row for each slice."""
        return self._of(findings)[0]

    def _of(self, findings: States) -> tuple[Floats, Ints, Floats]:
        """Return the terms, the cells that they come from, and the variance of each shift."""
        interval, cases = self.interval, self.interval.to_cases(findings, labels=0)
        ratios = self.ratios.take(cells := interval.structure.cells(cases))
        if not (shifts := self.shifts):
            return ratios, cells, np.zeros((len(cases), len(interval.contexts)))
        sides = interval.contexts.sides(inside := interval.contexts.hold(cases))
        known = cases.take(interval.contexts.nodes, axis=1) != UNOBSERVED
        moved = summed(shifts, interval.structure, cases, sides) * self._scale
        terms = np.concatenate([ratios, moved * known, (inside - shifts.shares) * known], axis=1)
        return terms, cells, shifts.variances.take(sides) * known

    def with_variance(self, findings: States, weights: Floats, of_ratios: Floats) -> tuple[Floats, Floats]:
        """Return the terms, and the variance that the tables add to each slice's log odds."""
        (terms, cells, of_shifts), (own, moved, _) = self._of(findings), self._split(weights)
        return terms, of_ratios.take(cells) @ own**2 + of_shifts @ moved**2

    def _split(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the weights of the nodes' ratios, of a single table's shifts, and of the offsets."""
        nodes, contexts = len(self.interval.structure.nodes), len(self.interval.contexts)
        return weights[:nodes], weights[nodes:][:contexts] * self._scale, weights[nodes + contexts :][:contexts]

    def pieces(self, findings: States, weights: Floats) -> Pieces:
        interval, [terms] = self.interval, self.of(findings[None])
        (own, moved, offsets), contexts = self._split(weights), interval.contexts
        alone, paired = own * terms[: len(own)], np.zeros((len(contexts), len(own)))
        if shifts := self.shifts:
            [case] = cases = interval.to_cases(findings[None], labels=0)
            [inside], seen = contexts.hold(cases), np.flatnonzero(case != UNOBSERVED)
            means = shifts.means[np.ix_(contexts.sides(inside), interval.structure.state_offsets[seen] + case[seen])]
            paired[:, seen] = (moved * (case[contexts.nodes] != UNOBSERVED))[:, None] * means
            np.add.at(alone, contexts.nodes, offsets * terms[-len(contexts) :])
        return Pieces(alone, paired, contexts.nodes)
