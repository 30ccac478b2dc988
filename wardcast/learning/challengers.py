"""Fits the versions that challenge the one in service."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wardcast.bayes import Structure
from wardcast.bayes.learning.arcs import SearchLimits
from wardcast.bayes.learning.reshaping import reshape_counts
from wardcast.learning.revision import LessonBatch, ServedLessons, faded
from wardcast.model.constraints import allowed_arcs, required_arcs
from wardcast.model.networks import MAX_TABLE_CELLS
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.cross_fitting import counted, held_out, total
from wardcast.versions.model import OutcomeInterval
from wardcast.versions.version import Learned, ModelVersion

REFIT, NEW_ARCS = "refit", "new arcs"
KEPT = 0.1
"""The share of the champion's counts, and of its weights' precision, with which a challenger starts."""


def fit_challengers(champion: ModelVersion, lessons: LessonBatch, served: ServedLessons) -> dict[str, ModelVersion]:
    """Return a refit with the champion's arcs and, if the search finds other arcs, a challenger with those."""
    from wardcast.bayes.search import learn  # SciPy is slow to import

    model, found = champion.model, {}
    for i, interval in enumerate(model.intervals):
        if interval.after == 0:
            # One slice for each window, or a patient's repeats would pass for evidence.
            own = served.select((served.intervals == i) & model.select_non_overlapping(interval, served.numbers))
            found[interval.outcome] = interval.structure
            if len(own.labels) > 1:
                allowed, required = (rule(model.spec, interval.structure) for rule in (allowed_arcs, required_arcs))
                limits = SearchLimits(allowed, required, model.spec.relearning.most_parents, MAX_TABLE_CELLS)
                cases = interval.to_cases(own.findings, own.labels)
                found[interval.outcome] = learn(
                    model.spec.relearning.method, interval.structure, cases, own.weights, limits
                )
    fielded = {REFIT: refit_version(champion, {}, lessons, served)}
    if any(found[interval.outcome] != interval.structure for interval in model.intervals):
        fielded[NEW_ARCS] = refit_version(champion, found, lessons, served)
    return fielded


def refit_version(
    champion: ModelVersion, structures: Mapping[int, Structure], lessons: LessonBatch, served: ServedLessons
) -> ModelVersion:
    """Start warm from the champion, and count the lessons. `structures` gives any outcome's new network."""
    model, learned = champion.model.with_structures(structures), dict(champion.learned)
    weights = faded(model, lessons, champion.time or 0)
    for i, (interval, before) in enumerate(zip(model.intervals, champion.model.intervals, strict=True)):
        old = champion.learned[interval.name]
        rows = lessons.intervals == i
        groups = counted(interval, lessons.findings[rows], lessons.labels[rows], weights[rows], lessons.patients[rows])
        moved = reshape_counts(old.total_counts, interval.structure)
        new = Learned(
            replace(old.total_counts, structure=moved.structure, values=moved.values).fade(KEPT), total(groups)
        )
        if old.weights:
            own = served.select(served.intervals == i)
            terms = held_out(model, interval, new.inherited_counts, groups, own.findings, own.patients)
            prior = _shrunk(old.weights, before, interval)
            new = replace(new, weights=prior.fitted(terms, own.labels, own.weights) if len(terms) else prior)
        learned[interval.name] = new
    return ModelVersion(model, learned, champion.number, champion.time)


def _shrunk(champion: GaussianWeights, before: OutcomeInterval, interval: OutcomeInterval) -> GaussianWeights:
    """Pull the weights of unchanged tables towards the champion's. The others, and the intercept, start afresh."""
    fresh = GaussianWeights.prior(interval, rate=0.5)
    pairs = zip(interval.structure.nodes, before.structure.nodes, strict=True)
    kept = [i for i, (node, was) in enumerate(pairs) if i and node == was]
    kept += range(len(interval.structure.nodes), len(interval.terms))
    mean, precision = fresh.mean.copy(), fresh.precision.copy()
    mean[[0, *kept]] = champion.mean[[0, *kept]]
    precision[np.ix_(kept, kept)] = KEPT * champion.precision[np.ix_(kept, kept)]
    return GaussianWeights(mean, precision)
