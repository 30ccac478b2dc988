"""A mistyped date is cut off from a history, while a history of shifted dates is read whole."""

from dataclasses import dataclass

import pytest

from wardcast.features.layout import Layout
from wardcast.ingest.checks.date_outliers import find_outlier_cutoff
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import HOUR, MINUTE, NEVER, parse_instant
from wardcast.shipped import load_model_source

NOW = parse_instant("2026-01-01T00:00:00Z")
PRESENT = NOW + 15 * MINUTE
FIRST_HOUR = parse_instant("2025-03-04T00:00:00Z") // HOUR
TWO_DAYS = range(FIRST_HOUR, FIRST_HOUR + 48)
END_OF_TWO_DAYS = (FIRST_HOUR + 48) * HOUR - 1
CENTURY_IN_HOURS = 100 * 365 * 24


@dataclass
class Ward:
    """A history of twelve patients, whose one late event is a fact about p0."""

    late_variable: str = "heart_rate"
    in_care: frozenset[str] = frozenset()

    def patient_count(self):
        return 12

    def resources_after(self, time):
        version = ResourceVersion(None, None, None, ResourceStatus.FINAL)
        return [Resource("late", version, "p0", (Fact(self.late_variable, 1.0, time + 1, time + 1),))]

    def in_care_at(self, time):
        return set(self.in_care)


@pytest.fixture(scope="module")
def layout():
    return Layout(load_model_source("icu-sepsis").spec)


def test_an_event_in_the_future_of_a_real_history_is_cut_off(layout):
    assert find_outlier_cutoff(layout, [*TWO_DAYS, FIRST_HOUR + CENTURY_IN_HOURS], Ward(), NOW) == PRESENT


def test_a_history_that_is_shifted_into_the_future_is_read_whole(layout):
    assert find_outlier_cutoff(layout, [hour + CENTURY_IN_HOURS for hour in TWO_DAYS], Ward(), NOW) == NEVER


@pytest.mark.parametrize(
    ("days_later", "ward", "cutoff"),
    [
        (30, Ward("heart_rate"), END_OF_TWO_DAYS),
        (5, Ward("heart_rate"), PRESENT),
        (30, Ward("sepsis_diagnosis"), PRESENT),
        (30, Ward("sepsis_diagnosis", in_care=frozenset({"p1"})), END_OF_TWO_DAYS),
    ],
    ids=["a late pulse", "a short gap", "a billing code after all have left", "one while another is in care"],
)
def test_an_event_long_after_the_rest(layout, days_later, ward, cutoff):
    hours = [*TWO_DAYS, TWO_DAYS[-1] + days_later * 24]
    assert find_outlier_cutoff(layout, hours, ward, NOW) == cutoff
