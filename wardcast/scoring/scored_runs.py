"""Scores many patients' slices in one pass, so that they share the cost of each array operation.

A *slice* is one time step of a patient's episode, and a *run* is consecutive slices of one episode. A *finding* is the
state of one node (a model feature) in a slice. An outage of a feed *withholds* findings: it makes them unobserved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.features.discretisation import ELIGIBLE, UNDECIDED
from wardcast.features.extraction import ExtractedSlices
from wardcast.features.outages import Outage
from wardcast.features.slice_runs import SliceRun, rows_of_runs
from wardcast.predictors.credible_intervals import BatchPrediction, predict_with_intervals
from wardcast.scoring.hidden_tracking import ResumedBeliefs, TrackedStates, track_hidden_states
from wardcast.scoring.run_rows import RunRows, StoredMatch, lay_out_runs, match_stored_slices
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.status import (
    INSUFFICIENT_STATUS,
    STALE_STATUS,
    STATUS_CODES,
    RiskStatusCode,
    compute_status_numbers,
)
from wardcast.versions.version import ModelVersion


@dataclass(frozen=True, eq=False)
class ScoredSlices:
    """The features and risks of some runs of slices, end to end. Each slice has a row.

    Attributes:
        extracted: The features.
        rows: Whose slice each row is, and when it ends.
        match: How the rows compare with the stored slices.
        stored_values: The values that a closed slice keeps. It has no columns unless the model `keeps_values`.
        eligibility: `ELIGIBLE`, `UNDECIDED` or `INELIGIBLE`. A spoiled slice counts as undecided, so it is not learned
            from, and is unlearned if it was.
        statuses: Places in `STATUS_CODES`, as at each slice's end.
        prediction: The hazards, risks and credible intervals.
        cautions: What must be shown with the risks; mostly empty.
        hidden: The outcomes' hidden parents, or None if there are none.

    """

    extracted: ExtractedSlices
    rows: RunRows
    match: StoredMatch
    stored_values: Floats
    eligibility: Ints
    statuses: Ints
    prediction: BatchPrediction
    cautions: Sequence[str]
    hidden: TrackedStates | None


class ScoredRun(NamedTuple):
    """The risks of one run of slices. Every field but the first has a row for each slice."""

    run: SliceRun
    statuses: list[RiskStatusCode]  # as at the slice's end
    eligibility: Ints
    risks: Floats  # slice x horizon
    credible_bounds: Floats  # slice x horizon x (low, high)


def score_slices(
    version: ModelVersion, extracted: ExtractedSlices, run_patients: Sequence[int], stored: SliceBatch | None = None
) -> ScoredSlices:
    """Return the risks of some extracted slices.

    `stored` has slices of the same patients, sorted, and `run_patients` each run's patient as a place in its ids. Where
    an outcome has a hidden parent, a run that does not start its episode needs the stored slice before it.
    """
    model = version.model
    features = extracted.features
    rows = lay_out_runs(extracted.run_batch, run_patients, model.layout.step)
    stored_values = features.values if model.keeps_values else features.values[:, :0]
    eligibility = np.where(extracted.is_spoiled, np.minimum(extracted.eligibility, UNDECIDED), extracted.eligibility)
    match = match_stored_slices(rows, features, stored_values, eligibility, stored)
    hidden = None
    if version.mixtures:
        hidden = track_hidden_states(version, extracted.runs, features, _find_resumed_beliefs(rows, match, stored))
        features = replace(features, histories=hidden.histories)
    prediction = predict_with_intervals(version.forecasts, features)
    if version.unestimated_outcomes:
        # A model with nothing to go on expects no onsets, so its guesses cannot make a live outcome feed look silent.
        prediction = prediction._replace(hazards=np.zeros_like(prediction.hazards))
    statuses = _judge_statuses(version, extracted, rows)
    cautions = version.list_cautions(features)
    return ScoredSlices(extracted, rows, match, stored_values, eligibility, statuses, prediction, cautions, hidden)


def score_runs(
    version: ModelVersion, runs: Sequence[SliceRun], outages: Sequence[Outage] = (), stored: SliceBatch | None = None
) -> Iterator[ScoredRun]:
    """Yield each run's risks, in order, worked out without what the `outages` leave unknown.

    If all the runs are one patient's, `stored` may have that patient's slices, as `score_slices` takes them.
    """
    for extracted in version.model.extractor.extract_in_groups(runs, outages):
        scored = score_slices(version, extracted, [0] * len(extracted.runs), stored)
        statuses = [STATUS_CODES[status] for status in scored.statuses.tolist()]
        _, risks, bounds = scored.prediction
        for run, rows in rows_of_runs(extracted.runs):
            yield ScoredRun(run, statuses[rows], scored.eligibility[rows], risks[rows], bounds[rows])


def filter_beliefs(version: ModelVersion, scored: ScoredSlices, stored: SliceBatch) -> tuple[Floats, Floats]:
    """Return the hidden nodes' distribution at the start and at the end of each slice, with no columns if it has none.

    A run carries on from the last of its stored slices that stays as it is, so a restart moves no belief. The rows of
    those slices mean nothing.
    """
    rows = scored.rows
    trajectory = version.trajectory
    if scored.hidden:
        return scored.hidden.histories[:, :-1], scored.hidden.beliefs
    if not (trajectory and version.model.trajectory):
        return np.empty((len(rows), 0)), np.empty((len(rows), 0))

    before = np.tile(trajectory.initial, (len(rows), 1))
    is_new = ~scored.match.is_kept
    starts_sequence = is_new & scored.match.follows_kept
    if len(resumed := np.flatnonzero(starts_sequence & (rows.numbers > 0))):
        before[resumed] = stored["belief"][rows.find_previous(resumed, stored)]

    stepped = np.flatnonzero(is_new & rows.has_begun)
    cases = version.model.trajectory.to_cases(scored.extracted.features.findings[stepped])
    after = np.empty_like(before)
    after[stepped] = trajectory.filter_sequences(cases, starts_sequence[stepped], before[stepped])
    continued = np.flatnonzero(is_new & ~starts_sequence)
    before[continued] = after[continued - 1]
    return before, np.where(rows.has_begun[:, None], after, before)


def warm_up(version: ModelVersion) -> None:
    """Have numba compile the scoring code now, so that no transaction stays open for the seconds that it takes."""
    extracted = version.model.extractor.extract([SliceRun(np.empty((0, 4)), 0, range(1))])
    score_slices(version, extracted, [0])
    if version.trajectory and version.model.trajectory:
        version.trajectory.beliefs(version.model.trajectory.to_cases(extracted.features.findings))


def _find_resumed_beliefs(rows: RunRows, match: StoredMatch, stored: SliceBatch | None) -> ResumedBeliefs | None:
    """Return what the stored slice before it carries into each row of a run, up to the run's first change."""
    if stored is None:
        return None
    resumed = np.flatnonzero(match.follows_kept & (rows.numbers > 0))
    previous = stored.records.take(rows.find_previous(resumed, stored))
    return ResumedBeliefs(resumed, previous["carried"], previous["state_hazards"])


def _judge_statuses(version: ModelVersion, extracted: ExtractedSlices, rows: RunRows) -> Ints:
    """Return each slice's status from its required inputs, its eligibility and what the model has to go on."""
    if version.unestimated_outcomes:
        return np.full(len(rows), INSUFFICIENT_STATUS)
    model = version.model
    read_times = rows.episode_starts + extracted.features.elapsed * model.layout.step
    statuses = compute_status_numbers(model.spec, extracted.requirement_times, read_times)
    statuses[extracted.eligibility != ELIGIBLE] = INSUFFICIENT_STATUS
    if any(extracted.withheld):
        for (_, run_rows), withheld in zip(rows_of_runs(extracted.runs), extracted.withheld, strict=True):
            if withheld:
                statuses[run_rows][withheld.blocked] = STALE_STATUS
    statuses[~rows.is_start_known] = INSUFFICIENT_STATUS
    return statuses
