"""The facts that the updater keeps in memory for one patient: all that are valid, less those too old to matter.

Dropping old facts bounds the cost of an event, however long the stay. The store still has them all, and the updater
reloads the patient if a change reaches further back than the window does.

A *fact* is one value, with when it was true (*effective*) and when it became *known*. A *slice* is one time step of a
patient's episode. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from struct import Struct

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, kernel
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.features.nodes.window_statistics import SMOOTHING_WINDOW
from wardcast.features.outcome_rules import NOTHING_SETTLED, SettledOnsets, find_rule_onsets
from wardcast.features.stays import find_early_measurement_row, last_activity_time
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE, Fact
from wardcast.records.times import ALWAYS, NEVER

LATE_FACT_SLICES = 6
"""Slices behind a patient's latest fact within which a late one is applied without reading the store."""
_SETTLING_SLICES = 24
"""How often the onsets of outcomes' rules are settled, and how late a result may be without unsettling them."""
_pack_row = Struct("4d").pack


def facts_to_array(layout: Layout, facts: Iterable[Fact]) -> Floats:
    """Return facts as an array of shape (facts, 4), with the columns `VARIABLE`, `VALUE`, `EFFECTIVE` and `KNOWN`.

    A monitor's readings beyond the first few of each minute are summarised, as `series/single_readings.py` describes.
    """
    return layout.reading_summariser.summarise(_pack_facts(layout, facts))


def summarise_patients(layout: Layout, facts: Floats, offsets: Ints) -> tuple[Floats, Ints]:
    """Return what `facts_to_array` gives for each of many patients, as one array, and the offsets into that.

    `facts` has the columns of that function, and patient p has its rows from `offsets[p]` to `offsets[p + 1]`, in any
    order. Variables are numbered as in `Layout.variable_numbers`. A `RunBatch` can take the result as it is.
    """
    return layout.reading_summariser.summarise_patients(facts, offsets)


def _pack_facts(layout: Layout, facts: Iterable[Fact]) -> Floats:
    numbers = layout.variable_numbers
    packed = b"".join([_pack_row(numbers[fact.variable], fact.value, fact.effective, fact.known) for fact in facts])
    return np.frombuffer(bytearray(packed)).reshape(-1, 4)


@dataclass(frozen=True, eq=False, slots=True)
class FactWindow:
    """Enough of a patient's facts to work out every slice that ends after `complete_after`."""

    facts: Floats  # as `facts_to_array` gives them
    complete_after: int = ALWAYS  # ALWAYS until it is first trimmed
    settled: SettledOnsets = NOTHING_SETTLED  # what the outcomes' rules made of the facts that it has dropped
    # The readings behind its latest summaries of dense series, which more may yet join.
    open_readings: Floats = field(default_factory=lambda: np.empty((0, 4)))

    @classmethod
    def from_facts(cls, layout: Layout, facts: Sequence[Fact]) -> "FactWindow":
        """Return the window of all a patient's facts."""
        window, _ = cls(np.empty((0, 4))).apply_changes(layout, facts, [])
        assert window  # an empty window has dropped nothing
        return window

    def apply_changes(
        self, layout: Layout, added: Sequence[Fact], removed: Sequence[Fact]
    ) -> tuple["FactWindow | None", int]:
        """Return the window with facts added and removed, and when the earliest changed fact became known.

        The window is None if the change reaches back to `complete_after`, or could alter a settled onset or an old
        summary, so that the patient must be reloaded.
        """
        if removed:  # a fact that is both removed and added is no change
            net_counts = Counter(added)
            net_counts.subtract(removed)
            added = list((+net_counts).elements())
            removed = list((-net_counts).elements())
        added_rows = _pack_facts(layout, added)
        removed_rows = _pack_facts(layout, removed) if removed else added_rows[:0]
        changed_rows = np.concatenate([added_rows, removed_rows]) if removed else added_rows
        changed_since = int(changed_rows[:, KNOWN].min(initial=NEVER))
        if self.complete_after != ALWAYS and changed_since <= self.complete_after:
            return None, changed_since
        if self.settled.until != ALWAYS and _find_earliest_affected_onset(layout, changed_rows) <= self.settled.until:
            return None, changed_since

        applied = layout.reading_summariser.apply_changes(self.facts, self.open_readings, added_rows, removed_rows)
        if not applied:
            return None, changed_since
        facts, open_readings = applied
        return FactWindow(facts, self.complete_after, self.settled, open_readings), changed_since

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
        kept_from = np.minimum(slices_from - layout.score_lookbacks, settled.until - layout.rule_lookbacks)
        kept_from = np.where(layout.is_marker, -np.inf, np.minimum(kept_from, cutoff - layout.longest_window - step))
        keep = np.zeros(len(facts), np.bool_)
        latest_slices = np.full((len(kept_from), 2), -np.inf)
        _keep_for_slices(
            facts,
            kept_from,
            slices_from,
            episode_start,
            step,
            SMOOTHING_WINDOW,
            latest_slices,
            keep,
        )
        if silence_limit := layout.spec.episode.silence:
            rows_by_known_time = facts[:, KNOWN].argsort(kind="stable")
            _keep_for_silences(facts, rows_by_known_time, layout.is_sign_of_life, cutoff, silence_limit, keep)
        for episode in episodes:
            early_row = find_early_measurement_row(layout, facts, episode.start)
            if early_row >= 0:
                keep[early_row] = True
        is_stale = (self.open_readings[:, EFFECTIVE] <= cutoff).any()  # so their summaries may have been dropped
        open_readings = self.open_readings[:0] if is_stale else self.open_readings
        return FactWindow(facts.compress(keep, axis=0), cutoff, settled, open_readings)

    def _settle_onsets(self, layout: Layout, cutoff: int) -> SettledOnsets:
        """Return the rules' onsets up to a time so long before `cutoff` that only a very late fact could alter them."""
        interval = _SETTLING_SLICES * layout.step
        until = cutoff - layout.longest_backdating - interval
        if until < self.settled.until + interval or layout.rule_lookbacks.max() < 0:
            return self.settled
        later_facts = self.facts[self.facts[:, KNOWN] > cutoff]
        until = max(self.settled.until, min(until, _find_earliest_affected_onset(layout, later_facts) - 1))
        onsets = find_rule_onsets(layout, self.facts, cutoff, self.settled)
        return SettledOnsets(until, {name: times[times <= until] for name, times in onsets.items()})


def _find_earliest_affected_onset(layout: Layout, facts: Floats) -> int:
    """Return the earliest time at which some facts could make or unmake the onset of a rule."""
    is_read = layout.rule_lookbacks.take(facts[:, VARIABLE].astype(np.intp)) >= 0
    return int(facts[is_read, EFFECTIVE].min(initial=NEVER)) - layout.longest_backdating


@kernel
def _keep_for_slices(
    facts: Floats,
    kept_from: Floats,
    cutoff: int,
    episode_start: int,
    step: int,
    smoothing_window: int,
    latest_slices: Floats,
    keep: Mask,
) -> None:
    """Set `keep` for each fact that a slice after `cutoff` may read.

    That is any fact known after `cutoff`, or effective from its variable's time in `kept_from` on. A last value and its
    change can be of any age, so each variable also keeps its latest two slices with a value. `latest_slices` (variable
    x 2) is scratch space for their numbers, newest first. A reading also counts towards any that follows it within
    `smoothing_window`.
    """
    for row in range(len(facts)):
        latest = latest_slices[int(facts[row, VARIABLE])]
        slice_number = np.ceil((facts[row, EFFECTIVE] - episode_start) / step)
        if facts[row, KNOWN] <= cutoff and slice_number > latest[1] and slice_number != latest[0]:
            latest[1] = min(slice_number, latest[0])
            latest[0] = max(slice_number, latest[0])
    for row in range(len(facts)):
        variable = int(facts[row, VARIABLE])
        counts_until = facts[row, EFFECTIVE] + smoothing_window
        is_recent = facts[row, KNOWN] > cutoff or counts_until >= kept_from[variable]
        keep[row] = is_recent or np.ceil((counts_until - episode_start) / step) >= latest_slices[variable, 1]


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
            elif facts[row, KNOWN] // silence_limit != facts[previous, KNOWN] // silence_limit:
                keep[previous] = True
                keep[row] = True
            previous = row
    if previous >= 0:
        keep[previous] = True
