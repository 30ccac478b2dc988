"""What a network's arcs alone say: who depends on whom."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from statistics import mean

from wardcast.bayes.core.structure import Structure

_ACROSS = 10


def descendants(structure: Structure, nodes: Iterable[int]) -> set[int]:
    """Return `nodes` and all their descendants."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += structure.children[node]
    return found


def markov_blanket(structure: Structure, node: int) -> Structure:
    """Return a node with its parents, children and their other parents. Given those, the rest tell nothing of it."""
    kept = {member for own in (node, *structure.children[node]) for member in structure.families[own]}
    names = {structure.names[i] for i in kept}
    return Structure(
        replace(own, parents=tuple(p for p in own.parents if p in names))
        for own in structure.nodes
        if own.name in names
    )


def requisite_nodes(
    structure: Structure, target: int, observed: Collection[int], soft: Collection[int] = ()
) -> set[int]:
    """Return the nodes whose tables can move the target's posterior."""
    waiting, reached, needed = structure.ancestry([target, *observed, *soft]), {target}, set[int]()
    while touching := {node for node in waiting if reached.intersection(structure.families[node])}:
        waiting, needed = waiting - touching, needed | touching
        reached |= {member for node in touching for member in structure.families[node] if member not in observed}
    return needed


def back_door_set(structure: Structure, treatment: int, target: int, given: Collection[int] = ()) -> list[int] | None:
    """Return a minimal set that, beside the `given` nodes, blocks every back-door path (Pearl 1995).

    Return None if the target is a parent of the treatment, or a given node follows from it.
    """
    chosen = [node for node in structure.families[treatment][:-1] if node not in given]
    if target in chosen or descendants(structure, [treatment]).intersection(given):
        return None
    for node in list(chosen):
        if _blocks(structure, treatment, target, [*(fewer := [own for own in chosen if own != node]), *given]):
            chosen = fewer
    return chosen


def _blocks(structure: Structure, treatment: int, target: int, given: Collection[int]) -> bool:
    """Whether the two are apart in the moral graph of their ancestors, once the treatment's own arcs are cut."""
    families, waiting = {}, [treatment, target, *given]
    while waiting:
        if (node := waiting.pop()) not in families:
            families[node] = {node, *(parent for parent in structure.families[node] if parent != treatment)}
            waiting += families[node]
    reached = {treatment}
    while more := {n for own in families.values() if own & reached for n in own if n not in given} - reached:
        reached |= more
    return target not in reached


def assign_layers(structure: Structure) -> list[list[int]]:
    """Put each node below its parents, near its neighbours. A layer that is too wide is wrapped."""
    depths: dict[int, int] = {}
    for node in structure.order:
        depths[node] = max((depths[parent] + 1 for parent in structure.families[node][:-1]), default=0)
    for node in reversed(structure.order):
        depths[node] = min((depths[child] - 1 for child in structure.children[node]), default=depths[node])
    levels = defaultdict[int, list[int]](list)
    for node in range(len(structure.nodes)):
        levels[depths[node]].append(node)
    rows = [levels[depth] for depth in sorted(levels)]
    for row in [*rows, *rows[::-1]] * 2 + rows:
        places = {node: i - (len(own) - 1) / 2 for own in rows for i, node in enumerate(own)}
        keys = {n: mean(places[other] for other in (*structure.families[n], *structure.children[n])) for n in row}
        row.sort(key=keys.__getitem__)
    return [row[start :: -(-len(row) // _ACROSS)] for row in rows for start in range(-(-len(row) // _ACROSS))]
