"""Experts' answers from files: sheets as people save them, and fits and pools against those of the SHELF package."""

import csv
from itertools import groupby

import pytest

from tests.support.sample_files import EXPERT_SHEET
from wardcast.authoring.elicitation.distributions import fit_all_families
from wardcast.authoring.elicitation.pools import ElicitedQuantity, ExpertAnswer, pool_answers
from wardcast.ingest.tables.sheets.expert_answers import read_expert_answers
from wardcast.ingest.tables.sheets.sheet import Sheet


def stated(values, chances):
    return dict(zip(map(float, chances.split()), map(float, values.split()), strict=True))


def test_fits_match_shelfs(data):
    rows = list(csv.DictReader((data / "shelf-reference" / "fitdist.csv").read_text().splitlines()))
    for _, group in groupby((row for row in rows if row["family"] != "skewnormal"), lambda row: row["case"]):
        case_rows = list(group)
        first, *_ = case_rows
        fits = fit_all_families(stated(first["vals"], first["probs"]), float(first["lower"]), float(first["upper"]))
        wanted = {row["family"]: pytest.approx((float(row["p1"]), float(row["p2"])), rel=1e-3) for row in case_rows}
        assert {fit.family: fit.parameters for fit in fits} == wanted
        assert fits[0].family == min(case_rows, key=lambda row: float(row["ssq"]))["family"]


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


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeffWorkshop\r\n\r\n" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n"),
        lambda text: text.replace("lower,q1,median,q3,upper", "Min,25%,Median,Upper quartile,MAX"),
        lambda text: text.replace("0.15", "15%").replace(",", "\t"),
    ],
)
def test_a_sheet_is_read_as_people_save_it(tmp_path, saved):
    clean = tmp_path / "clean.csv"
    clean.write_text(EXPERT_SHEET)
    other = tmp_path / "other.csv"
    other.write_bytes(saved(EXPERT_SHEET).encode())
    assert list(read_expert_answers(Sheet.read(other))) == list(read_expert_answers(Sheet.read(clean)))
