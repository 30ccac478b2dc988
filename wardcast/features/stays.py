"""Works out when each of a patient's stays began and ended. `episodes.py` then makes each a period at risk.

Feeds are untidy: a bed move splits a stay in two, a scan takes the patient off the unit, and a discharge may never be
sent. The words used here:

- A *fact* is one timed value of a variable. *Markers* are the few that shape stays, such as admissions and deaths.
  A marker's value is `DATED` if its time is the true one, and `UNDATED` if that is only an estimate.
- A *period* is one recorded (start, end) of a variable, such as one Encounter. An open one has the end NEVER.
- A *trip* is a visit to a place, such as theatre, that does not end the stay.
- A *stay* is one or more periods, joined.
- A *sign of life* is a fact that shows data about the patient still to be flowing. A *silence* is a gap between those
  that is longer than the model file's `episode.silence`.

Times are ms since the epoch, and `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections import deque
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Mask, kernel
from wardcast.features.layout import Layout
from wardcast.records.facts import DATED, KNOWN, VARIABLE, end_fact_name, recovery_fact_name, trip_fact_name
from wardcast.records.times import ALWAYS, DAY, HOUR, NEVER

_MIN_READMISSION_GAP = 3 * DAY
"""Within this long of a stay's start, another start is taken for a second record of it, or for a move between beds."""
_TRANSIT_TIME = HOUR // 4
"""The time between two places that a feed may leave unaccounted for, on the way to or from a trip."""
LONGEST_TRIP = DAY
"""A patient who is away for longer has left, and the move that says so was never sent."""
SHORTEST_ADMISSION = HOUR
"""A period that is over sooner is a procedure within the stay, or a mistake."""
_BIRTH_DATE_TOLERANCE = 2 * DAY
"""A birth date has no time or zone, so a death on the day of birth can seem to come before it."""

MarkerFacts = dict[int, list[tuple[float, int]]]
"""The (value, effective time) of each fact that shapes episodes, such as an admission, by its variable's number."""
_Period = tuple[int, int]


class StayEnding(StrEnum):
    """Why a stay ended when it did."""

    OPEN = "open"  # it has not ended
    RECORDED = "recorded"  # a discharge, or another fact, says so
    SILENT = "silent"  # its data stopped, and no end was sent
    SILENT_THEN_RECORDED = "silent, then recorded"  # its data stopped long before the end that was sent
    LONGEST = "longest"  # it reached the longest that the model follows a patient
    READMITTED = "readmitted"  # the patient was admitted again, and its own end was never sent


class PatientStay(NamedTuple):
    """One unbroken stay, after bed moves and trips have been joined to it."""

    start: int
    end: int  # NEVER while open
    ending: StayEnding
    fully_observed: bool = True  # false if its data begins late, as in a bed occupied at go-live


class WatchedClock:
    """The present time, which notes the earliest later time that it has been compared with.

    Until that `next_deadline`, every comparison would come out the same, and so would whatever was decided by them.
    """

    __slots__ = ("next_deadline", "now")

    def __init__(self, now: int) -> None:
        self.now = now
        self.next_deadline = NEVER

    def has_reached(self, time: int) -> bool:
        """Return whether a time has come."""
        self.watch_for(time)
        return time <= self.now

    def watch_for(self, time: int) -> None:
        """Note a time at which something may have to be decided differently, unless it has come."""
        if self.now < time < self.next_deadline:
            self.next_deadline = time


def find_marker_facts(layout: Layout, facts: Floats, now: int) -> MarkerFacts:
    """Return the facts that shape episodes and were known by `now`, grouped by variable."""
    markers: MarkerFacts = {}
    is_marker = layout.is_marker.take(facts[:, VARIABLE].astype(np.intp))
    for variable, value, effective, known in facts.compress(is_marker, axis=0).tolist():
        if known <= now:
            markers.setdefault(int(variable), []).append((value, int(effective)))
    for death in markers.keys() & layout.death_variables:
        # A death before birth is a sender's placeholder, and is dropped. One with no date at all is effective ALWAYS.
        birth_dates = [value for variable in layout.birth_date_variables for value, _ in markers.get(variable, ())]
        earliest_possible = min(birth_dates, default=ALWAYS) - _BIRTH_DATE_TOLERANCE
        markers[death] = [(value, time) for value, time in markers[death] if not ALWAYS < time < earliest_possible]
    return markers


def find_periods(layout: Layout, markers: MarkerFacts, variable: str) -> list[_Period]:
    """Return the (start, end) of each period of a variable, in order.

    Records with the same start are one period. It has the latest of their ends, or NEVER while any of them is open.
    """
    open_counts: dict[int, int] = {}
    for _, start in markers.get(layout.variable_numbers[variable], ()):
        open_counts[start] = open_counts.get(start, 0) + 1
    ends = {}
    for value, end in sorted(markers.get(layout.variable_numbers[end_fact_name(variable)], ())):
        start = int(value)  # an end fact's value is the start that it ends
        if start in open_counts:
            open_counts[start] -= 1
            ends[start] = end
    return [(start, NEVER if open_count > 0 else ends[start]) for start, open_count in sorted(open_counts.items())]


def find_stay_periods(layout: Layout, markers: MarkerFacts, stay: str, clock: WatchedClock) -> list[_Period]:
    """Return the (start, end) of each period of the variable `stay`, lengthened by any trips that follow it."""
    periods = find_periods(layout, markers, stay)
    if layout.variable_numbers.get(trip_fact_name(stay)) not in markers:
        return periods
    trips = find_periods(layout, markers, trip_fact_name(stay))
    # A recovery room counts as a trip only straight after another.
    recoveries = [
        (start, end)
        for start, end in find_periods(layout, markers, recovery_fact_name(stay))
        if any(trip_start < start <= trip_end + _TRANSIT_TIME for trip_start, trip_end in trips)
    ]
    trips = sorted(trips + recoveries)
    return [(start, _extend_over_trips(end, periods, trips, clock)) for start, end in periods]


def _extend_over_trips(left_at: int, periods: list[_Period], trips: list[_Period], clock: WatchedClock) -> int:
    """Return when a patient who left the unit came back from a run of trips, or NEVER while they are on one.

    If they made no trip, or went on from it to anywhere else, return `left_at`.
    """
    away_until = find_end_of_trips(left_at, trips)
    if away_until == left_at:
        return left_at
    latest_return = min(away_until + _TRANSIT_TIME, left_at + LONGEST_TRIP)
    for start, end in periods:
        if end > left_at and start <= latest_return:
            return max(left_at, start)
    is_still_away = away_until == NEVER and not clock.has_reached(latest_return + 1)
    return NEVER if is_still_away else left_at


def find_end_of_trips(left_at: int, trips: list[_Period]) -> int:
    """Return the end of the run of `trips`, which are in order, that began when a patient left; or else `left_at`."""
    away_until = left_at
    for start, end in trips:
        if left_at - _TRANSIT_TIME <= start <= away_until + _TRANSIT_TIME:
            away_until = max(away_until, end)
    return away_until


def last_activity_time(layout: Layout, facts: Floats, until: int = NEVER) -> int:
    """Return when the patient's latest sign of life up to `until` became known, or ALWAYS if there is none."""
    row = _find_latest_row(facts, layout.is_sign_of_life, ALWAYS, until)
    return ALWAYS if row < 0 else int(facts.item(row, KNOWN))


def find_early_measurement_row(layout: Layout, facts: Floats, start: int) -> int:
    """Return the row of a measurement known within `episode.first_data` of a stay's start, or -1 if there is none.

    Such a measurement shows that the stay was observed from its beginning. It is always -1 without that setting.
    """
    return _find_latest_row(facts, layout.is_measurement, start, start + (layout.spec.episode.first_data or -1))


@kernel
def _find_latest_row(facts: Floats, is_wanted: Mask, since: int, until: int) -> int:
    """Return the row that became known last in [since, until], of those whose variable `is_wanted`, or -1."""
    latest_row = -1
    latest_time = float(since)
    for row in range(len(facts)):
        if latest_time <= facts[row, KNOWN] <= until and is_wanted[int(facts[row, VARIABLE])]:
            latest_row = row
            latest_time = facts[row, KNOWN]
    return latest_row


def find_stays(layout: Layout, facts: Floats, markers: MarkerFacts, clock: WatchedClock) -> Iterator[PatientStay]:
    """Yield a patient's stays in order, as they are known at present.

    Periods that overlap or nearly touch, as in a bed move, are joined. A stay that falls silent or runs too long is
    ended there, whatever its records say.
    """
    recorded = find_stay_periods(layout, markers, layout.spec.episode.starts, clock)
    readmissions = _find_readmissions(layout, markers, recorded)
    periods = _cut_periods_short(layout, markers, recorded, readmissions)
    activity_times: Floats | None = None

    def get_activity_times() -> Floats:
        nonlocal activity_times
        if activity_times is None:
            is_sign_of_life = layout.is_sign_of_life.take(facts[:, VARIABLE].astype(np.intp))
            activity_times = np.sort(facts[:, KNOWN].compress(is_sign_of_life))
        return activity_times

    first_data = layout.spec.episode.first_data
    silence_limit = layout.spec.episode.silence
    last_activity = last_activity_time(layout, facts, clock.now)
    while periods:
        stay = _take_next_stay(layout, periods, readmissions, get_activity_times, clock.now)
        clock.watch_for(stay.start + layout.longest_episode)
        if silence_limit:
            clock.watch_for(max(stay.start, last_activity) + silence_limit + 1)
        if stay.ending == StayEnding.RECORDED and stay.end in readmissions:
            stay = stay._replace(ending=StayEnding.READMITTED)
        data_due = stay.start + first_data if first_data else NEVER
        is_data_due = stay.end > data_due and clock.has_reached(data_due + 1)
        if is_data_due and find_early_measurement_row(layout, facts, stay.start) < 0:
            stay = stay._replace(fully_observed=False)
        yield stay


def _cut_periods_short(
    layout: Layout, markers: MarkerFacts, periods: list[_Period], readmissions: list[int]
) -> deque[_Period]:
    """Return the periods, each ended by any fact of `episode.ends`, such as a death, or if open by a readmission."""
    stop_times = []
    if ending_variable := layout.spec.episode.ends:
        needs_date = layout.spec.variables[ending_variable].is_occurrence
        ending_facts = markers.get(layout.variable_numbers[ending_variable], ())
        stop_times = [time for value, time in ending_facts if value == DATED or not needs_date]
    shortened = deque[_Period]()
    for start, end in periods:
        if end == NEVER:
            end = next((time for time in readmissions if time > start), NEVER)
        shortened.append((start, min([end, *(time for time in stop_times if time >= start)])))
    return shortened


def _take_next_stay(
    layout: Layout, periods: deque[_Period], readmissions: list[int], get_activity_times: Callable[[], Floats], now: int
) -> PatientStay:
    """Remove the first of the `periods`, and all that continue it, and return the stay that they make."""
    rejoin = layout.spec.episode.rejoin
    start, end = periods.popleft()
    recent_ends = [end]  # those of the joined periods that a later one could still touch
    while periods:
        next_start, next_end = periods[0]
        stay = _decide_ending(layout, get_activity_times, start, end, as_of=next_start - 1)
        is_running = stay.ending in (StayEnding.OPEN, StayEnding.RECORDED) and next_start <= stay.end + rejoin
        # After a silence, a period that was closed late may hide a readmission. So only a bed move continues it,
        # or a second record of the same discharge.
        next_edges = [time for time in (next_start, next_end) if time != NEVER]
        touches = any(abs(edge - recent_end) <= rejoin for recent_end in recent_ends for edge in next_edges)
        if end in readmissions or not (is_running or touches):
            return stay
        periods.popleft()
        recent_ends = [recent_end for recent_end in recent_ends if recent_end >= next_start - rejoin]
        recent_ends.append(next_end)
        end = max(end, next_end)
    return _decide_ending(layout, get_activity_times, start, end, as_of=now)


def _find_readmissions(layout: Layout, markers: MarkerFacts, periods: list[_Period]) -> list[int]:
    """Return, in order, the times of the admissions that show the end of an earlier stay never to have been sent.

    Such an admission begins days after the stay's last start, when only periods with no end still place the patient
    there. Other kinds of visit do not count: surgery, dialysis and a change of account all come during a stay.
    """
    variable = layout.spec.episode.starts
    if len(periods) < 2 or not layout.spec.variables[variable].is_stay:
        return []
    dated_starts = {time for value, time in markers[layout.variable_numbers[variable]] if value == DATED}
    admissions = [start for start, end in periods if start in dated_starts and end - start >= SHORTEST_ADMISSION]
    # A record that has ended counts even where an open one with the same start keeps their period open.
    end_facts = markers.get(layout.variable_numbers[end_fact_name(variable)], [])
    unvisited = deque(sorted([*periods, *((int(start), end) for start, end in end_facts)]))

    readmissions = []
    last_start = last_end = ALWAYS
    has_open_period = False
    for admission in admissions:
        while unvisited and unvisited[0][0] < admission:
            last_start, end = unvisited.popleft()
            if end == NEVER:
                has_open_period = True
            else:
                last_end = max(last_end, end)
        if has_open_period and admission > max(
            last_start + _MIN_READMISSION_GAP, last_end + layout.spec.episode.rejoin
        ):
            readmissions.append(admission)
            has_open_period = False
    return readmissions


def _decide_ending(
    layout: Layout, get_activity_times: Callable[[], Floats], start: int, recorded_end: int, as_of: int
) -> PatientStay:
    """Return a stay that ends at its first silence, its recorded end or its longest, whichever comes first.

    `get_activity_times` gives the times of the signs of life, in order. It is a function because few stays are long
    enough to need them.
    """
    latest_end = start + layout.longest_episode
    checked_until = min(recorded_end, as_of, latest_end)
    silence_limit = layout.spec.episode.silence
    fully_observed = True
    if silence_limit and checked_until - start > silence_limit:
        activity_times = get_activity_times()
        first, stop = activity_times.searchsorted((start, checked_until), "right")
        times = np.concatenate(((start,), activity_times[first:stop], (checked_until,)))
        silences = np.flatnonzero(times[1:] - times[:-1] > silence_limit).tolist()  # each starts at `times[i]`
        if silences and silences[0] == 0 and stop > first:
            # The data began late, as in a bed that was occupied at go-live. That does not end the stay.
            del silences[0]
            fully_observed = False
        # The first silence is final. Later facts may well come from a ward, after a discharge that was never sent.
        if silences:
            ending = StayEnding.SILENT if recorded_end == NEVER else StayEnding.SILENT_THEN_RECORDED
            return PatientStay(start, int(times[silences[0]]), ending, fully_observed)
    if recorded_end <= latest_end:
        return PatientStay(start, recorded_end, StayEnding.RECORDED, fully_observed)
    if latest_end <= as_of:
        return PatientStay(start, latest_end, StayEnding.LONGEST, fully_observed)
    return PatientStay(start, NEVER, StayEnding.OPEN, fully_observed)
