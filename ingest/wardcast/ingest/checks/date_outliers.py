"""Events that are dated far ahead of the rest, as by a typing slip.

Wherever the events set the clock, one of these would move it: every open episode would fall silent, follow-up would
seem to run on, and the store could never be served. A long gap alone is no sign of a slip, since a de-identified data
set shifts each patient by years. So a gap is judged against the others in its history.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from wardcast.arrays import Ints
from wardcast.features.layout import Layout
from wardcast.ingest.items import CompositeItem, EventItem, refusal_of, resources_of
from wardcast.records.events import Refusal
from wardcast.records.resources import Resource
from wardcast.records.times import DAY, HOUR, MINUTE, NEVER, format_instant

MAX_OUTLIER_HOURS = 3
"""Events in more different hours than this, or than a hundredth of a history's, carry the history on."""
MIN_WARD_PATIENTS = 10
"""So many patients do not all go unheard of for weeks."""

_SHORTEST_GAP = 7 * DAY
_OUT_OF_RHYTHM = 10
"""How many times longer than any other a gap must be."""
_FEWEST_HOURS = 24
"""With events, for a history to have a rhythm."""
_MOST_IN_FUTURE = 0.05
"""Of a history's hours. With more, its dates have been shifted."""


class RecordedHistory(Protocol):
    """What is asked only about a suspect gap, since it may take long to find."""

    def patient_count(self) -> int: ...

    def resources_after(self, time: int) -> Sequence[Resource]: ...

    def in_care_at(self, time: int) -> set[str]: ...


def latest_plausible_time(layout: Layout, now: int) -> int:
    """Return the latest stamp that an event of today can bear. A bare date stands for noon, in any zone."""
    return now + (26 * HOUR if _is_long_term(layout) else 15 * MINUTE)


def max_future_leap(layout: Layout) -> int:
    """Return how far past the present a made-up follow-up may run in one step: not at all, in an acute model."""
    return 2 * layout.longest_horizon if _is_long_term(layout) else 0


def _is_long_term(layout: Layout) -> bool:
    return layout.time_resolution >= 7 * DAY


def find_outlier_cutoff(layout: Layout, hours: Collection[int], history: RecordedHistory, now: int) -> int:
    """Return the time after which a history's events are strays, or NEVER.

    `hours` are the numbers, since 1970, of the hours in which its events became known.
    """
    starts = np.sort(np.fromiter(hours, np.int64, len(hours))) * HOUR
    cutoff = find_future_cutoff(layout, hours, now)
    return min(cutoff, _trailing_cutoff(layout, starts[starts <= cutoff], history))


def find_future_cutoff(layout: Layout, hours: Collection[int], now: int) -> int:
    """Return about `now` for a history of real dates, which nothing can follow. For one of shifted dates, NEVER."""
    present = latest_plausible_time(layout, now)
    starts = np.sort(np.fromiter(hours, np.int64, len(hours))) * HOUR
    past, future = starts[starts <= present], starts[starts > present]
    if not len(past) or len(future) > max(len(past), MAX_OUTLIER_HOURS):
        return NEVER
    if not len(future):
        return present
    gap = int(future[0] - past[-1])
    if _is_long_term(layout):
        # A cohort with no dates of its own starts in 2000, and its longest follow-up may run past today.
        is_slip = gap > max_future_leap(layout) or (_has_rhythm(layout, past, gap) and _breaks_rhythm(past, gap))
    else:
        is_slip = len(future) <= max(MAX_OUTLIER_HOURS, _MOST_IN_FUTURE * len(starts)) or _breaks_rhythm(past, gap)
    return present if is_slip else NEVER


def _trailing_cutoff(layout: Layout, starts: Ints, history: RecordedHistory) -> int:
    """Return the end of the last hour before a few events that trail far behind a history, or NEVER."""
    first = max(1, len(starts) - max(MAX_OUTLIER_HOURS, len(starts) // 100))
    for place in (first + np.flatnonzero(np.diff(starts[first - 1 :]) > _SHORTEST_GAP)).tolist():
        before, gap = starts[:place], int(starts[place] - starts[place - 1])
        end = int(before[-1]) + HOUR - 1
        if _breaks_rhythm(before, gap) and _are_strays(layout, history, end, _has_rhythm(layout, before, gap)):
            return end
    return NEVER


def _breaks_rhythm(before: Ints, gap: int) -> bool:
    """Of a long history, only the later half sets the rhythm: it opens with old diagnoses and values, far apart."""
    longest = np.diff(before[len(before) // 2 :] if len(before) >= _FEWEST_HOURS else before).max(initial=0)
    return bool(gap > max(_SHORTEST_GAP, _OUT_OF_RHYTHM * longest))


def _has_rhythm(layout: Layout, before: Ints, gap: int) -> bool:
    """A cohort that was all enrolled in a week says nothing of when its outcomes should come."""
    return len(before) >= _FEWEST_HOURS and bool(gap > layout.longest_horizon or before[-1] - before[0] > gap)


def _are_strays(layout: Layout, history: RecordedHistory, end: int, has_rhythm: bool) -> bool:
    """Judge the events after a history's apparent `end`.

    A billing code or a death may well come weeks after all else. It is a stray only if it would carry on the stays of
    other patients, of whom nothing more is heard.
    """
    trailing = history.resources_after(end)
    named = {resource.patient for resource in trailing}
    is_ward = has_rhythm and history.patient_count() >= MIN_WARD_PATIENTS
    variables = [layout.variable_numbers[fact.variable] for resource in trailing for fact in resource.facts]
    if variables and layout.is_measurement[variables].all():
        return is_ward or bool(layout.spec.episode.silence and history.in_care_at(end) & named)
    return is_ward and bool(history.in_care_at(end) - named)


def refuse_after_cutoff(cutoff: int, item: EventItem, where: str, *, all_or_nothing: bool = False) -> EventItem:
    """Return an item with its resources from after `cutoff` refused. A table's row stands or falls as a `whole`."""
    resources = resources_of(item)
    strays = [resource for resource in resources if resource.latest_time() > cutoff]
    if not strays:
        return item
    subject = "This row" if all_or_nothing else strays[0].key
    if isinstance(item, CompositeItem) and item.segment_by_key:
        subject = f"{item.segment_by_key[strays[0].key]} in this HL7 v2 message"
    reason = (
        f"{subject} is dated {format_instant(strays[0].latest_time())}, far ahead of "
        f"the other events, and would move the clock there. Correct its date: none after {format_instant(cutoff)} "
        "is taken."
    )
    earlier = refusal_of(item)
    refusal = Refusal(earlier.where, f"{earlier.reason} {reason}") if earlier else Refusal(where, reason)
    kept = [] if all_or_nothing else [resource for resource in resources if resource.latest_time() <= cutoff]
    return CompositeItem(kept, refusal) if kept else refusal
