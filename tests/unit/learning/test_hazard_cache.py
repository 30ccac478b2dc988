"""The guard on revisions scores only the lessons that are new to a version, and gets what scoring them all would."""

from dataclasses import replace

import numpy as np

from tests.support.pipeline import source
from wardcast.features.batches import LessonBatch
from wardcast.learning.revision_check import HazardCache


def test_it_gives_the_predictors_own_hazards_as_the_window_moves_shrinks_and_is_corrected():
    [predictor] = source("pulse").first_version().predictors
    random = np.random.default_rng(0)
    findings = random.integers(3, size=(400, 1)).astype(np.int8)
    times = np.arange(400) // 3
    cache = HazardCache()
    for start in range(0, 300, 5):
        rows = np.arange(max(0, start - random.choice([0, 0, 0, 9])), start + random.choice([1, 60, 60, 70]))
        if random.random() < 0.3:
            findings[random.choice(rows)] = random.integers(3)
        labels = np.zeros(len(rows), np.int8)
        lessons = replace(LessonBatch.from_labels(findings[rows], labels, np.ones(len(rows))), times=times[rows])
        assert np.array_equal(cache.predict(predictor, lessons), predictor.predict_hazards(lessons.features))
