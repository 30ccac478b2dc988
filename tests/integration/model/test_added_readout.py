"""A read-out that is only registered is served, explained, stored and taught, with values as well as states."""

import numpy as np
import pytest

from tests.support.feeds import fhir
from tests.support.pipeline import edited
from tests.support.toy_readout import ValueRegression
from wardcast.predictors import registry
from wardcast.reasoning.explanation import explain
from wardcast.serving.risks.live_patient import load_live_patient


@pytest.fixture
def ward(pipeline, monkeypatch):
    """Teach that a pulse of 119 leads to sepsis and one of 101 does not. Both have the same state."""
    monkeypatch.setattr(registry, "PREDICTOR_TYPES", [*registry.PREDICTOR_TYPES, ValueRegression])
    run = pipeline(edited("pulse", ("    label_lag: 1h\n", "    label_lag: 1h\n    readout: values\n")))
    for day in range(12):
        start = 24 * day
        for pulse in (101, 119):
            patient = f"p{day}-{pulse}"
            stay = [fhir.patient(patient), fhir.stay(patient, start=start)]
            run.send([*stay, fhir.measured("heart_rate", pulse, start, patient)], start)
        run.tick(start + 0.25)
        run.send([fhir.sepsis(start + 0.5, who=f"p{day}-119")], start + 0.5)
        run.send([fhir.stay(f"p{day}-{pulse}", start=start, end=start + 0.9) for pulse in (101, 119)], start + 1)
        run.tick(start + 12)
        run.learn_all()
    return run


def test_it_learns_from_values_that_the_states_cannot_tell_apart_and_keeps_that_over_a_restart(ward):
    for patient, pulse in (("calm", 101), ("fast", 119)):
        ward.send(
            [fhir.patient(patient), fhir.stay(patient, start=300), fhir.measured("heart_rate", pulse, 300, patient)]
        )
    [calm] = ward.probabilities("calm")
    [fast] = ward.probabilities("fast")
    assert fast > calm

    ward.restart()
    assert ward.probabilities("fast") == [fast]
    subject = load_live_patient(ward.risk_service, *ward.risk_service.resolve_patient("fast")).subject
    assert explain(subject).probability == pytest.approx(fast)


def test_a_corrected_value_replaces_its_lesson_though_the_state_is_the_same(ward):
    ward.send([fhir.measured("heart_rate", 105, 0, "p0-101") | {"status": "corrected"}])
    rows = [row for row in ward.lesson_rows() if row.patient == "p0-101"]
    assert [(row.weight, *np.frombuffer(row.values)) for row in rows] == [(1, 101), (-1, 101), (1, 105)]


def test_no_values_are_stored_for_a_readout_that_reads_only_states(pipeline):
    run = pipeline("pulse")
    run.send([fhir.patient(), fhir.stay(), fhir.measured("heart_rate", 101, 0)], 5)
    assert {row.values for row in run.lesson_rows()} == {b""}
    assert {closed.values for closed in run.slices().values()} == {b""}
