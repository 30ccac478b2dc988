"""The OMOP CDM's tables, to entries."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ingest.codes import ANY
from ingest.fhir.elements import Coding, Concept
from ingest.tables.entries import Entry


class _Table(NamedTuple):
    kind: str
    subject: str  # the stem of its concept and source value
    start: str
    end: str = ""


TABLES = {
    "person": _Table("Patient", "gender", "birth"),
    "death": _Table("Patient", "death_type", "death"),
    "visit_detail": _Table("Encounter", "visit_detail", "visit_detail_start", "visit_detail_end"),
    "visit_occurrence": _Table("Encounter", "visit", "visit_start", "visit_end"),
    "measurement": _Table("Observation", "measurement", "measurement"),
    "observation": _Table("Observation", "observation", "observation"),
    "condition_occurrence": _Table("Condition", "condition", "condition_start", "condition_end"),
    "procedure_occurrence": _Table("Procedure", "procedure", "procedure"),
    "drug_exposure": _Table("Medication", "drug", "drug_exposure_start"),
}
_UNITS = {
    "8541": "/min", "8483": "/min", "8876": "mm[Hg]", "586323": "Cel", "8653": "Cel", "9289": "[degF]", "8554": "%",
    "8840": "mg/dL", "8751": "mg/L", "8713": "g/dL", "8636": "g/L", "8753": "mmol/L", "8749": "umol/L",
    "9557": "meq/L", "8645": "U/L", "8923": "U/L", "8842": "ng/mL", "8848": "10*3/uL", "8961": "10*3/uL",
    "9444": "10*9/L", "8555": "s", "8482": "[pH]", "9529": "kg", "8582": "cm", "8523": "1",
}  # fmt: skip
_MIDNIGHT = re.compile(r"(.{6,20}?)[T ](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? ?AM) ?(?:Z|UTC|[+-][\d:]{2,5})?", re.I)
_SEXES = {"8507": "male", "8532": "female", "m": "male", "f": "female"}
_CLASSES = {"9201": "IMP", "262": "IMP", "8717": "IMP", "9203": "EMER", "9202": "AMB", "32037": "ICU", "581379": "ICU"}


def table_of(path: Path, headings: Collection[str]) -> str | None:
    """Return the name of the CDM table that a file holds, if it holds one."""
    for name, table in TABLES.items():
        own = {"person": "year_of_birth", "death": "person_id"}.get(name, f"{table.subject}_concept_id")
        has_time = name == "person" or any(heading.startswith(f"{table.start}_date") for heading in headings)
        if own in headings and has_time and "person_id" in headings:
            return name
    beside_people = any(
        one.name.partition(".")[0].casefold() == "person" for one in path.parent.glob("[Pp][Ee][Rr][Ss][Oo][Nn].*")
    )
    is_other = any(heading.endswith("_id") for heading in headings) and "value" not in headings
    return (
        "other"
        if "vocabulary_id" in headings or (beside_people and is_other and "patient_id" not in headings)
        else None
    )


def entries(name: str, cells: Mapping[str, str]) -> Iterator[Entry]:
    table, get = TABLES[name], cells.get
    time, code = _time(cells, table.start, name), _concept(cells, table.subject)
    if name == "person":
        sex = get("gender_concept_id", ""), get("gender_source_value", "").casefold()
        yield Entry("gender", value=_SEXES.get(sex[0]) or _SEXES.get(sex[1], sex[1]))
        ymd = [get(f"{part}_of_birth", "").partition(".")[0].zfill(2) for part in ("year", "month", "day")]
        yield Entry("birthDate", value=time or "-".join(ymd[: [*ymd, "00"].index("00")]))
    if name == "death" or get("death_datetime"):
        yield Entry("deceased", time=_time(cells, "death", "death"))
    if table.kind == "Patient":
        return
    own, visit = get(f"{name}_id"), get("visit_occurrence_id")
    visit = visit and f"Encounter/omop-visit_occurrence-{visit}"
    entry = Entry(
        table.kind, code, time=time, end=_time(cells, table.end, name), own_id=own and f"omop-{name}-{own}", visit=visit
    )
    if table.kind == "Encounter":
        role = _CLASSES.get(get(f"{table.subject}_concept_id", ""))
        code = Concept((*code.coding, *([Coding(code=role)] if role else [])))
        places = get(f"{table.subject}_source_value"), get("care_site_id") and f"care_site/{get('care_site_id')}"
        entry = entry._replace(
            code=code, places=tuple(filter(None, places)), visit=visit if name == "visit_detail" else None
        )
    elif table.kind == "Observation":
        unit = get("unit_concept_id:code", "").partition("|")[2] or _UNITS.get(get("unit_concept_id", ""))
        value = get("value_as_number") or get("value_as_string") or get("value_source_value")
        coded = _concept(cells, "value_as") if get("value_as_concept_id", "0") != "0" else None
        entry = entry._replace(value=value, coded=coded, unit=unit or get("unit_source_value"))
    yield entry


def _concept(cells: Mapping[str, str], stem: str) -> Concept:
    codings = []
    for column in (f"{stem}_concept_id", f"{stem}_source_concept_id"):
        if cells.get(column, "0") != "0":
            codings.append(Coding("omop", cells[column], cells.get(f"{stem}_source_value")))
        if known := cells.get(f"{column}:code"):
            codings.append(Coding(*known.split("|", 1)))
    source = cells.get(f"{stem}_source_value")
    return Concept((*codings, *([Coding(ANY, source)] if source else [])))


def _time(cells: Mapping[str, str], stem: str, table: str) -> str | None:
    moment, day = cells.get(f"{stem}_datetime"), cells.get(f"{stem}_date")
    clock = cells.get(f"{stem}_time")
    # The CDM writes midnight when it has only the day. Measurements really are taken then, but onsets seldom begin.
    if (midnight := _MIDNIGHT.fullmatch(moment or "")) and (clock or table in ("condition_occurrence", "death")):
        moment, day = None, midnight[1]
    return moment or (f"{day} {clock}" if day and clock else day)
