"""The recent lessons that challengers are fitted on."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.model.revision import Lessons, ServedLessons
from wardcast.store import lesson_columns, versions
from wardcast.store.models import StoredModel

_MOST_LESSONS = 2_000_000


class Window(NamedTuple):
    revisions: list[int]
    lessons: Lessons
    served: ServedLessons
    episodes: int
    outcomes: int


def read_window(connection: Connection, stored: StoredModel, alive: Callable[[], object] = tuple) -> Window | None:
    """Return the latest revisions that cover as many episodes as the model file asks, or all that there are.

    It can take long, so it calls `alive` as it goes.
    """
    step, wanted = stored.model.layout.step, stored.model.spec.relearning.episodes
    parts: list[tuple[Lessons, ServedLessons]] = []
    numbers, episodes, ill = [], set[tuple[int, int]](), set[tuple[int, int]]()
    for revision in reversed(versions.revisions_after(connection, stored.id)):
        if len(episodes) >= wanted or sum(len(own.labels) for own, _ in parts) >= _MOST_LESSONS:
            break
        if not revision.excluded:
            numbers.append(revision.number)
            for own, served in lesson_columns.of_revision(connection, stored, revision):
                parts.append((own, served))
                alive()
                keys = list(zip(served.patients.tolist(), (served.times - served.numbers * step).tolist(), strict=True))
                episodes.update(keys)
                ill.update(keys[row] for row in served.labels.nonzero()[0])
    if not parts:
        return None
    lessons = Lessons.joined([own for own, _ in parts]).within(numbers)
    return Window(sorted(numbers), lessons, ServedLessons.joined([s for _, s in parts]), len(episodes), len(ill))
