"""Finds a patient's episodes: the stretches in which they are at risk, each with what became of them.

`stays.py` says when each stay began and ended. This module adds each outcome's onset, and whether follow-up was
censored. An `Episode` then gives the label of any interval within it. Times are ms since the epoch, and `ALWAYS`
and `NEVER` are minus and plus infinity. `facts` are the patient's timed values, and *markers* are those that shape
episodes, such as admissions and diagnoses.

An *undated* diagnosis has no time of onset, as when it is coded after discharge. It shows that the outcome happened,
but not when, so it leaves its episode without labels.

An outcome whose horizon is `discharge` is followed past the episode's end, to that of the hospital stay around it.

Where a preferred source, such as a rule, gives the labels, a diagnosis changes none. A dated one still ends the time at
risk, from when it became known: nobody expects a risk of what has been diagnosed. Only what a slice could know decides
whether it is scored, and earlier slices keep the rule's labels, so this biases nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from wardcast.arrays import Floats, Mask, kernel
from wardcast.features.departures.deaths import find_death_in_stay
from wardcast.features.departures.discharges import find_enclosing_stay
from wardcast.features.departures.outside_stays import StayExit, split_stays
from wardcast.features.layout import Layout
from wardcast.features.outcome_rules import NOTHING_SETTLED, SettledOnsets, find_rule_onsets
from wardcast.features.stays import (
    MarkerFacts,
    PatientStay,
    StayEnding,
    WatchedClock,
    find_marker_facts,
    find_periods,
    find_stays,
)
from wardcast.records.facts import DATED, EFFECTIVE, KNOWN, UNDATED, VALUE, VARIABLE
from wardcast.records.times import ALWAYS, NEVER
from wardcast.spec.outcome_schema import OutcomeSpec

_WEIGHT_DENOMINATOR = 2**20


def round_weight(weight: float) -> float:
    """Return the nearest multiple of 2^-20. Those add and subtract exactly, so a cancelled example leaves no trace."""
    return round(weight * _WEIGHT_DENOMINATOR) / _WEIGHT_DENOMINATOR


class Episode(NamedTuple):
    """One stretch in which a patient is at risk. Its tuples have an entry for each of the model's outcomes."""

    start: int
    end: int  # NEVER while open
    ending: StayEnding
    censored: bool  # true if nobody knows what happened after `end`; false if no outcome by then means none at all
    onsets: tuple[int, ...]  # NEVER if there was none, and not after `start` if it came before the episode
    labelled: tuple[bool, ...]  # false where the outcome was recorded without its time
    fully_observed: bool  # false if its beginning is not in the data, so that it gives no labels
    start_known: bool  # false if the patient was only ever seen to be there already
    ended_undated: bool  # true if what ends it, such as a death, is recorded with no exact time
    treatment_times: tuple[int, ...]  # when the treatment that censors the outcome was first given; NEVER if not
    # When a dated diagnosis became known, where another source gives the labels; NEVER if none did. Empty if all are.
    diagnosis_times: tuple[int, ...] = ()
    discharges: tuple[int, ...] = ()  # see `discharge_time`; empty if no outcome has the horizon `discharge`

    @property
    def risk_ends(self) -> tuple[int, ...]:
        """When each outcome stopped being a risk, by its onset or its diagnosis; NEVER if it has not."""
        return tuple(map(min, self.onsets, self.diagnosis_times)) if self.diagnosis_times else self.onsets

    @property
    def at_risk_until(self) -> int:
        """The episode's end or, if that is sooner, the time by which every outcome had happened."""
        return min(self.end, max(self.risk_ends))

    def has_outcome(self, outcome: int) -> bool:
        """Return whether the outcome with this number is recorded for the episode, with its time or without."""
        return self.onsets[outcome] != NEVER or not self.labelled[outcome]

    def discharge_time(self, outcome: int) -> int:
        """Return the discharge that an outcome is followed to: NEVER until it is recorded; ALWAYS if it needs none."""
        return self.discharges[outcome] if self.discharges else ALWAYS

    def release_time(self, outcome: int, spec: OutcomeSpec, time: int, horizon: int) -> int:
        """Return the time after which the label of the slice that ends at `time` may be used, whichever it is."""
        return max(time + spec.find_wait(horizon), self.discharge_time(outcome)) + spec.label_lag

    def may_precede_onset(self, outcome: int, time: int) -> bool:
        """Return whether a time may lie before an outcome's onset, as any does if the onset is undated."""
        return time < self.onsets[outcome] or not self.labelled[outcome]

    def label(self, outcome: int, after: int, until: int) -> tuple[int, float] | None:
        """Return an outcome's label and sample weight for the interval (after, until], or None if it has none.

        The label is 1 if the onset falls in the interval, and otherwise 0. An interval that censoring or a treatment
        cuts short is weighted by the share of it that was observed. An outcome that is followed to discharge has no
        label until that is recorded, even if it has happened: counting only those episodes would overstate it.
        """
        onset = self.onsets[outcome]
        treated_at = self.treatment_times[outcome]
        if onset <= after or not (self.labelled[outcome] and self.fully_observed):
            return None
        discharge = self.discharge_time(outcome)
        if discharge != ALWAYS:
            return (int(onset <= min(until, discharge)), 1.0) if after < discharge < NEVER else None
        if onset <= until and onset <= treated_at:
            return 1, 1.0
        observed_until = min(treated_at, self.end) if self.censored else treated_at
        if observed_until >= until:
            return 0, 1.0
        weight = round_weight((observed_until - after) / (until - after))
        return (0, weight) if weight > 0 else None

    def label_last_slices(
        self, outcome: int, slice_ends: Sequence[int], after: int, until: int
    ) -> Iterator[tuple[int, int, float]]:
        """Yield (place, label, weight) for each of some rising times whose `label` is not a 0 of full weight.

        The interval runs from `after` to `until` ms past each time, and the weight is 0 if it has no label. If one was
        followed to its end with no onset, so was every earlier one. So only the last few times are looked at.
        """
        for place in reversed(range(len(slice_ends))):
            label, weight = self.label(outcome, slice_ends[place] + after, slice_ends[place] + until) or (0, 0.0)
            if weight == 1 and not label:
                return
            yield place, label, weight


class FoundEpisodes(NamedTuple):
    """A patient's episodes, with what they rest on, so that they need not be found again at every event.

    They stay the same while no fact is removed, no marker is added, the rules are met at the same times, the clock is
    from `found_at` to before `steady_until`, and every added measurement became known after `open_after`.
    """

    episodes: tuple[Episode, ...]
    rule_times: Mapping[str, Floats]  # as `find_rule_onsets` gives them
    found_at: int
    steady_until: int
    open_after: int


def find_episodes(
    layout: Layout, facts: Floats, now: int, settled: SettledOnsets = NOTHING_SETTLED
) -> tuple[Episode, ...]:
    """Return a patient's episodes in order, by the facts that were known at `now`. They never overlap.

    `settled` stands in for the old facts that a `FactWindow` has dropped.
    """
    return find_episodes_with_validity(layout, facts, now, settled).episodes


def find_episodes_with_validity(layout: Layout, facts: Floats, now: int, settled: SettledOnsets) -> FoundEpisodes:
    """Return what `find_episodes` does, and what would have to happen for that to change."""
    spec = layout.spec
    clock = WatchedClock(now)
    clock.watch_for(_find_next_known_time(facts, layout.is_read_by_episodes, now))
    markers = find_marker_facts(layout, facts, now)
    stays = list(find_stays(layout, facts, markers, clock))
    open_after = _find_open_time(stays, now)
    if open_after == NEVER:
        clock.watch_for(now + 1)
    exits = [StayExit()] * len(stays)
    if spec.episode.outside:
        parts = list(split_stays(layout, markers, stays, clock))
        stays = [part for part, _ in parts]
        exits = [stay_exit for _, stay_exit in parts]
    rule_times = find_rule_onsets(layout, facts, now, settled) if stays else {}
    estimated_starts = _find_estimated_starts(layout, markers)

    episodes = []
    for next_index, (start, end, ending, fully_observed) in enumerate(stays, start=1):
        next_start = stays[next_index].start if next_index < len(stays) else NEVER
        stay_exit = exits[next_index - 1]
        followed_outcomes = [
            (*_find_exit_onset(outcome, stay_exit, end, ending), ALWAYS)
            if outcome.exits_to
            else _follow_outcome(layout, markers, outcome, rule_times.get(name), start, end, next_start)
            for name, outcome in spec.outcomes.items()
        ]
        onsets, labelled, discharges = zip(*followed_outcomes, strict=True)
        censored = ending != StayEnding.RECORDED or spec.episode.end == "censors" or stay_exit.censors

        if spec.episode.competing and min(onsets) != NEVER:
            # The first outcome ends the episode, and rules out the others.
            first_onset = min(onsets)
            first_outcome = onsets.index(first_onset)
            onsets = tuple(first_onset if number == first_outcome else NEVER for number in range(len(onsets)))
            labelled = (all(labelled),) * len(labelled)
            end = max(start, first_onset)
            ending = StayEnding.RECORDED
            censored = False

        start_known = start not in estimated_starts
        treatment_times = [_find_treatment(layout, markers, outcome, start, end) for outcome in spec.outcomes.values()]
        episode = Episode(
            start=start,
            end=end,
            ending=ending,
            censored=censored,
            onsets=onsets,
            labelled=labelled,
            fully_observed=fully_observed and start_known,
            start_known=start_known,
            ended_undated=_has_undated_end(layout, markers, start),
            treatment_times=tuple(treatment_times),
            diagnosis_times=_find_diagnosis_times(layout, facts, markers, start, end, next_start),
            discharges=discharges if max(discharges) != ALWAYS else (),
        )
        episodes.append(episode)
    return FoundEpisodes(tuple(episodes), rule_times, now, clock.next_deadline, open_after)


def recheck_rules(
    layout: Layout, found: FoundEpisodes, facts: Floats, now: int, settled: SettledOnsets
) -> FoundEpisodes | None:
    """Return `found` after measurements have come that a rule reads, or None if a rule is now met at other times."""
    rule_times = find_rule_onsets(layout, facts, now, settled) if found.episodes else {}
    if any(times.tobytes() != found.rule_times[name].tobytes() for name, times in rule_times.items()):
        return None
    steady_until = min(found.steady_until, _find_next_known_time(facts, layout.is_read_by_episodes, now))
    return FoundEpisodes(found.episodes, found.rule_times, now, steady_until, found.open_after)


def _find_open_time(stays: Sequence[PatientStay], now: int) -> int:
    """Return the time after which a new measurement must have become known to leave some stays as they are.

    A measurement can only break a silence, or show that a stay was observed from its start. So that is ALWAYS unless
    a stay lacked data. It is NEVER if one had no data at all, since any would then be data that began late.
    """
    open_after = ALWAYS
    for stay in stays:
        fell_silent = stay.ending in (StayEnding.SILENT, StayEnding.SILENT_THEN_RECORDED)
        if fell_silent and stay.end == stay.start:
            return NEVER
        if fell_silent or not stay.fully_observed:
            open_after = now
    return open_after


@kernel
def _find_next_known_time(facts: Floats, is_wanted: Mask, now: int) -> int:
    """Return the first time after `now` at which a fact of a wanted variable becomes known, or NEVER."""
    next_time = float(NEVER)
    for row in range(len(facts)):
        if now < facts[row, KNOWN] < next_time and is_wanted[int(facts[row, VARIABLE])]:
            next_time = facts[row, KNOWN]
    return int(next_time)


def latest_episode_with_outcome(episodes: Sequence[Episode]) -> Episode | None:
    """Return the last episode that had any outcome, dated or not."""
    for episode in reversed(episodes):
        if min(episode.onsets) != NEVER or not all(episode.labelled):
            return episode
    return None


def find_apparent_risk_end(layout: Layout, facts: Floats, episode: Episode) -> int:
    """Return an episode's `at_risk_until` as it seemed at the time, with undated diagnoses counted once known."""
    risk_ends = list(episode.risk_ends)
    for number, outcome in enumerate(layout.spec.outcomes.values()):
        if outcome.variable and not episode.labelled[number]:
            records = facts[facts[:, VARIABLE] == layout.variable_numbers[outcome.variable]]
            known_times = records[records[:, EFFECTIVE] == episode.onsets[number], KNOWN]
            risk_ends[number] = int(min(known_times, default=risk_ends[number]))
    return min(episode.end, max(risk_ends))


def earliest_difference_time(old: Sequence[Episode], new: Sequence[Episode]) -> int:
    """Return the earliest time from which slices or labels can differ between two versions of a patient's episodes.

    It is NEVER if nothing can differ, and ALWAYS if everything can.
    """
    if len(old) != len(new):
        return ALWAYS
    earliest = NEVER
    for before, after in zip(old, new, strict=True):
        if (before.start, before.labelled, before.fully_observed) != (
            after.start,
            after.labelled,
            after.fully_observed,
        ):
            return ALWAYS
        if (before.end, before.censored) != (after.end, after.censored):
            earliest = min(earliest, before.end, after.end)
        if after.discharges and (before.discharges, before.onsets) != (after.discharges, after.onsets):
            earliest = min(earliest, after.start)  # all its slices share one label
        old_times = before.onsets + before.risk_ends + before.treatment_times
        new_times = after.onsets + after.risk_ends + after.treatment_times
        for old_time, new_time in zip(old_times, new_times, strict=True):
            if old_time != new_time:
                earliest = min(earliest, old_time, new_time)
    return earliest


def _find_estimated_starts(layout: Layout, markers: MarkerFacts) -> set[int]:
    """Return the starts of stays at which the patient was only seen to be there already, with no admission."""
    variable = layout.spec.episode.starts
    if not layout.spec.variables[variable].is_stay:
        return set()
    starts = markers.get(layout.variable_numbers[variable], ())
    undated = {time for value, time in starts if value == UNDATED}
    dated = {time for value, time in starts if value == DATED}
    return undated - dated


def _has_undated_end(layout: Layout, markers: MarkerFacts, start: int) -> bool:
    """Return whether the occurrence that ends episodes is recorded, with no exact time, for the one from `start`."""
    name = layout.spec.episode.ends
    if not name or not layout.spec.variables[name].is_occurrence:
        return False
    is_death = layout.spec.variables[name].element == "deceased"
    occurrences = markers.get(layout.variable_numbers[name], ())
    return any(value == UNDATED and (is_death or time >= start) for value, time in occurrences)


def _find_treatment(layout: Layout, markers: MarkerFacts, outcome: OutcomeSpec, start: int, end: int) -> int:
    """Return when an outcome's `censored_by` treatment was first given in an episode, or NEVER.

    The treatment may have prevented the outcome, so what follows it says nothing of the risk without it.
    """
    if not outcome.censored_by:
        return NEVER
    doses = markers.get(layout.variable_numbers[outcome.censored_by], ())
    return min((time for _, time in doses if start <= time < end), default=NEVER)


def _find_diagnosis_times(
    layout: Layout, facts: Floats, markers: MarkerFacts, start: int, end: int, next_start: int
) -> tuple[int, ...]:
    """Return a stay's `Episode.diagnosis_times`. The arguments are those of `_find_onset`."""
    known_times = {}
    for number, outcome in layout.replaced_outcomes.items():
        onset, is_dated = _find_onset(layout, markers, outcome, None, start, end, next_start)
        if is_dated and onset != NEVER:
            records = facts[facts[:, VARIABLE] == layout.variable_numbers[outcome.variable or ""]]
            is_onset = (records[:, EFFECTIVE] == onset) & ((records[:, VALUE] != UNDATED) | bool(outcome.state))
            known_times[number] = max(onset, int(records[is_onset, KNOWN].min()))
    return tuple(known_times.get(number, NEVER) for number in range(len(layout.spec.outcomes))) if known_times else ()


def _find_exit_onset(outcome: OutcomeSpec, stay_exit: StayExit, end: int, ending: StayEnding) -> tuple[int, bool]:
    """Return what `_find_onset` does, for an outcome that is a way of leaving the episode.

    A death that has no time, in a stay that has no recorded end, may lie anywhere in it.
    """
    if stay_exit.variable in outcome.exits_to:
        return end, True
    return NEVER, ending == StayEnding.RECORDED or not stay_exit.censors


def _follow_outcome(
    layout: Layout,
    markers: MarkerFacts,
    outcome: OutcomeSpec,
    rule_times: Floats | None,
    start: int,
    end: int,
    next_start: int,
) -> tuple[int, bool, int]:
    """Return what `_find_onset` does, and then the outcome's `Episode.discharge_time`, up to which an onset counts."""
    stay = find_enclosing_stay(layout, markers, outcome.discharge.stay, start, end) if outcome.discharge else None
    if not stay or stay.end == NEVER:
        discharge = NEVER if outcome.discharge else ALWAYS
        return *_find_onset(layout, markers, outcome, rule_times, start, end, next_start), discharge
    variable = layout.variable_numbers.get(outcome.variable or "", -1)
    if variable in layout.death_variables:
        death = find_death_in_stay(
            markers.get(variable, ()), stay.start, stay.end, is_last_stay=stay.next_start == NEVER
        )
        return death.time, death.is_certain, stay.end
    return *_find_onset(layout, markers, outcome, rule_times, start, stay.end, stay.next_start), stay.end


def _find_onset(
    layout: Layout,
    markers: MarkerFacts,
    outcome: OutcomeSpec,
    rule_times: Floats | None,
    start: int,
    end: int,
    next_start: int,
) -> tuple[int, bool]:
    """Return an outcome's first onset that bears on a stay, or NEVER, and whether the stay's labels can be known.

    An onset before the stay bears on it too, unless the outcome's `recurs_after` has passed since. `rule_times` are
    when the outcome's rule was met, if it has one. `next_start` is the start of the patient's next stay, or NEVER.
    """
    recurs_after = outcome.recurs_after or NEVER
    counts_after = start - recurs_after
    if rule_times is not None:
        return int(rule_times[(rule_times > counts_after) & (rule_times <= end)].min(initial=NEVER)), True

    records = markers.get(layout.variable_numbers[outcome.variable]) if outcome.variable else None
    if not outcome.variable or not records:
        return NEVER, True
    if next_start == NEVER and (UNDATED, ALWAYS) in records and all(value == UNDATED for value, _ in records):
        return start, False  # a death with no date at all, which belongs to the last stay

    if outcome.state is not None:
        state = list(layout.spec.variables[outcome.variable].categories).index(outcome.state)
        dated = [time for value, time in records if value == state]
        undated = []
    else:
        # A Condition that had abated by the start is only history.
        unabated = {onset for onset, abated in find_periods(layout, markers, outcome.variable) if abated > start}
        dated = [time for value, time in records if value != UNDATED and time in unabated]
        undated = [time for value, time in records if value == UNDATED and time in unabated]

    # A diagnosis with no time of onset, even one coded after discharge, may belong anywhere in the stay. Beside a
    # dated one, it is the billing code for the same illness.
    counts_before = max(end + 1, min(next_start, end + recurs_after))
    has_dated = any(counts_after < time < counts_before for time in dated)
    is_labelled = has_dated or not any(counts_after < time < counts_before for time in undated)
    candidates = dated if is_labelled else undated
    return min((time for time in candidates if counts_after < time <= end), default=NEVER), is_labelled
