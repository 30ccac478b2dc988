"""Which slices are written when a patient's facts change. A risk that was recorded is never rewritten."""

import pytest

from tests.support.feeds.fhir import at
from tests.support.patient_facts import PatientAt, admission, diagnosis, heart_rates, hour_of
from tests.support.pipeline import source
from wardcast.records.times import HOUR
from wardcast.scoring.slices import SliceScope


def patient_with(rates, hour, *other_facts):
    return PatientAt(source("pulse"), [admission(), *heart_rates(*rates), *other_facts], hour)


@pytest.fixture
def earlier():
    """A patient whose slices end at hours 0 to 3. The last three had risks of 1%, 9% and 30%."""
    return patient_with([80, 110, 130], 3.25)


@pytest.fixture
def stored(earlier):
    return earlier.slices()


def test_each_new_slice_records_its_findings_status_and_risk(stored):
    assert [hour_of(time) for time in stored] == [0, 1, 2, 3]
    assert [list(closed.findings) for closed in stored.values()] == [[255], [0], [1], [2]]
    logs = [closed.prediction_log for closed in stored.values()]
    assert [log.status for log in logs] == ["insufficient", "ok", "ok", "ok"]
    assert [log.risks[0] for log in logs[1:]] == pytest.approx([0.01, 0.09, 0.3])


def test_the_same_facts_change_nothing(earlier):
    assert patient_with([80, 110, 130], 3.25).changed_slices(earlier) == []


def test_a_slice_closes_only_once_the_clock_is_past_its_end(earlier):
    assert patient_with([80, 110, 130, 80], 4).changed_slices(earlier) == []
    assert [closed.number for closed in patient_with([80, 110, 130, 80], 4.01).changed_slices(earlier)] == [4]


def test_a_correction_changes_the_findings_but_not_the_recorded_risk(earlier, stored):
    [corrected] = patient_with([80, 110, 80], 3.25).changed_slices(earlier)
    assert (hour_of(corrected.time), list(corrected.findings)) == (3, [0])
    assert corrected.prediction_log == stored[at(3)].prediction_log
    assert corrected.hazards == pytest.approx([0.3])


def test_slices_after_an_onset_that_is_reported_late_lose_their_findings_and_keep_their_risks(earlier):
    withdrawn = patient_with([80, 110, 130], 3.25, diagnosis(1.5)).changed_slices(earlier)
    assert [(hour_of(closed.time), closed.findings) for closed in withdrawn] == [(2, None), (3, None)]
    assert [closed.prediction_log.risks[0] for closed in withdrawn] == pytest.approx([0.09, 0.3])


@pytest.mark.parametrize(
    ("scope", "recorded"),
    [
        (SliceScope(served_from=at(2)), [2, 3]),
        (SliceScope(served_from=at(2), first_slice_served_from=at(0)), [0, 2, 3]),
        (SliceScope(max_elapsed=HOUR), [0, 1]),
    ],
    ids=["back-filled", "an admission that came a little late", "past the longest stay"],
)
def test_only_slices_in_scope_get_a_recorded_risk(scope, recorded):
    slices = patient_with([80, 110, 130], 3.25).slices(scope).values()
    assert len(slices) == 4
    assert [closed.number for closed in slices if closed.prediction_log] == recorded
