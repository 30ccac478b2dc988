"""Facts to episodes: when a patient is at risk, and what became of them."""

from collections.abc import Sequence
from typing import NamedTuple

from wardcast.arrays import Floats
from wardcast.features.layout import Layout
from wardcast.features.outcome_rules import find_times_rule_met
from wardcast.features.stays import MarkerFacts, StayEnding, find_marker_facts, find_periods, find_stays
from wardcast.records.facts import DATED, UNDATED
from wardcast.records.times import ALWAYS, NEVER
from wardcast.spec.schema import OutcomeSpec


class Episode(NamedTuple):
    start: int
    end: int  # NEVER while open
    ending: StayEnding
    censored: bool
    onsets: tuple[int, ...]  # for each outcome; NEVER if none, and not after `start` if it came before
    labelled: tuple[bool, ...]  # false where the outcome was recorded without its time
    fully_observed: bool
    start_known: bool  # false if the patient was only ever seen to be there already
    ended_undated: bool  # what ends it is recorded, with no exact time
    treatment_times: tuple[
        int, ...
    ]  # for each outcome, when the treatment that censors it was first given; NEVER if not

    @property
    def at_risk_until(self) -> int:
        return min(self.end, max(self.onsets))

    def has_outcome(self, outcome: int) -> bool:
        """Whether an outcome is recorded for the episode, with its time or without."""
        return self.onsets[outcome] != NEVER or not self.labelled[outcome]

    def may_precede_onset(self, outcome: int, time: int) -> bool:
        """Whether a time may lie before an outcome's onset, as any does if the onset is undated."""
        return time < self.onsets[outcome] or not self.labelled[outcome]

    def label(self, outcome: int, after: int, until: int) -> tuple[int, float] | None:
        """Return the label and weight of the interval (after, until], or None if it teaches nothing."""
        onset, treated = self.onsets[outcome], self.treatment_times[outcome]
        if onset <= after or not (self.labelled[outcome] and self.fully_observed):
            return None
        if onset <= until and onset <= treated:
            return 1, 1.0
        if (seen_until := min(treated, self.end) if self.censored else treated) >= until:
            return 0, 1.0
        # A multiple of 2^-20 adds and subtracts exactly, so taking a lesson back leaves no trace.
        share = round((seen_until - after) / (until - after) * 2**20) / 2**20
        return (0, share) if share > 0 else None


def find_episodes(layout: Layout, facts: Floats, now: int) -> tuple[Episode, ...]:
    """Return a patient's episodes as they stand at `now`. They never overlap."""
    spec = layout.spec
    marks = find_marker_facts(layout, facts, now)
    stays = list(find_stays(layout, facts, marks, now))
    met = {
        name: find_times_rule_met(layout, o.rule, facts, now) for name, o in spec.outcomes.items() if o.rule and stays
    }
    entries = (
        marks.get(layout.variable_numbers[spec.episode.starts], [])
        if spec.variables[spec.episode.starts].is_stay
        else []
    )
    sightings = {time for value, time in entries if value == UNDATED} - {t for value, t in entries if value == DATED}
    ends = spec.variables.get(spec.episode.ends or "")
    stops = marks.get(layout.variable_numbers[spec.episode.ends or ""], []) if ends and ends.is_occurrence else []
    is_death, episodes = ends is not None and ends.element == "deceased", []
    for i, (start, end, ending, seen_whole) in enumerate(stays):
        following = stays[i + 1][0] if i + 1 < len(stays) else NEVER
        onsets, labelled = zip(
            *(_onset(layout, marks, o, met.get(name), start, end, following) for name, o in spec.outcomes.items()),
            strict=True,
        )
        censored = ending != StayEnding.RECORDED or spec.episode.end == "censors"
        if spec.episode.competing and (first := min(onsets)) != NEVER:
            onsets = tuple(time if i == onsets.index(first) else NEVER for i, time in enumerate(onsets))
            end, ending, censored = max(start, first), StayEnding.RECORDED, False
            labelled = (all(labelled),) * len(labelled)
        known = start not in sightings
        ended = any(value == UNDATED and (is_death or time >= start) for value, time in stops)
        treated = tuple([_treated(layout, marks, own, start, end) for own in spec.outcomes.values()])
        whole = seen_whole and known
        episodes.append(Episode(start, end, ending, censored, onsets, labelled, whole, known, ended, treated))
    return tuple(episodes)


def latest_episode_with_outcome(episodes: Sequence[Episode]) -> Episode | None:
    """Return the last episode that had any outcome."""
    for episode in reversed(episodes):
        if min(episode.onsets) != NEVER or not all(episode.labelled):
            return episode
    return None


def earliest_difference_time(old: Sequence[Episode], new: Sequence[Episode]) -> int:
    """Return the earliest time from which slices or labels can differ between two readings."""
    if [(e.start, e.labelled, e.fully_observed) for e in old] != [(e.start, e.labelled, e.fully_observed) for e in new]:
        return ALWAYS
    since = NEVER
    for was, now in zip(old, new, strict=True):
        if (was.end, was.censored) != (now.end, now.censored):
            since = min(since, was.end, now.end)
        pairs = zip(was.onsets + was.treatment_times, now.onsets + now.treatment_times, strict=True)
        since = min([since, *(min(pair) for pair in pairs if pair[0] != pair[1])])
    return since


def _treated(layout: Layout, marks: MarkerFacts, outcome: OutcomeSpec, start: int, end: int) -> int:
    """A treatment may have prevented the outcome, so what follows it says nothing of the risk without it."""
    given = marks.get(layout.variable_numbers[outcome.censored_by], ()) if outcome.censored_by else ()
    return min((time for _, time in given if start <= time < end), default=NEVER)


def _onset(
    layout: Layout, marks: MarkerFacts, outcome: OutcomeSpec, met: Floats | None, start: int, end: int, following: int
) -> tuple[int, bool]:
    """Return an outcome's first onset that bears on a stay, and whether the stay's labels can be known."""
    reach = outcome.recurs_after or NEVER
    if met is not None:
        return int(met[(met > start - reach) & (met <= end)].min(initial=NEVER)), True
    if not outcome.variable or not (found := marks.get(layout.variable_numbers[outcome.variable])):
        return NEVER, True
    if following == NEVER and (UNDATED, ALWAYS) in found and all(value == UNDATED for value, _ in found):
        return start, False  # a death with no date at all
    if outcome.state is not None:
        state = list(layout.spec.variables[outcome.variable].categories).index(outcome.state)
        dated, undated = [time for value, time in found if value == state], []
    else:
        # What had abated by the start is history.
        current = {time for time, abated in find_periods(layout, marks, outcome.variable) if abated > start}
        dated = [time for value, time in found if value != UNDATED and time in current]
        undated = [time for value, time in found if value == UNDATED and time in current]
    # A diagnosis with no time of onset, even one coded after discharge, may belong anywhere in the stay. Beside a
    # dated one, it is the billing code for the same illness.
    until = max(end + 1, min(following, end + reach))
    is_dated = any(start - reach < time < until for time in dated)
    is_labelled = is_dated or not any(start - reach < time < until for time in undated)
    onsets = (time for time in (dated if is_labelled else undated) if start - reach < time <= end)
    return min(onsets, default=NEVER), is_labelled
