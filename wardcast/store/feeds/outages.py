"""Outages of a variable's feed, and the hourly tallies that show them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, bindparam, delete, false, insert, select, update

from wardcast.features.outages import (
    Outage,
    TimeSpan,
    affected_span,
    changed_spans,
    describe_outages,
    merge_spans,
    spans_excluded_from_learning,
    unmet_requirement_spans,
)
from wardcast.records.times import ALWAYS, HOUR, NEVER, format_instant
from wardcast.scoring.outage_detection import HOURS_KEPT, HourlyFeedCounts
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import outages, patients, slices, tallies

c = outages.c
_ENTRIES = select(c.id, *c[Outage._fields], c.released).where(c.model == bindparam("model_id")).order_by(c.id)
_IN_FORCE = select(c.variable, c.kind, c.since, c.raised, c.until, c.accepted).where(
    c.model == bindparam("model_id"), c.released == false(), c.found.is_not(None)
)


class StoredOutage(NamedTuple):
    id: int
    outage: Outage
    released: bool  # its missing events have been sent

    @property
    def is_open(self) -> bool:
        return self.outage.is_open


def list_all(connection: Connection, model: int) -> list[StoredOutage]:
    """Return the outages of every kind, oldest first."""
    return [
        StoredOutage(row[0], Outage(*row[1:-1]), row[-1]) for row in connection.execute(_ENTRIES, {"model_id": model})
    ]


def list_faults(connection: Connection, model: int) -> list[StoredOutage]:
    """Return the outages in which a feed was broken, oldest first."""
    return [entry for entry in list_all(connection, model) if entry.outage.is_fault]


def load_in_force(connection: Connection, model: int) -> frozenset[Outage]:
    """Return the outages that findings must allow for, without what is usual. Every batch asks."""
    rows = connection.execute(_IN_FORCE, {"model_id": model})
    return frozenset(Outage(**row._asdict(), usual=()) for row in rows)


def describe_faults(connection: Connection, stored: StoredModel) -> list[dict[str, Any]]:
    """Return the broken feeds as the API gives them, each with what becomes of its lessons."""
    entries = list_all(connection, stored.id)
    withholding = _withholding(stored, [entry.outage for entry in entries if not entry.released])
    return [
        _described(entry, "released" if entry.released else "held" if entry.outage in withholding else "learned")
        for entry in entries
        if entry.outage.is_fault
    ]


def _described(entry: StoredOutage, lessons: str) -> dict[str, Any]:
    outage = entry.outage
    return {
        "id": entry.id,
        "variable": outage.variable,
        "kind": outage.kind,
        "since": format_instant(outage.since),
        "until": None if outage.is_open else format_instant(outage.until),
        "lessons": lessons,
    }


def _withholding(stored: StoredModel, unreleased: list[Outage]) -> list[Outage]:
    """Return the outages during which some slices teach nothing."""
    untaught = spans_excluded_from_learning(stored.model.layout, unreleased)
    return [
        outage
        for outage in unreleased
        if outage.found is None or any(since < outage.until and outage.since < until for since, until in untaught)
    ]


def load_held_spans(connection: Connection, stored: StoredModel) -> list[TimeSpan]:
    """Return the stretches whose lessons wait for a person, because their findings never allowed for an outage."""
    return merge_spans(
        affected_span(stored.model.layout, entry.outage)
        for entry in list_all(connection, stored.id)
        if entry.outage.found is None and not entry.released
    )


def load_broken_spans(connection: Connection, stored: StoredModel) -> list[TimeSpan]:
    """Return the stretches whose recorded risks are no measure of the model, even if the feed was mended afterwards.

    In them a required input was lost, or an outage had yet to be found and so read as tests that were not ordered.
    """
    layout = stored.model.layout
    known = [entry.outage for entry in list_all(connection, stored.id)]
    unfound = [
        (outage.since, min(affected_span(layout, outage)[1], NEVER if outage.found is None else outage.found))
        for outage in known
    ]
    return merge_spans(unfound + spans_excluded_from_learning(layout, known))


def load_stale_spans(connection: Connection, stored: StoredModel) -> list[TimeSpan]:
    """Return the stretches in which a broken feed left the whole ward without a required input."""
    return unmet_requirement_spans(stored.model.layout, [entry.outage for entry in list_faults(connection, stored.id)])


def add(connection: Connection, model: int, outage: Outage) -> None:
    connection.execute(insert(outages).values(model=model, **outage._asdict(), released=False))
    _announce(connection, model)


def save(connection: Connection, model: int, entry: StoredOutage) -> None:
    """Write an entry's outage and release over the stored ones."""
    query = update(outages).where(c.id == entry.id)
    connection.execute(query.values(**entry.outage._asdict(), released=entry.released))
    _announce(connection, model)


def remove(connection: Connection, model: int, entry: StoredOutage) -> None:
    connection.execute(delete(outages).where(c.id == entry.id))
    _announce(connection, model)


def release(connection: Connection, stored: StoredModel, entry: StoredOutage) -> None:
    """Take an outage's variable as known again, and make its patients due, so that their lessons are made afresh."""
    save(connection, stored.id, entry._replace(released=True))
    for span in changed_spans(stored.model.layout, {entry.outage._replace(usual=())}, set()):
        affected = select(slices.c.patient).where(slices.c.model == stored.id, slices.c.time.between(*span))
        query = update(patients).where(patients.c.model == stored.id, patients.c.patient.in_(affected))
        connection.execute(query.values(wake=ALWAYS - 1))


def _announce(connection: Connection, model: int) -> None:
    """Say on the model's row which feeds are broken, if any is."""
    standing = [entry.outage for entry in list_faults(connection, model) if entry.is_open]
    models.set_outage_summary(connection, model, describe_outages(standing) if standing else None)


def move_to_successor(connection: Connection, old: int, new: int, now: int) -> None:
    """Hand the outages to a model's successor. A silence goes on if the variable is still read.

    A shift ends here, since the states by which it was measured may have changed.
    """
    goes_on = (c.kind != "shifted") & c.variable.in_(models.load(connection, new).model.layout.watched_variables)
    connection.execute(update(outages).where(c.model == old, c.until == NEVER, ~goes_on).values(until=now))
    connection.execute(update(outages).where(c.model == old).values(model=new))
    _announce(connection, new)


class _StoredTally(msgspec.Struct, array_like=True):
    slices: int
    states: bytes
    patients: bytes
    missed: int = 0


def load_hourly_counts(connection: Connection, model: int, hours: int = HOURS_KEPT) -> dict[int, HourlyFeedCounts]:
    """Return the latest tallies, by the hour's number since 1970."""
    query = select(tallies.c.hour, tallies.c.content).where(tallies.c.model == model)
    by_hour = {}
    for hour, content in connection.execute(query.order_by(tallies.c.hour.desc()).limit(hours)):
        stored = msgspec.msgpack.decode(content, type=_StoredTally)
        patients = np.frombuffer(stored.patients, "<i8")
        states = np.frombuffer(stored.states, "<i4").reshape(len(patients), -1).astype(np.int64)
        by_hour[hour] = HourlyFeedCounts(stored.slices, states, patients, stored.missed)
    return by_hour


def save_hourly_counts(
    connection: Connection, model: int, hours: range, counted: Mapping[int, HourlyFeedCounts]
) -> None:
    """Replace the tallies of some hours. Keep only those that an open outage, or a coming one, is judged by."""

    def encoded(tally: HourlyFeedCounts) -> bytes:
        states, patients = tally.states.astype("<i4").tobytes(), tally.patients.astype("<i8").tobytes()
        return msgspec.msgpack.encode(_StoredTally(tally.slices, states, patients, tally.missed))

    of_model = delete(tallies).where(tallies.c.model == model)
    connection.execute(of_model.where(tallies.c.hour >= hours.start, tallies.c.hour < hours.stop))
    upsert_rows(connection, tallies, [(model, hour, encoded(tally)) for hour, tally in counted.items()])
    if counted:
        beginnings = [entry.outage.since // HOUR for entry in list_all(connection, model) if entry.is_open]
        connection.execute(of_model.where(tallies.c.hour <= min([max(counted), *beginnings]) - HOURS_KEPT))
