"""Fills in the `previous` nodes, each of which holds the finding that another node had one slice earlier.

A *slice* is one time step of an episode, a *finding* is a node's state in it, and a *run* is consecutive slices. A
previous node's first state is `start`, for when there was no slice before. The rest are those of the node it repeats.
"""

from dataclasses import replace

import numpy as np

from wardcast.arrays import UNOBSERVED
from wardcast.features.batches import FeatureBatch
from wardcast.features.discretisation import Discretiser
from wardcast.features.run_batch import RunBatch
from wardcast.records.times import NEVER
from wardcast.spec.schema import ModelSpec


def list_earlier_runs(spec: ModelSpec, runs: RunBatch) -> RunBatch:
    """Return, for each run, the closed slices that its previous nodes read. There is always at least one."""
    firsts = np.maximum(0, runs.first_slices - spec.slices_looked_back)
    counts = np.maximum(1, runs.first_slices + runs.slice_counts - 1 - firsts)
    return replace(runs, first_slices=firsts, closed_counts=counts, as_of=np.full(len(runs), NEVER))


def fill_previous_nodes(
    spec: ModelSpec,
    discretiser: Discretiser,
    runs: RunBatch,
    earlier_runs: RunBatch,
    features: FeatureBatch,
    earlier_features: FeatureBatch,
) -> FeatureBatch:
    """Return the runs' features with their previous nodes set. Such a node's value is its state's number.

    "Earlier" is counted from a slice's `elapsed`. So an unfinished slice stands for the one that it is taken to be,
    and its history does not move on merely because a new step has begun.
    """
    rows_of_slice_zero = (earlier_runs.row_offsets[:-1] - earlier_runs.first_slices).repeat(runs.slice_counts)
    findings = features.findings.copy()
    values = features.values.copy()
    columns = {name: column for column, name in enumerate(spec.nodes)}
    for name in spec.previous_nodes:
        origin, lag = spec.trace_previous(name)
        slice_numbers = features.elapsed.astype(np.int64) - lag
        earlier_states = earlier_features.findings[rows_of_slice_zero + slice_numbers.clip(0), columns[origin]]
        states = np.where(earlier_states == UNOBSERVED, UNOBSERVED, earlier_states + 1)
        states[slice_numbers < 0] = 0
        findings[:, columns[name]] = states
        has_value = (states != UNOBSERVED) & (states <= len(discretiser.cuts[name]))  # `missing` comes after the bins
        values[:, columns[name]] = np.where(has_value, states, np.nan)
    return replace(features, findings=findings, values=values)
