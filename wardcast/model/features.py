"""Each node's value in each slice, before it is cut into states."""

from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.model.episodes import find_marks, spans
from wardcast.model.history import STATISTICS, summarise
from wardcast.model.layout import Layout
from wardcast.model.times import HOUR, years_between

_DECIMALS = 8
"""Rounding makes a mean that equals a cut fall on the same side however it was summed."""


class Values(NamedTuple):
    nodes: Floats  # slice x node; NaN where there is no value
    required: Floats  # slice x requirement: the latest effective time that meets it, or NaN


class Features:
    """A model's nodes and requirements, compiled to statistics of its variables."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        spec = layout.spec

        def statistic(variable: str, kind: str, over: int | None = None) -> tuple[int, int, int]:
            kind = kind if kind in STATISTICS else "last"
            return layout.numbers[variable], STATISTICS.index(kind), (over or 0) // layout.step

        nodes = list(spec.nodes.values())
        inputs = [[statistic(v, node.kind, node.over) for v in node.variables] for node in nodes]
        required = [[statistic(v, "latest") for v in requirement.any_of] for requirement in spec.requires]
        wanted = sorted({statistic(spec.episode.starts, "last")}.union(*inputs, *required))
        column = {key: i for i, key in enumerate(wanted)}
        self._wanted = np.array(wanted, np.int64)
        self._columns = np.array([column[keys[0]] if keys else 0 for keys in inputs])
        self._required = [[column[key] for key in keys] for keys in required]
        self._derived = [
            (i, node.kind, node.variables, [column[key] for key in inputs[i]])
            for i, node in enumerate(nodes)
            if node.kind not in STATISTICS
        ]

    def closed(self, facts: Floats, start: int, numbers: range) -> Values:
        """Return the values at the end of the given slices of the episode that began at `start`."""
        history = summarise(self._layout, facts, self._wanted, start, numbers, unfinished=False)
        return self._derive(facts, start, history, np.array(numbers, np.float64))

    def unfinished(self, facts: Floats, start: int, number: int, as_of: int) -> Values:
        """Return the values part of the way through a slice."""
        history = summarise(self._layout, facts, self._wanted, start, range(number, number + 1), unfinished=True)
        return self._derive(facts, start, history, np.floor([(as_of - start) / self._layout.step + 0.5]))

    def _derive(self, facts: Floats, start: int, history: Floats, elapsed: Floats) -> Values:
        nodes = history[:, self._columns]
        for i, kind, variables, columns in self._derived:
            if kind == "elapsed":
                nodes[:, i] = elapsed
            elif kind == "has":
                nodes[:, i] = ~np.isnan(nodes[:, i])
            elif kind == "ratio":
                below = history[:, columns[1]]
                nodes[:, i] /= np.where(below == 0, np.nan, below)
            elif kind == "age" and len(nodes) and not np.isnan(born := nodes[0, i]):
                nodes[:, i] = years_between(int(born), start)
            elif kind == "hours_before":
                stays = spans(self._layout, find_marks(self._layout, facts, start), variables[0])
                nodes[:, i] = min(((start - begun) / HOUR for begun, end in stays if end >= start), default=np.nan)
        required = np.empty((len(nodes), len(self._required)))
        for i, columns in enumerate(self._required):
            required[:, i] = np.fmax.reduce(history[:, columns], axis=1)
        return Values(nodes.round(_DECIMALS), required)
