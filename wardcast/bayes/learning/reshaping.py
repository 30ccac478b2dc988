"""Moves tables to a network with the same nodes and other arcs."""

from collections.abc import Mapping

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.learning.counts import Counts


def with_parents(structure: Structure, parents: Mapping[str, tuple[str, ...]]) -> Structure:
    return Structure(Node(node.name, node.states, parents.get(node.name, node.parents)) for node in structure.nodes)


def reshape_counts(counts: Counts, new: Structure) -> Counts:
    """Sum out the parents that have gone, and share each row among a new parent's states by how common they are.

    So a table keeps what it has learned of the arcs that stay, and holds as many cases as before.

    >>> old = Structure([Node("a", ("0", "1")), Node("b", ("0", "1"))])
    >>> counts = Counts.zeros(old).add([[0, 0], [0, 0], [0, 1], [1, 1]])
    >>> reshape_counts(counts, with_parents(old, {"b": ("a",)})).table("b").round(2).tolist()
    [[1.5, 1.5], [0.5, 0.5]]
    """
    shares = {}
    for name in new.names:
        seen = counts.table(name).reshape(-1, new.sizes[new.index(name)]).sum(axis=0) + 1e-9
        shares[name] = seen / seen.sum()
    return Counts(new, _moved(counts.values, counts.structure, new, shares), counts.sparse)


def reshape_means(means: Floats, old: Structure, new: Structure) -> Floats:
    """Average the rows over the parents that have gone, and repeat them for a new one."""
    moved = _moved(means, old, new, {name: np.ones(size) for name, size in zip(new.names, new.sizes, strict=True)})
    for node, before in zip(new.nodes, old.nodes, strict=True):
        if node.parents != before.parents:
            table = new.table(moved, node.name)
            table /= table.sum(axis=-1, keepdims=True)
    return moved


def _moved(values: Floats, old: Structure, new: Structure, shares: Mapping[str, Floats]) -> Floats:
    moved = np.empty(new.size)
    for node, before in zip(new.nodes, old.nodes, strict=True):
        axes = {name: i for i, name in enumerate({*node.parents, *before.parents, node.name})}
        operands: list[object] = [old.table(values, node.name), [axes[n] for n in (*before.parents, node.name)]]
        for name in set(node.parents) - set(before.parents):
            operands += [shares[name], [axes[name]]]
        new.table(moved, node.name)[:] = np.einsum(*operands, [axes[n] for n in (*node.parents, node.name)])  # type: ignore[call-overload]
    return moved
