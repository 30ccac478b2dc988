"""A model version as plain data, for people and programs to audit."""

from operator import itemgetter
from typing import Any

import numpy as np

from wardcast.bayes.arcs import arcs_of
from wardcast.bayes.reshaping import moved_means
from wardcast.model.contexts import ContextCounts
from wardcast.model.model import Interval, Part
from wardcast.model.times import format_instant
from wardcast.model.version import ModelVersion
from wardcast.model.wide import Wide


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
    wide = [one for one in version.readouts if isinstance(one, Wide) and one.interval is part]
    more = {"regression": _regression(wide[0])} if wide else {}
    if isinstance(part, Interval) and learned.weights and part.terms != names:
        more["terms"] = dict(zip(part.terms[len(names) :], learned.weights.mean[len(names) :].tolist(), strict=True))
    if isinstance(learned.counts, ContextCounts) and isinstance(learned.inherited, ContextCounts):
        more["contexts"] = {"counts": _contexts(learned.counts), "inherited_counts": _contexts(learned.inherited)}
    return more | {
        "cases": max(float(learned.counts.table(name).sum()) for name in names),
        "inherited_cases": max(float(learned.inherited.table(name).sum()) for name in names),
        "nodes": {
            node.name: {
                "states": node.states,
                "parents": part.graph.nodes[i].parents,
                "weight": float(learned.weights.mean[i]) if learned.weights else None,
                "table": version.networks[part.name].table(node.name).tolist(),
                "counts": learned.counts.table(node.name).tolist(),
                "inherited_counts": learned.inherited.table(node.name).tolist(),
            }
            for i, node in enumerate(part.structure.nodes)
        },
    }


def _contexts(counts: ContextCounts) -> dict[str, Any]:
    """For each context and node, the cases inside the context, by class and state."""
    structure = counts.structure
    return {
        context: {name: counts.within[:, structure.span(j), i].tolist() for j, name in enumerate(structure.names) if j}
        for i, context in enumerate(counts.contexts.names)
    }


def _regression(readout: Wide) -> dict[str, Any]:
    """Each term's odds ratio at the start, then the factor by which it changes at each of `changes_at`."""
    logistic, rows = readout.logistic, readout.rows
    ratios = dict(zip(logistic.coding.names, np.exp(logistic.effects.T).tolist(), strict=True))
    return {"odds_ratios": ratios, "rows": rows.states.tolist(), "counts": rows.weights.tolist()}


def differences(old: ModelVersion, new: ModelVersion) -> dict[str, Any]:
    """Return, for each network, the arcs that came and went, and its tables from the most changed down.

    A table's `change` is the share of its cases that would have to move to turn the old rows into the new.
    """
    before = {part.name: part.structure for part in old.model.parts}
    found = {}
    for part in new.model.parts:
        now, was = part.structure, before.get(part.name)
        if was is None or [(n.name, n.states) for n in was.nodes] != [(n.name, n.states) for n in now.nodes]:
            found[part.name] = {"comparable": False, "added": [], "removed": [], "tables": []}
            continue
        earlier = moved_means(old.networks[part.name].tables, was, now)
        weights, tables = [v.learned[part.name].weights for v in (old, new)], []
        for i, name in enumerate(now.names):
            moved = np.abs(now.table(earlier, name) - new.networks[part.name].table(name)).sum(axis=-1) / 2
            cases = new.learned[part.name].total.table(name).sum(axis=-1) + 1e-9
            change, pair = float(np.average(moved, weights=cases)), [w and float(w.mean[i]) for w in weights]
            if change > 1e-12 or pair[0] != pair[1]:
                tables.append({"node": name, "change": change, "weight_before": pair[0], "weight_after": pair[1]})
        found[part.name] = {
            "comparable": True,
            "added": sorted(arcs_of(now) - arcs_of(was)),
            "removed": sorted(arcs_of(was) - arcs_of(now)),
            "tables": sorted(tables, key=itemgetter("change"), reverse=True),
        }
    return found
