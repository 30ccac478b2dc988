"""Feeds the updater a recorded stream, as if it were happening."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from wardcast.errors import WardcastError
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, HOUR, NEVER, format_instant, wall_clock_time
from wardcast.store.registry import models
from wardcast.updater.engine.core import Updater

REPLAY_BATCH_SIZE = 20_000
_LONGEST_COMMIT = 400_000
"""Resources. A commit rewrites index pages all over the store, so commits grow with it, up to this."""
_STILL_TODAY = 27 * HOUR
"""How far ahead a real event may be stamped: by a fast clock, or as a bare date in another zone."""


def replay_resources(
    updater: Updater,
    timed: Iterable[tuple[int, bool, Sequence[Resource]]],
    source: str,
    done: int,
    last_known: int,
    progress: Callable[[int], None] = lambda done: None,
) -> None:
    """Apply resources in order of known time, `done` of them having been applied before."""
    today = wall_clock_time()
    # Such an event waits for its time, as it does when it is sent live, so that the store can be served at once.
    latest_clock = today if last_known <= today + _STILL_TODAY else NEVER
    if not done and ALWAYS < updater.clock <= today:
        timed = _following_on(timed, updater.clock, today)
    batches = _batches(timed, updater.clock, last_known, updater.stored_model.model.spec.learning.revise_every)
    following = next(batches, None)
    while following:
        commit_after = done + min(done // 8, _LONGEST_COMMIT)
        with updater.transaction() as connection:
            # A batch that only moves the clock commits with the one before, since a position cannot tell them apart.
            while following and (done <= commit_after or not following[0]):
                batch, now = following
                updater.apply(batch, min(now, latest_clock))
                progress(done := done + len(batch))
                following = next(batches, None)
            models.save_position(connection, updater.stored_model.id, source, done)


def _following_on(
    timed: Iterable[tuple[int, bool, Sequence[Resource]]], clock: int, today: int
) -> Iterator[tuple[int, bool, Sequence[Resource]]]:
    """Pass a stream on to a store of real dates, unless all of it lies in the future."""
    stream = iter(timed)
    opening = []
    for group in stream:
        opening.append(group)
        if group[0] > today + _STILL_TODAY:
            raise WardcastError(
                f"These events begin at {format_instant(group[0])}, in the future, and the store's clock reads "
                f"{format_instant(clock)}. They would move it there, so they are refused. Correct their dates or, "
                "if those are shifted on purpose, use a new store."
            )
        if group[0] != ALWAYS:
            break
    return chain(opening, stream)


def _batches(
    timed: Iterable[tuple[int, bool, Sequence[Resource]]], clock: int, last_known: int, every: int
) -> Iterator[tuple[list[Resource], int]]:
    """Yield batches with the time that each moves the clock to.

    None spans a revision or a correction, so the result does not depend on where batches end, or on a restart.
    """

    def ending(batch: list[Resource], latest: int, until: int) -> Iterator[tuple[list[Resource], int]]:
        if clock == ALWAYS:  # the clock must start before it can pass a revision
            yield batch, latest
            batch = []
        yield batch, (latest // every + 1) * every
        if until // every > latest // every + 1:
            yield [], until // every * every

    batch: list[Resource] = []
    latest = closed = clock
    for known, corrects, resources in timed:
        if known > latest:
            if latest != ALWAYS and known // every > latest // every:
                yield from ending(batch, latest, known)
                batch, clock = [], latest
            latest = known
        if corrects and known > closed:  # the slices before a correction were served without it
            yield batch, known
            batch, closed = [], known
        batch += resources
        if len(batch) >= REPLAY_BATCH_SIZE:
            yield batch, latest
            batch = []
    # Nothing more can bear the last time, so slices that end then may close.
    end = ALWAYS if last_known == ALWAYS else last_known + 1
    if latest != ALWAYS and end // every > latest // every:
        yield from ending(batch, latest, end)
        batch = []
    yield batch, end
    yield [], end  # rescores patients in care if that made a version
