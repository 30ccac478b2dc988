"""What `check` says of events that it reads and that cannot do their job."""

import pytest
from typer.testing import CliRunner

from tests.support.feeds import fhir
from tests.support.pipeline import MODELS
from tests.support.reading import checked
from wardcast.cli.main import app


def billing_code(who, visit):
    diagnosis = fhir.sepsis(5, who=who, encounter={"reference": f"Encounter/{visit}"})
    return {key: value for key, value in diagnosis.items() if key not in ("onsetDateTime", "recordedDate")}


def ward(dated, undated):
    for number in range(dated + undated + 2):
        who = f"p{number}"
        stay = fhir.stay(who, 0, 8)
        yield from (fhir.patient(who), stay, *fhir.vitals(8, who))
        if number < dated + undated:
            yield fhir.sepsis(5, who=who) if number < dated else billing_code(who, stay["id"])


@pytest.mark.parametrize(("dated", "undated"), [(0, 4), (1, 5)])
def test_a_feed_whose_diagnoses_are_mostly_undated_cannot_teach(tmp_path, dated, undated):
    feed = fhir.write(tmp_path / "feed.ndjson", list(ward(dated, undated)))
    shown = CliRunner().invoke(app, ["check", str(feed), "--model", "icu-sepsis"], catch_exceptions=False).stdout
    assert f"This feed cannot teach sepsis: {undated} of {dated + undated} episodes" in shown
    assert "onsetDateTime" in shown


def test_a_count_of_one_takes_the_singular(tmp_path):
    feed = fhir.write(tmp_path / "feed.ndjson", [fhir.patient("p0"), fhir.stay("p0", 0, 8), *fhir.vitals(8, "p0")])
    shown = CliRunner().invoke(app, ["check", str(feed), "--model", "icu-sepsis"], catch_exceptions=False).stdout
    assert "1 patient, 1 episode, " in shown
    assert "1 of 1 patient (100%)" in shown


def test_a_few_undated_diagnoses_are_counted_and_none_are_not_mentioned(tmp_path):
    [sentence] = checked(fhir.write(tmp_path / "some.ndjson", list(ward(4, 1))))["undated"]
    assert sentence.startswith("1 of 5 episodes")
    report = checked(fhir.write(tmp_path / "none.ndjson", list(ward(4, 0))))
    assert (report["undated"], report["warnings"]) == ([], [])


def test_a_diagnosis_whose_visit_is_missing_is_counted(tmp_path):
    events = [*ward(0, 1), billing_code("p1", "elsewhere")]
    [warning] = checked(fhir.write(tmp_path / "feed.ndjson", events))["warnings"]
    assert "visit is not in these files: 1." in warning


def test_a_patient_with_two_birth_dates_is_counted(tmp_path):
    (tmp_path / "t.csv").write_text("patient,time,variable,value\np,,birth_date,1958-06-11\np,,birth_date,2012-06-11")
    [warning] = checked(tmp_path)["warnings"]
    assert "two values of birth_date: 1." in warning


def test_a_classifiers_reports_are_counted_though_they_have_no_range(tmp_path):
    def scan(hours, present):
        component = {"code": {"text": "present"}, "valueQuantity": {"value": present, "unit": "1"}}
        observation = fhir.without(fhir.measured("lactate", 1, hours), "valueQuantity")
        return observation | {"code": {"coding": [{"code": "scan"}]}, "component": [component]}

    feed = fhir.write(tmp_path / "feed.ndjson", [scan(1, 0.2), scan(2, 0.7)])
    arguments = ["check", str(feed), "--model", str(MODELS / "therapy.yaml")]
    shown = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "2 measurements" in shown
    assert "spread" in shown.partition("Never found")[0]
