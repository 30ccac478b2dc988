"""Watches each variable's feed as the clock passes the hours, and judges outages again when their events come late."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from sqlalchemy import Connection

from wardcast.features.outages import Outage
from wardcast.records.resources import Resource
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

_MOST_HOURS_AT_ONCE = 4 * HOURS_KEPT
_REST = 4
"""While events keep coming, a review is followed by a pause this many times as long."""

log = logging.getLogger("wardcast")


class FeedGuard:
    """Finds and ends one model's outages. Its caller holds the clock."""

    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._is_starting = True
        self._late_since: dict[str, int] = {}  # by variable, the earliest fact that came since the last review
        self._rests_until = 0.0

    def record_late_facts(self, changed: Iterable[Resource], missing: Iterable[Outage]) -> None:
        """Remember the facts, added or taken back, that fall within the `missing` outages."""
        spans = defaultdict[str, list[range]](list)
        for outage in missing:
            spans[outage.variable].append(range(outage.since - self._stored.model.layout.step, outage.until))
        for resource in changed if spans else ():
            for fact in resource.facts:
                if fact.variable in spans and any(fact.known in span for span in spans[fact.variable]):
                    self._late_since[fact.variable] = min(fact.known, self._late_since.get(fact.variable, NEVER))

    def needs_review(self, watched: int, *, is_busy: bool) -> bool:
        """Whether outages should be judged again: after a start, or because facts have come for hours up to `watched`.

        A review reads those hours' slices again, so a service that `is_busy` with a backlog does not make one a batch.
        """
        self._late_since = {variable: known for variable, known in self._late_since.items() if known < watched}
        is_resting = is_busy and time.monotonic() < self._rests_until
        return self._is_starting or (bool(self._late_since) and not is_resting)

    def review_outages(self, connection: Connection, watched: int, now: int) -> None:
        """Judge again the outages that late facts may have cleared, or all the recent ones after a start."""
        began = time.monotonic()
        late_since, self._late_since = self._late_since, {}
        entries = outages.list_all(connection, self._stored.id)
        for entry in entries if self._is_starting else ():
            # An earlier release counted each hour once, so it may have missed late events of any age.
            recent = watched - HOURS_KEPT * HOUR
            recount_from = entry.outage.since if entry.is_open and entry.outage.found is None else recent
            late_since[entry.outage.variable] = min(recount_from, late_since.get(entry.outage.variable, NEVER))
        self._is_starting = False
        doubted = [
            entry
            for entry in entries
            if entry.outage.until > late_since.get(entry.outage.variable, NEVER)
            and entry.outage.variable in self._stored.model.layout.watched_variables
            and not (entry.released or entry.outage.accepted)
        ]
        if doubted and watched != ALWAYS:
            self._judge_again(connection, doubted, min(late_since.values()), watched, now)
            _log_changes(entries, outages.list_all(connection, self._stored.id))
        self._rests_until = time.monotonic() + _REST * (time.monotonic() - began)

    def detect_outages(self, connection: Connection, watched: int, now: int) -> bool:
        """Judge the hours since `watched`, and record the outages that begin or end. Return whether any had passed."""
        stored, model = self._stored, self._stored.model
        until = (now - model.spec.monitoring.feeds.delay) // HOUR * HOUR  # late events have time to reach their slices
        if until <= watched or not model.layout.watched_variables:
            return False
        hours = range(max(watched // HOUR, until // HOUR - _MOST_HOURS_AT_ONCE), until // HOUR)
        counted = self._count(connection, hours)
        before = outages.list_all(connection, stored.id)
        if counted or any(entry.is_open for entry in before):
            tallies = outages.load_hourly_counts(connection, stored.id) | counted
            judged = self._judge(connection, tallies, hours, [entry.outage for entry in before])
            for entry, outage in zip(before, judged, strict=False):
                if outage != entry.outage:
                    outages.save(connection, stored.id, entry._replace(outage=outage))
            for outage in judged[len(before) :]:
                outages.add(connection, stored.id, outage._replace(found=now))
            outages.save_hourly_counts(connection, stored.id, hours, counted)

            # The hours before these were counted at the time, and their events may have come since.
            begun = outages.list_all(connection, stored.id)[len(before) :]
            if doubted := [entry for entry in begun if entry.outage.since < watched]:
                self._judge_again(connection, doubted, ALWAYS, until, now)
            _log_changes(before, outages.list_all(connection, stored.id))
        models.set_feeds_watched(connection, stored.id, until)
        return True

    def _judge(
        self, connection: Connection, tallies: Mapping[int, HourlyFeedCounts], hours: range, known: Sequence[Outage]
    ) -> list[Outage]:
        is_ward_empty = not patients.count_by_unit(connection, self._stored.id)
        return detect_outages(self._stored.model, tallies, hours, known, is_ward_empty=is_ward_empty)

    def _count(self, connection: Connection, hours: range) -> dict[int, HourlyFeedCounts]:
        """Tally the stored slices of some hours."""
        model = self._stored.model
        first = 1 if model.spec.step else 0  # a baseline slice also holds what came before the episode
        closed = slices.stream_between(connection, self._stored.id, hours.start * HOUR, hours.stop * HOUR)
        at_risk = ((patient, one) for patient, one in closed if one.findings and one.number >= first)
        return {
            hour: count_hourly_measurements(model, list(group))
            for hour, group in groupby(at_risk, lambda pair: pair[1].time // HOUR)
        }

    def _judge_again(
        self, connection: Connection, doubted: Sequence[StoredOutage], late_since: int, watched: int, now: int
    ) -> None:
        """Make the `doubted` outages what they would have been if every event had come in time."""
        stored = self._stored
        last_end = max(entry.outage.until for entry in doubted)
        hours = range(
            min(entry.outage.since for entry in doubted) // HOUR,
            min(watched // HOUR, last_end // HOUR + MAX_SILENCE_HOURS),
        )
        doubted_ids = {entry.id for entry in doubted}
        others = [entry.outage for entry in outages.list_all(connection, stored.id) if entry.id not in doubted_ids]
        tallies = self._recount(connection, hours, late_since)
        standing = self._judge(connection, tallies, hours, others)[len(others) :] if tallies else []

        for entry in doubted:
            old = entry.outage
            parts = [outage for outage in standing if outage.overlaps(old)] if tallies else [old]
            standing = [outage for outage in standing if outage not in parts]
            if not parts:
                cleared = old._replace(kind="late", until=min(old.until, watched))
                outages.save(connection, stored.id, StoredOutage(entry.id, cleared, released=True))
                continue
            first, *later = [_within(old, part, now) for part in parts]
            if first != old:
                outages.save(connection, stored.id, entry._replace(outage=first))
            for part in later:
                outages.add(connection, stored.id, part)

    def _recount(self, connection: Connection, hours: range, late_since: int) -> dict[int, HourlyFeedCounts] | None:
        """Return the tallies of some hours and of the days before them, counted afresh from `late_since` on.

        Return None if retention has taken the slices that it would need.
        """
        model_id = self._stored.id
        tallies = outages.load_hourly_counts(connection, model_id, hours=2**31 - 1)
        kept_hour = models.load_progress(connection, model_id).kept_from // HOUR
        dropped = range(hours.start - HOURS_KEPT + 1, min(min(tallies, default=hours.stop), hours.stop))
        if dropped and kept_hour > dropped.start:
            return None
        late = range(max(hours.start, late_since // HOUR, kept_hour, dropped.stop), hours.stop)
        counted = self._count(connection, late)
        outages.save_hourly_counts(connection, model_id, late, counted)
        unchanged = {hour: one for hour, one in tallies.items() if hour not in late}
        return self._count(connection, dropped) | unchanged | counted


def _within(old: Outage, part: Outage, now: int) -> Outage:
    """Return what stands of an `old` outage, given a `part` that was found in its place.

    A review never lengthens an outage, nor blames a feed for a gap that is only partly filled.
    """
    until = min(old.until, part.until)
    found = now if old.found is None and until == NEVER else old.found
    kind = part.kind if old.is_fault else old.kind
    return part._replace(kind=kind, raised=min(part.raised, until), until=until, found=found)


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
