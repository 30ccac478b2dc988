"""Carries counts and probabilities over to a structure with the same nodes and other arcs, as after a search.

*Flat* counts or probabilities are every node's table, end to end in one array.
"""

from collections.abc import Mapping

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.learning.counts import Counts


def with_parents(structure: Structure, parents: Mapping[str, tuple[str, ...]]) -> Structure:
    """Return the structure with new parents for the nodes that `parents` names."""
    return Structure(Node(node.name, node.states, parents.get(node.name, node.parents)) for node in structure.nodes)


def reshape_counts(counts: Counts, new: Structure) -> Counts:
    """Return the counts for a new structure, keeping each table's total and what it has learned of the arcs that stay.

    A parent that has gone is summed out. Each row is shared among a new parent's states by how common they are.

    >>> old = Structure([Node("a", ("0", "1")), Node("b", ("0", "1"))])
    >>> counts = Counts.zeros(old).add([[0, 0], [0, 0], [0, 1], [1, 1]])
    >>> reshape_counts(counts, with_parents(old, {"b": ("a",)})).table("b").round(2).tolist()
    [[1.5, 1.5], [0.5, 0.5]]
    """
    state_shares = {}
    for name in new.names:
        state_counts = counts.by_state(name) + 1e-9  # even shares if there are no cases
        state_shares[name] = state_counts / state_counts.sum()
    return Counts(new, _reshape_tables(counts.values, counts.structure, new, state_shares), counts.sparse)


def reshape_means(means: Floats, old: Structure, new: Structure) -> Floats:
    """Return flat probabilities for a new structure: averaged over lost parents, and repeated for new ones."""
    ones = {name: np.ones(size) for name, size in zip(new.names, new.sizes, strict=True)}
    reshaped = _reshape_tables(means, old, new, ones)
    for new_node, old_node in zip(new.nodes, old.nodes, strict=True):
        if new_node.parents != old_node.parents:
            table = new.table(reshaped, new_node.name)
            table /= table.sum(axis=-1, keepdims=True)
    return reshaped


def _reshape_tables(values: Floats, old: Structure, new: Structure, multipliers: Mapping[str, Floats]) -> Floats:
    """Sum each flat table over the parents that have gone, and spread it over each new one by its `multipliers`."""
    reshaped = np.empty(new.size)
    for new_node, old_node in zip(new.nodes, old.nodes, strict=True):
        name = new_node.name
        axis_of = {member: axis for axis, member in enumerate({*new_node.parents, *old_node.parents, name})}
        old_axes = [axis_of[member] for member in (*old_node.parents, name)]
        new_axes = [axis_of[member] for member in (*new_node.parents, name)]
        operands: list[object] = [old.table(values, name), old_axes]
        for parent in set(new_node.parents) - set(old_node.parents):
            operands += [multipliers[parent], [axis_of[parent]]]
        new.table(reshaped, name)[:] = np.einsum(*operands, new_axes)  # type: ignore[call-overload]
    return reshaped
