"""Finds and refuses the events in a history of files that are dated far ahead of the rest, as by a typing slip.

In a replay the events set the clock, so one such outlier would move it: every open episode (a patient's period at risk)
would look abandoned, follow-up would seem to run on, and the store could never go on to take live events. A long gap
alone is no sign of a slip, since a de-identified data set shifts each patient by years. So a gap is judged against the
others in its history.

`files.history` calls `find_outlier_cutoff` once all files have been read. `clock_guard` does the same job for a live
feed, and docs/operating/recovery.md#wrongly-dated-events lists the rules. Times are in ms since the epoch, and `NEVER`
is plus infinity. An *active hour* is one in which some event became known.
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
"""Events after a gap are real if they fill more active hours than this, and than a hundredth of their history's."""
MIN_WARD_PATIENTS = 10
"""This many patients make a ward. They do not all go for weeks without an event."""

_MIN_SUSPECT_GAP = 7 * DAY
_SUSPECT_GAP_RATIO = 10
"""A gap is suspect only if it is over this many times longer than any before it."""
_MIN_HOURS_TO_JUDGE = 24
"""The active hours that a history needs, to show how long its gaps usually are."""
_MAX_FUTURE_FRACTION = 0.05
"""If more of a history's active hours than this lie in the future, its dates have been shifted on purpose."""


class RecordedHistory(Protocol):
    """Questions about a history that may be slow to answer, and so are asked only once a gap is suspect."""

    def patient_count(self) -> int:
        """Return how many patients the history names."""

    def resources_after(self, time: int) -> Sequence[Resource]:
        """Return the resources that became known after `time`."""

    def in_care_at(self, time: int) -> set[str]:
        """Return the patients whose episode was open at `time`, by what was known then."""


def latest_plausible_time(layout: Layout, now: int) -> int:
    """Return the latest time that an event which is sent at `now` can bear.

    That allows for a sender's fast clock. A long-term model also takes bare dates, which are read as noon UTC. From
    the start of a day in the most easterly time zone, that is 26 hours away.
    """
    return now + (26 * HOUR if _is_long_term(layout) else 15 * MINUTE)


def max_future_leap(layout: Layout) -> int:
    """Return how far, in ms, an event in the future may be ahead of the one before it.

    For an acute model that is 0. A long-term model may be given made-up dates, whose follow-up runs past today.
    """
    return 2 * layout.longest_horizon if _is_long_term(layout) else 0


def _is_long_term(layout: Layout) -> bool:
    """Return whether the model's step (with none, its shortest horizon) is a week or more. Any other is *acute*."""
    return layout.time_resolution >= 7 * DAY


def find_outlier_cutoff(layout: Layout, hours: Collection[int], history: RecordedHistory, now: int) -> int:
    """Return the time after which a history's events are outliers, or NEVER if no time is too late.

    `hours` are its active hours, numbered from 1970. Outliers either lie in the future, or come long after the rest.
    """
    hour_starts = np.sort(np.fromiter(hours, np.int64, len(hours))) * HOUR
    future_cutoff = _find_future_cutoff(layout, hour_starts, now)
    trailing_cutoff = _find_trailing_cutoff(layout, hour_starts[hour_starts <= future_cutoff], history)
    return min(future_cutoff, trailing_cutoff)


def _find_future_cutoff(layout: Layout, hour_starts: Ints, now: int) -> int:
    """Return about `now` for a history of real dates, or NEVER for one whose dates are shifted into the future."""
    present = latest_plausible_time(layout, now)
    past = hour_starts[hour_starts <= present]
    future = hour_starts[hour_starts > present]
    if not len(past) or len(future) > max(len(past), MAX_OUTLIER_HOURS):
        return NEVER
    if not len(future):
        return present
    gap = int(future[0] - past[-1])
    if _is_long_term(layout):
        # A cohort with no dates of its own starts in 2000, and its longest follow-up may run past today.
        is_slip = gap > max_future_leap(layout) or (_can_judge_gap(layout, past, gap) and _is_unusual_gap(past, gap))
    else:
        are_few = len(future) <= max(MAX_OUTLIER_HOURS, _MAX_FUTURE_FRACTION * len(hour_starts))
        is_slip = are_few or _is_unusual_gap(past, gap)
    return present if is_slip else NEVER


def _find_trailing_cutoff(layout: Layout, hour_starts: Ints, history: RecordedHistory) -> int:
    """Return the end of the last active hour before a few outliers that come long after the rest, or NEVER."""
    max_trailing_hours = max(MAX_OUTLIER_HOURS, len(hour_starts) // 100)
    for index in range(max(1, len(hour_starts) - max_trailing_hours), len(hour_starts)):
        gap = int(hour_starts[index] - hour_starts[index - 1])
        if gap <= _MIN_SUSPECT_GAP:
            continue
        earlier = hour_starts[:index]
        apparent_end = int(earlier[-1]) + HOUR - 1
        can_judge_gap = _can_judge_gap(layout, earlier, gap)
        if _is_unusual_gap(earlier, gap) and _are_outliers(layout, history, apparent_end, can_judge_gap):
            return apparent_end
    return NEVER


def _is_unusual_gap(earlier_hours: Ints, gap: int) -> bool:
    """Return whether a gap is over a week, and far longer than any between the active hours before it.

    Of a long history only the later half is compared, since it opens with old diagnoses and values that lie far apart.
    """
    if len(earlier_hours) >= _MIN_HOURS_TO_JUDGE:
        earlier_hours = earlier_hours[len(earlier_hours) // 2 :]
    longest_earlier_gap = np.diff(earlier_hours).max(initial=0)
    return bool(gap > max(_MIN_SUSPECT_GAP, _SUSPECT_GAP_RATIO * longest_earlier_gap))


def _can_judge_gap(layout: Layout, earlier_hours: Ints, gap: int) -> bool:
    """Return whether there is enough history before a gap to say that the gap is out of place.

    A cohort that was all enrolled in one week says nothing of when its outcomes should come. So the history must be
    longer than the gap, or the gap longer than the model's longest horizon.
    """
    if len(earlier_hours) < _MIN_HOURS_TO_JUDGE:
        return False
    return bool(gap > layout.longest_horizon or earlier_hours[-1] - earlier_hours[0] > gap)


def _are_outliers(layout: Layout, history: RecordedHistory, apparent_end: int, can_judge_gap: bool) -> bool:
    """Return whether the events after an unusual gap are outliers, by what they say and who was still in care.

    Measurements are outliers in a ward's history, or if their own patient was left in care under a model that has a
    `silence` limit (it ends an episode that has gone that long without data). But a billing code or a death may well
    come weeks after all else. It is an outlier only if it would prolong the stays of other patients, of whom nothing
    more is heard.
    """
    trailing = history.resources_after(apparent_end)
    trailing_patients = {resource.patient for resource in trailing}
    is_ward = can_judge_gap and history.patient_count() >= MIN_WARD_PATIENTS
    variable_numbers = [layout.variable_numbers[fact.variable] for resource in trailing for fact in resource.facts]
    if variable_numbers and layout.is_measurement[variable_numbers].all():
        return is_ward or bool(layout.spec.episode.silence and history.in_care_at(apparent_end) & trailing_patients)
    return is_ward and bool(history.in_care_at(apparent_end) - trailing_patients)


def refuse_after_cutoff(cutoff: int, item: EventItem, where: str, *, all_or_nothing: bool = False) -> EventItem:
    """Return `item` with its resources from after `cutoff` removed, and a refusal that names the first of them.

    With `all_or_nothing`, which is for a table's row, one outlier refuses the item's other resources too.
    """
    resources = resources_of(item)
    outliers = [resource for resource in resources if resource.latest_time() > cutoff]
    if not outliers:
        return item
    outlier = outliers[0]
    if isinstance(item, CompositeItem) and item.segment_by_key:
        subject = f"{item.segment_by_key[outlier.key]} in this HL7 v2 message"
    else:
        subject = "This row" if all_or_nothing else outlier.key
    reason = (
        f"{subject} is dated {format_instant(outlier.latest_time())}, far ahead of "
        f"the other events, and would move the clock there. Correct its date: none after {format_instant(cutoff)} "
        "is taken."
    )
    if earlier_refusal := refusal_of(item):
        refusal = Refusal(earlier_refusal.where, f"{earlier_refusal.reason} {reason}")
    else:
        refusal = Refusal(where, reason)
    kept = [] if all_or_nothing else [resource for resource in resources if resource.latest_time() <= cutoff]
    return CompositeItem(kept, refusal) if kept else refusal
