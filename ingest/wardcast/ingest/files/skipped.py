"""The reasons for which a command may leave a file unread. Each completes the sentence "Skipped 2 of 9 files as..."."""

from pathlib import Path
from typing import NamedTuple

HIDDEN = "hidden or temporary"
LISTED_TWICE = "the same file as another that is read"
NOT_A_FILE = "a broken link, or not a regular file"
OTHER_FORMAT = "not FHIR, HL7 v2 or a table"
NO_EVENTS = "empty of rows, messages and resources"
OTHER_OMOP_TABLE = "an OMOP table whose rows are not read as events"


class SkippedFile(NamedTuple):
    """A file that a command was given and did not read. It is reported, so that nothing is dropped in silence."""

    path: Path
    reason: str  # one of the constants above
