"""The drift monitor's alarms, figures and saved state, on lessons that are built by hand."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from wardcast.features.batches import LessonBatch
from wardcast.monitoring.drift_monitor import DriftMonitor
from wardcast.records.times import HOUR
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: pulse
step: 1h
variables:
  icu_stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350]}
episode: {starts: icu_stay, end: negative, silence: 48h}
nodes:
  pulse: {last: heart_rate, cuts: [100], states: [slow, fast], missing: unknown}
outcomes:
  sepsis: {variable: diagnosis, horizons: 2h, label_lag: 1h, readout: weighted, alert: {threshold: 0.5}}
arcs: [{from: sepsis, to: pulse}]
priors:
  sepsis: {strength: 1000, rows: [90, 10]}
learning: {from_slice: 0}
monitoring:
  window: 1000
  subgroups: {tachycardic: {node: pulse, states: fast}}
"""
MODEL = Model(MODEL_FILE, "model.yaml", {})
FROZEN = ModelVersion.from_priors(MODEL)  # gives everyone a risk of 10%


def served_lessons(count, onset_every, risk=0.1, **columns):
    """Return hourly lessons of slow-pulsed patients, of which one in every `onset_every` has an onset."""
    labels = (np.arange(count) % onset_every == onset_every - 1).astype(np.int8)
    lessons = replace(
        LessonBatch.from_labels(np.zeros((count, 1), np.int8), labels, np.ones(count)),
        times=np.arange(count) * HOUR,
        served_versions=np.ones(count, np.int64),
        served_hazards=np.full(count, risk),
    )
    return replace(lessons, **columns)


def new_monitor(saved=None, base_version=1, frozen_version=1):
    return DriftMonitor(MODEL, 0, base_version, frozen_version, saved)


def predictions_by_copy(monitor):
    return {figures.copy: figures.slices for figures in monitor.measure_calibration() if figures.subgroup == "all"}


def test_calibrated_risks_raise_no_alarm_and_only_the_latest_are_measured():
    monitor = new_monitor()
    assert monitor.observe(served_lessons(3000, onset_every=10), FROZEN) == []
    served, subgroup, *_ = monitor.measure_calibration()
    assert (served.outcome, served.horizon, served.slices, served.positives) == ("sepsis", "2h", 1000, 100)
    assert served.observed_expected == pytest.approx(1)
    assert (subgroup.subgroup, subgroup.slices) == ("tachycardic", 0)


def test_an_alarm_is_dated_when_the_onset_that_raised_it_was_released():
    alarm = new_monitor().observe(served_lessons(400, onset_every=4), FROZEN)[0]
    assert (alarm.outcome, alarm.copy, alarm.subgroup, alarm.miscalibration) == ("sepsis", "served", "all", "too low")
    slice_hour = alarm.time / HOUR - 3  # the horizon and the label lag
    assert slice_hour % 4 == 3


def test_the_frozen_copy_alarms_at_a_change_that_the_served_one_has_learned():
    alarms = new_monitor().observe(served_lessons(400, onset_every=4, risk=0.25), FROZEN)
    assert {alarm.copy for alarm in alarms} == {"frozen"}


def test_while_alerts_are_on_too_few_onsets_are_no_alarm():
    prevented = served_lessons(2000, onset_every=50)
    assert new_monitor().observe(prevented, FROZEN)[0].miscalibration == "too high"
    assert new_monitor().observe(prevented, FROZEN, is_alerting=True) == []


def test_undated_diagnoses_explain_missing_onsets():
    monitor = new_monitor()
    assert monitor.observe(served_lessons(3000, onset_every=50), FROZEN, onset_weight=5) == []
    assert monitor.measure_calibration(onset_weight=5)[0].observed_expected == pytest.approx(100 / 108)


@pytest.mark.parametrize(
    "columns",
    [
        {"slice_numbers": np.arange(10)},  # a two-hour label overlaps that of the next slice
        {"served_versions": np.repeat([0, 1], 5)},  # from before a promotion
        {"served_hazards": np.repeat([0, 0.1], 5)},  # from before the model could estimate the outcome
    ],
)
def test_lessons_that_say_nothing_new_of_the_model_in_service_are_left_out(columns):
    monitor = new_monitor()
    monitor.observe(served_lessons(10, onset_every=10, **columns), FROZEN)
    assert predictions_by_copy(monitor) == {"served": 5, "frozen": 5}


def test_the_alarms_do_not_depend_on_batches_or_restarts():
    lessons = served_lessons(400, onset_every=4)
    saved = None
    alarms = set()
    for rows in np.array_split(np.arange(400), 7):
        monitor = new_monitor(saved)
        alarms |= set(monitor.observe(lessons.select(rows), FROZEN))
        saved = monitor.save()
    assert alarms
    assert alarms == set(new_monitor().observe(lessons, FROZEN))


@pytest.mark.parametrize(
    ("versions", "kept"),
    [
        ({}, {"served": 1, "frozen": 1}),
        ({"frozen_version": 7}, {"served": 1, "frozen": 0}),
        ({"base_version": 7}, {"served": 0, "frozen": 0}),
    ],
)
def test_a_stored_state_is_kept_for_the_copies_that_have_not_been_replaced(versions, kept):
    stored_state = {
        "cursor": 5 * HOUR,
        "subgroups": "{'tachycardic': Subgroup(node='pulse', states=['fast'])}",
        "starts": [1, 1],
        "detectors": [[0.0] * 10, None],
        "window": np.array([0.1, 0.2, 1.0, 1.0, 0.0]).tobytes(),
    }
    monitor = new_monitor(msgspec.msgpack.encode(stored_state), **versions)
    assert (predictions_by_copy(monitor), monitor.cursor, monitor.was_reset) == (kept, 5 * HOUR, bool(versions))
