"""The drift detector on real stays of fold 1 at both hospitals, under `icu-sepsis` fitted on folds 2 to 4 and frozen.

    python benchmarks/drift_real.py training_setA training_setB --work FOLDER

A frozen model's risks for a stay do not depend on the others. So one replay serves for every order of admission.
"""

import random
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path
from statistics import median

from icu import converted, fitted

from ingest.physionet import ADMISSION_GAP
from monitoring.calibration import assess
from monitoring.predictions import Prediction, predictions
from tests.processes import run_json
from wardcast.model.times import NEVER
from wardcast.store import models, patients
from wardcast.store.database import open_store

CHANGE = 3000

if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("sources", type=Path, nargs=2)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    events, path = arguments.work / "fold-1.ndjson", arguments.work / "fold-1.db"
    model = fitted(
        arguments.work / "fit-234", converted(arguments.work / "AB-234.ndjson", arguments.sources, (2, 3, 4))
    )
    converted(events, arguments.sources, (1,))
    summary = run_json("replay", events, "--model", model, "--store", path, "--frozen", "--first", "48h")
    print(f"As it is: drift alarms {summary['drift_alarms']}, outages {summary['outages']}", flush=True)

    stays: dict[str, list[Prediction]] = defaultdict(list)
    with open_store(str(path)) as store, store.read() as connection:
        stored = models.choose(connection, None)
        septic = {p: r.episodes[0].onsets[0] != NEVER for p, r in patients.risks(connection, stored.id) if r.episodes}
        for row in predictions(connection, stored):
            if row.column == 0:
                stays[row.patient].append(row)
    delays = []
    for seed in range(5):
        draw, order = random.Random(seed), sorted(septic)
        draw.shuffle(order)
        kept = [p for i, p in enumerate(order) if i < CHANGE or not septic[p] or draw.random() < 0.5]
        step = stored.model.layout.step
        rows = (
            row._replace(time=i * ADMISSION_GAP + row.number * step) for i, p in enumerate(kept) for row in stays[p]
        )
        admitted = [time // ADMISSION_GAP for time in assess(stored.model, rows).drift_alarms]
        delays.append(min((stay - CHANGE for stay in admitted if stay >= CHANGE), default=float("inf")))
        print(f"Half the sepsis cases removed from stay {CHANGE:,} of {len(kept):,}: alarms at stays {admitted}")
    print(f"Median delay: {median(delays):,} stays")
