"""When a patient's stays begin and end, from their recorded periods and their signs of life."""

from collections import deque
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask, kernel
from wardcast.features.layout import Layout
from wardcast.records.facts import DATED, KNOWN, VARIABLE, end_fact_name, recovery_fact_name, trip_fact_name
from wardcast.records.times import ALWAYS, DAY, HOUR, NEVER

_FORGOTTEN_AFTER = 3 * DAY
"""Within this long of a stay's start, another start is taken for a second record of it, or for a move between beds."""
_TRANSIT = HOUR // 4
"""The time between two places that a feed may leave unaccounted for, on the way to or from a trip."""
_LONGEST_TRIP = DAY
"""A patient who is away for longer has left, and the move that says so was never sent."""
_SHORTEST_ADMISSION = HOUR
"""A period that is over sooner is a procedure within the stay, or a mistake."""
_BIRTH_REACH = 2 * DAY
"""A birth date has no time or zone, so a death on the day of birth can seem to come before it."""

MarkerFacts = dict[int, list[tuple[float, int]]]


class StayEnding(StrEnum):
    OPEN = "open"
    RECORDED = "recorded"
    SILENT = "silent"
    SILENT_THEN_RECORDED = "silent, then recorded"
    LONGEST = "longest"
    READMITTED = "readmitted"  # its own end was never sent


class PatientStay(NamedTuple):
    start: int
    end: int  # NEVER while open
    ending: StayEnding
    fully_observed: bool = True  # false if its data begins late, as in a bed occupied at go-live


def find_marker_facts(layout: Layout, facts: Floats, now: int) -> MarkerFacts:
    """Return the (value, effective time) of each mark known by `now`, by variable."""
    marks: MarkerFacts = {}
    is_mark = layout.is_marker.take(facts[:, VARIABLE].astype(np.intp))
    for variable, value, effective, known in facts.compress(is_mark, axis=0).tolist():
        if known <= now:
            marks.setdefault(int(variable), []).append((value, int(effective)))
    for death in marks.keys() & layout.death_variables:
        # A death before birth is a sender's placeholder. One with no date at all is effective ALWAYS.
        born = min(
            (value for birth in layout.birth_date_variables for value, _ in marks.get(birth, ())), default=ALWAYS
        )
        marks[death] = [(value, time) for value, time in marks[death] if not ALWAYS < time < born - _BIRTH_REACH]
    return marks


def find_periods(layout: Layout, marks: MarkerFacts, variable: str) -> list[tuple[int, int]]:
    """Return each start of a variable, in order, with its end; or NEVER, until all that start then have ended."""
    unended, ends = dict[int, int](), {}
    for _, start in marks.get(layout.variable_numbers[variable], ()):
        unended[start] = unended.get(start, 0) + 1
    for own, end in sorted(marks.get(layout.variable_numbers[end_fact_name(variable)], ())):
        if (start := int(own)) in unended:
            unended[start] -= 1
            ends[start] = end
    return [(start, NEVER if left > 0 else ends[start]) for start, left in sorted(unended.items())]


def find_stay_periods(layout: Layout, marks: MarkerFacts, stay: str, now: int) -> list[tuple[int, int]]:
    """Return the start and end of each period of a stay, lengthened by any trip that follows it."""
    periods = find_periods(layout, marks, stay)
    if layout.variable_numbers.get(trip_fact_name(stay)) not in marks:
        return periods
    trips = find_periods(layout, marks, trip_fact_name(stay))
    trips += [
        (start, end)
        for start, end in find_periods(layout, marks, recovery_fact_name(stay))
        if any(trip_start < start <= trip_end + _TRANSIT for trip_start, trip_end in trips)
    ]
    trips.sort()
    return [(start, _end_after_trips(end, periods, trips, now)) for start, end in periods]


def _end_after_trips(left: int, periods: list[tuple[int, int]], trips: list[tuple[int, int]], now: int) -> int:
    """Return when a patient who `left` the unit came back from a run of trips, or NEVER while they are on one.

    If they made no trip, or went on from it to anywhere else, the period ends when they left.
    """
    away_until = left
    for start, end in trips:
        if left - _TRANSIT <= start <= away_until + _TRANSIT:
            away_until = max(away_until, end)
    if away_until == left:
        return left
    latest_return = min(away_until + _TRANSIT, left + _LONGEST_TRIP)
    for start, end in periods:
        if end > left and start <= latest_return:
            return max(left, start)
    return NEVER if away_until == NEVER and now <= latest_return else left


def last_activity_time(layout: Layout, facts: Floats, until: int = NEVER) -> int:
    row = _latest(facts, layout.is_sign_of_life, ALWAYS, until)
    return ALWAYS if row < 0 else int(facts[row, KNOWN])


def find_early_measurement_row(layout: Layout, facts: Floats, start: int) -> int:
    """Return the row of a measurement that shows a stay to have been watched from its beginning, or -1."""
    return _latest(facts, layout.is_measurement, start, start + (layout.spec.episode.first_data or -1))


@kernel
def _latest(facts: Floats, wanted: Mask, since: int, until: int) -> int:
    """Return the row that became known last in [since, until], of those whose variable is `wanted`, or -1."""
    found, time = -1, float(since)
    for row in range(len(facts)):
        if time <= facts[row, KNOWN] <= until and wanted[int(facts[row, VARIABLE])]:
            found, time = row, facts[row, KNOWN]
    return found


def find_stays(layout: Layout, facts: Floats, marks: MarkerFacts, now: int) -> Iterator[PatientStay]:
    """Join periods that overlap or nearly touch, as in a bed move. End those that fall silent or run too long."""
    episode = layout.spec.episode
    stops = []
    if episode.ends:
        any_value = not layout.spec.variables[episode.ends].is_occurrence
        stops = [
            time for value, time in marks.get(layout.variable_numbers[episode.ends], ()) if any_value or value == DATED
        ]
    recorded = find_stay_periods(layout, marks, episode.starts, now)
    readmissions = _readmissions(layout, marks, recorded)
    periods = deque[tuple[int, int]]()
    for start, end in recorded:
        if end == NEVER:
            end = next((time for time in readmissions if time > start), NEVER)
        periods.append((start, min([end, *(stop for stop in stops if stop >= start)])))
    signs: Floats | None = None

    def heard() -> Floats:
        nonlocal signs
        if signs is None:
            signs = np.sort(facts[:, KNOWN].compress(layout.is_sign_of_life.take(facts[:, VARIABLE].astype(np.intp))))
        return signs

    while periods:
        start, end = periods.popleft()
        ends = [end]
        while periods:
            stay, following = _stay(layout, heard, start, end, by=periods[0][0] - 1), periods[0][0]
            running = stay.ending in (StayEnding.OPEN, StayEnding.RECORDED) and following <= stay.end + episode.rejoin
            # After a silence, a period that was closed late may hide a readmission. So only a bed move continues it,
            # or a second record of the same discharge.
            edges = [time for time in periods[0] if time != NEVER]
            touches = any(abs(edge - one) <= episode.rejoin for one in ends for edge in edges)
            if end in readmissions or not (running or touches):
                break
            ends = [*(one for one in ends if one >= following - episode.rejoin), periods.popleft()[1]]
            end = max(end, ends[-1])
        else:
            stay = _stay(layout, heard, start, end, by=now)
        if stay.ending == StayEnding.RECORDED and stay.end in readmissions:
            stay = stay._replace(ending=StayEnding.READMITTED)
        if episode.first_data and min(stay.end, now) > start + episode.first_data:
            stay = (
                stay if find_early_measurement_row(layout, facts, start) >= 0 else stay._replace(fully_observed=False)
            )
        yield stay


def _readmissions(layout: Layout, marks: MarkerFacts, periods: list[tuple[int, int]]) -> list[int]:
    """Return, in order, the admissions that show the end of an earlier stay to have been forgotten.

    Such an admission begins days after the stay's last start, when only periods with no end still place the patient
    there. Another kind of visit is none: surgery, dialysis and a change of account all come while the stay goes on.
    """
    starts = layout.spec.episode.starts
    if len(periods) < 2 or not layout.spec.variables[starts].is_stay:
        return []
    dated = {time for value, time in marks[layout.variable_numbers[starts]] if value == DATED}
    times = [start for start, end in periods if start in dated and end - start >= _SHORTEST_ADMISSION]
    closed = marks.get(layout.variable_numbers[end_fact_name(starts)], [])
    waiting = deque(sorted([*periods, *((int(start), end) for start, end in closed)]))
    readmissions = []
    last_start, last_end, is_unclosed = ALWAYS, ALWAYS, False
    for time in times:
        while waiting and waiting[0][0] < time:
            last_start, end = waiting.popleft()
            is_unclosed = is_unclosed or end == NEVER
            last_end = last_end if end == NEVER else max(last_end, end)
        if is_unclosed and time > max(last_start + _FORGOTTEN_AFTER, last_end + layout.spec.episode.rejoin):
            readmissions.append(time)
            is_unclosed = False
    return readmissions


def _stay(layout: Layout, heard: Callable[[], Floats], start: int, end: int, by: int) -> PatientStay:
    """`heard` gives the times of the signs of life, in order. Few stays are long enough to need them."""
    longest, whole = start + layout.longest_episode, True
    if (silence := layout.spec.episode.silence) and (limit := min(end, by, longest)) - start > silence:
        low, high = heard().searchsorted((start, limit), "right")
        times = np.concatenate(((start,), heard()[low:high], (limit,)))
        gaps = np.flatnonzero(times[1:] - times[:-1] > silence).tolist()
        if gaps[:1] == [0] and high > low:
            gaps, whole = gaps[1:], False
        # The first silence is final. Later facts may well come from a ward, after a discharge that was never sent.
        if gaps:
            ending = StayEnding.SILENT if end == NEVER else StayEnding.SILENT_THEN_RECORDED
            return PatientStay(start, int(times[gaps[0]]), ending, whole)
    if end <= longest:
        return PatientStay(start, end, StayEnding.RECORDED, whole)
    return (
        PatientStay(start, longest, StayEnding.LONGEST, whole)
        if longest <= by
        else PatientStay(start, NEVER, StayEnding.OPEN, whole)
    )
