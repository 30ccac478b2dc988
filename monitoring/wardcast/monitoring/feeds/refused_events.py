"""Groups dead letters by cause, lists them, and has them read again, for the feeds page and the commands alike.

A *dead letter* is an event that was refused. Each model keeps its own copy, under the same id, and here an event counts
once however many models refused it. An event with several faults belongs to the group of each.
"""

import re
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection

from wardcast.records.refusal_causes import list_causes
from wardcast.records.times import format_instant
from wardcast.spec.display import name_variable, uncapitalise
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.dead_letters import LetterTally, StoredDeadLetter
from wardcast.store.registry.models import StoredModel

MAX_TEXT_LENGTH = 1000
_PATIENCE_SECONDS = 10.0
"""How long a resend waits for a service that is making no progress."""
_POLL_SECONDS = 0.25
_DEFAULT_CURE = "Have the sender mend it and send it anew."
_VARIABLE_IN_FAULT = re.compile(r"(?<= gives )\w+")


class LetterSummary(Struct):
    """One refused event, without its bytes."""

    id: str
    received: str
    where: str
    reason: str  # one fault, with the event's own values


class CauseGroup(Struct):
    """The refused events that have one fault."""

    id: str
    fault: str
    cure: str
    variable: str | None  # whose values it loses, if the fault names one
    count: int
    first: str  # when the first and the last were received
    last: str
    example: LetterSummary


class GroupedLetters(Struct):
    """All the refused events, by cause."""

    total: int
    last: str | None  # when the latest was received
    cause_count: int
    causes: list[CauseGroup]  # the commonest, up to a limit


class ResendCounts(NamedTuple):
    """What became of resent events. The fields are the keys of `wardcast dead-letters resend --json`."""

    read: int  # accepted this time by every model, and so no longer dead letters
    refused: int  # again
    waiting: int  # no service has taken these yet; the next one to run will


def group_by_cause(connection: Connection, models: Sequence[StoredModel], limit: int) -> GroupedLetters:
    """Return the models' dead letters in groups, of which the `limit` largest are described."""
    tallies = dead_letters.tally_by_causes(connection, [stored.id for stored in models])
    tally_by_cause: dict[str, LetterTally] = {}
    for cause_ids, tally in tallies:
        for cause_id in cause_ids:
            tally_by_cause[cause_id] = tally.merge(tally_by_cause[cause_id]) if cause_id in tally_by_cause else tally
    largest = sorted(tally_by_cause, key=lambda cause_id: (-tally_by_cause[cause_id].total, cause_id))[:limit]
    groups = [_describe_group(connection, models, cause_id, tally_by_cause[cause_id]) for cause_id in largest]
    return GroupedLetters(
        total=sum(tally.total for _, tally in tallies),
        last=format_instant(max(tally.last_received for _, tally in tallies)) if tallies else None,
        cause_count=len(tally_by_cause),
        causes=[group for group in groups if group],
    )


def _describe_group(
    connection: Connection, models: Sequence[StoredModel], cause_id: str, tally: LetterTally
) -> CauseGroup | None:
    """Return a group in the words of its example, or None if that has just been read again or discarded."""
    example = dead_letters.load(connection, [stored.id for stored in models], tally.example_id, cause_id)
    if example is None:
        return None
    causes = list_causes(example.letter.refusals)
    cause = next((cause for cause in causes if cause.id == cause_id), causes[0])
    fault = cause.fault
    variable = None
    if named := _VARIABLE_IN_FAULT.search(fault):
        specs = (stored.model.spec for stored in models)
        if spec := next((spec for spec in specs if named[0] in spec.variables), None):
            variable = named[0]
            fault = fault[: named.start()] + uncapitalise(name_variable(spec, variable)) + fault[named.end() :]
    return CauseGroup(
        id=cause_id,
        fault=fault,
        cure=cause.cure[:MAX_TEXT_LENGTH] or _DEFAULT_CURE,
        variable=variable,
        count=tally.total,
        first=format_instant(tally.first_received),
        last=format_instant(tally.last_received),
        example=summarise_letter(example, cause_id),
    )


def summarise_letter(entry: StoredDeadLetter, cause_id: str | None) -> LetterSummary:
    """Return a letter with its fault of that cause, or else with its first."""
    causes = list_causes(entry.letter.refusals)
    cause = next((cause for cause in causes if cause.id == cause_id), causes[0])
    received = format_instant(entry.received)
    return LetterSummary(entry.id, received, cause.where[:MAX_TEXT_LENGTH], cause.wording[:MAX_TEXT_LENGTH])


def wait_for_resend(
    store: Store, model_ids: Collection[int], letter_ids: set[str], max_seconds: float = float("inf")
) -> ResendCounts:
    """Watch the store until a service has taken the marked letters, or has stopped taking them, and count them.

    The service deletes a letter that it can read, and clears the mark of one that it refuses again.
    """
    started_at = time.monotonic()
    progressed_at = started_at
    fewest_marks = float("inf")
    while letter_ids and fewest_marks:
        now = time.monotonic()
        if now - progressed_at > _PATIENCE_SECONDS or now - started_at > max_seconds:
            break
        time.sleep(_POLL_SECONDS)
        with store.read() as connection:
            mark_count = dead_letters.count_marks(connection, model_ids)
        if mark_count < fewest_marks:
            fewest_marks = mark_count
            progressed_at = time.monotonic()
    with store.read() as connection:
        # In this order, a letter that is read between the two counts as waiting, and never as refused.
        waiting = letter_ids & dead_letters.list_marked_ids(connection, model_ids)
        kept = dead_letters.find_kept_ids(connection, model_ids, letter_ids)
    return ResendCounts(read=len(letter_ids - kept - waiting), refused=len(kept - waiting), waiting=len(waiting))
