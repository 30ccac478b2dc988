"""Refused events, each kept once: its bytes, where it came from, and the reasons."""

from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, func, select, true, update

from wardcast.errors import WardcastError
from wardcast.records.events import NO_RECEIPT_TIME, DeadLetter, Event
from wardcast.records.times import wall_clock_time
from wardcast.store.privacy import erased_patients
from wardcast.store.privacy.mentions import expand_id_spellings, find_patient_mentions
from wardcast.store.sql.bulk import batched, stream_rows, upsert_rows
from wardcast.store.tables import dead_letters

c = dead_letters.c
_decode = msgspec.msgpack.Decoder(DeadLetter).decode
_BYTES_AT_ONCE = 64 * 2**20


class StoredDeadLetter(NamedTuple):
    id: str
    received: int
    letter: DeadLetter


def _digest(event: Event) -> str:
    content = msgspec.msgpack.encode([event.key, event.body.strip() or event.where])
    return blake2b(content, digest_size=10).hexdigest()


def save(connection: Connection, model: int, letters: Iterable[DeadLetter]) -> None:
    """Keep each letter in place of any for the same event, or end that one if nothing is refused now."""
    rows, size, gone = {}, 0, None
    for letter in letters:
        event, digest, gone = letter.event, _digest(letter.event), gone or erased_patients.load(connection)
        if not letter.refusals or gone.is_mentioned_in(event):
            discard(connection, model, [digest])
            continue
        received = event.arrival[0] if event.arrival and event.arrival[0] > NO_RECEIPT_TIME else wall_clock_time()
        rows[digest] = (model, digest, received, False, msgspec.msgpack.encode(letter))
        if (size := size + len(event.body) + 1000) > _BYTES_AT_ONCE:
            upsert_rows(connection, dead_letters, sorted(rows.values()))
            rows, size = {}, 0
    upsert_rows(connection, dead_letters, sorted(rows.values()))


def count(connection: Connection, model: int) -> int:
    return connection.execute(select(func.count()).where(c.model == model)).scalar_one()


def _entries(connection: Connection, which: ColumnElement[bool], most: int) -> list[StoredDeadLetter]:
    query = select(c.digest, c.received, c.content).where(which).order_by(c.received.desc(), c.digest)
    return [StoredDeadLetter(row[0], row[1], _decode(row[2])) for row in connection.execute(query.limit(most))]


def list_newest(connection: Connection, model: int, most: int) -> list[StoredDeadLetter]:
    return _entries(connection, c.model == model, most)


def find(connection: Connection, model: int, own_id: str) -> StoredDeadLetter:
    if own_id.isalnum() and (found := _entries(connection, (c.model == model) & (c.digest == own_id.lower()), 1)):
        return found[0]
    raise WardcastError(f'There is no dead letter "{own_id}". `wardcast dead-letters list` gives their ids.')


def load_resend_flags(connection: Connection, model: int) -> dict[str, bool]:
    """Return every letter's id, with whether it waits to be read again."""
    return dict(connection.execute(select(c.digest, c.resend).where(c.model == model)).all())


def request_resend(connection: Connection, model: int, ids: Iterable[str]) -> None:
    """Mark letters for a running service to read again."""
    for some in batched(sorted(ids)):
        connection.execute(update(dead_letters).where(c.model == model, c.digest.in_(some)).values(resend=True))


def load_events_to_resend(connection: Connection, model: int) -> list[Event]:
    """Return the oldest of the marked letters' events."""
    query = select(c.digest, func.length(c.content)).where(c.model == model, c.resend == true())
    ids, size = [], 0
    for digest, length in connection.execute(query.order_by(c.received).limit(500)).all():
        if size < _BYTES_AT_ONCE:
            ids.append(digest)
            size += length
    entries = _entries(connection, (c.model == model) & c.digest.in_(ids), len(ids)) if ids else []
    return [entry.letter.event for entry in reversed(entries)]


def discard(connection: Connection, model: int, ids: Iterable[str]) -> None:
    for some in batched(ids):
        connection.execute(delete(dead_letters).where(c.model == model, c.digest.in_(some)))


def discard_mentioning(connection: Connection, names: Collection[str]) -> int:
    """Delete every model's letters that mention a patient, whoever else they hold. Return how many."""
    texts, found = expand_id_spellings(names), set()
    for digest, content in stream_rows(connection, select(c.digest, c.content), 10):
        if not texts.isdisjoint(find_patient_mentions(_decode(content).event)):
            found.add(digest)
    for some in batched(found):
        connection.execute(delete(dead_letters).where(c.digest.in_(some)))
    return len(found)


def discard_before(connection: Connection, model: int, time: int) -> None:
    connection.execute(delete(dead_letters).where(c.model == model, c.received < time))


def move_to_successor(connection: Connection, old: int, new: int) -> None:
    connection.execute(update(dead_letters).where(c.model == old).values(model=new))
