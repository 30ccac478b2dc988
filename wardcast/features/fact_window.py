"""A patient's standing facts, less those that can no longer matter."""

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
_pack = Struct("4d").pack


def facts_to_array(layout: Layout, facts: Iterable[Fact]) -> Floats:
    numbers = layout.variable_numbers
    packed = b"".join([_pack(numbers[fact.variable], fact.value, fact.effective, fact.known) for fact in facts])
    return np.frombuffer(bytearray(packed)).reshape(-1, 4)


@dataclass(frozen=True, eq=False, slots=True)
class FactWindow:
    """Enough facts to work out every slice that ends after `floor`. It hardly grows with the stay."""

    facts: Floats
    complete_after: int = ALWAYS

    def apply_changes(
        self, layout: Layout, added: Sequence[Fact], removed: Sequence[Fact]
    ) -> tuple["FactWindow | None", int]:
        """Return the chart after a change, and when the earliest changed fact became known.

        The chart is None if the change reaches below the floor, and so needs the forgotten facts.
        """
        if removed:
            net = Counter(added)
            net.subtract(removed)
            added, removed = list((+net).elements()), list((-net).elements())
        facts = facts_to_array(layout, added)
        since = int(min([facts[:, KNOWN].min(initial=NEVER), *(fact.known for fact in removed)]))
        if self.complete_after != ALWAYS and since <= self.complete_after:
            return None, since
        facts = np.concatenate([self.facts, facts])
        for fact in facts_to_array(layout, removed) if removed else ():
            facts = np.delete(facts, np.flatnonzero((facts == fact).all(axis=1))[0], axis=0)
        return FactWindow(facts, self.complete_after), since

    def trim(self, layout: Layout, episodes: Sequence[Episode], now: int) -> "FactWindow":
        """Raise the floor, and forget the facts that no later slice can use."""
        facts, step = self.facts, layout.step
        origin = episodes[-1].start if episodes else 0
        floor = min(now, last_activity_time(layout, facts)) - LATE_FACT_SLICES * step
        if floor < self.complete_after + step or (episodes and floor < origin):
            return self
        keep, latest = np.zeros(len(facts), np.bool_), np.full((len(layout.is_kept_forever), 2), -np.inf)
        reach = floor - layout.longest_window - step
        _keep_for_slices(facts, layout.is_kept_forever, floor, reach, origin, step, SMOOTHING_WINDOW, latest, keep)
        if silence := layout.spec.episode.silence:
            _keep_for_silences(
                facts, facts[:, KNOWN].argsort(kind="stable"), layout.is_sign_of_life, floor, silence, keep
            )
        for episode in episodes:
            if (row := find_early_measurement_row(layout, facts, episode.start)) >= 0:
                keep[row] = True
        return FactWindow(facts.compress(keep, axis=0), floor)


@kernel
def _keep_for_slices(
    facts: Floats,
    is_kept: Mask,
    floor: int,
    reach: int,
    origin: int,
    step: int,
    settling: int,
    latest: Floats,
    keep: Mask,
) -> None:
    """Keep what is recent. A last value and its change can be any age, so keep each variable's two `latest` slices.

    A reading also counts towards the value of any that follows it within the `settling` time.
    """
    for row in range(len(facts)):
        own, number = latest[int(facts[row, VARIABLE])], np.ceil((facts[row, EFFECTIVE] - origin) / step)
        if facts[row, KNOWN] <= floor and number > own[1] and number != own[0]:
            own[0], own[1] = max(number, own[0]), min(number, own[0])
    for row in range(len(facts)):
        variable = int(facts[row, VARIABLE])
        counts_until = facts[row, EFFECTIVE] + settling
        is_recent = facts[row, KNOWN] > floor or counts_until >= reach
        keep[row] = is_kept[variable] or is_recent or np.ceil((counts_until - origin) / step) >= latest[variable, 1]


@kernel
def _keep_for_silences(facts: Floats, order: Ints, is_sign: Mask, floor: int, silence: int, keep: Mask) -> None:
    """The first and last sign of life in each stretch of the silence limit show every silence that there was."""
    last = -1
    for row in order:
        if facts[row, KNOWN] <= floor and is_sign[int(facts[row, VARIABLE])]:
            if last < 0 or facts[row, KNOWN] // silence != facts[last, KNOWN] // silence:
                keep[row] = keep[row if last < 0 else last] = True
            last = row
    if last >= 0:
        keep[last] = True
