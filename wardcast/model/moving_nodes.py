"""Checks a model whose findings move from slice to slice, because its file has `previous` nodes.

A *slice* is one time step of a patient, and a *finding* is one node's state in it. A node *moves* if a previous node
repeats it, or if it has a parent that moves or is a previous node. A forecast draws it afresh in each step, from its
table. Every other node holds still.
"""

from collections.abc import Sequence

import numpy as np

from wardcast.arrays import UNOBSERVED, States
from wardcast.bayes.sequences.process import check_size
from wardcast.errors import WardcastError
from wardcast.features.discretisation import MISSING
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.ordering import list_ordered_nodes
from wardcast.phrases import phrase_count
from wardcast.spec.checks import SpecError
from wardcast.spec.schema import WINDOWED_NODE_KINDS

_KINDS_THAT_ALWAYS_CHANGE = (*WINDOWED_NODE_KINDS, "new", "since", "change")
_MAX_CHANGING_SHARE = 0.05  # of the episodes, in which a still node may change, as when a record is corrected


def check_moving_nodes(interval: OutcomeInterval) -> None:
    """Raise a `SpecError` unless the network's tables would say how its findings move, and be learned without bias."""
    spec = interval.spec
    structure = interval.structure
    changing_names = {structure.names[node] for node in interval.changing_nodes}
    if structure.children[0]:
        message = f"Where findings move, {interval.outcome_name} comes after them all. Give it parents only."
        raise SpecError(("arcs",), message)
    for node in structure.nodes[1:]:
        path = ("nodes", node.name)
        kind = spec.nodes[node.name].kind
        if kind in ("previous", "elapsed") and node.parents:
            raise SpecError(path, f"Nothing in this slice can cause {node.name}. Remove the arcs into it.")
        if kind in _KINDS_THAT_ALWAYS_CHANGE and node.name not in changing_names:
            raise SpecError(path, f'{node.name} changes over time. Add a "previous" node for it, with an arc to it.')
    if ordered_nodes := list_ordered_nodes(interval):
        message = (
            f"A worse {ordered_nodes[0]} may lead to treatment, and so lower a later risk. "
            'Remove "worse" from a model with "previous" nodes.'
        )
        raise SpecError(("nodes", ordered_nodes[0]), message)
    for position, rule in enumerate(spec.episode.eligible):
        if rule.node in changing_names:
            message = f"{rule.node} moves, and its moves out of eligibility would never be learned. Use a still node."
            raise SpecError(("episode", "eligible", position), message)
    if spec.learning.from_slice:
        raise SpecError(("learning", "from_slice"), "Where findings move, every slice must be learned. Remove this.")
    try:
        check_size(structure, interval.changing_nodes, interval.horizon_steps[-1] + 1)
    except WardcastError as error:
        raise SpecError(("outcomes", interval.outcome_name, "horizons"), str(error)) from None


def describe_unmodelled_moves(
    intervals: Sequence[OutcomeInterval], findings: States, first_rows: Sequence[int]
) -> list[str]:
    """Return a sentence for each node that a forecast with moving findings holds still, and that does not stay still.

    `findings` has some whole episodes' slices in order, and `first_rows` says where each episode begins.
    """
    spec = intervals[0].spec
    still_names = {
        name
        for interval in intervals
        for node, name in enumerate(interval.structure.names)
        if interval.previous_nodes and node and node not in interval.changing_nodes and not spec.nodes[name].elapsed
    }
    sentences = []
    for column, (name, states) in enumerate(intervals[0].discretiser.states.items()):
        if name not in still_names:
            continue
        missing_state = states.index(MISSING) if MISSING in states else UNOBSERVED
        has_value = ~np.isin(findings[:, column], [UNOBSERVED, missing_state])
        highest = np.maximum.reduceat(np.where(has_value, findings[:, column], UNOBSERVED), first_rows)
        lowest = np.minimum.reduceat(np.where(has_value, findings[:, column], len(states)), first_rows)
        changing_count = int((highest > lowest).sum())
        if changing_count > _MAX_CHANGING_SHARE * len(first_rows):
            sentences.append(
                f"{name} changes in {changing_count:,} of {phrase_count(len(first_rows), 'episode')}, "
                "and the model holds it still, so later risks and plans would be misjudged. "
                f'Add a node "{{previous: {name}}}" with an arc to {name}.'
            )
    return sentences
