"""Extends the hazard's terms to continuous parents, and to groups that each have their own weights.

`hazard_terms` explains the *clock*, the *covariates*, the *baseline* and the *periods*. A continuous covariate is a
linear spline, with a term for each *segment* between its knots. A segment's weight is its slope, so an order is a bound
on each weight, and holds at every value. Terms are in the node's own units, or their logarithm, and depend on no data.
"""

from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Self

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States
from wardcast.bayes import Counts
from wardcast.model.continuous_priors import find_scale
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.ordering import NodeOrder
from wardcast.predictors.hazard_terms import CovariateCoding, NodeCoding, find_orders
from wardcast.spec.clinical import find_normal_range, find_worse_direction
from wardcast.spec.schema import ModelSpec


@dataclass(frozen=True, eq=False)
class Spline:
    """One continuous covariate's segments. With no knots it has one, which is a straight line.

    Attributes:
        axis: The node's place among the continuous nodes.
        names: Each segment's name.
        knots: Where the slope may change, on the node's scale.
        order: Which way each segment may slope, or None if the model file does not say.

    """

    axis: int
    names: list[str]
    knots: Floats
    order: NodeOrder | None

    @classmethod
    def for_node(cls, spec: ModelSpec, name: str, axis: int) -> Self:
        """Return a node's spline. One that is worse both ways gains a knot in the middle of its normal range."""
        direction = find_worse_direction(spec, name)
        normal_range = find_normal_range(spec, name)
        knots = spec.nodes[name].knots
        best_value = np.inf if direction == "low" else -np.inf
        if direction == "both" and normal_range:
            best_value = sum(normal_range) / 2
            knots = sorted({*knots, best_value})
        signs = np.where(np.array([-np.inf, *knots]) < best_value, -1, 1)
        order = NodeOrder(signs, np.zeros(len(signs)), np.zeros(len(signs))) if direction else None
        names = [name]
        if knots:
            inner_names = (f"{name} from {low:.12g} to {high:.12g}" for low, high in pairwise(knots))
            names = [f"{name} up to {knots[0]:.12g}", *inner_names, f"{name} above {knots[-1]:.12g}"]
        return cls(axis, names, find_scale(spec, name).apply(np.array(knots, np.float64)), order)

    def expand(self, values: Floats) -> Floats:
        """Return value x segment: how far each value, which is on the node's scale, reaches into each segment."""
        if not len(self.knots):
            return values[:, None]
        reached = np.clip(values[:, None], [-np.inf, *self.knots], [*self.knots, np.inf])
        terms: Floats = reached - [self.knots[0], *self.knots]
        return terms


class SplineCoding(CovariateCoding):
    """The terms of one group's regression. The grouping node is no covariate.

    Attributes:
        group: The grouping node's number, or None.
        group_names: Its states. Without one there is a single group, which is named "all".
        splines: Each continuous covariate's, by node number.
        term_owners: For each term, its covariate's place in `covariates`.

    """

    def __init__(self, interval: OutcomeInterval, counts: Counts, continuous_names: tuple[str, ...]) -> None:
        structure = interval.structure
        groups = interval.outcome_spec.groups
        self.group = structure.index(groups.by) if groups else None
        self.group_names = ("all",) if self.group is None else structure.nodes[self.group].states
        self.splines = {
            structure.index(name): Spline.for_node(interval.spec, name, axis)
            for axis, name in enumerate(continuous_names)
            if structure.index(name) in interval.sparse_parents
        }
        spline_orders = {node: spline.order for node, spline in self.splines.items() if spline.order}
        super().__init__(interval, find_orders(interval, counts) | spline_orders)
        self.term_owners = np.repeat(np.arange(len(self.covariates)), [len(coding.names) for coding in self.codings])

    def _list_covariates(self, interval: OutcomeInterval) -> list[int]:
        return [node for node in super()._list_covariates(interval) if node != self.group]

    def _code_covariate(self, interval: OutcomeInterval, covariate: int) -> NodeCoding:
        if spline := self.splines.get(covariate):
            return NodeCoding(np.empty((0, len(spline.names))), spline.names, len(spline.names))
        return super()._code_covariate(interval, covariate)

    def encode_values(self, cases: States, scaled_values: Floats, is_wanted: Mask | None = None) -> Floats:
        """Return row x term, given each row's states and its continuous nodes' values. Unknowns give nonsense.

        `is_wanted` picks the covariates whose terms are given. By default, all are.
        """
        covariates = zip(self.covariates, self._matrices, strict=True)
        terms = [
            spline.expand(scaled_values[:, spline.axis])
            if (spline := self.splines.get(node))
            else matrix.take(cases[:, node], axis=0)
            for node, matrix in (covariates if is_wanted is None else compress(covariates, is_wanted))
        ]
        return np.hstack([np.empty((len(cases), 0)), *terms])

    def find_unknown(self, cases: States, scaled_values: Floats) -> Mask:
        """Return row x covariate: whether it is unknown."""
        is_unknown: Mask = cases[:, self.covariates] == UNOBSERVED
        for node, spline in self.splines.items():
            is_unknown[:, self.covariates.index(node)] = np.isnan(scaled_values[:, spline.axis])
        return is_unknown

    def read_groups(self, cases: States) -> Ints:
        """Return each case's group, which may be `UNOBSERVED`."""
        return np.zeros(len(cases), np.int64) if self.group is None else cases[:, self.group].astype(np.int64)

    def average_terms(self, state_probabilities: dict[int, Floats], scaled_sample: Floats) -> Floats:
        """Return each term's mean, given each discrete covariate's distribution and draws of the continuous nodes."""
        means = [
            spline.expand(scaled_sample[:, spline.axis]).mean(axis=0)
            if (spline := self.splines.get(node))
            else state_probabilities[node] @ matrix
            for node, matrix in zip(self.covariates, self._matrices, strict=True)
        ]
        return np.concatenate([np.empty(0), *means])

    def list_term_units(self, standard_deviations: Floats) -> Floats:
        """Return the change in each term that `effect_sd` speaks of: one state, or its node's standard deviation."""
        units = [
            standard_deviations[self.splines[node].axis] if node in self.splines else 1 for node in self.covariates
        ]
        return np.array(units, np.float64)[self.term_owners]
