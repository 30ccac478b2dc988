"""Long tables as hospitals export them: their statuses, fillers, repeated ids and damaged rows."""

import pytest

from tests.support.reading import checked, site
from wardcast.errors import WardcastError
from wardcast.ingest.tables.sheets.sheet import Sheet

HEAD = "patient,time,variable,value,unit"
NINE = "2025-03-04T09:00Z"


@pytest.fixture
def read(tmp_path):
    def check_lines(*lines, model="icu-sepsis", **site_keys):
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n")
        return checked(tmp_path / "table.csv", model=model, local=site(time_zone="UTC", **site_keys))

    return check_lines


def values(result):
    return sorted(fact["value"] for fact in result["facts"])


def reasons(result):
    return " ".join(refusal["reason"] for refusal in result["refused"])


def test_na_is_a_name_in_the_column_of_names(read):
    result = read(HEAD, f"p,{NINE},Na,140,mmol/L", f"p,{NINE},NA,141,mmol/L")
    assert result["refused"] == []
    assert {code["code"] for code in result["unmapped_codes"]} == {"Na", "NA"}
    assert values(read(HEAD, f"p,{NINE},Na,104,mmol/L", codes={"chloride": "Na"})) == [104]


def test_a_missing_code_beside_a_name_is_not_sodium(read):
    result = read("patient,time,code,variable,value,unit", f"p,{NINE},NA,glucose,5,mmol/L", codes={"chloride": "NA"})
    assert result["found"] == {"glucose": 1}


@pytest.mark.parametrize(("text", "number", "wanted"), [("___", "5.2", 5.2), ("<0.5", "", 0.5), ("5.2 H", "5.2", 5.2)])
def test_the_numeric_column_is_read_beside_the_text(read, text, number, wanted):
    result = read(
        "subject_id,itemid,charttime,value,valuenum,valueuom",
        f"1,7,{NINE},{text},{number},mmol/L",
        codes={"lactate": "7"},
    )
    assert values(result) == [wanted]


def test_a_loinc_code_is_read_beside_a_local_one(read):
    assert values(read("patient,time,code,loinc,value,unit", f"p,{NINE},X17,2160-0,1.4,mg/dL")) == [1.4]


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#NAME?", "#REF!", "#WERT!", "#¡VALOR!", "#####", "Err:502"])
def test_a_spreadsheets_error_is_no_value(read, tmp_path, error):
    result = read(HEAD, f"p,{NINE},lactate,{error},mmol/L")
    assert (result["ignored"], result["refused"]) == ({"no value": 1}, [])
    (tmp_path / "cohort.csv").write_text(f"ratio,site\n1.5,#1\n{error},#2\n")
    sheet = Sheet.read(tmp_path / "cohort.csv")
    assert sheet.parse_numeric_column("ratio")[0] == 1.5
    assert sheet.parse_numeric_column("site") is None


@pytest.mark.parametrize(
    "lines",
    [
        ["patient,time,systolic_bp,mean_bp,diastolic_bp", f"p,{NINE},85,60"],
        ["patient,time,variable,value,upper_limit", f"p,{NINE},lactate,2.2"],
        ["patient,time,variable,unit,value,upper_limit", f"p,{NINE},lactate,mmol/L,2.2"],
        [HEAD, f"p,{NINE},140,/min"],
        [f"{HEAD},end", f"p,{NINE},icu_stay,,2025-03-06T10:00Z"],
    ],
)
def test_a_short_row_is_refused_and_never_read_shifted(read, lines):
    result = read(*lines)
    assert result["found"] == {}
    assert "under the wrong ones" in reasons(result)


def test_a_row_may_leave_out_its_last_empty_cells(read):
    result = read(f"{HEAD},end", "p,,sex,female", f"p,{NINE},icu_stay", f"p,{NINE},heart_rate,112,/min")
    assert (result["read"], result["episodes"], values(result)) == (3, 1, [112])


def test_a_short_row_stops_a_command_that_has_no_model(tmp_path):
    (tmp_path / "cohort.csv").write_text("age,size,nodes\n50,20,1\n60,3\n")
    with pytest.raises(WardcastError, match="line 3 has 2 cells under 3 headings"):
        Sheet.read(tmp_path / "cohort.csv")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["patient,time,mean_bp,spo2", f"p,{NINE},70,95", "patient,time,spo2,mean_bp", f"q,{NINE},95,70"], "order"),
        ([f"{HEAD},note", *[f'p,{NINE},lactate,{n},mmol/L,"' for n in (1, 2)]], "stray quote on line 2"),
        ([f"p,{NINE},lactate,2,mmol/L", HEAD], "above the headings"),
    ],
)
def test_rows_that_would_vanish_or_swap_are_refused(read, lines, reason):
    result = read(*lines)
    assert result["facts"] == []
    assert reason in reasons(result)


def test_a_row_of_empty_values_is_counted(read):
    result = read(HEAD, "NA,NA,NULL,NA,NA", f"p,{NINE},lactate,2,mmol/L")
    assert (result["events"], result["ignored"]) == (2, {"a row with no values": 1})


@pytest.mark.parametrize(
    ("heading", "cell", "wanted"),
    [
        ("error", "1", []),
        ("error", "0", [2]),
        ("is_deleted", "true", []),
        ("result_status", "Canceled", []),
        ("status", "In Error", []),
        ("status", "Auth (Verified)", [2]),
        ("status", "F", [2]),
        ("fluid", "Cerebrospinal Fluid", []),
        ("specimen", "Arterial blood", [2]),
    ],
)
def test_a_column_that_changes_a_rows_meaning_is_applied(read, heading, cell, wanted):
    result = read(f"{HEAD},{heading}", f"p,{NINE},Lactate,2,mmol/L,{cell}")
    assert (values(result), result["refused"], result["read"]) == (wanted, [], len(wanted))


@pytest.mark.parametrize(
    ("rows", "wanted"),
    [
        ([(18, "final"), (1.8, "corrected")], [1.8]),
        ([(1.8, "corrected"), (18, "")], [1.8]),
        ([(2.1, "preliminary"), (2.4, "final")], [2.4]),
        ([(18, "final"), (18, "entered in error")], []),
        ([(1.8, "final"), (18, "entered in error")], [1.8]),
        ([(1.8, "final"), (2.0, "final")], [1.8, 2.0]),
    ],
)
def test_a_status_reaches_the_row_of_the_same_time_without_an_id(read, rows, wanted):
    lines = [f"p,{NINE},lactate,{value},mmol/L,{status}" for value, status in rows]
    assert values(read(f"{HEAD},status", *lines)) == wanted


def test_a_result_id_that_is_used_again_loses_no_row(read):
    rows = [f"p,{NINE},lactate,1,mmol/L,7,", f"q,{NINE},lactate,2,mmol/L,7,", "q,2025-03-05T09:00Z,lactate,3,mmol/L,7,"]
    assert values(read(f"{HEAD},result_id,status", *rows)) == [1, 2, 3]
    corrected = "p,2025-03-04T09:05Z,lactate,4,mmol/L,7,corrected"
    assert values(read(f"{HEAD},result_id,status", rows[0], corrected)) == [4]


def test_two_birth_dates_are_both_kept_unless_one_corrects(read):
    rows = ["p,,birth_date,1958-06-11,,", "p,,birth_date,2012-06-11,,"]
    assert read(f"{HEAD},status", *rows)["found"] == {"birth_date": 2}
    assert read(f"{HEAD},status", rows[0], rows[1] + "corrected")["found"] == {"birth_date": 1}


@pytest.mark.parametrize(
    "row",
    [
        f"p,{NINE},icu_stay,no,,",
        f"p,{NINE},sepsis_diagnosis,,,ruled out",
        f"p,{NINE},sepsis_diagnosis,,,suspected",
        f"p,{NINE},sepsis_diagnosis,,,history of",
        f"p,{NINE},03877,5.2,mmol/L,",
        "p,1899-12-30 00:00,death,,,",
        "p,,birth_date,1900-01-01,,",
    ],
)
def test_what_did_not_happen_is_ignored(read, row):
    result = read(f"{HEAD},status", row)
    assert (result["found"], sum(result["ignored"].values())) == ({}, 1)


@pytest.mark.parametrize(
    ("label", "onsets"), [("Sepsis", 1), ("History of sepsis", 0), ("Family history of sepsis", 0)]
)
def test_a_diagnosis_that_is_labelled_as_history_is_no_onset(read, label, onsets):
    result = read("patient,time,code,name,value", f"p,{NINE},A41.9,{label},")
    assert (result["found"].get("sepsis_diagnosis", 0), result["refused"]) == (onsets, [])


@pytest.mark.parametrize("end", ["9999-12-31", "2099-12-31 00:00", "0000-00-00 00:00:00", "1970-01-01 00:00"])
def test_a_filler_for_an_end_leaves_the_stay_open(read, end):
    result = read(f"{HEAD},end", f"p,{NINE},icu_stay,,,{end}", "p,2025-03-04T10:00Z,heart_rate,80,/min,")
    assert (result["episodes"], result["refused"]) == (1, [])


@pytest.mark.parametrize(
    ("date", "time", "wanted"),
    [
        ("2025-03-04 00:00:00", "13:30", "2025-03-04T13:30:00Z"),
        ("2025-03-04", "1899-12-30 13:30:00", "2025-03-04T13:30:00Z"),
        ("2025-03-04", "0930", "2025-03-04T09:30:00Z"),
        ("2025-03-04", "24:00", "2025-03-05T00:00:00Z"),
        ("3/14/2025", "3/14/2025 9:30", "2025-03-14T09:30:00Z"),
    ],
)
def test_a_date_and_a_time_are_joined_whatever_else_each_holds(read, date, time, wanted):
    [fact] = read("patient,date,time,variable,value", f"p,{date},{time},lactate,2")["facts"]
    assert fact["effective"] == wanted


def test_a_table_whose_every_time_is_midnight_has_only_days(read):
    rows = [f"p,2025-03-0{day} 00:00:00,creatinine,1.{day},mg/dL" for day in (4, 5, 6)]
    assert reasons(read(HEAD, *rows)).count("too coarse") == 3
    assert len(read(HEAD, *rows, "p,2025-03-06 01:00:00,creatinine,2,mg/dL")["facts"]) == 4


def test_an_id_that_was_taken_for_a_number_is_restored_or_refused(read):
    ids = ["100000", "1e+05", "100000.0", "1.23457E+11"]
    result = read(HEAD, *(f"{patient},{NINE},lactate,{n},mmol/L" for n, patient in enumerate(ids, start=1)))
    assert [fact["patient"] for fact in result["facts"]] == ["100000"] * 3
    assert "has been rounded" in reasons(result)
