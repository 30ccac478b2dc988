"""A model file's arcs to its networks: one for each outcome, and one for the trajectory."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from math import prod

from wardcast.bayes import Node, Structure
from wardcast.spec.schema import ModelSpec
from wardcast.spec.validation import SpecError

MAX_TABLE_CELLS = 1_000_000
OUTCOME_STATES = ("no", "yes")

Parents = Mapping[str, tuple[str, ...]]
StateNames = Mapping[str, tuple[str, ...]]


def previous_slice_name(hidden: str) -> str:
    return f"previous {hidden}"


def find_parents(spec: ModelSpec) -> Parents:
    """Return each node's parents. An arc between hidden nodes runs from one slice to the next."""
    tracked = spec.tracked_nodes
    parents: dict[str, list[str]] = {name: [] for name in (*spec.nodes, *spec.outcomes)}
    parents |= {name: [previous_slice_name(name)] for name in spec.hidden}
    for i, arc in enumerate(spec.arcs):
        everything = [name for name in spec.nodes if name not in tracked and name != arc.parent]
        for child in (name for named in arc.children for name in (everything if named == "all" else [named])):
            if problem := _problem(spec, arc.parent, child, tracked):
                raise SpecError(("arcs", i), problem)
            parent = previous_slice_name(arc.parent) if child in spec.hidden else arc.parent
            if parent not in parents[child]:
                parents[child].append(parent)
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise SpecError(("arcs",), f"These form a cycle: {' -> '.join(error.args[1])}. Remove one.") from None
    # The outcome comes first, so the two halves of a child's table are its two classes.
    return {name: tuple(sorted(own, key=lambda p: p not in spec.outcomes)) for name, own in parents.items()}


def _problem(spec: ModelSpec, parent: str, child: str, tracked: set[str]) -> str | None:
    if child in spec.hidden and parent not in spec.hidden:
        return f"{child} is hidden, so its parents must be hidden too. Reverse or remove this arc."
    if (child in spec.outcomes and (parent in tracked or parent in spec.hidden)) or (
        parent in spec.outcomes and child in tracked
    ):
        return "Hidden nodes and their children make the trajectory, which has no arcs to or from an outcome."
    if parent in tracked and child not in tracked:
        return f"{parent} is a hidden node's child, so {child} must be one too. Use a second node for its variable."
    if parent in spec.outcomes and child in spec.outcomes:
        return "Each outcome has its own network. Remove the arc between them."
    if child in spec.outcomes and spec.outcomes[child].readout == "weighted":
        return f"A weighted outcome has children and no parents. Write from: {child}, to: {parent}."
    if parent in spec.outcomes and spec.step:
        outcome = spec.outcomes[parent]
        if outcome.readout == "exact" and outcome.horizons[-1] > spec.step:
            return f"An exact forecast needs {parent} to have parents only. Reverse the arc, or use readout: weighted."
    return None


def outcome_structure(spec: ModelSpec, outcome: str, parents: Parents, states: StateNames) -> Structure:
    """Return the outcome, as node 0, with every node that can tell of it."""
    own = {name: tuple(p for p in parents[name] if p == outcome or p in spec.nodes) for name in (outcome, *spec.nodes)}
    children = {name: [child for child in own if name in own[child]] for name in own}
    members = _closure(_closure([outcome], children), own)
    if spec.outcomes[outcome].readout == "exact":  # a parent that is unknown can be told from its other children
        tracked = spec.tracked_nodes
        members = _closure([outcome], {name: {*own[name], *children[name]} - tracked for name in own})
    if len(members) == 1:
        raise SpecError(("outcomes", outcome), f"No arc joins {outcome} to a node. Add one under arcs.")
    if wide_parents(spec, outcome, parents):
        own[outcome] = ()
    return _structure([name for name in own if name in members], own, {**states, outcome: OUTCOME_STATES})


def wide_parents(spec: ModelSpec, outcome: str, parents: Parents) -> tuple[str, ...]:
    """Return the parents of an outcome that has a regression. Its structure leaves those arcs out."""
    if not (outcome in spec.priors and spec.priors[outcome].regression):
        return ()
    if (
        any(outcome in own for own in parents.values())
        or sum(bool(spec.nodes[p].elapsed) for p in parents[outcome]) > 1
    ):
        message = "An outcome with a regression has parents only, and at most one of them is elapsed."
        raise SpecError(("priors", outcome, "regression"), message)
    return parents[outcome]


def trajectory_structure(spec: ModelSpec, parents: Parents, states: StateNames) -> Structure:
    """Return the hidden nodes in two slices, with their children and those children's other parents."""
    own = {previous_slice_name(name): () for name in spec.hidden} | {
        name: tuple(p for p in parents[name] if p not in spec.outcomes) for name in (*spec.hidden, *spec.nodes)
    }
    members = _closure([n for n in own if n in spec.hidden or set(own[n]) & set(spec.hidden)], own)
    hidden = {
        named: tuple(node.states) for name, node in spec.hidden.items() for named in (name, previous_slice_name(name))
    }
    return _structure([name for name in own if name in members], own, {**states, **hidden})


def _closure(names: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += links[name]
    return found


def _structure(names: list[str], parents: Parents, states: StateNames) -> Structure:
    for name in names:
        if (cells := prod(len(states[n]) for n in (name, *parents[name]))) > MAX_TABLE_CELLS:
            message = (
                f"{name}'s table would have {cells:,} cells; the limit is {MAX_TABLE_CELLS:,}. Give it fewer parents."
            )
            raise SpecError(("arcs",), message)
    return Structure(Node(name, states[name], parents[name]) for name in names)
