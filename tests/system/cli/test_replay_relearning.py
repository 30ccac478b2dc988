"""`wardcast replay --relearn` runs the whole drift loop, and comes to the same result however it is interrupted."""

import csv
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from tests.support.feeds.drifting_ward import demo_model
from tests.support.processes import run
from wardcast.app.demo.drift_demo import load_scenario
from wardcast.app.workflows import replay
from wardcast.app.workflows.replay_files import replay_files
from wardcast.errors import WardcastError
from wardcast.records.times import DAY
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard
from wardcast.store.registry import decisions
from wardcast.versions import fitted_folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The events of a ward that changes on its second day, and a model whose promotions need a person."""
    folder = tmp_path_factory.mktemp("drifting")
    source = demo_model(("approval: automatic", "approval: person\n  looks: [200, 400]"))
    fitted_folder.write_folder(source.fitted, folder / "model")
    ward = SimulatedWard(source.spec, load_scenario(), drift_start=SIMULATION_START + DAY)
    (folder / "ward.ndjson").write_bytes(b"\n".join(ward.advance_to(SIMULATION_START + 9 * DAY)))
    return folder


def replay_into(folder, name, **options):
    [summary] = replay_files(
        [str(folder / "model")],
        [folder / "ward.ndjson"],
        str(folder / f"{name}.db"),
        predictions=folder / f"{name}.csv",
        **options,
    )
    return summary


@pytest.fixture(scope="module")
def whole(folder):
    return replay_into(folder, "whole", relearn=True)


def test_a_challenger_that_passes_is_promoted_and_gives_the_next_risks(folder, whole):
    # The first job comes too soon after the change to have learned it.
    _, refused, fitted, promoted, *_ = whole["relearning"]["decisions"]
    assert ["drug", "heart_rate"] in fitted["details"]["challengers"]["new arcs"]["added"]
    assert (refused["kind"], promoted["kind"]) == ("refused", "promoted")
    assert promoted["text"].endswith("by a replay, in place of a person.")
    with (folder / "whole.csv").open() as file:
        later_versions = {int(row["model_version"]) for row in csv.DictReader(file) if row["time"] > promoted["clock"]}
    assert min(later_versions) == promoted["details"]["version"]

    options = ("--model", folder / "model", "--store", folder / "whole.db", "--relearn")
    printed = run("replay", folder / "ward.ndjson", *options).stdout  # it has nothing left to do
    assert promoted["text"] in printed
    assert "No person approved" in printed


def test_a_replay_that_dies_at_each_decision_resumes_to_the_same_result(folder, whole, monkeypatch):
    relearn = replay.relearn_during_replay
    died_at = set()

    def die_once_after_each_decision(store, connection, stored):
        last_id_before = decisions.last_id(connection, stored.id)
        relearn(store, connection, stored)
        last_id = decisions.last_id(connection, stored.id)
        if last_id != last_id_before and last_id not in died_at:
            died_at.add(last_id)
            raise KeyboardInterrupt

    monkeypatch.setattr(replay, "relearn_during_replay", die_once_after_each_decision)
    summary = None
    while not summary:
        with suppress(KeyboardInterrupt):
            summary = replay_into(folder, "killed", relearn=True)
    assert len(died_at) >= 4
    texts, whole_texts = ([entry["text"] for entry in each["relearning"]["decisions"]] for each in (summary, whole))
    assert texts == whole_texts
    assert (folder / "killed.csv").read_text() == (folder / "whole.csv").read_text()


def test_the_option_cannot_change_on_resuming_or_go_with_frozen(folder, whole):
    with pytest.raises(WardcastError, match="another --relearn"):
        replay_into(folder, "whole")
    with pytest.raises(WardcastError, match="cannot --relearn"):
        replay_into(folder, "frozen", frozen=True, relearn=True)


def test_a_schedule_starts_jobs_where_nothing_has_drifted(tmp_path):
    source = demo_model(("approval: automatic", "every: 3d\n  looks: [100]"))
    fitted_folder.write_folder(source.fitted, tmp_path / "model")
    ward = SimulatedWard(source.spec, load_scenario())
    (tmp_path / "ward.ndjson").write_bytes(b"\n".join(ward.advance_to(SIMULATION_START + 8 * DAY)))
    summary = replay_into(tmp_path, "steady", relearn=True)
    assert not summary["drift_alarms"]
    first, second = (entry["clock"] for entry in summary["relearning"]["decisions"] if entry["kind"] == "fitted")
    assert datetime.fromisoformat(second) - datetime.fromisoformat(first) == timedelta(days=3)
