"""Facts to episodes: when a patient is at risk, and what became of them."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from wardcast.arrays import Floats, compiled
from wardcast.model.facts import UNDATED, end_of
from wardcast.model.layout import Layout
from wardcast.model.spec import Outcome
from wardcast.model.times import ALWAYS, NEVER

VARIABLE, VALUE, EFFECTIVE, KNOWN = range(4)
"""The columns of a patient's facts as an array."""

Marks = dict[int, list[tuple[float, int]]]


class Ending(StrEnum):
    OPEN = "open"
    RECORDED = "recorded"
    SILENT = "silent"
    LONGEST = "longest"


class Episode(NamedTuple):
    start: int
    end: int  # NEVER while open
    ending: Ending
    censored: bool
    onsets: tuple[int, ...]  # for each outcome; NEVER if none, and not after `start` if it came before
    labelled: tuple[bool, ...]  # false where the outcome was recorded without its time

    @property
    def at_risk_until(self) -> int:
        return min(self.end, max(self.onsets))

    def label(self, outcome: int, after: int, until: int) -> tuple[int, float] | None:
        """Return the label and weight of the interval (after, until], or None if it teaches nothing."""
        onset = self.onsets[outcome]
        if onset <= after or not self.labelled[outcome]:
            return None
        if onset <= until:
            return 1, 1.0
        if not self.censored or self.end >= until:
            return 0, 1.0
        # A multiple of 2^-20 adds and subtracts exactly, so taking a lesson back leaves no trace.
        share = round((self.end - after) / (until - after) * 2**20) / 2**20
        return (0, share) if share > 0 else None


def find_marks(layout: Layout, facts: Floats, now: int) -> Marks:
    """Return the (value, effective time) of each mark known by `now`, by variable."""
    marks: Marks = {}
    for variable, value, effective, known in facts[layout.is_mark[facts[:, VARIABLE].astype(int)]].tolist():
        if known <= now:
            marks.setdefault(int(variable), []).append((value, int(effective)))
    return marks


def spans(layout: Layout, marks: Marks, variable: str) -> list[tuple[int, int]]:
    """Return each start of a variable, in order, with its end or NEVER."""
    ends = {int(start): end for start, end in sorted(marks.get(layout.numbers[end_of(variable)], ()))}
    starts = {start for _, start in marks.get(layout.numbers[variable], ())}
    return [(start, ends.get(start, NEVER)) for start in sorted(starts)]


def last_heard(layout: Layout, facts: Floats, until: int = NEVER) -> int:
    """Return when the latest fact up to `until` became known. The end of a stay is no sign of life."""
    return int(_last_known(facts, len(layout.spec.variables), until))


@compiled
def _last_known(facts: Floats, variables: int, until: int) -> float:
    last = float(ALWAYS)
    for i in range(len(facts)):
        if last < facts[i, KNOWN] <= until and facts[i, VARIABLE] < variables:
            last = facts[i, KNOWN]
    return last


def find_episodes(layout: Layout, facts: Floats, now: int) -> tuple[Episode, ...]:
    """Return a patient's episodes as they stand at `now`. They never overlap."""
    spec = layout.spec
    marks = find_marks(layout, facts, now)
    stays = list(_stays(layout, facts, marks, now))
    episodes = []
    for i, (start, end, ending) in enumerate(stays):
        following = stays[i + 1][0] if i + 1 < len(stays) else NEVER
        onsets, labelled = zip(
            *(_onset(layout, marks, outcome, start, end, following) for outcome in spec.outcomes.values()),
            strict=True,
        )
        censored = ending != Ending.RECORDED or spec.episode.end == "censors"
        episodes.append(Episode(start, end, ending, censored, onsets, labelled))
    return tuple(episodes)


def first_difference(old: Sequence[Episode], new: Sequence[Episode]) -> int:
    """Return the earliest time from which slices or labels can differ between two readings."""
    if [(e.start, e.labelled) for e in old] != [(e.start, e.labelled) for e in new]:
        return ALWAYS
    since = NEVER
    for was, now in zip(old, new, strict=True):
        if (was.end, was.censored) != (now.end, now.censored):
            since = min(since, was.end, now.end)
        since = min([since, *(min(pair) for pair in zip(was.onsets, now.onsets, strict=True) if pair[0] != pair[1])])
    return since


def _stays(layout: Layout, facts: Floats, marks: Marks, now: int) -> Iterator[tuple[int, int, Ending]]:
    """Join stays that overlap or touch, as after a bed move, and end those that fall silent or run too long."""
    episode = layout.spec.episode
    stops = [time for time, _ in spans(layout, marks, episode.ends)] if episode.ends else []
    recorded = [
        (start, min([end, *(stop for stop in stops if stop >= start)]))
        for start, end in spans(layout, marks, episode.starts)
    ]

    def ending(start: int, end: int, by: int) -> tuple[int, Ending]:
        limit = min(end, by, start + layout.longest)
        if episode.silence:
            heard = max(start, last_heard(layout, facts, limit if limit < now else NEVER))
            if limit - heard > episode.silence:
                return heard, Ending.SILENT
        if end <= start + layout.longest:
            return end, Ending.RECORDED
        return (start + layout.longest, Ending.LONGEST) if start + layout.longest <= by else (NEVER, Ending.OPEN)

    i = 0
    while i < len(recorded):
        start, end = recorded[i]
        by = now
        for later_start, later_end in recorded[i + 1 :]:
            stop, how = ending(start, end, later_start - 1)
            if how in (Ending.SILENT, Ending.LONGEST) or stop < later_start:
                by = later_start - 1
                break
            end, i = later_end if end == NEVER else max(end, later_end), i + 1
        yield start, *ending(start, end, by)
        i += 1


def _onset(layout: Layout, marks: Marks, outcome: Outcome, start: int, end: int, following: int) -> tuple[int, bool]:
    """Return an outcome's first onset that bears on a stay, and whether the stay's labels can be known."""
    found = marks.get(layout.numbers[outcome.variable], [])
    if not found:
        return NEVER, True
    undated = []
    if outcome.state is not None:
        state = list(layout.spec.variables[outcome.variable].categories).index(outcome.state)
        times = [time for value, time in found if value == state]
    else:
        times = [time for time, abated in spans(layout, marks, outcome.variable) if abated > start]
        undated = [time for value, time in found if value == UNDATED]
    reach = outcome.recurs_after or NEVER
    onset = min((time for time in times if start - reach < time <= end), default=NEVER)
    # A diagnosis with no time of onset, even one coded after discharge, may belong anywhere in the stay.
    dated = onset != NEVER and onset not in undated
    return onset, dated or not any(start - reach < time < min(following, end + reach) for time in undated)
