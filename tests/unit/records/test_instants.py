"""Durations, instants and ages."""

import pytest

from wardcast.errors import WardcastError
from wardcast.records.times import format_instant, parse_duration, parse_instant, parse_time_range


@pytest.mark.parametrize(("text", "milliseconds"), [("90min", 5_400_000), ("1.5 H", 5_400_000), ("1y", 31_557_600_000)])
def test_a_duration_is_read_in_milliseconds(text, milliseconds):
    assert parse_duration(text) == milliseconds


@pytest.mark.parametrize("text", ["6", "-1h", "2 weeks", "201y"])
def test_anything_else_is_not_a_duration(text):
    with pytest.raises(WardcastError, match="is not a duration"):
        parse_duration(text)


def test_an_instant_is_written_in_utc():
    assert format_instant(parse_instant("2025-03-04T10:30:00.250+01:00")) == "2025-03-04T09:30:00.250Z"


def test_a_typed_date_covers_its_day_and_a_typed_time_is_one_instant():
    assert parse_time_range("1970-01-01") == (0, 86_399_999)
    assert parse_time_range("1970-01-01t00:01") == (60_000, 60_000)
