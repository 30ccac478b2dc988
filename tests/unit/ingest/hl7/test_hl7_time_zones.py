"""Which instant an HL7 v2 time means."""

from zoneinfo import ZoneInfo

import pytest

from wardcast.errors import WardcastError
from wardcast.ingest.hl7.times import Hl7TimeConverter
from wardcast.records.times import NEVER

NEW_YORK = ZoneInfo("America/New_York")


def to_iso(text, sent="", zone=NEW_YORK):
    return Hl7TimeConverter(sent, zone, NEVER).to_iso(text, "OBX-14")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20240301", "2024-03-01"),
        ("2024030109", "2024-03-01T09:00:00"),
        ("20240301093015.25+0100", "2024-03-01T09:30:15.25+0100"),
        ("00000000", None),
        ("18991230", None),
    ],
)
def test_a_time_is_rewritten_and_a_placeholder_is_dropped(text, expected):
    assert to_iso(text) == expected


def test_a_sender_in_another_zone_lends_its_offset_but_a_header_in_utc_does_not():
    assert to_iso("202403010930", sent="202403011000-0800") == "2024-03-01T09:30:00-0800"
    assert to_iso("202403010930", sent="202403011500+0000") == "2024-03-01T09:30:00"


def test_a_time_with_no_zone_anywhere_is_refused():
    with pytest.raises(WardcastError, match="Set time_zone"):
        to_iso("202403010930", zone=None)


def test_a_time_in_the_repeated_hour_is_the_second_only_once_that_has_passed():
    assert to_iso("202411030130", sent="202411030135-0400") == "2024-11-03T01:30:00"
    assert to_iso("202411030130", sent="202411030135-0500") == "2024-11-03T01:30:00-05:00"


def test_times_in_the_repeated_hour_do_not_order_versions():
    converter = Hl7TimeConverter("", NEW_YORK, NEVER)
    for text in ("202411030110", "202411030150"):
        assert converter.to_iso_for_ordering(text, "MSH-7") == "2024-11-03T01:00:00-04:00"
