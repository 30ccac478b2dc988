"""Says which slice each row of a scored batch is, and whether the store already has it as it now is.

A *slice* is one time step of a patient's episode, and a *run* is consecutive slices of one episode: some closed ones
and then, if the patient is still at risk, the current one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.batches import FeatureBatch
from wardcast.features.run_batch import RunBatch
from wardcast.scoring.slice_batch import NO_EXTRAS, SliceBatch


@dataclass(frozen=True, eq=False)
class RunRows:
    """The slices of some runs, end to end. Every array has an entry for each."""

    step: int  # a slice's length in ms
    runs: Ints  # the place of its run
    patients: Ints  # the number of its patient
    episode_starts: Ints
    numbers: Ints  # its place in the episode
    times: Ints  # its end
    first_rows: Ints  # the row at which its run starts
    is_closed: Mask
    has_begun: Mask  # false for a current slice that is read at its very start, since no fact has come in it
    is_start_known: Mask  # of its episode

    def __len__(self) -> int:
        return len(self.runs)

    def find_previous(self, rows: Ints, stored: SliceBatch) -> Ints:
        """Return where the `stored` slices have the one before each of some rows. They must have them all."""
        previous = stored.find_rows(self.patients[rows], self.times[rows] - self.step)
        if previous.min(initial=0) < 0:
            raise LookupError("A run goes on from a slice that is not stored.")
        return previous


class StoredMatch(NamedTuple):
    """How the rows of some runs compare with the stored slices. Every array has an entry for each row."""

    stored_rows: Ints  # of the stored slice with the same patient and end, or -1
    is_kept: Mask  # it and all before it in its run are stored with the same inputs, so their beliefs stay
    follows_kept: Mask  # all before it in its run are kept, as is true of a run's first row


def lay_out_runs(runs: RunBatch, run_patients: Sequence[int], step: int) -> RunRows:
    """Return the rows of some runs, given the number of each one's patient."""
    row_runs = np.arange(len(runs)).repeat(runs.slice_counts)
    times = runs.find_slice_ends(step)
    return RunRows(
        step=step,
        runs=row_runs,
        patients=np.array(run_patients, np.int64)[row_runs],
        episode_starts=runs.row_starts,
        numbers=runs.slice_numbers,
        times=times,
        first_rows=runs.row_offsets[row_runs],
        is_closed=runs.is_closed,
        has_begun=runs.is_closed | (runs.as_of[row_runs] > times - step),
        is_start_known=runs.start_known[row_runs],
    )


def match_stored_slices(
    rows: RunRows, features: FeatureBatch, values: Floats, eligibility: Ints, stored: SliceBatch | None
) -> StoredMatch:
    """Compare the rows with sorted `stored` slices, by all that a slice's belief and lessons are worked out from."""
    stored_rows = stored.find_rows(rows.patients, rows.times) if stored else np.full(len(rows), -1)
    is_first = rows.first_rows == np.arange(len(rows))
    is_same = np.zeros(len(rows), np.bool_)
    matched = np.flatnonzero(stored_rows >= 0)
    if not (stored and len(matched)):
        return StoredMatch(stored_rows, is_kept=is_same, follows_kept=is_first)

    old = stored.select(stored_rows[matched])
    has_same_soft_evidence = [
        (extras or NO_EXTRAS).soft_evidence == features.soft_evidence[row]
        for row, extras in zip(matched.tolist(), old.extras.tolist(), strict=True)
    ]
    is_same[matched] = (
        old["is_at_risk"]
        & (old["number"] == rows.numbers[matched])
        & (old["eligibility"] == eligibility[matched])
        & (old["findings"] == features.findings[matched]).all(axis=1)
        & (old["values"].view(np.int64) == values[matched].view(np.int64)).all(axis=1)  # as bits, so that NaN is NaN
        & has_same_soft_evidence
    )
    changes_before = (~is_same).cumsum() - ~is_same
    follows_kept = changes_before == changes_before[rows.first_rows]
    return StoredMatch(stored_rows, is_kept=follows_kept & is_same, follows_kept=follows_kept)
