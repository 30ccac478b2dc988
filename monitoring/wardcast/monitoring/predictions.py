"""Reads back the risks that were recorded as slices (time steps) closed, each beside what happened next.

`wardcast replay` passes them to `assessment.py` for its report, and writes them to its `--predictions` file.

An *episode* is one period in which a patient is at risk, a slice's *findings* are its discretised features, and a
*lesson* is a slice that the model may learn from. The *label lag* is how long a diagnosis may take to arrive.
"""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TextIO

import numpy as np
from sqlalchemy import Connection

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.discretisation import ELIGIBLE, INELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.features.outages import is_within_spans
from wardcast.learning.undated_diagnoses import DiagnosisCounts, count_diagnoses
from wardcast.records.horizons import format_horizon
from wardcast.records.times import format_instant
from wardcast.scoring.episode_rows import EpisodeRows
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.status import OK_STATUS, STALE_STATUS, STATUS_CODES
from wardcast.spreadsheets import escape_formula
from wardcast.store.feeds import outages
from wardcast.store.records import patients, slices
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.versions.model import Model

RowWriter = Callable[[list[object]], object]


class HorizonLabels(NamedTuple):
    """What followed some slices, within one horizon. Each array has an entry for each slice."""

    is_predicted: Mask  # it may lie before the outcome's onset, so its risk at this horizon counts
    has_label: Mask  # it is predicted, it is a lesson, and its label is final
    labels: Ints
    # The share of the horizon that was observed, times the slice's own weight. An episode with a dated outcome is
    # weighted up, to make up for those whose outcome came without a date, which have no labels.
    sample_weights: Floats


class RecordedPredictions(NamedTuple):
    """Some whole patients' slices that have recorded risks, in order of patient and time, with what happened next."""

    slices: SliceBatch
    episode_rows: EpisodeRows  # of the same slices
    horizons: list[HorizonLabels]

    def find_shown_risks(self, horizon_index: int) -> Floats:
        """Return each slice's risk at a horizon, or NaN if its status kept it from being shown."""
        return np.where(self.slices["status"] == OK_STATUS, self.slices["risks"][:, horizon_index], np.nan)


def read_predictions(connection: Connection, stored: StoredModel) -> Iterator[RecordedPredictions]:
    """Yield, in chunks, the slices that have a recorded risk and, by what is known now, may have been at risk.

    A slice has a label once its horizon and the label lag have passed, unless its risk was recorded on a broken feed.
    If too few of an outcome's diagnoses have a date of onset, no slice has a label, since any figure would mislead.
    """
    model = stored.model
    now = models.load_progress(connection, stored.id).clock
    all_episodes = (episode for _, risk in patients.stream_risks(connection, stored.id) for episode in risk.episodes)
    diagnosis_counts = count_diagnoses(model.spec, all_episodes)
    broken_spans = outages.load_broken_spans(connection, stored)
    stale_spans = outages.load_stale_spans(connection, stored)  # those of them in which a required input was lost

    for batch, episodes_by_id in _stream_slices_with_episodes(connection, stored):
        served, rows = _select_at_risk(batch, episodes_by_id)
        if not len(served):
            continue
        is_broken = is_within_spans(rows.times, broken_spans)
        is_stale = is_broken & is_within_spans(rows.times, [(since, until - 1) for since, until in stale_spans])
        served["status"][is_stale & (served["status"] == OK_STATUS)] = STALE_STATUS
        is_lesson = (served["eligibility"] == ELIGIBLE) & (served["number"] >= model.spec.learning.from_slice)
        horizons = [
            _label_horizon(model, horizon, rows, served["number"], is_lesson & ~is_broken, diagnosis_counts, now)
            for horizon in model.horizons
        ]
        yield RecordedPredictions(served, rows, horizons)


def _stream_slices_with_episodes(
    connection: Connection, stored: StoredModel
) -> Iterator[tuple[SliceBatch, dict[str, Sequence[Episode]]]]:
    """Yield every batch of slices with its patients' episodes. Both tables are read in order of id, side by side."""
    risks = patients.stream_risks(connection, stored.id)
    patient_and_risk = next(risks, None)
    for batch in slices.stream_batches(connection, stored):
        episodes_by_id: dict[str, Sequence[Episode]] = {}
        while patient_and_risk and patient_and_risk[0] <= batch.patient_ids[-1]:
            patient_id, risk = patient_and_risk
            episodes_by_id[patient_id] = risk.episodes
            patient_and_risk = next(risks, None)
        yield batch, episodes_by_id
    deque(risks, maxlen=0)  # reading the rest closes its cursor while the transaction is open


def _select_at_risk(
    batch: SliceBatch, episodes_by_id: Mapping[str, Sequence[Episode]]
) -> tuple[SliceBatch, EpisodeRows]:
    """Return the served slices that may have been at risk, each as a row of the latest episode that had begun."""
    times = batch["time"].copy()
    edges = batch.patients.searchsorted(np.arange(len(batch.patient_ids) + 1)).tolist()
    episodes: list[Episode] = []
    owners = np.full(len(batch), -1)
    for patient_id, start, stop in zip(batch.patient_ids, edges, edges[1:], strict=False):
        for episode in episodes_by_id.get(patient_id, ()):
            owners[start + times[start:stop].searchsorted(episode.start) : stop] = len(episodes)
            episodes.append(episode)

    candidates = np.flatnonzero((owners >= 0) & batch["is_served"] & (batch["eligibility"] != INELIGIBLE))
    rows = EpisodeRows(episodes, owners[candidates], times[candidates])
    # A slice that is marked as not at risk may have been, if it lies in an episode whose outcome has no date.
    doubtful_until = rows.look_up(lambda episode: episode.start if all(episode.labelled) else episode.end)
    is_kept = batch["is_at_risk"][candidates] | (rows.times < doubtful_until)
    return batch.select(candidates[is_kept]), rows.select(is_kept)


def _label_horizon(
    model: Model,
    horizon: tuple[str, int],
    rows: EpisodeRows,
    slice_numbers: Ints,
    is_lesson: Mask,
    diagnosis_counts: Sequence[DiagnosisCounts],
    now: int,
) -> HorizonLabels:
    """Return the labels and weights of some slices at one of the model's horizons."""
    outcome_name, length = horizon
    interval = next(interval for interval in model.intervals if interval.outcome_name == outcome_name)
    outcome = interval.outcome
    outcome_spec = interval.outcome_spec
    counts = diagnosis_counts[outcome]

    is_predicted = rows.find_leading(lambda episode, time: episode.may_precede_onset(outcome, time))
    is_released = rows.find_leading(
        lambda episode, time: episode.release_time(outcome, outcome_spec, time, length) < now
    )
    labels, shares = rows.label(outcome, 0, length)
    has_label = is_predicted & is_lesson & is_released & (shares > 0) & counts.is_representative

    # All of an outcome's intervals weigh slices alike.
    slice_weights = np.array([interval.weigh_slice(number) for number in range(slice_numbers.max() + 1)])
    episode_weights = rows.look_up(lambda episode: counts.onset_weight if episode.has_outcome(outcome) else 1.0)
    return HorizonLabels(is_predicted, has_label, labels, shares * slice_weights[slice_numbers] * episode_weights)


def make_csv_row_writer(file: TextIO) -> RowWriter:
    """Return a function that writes a row of predictions as CSV, keeping its first cell, the patient, as text."""
    writer = csv.writer(file, lineterminator="\n")
    return lambda cells: writer.writerow([escape_formula(cells[0]), *cells[1:]])


class PredictionsWriter:
    """A table of recorded risks. When it holds `several_models`, a last column names each row's model."""

    def __init__(self, write_row: RowWriter, *, several_models: bool) -> None:
        """`write_row` is given the headings, and later each row."""
        self._write_row = write_row
        self._several_models = several_models
        header: list[object] = ["patient", "time", "slice", "outcome", "horizon", "status", "risk", "model_version"]
        self._write_row([*header, "model"] if several_models else header)

    def write_through(self, model: Model, chunks: Iterable[RecordedPredictions]) -> Iterator[RecordedPredictions]:
        """Yield each chunk after writing it, so that one pass over the store serves the file and the report."""
        format_time = lru_cache(maxsize=4096)(format_instant)
        horizon_cells = [(outcome, format_horizon(length)) for outcome, length in model.horizons]
        model_cells = [model.name] if self._several_models else []
        for chunk in chunks:
            served = chunk.slices
            rows, horizons = np.column_stack([horizon.is_predicted for horizon in chunk.horizons]).nonzero()
            columns = (
                served.patients[rows],
                served["time"][rows],
                served["number"][rows],
                horizons,
                served["status"][rows],
                served["risks"][rows, horizons],
                served["version"][rows],
            )
            for patient, time, number, horizon, status, risk, version in zip(
                *map(np.ndarray.tolist, columns), strict=True
            ):
                slice_cells = [served.patient_ids[patient], format_time(time), number]
                self._write_row(
                    [*slice_cells, *horizon_cells[horizon], STATUS_CODES[status], risk, version, *model_cells]
                )
            yield chunk
