"""Finding many cases' cells at once, against each case's own cells in each table."""

from functools import reduce

import numpy as np
import pytest

from wardcast.arrays import UNOBSERVED
from wardcast.predictors.weighted.interactions.layout import Parent, TableLayout

STATE_COUNTS = (1, 2, 5, 127)


def draw_parent(random):
    node = int(random.integers(len(STATE_COUNTS)))
    _, groups = np.unique(random.integers(random.integers(1, 5), size=STATE_COUNTS[node]), return_inverse=True)
    return Parent(node, groups, random.integers(4, size=groups.max() + 1) / 4)


def find_shares(parents, case):
    def share_among_groups(parent):
        state = case[parent.node]
        return parent.shares if state == UNOBSERVED else np.eye(len(parent.shares))[parent.groups[state]]

    return reduce(np.kron, map(share_among_groups, parents))


def test_sums_and_tallies_equal_those_of_each_cases_shares_in_the_cells():
    random = np.random.default_rng(0)
    tables = [[draw_parent(random) for _ in range(random.integers(1, 5))] for _ in range(12)]
    cases = random.integers(STATE_COUNTS, size=(600, len(STATE_COUNTS))).astype(np.int8)
    cases[550:][random.random((50, len(STATE_COUNTS))) < 0.3] = UNOBSERVED  # so the first block observes every node
    shares = np.array([np.concatenate([find_shares(parents, case) for parents in tables]) for case in cases])
    layout = TableLayout.from_parents(tables)

    values = random.normal(size=(2, layout.cell_count))
    sums = layout.sum_cells(cases, *values)
    assert sums == pytest.approx(values @ shares.T)
    assert np.array_equal(layout.sum_cells(cases[500:560], values[0])[0], sums[0, 500:560])
    assert np.array_equal(np.hstack([layout.sum_cells(case[None], *values) for case in cases[540:]]), sums[:, 540:])
    amounts = random.normal(size=(2, len(cases)))
    assert layout.tally(cases, *amounts) == pytest.approx(amounts @ shares)
