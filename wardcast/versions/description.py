"""A model version as plain data, for people and programs to audit."""

from operator import itemgetter
from typing import Any

import numpy as np

from wardcast.bayes.learning.arcs import list_arcs
from wardcast.bayes.learning.reshaping import reshape_means
from wardcast.predictors.logistic_hazard.predictor import LogisticHazard
from wardcast.predictors.weighted.contexts import ContextCounts
from wardcast.records.times import format_instant
from wardcast.versions.model import NetworkDefinition, OutcomeInterval
from wardcast.versions.version import ModelVersion


def describe_version(version: ModelVersion) -> dict[str, Any]:
    """Each table has an axis for each parent, then one for the node's states."""
    return {
        "model": version.model.name,
        "version": version.number,
        "time": None if version.time is None else format_instant(version.time),
        "networks": {part.name: _network(version, part) for part in version.model.networks},
    }


def _network(version: ModelVersion, part: NetworkDefinition) -> dict[str, Any]:
    learned, names = version.learned[part.name], part.structure.names
    wide = [one for one in version.readouts if isinstance(one, LogisticHazard) and one.interval is part]
    more = {"regression": _regression(wide[0])} if wide else {}
    if isinstance(part, OutcomeInterval) and learned.weights and part.terms != names:
        more["terms"] = dict(zip(part.terms[len(names) :], learned.weights.mean[len(names) :].tolist(), strict=True))
    if isinstance(learned.local_counts, ContextCounts) and isinstance(learned.inherited_counts, ContextCounts):
        more["contexts"] = {
            "counts": _contexts(learned.local_counts),
            "inherited_counts": _contexts(learned.inherited_counts),
        }
    return more | {
        "cases": max(float(learned.local_counts.table(name).sum()) for name in names),
        "inherited_cases": max(float(learned.inherited_counts.table(name).sum()) for name in names),
        "nodes": {
            node.name: {
                "states": node.states,
                "parents": part.graph.nodes[i].parents,
                "weight": float(learned.weights.mean[i]) if learned.weights else None,
                "table": version.networks[part.name].table(node.name).tolist(),
                "counts": learned.local_counts.table(node.name).tolist(),
                "inherited_counts": learned.inherited_counts.table(node.name).tolist(),
            }
            for i, node in enumerate(part.structure.nodes)
        },
    }


def _contexts(counts: ContextCounts) -> dict[str, Any]:
    """For each context and node, the cases inside the context, by class and state."""
    structure = counts.structure
    return {
        context: {
            name: counts.within[:, structure.state_slice(j), i].tolist() for j, name in enumerate(structure.names) if j
        }
        for i, context in enumerate(counts.contexts.names)
    }


def _regression(readout: LogisticHazard) -> dict[str, Any]:
    """Each term's odds ratio at the start, then the factor by which it changes at each of `changes_at`."""
    logistic, rows = readout.logistic, readout.rows
    ratios = dict(zip(logistic.coding.names, np.exp(logistic.effects.T).tolist(), strict=True))
    return {"odds_ratios": ratios, "rows": rows.states.tolist(), "counts": rows.weights.tolist()}


def diff_versions(old: ModelVersion, new: ModelVersion) -> dict[str, Any]:
    """Return, for each network, the arcs that came and went, and its tables from the most changed down.

    A table's `change` is the share of its cases that would have to move to turn the old rows into the new.
    """
    before = {part.name: part.structure for part in old.model.networks}
    found = {}
    for part in new.model.networks:
        now, was = part.structure, before.get(part.name)
        if was is None or [(n.name, n.states) for n in was.nodes] != [(n.name, n.states) for n in now.nodes]:
            found[part.name] = {"comparable": False, "added": [], "removed": [], "tables": []}
            continue
        earlier = reshape_means(old.networks[part.name].tables, was, now)
        weights, tables = [v.learned[part.name].weights for v in (old, new)], []
        for i, name in enumerate(now.names):
            moved = np.abs(now.table(earlier, name) - new.networks[part.name].table(name)).sum(axis=-1) / 2
            cases = new.learned[part.name].total_counts.table(name).sum(axis=-1) + 1e-9
            change, pair = float(np.average(moved, weights=cases)), [w and float(w.mean[i]) for w in weights]
            if change > 1e-12 or pair[0] != pair[1]:
                tables.append({"node": name, "change": change, "weight_before": pair[0], "weight_after": pair[1]})
        found[part.name] = {
            "comparable": True,
            "added": sorted(list_arcs(now) - list_arcs(was)),
            "removed": sorted(list_arcs(was) - list_arcs(now)),
            "tables": sorted(tables, key=itemgetter("change"), reverse=True),
        }
    return found
