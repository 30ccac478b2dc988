"""Finds *outages* of the input feeds: stretches in which a variable stops coming, or shifts, across the whole ward.

During an outage the variable counts as unknown, and if the model requires it, or labels depend on it, no lessons
(training examples) are made. The statistical test is in `wardcast.scoring.outage_detection`. This module feeds it
hourly counts from the stored *slices* (patients' time steps), and stores what it finds. `Updater` calls it for two
jobs:

- *detection*, as the clock passes each hour;
- *review*, when events arrive late for hours that have been judged, since the outage may have been only a backlog.

A *fault* is an outage of the kind `silent` or `shifted`. The other kinds are `unsent` (Wardcast was down, or a history
ended) and `late` (the events have since come). An outage began at `since`, was detected at `raised`, and affects live
risks from `in_force_from`.

Times are ms since the epoch. An *hour* in a range or a key is a number: its start time divided by `HOUR`. `ALWAYS` and
`NEVER` are minus and plus infinity.
"""

import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from sqlalchemy import Connection

from wardcast.features.outages import Outage
from wardcast.records.facts import KNOWN, NO_FACTS, VARIABLE
from wardcast.records.times import ALWAYS, HOUR, NEVER, format_instant
from wardcast.scoring.outage_detection import (
    HOURS_KEPT,
    MAX_SILENCE_HOURS,
    HourlyFeedCounts,
    count_hourly_measurements,
    detect_outages,
)
from wardcast.store.feeds import outages
from wardcast.store.feeds.outages import StoredOutage
from wardcast.store.records import patients, slices
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.attribution import PatientChange

_MAX_HOURS_AT_ONCE = 4 * HOURS_KEPT
"""If the clock jumps further than this, only the latest hours are judged."""
_ALL_HOURS = 2**31 - 1
_REVIEW_PAUSE_FACTOR = 4
"""While events keep coming, a review is followed by a pause this many times as long as it took."""

log = logging.getLogger("wardcast")


class FeedGuard:
    """Begins, ends and corrects one model's outages. Methods that take a connection need the lock on the clock.

    In all of them, `judged_until` is the time up to which the feeds have already been judged.
    """

    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._is_first_review = True
        self._late_since: dict[str, int] = {}  # by variable, the earliest late fact that came since the last review
        self._paused_until = 0.0  # on the monotonic clock, in seconds

    def record_late_facts(self, changes: Iterable[PatientChange], known_outages: Collection[Outage]) -> None:
        """Remember the facts, added or taken back, that fall within an outage, so that it is reviewed."""
        if not known_outages:
            return
        layout = self._stored.model.layout
        facts = np.concatenate([NO_FACTS, *(rows for change in changes for rows in (change.added, change.removed))])
        known_times = facts[:, KNOWN]
        earliest_known = known_times.min(initial=NEVER)
        for outage in known_outages:
            if outage.until <= earliest_known or outage.variable not in layout.variable_numbers:
                continue
            is_late = facts[:, VARIABLE] == layout.variable_numbers[outage.variable]
            is_late &= (known_times >= outage.since - layout.step) & (known_times < outage.until)
            if is_late.any():
                late_since = int(known_times[is_late].min())
                self._late_since[outage.variable] = min(late_since, self._late_since.get(outage.variable, NEVER))

    def needs_review(self, judged_until: int, *, is_busy: bool) -> bool:
        """Return whether to review outages now: after a start, or because facts have come for hours already judged.

        A review reads those hours' slices again, so an updater that `is_busy` with a backlog pauses between reviews.
        Facts from `judged_until` on are forgotten here, since detection will count them.
        """
        self._late_since = {variable: known for variable, known in self._late_since.items() if known < judged_until}
        is_paused = is_busy and time.monotonic() < self._paused_until
        return self._is_first_review or (bool(self._late_since) and not is_paused)

    def review_outages(self, connection: Connection, judged_until: int, now: int) -> None:
        """Judge again the outages that late facts may have cleared or, after a start, all the recent ones."""
        started_at = time.monotonic()
        late_since = self._late_since
        self._late_since = {}
        entries = outages.list_all(connection, self._stored.id)
        if self._is_first_review:
            for entry in entries:
                outage = entry.outage
                # An earlier release, which left `in_force_from` empty, counted each hour once. So it may have missed
                # late events of any age.
                is_from_earlier_release = entry.is_open and outage.in_force_from is None
                recount_from = outage.since if is_from_earlier_release else judged_until - HOURS_KEPT * HOUR
                late_since[outage.variable] = min(recount_from, late_since.get(outage.variable, NEVER))
        self._is_first_review = False

        doubted = [
            entry
            for entry in entries
            if entry.outage.until > late_since.get(entry.outage.variable, NEVER)
            and entry.outage.variable in self._stored.model.layout.watched_variables
            and not entry.released  # its missing events have come
            and not entry.outage.accepted  # a person took it as the new normal
        ]
        if doubted and judged_until != ALWAYS:
            self._judge_again(connection, doubted, min(late_since.values()), judged_until, now)
            _log_changes(entries, outages.list_all(connection, self._stored.id))
        finished_at = time.monotonic()
        self._paused_until = finished_at + _REVIEW_PAUSE_FACTOR * (finished_at - started_at)

    def detect_outages(self, connection: Connection, judged_until: int, now: int) -> bool:
        """Judge the newly passed hours, and store the outages that begin or end. Return whether it judged any hour."""
        model_id = self._stored.id
        model = self._stored.model
        # The delay gives slow events time to reach their slices.
        stop_hour = (now - model.spec.monitoring.feeds.delay) // HOUR
        until = stop_hour * HOUR
        if until <= judged_until or not model.layout.watched_variables:
            return False
        hours = range(max(judged_until // HOUR, stop_hour - _MAX_HOURS_AT_ONCE), stop_hour)
        new_counts = self._count_measurements(connection, hours)
        entries = outages.list_all(connection, model_id)
        if new_counts or any(entry.is_open for entry in entries):
            counts = outages.load_hourly_counts(connection, model_id) | new_counts
            # The result has the known outages in their order, and then the new ones.
            judged = self._judge(connection, counts, hours, [entry.outage for entry in entries])
            for entry, outage in zip(entries, judged, strict=False):
                if outage != entry.outage:
                    outages.save(connection, model_id, entry._replace(outage=outage))
            for outage in judged[len(entries) :]:
                outages.add(connection, model_id, outage._replace(in_force_from=now))
            outages.save_hourly_counts(connection, model_id, hours, new_counts)

            # A new outage may reach back to hours that were counted earlier, and their events may have come since.
            new_entries = outages.list_all(connection, model_id)[len(entries) :]
            if doubted := [entry for entry in new_entries if entry.outage.since < judged_until]:
                self._judge_again(connection, doubted, ALWAYS, until, now)
            _log_changes(entries, outages.list_all(connection, model_id))
        models.set_feeds_watched(connection, model_id, until)
        return True

    def _judge(
        self, connection: Connection, counts: Mapping[int, HourlyFeedCounts], hours: range, known: Sequence[Outage]
    ) -> list[Outage]:
        """Return the `known` outages as they are after some `hours`, followed by those that began in them."""
        is_ward_empty = not patients.count_by_unit(connection, self._stored.id)
        return detect_outages(self._stored.model, counts, hours, known, is_ward_empty=is_ward_empty)

    def _count_measurements(self, connection: Connection, hours: range) -> dict[int, HourlyFeedCounts]:
        """Count what was measured in the stored slices of each hour. An hour with nobody at risk is left out."""
        model = self._stored.model
        # Slice 0 also holds what came before the episode, so it is skipped, unless the model has no other.
        first_number = 1 if model.spec.step else 0
        counts_by_hour: dict[int, HourlyFeedCounts] = {}
        for batch in slices.stream_batches_between(connection, self._stored, hours.start * HOUR, hours.stop * HOUR):
            at_risk = batch.select(batch["is_at_risk"] & (batch["number"] >= first_number))
            for hour, counts in count_hourly_measurements(model, at_risk).items():
                counts_by_hour[hour] = counts_by_hour[hour].add(counts) if hour in counts_by_hour else counts
        return counts_by_hour

    def _judge_again(
        self, connection: Connection, doubted: Sequence[StoredOutage], late_since: int, judged_until: int, now: int
    ) -> None:
        """Make the `doubted` outages what they would have been if every event had come in time.

        Each may stay, shrink, split into parts, or turn out to have been only late events.
        """
        model_id = self._stored.id
        first_hour = min(entry.outage.since for entry in doubted) // HOUR
        last_hour = max(entry.outage.until for entry in doubted) // HOUR
        hours = range(first_hour, min(judged_until // HOUR, last_hour + MAX_SILENCE_HOURS))
        doubted_ids = {entry.id for entry in doubted}
        others = [entry.outage for entry in outages.list_all(connection, model_id) if entry.id not in doubted_ids]
        counts = self._recount(connection, hours, late_since)
        found_again = self._judge(connection, counts, hours, others)[len(others) :] if counts else []

        for entry in doubted:
            old = entry.outage
            # With no counts to judge by, an outage stays.
            parts = [outage for outage in found_again if outage.overlaps(old)] if counts else [old]
            found_again = [outage for outage in found_again if outage not in parts]
            if not parts:
                cleared = old._replace(kind="late", until=min(old.until, judged_until))
                outages.save(connection, model_id, StoredOutage(entry.id, cleared, released=True))
                continue
            first_part, *later_parts = [_limit_to_original(old, part, now) for part in parts]
            if first_part != old:
                outages.save(connection, model_id, entry._replace(outage=first_part))
            for part in later_parts:
                outages.add(connection, model_id, part)

    def _recount(self, connection: Connection, hours: range, late_since: int) -> dict[int, HourlyFeedCounts] | None:
        """Return the counts of some hours and of the days before them, counted afresh from the time `late_since` on.

        Return None if retention has deleted slices that it would need.
        """
        model_id = self._stored.id
        stored_counts = outages.load_hourly_counts(connection, model_id, _ALL_HOURS)
        first_kept_hour = models.load_progress(connection, model_id).kept_from // HOUR
        # An hour is judged against the days before it, whose counts may be too old to be still stored.
        first_stored_hour = min(stored_counts, default=hours.stop)
        unstored_hours = range(hours.start - HOURS_KEPT + 1, min(first_stored_hour, hours.stop))
        if unstored_hours and first_kept_hour > unstored_hours.start:
            return None
        late_hours = range(max(hours.start, late_since // HOUR, first_kept_hour, unstored_hours.stop), hours.stop)
        late_counts = self._count_measurements(connection, late_hours)
        outages.save_hourly_counts(connection, model_id, late_hours, late_counts)
        unchanged_counts = {hour: counts for hour, counts in stored_counts.items() if hour not in late_hours}
        return self._count_measurements(connection, unstored_hours) | unchanged_counts | late_counts


def _limit_to_original(original: Outage, part: Outage, now: int) -> Outage:
    """Return what remains of an outage, given a `part` that a review found in its place.

    A review never lengthens an outage, nor blames a feed for a gap that is only partly filled.
    """
    until = min(original.until, part.until)
    found_at = now if original.in_force_from is None and until == NEVER else original.in_force_from
    kind = part.kind if original.is_fault else original.kind
    return part._replace(kind=kind, raised=min(part.raised, until), until=until, in_force_from=found_at)


def _log_changes(before: Sequence[StoredOutage], after: Sequence[StoredOutage]) -> None:
    """Log each feed that has broken or come back."""
    was_broken = {entry.outage.variable for entry in before if entry.is_open and entry.outage.is_fault}
    broken = {entry.outage.variable: entry.outage for entry in after if entry.is_open and entry.outage.is_fault}
    for variable, outage in broken.items():
        if variable not in was_broken:
            message = "The feed of %s has been %s since %s, so it counts as unknown. See `wardcast feeds --help`."
            log.warning(message, variable, outage.kind, format_instant(outage.since))
    for variable in sorted(was_broken - broken.keys()):
        log.info("The outage of %s is over.", variable)
