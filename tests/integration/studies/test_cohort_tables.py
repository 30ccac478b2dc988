"""Cohorts as their owners keep them: each row is read rightly, or counted under a reason."""

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

from tests.support.commands import invoke_json
from tests.support.hospitals import MODEL_FILES, draw_cohort
from tests.support.pipeline import edited
from wardcast import api, shipped
from wardcast.errors import WardcastError
from wardcast.studies import exclusions

SURVIVAL = "--outcome=died", "--follow-up=days (days)", "--horizon=1y"


def cohort(size=100, early_deaths=30):
    """Nobody is censored in the first year, so its risk of death is `early_deaths` in `size`."""
    random = np.random.default_rng(0)
    days = np.where(np.arange(size) < early_deaths, random.integers(5, 360, size), random.integers(400, 3000, size))
    columns = {
        "id": np.arange(size) + 1,
        "age": random.integers(30, 85, size),
        "grade": random.choice(["a", "b"], size),
    }
    return pd.DataFrame(columns | {"days": days, "died": (days < 1500).astype(int)})


def women(size=100):
    """A cohort in the columns of `breast-survival`."""
    frame = cohort(size).drop(columns="grade").rename(columns={"died": "os_event", "days": "os_months"})
    return frame.assign(os_months=frame.os_months / 30, size_mm=10 + frame.index % 50, nodes=frame.index % 7)


class Desk:
    """Runs the analyst's commands in one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.fitted = folder / "fitted"

    def save(self, frame):
        path = self.folder / "cohort.csv"
        frame.to_csv(path, index=False)
        return path

    def draft(self, frame, *options):
        path = self.folder / "draft.yaml"
        path.unlink(missing_ok=True)
        invoke_json("model", "init", self.save(frame), "-o", path, *options)
        return path

    def fit(self, model, frame):
        return invoke_json("fit", model, self.save(frame), "-o", self.fitted)

    def predict(self, model, frame):
        """Return each row's first risk, and the command's summary."""
        path = self.folder / "risks.csv"
        summary = invoke_json("predict", model, self.save(frame), "-o", path)
        return pd.read_csv(path).drop_duplicates("row").risk.to_numpy(), summary

    def risks(self, frame, *options):
        """Draft, fit and predict on one table."""
        summary = self.fit(self.draft(frame, *options), frame)
        return self.predict(self.fitted, frame)[0], summary

    def validate(self, model, frame, *options):
        return invoke_json(
            "validate", model, self.save(frame), "-o", self.folder / "r.html", "--resamples=20", *options
        )


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.mark.parametrize(("unit", "per_year"), [("months", 12), ("days", 365.25), ("yrs", 1), ("at diagnosis", 1)])
def test_an_age_is_read_in_its_unit(desk, unit, per_year):
    in_years = pd.DataFrame({"age": [9, 45, 75], "size": 25, "nodes": 2})
    in_unit = in_years.drop(columns="age").assign(**{f"age ({unit})": in_years.age * per_year})
    expected = desk.predict("breast-survival", in_years)[0]
    assert np.isnan(expected).tolist() == [True, False, False]
    np.testing.assert_array_equal(desk.predict("breast-survival", in_unit)[0], expected)


def test_an_age_in_no_unit_of_time_is_refused(desk):
    with pytest.raises(WardcastError, match='gives age in "decades"'):
        desk.predict("breast-survival", pd.DataFrame({"age (decades)": [6], "size": 25}))


def test_a_draft_cuts_an_age_in_months_as_years(desk):
    frame = cohort()
    in_months = frame.assign(age=frame.age * 12).rename(columns={"age": "Age (months)"})
    assert desk.risks(in_months, *SURVIVAL)[0] == pytest.approx(desk.risks(frame, *SURVIVAL)[0], abs=0.03)


def test_an_age_in_years_is_not_taken_for_the_follow_up(desk):
    spec = shipped.load_model_source(str(desk.draft(cohort().rename(columns={"age": "age_years"})))).spec
    assert (spec.table.follow_up, "age_years" in spec.nodes) == (["days (days)"], True)


@pytest.mark.parametrize("heading", ["age", "date", "start", "known", "follow_up"])
def test_an_ignored_column_is_not_read(desk, heading):
    frame = cohort().drop(columns="age")
    with_junk = frame.assign(**{heading: frame.index - 50})
    risks, summary = desk.risks(with_junk, *SURVIVAL, f"--ignore={heading}")
    assert (summary["episodes"], summary["left_out"]) == (100, {})
    assert risks == pytest.approx(desk.risks(frame, *SURVIVAL)[0])


@pytest.mark.parametrize("ages", [np.arange(-50, 50), ["> 89", "unknown", *range(20, 69), *range(20, 69)]])
def test_a_draft_reads_centred_capped_and_unknown_ages(desk, ages):
    risks, summary = desk.risks(cohort().assign(age=ages), *SURVIVAL)
    assert (summary["episodes"], summary["left_out"], np.isnan(risks).any()) == (100, {}, False)


def test_a_draft_reads_numbers_with_their_unit_in_each_cell(desk):
    sizes = 10 + np.arange(100) % 20
    with_unit = desk.risks(cohort().assign(size=[f"{size} mm" for size in sizes]), *SURVIVAL)[0]
    assert with_unit == pytest.approx(desk.risks(cohort().assign(size=sizes), *SURVIVAL)[0])


def test_a_spreadsheets_error_is_no_category(desk):
    frame = cohort()
    frame.loc[:4, "grade"] = "#DIV/0!"
    assert list(shipped.load_model_source(str(desk.draft(frame, *SURVIVAL))).spec.variables["grade"].categories) == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("outcome", ["OS:STATUS=1:DECEASED", "death:OS:STATUS=1:deceased"])
def test_an_outcomes_heading_and_value_may_hold_a_colon(desk, outcome):
    frame = cohort()
    frame["OS:STATUS"] = frame.pop("died").map({0: "0:LIVING", 1: "1:DECEASED"})
    assert desk.risks(frame, f"--outcome={outcome}", "--horizon=1y")[0].mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("horizons", [["1y"], ["28d", "90d"], ["100d"], ["12h"]])
def test_a_drafts_step_divides_the_horizons(desk, horizons):
    frame = cohort().assign(days=lambda frame: frame.days // 4)
    spec = shipped.load_model_source(str(desk.draft(frame, *(f"--horizon={horizon}" for horizon in horizons)))).spec
    assert [horizon % spec.step for horizon in spec.outcomes["died"].horizons] == [0] * len(horizons)


def test_start_and_stop_rows_give_the_same_risks_under_any_heading_and_in_any_order(desk):
    patients = cohort(60)
    halfway = patients.days // 2
    first = patients.assign(start=0, stop=halfway, died=0)
    second = patients.assign(start=halfway, stop=patients.days, age=patients.age + halfway // 365)
    frame = pd.concat([first, second], ignore_index=True).drop(columns="days")

    def risks(table, start):
        options = "--outcome=died", "--follow-up=stop (days)", f"--visit={start} (days)", "--horizon=1y"
        return desk.risks(table.rename(columns={"start": start}), *options)[0]

    expected = risks(frame, "entry")
    assert not np.isnan(expected).any()
    assert risks(frame, "start") == pytest.approx(expected)
    assert risks(frame[::-1], "start")[::-1] == pytest.approx(expected)
    # An age that grows with each visit would otherwise date the birth by the last one, and so leak the survival.
    assert "birth_date" not in shipped.load_model_source(str(desk.fitted)).spec.variables


def test_deaths_on_day_zero_count(desk):
    frame = cohort()
    frame.loc[:19, "days"] = 0
    risks, summary = desk.risks(frame, *SURVIVAL)
    assert (summary["episodes"], risks.mean()) == (100, pytest.approx(0.3, abs=0.03))


@pytest.mark.parametrize("columns", [{"os_event": 1, "os_months": 0}, {"died": "yes", "follow_up (days)": 0}, {}])
def test_a_death_on_the_day_of_a_dated_diagnosis_counts(desk, columns):
    survivors = women(20).assign(cancer="2015-03-04", os_event=0)
    death = {"id": 99, "age": 60, "size_mm": 20, "cancer": "2015-03-04"} | (columns or {"died": "2015-03-04"})
    path = desk.folder / "death.csv"
    pd.DataFrame([death]).to_csv(path, index=False)
    summary = invoke_json("fit", "breast-survival", desk.save(survivors), path, "-o", desk.fitted)
    assert (summary["episodes"], summary["intervals"]["death:1y"]["positives"]) == (21, 1)


@pytest.mark.parametrize("placeholder", ["[Not Available]", "Unknown", "not reported", None])
def test_an_unknown_status_teaches_nothing_and_is_counted(desk, placeholder):
    known = cohort().assign(died=lambda frame: frame.died.map({0: "Alive", 1: "Dead"}))
    frame = pd.concat([known, known[50:].assign(id=known.id + 100, died=placeholder)])
    summary = desk.fit(desk.draft(frame, "--outcome=died=Dead", "--horizon=1y"), frame)
    assert summary["left_out"] == {"passed over as a row whose outcome is empty or unknown": 50}
    assert summary["intervals"] == desk.fit(desk.folder / "draft.yaml", known)["intervals"]


def test_an_empty_cell_among_yes_and_no_is_not_a_survivor(desk):
    frame = women().rename(columns={"os_event": "died", "os_months": "follow_up (months)"})
    expected = desk.fit("breast-survival", frame[:90])["intervals"]
    assert desk.fit("breast-survival", frame.assign(died=frame.died[:90]))["intervals"] == expected


def test_an_empty_cell_for_a_treatment_does_not_teach_that_none_was_given(desk):
    frame = women().assign(chemo=["yes", "no", None, None] * 25)
    desk.fit("breast-survival", frame)
    untreated, treated = (
        shipped.load_model_source(str(desk.fitted)).first_version().learned["death:1y"].total_counts.table("chemo")
    )
    assert untreated == pytest.approx(treated, rel=0.25)


def test_a_status_that_the_draft_never_saw_is_refused_and_not_a_survivor(desk):
    frame = cohort().assign(died=lambda frame: frame.died.map({0: "Alive", 1: "Dead"}))
    draft = desk.draft(frame, "--outcome=died=Dead")
    frame.loc[:9, "died"] = "Deceased"
    assert desk.fit(draft, frame)["left_out"] == {exclusions.REFUSED: 10}


def test_predict_gives_a_reason_for_each_row_with_no_risk_and_scores_the_rest(desk):
    frame = women(8).drop(columns=["id", "os_event", "os_months"]).assign(er="positive").astype(object)
    expected = desk.predict("breast-survival", frame)[0]
    frame.loc[1, "er"] = "Maybe"
    frame.loc[2, "age"] = -3
    frame.loc[3, "age"] = 12
    frame.loc[4, ["size_mm", "nodes"]] = None
    frame.loc[5] = "NA"
    risks, summary = desk.predict("breast-survival", frame)
    np.testing.assert_array_equal(risks, [expected[0], *[np.nan] * 5, *expected[6:]])
    assert [entry["row"] for entry in summary["no_risk"]] == [1, 2, 3, 4, 5]
    for entry, words in zip(summary["no_risk"], ["Maybe", "-3", "adults", "size or nodes", "no value"], strict=True):
        assert words in entry["reason"]


def test_fit_and_validate_account_for_every_row(desk):
    frame = women().assign(cancer="2015-03-04", died=None)
    frame.loc[0, "age"] = 12
    frame.loc[1:2, "os_event"] = None
    frame.loc[3:5, "os_months"] = None
    frame.loc[6:9, ["os_event", "os_months"]] = 0
    frame.loc[10, ["died", "os_event"]] = "2010-01-01", 0
    frame.loc[11, "cancer"] = "no"
    frame.loc[12, "os_months"] = -1
    frame.loc[13, "id"] = frame.id[14]
    frame.loc[15, ["size_mm", "nodes"]] = None
    expected = {
        exclusions.INELIGIBLE: 1,
        "passed over as a row whose outcome is empty or unknown": 2,
        "passed over as a row whose follow-up is empty": 3,
        exclusions.NO_FOLLOW_UP: 4,
        exclusions.OUTCOME_BEFORE_START: 1,
        exclusions.NO_EPISODE: 1,
        exclusions.REFUSED: 1,
        exclusions.SEVERAL_ROWS: 1,
    }
    fitted = desk.fit("breast-survival", frame)
    assert (fitted["episodes"], fitted["left_out"]) == (85, expected)
    report = desk.validate("breast-survival", frame)
    assert (report["episodes"], report["left_out_reasons"]) == (84, expected | {exclusions.LACKS_INPUT: 1})
    assert exclusions.NO_FOLLOW_UP in (desk.folder / "r.html").read_text("utf-8")


def test_a_drafted_model_gives_no_risk_until_something_is_measured(desk, pipeline):
    desk.fit(desk.draft(cohort(), *SURVIVAL), cohort())
    served = pipeline(shipped.load_model_source(str(desk.fitted)))
    about = {"subject": {"reference": "Patient/p"}}
    served.send([
        {"resourceType": "Patient", "id": "p", "birthDate": "1960-01-01"},
        {"resourceType": "Condition", "id": "c", "code": {"text": "start"}, "onsetDateTime": "2025-06-01"} | about,
    ])  # fmt: skip
    assert served.risk().status == "insufficient"
    grade = {"resourceType": "Observation", "id": "o", "status": "final", "code": {"text": "grade"}, "valueString": "a"}
    served.send([grade | about | {"effectiveDateTime": "2025-06-01"}])
    assert served.risk().status == "ok"


def test_a_model_with_no_alert_gets_no_table_of_alerts(desk):
    assert desk.validate("breast-survival", women())["alerts"] == []
    assert "Alerts on" not in (desk.folder / "r.html").read_text("utf-8")


def test_the_table_of_alerts_agrees_with_the_rest_of_the_report(desk):
    frame = women(200)
    frame.loc[::3, ["os_event", "os_months"]] = 0, 20.0  # censored well before the horizon
    model = edited("breast-survival", ("horizons: [5y, 10y]", "horizons: [5y, 10y], alert: {threshold: 0.0001}"))
    path = desk.folder / "alerting.yaml"
    path.write_text(model.text)
    report = desk.validate(path, frame, "--folds=2")
    [alerts] = report["alerts"]
    at_five_years = report["results"][0]["model"]
    everyone = alerts["thresholds"][0]
    months, survival = kaplan_meier_estimator(frame.os_event == 1, frame.os_months)
    assert (alerts["horizon"], alerts["window"]) == ("5y", "5y")
    assert (everyone["alerts"], everyone["cases"]) == (at_five_years["episodes"], at_five_years["events"])
    assert everyone["predictive_value"] == pytest.approx(1 - survival[months <= 60][-1])
    assert everyone["per_100_days"] == pytest.approx(100 * 200 / (frame.os_months.sum() * 365.25 / 12), rel=1e-6)
    assert {row["lead_hours"] for row in alerts["thresholds"]} == {None}
    assert "median lead time" not in (desk.folder / "r.html").read_text("utf-8")


def test_a_row_whose_yes_or_no_outcome_is_empty_still_gets_its_risk(desk):
    model = desk.folder / "model.yaml"
    model.write_text(MODEL_FILES["exact"])
    frame = draw_cohort("north", 100)
    frame["death"] = frame.death.map({0: "no", 1: "yes"})
    desk.fit(model, frame)
    risks, _ = desk.predict(desk.fitted, frame)
    risks_with_gaps, _ = desk.predict(desk.fitted, frame.assign(death=frame.death.mask(frame.index % 7 == 3)))
    assert risks_with_gaps.tolist() == risks.tolist()


@pytest.mark.parametrize("question", ["explain", "rank_therapies"])
def test_rows_that_share_an_answer_get_what_each_would_alone(tmp_path, question):
    model_file = tmp_path / "model.yaml"
    model_file.write_text(MODEL_FILES["hazard"] + "causal: true\n")
    frame = draw_cohort("north", 300).drop(columns="hospital")
    model = api.fit(model_file, frame)
    patients = frame[:6].assign(marker=[2.0, 2.0, 2.5, None, None, -2.0], stage=["I", "I", "I", "II", "I", "I"])

    def answer(rows):
        result = getattr(model, question)(rows)
        table = result.contributions if question == "explain" else result
        return table.drop(columns="row", errors="ignore").astype(str).to_numpy().tolist()

    assert answer(patients) == [line for row in range(6) for line in answer(patients[row : row + 1])]
