"""Facts become each slice's features, with nothing that was not yet known and nothing that an outage puts in doubt."""

from math import nan

import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import PatientAt, admission, heart_rates, hour_of, measurement
from tests.support.pipeline import edited, source
from wardcast.arrays import UNOBSERVED
from wardcast.features.outages import Outage


def extract(facts, hour, model=None, outages=()):
    patient = PatientAt(model or source("pulse"), [admission(), *facts], hour)
    return patient.model.extractor.extract(patient.runs, outages)


def first_node(features):
    return pytest.approx(features.values[:, 0].tolist(), nan_ok=True)


def test_each_closed_slice_has_a_row_and_the_current_slice_has_the_last():
    slices = extract(heart_rates(80, 110, 130), 2.75)
    assert slices.features.elapsed.tolist() == [0, 1, 2, 2]  # whole steps, so that it does not vary with the charting
    assert first_node(slices.features) == [nan, 80, 110, 130]
    assert slices.features.findings[:, 0].tolist() == [UNOBSERVED, 0, 1, 2]
    assert not slices.is_spoiled.any()


def test_a_value_is_carried_forward_while_its_requirement_keeps_the_time_of_measurement():
    slices = extract(heart_rates(110), 3)
    assert first_node(slices.features) == [nan, 110, 110, 110]
    assert hour_of(slices.requirement_times[1:, 0]).tolist() == [0.5, 0.5, 0.5]


def test_a_result_counts_only_from_when_it_was_known():
    slices = extract([measurement("heart_rate", 130, 0.5, known=2.5)], 4)
    assert first_node(slices.features) == [nan, nan, nan, 130, 130]


@pytest.mark.parametrize(
    ("node", "values"),
    [
        ("max: heart_rate, over: 2h", [nan, 120, 120, 100]),
        ("mean: heart_rate, over: 2h", [nan, 120, 100, 90]),
        ("change: heart_rate", [nan, nan, -40, 20]),
    ],
)
def test_a_node_summarises_the_slices_in_its_window(node, values):
    model = edited("pulse", ("last: heart_rate", node))
    assert first_node(extract(heart_rates(120, 80, 100), 3, model).features) == values


def test_patients_who_are_extracted_together_do_not_share_values():
    first = PatientAt(source("pulse"), [admission(), *heart_rates(130)], 1)
    second = PatientAt(source("pulse"), [admission(), *heart_rates(80)], 1)
    slices = first.model.extractor.extract([*first.runs, *second.runs])
    assert first_node(slices.features) == [nan, 130, nan, 80]


def test_a_shifted_feeds_values_are_withheld_and_its_closed_slices_give_no_lesson():
    outage = Outage("heart_rate", "shifted", since=at(1.25), raised=at(3), usual=[1, 0, 0])
    slices = extract(heart_rates(80, 160, 160, 160), 3.75, outages=[outage])
    assert first_node(slices.unmasked_features) == [nan, 80, 160, 160, 160]
    assert first_node(slices.features) == [nan, 80, nan, nan, nan]
    assert slices.features.findings[:, 0].tolist() == [UNOBSERVED, 0, UNOBSERVED, UNOBSERVED, UNOBSERVED]
    assert slices.is_spoiled.tolist() == [False, False, True, True, False]


@pytest.mark.parametrize("first_slice", range(8))
def test_an_outage_that_is_over_spoils_the_same_slices_wherever_a_run_begins(first_slice):
    model = edited("pulse", ("last: heart_rate", "max: heart_rate, over: 2h"))
    patient = PatientAt(model, [admission(), *heart_rates(*[80] * 8)], 8.5)
    outages = [Outage("heart_rate", "silent", since=at(1), raised=at(2), usual=[1, 0, 0], until=at(2))]
    [run] = patient.runs
    is_spoiled = patient.model.extractor.extract([run], outages).is_spoiled.tolist()
    assert is_spoiled[3] and not is_spoiled[7]
    later_run = run._replace(closed=run.closed[first_slice:])
    assert patient.model.extractor.extract([later_run], outages).is_spoiled.tolist() == is_spoiled[first_slice:]
