"""Registering a model in a store: which edits are only settings, and what a changed model inherits."""

from dataclasses import replace

import numpy as np

from tests.support.feeds.fhir import admitted, measured, patient, sepsis, stay
from tests.support.pipeline import edited, source
from wardcast.versions.fitted_folder import FittedModel


def taught(pipeline):
    run = pipeline("triage")
    run.send([patient(), stay(), measured("heart_rate", 120, -1), measured("lactate", 5, -1), sepsis(1)], 11)
    run.send([patient("q"), stay("q", 11), measured("heart_rate", 120, 10.5, "q")], 12)
    assert run.updater.version.number == 2
    return run


def test_settings_apply_on_restart_without_making_a_new_model(pipeline):
    run = taught(pipeline)
    model_id = run.stored.id
    run.restart(edited("triage", ("learning:", "requires: [{any_of: lactate}]\nlearning:"), ("[10, 350]", "[5, 400]")))
    assert (run.stored.id, run.updater.version.number, run.risk("q").status) == (model_id, 2, "insufficient")


def test_changed_cuts_make_a_new_model_that_inherits_the_unchanged_tables_and_the_patients(pipeline):
    run = taught(pipeline)
    old = run.updater.version.learned["sepsis:4h"].total_counts
    run.restart(edited("triage", ("cuts: [2, 4]", "cuts: [3]")))
    new = run.updater.version.learned["sepsis:4h"].total_counts
    assert new.table("pulse").sum() == 1
    assert np.array_equal(new.table("pulse"), old.table("pulse"))
    assert (old.table("lactate").sum(), new.table("lactate").sum()) == (1, 0)
    assert (run.risk("q").status, run.risk("q").model_version) == ("ok", 3)

    run.tick(30)
    run.learn_all()
    assert run.updater.version.learned["sepsis:4h"].total_counts.table("pulse").sum() == 2, "each patient counts once"


def test_facts_in_a_unit_that_has_changed_are_not_carried_over(pipeline):
    run = taught(pipeline)
    run.restart(edited("triage", ("unit: mmol/L", "unit: mg/dL")))
    assert (run.state("lactate", 0), run.state("pulse", 0)) == ("missing", "fast")


def test_a_store_keeps_its_own_copy_of_a_shipped_model_after_an_upgrade(pipeline):
    run = pipeline()
    run.send(admitted(3))
    before = run.risk()
    run.restart(replace(edited("icu-sepsis", ("cuts: [3, 6, 12, 24, 36]", "cuts: [9]")), defers_to_store=True))
    assert run.risk() == before


def test_an_edited_copy_of_a_fitted_models_file_keeps_its_cuts_and_weights(pipeline):
    run = pipeline()
    run.send(admitted(3))
    before = run.probabilities()
    run.restart(edited("icu-sepsis", ("cuts: [2, 4]", "cuts: [2.5, 4]")))
    assert (run.risk().model_version, run.probabilities()) == (2, before)


def test_another_fit_of_the_same_model_takes_over_once(pipeline):
    run = taught(pipeline)
    refit = replace(source("triage"), fitted=FittedModel(replace(run.updater.version, number=1, time=None)))
    for _ in range(2):
        run.restart(refit)
        assert run.updater.version.number == 3


def test_two_models_share_a_store_without_meeting(pipeline):
    run = taught(pipeline)
    before = run.risk("q")
    run.restart("icu-sepsis")
    assert run.risk_service.find_risk("q") is None
    run.send(admitted(3, "q"))
    run.restart("triage")
    assert run.risk("q") == before
