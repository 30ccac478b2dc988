"""What a changed model keeps from the one it replaces."""

from dataclasses import replace

import numpy as np

from wardcast.bayes import Counts
from wardcast.bayes.reshaping import moved_counts, with_parents
from wardcast.model.model import Model
from wardcast.model.spec import ModelSpec, Percentiles
from wardcast.model.version import Learned, ModelVersion
from wardcast.model.weights import Weights


def inherited_cuts(spec: ModelSpec, old: Model) -> dict[str, list[float]]:
    """Return the fitted cuts of the nodes that are defined as before."""

    def unchanged(name: str) -> bool:
        node = spec.nodes[name]
        return node == old.spec.nodes.get(name) and all(
            spec.variables[v].unit == old.spec.variables[v].unit for v in node.variables
        )

    return {n: old.cuts[n] for n, node in spec.nodes.items() if isinstance(node.cuts, Percentiles) and unchanged(n)}


def inherit(model: Model, old: ModelVersion) -> ModelVersion:
    """Return `model`'s first version, with the counts and weights of every table whose meaning is unchanged."""
    learned = dict(ModelVersion.from_priors(model).learned)
    before = {part.name: part for part in old.model.parts}
    for part in model.parts:
        if (was := before.get(part.name)) is None:
            continue
        # Where the new file leaves out an arc that the old model had, the table is summed over that parent.
        fewer = {
            node.name: node.parents
            for node in part.structure.nodes
            if node.name in was.structure.names
            and set(node.parents) < set(was.structure.nodes[was.structure.index(node.name)].parents)
        }
        was = replace(was, structure=with_parents(was.structure, fewer))
        meanings, old_meanings = model.table_meanings(part), old.model.table_meanings(was)
        kept = [name for name, meaning in meanings.items() if meaning == old_meanings.get(name)]
        source, fresh = old.learned[part.name], learned[part.name]
        if (source.weights is None) != (fresh.weights is None):
            continue  # counts without their weights would give risks that nothing has calibrated
        counts, total = Counts.zeros(part.structure), moved_counts(source.total, was.structure)
        for name in kept:
            counts.table(name)[:] = total.table(name)
        weights = fresh.weights
        if weights and source.weights:
            here, there = [part.structure.index(n) for n in kept], [was.structure.index(n) for n in kept]
            mean, precision = weights.mean.copy(), weights.precision.copy()
            mean[here] = source.weights.mean[there]
            precision[np.ix_(here, here)] = source.weights.precision[np.ix_(there, there)]
            weights = Weights(mean, precision)
        learned[part.name] = Learned(counts, fresh.counts, weights)
    return ModelVersion(model, learned, old.number + 1, old.time)
