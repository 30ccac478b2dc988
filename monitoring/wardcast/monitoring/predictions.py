"""The risks that were recorded as slices closed, beside what happened next."""

import csv
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TextIO

from msgspec import structs
from sqlalchemy import Connection

from wardcast.features.discretisation import ELIGIBLE, INELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.learning.undated_diagnoses import count_diagnoses
from wardcast.records.times import format_duration, format_instant
from wardcast.scoring.slices import PredictionLog
from wardcast.scoring.status import RiskStatusCode
from wardcast.spreadsheets import escape_formula
from wardcast.store.feeds import outages
from wardcast.store.records import patients, slices
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.versions.model import Model


class RecordedPrediction(NamedTuple):
    patient: str
    time: int
    slice_number: int
    horizon_index: int  # among the model's horizons
    prediction_log: PredictionLog
    label: tuple[int, float] | None  # with its weight; None if not released yet, or not a lesson
    episode: Episode
    onset_weight: float = 1.0  # how many episodes with the outcome each dated one stands for


def read_predictions(connection: Connection, stored: StoredModel) -> Iterator[RecordedPrediction]:
    """Yield each horizon of each slice that has a recorded risk and, as the facts now stand, may have been at risk.

    With too few dated onsets to stand for the undated ones, no slice has a label, since any figure would mislead.
    """
    spec, now = stored.model.spec, models.load_progress(connection, stored.id).clock
    outcomes = list(spec.outcomes)
    columns = [(outcomes.index(name), length, spec.outcomes[name].label_lag) for name, length in stored.model.horizons]
    episodes = {patient: risk.episodes for patient, risk in patients.stream_risks(connection, stored.id)}
    diagnosed = count_diagnoses(spec, chain.from_iterable(episodes.values()))
    is_judged = [counted.is_representative for counted in diagnosed]
    onset_weights = [counted.onset_weight for counted in diagnosed]
    stale, held = outages.load_stale_spans(connection, stored), outages.load_broken_spans(connection, stored)
    for patient, one in slices.stream_all(connection, stored.id):
        if not one.prediction_log or one.eligible == INELIGIBLE:
            continue
        episode = next((e for e in reversed(episodes.get(patient, ())) if e.start <= one.time), None)
        if not episode or not (one.findings or (one.time < episode.end and not all(episode.labelled))):
            continue
        record, teaches = one.prediction_log, one.eligible == ELIGIBLE and one.number >= spec.learning.from_slice
        if held and any(since <= one.time <= until for since, until in held):
            teaches = False
            if record.status == RiskStatusCode.OK and any(since <= one.time < until for since, until in stale):
                record = structs.replace(record, status=RiskStatusCode.STALE)
        for column, (outcome, length, lag) in enumerate(columns):
            if episode.may_precede_onset(outcome, one.time):
                released = teaches and is_judged[outcome] and one.time + length + lag < now
                label = episode.label(outcome, one.time, one.time + length) if released else None
                yield RecordedPrediction(
                    patient, one.time, one.number, column, record, label, episode, onset_weights[outcome]
                )


class PredictionsCsvWriter:
    """A CSV file of recorded risks. When it holds `several_models`, a last column names each row's model."""

    def __init__(self, file: TextIO, *, several_models: bool) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._several_models = several_models
        header = ["patient", "time", "slice", "outcome", "horizon", "status", "risk", "model_version"]
        self._writer.writerow([*header, "model"] if several_models else header)

    def write_through(self, model: Model, rows: Iterable[RecordedPrediction]) -> Iterator[RecordedPrediction]:
        """Yield each prediction after writing it, so that one pass over the store serves the file and the report."""
        stamp = lru_cache(maxsize=4096)(format_instant)
        horizons = [(outcome, format_duration(length)) for outcome, length in model.horizons]
        model_column = [model.name] if self._several_models else []
        for row in rows:
            moment = escape_formula(row.patient), stamp(row.time), row.slice_number
            answer = row.prediction_log.status, row.prediction_log.risks[row.horizon_index], row.prediction_log.version
            self._writer.writerow([*moment, *horizons[row.horizon_index], *answer, *model_column])
            yield row
