"""Who `ward-deterioration` follows, and what it takes for an onset, in each format. Times are hours."""

import random

import pytest

from tests.support.feeds import fhir, hl7
from tests.support.pipeline import edited
from tests.support.reading import Read, hours, layout, site
from tests.support.spools import spool_files
from wardcast.errors import WardcastError
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.ingest.event_reader import EventReader

MODEL = "ward-deterioration"
SHOCKED = {"heart_rate": 135, "systolic_bp": 75}
DIED = {"hospitalization": {"dischargeDisposition": fhir.coded("exp", system="urn:disposition")}}


def period(start, end):
    return {"start": fhir.stamp(start)} | ({} if end is None else {"end": fhir.stamp(end)})


def encounter(start, end=None, kind="IMP", **elements):
    return {
        "resourceType": "Encounter",
        "id": f"{kind}-{start}",
        "status": "in-progress" if end is None else "finished",
        "class": {"code": kind},
        "subject": {"reference": "Patient/p"},
        "period": period(start, end),
    } | elements


def dead(**elements):
    return fhir.patient() | elements


def summarise(episodes):
    """Return each episode's start, its end, and what became of it."""

    def describe(episode):
        if not episode.labelled[0]:
            return "unlabelled"
        if episode.has_outcome(0):
            assert episode.onsets[0] == episode.end
            return "onset"
        return "censored" if episode.censored else "negative"

    return [(hours(one.start), hours(one.end), "open" if one.ending == "open" and one.labelled[0] else describe(one))
            for one in episodes]  # fmt: skip


def from_events(*events, now=500, **options):
    return summarise(Read(*events, model=MODEL, **options).episodes(now=now))


def from_files(folder):
    reader = EventReader(layout(MODEL))
    with spool_files(reader, folder) as spool:
        assert not list(spool.refusals())
        [(_, facts)] = spool.facts_by_patient(layout(MODEL).spec)
    return summarise(find_episodes(layout(MODEL), facts_to_array(layout(MODEL), facts), fhir.at(500)))


def list_periods(moves, discharged):
    """Return (place, start, end), given the (hour, place) of each move."""
    ends = [*(hour for hour, _ in moves[1:]), discharged]
    return [(place, start, end) for (start, place), end in zip(moves, ends, strict=True)]


def as_fhir(moves, discharged, _):
    locations = [
        {"location": {"display": place}, "period": period(start, end)}
        for place, start, end in list_periods(moves, discharged)
    ]
    return from_events(encounter(moves[0][0], discharged, location=locations))


def as_hl7(moves, discharged, _):
    messages = [hl7.adt("A02" if number else "A01", hour, f"{place}^1^A") for number, (hour, place) in enumerate(moves)]
    messages.append(hl7.adt("A03", discharged, ""))
    random.Random(0).shuffle(messages)
    return from_events(*messages)


def as_long_table(moves, discharged, folder):
    rows = [
        f"p,hospital_stay,,{fhir.stamp(start)},{fhir.stamp(end)},{place}"
        for place, start, end in list_periods(moves, discharged)
    ]
    (folder / "stays.csv").write_text("\n".join(["patient,variable,value,time,end,location", *rows[::-1]]))
    return from_files(folder)


def write_omop_visit(folder, start, end, discharged_to=0):
    (folder / "visit_occurrence.csv").write_text(
        "visit_occurrence_id,person_id,visit_concept_id,visit_start_datetime,visit_end_datetime,"
        f"discharged_to_concept_id\n1,p,9201,{fhir.stamp(start)},{fhir.stamp(end)},{discharged_to}\n"
    )


def as_omop(moves, discharged, folder):
    write_omop_visit(folder, moves[0][0], discharged)
    rows = [
        f"{number},p,1,{ {'ICU': 32037, 'ED': 9203}.get(place, 9201) },{fhir.stamp(start)},{fhir.stamp(end)},"
        + ("" if place in ("ICU", "ED") else place)
        for number, (place, start, end) in enumerate(list_periods(moves, discharged), start=1)
    ]
    headings = (
        "visit_detail_id,person_id,visit_occurrence_id,visit_detail_concept_id,visit_detail_start_datetime,"
        "visit_detail_end_datetime,visit_detail_source_value"
    )
    (folder / "visit_detail.csv").write_text("\n".join([headings, *rows]))
    return from_files(folder)


JOURNEYS = {
    "home from a ward of any name": ([(0, "Nightingale"), (30, "4 West")], [(0, 100, "negative")]),
    "ward to ICU": ([(0, "4W"), (30, "ICU")], [(0, 30, "onset")]),
    "ward to ICU by way of a scanner": ([(0, "4W"), (30, "CT"), (31, "ICU")], [(0, 31, "onset")]),
    "a scan and back": ([(0, "4W"), (30, "CT"), (31, "4W")], [(0, 100, "negative")]),
    "emergency department to ICU": ([(0, "ED"), (5, "ICU")], []),
    "emergency department to ICU by way of a scanner": ([(0, "ED"), (5, "CT"), (7, "ICU")], []),
    "admitted to a scanner, then ICU": ([(0, "CT"), (2, "ICU")], []),
    "emergency department to ward": ([(0, "ED"), (5, "4W")], [(5, 100, "negative")]),
    "a scan from the ICU": ([(0, "ICU"), (30, "MRI"), (33, "ICU")], []),
    "ICU after an operation": ([(0, "4W"), (30, "OR"), (34, "PACU"), (36, "ICU")], [(0, 30, "censored")]),
    "back from an operation": ([(0, "4W"), (30, "OR"), (34, "4W")], [(0, 30, "censored"), (34, 100, "negative")]),
    "ICU twice": (
        [(0, "4W"), (10, "ICU"), (40, "4W"), (50, "ICU"), (80, "4W")],
        [(0, 10, "onset"), (40, 50, "onset"), (80, 100, "negative")],
    ),
    "half an hour in what is named as a ward": ([(0, "ward"), (0.5, "ICU")], [(0, 0.5, "onset")]),
}


@pytest.mark.parametrize("read", [as_fhir, as_hl7, as_long_table, as_omop])
@pytest.mark.parametrize("journey", JOURNEYS)
def test_a_journey_gives_the_same_episodes_in_every_format(journey, read, tmp_path):
    moves, expected = JOURNEYS[journey]
    assert read(moves, 100, tmp_path) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([encounter(0)], [(0, None, "open")]),
        ([encounter(0, 30), fhir.stay(start=30)], [(0, 30, "onset")]),
        ([encounter(0, 30), fhir.stay(start=31.5)], [(0, 30, "onset")]),
        ([encounter(0, 30), fhir.stay(start=29.75)], [(0, 29.75, "onset")]),
        ([encounter(0, 30), fhir.stay(start=40)], [(0, 30, "negative")]),
        ([encounter(0, 30), encounter(30.25, 60)], [(0, 60, "negative")]),
        ([encounter(0, 300), fhir.stay(start=290, end=300)], [(0, 290, "onset")]),
        ([encounter(0), fhir.stay(start=0.25)], []),
        ([encounter(0, 5, "EMER"), encounter(3), fhir.stay(start=5.5)], []),
        ([encounter(0, 50.5), fhir.stay(start=0, end=50)], []),
        ([encounter(0, kind="EMER"), encounter(3)], [(24, None, "open")]),
        ([fhir.stay(start=0), encounter(200)], [(200, None, "open")]),
    ],
    ids=[
        "a bare Encounter", "one ends as the next begins", "a gap", "an overlap", "home, then ICU", "two wards",
        "12 days with no data", "direct to ICU", "boarding, then ICU", "home from ICU", "an emergency visit left open",
        "an earlier ICU stay left open",
    ],
)  # fmt: skip
def test_separate_encounters_are_pieced_together(events, expected):
    assert from_events(*events) == from_events(*reversed(events)) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([encounter(0), dead(deceasedDateTime=fhir.stamp(30))], [(0, 30, "onset")]),
        ([encounter(0, 30), dead(deceasedDateTime=fhir.stamp(30.25))], [(0, 30, "onset")]),
        ([encounter(0, 30), dead(deceasedDateTime=fhir.stamp(40))], [(0, 30, "negative")]),
        ([encounter(0, 30, **DIED)], [(0, 30, "onset")]),
        ([encounter(0, 30, **DIED), dead(deceasedDateTime=fhir.stamp(27))], [(0, 27, "onset")]),
        ([encounter(0, 30), dead(deceasedDateTime="2024-03-02")], [(0, 30, "onset")]),
        ([encounter(0, 30), dead(deceasedDateTime="2024-03-05")], [(0, 30, "negative")]),
        ([encounter(0, 40), dead(deceasedDateTime="2024-03-03")], [(0, 40, "censored")]),
        ([encounter(0), dead(deceasedDateTime="2024-03-02")], [(0, None, "unlabelled")]),
        (
            [encounter(0, 30), encounter(90, 99), dead(deceasedBoolean=True)],
            [(0, 30, "negative"), (90, 99, "censored")],
        ),
        ([encounter(0, 50.5, **DIED), fhir.stay(start=0, end=50)], []),
        ([hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W", f36="20")], [(0, 30, "onset")]),
        ([hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W", f36="01")], [(0, 30, "negative")]),
        ([hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W", person=hl7.pid(f30="Y"))], [(0, 30, "onset")]),
        ([hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W"), hl7.adt("A08", 33, "4W", f36="EXP")], [(0, 30, "onset")]),
        (
            [hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W", f36="20"), hl7.adt("A08", 33, "4W", f45=hl7.time(29))],
            [(0, 29, "onset")],
        ),
        ([hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W", f36="20"), hl7.adt("A13", 31, "4W")], [(0, None, "open")]),
    ],
    ids=[
        "timed", "just after discharge", "at home", "disposition", "disposition and time", "date", "a later date",
        "the next day's date", "a date and no discharge", "a flag", "in ICU", "PV1-36", "PV1-36 of home", "PID-30",
        "PV1-36 in an update", "a corrected time", "a cancelled discharge",
    ],
)  # fmt: skip
def test_a_death_on_the_ward_is_an_onset_however_it_is_recorded(events, expected):
    assert from_events(*events) == from_events(*reversed(events)) == expected


def test_a_site_names_its_own_disposition_of_death():
    messages = hl7.adt("A01", 0, "4W"), hl7.adt("A03", 30, "4W", f36="79")

    assert from_events(*messages) == [(0, 30, "negative")]
    assert from_events(*messages, local=site(codes={"death": ["79"]})) == [(0, 30, "onset")]


def test_omop_shows_a_death_by_where_the_patient_was_discharged_to(tmp_path):
    write_omop_visit(tmp_path, 0, 30, discharged_to=4216643)
    assert from_files(tmp_path) == [(0, 30, "onset")]


def observed(hour, values=fhir.WELL):
    return [fhir.measured(name, value, hour) for name, value in values.items() if name != "mean_bp"]


@pytest.mark.parametrize("admission", [[fhir.patient(), encounter(0)], [hl7.adt("A01", 0, "Nightingale^3^A")]])
def test_a_shocked_patient_has_a_high_risk_at_once(pipeline, admission):
    run = pipeline(MODEL)
    run.send(admission, 0)
    assert run.risk().status == "insufficient"

    run.send(observed(0.1, SHOCKED))

    [risk] = run.risk().risks
    assert risk.probability == pytest.approx(
        0.0461, abs=0.0001
    )  # odds of 0.002 / 0.998, times 1.7 for each of 6 points


def list_labels(run):
    return {hours(time): (label, weight) for (_, time, _, _, label), weight in run.lessons().items()}


def test_only_hours_with_recent_observations_have_a_risk_or_teach(pipeline):
    run = pipeline(MODEL)
    run.send([fhir.patient(), encounter(0), fhir.stay(start=0, end=10), *observed(9.5)], 10)
    run.tick(19)
    assert run.risk().status == "insufficient"  # those were the ICU's observations
    run.send(observed(19.5))
    run.tick(32)
    assert run.risk().status == "stale"
    run.send([fhir.stay(start=50, id="second")])
    run.tick(100)

    assert list_labels(run) == {hour: (int(hour >= 26), 1) for hour in range(20, 32)}


def test_a_patient_who_comes_back_from_intensive_care_is_at_risk_again(pipeline):
    run = pipeline(MODEL)
    run.send([fhir.patient(), encounter(0), *observed(1), fhir.stay(start=5), *observed(6)])
    assert run.risk().status == "not_at_risk"

    run.send([fhir.stay(start=5, end=20), *observed(21)])

    assert run.risk().status == "ok"


def test_the_order_of_events_makes_no_difference_to_the_lessons(pipeline):
    events = [
        *(hl7.adt("A02" if hour else "A01", hour, place) for hour, place in JOURNEYS["ICU twice"][0]),
        hl7.adt("A03", 100, "4W", f36="20"),
        *(event for hour in range(1, 100, 9) for event in observed(hour)[:2]),
    ]
    together = pipeline(MODEL)
    together.send(events, 200)
    shuffled = pipeline(MODEL)
    for number, event in enumerate(random.Random(1).sample(events, len(events))):
        shuffled.send([event], 5 * number)
    shuffled.tick(200)

    assert shuffled.lessons() == together.lessons()
    assert {label for label, _ in list_labels(together).values()} == {1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exits_to: [icu_stay, death]", "exits_to: [icu_stay, general_ward]", 'There is no exit "general_ward"'),
        ("outside: [icu_stay,", "outside: [heart_rate, icu_stay,", 'There is no other stay "heart_rate"'),
        ("inside: general_ward", "inside: theatre", "lists other stays"),
        ("    horizons: 24h", "    horizons: 24h\n    variable: death", "Give only one of"),
    ],
)
def test_a_mistake_in_the_places_is_named(old, new, message):
    with pytest.raises(WardcastError, match=message):
        edited(MODEL, (old, new))
