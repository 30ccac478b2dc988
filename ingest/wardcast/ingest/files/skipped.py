"""Files that a command was given and does not read, and why."""

from pathlib import Path
from typing import NamedTuple

HIDDEN = "hidden or temporary"
LISTED_TWICE = "the same file as another that is read"
NOT_A_FILE = "a broken link, or not a regular file"
OTHER_FORMAT = "not FHIR, HL7 v2 or a table"
NO_EVENTS = "empty of rows, messages and resources"
OTHER_OMOP_TABLE = "an OMOP table whose rows are not read as events"


class SkippedFile(NamedTuple):
    path: Path
    reason: str
