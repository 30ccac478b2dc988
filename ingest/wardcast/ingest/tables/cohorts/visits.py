"""Reads a cohort's table for commands that score each row, such as `wardcast predict`.

Each row becomes a *visit*: its patient's facts (the values read for the model's variables), and the time at which to
score them. That is by default the start of the episode, the patient's period at risk. Unlike in fitting, the rows keep
their order, none is left out, and the outcome columns are not read.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Floats, Ints, Mask
from wardcast.distinct_rows import find_distinct_rows
from wardcast.errors import WardcastError
from wardcast.features.fact_window import summarise_patients
from wardcast.features.layout import Layout
from wardcast.ingest.files.input_files import split_files
from wardcast.ingest.files.listing import find_one_table
from wardcast.ingest.files.sources import DataSource, path_of
from wardcast.ingest.items import ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.bindings import find_report_of_column
from wardcast.ingest.tables.cohorts.coded_facts import CodedFacts, lay_out_facts
from wardcast.ingest.tables.cohorts.plain_rows import ANY_PATIENT, CohortReader, PlainRows
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.ingest.tables.parsing.cells import is_yes_or_no
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.ingest.tables.parsing.durations import UNDATED_EPISODE_START
from wardcast.ingest.tables.parsing.headings import column_role, plain_name
from wardcast.ingest.tables.rows import TableRow
from wardcast.progress import report_progress
from wardcast.records.deferred_references import QuotedFact
from wardcast.records.events import Event
from wardcast.records.facts import VARIABLE, Fact, base_variable_name
from wardcast.records.times import NEVER, parse_instant
from wardcast.spec.schema import ModelSpec
from wardcast.studies.prediction.visits import TableVisits


class _WholeRow(NamedTuple):
    """What a row that is not plain gives."""

    refusal: str | None
    facts: Sequence[Fact] = ()
    quotes: Sequence[QuotedFact] = ()
    patient: str | None = None  # None if it is scored alone, as an undated row is, whatever its id
    time: int = NEVER  # when its values were taken; NEVER for the start of the episode


def read_wide_table(source: DataSource, encoding: str | None, site: Site) -> WideTable:
    """Return the one table in a source. Raise if it has no rows, or is not a table with a column for each variable."""
    file = find_one_table(source)
    table = WideTable.read(file, encoding, site)
    if table:
        return table
    first_refusal = None
    for chunk in split_files([file], lambda *_: None, encoding, site=site):
        for event in chunk:
            if isinstance(event, Event):
                raise WardcastError(
                    f"{path_of(source)} is not a table with a column for each variable. "
                    "To score events, use `wardcast replay --predictions`."
                )
            first_refusal = first_refusal or event.refusals[0]
    if first_refusal:
        raise WardcastError(f"{first_refusal.where}: {first_refusal.reason}")
    raise WardcastError(f"{path_of(source)} has no rows under its headings.")


def read_visits(layout: Layout, site: Site, table: WideTable) -> tuple[TableVisits, list[str]]:
    """Return a visit for each row of a table, and the model's input variables for which it has no column.

    A row that cannot be read keeps its place, with the reason. If no row can be read, the first reason is raised.
    """
    spec = layout.spec
    reader = CohortReader(layout, site, table, is_scoring=True)
    plain = reader.read_plain_rows()
    patient_ids, is_plain = _find_plain_patients(reader, plain)
    times = _find_plain_times(spec, plain)

    whole_rows = {row: _WholeRow(letter.refusals[0].reason) for row, letter in table.refuse_misaligned_rows().items()}
    for row in np.flatnonzero(~is_plain).tolist():
        report_progress("Reading rows", row, len(table))
        whole_row = whole_rows[row] = whole_rows.get(row) or _read_whole_row(spec, reader, table, row)
        times[row] = whole_row.time
        if whole_row.patient:
            patient_ids[row] = whole_row.patient
    whole_codes = np.zeros(len(table), np.int64)
    whole_codes[list(whole_rows)] = np.arange(len(whole_rows)) + 1
    whole_facts = CodedFacts.from_lists(layout, [(), *(row.facts for row in whole_rows.values())], whole_codes)
    facts, offsets = lay_out_facts([whole_facts, *(group.only_for(is_plain) for group in plain.facts)])
    patients = np.arange(len(table))
    if patient_ids:
        facts, offsets, patients = _gather_by_patient(facts, offsets, patient_ids)
    absent_variables = _list_absent_variables(layout, reader.translator, table, facts)

    refusals = {row: whole_row.refusal for row, whole_row in whole_rows.items() if whole_row.refusal}
    is_read = np.ones(len(table), np.bool_)
    is_read[list(refusals)] = False
    # At a later visit, an empty cell is not unknown: an earlier row may have given the answer.
    unanswered = {
        name: is_empty & is_read & (times == NEVER)
        for name, is_empty in _find_empty_answers(spec, reader.translator, table, is_read).items()
    }
    quotes = defaultdict[int, list[QuotedFact]](list)
    for row in sorted(whole_rows):
        quotes[int(patients[row])] += whole_rows[row].quotes

    if patient_ids:  # one row alone has too few readings to summarise
        facts, offsets = summarise_patients(layout, facts, offsets)
    visits = TableVisits(table.locate, facts, offsets, patients, times, unanswered, refusals, quotes)
    visits = _add_rows_above_header(visits, table)
    if len(visits.refusals) == len(visits):
        raise WardcastError(f"{visits.locate(0)}: {visits.refusals[0]}")
    return visits, absent_variables


def _find_plain_patients(reader: CohortReader, plain: PlainRows) -> tuple[dict[int, str], Mask]:
    """Return the patient of each plain row that is dated, and which rows are still plain: a bad id is refused."""
    is_dated = np.array([bool(context and context.findings.dated) for context in plain.contexts])[plain.context_codes]
    dated_rows = np.flatnonzero(plain.is_plain & is_dated).tolist()
    all_ids = reader.list_patients() if dated_rows else []
    patient_ids = {row: patient_id for row in dated_rows if (patient_id := all_ids[row])}
    is_plain = plain.is_plain & ~is_dated
    is_plain[list(patient_ids)] = True
    return patient_ids, is_plain


def _find_plain_times(spec: ModelSpec, plain: PlainRows) -> Ints:
    times = [
        _find_visit_time(spec, context.findings, [*context.facts, context.witness]) if context else NEVER
        for context in plain.contexts
    ]
    row_times: Ints = np.array(times, np.int64)[plain.context_codes]
    return row_times


def _read_whole_row(spec: ModelSpec, reader: CohortReader, table: WideTable, row_number: int) -> _WholeRow:
    try:
        row = reader.translator.extract_findings(table.build_row(row_number))
    except WardcastError as error:
        return _WholeRow(f"This row {error}")
    if not row.dated:
        cells = {heading: cell for heading, cell in row.row.items() if column_role(heading) != "patient"}
        row = replace(row, row=cells, name=ANY_PATIENT)

    item = reader.read_findings(row, table.locate(row_number))
    resources = [resource for resource in resources_of(item) if resource.facts]
    facts = list(dict.fromkeys(fact for resource in resources for fact in resource.facts))
    quotes = [quote for resource in resources for quote in resource.quotes]
    patient = resources[0].patient if row.dated and resources else None
    if refusal := refusal_of(item):
        return _WholeRow(refusal.reason, facts, quotes, patient)
    if not facts:
        return _WholeRow("This row has no value that the model reads.")
    if unread_reason := ignored_reason_of(item):
        return _WholeRow(f"This row has {unread_reason}.", facts, quotes, patient)
    return _WholeRow(None, facts, quotes, patient, _find_visit_time(spec, row, facts))


def _find_visit_time(spec: ModelSpec, row: TableRow, facts: Sequence[Fact]) -> int:
    """Return when a row's values were taken, in ms since the epoch, or NEVER for the start of the episode."""
    if not row.dated:
        return NEVER
    is_placed_by_offset = row.row.get(spec.episode.starts) == UNDATED_EPISODE_START  # by `table.visit`
    if spec.table.visit and is_placed_by_offset and "time" in row.row:
        return parse_instant(row.row["time"])
    observed = (fact for fact in facts if spec.variables[base_variable_name(fact.variable)].resource == "Observation")
    return max((fact.effective for fact in observed), default=NEVER)


def _gather_by_patient(facts: Floats, offsets: Ints, patient_ids: dict[int, str]) -> tuple[Floats, Ints, Ints]:
    """Regroup the rows' facts by patient, without repeats. Return them, their offsets and each row's patient.

    A row with no id is a patient of its own.
    """
    row_count = len(offsets) - 1
    patients = np.arange(row_count)
    patients[list(patient_ids)] = row_count + CodedColumn.from_cells(patient_ids.values()).codes
    _, patients = np.unique(patients, return_inverse=True)
    owners = patients.repeat(np.diff(offsets))
    kept = find_distinct_rows(len(facts), [owners, *facts.T]).examples  # which come in the owners' order
    return facts[kept], owners[kept].searchsorted(np.arange(patients.max() + 2)), patients


def _list_input_variables(spec: ModelSpec) -> list[str]:
    return list(dict.fromkeys(name for node in spec.nodes.values() for name in node.variables))


def _find_empty_answers(
    spec: ModelSpec, translator: CohortTranslator, table: WideTable, is_read: Mask
) -> dict[str, Mask]:
    """Return the empty cells of each diagnosis or treatment whose columns hold nothing but yes and no.

    There, an empty cell says that nobody knows. In a column of dates, it says that the thing never happened.
    """
    header = table.cells.header
    columns_by_name = defaultdict[str, list[int]](list)
    for index, heading in enumerate(header):
        if new_heading := translator.translate_heading(heading, is_scoring=True):
            columns_by_name[plain_name(new_heading)].append(index)
    empty_cells = {}
    for name in _list_input_variables(spec):
        indexes = columns_by_name.get(name.casefold())
        if indexes and spec.variables[name].is_occurrence:
            combinations, codes = table.cells.list_combinations(indexes)
            headings = [header[index] for index in indexes]
            parts = (table.build_part(headings, combinations[code]) for code in np.unique(codes[is_read]).tolist())
            if all(is_yes_or_no(cell) for part in parts for cell in translator.extract_findings(part).row.values()):
                empty_cells[name] = np.any([table.find_blanks(index) for index in indexes], axis=0)
    return empty_cells


def _list_absent_variables(layout: Layout, translator: CohortTranslator, table: WideTable, facts: Floats) -> list[str]:
    """Return the model's input variables that have neither a column nor a fact."""
    spec = layout.spec
    columns = {plain_name(translator.variable_for_heading(heading)) for heading in table.cells.header if heading}
    fact_counts = np.bincount(facts[:, VARIABLE].astype(np.intp), minlength=len(layout.variable_numbers))
    supplied = {name for name, number in layout.variable_numbers.items() if fact_counts[number]}
    for column in columns:
        report = find_report_of_column(spec, column)
        if report and (text := spec.variables[report].text):
            supplied.update(text.findings)

    def name_column(variable_name: str) -> str:
        return "age" if spec.variables[variable_name].element == "birthDate" else variable_name.casefold()

    return [name for name in _list_input_variables(spec) if name not in supplied and name_column(name) not in columns]


def _add_rows_above_header(visits: TableVisits, table: WideTable) -> TableVisits:
    """Return the visits after one that is refused, and has no facts, for each row above the headings."""
    refusals = [letter.refusals[0] for letter in table.refuse_rows_above_header()]
    count = len(refusals)
    if not count:
        return visits
    nobody = len(visits.offsets) - 1
    return TableVisits(
        locate=lambda row: refusals[row].where if row < count else visits.locate(row - count),
        facts=visits.facts,
        offsets=np.pad(visits.offsets, (0, 1), "edge"),
        patients=np.pad(visits.patients, (count, 0), constant_values=nobody),
        times=np.pad(visits.times, (count, 0), constant_values=NEVER),
        unanswered={name: np.pad(is_empty, (count, 0)) for name, is_empty in visits.unanswered.items()},
        refusals={row: refusal.reason for row, refusal in enumerate(refusals)}
        | {count + row: reason for row, reason in visits.refusals.items()},
        quotes=visits.quotes,
    )
