"""What a changed model keeps from the one it replaces."""

from dataclasses import replace

import numpy as np

from wardcast.arrays import UNOBSERVED
from wardcast.bayes import Counts
from wardcast.bayes.learning.reshaping import reshape_counts, with_parents
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.contexts import ContextCounts, context_terms
from wardcast.spec.schema import ModelSpec, Percentiles
from wardcast.versions.model import Model, NetworkDefinition, OutcomeInterval
from wardcast.versions.version import Learned, ModelVersion

_MOST_UNDER_A_NEW_PARENT = 50
"""Cases in a row."""


def inherited_cuts(spec: ModelSpec, old: Model) -> dict[str, list[float]]:
    """Return the fitted cuts of the nodes that are defined as before."""

    def unchanged(name: str) -> bool:
        node = spec.nodes[name]
        return node == old.spec.nodes.get(name) and all(
            spec.variables[v].unit == old.spec.variables[v].unit for v in node.variables
        )

    return {n: old.cuts[n] for n, node in spec.nodes.items() if isinstance(node.cuts, Percentiles) and unchanged(n)}


def _means_the_same(node: str, model: Model, old: Model) -> bool:
    return node in model.spec.nodes and node in old.spec.nodes and model.node_meaning(node) == old.node_meaning(node)


def _carried(
    model: Model, part: NetworkDefinition, old: Model, was: NetworkDefinition, total: Counts
) -> tuple[Counts, list[str]]:
    """Return a network's inherited counts, and the terms that keep their weights.

    A table is summed over a parent that has gone. A new parent's rows all start alike, and light enough to move apart.
    """
    counts, now, before, kept = part.zeros(), part.structure, was.structure, []
    if model.frame(part) != old.frame(was):
        return counts, []
    same = {name for name in now.names if name in before.names and model.node_meaning(name) == old.node_meaning(name)}
    shared = {node.name: node for node in now.nodes if node.name in same}
    fewer = {
        name: tuple(p for p in node.parents if p in same and p in before.nodes[before.index(name)].parents)
        for name, node in shared.items()
    }
    summed = reshape_counts(total, with_parents(before, fewer))
    for name, node in shared.items():
        seen, table = summed.table(name), counts.table(name)
        if fewer[name] == node.parents:
            kept.append(name)
        else:
            cases = seen.sum(axis=-1, keepdims=True)
            seen = seen * np.minimum(seen.size / table.size, _MOST_UNDER_A_NEW_PARENT / np.maximum(cases, 1e-300))
        table[:] = np.expand_dims(seen, [i for i, parent in enumerate(node.parents) if parent not in fewer[name]])
    if counts.sparse and now.names[0] in same:
        family = total.sparse.family if total.sparse else before.families[0]
        table = total.table(before.names[0])
        states, weights = (
            (total.sparse.states, total.sparse.weights) if total.sparse else (np.argwhere(table), table[table > 0])
        )
        cases = np.full((len(weights), len(now.nodes)), UNOBSERVED, np.int8)  # a new parent was unknown in each
        for column, name in enumerate(before.names[node] for node in family):
            if name in same:
                cases[:, now.index(name)] = states[:, column]
        counts = replace(counts, sparse=counts.sparse.add(cases, weights))
    if isinstance(part, OutcomeInterval) and isinstance(was, OutcomeInterval) and now.names[0] in same:
        meant, meanings = old.context_meanings(was), model.context_meanings(part)
        contexts = [name for name in meanings if meanings[name] == meant.get(name)]
        if isinstance(counts, ContextCounts) and isinstance(total, ContextCounts):
            # A new context starts with every inherited case outside it.
            here, there = ([*map(own.contexts.names.index, contexts), -1] for own in (part, was))
            for name in same:
                seen = total.within[:, before.state_slice(before.index(name))]
                counts.within[:, now.state_slice(now.index(name))][..., here] = seen[..., there]
        kept += [term for name in contexts for term in context_terms(name)]
    return counts, kept


def inherit_version(model: Model, old: ModelVersion) -> ModelVersion:
    """Return `model`'s first version, with what the old one had learned of every node whose meaning is unchanged."""
    learned = dict(ModelVersion.from_priors(model).learned)
    before = {part.name: part for part in old.model.networks}
    for part in model.networks:
        if (was := before.get(part.name)) is None:
            continue
        source, fresh = old.learned[part.name], learned[part.name]
        if (source.weights is None) != (fresh.weights is None):
            continue  # counts without their weights would give risks that nothing has calibrated
        counts, kept = _carried(model, part, old.model, was, source.total_counts)
        weights = fresh.weights
        if weights and source.weights and isinstance(part, OutcomeInterval) and isinstance(was, OutcomeInterval):
            here, there = ([own.terms.index(name) for name in kept] for own in (part, was))
            mean, precision = weights.mean.copy(), weights.precision.copy()
            lost = [
                i
                for i, name in enumerate(was.terms)
                if name not in kept and not _means_the_same(name, model, old.model)
            ]
            mean[here] = source.weights.without(lost, there)
            precision[np.ix_(here, here)] = source.weights.precision[np.ix_(there, there)]
            weights = GaussianWeights(mean, precision)
        learned[part.name] = Learned(counts, fresh.local_counts, weights)
    return ModelVersion(model, learned, old.number + 1, old.time)
