"""Puts a finding into words for an explanation, such as "24h max >104" or "measured 3h to 5h ago".

A *finding* is the state of one node: a feature of a variable, binned at its *cuts*.
"""

import re
from math import floor

from wardcast.features.discretisation import MISSING
from wardcast.records.times import format_duration
from wardcast.versions.model import Model

_LONG_DECIMAL = re.compile(r"\d+\.\d{3,}")


def phrase_finding(model: Model, node_name: str, state: str) -> str:
    """Return what a node's state says of its variable. The variable's name is left to the caller."""
    node = model.spec.nodes[node_name]
    window = format_duration(node.over or 0)
    if state == MISSING:
        if node.change:
            return "no earlier value"
        return f"none in {window}" if node.over else "not recorded"

    if node.kind in ("count", "since", "elapsed") and not node.states:
        bounds = _find_whole_number_bounds(model, node_name, state)
        if node.since and bounds == [0, 0]:
            return "just measured"
        state = _phrase_bounds(bounds, step=None if node.count else model.layout.step)
    elif node.cuts and not node.states:
        state = _LONG_DECIMAL.sub(lambda number: f"{float(number[0]):.4g}", state.replace("..", " to "))

    match node.kind:
        case "count":
            return f"measurements in {window}: {state}"
        case "since":
            return f"measured {state} ago"
        case "change":
            return f"change {state}"
        case "trend":
            return f"{state} from its {window} mean"
    return f"{window} {node.kind} {state}" if node.over else state


def _find_whole_number_bounds(model: Model, node_name: str, state: str) -> list[int]:
    """Return the least and the greatest whole number in a state. The last state has only a least."""
    cuts = model.discretiser.cuts[node_name]
    number = model.discretiser.states[node_name].index(state)
    least = floor(cuts[number - 1]) + 1 if number else 0
    return [least, floor(cuts[number])] if number < len(cuts) else [least]


def _phrase_bounds(bounds: list[int], step: int | None) -> str:
    """Return bounds as "2", "2 to 4" or "5 or more". Given a `step` in ms, they count steps and read as durations."""
    texts = [format_duration(bound * step) if step and bound else str(bound) for bound in bounds]
    if len(texts) == 1:
        return f"{texts[0]} or more"
    return " to ".join(dict.fromkeys(texts))
