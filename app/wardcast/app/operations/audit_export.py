"""Exports the audit trail, of who read which patient and who changed a model, as FHIR AuditEvents."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import msgspec
from sqlalchemy import Connection

from wardcast.app.workflows.output_files import replace_atomically
from wardcast.records.times import ALWAYS, NEVER
from wardcast.serving.routes.audit_events import build_audit_event
from wardcast.store.database import open_store
from wardcast.store.privacy import audit

_PAGE_SIZE = 5000


def export_audit_trail(
    location: str,
    output: Path | BinaryIO,
    *,
    patient_id: str | None = None,
    since: int = ALWAYS,
    until: int = NEVER,
    as_array: bool = False,
) -> int:
    """Write the entries from `since` to `until`, one to a line, and return how many there were.

    Both times are included, and are in ms since the epoch. The defaults are minus and plus infinity.
    With a `patient_id`, only that patient's are written, under all their ids. `as_array` makes them one JSON array.
    """
    with open_store(location) as store, store.read() as connection, ExitStack() as stack:
        if isinstance(output, Path):
            scratch = stack.enter_context(replace_atomically(output, protected_paths=[Path(location)]))
            output = stack.enter_context(scratch.open("wb"))
        patient_ids = audit.find_patient_ids(connection, patient_id) if patient_id else []
        return _write_json_lines(output, _iter_audit_events(connection, patient_ids, since, until), as_array=as_array)


def _iter_audit_events(connection: Connection, patient_ids: list[str], since: int, until: int) -> Iterator[object]:
    """Yield the matching entries as AuditEvents, reading a page at a time."""
    last_number = 0
    while page := audit.read_page(connection, last_number, _PAGE_SIZE, patient_ids, since, until):
        for number, entry in page:
            yield build_audit_event(number, entry)
            last_number = number


def _write_json_lines(file: BinaryIO, values: Iterable[object], *, as_array: bool) -> int:
    count = 0
    if as_array:
        file.write(b"[")
    for value in values:
        separator = b"," if as_array and count else b""
        file.write(separator + msgspec.json.encode(value) + b"\n")
        count += 1
    if as_array:
        file.write(b"]\n")
    return count
