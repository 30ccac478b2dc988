"""A patient's standing facts, less those that can no longer matter."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats
from wardcast.model.episodes import Episode
from wardcast.model.facts import EFFECTIVE, KNOWN, VARIABLE, Fact
from wardcast.model.layout import Layout
from wardcast.model.stays import first_data, last_heard, signs_of_life
from wardcast.model.times import ALWAYS, NEVER

SLACK = 6
"""Slices behind a patient's latest fact within which a late one is applied without reading the store."""


def as_array(layout: Layout, facts: Iterable[Fact]) -> Floats:
    numbers = layout.numbers
    flat = [cell for f in facts for cell in (numbers[f.variable], f.value, f.effective, f.known)]
    return np.array(flat, np.float64).reshape(-1, 4)


@dataclass(frozen=True, eq=False, slots=True)
class Chart:
    """Enough facts to work out every slice that ends after `floor`. It hardly grows with the stay."""

    facts: Floats
    floor: int = ALWAYS

    def changed(self, layout: Layout, added: Sequence[Fact], removed: Sequence[Fact]) -> tuple["Chart | None", int]:
        """Return the chart after a change, and when the earliest changed fact became known.

        The chart is None if the change reaches below the floor, and so needs the forgotten facts.
        """
        if removed:
            net = Counter(added)
            net.subtract(removed)
            added, removed = list((+net).elements()), list((-net).elements())
        facts, gone = as_array(layout, added), as_array(layout, removed)
        since = int(min(facts[:, KNOWN].min(initial=NEVER), gone[:, KNOWN].min(initial=NEVER)))
        if self.floor != ALWAYS and since <= self.floor:
            return None, since
        facts = np.concatenate([self.facts, facts])
        for fact in gone:
            facts = np.delete(facts, np.flatnonzero((facts == fact).all(axis=1))[0], axis=0)
        return Chart(facts, self.floor), since

    def trimmed(self, layout: Layout, episodes: Sequence[Episode], now: int) -> "Chart":
        """Raise the floor, and forget the facts that no later slice can use."""
        facts, step = self.facts, layout.step
        origin = episodes[-1].start if episodes else 0
        floor = min(now, last_heard(layout, facts)) - SLACK * step
        if floor < self.floor + step or (episodes and floor < origin):
            return self
        variable, known = facts[:, VARIABLE].astype(int), facts[:, KNOWN]
        keep = layout.is_kept[variable] | (known > floor) | (facts[:, EFFECTIVE] > floor - layout.window - step)

        # A last value and its change can be any age: keep each variable's two latest slices.
        slices = np.where(known <= floor, np.ceil((facts[:, EFFECTIVE] - origin) / step), -np.inf)
        for _ in range(2):
            latest = np.full(len(layout.is_mark), -np.inf)
            np.maximum.at(latest, variable, slices)
            on_top = slices == latest[variable]
            keep |= on_top
            slices[on_top] = -np.inf

        # The first and last sign of life in each stretch of the silence limit show every silence that there was.
        if silence := layout.spec.episode.silence:
            signs = signs_of_life(layout, facts)
            rows = np.flatnonzero(signs <= floor)
            rows = rows[signs[rows].argsort()]
            stretches = signs[rows] // silence
            edges = np.flatnonzero(stretches[1:] != stretches[:-1])
            keep[np.concatenate([rows[:1], rows[edges], rows[edges + 1], rows[-1:]])] = True
        for episode in episodes:
            keep[first_data(layout, facts, episode.start)[:1]] = True
        return Chart(facts[keep], floor)
