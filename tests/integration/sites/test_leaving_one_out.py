"""`validate` judges each site by a fit of the others."""

import pandas as pd
import pytest

from tests.support.commands import invoke_json
from tests.support.hospitals import MODEL_FILES, draw_cohort, write_ward
from wardcast import api
from wardcast.app.demo.drift_demo import DRIFT_MODEL_FOLDER
from wardcast.errors import WardcastError

pytestmark = pytest.mark.filterwarnings("ignore::wardcast.api.WardcastWarning")

COHORTS = {
    "north": draw_cohort("north", 400),
    "south": draw_cohort("south", 400),
    "<b>contrary": draw_cohort("<b>contrary", 200, marker_effect=-1.5),
}
EVERYONE = pd.concat(COHORTS.values()).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.yaml"
    path.write_text(MODEL_FILES["exact"])
    return path


def test_each_sites_figures_are_those_of_a_fit_on_the_others(model, tmp_path):
    result = api.validate(model, EVERYONE, leave_out_site="hospital", resamples=20)
    sites = result.sites.set_index("site")
    for name, cohort in COHORTS.items():
        others = api.fit(model, EVERYONE[EVERYONE["hospital"] != name])
        wanted = api.validate(others, cohort, resamples=20).performance.iloc[0]
        for figure in ("episodes", "events", "auc", "observed_expected"):
            assert sites.loc[name, figure] == pytest.approx(wanted[figure]), (name, figure)
    assert sites.loc["<b>contrary", "auc"] < 0.5 < sites.loc["north", "auc"]
    assert 'at "<b>contrary" to' in result.summary

    result.save(tmp_path / "report.html")
    assert "site left out: &lt;b&gt;contrary" in (tmp_path / "report.html").read_text()


def test_the_command_takes_one_input_for_each_site_and_counts_those_with_no_site(model, tmp_path):
    files = [tmp_path / "north.csv", tmp_path / "south.csv"]
    for file in files:
        COHORTS[file.stem].assign(hospital=lambda cohort: cohort["hospital"].mask(cohort.index < 3)).to_csv(file)
    common = ["validate", model, *files, "-o", tmp_path / "report.json", "--resamples=20"]
    by_input = invoke_json(*common, "--leave-out-input")
    assert (by_input["design"], by_input["folds"]) == ("leave-one-site-out", 2)
    assert {site: figures["episodes"] for site, figures in by_input["results"][0]["sites"].items()} == {
        "north.csv": 400,
        "south.csv": 400,
    }
    by_column = invoke_json(*common, "--leave-out-site=Hospital")
    assert by_column["left_out_reasons"] == {"patients with no site": 6}
    assert by_column["results"][0]["sites"]["north"]["episodes"] == 397


def test_wards_that_come_as_events_are_left_out_in_turn(tmp_path):
    wards = [write_ward(tmp_path / f"{seed}.ndjson", seed, first_day=10 * seed) for seed in (1, 2)]
    result = api.validate(DRIFT_MODEL_FOLDER, wards, leave_out_input=True, resamples=20)
    assert result.sites["site"].tolist() == ["1.ndjson", "2.ndjson"]
    assert result.sites["episodes"].sum() == result.as_json()["episodes"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (EVERYONE, {"leave_out_site": "hospitl"}, r'column "hospitl".*hospital'),
        (EVERYONE, {"leave_out_site": "mrn"}, "over 100 sites"),
        (EVERYONE, {"leave_out_site": "hospital", "folds": 3}, "only one of"),
        (EVERYONE, {"leave_out_input": True}, "two sites or more"),
        ([COHORTS["north"], COHORTS["south"].assign(mrn=COHORTS["north"]["mrn"])], {"leave_out_input": True}, "prefix"),
    ],
)
def test_sites_that_cannot_be_told_apart_are_refused(model, data, options, message):
    with pytest.raises(WardcastError, match=message):
        api.validate(model, data, **options)
