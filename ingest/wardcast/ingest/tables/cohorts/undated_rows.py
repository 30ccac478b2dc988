"""Finds two things in a cohort's undated rows that are lost once the rows have become facts.

They are the patients whose rows conflict, and the yes-or-no cells that were left empty. The commands that fit a model
make this extra pass over their tables, to leave out those patients and to treat those cells as unknown.

A cohort is a study's table. A *fact* is one value that was read from it, and an *episode* is one patient's period at
risk. In a table with no dates every episode is given the same start, so two rows for one patient would merge.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter
from wardcast.ingest.files.input_files import split_files
from wardcast.ingest.files.sources import InputFile
from wardcast.ingest.items import content_id, resources_of
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.parsing.headings import plain_name
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX, TableRow, decode_row
from wardcast.records.events import Event
from wardcast.spec.schema import ModelSpec


@dataclass(frozen=True)
class UndatedRowSurvey:
    """What `survey_undated_rows` found."""

    ambiguous_patients: set[str] = field(default_factory=set)
    """The patients with two rows that start together and differ. They would make one episode of mixed values."""
    unanswered_by_patient: dict[str, set[str]] = field(default_factory=dict)
    """For each patient, the diagnoses and treatments whose cell is empty in a column of yes and no.

    Neither "no" nor an empty cell gives a fact, so the facts alone cannot tell the two apart.
    """


def survey_undated_rows(reader: EventReader, tables: Sequence[InputFile], encoding: str | None) -> UndatedRowSurvey:
    """Return the conflicting patients and the unanswered cells in those `tables` that are wide and have no times."""
    chunks_by_table = (split_files([table], lambda *_: None, encoding, site=reader.site) for table in tables)
    return survey_events(reader, map(chain.from_iterable, chunks_by_table))


def survey_events(reader: EventReader, events_by_table: Iterable[Iterable[EventOrDeadLetter]]) -> UndatedRowSurvey:
    """Return the same for some of the events of each table."""
    spec = reader.layout.spec
    survey = UndatedRowSurvey()
    if spec.table.visit:  # every row has the time of its visit
        return survey
    translator = CohortTranslator(spec)
    for events in events_by_table:
        digest_by_patient_and_start: dict[tuple[str, int | None], str] = {}
        for event, row in _read_undated_rows(translator, events):
            [item] = reader.read(event.body, event.where)
            resources = [resource for resource in resources_of(item) if resource.facts]
            patient_id = resources[0].patient if resources else None
            if not patient_id:
                continue

            facts = [fact for resource in resources for fact in resource.facts]
            start = next((fact.effective for fact in facts if fact.variable == spec.episode.starts), None)
            digest = content_id(facts)
            first_digest = digest_by_patient_and_start.setdefault((patient_id, start), digest)
            if digest != first_digest:
                survey.ambiguous_patients.add(patient_id)

            if unanswered := find_occurrence_columns(spec, translator, row.unanswered):
                survey.unanswered_by_patient[patient_id] = set(unanswered.values())
    return survey


def find_occurrence_columns(spec: ModelSpec, translator: CohortTranslator, headings: Sequence[str]) -> dict[str, str]:
    """Return the diagnosis or treatment that each of some headings names, if it names one."""
    if not headings:
        return {}
    occurrences = {name.casefold(): name for name, variable in spec.variables.items() if variable.is_occurrence}
    columns = {heading: plain_name(translator.variable_for_heading(heading)) for heading in headings}
    return {heading: occurrences[column] for heading, column in columns.items() if column in occurrences}


def _read_undated_rows(
    translator: CohortTranslator, events: Iterable[EventOrDeadLetter]
) -> Iterator[tuple[Event, TableRow]]:
    """Yield each row of a wide table with no times, encoded and decoded. Stop at the first row of any other file."""
    for event in events:
        if not isinstance(event, Event):
            continue
        if not event.body.startswith(ROW_EVENT_PREFIX):
            return
        row = decode_row(event.body)
        if row.layout != "wide" or translator.extract_findings(row).dated:
            return
        yield event, row
