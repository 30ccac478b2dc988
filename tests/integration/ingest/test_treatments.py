"""Doses, infusions, organ support, cultures and scales give the facts that a clinician expects, in every format."""

import gzip
import json
from itertools import permutations

import numpy as np
import pytest

from tests.support.feeds import hl7
from tests.support.feeds.fhir import at, coded, encoded, patient, stamp, stay, write
from tests.support.pipeline import edited
from tests.support.reading import Read, checked, hours, layout, site
from wardcast.features.fact_window import facts_to_array
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files import input_files
from wardcast.ingest.items import refusal_of, resources_of
from wardcast.ingest.treatments import facts as reasons
from wardcast.ingest.treatments.matching import EXCLUDED_REASON
from wardcast.records.times import HOUR, parse_instant
from wardcast.simulation.export import to_fhir_resources
from wardcast.simulation.sampling import SimulatedPatient

NEW_YORK = site(time_zone="America/New_York")
UTC = site(time_zone="UTC")
SUBJECT = {"subject": {"reference": "Patient/p"}}
BLOOD_CULTURE = coded("600-7")
RUNS_FROM_1_TO_3_30 = [(1, 1), (2, 1), (3, 1), (3.5, 0)]


def read(*events, local=UTC):
    return Read(*events, model="treated", local=local)


def quantity(value, unit):
    return {"value": value, "unit": unit}


def given(drug="Norepinephrine", start=1, end=None, status="completed", **dosage):
    """Return a MedicationAdministration, of a period if it has an `end`. Other keywords are those of its dosage."""
    period = {"effectivePeriod": {"start": stamp(start), "end": stamp(end)}} if end else {}
    return {
        "resourceType": "MedicationAdministration",
        "id": f"dose-{start}",
        "status": status,
        "medicationCodeableConcept": {"text": drug},
        "dosage": dosage,
        **(period or {"effectiveDateTime": stamp(start)}),
        **SUBJECT,
    }


def by_reference(administration, reference="Medication/m"):
    del administration["medicationCodeableConcept"]
    return administration | {"medicationReference": {"reference": reference}}


def medication(name, **elements):
    return {"resourceType": "Medication", "id": "m", "code": {"text": name}} | elements


def rxa(drug="Norepinephrine", amount=0.1, unit="mcg/kg/min", start=1, end=None, more=(), **fields):
    fields = {"f3": hl7.time(start), "f4": hl7.time(end or start), "f5": f"{drug}^{drug}^L"} | fields
    dose = hl7.segment("RXA", f6=amount, f7=unit, **fields)
    return hl7.message("RAS^O17", hl7.time(end or start), hl7.pid(), "ORC|RE|1", dose, *more)


@pytest.fixture
def table(tmp_path):
    """Return a function that reads the lines of a CSV file, and returns a `Read`."""

    def read_lines(*lines, name="table.csv"):
        path = tmp_path / name
        path.write_text("\n".join(lines) + "\n")
        events = input_files.split_files(input_files.find_files([path]), lambda *_: None, None)
        return read(*(event.body for chunk in events for event in chunk))

    return read_lines


def test_an_infusion_gives_the_same_facts_in_every_format(table):
    period = f"{stamp(1)},{stamp(3.5)}"
    rate = quantity(0.1, "mcg/kg/min")
    contained = by_reference(given(end=3.5, rateQuantity=rate), "#m") | {"contained": [medication("Noradrenaline")]}
    in_r5 = {"resourceType": "MedicationAdministration", "status": "completed", "dosage": {"rateQuantity": rate}} | {
        "medication": {"concept": {"text": "Levophed"}},
        "occurencePeriod": {"start": stamp(1), "end": stamp(3.5)},
    }
    for result in (
        read(given(end=3.5, rateQuantity=rate)),
        read(given(end=3.5, rateRatio={"numerator": quantity(12, "ug/kg"), "denominator": quantity(2, "h")})),
        read(given(end=3.5, dose=quantity(15, "ug/kg"))),
        read(by_reference(given(end=3.5, rateQuantity=rate)), medication("Norepinephrine")),
        read(contained),
        read(in_r5 | SUBJECT),
        read(rxa(end=3.5)),
        read(rxa(end=3.5, amount=6, unit="ug/kg", f12="H1")),
        table("patient,time,end,variable,value,unit", f"p,{period},Norepinephrine 4 mg/250 mL,0.1,mcgkgmin"),
        table("patient,time,end,norepinephrine (mcg/kg/min)", f"p,{period},0.1"),
        table(
            "drug_exposure_id,person_id,drug_concept_id,drug_exposure_start_datetime,drug_exposure_end_datetime,"
            "quantity,dose_unit_source_value,drug_source_value",
            f"1,p,0,{period},15,mcg/kg,norepinephrine",
            name="drug_exposure.csv",
        ),
    ):
        assert result.values("norepinephrine") == [(1, 0.1), (2, 0.1), (3, 0.1), (3.5, 0)]
        assert result.values("vasopressor") == RUNS_FROM_1_TO_3_30
        assert not result.values("epinephrine")
        assert all(fact.known == fact.effective for fact in result.patients["p"])


@pytest.mark.parametrize(
    ("value", "unit", "fact_name", "expected"),
    [
        (0.2, "ug/(kg.min)", "norepinephrine", 0.2),
        (0.2, "µg/min/kg", "norepinephrine", 0.2),
        (0.2, "ug.kg-1.min-1", "norepinephrine", 0.2),
        (200, "ng/kg/min", "norepinephrine", 0.2),
        (0.012, "mg/kg/hr", "norepinephrine", 0.2),
        (0.2, "mcg/kg/mins", "norepinephrine", 0.2),
        (0.2, "µg/kg/mn", "norepinephrine", 0.2),
        (8, "mcgmin", "norepinephrine.whole_body", 8),
        (0.6, "mg/h", "norepinephrine.whole_body", 10),
        (14.4, "mg per day", "norepinephrine.whole_body", 10),
    ],
)
def test_units_convert_by_rule(value, unit, fact_name, expected):
    assert read(given(rateQuantity=quantity(value, unit))).values(fact_name) == [(1, expected)]


def test_a_dose_over_a_period_counts_at_its_end():
    doses = [given("furosemide", dose=quantity(0.04, "g")), given("furosemide", 2, 6, dose=quantity(80, "mg"))]
    assert read(*doses).values("furosemide") == [(1, 40), (6, 80)]


def test_a_volume_with_no_concentration_shows_only_that_it_runs(tmp_path):
    infusion = given(end=3.5, rateQuantity=quantity(15, "mL/h"))
    assert read(infusion).values("vasopressor") == RUNS_FROM_1_TO_3_30
    assert not read(infusion).values("norepinephrine")
    report = checked(write(tmp_path / "events.ndjson", [infusion]), model="treated")
    assert report["unknown_units"] == [{"variable": "norepinephrine", "unit": "mL/h", "count": 1}]


@pytest.mark.parametrize(("drug", "points"), [("Norepinephrine", 3), ("Adrenaline", 3), ("Phenylephrine", 0)])
def test_sofa_counts_a_catecholamine_whose_rate_is_only_a_volume(drug, points):
    result = Read(given(drug, end=3.5, rateQuantity=quantity(15, "mL/h")), model="icu-sepsis")
    sepsis_layout = layout("icu-sepsis")
    scores = PatientScores(sepsis_layout, facts_to_array(sepsis_layout, result.patients["p"]))
    times = np.array([float(at(4))])
    assert scores.evaluate("sofa", Moments(times, times)).item() == points


def test_a_stated_concentration_turns_a_volume_into_a_rate():
    strength = {"numerator": quantity(4, "mg"), "denominator": quantity(250, "mL")}
    bag = medication("Mixture", ingredient=[{"itemCodeableConcept": {"text": "Norepinephrine"}, "strength": strength}])
    for event in (
        by_reference(given(rateQuantity=quantity(30, "mL/h")), "#m") | {"contained": [bag]},
        rxa(amount=30, unit="mL/h", f13=4, f14="mg", f23=250, f24="mL"),
        rxa("Mixture", 30, "mL/h", more=["RXC|B|D5W^Dextrose 5%|250|mL", "RXC|A|1^Norepinephrine|4|mg"]),
    ):
        assert read(event).values("norepinephrine.whole_body") == [(1, 8)]


@pytest.mark.parametrize(
    "event",
    [
        given("Phenylephrine", dose=quantity(100, "mcg")),
        given("Epinephrine", end=1.02, dose=quantity(1, "mg")),
        given("Epinephrine", end=2, dose=quantity(1, "mg"), route={"text": "IV push"}),
        given("Norepinephrine"),
        rxa("Phenylephrine", 100, "mcg"),
    ],
)
def test_a_bolus_is_no_infusion(event):
    result = read(event)
    assert (result.patients, result.refused, result.ignored) == ({}, [], {reasons.SINGLE_DOSE_REASON: 1})


def test_an_order_is_an_occurrence_and_nothing_more():
    def order(drug):
        request = {"resourceType": "MedicationRequest", "status": "active", "intent": "order", "authoredOn": stamp(1)}
        return request | SUBJECT | {"medicationCodeableConcept": {"text": drug}}

    def give(drug):
        return hl7.message("RGV^O15", hl7.time(2), hl7.pid(), "ORC|RE|1", f"RXG|1|||1^{drug}|5||mcg/min")

    result = read(order("Norepinephrine"), order("Cefepime"), give("Norepinephrine"), give("Cefepime"))
    assert [(fact.variable, hours(fact.effective)) for fact in result.patients["p"]] == [
        ("antibiotic", 1),
        ("antibiotic", 2),
    ]
    assert result.ignored == {reasons.ORDER_REASON: 2}


@pytest.mark.parametrize(
    "stop",
    [
        given(start=2, rateQuantity=quantity(0, "mL/h")),
        given(start=2, status="stopped", rateQuantity=quantity(0.1, "mcg/kg/min")),
        given(start=2, status="on-hold"),
        rxa(start=2, amount=0),
        rxa(start=2, f20="Stopped"),
    ],
)
def test_a_stop_gives_zero(stop):
    result = read(stop)
    assert result.values("norepinephrine") == result.values("vasopressor") == [(2, 0)]


def test_a_medication_chart_is_read_by_its_actions(table):
    result = table(
        "patient,time,variable,value,unit,route,action",
        f"p,{stamp(1)},Norepinephrine,0.05,mcg/kg/min,IV,New Bag",
        f"p,{stamp(2)},Norepinephrine,0.2,mcg/kg/min,IV,Rate/Dose Change",
        f"p,{stamp(3)},Norepinephrine,0.2,mcg/kg/min,IV,Paused",
        f"p,{stamp(4)},Vasopressin,,,IV,Restarted",
        f"p,{stamp(5)},Cefepime,2,g,IV,Given",
        f"p,{stamp(6)},Cefepime,2,g,IV,Stopped",
        f"p,{stamp(7)},Cefepime,2,g,IV,Not Given",
        f"p,{stamp(8)},Gentamicin,1,drop,Ophthalmic,Given",
        f"p,{stamp(9)},Vancomycin,15,ug/mL,,",
    )
    assert result.values("norepinephrine") == [(1, 0.05), (2, 0.2), (3, 0)]
    assert result.values("vasopressor") == [(1, 1), (2, 1), (3, 0), (4, 1)]
    assert result.values("antibiotic") == [(5, 1)]
    assert sum(result.ignored.values()) == 4


def test_one_drug_may_stop_as_another_starts():
    result = read(rxa("Vasopressin", 0.04, "units/min"), rxa("Phenylephrine", 0, "mcg/min"))
    assert result.values("vasopressor") == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("going_on", "weaned"), list(permutations(["Levophed", "Adrenaline", "Dopamine", "Neo-Synephrine", "Pitressin"], 2))
)
def test_a_patient_is_on_a_vasopressor_until_the_last_one_stops(going_on, weaned):
    rate = quantity(0.1, "mcg/kg/min")
    result = Read(given(going_on, 1, 5, rateQuantity=rate), given(weaned, 2, 3.25, rateQuantity=rate))
    scores = PatientScores(result.layout, facts_to_array(result.layout, result.patients["p"]))
    times = np.array([at(hour) for hour in (0.5, 2, 3.5, 5)], float)
    assert scores.evaluate("on_vasopressor", Moments(times, times)).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("dosage", "cause"),
    [
        ({"rateQuantity": quantity(3, "drops/min")}, 'norepinephrine in "drops/min"'),
        ({"rateQuantity": quantity(50, "mcg/kg/min")}, "outside the plausible 0 to 10"),
        ({"rateQuantity": quantity(50, "mg/min")}, "not plausible at any weight"),
    ],
)
def test_a_bad_rate_is_refused_for_its_own_variable_alone(dosage, cause):
    result = read(given(**dosage))
    assert cause in result.refused[0]
    assert [fact.variable for fact in result.patients["p"]] == ["vasopressor"]


def test_a_unit_that_suits_only_some_candidates_refuses_nothing():
    result = read(by_reference(given(rateQuantity=quantity(0.04, "U/min"))), medication("Vasopressin"))
    assert result.values("vasopressor") == [(1, 1)]
    assert len(result.patients["p"]) == 1


def test_drugs_that_act_locally_are_not_systemic():
    in_the_eye = {"coding": [{"system": "http://snomed.info/sct", "code": "54485002"}]}
    drops = medication(
        "Mixture", form={"text": "Eye drops"}, ingredient=[{"itemReference": {"reference": "Medication/g"}}]
    )
    for events in (
        [by_reference(given(route=in_the_eye)), medication("Gentamicin")],
        [by_reference(given()), medication("Gentamicin", form={"text": "Cream"})],
        [by_reference(given()), drops, medication("Gentamicin", id="g")],
    ):
        assert not read(*events).patients
    for event in (given("Gentamicin", route=in_the_eye), rxa("Tobramycin", 300, "mg", more=["RXR|IH^Inhalation"])):
        assert read(event).ignored == {EXCLUDED_REASON: 1}
    assert read(by_reference(given()), medication("Gentamicin")).values("antibiotic") == [(1, 1)]


def test_ventilation_runs_for_its_period_in_every_format(table):
    code = coded("40617009", system="http://snomed.info/sct")
    period = {"start": stamp(1), "end": stamp(3.5)}
    procedure = hl7.segment("PR1", f1=1, f3="40617009^^SCT", f5=hl7.time(1), f7=150)
    for result in (
        read({"resourceType": "Procedure", "status": "completed", "code": code, "performedPeriod": period} | SUBJECT),
        read(hl7.adt("A08", 4, more=[procedure])),
        table("patient,time,end,variable,value", f"p,{stamp(1)},{stamp(3.5)},ventilation,yes"),
        table(
            "person_id,device_concept_id,device_exposure_start_datetime,device_exposure_end_datetime,device_source_value",
            f"p,0,{stamp(1)},{stamp(3.5)},Mechanical ventilation",
            name="device_exposure.csv",
        ),
    ):
        assert result.values("ventilation") == RUNS_FROM_1_TO_3_30


def test_a_period_gives_a_bounded_number_of_facts():
    values = read(given("Vasopressin", end=24 * 300)).values("vasopressor")
    assert (len(values), values[-2], values[-1]) == (1441, (1440, 1), (7200, 0))


def test_a_period_that_ends_before_it_starts_is_refused():
    assert "ends before it starts" in read(given(start=3, end=2)).refused[0]


def read_live(event, now):
    [item] = EventReader(layout("treated"), UTC).read(encoded(event), "here", at(now))
    return refusal_of(item), [fact for resource in resources_of(item) for fact in resource.facts]


def test_a_planned_end_gives_nothing_ahead_of_the_clock():
    refusal, facts = read_live(given("Vasopressin", end=9, status="in-progress"), now=2.5)
    assert (refusal, [(hours(fact.effective), fact.value) for fact in facts]) == (None, [(1, 1), (2, 1)])


@pytest.mark.parametrize("order", [list, reversed])
def test_a_completed_record_replaces_the_one_in_progress(order):
    begun = given("Vasopressin", status="in-progress")
    assert read(*order([begun, given("Vasopressin", end=3.5)])).values("vasopressor") == RUNS_FROM_1_TO_3_30


def test_a_culture_is_not_dated_by_its_result():
    result = {"resourceType": "Observation", "status": "final", "code": BLOOD_CULTURE, "valueString": "No growth"}
    undated = read(result | SUBJECT | {"issued": stamp(50)})
    assert not undated.patients
    assert "no time of collection" in undated.refused[0]


def test_a_culture_counts_from_its_collection_however_it_is_sent(table):
    observation = {"resourceType": "Observation", "code": BLOOD_CULTURE, "effectiveDateTime": stamp(2)}
    specimen = {"resourceType": "Specimen", "id": "s", "collection": {"collectedDateTime": stamp(2)}}
    request = {"resourceType": "ServiceRequest", "status": "active", "code": BLOOD_CULTURE, "authoredOn": stamp(1)}
    resources = [
        observation | {"status": "registered"},
        observation | {"status": "final", "valueString": "No growth", "issued": stamp(50)},
        observation | {"resourceType": "DiagnosticReport", "status": "registered"},
        specimen | {"type": {"text": "Blood culture"}},
        request | {"contained": [specimen], "specimen": [{"reference": "#s"}]},
        request | {"status": "completed", "code": {"concept": BLOOD_CULTURE}, "occurrenceDateTime": stamp(2)},
        {"resourceType": "Procedure", "code": {"text": "Blood culture"}, "performedDateTime": stamp(2)},
    ]
    obr = hl7.segment("OBR", f3="o1", f4="600-7^^LN", f7=hl7.time(2), f25="F")
    obx = hl7.segment("OBX", f2="ST", f3="600-7^^LN", f5="E. coli", f11="F", f14=hl7.time(40))
    ordered = hl7.segment("OBR", f2="o1", f4="600-7^^LN", f7=hl7.time(1))
    for result in (
        *(read(resource | SUBJECT) for resource in resources),
        read(hl7.message("ORU^R01", hl7.time(41), hl7.pid(), obr)),
        read(hl7.message("ORU^R01", hl7.time(41), hl7.pid(), obr, obx)),
        read(hl7.message("OML^O21", hl7.time(3), hl7.pid(), "ORC|NW", ordered, hl7.segment("SPM", f17=hl7.time(2)))),
        table("patient,time,variable,value", f"p,{stamp(2)},culture,negative"),
        table("patient,time,variable,value,status", f"p,{stamp(2)},Blood culture,,pending"),
        table("patient,time,culture", f"p,{stamp(2)},negative"),
        table(
            "person_id,measurement_concept_id,measurement_datetime,measurement_source_value", f"p,0,{stamp(2)},600-7"
        ),
    ):
        assert set(result.values("culture")) == {(2, 1)}
    for result in (
        read(request | SUBJECT | {"occurrenceDateTime": stamp(2)}),
        read(hl7.message("OML^O21", hl7.time(1), hl7.pid(), "ORC|NW", ordered)),
        table("patient,time,variable,value,status", f"p,{stamp(2)},Blood culture,,ordered"),
    ):
        assert not result.values("culture")
        assert sum(result.ignored.values()) == 1


def test_what_is_dated_by_its_day_is_known_at_the_end_of_that_day(table):
    day = {"effectiveDateTime": "2024-03-01"}
    culture = {"resourceType": "Observation", "code": BLOOD_CULTURE} | SUBJECT | day
    procedure = hl7.segment("PR1", f1=1, f3="1^Blood culture^L", f5="20240301")
    for result in (
        read(given("Cefepime") | day),
        read(culture),
        read(rxa("Cefepime", 2, "g", f3="20240301", f4="")),
        read(hl7.adt("A08", 30, more=[procedure])),
        table("patient,time,variable,value", "p,2024-03-01,antibiotic,yes"),
        table(
            "person_id,drug_concept_id,drug_exposure_start_datetime,drug_source_value", "p,0,2024-03-01 00:00,Cefepime"
        ),
    ):
        [fact] = [fact for fact in result.patients["p"] if fact.variable in ("antibiotic", "culture")]
        assert (fact.value, fact.effective, fact.known) == (1, at(0), at(24) - 1)
    [fact] = read(culture, local=NEW_YORK).patients["p"]
    assert (fact.effective, fact.known) == (at(5), at(29) - 1)
    [fact] = read(culture, local=site()).patients["p"]
    assert (fact.effective, fact.known) == (at(0), at(24) + 14 * HOUR - 1)
    assert read(given(rateQuantity=quantity(5, "mcg/min")) | day).ignored == {reasons.DAY_ONLY_REASON: 1}


def test_a_live_feed_may_date_a_drug_today_but_not_tomorrow():
    today, _ = read_live(given("Cefepime") | {"effectiveDateTime": "2024-03-01"}, now=9)
    tomorrow, _ = read_live(given("Cefepime") | {"effectiveDateTime": "2024-03-02"}, now=9)
    assert today is None
    assert "ahead of the clock" in tomorrow.reason


def test_the_coma_scale_is_read_from_codes_and_words(table):
    components = [
        {"code": coded("9267-6"), "valueCodeableConcept": coded("LA6556-0")},
        {"code": coded("9270-0"), "valueString": "No Response-ETT"},
        {"code": coded("9268-4"), "valueCodeableConcept": {"coding": [{"code": "3", "display": "Obeys commands"}]}},
    ]
    panel = {"resourceType": "Observation", "code": coded("35088-4"), "effectiveDateTime": stamp(1)} | SUBJECT
    answers = {"9267-6": "LA6556-0^^LN", "9270-0": "1.0 ET/Trach", "9268-4": "6^Obeys commands"}
    results = [
        hl7.segment("OBX", f2="CWE", f3=f"{code}^^LN", f5=text, f14=hl7.time(1)) for code, text in answers.items()
    ]
    for result in (
        read(panel | {"component": components}),
        read(hl7.oru(*results)),
        table("patient,time,gcs_eye,gcs_verbal,gcs_motor", f"p,{stamp(1)},4 Spontaneously,None,Obeys Commands"),
    ):
        assert [result.values(name) for name in ("gcs_eye", "gcs_verbal", "gcs_motor")] == [
            [(1, 4)],
            [(1, 1)],
            [(1, 6)],
        ]
    unknown = read(panel | {"code": coded("9267-6"), "valueString": "Swollen shut"})
    assert "variables.gcs_eye.answers" in unknown.refused[0]


def test_urine_counts_at_the_end_of_its_collection():
    urine = {"resourceType": "Observation", "code": coded("9187-6"), "valueQuantity": quantity(120, "mL")} | SUBJECT
    assert read(urine | {"effectivePeriod": {"start": stamp(1), "end": stamp(3)}}).values("urine_output") == [(3, 120)]


def test_a_replay_sees_an_infusion_only_while_it_runs(pipeline, tmp_path):
    infusion = by_reference(given(start=1.5, end=4.5, rateQuantity=quantity(16, "mcg/min")))
    events = write(tmp_path / "events.ndjson", [infusion, stay(end=8), medication("Norepinephrine"), patient()])
    run = pipeline(model="treated")
    run.send_files(events)
    states = [run.state("noradrenaline", hour) for hour in range(1, 7)]
    assert states == ["none", "high", "high", "high", "none", "none"]  # 16 ug/min is 0.2 for each of 80 kg
    assert checked(events, model="treated")["found"]["norepinephrine"] == 4


def test_a_new_rate_outranks_a_stop_at_the_same_instant(pipeline):
    rate = quantity(0.05, "mcg/kg/min")
    run = pipeline(model="treated")
    run.send([patient(), stay(), given(start=1.5, rateQuantity=rate), given(start=0.5, end=1.5, rateQuantity=rate)], 3)
    assert (run.state("noradrenaline", 2), run.state("pressor", 2)) == ("low", "yes")


def test_an_edited_model_keeps_rates_that_were_sent_for_the_whole_patient(pipeline):
    run = pipeline(model="treated")
    run.send([patient(), stay(), given(rateQuantity=quantity(16, "mcg/min"))], 2)
    run.restart(edited("treated", ("cuts: [0, 0.1]", "cuts: [0, 0.3]")))
    assert run.values("norepinephrine.whole_body") == [(1, 16)]


def test_simulated_patients_are_written_as_they_are_read():
    spec = layout("treated").spec
    values = {"vasopressor": 1.0, "ventilation": 0.0, "furosemide": 40.0}
    result = read(*to_fhir_resources(spec, SimulatedPatient("p", at(0), at(1), values, {})))
    assert [result.values(name) for name in values] == [[(0, 1)], [(0, 0)], [(0, 40)]]


def test_mimic_s_noradrenaline_rates_are_those_in_its_records(data):
    path = data / "fhir/mimic-iv-demo-fhir/MimicMedicationAdministrationICU.ndjson.gz"
    with gzip.open(path) as lines:
        records = [json.loads(line) for line in lines if b'"Norepinephrine"' in line]
    expected = set()
    for record in records:
        who = record["subject"]["reference"].removeprefix("Patient/")
        period = record["effectivePeriod"]
        expected.add((who, parse_instant(period["start"]), round(record["dosage"]["rateQuantity"]["value"], 8)))
        expected.add((who, parse_instant(period["end"]), 0))
    result = read(*records)
    facts = [(who, fact) for who, facts in result.patients.items() for fact in facts]
    rates = {(who, fact.effective, fact.value) for who, fact in facts if fact.variable == "norepinephrine"}
    assert len(records) > 900
    assert (result.refused, expected - rates) == ([], set())
