"""`wardcast replay` as a command: its report, its drift alarms, resuming it, and its results on real stays."""

import csv
import json
import sqlite3
import subprocess
from contextlib import closing, suppress
from itertools import groupby
from random import Random

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.feeds import fhir
from tests.support.feeds.worlds import known
from tests.support.pipeline import MODELS, Pipeline, source
from tests.support.processes import COMMAND, environment, run, run_json, wait_for
from tests.support.spools import spool_files
from wardcast import shipped
from wardcast.monitoring.calibration_tracker import CalibrationTracker
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import DAY
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario
from wardcast.store.learning import calibration
from wardcast.store.registry import decisions


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    ward = SimulatedWard(
        source("icu-sepsis").spec, WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml")
    )
    (folder / "ward.ndjson").write_bytes(b"\n".join([*ward.advance_to(SIMULATION_START + 10 * DAY), b"not an event"]))
    summary = run_json(*replay(folder / "ward.ndjson", folder / "whole"))
    return folder, summary


def replay(events, name, model="icu-sepsis"):
    return "replay", events, "--model", model, "--store", f"{name}.db", "--predictions", f"{name}.csv"


def assert_same_outcome(first, second):
    assert first.with_suffix(".csv").read_text() == second.with_suffix(".csv").read_text()
    with Pipeline(first.with_suffix(".db")) as a, Pipeline(second.with_suffix(".db")) as b:
        assert (a.findings(), a.lessons()) == (b.findings(), b.lessons())
        for name, learned in a.updater.version.learned.items():
            assert learned.local_counts.values == pytest.approx(
                b.updater.version.learned[name].local_counts.values, rel=1e-9
            )


def test_a_replay_learns_and_reports(simulated):
    folder, summary = simulated
    assert summary["model_version"] > 5
    assert (summary["refused"], summary["holds"]) == (1, [])
    assert summary["performance"][0]["auroc"] > 0.7
    lines = (folder / "whole.csv").read_text().splitlines()
    assert lines[0] == "patient,time,slice,outcome,horizon,status,risk,model_version"
    assert lines[3].startswith("sim-1,2025-01-01T01:00:00Z,1,sepsis,6h,ok,0.0")


def test_a_killed_replay_resumes_to_the_same_result(simulated):
    folder, whole_summary = simulated
    arguments = replay(folder / "ward.ndjson", folder / "killed")

    def versions():
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{folder}/killed.db?mode=ro", uri=True)) as store:
            return store.execute("SELECT count(*) FROM versions").fetchone()[0]
        return 0

    for reached in (2, 4):
        with subprocess.Popen(
            [*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL, env=environment()
        ) as process:
            wait_for(lambda reached=reached: versions() >= reached)
            process.kill()
    summary = run_json(*arguments)
    assert 0 < summary["applied_before"] < summary["events"] - 1
    assert run_json("dead-letters", "list", "--store", folder / "killed.db")["total"] == 1
    assert whole_summary["drift_alarms"], "the shipped model was not fitted on this ward"
    assert summary["drift_alarms"] == whole_summary["drift_alarms"]
    assert_same_outcome(folder / "killed", folder / "whole")


def test_a_shuffled_file_with_repeats_replays_to_the_same_result(simulated):
    folder, _ = simulated
    lines = (folder / "ward.ndjson").read_text().splitlines()
    lines += lines[::7]
    Random(0).shuffle(lines)
    (folder / "shuffled.ndjson").write_text("\n".join(lines))
    run(*replay(folder / "shuffled.ndjson", folder / "shuffled"))
    assert_same_outcome(folder / "shuffled", folder / "whole")


def test_versions_can_be_listed_shown_and_exported(simulated, tmp_path):
    folder, summary = simulated
    store = ("--store", folder / "whole.db")
    newest = summary["model_version"]
    listed = run_json("model", "list", *store)
    assert [row["version"] for row in listed] == list(range(1, newest + 1))
    assert listed[-1]["revisions"] == [[1, newest - 1]]
    assert sum(row["lessons"] or 0 for row in listed) == run_json("lessons", "status", *store)["lessons"]["learned"]
    shown = run("model", "show", *store).stdout
    assert ("heart_rate" in shown, "°C, the odds are ×" in shown) == (True, True)
    assert "no version 99" in run("model", "show", 99, *store, ok=False).stderr
    run("model", "export", 3, *store, "-o", tmp_path)
    shown = [
        run_json("model", "show", *where)["networks"]["sepsis:6h"]["nodes"]
        for where in [(3, *store), ("--model", tmp_path)]
    ]
    assert [(n["table"], n["weight"]) for n in shown[0].values()] == [
        (n["table"], n["weight"]) for n in shown[1].values()
    ]


def test_an_id_that_looks_like_a_formula_stays_text_and_an_input_is_never_overwritten(tmp_path):
    events = fhir.write(tmp_path / "e.ndjson", fhir.admitted(2, "=1+1"))
    run(*replay(events, tmp_path / "s"))
    assert (tmp_path / "s.csv").read_text().splitlines()[1].startswith("'=1+1,")
    failed = run(*replay(events, tmp_path / "s")[:-1], events, "--json", ok=False)
    assert "inputs" in json.loads(failed.stdout)["error"]


def test_a_replay_serves_a_preliminary_value_until_its_correction_is_issued(tmp_path, pipeline):
    first = fhir.measured("lactate", 9, 2, issued=2.5, status="preliminary")
    events = [*fhir.admitted(12), first, fhir.measured("lactate", 1, 2, issued=8.5, id=first["id"])]
    live = pipeline()
    for event in sorted(events, key=known):
        live.send([event])
    arguments = replay(fhir.write(tmp_path / "e.ndjson", events), tmp_path / "s")
    run(*arguments)
    with Pipeline(tmp_path / "s.db") as replayed:
        assert replayed.records() == live.records()
    assert "another --first" in run(*arguments, "--first", "2h", ok=False).stderr


CHANGE_HOUR = 48
LAST_HOUR = 120


def write_pulse_ward(path, later_hazard):
    """Write six-hour stays, four an hour, with a pulse for which the model `pulse` gives an hourly risk of 9%.

    That risk is true until `CHANGE_HOUR`, and from then on the true one is `later_hazard`.
    """
    random = Random(0)
    events = []
    for number in range(4 * LAST_HOUR):
        who = f"p{number}"
        start = number // 4
        events += [fhir.patient(who), fhir.stay(who, start, start + 6)]
        events += [fhir.measured("heart_rate", 110, start + hour, who) for hour in (0, 3)]
        for hour in range(start, start + 6):
            if random.random() < (0.09 if hour < CHANGE_HOUR else later_hazard):
                events.append(fhir.sepsis(hour + 0.5, who=who))
                break
    return fhir.write(path, events)


def replay_pulse_ward(folder, later_hazard, *options):
    events = write_pulse_ward(folder / "ward.ndjson", later_hazard)
    return run_json(*replay(events, folder / "replayed", MODELS / "pulse.yaml"), *options)


def stored_alarms(pipeline):
    with pipeline.store.read() as connection:
        entries = decisions.list_for_models(connection, [pipeline.stored.id])
    alarms = [entry["details"] for entry in entries if entry["kind"] == "alarm"]
    return sorted((alarm["at"], alarm["copy"], alarm["risks"]) for alarm in alarms)


def stored_calibration(pipeline):
    with pipeline.store.read() as connection:
        return calibration.load_metrics(connection, pipeline.stored.id)


@pytest.fixture(scope="module")
def drifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drifted")
    return folder, replay_pulse_ward(folder, later_hazard=0.3)


def test_a_drifting_feed_raises_an_alarm_within_a_day_and_a_steady_one_raises_none(drifted, tmp_path):
    _, summary = drifted
    assert fhir.stamp(CHANGE_HOUR) < summary["drift_alarms"][0] < fhir.stamp(CHANGE_HOUR + 24)
    assert replay_pulse_ward(tmp_path, later_hazard=0.09)["drift_alarms"] == []


def test_a_replay_reports_the_alarms_that_the_live_service_raises(drifted, pipeline):
    folder, summary = drifted
    live = pipeline("pulse")
    tracker = CalibrationTracker(live.store, live.stored)
    with spool_files(live.reader, folder / "ward.ndjson") as spool:
        resources = ResourceBatch.concatenate(spool.batches_in_time_order()).to_resources()
        for known_time, simultaneous in groupby(resources, key=lambda resource: resource.known_time_range()[0]):
            live.updater.apply(list(simultaneous), known_time)
            tracker.step()
        live.updater.apply((), spool.last_known + 1)
        tracker.step()

    live_alarms = stored_alarms(live)
    assert {(copy, risks) for _, copy, risks in live_alarms} == {("served", "too low"), ("frozen", "too low")}
    assert summary["drift_alarms"] == sorted({time for time, _, _ in live_alarms})
    with Pipeline(folder / "replayed.db", "pulse") as replayed:
        assert stored_calibration(replayed) == stored_calibration(live)
        CalibrationTracker(replayed.store, replayed.stored).step()  # as a service that takes the store over
        assert stored_alarms(replayed) == live_alarms


@pytest.mark.parametrize(("options", "is_alarmed"), [((), False), (("--frozen",), True)])
def test_a_dead_outcome_feed_is_taken_for_drift_only_under_a_frozen_model(tmp_path, options, is_alarmed):
    summary = replay_pulse_ward(tmp_path, 0, *options)
    assert bool(summary["drift_alarms"]) == is_alarmed


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    archive = data / "physionet2019" / "hospital-b.tar.xz"
    run("convert", "physionet2019", archive, "--fold", 2, "--stays", 600, "-o", folder / "b.ndjson.gz")
    run("fit", "icu-sepsis", folder / "b.ndjson.gz", "--first", "48h", "-o", folder / "fit")
    return folder, archive, run_json(*replay(folder / "b.ndjson.gz", folder / "b", folder / "fit"), "--first", "48h")


def test_on_real_stays_streaming_counts_equal_the_fits(real):
    folder = real[0]
    fitted = shipped.load_model_source(str(folder / "fit"))
    with Pipeline(folder / "b.db", fitted, max_elapsed=2 * DAY) as streamed:
        streamed.learn_all()
        for interval in streamed.model.intervals:
            counts = streamed.updater.version.learned[interval.name].local_counts.values
            assert counts.sum() > 10**6
            assert np.array_equal(counts, fitted.fitted.version.learned[interval.name].total_counts.values)


def test_on_real_stays_the_at_risk_hours_and_labels_are_the_challenges(real):
    from wardcast.ingest.files.physionet import find_stays

    folder, archive, summary = real
    wanted = {}
    for stay in find_stays([archive], [2])[:600]:
        rows = stay.parse_rows()
        first = next((row["ICULOS"] for row in rows if row["SepsisLabel"]), None)
        last = int(rows[-1]["ICULOS"] if first is None else first + 5)
        if rows[0]["Age"] >= 18:
            wanted |= {(stay.name, k): first is not None and k >= first for k in range(1, min(last, 48) + 1)}
    with (folder / "b.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["horizon"] == "6h" and row["slice"] != "0"]
    risks = {(row["patient"], int(row["slice"])): float(row["risk"]) for row in rows}
    assert risks.keys() == wanted.keys()
    auroc = roc_auc_score(list(wanted.values()), [risks[key] for key in wanted])
    assert summary["performance"][0]["auroc"] == pytest.approx(auroc, abs=0.002)
    assert auroc > 0.75


def test_the_organ_states_keep_their_clinical_order(simulated):
    with Pipeline(simulated[0] / "whole.db") as learned:
        for version in (source("icu-sepsis").fitted.version, learned.updater.version):
            network = version.learned["trajectory"].posterior
            worst_is_lowest = {"mean_bp_now", "systolic_bp_now", "spo2_now", "pf_ratio_now", "urine_rate_now"}
            for name in (name for name in network.structure.names if name.endswith("_now")):
                worst = network.table(name)[:, 0 if name in worst_is_lowest else -1]
                assert worst[0] < worst[1] < worst[2], name
