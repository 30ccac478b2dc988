"""One event that is dated far ahead must not move the clock, while a history of shifted dates still replays."""

import pytest

from tests.support.feeds import fhir, hl7
from tests.support.feeds.fhir import bundle, measured, sepsis, stamp
from tests.support.feeds.steady_ward import SteadyWard
from tests.support.reading import layout
from tests.support.spools import spool_history
from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.items import refusal_of, resources_of
from wardcast.records.times import HOUR, wall_clock_time

MONTH = 30 * 24
YEAR = 365 * 24
IN_2072 = 48 * YEAR
WARD = SteadyWard(["heart_rate"])
HISTORY = WARD.admissions() + WARD.measurements(0, 48)
DISCHARGES = WARD.discharges(48, apart=0)


def read(*paths, model="icu-sepsis"):
    """Return where each refusal is, and the hour of the last event that is accepted."""
    with spool_history(EventReader(layout(model)), find_files(paths)) as spool:
        refusals = list(spool.refusals())
        assert spool.refused_count == len(refusals)
        assert all("far ahead" in refusal.reason for refusal in refusals)
        return [refusal.where.rpartition("/")[2] for refusal in refusals], (spool.latest_time - fhir.at(0)) / HOUR


@pytest.mark.parametrize("ahead", [IN_2072, YEAR, MONTH], ids=["in 2072", "a year", "a month"])
@pytest.mark.parametrize(
    "stray",
    [
        lambda hours: measured("heart_rate", 80, hours, "p0"),
        lambda hours: measured("heart_rate", 80, 20, "p0", issued=hours),
        lambda hours: measured("heart_rate", 80, hours, "nobody"),
        lambda hours: sepsis(20, recorded=hours, who="p0"),
        lambda hours: fhir.stay("p0", 0, hours),
    ],
    ids=["effective", "issued", "an unknown patient's", "recorded", "a discharge"],
)
def test_one_event_far_ahead_of_a_ward_is_refused(tmp_path, stray, ahead):
    events = [*HISTORY[:100], stray(20 + ahead), *HISTORY[100:]]
    assert read(fhir.write(tmp_path / "ward.ndjson", events)) == (["ward.ndjson:101"], 47.5)


@pytest.mark.parametrize(
    ("history", "ahead"),
    [
        (HISTORY + DISCHARGES, [MONTH, YEAR, IN_2072]),
        (fhir.admitted(3, "p0"), [IN_2072]),
        (fhir.admitted(3, "p0"), [MONTH]),
        (HISTORY, [IN_2072 + hour for hour in range(30)]),
        (HISTORY, [(wall_clock_time() - fhir.at(0)) / HOUR + 5]),
    ],
    ids=["after the last discharge", "one patient, 2072", "one patient, a month", "a device's year", "later today"],
)
def test_strays_are_refused_whatever_their_number_or_the_historys_size(tmp_path, history, ahead):
    strays = [measured("heart_rate", 80, hours, "p0") for hours in ahead]
    refused, latest = read(fhir.write(tmp_path / "ward.ndjson", history + strays))
    assert (len(refused), latest <= 48) == (len(ahead), True)


def test_a_stray_is_refused_in_hl7_and_in_a_table_and_the_rest_of_its_message_is_read(tmp_path):
    history = fhir.write(tmp_path / "ward.ndjson", HISTORY)
    message = tmp_path / "results.hl7"
    table = tmp_path / "rows.csv"
    message.write_text(hl7.oru(hl7.obx("heart_rate", 80, 50), hl7.obx("lactate", 2, IN_2072), sent=50), newline="")
    table.write_text(f"patient,time,code,value,unit\np0,{stamp(IN_2072)},8867-4,80,/min\n")
    refused, latest = read(history, message, table)
    assert ([place[:4] for place in refused], latest) == (["resu", "rows"], 50)


def test_a_mistyped_correction_leaves_the_first_version_current(tmp_path):
    first = measured("lactate", 2, 20, "p0")
    correction = first | {
        "status": "corrected",
        "issued": stamp(IN_2072),
        "valueQuantity": {"value": 9, "unit": "mmol/L"},
    }
    files = find_files([fhir.write(tmp_path / "ward.ndjson", [*HISTORY, first, correction])])
    with spool_history(EventReader(layout()), files) as spool:
        facts = dict(spool.facts_by_patient(layout().spec))["p0"]
    assert [fact.value for fact in facts if fact.variable == "lactate"] == [2]


def shifted_stay(who, years):
    start = years * YEAR
    return [*fhir.admitted(5, who, start=start), fhir.stay(who, start, start + 6)]


@pytest.mark.parametrize(
    "events",
    [
        [event for bed in range(12) for event in shifted_stay(f"p{bed}", 80 + 9 * bed)]
        + [measured("lactate", 1, (80 + 9 * 11 + 2) * YEAR, "p11")],
        [event for bed in range(12) for event in shifted_stay(f"p{bed}", -20 + 4 * bed)],
        [*HISTORY, *DISCHARGES, sepsis(20, recorded=2 * MONTH, who="p0")],
        [*HISTORY, *fhir.admitted(6, "later", start=YEAR)],
        [*fhir.admitted(3), fhir.stay(end=MONTH)],
    ],
    ids=["shifted by years", "shifted about today", "a late diagnosis", "a history that resumes", "a late discharge"],
)
def test_a_long_gap_alone_refuses_nothing(tmp_path, events):
    assert read(fhir.write(tmp_path / "events.ndjson", events))[0] == []


class TestUnderTheEventsClock:
    @staticmethod
    def offer(run, guard, event):
        """Apply what the guard lets through. Return how many items it refused."""
        items = guard.refuse_outliers(list(run.reader.read(fhir.encoded(event), "test")), "test")
        resources = [resource for item in items for resource in resources_of(item)]
        run.updater.apply(
            resources, max((resource.known_time_range()[1] for resource in resources), default=run.updater.clock)
        )
        return len([item for item in items if refusal_of(item)])

    @pytest.mark.parametrize("ahead", [IN_2072, YEAR, MONTH])
    @pytest.mark.parametrize("history", [HISTORY, fhir.admitted(48, "p0")], ids=["a ward", "one patient"])
    def test_a_stray_is_refused_even_as_the_first_event_after_a_start(self, pipeline, history, ahead):
        run = pipeline("pulse", frozen=True)
        run.send(history)
        guard = ClockGuard(run.store, run.stored)
        stray_and_timely = bundle([measured("heart_rate", 80, 48 + ahead, "p0"), measured("heart_rate", 80, 48, "p0")])
        assert (self.offer(run, guard, stray_and_timely), run.updater.clock, run.risk("p0").status) == (
            1,
            fhir.at(48),
            "ok",
        )

    def test_a_stray_is_refused_while_the_store_is_behind_a_backlog(self, pipeline):
        run = pipeline("pulse", frozen=True)
        guard = ClockGuard(run.store, run.stored)
        events = [*HISTORY, measured("heart_rate", 80, YEAR, "p0"), measured("heart_rate", 80, 48, "p0")]
        items = [
            guard.refuse_outliers(list(run.reader.read(fhir.encoded(event), "test")), "test")[0] for event in events
        ]
        assert [place for place, item in enumerate(items) if refusal_of(item)] == [len(HISTORY)]

    @pytest.mark.parametrize(
        "events",
        [
            [event for bed in range(3) for event in shifted_stay(f"p{bed}", 80 + 9 * bed)],
            [*HISTORY, *fhir.admitted(1, "later", start=YEAR)],
            [*fhir.admitted(1), bundle([measured("heart_rate", 80, day * 24) for day in range(40, 0, -1)])],
        ],
        ids=["shifted by years", "a feed that resumes with an admission", "weeks in one bundle"],
    )
    def test_a_feed_may_leap(self, pipeline, events):
        run = pipeline("pulse", frozen=True)
        guard = ClockGuard(run.store, run.stored)
        assert sum(self.offer(run, guard, event) for event in [bundle(events[:-8]), *events[-8:]]) == 0
