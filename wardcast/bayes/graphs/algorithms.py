"""Graph algorithms that need a network's arcs but not its tables. Nodes are given by number."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from math import ceil
from statistics import fmean

from wardcast.bayes.core.structure import Structure

_MAX_LAYER_WIDTH = 10


def descendants(structure: Structure, nodes: Iterable[int]) -> set[int]:
    """Return `nodes` and all their descendants."""
    reached = set()
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node not in reached:
            reached.add(node)
            stack += structure.children[node]
    return reached


def markov_blanket(structure: Structure, node: int) -> Structure:
    """Return the subgraph of a node, its parents, its children and their other parents.

    Given those, the rest of the network tells nothing about the node.
    """
    members = {member for child in (node, *structure.children[node]) for member in structure.families[child]}
    names = {structure.names[member] for member in members}
    kept_nodes = [candidate for candidate in structure.nodes if candidate.name in names]
    return Structure(
        replace(kept, parents=tuple(parent for parent in kept.parents if parent in names)) for kept in kept_nodes
    )


def requisite_nodes(
    structure: Structure, target: int, observed: Collection[int], soft: Collection[int] = ()
) -> set[int]:
    """Return the nodes whose tables can move the target's posterior, given which have hard and `soft` evidence.

    Among the ancestors of the target and the evidence, those are the tables linked to the target by unobserved nodes.
    """
    candidates = structure.ancestry([target, *observed, *soft])
    linked = {target}
    requisite = set[int]()
    unvisited = [target]
    while unvisited:
        variable = unvisited.pop()
        for node in (variable, *structure.children[variable]):  # the tables that it is in
            if node in candidates and node not in requisite:
                requisite.add(node)
                newly_linked = set(structure.families[node]).difference(linked)
                linked |= newly_linked
                unvisited += [member for member in newly_linked if member not in observed]
    return requisite


def back_door_set(structure: Structure, treatment: int, target: int, given: Collection[int] = ()) -> list[int] | None:
    """Return a minimal set that, beside the `given` nodes, blocks every back-door path (Pearl 1995).

    It starts from the treatment's parents, and drops each that is not needed. Return None if the target is one of
    them, or a given node descends from the treatment.
    """
    adjustment = [parent for parent in structure.families[treatment][:-1] if parent not in given]
    if target in adjustment or descendants(structure, [treatment]).intersection(given):
        return None
    for parent in list(adjustment):
        smaller = [other for other in adjustment if other != parent]
        if _blocks_back_doors(structure, treatment, target, [*smaller, *given]):
            adjustment = smaller
    return adjustment


def _blocks_back_doors(structure: Structure, treatment: int, target: int, given: Collection[int]) -> bool:
    """Say whether `given` separates the two in the ancestral moral graph, without the arcs out of the treatment."""
    families = {}  # each is a clique of the moral graph
    stack = [treatment, target, *given]
    while stack:
        node = stack.pop()
        if node not in families:
            families[node] = {node, *(parent for parent in structure.families[node] if parent != treatment)}
            stack += families[node]
    reached = {treatment}
    while True:
        adjacent = set[int]().union(*(family for family in families.values() if family & reached))
        newly_reached = adjacent.difference(given, reached)
        if not newly_reached:
            return target not in reached
        reached |= newly_reached


def assign_layers(structure: Structure) -> list[list[int]]:
    """Lay a network out for drawing. Return its layers from the top, each with its nodes from the left.

    Each node is below its parents and near its neighbours. A layer of more than ten is dealt into several.
    """
    layers = _group_by_depth(structure)
    # The barycentre heuristic: sweep down and up, and sort each layer by the mean position of its nodes' neighbours.
    positions = {node: position for layer in layers for node, position in _centre(layer).items()}
    for layer in [*layers, *layers[::-1]] * 2 + layers:
        barycentres = {
            node: fmean(positions[other] for other in (*structure.families[node], *structure.children[node]))
            for node in layer
        }
        layer.sort(key=barycentres.__getitem__)
        positions |= _centre(layer)
    wrapped = []
    for layer in layers:
        parts = ceil(len(layer) / _MAX_LAYER_WIDTH)
        wrapped += [layer[start::parts] for start in range(parts)]
    return wrapped


def _centre(layer: list[int]) -> dict[int, float]:
    """Return each node's distance from the middle of its layer."""
    return {node: position - (len(layer) - 1) / 2 for position, node in enumerate(layer)}


def _group_by_depth(structure: Structure) -> list[list[int]]:
    """Put each node just below its lowest parent, then move each parent down to just above its highest child."""
    depths: dict[int, int] = {}
    for node in structure.order:
        depths[node] = max((depths[parent] + 1 for parent in structure.families[node][:-1]), default=0)
    for node in reversed(structure.order):
        depths[node] = min((depths[child] - 1 for child in structure.children[node]), default=depths[node])
    by_depth = defaultdict[int, list[int]](list)
    for node in range(len(structure.nodes)):
        by_depth[depths[node]].append(node)
    return [by_depth[depth] for depth in sorted(by_depth)]
