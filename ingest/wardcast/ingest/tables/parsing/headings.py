"""What a table's headings mean."""

import re
from collections.abc import Sequence
from functools import lru_cache

_ROLES = {
    "patient": "patient patient_id patientid pat_id subject subject_id person_id mrn",
    "time": "time effective datetime date_time timestamp charttime effective_time effectivedatetime start onset",
    "date": "date",
    "end": "end end_time stop",
    "known": "known issued recorded result_time storetime",
    "variable": "variable test measurement parameter label name",
    "code": "code loinc loinc_code itemid",
    "system": "system code_system",
    "value": "value result valuenum",
    "unit": "unit units uom valueuom",
    "location": "location",
    "status": "status",
    "result_id": "result_id observation_id",
    "follow_up": "follow_up followup",
    "id": "id",
}
_LONG_ROLES = {
    "number": "valuenum value_num value_numeric numeric_value result_num",
    "loinc": "loinc loinc_code",
    "status": "result_status resultstatus lab_status observation_status clinical_status statusdescription",
    "error": "error iserror is_error in_error entered_in_error deleted is_deleted cancelled canceled",
    "specimen": "specimen specimen_type fluid",
}
"""In a long table these come before the roles above. In a wide one, such a heading may be a variable's."""
_LONG_BY_HEADING = {heading: role for role, headings in _LONG_ROLES.items() for heading in headings.split()}
FOLLOW_UP_HEADINGS = tuple(_ROLES["follow_up"].split())
_BY_HEADING = {heading: role for role, headings in _ROLES.items() for heading in headings.split()}
_RANKS = {heading: rank for rank, heading in enumerate(_BY_HEADING)}
_UNIT = re.compile(r"(.+?)\s*(?:\((.*)\)|\[(.*)\])")


@lru_cache(maxsize=4096)
def parse_heading(text: str) -> tuple[str, str | None]:
    """Return a heading's plain name, and the unit in brackets after it.

    >>> parse_heading("Heart Rate (bpm)"), parse_heading("Patient-ID")
    (('heart_rate', 'bpm'), ('patient_id', None))
    """
    match = _UNIT.fullmatch(text := text[:200].strip())
    name, unit = (match[1], match[2] if match[3] is None else match[3]) if match else (text, None)
    return re.sub(r"\s+|(?<=[a-z])-(?=[a-z])", "_", name.casefold()), unit


@lru_cache(maxsize=4096)
def column_role(text: str) -> str | None:
    name = parse_heading(text)[0]
    return _BY_HEADING.get(name) or ("unit" if re.search(r"units?(?![a-z])|uom", name) else None)


@lru_cache(maxsize=4096)
def long_column_role(text: str) -> str | None:
    """Return what a column means in a long table."""
    return _LONG_BY_HEADING.get(parse_heading(text)[0]) or column_role(text)


def find_long_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the place of the column that has each role in a long table."""
    ranked = sorted(enumerate(header), key=lambda column: _rank_of(column[1]))
    return {role: place for place, heading in reversed(ranked) if (role := long_column_role(heading))}


def _rank_of(text: str) -> int:
    """Of two columns with one role, such as a test's name and a patient's, the lower rank has it."""
    return _RANKS.get(parse_heading(text)[0], len(_RANKS))
