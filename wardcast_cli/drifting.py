"""The ward of `wardcast demo --drift`, its model, and a running account of the loop."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ingest.chunks import pack
from ingest.reader import Reader
from ingest.spool import spooled
from monitoring.drift import report
from monitoring.narration import told
from wardcast import simulation
from wardcast.model.events import Event
from wardcast.model.layout import Layout
from wardcast.model.modelfile import parse_spec
from wardcast.model.times import DAY
from wardcast.service.logs import log
from wardcast.service.periodic import every
from wardcast.shipped import Source, find
from wardcast.simulation.ward import START, Scenario, Ward
from wardcast.store import decisions, models
from wardcast.store.database import Store
from wardcast.store.models import StoredModel
from wardcast.studies.fit import fit

FOLDER = Path(simulation.__file__).with_name("drifting")
CHANGE = START + 6 * DAY
_HISTORY = 8 * DAY


def scenario() -> Scenario:
    return Scenario.read(FOLDER / "ward.yaml")


def fitted_source(*, by_person: bool = False) -> Source:
    """Fit the model on other simulated patients, from before the change."""
    source = find(str(FOLDER))
    if by_person:
        text = source.text.replace("approval: automatic", "approval: person")
        source = replace(source, text=text, spec=parse_spec(text, source.name))
    events = (Event("the simulated ward", body) for body in Ward(source.spec, scenario(), 1).until(START + _HISTORY))
    with spooled([pack(Reader(Layout(source.spec)), events)]) as spool:
        return replace(
            source, fitted=fit(source.text, source.name, source.spec, spool.by_patient(source.spec), spool.last_known)
        )


@contextmanager
def narrated(store: Store, stored: StoredModel) -> Iterator[None]:
    """Tell of the change, of each decision, and every other day of how the served model is doing."""
    entries_told, day_told = 0, 0

    def narrate() -> None:
        nonlocal entries_told, day_told
        with store.read() as connection:
            day = (models.reached(connection, stored.id).clock - START) // DAY
            entries, drift = decisions.of_models(connection, [stored.id]), report(connection, stored)
        lines = []
        if day_told < (CHANGE - START) // DAY <= day:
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
                lines.append(told(entry))
        for line in lines:
            print(f"Day {day:2}  {line}", file=sys.stderr, flush=True)
        entries_told, day_told = len(entries), day

    log.setLevel(logging.ERROR)  # the account says the same, in order
    with every(0.5, narrate, "The account of the demo failed."):
        yield
