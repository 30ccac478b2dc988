"""Fitting, validation and treatment effects on public cohorts, against the figures expected of each."""

import csv
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from tests.support.commands import invoke_json
from tests.support.pipeline import source
from wardcast import shipped
from wardcast.errors import WardcastError
from wardcast.records.times import DAY, YEAR
from wardcast.simulation.export import to_fhir_resources
from wardcast.simulation.sampling import SimulatedPatient


@pytest.fixture
def table(data):
    return lambda name: data / "cohorts" / name / f"{name}.csv"


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="table", **options):
        path = tmp_path / f"{name}.csv"
        frame.to_csv(path, index=False, **options)
        return path

    return save


@pytest.fixture
def risks(tmp_path):
    def predicted(model, path, *options, horizon="5y", outcome=None):
        output = tmp_path / "risks.csv"
        invoke_json("predict", model, path, "-o", output, *options)
        predictions = pd.read_csv(output)
        return predictions[
            (predictions.horizon == horizon) & (predictions.outcome == (outcome or predictions.outcome[0]))
        ].set_index("row")

    return predicted


def validated(tmp_path, model, path, *options):
    return invoke_json("validate", model, path, "-o", tmp_path / "report.html", "--resamples=20", *options)


def aucs(report):
    return [result["model"]["auc"]["value"] for result in report["results"]]


def test_metabric_meets_its_figures_and_beats_the_two_level_framework(table, tmp_path):
    report = validated(
        tmp_path, "breast-survival", table("metabric"), "--folds=5", "--two-level=forest", "--oversample"
    )
    assert (np.array(aucs(report)) >= [0.745, 0.71]).all()
    assert all(
        0.55 < result["others"]["two-level"]["auc"]["value"] < result["model"]["auc"]["value"]
        for result in report["results"]
    )
    assert 0.4 < report["routing"]["accuracy"] < 0.7  # oversampling before the split would give over 0.75
    assert (report["overlap"], report["warnings"], len(report["results"][0]["subgroups"])) == (0, [], 4)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("Calibration", "Decision curve", "TRIPOD+AI", "PROBAST"))
    assert not any(text in page for text in ("src=", "href=", "<script"))


def test_rotterdam_carries_over_to_gbsg2_and_the_report_agrees_with_scikit_survival(table, tmp_path, saved, risks):
    model = tmp_path / "fit"
    invoke_json(
        "fit",
        "breast-recurrence",
        saved(pd.read_csv(table("rotterdam")).query("nodes > 0")),
        "-o",
        model,
    )
    report = validated(tmp_path, model, table("gbsg2"))
    frame = pd.read_csv(table("gbsg2"))
    seen = Surv.from_arrays(frame.status == 1, frame.rfstime)
    sksurv_auc = cumulative_dynamic_auc(seen, seen, risks(model, table("gbsg2")).risk, 5 * 365.25)[0][0]
    assert report["results"][0]["model"]["auc"]["value"] == pytest.approx(sksurv_auc, abs=1e-3)
    assert sksurv_auc >= 0.73
    assert (report["design"], report["overlap"], report["results"][1]["model"]["auc"]) == ("external", 0, None)


def test_mammography_meets_its_figure(table, tmp_path):
    assert aucs(validated(tmp_path, "mammography", table("mammographic_mass"), "--folds=5"))[0] >= 0.845


@pytest.mark.parametrize(
    ("model", "cohort"),
    [
        ("breast-survival", "metabric"),
        ("breast-recurrence", "rotterdam"),
        ("mammography", "mammographic_mass"),
        ("pancreatic-survival", "tcga_paad"),
    ],
)
def test_a_shipped_model_is_the_fit_of_its_cohort_and_knows_those_patients(table, tmp_path, saved, model, cohort):
    assert invoke_json("fit", model, table(cohort), "-o", tmp_path / "fit")["refused"] == 0
    for shipped_predictor, refitted_predictor in zip(
        source(model).first_version().predictors,
        shipped.load_model_source(str(tmp_path / "fit")).first_version().predictors,
        strict=True,
    ):
        assert shipped_predictor.total_counts.values == pytest.approx(refitted_predictor.total_counts.values)
    report = validated(tmp_path, model, saved(pd.read_csv(table(cohort))[50:180], "renamed"))
    assert report["overlap"] >= 0.99 * report["episodes"]
    assert "were in the training data" in report["warnings"][0]


def test_hormones_help_in_rotterdam_though_the_crude_comparison_says_otherwise(table, tmp_path, risks):
    frame = pd.read_csv(table("rotterdam"))
    draft = tmp_path / "draft.yaml"
    model = tmp_path / "fit"
    invoke_json(
        "model", "init", table("rotterdam"), "-o", draft, "--outcome=death", "--treatment=hormon", "--horizon=5y"
    )
    invoke_json("fit", draft, table("rotterdam"), "-o", model)
    seen, without, given = (
        risks(model, table("rotterdam"), *do) for do in ((), ["--do=hormon=no"], ["--do=hormon=yes"])
    )
    assert seen.risk[frame.hormon == 1].mean() > seen.risk[frame.hormon == 0].mean() + 0.05
    gains = 100 * (without.risk - given.risk)
    assert 2.3 < gains.mean() < 8.4
    assert 4.2 < gains[frame.nodes > 0].mean() < 12.1


def test_no_data_supports_hormones_for_a_node_negative_patient(table, saved, risks):
    frame = pd.read_csv(table("rotterdam"))[::20].reset_index(drop=True)
    without, given = (risks("breast-recurrence", saved(frame), f"--do=hormon={state}") for state in ("no", "yes"))
    assert (given.unsupported.notna() == (frame.nodes == 0)).all()
    assert without.unsupported.isna().all()


def test_the_effect_in_the_colon_trial_is_the_randomised_one(table, tmp_path, risks):
    draft = tmp_path / "colon.yaml"
    notes = invoke_json("model", "init", table("colon"), "-o", draft, "--treatment=rx", "--horizon=5y")["notes"]
    assert any("etype=2" in note for note in notes)
    model = tmp_path / "fit"
    fit_summary = invoke_json("fit", draft, table("colon"), "-o", model)
    assert fit_summary["episodes"] == 929
    untreated, treated = (risks(model, table("colon"), f"--do=rx={arm}").risk.mean() for arm in ("Obs", "Lev+5FU"))
    assert 3.1 < 100 * (untreated - treated) < 18.6


def test_visits_beat_the_first_alone_and_transplant_competes_with_death(table, tmp_path, saved, risks):
    asked = "--outcome=death:status=2", "--outcome=transplant:status=1", "--horizon=4y"
    draft = tmp_path / "pbc.yaml"
    invoke_json("model", "init", table("pbcseq"), "-o", draft, *asked)
    visits = pd.read_csv(table("pbcseq"))
    model = tmp_path / "fit"
    carried = visits.assign(**visits.drop(columns="day").groupby("id").transform(lambda cells: cells.iloc[0]))
    later = visits.day > 0
    mean_aucs = []
    seen = Surv.from_arrays(visits.status[later] == 2, (visits.futime - visits.day)[later])
    for visit_table in (visits, carried):
        unseen = pd.Series(np.nan, visit_table.index)
        for fold in range(2):
            invoke_json("fit", draft, saved(visit_table[visit_table.id % 2 != fold]), "-o", model)
            unseen[visit_table.id % 2 == fold] = risks(
                model, saved(visit_table[visit_table.id % 2 == fold]), horizon="4y"
            ).risk.to_numpy()
        mean_aucs.append(cumulative_dynamic_auc(seen, seen, unseen[later], 1461)[1])
    assert mean_aucs[0] > mean_aucs[1] + 0.03
    frame = visits.query("day == 0")
    first = saved(frame)
    model = tmp_path / "fit"
    invoke_json("fit", draft, first, "-o", model)
    times, incidence = cumulative_incidence_competing_risks(frame.status.to_numpy(), frame.futime.to_numpy())
    mean_risks = [risks(model, first, horizon="4y", outcome=name).risk.mean() for name in ("transplant", "death")]
    assert mean_risks == pytest.approx(incidence[1:, times.searchsorted(4 * 365.25) - 1], abs=0.025)
    alone = risks(model, first, horizon="4y").risk.to_numpy()[:40]
    every = risks(model, saved(visits.query("id <= 40")), horizon="4y").risk
    assert every[frame.index[:40]].to_numpy() == pytest.approx(alone)  # no look-ahead


def test_a_cohort_streamed_as_fhir_gives_the_counts_of_its_table(table, tmp_path, saved, pipeline):
    frame = pd.read_csv(table("metabric"))[:200].query("0.02 < age % 10 < 9.98")
    spec = source("breast-survival").spec
    invoke_json("fit", "breast-survival", saved(frame), "-o", tmp_path / "fit")
    with (events := tmp_path / "events.ndjson").open("w") as file:
        for i, row in enumerate(frame.itertuples()):
            start = 10_000 * DAY + i * 9 * DAY + DAY // 2
            values = {
                "birth_date": start - row.age * YEAR,
                "size": row.size_mm,
                "nodes": row.nodes,
                "grade": row.grade - 1,
                "stage": np.maximum(row.stage - 1, 0),
            }
            values |= {
                name: {"Negative": 0, "Positive": 1}.get(getattr(row, name), np.nan) for name in ("er", "pr", "her2")
            }
            values |= {name: 1 for name in ("chemo", "hormone", "radio") if getattr(row, name) == "YES"}
            end = start + round(row.os_months * YEAR / 12)
            known = {name: float(value) for name, value in values.items() if value == value}
            patient = SimulatedPatient(row.patient_id, start, end, known, {"death": end} if row.os_event else {})
            file.writelines(json.dumps(resource) + "\n" for resource in to_fhir_resources(spec, patient))
    run = pipeline("breast-survival")
    run.send_files(events)
    run.updater.apply((), run.updater.clock + 2 * YEAR)
    run.learn_all()
    streamed = run.updater.version.learned["death:1y"].local_counts
    fitted = shipped.load_model_source(str(tmp_path / "fit")).first_version().learned["death:1y"].total_counts
    assert streamed.values == pytest.approx(fitted.values, abs=1e-4)
    assert np.array_equal(streamed.sparse.states, fitted.sparse.states)
    assert streamed.sparse.weights == pytest.approx(fitted.sparse.weights, abs=1e-4)


def test_the_mcode_patients_get_a_risk_at_diagnosis(data, tmp_path):
    output = tmp_path / "p.csv"
    arguments = "--model=breast-survival", "--store", tmp_path / "s.db", "--predictions", output
    assert invoke_json("replay", data / "fhir" / "synthea-mcode", *arguments)["refused"] == 0
    rows = [row for row in csv.DictReader(output.read_text().splitlines()) if row["slice"] == "0"]
    assert Counter(row["status"] for row in rows) == {"ok": 6}
    assert all(0.02 < float(row["risk"]) < 0.95 for row in rows)


def test_predict_names_absent_columns_and_refuses_unknown_categories(table, tmp_path, saved, risks):
    frame = pd.read_csv(table("metabric"))[:20]
    clean = risks("breast-survival", saved(frame)).risk
    respelled = saved(
        frame.drop(columns=["os_months", "os_event", "patient_id"]).rename(columns=str.upper), sep=";", decimal=","
    )
    assert risks("breast-survival", respelled).risk.to_list() == clean.to_list()
    fewer = saved(frame.drop(columns=["stage", "chemo"]))
    assert invoke_json("predict", "breast-survival", fewer, "-o", tmp_path / "out.csv")["absent_columns"] == [
        "stage",
        "chemo",
    ]
    assert (
        risks("breast-survival", fewer).risk
        != risks("breast-survival", saved(frame.drop(columns="stage").assign(chemo="NO"))).risk
    ).all()
    with pytest.raises(WardcastError, match=r'table\.csv:2: This row gives er as "Maybe"'):
        risks("breast-survival", saved(frame.assign(er="Maybe")))
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["row", "outcome", "horizon", "risk"]


@pytest.mark.parametrize("column", ["os_months", "os_event"])
def test_a_row_with_no_known_outcome_teaches_nothing(table, tmp_path, saved, column):
    frame = pd.read_csv(table("metabric"))[:100]
    wanted = invoke_json("fit", "breast-survival", saved(frame[20:]), "-o", tmp_path / "fit")["intervals"]
    frame.loc[:19, column] = np.nan
    assert invoke_json("fit", "breast-survival", saved(frame), "-o", tmp_path / "fit")["intervals"] == wanted


@pytest.mark.parametrize("classifier", ["logistic", "forest", "svm", "neural", "naive-bayes"])
def test_two_levels_rank_every_therapy_for_each_patient(table, tmp_path, saved, classifier):
    frame = pd.read_csv(table("metabric"))
    asked = (
        "--patients",
        saved(frame[-30:], "new"),
        "-o",
        (output := tmp_path / "ranks.csv"),
        "--classifier",
        classifier,
    )
    invoke_json("two-level", "breast-survival", saved(frame[:400]), *asked)
    predictions = pd.read_csv(output)
    assert (predictions.groupby("row").therapy.nunique() == 8).all()
    assert set(predictions.horizon) == {"5y", "10y"}
    assert predictions[predictions.unsupported.isna()].groupby("row").risk.is_monotonic_increasing.all()
    compared = predictions.assign(first=predictions.groupby("row").risk.transform("first")).dropna(subset="difference")
    assert compared.difference.to_numpy() == pytest.approx(compared.risk - compared["first"])
    assert (compared.difference_low < compared.difference_high).all()
    assert len(compared) == ((predictions["rank"] > 1) & predictions.unsupported.isna()).sum() > 0


@pytest.mark.parametrize("cohort", ["gbsg2", "mammographic_mass", "metabric", "nhefs", "rotterdam", "tcga_paad"])
def test_a_draft_of_any_cohort_fits_its_own_table(table, tmp_path, cohort):
    draft = tmp_path / "draft.yaml"
    invoke_json("model", "init", table(cohort), "-o", draft)
    fit_summary = invoke_json("fit", draft, table(cohort), "-o", tmp_path / "fit")
    assert (fit_summary["refused"], fit_summary["episodes"] >= fit_summary["events"] - 1) == (0, True)


def test_a_network_is_learned_from_a_table_within_limits(table, tmp_path):
    asked = ["--target=Malignant", "--tier=age", "--forbid=age:birads", "--require=age:malignant"]
    asked += "--bootstrap=5", "--blanket"
    network = tmp_path / "n.xmlbif"
    learn_summary = invoke_json("learn", table("mammographic_mass"), "-o", network, *asked)
    assert {"parent": "age", "child": "malignant", "confidence": 1.0, "reversed": 0.0} in learn_summary["arcs"]
    assert "density" not in learn_summary["nodes"]
    assert invoke_json("query", network, "--target=malignant")["malignant"]["1"] == pytest.approx(445 / 961, abs=0.01)
    draft = invoke_json("model", "init", table("mammographic_mass"), "--structure=tan", "--ignore=birads")["text"]
    assert draft.count("{from:") == 7


def test_predict_scores_each_row_alone_sums_out_an_empty_treatment_and_needs_the_required_inputs(saved, risks):
    rows = [(60, 22, "NO"), (60, 22, "YES"), (60, 22, None), (60, None, "NO"), (8, 22, "NO")]
    frame = pd.DataFrame(rows, columns=["age", "size_mm", "chemo"]).assign(patient_id="same")
    without, given, unknown, unmeasured, child = risks("breast-survival", saved(frame)).risk
    assert min(without, given) < unknown < max(without, given) and np.isnan([unmeasured, child]).all()


def test_training_patients_are_found_under_new_ids_or_with_other_columns(table, tmp_path, saved):
    frame = pd.read_csv(table("gbsg2"))
    report = ("-o", tmp_path / "r.json", "--resamples=20")
    invoke_json("fit", "breast-recurrence", saved(frame[:400]), "-o", tmp_path / "fit")
    renamed = invoke_json("validate", tmp_path / "fit", saved(frame.assign(pid=frame.pid + 10_000)), *report)
    fewer = invoke_json("validate", tmp_path / "fit", saved(frame.drop(columns="hormon")), *report)
    assert [renamed["overlap"], fewer["overlap"]] == pytest.approx([400, 400], abs=3)
    assert fewer["missing"]["hormon"] == 1 and any("hormon" in warning for warning in fewer["warnings"])


def test_a_tables_own_unit_of_time_is_used(table, tmp_path, saved):
    frame = pd.read_csv(table("metabric"))[:300]
    in_days = frame.assign(os_months=frame.os_months * 365.25 / 12).rename(columns={"os_months": "os_months (days)"})
    intervals = [
        invoke_json("fit", "breast-survival", saved(cohort_frame), "-o", tmp_path / "fit")["intervals"]
        for cohort_frame in (frame, in_days)
    ]
    assert intervals[0] == intervals[1]


def test_a_draft_finds_a_follow_up_headed_survival_and_names_an_odd_cell(table, saved):
    frame = pd.read_csv(table("colon")).query("etype == 2").rename(columns={"time": "Survival (days)"})
    assert "follow_up: survival (days)" in invoke_json("model", "init", saved(frame))["text"]
    with pytest.raises(WardcastError, match='line 2 gives age as "old"'):
        invoke_json("model", "init", saved(frame.assign(age=["old", *frame.age[1:]])))


def test_experts_spread_reaches_a_regression_and_one_answer_fills_every_period(table, tmp_path):
    draft = tmp_path / "colon.yaml"
    invoke_json("model", "init", table("colon"), "-o", draft, "--outcome=death:status")
    priors = []
    for quartiles in ("0.49,0.5,0.51", "0.3,0.5,0.7"):
        rows = f"A,death,yes,0,{quartiles},1,9\nB,Death,YES,0,{quartiles},1,1\nA,age,,20,50,60,70,90,1\n"
        sheet = tmp_path / "e.csv"
        sheet.write_text(f"expert,node,state,lower,0.25,0.5,0.75,upper,Weights\n{rows}")
        elicit_summary = invoke_json("elicit", sheet, "--model", draft, "-o", tmp_path / "new.yaml")
        assert [expert["weight"] for expert in elicit_summary["pools"][0]["experts"]] == [9, 1]
        priors.append(shipped.load_model_source(str(tmp_path / "new.yaml")).spec.priors)
    assert [model_priors["death"].regression.intercept_sd for model_priors in priors] == pytest.approx(
        [0.06, 1.1], rel=0.3
    )
    assert len({tuple(row) for row in priors[0]["age"].rows.values()}) == 1
    for weight, message in (("inf", "infinite"), ("", "no weight")):
        sheet.write_text(sheet.read_text().rpartition(",")[0] + f",{weight}\n")
        with pytest.raises(WardcastError, match=message):
            invoke_json("elicit", sheet)


def test_a_drafts_visits_are_read_at_their_own_times(table, tmp_path, saved):
    draft = tmp_path / "pbc.yaml"
    invoke_json("model", "init", table("pbcseq"), "-o", draft, "--outcome=death:status=2")
    facts = invoke_json("check", saved(pd.read_csv(table("pbcseq"))[:2]), "--model", draft)["facts"]
    bilirubins = [(fact["value"], fact["effective"][:10]) for fact in facts if fact["variable"] == "bili"]
    assert bilirubins == [(14.5, "2000-01-01"), (21.3, "2000-07-11")]
