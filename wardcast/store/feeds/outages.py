"""Queries on the outages of input feeds, and on the hourly counts from which the updater detects them.

An *outage* is a stretch of time in which one variable's results were missing or wrong across the ward. It is a *fault*
if the feed itself was broken, and not just a gap in the record; `wardcast.features.outages` has the kinds. Once an
outage has been detected, it is *in force*: *findings* (the model's discretised features) treat its variable as unknown,
and not as a test that nobody ordered. A person *releases* it when its missing events have been sent.

An outage that was recorded by an older Wardcast has no `in_force_from`. Findings never allowed for it, so the
*lessons* (training examples) of its *slices* (time steps) are held back from learning until it is released.
"""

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
from wardcast.records.times import HOUR, NEVER, format_instant
from wardcast.scoring.outage_detection import HOURS_KEPT, HourlyFeedCounts
from wardcast.store.records import slices
from wardcast.store.records.patients import DUE_AT_ONCE
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import outages, patients, slice_blocks, tallies

_outage = outages.c
_tally = tallies.c

_OUTAGE_COLUMNS = ("variable", "kind", "since", "raised", "usual", "until", "accepted", "in_force_from")
"""The SQL name of each field of `Outage`, in order."""
_OF_MODEL = _outage.model == bindparam("model_id")
_SELECT_ALL = select(_outage.id, _outage.released, *_outage[_OUTAGE_COLUMNS]).where(_OF_MODEL).order_by(_outage.id)
_SELECT_IN_FORCE = PreparedStatement(
    select(*_outage["variable", "kind", "since", "raised", "until", "accepted"]).where(
        _OF_MODEL, _outage.released == false(), _outage.in_force_from.is_not(None)
    )
)


class StoredOutage(NamedTuple):
    """An outage, with the id by which users name it."""

    id: int
    outage: Outage
    released: bool  # its missing events have been sent

    @property
    def is_open(self) -> bool:
        """Whether the outage is still going on."""
        return self.outage.is_open


class _StoredHourlyCounts(msgspec.Struct, array_like=True):
    """`HourlyFeedCounts` with its arrays as bytes. Stored by position."""

    slices: int
    states: bytes  # little-endian int32, variables x states
    patients: bytes  # little-endian int64, one for each variable: a bit set of the patients who were measured
    missed: int = 0


# Reading outages.


def list_all(connection: Connection, model_id: int) -> list[StoredOutage]:
    """Return the outages of every kind, oldest first."""
    rows = connection.execute(_SELECT_ALL, {"model_id": model_id})
    return [StoredOutage(outage_id, Outage(*fields), released) for outage_id, released, *fields in rows]


def list_faults(connection: Connection, model_id: int) -> list[StoredOutage]:
    """Return the outages in which a feed was broken, oldest first."""
    return [entry for entry in list_all(connection, model_id) if entry.outage.is_fault]


def load_in_force(connection: Connection, model_id: int) -> frozenset[Outage]:
    """Return the outages that findings must allow for: those that are in force and not released.

    Every batch asks, so they come without their `usual` rates and their `in_force_from`.
    """
    rows = _SELECT_IN_FORCE.run(connection, model_id=model_id)
    return frozenset(
        Outage(variable, kind, since, raised, usual=(), until=until, accepted=accepted)
        for variable, kind, since, raised, until, accepted in rows
    )


def describe_faults(connection: Connection, stored: StoredModel) -> list[dict[str, Any]]:
    """Return the faults as the API gives them, each with what becomes of its lessons."""
    entries = list_all(connection, stored.id)
    withholding = _find_withholding_lessons(stored, [entry.outage for entry in entries if not entry.released])
    return [_describe_fault(entry, withholding) for entry in entries if entry.outage.is_fault]


def load_held_spans(connection: Connection, stored: StoredModel) -> list[TimeSpan]:
    """Return the stretches whose lessons wait for a person, because their findings never allowed for an outage."""
    return merge_spans(
        affected_span(stored.model.layout, entry.outage)
        for entry in list_all(connection, stored.id)
        if entry.outage.in_force_from is None and not entry.released
    )


def load_broken_spans(connection: Connection, stored: StoredModel) -> list[TimeSpan]:
    """Return the stretches whose recorded risks are no measure of the model, even if the feed was mended afterwards.

    In them a required input was lost, or an outage had yet to be found and so read as tests that were not ordered.
    """
    layout = stored.model.layout
    all_outages = [entry.outage for entry in list_all(connection, stored.id)]
    unnoticed_spans = []
    for outage in all_outages:
        _, affected_until = affected_span(layout, outage)
        found_at = NEVER if outage.in_force_from is None else outage.in_force_from
        unnoticed_spans.append((outage.since, min(affected_until, found_at)))
    return merge_spans(unnoticed_spans + spans_excluded_from_learning(layout, all_outages))


def load_stale_spans(connection: Connection, stored: StoredModel) -> list[TimeSpan]:
    """Return the stretches in which a broken feed left the whole ward without a required input."""
    return unmet_requirement_spans(stored.model.layout, [entry.outage for entry in list_faults(connection, stored.id)])


def _find_withholding_lessons(stored: StoredModel, unreleased: list[Outage]) -> list[Outage]:
    """Return the outages during which some slices give no lessons, or give lessons that are held."""
    excluded_spans = spans_excluded_from_learning(stored.model.layout, unreleased)

    def overlaps_excluded_span(outage: Outage) -> bool:
        return any(since < outage.until and outage.since < until for since, until in excluded_spans)

    return [outage for outage in unreleased if outage.in_force_from is None or overlaps_excluded_span(outage)]


def _describe_fault(entry: StoredOutage, withholding: list[Outage]) -> dict[str, Any]:
    outage = entry.outage
    if entry.released:
        lessons = "released"
    elif outage in withholding:
        lessons = "held"
    else:
        lessons = "learned"
    return {
        "id": entry.id,
        "variable": outage.variable,
        "kind": outage.kind,
        "since": format_instant(outage.since),
        "until": None if outage.is_open else format_instant(outage.until),
        "lessons": lessons,
    }


# Changing outages. Each change also updates the sentence on the model's row that says which feeds are broken.


def add(connection: Connection, model_id: int, outage: Outage) -> None:
    """Store a new outage."""
    connection.execute(insert(outages).values(model=model_id, **_to_column_values(outage), released=False))
    _update_summary(connection, model_id)


def save(connection: Connection, model_id: int, entry: StoredOutage) -> None:
    """Write an entry over the stored one with its id."""
    query = update(outages).where(_outage.id == entry.id)
    connection.execute(query.values(**_to_column_values(entry.outage), released=entry.released))
    _update_summary(connection, model_id)


def remove(connection: Connection, model_id: int, entry: StoredOutage) -> None:
    """Delete an outage, as if it had never been found."""
    connection.execute(delete(outages).where(_outage.id == entry.id))
    _update_summary(connection, model_id)


def release(connection: Connection, stored: StoredModel, entry: StoredOutage) -> None:
    """Take an outage's variable as known again, and have the updater remake the affected patients' lessons."""
    save(connection, stored.id, entry._replace(released=True))
    was_in_force = {entry.outage._replace(usual=())}  # a list of rates cannot go in a set
    for span in changed_spans(stored.model.layout, was_in_force, set()):
        affected_ids = select(slice_blocks.c.patient).where(slices.overlaps(stored.id, *span))
        query = update(patients).where(patients.c.model == stored.id, patients.c.patient.in_(affected_ids))
        connection.execute(query.values(wake=DUE_AT_ONCE))


def move_to_successor(connection: Connection, old_model_id: int, new_model_id: int, now: int) -> None:
    """Hand a model's outages to the model that replaces it.

    An open one goes on if the new model also checks its variable's feed, and otherwise ends `now`. An open one of the
    kind "shifted" always ends, since the bins by which the shift was measured may have changed.
    """
    watched_variables = models.load(connection, new_model_id).model.layout.watched_variables
    goes_on = (_outage.kind != "shifted") & _outage.variable.in_(watched_variables)
    of_old_model = update(outages).where(_outage.model == old_model_id)
    connection.execute(of_old_model.where(_outage.until == NEVER, ~goes_on).values(until=now))
    connection.execute(of_old_model.values(model=new_model_id))
    _update_summary(connection, new_model_id)


def _to_column_values(outage: Outage) -> dict[str, Any]:
    return dict(zip(_OUTAGE_COLUMNS, outage, strict=True))


def _update_summary(connection: Connection, model_id: int) -> None:
    open_faults = [entry.outage for entry in list_faults(connection, model_id) if entry.is_open]
    models.set_outage_summary(connection, model_id, describe_outages(open_faults) if open_faults else None)


# Hourly counts, which are keyed by the number of hours since the epoch.


def load_hourly_counts(connection: Connection, model_id: int, hours: int = HOURS_KEPT) -> dict[int, HourlyFeedCounts]:
    """Return the counts of the latest `hours` hours that have any."""
    query = select(_tally.hour, _tally.content).where(_tally.model == model_id).order_by(_tally.hour.desc())
    return {hour: _decode_counts(content) for hour, content in connection.execute(query.limit(hours))}


def save_hourly_counts(
    connection: Connection, model_id: int, hours: range, counts_by_hour: Mapping[int, HourlyFeedCounts]
) -> None:
    """Replace the counts of some hours. Then delete those too old to judge an open outage, or a coming one, by."""
    of_model = delete(tallies).where(_tally.model == model_id)
    connection.execute(of_model.where(_tally.hour >= hours.start, _tally.hour < hours.stop))
    rows = [(model_id, hour, _encode_counts(counts)) for hour, counts in counts_by_hour.items()]
    upsert_rows(connection, tallies, rows)
    if counts_by_hour:
        outage_start_hours = [entry.outage.since // HOUR for entry in list_all(connection, model_id) if entry.is_open]
        earliest_judged_hour = min([max(counts_by_hour), *outage_start_hours])
        connection.execute(of_model.where(_tally.hour <= earliest_judged_hour - HOURS_KEPT))


def _encode_counts(counts: HourlyFeedCounts) -> bytes:
    states = counts.states.astype("<i4").tobytes()
    patient_bits = counts.patients.astype("<i8").tobytes()
    return msgspec.msgpack.encode(_StoredHourlyCounts(counts.slices, states, patient_bits, counts.missed))


_decode_stored_counts = msgspec.msgpack.Decoder(_StoredHourlyCounts).decode


def _decode_counts(content: bytes) -> HourlyFeedCounts:
    stored = _decode_stored_counts(content)
    patient_bits = np.frombuffer(stored.patients, "<i8")
    states = np.frombuffer(stored.states, "<i4").reshape(len(patient_bits), -1).astype(np.int64)
    return HourlyFeedCounts(stored.slices, states, patient_bits, stored.missed)
