"""Model files and site files bind value sets, and a site imports its local codes from ConceptMaps and tables."""

import json
import shutil

import pytest

from tests.support.feeds.fhir import coded, measured, sepsis
from tests.support.reading import Read, checked, layout, map_medications
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.imported_codes import import_codes
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, read_site
from wardcast.shipped import load_model_source
from wardcast.shipped.value_sets import with_example_codes
from wardcast.spec.loading import parse_spec

SNOMED = "http://snomed.info/sct"
LOINC = "http://loinc.org"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
LAB = "urn:oid:1.2.3"
MODEL_FILE = """name: binding
step: 1h
include: [stays, measurements, treatments, shared/ours.yaml]
variables:
  creatinine: {}
  glucose: {}
  spo2: {}
  sao2: {}
  antibiotic: {}
  vasopressor: {}
  oxygen_device: {}
  steroid: {resource: Medication, value_sets: steroids.yaml}
episode: {starts: icu_stay, end: negative}
nodes:
  heart_rate: {last: heart_rate, cuts: [100]}
outcomes:
  arrest: {variable: arrest, horizons: 6h, label_lag: 1h, readout: weighted}
arcs: [{from: arrest, to: all}]
"""
HIERARCHY = {"resourceType": "CodeSystem", "url": SNOMED, "concept": [{"code": "10", "concept": [{"code": "11"}]}]}
FAMILY = {
    "resourceType": "ValueSet",
    "compose": {"include": [{"system": SNOMED, "filter": [{"property": "concept", "op": "is-a", "value": "10"}]}]},
}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


def load_model(folder, text=MODEL_FILE, family=FAMILY):
    files = {
        "model.yaml": text,
        "steroids.yaml": "value_sets: not-given-systemically\nnames: [hydrocortisone]",
        "shared/ours.yaml": "variables: {arrest: {resource: Condition, value_sets: a.json, terminology: sct.json}}",
        "shared/a.json": family,
        "shared/sct.json": HIERARCHY,
    }
    write_files(folder, files)
    return load_model_source(str(folder / "model.yaml"))


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return load_model(tmp_path_factory.mktemp("model")).spec


@pytest.fixture
def load_site(tmp_path):
    def write_and_read(text, files, *specs):
        write_files(tmp_path / "site", files | {"site.yaml": text})
        return read_site(tmp_path / "site/site.yaml", *specs)

    return write_and_read


def build_mapper(spec, site=DEFAULT_SITE):
    return FeedMapping(Layout(spec), site, None).codes


def find_best(mapper, code, kind="Observation", categories=(), system=LAB):
    bindings = mapper.find_bindings(kind, [(system, code)], categories)
    return bindings[0].variable_name if bindings else None


def concept_map(*targets, source=LAB, target=LOINC):
    elements = [{"code": f"L{number}", "target": [keys]} for number, keys in enumerate(targets)]
    return {"resourceType": "ConceptMap", "group": [{"source": source, "target": target, "element": elements}]}


def test_a_models_text_keeps_its_own_sets_and_only_names_the_shipped_ones(tmp_path):
    source = load_model(tmp_path / "first")
    shutil.rmtree(tmp_path / "first")
    write_files(tmp_path, {"model.yaml": source.text})
    mapper = build_mapper(parse_spec(source.text, "stored"))

    assert load_model_source(str(tmp_path / "model.yaml")).text == source.text
    assert "meropenem" not in source.text
    assert [find_best(mapper, code, "Condition", system="SCT") for code in ("10", "11", "12")] == ["arrest"] * 2 + [
        None
    ]
    assert map_medications(mapper, [], names=["Hydrocortisone 50 mg"]) == {"steroid": 1}
    assert map_medications(mapper, [], names=["Hydrocortisone cream"]) == {}
    assert with_example_codes(source.spec).variables["arrest"].codes[0].code == f"{SNOMED}|10"


def listing(count):
    concepts = [{"code": f"{number:020}"} for number in range(count)]
    return {"resourceType": "ValueSet", "compose": {"include": [{"system": SNOMED, "concept": concepts}]}}


def test_other_codes_leave_the_fingerprint_as_it_is(tmp_path):
    sources = [load_model(tmp_path, family=family) for family in (FAMILY, listing(3))]
    assert sources[0].text != sources[1].text
    assert len({source.first_version().model.fingerprint for source in sources}) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vasopresors", r'model.yaml:12: variables.steroid.value_sets: .* Did you mean "vasopressors"'),
        ("absent.json", "Cannot read .*absent.json"),
        ("http://example.org/set", "needs the ValueSet http://example.org/set"),
    ],
)
def test_a_set_that_cannot_be_found_is_named_with_its_line(tmp_path, name, message):
    with pytest.raises(WardcastError, match=message):
        load_model(tmp_path, MODEL_FILE.replace("steroids.yaml", f'"{name}"'))


def test_a_set_too_large_to_copy_is_sent_to_the_site_file(tmp_path):
    with pytest.raises(WardcastError, match="Bind the largest in the site file"):
        load_model(tmp_path, family=listing(50_000))


def test_a_site_adds_a_hierarchy_to_a_shipped_model(load_site):
    text = "value_sets: {sepsis_diagnosis: sets/a.json}\nterminology: sets/sct.json"
    site = load_site(text, {"sets/a.json": FAMILY, "sets/sct.json": HIERARCHY}, layout().spec)
    diagnosis = sepsis(1) | {"code": coded("11", system=SNOMED)}

    assert len(Read(diagnosis, local=site).values("sepsis_diagnosis")) == 1
    assert Read(diagnosis).values("sepsis_diagnosis") == []


@pytest.mark.parametrize(
    ("keys", "binds", "binds_in_reverse"),
    [
        ({"equivalence": "equivalent"}, True, True),
        ({"equivalence": "wider"}, True, False),
        ({"equivalence": "subsumes"}, True, False),
        ({"equivalence": "narrower"}, False, True),
        ({"equivalence": "inexact"}, False, False),
        ({"equivalence": "unmatched"}, False, False),
        ({"equivalence": "disjoint"}, False, False),
        ({"relationship": "source-is-narrower-than-target"}, True, False),
        ({"relationship": "source-is-broader-than-target"}, False, True),
        ({"relationship": "not-related-to"}, False, False),
        ({"equivalence": "equal", "dependsOn": [{"property": "urn:specimen", "value": "blood"}]}, False, False),
    ],
)
def test_a_local_code_counts_only_as_the_same_code_or_a_wider_one(spec, load_site, keys, binds, binds_in_reverse):
    reverse = concept_map({"code": "R"} | keys, source=LOINC, target=LAB)
    reverse["group"][0]["element"][0]["code"] = "2160-0"
    files = {"a.json": concept_map({"code": "2160-0"} | keys), "b.json": reverse}
    mapper = build_mapper(spec, load_site("concept_maps: [a.json, b.json]", files, spec))

    assert find_best(mapper, "L0") == ("creatinine" if binds else None)
    assert find_best(mapper, "R") == ("creatinine" if binds_in_reverse else None)


def test_a_mapping_keeps_the_categories_that_its_target_and_its_conditions_need(spec, load_site):
    in_laboratory = {"code": "2345-7", "dependsOn": [{"attribute": "category", "valueCode": "laboratory"}]}
    site = load_site("concept_maps: a.json", {"a.json": concept_map({"code": "2708-6"}, in_laboratory)}, spec)
    mapper = build_mapper(spec, site)

    assert [find_best(mapper, "L0", categories=[name]) for name in ("vital-signs", "laboratory")] == ["spo2", "sao2"]
    assert [find_best(mapper, "L1", categories=[name]) for name in ("vital-signs", "laboratory")] == [None, "glucose"]


def test_mapped_drugs_and_values_count_as_their_standard_codes_do(spec, load_site):
    drugs = concept_map({"code": "1596450"}, {"code": "7512"}, {"code": "9", "display": "Ertapenem 1 g"}, target=RXNORM)
    files = {
        "drugs.json": drugs,
        "devices.json": concept_map({"code": "336623009"}, source="urn:devices", target=SNOMED),
    }
    mapper = build_mapper(spec, load_site("concept_maps: [drugs.json, devices.json]", files, spec))

    assert [list(map_medications(mapper, [(LAB, code)])) for code in ("L0", "L1", "L2")] == [
        ["antibiotic"],
        ["vasopressor"],
        ["antibiotic"],
    ]
    assert map_medications(mapper, [(LAB, "L0")], names=["Eye drops"]) == {}
    assert mapper.find_category_index("oxygen_device", [("urn:devices", "L0")]) == 1


TABLE = """Local code;Description;Variable;LOINC;Unit;Category
CREA;Creatinine;;14682-9;umol/L;Chemistry
NA;Sodium;;2951-2;;Chemistry
007;Pulse;Heart rate;;/min;
NORAD;Noradrenaline;norepinephrine;;;
P;Prongs;oxygen_device;;;oxygen
X;Not done yet;;;;
"""


def test_one_table_serves_each_model_and_says_what_was_not_used(spec, load_site):
    site = load_site("concept_maps: codes.csv", {"codes.csv": TABLE}, spec, layout("icu-kidney").spec)
    mapper = build_mapper(spec, site)
    unitless = measured("heart_rate", 176.84, 1) | {
        "code": coded("CREA", system=LAB),
        "valueQuantity": {"value": 176.84},
    }

    assert Read(unitless, model="icu-kidney", local=site).values("creatinine") == [(1, pytest.approx(2))]
    assert find_best(mapper, "007") == "heart_rate"
    assert map_medications(mapper, [(LAB, "NORAD")]) == {"vasopressor": 1}
    assert mapper.find_category_index("oxygen_device", [(None, "P")]) == 1
    assert import_codes(spec, site).notices == [
        "binding uses 4 of the 6 mappings in codes.csv (no code or no target: 1; not read by this model: 1)."
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("code,variable\nK,creatinin\n", r'site.yaml:1: concept_maps: .*codes.csv:2: .*Did you mean "creatinine"'),
        ("code,loinc\nHB,Jul-18\n", "codes.csv:2: .* not a LOINC code"),
        ("code,snomed\nV,2.26E+14\n", "lost its digits"),
        ("code,variable,category\nP,oxygen_device,oxgen\n", 'no category "oxgen"'),
        ("code,loinc,equivalence\nG,2345-7,same\n", "no relationship"),
        ("test,meaning\nG,glucose\n", 'needs a column headed "local_code"'),
        ("code,target\nG,glucose\nG,2160-0\n", "maps G to creatinine, but it is also mapped to glucose"),
    ],
)
def test_a_mistake_in_a_table_is_named(spec, load_site, table, message):
    with pytest.raises(WardcastError, match=message):
        import_codes(spec, load_site("concept_maps: codes.csv", {"codes.csv": table}, spec))


def test_the_site_files_own_code_overrules_a_table(spec, load_site):
    site = load_site("concept_maps: codes.csv\ncodes: {glucose: CREA}", {"codes.csv": TABLE}, spec)
    assert find_best(build_mapper(spec, site), "CREA") == "glucose"


def test_a_stub_in_another_folder_still_names_the_files(load_site, tmp_path):
    spec = layout().spec
    text = "concept_maps: codes.csv\nterminology: sct.json\nvalue_sets: {sepsis_diagnosis: [a.json, dialysis]}"
    site = load_site(text, {"codes.csv": "code,loinc\nP,8867-4\nX,\n", "a.json": FAMILY, "sct.json": HIERARCHY}, spec)
    write_files(tmp_path, {"feed.json": measured("heart_rate", 80, 1) | {"code": coded("P", system=LAB)}})
    report = checked(tmp_path / "feed.json", local=site)
    write_files(tmp_path, {"stub.yaml": report["site_stub"]})
    stub = read_site(tmp_path / "stub.yaml", spec)

    assert report["found"] == {"heart_rate": 1}
    assert "icu-sepsis uses 1 of the 2 mappings in codes.csv (no code or no target: 1)." in report["warnings"]
    assert stub.imports.mapping_files == site.imports.mapping_files
    assert list(stub.imports.value_sets.values()) == list(site.imports.value_sets.values())
