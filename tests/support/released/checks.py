"""What must hold of any store that the release wrote and today's code has carried on."""

from collections import Counter
from typing import Any

import pytest

from tests.support.feeds import fhir
from tests.support.released.contents import Contents
from tests.support.released.ward import LONG_STAYS, OUTAGE_HOURS, UPGRADE_HOUR
from wardcast import shipped
from wardcast.model.meanings import variable_meaning
from wardcast.versions.model import Model

_KEPT_BY_A_COPY = {"per_slice", "worse", "least_effects"}
"""The keys of a variable that an upgrade leaves alone, since what the copy has learned rests on them."""


def learned_parameters(shown: dict[str, Any]) -> dict[tuple[str, str], Any]:
    """Return the arcs, counts and weights in what `model show --json` printed, by network and node."""
    parameters = {}
    for network_name, network in shown["networks"].items():
        for node_name, node in network["nodes"].items():
            stored_keys = ("states", "parents", "weight", "counts", "inherited_counts")
            parameters[network_name, node_name] = [node[key] for key in stored_keys]
        regression = network.get("regression", {})
        parameters[network_name, "regression"] = [regression.get("rows"), regression.get("counts")]
    return parameters


def assert_reads_as_shipped(copy: Model) -> None:
    """Assert that each variable that still means the same has the codes, units and range that are shipped today."""
    current = shipped.load_model_source(copy.name).first_version().model
    shared = copy.spec.variables.keys() & current.spec.variables.keys()
    unchanged = [name for name in shared if variable_meaning(copy.spec, name) == variable_meaning(current.spec, name)]
    assert unchanged
    for name in unchanged:
        bindings = [model.spec.variables[name].model_dump(exclude=_KEPT_BY_A_COPY) for model in (copy, current)]
        assert bindings[0] == bindings[1]


def assert_history_is_kept(before: Contents, after: Contents) -> None:
    """Assert that no recorded risk is rewritten, and that lessons are only added to."""
    assert before.recorded_risks
    assert {key: after.recorded_risks.get(key) for key in before.recorded_risks} == before.recorded_risks
    kept = after.lessons[: len(before.lessons)]
    assert [row._replace(revision=None) for row in kept] == [row._replace(revision=None) for row in before.lessons]
    assert all(old.revision in (None, new.revision) for old, new in zip(before.lessons, kept, strict=True))


def assert_no_lesson_is_doubled(contents: Contents) -> None:
    """Assert that no slice teaches an interval with a net weight above 1, or is counted twice as served."""
    slice_weights = Counter()
    for (patient, time, interval, _findings, _label), weight in contents.net_lessons().items():
        assert weight > 0, "a negative lesson has no original"
        slice_weights[patient, time, interval] += weight
    assert max(slice_weights.values()) == pytest.approx(1)
    served = Counter((row.patient, row.time, row.interval) for row in contents.lessons if row.served)
    assert set(served.values()) == {1}


def assert_counts_match_lessons(shown: dict[str, Any], contents: Contents) -> None:
    """Assert that each outcome network in `model show --json` has counted just the lessons that revisions claimed."""
    networks = [network for name, network in shown["networks"].items() if name != "trajectory"]
    for interval, network in enumerate(networks):
        claimed = sum(row.weight for row in contents.lessons if row.revision and row.interval == interval)
        assert network["cases"] == pytest.approx(claimed)


def assert_patients_in_care_teach_as_in(fresh: Contents, upgraded: Contents) -> None:
    """Assert that whoever was in a bed from the upgrade on has the same lessons as in a `fresh` store.

    Findings are left out from the outage on, since they may depend on when it was noticed.
    """
    patients = {patient for patient, time in upgraded.recorded_risks if time > fhir.at(UPGRADE_HOUR)}
    assert len(patients - set(LONG_STAYS)) > 10

    def lessons_of_patients(contents: Contents) -> dict[tuple[Any, ...], float]:
        return {
            (patient, time, interval, findings if time < fhir.at(OUTAGE_HOURS.start) else None, label): weight
            for (patient, time, interval, findings, label), weight in contents.net_lessons().items()
            if patient in patients or patient in LONG_STAYS
        }

    assert lessons_of_patients(upgraded) == pytest.approx(lessons_of_patients(fresh))
