"""Diagnoses with no time of onset do not lower a fit's risks, or the risk that a validation observes."""

import pytest

from tests.support.commands import invoke_json
from tests.support.feeds import fhir
from wardcast import shipped
from wardcast.errors import WardcastError
from wardcast.reasoning.subject import Subject
from wardcast.studies.exclusions import UNDATED_OUTCOME

MODEL = """
name: early-sepsis
variables:
  stay: {resource: Encounter, element: class, codes: IMP}
  diagnosis: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350]}
episode: {starts: stay, end: negative}
nodes:
  pulse: {last: heart_rate, cuts: [100], missing: unknown}
outcomes:
  sepsis: {variable: diagnosis, horizons: 24h, label_lag: 1h}
arcs: [{from: pulse, to: sepsis}]
"""


def ward(folder, undated):
    """Write 100 stays. The first 40 have sepsis, and the first `undated` of those have no time for it."""
    events = [fhir.measured("heart_rate", 80, 200, "last")]
    for number in range(100):
        patient = f"p{number}"
        visit = fhir.stay(patient, 0, 30) | {"class": {"code": "IMP"}}
        events += [visit, fhir.measured("heart_rate", 80 + 40 * (number % 2), 0, patient)]
        if number < 40:
            diagnosis = fhir.sepsis(5, who=patient)
            if number < undated:
                diagnosis["recordedDate"] = diagnosis.pop("onsetDateTime")
            events.append(diagnosis)
    (folder / "model.yaml").write_text(MODEL)
    return fhir.write(folder / f"{undated}.ndjson", events)


def test_a_fit_with_half_the_diagnoses_undated_gives_the_true_risk(tmp_path):
    summary = invoke_json("fit", tmp_path / "model.yaml", ward(tmp_path, 20), "-o", tmp_path / "fitted")
    assert summary["left_out"][UNDATED_OUTCOME] == 20
    version = shipped.load_model_source(str(tmp_path / "fitted")).first_version()
    assert Subject.of(version, {}).predict_with_interval()[0] == pytest.approx(0.4, abs=0.01)


def test_a_validation_counts_the_undated_diagnoses_as_observed(tmp_path):
    invoke_json("fit", tmp_path / "model.yaml", ward(tmp_path, 0), "-o", tmp_path / "fitted")
    report = invoke_json(
        "validate", tmp_path / "fitted", ward(tmp_path, 20), "-o", tmp_path / "r.json", "--resamples=20"
    )
    assert report["results"][0]["model"]["observed_expected"]["value"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("undated", [36, 40])
def test_a_fit_refuses_when_too_few_are_dated(tmp_path, undated):
    with pytest.raises(WardcastError, match=f"cannot teach sepsis: {undated} of 40"):
        invoke_json("fit", tmp_path / "model.yaml", ward(tmp_path, undated), "-o", tmp_path / "fitted")
