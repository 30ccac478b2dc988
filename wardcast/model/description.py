"""A model version as plain data, for people and programs to audit."""

from typing import Any

from wardcast.model.model import Part
from wardcast.model.times import format_instant
from wardcast.model.version import ModelVersion


def describe(version: ModelVersion) -> dict[str, Any]:
    """Each table has an axis for each parent, then one for the node's states."""
    return {
        "model": version.model.name,
        "version": version.number,
        "time": None if version.time is None else format_instant(version.time),
        "networks": {part.name: _network(version, part) for part in version.model.parts},
    }


def _network(version: ModelVersion, part: Part) -> dict[str, Any]:
    learned, names = version.learned[part.name], part.structure.names
    return {
        "cases": max(float(learned.counts.table(name).sum()) for name in names),
        "inherited_cases": max(float(learned.inherited.table(name).sum()) for name in names),
        "nodes": {
            node.name: {
                "states": node.states,
                "parents": node.parents,
                "weight": float(learned.weights.mean[i]) if learned.weights else None,
                "table": version.networks[part.name].table(node.name).tolist(),
                "counts": learned.counts.table(node.name).tolist(),
                "inherited_counts": learned.inherited.table(node.name).tolist(),
            }
            for i, node in enumerate(part.structure.nodes)
        },
    }
