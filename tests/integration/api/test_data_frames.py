"""DataFrames are read as an analyst expects, nothing is dropped in silence, and results show safely."""

import csv
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

from wardcast import api
from wardcast.cli.main import app
from wardcast.ingest.files.data_frames import FrameTable
from wardcast.log_odds import logit

PATIENTS = pd.DataFrame(
    {
        "age": [49, 55, 71],
        "meno": ["pre", "post", "post"],
        "size": [18.5, 20.1, 45.0],
        "grade": [2, 3, np.nan],
        "nodes": [2, 16, 0],
        "pgr": [0, np.nan, 300],
        "er": [0, 12, 250],
        "hormon": [False, True, False],
    }
)


@pytest.fixture(scope="module")
def model():
    return api.load("breast-recurrence")


@pytest.mark.parametrize(
    "respell",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype(object).where(frame.notna(), None),
        lambda frame: frame.astype(object).where(frame.notna(), pd.NA),
        lambda frame: frame.astype({"size": "float32", "nodes": "uint8", "pgr": "Sparse[float]"}),
        lambda frame: frame.assign(size=[Decimal("18.5"), np.float32(20.1), " 45 "], hormon=[np.False_, "yes", 0]),
        lambda frame: frame.set_axis([7, 7, "x"]),
        lambda frame: frame.set_index(["age", "meno"]),
        lambda frame: frame.set_index("age", drop=False),
        lambda frame: frame.set_axis(pd.MultiIndex.from_product([frame.columns, [""]]), axis="columns"),
        lambda frame: frame.rename(columns=str.upper).iloc[:, ::-1],
    ],
)
def test_types_indexes_and_headings_make_no_difference(model, respell, capsys):
    expected = model.predict(PATIENTS)
    assert expected["risk"].between(0.05, 0.95).all()
    frame = respell(PATIENTS)
    before = frame.copy()
    assert_frame_equal(model.predict(frame), expected, check_exact=True)
    assert_frame_equal(frame, before)
    assert capsys.readouterr() == ("", "")


def test_times_intervals_and_numbered_columns_become_a_tables_text():
    frame = pd.DataFrame(
        {
            0: pd.to_datetime(["2025-03-04 09:30:00.000000001", None]),
            "followed (weeks)": pd.to_timedelta(["36h", None]),
            "band": pd.cut([3, np.nan], [0, 5]),
        }
    )
    table = FrameTable.from_frame(frame, "frame")
    assert table.header == ("0", "followed (days)", "band")
    assert [column.to_list() for column in table.columns] == [["2025-03-04 09:30:00", ""], ["1.5", ""], ["(0, 5]", ""]]


def test_a_row_with_no_risk_keeps_its_place_and_is_warned_of_at_the_callers_line(model):
    frame = PATIENTS.reindex([0, 99, 1, 2])  # the second row is empty
    frame.loc[1, "nodes"] = -4
    with pytest.warns(api.WardcastWarning, match="(?s)No risk for 2 of 4 rows.*DataFrame:1.*DataFrame:2") as warnings:
        risks = model.predict(frame, reasons=True).query("horizon == '5y'")
    assert warnings[0].filename == __file__
    assert risks["risk"].isna().tolist() == [False, True, True, False]
    assert "-4" in risks["reason"].iloc[2]
    assert risks["risk"].iloc[3] == model.predict(PATIENTS[2:])["risk"][0]


def test_a_misspelt_column_is_named_as_unread_and_its_variable_as_absent(model):
    with pytest.warns(api.WardcastWarning, match="(?s)columns of DataFrame: grad, 3.*no column for: grade"):
        model.predict(PATIENTS.rename(columns={"grade": "grad"}).assign(pid=1).join(pd.Series([1, 2, 3], name=3)))


def test_ids_keep_their_own_types_so_that_the_result_can_be_merged(model):
    frame = PATIENTS.assign(stay=[2**60 + 1, 5, 5]).set_axis(pd.Index(["007", "=1+1", "NA"], name="number"))
    risks = model.predict(frame, ids=["number", "stay"])
    assert risks.columns.tolist() == ["row", "number", "stay", "outcome", "horizon", "risk"]
    assert risks.merge(frame.reset_index(), on=["number", "stay"])["nodes"].tolist() == [2, 2, 16, 16, 0, 0]


def test_the_command_copies_ids_as_text_and_gives_a_damaged_row_none(tmp_path):
    lines = ["mrn,age,nodes,size", "007,49,2,18", "=1+1,55,1,20", "9,,,", "12,60,1,22,extra", "1E5,60,1,22"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    arguments = ["predict", "breast-recurrence", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), "--id=mrn"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))[::2]
    assert [(row["mrn"], bool(row["risk"])) for row in rows] == [
        ("007", True),
        ("'=1+1", True),
        ("9", False),
        ("", False),
        ("1E5", True),
    ]


def test_an_explanation_adds_up_to_the_predicted_risk(model):
    explained = model.explain(PATIENTS, horizon="10y")
    risks = explained.risks
    assert risks["risk"].tolist() == pytest.approx(model.predict(PATIENTS).query("horizon == '10y'")["risk"].tolist())
    totals = explained.contributions.groupby("row")["log_odds"].sum()
    assert totals.tolist() == pytest.approx(logit(risks["risk"].to_numpy()) - logit(risks["baseline"].to_numpy()))
    assert explained.contributions.query("row == 1")["variable"].iloc[0] == "nodes"


def test_text_from_the_data_stays_text_in_a_notebook(model):
    markup = "<img src=x>\x1b"
    frame = PATIENTS.assign(**{"<b>id</b>": markup, "<i>other</i>": 1, "meno": ["pre", "post", markup]})
    with pytest.warns(api.WardcastWarning):
        explained = model.explain(frame, ids="<b>id</b>")
    html = explained._repr_html_()
    assert all(text in html for text in ("&lt;img src=x&gt;", "&lt;b&gt;id", "&lt;i&gt;other", "<table"))
    assert not any(tag in html for tag in ("<img", "<b>", "<i>"))
    assert "2 of 3 rows" in repr(explained)
    assert "\x1b" not in repr(explained)
    assert "recurrence by 5y, 10y" in model._repr_html_()


def test_pgmpy_gives_the_risk_of_a_plain_network_and_is_refused_any_other(model):
    from pgmpy.inference import VariableElimination

    plain = api.load("mammography")
    with pytest.warns(api.WardcastWarning, match="no column for: age"):
        [risk] = plain.predict(pd.DataFrame({"shape": ["oval"], "margin": ["spiculated"], "density": ["low"]}))["risk"]
    evidence = {"shape": "oval", "margin": "spiculated", "density": "low"}
    posterior = VariableElimination(plain.to_pgmpy()).query(["malignant"], evidence, show_progress=False)
    assert posterior.values[1] == pytest.approx(risk)

    for other in (model, api.load("icu-kidney")):
        with pytest.raises(api.WardcastError, match="is not the posterior"):
            other.to_pgmpy()
        assert other.to_pgmpy(tables_only=True).check_model()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(PATIENTS.iloc[0]), "not Series"),
        (lambda model: model.predict(PATIENTS[:0]), "no rows"),
        (lambda model: model.predict(pd.DataFrame()), "no rows"),
        (lambda model: model.predict([PATIENTS, PATIENTS]), "one table"),
        (lambda model: model.predict(PATIENTS[["age", "age"]]), "two columns"),
        (lambda model: model.predict(PATIENTS, ids="ages"), 'Did you mean "age"'),
        (lambda model: model.predict(PATIENTS.assign(risk=1), ids="risk"), "of its own"),
        (lambda model: model.validate(PATIENTS, folds=1), "folds must be"),
        (lambda model: model.save("model.yaml"), "cannot hold a fit"),
        (lambda model: api.predict(PATIENTS, model), "model comes first"),
    ],
)
def test_a_mistake_gets_its_cure(model, call, message):
    with pytest.raises(api.WardcastError, match=message):
        call(model)
