"""Prints `icu-kidney`'s figures on the PhysioNet 2019 stays: fitted on folds 2 to 4, frozen on fold 1, beside LightGBM.

    python -m benchmarks.kidney --data FOLDER --work FOLDER

Labels come from an independent calculation of the KDIGO criteria for kidney injury, and are compared with the store's.
LightGBM has the values of the model's nodes before they are cut into states, and stops early on a tenth of its
training stays.
"""

import csv
import json
from collections.abc import Mapping
from dataclasses import asdict
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.stays import LAST_HOUR, TEST_FOLDS, TRAINING_FOLDS
from benchmarks.harness.workspace import Workspace, delete_store
from tests.support.oracles.kdigo import onset_hour
from tests.support.spools import spool_files
from wardcast.arrays import Floats, Mask
from wardcast.evaluation.performance import measure_performance
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.slice_runs import SliceRun
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.physionet import find_stays
from wardcast.records.times import HOUR, NEVER
from wardcast.shipped import load_model_source
from wardcast.store.database import open_store
from wardcast.store.records import patients
from wardcast.store.registry import models

LAYOUT = Layout(load_model_source("icu-kidney", with_parameters=False).spec)
HORIZON_HOURS = 24
STATUSES_BY_PART = {"all hours": ("ok", "stale", "insufficient"), "ok": ("ok",)}

OnsetHours = Mapping[str, float]
"""For each stay, the hour in which kidney injury began by the independent calculation, or infinity."""


class KidneyHours(NamedTuple):
    """The hours in which some stays were at risk. Each field has a row for each."""

    keys: list[tuple[str, int]]  # the patient, and the hours since admission
    node_values: Floats
    labels: Mask


def read_hours(events_file: Path, onset_hours: OnsetHours) -> KidneyHours:
    """Return the at-risk hours of the stays in a file, up to `LAST_HOUR` of each."""
    calculator = NodeValueCalculator(LAYOUT)
    keys = []
    node_values = []
    with spool_files(EventReader(LAYOUT), events_file) as spool:
        for patient_id, patient_facts in spool.facts_by_patient(LAYOUT.spec):
            facts = facts_to_array(LAYOUT, patient_facts)
            [episode] = find_episodes(LAYOUT, facts, spool.last_known + 1)
            hours_at_risk = -((episode.start - episode.at_risk_until) // HOUR)  # rounded up
            if hours := range(min(LAST_HOUR + 1, hours_at_risk)):
                keys += [(patient_id, hour) for hour in hours]
                node_values.append(calculator.compute([SliceRun(facts, episode.start, hours)]).nodes)
    labels = np.array([onset_hours[patient_id] <= hour + HORIZON_HOURS for patient_id, hour in keys])
    return KidneyHours(keys, np.concatenate(node_values), labels)


def fit_peer(training: KidneyHours) -> lightgbm.Booster:
    """Fit LightGBM until it stops improving on a tenth of the stays."""
    stay_numbers = np.array([int(patient_id[1:]) for patient_id, _ in training.keys])
    is_validation = stay_numbers // 5 % 10 == 0  # a tenth of each fold, which is the number modulo 5
    return lightgbm.train(
        {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 500, "num_threads": 1, "verbose": -1},
        lightgbm.Dataset(training.node_values[~is_validation], training.labels[~is_validation]),
        num_boost_round=1000,
        valid_sets=[lightgbm.Dataset(training.node_values[is_validation], training.labels[is_validation])],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )


def compare_onsets(store_path: Path, onset_hours: OnsetHours) -> dict[str, int]:
    """Count a store's stays, their onsets, and the stays whose onset differs from the independent calculation's."""
    with open_store(str(store_path)) as store, store.read() as connection:
        model_id = models.load_by_name(connection, None).id
        episodes = {patient_id: risk.episodes[0] for patient_id, risk in patients.stream_risks(connection, model_id)}
    counts = {"stays": len(episodes), "onsets": 0, "differing": 0}
    for patient_id, episode in episodes.items():
        stored_hour = inf
        if episode.onsets[0] != NEVER:
            stored_hour = (episode.onsets[0] - episode.start) / HOUR + 0.5  # a value is taken in the middle of its hour
            counts["onsets"] += 1
        # An episode that falls silent is censored before a later onset, so it may rightly differ.
        if stored_hour != onset_hours[patient_id] and not episode.censored:
            counts["differing"] += 1
    return counts


def compare_risks(predictions_file: Path, hours: KidneyHours, peer: lightgbm.Booster) -> dict[str, Any]:
    """Return both sides' figures over the hours that a replay recorded, and over those whose risk was shown."""
    with predictions_file.open() as file:
        recorded = {(row["patient"], int(row["slice"])): row for row in csv.DictReader(file)}
    figures = {}
    for part, statuses in STATUSES_BY_PART.items():
        rows = [row for row, key in enumerate(hours.keys) if key in recorded and recorded[key]["status"] in statuses]
        wardcast_risks = [float(recorded[hours.keys[row]]["risk"]) for row in rows]
        lightgbm_risks = np.asarray(peer.predict(hours.node_values[rows]))
        figures[part] = {
            "wardcast": asdict(measure_performance(wardcast_risks, hours.labels[rows])),
            "lightgbm": asdict(measure_performance(lightgbm_risks, hours.labels[rows])),
        }
    return figures


def main(workspace: Workspace) -> None:
    """Print a line of JSON for each hospital."""
    stays = find_stays([workspace.hospital_archive(hospital) for hospital in "AB"], TEST_FOLDS + TRAINING_FOLDS)
    onset_hours = {stay.name: onset_hour(stay.parse_rows()) for stay in stays}
    training_file = workspace.events_file("AB", "234")
    fitted_folder = workspace.work / "kidney-234"
    run_wardcast("fit", "icu-kidney", training_file, "--first", f"{LAST_HOUR}h", "-o", fitted_folder)
    peer = fit_peer(read_hours(training_file, onset_hours))

    for hospital in "AB":
        events_file = workspace.events_file(hospital, "1")
        store_path = workspace.work / f"kidney-{hospital}.db"
        predictions_file = store_path.with_suffix(".csv")
        delete_store(store_path)
        options = ["--frozen", "--first", f"{LAST_HOUR}h", "--predictions", predictions_file]
        summary = run_wardcast("replay", events_file, "--model", fitted_folder, "--store", store_path, *options)
        result = {
            "hospital": hospital,
            **compare_onsets(store_path, onset_hours),
            "outages": len(summary["outages"]),
            "alarms": summary["drift_alarms"],
            **compare_risks(predictions_file, read_hours(events_file, onset_hours), peer),
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(Workspace.from_command_line())
