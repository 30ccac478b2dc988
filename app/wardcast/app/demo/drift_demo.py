"""The ward of `wardcast demo --drift`, its model, and a running account of the loop."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from wardcast import simulation
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_chunk
from wardcast.ingest.files.spool import open_spool
from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.drift import build_drift_report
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
CHANGE_TIME = SIMULATION_START + 6 * DAY
_HISTORY = 8 * DAY


def load_scenario() -> WardScenario:
    return WardScenario.read(DRIFT_MODEL_FOLDER / "ward.yaml")


def fit_demo_model(*, needs_approval: bool = False) -> ModelSource:
    """Fit the model on other simulated patients, from before the change."""
    source = load_model_source(str(DRIFT_MODEL_FOLDER))
    if needs_approval:
        text = source.text.replace("approval: automatic", "approval: person")
        source = replace(source, text=text, spec=parse_spec(text, source.name))
    events = (
        Event("the simulated ward", body)
        for body in SimulatedWard(source.spec, load_scenario(), 1).advance_to(SIMULATION_START + _HISTORY)
    )
    with open_spool([read_chunk(EventReader(Layout(source.spec)), events)]) as spool:
        return replace(
            source,
            fitted=fit(source.text, source.name, source.spec, spool.facts_by_patient(source.spec), spool.last_known),
        )


@contextmanager
def narrate_drift(store: Store, stored: StoredModel) -> Iterator[None]:
    """Tell of the change, of each decision, and every other day of how the served model is doing."""
    entries_told, day_told = 0, 0

    def narrate() -> None:
        nonlocal entries_told, day_told
        with store.read() as connection:
            day = (models.load_progress(connection, stored.id).clock - SIMULATION_START) // DAY
            entries, drift = decisions.list_for_models(connection, [stored.id]), build_drift_report(connection, stored)
        lines = []
        if day_told < (CHANGE_TIME - SIMULATION_START) // DAY <= day:
            lines.append(
                "THE WARD CHANGES: in the half who get a drug, a fast heart now means well, and a slow one ill."
            )
        if day // 2 > day_told // 2 and drift.calibration and (now := drift.calibration[0]).slope is not None:
            figures = f"AUROC {now.auroc:.2f}, slope {now.slope:.2f}, observed/expected {now.observed_expected:.2f}"
            lines.append(f"Version {drift.model_version}, over {now.slices:,} recent risks: {figures}.")
        for i, entry in enumerate(entries[entries_told:], start=entries_told):
            # An alarm repeats until it is answered, so only the first of each round is told.
            before = [
                one["kind"] for one in entries[:i] if one["kind"] in ("alarm", "promoted", "refused", "abandoned")
            ]
            if entry["kind"] != "alarm" or before[-1:] != ["alarm"]:
                lines.append(describe_decision(entry))
        for line in lines:
            print(f"Day {day:2}  {line}", file=sys.stderr, flush=True)
        entries_told, day_told = len(entries), day

    log.setLevel(logging.ERROR)  # the account says the same, in order
    with run_periodically(0.5, narrate, "The account of the demo failed."):
        yield
