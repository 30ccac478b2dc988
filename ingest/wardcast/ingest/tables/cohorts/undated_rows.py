"""What the undated rows of a cohort's table show beyond their facts: rows that clash, and questions left unanswered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.input_files import split_files
from wardcast.ingest.items import content_id, resources_of
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.parsing.headings import parse_heading
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX, TableRow, decode_row
from wardcast.records.events import Event


@dataclass(frozen=True)
class UndatedRowSurvey:
    ambiguous_patients: set[str] = field(default_factory=set)
    """The patients with two rows that start together and differ. They would make one episode of mixed values."""
    unanswered_by_patient: dict[str, set[str]] = field(default_factory=dict)
    """For each patient, the occurrences whose cell is empty in a column of yes and no. No fact can say "unknown"."""


def survey_undated_rows(reader: EventReader, tables: Sequence[Path], encoding: str | None) -> UndatedRowSurvey:
    """Read the wide tables that have no times. Any other file is dropped at its first row."""
    spec = reader.layout.spec
    survey = UndatedRowSurvey()
    if spec.table.visit:
        return survey
    cohort = CohortTranslator(spec)
    occurrences = {name.casefold(): name for name, variable in spec.variables.items() if variable.is_occurrence}
    for table in tables:
        digests: dict[tuple[str, int | None], str] = {}
        for event, row in _undated_rows(cohort, table, encoding):
            [item] = reader.read(event.body, event.where)
            resources = [resource for resource in resources_of(item) if resource.facts]
            if not (resources and (patient := resources[0].patient)):
                continue
            facts = [fact for resource in resources for fact in resource.facts]
            start = next((fact.effective for fact in facts if fact.variable == spec.episode.starts), None)
            if digests.setdefault((patient, start), content_id(facts)) != content_id(facts):
                survey.ambiguous_patients.add(patient)
            headings = (parse_heading(cohort.variable_for_heading(heading))[0] for heading in row.unanswered)
            if names := {occurrences[heading] for heading in headings if heading in occurrences}:
                survey.unanswered_by_patient[patient] = names
    return survey


def _undated_rows(cohort: CohortTranslator, table: Path, encoding: str | None) -> Iterator[tuple[Event, TableRow]]:
    for chunk in split_files([table], lambda *_: None, encoding):
        for event in (piece for piece in chunk if isinstance(piece, Event)):
            row = decode_row(event.body) if event.body.startswith(ROW_EVENT_PREFIX) else None
            if row is None or row.layout != "wide" or cohort.extract_findings(row).dated:
                return
            yield event, row
