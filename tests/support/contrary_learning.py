"""Teaches a model the opposite of what its file says is worse, to show that the order holds all the same."""

from dataclasses import replace

import numpy as np

from wardcast.features.batches import LessonBatch
from wardcast.learning.revision import revise
from wardcast.records.times import DAY
from wardcast.spec.clinical import find_worse_direction


def draw_contrary_lessons(model, seed, size, version_number=1):
    """Return `size` lessons for each interval. Their states are uniform, and the worse, the rarer an onset."""
    random = np.random.default_rng(seed)
    count = size * len(model.intervals)
    findings = np.column_stack(
        [random.integers(len(states), size=count) for states in model.discretiser.states.values()]
    )
    severity = np.zeros(count)
    for column, (name, cuts) in enumerate(model.discretiser.cuts.items()):
        height = findings[:, column].clip(max=len(cuts)) / max(len(cuts), 1)
        by_direction = {"high": height, "low": -height, "both": np.abs(2 * height - 1), None: 0}
        severity += by_direction[find_worse_direction(model.spec, name)]
    labels = random.random(count) < np.where(severity < np.median(severity), 0.5, 0.05)
    return replace(
        LessonBatch.from_labels(findings.astype(np.int8), labels.astype(np.int8), np.ones(count)),
        intervals=np.arange(count) // size,
        slice_numbers=np.full(count, model.spec.learning.from_slice),
        patient_checksums=np.arange(count),
        served_versions=np.full(count, version_number),
        served_hazards=np.full(count, 0.1),
    )


def revise_contrarily(version, seed, size):
    """Return the version that follows from one revision on contrary lessons. Its trajectory learns nothing."""
    lessons = draw_contrary_lessons(version.model, seed, size, version.number)
    outcomes_only = replace(
        version, learned={part.name: version.learned[part.name] for part in version.model.intervals}
    )
    revised = revise(outcomes_only, [(lessons, lessons)], (version.time or 0) + DAY, lambda _: version)
    return replace(revised, learned={**version.learned, **revised.learned})
