"""How the missing, rough and planned times in an Encounter are repaired."""

import json

from tests.support.feeds.fhir import at, stamp
from wardcast import shipped
from wardcast.features.layout import Layout
from wardcast.ingest.fhir.content import parse_status
from wardcast.ingest.fhir.elements import Period, decode_resource
from wardcast.ingest.fhir.resource_types.encounter_periods import location_periods, read_encounter_times
from wardcast.ingest.mapping.timestamps import TimestampParser
from wardcast.records.times import NEVER

TIMESTAMPS = TimestampParser(Layout(shipped.load_model_source("icu-sepsis").spec), None)


def read_times(status, now=NEVER, end=None, **elements):
    """Read an Encounter that starts at hour 0."""
    period = {"start": stamp(0), "end": end}
    encounter = decode_resource(
        json.dumps({"resourceType": "Encounter", "status": status, "period": period} | elements)
    )
    return read_encounter_times(TIMESTAMPS, encounter, parse_status(status), now)


def place(name, status=None, **hours):
    period = {edge: stamp(hour) for edge, hour in hours.items()}
    return {"location": {"display": name}, "status": status, "period": period}


def periods_by_place(times):
    return {location.display: period for location, period in location_periods(TIMESTAMPS, times)}


def test_a_planned_discharge_does_not_end_a_stay():
    times = read_times("in-progress", now=at(5), end=stamp(48), location=[place("ICU", start=0, end=48)])
    assert not times.has_ended
    assert periods_by_place(times) == {"ICU": Period(stamp(0), None)}


def test_a_finished_stay_with_no_end_was_over_by_its_update():
    times = read_times("finished", meta={"lastUpdated": stamp(30)})
    assert (times.period.end, times.is_end_guessed) == (stamp(30), False)


def test_a_bare_date_ends_a_stay_at_the_end_of_that_day():
    assert read_times("finished", end="2024-03-02").period.end == "2024-03-03T00:00:00Z"


def test_with_nothing_else_a_finished_stay_ends_at_its_last_time():
    times = read_times("finished", location=[place("ICU", start=6)])
    assert (times.period.end, times.is_end_guessed) == (stamp(6), True)


def test_a_location_lasts_until_the_next_begins_and_a_reserved_bed_is_skipped():
    locations = [place("Ward", start=9), place("ICU", start=2), place("Rehab", "reserved", start=12)]
    times = read_times("finished", end=stamp(20), location=locations)
    assert periods_by_place(times) == {"ICU": Period(stamp(2), stamp(9)), "Ward": Period(stamp(9), stamp(20))}


def test_the_active_location_begins_where_the_last_ended():
    times = read_times("in-progress", location=[place("ED", "completed", start=0, end=3), place("ICU", "active")])
    assert periods_by_place(times)["ICU"] == Period(stamp(3), None)
