"""Fits *challengers* after a drift alarm: versions refitted on recent lessons, some with newly learned arcs.

The version in service is the *champion*. A challenger replaces it only after doing better on later patients.

A *lesson* is a labelled training example, made from one *slice* (time step) of a patient. It was *served* if that slice
was scored live. An *interval* is a stretch ahead for which one network predicts one outcome.
"""

from collections.abc import Mapping
from dataclasses import replace

from wardcast.bayes import Structure
from wardcast.bayes.learning.arcs import SearchLimits
from wardcast.features.batches import LessonBatch
from wardcast.learning.revision import fade_lessons
from wardcast.model.constraints import allowed_arcs, required_arcs
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.networks import MAX_TABLE_CELLS
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

REFIT = "refit"
NEW_ARCS = "new arcs"


def fit_challengers(champion: ModelVersion, lessons: LessonBatch, served: LessonBatch) -> dict[str, ModelVersion]:
    """Return a refit with the champion's arcs and, if the structure search finds others, a challenger with those.

    `lessons` are all the recent lessons, including those of negative weight, which take earlier ones back. They give
    the counts. `served` has each slice that was scored live, once, with its inputs at that time and its latest label.
    It gives the arcs, and any weights that a predictor learns.
    """
    model = champion.model
    structures = {
        interval.outcome: _search_structure(model, interval, served.for_interval(number))
        for number, interval in enumerate(model.intervals)
        if interval.after == 0  # an outcome's later intervals take the arcs of its first
    }
    challengers = {REFIT: refit_version(champion, {}, lessons, served)}
    if any(structures[interval.outcome] != interval.structure for interval in model.intervals):
        challengers[NEW_ARCS] = refit_version(champion, structures, lessons, served)
    return challengers


def refit_version(
    champion: ModelVersion, structures: Mapping[int, Structure], lessons: LessonBatch, served: LessonBatch
) -> ModelVersion:
    """Return the champion with each predictor refitted. `structures` gives new graphs for some outcomes, by number."""
    model = champion.model.with_structures(structures)
    lessons = fade_lessons(model, lessons, champion.time or 0)
    predictors = [
        predictor.refit(interval, lessons.for_interval(number), served.for_interval(number))
        for number, (predictor, interval) in enumerate(zip(champion.predictors, model.intervals, strict=True))
    ]
    return replace(champion.with_networks(predictors), model=model)


def _search_structure(model: Model, interval: OutcomeInterval, served: LessonBatch) -> Structure:
    """Return the best graph for one interval's served lessons, starting from its present one."""
    from wardcast.bayes.search import learn  # SciPy is slow to import

    # One slice for each label window, or a patient's repeats would pass for independent evidence.
    sample = served.select(model.select_non_overlapping(interval, served.slice_numbers))
    if len(sample) <= 1:
        return interval.structure
    settings = model.spec.relearning
    limits = SearchLimits(allowed_arcs(interval), required_arcs(interval), settings.most_parents, MAX_TABLE_CELLS)
    cases = interval.to_cases(sample.findings, sample.labels)
    return learn(settings.method, interval.structure, cases, sample.weights, limits)
