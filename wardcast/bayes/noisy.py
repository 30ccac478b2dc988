"""Noisy-OR and noisy-MAX: tables for a node whose causes act independently, from a few numbers for each cause."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.errors import WardcastError


def noisy_max(causes: Sequence[ArrayLike], leak: ArrayLike) -> Floats:
    """Return a table with an axis for each cause, then one for the node, whose states run from mildest to worst.

    The node takes the worst state that any cause, or the leak, gives it (Díez 1993). Each cause has a row for each
    of its own states: the node's distribution if nothing else acted. The leak is that for causes left unmodelled.
    """
    cause_tables = [np.asarray(cause, np.float64) for cause in causes]
    leak_row = np.asarray(leak, np.float64)
    shapes_match = leak_row.ndim == 1 and all(table.shape[1:] == leak_row.shape for table in cause_tables)
    if not (shapes_match and all(map(_has_distributions, [*cause_tables, leak_row]))):
        raise WardcastError(
            "The leak, and each state of each cause, needs a probability for each of the node's states."
        )
    # The node is at most in some state only if every cause leaves it so. So the cumulative distributions multiply.
    cumulative = _cumulative(leak_row)
    for cause in cause_tables:
        cumulative = cumulative[..., None, :] * _cumulative(cause)
    table: Floats = np.diff(cumulative, prepend=0, axis=-1).clip(0)
    return table


def _has_distributions(rows: Floats) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(-1), 1, atol=1e-3))


def _cumulative(rows: Floats) -> Floats:
    cumulative: Floats = np.minimum(rows.cumsum(axis=-1) / rows.sum(axis=-1, keepdims=True), 1)
    return cumulative


def noisy_or(links: Sequence[float], leak: float = 0.0) -> Floats:
    """Return the table of a node which, like each of its causes, has the states (no, yes).

    Each link is the chance that its cause alone is enough. The leak is the chance of yes with no cause present.

    >>> noisy_or([0.8, 0.5], leak=0.1)[..., 1].round(2).tolist()
    [[0.1, 0.55], [0.82, 0.91]]
    """
    return noisy_max([np.array([[1, 0], [1 - link, link]]) for link in links], [1 - leak, leak])
