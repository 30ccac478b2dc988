"""The facts that the updater keeps in memory for one patient: all that are valid, less those too old to matter.

Dropping old facts bounds the cost of an event, however long the stay. The store still has them all, and the updater
reloads the patient if a change reaches further back than the window does.

A *fact* is one value, with when it was true (*effective*) and when it became *known*. A *slice* is one time step of a
patient's episode. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, compiled, kernel
from wardcast.features.episodes import Episode, FoundEpisodes, find_episodes_with_validity, recheck_rules
from wardcast.features.layout import Layout
from wardcast.features.nodes.window_statistics import SMOOTHING_WINDOW
from wardcast.features.outcome_rules import NOTHING_SETTLED, SettledOnsets, find_rule_onsets
from wardcast.features.stays import find_early_measurement_row, last_activity_time
from wardcast.records.facts import EFFECTIVE, KNOWN, NO_FACTS, VARIABLE, Fact, join_facts, pack_facts
from wardcast.records.times import ALWAYS, NEVER

LATE_FACT_SLICES = 6
"""Slices behind a patient's latest fact within which a late one is applied without reading the store."""
_SETTLING_SLICES = 24
"""How often the onsets of outcomes' rules are settled, and how late a result may be without unsettling them."""
_FEWEST_FACTS_TO_THIN = 512
"""A window with fewer is not worth searching for a monitor's dense readings."""


def facts_to_array(layout: Layout, facts: Iterable[Fact]) -> Floats:
    """Return facts as an array of shape (facts, 4), with the columns `VARIABLE`, `VALUE`, `EFFECTIVE` and `KNOWN`.

    A monitor's readings beyond the first few of each minute are summarised, as `series/single_readings.py` describes.
    """
    return layout.reading_summariser.summarise(pack_facts(facts, layout.variable_numbers))


def summarise_patients(layout: Layout, facts: Floats, offsets: Ints) -> tuple[Floats, Ints]:
    """Return what `facts_to_array` gives for each of many patients, as one array, and the offsets into that.

    `facts` has the columns of that function, and patient p has its rows from `offsets[p]` to `offsets[p + 1]`, in any
    order. Variables are numbered as in `Layout.variable_numbers`. A `RunBatch` can take the result as it is.
    """
    return layout.reading_summariser.summarise_patients(facts, offsets)


class FactWindow(NamedTuple):
    """Enough of a patient's facts to work out every slice that ends after `complete_after`."""

    facts: Floats  # as `facts_to_array` gives them
    complete_after: int = ALWAYS  # ALWAYS until it is first trimmed
    settled: SettledOnsets = NOTHING_SETTLED  # what the outcomes' rules made of the facts that it has dropped
    open_readings: Floats = NO_FACTS  # those behind its latest summaries of dense series, which more may yet join
    remembered: FoundEpisodes | None = None  # what `with_episodes` last found, or None if that may be outdated
    are_rules_unchecked: bool = False  # whether a measurement that an outcome's rule reads has come since

    @classmethod
    def from_facts(cls, layout: Layout, facts: Floats) -> "FactWindow":
        """Return the window of all a patient's facts, as `pack_facts` gives them."""
        window, _ = cls(NO_FACTS).apply_changes(layout, facts, NO_FACTS)
        assert window  # an empty window has dropped nothing
        return window

    def apply_changes(self, layout: Layout, added: Floats, removed: Floats) -> tuple["FactWindow | None", int]:
        """Return the window with facts added and removed, and when the earliest changed fact became known.

        The window is None if the change reaches back to `complete_after`, or could alter a settled onset or an old
        summary, so that the patient must be reloaded.
        """
        changed = added
        if len(removed):
            added, removed = _cancel_out(added, removed)
            changed = join_facts(added, removed)
        if not len(changed):
            return self, NEVER
        known_from, effective_from, rules_changed_from, has_marker = _survey(
            changed, layout.rule_lookbacks, layout.is_marker
        )
        complete_after = self.complete_after
        settled = self.settled
        if complete_after != ALWAYS and known_from <= complete_after:
            return None, known_from
        if settled.until != ALWAYS and rules_changed_from - layout.longest_backdating <= settled.until:
            return None, known_from

        summariser = layout.reading_summariser
        facts = None if len(removed) else summariser.append_if_sparse(self.facts, added, float(effective_from))
        open_readings = self.open_readings
        # Episodes rest on when measurements became known, and a summary that is worked out again keeps that time.
        remembered = self.remembered
        if has_marker or (remembered and known_from <= remembered.open_after):
            remembered = None
        if facts is None:
            applied = summariser.apply_changes(self.facts, open_readings, added, removed)
            if not applied:
                return None, known_from
            facts, open_readings = applied
            if len(removed) or summariser.may_displace_readings(self.facts, known_from):
                remembered = None
        are_rules_unchecked = self.are_rules_unchecked or rules_changed_from != NEVER
        return FactWindow(facts, complete_after, settled, open_readings, remembered, are_rules_unchecked), known_from

    def with_episodes(self, layout: Layout, now: int) -> tuple["FactWindow", tuple[Episode, ...]]:
        """Return the window, which remembers them, and the patient's episodes as `find_episodes` gives them."""
        remembered = self.remembered
        if not (remembered and remembered.found_at <= now < remembered.steady_until):
            remembered = None
        elif self.are_rules_unchecked:
            remembered = recheck_rules(layout, remembered, self.facts, now, self.settled)
        else:
            return self, remembered.episodes
        remembered = remembered or find_episodes_with_validity(layout, self.facts, now, self.settled)
        window = FactWindow(self.facts, self.complete_after, self.settled, self.open_readings, remembered)
        return window, remembered.episodes

    def trim(self, layout: Layout, episodes: Sequence[Episode], now: int) -> "FactWindow":
        """Return the window with `complete_after` moved forward, and without the facts that no later slice can use.

        It comes back as it is if it would move by less than a step, or to before the latest episode's start.
        """
        facts = self.facts
        step = layout.step
        episode_start = episodes[-1].start if episodes else 0
        cutoff = min(now, last_activity_time(layout, facts)) - LATE_FACT_SLICES * step
        if cutoff < self.complete_after + step or (episodes and cutoff < episode_start):
            return self

        settled = self._settle_onsets(layout, cutoff)
        slices_from = cutoff - layout.longest_lag  # a later slice may repeat the findings of those after this time
        rules_from = settled.until - layout.rule_lookbacks
        kept_from = np.minimum(slices_from - layout.slice_lookbacks, rules_from)
        keep = _keep_for_slices(facts, kept_from, slices_from, episode_start, step)
        if len(facts) >= _FEWEST_FACTS_TO_THIN:
            rows_by_time = facts[:, EFFECTIVE].argsort(kind="stable")
            all_kept_from = np.minimum(slices_from - layout.dense_lookbacks, rules_from)
            _thin_dense_series(facts, rows_by_time, all_kept_from, slices_from - step, episode_start, step, keep)
        if silence_limit := layout.spec.episode.silence:
            rows_by_known_time = facts[:, KNOWN].argsort(kind="stable")
            _keep_for_silences(facts, rows_by_known_time, layout.is_sign_of_life, cutoff, silence_limit, keep)
        for episode in episodes:
            early_row = find_early_measurement_row(layout, facts, episode.start)
            if early_row >= 0:
                keep[early_row] = True
        open_readings = self.open_readings
        if len(open_readings) and open_readings[:, EFFECTIVE].min() <= cutoff:  # their summaries may have been dropped
            open_readings = NO_FACTS
        kept_facts = facts.compress(keep, axis=0)
        return FactWindow(kept_facts, cutoff, settled, open_readings, self.remembered, self.are_rules_unchecked)

    def _settle_onsets(self, layout: Layout, cutoff: int) -> SettledOnsets:
        """Return the rules' onsets up to a time so long before `cutoff` that only a very late fact could alter them."""
        interval = _SETTLING_SLICES * layout.step
        until = cutoff - layout.longest_backdating - interval
        if until < self.settled.until + interval or not layout.rules:
            return self.settled
        later_facts = self.facts[self.facts[:, KNOWN] > cutoff]
        _, _, rules_changed_from, _ = _survey(later_facts, layout.rule_lookbacks, layout.is_marker)
        until = max(self.settled.until, min(until, rules_changed_from - layout.longest_backdating - 1))
        onsets = find_rule_onsets(layout, self.facts, cutoff, self.settled)
        return SettledOnsets(until, {name: times[times <= until] for name, times in onsets.items()})


def _cancel_out(added: Floats, removed: Floats) -> tuple[Floats, Floats]:
    """Return what is left of each, since a fact that is both removed and added is no change."""
    net_counts = Counter(map(tuple, added.tolist()))
    net_counts.subtract(map(tuple, removed.tolist()))
    added = np.array(list((+net_counts).elements())).reshape(-1, 4)
    removed = np.array(list((-net_counts).elements())).reshape(-1, 4)
    return added, removed


@kernel
def _survey(facts: Floats, rule_lookbacks: Floats, is_marker: Mask) -> tuple[int, int, int, bool]:
    """Return some facts' earliest known and effective times, the latter for those that a rule reads, and any marker.

    Each time is NEVER if there is no such fact. The last value says whether any of them shapes episodes.
    """
    known_from = effective_from = rules_changed_from = float(NEVER)
    has_marker = False
    for row in range(len(facts)):
        variable = int(facts[row, VARIABLE])
        known_from = min(known_from, facts[row, KNOWN])
        effective_from = min(effective_from, facts[row, EFFECTIVE])
        if rule_lookbacks[variable] >= 0:
            rules_changed_from = min(rules_changed_from, facts[row, EFFECTIVE])
        has_marker |= is_marker[variable]
    return int(known_from), int(effective_from), int(rules_changed_from), has_marker


@compiled
def _keep_for_slices(facts: Floats, kept_from: Floats, cutoff: int, episode_start: int, step: int) -> Mask:
    """Return whether a slice after `cutoff` may read each fact.

    That is any fact known after `cutoff`, or effective from its variable's time in `kept_from` on. A last value and its
    change can be of any age, so each variable also keeps its latest two slices with a value. A reading also counts
    towards any that follows it within `SMOOTHING_WINDOW`.
    """
    latest_slices = np.full((len(kept_from), 2), -np.inf)  # by variable, newest first
    for row in range(len(facts)):
        variable = int(facts[row, VARIABLE])
        slice_number = np.ceil((facts[row, EFFECTIVE] - episode_start) / step)
        newest = latest_slices[variable, 0]
        if facts[row, KNOWN] <= cutoff and slice_number > latest_slices[variable, 1] and slice_number != newest:
            latest_slices[variable, 0] = max(slice_number, newest)
            latest_slices[variable, 1] = min(slice_number, newest)
    keep = np.empty(len(facts), np.bool_)
    for row in range(len(facts)):
        variable = int(facts[row, VARIABLE])
        counts_until = facts[row, EFFECTIVE] + SMOOTHING_WINDOW
        is_recent = facts[row, KNOWN] > cutoff or counts_until >= kept_from[variable]
        keep[row] = is_recent or np.ceil((counts_until - episode_start) / step) >= latest_slices[variable, 1]
    return keep


@compiled
def _thin_dense_series(
    facts: Floats, rows_by_time: Ints, all_kept_from: Floats, known_by: int, episode_start: int, step: int, keep: Mask
) -> None:
    """Clear `keep` for each reading that a later one of its slice has replaced, among those known by `known_by`.

    A slice takes only its latest reading, and those that are smoothed with it. But a score or a rule may read them all,
    from their variable's time in `all_kept_from` on.
    """
    newest_times = np.full(len(all_kept_from), np.inf)  # by variable, in the slice that the search has gone back to
    for row in rows_by_time[::-1]:
        variable = int(facts[row, VARIABLE])
        time = facts[row, EFFECTIVE]
        if facts[row, KNOWN] <= known_by and time < all_kept_from[variable]:
            newest_time = newest_times[variable]
            if np.ceil((time - episode_start) / step) != np.ceil((newest_time - episode_start) / step):
                newest_times[variable] = time
            elif time + SMOOTHING_WINDOW < newest_time:
                keep[row] = False


@kernel
def _keep_for_silences(
    facts: Floats, rows_by_known_time: Ints, is_sign_of_life: Mask, cutoff: int, silence_limit: int, keep: Mask
) -> None:
    """Set `keep` for enough facts up to `cutoff` that dropping the rest neither makes nor moves a silence.

    A silence is a gap between facts of more than `silence_limit`, and it ends a stay. Time is divided into blocks of
    that length, and the first and last sign of life in each are kept, since no silence fits between those two.
    """
    previous = -1
    for row in rows_by_known_time:
        if facts[row, KNOWN] <= cutoff and is_sign_of_life[int(facts[row, VARIABLE])]:
            if previous < 0:
                keep[row] = True
            elif np.floor(facts[row, KNOWN] / silence_limit) != np.floor(facts[previous, KNOWN] / silence_limit):
                keep[previous] = True
                keep[row] = True
            previous = row
    if previous >= 0:
        keep[previous] = True
