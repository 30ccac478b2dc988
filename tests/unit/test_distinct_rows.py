"""Equal rows are grouped in the same way, whether there are few or many."""

import numpy as np

from wardcast import distinct_rows


def test_few_rows_are_grouped_as_many_are(monkeypatch):
    random = np.random.default_rng(0)
    choices = [
        np.array([-1, 0, 127], np.int8),
        np.array([np.nan, np.inf, -0.0, 0.0, 1.5]),
        np.array([2**62, 2**62 + 1, -5]),
        np.array([False, True]),
    ]
    for _ in range(200):
        row_count = int(random.integers(2, 60))
        columns = [random.choice(choices[kind], row_count) for kind in random.integers(4, size=random.integers(5))]
        few = distinct_rows.find_distinct_rows(row_count, columns)
        with monkeypatch.context() as patch:
            patch.setattr(distinct_rows, "_FEW_ROWS", 0)
            many = distinct_rows.find_distinct_rows(row_count, columns)
        assert few.examples.tolist() == many.examples.tolist()
        assert few.groups.tolist() == many.groups.tolist()
