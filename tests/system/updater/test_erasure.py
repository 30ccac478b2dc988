"""Erasure and retention remove a patient's data from every table, and leave everyone else's as it was."""

import gzip

import pytest

from tests.support.alerting import switch_alerts
from tests.support.feeds import fhir, hl7
from tests.support.feeds.drifting_ward import Hospital, demo_model
from tests.support.feeds.fhir import measured, patient, sepsis, stay
from tests.support.pipeline import edited
from tests.support.processes import run as command
from tests.support.processes import run_json
from tests.support.store_search import sizes, tables_naming
from wardcast.app.demo import drift_demo
from wardcast.errors import WardcastError
from wardcast.ingest.items import resources_of
from wardcast.ingest.mapping.site_file import Site
from wardcast.records.events import DeadLetter
from wardcast.records.times import ALWAYS, DAY
from wardcast.store.alerting import alerts
from wardcast.store.caching.cache import NoCache
from wardcast.store.feeds import dead_letters
from wardcast.store.privacy import audit
from wardcast.store.registry import versions
from wardcast.updater.lifecycle import promotion
from wardcast.updater.privacy import erasure, retention

WHO = "erased-7731"
OLD = "merged-5520"
NUMBER = "MRN990417"
NAME = "Quillfeather"


def course(who, hour):
    if hour == 0:
        return [patient(who), stay(who)]
    events = [measured("heart_rate", 70 + 5 * hour, hour, who, id=f"{who}-{hour}")]
    return events + [sepsis(13.5, 14, who)] * (hour == 14)


def theirs(hour):
    if hour == 0:
        known = {"name": [{"family": NAME}], "identifier": [{"system": "urn:h", "value": NUMBER}]}
        merged = patient(OLD) | {"link": [{"type": "replaced-by", "other": {"reference": f"Patient/{WHO}"}}]}
        return [patient(WHO) | known, stay(WHO), merged]
    unbound = measured("lactate", 2, hour, WHO, id=f"{WHO}-lactate-{hour}")
    corrected = [measured("heart_rate", 150, 1, WHO, id=f"{WHO}-1", status="corrected")] * (hour == 9)
    return [
        *course(WHO if hour % 2 else OLD, hour),
        unbound,
        *corrected,
        *[fhir.deleted(course(WHO, 3)[0])] * (hour == 11),
    ]


def counts(run, number=None):
    with run.store.read() as connection:
        version = versions.load(connection, run.stored.id, run.model, number)
    return [version.learned[interval.name].local_counts.values.tolist() for interval in run.model.intervals]


@pytest.fixture
def pair(pipeline):
    """One store that has had the patient, and one that never did."""
    had = switch_alerts(pipeline("pulse"))
    never = pipeline("pulse")
    for hour in range(16):
        others = [
            *course("a", hour),
            *course("b", hour)[: 1 + (hour == 0)],
            *[sepsis(1.5, 2, "c"), stay("c")] * (hour == 1),
        ]
        had.send([*others, *theirs(hour)], hour)
        never.send(others, hour)
    for run in (had, never):
        run.tick(30)
    return had, never


def test_after_an_erasure_only_the_audit_trail_names_the_patient_and_the_counts_are_as_if_they_never_came(pair):
    had, never = pair
    bodies = [fhir.encoded(measured("heart_rate", -1, 1, who)) for who in (OLD, "a")]
    bodies += [gzip.compress(bodies[0]), hl7.oru(hl7.obx("heart_rate", "x", 1), who=NUMBER).encode()]
    had.updater.apply((), had.updater.clock, [DeadLetter.for_whole_event("here", "Bad.", body) for body in bodies])
    assert counts(had) != counts(never)
    assert {"parcels", "lesson_blocks", "slice_blocks", "alerts", "dead_letters"} <= tables_naming(had.store, WHO, OLD)

    done = run_json("erase", OLD, "--store", had.path, "--by", "the officer")
    assert (done["names"], done["dead_letters"]) == (3, 3)
    assert tables_naming(had.store, WHO, OLD, NUMBER, NAME) == {"audit"}
    assert not any(NAME.encode() in path.read_bytes() for path in had.path.parent.glob(f"{had.path.name}*"))
    assert counts(had) == counts(never) and had.lessons() == never.lessons()

    promotion.roll_back(had.store, had.stored, "a person", 3)
    assert counts(had) == counts(never)


def test_an_erased_patients_events_are_dropped_until_they_are_allowed_again(pair):
    had, never = pair
    erasure.erase_patient(had.store, NoCache(), WHO, "the officer")
    sharer = patient("a") | {"identifier": [{"system": "urn:h", "value": NUMBER}]}
    assert had.send([patient(WHO), stay(OLD), sharer], 31) == [False, False, True]
    had.updater.apply((), had.updater.clock, [DeadLetter.for_whole_event("here", "Bad.", fhir.encoded(stay(WHO))[:-9])])
    for run in pair:
        run.tick(50)
    assert tables_naming(had.store, WHO, OLD, NUMBER) == {"audit"} and counts(had) == counts(never)

    erasure.lift_erasure_block(had.store, OLD, "the officer")
    assert had.send([patient(WHO)], 51) == [True]


def test_erasure_reaches_a_model_that_was_replaced_and_refuses_an_unknown_id(pair):
    had, _ = pair
    had.restart(edited("pulse", ("cuts: [100, 120]", "cuts: [100, 121]")))
    assert "holds nothing" in command("erase", WHO.upper(), "--store", had.path, ok=False).stderr
    erasure.erase_patient(had.store, NoCache(), WHO, "the officer")
    assert tables_naming(had.store, WHO, OLD, NUMBER, NAME) == {"audit"}


def test_a_short_id_takes_no_other_patients_dead_letter(pipeline):
    (run := pipeline("pulse")).send([patient("1")])
    bodies = [hl7.oru(hl7.obx("heart_rate", 1, 1, f1=1), who=who).encode() for who in ("1", "11")]
    bodies += [fhir.encoded(measured("heart_rate", 1, 1, "11", id="1")), b'{"row":{"patient":"11","value":"1"}}']
    run.updater.apply((), 0, [DeadLetter.for_whole_event("here", "Bad.", body) for body in bodies])
    erasure.erase_patient(run.store, NoCache(), "1", "the officer")
    with run.store.read() as connection:
        assert {
            stored_letter.letter.event.body for stored_letter in dead_letters.list_newest(connection, run.stored.id, 9)
        } == set(bodies[1:])


def test_retention_stops_a_stores_growth_and_changes_no_count_or_risk(pipeline):
    scenario = drift_demo.load_scenario().model_copy(update={"beds": 25})
    pruned, whole = wards = [Hospital(pipeline(demo_model()), scenario) for _ in range(2)]
    seen = []
    for _ in range(6):
        for ward in wards:
            ward.hours(4 * 24)
        retention.apply_retention(pruned.run.store, "drift-demo", 3 * DAY)
        seen.append(sizes(pruned.run.store))
    for table in (
        "resources",
        "parcels",
        "slice_blocks",
        "lesson_blocks",
        "patients",
        "versions",
        "revisions",
        "aliases",
    ):
        assert seen[-1][table] < 1.4 * seen[2][table] and seen[-1][table] < 0.45 * sizes(whole.run.store)[table], table
    pruned.restart()
    for ward in wards:
        ward.hours(24)
    assert counts(pruned.run) == counts(whole.run)
    assert pruned.run.probabilities("sim-1") == pytest.approx(whole.run.probabilities("sim-1"))

    with pruned.run.store.read() as connection:
        first, oldest, *_ = (summary.number for summary in versions.list_summaries(connection, pruned.run.stored.id))
    with pytest.raises(WardcastError, match="Retention"):
        promotion.roll_back(pruned.run.store, pruned.run.stored, "a person", first)
    promotion.roll_back(pruned.run.store, pruned.run.stored, "a person", oldest)
    assert counts(pruned.run)[0] == pytest.approx(counts(whole.run)[0])


def test_a_stay_that_retention_has_taken_teaches_nothing_when_it_is_sent_again(pipeline):
    run = pipeline("pulse")
    history = [*(event for hour in range(15) for event in course("gone", hour)), stay("gone", 0, 20)]
    run.send([*history, *(event for hour in range(3) for event in course("back", hour)), stay("back", 0, 4)], 30)
    run.send([stay("back", 200, id="second"), measured("heart_rate", 130, 200.5, "back")])
    before = counts(run)
    assert "to learn from it" in command("prune", "--store", run.path, "--keep", "1h").stderr
    assert tables_naming(run.store, "gone") == set()
    assert run.values("heart_rate", "back") == [(200.5, 130)]
    run.send([*history, measured("heart_rate", 130, 200.6, "back")])
    assert run.risk("back").status == "ok"
    run.send([fhir.deleted(stay("back", 200, id="second"))])
    run.learn_all()
    assert counts(run) == before


def test_a_bare_record_number_is_never_taken_for_an_erasure_and_the_audit_trail_still_links_the_ids(pipeline):
    run = switch_alerts(pipeline("pulse", Site(patients={"identifier": "GENERAL"})))
    known = patient(WHO) | {"identifier": [{"system": "GENERAL", "value": "700003"}]}
    run.send([known, hl7.adt("A01", 0, who="700003"), stay(WHO), measured("heart_rate", 130, 0.5, WHO)])
    run.updater.apply((), 0, [DeadLetter.for_whole_event("here", "Bad.", hl7.oru(who="700003").encode())])
    for typed in ("700003", "GENERAL|700003"):
        with pytest.raises(WardcastError, match="Did you mean mrn:700003"):
            erasure.erase_patient(run.store, NoCache(), typed, "the officer")
    assert erasure.erase_patient(run.store, NoCache(), "mrn:700003", "the officer").dead_letters == 1
    with run.store.read() as connection:
        assert audit.find_patient_ids(connection, "mrn:700003") == [WHO, "mrn:700003"]
        assert [
            (alert_change.change, alert_change.alert.patient)
            for alert_change in alerts.list_changes_after(connection, 0, 9)
        ] == [("cleared", None)]
        with pytest.raises(WardcastError, match="Did you mean mrn:700003"):
            audit.find_patient_ids(connection, "700003")


def test_retention_counts_from_when_the_clock_reaches_a_patient(pipeline):
    run = pipeline("icu-sepsis")
    removed = measured("lactate", 9, 2.5, id="wrong")
    for events in (
        [patient(), patient("never-admitted"), fhir.deleted(removed)],
        [patient("later"), stay("later", 300 * 24)],
    ):
        items = [item for event in events for item in run.reader.read(fhir.encoded(event), "test")]
        run.updater.apply([resource for item in items for resource in resources_of(item)], ALWAYS)
    before = sizes(run.store)
    run.tick(1)
    retention.apply_retention(run.store, "icu-sepsis", 90 * DAY)
    assert sizes(run.store) == before
    run.tick(200 * 24)
    retention.apply_retention(run.store, "icu-sepsis", 90 * DAY)
    assert (sizes(run.store)["patients"], sizes(run.store)["resources"]) == (1, 2)
    run.send([measured(name, 85, 300 * 24 + 0.5, "later") for name in ("heart_rate", "mean_bp")])
    assert run.risk("later").status == "ok"
