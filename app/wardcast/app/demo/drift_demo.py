"""The ward of `wardcast demo --drift`, its model, and a running commentary on how the model recovers.

At `CHANGE_TIME` a drug reverses what the heart rate means in half of the patients. The model's calibration drifts, an
alarm is raised, new models (*challengers*) are fitted on recent patients, and the best is promoted into service.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from wardcast import simulation
from wardcast.app.notes import notify
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_chunk
from wardcast.ingest.files.spool import open_spool
from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.drift import DriftReport, build_drift_report
from wardcast.phrases import phrase_count
from wardcast.records.events import Event
from wardcast.records.times import DAY
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log
from wardcast.shipped import ModelSource, load_model_source
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario
from wardcast.spec.loading import parse_spec
from wardcast.store.database import Store
from wardcast.store.registry import decisions, models
from wardcast.store.registry.models import StoredModel
from wardcast.studies.fit import fit

DRIFT_MODEL_FOLDER = Path(simulation.__file__).with_name("drifting")
_CHANGE_DAY = 6
CHANGE_TIME = SIMULATION_START + _CHANGE_DAY * DAY
_TRAINING_SPAN = 8 * DAY
_TRAINING_SEED = 1  # not the served ward's, so that the model is fitted on other patients
_NARRATION_INTERVAL_SECONDS = 0.5


def load_scenario() -> WardScenario:
    """Read how the drifting ward is simulated."""
    return WardScenario.read(DRIFT_MODEL_FOLDER / "ward.yaml")


def fit_demo_model(*, needs_approval: bool = False) -> ModelSource:
    """Fit the model on a ward that never changes. With `needs_approval`, only a person can promote a challenger."""
    source = load_model_source(str(DRIFT_MODEL_FOLDER))
    if needs_approval:
        text = source.text.replace("approval: automatic", "approval: person")
        source = replace(source, text=text, spec=parse_spec(text, source.name))
    ward = SimulatedWard(source.spec, load_scenario(), _TRAINING_SEED)
    events = (Event("the simulated ward", body) for body in ward.advance_to(SIMULATION_START + _TRAINING_SPAN))
    with open_spool([read_chunk(EventReader(Layout(source.spec)), events)]) as spool:
        fitted = fit(source.text, source.name, source.spec, spool.facts_by_patient(source.spec), spool.last_known)
    return replace(source, fitted=fitted)


@contextmanager
def narrate_drift(store: Store, stored: StoredModel) -> Iterator[None]:
    """While in the block, send a note of the change, of each decision, and every other day of the model's figures."""
    log.setLevel(logging.ERROR)  # the commentary says the same as the log, and in order
    narrator = _Narrator(store, stored)
    with run_periodically(_NARRATION_INTERVAL_SECONDS, narrator.narrate_news, "The account of the demo failed."):
        yield


class _Narrator:
    """Reads the store, and remembers how far its commentary has come."""

    def __init__(self, store: Store, stored: StoredModel) -> None:
        self._store = store
        self._stored = stored
        self._last_day = 0
        self._narrated_decisions = 0

    def narrate_news(self) -> None:
        """Send a note of all that has happened since the last call."""
        with self._store.read() as connection:
            day = (models.load_progress(connection, self._stored.id).clock - SIMULATION_START) // DAY
            history = decisions.list_for_models(connection, [self._stored.id])
            drift = build_drift_report(connection, self._stored)
        lines = []
        if self._last_day < _CHANGE_DAY <= day:
            lines.append(
                "THE WARD CHANGES: in the half who get a drug, a fast heart now means well, and a slow one ill."
            )
        if day // 2 > self._last_day // 2:
            lines += _describe_calibration(drift)
        for position in range(self._narrated_decisions, len(history)):
            if not _is_repeated_alarm(history[position], history[:position]):
                lines.append(describe_decision(history[position]))
        notify(*(f"Day {day:2}  {line}" for line in lines))
        self._narrated_decisions = len(history)
        self._last_day = day


def _describe_calibration(drift: DriftReport) -> list[str]:
    """Return a line on the calibration of the risks lately given, or no line while they are too few to judge."""
    if not drift.calibration or drift.calibration[0].slope is None:
        return []
    recent = drift.calibration[0]  # the model in service, over all patients
    figures = f"AUROC {recent.auroc:.2f}, slope {recent.slope:.2f}, observed/expected {recent.observed_expected:.2f}"
    return [f"Version {drift.model_version}, over {phrase_count(recent.slices, 'recent risk')}: {figures}."]


def _is_repeated_alarm(decision: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether this is an alarm that follows one which relearning has not answered yet."""
    kinds = [entry["kind"] for entry in earlier if entry["kind"] in ("alarm", "promoted", "refused", "abandoned")]
    return decision["kind"] == "alarm" and kinds[-1:] == ["alarm"]
