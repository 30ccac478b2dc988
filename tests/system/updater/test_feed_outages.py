"""A feed that goes silent or changes its unit makes its variable unknown, so it never reads as "test not ordered"."""

import numpy as np

from tests.support.feeds.drifting_ward import Hospital
from tests.support.processes import run as command
from tests.support.processes import run_json
from wardcast import shipped
from wardcast.arrays import UNOBSERVED
from wardcast.records.times import DAY, HOUR
from wardcast.simulation.ward import SIMULATION_START, WardScenario

SCENARIO = WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml")


def is_laboratory(event):
    return event.get("category", [{}])[0].get("coding", [{}])[0].get("code") == "laboratory"


def test_a_day_with_no_laboratory_results_is_unknown_until_they_are_sent(pipeline):
    run = pipeline()
    ward = Hospital(run, SCENARIO)
    dropped = []
    ward.hours(5 * 24)
    assert (run.risk("sim-1").status, ward.report().outages) == ("ok", [])
    ward.hours(24, lambda event: dropped.append(event) if is_laboratory(event) else event, stride=2)
    answer = run.risk("sim-1")
    assert answer.status == "ok"
    assert "glucose" in answer.unknown_inputs and "heart_rate" not in answer.unknown_inputs
    ids = [outage["id"] for outage in run_json("feeds", "list", "--store", run.path)]
    assert "has not ended" in command("feeds", "release", ids[0], "--store", run.path, ok=False).stderr

    ward.hours(3 * 24, stride=6)
    assert run.risk("sim-1").unknown_inputs == ()
    day = range(SIMULATION_START + 5 * DAY + 3 * HOUR, SIMULATION_START + 6 * DAY)

    def taught_counts(variable):
        column = list(run.model.spec.nodes).index(f"{variable}_count")
        return {np.int8(np.uint8(findings[column])) for _, time, _, findings, _ in run.lessons() if time in day}

    assert taught_counts("glucose") == taught_counts("wbc") == {UNOBSERVED}
    [wbc] = [outage["id"] for outage in ward.report().outages if outage["variable"] == "wbc"]
    command("feeds", "release", wbc, "--store", run.path)
    run.restart()
    assert (taught_counts("glucose"), UNOBSERVED in taught_counts("wbc")) == ({UNOBSERVED}, False)

    ward.send(dropped)
    assert UNOBSERVED not in taught_counts("glucose")
    assert [outage["variable"] for outage in ward.report().outages] == ["wbc"]


def test_a_changed_unit_is_a_shift_until_a_person_accepts_it(pipeline):
    def doubled(event):
        if event.get("code", {}).get("coding", [{}])[0].get("code") == "9279-1":
            event["valueQuantity"]["value"] *= 2
        return event

    run = pipeline(frozen=True)
    ward = Hospital(run, SCENARIO)
    ward.hours(4 * 24)
    ward.hours(12, doubled, stride=2)
    [outage] = ward.report().outages
    assert (outage["variable"], outage["kind"]) == ("respiratory_rate", "shifted")
    assert run.risk("sim-1").unknown_inputs == ("respiratory_rate",)
    command("feeds", "accept", outage["id"], "--store", run.path)
    ward.hours(4 * 24, doubled)
    assert (run.risk("sim-1").unknown_inputs, len(ward.report().outages)) == ((), 1)
