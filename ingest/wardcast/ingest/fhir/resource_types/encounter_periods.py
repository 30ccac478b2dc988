"""Works out when an Encounter, and each of its locations, began and ended.

Real feeds leave ends out, give them as bare dates, or fill them with planned times. Taken as sent, those would keep
giving a risk to a discharged patient, or discharge one who is still in bed. `encounters` turns the repaired periods
into *stays*: the periods that the model has a variable for, such as being in the ICU.

A `Period` holds ISO 8601 text. Other times, such as `now`, are in ms since the epoch. A time is *exact* if it is
precise enough for the model: a bare date is not, for a model that works in hours.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import Encounter, EncounterLocation, Period, Reference
from wardcast.ingest.fhir.versions import read_clinical_time, read_update_time
from wardcast.ingest.mapping.timestamps import TimestampParser, drop_placeholder_date, drop_placeholder_end
from wardcast.records.resources import ResourceStatus
from wardcast.records.times import DAY, format_instant

_MAX_UPDATE_DELAY = 90 * DAY
"""An update that comes later than this after all else in an Encounter says nothing of when it ended."""


class EncounterTimes(NamedTuple):
    """The times of an Encounter, without placeholder dates and planned ends."""

    period: Period  # it has no end while the Encounter is in progress
    has_ended: bool
    is_end_guessed: bool  # it is finished, and nothing shows when, so its end is just the last time that it gives
    locations: Sequence[EncounterLocation]  # each has a period, which may be empty

    @property
    def visited_locations(self) -> list[EncounterLocation]:
        """The locations that the patient has really been in."""
        return [entry for entry in self.locations if entry.status not in ("planned", "reserved")]


def drop_placeholders(period: Period | None) -> Period:
    """Return a period without the dates, such as 1900-01-01, that systems write where they have none."""
    return Period(drop_placeholder_date(period.start), drop_placeholder_end(period.end)) if period else Period()


def read_encounter_times(
    timestamps: TimestampParser, encounter: Encounter, stage: ResourceStatus, now: int
) -> EncounterTimes:
    """Return the times of an Encounter that was received at `now`. A finished status gives the `stage` FINAL."""
    period = drop_placeholders(encounter.period or encounter.actual_period)
    locations = [replace(entry, period=drop_placeholders(entry.period)) for entry in encounter.location]
    if encounter.status == "unknown":  # it has ended if it gives an end that is not in the future
        clinical_time = read_clinical_time(timestamps, encounter)
        has_ended = timestamps.credible_instant(period.end, now, clinical_time) is not None
    else:  # with no status at all, the stage is FINAL, but only an end shows that it is over
        has_ended = stage == ResourceStatus.FINAL and bool(period.end or encounter.status)

    if not has_ended:  # so the end of its period is only a plan
        locations = [_drop_planned_end(timestamps, encounter, entry, now) for entry in locations]
        return EncounterTimes(Period(period.start), has_ended=False, is_end_guessed=False, locations=locations)

    periods = [period, *(entry.period for entry in locations if entry.period)]
    end = period.end or periods[-1].end
    is_end_guessed = False
    with suppress(WardcastError):  # an unreadable time is refused later, if a stay needs it
        if not (end and timestamps.is_precise_enough(end)):
            end, is_end_guessed = _estimate_end(timestamps, encounter, periods, end, now)
    return EncounterTimes(Period(period.start, end), has_ended=True, is_end_guessed=is_end_guessed, locations=locations)


def _estimate_end(
    timestamps: TimestampParser, encounter: Encounter, periods: list[Period], rough_end: str | None, now: int
) -> tuple[str | None, bool]:
    """Return an end for a finished Encounter that gives no exact one, and whether that end is only a guess.

    It was over by the end of the day that it gives, by when it was updated, or by when it arrived. If none of those is
    known, the guess is the last exact time in its `periods`, so that the patient does not stay at risk.
    """
    texts = [text for period in periods for text in (period.start, period.end) if text]
    exact_times = [timestamps.parse(text).middle for text in texts if timestamps.is_precise_enough(text)]
    if not exact_times:
        return rough_end, False
    last_seen = max(exact_times)
    updated = read_update_time(timestamps, encounter.meta)
    over_by = [time for time in (updated, now) if time and last_seen <= time <= last_seen + _MAX_UPDATE_DELAY]

    end_date = timestamps.parse(rough_end) if rough_end else None
    if end_date and end_date.length <= DAY:
        if end_date.latest < last_seen:
            return rough_end, False  # it contradicts the other times, so it is left as it was sent
        end_of_day = max(last_seen, end_date.start + end_date.length)
        over_by = [time for time in over_by if time <= end_date.latest] or [end_of_day]
    return format_instant(min(over_by, default=last_seen)), not over_by


def _drop_planned_end(
    timestamps: TimestampParser, encounter: Encounter, entry: EncounterLocation, now: int
) -> EncounterLocation:
    """Return a location of an Encounter in progress, without its end if that lies in the future."""
    period = entry.period or Period()
    with suppress(WardcastError):  # an unreadable time is refused later, if a stay needs it
        end = timestamps.earliest_instant(period.end)
        if end is not None:
            start = timestamps.earliest_instant(period.start) or read_clinical_time(timestamps, encounter)
            if not timestamps.is_credible(end, now, start):
                return replace(entry, period=Period(period.start))
    return entry


def location_periods(timestamps: TimestampParser, times: EncounterTimes) -> Iterator[tuple[Reference, Period]]:
    """Yield each location that the patient has been in, with its period.

    A start or an end that it lacks comes from the other locations, or else from the Encounter.
    """
    encounter_period = times.period
    visited = times.visited_locations
    periods = [entry.period or Period() for entry in visited]
    sorted_starts = []  # each as an instant, and as it was sent
    with suppress(WardcastError):
        sorted_starts = sorted(
            (timestamps.parse(period.start).start, period.start) for period in periods if period.start
        )
    last_end = next((period.end for period in reversed(periods) if period.end), None)

    for entry, period in zip(visited, periods, strict=True):
        start = period.start
        end = period.end
        if entry.status == "active":
            if not (start or end):
                start = last_end  # the patient came here from the last place that they left
            if not encounter_period.end:
                end = None  # they are still here, so any end is a plan
        elif start and not end:
            end = _next_start(timestamps, sorted_starts, start)
        if entry.status == "completed" and not (end or encounter_period.end):
            end = start or encounter_period.start  # the patient has left, at a time that is not given
        if entry.location:
            yield entry.location, Period(start or encounter_period.start, end or encounter_period.end)


def _next_start(timestamps: TimestampParser, sorted_starts: list[tuple[int, str]], after: str) -> str | None:
    """Return the text of the first start that is later than `after`, or None if there is none."""
    if not sorted_starts:
        return None
    index = bisect_right(sorted_starts, timestamps.parse(after).start, key=lambda start: start[0])
    if index == len(sorted_starts):
        return None
    _, text = sorted_starts[index]
    return text
