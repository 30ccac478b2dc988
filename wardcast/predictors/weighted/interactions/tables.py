"""Interaction tables with their learned values, and how those keep learning.

A table's *parents* group the states of a few nodes, and it has a *cell* for each combination of their groups. A *case*
(one time step of a patient) falls in one cell of each table, and those cells' values are added to its log odds. A
*revision* is an incremental update on a batch of new cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes import Structure
from wardcast.evaluation.logistic import damp_newton_step
from wardcast.log_odds import expit
from wardcast.model.learned_network import NamedArrays
from wardcast.predictors.weighted.interactions.cell_order import order_tables
from wardcast.predictors.weighted.interactions.layout import Parent, TableLayout

_PRIOR_VARIANCE = 0.7
"""Of how far new cases may move one case's log odds through all the tables together."""
_MOST_OVERLAP = 24.0
"""See `InteractionTables._overlap`. With much less, revisions chase noise and the calibration slope falls."""


class InteractionTable(NamedTuple):
    """One interaction table. See `InteractionTables` for its two arrays."""

    parents: Sequence[Parent]
    values: Floats
    information: Floats


class LabelledCases(NamedTuple):
    """What tables learn from. Each field has a row for each case."""

    cases: States
    labels: States
    weights: Floats  # sample weights
    offsets: Floats  # the log odds that the rest of the model gives


@dataclass(frozen=True, eq=False)
class InteractionTables:
    """Some tables. Their cells lie in flat arrays, in the order of the `layout`.

    Attributes:
        layout: Each table's parents.
        values: What each cell adds to the log odds.
        information: The sum of risk x (1 - risk) over the cases that each cell has learned from. For a rare outcome,
            that is the number of onsets that were expected there.

    """

    layout: TableLayout
    values: Floats
    information: Floats

    @classmethod
    def from_tables(cls, tables: Sequence[InteractionTable]) -> Self:
        """Return the tables joined together. There may be none."""
        return cls(
            TableLayout.from_parents([table.parents for table in tables]),
            np.concatenate([np.empty(0), *(table.values for table in tables)]),
            _to_single_precision(np.concatenate([np.empty(0), *(table.information for table in tables)])),
        )

    @classmethod
    def from_network(cls, structure: Structure, cell_values: Floats) -> Self:
        """Return a table for each node of a network, whose parents are its family, given a value for each cell.

        Each state is a group of its own, and a table adds nothing unless its whole family is observed.
        """
        members = [Parent(node, np.arange(size), np.zeros(size)) for node, size in enumerate(structure.sizes)]
        layout = TableLayout.from_parents([[members[node] for node in family] for family in structure.families])
        return cls(layout, cell_values[: structure.size], np.zeros(structure.size))

    def __len__(self) -> int:
        return len(self.layout)

    def split(self) -> list[InteractionTable]:
        """Return the tables one by one."""
        cells = map(self.layout.cells_of, range(len(self)))
        return [
            InteractionTable(parents, self.values[table_cells], self.information[table_cells])
            for parents, table_cells in zip(self.layout.parents, cells, strict=True)
        ]

    def sum_values(self, cases: States) -> Floats:
        """Return what the tables add to each case's log odds."""
        sums: Floats = self.layout.sum_cells(cases, self.values)[0]
        return sums

    def scale(self, factor: float) -> Self:
        """Return the tables with every value multiplied by a factor. One that is not negative keeps their order."""
        return replace(self, values=_to_single_precision(self.values * factor))

    def fade(self, kept_share: float) -> Self:
        """Return the same values, resting on only a share of their evidence, so that new cases move them sooner."""
        return replace(self, information=_to_single_precision(self.information * kept_share))

    @property
    def _overlap(self) -> float:
        """About how many tables learn the same thing from each onset, which makes a cell surer than its own count."""
        return min(len(self), _MOST_OVERLAP)

    def _compute_precisions(self, overlap: float) -> Floats:
        """Return how firmly each cell resists new cases."""
        return len(self) / _PRIOR_VARIANCE + overlap * self.information

    def order(self, signs: States) -> Self:
        """Return the nearest tables that keep the order in `signs`, which `cell_order.py` describes."""
        values = order_tables(self.layout, self.values, self._compute_precisions(self._overlap), signs)
        return replace(self, values=_to_single_precision(values))

    def learn(self, data: LabelledCases, table_sums: Floats, step_count: int = 1) -> Self:
        """Return the tables moved towards their posterior mode on new cases. They may then be out of order.

        A step moves each cell by its gradient over its precision. All the tables see the same errors, so together
        they would overshoot, and a Newton line search sets the step's length.
        `table_sums` is what `sum_values` gives the cases, which the caller already has.
        """
        if not (len(self) and len(data.cases)):
            return self
        overlap = self._overlap
        precisions = self._compute_precisions(overlap)
        log_odds = data.offsets + table_sums
        moves = np.zeros(len(self.values))
        for step in range(step_count):
            risks = expit(log_odds)
            curvatures = data.weights * risks * (1 - risks)
            errors, information = self.layout.tally(data.cases, data.weights * (data.labels - risks), curvatures)
            gradient = errors - precisions * moves
            direction = gradient / (precisions + overlap * information if step else precisions)
            changes = self.layout.sum_cells(data.cases, direction)[0]
            if step == 0:
                # Where the tables overlap less than was assumed, as when few of them matter, these cases show it.
                seen_overlap = curvatures @ changes**2 / max(information @ direction**2, 1e-300)
                precisions = self._compute_precisions(min(overlap, seen_overlap))
            length = gradient @ direction / (precisions @ direction**2 + curvatures @ changes**2 + 1e-300)
            [length] = damp_newton_step(np.array([length]), changes[:, None])
            moves += length * direction
            log_odds = log_odds + length * changes
        return replace(
            self, values=self.values + moves, information=_to_single_precision(self.information + information)
        )

    def save(self) -> NamedArrays:
        """Return the tables as arrays. `load` is the inverse."""
        compact_values = self.values.astype(np.float32)
        arrays = {
            **{field.name: getattr(self.layout, field.name) for field in fields(TableLayout)},
            "values": compact_values if np.array_equal(compact_values, self.values) else self.values,
            "information": self.information.astype(np.float32),
        }
        return {f"tables.{name}": array for name, array in arrays.items()}

    @classmethod
    def load(cls, arrays: Mapping[str, Any]) -> Self:
        """Return the tables whose `save` gave these arrays."""
        layout = TableLayout(*(arrays[f"tables.{field.name}"] for field in fields(TableLayout)))
        return cls(layout, arrays["tables.values"].astype(np.float64), arrays["tables.information"].astype(np.float64))


def _to_single_precision(values: Floats) -> Floats:
    """Round values to those of four bytes, which halves the size of a stored version."""
    return values.astype(np.float32).astype(np.float64)
