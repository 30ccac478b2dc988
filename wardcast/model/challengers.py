"""Fits the versions that challenge the one in service."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from wardcast.bayes import Counts, Structure
from wardcast.bayes.arcs import Limits
from wardcast.bayes.reshaping import moved_counts
from wardcast.model.constraints import allowed_arcs, required_arcs
from wardcast.model.model import Interval
from wardcast.model.networks import MAX_TABLE_CELLS
from wardcast.model.revision import Lessons, ServedLessons, faded
from wardcast.model.version import Learned, ModelVersion, posterior
from wardcast.model.weights import Weights, chunks, design, log_ratios

REFIT, NEW_ARCS = "refit", "new arcs"
KEPT = 0.1
"""The share of the champion's counts, and of its weights' precision, with which a challenger starts."""
_GROUPS = 5


def challengers(champion: ModelVersion, lessons: Lessons, served: ServedLessons) -> dict[str, ModelVersion]:
    """Return a refit with the champion's arcs and, if the search finds other arcs, a challenger with those."""
    from wardcast.bayes.search import learn  # SciPy is slow to import

    model, found = champion.model, {}
    for i, interval in enumerate(model.intervals):
        if interval.after == 0:
            # One slice for each window, or a patient's repeats would pass for evidence.
            own = served.where((served.intervals == i) & model.is_apart(interval, served.numbers))
            found[interval.outcome] = interval.structure
            if len(own.labels) > 1:
                allowed, required = (rule(model.spec, interval.structure) for rule in (allowed_arcs, required_arcs))
                limits = Limits(allowed, required, model.spec.relearning.most_parents, MAX_TABLE_CELLS)
                cases = interval.cases(own.findings, own.labels)
                found[interval.outcome] = learn(
                    model.spec.relearning.method, interval.structure, cases, own.weights, limits
                )
    fielded = {REFIT: refitted(champion, {}, lessons, served)}
    if any(found[interval.outcome] != interval.structure for interval in model.intervals):
        fielded[NEW_ARCS] = refitted(champion, found, lessons, served)
    return fielded


def refitted(
    champion: ModelVersion, structures: Mapping[int, Structure], lessons: Lessons, served: ServedLessons
) -> ModelVersion:
    """Start warm from the champion, and count the lessons. `structures` gives any outcome's new network."""
    model, learned = champion.model.with_structures(structures), dict(champion.learned)
    weights = faded(model, lessons, champion.time or 0)
    for i, (interval, before) in enumerate(zip(model.intervals, champion.model.intervals, strict=True)):
        old, zeros = champion.learned[interval.name], interval.zeros()
        parts = []
        for group in range(_GROUPS):
            rows = (lessons.intervals == i) & (lessons.patients % _GROUPS == group)
            parts.append(zeros.add(interval.cases(lessons.findings[rows], lessons.labels[rows]), weights[rows]))
        counts = reduce(Counts.plus, parts)
        new = Learned(moved_counts(old.total, interval.structure).fade(KEPT), counts)
        if old.weights:
            # Each patient's terms come from counts that leave that patient out, as they will in service.
            own = served.where(served.intervals == i)
            terms = np.empty((len(own.labels), len(interval.structure.nodes)), np.float32)
            for group, part in enumerate(parts):
                ratios = log_ratios(posterior(model, interval, new.total.add_expected(-part.values)))
                members = np.flatnonzero(own.patients % _GROUPS == group)
                for chunk in chunks(len(members)):
                    terms[members[chunk]] = design(interval, ratios, own.findings[members[chunk]])
            prior = _shrunk(old.weights, before, interval)
            new = Learned(new.inherited, counts, prior.fitted(terms, own.labels, own.weights) if len(terms) else prior)
        learned[interval.name] = new
    return ModelVersion(model, learned, champion.number, champion.time)


def _shrunk(champion: Weights, before: Interval, interval: Interval) -> Weights:
    """Pull the weights of unchanged tables towards the champion's. The others, and the intercept, start afresh."""
    fresh = Weights.prior(interval, rate=0.5)
    pairs = zip(interval.structure.nodes, before.structure.nodes, strict=True)
    kept = [i for i, (node, was) in enumerate(pairs) if i and node == was]
    mean, precision = fresh.mean.copy(), fresh.precision.copy()
    mean[[0, *kept]] = champion.mean[[0, *kept]]
    precision[np.ix_(kept, kept)] = KEPT * champion.precision[np.ix_(kept, kept)]
    return Weights(mean, precision)
