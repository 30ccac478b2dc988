"""An upgrade brings a shipped model's settings to the copies of it, and offers its new fit."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import admitted
from tests.support.pipeline import source
from tests.support.weights import with_weights
from wardcast import shipped
from wardcast.app.doctor import run_checks
from wardcast.bayes.learning.reshaping import with_parents
from wardcast.errors import WardcastError
from wardcast.records.times import DAY, HOUR
from wardcast.shipped.upgrades import append_digests, upgrade_text
from wardcast.spec.loading import parse_spec
from wardcast.store.privacy import audit
from wardcast.store.registry import models, versions
from wardcast.updater.lifecycle import candidates
from wardcast.updater.lifecycle.registration import register_standalone
from wardcast.versions import serialisation
from wardcast.versions.fitted_folder import MODEL_FILE, FittedModel, write_folder
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

NAME = "demo"
FIRST_FILE = """\
# The first edition.
name: demo
step: 1h
variables:
  icu_stay: {resource: Encounter, element: type, codes: ICU}
  sepsis_diagnosis: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: [loinc|8867-4], unit: /min, range: [10, 350]}
  lactate: {codes: [loinc|32693-4], unit: mmol/L, range: [0.1, 40]}
  temperature: {codes: [loinc|8310-5, loinc|0000-0], unit: Cel, range: [20, 45]}
episode: {starts: icu_stay, end: negative, silence: 48h}
nodes:
  pulse: {last: heart_rate, cuts: [100]}
  lactate: {last: lactate, cuts: [2]}
  fever: {last: temperature, cuts: [38]}
outcomes:
  sepsis: {variable: sepsis_diagnosis, horizons: 2h, label_lag: 1h, readout: weighted, alert: {threshold: 0.1}}
arcs: [{from: sepsis, to: all}]
priors: {sepsis: {rows: [99, 1]}}
learning: {revise_every: 6h}
"""
NEW_CODE = ("[loinc|8867-4]", "[loinc|8867-4, loinc|8889-8]")
NEW_CUTS = ("cuts: [100]", "cuts: [90, 120]")


def edit(text, *replacements):
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return text


def from_file(text):
    return shipped.ModelSource("model.yaml", text, parse_spec(text, "model.yaml"), None, False)


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Stand in for a release: ship the first file with some replacements, fitted with the given intercept."""
    folder = tmp_path / "shipped"
    monkeypatch.setattr(shipped, "SHIPPED_FOLDER", folder)

    def ship(*replacements, intercept=-4.0):
        version = ModelVersion.from_priors(Model(edit(FIRST_FILE, *replacements), NAME))
        [(part, learned)] = version.learned.items()
        learned = with_weights(learned, np.r_[intercept, learned.weight_vector[1:]])
        shutil.rmtree(folder, ignore_errors=True)
        write_folder(FittedModel(replace(version, learned={part: learned})), folder / NAME)
        return shipped.load_model_source(NAME)

    return ship


def teach(run):
    run.send([*admitted(6), fhir.sepsis(4), *admitted(6, "q")], 6)
    run.learn_all()
    assert run.updater.version.number == 2
    return run


def reads_new_code(run):
    run.send([fhir.measured("heart_rate", 133, 12.5, "q", code=fhir.coded("8889-8"))])
    return (12.5, 133) in run.values("heart_rate", "q")


def audit_entries(run):
    with run.store.read() as connection:
        return [(entry.who, entry.what) for _, entry in audit.read_page(connection, 0, 100)]


def codes_of(spec, variable):
    return [code.code for code in spec.variables[variable].codes]


def test_a_store_takes_new_codes_ranges_and_limits_and_keeps_what_it_learned(ship, pipeline, caplog):
    run = teach(pipeline(ship()))
    model_id = run.stored.id
    learned = serialisation.dump_version(run.updater.version, deflate=False)
    records = run.records()
    upgraded = ship(NEW_CODE, (", loinc|0000-0", ""), ("[0.1, 40]", "[0.1, 30]"), ("48h", "72h"))
    for _ in range(2):
        run.restart(upgraded)
    assert (run.stored.id, run.records()) == (model_id, records)
    assert run.model.text == upgraded.text
    assert serialisation.dump_version(
        serialisation.load_version(run.model, learned), deflate=False
    ) == serialisation.dump_version(run.updater.version, deflate=False)
    assert reads_new_code(run)
    changed = "variables.heart_rate, variables.lactate, variables.temperature, episode.silence"
    assert audit_entries(run) == [("Wardcast", f"an upgrade brought the shipped model's settings: {changed}")]
    assert "ships a fit" not in caplog.text


def test_relearned_arcs_outlast_the_new_settings(ship, pipeline):
    run = teach(pipeline(ship()))
    structure = with_parents(run.model.intervals[0].structure, {"pulse": ("sepsis", "fever")})
    relearned = replace(ModelVersion.from_priors(run.model.with_structures({0: structure})), number=3)
    with run.store.write() as connection:
        versions.add(connection, run.stored.id, relearned, versions.load_provenance(connection, run.stored.id))
    run.restart(ship(NEW_CODE))
    assert run.updater.version.model.intervals[0].structure == structure
    assert reads_new_code(run)


def test_an_operators_edits_stay_while_other_settings_follow(ship, pipeline, caplog):
    edits = (
        ("[loinc|32693-4]", "[loinc|32693-4, local|LAC]"),
        ("label_lag: 1h", "label_lag: 3h"),
        (", silence: 48h", ""),
    )
    run = teach(pipeline(from_file(edit(ship().text, *edits))))
    changes = ("[loinc|32693-4]", "[loinc|32693-4, loinc|2524-7]"), ("label_lag: 1h", "label_lag: 2h"), ("48h", "72h")
    run.restart(ship(NEW_CODE, *changes))
    spec = run.model.spec
    assert codes_of(spec, "lactate") == ["loinc|32693-4", "local|LAC"]
    assert (spec.outcomes["sepsis"].label_lag, spec.episode.silence) == (3 * HOUR, None)
    assert reads_new_code(run)
    assert "reads codes that yours does not, for: lactate." in caplog.text

    run.restart(ship(("[loinc|8867-4]", "[loinc|8867-4, loinc|8893-0]"), *changes))
    assert codes_of(run.model.spec, "heart_rate") == ["loinc|8867-4", "loinc|8893-0"], "and so at the next upgrade"
    assert codes_of(run.model.spec, "lactate") == ["loinc|32693-4", "local|LAC"]


def test_a_model_file_runs_as_written_and_its_operator_is_told_of_new_codes(ship, pipeline, tmp_path, caplog):
    file = tmp_path / "ours.yaml"
    file.write_text(ship().text)
    run = teach(pipeline(shipped.load_model_source(str(file))))
    ship(NEW_CODE)
    run.restart(shipped.load_model_source(str(file)))
    assert not reads_new_code(run)
    assert "reads codes that yours does not, for: heart_rate." in caplog.text


def test_another_model_that_only_shares_the_name_is_left_alone():
    unrelated = source("pulse").text.replace("name: pulse", "name: icu-sepsis")
    assert upgrade_text(unrelated, source("icu-sepsis").text) == unrelated


def test_an_alerts_threshold_stays_as_it_was(ship, pipeline):
    run = pipeline(ship())
    run.restart(ship(NEW_CODE, ("threshold: 0.1", "threshold: 0.2")))
    assert run.model.spec.outcomes["sepsis"].alert.threshold == 0.1
    assert reads_new_code(run)


def test_a_fitted_folder_takes_new_codes_without_being_written_to(ship, pipeline, tmp_path):
    folder = tmp_path / "fitted"
    write_folder(ship().fitted, folder)
    written = (folder / MODEL_FILE).read_text()
    run = teach(pipeline(shipped.load_model_source(str(folder))))
    ship(NEW_CODE, NEW_CUTS)
    run.restart(shipped.load_model_source(str(folder)))
    assert (run.updater.version.number, (folder / MODEL_FILE).read_text()) == (2, written)
    assert reads_new_code(run)
    assert "loinc|8889-8" in codes_of(shipped.load_model_source(str(folder), with_parameters=False).spec, "heart_rate")
    assert audit_entries(run) == [
        ("whoever started the service", "the model file's settings changed: variables.heart_rate")
    ]


def test_a_folder_whose_cuts_were_edited_is_still_refused(ship, tmp_path):
    folder = tmp_path / "fitted"
    write_folder(ship().fitted, folder)
    (folder / MODEL_FILE).write_text(edit((folder / MODEL_FILE).read_text(), NEW_CUTS))
    ship(NEW_CODE)
    with pytest.raises(WardcastError, match="changed since"):
        shipped.load_model_source(str(folder))


def test_variables_that_mean_the_same_follow_a_shipped_model_whose_fingerprint_differs(ship, pipeline, caplog):
    run = teach(pipeline(ship()))
    fingerprint = run.model.fingerprint
    other_unit = "[loinc|32693-4], unit: mmol/L, range: [0.1, 40]", "[loinc|14118-4], unit: mg/dL, range: [1, 360]"
    new_variable = "episode:", "  spo2: {codes: loinc|59408-5, unit: '%', range: [20, 100]}\nepisode:"
    new_requirement = "nodes:", "requires: [{any_of: spo2}]\nnodes:"
    new_frame = "silence: 48h", "silence: 72h, lookback: 6h"
    new_summary = "unit: /min", "per_slice: last, unit: /min"
    run.restart(ship(NEW_CODE, NEW_CUTS, other_unit, new_variable, new_requirement, new_frame, new_summary))
    spec = run.model.spec
    assert (run.model.fingerprint, run.updater.version.number) == (fingerprint, 2)
    assert (spec.variables["lactate"].range, spec.episode.silence) == ((0.1, 40), 3 * DAY)
    assert spec.requires == parse_spec(FIRST_FILE, NAME).requires
    assert reads_new_code(run)
    assert "demo@latest" in caplog.text


def test_a_code_can_move_between_variables_beside_a_change_that_cannot_be_taken():
    moved = ("[loinc|8867-4]", "[loinc|8867-4, loinc|0000-0]"), ("8310-5, loinc|0000-0", "8310-5")
    text = upgrade_text(append_digests(FIRST_FILE), edit(FIRST_FILE, *moved, ("unit: mmol/L", "unit: mg/dL")))
    spec = parse_spec(text, "model.yaml")
    assert codes_of(spec, "heart_rate") == ["loinc|8867-4", "loinc|0000-0"]
    assert (codes_of(spec, "temperature"), spec.variables["lactate"].unit) == (["loinc|8310-5"], "mmol/L")


def intercept_of(run):
    return run.updater.version.learned["sepsis:2h"].weight_vector[0]


@pytest.mark.parametrize("replacements", [(), (NEW_CUTS,)], ids=["new weights alone", "new cuts"])
def test_a_new_shipped_fit_is_offered_and_takes_over_once_when_asked(ship, pipeline, caplog, replacements):
    run = teach(pipeline(ship()))
    learned_intercept = intercept_of(run)
    run.restart(ship(*replacements, intercept=-3.0))
    assert (run.updater.version.number, intercept_of(run)) == (2, learned_intercept)
    assert "give demo@latest as the candidate" in caplog.text

    caplog.clear()
    for name in ("demo@latest", "demo@latest", "demo"):
        run.restart(shipped.load_model_source(name))
        assert (run.updater.version.number, intercept_of(run), run.risk("q").status) == (3, -3.0, "ok")
    assert "ships a fit" not in caplog.text


def test_doctor_tells_of_a_new_shipped_fit(ship, pipeline):
    run = pipeline(ship())
    ship(intercept=-3.0)
    [finding] = [
        finding for finding in run_checks([NAME], str(run.path), "127.0.0.1") if "demo@latest" in finding.detail
    ]
    assert finding.verdict == "warning"


def test_a_new_shipped_fit_runs_as_a_candidate_until_it_is_promoted(ship, pipeline):
    run = teach(pipeline(ship()))
    arguments = ship(NEW_CODE, intercept=-3.0), shipped.load_model_source("demo@latest")
    in_service, candidate = register_standalone(run.store, *arguments)
    assert in_service.id == run.stored.id != candidate.id
    assert candidates.promote_candidate(run.store, NAME, "the test") == 10_001
    assert [stored.id for stored in register_standalone(run.store, *arguments)] == [candidate.id]
    run.restart(shipped.load_model_source(NAME))
    assert (run.updater.version.number, intercept_of(run), run.risk("q").status) == (10_001, -3.0, "ok")


def test_a_digest_that_the_first_release_recorded_still_tells_fits_apart_by_their_weights(ship, pipeline):
    run = teach(pipeline(ship()))
    for intercept, version in ((-4.0, 2), (-3.0, 3)):
        with run.store.write() as connection:
            models.set_fit_digest(connection, run.stored.id, run.stored.fit_digest.partition(":")[0])
        ship(intercept=intercept)
        run.restart(shipped.load_model_source("demo@latest"))
        assert run.updater.version.number == version
