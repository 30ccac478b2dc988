"""Feeds the updater a recorded stream, as if it were happening."""

from collections.abc import Callable, Iterable

from updater.core import Updater
from wardcast.model.facts import Resource
from wardcast.model.times import ALWAYS

BATCH = 20_000


def replay(
    updater: Updater,
    timed: Iterable[tuple[int, Resource]],
    source: str,
    done: int,
    last_known: int,
    progress: Callable[[int], None] = lambda done: None,
) -> None:
    """Apply resources in order of known time, `done` of them having been applied before.

    A batch never spans a revision, so the result does not depend on where batches end, or on a restart.
    """
    every = updater.stored.model.spec.learning.revise_every
    batch: list[Resource] = []
    latest = updater.clock

    def apply(now: int) -> None:
        nonlocal done
        updater.apply(batch, now, position=(source, done + len(batch)))
        progress(done := done + len(batch))
        batch.clear()

    def pass_revisions(until: int) -> None:
        if latest != ALWAYS and until // every > latest // every:
            if updater.clock == ALWAYS:
                apply(latest)
            apply((latest // every + 1) * every)
            if updater.clock < until // every * every:
                apply(until // every * every)

    for known, resource in timed:
        if known > latest:
            pass_revisions(known)
            latest = known
        batch.append(resource)
        if len(batch) >= BATCH:
            apply(latest)
    if last_known != ALWAYS:
        pass_revisions(last_known + 1)
        apply(last_known + 1)  # nothing more can bear the last time, so slices that end then may close
    apply(updater.clock)
