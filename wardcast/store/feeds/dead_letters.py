"""Queries on dead letters: the events that were refused, each with its bytes, where it came from, and the reasons.

An *event* is one FHIR resource, HL7 v2 message or table row, as it was sent. A letter's id is a digest of its event, so
an event that is sent again is kept once. After mending the site file (the hospital's own mappings) or the model, an
operator marks letters to be *resent*, and a running service reads their events again.
"""

from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, false, func, select, true, update

from wardcast.errors import WardcastError
from wardcast.records.events import NO_RECEIPT_TIME, DeadLetter, Event
from wardcast.records.refusal_causes import CAUSE_ID_PATTERN, join_cause_ids
from wardcast.records.times import wall_clock_time
from wardcast.store.privacy import erased_patients
from wardcast.store.privacy.mentions import expand_id_spellings, find_patient_mentions
from wardcast.store.sql.bulk import batched, stream_rows, upsert_rows
from wardcast.store.tables import dead_letters

# An event can be a whole bundle, so these bound the memory that letters take.
_MAX_BATCH_BYTES = 64 * 2**20
_ROW_OVERHEAD_BYTES = 1000
_MAX_RESEND_BATCH = 500
_LETTERS_PER_FETCH = 10

_letter = dead_letters.c
_decode_letter = msgspec.msgpack.Decoder(DeadLetter).decode


class StoredDeadLetter(NamedTuple):
    """A dead letter, with the id that users see and the real time when its event was received."""

    id: str
    received: int
    letter: DeadLetter


class LetterTally(NamedTuple):
    """How many refused events are in a set, when they were received, and the id of one."""

    total: int
    first_received: int
    last_received: int
    example_id: str

    def merge(self, other: "LetterTally") -> "LetterTally":
        """Return the tally of two sets that share no event."""
        earlier, later = sorted([self, other], key=lambda tally: tally.last_received)
        first_received = min(earlier.first_received, later.first_received)
        return LetterTally(earlier.total + later.total, first_received, later.last_received, later.example_id)


def save(connection: Connection, model_id: int, letters: Iterable[DeadLetter]) -> None:
    """Store each letter in place of any for the same event.

    A letter with no refusals says that its event has now been read, and deletes the stored one. So does a letter whose
    event mentions an erased patient.
    """
    rows_by_id: dict[str, tuple[object, ...]] = {}
    ids_to_discard: list[str] = []

    def write_batch() -> None:
        discard(connection, model_id, ids_to_discard)
        upsert_rows(connection, dead_letters, [row for _, row in sorted(rows_by_id.items())])
        ids_to_discard.clear()
        rows_by_id.clear()

    batch_bytes = 0
    erased = None  # loaded only if there is a letter
    for letter in letters:
        if erased is None:
            erased = erased_patients.load(connection)
        event = letter.event
        letter_id = _digest_event(event)
        if not letter.refusals or erased.is_mentioned_in(event):
            ids_to_discard.append(letter_id)
            continue
        content = msgspec.msgpack.encode(letter)
        cause_ids = join_cause_ids(letter.refusals)
        rows_by_id[letter_id] = (model_id, letter_id, _receipt_time(event), False, content, cause_ids)
        batch_bytes += len(event.body) + _ROW_OVERHEAD_BYTES
        if batch_bytes > _MAX_BATCH_BYTES:
            write_batch()
            batch_bytes = 0
    write_batch()


def count(connection: Connection, model_id: int) -> int:
    """Return how many letters a model has."""
    return connection.execute(select(func.count()).where(_letter.model == model_id)).scalar_one()


def count_events(connection: Connection, model_ids: Collection[int], cause_id: str | None = None) -> int:
    """Return how many events any of the models has refused, for one cause or for any."""
    query = select(func.count(_letter.digest.distinct())).where(*_match_by_event(model_ids, cause_id))
    return connection.execute(query).scalar_one()


def count_marks(connection: Connection, model_ids: Collection[int]) -> int:
    """Return how many of the models' letters wait to be read again."""
    query = select(func.count()).where(_letter.model.in_(model_ids), _letter.resend == true())
    return connection.execute(query).scalar_one()


def load_stamp(connection: Connection, model_ids: Collection[int]) -> object:
    """Return a cheap value that changes when a letter comes or goes, is marked, or loses its mark."""
    latest_unmarked = select(func.max(_letter.received)).where(_letter.resend == false())
    return count_marks(connection, model_ids), [
        (count(connection, model_id), connection.scalar(latest_unmarked.where(_letter.model == model_id)))
        for model_id in model_ids
    ]


def tally_by_causes(connection: Connection, model_ids: Collection[int]) -> list[tuple[set[str], LetterTally]]:
    """Return the refused events in sets, each with the ids of the causes that its events have. An event is in one."""
    all_causes = func.aggregate_strings(_letter.causes, " ").label("causes")
    per_event = select(_letter.digest, all_causes, func.max(_letter.received).label("received"))
    event = per_event.where(*_match_by_event(model_ids, None)).group_by(_letter.digest).subquery().c
    query = select(
        event.causes, func.count(), func.min(event.received), func.max(event.received), func.max(event.digest)
    )
    rows = connection.execute(query.group_by(event.causes))
    return [(set(cause_ids.split()), LetterTally._make(fields)) for cause_ids, *fields in rows]


def list_newest(connection: Connection, model_id: int, limit: int) -> list[StoredDeadLetter]:
    """Return up to `limit` of one model's letters, newest first."""
    return _load_newest(connection, limit, _letter.model == model_id)


def stream_newest(
    connection: Connection, model_ids: Collection[int], limit: int, offset: int = 0, cause_id: str | None = None
) -> Iterator[StoredDeadLetter]:
    """Yield one letter for each of up to `limit` refused events, of one cause or of any, newest first."""
    query = select(_letter.digest).where(*_match_by_event(model_ids, cause_id)).group_by(_letter.digest)
    query = query.order_by(func.max(_letter.received).desc(), _letter.digest).limit(limit).offset(offset)
    for letter_id in connection.scalars(query).all():
        if entry := load(connection, model_ids, letter_id, cause_id):
            yield entry


def load(
    connection: Connection, model_ids: Collection[int], letter_id: str, cause_id: str | None = None
) -> StoredDeadLetter | None:
    """Return an event's letter from any of the models that refused it, for that cause if one is given."""
    matches = _load_newest(connection, 1, _letter.digest == letter_id, *_match_by_event(model_ids, cause_id))
    return matches[0] if matches else None


def find(connection: Connection, model_ids: Collection[int], letter_id: str) -> StoredDeadLetter:
    """Return the letter with an id that a user gave, in upper or lower case. Raise if there is none."""
    if letter_id.isalnum() and (entry := load(connection, model_ids, letter_id.lower())):
        return entry
    raise WardcastError(f'There is no dead letter "{letter_id}". `wardcast dead-letters list` gives their ids.')


def list_ids(connection: Connection, model_ids: Collection[int], cause_id: str | None = None) -> set[str]:
    """Return the ids of the models' letters, of one cause or of any."""
    return set(connection.scalars(select(_letter.digest).distinct().where(*_match_by_event(model_ids, cause_id))))


def list_marked_ids(connection: Connection, model_ids: Collection[int]) -> set[str]:
    """Return the ids of the models' letters that wait to be read again."""
    return set(connection.scalars(select(_letter.digest).where(_letter.model.in_(model_ids), _letter.resend == true())))


def find_kept_ids(connection: Connection, model_ids: Collection[int], letter_ids: Iterable[str]) -> set[str]:
    """Return those of some ids under which any of the models has a letter."""
    query = select(_letter.digest).distinct().where(*_match_by_event(model_ids, None))
    batches = batched(sorted(letter_ids))
    return {kept_id for batch in batches for kept_id in connection.scalars(query.where(_letter.digest.in_(batch)))}


def choose_ids(connection: Connection, model_ids: Collection[int], cause_id: str | None) -> set[str]:
    """Return the ids of all letters, or of those of a cause that a user gave. Raise if none has that cause."""
    letter_ids = list_ids(connection, model_ids, cause_id)
    if cause_id is not None and not letter_ids:
        raise WardcastError(
            f'No dead letter has the cause "{cause_id[:40]}" now. `wardcast dead-letters causes` lists the causes.'
        )
    return letter_ids


def request_resend(connection: Connection, model_ids: Collection[int], letter_ids: Iterable[str]) -> None:
    """Mark letters for a running service to read again."""
    for batch in batched(sorted(letter_ids)):
        query = update(dead_letters).where(_letter.digest.in_(batch), *_match_by_event(model_ids, None))
        connection.execute(query.values(resend=True))


def load_events_to_resend(connection: Connection, model_id: int) -> list[Event]:
    """Return one batch of the marked letters' events, oldest first. `save` takes their marks off."""
    query = select(_letter.digest, func.length(_letter.content))
    query = query.where(_letter.model == model_id, _letter.resend == true()).order_by(_letter.received)
    letter_ids = []
    batch_bytes = 0
    for letter_id, size in connection.execute(query.limit(_MAX_RESEND_BATCH)).all():
        if batch_bytes < _MAX_BATCH_BYTES:
            letter_ids.append(letter_id)
            batch_bytes += size
    if not letter_ids:
        return []
    newest_first = _load_newest(connection, len(letter_ids), _letter.model == model_id, _letter.digest.in_(letter_ids))
    return [stored.letter.event for stored in reversed(newest_first)]


def discard(connection: Connection, model_id: int, letter_ids: Iterable[str]) -> None:
    """Delete letters by id. An id that is not there is ignored."""
    for batch in batched(letter_ids):
        connection.execute(delete(dead_letters).where(_letter.model == model_id, _letter.digest.in_(batch)))


def discard_mentioning(connection: Connection, patient_ids: Collection[str]) -> int:
    """Delete every model's letters that mention a patient, whoever else they hold. Return how many events that is."""
    spellings = expand_id_spellings(patient_ids)
    letter_ids = set()
    for letter_id, content in stream_rows(connection, select(_letter.digest, _letter.content), _LETTERS_PER_FETCH):
        if not spellings.isdisjoint(find_patient_mentions(_decode_letter(content).event)):
            letter_ids.add(letter_id)
    for batch in batched(letter_ids):
        connection.execute(delete(dead_letters).where(_letter.digest.in_(batch)))
    return len(letter_ids)


def discard_before(connection: Connection, model_id: int, time: int) -> None:
    """Delete the letters whose events were received before a time."""
    connection.execute(delete(dead_letters).where(_letter.model == model_id, _letter.received < time))


def move_to_successor(connection: Connection, old_model_id: int, new_model_id: int) -> None:
    """Hand a model's letters to the model that replaces it."""
    connection.execute(update(dead_letters).where(_letter.model == old_model_id).values(model=new_model_id))


def _match_by_event(model_ids: Collection[int], cause_id: str | None) -> list[ColumnElement[bool]]:
    """Return the conditions for some models' letters, of one cause or of any, in a query that goes by their ids."""
    # Adding 0 steers SQLite to the index by event, which has all that is needed, and from the one by model.
    conditions: list[ColumnElement[bool]] = [(_letter.model + 0).in_(model_ids)]
    if cause_id is not None:
        is_an_id = CAUSE_ID_PATTERN.fullmatch(cause_id)
        conditions.append(_letter.causes.contains(cause_id) if is_an_id else false())
    return conditions


def _digest_event(event: Event) -> str:
    """Return the id of an event's letter. An event with a blank body is told apart by where it came from."""
    content = msgspec.msgpack.encode([event.key, event.body.strip() or event.where])
    return blake2b(content, digest_size=10).hexdigest()


def _receipt_time(event: Event) -> int:
    """Return when an event was received, or the present if it does not say."""
    received = event.arrival[0] if event.arrival else NO_RECEIPT_TIME
    return received if received > NO_RECEIPT_TIME else wall_clock_time()


def _load_newest(connection: Connection, limit: int, *conditions: ColumnElement[bool]) -> list[StoredDeadLetter]:
    query = select(_letter.digest, _letter.received, _letter.content).where(*conditions)
    rows = connection.execute(query.order_by(_letter.received.desc(), _letter.digest).limit(limit))
    return [StoredDeadLetter(letter_id, received, _decode_letter(content)) for letter_id, received, content in rows]
