"""`icu-kidney` on the PhysioNet 2019 stays: fitted on folds 2 to 4 and frozen on fold 1, beside LightGBM.

    python -m benchmarks.kidney --data FOLDER --work FOLDER

Labels come from an independent calculation, and are compared with the store's. LightGBM has the values of the
model's nodes before they are cut into states, and stops early on a tenth of its training stays.
"""

import csv
import json
from dataclasses import asdict
from pathlib import Path

import lightgbm
import numpy as np

from benchmarks.bench import wardcast
from benchmarks.stays import FIRST, from_arguments
from tests.support.oracles.kdigo import onset_hour
from wardcast.evaluation.performance import measure_performance
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.slice_runs import SliceRun
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.chunks import read_files
from wardcast.ingest.files.physionet import find_stays
from wardcast.ingest.files.spool import open_spool
from wardcast.records.times import HOUR, NEVER
from wardcast.shipped import load_model_source
from wardcast.store.database import open_store
from wardcast.store.records import patients
from wardcast.store.registry import models

LAYOUT = Layout(load_model_source("icu-kidney", with_parameters=False).spec)


def node_values(events: Path, onsets: dict[str, float]) -> tuple[list[tuple[str, int]], np.ndarray, np.ndarray]:
    """Return each at-risk hour's patient and number, values and label."""
    keys, values, features = [], [], NodeValueCalculator(LAYOUT)
    with open_spool(read_files(EventReader(LAYOUT), [events], lambda *_: None)) as spool:
        for patient, standing in spool.facts_by_patient(LAYOUT.spec):
            [episode] = find_episodes(LAYOUT, facts := facts_to_array(LAYOUT, standing), spool.last_known + 1)
            if numbers := range(min(FIRST + 1, -((episode.start - episode.at_risk_until) // HOUR))):
                keys += [(patient, number) for number in numbers]
                values.append(features.compute([SliceRun(facts, episode.start, numbers)]).nodes)
    return keys, np.concatenate(values), np.array([onsets[patient] <= number + 24 for patient, number in keys])


if __name__ == "__main__":
    bench = from_arguments()
    work, sources = bench.work, [bench.hospital(name) for name in "AB"]
    onsets = {stay.name: onset_hour(stay.parse_rows()) for stay in find_stays(sources, (1, 2, 3, 4))}
    training = bench.events("AB", "234")
    wardcast("fit", "icu-kidney", training, "--first", f"{FIRST}h", "-o", work / "kidney-234")

    keys, values, labels = node_values(training, onsets)
    apart = np.array([int(patient[1:]) // 5 % 10 == 0 for patient, _ in keys])
    peer = lightgbm.train(
        {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 500, "num_threads": 1, "verbose": -1},
        lightgbm.Dataset(values[~apart], labels[~apart]),
        1000,
        [lightgbm.Dataset(values[apart], labels[apart])],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    for name in "AB":
        events, path = bench.events(name, "1"), work / f"kidney-{name}.db"
        for old in work.glob(f"{path.name}*"):
            old.unlink()
        options = "--frozen", "--first", f"{FIRST}h", "--predictions", path.with_suffix(".csv")
        summary = wardcast("replay", events, "--model", work / "kidney-234", "--store", path, *options)
        with open_store(str(path)) as store, store.read() as connection:
            found = {
                p: risk.episodes[0]
                for p, risk in patients.stream_risks(connection, models.load_by_name(connection, None).id)
            }
        # A value is taken in the middle of its hour. An episode that falls silent is censored before a later onset.
        hours = {p: np.inf if e.onsets[0] == NEVER else (e.onsets[0] - e.start) / HOUR + 0.5 for p, e in found.items()}
        differing = [p for p, hour in hours.items() if hour != onsets[p] and not found[p].censored]
        with path.with_suffix(".csv").open() as file:
            served = {(row["patient"], int(row["slice"])): row for row in csv.DictReader(file)}
        keys, values, labels = node_values(events, onsets)
        result = {"hospital": name, "stays": len(hours), "onsets": sum(np.isfinite(list(hours.values())).tolist())}
        result |= {"differing": len(differing), "outages": len(summary["outages"]), "alarms": summary["drift_alarms"]}
        for part, statuses in (("all hours", ("ok", "stale", "insufficient")), ("ok", ("ok",))):
            rows = [i for i, key in enumerate(keys) if key in served and served[key]["status"] in statuses]
            risks = {"wardcast": [float(served[keys[i]]["risk"]) for i in rows], "lightgbm": peer.predict(values[rows])}
            result[part] = {who: asdict(measure_performance(own, labels[rows])) for who, own in risks.items()}
        print(json.dumps(result), flush=True)
