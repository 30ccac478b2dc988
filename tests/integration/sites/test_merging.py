"""Fits of several hospitals' cohorts, shared and merged, against one fit of all their patients."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.support.commands import invoke_json
from tests.support.hospitals import MODEL_FILES, draw_cohort
from wardcast import api
from wardcast.app.operations.model_versions import export_version
from wardcast.cli.main import app
from wardcast.errors import WardcastError

pytestmark = pytest.mark.filterwarnings("ignore::wardcast.api.WardcastWarning")

COHORTS = {
    "north": draw_cohort("north", 700),
    "south": draw_cohort("south", 500, log_odds=-4.0),
    "east": draw_cohort("east", 150),
    "contrary": draw_cohort("contrary", 600, marker_effect=-0.7),
}
NEW_PATIENTS = draw_cohort("new", 200)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """Return a function that gives the folder of a read-out's fit on some sites, with north's cuts and tables."""
    root = tmp_path_factory.mktemp("fits")

    @cache
    def fit_sites(readout, *sites, is_alike=True):
        model_file = root / f"{readout}.yaml"
        model_file.write_text(MODEL_FILES[readout])
        like = fit_sites(readout, "north") if is_alike and sites != ("north",) else None
        folder = root / "-".join([readout, *sites, str(is_alike)])
        api.fit(model_file, pd.concat(COHORTS[site] for site in sites), like=like).save(folder)
        return folder

    return fit_sites


def predictor_of(model):
    [predictor] = api.load(model).source.fitted.version.predictors
    return predictor


def risks_of(model, patients=NEW_PATIENTS):
    return api.predict(model, patients)["risk"].to_numpy()


@pytest.mark.parametrize("readout", MODEL_FILES)
def test_merged_counts_equal_those_of_a_fit_on_the_pooled_patients(fit, readout, tmp_path):
    sites = ("north", "south", "east")
    printed = invoke_json("model", "merge", *(fit(readout, site) for site in sites), "-o", tmp_path)
    pooled = fit(readout, *sites)
    assert np.array_equal(predictor_of(tmp_path).total_counts.values, predictor_of(pooled).total_counts.values)
    assert [part["patients"] for part in printed["parts"]] == [700, 500, 150]
    assert not printed["shareable"]
    assert np.abs(risks_of(tmp_path) - risks_of(pooled)).mean() < (0.02 if readout == "weighted" else 1e-9)


@pytest.mark.parametrize("readout", MODEL_FILES)
def test_shared_fits_of_hospitals_with_other_rates_merge_to_the_pooled_risks(fit, readout):
    merged = api.merge([api.share(fit(readout, site), min_cell=1) for site in ("north", "south")])
    pooled = fit(readout, "north", "south")
    assert np.array_equal(predictor_of(merged).total_counts.values, predictor_of(pooled).total_counts.values)
    assert risks_of(merged).mean() == pytest.approx(risks_of(pooled).mean(), rel=0.05)
    assert np.abs(risks_of(merged) - risks_of(pooled)).mean() < 0.015


@pytest.mark.parametrize("readout", MODEL_FILES)
def test_a_shared_folder_holds_no_row_date_filter_or_small_count(fit, readout, tmp_path):
    api.load(fit(readout, "south")).save(tmp_path)  # whose files must not be left behind
    printed = invoke_json("model", "share", "--model", fit(readout, "north"), "-o", tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["fit.json", "model.yaml", "parameters.npz"]
    assert set(json.loads((tmp_path / "fit.json").read_text())["origin"]) == {"episodes", "first", "evidence", "shared"}
    counts = predictor_of(tmp_path).total_counts
    assert counts.values[counts.values > 0].min() >= 11
    assert counts.sparse is None or not len(counts.sparse.weights)
    [suppressed] = printed["suppressed"]
    assert (
        suppressed["changed_cells"] == (counts.values != predictor_of(fit(readout, "north")).total_counts.values).sum()
    )
    assert suppressed["changed_cells"] > 0
    assert np.abs(risks_of(tmp_path) - risks_of(fit(readout, "north"))).mean() < 0.02


def test_a_plain_export_recognises_no_patient_says_that_it_is_exact_and_merges_as_the_fit_does(fit, tmp_path):
    fits = [fit("hazard", site) for site in ("north", "south")]
    exports = [tmp_path / folder.name for folder in fits]
    for folder, export in zip(fits, exports, strict=True):
        printed = CliRunner().invoke(app, ["model", "export", "--model", str(folder), "-o", str(export)])
        assert "may be one patient's" in printed.output
        assert sorted(file.name for file in export.iterdir()) == ["fit.json", "model.yaml", "parameters.npz"]
        assert json.loads((export / "fit.json").read_text())["origin"]["period"] == ["2000-01-01", "2000-01-31"]
    assert risks_of(api.merge(exports)) == pytest.approx(risks_of(api.merge(fits)), abs=1e-12)
    with pytest.raises(WardcastError, match="would be lost"):
        export_version(None, str(fits[0]), None, fits[0])


def test_a_shipped_fit_is_public_and_is_exported_whole(tmp_path):
    export_version(None, "mammography", None, tmp_path)
    assert (tmp_path / "patients.bloom").exists()


def test_a_shared_hazard_does_not_depend_on_which_rare_state_a_patient_had(fit):
    summary = predictor_of(api.share(fit("hazard", "north"))).summary
    coding = predictor_of(fit("hazard", "north")).regression.coding
    rare_weight = len(coding.baseline_terms) + coding.term_names.index("stage=IV against III")
    assert summary.pull[rare_weight] == 0
    assert not summary.information[rare_weight].any()


def test_a_shared_hazard_still_knows_which_treatments_the_data_supports(fit):
    patients = pd.DataFrame({"marker": [0.1, 0.1], "stage": ["II", "IV"]})
    unsupported = api.predict(api.share(fit("hazard", "north")), patients, do={"drug": "active"})["unsupported"]
    assert unsupported[0] == ""
    assert "stage=IV" in unsupported[1]


def test_a_hospital_with_too_few_onsets_is_not_shared(fit):
    with pytest.raises(WardcastError, match=r"fewer than 100 patients' onsets.*--min-cell"):
        api.share(fit("exact", "east"), min_cell=100)


@pytest.mark.parametrize("readout", MODEL_FILES)
def test_a_sites_own_model_lies_between_its_fit_and_the_pool(fit, readout):
    own, other = fit(readout, "contrary"), fit(readout, "north")
    patients = pd.DataFrame({"marker": [-2.0, 2.0], "stage": "II", "drug": "placebo"})
    pool = api.merge([own, other])
    models = [own, api.merge([own, other], for_site=own, borrow=20), api.merge([own, other], for_site=own), pool]
    effects = [np.diff(risks_of(model, patients)).item() for model in models]
    assert effects == sorted(effects)
    assert effects[2] < 0
    from_the_pool = api.merge([pool], for_site=own)
    assert risks_of(from_the_pool) == pytest.approx(risks_of(models[2]), abs=0.02 if readout == "weighted" else 1e-6)


def test_a_sites_own_model_keeps_its_settings_and_takes_its_exact_fit_for_its_shared_copy(fit, tmp_path):
    api.load(fit("exact", "south")).save(tmp_path)
    with (tmp_path / "model.yaml").open("a") as file:
        file.write("title: South's own\n")
    own_model = api.merge([api.share(fit("exact", site)) for site in ("north", "south")], for_site=tmp_path)
    assert own_model.source.spec.title == "South's own"
    assert "700 patients" in own_model.notes[1]
    assert own_model.notes[0].endswith("with a share of 1.00.")


def test_merging_in_stages_counts_each_hospital_once(fit):
    north, south, east = (fit("exact", site) for site in ("north", "south", "east"))
    wanted = predictor_of(fit("exact", "north", "south", "east")).total_counts.values
    first = api.merge([north, south])
    second = api.merge([south, east])
    for fits in ([first, east], [first, south, east], [first, second, east]):
        assert np.array_equal(predictor_of(api.merge(fits)).total_counts.values, wanted)
    with pytest.raises(WardcastError, match=r"count twice\. Also give the other folders"):
        api.merge([first, second])
    with pytest.raises(WardcastError, match="one site's own model"):
        api.merge([api.merge([north, south], for_site=north), east])


def test_the_same_patients_are_refused_twice_even_in_a_shared_copy(fit):
    north = fit("exact", "north")
    for twin in (north, api.share(north), api.fit(north, COHORTS["north"], like=north)):
        with pytest.raises(WardcastError, match="would count twice"):
            api.merge([north, fit("exact", "south"), twin])


def test_what_cannot_be_merged_is_refused_with_the_cure(fit, tmp_path):
    north = fit("exact", "north")
    (tmp_path / "model.yaml").write_text(MODEL_FILES["exact"])
    refusals = {
        r"other cuts for marker.*--like": [north, fit("exact", "south", is_alike=False)],
        r"other variables, nodes.*--like": [north, fit("hazard", "south")],
        "is not fitted": [north, tmp_path / "model.yaml"],
        "two or more": [north],
    }
    for message, fits in refusals.items():
        with pytest.raises(WardcastError, match=message):
            api.merge(fits)
    with pytest.raises(WardcastError, match="is one of the inputs"):
        invoke_json("model", "merge", north, fit("exact", "south"), "-o", north)


def test_other_interaction_tables_are_refused(tmp_path):
    text = MODEL_FILES["weighted"].replace("{percentiles: [25, 50, 75]}", "[0]")
    (tmp_path / "model.yaml").write_text(text)
    cohort = draw_cohort("crossed", 1000)
    is_crossed = (cohort["marker"] > 0) == (cohort["drug"] == "active")
    cohort = cohort.assign(death=is_crossed.astype(int), years=np.where(is_crossed, 1, 5))
    fits = [api.fit(tmp_path / "model.yaml", patients) for patients in (cohort, COHORTS["east"])]
    with pytest.raises(WardcastError, match=r"different interaction tables.*--like"):
        api.merge(fits)
    assert api.merge([fits[0], api.fit(fits[0], COHORTS["east"], like=fits[0])]).is_fitted


def test_a_template_from_both_sites_has_the_cuts_and_tables_that_only_one_could_find(tmp_path):
    (tmp_path / "model.yaml").write_text(MODEL_FILES["weighted"])
    crossed = draw_cohort("crossed", 600)
    is_crossed = (crossed["marker"] > 0) == (crossed["drug"] == "active")
    crossed = crossed.assign(death=is_crossed.astype(int), years=np.where(is_crossed, 1, 5))
    cohorts = [COHORTS["north"].assign(marker=np.nan), crossed]  # the larger site never measures the marker
    first_fits = [api.share(api.fit(tmp_path / "model.yaml", cohort)) for cohort in cohorts]
    merged = api.merge(
        api.fit(tmp_path / "model.yaml", cohort, like=templates)
        for cohort, templates in zip(cohorts, [first_fits, first_fits[::-1]], strict=True)
    )
    patients = pd.DataFrame({"marker": [1, -1, 1, -1], "drug": ["active", "placebo", "placebo", "active"]})
    risks = risks_of(merged, patients.assign(stage="II"))
    assert risks[:2].min() > risks[2:].max() + 0.4
