"""Queries on the log of lessons: adding to it, summing what is pending, and claiming lessons for a revision.

A *lesson* is a labelled training example, for one *slice* (a patient's time step) and one *interval* between an
outcome's horizons. It is added as pending, and the next *revision* (incremental update of the model) claims it, unless
its outcome is on hold (see `holds`). A wrong lesson is taken back by a copy with a negative weight. Lessons are stored
in the blocks of `lesson_blocks`, and `lesson_arrays` reads them for learning.

A claim writes a revision's number on a block, and takes effect only once that revision is published. So it can be made
a few blocks at a time, and one that is never finished changes nothing.

Where a function takes `held_spans`, it leaves alone the lessons of slices that end in them. Those wait for a person to
release an outage of an input feed: see `outages.load_held_spans`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    exists,
    false,
    func,
    literal_column,
    or_,
    select,
    text,
    true,
    update,
)

from wardcast.learning.lesson_log import NO_LESSONS, LessonLog
from wardcast.records.times import ALWAYS, NEVER
from wardcast.store.learning.lesson_blocks import (
    BLOCK_SPAN,
    DISCARDED,
    MAX_BLOCK_LESSONS,
    UNCLAIMED,
    LessonBlock,
    find_block_starts,
    pack_blocks,
    split_block,
    unpack_blocks,
    unpack_entries,
)
from wardcast.store.sql.bulk import allocate_ids, batched, select_matching, stream_rows, upsert_rows
from wardcast.store.tables import lesson_blocks, versions
from wardcast.versions.model import Model

_block = lesson_blocks.c
BLOCK_COLUMNS = " ".join(LessonBlock._fields)
HAS_ONSET = text("has_onset")
"""Written as in the partial index of onsets, or SQLite would not use that."""

TimeSpans = Sequence[tuple[int, int]]
"""Stretches of slices' end times, each as its first and last instant."""


class PendingLessonTotals(NamedTuple):
    """One interval's pending lessons. Far fewer onsets than expected suggest that the outcome's feed has stopped."""

    lessons: int
    positives: float  # the weighted sum of the labels. One onset is a positive in each slice whose interval covers it
    expected: float  # the weighted sum of the predicted probabilities: the positives that the model expected


class BlockList(NamedTuple):
    """The blocks of one revision, in the order of the log."""

    ids: list[int]
    sizes: list[int]  # how many lessons each has
    corrected_patient_ids: set[str]  # those with a lesson in them that takes another back


def add(connection: Connection, model_id: int, log: LessonLog) -> None:
    """Append lessons to the log."""
    if not len(log):
        return
    starts = find_block_starts(log)
    if connection.dialect.name == "postgresql":  # other workers draw ids too, so each stands for a whole block's
        ids = [number * MAX_BLOCK_LESSONS for number in sorted(allocate_ids(connection, lesson_blocks, len(starts)))]
    else:
        lesson_ids = allocate_ids(connection, lesson_blocks, len(log))
        ids = [lesson_ids[stop - 1] for stop in [*starts[1:].tolist(), len(log)]]
    revisions = [DISCARDED if is_discarded else UNCLAIMED for is_discarded in log.is_discarded[starts].tolist()]
    blocks = pack_blocks(model_id, log, starts, ids, revisions, released=repeat(False, len(starts)))
    upsert_rows(connection, lesson_blocks, blocks, only_if=None)


def load_since(connection: Connection, model_id: int, model: Model, since_by_patient: Mapping[str, int]) -> LessonLog:
    """Return every lesson of each patient's slices that end from that patient's time on, oldest first."""
    spans = [(patient_id, since, NEVER) for patient_id, since in since_by_patient.items()]
    blocks = list(select_matching(connection, _block.patient, model_id, spans, BLOCK_COLUMNS, with_time_range=True))
    if not blocks:
        return NO_LESSONS
    log = unpack_blocks(model, sorted(blocks, key=itemgetter(0))).log
    return log.select(log.times >= np.fromiter(map(since_by_patient.get, log.patient_ids), np.int64, len(log)))


def outside_spans(spans: TimeSpans) -> ColumnElement[bool]:
    """Return the SQL condition that a block lies wholly outside the spans. See `split_waiting`."""
    return and_(true(), *(or_(_block.time < first, _block.first_time > last) for first, last in spans))


def split_at(connection: Connection, time: int, *conditions: ColumnElement[bool]) -> None:
    """Split the blocks that meet the conditions, so that none has slices both before a time and from it on."""
    straddles = and_(_block.first_time < time, _block.time >= time, _block.time < time + BLOCK_SPAN)
    straddling_ids = connection.scalars(select(_block.id).where(straddles, *conditions)).all()
    for ids in batched(straddling_ids):
        blocks = map(LessonBlock._make, connection.execute(select(lesson_blocks).where(_block.id.in_(ids))).all())
        parts = [
            part for block in blocks for part, _ in split_block(block, unpack_entries([block.entries])["time"] < time)
        ]
        upsert_rows(connection, lesson_blocks, parts)  # each block's last part takes its place


def split_waiting(connection: Connection, model_id: int, interval_count: int, spans: TimeSpans) -> None:
    """Split the blocks that wait to be learned, so that each lies wholly inside or wholly outside each span."""
    of_model = and_(_block.model == model_id, _block.interval.in_(range(interval_count)))
    is_waiting = _block.revision + 0 > _latest_revision(model_id)  # adding 0 keeps the planner on the index of times
    for edge in {edge for first, last in spans for edge in (first, last + 1) if ALWAYS + 1 < edge < NEVER}:
        split_at(connection, edge, of_model, is_waiting)


def sum_pending(connection: Connection, model_id: int, held_spans: TimeSpans) -> dict[int, PendingLessonTotals]:
    """Return the totals of each interval that has pending lessons. Call `split_waiting` first."""
    interval = _block.interval + literal_column("0")  # or the planner would walk the index of times, to group by it
    query = select(interval, *map(func.sum, _block["lessons", "positives", "expected"]))
    query = query.where(_is_pending(model_id), outside_spans(held_spans)).group_by(interval)
    return {interval: PendingLessonTotals(*totals) for interval, *totals in connection.execute(query)}


def has_pending_at_least(connection: Connection, model_id: int, after_id: int, count: int) -> bool:
    """Return whether at least `count` lessons after an id are pending and unclaimed, without counting them all."""
    query = select(_block.lessons).where(_block.model == model_id, _block.revision == UNCLAIMED, ~_block.released)
    sizes = query.where(_block.id > after_id).limit(count).subquery()
    return (connection.scalar(select(func.sum(sizes.c.lessons))) or 0) >= count


def count_by_state(connection: Connection, model_id: int) -> dict[str, int]:
    """Return how many lessons are pending, released (by a person, after a hold), discarded and learned."""
    states = {
        "pending": _is_pending(model_id),
        "released": is_waiting(model_id) & _block.released,
        "discarded": and_(_block.model == model_id, _block.revision == DISCARDED),
        "learned": is_learned(model_id),
    }
    counts = [select(func.sum(_block.lessons)).where(is_in_state).scalar_subquery() for is_in_state in states.values()]
    return {state: count or 0 for state, count in zip(states, connection.execute(select(*counts)).one(), strict=True)}


def count_taught_patients(connection: Connection, model_ids: Collection[int]) -> tuple[int, float]:
    """Return how many patients some models have learned their first interval from, and those lessons' total weight."""
    query = select(func.count(_block.patient.distinct()), func.sum(_block.weight))
    query = query.where(or_(false(), *map(is_learned, model_ids)), _block.interval == 0)
    patient_count, weight = connection.execute(query).one()
    return patient_count, weight or 0.0


def load_late_onset_flags(
    connection: Connection, model_id: int, interval: int, after_id: int, max_patients: int, since: int = ALWAYS
) -> list[bool]:
    """Return whether the onset came late, for each of the latest patients with a positive lesson, newest first.

    An onset is late if one of its slices already had a lesson with label 0. Only lessons after `after_id` count, whose
    slices end from `since` on.
    """
    query = select(_block.id, _block.patient, _block.entries)
    query = query.where(_block.model == model_id, _block.interval == interval, HAS_ONSET)
    query = query.where(_block.id > after_id, _block.time + 0 >= since).order_by(_block.id.desc())
    late_by_patient: dict[str, bool] = {}
    with connection.execute(query.execution_options(yield_per=50)) as rows:
        for block_id, patient_id, packed in rows:
            entries = unpack_entries([packed])[after_id - block_id :]
            late_flags = entries["is_late"][(entries["label"] * entries["weight"] > 0) & (entries["time"] >= since)]
            if not len(late_flags):
                continue
            if patient_id not in late_by_patient and len(late_by_patient) == max_patients:
                break
            late_by_patient[patient_id] = late_by_patient.get(patient_id, False) or bool(late_flags.any())
    return list(late_by_patient.values())


def has_learned_onset(connection: Connection, model_id: int, intervals: Collection[int]) -> bool:
    """Return whether a revision has taken a positive lesson of any of the intervals."""
    query = select(_block.id).where(_block.model == model_id, _block.interval.in_(intervals), HAS_ONSET)
    query = query.where((_block.revision + 0).between(DISCARDED + 1, _latest_revision(model_id)))
    return connection.scalar(query.limit(1)) is not None


def last_learned_time(connection: Connection, model_id: int) -> int:
    """Return the end of the latest slice that a revision has taken a lesson of, or ALWAYS."""
    time: int | None = connection.scalar(select(func.max(_block.time)).where(is_learned(model_id)))
    return ALWAYS if time is None else time


def find_first_served_time(connection: Connection, model_id: int) -> int | None:
    """Return the end of the earliest slice that has both a recorded risk and a lesson, or None if there is none."""
    query = select(func.min(_block.first_time)).where(_block.model == model_id, _block.served)
    time: int | None = connection.scalar(query)
    return time


def find_first_time_added(connection: Connection, model_id: int, interval: int, after_id: int) -> int:
    """Return the end of the earliest slice that has gained a lesson for an interval after an id, or NEVER."""
    # Adding 0 keeps the planner on the range of ids.
    is_added = and_(_block.id > after_id, _block.model + 0 == model_id, _block.interval + 0 == interval)
    time: int | None = connection.scalar(select(func.min(_block.first_time + 0)).where(is_added))
    return NEVER if time is None else time


def last_id(connection: Connection) -> int:
    """Return the highest id of any model's lessons, or 0."""
    return connection.scalar(select(func.max(_block.id))) or 0


def release(connection: Connection, model_id: int, intervals: Collection[int], held_spans: TimeSpans = ()) -> int:
    """Release the intervals' pending lessons, and return how many. The next revision takes them, even under a hold."""
    is_decided = _prepare_decision(connection, model_id, intervals, held_spans)
    query = update(lesson_blocks).where(is_decided).values(released=True)
    return sum(connection.scalars(query.returning(_block.lessons)))


def discard(connection: Connection, model_id: int, intervals: Collection[int], held_spans: TimeSpans = ()) -> int:
    """Discard the intervals' pending lessons, and return how many.

    A correction to a lesson that was already learned or released is never discarded, or the wrong one would remain.
    """
    is_decided = _prepare_decision(connection, model_id, intervals, held_spans)
    other = lesson_blocks.alias("other").c
    overlaps_accepted = and_(
        *(other[name] == _block[name] for name in ("model", "patient")),
        other.time.between(_block.first_time, _block.time + BLOCK_SPAN),
        other.first_time <= _block.time,
        other.interval + 0 == _block.interval,
        other.revision + 0 != DISCARDED,
        or_(other.released, other.revision + 0 <= _latest_revision(model_id)),
    )
    query = update(lesson_blocks).where(is_decided, ~exists().where(overlaps_accepted)).values(revision=DISCARDED)
    count = sum(connection.scalars(query.returning(_block.lessons)))

    for ids in batched(connection.scalars(select(_block.id).where(is_decided)).all()):
        accepted: dict[int, list[bytes]] = {block_id: [] for block_id in ids}
        pairs = select(_block.id, other.entries).where(_block.id.in_(ids), overlaps_accepted)
        for block_id, packed in connection.execute(pairs):
            accepted[block_id].append(packed)
        blocks = map(LessonBlock._make, connection.execute(select(lesson_blocks).where(_block.id.in_(ids))).all())
        parts = [part for block in blocks for part in _discard_besides(block, accepted[block.id])]
        upsert_rows(connection, lesson_blocks, parts)
        count += sum(part.lessons for part in parts if part.revision == DISCARDED)
    return count


def revoke_release(connection: Connection, model_id: int, intervals: Collection[int]) -> None:
    """Make the intervals' released lessons pending again, so that a hold applies to them."""
    query = update(lesson_blocks).where(is_waiting(model_id), _block.released, (_block.interval + 0).in_(intervals))
    connection.execute(query.values(released=False))


def list_ready(connection: Connection, model_id: int, intervals: Collection[int], held_spans: TimeSpans) -> BlockList:
    """Return the blocks for the next revision: the released ones, and the intervals' pending ones.

    Call `split_waiting` first. A block that lies partly in a held span waits whole, and so do its patient's others,
    since one of those may take back a lesson of it.
    """
    # Under a hold on every outcome, lessons pile up. The index alone then shows which are released.
    is_ready = or_(_block.released, (_block.interval + 0).in_(intervals) if intervals else false())
    if held_spans:
        is_wholly_held = or_(*(and_(_block.first_time >= first, _block.time <= last) for first, last in held_spans))
        partly_held = select(_block.patient).where(is_waiting(model_id), ~outside_spans(held_spans), ~is_wholly_held)
        is_ready &= _block.patient.not_in(partly_held.correlate(None))
    return _list_blocks(connection, is_waiting(model_id), is_ready, outside_spans(held_spans))


def list_claimed(connection: Connection, model_id: int, revision_number: int) -> BlockList:
    """Return the blocks that a revision has learned."""
    return _list_blocks(connection, _block.model == model_id, _block.revision == revision_number)


def claim_for_revision(connection: Connection, revision_number: int, block_ids: Sequence[int]) -> None:
    """Write a revision's number on some blocks, but for any that have been discarded or claimed."""
    for ids in batched(block_ids):
        query = update(lesson_blocks).where(_block.id.in_(ids), _block.revision + 0 == UNCLAIMED)
        connection.execute(query.values(revision=revision_number))


def count_claimed(connection: Connection, model_id: int, revision_number: int) -> int:
    """Return how many lessons bear a revision's number."""
    query = select(func.sum(_block.lessons)).where(_block.model == model_id, _block.revision == revision_number)
    return connection.scalar(query) or 0


def drop_unpublished_claims(connection: Connection, model_id: int) -> None:
    """Take off the blocks the number of any revision that was begun and never published."""
    is_unpublished = _block.revision.between(_latest_revision(model_id) + 1, UNCLAIMED - 1)
    query = update(lesson_blocks).where(_block.model == model_id, is_unpublished)
    connection.execute(query.values(revision=UNCLAIMED))


def is_learned(model_id: int) -> ColumnElement[bool]:
    """Return the SQL condition that a published revision of a model has claimed a block."""
    return and_(_block.model == model_id, _block.revision.between(DISCARDED + 1, _latest_revision(model_id)))


def is_waiting(model_id: int) -> ColumnElement[bool]:
    """Return the SQL condition that a model's block is pending or released."""
    return and_(_block.model == model_id, _block.revision.between(_latest_revision(model_id) + 1, UNCLAIMED))


def _is_pending(model_id: int) -> ColumnElement[bool]:
    return and_(is_waiting(model_id), ~_block.released)


def _latest_revision(model_id: int) -> ColumnElement[int]:
    newest_first = select(versions.c.revision).where(versions.c.model == model_id).order_by(versions.c.number.desc())
    return newest_first.limit(1).scalar_subquery()


def _prepare_decision(
    connection: Connection, model_id: int, intervals: Collection[int], held_spans: TimeSpans
) -> ColumnElement[bool]:
    """Return the SQL condition that a person's decision on some intervals covers a block, after making that exact."""
    split_waiting(connection, model_id, max(intervals, default=0) + 1, held_spans)
    return and_(_is_pending(model_id), (_block.interval + 0).in_(intervals), outside_spans(held_spans))


def _discard_besides(block: LessonBlock, accepted_entries: Iterable[bytes]) -> list[LessonBlock]:
    """Return a block in parts, of which those are discarded whose slices have no lesson among the accepted ones."""
    is_kept = np.isin(unpack_entries([block.entries])["time"], unpack_entries(accepted_entries)["time"])
    return [part if keep else part._replace(revision=DISCARDED) for part, keep in split_block(block, is_kept)]


def _list_blocks(connection: Connection, *conditions: ColumnElement[bool]) -> BlockList:
    query = select(_block.id, _block.lessons, _block.takes_back, _block.patient).where(*conditions)
    blocks = BlockList([], [], set())
    # Adding 0 keeps the planner on the index of revisions.
    for block_id, size, takes_back, patient_id in stream_rows(connection, query.order_by(_block.id + 0)):
        blocks.ids.append(block_id)
        blocks.sizes.append(size)
        if takes_back:
            blocks.corrected_patient_ids.add(patient_id)
    return blocks
