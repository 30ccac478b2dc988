"""Queries on the events that are kept because they hold a code that no model binds, and on the counts of them.

Every change takes one lock, as late in its transaction as it can. So rows commit in the order of their ids, and a
reader who has seen an id has seen all before it. A row is never edited: a new one takes its place. Times are real.
"""

import struct
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, func, select

from wardcast.records.events import UnmappedCode, UnmappedEvent
from wardcast.records.times import DAY, HOUR
from wardcast.store.privacy import erased_patients
from wardcast.store.privacy.mentions import MentionSearch
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import add_to_totals, batched, stream_rows, upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import unmapped_counts, unmapped_events

CountKind = Literal["events", "bytes", "code", "recovered", "dropped"]
"""The first three count what is kept, by its hour of receipt. The others count what has left, by when it did."""

HISTORY_PERIOD = 7 * DAY
"""How long the counts of recovered and dropped events last."""

_ARRIVAL = struct.Struct(">QQQ")  # big-endian, so that keys sort by time
_MAX_BATCH_BYTES = 16 * 2**20
_MAX_BATCH_EVENTS = 2000
_EVENTS_PER_FETCH = 100

_row = unmapped_events.c
_count = unmapped_counts.c
_SIZE = func.length(_row.content)
_SELECT_ENTRIES = select(_row.id, _row.key, _row.codes, _SIZE)
_SELECT_BY_KEY = PreparedStatement(_SELECT_ENTRIES.where(_row.key.in_(bindparam("values", expanding=True))))
_SELECT_BY_ID = PreparedStatement(_SELECT_ENTRIES.where(_row.id.in_(bindparam("values", expanding=True))))
_SELECT_OLDEST = _SELECT_ENTRIES.order_by(_row.key).limit(_MAX_BATCH_EVENTS)
_SELECT_LAST_ID = PreparedStatement(select(func.max(_row.id)))
_SELECT_FIRST_KEY = PreparedStatement(select(_row.key).order_by(_row.key).limit(1))
_SUM_COUNTS = PreparedStatement(select(func.sum(_count.total)).where(_count.kind == bindparam("kind")))
_IS_OLD_HISTORY = _count.kind.in_(("recovered", "dropped")) & (_count.hour < bindparam("history_start"))
_SELECT_OLD_HISTORY = PreparedStatement(select(_count.hour).where(_IS_OLD_HISTORY).limit(1))
_encode = msgspec.msgpack.Encoder().encode
_decode_event = msgspec.msgpack.Decoder(UnmappedEvent).decode
_decode_codes = msgspec.msgpack.Decoder(list[UnmappedCode]).decode
_CountChanges = Counter[tuple[CountKind, int, UnmappedCode | None]]


class _Entry(NamedTuple):
    """A stored event, less its body."""

    id: int
    key: bytes
    codes: list[UnmappedCode]
    size: int


class CodeCount(NamedTuple):
    """A code's events over some hours, with the start of the first and of the last."""

    code: UnmappedCode
    total: int
    first_hour: int
    last_hour: int


def save(connection: Connection, events: Sequence[UnmappedEvent], *, are_read_again: bool = False) -> None:
    """Keep events, except any that mention an erased patient.

    On Kafka each model's relay offers the same event, which is kept once with all their codes. An event that was read
    again always gets a new id, so that whoever sent it does not then delete it as recovered.
    """
    if not events:
        return
    erased = erased_patients.load(connection)
    events_by_key = {_build_key(event): event for event in erased.leave_out_mentions(events)}
    _lock(connection)
    outdated = []
    for entry in _find_entries(connection, _SELECT_BY_KEY, events_by_key):
        event = events_by_key[entry.key]
        if are_read_again or not set(event.codes).issubset(entry.codes):
            events_by_key[entry.key] = replace(event, codes=sorted({*event.codes, *entry.codes}))
            outdated.append(entry)
        else:
            del events_by_key[entry.key]
    changes = _delete(connection, outdated)
    rows = []
    for key, event in events_by_key.items():
        content = _encode(event)
        rows.append((key, event.mapping, _encode(event.codes), content))
        _tally(changes, key, event.codes, len(content), 1)
    upsert_rows(connection, unmapped_events, rows)
    _apply_counts(connection, changes)


def find_last_id(connection: Connection) -> int:
    """Return the id of the event that was stored last, or 0 if none is kept."""
    return _SELECT_LAST_ID.load_column(connection)[0] or 0


def load_read_otherwise(connection: Connection, mapping: str, after: int, until: int) -> dict[int, UnmappedEvent]:
    """Return by id, newest first, one batch of the events in a span of ids that another `mapping` read."""
    query = select(_row.id, _SIZE).where(_row.id > after, _row.id <= until, _row.mapping != mapping)
    sizes = connection.execute(query.order_by(_row.id.desc()).limit(_MAX_BATCH_EVENTS)).all()
    return load(connection, _take_one_batch(sizes))


def load(connection: Connection, event_ids: Sequence[int]) -> dict[int, UnmappedEvent]:
    """Return, by id and in the order given, those of some events that are still kept."""
    contents: dict[int, bytes] = {}
    for batch in batched(event_ids):
        contents.update(connection.execute(select(_row.id, _row.content).where(_row.id.in_(batch))).all())
    return {event_id: _decode_event(contents[event_id]) for event_id in event_ids if event_id in contents}


def discard_recovered(connection: Connection, bound_codes: dict[int, Collection[UnmappedCode]], now: int) -> int:
    """Delete events that have been read again, given by id with the codes that were bound. Return how many."""
    _lock(connection)
    entries = _find_entries(connection, _SELECT_BY_ID, bound_codes)
    changes = _delete(connection, entries)
    changes.update(("recovered", now - now % HOUR, code) for entry in entries for code in bound_codes[entry.id])
    _apply_counts(connection, changes)
    return len(entries)


def has_excess(connection: Connection, received_before: int, max_bytes: int, now: int) -> bool:
    """Return whether `discard_excess` has anything to do."""
    oldest = find_oldest_receipt(connection)
    if (oldest is not None and oldest < received_before) or sum_counts(connection, "bytes") > max_bytes:
        return True
    return bool(_SELECT_OLD_HISTORY.run(connection, history_start=now - HISTORY_PERIOD))


def discard_excess(connection: Connection, received_before: int, max_bytes: int, now: int) -> int:
    """Delete one batch of the oldest events that are too old or over the limit. Return how many were only over it."""
    _lock(connection)
    excess_bytes = sum_counts(connection, "bytes") - max_bytes
    doomed = []
    dropped_count = 0
    for entry in _to_entries(connection.execute(_SELECT_OLDEST)):
        is_expired = _read_receipt(entry.key) < received_before
        if not is_expired and excess_bytes <= 0:
            break
        doomed.append(entry)
        excess_bytes -= entry.size
        dropped_count += not is_expired
    changes = _delete(connection, doomed)
    changes["dropped", now - now % HOUR, None] = dropped_count
    _apply_counts(connection, changes)
    connection.execute(delete(unmapped_counts).where(_IS_OLD_HISTORY), {"history_start": now - HISTORY_PERIOD})
    return dropped_count


def discard_before(connection: Connection, time: int) -> bool:
    """Delete one batch of the events that were received before a time. Return whether there were any."""
    _lock(connection)
    entries = _to_entries(connection.execute(_SELECT_OLDEST.where(_row.key < _ARRIVAL.pack(max(time, 0), 0, 0))))
    _apply_counts(connection, _delete(connection, entries))
    return bool(entries)


def find_mentioning(connection: Connection, patient_ids: Collection[str], after: int = 0) -> list[int]:
    """Return the ids, above `after`, of the events that mention a patient, whoever else they hold."""
    search = MentionSearch(patient_ids)
    query = select(_row.id, _row.content).where(_row.id > after)
    return [
        event_id
        for event_id, content in stream_rows(connection, query, _EVENTS_PER_FETCH)
        if search.finds_in(_decode_event(content))
    ]


def discard(connection: Connection, event_ids: Collection[int]) -> int:
    """Delete events by id, and return how many of them were there."""
    _lock(connection)
    entries = _find_entries(connection, _SELECT_BY_ID, event_ids)
    _apply_counts(connection, _delete(connection, entries))
    return len(entries)


def find_oldest_receipt(connection: Connection) -> int | None:
    """Return when the oldest kept event was received, or None if none is kept."""
    keys = _SELECT_FIRST_KEY.load_column(connection)
    return _read_receipt(keys[0]) if keys else None


def sum_counts(connection: Connection, kind: CountKind) -> int:
    """Return the total of one kind of count."""
    return int(_SUM_COUNTS.load_column(connection, kind=kind)[0] or 0)


def list_code_counts(connection: Connection, kind: Literal["code", "recovered"], limit: int) -> list[CodeCount]:
    """Return up to `limit` codes' counts of events: the commonest that are kept, or the latest to be recovered."""
    total = func.sum(_count.total)
    last_hour = func.max(_count.hour)
    order = [total.desc()] if kind == "code" else [last_hour.desc(), total.desc()]
    query = select(_count.code, total, func.min(_count.hour), last_hour).where(_count.kind == kind)
    rows = connection.execute(query.group_by(_count.code).order_by(*order, _count.code).limit(limit))
    return [
        CodeCount(msgspec.json.decode(code, type=UnmappedCode), int(count), first, last)
        for code, count, first, last in rows
    ]


def _lock(connection: Connection) -> None:
    locks.acquire_for_transaction(connection, locks.LockKey.UNMAPPED_EVENTS)


def _build_key(unmapped: UnmappedEvent) -> bytes:
    return _ARRIVAL.pack(*unmapped.event.arrival or ()) + unmapped.mapping.encode()


def _read_receipt(key: bytes) -> int:
    return int(_ARRIVAL.unpack_from(key)[0])


def _take_one_batch(ids_and_sizes: Iterable[Sequence[int]]) -> list[int]:
    """Return the first ids, for as long as their events fit in memory together. An event can be a whole bundle."""
    event_ids = []
    batch_bytes = 0
    for event_id, size in ids_and_sizes:
        if batch_bytes > _MAX_BATCH_BYTES:
            break
        event_ids.append(event_id)
        batch_bytes += size
    return event_ids


def _find_entries(connection: Connection, query: PreparedStatement, values: Iterable[object]) -> list[_Entry]:
    """Return the entries with some ids or keys, given the query for the one or the other."""
    return [entry for batch in batched(values) for entry in _to_entries(query.run(connection, values=batch))]


def _to_entries(rows: Iterable[Sequence[Any]]) -> list[_Entry]:
    return [_Entry(event_id, key, _decode_codes(codes), size) for event_id, key, codes, size in rows]


def _delete(connection: Connection, entries: Sequence[_Entry]) -> _CountChanges:
    """Delete entries, and return what that takes from the counts."""
    changes = _CountChanges()
    for entry in entries:
        _tally(changes, entry.key, entry.codes, entry.size, -1)
    for batch in batched(entry.id for entry in entries):
        connection.execute(delete(unmapped_events).where(_row.id.in_(batch)))
    return changes


def _tally(changes: _CountChanges, key: bytes, codes: Iterable[UnmappedCode], size: int, sign: int) -> None:
    hour = _read_receipt(key) // HOUR * HOUR
    changes["events", hour, None] += sign
    changes["bytes", hour, None] += sign * size
    for code in codes:
        changes["code", hour, code] += sign


def _apply_counts(connection: Connection, changes: _CountChanges) -> None:
    """Add to the counts. One that comes to nothing is deleted, since a sender's code may be free text."""
    rows = [
        (kind, hour, msgspec.json.encode(code).decode(), change)
        for (kind, hour, code), change in changes.items()
        if change
    ]
    add_to_totals(connection, unmapped_counts, rows)
    if reduced_hours := {hour for (_, hour, _), change in changes.items() if change < 0}:
        is_reduced = _count.kind.in_(("events", "bytes", "code")) & _count.hour.in_(reduced_hours)
        connection.execute(delete(unmapped_counts).where(is_reduced, _count.total == 0))
