"""Tables for a node whose causes act independently, which need a number for each cause and not for each row."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.errors import WardcastError


def noisy_max(causes: Sequence[ArrayLike], leak: ArrayLike) -> Floats:
    """The node takes the last of its states that any cause, or the leak, gives it (Díez 1993).

    Each cause has a row for each of its own states: the node's distribution if nothing else acted.
    """
    parts = [np.asarray(one, np.float64) for one in (*causes, leak)]
    shapes = [part.shape[-1:] == parts[-1].shape and part.ndim == 2 for part in parts[:-1]]
    if (
        not all(shapes)
        or parts[-1].ndim != 1
        or not all((p >= 0).all() and np.allclose(p.sum(-1), 1, atol=1e-3) for p in parts)
    ):
        raise WardcastError(
            "The leak, and each state of each cause, needs a probability for each of the node's states."
        )
    at_most, *others = (np.minimum(part.cumsum(axis=-1) / part.sum(axis=-1, keepdims=True), 1) for part in parts[::-1])
    for cause in others[::-1]:
        at_most = at_most[..., None, :] * cause
    table: Floats = np.diff(at_most, prepend=0, axis=-1).clip(0)
    return table


def noisy_or(links: Sequence[float], leak: float = 0.0) -> Floats:
    """For nodes whose states are (no, yes). Each link is the chance that its cause alone is enough.

    >>> noisy_or([0.8, 0.5], leak=0.1)[..., 1].round(2).tolist()
    [[0.1, 0.55], [0.82, 0.91]]
    """
    return noisy_max([np.array([[1, 0], [1 - link, link]]) for link in links], [1 - leak, leak])
