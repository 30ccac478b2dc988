"""Python gives for a DataFrame exactly what each command gives for the same table as a file."""

import json
import pickle

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.support.commands import invoke_json
from wardcast import api

pytestmark = pytest.mark.filterwarnings("ignore::wardcast.api.WardcastWarning")


@pytest.fixture(scope="module")
def table(data, tmp_path_factory):
    """Real patients, some with gaps or an impossible value, and with ids that have leading zeros."""
    cohort = pd.read_csv(data / "cohorts" / "gbsg2" / "gbsg2.csv").iloc[::4].reset_index(drop=True)
    cohort["pid"] = cohort["pid"].map("{:05}".format)
    cohort["pgr"] = cohort["pgr"].mask(cohort.index % 9 == 0)
    cohort.loc[5, "nodes"] = -3
    path = tmp_path_factory.mktemp("cohort") / "cohort.csv"
    cohort.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def cohort(table):
    return pd.read_csv(table, dtype={"pid": str})


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"ids": "pid", "intervals": True, "curve": True}, ["--id=pid", "--intervals", "--curve"]),
        ({"do": {"hormon": True}, "versus": {"hormon": False}}, ["--do=hormon=yes", "--versus=hormon=no"]),
    ],
)
def test_predict(table, cohort, tmp_path, options, flags):
    printed = invoke_json("predict", "breast-recurrence", table, "-o", tmp_path / "risks.csv", *flags)
    written = pd.read_csv(tmp_path / "risks.csv", dtype={"pid": str, "unsupported": str}).fillna({"unsupported": ""})
    risks = api.load("breast-recurrence").predict(cohort, **options)
    assert_frame_equal(risks, written, check_exact=True)
    assert risks.loc[risks["risk"].isna(), "row"].unique().tolist() == [5]
    assert json.loads(json.dumps(risks.attrs.get("mean_differences"))) == printed.get("mean_differences")


def test_draft_and_fit(table, cohort, tmp_path):
    model_file = tmp_path / "model.yaml"
    invoke_json(
        "model", "init", table, "-o", model_file, "--outcome=status", "--follow-up=rfstime (days)", "--horizon=3y"
    )
    invoke_json("fit", model_file, table, "-o", tmp_path / "command")

    draft = api.draft(cohort, outcome="status", follow_up="rfstime (days)", horizon="3y")
    assert draft.text == model_file.read_text()
    fitted = api.fit(draft, cohort)
    fitted.save(tmp_path / "python")
    for file in (tmp_path / "command").iterdir():
        assert (tmp_path / "python" / file.name).read_bytes() == file.read_bytes(), file.name
    risks = api.predict(tmp_path / "command", table)
    assert_frame_equal(fitted.predict(cohort), risks, check_exact=True)
    assert_frame_equal(pickle.loads(pickle.dumps(fitted)).predict(cohort), risks, check_exact=True)


def test_a_table_with_no_ids_is_drafted_and_fitted_alike_under_its_files_name(data, tmp_path):
    masses = pd.read_csv(data / "cohorts" / "mammographic_mass" / "mammographic_mass.csv")[:120]
    masses.to_csv(tmp_path / "masses.csv", index=False)
    drafted = invoke_json("model", "init", tmp_path / "masses.csv", "--treatment=density")
    draft = api.draft(masses, treatment="density", name="masses")
    assert draft.text == drafted["text"]
    draft.save(tmp_path / "masses.yaml")
    origin = invoke_json("fit", tmp_path / "masses.yaml", tmp_path / "masses.csv", "-o", tmp_path / "fit")
    [auroc] = api.fit(draft, {"masses": masses}).cross_validation["auroc"]
    assert auroc == origin["cross_validation"]["malignant:30d"]["auroc"]["value"]


def test_validate(table, cohort, tmp_path):
    flags = ["--resamples=20", "--compare=nodes", "--threshold=0.5"]
    printed = invoke_json("validate", "breast-recurrence", table, "-o", tmp_path / "a.json", *flags)
    validation = api.validate("breast-recurrence", {"cohort": cohort}, resamples=20, compare="nodes", threshold=0.5)
    assert validation.as_json() == printed | {"summary": validation.as_json()["summary"]}  # which names the file
    assert validation.comparisons["auc_difference_low"][0] == printed["comparisons"][0]["auc_difference"]["low"]
    assert validation.fairness["group"].tolist() == [group["group"] for group in printed["fairness"]]
    assert "auc_difference" in validation._repr_html_()
    five_years = validation.performance.iloc[0]
    assert five_years[["auc", "auc_low", "auc_high"]].tolist() == list(printed["results"][0]["model"]["auc"].values())
    assert validation.left_out["count"].sum() == sum(printed["left_out_reasons"].values())
    validation.save(tmp_path / "report.html")
    assert f"{five_years['auc']:.2f}"[:3] in (tmp_path / "report.html").read_text()


def test_replay_of_a_long_table_with_typed_times(tmp_path):
    start = pd.Timestamp("2025-03-04 08:00", tz="Europe/Paris")
    rows = []
    for number, patient in enumerate(["007", "008", "009"]):
        rows += [
            (patient, None, "birth_date", "1954-01-01", None),
            (patient, start, "icu_stay", None, start + pd.Timedelta(days=2)),
        ]
        for hour in range(12):
            time = start + pd.Timedelta(hours=hour, minutes=10)
            values = {"heart_rate": 80 + 4 * number * hour, "spo2": 97, "systolic_bp": 118, "temperature": 37.2}
            rows += [(patient, time, variable, value, None) for variable, value in values.items()]
    rows.append(("009", start + pd.Timedelta(hours=11), "sepsis_diagnosis", None, None))
    events = pd.DataFrame(rows, columns=["patient", "time", "variable", "value", "end"])
    events.to_csv(tmp_path / "events.csv", index=False)

    options = ["--model=icu-sepsis", "--store", tmp_path / "store.db", "--predictions", tmp_path / "risks.csv"]
    printed = invoke_json("replay", tmp_path / "events.csv", *options)
    written = pd.read_csv(tmp_path / "risks.csv", dtype={"patient": str}, parse_dates=["time"])
    replay = api.replay("icu-sepsis", events)
    assert_frame_equal(replay.predictions, written, check_exact=True)
    assert set(replay.predictions.query("status == 'ok'")["patient"]) == {"007", "008", "009"}
    for key in replay.details.keys() - {"seconds", "events_per_second"}:
        assert replay.details[key] == printed[key], key
    assert "icu-sepsis" in repr(replay)
