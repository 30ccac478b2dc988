"""Looks up how many cases and onsets the outcome's sparse table holds for given states of its parents.

The table has too many rows to write out, so it keeps only those that were seen. The *clock* is the parent that counts
time in the episode, and the others are *covariates*.
"""

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.predictors.hazard_terms import CovariateCoding


class SeenRows:
    """A hash index of the counted rows in which every parent was observed.

    A row's key is the sum of its states times a random number for each node, wrapping around at 64 bits.
    """

    def __init__(self, counts: SparseCounts, coding: CovariateCoding, node_count: int) -> None:
        multipliers = np.random.default_rng(0).integers(2**62, size=node_count)
        self._covariate_multipliers = multipliers[coding.covariates]
        self._clock_multiplier = multipliers[coding.clock or 0]

        is_complete = (counts.states != UNOBSERVED).all(axis=1)
        states = counts.states[is_complete].astype(np.int64)
        weights = counts.weights[is_complete]
        parent_multipliers = multipliers[list(counts.family[:-1])]
        keys, key_of_row = np.unique(states[:, :-1] @ parent_multipliers, return_inverse=True)
        # One more entry, with no cases, stands for every row that was never seen.
        self._keys = np.append(keys, np.iinfo(np.int64).max)
        self._cases = np.bincount(key_of_row, weights, len(self._keys)).astype(np.float64)
        self._onsets = np.bincount(key_of_row, weights * states[:, -1], len(self._keys)).astype(np.float64)

    def look_up(self, covariate_states: Ints, clock_states: Ints) -> tuple[Floats, Floats]:
        """Return the cases and the onsets, each as (row of covariates) x clock state."""
        return self.look_up_keys(covariate_states @ self._covariate_multipliers, clock_states)

    def sum_keys(self, states: States, places: Ints | slice) -> Ints:
        """Return what the states of the covariates in some `places` add to each row's key. Unobserved ones add 0."""
        return states.clip(min=0).astype(np.int64) @ self._covariate_multipliers[places]

    def look_up_keys(self, covariate_keys: Ints, clock_states: Ints) -> tuple[Floats, Floats]:
        """Return what `look_up` does, given the covariates' part of each key."""
        keys = covariate_keys[:, None] + clock_states * self._clock_multiplier
        positions = self._keys.searchsorted(keys)
        positions = np.where(self._keys[positions] == keys, positions, -1)
        return self._cases[positions], self._onsets[positions]
