"""One of a model's networks together with its Dirichlet counts, which are the model's memory.

A *lesson* is a labelled training example, a *revision* is an incremental update on a batch of them, and a *store* is
one installation's database. The *trajectory* is the network of the hidden nodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats
from wardcast.bayes import Counts, Network, Structure
from wardcast.errors import WardcastError
from wardcast.model.count_inheritance import copy_shared_tables, find_shared_parents
from wardcast.model.definitions import NetworkDefinition
from wardcast.model.pooling import DisclosureLimit, SiteContribution, round_small_cells, subtract_counts
from wardcast.model.priors import stated_pseudo_counts

NamedArrays = Mapping[str, NDArray[Any]]
"""Saved parameters. A name is lower-case letters and underscores, and may go on after a dot: `tables.values`."""

_Definition = TypeVar("_Definition", bound=NetworkDefinition)


@dataclass(frozen=True, eq=False)
class LearnedNetwork(Generic[_Definition]):
    """A network and its counts. It is immutable: whatever learns returns a new one.

    Every `Predictor` is one of these, and so is the trajectory. A subclass with parameters beside the counts extends
    `from_priors`, `save`, `load`, `inherit`, `age`, `pool` and `withhold` to cover them.

    Attributes:
        definition: The graph and stated priors.
        inherited_counts: Counts that came from a fit, or from an earlier model.
        local_counts: Counts of this store's own lessons, kept apart so that they can be audited against those.

    """

    definition: _Definition
    inherited_counts: Counts
    local_counts: Counts

    @classmethod
    def no_counts(cls, definition: _Definition) -> Counts:
        """Return the counts of no cases, in the form that this class keeps them."""
        return Counts.zeros(definition.structure)

    @classmethod
    def from_priors(cls, definition: _Definition) -> Self:
        """Return a network that has learned nothing, and answers from its stated priors."""
        return cls(definition, cls.no_counts(definition), cls.no_counts(definition))

    @cached_property
    def total_counts(self) -> Counts:
        """The inherited and the local counts, added up."""
        return self.inherited_counts.plus(self.local_counts)

    @cached_property
    def pseudo_counts(self) -> Floats:
        """The Dirichlet prior of every cell, as one flat array."""
        return stated_pseudo_counts(self.definition.spec, self.definition.prior_means, self.total_counts)

    @cached_property
    def posterior(self) -> Network:
        """The network whose tables are the posterior means."""
        return self.total_counts.network(self.pseudo_counts)

    @property
    def shown_graph(self) -> Structure:
        """The arcs to draw, and to compare between versions. They are the definition's, unless it learns its own."""
        return self.definition.graph

    @property
    def weight_vector(self) -> Floats:
        """Any regression coefficients learned beside the counts: one for each node in order, and then the rest."""
        return np.empty(0)

    def count_bytes(self) -> bytes:
        """Return the total counts as bytes, whose digest tells one fit from another."""
        return self.total_counts.values.tobytes()

    def node_weight(self, node: int) -> float | None:
        """Return the weight of a node, given its number, or None if no weights are learned."""
        return float(self.weight_vector[node]) if len(self.weight_vector) else None

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Return the network with its counts discounted, ready for a revision that comes `elapsed` ms after the last.

        `inherited_share` is how far to trust what was learned elsewhere, and is below 1 only at the first revision.
        `recent_share` is what the model file's half-life leaves of every count.
        """
        return replace(
            self,
            inherited_counts=self.inherited_counts.fade(inherited_share * recent_share),
            local_counts=self.local_counts.fade(recent_share),
        )

    def with_definition(self, definition: _Definition) -> Self:
        """Return the same parameters under a definition that has the same meaning, and other settings."""
        return replace(self, definition=definition)

    def as_inherited(self) -> Self:
        """Return the network with all its counts marked as inherited, as another store will see them."""
        return replace(self, inherited_counts=self.total_counts, local_counts=self.no_counts(self.definition))

    @classmethod
    def inherit(cls, definition: _Definition, old: "LearnedNetwork[Any]") -> Self:
        """Return an edited model's network, with what `old` had learned of each node whose meaning is unchanged."""
        network = cls.from_priors(definition)
        copy_shared_tables(old.total_counts, network.inherited_counts, find_shared_parents(definition, old.definition))
        return network

    @classmethod
    def pool(cls, definition: _Definition, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Return the network that has learned the evidence of every contribution, all of it marked as inherited."""
        cls._require_own("pool", definition)
        network = cls.from_priors(definition)
        counts = np.zeros(definition.structure.size)
        for contribution in contributions:
            counts += contribution.share * contribution.network.count_gains(contribution.start)
        return replace(network, inherited_counts=replace(network.inherited_counts, values=counts))

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Return the network as it may leave its site, with nothing that rests on fewer patients than the `limit`.

        The limit applies to what was learned since `start`, which others hold too and could subtract.
        """
        self._require_own("withhold", self.definition)
        gains = round_small_cells(self.definition.structure, self.count_gains(start), self._find_min_counts(limit))
        network = self.as_inherited()
        counts = replace(network.inherited_counts, values=start.total_counts.values + gains)
        return replace(network, inherited_counts=counts)

    def count_gains(self, start: Self) -> Floats:
        """Return what each cell has counted since `start`, as one flat array."""
        return subtract_counts(self.total_counts.values, start.total_counts.values)

    def _find_min_counts(self, limit: DisclosureLimit) -> Floats:
        """Return the smallest count that may be shown in each cell, as one flat array."""
        return np.full(self.definition.structure.size, limit.min_cases)

    @classmethod
    def _require_own(cls, method: str, definition: _Definition) -> None:
        """Raise if a subclass saves parameters that `method`, being a base class's, would lose or let out unchecked."""
        for ancestor in cls.__mro__:
            if method in vars(ancestor):
                return
            if "save" in vars(ancestor):
                raise WardcastError(
                    f"{definition.name} cannot be shared or merged: {ancestor.__name__} has parameters of its own, and "
                    f"no `{method}` method for them. Give the outcome another read-out, or write that method."
                )

    def save(self) -> NamedArrays:
        """Return everything that was learned, as arrays of numbers. `load` is its inverse."""
        return {"inherited": self.inherited_counts.values, "counts": self.local_counts.values}

    @classmethod
    def load(cls, definition: _Definition, arrays: NamedArrays) -> Self:
        """Return the network whose `save` gave these arrays."""
        blank = cls.from_priors(definition)
        return replace(
            blank,
            inherited_counts=replace(blank.inherited_counts, values=arrays["inherited"]),
            local_counts=replace(blank.local_counts, values=arrays["counts"]),
        )

    def describe(self) -> dict[str, Any]:
        """Return the tables, counts and weights as plain data, which `wardcast model show --json` prints.

        Each table has an axis for each parent, then one for the node's states.
        """
        names = self.definition.structure.names
        return {
            "cases": max(float(self.local_counts.table(name).sum()) for name in names),
            "inherited_cases": max(float(self.inherited_counts.table(name).sum()) for name in names),
            "nodes": {
                node.name: {
                    "states": node.states,
                    "parents": self.definition.graph.nodes[number].parents,
                    "weight": self.node_weight(number),
                    "table": self.posterior.table(node.name).tolist(),
                    "counts": self.local_counts.table(node.name).tolist(),
                    "inherited_counts": self.inherited_counts.table(node.name).tolist(),
                }
                for number, node in enumerate(self.definition.structure.nodes)
            },
        }
