"""Takes out of each stay the time in the places that `episode.outside` names, and says where the patient went next.

A model for general wards follows the hospital stay, outside intensive care, the emergency department and theatre. Each
*part* of the stay that is left is an episode of its own. Its *exit* is the place that the patient went to from it, or
their death.

A *place* is a stay variable, and a *period* is one recorded (start, end) of it. A *trip* is a visit, as to a scanner,
that belongs to wherever the patient came from. *Markers* are the timed values that shape stays. Times are ms since the
epoch, and `NEVER` is plus infinity.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wardcast.features.departures.deaths import MAX_HANDOVER_TIME, find_death_in_stay
from wardcast.features.layout import Layout
from wardcast.features.stays import (
    LONGEST_TRIP,
    SHORTEST_ADMISSION,
    MarkerFacts,
    PatientStay,
    StayEnding,
    WatchedClock,
    find_end_of_trips,
    find_periods,
)
from wardcast.records.facts import DATED, trip_fact_name
from wardcast.records.times import DAY, NEVER

_EARLIER_VISIT_GAP = DAY
"""An open period that began this long before an admission is from an earlier one, and its end was never sent."""


class StayExit(NamedTuple):
    """How a patient left a part of a stay. The defaults describe one who is still there, or who went home."""

    variable: str | None = None  # the place that they went to, or their death, if its time is known
    censors: bool = False  # true if they went on to another place, or if nothing says whether they died


class _PlacePeriod(NamedTuple):
    start: int
    end: int
    place: str
    is_dated: bool  # false if the patient was only seen to be there already


def split_stays(
    layout: Layout, markers: MarkerFacts, stays: Sequence[PatientStay], clock: WatchedClock
) -> Iterator[tuple[PatientStay, StayExit]]:
    """Yield, in order, each part of the stays that lies in no outside place, with its exit."""
    outside = layout.spec.episode.outside
    periods = sorted(
        period for place in outside for period in _find_place_periods(layout, markers, place, stays, clock)
    )
    trips = sorted(trip for place in outside for trip in find_periods(layout, markers, trip_fact_name(place)))
    inside = [period for place in layout.spec.episode.inside for period in find_periods(layout, markers, place)]
    absences = [(period.start, _find_return_time(period.end, trips, clock)) for period in periods]

    for next_index, stay in enumerate(stays, start=1):
        next_start = stays[next_index].start if next_index < len(stays) else NEVER
        # A patient who is admitted straight to a scanner has not reached their bed either.
        first_start = _find_return_time(stay.start, trips, clock)
        for start, end in _subtract_absences(first_start, stay.end, absences):
            part = stay._replace(start=start, end=end, ending=stay.ending if end == stay.end else StayEnding.RECORDED)
            by_death = _find_exit_by_death(layout, markers, part, is_last_stay=next_start == NEVER)
            has_died = by_death.variable and end == stay.end
            arrival = None if has_died else _find_arrival(layout, periods, part, next_start)
            is_passing_through = end - start < SHORTEST_ADMISSION and (arrival or start > stay.start)
            if is_passing_through and not any(since < end and start < until for since, until in inside):
                continue
            if arrival:
                exit_place = arrival.place if arrival.is_dated else None
                yield part._replace(ending=StayEnding.RECORDED), StayExit(exit_place, censors=True)
            else:
                yield part, by_death


def _find_place_periods(
    layout: Layout, markers: MarkerFacts, place: str, stays: Sequence[PatientStay], clock: WatchedClock
) -> Iterator[_PlacePeriod]:
    """Yield the periods in one place. One whose end was never sent ends at its `longest`, or at a later admission."""
    dated_starts = {time for value, time in markers.get(layout.variable_numbers[place], ()) if value == DATED}
    longest = layout.spec.variables[place].longest
    for start, end in find_periods(layout, markers, place):
        if end == NEVER:
            end = next((stay.start for stay in stays if stay.start > start + _EARLIER_VISIT_GAP), NEVER)
            if longest and clock.has_reached(start + longest):
                end = min(end, start + longest)
        yield _PlacePeriod(start, end, place, start in dated_starts)


def _find_return_time(left_at: int, trips: list[tuple[int, int]], clock: WatchedClock) -> int:
    """Return when a patient who left a place came to the end of the trips that followed, or NEVER if not yet."""
    if left_at == NEVER:
        return NEVER
    returned_at = min(find_end_of_trips(left_at, trips), left_at + LONGEST_TRIP)
    return returned_at if clock.has_reached(returned_at) else NEVER


def _subtract_absences(start: int, end: int, absences: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield the stretches from `start` to `end` that lie in none of the absences, which are in order of their start."""
    for absent_from, absent_until in absences:
        if start < absent_from < end:
            yield start, absent_from
        if absent_from < end:
            start = max(start, absent_until)
    if start < end:
        yield start, end


def _find_arrival(
    layout: Layout, periods: list[_PlacePeriod], part: PatientStay, next_start: int
) -> _PlacePeriod | None:
    """Return the period in the place that a patient went to from a part of a stay, if they went to one.

    `next_start` is the start of their next stay. Of several periods that begin together, an outcome's is preferred.
    """
    if part.ending not in (StayEnding.RECORDED, StayEnding.READMITTED):
        return None
    latest = min(part.end + MAX_HANDOVER_TIME, next_start + SHORTEST_ADMISSION)
    outcome_places = {place for outcome in layout.spec.outcomes.values() for place in outcome.exits_to}
    return min(
        (period for period in periods if part.end <= period.start <= latest),
        key=lambda period: (period.start, period.place not in outcome_places),
        default=None,
    )


def _find_exit_by_death(layout: Layout, markers: MarkerFacts, part: PatientStay, *, is_last_stay: bool) -> StayExit:
    """Return the exit that the records of a death give to a part of a stay, if it is the last part."""
    name = layout.spec.episode.ends
    if not name or layout.variable_numbers[name] not in layout.death_variables:
        return StayExit()
    records = markers.get(layout.variable_numbers[name], ())
    death = find_death_in_stay(records, part.start, part.end, is_last_stay=is_last_stay)
    if death.time == NEVER:
        return StayExit(censors=not death.is_certain)
    return StayExit(name) if part.ending == StayEnding.RECORDED else StayExit(censors=True)
