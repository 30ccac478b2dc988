"""The commands that import, sample from, learn and question a network."""

import csv
import json

import numpy as np
import pytest
from fhir.resources.R4B import get_fhir_model_class

from tests.support.feeds import fhir
from tests.support.oracles.networks import posterior, question
from tests.support.pipeline import MODELS, source
from tests.support.processes import run, run_json
from wardcast import shipped
from wardcast.authoring.drafting import draft_model
from wardcast.bayes import Network, Node, Structure
from wardcast.errors import WardcastError
from wardcast.ingest.tables.sheets.discretisation import encode_cases
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.reasoning.subject import Subject
from wardcast.simulation import export
from wardcast.simulation.sampling import draw_patients
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

STRUCTURE = Structure([Node("Smokes", ("no", "yes")), Node("grade", ("1", "2"), ("Smokes",))])


@pytest.mark.parametrize("seed", range(25))
def test_an_imported_network_gives_the_same_posteriors(seed):
    network, target, evidence = question(seed)
    index = network.structure.index(target)
    if network.structure.sizes[index] != 2 or not (
        network.structure.children[index] or network.structure.nodes[index].parents
    ):
        with pytest.raises(WardcastError, match=r"two states|No arc joins"):
            Model(draft_model(network, "m", f"{target}=a", 1000, 50), "draft")
        return
    version = ModelVersion.from_priors(
        Model(draft_model(network, "m", f"{target}={'ab'[seed % 2]}", 1000, 50), "draft")
    )
    assert Subject.of(version, evidence).predict_with_interval()[0] == pytest.approx(
        posterior(network, [target], evidence)[seed % 2]
    )


def test_a_large_network_with_zeros_imports(data, tmp_path):
    path = data / "networks" / "alarm.bif.gz"
    model = tmp_path / "m.yaml"
    run(
        "network",
        "import",
        path,
        "--outcome=LVFAILURE",
        "--horizon=1d",
        "--sample-size=100",
        "-o",
        model,
    )
    asked = "--target=LVFAILURE", "--evidence=BP=LOW", "--evidence=CVP=HIGH"
    assert run_json("query", model, *asked)["LVFAILURE"]["yes"] == pytest.approx(
        run_json("query", path, *asked)["LVFAILURE"]["TRUE"], rel=1e-3
    )


@pytest.mark.parametrize("suffix", [".csv", ".ndjson"])
def test_a_model_is_recovered_from_its_own_simulated_patients(tmp_path, suffix):
    model = MODELS / "therapy.yaml"
    cohort = tmp_path / f"cohort{suffix}"
    run("sample", model, "--count=4000", "-o", cohort)
    late = fhir.write(tmp_path / "later.ndjson", [fhir.sepsis(60_000)])  # so that every label has matured
    assert run_json("fit", model, cohort, late, "-o", tmp_path / "fitted")["refused"] == 0
    counts = shipped.load_model_source(str(tmp_path / "fitted")).first_version().learned["relapsed:1y"].total_counts
    truth = source("therapy").first_version()
    seen = counts.table("relapsed").reshape(-1, 2)
    wanted = truth.learned["relapsed:1y"].posterior.table("relapsed").reshape(-1, 2)[:, 1]
    totals = seen.sum(axis=1)
    assert totals.sum() > 9000
    assert np.abs((seen[:, 1] - totals * wanted) / np.sqrt(totals * wanted * (1 - wanted))).max() < 3.5


@pytest.mark.parametrize("name", ["icu-sepsis", "icu-kidney", "oncology", "triage", "survival"])
def test_simulated_patients_are_valid_fhir_that_their_model_reads_whole(pipeline, name):
    run = pipeline(name, frozen=True)
    spec = source(name).spec
    for patient in draw_patients(source(name).first_version(), 15):
        resources = list(export.to_fhir_resources(spec, patient))
        for resource in resources:
            get_fhir_model_class(resource["resourceType"]).model_validate(resource)
        run.send(resources)
        for variable, value in patient.values.items():
            assert [stored_value for _, stored_value in run.values(variable, patient.patient_id)] == [
                pytest.approx(value, abs=0 if abs(value) < 1e6 else 864e5)
            ], variable


@pytest.mark.parametrize(
    "text",
    [
        "Smokes,grade\nyes,1\n,2\nno,\n",
        "\ufeffAn export\r\n\r\nid;SMOKES;Grade\r\n7;Yes;1\r\n\r\n8;NA;2\r\n9; no ;\r\n",
        "grade\tsmokes\n1.0\tyes\n2.0\t\n\tno\n",
    ],
)
def test_cases_are_read_as_people_save_them(tmp_path, text):
    (path := tmp_path / "cases.csv").write_bytes(text.encode())
    assert encode_cases(Sheet.read(path), STRUCTURE).tolist() == [[1, 0], [-1, 1], [0, -1]]


@pytest.mark.parametrize(
    ("text", "message"), [("Smokes,other\nyes,1\n", '"grade"'), ("Smokes,grade\nyse,1\n", "line 2 gives Smokes")]
)
def test_cases_that_do_not_fit_the_network_are_refused(tmp_path, text, message):
    (path := tmp_path / "cases.csv").write_text(text)
    with pytest.raises(WardcastError, match=message):
        encode_cases(Sheet.read(path), STRUCTURE)


def test_a_state_that_looks_like_a_formula_stays_text_and_reads_back(tmp_path):
    network = Network(Structure([Node("a", ("=1+1", "-2")), Node("b", ("@x", "y"))]), [1, 1, 1, 1])
    path = tmp_path / "n.xmlbif"
    network.write(path)
    table = tmp_path / "cases.csv"
    run("sample", path, "--count=50", "-o", table)
    assert {row["a"] for row in csv.DictReader(table.read_text().splitlines())} == {"'=1+1", "-2"}
    assert set(encode_cases(Sheet.read(table), network.structure).ravel()) == {0, 1}


def test_a_model_answers_on_the_command_line_unless_it_is_weighted():
    asked = MODELS / "therapy.yaml", "--target=relapsed", "--horizon=3y", "--evidence=stage=late"
    risk = Subject.of(source("therapy").first_version(), {"stage": "late"}, horizon="3y").predict_with_interval()[0]
    assert run_json("explain", *asked)["explanation"]["probability"] == pytest.approx(risk)
    assert run_json("what-if", *asked, "--do=surgery=yes")["before"] == pytest.approx(risk)
    assert "not causal" in run("what-if", "icu-sepsis", "--target=sepsis", "--do=lactate=1", ok=False).stderr
    assert "live patient" in run("explain", "icu-sepsis", "--target=sepsis", ok=False).stderr
    assert "weighted" in json.loads(run("teach", "icu-sepsis", "--target=sepsis", "--json", ok=False).stdout)["error"]
