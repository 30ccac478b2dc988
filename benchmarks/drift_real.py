"""The drift detector on real stays of fold 1 at both hospitals, under `icu-sepsis` fitted on folds 2 to 4 and frozen.

    python -m benchmarks.drift_real --data FOLDER --work FOLDER

A frozen model's risks for a stay do not depend on the others. So one replay serves for every order of admission.
"""

import random
from collections import defaultdict
from statistics import median

from benchmarks.bench import wardcast
from benchmarks.stays import fitted, from_arguments, in_folds, read
from wardcast.ingest.files.physionet import ADMISSION_GAP
from wardcast.monitoring.assessment import assess_predictions
from wardcast.monitoring.predictions import RecordedPrediction, read_predictions
from wardcast.records.times import NEVER
from wardcast.store.database import open_store
from wardcast.store.records import patients
from wardcast.store.registry import models
from wardcast.versions.fitted_folder import write_folder

CHANGE, ORDERS = 3000, 41

if __name__ == "__main__":
    bench = from_arguments()
    model, path = bench.work / "fit-234", bench.work / "fold-1.db"
    write_folder(fitted([stay for name in "AB" for stay in in_folds(read(bench, name), (2, 3, 4))]), model)
    for old in bench.work.glob(f"{path.name}*"):
        old.unlink()
    summary = wardcast(
        "replay", bench.events("AB", "1"), "--model", model, "--store", path, "--frozen", "--first", "48h"
    )
    print(f"As it is: drift alarms {summary['drift_alarms']}, outages {summary['outages']}", flush=True)

    stays: dict[str, list[RecordedPrediction]] = defaultdict(list)
    with open_store(str(path)) as store, store.read() as connection:
        stored = models.load_by_name(connection, None)
        septic = {
            p: r.episodes[0].onsets[0] != NEVER for p, r in patients.stream_risks(connection, stored.id) if r.episodes
        }
        for row in read_predictions(connection, stored):
            if row.horizon_index == 0:
                stays[row.patient].append(row)
    step = stored.model.layout.step
    for removed in ("stays", "diagnoses"):
        delays = []
        for seed in range(ORDERS):
            draw, order = random.Random(seed), sorted(septic)
            draw.shuffle(order)
            gone = {p for i, p in enumerate(order) if i >= CHANGE and septic[p] and draw.random() >= 0.5}
            kept = [p for p in order if p not in gone or removed == "diagnoses"]
            rows = (
                row._replace(
                    time=i * ADMISSION_GAP + row.slice_number * step,
                    label=row.label and (0, 1.0) if p in gone else row.label,
                )
                for i, p in enumerate(kept)
                for row in stays[p]
            )
            admitted = [time // ADMISSION_GAP for time in assess_predictions(stored.model, rows, NEVER).drift_alarms]
            delays.append(min((stay - CHANGE for stay in admitted if stay >= CHANGE), default=float("inf")))
        print(f"Half the septic {removed} removed from stay {CHANGE:,}: delays of {delays[:5]} stays,", end=" ")
        print(f"median {median(delays[:5]):,}; over {ORDERS} orders, {median(delays):,}", flush=True)
