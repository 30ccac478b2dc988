"""`wardcast pull` against a mock server, whose clock is years behind this machine's."""

import gzip
import json
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import count, groupby

import pytest

from tests.support.feeds import fhir, reports
from tests.support.fhir_server import outcome, serving_fhir
from tests.support.identity_provider import TOKENS, bearing
from tests.support.processes import run, run_json
from tests.support.reading import checked
from wardcast.app.workflows.pulling import pull_from_server
from wardcast.errors import WardcastError
from wardcast.ingest.pull import rounds
from wardcast.ingest.pull.destinations import FolderDestination
from wardcast.ingest.pull.plan import PullPlan
from wardcast.ingest.pull.state import PullState, open_pull_state
from wardcast.records.times import DAY, HOUR, MINUTE, wall_clock_time

OTHER_TYPES = [name for name in PullPlan().resource_types if name.startswith(("Medication", "S", "P", "D"))]
OTHER_TYPES.remove("Patient")
"""Left out, to keep the tests quick."""
VITAL_SIGNS = [fhir.coded("vital-signs")]


class Crash(BaseException):
    """Ends a pull with no chance to handle it."""


class Pull:
    """Runs pulls that share a state and a folder."""

    def __init__(self, ehr, folder):
        self.ehr = ehr
        self.state = folder / "state.db"
        self.output = folder / "out"
        self.waits = []
        self._files_read = set()

    def __call__(self, **plan):
        """Run a pull, and return what has been delivered since the last call, as "Type/id vN" or "-Type/id"."""
        self.summary = self.run(PullPlan(**{"page_size": 2} | plan))
        files = sorted(set(self.output.glob("*.ndjson")) - self._files_read)
        self._files_read.update(files)
        self.events = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return [
            f"-{event['entry'][0]['request']['url']}" if "entry" in event else name(event, event["meta"]["versionId"])
            for event in self.events
        ]

    def run(self, plan, **options):
        options = {"to": str(self.output), "left_out": OTHER_TYPES, "sleep": self.waits.append} | options
        return pull_from_server(self.ehr.url, plan, self.state, **options)


def name(resource, version=1):
    return f"{resource['resourceType']}/{resource['id']} v{version}"


def names(*charts):
    return sorted(name(resource) for chart in charts for resource in chart)


def chart(who, start=0, count=3):
    pulses = [fhir.measured("heart_rate", 80, start + hour, who, category=VITAL_SIGNS) for hour in range(count)]
    return [fhir.patient(who), fhir.stay(who, start), *pulses]


def group(*patients):
    members = [{"entity": {"reference": f"Patient/{who}"}} for who in patients]
    return {"resourceType": "Group", "id": "icu", "actual": True, "member": members}


@pytest.fixture
def ehr():
    with serving_fhir() as mock:
        mock.charts = {"a": chart("a"), "b": chart("b", start=50)}
        mock.put(*mock.charts["a"], *mock.charts["b"])
        mock.wait(60)
        yield mock


@pytest.fixture
def pull(ehr, tmp_path):
    return Pull(ehr, tmp_path)


@pytest.mark.parametrize("has_export", [True, False])
def test_a_backfill_gives_each_chart_whole_and_the_latest_first(ehr, pull, has_export):
    ehr.has_export = has_export
    ehr.put({"resourceType": "Location", "id": "bed"}, {"resourceType": "Practitioner", "id": "doctor"})
    assert sorted(pull()) == sorted([*names(*ehr.charts.values()), "Location/bed v1"])
    types = [resource_type for resource_type, _ in groupby(event["resourceType"] for event in pull.events)]
    assert types == ["Location", *["Patient", "Observation", "Encounter"] * 2]
    assert pull.events[1]["id"] == "b"
    assert any("/fhir/Observation?" in request for request in ehr.requests) != has_export
    assert pull() == []


@pytest.mark.parametrize("follow", ["auto", "export", "search"])
def test_updates_deletions_and_late_commits_are_followed(ehr, pull, follow, caplog):
    pull(follow=follow)
    *_, corrected, deleted = ehr.charts["a"]
    late = fhir.measured("lactate", 2, 1, "a")
    ehr.put(late, time=ehr.now - 4 * MINUTE)
    ehr.wait(30)
    ehr.put(corrected)
    ehr.delete(deleted)
    deletions = [] if follow == "search" else [f"-Observation/{deleted['id']}"]
    assert sorted(pull(follow=follow)) == sorted([name(late), name(corrected, 2), *deletions])
    assert ("do not show what the server deletes" in caplog.text) == (follow == "search")
    assert pull(follow=follow) == []


def test_a_resource_that_was_deleted_and_made_again_is_not_deleted(ehr, pull):
    pull()
    revived = ehr.charts["a"][-1]
    ehr.put(revived)
    ehr.delete(revived)
    ehr.put(revived)
    assert pull(page_size=1) == [name(revived, 2), name(revived, 4)]
    assert pull() == []


def test_a_history_that_is_listed_but_refused_gives_way_to_search(ehr, pull):
    pull()
    ehr.fail("_history", (403, outcome("forbidden")), times=10)
    ehr.put(ehr.charts["a"][0])
    assert pull() == ["Patient/a v2"]


def test_a_write_during_a_slow_export_is_not_lost(ehr, pull):
    def take_an_hour(status, manifest):
        ehr.put(fhir.patient("meanwhile"))
        ehr.wait(60)
        manifest["transactionTime"] = fhir.stamp(102)  # the export's end

    ehr.fail(r"export-\d+$", (202, b"", ("retry-after", "45")))
    ehr.fail(r"export-\d+$", take_an_hour)
    ehr.fail("-Patient$", (429, b"", ("retry-after", "3")))
    ehr.fail("-Observation$", lambda status, lines: (200, gzip.compress(lines)))
    assert sorted(pull()) == sorted([*names(*ehr.charts.values()), "Patient/meanwhile v1"])
    assert pull.waits == [45, 3]


@pytest.mark.parametrize(
    ("backfill", "pattern", "answer"),
    [
        ("search", "pages/", (410, outcome("expired"))),
        ("search", "pages/", (400, outcome("expired"))),
        ("export", r"export-\d+$", (404, outcome("not-found"))),
        ("export", "-Patient$", (403, b"")),
        ("auto", r"export-\d+$", (500, outcome("exception"))),
    ],
)
def test_an_expired_link_or_a_failed_export_loses_and_repeats_nothing(ehr, pull, backfill, pattern, answer):
    ehr.fail(pattern, answer)
    assert sorted(pull(backfill=backfill)) == names(*ehr.charts.values())


def test_pages_that_lead_in_a_circle_or_to_another_host_stop_the_pull(ehr, pull):
    def link_to(url):
        return 200, {"resourceType": "Bundle", "link": [{"relation": "next", "url": url}]}

    ehr.fail("Condition", link_to("Condition?page=2"), times=2)
    with pytest.raises(WardcastError, match="never end"):
        pull(backfill="search")
    with serving_fhir() as elsewhere:
        ehr.fail("Condition", link_to(f"{elsewhere.url}/pages/2"))
        with pytest.raises(WardcastError, match="WARDCAST_EHR_ORIGINS"):
            pull(backfill="search")
        assert elsewhere.requests == []
    assert sorted(pull(backfill="search")) == names(*ehr.charts.values())


@pytest.mark.parametrize("fault", ["error file", "short file", "bad line", "capped search"])
def test_an_incomplete_answer_stops_the_pull_unless_gaps_are_allowed(ehr, pull, fault):
    def add_error_file(status, manifest):
        manifest["error"] = [ehr.add_file("errors", [outcome("exception")])]

    def cap(status, page):
        page["entry"].append({"resource": outcome("too-costly", "warning")})

    pattern, answer = {
        "error file": (r"export-\d+$", add_error_file),
        "short file": ("-Observation$", lambda status, lines: (200, lines.partition(b"\n")[2])),
        "bad line": ("-Observation$", lambda status, lines: (200, lines[:-9])),
        "capped search": (r"Observation\?", cap),
    }[fault]
    ehr.fail(pattern, answer, times=2)
    ehr.has_export = fault != "capped search"
    with pytest.raises(WardcastError, match="--allow-gaps") as raised:
        pull()
    assert "Doe" not in str(raised.value)
    assert list(pull.output.iterdir()) == []
    assert "Patient/a v1" in pull(allows_gaps=True)
    assert sum(pull.summary.gaps.values()) == 1


@pytest.mark.parametrize("plan", [{"backfill": "export"}, {"backfill": "search"}, {"group": "Group/icu"}])
def test_a_crash_at_any_step_loses_nothing(ehr, tmp_path, monkeypatch, plan):
    ehr.put(group("a", "b"))
    steps_left = 0

    def crash_before(owner, method_name):
        method = getattr(owner, method_name)

        def step(*arguments, **options):
            nonlocal steps_left
            steps_left -= 1
            if steps_left == 0:
                raise Crash
            return method(*arguments, **options)

        monkeypatch.setattr(owner, method_name, step)

    for method_name in ("save", "finish_fetching", "mark_delivered", "finish_round"):
        crash_before(PullState, method_name)
    crash_before(FolderDestination, "deliver")
    monkeypatch.setattr(rounds, "_BATCH_BYTES", 1)
    for crashing_step in count(1, step=3 if "group" in plan else 1):
        steps_left = crashing_step
        pull = Pull(ehr, tmp_path / str(crashing_step))
        try:
            pull(**plan, page_size=4)
        except Crash:
            copies = Counter(pull(**plan, page_size=4))
            assert sorted(copies) == names(*ehr.charts.values())
            assert copies.total() <= len(copies) + len(ehr.charts["a"])  # at most one batch is sent twice
        else:
            break
    assert crashing_step > 10


def test_a_resumed_export_fetches_only_the_files_that_it_lacks(ehr, pull):
    ehr.fail("-Patient$", (503, b""), times=8)
    with pytest.raises(WardcastError, match="busy or down"):
        pull()
    ehr.requests.clear()
    assert sorted(pull()) == names(*ehr.charts.values())
    assert [request.rpartition("-")[2] for request in ehr.requests if "export" in request][1:] == ["Patient"]


def test_following_waits_out_an_outage(ehr, pull):
    def sleep(seconds):
        pull.waits.append(seconds)
        if len(pull.waits) == 1:
            ehr.put(fhir.patient("new"))
            ehr.fail("_history", (500, outcome("exception")))
        elif len(pull.waits) == 3:
            raise SystemExit

    summary = pull.run(PullPlan(), every=MINUTE, sleep=sleep)
    assert (summary.resources, pull.waits) == (11, [60, 60, 60])


def test_since_limits_results_but_not_patients_or_stays(ehr, pull):
    recent = fhir.measured("lactate", 2, 1, "a")
    ehr.put(recent)
    assert sorted(pull(since=ehr.now - MINUTE)) == names(ehr.charts["a"][:2], ehr.charts["b"][:2], [recent])


def test_since_leaves_out_the_ended_stays_of_patients_who_have_not_been_seen_since(ehr, pull):
    old_stays = [fhir.stay(who, -50, -40, id=f"old-{who}") for who in "ab"]
    ehr.put(*old_stays)
    ehr.wait(60)
    ehr.put(fhir.measured("lactate", 2, 102, "a"))
    stays = [event for event in pull(since=ehr.now - MINUTE) if event.startswith("Encounter")]
    assert sorted(stays) == names([old_stays[0], ehr.charts["a"][1], ehr.charts["b"][1]])


def test_a_type_or_search_that_is_added_later_is_backfilled(ehr, pull):
    lactate = fhir.measured("lactate", 2, 1, "a", category=[fhir.coded("laboratory")])
    ehr.put(lactate)
    ehr.wait(60)
    laboratory = "Observation?category=laboratory"
    assert [event for event in pull(searches=(laboratory,)) if "Observation" in event] == [name(lactate)]
    assert len(pull(searches=(laboratory, "Observation?category=vital-signs"))) == 7
    ehr.delete(lactate)
    assert pull(searches=(laboratory,)) == [f"-Observation/{lactate['id']}"]


@pytest.mark.parametrize("is_like_epic", [True, False])
def test_a_group_is_followed_as_patients_join_and_leave(ehr, pull, is_like_epic):
    ehr.is_like_epic = is_like_epic
    ehr.has_export = ehr.has_history = not is_like_epic
    unit = {"resourceType": "Location", "id": "unit"}
    bed = {"resourceType": "Location", "id": "bed", "partOf": {"reference": "Location/unit"}}
    stay = fhir.stay("c", location=[{"location": {"reference": f"{ehr.url}/Location/bed"}}])
    ehr.put(group("a"), unit, bed, fhir.patient("c"), stay)
    assert sorted(pull(group="Group/icu")) == names(ehr.charts["a"])

    ehr.wait(600)
    discharge = fhir.stay("a", end=99)
    ehr.put(group("c"), discharge, fhir.patient("b"))
    assert sorted(pull(group="Group/icu")) == sorted([name(discharge, 2), *names([unit, bed, stay, fhir.patient("c")])])

    ehr.wait(15 * DAY // MINUTE)
    diagnosis = fhir.sepsis(5, who="a")
    ehr.put(diagnosis)
    assert name(diagnosis) in pull(group="Group/icu")
    ehr.wait(120)
    ehr.requests.clear()
    pull(group="Group/icu")
    assert not any("patient=a" in request for request in ehr.requests)


def test_a_groups_deletions_come_from_the_history_but_no_other_patient_does(ehr, pull):
    ehr.put(group("a"))
    pull(group="Group/icu")
    ehr.put(fhir.patient("b"))
    ehr.delete(ehr.charts["a"][-1])
    assert pull(group="Group/icu") == [f"-Observation/{ehr.charts['a'][-1]['id']}"]


@pytest.mark.parametrize("status", [403, 500])
def test_a_withheld_chart_holds_up_nobody_and_is_not_delivered_in_part(ehr, pull, status):
    ehr.put({"resourceType": "List", "id": "icu", "entry": [{"item": {"reference": f"Patient/{who}"}} for who in "ab"]})
    ehr.fail(r"Observation\?patient=a", (status, outcome("forbidden")), times=2)
    assert sorted(pull(group="List/icu")) == names(ehr.charts["b"])
    assert pull.summary.unread_patients == 1
    ehr.wait(60)
    assert sorted(pull(group="List/icu")) == names(ehr.charts["a"])


def test_a_group_that_cannot_be_read_is_followed_by_export(ehr, pull):
    ehr.put(group("a"))
    ehr.fail("Group/icu$", (403, outcome("forbidden")), times=10)
    assert sorted(pull(group="Group/icu")) == names(ehr.charts["a"])
    ehr.put(fhir.patient("a"), fhir.patient("b"))
    assert pull(group="Group/icu") == ["Patient/a v2"]


def test_a_group_that_the_server_lacks_is_named_in_the_error(ehr, pull):
    ehr.has_export = False
    with pytest.raises(WardcastError, match="Check that Group/uci exists"):
        pull(group="Group/uci")


def test_a_server_that_needs_a_patient_is_met_with_the_cure(ehr, pull):
    ehr.is_like_epic = True
    ehr.has_export = False
    with pytest.raises(WardcastError, match=r"HTTP 400 \(required\).*--group"):
        pull()


def test_a_long_chart_is_sent_in_parts_that_end_with_its_stay(ehr, pull, monkeypatch):
    monkeypatch.setattr(rounds, "_MAX_CHART_CHANGES", 2)
    delivered = pull()
    assert sorted(delivered) == names(*ehr.charts.values())
    assert [delivered[4], delivered[9]] == [name(ehr.charts[who][1]) for who in "ba"]


def test_the_state_is_private_keeps_no_chart_and_serves_one_pull(ehr, pull, tmp_path):
    ehr.put(fhir.patient("a") | {"name": [{"family": "Featherstonehaugh"}]})
    pull()
    assert {path.stat().st_mode & 0o777 for path in [pull.state, *pull.output.iterdir()]} == {0o600}
    assert not any(b"Featherstonehaugh" in path.read_bytes() for path in tmp_path.glob("state.db*"))
    with pytest.raises(WardcastError, match="its own --state"):
        pull(group="Group/icu")
    with open_pull_state(pull.state, ehr.url), pytest.raises(WardcastError, match="Another pull"):
        pull()
    pull.state.write_text("some notes of the user's")
    with pytest.raises(WardcastError, match="cannot be used"):
        pull()
    assert pull.state.read_text() == "some notes of the user's"


def test_only_the_types_that_a_model_reads_are_asked_for(ehr, pull):
    summary = pull.run(PullPlan(), models=["mammography"], left_out=["Location"])
    assert summary.types == [
        "Condition",
        "DiagnosticReport",
        "DocumentReference",
        "Encounter",
        "Observation",
        "Patient",
    ]
    assert f"/fhir/$export?_type={','.join(summary.types)}" in ehr.requests


@pytest.mark.parametrize(
    ("plan", "options", "cure"),
    [
        ({}, {"to": "localhost:8000"}, "starts with http"),
        ({}, {"left_out": ["Observaton"]}, 'Did you mean "Observation"'),
        ({"searches": ("Observation",)}, {}, r"TYPE\?NAME=VALUE"),
        ({"searches": ("Procedure?code=1",)}, {}, "a type that is pulled"),
        ({"group": "List/1", "backfill": "export"}, {}, "pull by search"),
        ({"group": "Group/1", "follow": "history"}, {}, "Leave out --follow"),
    ],
)
def test_options_that_cannot_be_met_are_refused_before_any_request(ehr, pull, plan, options, cure):
    with pytest.raises(WardcastError, match=cure):
        pull.run(PullPlan(**plan), **options)
    assert ehr.requests == []


def test_no_chart_goes_to_a_server_that_is_not_wardcast(ehr, pull):
    with serving_fhir() as other, pytest.raises(WardcastError, match="is not Wardcast"):
        pull.run(PullPlan(), to=other.url)
    assert ehr.requests == []


def test_a_backfill_into_a_running_service_labels_each_stay_rightly_the_first_time(ehr, server, tmp_path):
    now = (wall_clock_time() - fhir.ORIGIN) / HOUR
    past = [
        resource
        for who in ("s1", "s2", "s3", "s4")
        for resource in (fhir.patient(who), fhir.stay(who, 0, 9), *fhir.vitals(8, who), fhir.sepsis(7, who=who))
    ]
    in_bed = fhir.admitted(6, "ill", fhir.ILL, start=now - 6)
    ehr.versions.clear()
    ehr.put(*past, *in_bed, fhir.measured("lactate", 2, 1, "s1", unit="g"))
    live = server("serve", "--model", "icu-sepsis", "--store", tmp_path / "s.db", WARDCAST_TOKENS=TOKENS)
    arguments = "pull", ehr.url, "--once", "--state", tmp_path / "state.db"
    port = {"WARDCAST_PORT": live.url.rpartition(":")[2]}
    assert "WARDCAST_PULL_TOKEN" in run(*arguments, ok=False, WARDCAST_EHR_TOKEN="token-to-publish", **port).stderr
    summary = run_json(*arguments, WARDCAST_PULL_TOKEN="token-to-publish", **port)
    assert (summary["resources"], summary["refused"]) == (len(past) + len(in_bed) + 1, 1)

    def get(path):
        return live.http.get(path, headers=bearing("token-for-everything")).json()

    assert get("/patients/ill/risk")["status"] == "ok"
    lessons = get("/lessons")
    assert (lessons["holds"], lessons["dead_letters"]) == ([], 1)
    with closing(sqlite3.connect(tmp_path / "s.db")) as store:
        count, takes_back = store.execute("SELECT sum(lessons), max(takes_back) FROM lesson_blocks").fetchone()
    assert count == lessons["lessons"]["pending"] > 0 and not takes_back


def test_documents_are_pulled_only_for_a_model_that_reads_text(ehr, pull):
    ehr.put(reports.document(reports.attachment(reports.SUSPICIOUS), who="a"))
    assert "DocumentReference" not in pull.run(PullPlan(), left_out=[]).types
    pull.run(PullPlan(), models=["mammography"], left_out=[])
    assert checked(pull.output, model="mammography")["found"]["margin"] == 1
