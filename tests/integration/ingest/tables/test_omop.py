"""OMOP exports as they come: with fillers, ids that repeat, and columns that change what a row means."""

import pytest

from tests.support.reading import Read, checked, site
from wardcast.ingest.files.input_files import find_files, split_files
from wardcast.records.facts import DATED, UNDATED
from wardcast.records.times import NEVER, format_instant, parse_instant

MEASUREMENT = "measurement_id,person_id,measurement_concept_id,measurement_datetime,value_as_number,unit_concept_id"
HEART_RATE = 3027018
CREATININE = 3016723
POTASSIUM = 3023103
TROPONIN = 3021337
VISIT = "visit_occurrence_id,person_id,visit_concept_id,visit_start_datetime,visit_end_datetime,visit_type_concept_id"
ICU_VISIT = [VISIT, "1,1,32037,2025-03-04 08:10,2025-03-06 15:00,"]
CONDITION = "person_id,condition_concept_id,visit_occurrence_id,condition_start_datetime,condition_end_datetime"


@pytest.fixture
def export(tmp_path):
    def write(**tables):
        for name, lines in tables.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n")
        return tmp_path

    return write


def facts(result):
    return sorted((fact["patient"], fact["variable"], fact["value"]) for fact in result["facts"])


def reasons(result):
    return [refusal["reason"] for refusal in result["refused"]]


def current_facts(folder, model="icu-sepsis"):
    events = [event.body for chunk in split_files(find_files([folder]), lambda *_: None) for event in chunk]
    return Read(*events, model=model)


def episode(folder, person="1"):
    [only] = current_facts(folder).episodes(person, now=10**5)
    return only


def daily_creatinine(days):
    return [f"{day},1,{CREATININE},2025-03-{day:02} 00:00:00,1.{day},8840" for day in range(1, days + 1)]


def test_a_table_whose_every_time_is_midnight_is_too_coarse(export):
    result = checked(export(measurement=[MEASUREMENT, *daily_creatinine(2)]))
    assert facts(result) == []
    assert ["too coarse" in reason for reason in reasons(result)] == [True, True]


@pytest.mark.parametrize(("days", "creatinines_read"), [(1, 1), (6, 0)])
def test_beside_real_times_only_a_concept_that_is_always_at_midnight_is_coarse(export, days, creatinines_read):
    pulses = [f"9{hour},1,{HEART_RATE},2025-03-04 0{hour}:00:00,80,8541" for hour in (0, 1)]
    fact_counts = checked(export(measurement=[MEASUREMENT, *daily_creatinine(days), *pulses]))["found"]
    assert (fact_counts["heart_rate"], fact_counts.get("creatinine", 0)) == (2, creatinines_read)


@pytest.mark.parametrize(
    ("date", "datetime", "time"),
    [
        ("2025-03-04", "", "2025-03-04 10:15:00"),
        ("2025-03-04 00:00:00", "", "10:15:00"),
        ("2025-03-04", "2025-03-04 00:00:00", "1899-12-30 10:15:00"),
        ("2025-03-04", "2025-03-04 10:15:00", "2025-03-04"),
        ("2025-03-04", "1970-01-01 10:15:00", ""),
        ("2025-03-04", "1900-01-01 00:00:00", "10:15"),
    ],
)
def test_the_three_columns_of_a_time_are_joined(export, date, datetime, time):
    rows = [f"{MEASUREMENT},measurement_date,measurement_time", f"1,1,{HEART_RATE},{datetime},91,8541,{date},{time}"]
    [fact] = checked(export(measurement=rows))["facts"]
    assert fact["effective"] == "2025-03-04T10:15:00Z"


def test_an_id_in_exponent_form_is_the_same_person(export):
    folder = export(
        person=["person_id,gender_concept_id,year_of_birth", "100000,8532,1958"],
        measurement=[MEASUREMENT, f"1,1e+05,{HEART_RATE},2025-03-04 09:00,112,8541"],
    )
    result = checked(folder)
    assert (result["patients"], facts(result)) == (1, [("100000", "heart_rate", 112)])


def test_rows_that_share_an_id_are_all_kept_unless_they_are_one_measurement(export):
    rows = [
        f"1,1,{HEART_RATE},2025-03-04 09:00,112,8541",
        f"1,2,{HEART_RATE},2025-03-04 09:00,71,8541",
        f"2,1,{CREATININE},2025-03-04 09:30,2.4,8840",
        f"2,1,{POTASSIUM},2025-03-04 09:30,4.0,8753",
        f"2,1,{POTASSIUM},2025-03-04 09:30,4.4,8753",
    ]
    assert facts(checked(export(measurement=[MEASUREMENT, *rows]))) == [
        ("1", "creatinine", 2.4),
        ("1", "heart_rate", 112),
        ("1", "potassium", 4.4),
        ("2", "heart_rate", 71),
    ]


def test_two_people_with_one_visit_id_keep_their_stays_and_diagnoses(export):
    folder = export(
        visit_occurrence=[*ICU_VISIT, "1,2,32037,2025-04-04 08:10,2025-04-06 15:00,"],
        condition_occurrence=[CONDITION, "1,132797,1,2025-03-06,"],
    )
    assert [episode(folder, person).labelled for person in "12"] == [(False,), (True,)]


def test_a_person_with_two_birth_dates_has_none(export):
    people = ["person_id,gender_concept_id,year_of_birth", "1,8532,1958", "2,8507,1949", "1,8532,2012", "2,8507,1949"]
    result = checked(export(person=people))
    assert result["found"] == {"sex": 2, "birth_date": 1}
    assert ["birth date that another row" in reason for reason in reasons(result)] == [True, True]


def test_fillers_in_the_person_table_are_no_dates(export):
    folder = export(
        person=["person_id,year_of_birth,birth_datetime,death_datetime", "1,1958,1970-01-01 00:00,1899-12-30 00:00"]
    )
    [fact] = current_facts(folder).patients["1"]
    assert (fact.variable, format_instant(int(fact.value))[:4]) == ("birth_date", "1958")


def test_a_unit_concept_is_known_or_named_and_never_guessed(export):
    rows = [f"1,1,{TROPONIN},2025-03-04 09:00,34,8845", f"2,1,{CREATININE},2025-03-04 09:00,1.5,123456"]
    folder = export(measurement=[MEASUREMENT, *rows])
    result = checked(folder)
    assert facts(result) == [("1", "troponin_i", 0.034)]
    assert '"omop|123456"' in reasons(result)[0]
    assert checked(folder, local=site(units={"omop|123456": "mg/dL"}))["refused"] == []


def test_the_vocabularys_spelling_of_a_unit_does_not_refuse_it(export):
    folder = export(
        concept=["concept_id,vocabulary_id,concept_code", "9557,UCUM,10*-3.eq/L"],
        measurement=[MEASUREMENT, f"1,1,{POTASSIUM},2025-03-04 09:00,4.4,9557"],
    )
    assert facts(checked(folder)) == [("1", "potassium", 4.4)]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [(",8840,88.42,umol/L,", [1.0]), ("0.2,8840,<0.2,mg/dL,", [0.2]), ("1.0,8840,,,Family history", [])],
)
def test_a_value_is_read_with_its_own_unit_and_qualifier(export, cells, wanted):
    head = f"{MEASUREMENT},value_source_value,unit_source_value,qualifier_source_value"
    result = checked(export(measurement=[head, f"1,1,{CREATININE},2025-03-04 09:00,{cells}"]))
    assert ([value for *_, value in facts(result)], result["refused"]) == (wanted, [])


def test_a_zero_that_stands_for_words_is_no_value(export):
    result = checked(
        export(measurement=[f"{MEASUREMENT},value_source_value", "1,1,3024171,2025-03-04 09:00,0,8541,unable"])
    )
    assert facts(result) == []
    assert '"unable"' in reasons(result)[0]


@pytest.mark.parametrize(
    ("column", "cell", "wanted"),
    [
        ("condition_status_concept_id", "32893", [DATED]),
        ("condition_status_concept_id", "32899", []),
        ("condition_status_concept_id", "32896", [UNDATED]),
        ("condition_type_concept_id", "32821", [UNDATED]),
        ("condition_status_source_value", "Ruled out", []),
        ("condition_status_source_value", "P", [DATED]),
    ],
)
def test_a_conditions_status_and_type_say_whether_its_time_is_an_onset(export, column, cell, wanted):
    conditions = [f"{CONDITION},{column}", f"1,132797,1,2025-03-05 11:00,,{cell}"]
    read = current_facts(export(visit_occurrence=ICU_VISIT, condition_occurrence=conditions))
    assert [value for _, value in read.values("sepsis_diagnosis", "1")] == wanted


@pytest.mark.parametrize("cells", ["2019-05-01,2019-05-20,", "2019-05-01,,32906", "2025-03-04 09:00,,4188893"])
def test_a_past_condition_that_is_listed_in_a_visit_is_no_onset(export, cells):
    conditions = [f"{CONDITION},condition_status_concept_id", f"1,132797,1,{cells}"]
    stay = episode(export(visit_occurrence=ICU_VISIT, condition_occurrence=conditions))
    assert (stay.onsets, stay.labelled) == ((NEVER,), (True,))


@pytest.mark.parametrize(
    ("cells", "end"),
    [
        ("2025-03-06 15:00,32220", NEVER),
        ("2099-12-31 00:00,", NEVER),
        ("2025-03-06,", parse_instant("2025-03-07T00:00:00Z")),
    ],
)
def test_a_visit_survives_an_end_that_is_a_filler_or_a_day(export, cells, end):
    read = current_facts(export(visit_occurrence=[VISIT, f"1,1,32037,2025-03-04 08:10,{cells}"]))
    ends = [fact.effective for fact in read.patients["1"] if fact.variable == "icu_stay.end"]
    assert (read.refused, ends) == ([], [] if end == NEVER else [end])


def test_a_hospital_visit_with_only_days_still_places_its_diagnoses(export):
    folder = export(
        visit_occurrence=[VISIT, "1,1,9201,2025-03-03,2025-03-09,"],
        visit_detail=[
            "visit_detail_id,person_id,visit_detail_concept_id,visit_detail_start_datetime",
            "5,1,32037,2025-03-04 08:10",
        ],
        condition_occurrence=[CONDITION, "1,132797,1,2025-03-09,"],
    )
    result = checked(folder)
    assert (result["found"], len(result["refused"])) == ({"icu_stay": 1, "sepsis_diagnosis": 1}, 1)


@pytest.mark.parametrize(("cells", "given"), [(",", 1), ("32833,", 0), (",53", 0)])
def test_a_procedure_that_was_only_ordered_or_abandoned_is_not_given(export, cells, given):
    head = "person_id,procedure_concept_id,procedure_date,procedure_type_concept_id,modifier_source_value"
    result = checked(export(procedure_occurrence=[head, f"1,4213045,2020-03-01,{cells}"]), model="oncology")
    assert result["found"].get("surgery", 0) == given


def test_a_table_without_its_times_is_refused_and_not_taken_for_another(export):
    folder = export(
        person=["person_id,year_of_birth", "1,1958"],
        measurement=["measurement_id,person_id,measurement_concept_id,value_as_number", f"1,1,{HEART_RATE},80"],
    )
    assert "measurement_date" in reasons(checked(folder))[0]
