"""The OMOP CDM's tables, to entries. An error's message continues a sentence."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import CodeableConcept, Coding
from wardcast.ingest.items import IgnoredItem, content_id
from wardcast.ingest.mapping.codes import ANY_SYSTEM
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.ingest.tables.entries import RowEntry
from wardcast.ingest.tables.formats import omop_concepts as concepts
from wardcast.ingest.tables.parsing.cells import is_placeholder_zero, normalise_id
from wardcast.ingest.tables.parsing.dates import (
    is_midnight,
    is_placeholder_date,
    join_date_and_time,
    split_date_and_time,
)
from wardcast.ingest.tables.parsing.statuses import HISTORY_STATUS, RESOLVED_STATUS, find_fhir_status

CellsByHeading = Mapping[str, str]
"""A row's filled cells, by their headings in lower case."""


class _Table(NamedTuple):
    kind: str
    subject: str  # the stem of its concept and source value
    start: str
    end: str = ""


CDM_TABLES = {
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
PERSON_ELEMENTS = {"gender": "sex", "birthDate": "birth date", "deceased": "time of death"}
"""What the tables say once of each person, and what each is called."""

_SEX_LETTERS = {"m": "male", "f": "female"}
_NOT_OF_THE_PRESENT = re.compile(r"\b(?:history|family|target|goal|predicted)\b", re.IGNORECASE)
_DISCONTINUED = ("53", "73", "74")
"""The CPT modifiers of a procedure that was abandoned."""


def detect_cdm_table(path: Path, headings: Collection[str]) -> str | None:
    """Return the name of the CDM table that a file holds, "other" for one that is not read, or else None."""
    for name, table in CDM_TABLES.items():
        own = {"person": "year_of_birth", "death": "person_id"}.get(name, f"{table.subject}_concept_id")
        has_time = name == "person" or any(heading.startswith(f"{table.start}_date") for heading in headings)
        if own in headings and has_time and "person_id" in headings:
            return name
        if own in headings and f"{name}_id" in headings and table.kind != "Patient":
            raise WardcastError(f"OMOP's {name} needs the columns person_id and {table.start}_date or _datetime.")
    beside_people = any(path.parent.glob("[Pp][Ee][Rr][Ss][Oo][Nn].*"))
    is_other = any(heading.endswith("_id") for heading in headings) and not {"value", "valuenum"} & set(headings)
    return (
        "other"
        if "vocabulary_id" in headings or (beside_people and is_other and "patient_id" not in headings)
        else None
    )


def normalise_key(cell: str) -> str:
    """Return an id as the database held it. One that has been rounded is left, to be refused where it matters."""
    try:
        return normalise_id(cell)
    except WardcastError:
        return cell


def read_omop_row(
    name: str, cells: CellsByHeading, contested: Collection[str]
) -> Iterator[RowEntry | IgnoredItem | WardcastError]:
    """Yield what a row of the table `name` says. `contested` holds the elements that other rows give differently."""
    table = CDM_TABLES[name]
    if table.kind == "Patient":
        for entry in read_person_row(name, cells):
            if entry.kind not in contested:
                yield entry
                continue
            yield WardcastError(f"gives a {PERSON_ELEMENTS[entry.kind]} that another row for this person contradicts.")
            if entry.kind == "deceased":
                yield entry._replace(time=None)
        return
    own_id = cells.get(f"{name}_id", "")
    entry = RowEntry(
        table.kind,
        _concept(cells, table.subject),
        time=combine_time_columns(cells, table.start),
        end=combine_time_columns(cells, table.end) if table.end else None,
        resource_id=f"omop-{name}-{own_id}" if is_valid_id(own_id) else None,
    )
    match table.kind:
        case "Encounter":
            yield _visit(name, entry, cells)
        case "Observation":
            yield _observation(entry, cells)
        case "Condition":
            yield _condition(entry, cells)
        case "Procedure":
            yield _procedure(entry, cells)
        case _:
            yield entry


def read_person_row(name: str, cells: CellsByHeading) -> Iterator[RowEntry]:
    """Yield what a row of `person` or `death` says."""
    if name == "person":
        source = cells.get("gender_source_value", "").casefold()
        sex = concepts.SEXES.get(cells.get("gender_concept_id", "")) or _SEX_LETTERS.get(source, source)
        yield RowEntry("gender", value=sex)
        yield RowEntry("birthDate", value=_birth_date(cells))
    if name == "death" or "death_datetime" in cells:
        time = _day_if_midnight(combine_time_columns(cells, "death"))
        yield RowEntry("deceased", value="yes" if name == "death" else None, time=time)


def combine_time_columns(cells: CellsByHeading, stem: str) -> str | None:
    """Return the time that a row's columns STEM_datetime, STEM_date and STEM_time give between them."""
    moment, day = cells.get(f"{stem}_datetime"), cells.get(f"{stem}_date")
    if moment:
        own_day, own_clock = split_date_and_time(moment)
        has_filler_day = day and is_placeholder_date(own_day)
        if own_clock and not is_midnight(own_clock):
            return join_date_and_time(day, moment) if has_filler_day else moment
        moment, day = (None, day) if has_filler_day else (moment, own_day)
    if not (day and (time := cells.get(f"{stem}_time"))):
        return moment or day
    # Exports write the day in this column too, or today's, or a filler. Only the time of day counts.
    clock = split_date_and_time(time)[1]
    return join_date_and_time(day, clock or time) if clock or len(time) < 8 else day


def _day_if_midnight(time: str | None) -> str | None:
    """The CDM writes midnight when it has only the day. Measurements really are taken then, but onsets seldom begin."""
    day, clock = split_date_and_time(time or "")
    return day if is_midnight(clock) else time


def _birth_date(cells: CellsByHeading) -> str:
    """The year of birth is required, so a birth_datetime in another year is a filler."""
    parts = [cells.get(f"{part}_of_birth", "").partition(".")[0].zfill(2) for part in ("year", "month", "day")]
    known_parts = parts[: [*parts, "00"].index("00")]
    day = split_date_and_time(cells.get("birth_datetime", ""))[0]
    return day if day and len(known_parts) < 3 and (not known_parts or parts[0] in day) else "-".join(known_parts)


def _visit_id(table: str, cells: CellsByHeading) -> str | None:
    """Name a visit by its person too, since exports that are joined use the same ids again."""
    visit = cells.get(f"{table}_id")
    return visit and content_id("omop", table, cells.get("person_id"), visit)


def _parent_visit(cells: CellsByHeading) -> str | None:
    visit = _visit_id("visit_occurrence", cells)
    return visit and f"Encounter/{visit}"


def _visit(name: str, entry: RowEntry, cells: CellsByHeading) -> RowEntry:
    stem = CDM_TABLES[name].subject
    visit_class = concepts.VISIT_CLASSES.get(cells.get(f"{stem}_concept_id", ""))
    care_site = cells.get("care_site_id")
    return entry._replace(
        code=CodeableConcept((*entry.code.coding, Coding(code=visit_class))) if visit_class else entry.code,
        end=None if cells.get(f"{stem}_type_concept_id") == concepts.STILL_PATIENT_TYPE else entry.end,
        locations=tuple(filter(None, [cells.get(f"{stem}_source_value"), care_site and f"care_site/{care_site}"])),
        resource_id=_visit_id(name, cells),
        visit_key=_parent_visit(cells) if name == "visit_detail" else None,
    )


def _observation(entry: RowEntry, cells: CellsByHeading) -> RowEntry | IgnoredItem:
    if _NOT_OF_THE_PRESENT.search(cells.get("qualifier_source_value", "")) or (
        cells.get("qualifier_concept_id") == concepts.HISTORY_OF
    ):
        return IgnoredItem("an observation that is qualified as history, a relative's or a target")
    coded = _concept(cells, "value_as") if cells.get("value_as_concept_id", "0") != "0" else None
    value = cells.get("value_as_number") or cells.get("value_as_string")
    source_value, source_unit = cells.get("value_source_value"), cells.get("unit_source_value")
    # Some exports write 0 where the source has only words, such as "haemolysed".
    if is_placeholder_zero(value, source_value):
        return entry._replace(value=source_value, coded_value=coded, unit=_unit(cells), has_zero_placeholder=True)
    if not value:
        return entry._replace(value=source_value, coded_value=coded, unit=source_unit or _unit(cells))
    return entry._replace(value=value, coded_value=coded, unit=_unit(cells))


def _unit(cells: CellsByHeading) -> str | None:
    """Return a row's unit. A concept that nothing explains is itself the unit, so that none is guessed in its place."""
    concept = cells.get("unit_concept_id", "0")
    explained = concepts.UNITS.get(concept) or cells.get("unit_concept_id:code", "").partition("|")[2]
    return explained or cells.get("unit_source_value") or (None if concept == "0" else f"omop|{concept}")


def _condition(entry: RowEntry, cells: CellsByHeading) -> RowEntry:
    status_concept = cells.get("condition_status_concept_id")
    words = cells.get("condition_status_source_value", "")
    status = find_fhir_status(words) if len(words) > 2 else None  # a letter here is as likely P for primary
    if status_concept == concepts.HISTORY_OF:
        status = HISTORY_STATUS
    elif status_concept == concepts.RESOLVED_STATUS and status != HISTORY_STATUS:
        status = RESOLVED_STATUS
    elif status_concept in concepts.UNCONFIRMED_STATUSES and status not in (HISTORY_STATUS, RESOLVED_STATUS, "refuted"):
        status = "provisional"
    entry = entry._replace(time=_day_if_midnight(entry.time), status=status, visit_key=_parent_visit(cells))
    if not concepts.CODED_AFTERWARDS.isdisjoint([status_concept, cells.get("condition_type_concept_id")]):
        return entry._replace(time=entry.time and split_date_and_time(entry.time)[0], end=None)
    return entry._replace(end=_day_if_midnight(entry.end))


def _procedure(entry: RowEntry, cells: CellsByHeading) -> RowEntry:
    if cells.get("modifier_source_value") in _DISCONTINUED:
        return entry._replace(status="not-done")
    return entry._replace(status="planned") if cells.get("procedure_type_concept_id") == concepts.ORDER_TYPE else entry


def _concept(cells: CellsByHeading, stem: str) -> CodeableConcept:
    codings = []
    for column in (f"{stem}_concept_id", f"{stem}_source_concept_id"):
        if cells.get(column, "0") != "0":
            codings.append(Coding("omop", cells[column], cells.get(f"{stem}_source_value")))
        if known := cells.get(f"{column}:code"):
            codings.append(Coding(*known.split("|", 1)))
    source = cells.get(f"{stem}_source_value")
    return CodeableConcept((*codings, *([Coding(ANY_SYSTEM, source)] if source else [])))
