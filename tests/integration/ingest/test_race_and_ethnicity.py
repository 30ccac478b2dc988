"""Race and ethnicity are read into common groups for an audit, and kept by no model unless its file asks."""

import pytest

from tests.support.feeds import fhir, hl7
from tests.support.feeds.audited_ward import US_CORE
from tests.support.pipeline import edited
from tests.support.reading import layout, site
from tests.support.spools import spool_history
from wardcast import shipped
from wardcast.features.layout import Layout
from wardcast.ingest.audit.reading import AuditReading
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.input_files import find_files
from wardcast.ingest.items import refusal_of, resources_of
from wardcast.ingest.mapping.demographics import combine_groups
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, read_site
from wardcast.ingest.tables.sheets.model_draft import DraftOptions, ModelDraft
from wardcast.ingest.tables.sheets.sheet import Sheet
from wardcast.records.deferred_references import StatedGroup
from wardcast.spec.loading import parse_spec

NULL_FLAVOUR = "http://terminology.hl7.org/CodeSystem/v3-NullFlavor"
XML_PATIENT = f"""<Patient xmlns="http://hl7.org/fhir"><id value="p"/><extension url="{US_CORE}race">
<extension url="ombCategory"><valueCoding><code value="2076-8"/></valueCoding></extension></extension></Patient>"""


def us_core(element, **parts):
    extensions = [
        {"url": url, "valueString": value} if url == "text" else {"url": url, "valueCoding": coding}
        for url, value in parts.items()
        for coding in ([None] if url == "text" else value)
    ]
    return fhir.patient() | {"extension": [{"url": US_CORE + element, "extension": extensions}]}


def admission(**fields):
    return hl7.adt("A01", 0, person=hl7.pid(**fields))


def audit_reader(model="pulse", local=DEFAULT_SITE):
    return AuditReading(EventReader(layout(model), local), []).reader


def read(reader, event):
    items = reader.read(fhir.encoded(event), "here")
    assert not any(map(refusal_of, items))
    return [resource for item in items for resource in resources_of(item)]


def find_group(resources, element):
    stated = [entry for resource in resources for entry in resource.deferred if isinstance(entry, StatedGroup)]
    return combine_groups(element, (entry.group for entry in stated if entry.element == element))


def count_groups(paths, element, local=DEFAULT_SITE):
    with spool_history(audit_reader(local=local), find_files(paths)) as spool:
        groups = [find_group(patient.resources, element) for patient in spool.iter_patients()]
    return {group: groups.count(group) for group in groups}


@pytest.mark.parametrize(
    ("event", "element", "group"),
    [
        (us_core("race", ombCategory=[{"code": "2054-5"}], text="Haitian"), "race", "black"),
        (us_core("race", ombCategory=[{"code": "2106-3"}, {"code": "2028-9"}]), "race", "several"),
        (us_core("race", detailed=[{"code": "2034-7"}, {"code": "2036-2"}]), "race", "asian"),
        (us_core("race", ombCategory=[{"system": NULL_FLAVOUR, "code": "ASKU"}], text="Declined"), "race", "unknown"),
        (us_core("race", ombCategory=[{"system": NULL_FLAVOUR, "code": "UNK"}], text="Other"), "race", "other"),
        (us_core("ethnicity", ombCategory=[{"code": "2186-5"}]), "ethnicity", "not_hispanic"),
        (us_core("ethnicity", detailed=[{"code": "2184-0"}]), "ethnicity", "hispanic"),
        (XML_PATIENT, "race", "pacific_islander"),
        (admission(f10="2106-3^White^HL70005~1002-5^^CDCREC"), "race", "several"),
        (admission(f10="C^Caucasian"), "race", "white"),
        (admission(f10="C"), "race", "C"),
        (us_core("race", text="Ma\u0304ori"), "race", "M\u0101ori"),
        (admission(f10="Non-White"), "race", "Non-White"),
        (admission(f10="Asian Indian"), "race", "asian"),
        (admission(f10="Non-Hispanic Black"), "race", "black"),
        (admission(f10='""'), "race", "unknown"),
        (admission(f22="N^Not Hispanic or Latino^HL70189"), "ethnicity", "not_hispanic"),
        (admission(f22="H"), "ethnicity", "hispanic"),
        (admission(f22="H^Indian"), "ethnicity", "Indian"),
        (admission(f8="O"), "gender", "other"),
    ],
)
def test_codes_and_words_fall_into_common_groups(event, element, group):
    assert find_group(read(audit_reader(), event), element) == group


def test_a_site_file_says_what_its_own_codes_mean(tmp_path):
    (tmp_path / "site.yaml").write_text("categories: {race: {white: [C, 1], Maori: M}}")
    reader = audit_reader(local=read_site(tmp_path / "site.yaml", layout("pulse").spec))
    assert [find_group(read(reader, admission(f10=code)), "race") for code in "C1M"] == ["white", "white", "Maori"]


def test_omop_clif_meds_and_a_mapped_export_give_their_groups(data, tmp_path):
    (tmp_path / "person.csv").write_text(
        "person_id,year_of_birth,race_concept_id,race_source_value,ethnicity_concept_id\n"
        "1,1950,8516,,38003564\n2,1950,38003579,,0\n3,1950,0,hawaiian,38003563\n4,1950,0,,0\n"
    )
    assert count_groups([tmp_path / "person.csv"], "race") == {
        "black": 1,
        "asian": 1,
        "pacific_islander": 1,
        "unknown": 1,
    }
    assert count_groups([tmp_path / "person.csv"], "ethnicity") == {"not_hispanic": 1, "hispanic": 1, "unknown": 2}
    clif = [data / "clif-demo" / "clif_patient.parquet"]
    assert count_groups(clif, "race") == {"white": 67, "black": 10, "other": 8, "unknown": 15}
    assert count_groups(clif, "ethnicity") == {"not_hispanic": 77, "hispanic": 5, "unknown": 18}
    (tmp_path / "meds.csv").write_text(
        "subject_id,time,code,numeric_value\n1,,RACE//WHITE,\n1,,RACE//ASIAN,\n2,,Race/Black,\n"
    )
    assert count_groups([tmp_path / "meds.csv"], "race") == {"several": 1, "black": 1}
    (tmp_path / "people.csv").write_text("who,origin\n1,WHITE\n1,UNABLE TO OBTAIN\n")
    local = site(tables={"people": {"patient": "who", "kind": "race", "value": "origin"}})
    assert count_groups([tmp_path / "people.csv"], "race", local) == {"white": 1}


@pytest.mark.parametrize("model", shipped.list_model_names())
def test_no_shipped_model_keeps_race_and_each_can_be_audited(model):
    reader = EventReader(layout(model))
    with_race = us_core("race", ombCategory=[{"code": "2054-5"}])
    assert read(reader, with_race) == read(reader, fhir.patient() | {"extension": "not even a list"})
    assert len(read(reader, admission(f10="2054-5", f22="H"))) == len(read(reader, admission()))
    assert find_group(read(audit_reader(model), with_race), "race") == "black"


def test_a_model_file_may_ask_for_race():
    variable = (
        "variables:\n  race: {resource: Patient, element: race, categories: {black: black, rest: [white, asian]}}"
    )
    reader = EventReader(Layout(edited("pulse", ("variables:", variable)).spec))
    for event, category in ((us_core("race", ombCategory=[{"code": "2054-5"}]), 0), (admission(f10="2034-7"), 1)):
        facts = [fact for resource in read(reader, event) for fact in resource.facts]
        assert [fact.value for fact in facts if fact.variable == "race"] == [category]


def test_a_draft_leaves_race_out_and_says_so(tmp_path):
    rows = [f"{row % 9},{'AB'[row % 2]},{row % 2},{row % 13},{row % 3 // 2}\n" for row in range(90)]
    (tmp_path / "cohort.csv").write_text("dose,Race/Ethnicity,black,white_cells,died\n" + "".join(rows))
    draft = ModelDraft(Sheet.read(tmp_path / "cohort.csv", None), DraftOptions(outcomes=["died"]))
    assert list(parse_spec(draft.render("draft", draft.readouts[0]), "draft").nodes) == ["dose", "white_cells"]
    assert any("fairness table" in note and "Race/Ethnicity, black" in note for note in draft.notes)
