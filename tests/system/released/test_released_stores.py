"""The release serves a ward, and today's code takes over its store."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
import numpy as np
import pytest

from tests.support.chai import parse_valid_card
from tests.support.feeds import fhir
from tests.support.processes import Server, run, run_json
from tests.support.released import checks, risks
from tests.support.released.contents import Contents, read_current, read_released
from tests.support.released.release import Release
from tests.support.released.ward import (
    CORRECTED,
    DENSE,
    ERASED,
    LAST_HOUR,
    MERGED,
    TACHYCARDIC,
    TEMPORARY_ID,
    UPGRADE_HOUR,
    Ward,
)
from wardcast import shipped
from wardcast.app.model_card.card import build_model_card
from wardcast.app.model_card.chai_xml import render_chai_xml
from wardcast.app.workflows.replay_files import replay_files
from wardcast.arrays import Floats, States
from wardcast.store.database import open_store
from wardcast.store.registry import models

OWN_MODEL = Path(__file__).with_name("tachycardia.yaml")
MODELS = ("icu-sepsis", "tachycardia")


@dataclass(frozen=True)
class Snapshot:
    answers: dict[str, Any]
    shown: dict[str, Any]  # what `model show` printed of each model
    contents: dict[str, Contents]


@dataclass(frozen=True)
class Upgrade:
    store: str
    released: Snapshot
    findings: States  # of some made-up slices of icu-sepsis
    released_risks: Floats  # what each version gave those in the release
    opened_answers: dict[str, Any]  # today's, before any new event
    opened_shown: dict[str, Any]
    ended: Snapshot
    refusal_while_in_use: str  # what today's code said while the release was still serving
    refusal_of_release: str  # what the release said of the upgraded store


def ask(http: httpx.Client) -> dict[str, Any]:
    """Return the answers of the routes that tell what a store holds."""
    answers = {"audit": http.get("/fhir/AuditEvent", params={"_count": 1000}).raise_for_status().json()["entry"]}
    answers["erased"] = http.get(f"/patients/{ERASED}/risk").status_code
    paths = ["/lessons", "/model/versions", "/decisions", "/drift", "/feeds", "/alerts", "/alerts/changes", "/worklist"]
    paths += [f"/patients/{TEMPORARY_ID}", f"/patients/{DENSE}/facts", f"/patients/{DENSE}/explanation"]
    paths += [f"/patients/{TACHYCARDIC}/explanation"]
    for model in MODELS:
        responses = {path: http.get(path, params={"model": model}) for path in paths}
        assert not {path: response.text for path, response in responses.items() if response.is_error}
        answers[model] = {path: response.json() for path, response in responses.items()}
    return answers


def send(http: httpx.Client, ward: Ward, first_hour: int, end_hour: int) -> None:
    for body in ward.bodies(first_hour, end_hour):
        http.post("/fhir", content=body).raise_for_status()


def draw_released_findings(release: Release) -> States:
    source = shipped.load_model_source(str(release.shipped_folder / "icu-sepsis"))
    return risks.draw_findings(source.first_version().model)


def upgrade_store(release: Release, ward: Ward, store: str) -> Upgrade:
    serve = ["serve", "--model", "icu-sepsis", "--model", OWN_MODEL, "--store", store, "--clock", "events"]
    show = ["model", "show", "--store", store, "--model"]
    with release.serving(*serve) as http:
        release.run_json("alerts", "on", "--store", store, "--model", "tachycardia")
        send(http, ward, 0, 60)
        http.post(f"/patients/{ERASED}/erase").raise_for_status()
        send(http, ward, 60, UPGRADE_HOUR)
        assert http.post("/fhir", content=b"not an event").status_code == 400
        [alert] = http.get("/alerts", params={"model": "tachycardia"}).json()["alerts"]
        http.post(f"/alerts/{alert['id']}/acknowledge", json={"reason": "Seen."}).raise_for_status()
        release.run_json("model", "relearn", "--store", store, "--model", "tachycardia")
        answers = ask(http)
        refusal_while_in_use = run("model", "list", "--store", store, ok=False).stderr
    released = Snapshot(
        answers,
        {model: release.run_json(*show, model) for model in MODELS},
        {model: read_released(store, model) for model in MODELS},
    )
    findings = draw_released_findings(release)
    released_risks = risks.score_store_as_released(release, store, "icu-sepsis", findings)
    with Server(*serve) as server:
        opened_answers = ask(server.http)
        send(server.http, ward, UPGRADE_HOUR, LAST_HOUR - 12)
        server.http.post("/lessons/release", params={"model": "tachycardia"}).raise_for_status()
        send(server.http, ward, LAST_HOUR - 12, LAST_HOUR)
        server.http.post("/fhir", json=fhir.bundle(fhir.admitted(1, ERASED, start=LAST_HOUR - 1))).raise_for_status()
        answers = ask(server.http)
        assert '"level": "error"' not in server.log()
    ended = Snapshot(
        answers,
        {model: run_json(*show, model) for model in MODELS},
        {model: read_current(store, model) for model in MODELS},
    )
    opened_shown = {model: run_json(*show, model, released.shown[model]["version"]) for model in MODELS}
    refusal_of_release = release.attempt("model", "list", "--store", store).stderr
    return Upgrade(
        store,
        released,
        findings,
        released_risks,
        opened_answers,
        opened_shown,
        ended,
        refusal_while_in_use,
        refusal_of_release,
    )


def is_kept_in(released: Any, current: Any) -> bool:
    """Whether a JSON answer still says all that it did. It may have gained keys, and its wording may differ."""
    if isinstance(released, dict):
        return all(is_kept_in(value, current[key]) for key, value in released.items() if key != "text")
    if isinstance(released, list):
        return len(released) == len(current) and all(map(is_kept_in, released, current))
    return released == current


class StoreChecks:
    """The same tests, for each kind of store."""

    def test_versions_counts_and_weights_are_as_released(self, upgrade: Upgrade):
        for model in MODELS:
            versions = upgrade.released.answers[model]["/model/versions"]
            assert len(versions) >= 3
            assert is_kept_in(versions, upgrade.opened_answers[model]["/model/versions"])
            released = checks.learned_parameters(upgrade.released.shown[model])
            assert checks.learned_parameters(upgrade.opened_shown[model]) == released

    def test_each_released_version_gives_the_same_risks_after_later_revisions(self, upgrade: Upgrade):
        scores = [
            risks.score(version, upgrade.findings) for version in risks.load_versions(upgrade.store, "icu-sepsis")
        ]
        released_count = len(upgrade.released_risks)
        assert len(scores) > released_count >= 3
        assert np.array(scores[:released_count]) == pytest.approx(upgrade.released_risks, rel=1e-9)
        next_steps = np.log(scores[released_count] / scores[released_count - 1])
        assert 0 < np.median(np.abs(next_steps)) < 0.2, "the first revision after the upgrade carries on from there"

    def test_the_copy_of_a_shipped_model_takes_names_and_normal_ranges_but_no_order(self, upgrade: Upgrade):
        spec = risks.load_versions(upgrade.store, "icu-sepsis")[-1].model.spec
        heart_rate = spec.variables["heart_rate"]
        assert (heart_rate.display, heart_rate.normal) == ("Heart rate", (60, 100))
        assert not any(part.worse or part.least_effects for part in (*spec.variables.values(), *spec.nodes.values()))
        explanation = upgrade.ended.answers["icu-sepsis"][f"/patients/{TACHYCARDIC}/explanation"]["explanation"]
        assert explanation["contributions"][0]["display"] == "Heart rate"

    def test_the_card_has_the_releases_approvals_and_every_revision(self, upgrade: Upgrade, data: Path):
        card = build_model_card(upgrade.store, "tachycardia")
        parse_valid_card(data, render_chai_xml(card))
        assert {"added", "alerts on", "erased", "queued", "hold ended"} <= {change.kind for change in card.changes}
        versions = upgrade.ended.answers["tachycardia"]["/model/versions"]
        revision_count = sum(last - first + 1 for first, last in (entry.revisions for entry in card.revisions))
        assert revision_count == sum(version["lessons"] is not None for version in versions)

        card = build_model_card(upgrade.store, "icu-sepsis")
        assert card.statements["data"] == "", "that is of this release's fit"
        assert DENSE not in render_chai_xml(card)

    def test_two_releases_never_share_a_store(self, upgrade: Upgrade):
        assert "An earlier Wardcast is still running" in upgrade.refusal_while_in_use
        assert "written by a later Wardcast" in upgrade.refusal_of_release

    def test_the_copy_of_a_shipped_model_reads_todays_codes(self, upgrade: Upgrade):
        with open_store(upgrade.store) as store, store.read() as connection:
            checks.assert_reads_as_shipped(models.load_by_name(connection, "icu-sepsis").model)
            assert models.load_by_name(connection, "tachycardia").model.text == OWN_MODEL.read_text()

    def test_recorded_risks_and_lessons_are_never_rewritten(self, upgrade: Upgrade):
        for model in MODELS:
            checks.assert_history_is_kept(upgrade.released.contents[model], upgrade.ended.contents[model])

    def test_learning_goes_on_and_counts_each_lesson_once(self, upgrade: Upgrade):
        for model in MODELS:
            assert upgrade.ended.shown[model]["version"] > upgrade.released.shown[model]["version"]
            checks.assert_no_lesson_is_doubled(upgrade.ended.contents[model])
            checks.assert_counts_match_lessons(upgrade.ended.shown[model], upgrade.ended.contents[model])

    def test_lessons_are_replaced_with_those_that_todays_code_draws(self, upgrade: Upgrade, fresh_contents: Contents):
        contents = upgrade.ended.contents["icu-sepsis"]
        checks.assert_patients_in_care_teach_as_in(fresh_contents, contents)
        added = contents.lessons[len(upgrade.released.contents["icu-sepsis"].lessons) :]
        assert {CORRECTED, DENSE, MERGED} <= {row.patient for row in added if row.weight < 0}

    def test_patients_in_care_carry_on(self, upgrade: Upgrade):
        for model in MODELS:
            released = upgrade.released.answers[model]
            opened = upgrade.opened_answers[model]
            in_care = [{row["patient"] for row in answers["/worklist"]["patients"]} for answers in (released, opened)]
            assert in_care[0] == in_care[1]
            assert is_kept_in(released[f"/patients/{DENSE}/facts"], opened[f"/patients/{DENSE}/facts"])
            merged = upgrade.ended.answers[model][f"/patients/{TEMPORARY_ID}"]
            assert (merged["patient"], merged["status"], merged["bed"]) == (MERGED, "ok", "1 A")
            assert upgrade.ended.answers[model][f"/patients/{DENSE}/explanation"]["explanation"]

    def test_an_alert_stays_active_with_its_answer(self, upgrade: Upgrade):
        released = upgrade.released.answers["tachycardia"]
        ended = upgrade.ended.answers["tachycardia"]
        [alert] = released["/alerts"]["alerts"]
        assert (alert["patient"], alert["state"]) == (TACHYCARDIC, "acknowledged")
        assert any(is_kept_in(alert, standing) for standing in ended["/alerts"]["alerts"])
        changes = released["/alerts/changes"]["changes"]
        assert is_kept_in(changes, ended["/alerts/changes"]["changes"][: len(changes)])

    def test_a_hold_lasts_until_it_is_released(self, upgrade: Upgrade):
        holds = upgrade.released.answers["tachycardia"]["/lessons"]["holds"]
        assert len(holds) == 1
        assert is_kept_in(holds, upgrade.opened_answers["tachycardia"]["/lessons"]["holds"])
        held = [row for row in upgrade.released.contents["tachycardia"].lessons if not row.revision]
        assert len(held) > 1000
        ended = upgrade.ended.contents["tachycardia"].lessons
        assert all(row.revision for row in ended[: len(upgrade.released.contents["tachycardia"].lessons)])

    def test_a_relearning_job_is_still_in_hand(self, upgrade: Upgrade):
        job = upgrade.released.answers["tachycardia"]["/drift"]["job"]
        assert upgrade.opened_answers["tachycardia"]["/drift"]["job"]["id"] == job["id"]

    def test_an_outage_is_kept_and_ends_when_the_feed_is_back(self, upgrade: Upgrade):
        [outage] = upgrade.released.answers["icu-sepsis"]["/drift"]["outages"]
        assert (outage["variable"], outage["until"]) == ("respiratory_rate", None)
        [ended] = upgrade.ended.answers["icu-sepsis"]["/drift"]["outages"]
        assert (ended["id"], ended["since"]) == (outage["id"], outage["since"])
        assert ended["until"] >= fhir.stamp(UPGRADE_HOUR)

    def test_dead_letters_decisions_erasures_and_the_audit_trail_are_kept(self, upgrade: Upgrade):
        released = upgrade.released.answers
        ended = upgrade.ended.answers
        for model in MODELS:
            letters = released[model]["/feeds"]["newest_dead_letters"]
            decisions = released[model]["/decisions"]
            assert len(letters) == 1
            assert is_kept_in(letters, ended[model]["/feeds"]["newest_dead_letters"])
            assert "erased" in [decision["kind"] for decision in decisions]
            assert is_kept_in(decisions, ended[model]["/decisions"][: len(decisions)])
        assert ended["erased"] == 404
        trail = [entry["resource"] for entry in released["audit"]]
        assert "alerts on" in [event["outcomeDesc"] for event in trail]
        for event, entry in zip(trail, ended["audit"][: len(trail)], strict=True):
            assert is_kept_in(
                {key: event[key] for key in ("id", "recorded", "outcomeDesc", "agent")}, entry["resource"]
            )


class TestSqlite(StoreChecks):
    @pytest.fixture(scope="class")
    @staticmethod
    def upgrade(release, ward, tmp_path_factory):
        return upgrade_store(release, ward, str(tmp_path_factory.mktemp("released") / "ward.db"))


class TestPostgresql(StoreChecks):
    @pytest.fixture(scope="class")
    @staticmethod
    def upgrade(release, ward, stack):
        return upgrade_store(release, ward, stack.postgres.create_database(f"t{uuid4().hex}"))


def test_a_replay_that_the_release_began_goes_on_and_doubles_nothing(release, ward, tmp_path):
    begun_store = tmp_path / "begun.db"
    first_hours = ward.write(tmp_path / "first", end_hour=20)
    release.run_json("replay", first_hours, "--model", "icu-sepsis", "--store", begun_store, "--frozen")
    all_hours = ward.write(tmp_path / "all", end_hour=30)
    later_hours = ward.write(tmp_path / "later", first_hour=20, end_hour=30)
    contents = []
    for events in (all_hours, later_hours):
        store = str(shutil.copy(begun_store, events.with_suffix(".db")))
        replay_files(["icu-sepsis"], [events], store, frozen=True)
        contents.append(read_current(store, "icu-sepsis"))
    repeated, not_repeated = contents
    assert repeated.net_lessons() == not_repeated.net_lessons() != {}
    assert repeated.recorded_risks.keys() == not_repeated.recorded_risks.keys()
    for key, recorded in repeated.recorded_risks.items():
        assert recorded.risks == pytest.approx(not_repeated.recorded_risks[key].risks)


def test_an_erasure_takes_a_patient_out_of_the_releases_versions_as_the_release_did(release, ward, tmp_path):
    released_store = str(tmp_path / "released.db")
    events = ward.write(tmp_path / "events", end_hour=UPGRADE_HOUR)
    release.run_json("replay", events, "--model", "icu-sepsis", "--store", released_store)
    store = shutil.copy(released_store, str(tmp_path / "current.db"))
    findings = draw_released_findings(release)
    before = risks.load_versions(store, "icu-sepsis")[-1]

    release.run_json("erase", ERASED, "--store", released_store)
    run("erase", ERASED, "--store", store)
    after = risks.load_versions(store, "icu-sepsis")[-1]
    released_risks = risks.score_store_as_released(release, released_store, "icu-sepsis", findings)[-1]
    as_released = risks.load_versions(released_store, "icu-sepsis")[-1]
    assert risks.score(as_released, findings) == pytest.approx(released_risks, rel=1e-9)
    for old, new, expected in zip(before.predictors, after.predictors, as_released.predictors, strict=True):
        assert new.local_counts.values.sum() < old.local_counts.values.sum()
        assert new.local_counts.values == pytest.approx(expected.local_counts.values)
        assert np.array_equal(new.parameters.tables.values, old.parameters.tables.values)
    # The release also took them out of its contexts' counts, which are now interaction tables and stay.
    assert risks.score(after, findings) == pytest.approx(released_risks, rel=0.02)


def test_the_release_runs_none_of_todays_code(release: Release, pytestconfig: pytest.Config):
    script = (
        "import json, sys, wardcast_cli.main, wardcast_cli.embedded;"
        "print(json.dumps([sys.path, [getattr(module, '__file__', None) for module in list(sys.modules.values())]]))"
    )
    printed = subprocess.check_output([*release.python, "-c", script], env=release.environment())
    search_path, files = json.loads(printed)
    assert str(pytestconfig.rootpath) not in search_path
    packages = {"wardcast", "wardcast_cli", "ingest", "updater", "serving", "monitoring"}
    released_files = [Path(file) for file in files if file and Path(file).is_relative_to(release.tree)]
    assert {file.relative_to(release.tree).parts[0] for file in released_files} == packages
    todays_folders = [folder for folder in pytestconfig.rootpath.iterdir() if not folder.name.startswith(".")]
    assert not [file for file in files if file and any(map(Path(file).is_relative_to, todays_folders))]
