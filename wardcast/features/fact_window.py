"""The facts that the updater keeps in memory for one patient: all that are valid, less those too old to matter.

Dropping old facts bounds the cost of an event, however long the stay. The store still has them all, and the updater
reloads the patient if a change reaches further back than the window does.

A *fact* is one value, with when it was true (*effective*) and when it became *known*. A *slice* is one time step of a
patient's episode. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from struct import Struct

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, kernel
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.features.stays import find_early_measurement_row, last_activity_time
from wardcast.features.window_statistics import SMOOTHING_WINDOW
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE, Fact
from wardcast.records.times import ALWAYS, NEVER

LATE_FACT_SLICES = 6
"""Slices behind a patient's latest fact within which a late one is applied without reading the store."""
_pack_row = Struct("4d").pack


def facts_to_array(layout: Layout, facts: Iterable[Fact]) -> Floats:
    """Return facts as an array of shape (facts, 4), with the columns `VARIABLE`, `VALUE`, `EFFECTIVE` and `KNOWN`."""
    numbers = layout.variable_numbers
    packed = b"".join([_pack_row(numbers[fact.variable], fact.value, fact.effective, fact.known) for fact in facts])
    return np.frombuffer(bytearray(packed)).reshape(-1, 4)


@dataclass(frozen=True, eq=False, slots=True)
class FactWindow:
    """Enough of a patient's facts to work out every slice that ends after `complete_after`."""

    facts: Floats  # as `facts_to_array` gives them
    complete_after: int = ALWAYS  # ALWAYS until it is first trimmed

    def apply_changes(
        self, layout: Layout, added: Sequence[Fact], removed: Sequence[Fact]
    ) -> tuple["FactWindow | None", int]:
        """Return the window with facts added and removed, and when the earliest changed fact became known.

        The window is None if the change reaches back to `complete_after`, so that the patient must be reloaded.
        """
        if removed:  # a fact that is both removed and added is no change
            net_counts = Counter(added)
            net_counts.subtract(removed)
            added = list((+net_counts).elements())
            removed = list((-net_counts).elements())
        added_rows = facts_to_array(layout, added)
        changed_since = int(min([added_rows[:, KNOWN].min(initial=NEVER), *(fact.known for fact in removed)]))
        if self.complete_after != ALWAYS and changed_since <= self.complete_after:
            return None, changed_since

        facts = np.concatenate([self.facts, added_rows])
        if removed:
            for removed_row in facts_to_array(layout, removed):
                first_match = np.flatnonzero((facts == removed_row).all(axis=1))[0]
                facts = np.delete(facts, first_match, axis=0)
        return FactWindow(facts, self.complete_after), changed_since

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

        keep = np.zeros(len(facts), np.bool_)
        latest_slices = np.full((len(layout.is_kept_forever), 2), -np.inf)
        windows_start = cutoff - layout.longest_window - step
        _keep_for_slices(
            facts,
            layout.is_kept_forever,
            cutoff,
            windows_start,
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
        return FactWindow(facts.compress(keep, axis=0), cutoff)


@kernel
def _keep_for_slices(
    facts: Floats,
    is_kept_forever: Mask,
    cutoff: int,
    windows_start: int,
    episode_start: int,
    step: int,
    smoothing_window: int,
    latest_slices: Floats,
    keep: Mask,
) -> None:
    """Set `keep` for each fact that a slice after `cutoff` may read.

    That is any fact known after `cutoff` or effective from `windows_start` on. A last value and its change can be of
    any age, so each variable also keeps its latest two slices with a value. `latest_slices` (variable x 2) is scratch
    space for their numbers, newest first. A reading also counts towards any that follows it within `smoothing_window`.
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
        is_recent = facts[row, KNOWN] > cutoff or counts_until >= windows_start
        keep[row] = (
            is_kept_forever[variable]
            or is_recent
            or np.ceil((counts_until - episode_start) / step) >= latest_slices[variable, 1]
        )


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
