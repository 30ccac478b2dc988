"""Builds the design matrix of the `weighted` read-out: the terms that its weights multiply.

The columns are, in order:

- one for each node: the intercept's 1 for the outcome, and for any other its finding's log likelihood ratio;
- one *shift* for each context: how far the case's side of it moves those ratios, summed over the findings. The sum is
  divided by the root of the number of tables, so that one prior suits every weight;
- one *offset* for each context: whether the case is inside it, less the share of cases that are.

An unobserved node's term is 0, and so are both terms of a context whose node is unobserved.

The weights are a logistic regression's coefficients. Each row is a *slice* (one time step of a patient), also called a
*case*, and a *finding* is one node's state in it. A *context* is a yes/no test, such as being on oxygen, whose two
*sides* are inside and outside.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Network
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.abilities import LogOddsTerms
from wardcast.predictors.weighted.contexts import Contexts, ContextShifts
from wardcast.predictors.weighted.pooled_priors import pair_cells


def name_terms(interval: OutcomeInterval, contexts: Contexts) -> tuple[str, ...]:
    """Return the name of each column. The outcome's name stands for the intercept."""
    shifts = [f"{name} shift" for name in contexts.names]
    offsets = [f"{name} offset" for name in contexts.names]
    return (*interval.structure.names, *shifts, *offsets)


class _Design(NamedTuple):
    matrix: Floats
    cells: Ints  # slice x node: the cell of the tables that the node's term comes from, or -1
    shift_variances: Floats  # slice x context


class _WeightBlocks(NamedTuple):
    nodes: Floats
    shifts: Floats  # scaled to multiply a single table's shift
    offsets: Floats


@dataclass(frozen=True, eq=False)
class DesignMatrixBuilder:
    """Turns findings into terms, under one set of tables. `shifts` is None if there are no contexts."""

    interval: OutcomeInterval
    network: Network
    contexts: Contexts
    shifts: ContextShifts | None

    @cached_property
    def log_ratios(self) -> Floats:
        """Each cell's log likelihood ratio for an onset, then a 0 for a table whose family is not all observed."""
        structure = self.network.structure
        tables = self.network.tables
        cells = pair_cells(structure).cells
        log_ratios = np.zeros(structure.size + 1)
        log_ratios[: structure.offsets[1]] = 1.0  # the outcome's own column is the intercept
        log_ratios[cells] = np.log(tables[cells[1]] / tables[cells[0]])
        return log_ratios

    def build(self, findings: States) -> Floats:
        """Return the design matrix, with a row for each slice."""
        return self._build(findings).matrix

    def build_with_variances(
        self, findings: States, weights: Floats, log_ratio_variances: Floats
    ) -> tuple[Floats, Floats]:
        """Return the design matrix, and the variance that doubt about the tables adds to each slice's log odds."""
        design = self._build(findings)
        blocks = self._split_weights(weights)
        from_ratios = log_ratio_variances.take(design.cells) @ blocks.nodes**2
        return design.matrix, from_ratios + design.shift_variances @ blocks.shifts**2

    def split_log_odds(self, findings: States, weights: Floats) -> LogOddsTerms:
        """Return the terms of one slice's log odds. A context's offset is put down to the context's own node."""
        contexts = self.contexts
        [terms] = self.build(findings[None])
        blocks = self._split_weights(weights)
        main_effects = blocks.nodes * terms[: len(blocks.nodes)]
        interactions = np.zeros((len(contexts), len(blocks.nodes)))
        if self.shifts:
            cases = self.interval.to_cases(findings[None], labels=0)
            [case] = cases
            [sides] = contexts.number_sides(contexts.is_inside(cases))
            observed_nodes = np.flatnonzero(case != UNOBSERVED)
            observed_states = self.interval.structure.state_offsets[observed_nodes] + case[observed_nodes]
            shift_weights = blocks.shifts * (case[contexts.nodes] != UNOBSERVED)
            interactions[:, observed_nodes] = shift_weights[:, None] * self.shifts.means[np.ix_(sides, observed_states)]
            np.add.at(main_effects, contexts.nodes, blocks.offsets * terms[-len(contexts) :])
        return LogOddsTerms(main_effects, interactions, contexts.nodes)

    @cached_property
    def _shift_scale(self) -> float:
        return float(len(self.interval.structure.children[0]) ** -0.5)

    def _build(self, findings: States) -> _Design:
        structure = self.interval.structure
        cases = self.interval.to_cases(findings, labels=0)  # both cells of a pair hold its ratio, so either label does
        cells = structure.cells(cases)
        log_ratios = self.log_ratios.take(cells)
        if not self.shifts:
            return _Design(log_ratios, cells, np.zeros((len(cases), 0)))
        is_inside = self.contexts.is_inside(cases)
        sides = self.contexts.number_sides(is_inside)
        is_known = cases.take(self.contexts.nodes, axis=1) != UNOBSERVED
        shifts = self.shifts.sum_over_findings(structure, cases, sides) * self._shift_scale
        offsets = is_inside - self.shifts.inside_shares
        matrix = np.concatenate([log_ratios, shifts * is_known, offsets * is_known], axis=1)
        return _Design(matrix, cells, self.shifts.variances.take(sides) * is_known)

    def _split_weights(self, weights: Floats) -> _WeightBlocks:
        first_shift = len(self.interval.structure.nodes)
        first_offset = first_shift + len(self.contexts)
        shift_weights = weights[first_shift:first_offset] * self._shift_scale
        return _WeightBlocks(weights[:first_shift], shift_weights, weights[first_offset:])
