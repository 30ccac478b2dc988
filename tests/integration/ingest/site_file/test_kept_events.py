"""Events with unmapped codes are kept, and give what they would have given once the codes are bound."""

import gzip
from collections import Counter
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from tests.support.feeds import fhir, hl7
from tests.support.pipeline import source
from tests.support.processes import wait_for
from tests.support.reading import site
from tests.support.store_search import sizes, tables_naming
from tests.support.stored_slices import load_slices
from wardcast.app.wiring.embedded import start_embedded
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.ingest.tables.rows import TableRow, encode_row
from wardcast.monitoring.site_status import describe_kept_events
from wardcast.records.events import Event, UnmappedCode, UnmappedEvent
from wardcast.records.times import DAY, HOUR, parse_instant, wall_clock_time
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.store.alerting import alerts
from wardcast.store.caching.cache import NoCache
from wardcast.store.feeds import unmapped_events
from wardcast.store.records import patient_records
from wardcast.updater.lifecycle.alert_switches import set_alerting
from wardcast.updater.privacy.erasure import erase_patient, lift_erasure_block
from wardcast.updater.privacy.retention import apply_retention

pytestmark = pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")

LOCAL = "urn:local"
BOUND = site(codes={"heart_rate": "HR", "lactate": "LAC", "sepsis_diagnosis": "SEP"})


class Ward:
    """A running pipeline."""

    def __init__(self, pipeline):
        self.pipeline = pipeline
        self.updater = pipeline.updaters[0]
        self.store = self.updater.store

    def send(self, *events):
        for event in events:
            self.pipeline.intake.accept_event("test", fhir.encoded(event))[1].result()

    def bind(self, local=BOUND):
        intake = self.pipeline.intake
        intake.site_readers = intake.site_readers.for_site(local)

    def kept(self):
        with self.store.read() as connection:
            return describe_kept_events(connection)

    def wait_until_kept(self, count):
        wait_for(lambda: self.kept().events == count and not self.kept().is_recovering, 15)

    def kept_codes(self):
        return Counter(
            entry["code"].rpartition("|")[2].upper() for entry in self.kept().codes for _ in range(entry["events"])
        )

    def facts(self, who="p"):
        stored = self.updater.stored_model
        with self.store.read() as connection:
            derived = patient_records.load_derived_record(connection, stored.id, stored.model.spec, who)
            return sorted([*patient_records.load_direct_facts(connection, stored.id, who), *derived.facts], key=repr)

    def values(self, variable, who="p"):
        return sorted(fact.value for fact in self.facts(who) if fact.variable == variable)


@contextmanager
def serving(path, local=DEFAULT_SITE, models=("triage",), **settings):
    settings = Settings(**settings)
    sources = [source(name) for name in models]
    with start_embedded(
        sources, str(path), Authenticator(settings), settings, use_wall_clock=False, frozen=True, site=local
    ) as pipeline:
        yield Ward(pipeline)


def local_result(code, value, hours, who="p", **elements):
    variable = "lactate" if code == "LAC" else "heart_rate"
    return fhir.measured(variable, value, hours, who, code=fhir.coded(code, system=LOCAL), **elements)


def local_obx(value, hours, status="F"):
    return hl7.obx("heart_rate", value, hours, status, f3="HR^Pulse^L")


def local_row(value, hours, who="p", **cells):
    cells |= {"patient": who, "time": fhir.stamp(hours), "code": "HR", "value": str(value)}
    return encode_row(TableRow(cells, has_status=True))


def build_feed():
    """Return a stay in every format, whose unmapped results are repeated, corrected, withdrawn and deleted."""
    deleted = local_result("HR", 200, 1.1)
    withdrawn = local_result("HR", 201, 1.2)
    panel = fhir.without(local_result("PANEL", 0, 2), "valueQuantity")
    parts = [fhir.measured("lactate", 2.5, 2), local_result("HR", 82, 2), local_result("SHOE", 9, 2)]
    panel["component"] = [{key: part[key] for key in ("code", "valueQuantity")} for part in parts]
    repeated = fhir.without(local_result("HR", 83, 3), "id")
    return [
        fhir.patient(),
        fhir.stay(),
        local_result("HR", 81, 1, issued=1.5),
        deleted,
        fhir.deleted(deleted),
        withdrawn,
        withdrawn | {"status": "entered-in-error"},
        local_result("HR", 202, 1.3, id="recoded"),
        fhir.measured("heart_rate", 84, 1.3, id="recoded"),
        local_result("HR", 85, 1.4, id="overtaken", meta={"versionId": "2"}),
        local_result("HR", 203, 1.4, id="overtaken", meta={"versionId": "1"}),
        panel,
        repeated,
        gzip.compress(fhir.encoded(repeated)),
        hl7.oru(local_obx(204, 4), hl7.obx("lactate", 3.5, 4), order="a", sent=4),
        hl7.oru(local_obx(86, 4, "C"), order="a", sent=4.5),
        hl7.oru(local_obx(205, 5), order="b", sent=5),
        hl7.oru(local_obx(205, 5, "W"), order="b", sent=5.5),
        hl7.oru(local_obx(206, 5.6), order="c", sent=5.6),
        hl7.message("ORM^O01", hl7.time(5.7), hl7.pid(), hl7.segment("ORC", f1="CA", f3="c")),
        local_row(87, 6, unit="/min"),
        local_row(207, 6.5, unit="/min", status="final"),
        local_row(207, 6.5, unit="/min", status="entered-in-error"),
        encode_row(TableRow({"patient": "p", "time": fhir.stamp(7), "HR": "88"}, layout="wide")),
        fhir.sepsis(8, code=fhir.coded("SEP", system=LOCAL)),
    ]


def test_binding_a_code_gives_the_facts_that_its_events_would_have_given(tmp_path):
    feed = build_feed()
    with serving(tmp_path / "bound.db", BOUND) as ward:
        ward.send(*feed)
        expected = ward.facts()
        assert ward.values("heart_rate") == list(range(81, 89))
    with serving(tmp_path / "late.db") as ward:
        ward.send(*feed)
        assert ward.values("heart_rate") == [84]
        before = ward.kept_codes()
        ward.bind()
        ward.wait_until_kept(1)
        assert ward.facts() == expected
        assert ward.kept_codes() == {"SHOE": 1}
        assert sum(entry["events"] for entry in ward.kept().recovered) == before["HR"] + before["SEP"]


def test_treatments_are_kept_once_for_all_models_and_recovered_after_a_restart(tmp_path):
    models = ("triage", "icu-sepsis")  # the first reads no drugs, and only the second binds a temperature
    subject = {"subject": {"reference": "Patient/p"}, "status": "completed"}
    drug = {"medicationCodeableConcept": fhir.coded("X1", system=LOCAL), "effectiveDateTime": fhir.stamp(2)}

    def given_by_hl7(action):
        dose = hl7.segment("RXA", f2="1", f3=hl7.time(3), f5="X1^^L", f20="CP", f21=action)
        return hl7.message("RAS^O17", hl7.time(3), hl7.pid(), hl7.segment("ORC", f1="RE", f3="m"), dose)

    feed = [
        *fhir.admitted(1),
        {"resourceType": "MedicationAdministration", "id": "d", **subject, **drug},
        local_result("LAC", 4, 1),
        given_by_hl7("A"),
        given_by_hl7("D"),
    ]
    bound = site(codes={"antibiotic": "X1", "lactate": "LAC"})
    facts = []
    for name, first_site in (("bound.db", bound), ("late.db", DEFAULT_SITE)):
        with serving(tmp_path / name, first_site, models) as ward:
            ward.send(*feed)
            assert ward.kept_codes() == ({} if first_site is bound else {"X1": 3, "LAC": 1})
        with serving(tmp_path / name, bound, models[::-1]) as ward:
            ward.wait_until_kept(0)
            facts.append(ward.facts())
    assert facts[0] == facts[1]
    assert {"antibiotic", "lactate"} <= {fact.variable for fact in facts[0]}


def test_recovery_rewrites_no_recorded_risk_and_alerts_only_for_the_present(tmp_path):
    def load_recorded_risks():
        with ward.store.read() as connection:
            closed = load_slices(connection, ward.updater.stored_model.id)
            return {(who, step.time): step.prediction_log for who, step in closed if step.prediction_log}

    with serving(tmp_path / "s.db", models=("pulse",)) as ward:
        with ward.store.write() as connection:
            set_alerting(connection, ward.updater.stored_model, "a nurse", enabled=True)
        ward.send(*fhir.admitted(0, "better"), *fhir.admitted(0, "worse"))
        for hour in range(1, 7):
            ward.send(*(fhir.measured("heart_rate", 80, hour - 0.5, who) for who in ("better", "worse")))
            ward.send(local_result("HR", 140 if hour < 6 else 80, hour - 0.2, "better"))
            ward.send(local_result("HR", 80 if hour < 6 else 140, hour - 0.2, "worse"))
        recorded = load_recorded_risks()
        ward.bind()
        ward.wait_until_kept(0)
        assert load_recorded_risks() == recorded != {}
        with ward.store.read() as connection:
            changes = alerts.list_changes_after(connection, 0, 100)
        assert [(entry.change, entry.alert.patient) for entry in changes] == [("raised", "worse")]


def test_an_erased_patient_does_not_come_back(tmp_path):
    odd_heading = encode_row(TableRow({"Patient-ID": "zq", "time": fhir.stamp(1), "HR": "88"}, layout="wide"))
    theirs = [
        local_result("HR", 90, 1, "zq"),
        gzip.compress(fhir.encoded(local_result("HR", 91, 2, "zq"))),
        hl7.oru(local_obx(92, 3), who="zq"),
        local_row(93, 4, "zq"),
        odd_heading,
    ]
    with serving(tmp_path / "s.db") as ward:
        ward.send(*theirs, local_result("HR", 70, 1))
        assert erase_patient(ward.store, NoCache(), "zq", "test").unmapped_events == len(theirs)
        ward.send(*theirs)
        assert not tables_naming(ward.store, "Patient/zq", '"zq"', "|zq^")
        assert ward.kept().events == 1
        lift_erasure_block(ward.store, "zq", "test")
        ward.bind()
        ward.wait_until_kept(0)
        assert (ward.facts("zq"), ward.values("heart_rate")) == ([], [70])


def keep(store, days_old, size=0):
    arrival = (wall_clock_time() - round(days_old * DAY), 0, 0)
    unmapped_codes = [UnmappedCode("Observation", f"{LOCAL}|HR", "", "/min")]
    event = UnmappedEvent(
        Event("test", fhir.encoded(local_result("HR", 70, 1)).ljust(size), None, arrival),
        unmapped_codes,
        [],
        ["triage"],
        "earlier",
    )
    with store.write() as connection:
        unmapped_events.save(connection, [event])
    return event


def test_the_oldest_go_when_their_time_is_up_or_the_limit_is_passed(tmp_path):
    with serving(tmp_path / "s.db", keep_unmapped="5d", keep_unmapped_mb=1) as ward:
        keep(ward.store, 6)
        for days_old in (4, 3, 2):
            last = keep(ward.store, days_old, size=400_000)
        ward.wait_until_kept(2)
        kept = ward.kept()
        assert (kept.keep_for, kept.dropped, kept.limit_bytes) == ("5d", 1, 10**6)
        assert 800_000 < kept.bytes < 801_000
        assert parse_instant(kept.codes[0]["until"]) == pytest.approx(wall_clock_time() + 2 * DAY, abs=HOUR)
        apply_retention(ward.store, "triage", round(2.5 * DAY))
        assert parse_instant(ward.kept().oldest) == last.event.received

    with serving(tmp_path / "s.db", keep_unmapped="off") as ward:
        ward.wait_until_kept(0)
        ward.send(local_result("HR", 70, 1))
        assert (sizes(ward.store)["unmapped_events"], ward.kept().codes, ward.kept().keep_for) == (0, [], "off")


def test_nothing_is_kept_for_longer_than_other_patient_data():
    assert Settings(keep_unmapped="30d", retention="7d").unmapped_period == 7 * DAY


def test_an_event_that_several_relays_offer_is_kept_once_with_all_their_codes(tmp_path):
    with serving(tmp_path / "s.db") as ward:
        event = keep(ward.store, 1)
        with ward.store.write() as connection:
            unmapped_events.save(connection, [event])
            unmapped_events.save(connection, [replace(event, codes=[UnmappedCode("Procedure", "X1", "", "")])])
        assert (ward.kept().events, ward.kept_codes()) == (1, {"HR": 1, "X1": 1})
