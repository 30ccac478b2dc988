"""The recent lessons that challengers are fitted on."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.features.batches import LessonBatch
from wardcast.store.learning import lesson_arrays
from wardcast.store.registry import versions
from wardcast.store.registry.models import StoredModel

_MOST_LESSONS = 2_000_000


class TrainingWindow(NamedTuple):
    revisions: list[int]
    lessons: LessonBatch
    served: LessonBatch
    episode_count: int
    outcome_count: int


def read_training_window(
    connection: Connection, stored: StoredModel, alive: Callable[[], object] = tuple
) -> TrainingWindow | None:
    """Return the latest revisions that cover as many episodes as the model file asks, or all that there are.

    It can take long, so it calls `alive` as it goes.
    """
    step, wanted = stored.model.layout.step, stored.model.spec.relearning.episodes
    parts: list[tuple[LessonBatch, LessonBatch]] = []
    numbers, episodes, ill = [], set[tuple[int, int]](), set[tuple[int, int]]()
    for revision in reversed(versions.list_revisions_after(connection, stored.id)):
        if len(episodes) >= wanted or sum(len(own.labels) for own, _ in parts) >= _MOST_LESSONS:
            break
        if not revision.excluded:
            numbers.append(revision.number)
            for own, served in lesson_arrays.stream_revision_lessons(connection, stored, revision):
                parts.append((own, served))
                alive()
                keys = list(
                    zip(
                        served.patient_checksums.tolist(),
                        (served.times - served.slice_numbers * step).tolist(),
                        strict=True,
                    )
                )
                episodes.update(keys)
                ill.update(keys[row] for row in served.labels.nonzero()[0])
    if not parts:
        return None
    lessons = LessonBatch.concatenate([own for own, _ in parts]).from_revisions(numbers)
    return TrainingWindow(
        sorted(numbers), lessons, LessonBatch.concatenate([s for _, s in parts]), len(episodes), len(ill)
    )
