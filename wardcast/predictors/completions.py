"""The states that a case's unknown nodes may have, and how far they could move its risk."""

from collections.abc import Sequence
from math import prod

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network
from wardcast.bayes.sampling import weighted_sample

ENOUGH_FOR_A_WIDTH = 1000
"""So many drawn completions give an interval's width within a few percent."""


def completions(
    network: Network, case: States, soft: Floats | None, nodes: Sequence[int], most: int
) -> tuple[States, Floats]:
    """Return a copy of the case for each way to fill in those of `nodes` that are unknown, and how likely each is.

    If there are more than `most` ways, that many are drawn, always with the same seed.
    """
    structure = network.structure
    unknown = [node for node in nodes if case[node] == UNOBSERVED]
    if not unknown:
        return case[None], np.ones(1)
    sizes = [int(structure.sizes[node]) for node in unknown]
    if prod(sizes) > most:
        likelihoods = None if soft is None else soft[0]
        cases, logs = weighted_sample(network, most, np.random.default_rng(0), case, likelihoods)
        shares = np.exp(logs - logs.max())
    else:
        shares = network.joint([structure.names[node] for node in unknown], case, soft).ravel()
        cases = np.tile(case, (len(shares), 1))
        cases[:, unknown] = np.indices(sizes).reshape(len(sizes), -1).T
    return cases, shares / shares.sum()


def variance_between(risks: Floats, shares: Floats) -> Floats:
    """Return the variance of each column of risks, which have a row for each completion."""
    variance: Floats = shares @ (risks - shares @ risks) ** 2
    return variance
