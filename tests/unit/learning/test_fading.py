"""With a half-life in the model file, a lesson's weight halves for each half-life of its age."""

from dataclasses import replace

import numpy as np

from tests.support.pipeline import edited, source
from wardcast.features.batches import LessonBatch
from wardcast.learning.revision import fade_lessons, unlearn
from wardcast.records.times import DAY

NOW = 100 * DAY


def fading_version():
    return edited("pulse", ("revise_every: 6h", "revise_every: 6h, half_life: 10d")).first_version()


def negatives(ages_in_days, weights):
    """Return lessons in which a low pulse was followed by no onset."""
    count = len(weights)
    batch = LessonBatch.from_labels(np.zeros((count, 1), np.int8), np.zeros(count, np.int8), np.array(weights, float))
    return replace(batch, times=NOW - np.array(ages_in_days) * DAY)


def test_a_weight_halves_with_each_half_life_whatever_its_sign():
    lessons = negatives([0, 10, 20, 10], [1, 1, 0.5, -1])
    assert fade_lessons(fading_version().model, lessons, NOW).weights.tolist() == [1, 0.5, 0.125, -0.5]
    assert lessons.weights.tolist() == [1, 1, 0.5, -1]


def test_nothing_fades_without_a_half_life():
    assert fade_lessons(source("pulse").first_version().model, negatives([90], [1]), NOW).weights.tolist() == [1]


def test_unlearning_a_lesson_takes_away_only_what_is_left_of_it():
    version = replace(fading_version(), time=NOW)
    version = version.with_networks([version.predictors[0].count(negatives([0], [3]))])
    [predictor] = unlearn(version, negatives([10], [1])).predictors
    assert predictor.local_counts.table("sepsis").tolist() == [[2.5, 0], [0, 0], [0, 0]]
