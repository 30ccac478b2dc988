import csv
from itertools import groupby

import numpy as np
import pytest
from scipy import stats

from tests.support.pipeline import MODELS, source
from tests.support.processes import run, run_json
from wardcast import shipped
from wardcast.authoring.elicitation.distributions import fit_all_families
from wardcast.authoring.elicitation.pools import ElicitedQuantity, ExpertAnswer, pool_answers
from wardcast.authoring.elicitation.priors import build_prior_rows, render_model_with_priors
from wardcast.errors import WardcastError
from wardcast.ingest.tables.sheets.expert_answers import read_expert_answers
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

QUARTILES = (0.25, 0.5, 0.75)
SHEET = """expert,node,state,given,lower,q1,median,q3,upper,weight
A,age,,,18,55,64,72,100,1
B,age,,,18,60,70,76,100,3
A,sepsis,yes,older,0,0.1,0.15,0.22,1,1
B,sepsis,yes,older,0,0.12,0.2,0.3,1,1
<b>C</b>,sepsis,yes,older,,0.1,0.2,0.3,1,1
"""


def stated(values, chances):
    return dict(zip(map(float, chances.split()), map(float, values.split()), strict=True))


def answer(quantity, distribution, expert="A"):
    return ExpertAnswer(expert, quantity, {p: distribution.ppf(p) for p in QUARTILES}, *distribution.support())


def test_fits_match_shelfs(data):
    rows = list(csv.DictReader((data / "shelf-reference" / "fitdist.csv").read_text().splitlines()))
    for _, own in groupby((row for row in rows if row["family"] != "skewnormal"), lambda row: row["case"]):
        first, *_ = own = list(own)
        fits = fit_all_families(stated(first["vals"], first["probs"]), float(first["lower"]), float(first["upper"]))
        wanted = {row["family"]: pytest.approx((float(row["p1"]), float(row["p2"])), rel=1e-3) for row in own}
        assert {fit.family: fit.parameters for fit in fits} == wanted
        assert fits[0].family == min(own, key=lambda row: float(row["ssq"]))["family"]


def test_pools_match_shelfs(data):
    for row in csv.DictReader((data / "shelf-reference" / "linear_pool.csv").read_text().splitlines()):
        pairs = zip(("expert1", "expert2"), row["weights"].split(), strict=True)
        answers = [
            ExpertAnswer(name, ElicitedQuantity("x"), stated(row[name], row["probs"]), 0, 100, float(w))
            for name, w in pairs
        ]
        [pool], _ = pool_answers(answers, row["family"])
        assert pool.cdf(50) == pytest.approx(float(row["cdf_at_50"]), rel=1e-3)
        wanted = [float(row[key]) for key in ("q05", "q50", "q95")]
        assert [pool.quantile(p) for p in (0.05, 0.5, 0.95)] == pytest.approx(wanted, rel=1e-3, abs=0.01)


def test_a_beta_is_recovered_for_a_conditional_row_and_the_other_row_stays():
    model = source("triage").first_version().model
    pools, _ = pool_answers([answer(ElicitedQuantity("sepsis", "Yes", "age=older"), stats.beta(3, 27))])
    new = ModelVersion.from_priors(Model(render_model_with_priors(model, build_prior_rows(model, pools, 10)), "new"))
    assert new.model.text.startswith("# A static model")
    pseudo_counts = new.predictors[0].interval.structure.table(new.predictors[0].pseudo_counts, "sepsis")
    assert pseudo_counts == pytest.approx(np.array([[19, 1], [27, 3]]), rel=2e-3)


def test_a_dirichlet_is_recovered_from_its_margins():
    model, sizes = source("triage").first_version().model, {"<=2": 20, "2..4": 8, ">4": 4}
    pools, _ = pool_answers(
        [answer(ElicitedQuantity("lactate", state, "no"), stats.beta(a, 40 - a)) for state, a in sizes.items()], "beta"
    )
    [row] = {str(row): row for row in build_prior_rows(model, pools, 10).values()}.values()
    assert [row.strength * share for share in row.shares.values()] == pytest.approx([20, 8, 4, 8], rel=2e-3)
    with pytest.raises(WardcastError, match='No answer is usable for lactate given "yes"'):
        render_model_with_priors(model, build_prior_rows(model, pools, 10))


def test_a_distribution_of_values_is_integrated_over_the_cuts_within_the_range():
    normal, model = stats.norm(30, 25), source("triage").first_version().model
    [row] = build_prior_rows(model, pool_answers([answer(ElicitedQuantity("age"), normal)], "normal")[0], 12).values()
    assert (row.shares["older"], row.strength) == (
        pytest.approx((normal.cdf(125) - normal.cdf(65)) / (normal.cdf(125) - normal.cdf(0)), rel=1e-3),
        12,
    )


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeffWorkshop\r\n\r\n" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n"),
        lambda text: text.replace("lower,q1,median,q3,upper", "Min,25%,Median,Upper quartile,MAX"),
        lambda text: text.replace("0.15", "15%").replace(",", "\t"),
    ],
)
def test_a_sheet_is_read_as_people_save_it(tmp_path, saved):
    (clean := tmp_path / "clean.csv").write_text(SHEET)
    (other := tmp_path / "other.csv").write_bytes(saved(SHEET).encode())
    assert list(read_expert_answers(Sheet.read(other))) == list(read_expert_answers(Sheet.read(clean)))


@pytest.mark.parametrize(
    ("quantiles", "upper", "reason"),
    [((0.1, None, 0.3), 1, "no median"), ((0.3, 0.2, 0.4), 1, "do not rise"), ((10, 20, 30), 100, "between 0 and 1")],
)
def test_an_unusable_answer_is_left_out_by_name(quantiles, upper, reason):
    pools, [left] = pool_answers(
        [ExpertAnswer("Z", ElicitedQuantity("x", "yes"), dict(zip(QUARTILES, quantiles, strict=True)), 0, upper)]
    )
    assert (pools, left.startswith("Z, on x=yes"), reason in left) == ([], True, True)


def test_the_command_writes_priors_and_a_report_and_compares_them_with_flat_ones(tmp_path):
    (sheet := tmp_path / "s.csv").write_text(SHEET)
    run("sample", model := MODELS / "triage.yaml", "--count=60", "-o", cohort := tmp_path / "c.csv")
    written, report = tmp_path / "m.yaml", tmp_path / "r.html"
    found = run_json("elicit", sheet, "--model", model, "-o", written, "--report", report, "--cohort", cohort)
    assert shipped.load_model_source(str(written)).spec.priors["age"].rows == list(
        found["pools"][0]["prior"]["shares"].values()
    )
    assert found["left_out"] == ["<b>C</b>, on sepsis=yes given older: no lower limit."]
    assert 0.5 < found["pools"][0]["overlap"] < 1
    assert found["comparison"][0]["mean_difference"] > 0.001
    assert "&lt;b&gt;C" in report.read_text("utf-8")
    assert "<b>C" not in report.read_text("utf-8")
