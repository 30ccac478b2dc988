"""A store whose clock has jumped is mended with nothing else lost, and the commands keep one from jumping."""

import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import measured, sepsis
from tests.support.feeds.steady_ward import SteadyWard
from tests.support.pipeline import MODELS, Pipeline, source
from tests.support.processes import run as command
from tests.support.processes import run_json
from wardcast.errors import WardcastError
from wardcast.records.times import wall_clock_time
from wardcast.store.registry import models
from wardcast.updater.lifecycle.registration import register_model
from wardcast.updater.lifecycle.rewinding import apply_rewind, plan_rewind

IN_2072 = 48 * 365 * 24
WARD = SteadyWard(["heart_rate", "mean_bp"])
ONSETS = [sepsis(hour, who=f"p{bed}") for bed, hour in enumerate([12, 30, 50])]
HISTORY = WARD.admissions() + WARD.measurements(0, 60) + ONSETS
PULSE = MODELS / "pulse.yaml"


def replayed(path, events, model="icu-sepsis"):
    """Replay with no check for strays, as the first release did."""
    run = Pipeline(path, model, live=False)
    run.send_files(fhir.write(path.with_suffix(".ndjson"), events))
    return run


@pytest.mark.parametrize(
    "stray",
    [measured("heart_rate", 80, IN_2072, "p5"), fhir.stay("p5", 0, IN_2072)],
    ids=["a measurement", "a discharge"],
)
def test_a_rewound_store_goes_on_as_one_that_never_jumped(tmp_path, stray):
    with replayed(tmp_path / "a.db", [*HISTORY, stray]) as mended, replayed(tmp_path / "b.db", HISTORY) as sound:
        assert mended.updater.version.number > sound.updater.version.number > 1
        with mended.store.write() as connection:
            apply_rewind(connection, plan_rewind(connection, mended.stored, wall_clock_time()), "the test")
        for run in (mended, sound):
            run.restart()
        assert (mended.updater.clock, mended.worklist()) == (sound.updater.clock, sound.worklist())
        for run in (mended, sound):
            run.send([*WARD.measurements(60, 72), sepsis(65, who="p4")], now=72)
            run.send([*WARD.measurements(72, 96), fhir.stay("p5", 0, 95)], now=96)
        assert mended.updater.version.number == sound.updater.version.number
        assert mended.records().keys() == sound.records().keys()
        assert mended.lessons() == sound.lessons()
        assert mended.probabilities("p6") == pytest.approx(sound.probabilities("p6"))
        assert mended.risk("p5").status == "not_at_risk"


def test_the_refusal_to_serve_names_the_command_that_mends_the_store(tmp_path):
    path = tmp_path / "ward.db"
    jumped = replayed(path, [*HISTORY, measured("heart_rate", 80, IN_2072, "p5")], "pulse")
    with jumped as run, pytest.raises(WardcastError, match="wardcast clock rewind --store"):
        register_model(run.store, source("pulse"), wall_clock=True)
    assert "add --yes" in command("clock", "rewind", "--store", path, "--to", fhir.stamp(10), ok=False).stderr
    [rewound] = run_json("clock", "rewind", "--store", path)["rewound"]
    assert (rewound["events"], rewound["to"][:19]) == (1, fhir.stamp(59.5)[:19])
    with Pipeline(path, "pulse") as run:
        register_model(run.store, source("pulse"), wall_clock=True)
        assert run.risk("p5").status == "ok"


def test_replay_and_serve_refuse_a_stray_and_count_it(tmp_path, server):
    stray = measured("heart_rate", 80, IN_2072, "p5")
    store = tmp_path / "ward.db"
    files = fhir.write(tmp_path / "ward.ndjson", [*HISTORY, stray])
    assert run_json("replay", files, "--model", PULSE, "--store", store)["refused"] == 1
    live = server("serve", "--model", PULSE, "--store", store, "--clock", "events")
    answer = live.http.post("/fhir", json=stray)
    assert (answer.status_code, "far ahead" in answer.text) == (422, True)
    assert live.http.get("/patients/p5/risk").json()["status"] == "ok"


def test_a_file_of_nothing_but_future_events_cannot_follow_a_real_history(tmp_path):
    with replayed(tmp_path / "ward.db", fhir.admitted(3), "pulse") as run:
        with pytest.raises(WardcastError, match="in the future"):
            run.send_files(fhir.write(tmp_path / "more.ndjson", [measured("heart_rate", 80, IN_2072)]))
        assert run.risk().status == "ok"


def test_an_event_from_a_fast_clock_does_not_put_the_store_in_the_future(tmp_path):
    now = (wall_clock_time() - fhir.at(0)) / (fhir.at(1) - fhir.at(0))
    events = [*fhir.admitted(3, start=now - 3), measured("heart_rate", 80, now + 0.2)]
    with replayed(tmp_path / "ward.db", events, "pulse") as run, run.store.read() as connection:
        assert fhir.at(now - 1) < models.load_progress(connection, run.stored.id).clock <= wall_clock_time()
