"""Tracks the outcomes' hidden parents through runs of slices, ahead of the risks that depend on them.

A *slice* is one time step of an episode, and a *run* is consecutive slices. A *belief* is the hidden nodes'
distribution, and a *joint state* is one combination of the hidden parents' states. `wardcast.model.hidden.filtering`
explains a slice's *history*, and which part of a belief is *carried*. An *interval* is a stretch ahead that has its own
predictor.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from wardcast.arrays import Floats, Ints
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.features.slice_runs import SliceRun, rows_of_runs
from wardcast.records.times import DAY
from wardcast.versions.version import ModelVersion


class HiddenStateRecord(Struct, frozen=True, gc=False):
    """What a closed slice keeps of the hidden parents, for its lessons and to explain its risk."""

    history: bytes  # as float64
    state_beliefs: list[float]  # the probability of each joint state
    state_hazards: list[list[float]]  # for each interval, the hazard in each joint state; 0 if it has no hidden parent


def unpack_for_lessons(lessons: LessonBatch, packed: Floats) -> LessonBatch:
    """Return lessons with what each has stored of the hidden parents: its slice's number, beliefs and hazards."""
    beliefs, hazards = np.hsplit(packed[:, 1:], 2)
    return replace(lessons, slice_numbers=packed[:, 0].astype(np.int64), state_beliefs=beliefs, state_hazards=hazards)


class TrackedStates(NamedTuple):
    """The hidden parents in some slices. Each slice has a row."""

    histories: Floats
    carried: Floats
    beliefs: Floats
    state_beliefs: Floats  # slice x joint state
    state_hazards: Floats  # slice x interval x joint state


class ResumedBeliefs(NamedTuple):
    """Rows that carry on from a stored slice, with what `TrackedStates` had of that slice."""

    rows: Ints
    carried: Floats
    state_hazards: Floats


def moves_with_each_fact(step: int) -> bool:
    """Return whether any new fact takes the hidden nodes a step on, as it does unless a step is longer than a day.

    A longer step is taken halfway through, when the slice's `elapsed` rounds up.
    """
    return step <= DAY


def track_hidden_states(
    version: ModelVersion,
    runs: Sequence[SliceRun],
    features: FeatureBatch,
    resumed: ResumedBeliefs | None = None,
) -> TrackedStates:
    """Filter the hidden parents through some runs, given the `features` of all their slices.

    A run whose first row is not `resumed` must start its episode.
    """
    mixtures = version.mixtures
    hidden_filter = next(iter(mixtures.values())).hidden_filter
    state_hazards = np.zeros((len(features), len(version.predictors), hidden_filter.state_count))
    for number, mixture in mixtures.items():
        state_hazards[:, number] = mixture.predict_state_hazards(features)
    outlived = next((number for number, mixture in mixtures.items() if mixture.interval.conditions_on_survival), None)

    steps = _count_steps(version.model.layout.step, runs, features.elapsed)
    first_beliefs = {rows.start: hidden_filter.initial for run, rows in rows_of_runs(runs) if run.slice_numbers}
    if resumed and len(resumed.rows):
        carried = resumed.carried.copy()
        if outlived is not None:
            takes_step = steps[resumed.rows] > 0
            survival = 1 - resumed.state_hazards[takes_step, outlived]
            carried[takes_step] = hidden_filter.condition(carried[takes_step], survival)
        first_beliefs.update(zip(resumed.rows.tolist(), carried, strict=True))
    first_rows = sorted(first_beliefs)
    filtered = hidden_filter.filter_runs(
        features.findings,
        steps,
        np.array(first_rows, np.int64),
        np.array([first_beliefs[row] for row in first_rows]),
        None if outlived is None else state_hazards[:, outlived],
    )
    beliefs = hidden_filter.believe(features.findings, filtered.histories)
    return TrackedStates(*filtered, beliefs, hidden_filter.marginalise(beliefs), state_hazards)


def _count_steps(step: int, runs: Sequence[SliceRun], elapsed: Floats) -> Ints:
    """Return for each slice whether the hidden nodes take a step into it. Only an unfinished one may not."""
    steps = np.ones(len(elapsed), np.int64)
    for run, rows in rows_of_runs(runs):
        if run.as_of is not None:
            has_new_fact = run.as_of > run.start + (run.closed.stop - 1) * step
            is_in_step = elapsed[rows.stop - 1] >= run.closed.stop
            steps[rows.stop - 1] = is_in_step or (has_new_fact and moves_with_each_fact(step))
    return steps
