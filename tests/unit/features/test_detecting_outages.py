"""Which hourly counts make an outage, in a ward whose one feed is steady for ten days."""

import numpy as np

from wardcast.records.times import HOUR, NEVER
from wardcast.scoring.outage_detection import HourlyFeedCounts, detect_outages
from wardcast.spec.loading import parse_spec
from wardcast.versions.model import Model

TEXT = """
name: test
step: 1h
variables:
  icu: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: sepsis}
  pulse: {codes: pulse, unit: /min, range: [10, 350]}
episode: {starts: icu, end: negative}
nodes:
  pulse: {last: pulse, cuts: [100], missing: unknown}
outcomes:
  sepsis: {variable: diagnosis, horizons: 6h, label_lag: 6h}
arcs: [{from: pulse, to: sepsis}]
"""
MODEL = Model(TEXT, "test.yaml", {}, parse_spec(TEXT, "test.yaml"))
STEADY_HOURS = 240


def hour_of(normal, fast, *, missed=0):
    patient_bits = 2 ** (normal + fast) - 1
    return HourlyFeedCounts(40, np.array([[normal, fast]]), np.array([patient_bits]), missed)


def detect(*later_hours):
    """Return each outage's kind, and the hours after the steady ones at which it was raised and ended."""
    counts = dict(enumerate([hour_of(36, 4)] * STEADY_HOURS + list(later_hours)))
    outages = detect_outages(MODEL, counts, range(STEADY_HOURS, len(counts)), [], is_ward_empty=False)

    def to_hours(time):
        return None if time == NEVER else time // HOUR - STEADY_HOURS

    return [(outage.kind, to_hours(outage.raised), to_hours(outage.until)) for outage in outages]


def test_a_short_gap_is_no_outage():
    assert detect(*[hour_of(0, 0)] * 4, *[hour_of(36, 4)] * 10) == []


def test_five_hours_without_values_are_a_silence():
    assert detect(*[hour_of(0, 0)] * 10) == [("silent", 5, None)]


def test_a_silence_ends_when_half_the_values_are_back():
    assert detect(*[hour_of(0, 0)] * 10, *[hour_of(36, 4)] * 5) == [("silent", 5, 12)]


def test_values_that_mostly_move_to_another_state_are_a_shift():
    assert detect(*[hour_of(4, 36)] * 5) == [("shifted", 3, None)]


def test_a_mild_change_is_no_shift():
    assert detect(*[hour_of(24, 16)] * 24) == []


def test_downtime_is_not_blamed_on_the_feed():
    assert detect(*[hour_of(0, 0, missed=40)] * 10) == [("unsent", 5, None)]
