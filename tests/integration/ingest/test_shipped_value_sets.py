"""The shipped value sets find the drugs, cultures and organ support that a clinician means, and no others."""

import csv
import gzip

import pytest

from tests.support.reading import checked, map_medications
from wardcast.ingest.mapping.codes import ANY_SYSTEM, CodeMapper
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.shipped import DEFINITIONS_FOLDER
from wardcast.spec.loading import parse_yaml
from wardcast.spec.schema import ModelSpec, SharedDefinitions

DRUG = "MedicationAdministration"


def build_mapper(site=DEFAULT_SITE):
    variables = {}
    for name in ("stays", "measurements", "treatments"):
        text = (DEFINITIONS_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")
        variables |= parse_yaml(text, name, SharedDefinitions, "file").variables
    return CodeMapper(ModelSpec.model_construct(variables=variables), site)


@pytest.fixture(scope="module")
def mapper():
    return build_mapper()


def list_variables(bindings):
    return " ".join(sorted({binding.variable_name for binding in bindings}))


@pytest.mark.parametrize(
    ("name", "route", "expected"),
    [
        ("CefTRIAXone 2g/50mL", "IV", "antibiotic"),
        ("piperacillin_tazobactam", "", "antibiotic"),
        ("Pip-Tazo4.5g", "", "antibiotic"),
        ("Co-amoxiclav 625mg tablets", "Nasogastric route", "antibiotic"),
        ("Ceftriaxone in lidocaine 1%", "IM", "antibiotic"),
        ("Vancomycin in NS", "IV", "antibiotic"),
        ("Amoxicillin, for an ear infection", "PO", "antibiotic"),
        ("Ciprofloxacin", "OU", ""),
        ("Ofloxacin", "O.U.", ""),
        ("Ampicillin", "I.V.", "antibiotic"),
        ("Gentamicin", "I.M.", "antibiotic"),
        ("Adrenaline", "i.m.", ""),
        ("Chloramphenicol 0.5% drops", "", ""),
        ("Clindamycin", "Skin", ""),
        ("Clindamycin, for a skin or wound infection", "PO", "antibiotic"),
        ("Tobramycin", "INHL", ""),
        ("Gentamicin", "Endotracheal", ""),
        ("Polymyxin B", "Bladder instillation", ""),
        ("Gentamicin", "54485002", ""),
        ("Clindamycin", "Vaginal Cream", ""),
        ("Erythromycin 0.5% Ophth Oint", "", ""),
        ("Tobramycin inhalation solution", "", ""),
        ("Vancomycin antibiotic lock", "IV", ""),
        ("Meropenem desensitisation", "IV", ""),
        ("Vancomycin trough", "", ""),
        ("Silver sulfadiazine 1%", "", ""),
        ("Neomycin-Polymyxin B", "", ""),
        ("Mitomycin", "IV", ""),
        ("NORepinephrine bitartrate", "IV DRIP", "norepinephrine strong_catecholamine vasopressor"),
        ("Nor-adrénaline", "", "norepinephrine strong_catecholamine vasopressor"),
        ("Levophed-k", "", "norepinephrine strong_catecholamine vasopressor"),
        ("Adrenaline 4mg/50ml", "", "epinephrine strong_catecholamine vasopressor"),
        ("DOBUTamine", "", "dobutamine"),
        ("Neo-Synephrine", "IV", "phenylephrine vasopressor"),
        ("Phenylephrine", "NU", ""),
        ("Epinephrine 1:1000", "IM", ""),
        ("Lidocaine 1%/Epinephrine 1:100000", "", ""),
        ("Desmopressin", "IV", ""),
        ("Angiotensin II Receptor Blockers (ARBs)", "", ""),
        ("Serotonin-Norepinephrine Reuptake Inhibitors (SNRIs)", "", ""),
        ("Antipsychotic - Atypical Dopamine-Serotonin Antag", "", ""),
    ],
)
def test_a_drug_is_known_by_its_name_and_route(mapper, name, route, expected):
    assert list_variables(mapper.find_bindings(DRUG, [], names=[name], routes=[route])) == expected


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("Observation", "Blood Culture, Routine", "culture"),
        ("Observation", "Bacteria Ur Cult", "culture"),
        ("Observation", "Blood Cx", "culture"),
        ("Observation", "Urine M,C&S", "culture"),
        ("Observation", "Protein C & S", ""),
        ("Observation", "MRSA screen culture", ""),
        ("Observation", "Blood Culture Hold", ""),
        ("Observation", "Urinalysis with reflex to culture", ""),
        ("Observation", "Vancomycin", ""),
        ("Procedure", "Dialysis - CRRT", "dialysis"),
        ("Procedure", "Haemodialysis via fistula", "dialysis"),
        ("Procedure", "Insertion of peritoneal dialysis catheter", ""),
        ("Procedure", "Hemodialysis line dressing change", ""),
        ("Procedure", "Hemodialysis fistula", ""),
        ("Procedure", "CRRT stopped", ""),
        ("Procedure", "Non-invasive Ventilation", "ventilation"),
        ("Procedure", "Extubation from mechanical ventilation", ""),
        ("Procedure", "Continuous invasive mechanical ventilation for 96 consecutive hours or more", ""),
    ],
)
def test_a_test_or_a_procedure_is_known_by_its_name(mapper, kind, name, expected):
    assert list_variables(mapper.find_bindings(kind, [], names=[name])) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("atc|J01DH02", "antibiotic"),
        ("atc|S01AE03", ""),  # ciprofloxacin for the eye
        ("rxnorm|1659149", "antibiotic"),
        ("rxnorm|1870230", ""),  # an auto-injector of adrenaline
        ("omop|1321341", "norepinephrine strong_catecholamine vasopressor"),
        ("omop|3007194", "gcs_total"),
        ("loinc|9192-6", ""),  # a day's urine, which would be counted twice
        ("loinc|11556-8", ""),  # oxygen in blood that may be venous
        ("icd9|5856", "kidney_failure"),
        ("icd10|N18.5", ""),
        (f"{ANY_SYSTEM}|585.6", "kidney_failure"),
        (f"{ANY_SYSTEM}|5856", ""),  # a table's own numbers
        (f"{ANY_SYSTEM}|723", ""),
        (f"{ANY_SYSTEM}|J01.90", ""),  # sinusitis
    ],
)
def test_a_code_is_bound_only_to_what_it_means(mapper, code, expected):
    system, _, value = code.partition("|")
    assert list_variables(mapper.find_bindings_of_any_kind([(system, value)])) == expected


def test_a_form_overrules_an_ingredients_code_and_only_a_route_overrules_the_sites_own():
    mapper = build_mapper(Site.model_validate({"codes": {"antibiotic": "G1"}}))

    assert map_medications(mapper, [("rxnorm", "1596450")], names=["Eye drops"]) == {}
    assert map_medications(mapper, [(None, "G1")], names=["Gentamicin beads"]) == {"antibiotic": 1}
    assert map_medications(mapper, [(None, "G1")], routes=["Both eyes"]) == {}


def test_an_omop_drug_that_no_set_lists_is_known_by_its_concepts_name(tmp_path):
    (tmp_path / "concept.csv").write_text(
        "concept_id,concept_name,vocabulary_id,concept_code\n"
        "901,ertapenem 1000 MG Injection,RxNorm Extension,X1\n"
        "902,ofloxacin 3 MG/ML Otic Solution,RxNorm Extension,X2\n"
    )
    (tmp_path / "drug_exposure.csv").write_text(
        "drug_exposure_id,person_id,drug_concept_id,drug_exposure_start_datetime\n"
        "1,1,901,2025-03-04T09:00:00Z\n"
        "2,1,902,2025-03-04T10:00:00Z\n"
    )
    assert checked(tmp_path)["found"] == {"antibiotic": 1}


def test_the_antibiotics_among_mimics_inputs_are_those_that_it_files_as_such(mapper, data):
    with gzip.open(data / "mimic-iii-demo/D_ITEMS.csv.gz", "rt") as file:
        items = [{key.lower(): cell for key, cell in row.items()} for row in csv.DictReader(file)]
    inputs = [item for item in items if item["linksto"] == "inputevents_mv"]
    filed = {item["label"] for item in inputs if item["category"] == "Antibiotics"}
    found = {item["label"] for item in inputs if "antibiotic" in map_medications(mapper, [], names=[item["label"]])}

    assert found - filed == set()
    assert filed - found == {
        *("Acyclovir", "Foscarnet", "Gancyclovir", "Ribavirin", "Tamiflu", "Valgancyclovir"),  # for viruses
        *("Ambisome", "Caspofungin", "Fluconazole", "Micafungin", "Voriconazole"),  # for fungi
        *("Atovaquone", "Chloroquine", "Mefloquine", "Quinine"),  # for parasites
        *("Ethambutol", "Isoniazid", "Pyrazinamide"),  # for tuberculosis alone
    }
