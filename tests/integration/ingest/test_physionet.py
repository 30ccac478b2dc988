"""The PhysioNet 2019 challenge's files become valid FHIR events, and a bad row is named."""

import json
import tarfile

import pytest
from fhir.resources.R4B import get_fhir_model_class

from wardcast.errors import WardcastError
from wardcast.ingest.files.physionet import _COLUMNS, find_stays, stream_fhir_events


def psv(rows, separator="|"):
    fixed = {"Age": 64.5, "Gender": 1, "Unit1": 0, "Unit2": 1, "HospAdmTime": -30, "SepsisLabel": 0}
    lines = [_COLUMNS, *([(fixed | row).get(name, "NaN") for name in _COLUMNS] for row in rows)]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


ROWS = [{"ICULOS": 2, "HR": 88.5}, {"ICULOS": 3, "Lactate": 2.1, "SepsisLabel": 1}]


def events(*sources, **options):
    return [json.loads(line) for lines in stream_fhir_events(find_stays(sources, **options)) for line in lines]


def test_a_stay_becomes_valid_fhir_in_order_of_known_time(tmp_path):
    (tmp_path / "p000006.psv").write_text(psv(ROWS))
    made = person, hospital, admitted, pulse, lactate, left, onset = events(tmp_path)
    for event in made:
        get_fhir_model_class(event["resourceType"]).model_validate(event)
    assert (person["id"], person["gender"], person["birthDate"]) == ("p000006", "male", "1955-07-02")
    assert hospital["period"] == {"start": "2019-12-30T18:00:00Z"}
    assert (admitted["status"], admitted["serviceType"]["coding"][0]["code"]) == ("in-progress", "SICU")
    assert (pulse["effectiveDateTime"], pulse["valueQuantity"]["value"]) == ("2020-01-01T01:30:00Z", 88.5)
    assert lactate["code"]["coding"][0]["code"] == "32693-4"
    assert (onset["onsetDateTime"], onset["recordedDate"]) == ("2020-01-01T08:30:00Z", "2020-01-01T14:30:00Z")
    assert (left["id"], left["status"], left["period"]["end"]) == (admitted["id"], "finished", "2020-01-01T08:45:00Z")


def test_archives_folds_and_resaved_files_give_the_same_events(tmp_path):
    clean = tmp_path / "p000006.psv"
    clean.write_text(psv(ROWS))
    (tmp_path / "again").mkdir()
    (tmp_path / "again" / "p000007.psv").write_text(psv(ROWS))
    resaved = "\ufeffStay 6\n\n" + psv(ROWS, ";").replace(".", ",").replace("NaN", "").upper().replace("\n", "\r\n\r\n")
    (tmp_path / "again" / clean.name).write_text(resaved, encoding="utf-8")
    with tarfile.open(tmp_path / "a.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "again", "again")
    assert events(tmp_path / "a.tar.xz", folds=[1]) == events(clean)


def test_a_bad_row_is_named(tmp_path):
    (tmp_path / "p1.psv").write_text(psv([*ROWS, {"ICULOS": 4, "HR": "fast"}]))
    with pytest.raises(WardcastError, match=r"p1\.psv:4"):
        events(tmp_path)
