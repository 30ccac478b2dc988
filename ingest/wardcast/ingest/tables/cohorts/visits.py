"""A cohort's rows, in order, to be scored."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.input_files import find_files, split_files
from wardcast.ingest.items import refusal_of, resources_of
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.parsing.cells import is_yes_or_no
from wardcast.ingest.tables.parsing.headings import column_role, parse_heading
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX, TableRow, decode_row, encode_row
from wardcast.records.events import DeadLetter, Event
from wardcast.records.facts import Fact, base_variable_name
from wardcast.records.times import parse_instant
from wardcast.spec.schema import CohortTableSpec, ModelSpec
from wardcast.studies.predict import TableVisit


@dataclass(frozen=True)
class _ReadRow:
    where: str
    patient: str = ""
    time: int | None = None
    blank: list[str] = field(default_factory=list)
    refusal: str | None = None


def read_visits(reader: EventReader, path: Path, encoding: str | None) -> tuple[list[TableVisit], list[str]]:
    """Return a visit for each row, and the variables that the model reads and the table has no column for.

    A row that cannot be read keeps its place, with the reason. If none can be read, raise the first one's.
    """
    if path.is_dir():
        raise WardcastError(f"{path} is a folder. Give one table, since its rows are numbered in the output.")
    layout = reader.layout
    table = _Table(layout.spec, reader.site)
    rows = []
    for chunk in split_files(find_files([path]), lambda *_: None, encoding):
        for piece in chunk:
            if isinstance(piece, DeadLetter):
                rows.append(_ReadRow(piece.refusals[0].where, refusal=piece.refusals[0].reason))
            else:
                rows.append(table.read(piece.where, _wide_row(piece, path)))
    if not rows:
        raise WardcastError(f"{path} has no rows under its headings.")
    if all(row.refusal for row in rows):
        raise WardcastError(f"{rows[0].where}: {rows[0].refusal}")
    facts = {patient: facts_to_array(layout, set(table.facts[patient])) for patient in {row.patient for row in rows}}
    flags = table.flag_columns()
    visits = []
    for row in rows:
        blank = [parse_heading(heading)[0] for heading in row.blank] if row.time is None else []
        unknown = [flags[name] for name in blank if name in flags]
        visits.append(TableVisit(row.where, facts[row.patient], row.time, unknown, row.refusal))
    return visits, table.absent_variables()


def _wide_row(event: Event, path: Path) -> TableRow:
    if event.body.startswith(ROW_EVENT_PREFIX) and (row := decode_row(event.body)).layout == "wide":
        return row
    raise WardcastError(
        f"{path} is not a table with a column for each variable. To score events, use `wardcast replay --predictions`."
    )


class _Table:
    """Reads rows, and gathers each patient's facts and what the columns hold."""

    def __init__(self, spec: ModelSpec, site: Site) -> None:
        self._spec = spec
        self._cohort = CohortTranslator(spec)
        # It is given rows that are already in the model's names, so it must not follow the `table` section again.
        self._reader = EventReader(Layout(spec.model_copy(update={"table": CohortTableSpec()})), site)
        self._inputs = list(dict.fromkeys(name for node in spec.nodes.values() for name in node.variables))
        self._headings: set[str] = set()
        self._not_flags: set[str] = set()
        self.facts: defaultdict[str, list[Fact]] = defaultdict(list)

    def read(self, where: str, row: TableRow) -> _ReadRow:
        self._headings.update(
            parse_heading(self._cohort.variable_for_heading(heading))[0] for heading in (*row.row, *row.blank)
        )
        try:
            row = self._cohort.extract_findings(row)
        except WardcastError as error:
            return _ReadRow(where, refusal=f"This row {error}")
        if not row.dated:  # it is scored alone, so its id does not matter
            cells = {heading: cell for heading, cell in row.row.items() if column_role(heading) != "patient"}
            row = replace(row, row=cells, name="row")
        [item] = self._reader.read(encode_row(row), where)
        resources = [resource for resource in resources_of(item) if resource.facts]
        patient = (resources[0].patient if row.dated and resources else None) or where
        facts = [fact for resource in resources for fact in resource.facts]
        self.facts[patient] += facts
        if refusal := refusal_of(item):
            return _ReadRow(where, patient, refusal=refusal.reason)
        if not facts:
            return _ReadRow(where, patient, refusal="This row has no value that the model reads.")
        self._not_flags.update(parse_heading(heading)[0] for heading, cell in row.row.items() if not is_yes_or_no(cell))
        return _ReadRow(where, patient, self._time(row, facts), row.blank)

    def _time(self, row: TableRow, facts: list[Fact]) -> int | None:
        """Return when a dated row's values were taken; None for the start of the episode."""
        if not row.dated:
            return None
        if self._spec.table.visit and "time" in row.row:
            return parse_instant(row.row["time"])
        variables = self._spec.variables
        measured = (fact for fact in facts if variables[base_variable_name(fact.variable)].resource == "Observation")
        return max((fact.effective for fact in measured), default=None)

    def flag_columns(self) -> dict[str, str]:
        """Return the occurrences that the table gives as yes and no, by heading.

        Among dates, an empty cell says that it never happened. Among yes and no, it says that nobody knows.
        """
        occurrences = (name for name in self._inputs if self._spec.variables[name].is_occurrence)
        return {name.casefold(): name for name in occurrences if name.casefold() not in self._not_flags}

    def absent_variables(self) -> list[str]:
        recorded = {fact.variable for facts in self.facts.values() for fact in facts}
        return [name for name in self._inputs if name not in recorded and self._heading(name) not in self._headings]

    def _heading(self, variable: str) -> str:
        return "age" if self._spec.variables[variable].element == "birthDate" else variable.casefold()
