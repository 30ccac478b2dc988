"""How a site's codes, locations, values, times and patient ids are translated for the shipped sepsis model."""

from functools import cache

import pytest

from wardcast import shipped
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.mapping.codes import ANY_SYSTEM
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records.times import MINUTE, format_instant, parse_instant

HEART_RATE = "8867-4"
TEMPERATURE = "8310-5"


@cache
def sepsis_layout():
    return Layout(shipped.load_model_source("icu-sepsis", with_parameters=False).spec)


def mapping(**site_keys):
    return FeedMapping(sepsis_layout(), Site.model_validate(site_keys), MappingSurvey())


def variables_of(feed, system, code):
    return [binding.variable_name for binding in feed.codes.find_bindings("Observation", [(system, code)])]


@pytest.mark.parametrize("system", ["http://loinc.org", "LN", "urn:oid:2.16.840.1.113883.6.1", None, ANY_SYSTEM])
def test_loinc_is_recognised_however_it_is_named(system):
    assert variables_of(mapping(), system, HEART_RATE) == ["heart_rate"]


def test_the_same_code_in_another_system_means_nothing():
    assert variables_of(mapping(), "WinPath", HEART_RATE) == []


def test_a_sites_code_is_preferred_to_the_models():
    feed = mapping(codes={"lactate": f"loinc|{HEART_RATE}"})
    assert variables_of(feed, "LN", HEART_RATE) == ["lactate", "heart_rate"]


def test_a_sites_locations_replace_the_models_unless_they_include_them():
    replacing = mapping(locations={"icu_stay": ["4 East*"]}).codes
    including = mapping(locations={"icu_stay": ["(model)", "4 East*"]}).codes
    assert replacing.map_location(["Main, 4 EAST 2"]) == {"icu_stay": 1.0}
    assert replacing.map_location(["ICU"]) == {}
    assert including.map_location(["Main, 2 West (ICU)"]) == {"icu_stay": 1.0}


def test_a_value_is_converted_to_the_models_unit():
    assert mapping().values.converter_for("temperature", "°F")(98.6) == 37.0


def test_a_temperature_with_no_unit_is_taken_in_the_unit_that_makes_it_plausible():
    feed = mapping()
    [binding] = feed.codes.find_bindings("Observation", [("LN", TEMPERATURE)])
    assert [feed.values.convert_without_unit(binding, value) for value in (38.5, 98.6)] == [38.5, 37.0]


def test_an_implausible_value_is_refused():
    with pytest.raises(WardcastError, match="outside the plausible"):
        mapping().values.converter_for("heart_rate", "bpm")(9000)


def test_an_unknown_unit_is_refused_and_counted_until_the_site_file_explains_it():
    feed = mapping()
    with pytest.raises(WardcastError, match="add its spelling under units"):
        feed.values.converter_for("lactate", "millimolar")
    assert feed.survey.unknown_units == {("lactate", "millimolar"): 1}
    assert mapping(units={"millimolar": "mmol/L"}).values.converter_for("lactate", "millimolar")(2.5) == 2.5


@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2025-07-01T09:00:00", "2025-07-01T08:00:00Z"),
        ("2025-07-01T09:00:00-04:00", "2025-07-01T13:00:00Z"),
        ("2025-07-01T24:00:00Z", "2025-07-02T00:00:00Z"),
    ],
)
def test_a_time_is_in_the_sites_zone_unless_it_has_an_offset(text, in_utc):
    timestamps = mapping(time_zone="Europe/London").timestamps
    assert format_instant(timestamps.require_instant(text, "effective")) == in_utc


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2025-07-01T09:00:00", "no time zone"),
        ("2025-07-01", "too coarse"),
        ("20250701", "Send ISO 8601"),
        ("1900-01-01T00:00:00Z", "stands for no date"),
    ],
)
def test_a_time_that_would_need_a_guess_is_refused(text, reason):
    with pytest.raises(WardcastError, match=reason):
        mapping().timestamps.require_instant(text, "effective")


def test_a_senders_clock_may_be_a_quarter_of_an_hour_fast():
    now = parse_instant("2025-07-01T09:00Z")
    timestamps = mapping().timestamps
    assert timestamps.is_credible(now + 15 * MINUTE, now)
    assert not timestamps.is_credible(now + 16 * MINUTE, now)


def test_a_record_number_gets_a_prefix_only_if_the_site_names_its_system():
    patient_ids = mapping(patients={"identifier": ["urn:oid:1.2.3"]}).patient_ids
    assert patient_ids.from_identifier("1.2.3", " 7/1 ") == "mrn:7%2F1"
    assert patient_ids.from_identifier("urn:lab", "7") == "urn:lab|7"
    assert mapping().patient_ids.from_record_number("7") == "7"


@pytest.mark.parametrize("number", ["UNKNOWN", "000000", "9999999", " "])
def test_a_placeholder_is_not_a_record_number(number):
    with pytest.raises(WardcastError, match="names a patient by"):
        mapping().patient_ids.from_record_number(number)
