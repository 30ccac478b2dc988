"""Reads a cohort's table by column, for the rows in which nothing is refused. Its callers read the other rows whole.

It has no rules of its own. Each distinct cell of a variable's column is given to the usual reader, as a row with
nothing else in it. So is each distinct *context* (see `column_groups`), beside one cell that is known to be good, the
*witness*. That keeps the row from being empty, and its fact shows what time the context gives to a measurement.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, compress
from math import nan
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.fhir.resource_types.patients import read_birth_facts
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.bindings import ColumnBinder, ColumnBinding
from wardcast.ingest.tables.cohorts.coded_facts import CodedFacts
from wardcast.ingest.tables.cohorts.column_groups import ColumnGroups, VariableColumns, group_columns
from wardcast.ingest.tables.cohorts.translation import CohortTranslator
from wardcast.ingest.tables.cohorts.wide_table import WideTable
from wardcast.ingest.tables.entries import RowEntry, RowEntryReader
from wardcast.ingest.tables.formats.wide import read_wide_row, reads_age_as_birth_date
from wardcast.ingest.tables.parsing.cells import normalise_number
from wardcast.ingest.tables.parsing.durations import (
    UNDATED_EPISODE_START,
    birth_date_from_age,
    holds_age_in_years,
    unmask_age,
)
from wardcast.ingest.tables.parsing.headings import parse_heading
from wardcast.ingest.tables.row_events import name_patient
from wardcast.ingest.tables.row_reader import ParsedRow, RowReader
from wardcast.ingest.tables.rows import TableRow
from wardcast.progress import report_progress
from wardcast.records.facts import VALUE, VARIABLE, Fact, pack_facts
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER, parse_instant
from wardcast.spec.schema import CohortTableSpec

ANY_PATIENT = "row"
"""The id under which a row is read where it does not matter whose it is."""

_BARE_NUMBER = re.compile(r"-?[0-9]{1,20}(?:[.,][0-9]{1,30})?")

_MIN_NUMBERS_FOR_SHORTCUT = 3
_MAX_FACTS_TO_SPLIT = 2
"""A spool notes when each resource's first and last facts were known, so one with two may as well be two resources."""

_Converter = Callable[[str], float]
"""Returns the value of a cell's fact. For a cell that needs the usual reader, it returns NaN or raises."""


class RowContext(NamedTuple):
    """What some rows' context gives."""

    findings: TableRow  # with the witness. For scoring, it is in the model's own names
    facts: list[Fact]  # without the witness's
    witness: Fact
    whole_resources: list[Resource]  # for learning, those that say more than their facts, which are not in `facts`


@dataclass(frozen=True, eq=False)
class PlainRows:
    """What was read by column. It says nothing of a row that is not plain."""

    is_plain: Mask
    facts: list[CodedFacts]
    contexts: list[RowContext | None]
    context_codes: Ints  # each row's place in `contexts`


class _Readings(NamedTuple):
    """What each distinct combination of one variable's cells gives."""

    facts: Floats  # (facts, 4), in the combinations' order
    counts: Ints
    is_plain: Mask


class _Witness(NamedTuple):
    """The cells of one variable that give exactly one fact."""

    headings: list[str]
    cells: Sequence[str]
    variable: str


class CohortReader:
    """Reads one table for one model and site: to learn from or, with `is_scoring`, without its outcomes."""

    def __init__(self, layout: Layout, site: Site, table: WideTable, *, is_scoring: bool) -> None:
        self._layout = layout
        self._table = table
        self._is_scoring = is_scoring
        self.translator = CohortTranslator(layout.spec)
        # The row reader is given rows that are already translated, so its model must have no `table` section.
        spec_without_table = layout.spec.model_copy(update={"table": CohortTableSpec()})
        self._mapping = FeedMapping(Layout(spec_without_table), site, None)
        self._row_reader = RowReader(self._mapping, self._mapping)
        self._entry_reader = RowEntryReader(self._mapping)
        self._observations = ObservationReader(self._mapping)
        self._find_binding = cache(ColumnBinder(self._mapping).find_binding)
        self._groups = group_columns(layout.spec, table, self.translator, self._bind_column, is_scoring=is_scoring)

    @cached_property
    def _learning_reader(self) -> RowReader:
        """The reader that a fit uses, which translates a row itself."""
        mapping = FeedMapping(self._layout, self._mapping.site, None)
        return RowReader(mapping, mapping)

    def read_findings(self, findings: TableRow, where: str = "") -> EventItem:
        """Read a row, or a part of one, that is in the model's own names."""
        return self._row_reader.read(ParsedRow(findings, where), NEVER, None)

    def read_plain_rows(self, is_wanted: Mask | None = None) -> PlainRows:
        """Return the facts of the wanted rows that line up with the headings, have a finding and have no fault."""
        groups = self._groups
        row_count = len(self._table)
        no_rows = PlainRows(np.zeros(row_count, np.bool_), [], [None], np.zeros(row_count, np.int64))
        is_plain = np.ones(row_count, np.bool_) if is_wanted is None else is_wanted.copy()
        is_plain[list(self._table.cells.misfits)] = False
        if not is_plain.any():
            return no_rows
        has_witness = np.zeros(row_count, np.bool_)
        witness = None
        variable_facts = []
        for columns in groups.variables:
            combinations, codes = self._table.cells.list_combinations(columns.indexes)
            headings = [self._table.cells.header[index] for index in columns.indexes]
            readings = self._read_variable(headings, combinations)
            variable_facts.append(CodedFacts(readings.facts, readings.counts, codes))
            is_plain &= readings.is_plain[codes]
            if _can_be_witness(columns, groups) and 1 in readings.counts:
                has_witness |= readings.counts[codes] > 0
                if witness is None:
                    cells = combinations[readings.counts.tolist().index(1)]
                    [fact] = self._read_alone(self._translate_alone(headings, cells)) or []
                    witness = _Witness(headings, cells, fact.variable)
        if witness is None:
            return no_rows

        is_plain &= has_witness
        combinations, context_codes = self._table.cells.list_combinations(groups.context)
        headings = [self._table.cells.header[index] for index in groups.context]
        contexts: list[RowContext | None] = [None] * len(combinations)
        for code in np.unique(context_codes[is_plain]).tolist():
            report_progress("Reading the table", code, len(combinations))
            contexts[code] = self._read_context(headings, combinations[code], witness)
        is_plain &= np.array([context is not None for context in contexts])[context_codes]
        if groups.has_times:
            times = _list_measurement_times(contexts)[context_codes]
            variable_facts = [
                coded._replace(times=times) if columns.is_measurement else coded
                for columns, coded in zip(groups.variables, variable_facts, strict=True)
            ]
        context_facts = [context.facts if context else [] for context in contexts]
        facts = [CodedFacts.from_lists(self._layout, context_facts, context_codes), *variable_facts]
        return no_rows if _share_variables(facts) else PlainRows(is_plain, facts, contexts, context_codes)

    def list_patients(self) -> list[str]:
        """Return the id of each row's patient, which is empty if it has no valid one."""
        table = self._table
        headings = [table.cells.header[index] for index in self._groups.patient]
        combinations, codes = table.cells.list_combinations(self._groups.patient)
        parts = [self.translator.extract_findings(table.build_part(headings, cells)) for cells in combinations]
        if not table.template.name:
            patient_ids: list[str] = np.array(list(map(self._find_patient, parts)), np.object_)[codes].tolist()
            return patient_ids
        names = (name_patient(table.template.name, row) for row in range(len(table)))
        rows = (replace(parts[code], name=name) for code, name in zip(codes.tolist(), names, strict=True))
        return list(map(self._find_patient, rows))

    def _bind_column(self, name: str) -> ColumnBinding | None:
        return self._find_binding(name, None, None)

    def _find_patient(self, findings: TableRow) -> str:
        try:
            return self._row_reader.find_patient(findings)
        except WardcastError:
            return ""

    def _read_variable(self, headings: list[str], combinations: Sequence[Sequence[str]]) -> _Readings:
        """Return the facts of each combination of one variable's cells."""
        first_cells = [cells[0] for cells in combinations]
        is_number = np.zeros(len(combinations), np.bool_)
        if len(headings) == 1:
            is_number[:] = list(map(bool, map(_BARE_NUMBER.fullmatch, first_cells)))
            is_number &= ~np.array(self.translator.find_recoded(headings[0], first_cells))
        numbers = np.full((len(combinations), 4), np.nan)
        if is_number.sum() >= _MIN_NUMBERS_FOR_SHORTCUT:
            numbers[is_number] = self._read_numbers(headings[0], list(compress(first_cells, is_number)))

        is_read = ~np.isnan(numbers[:, VALUE])
        other_codes = np.flatnonzero(~is_read).tolist()
        others = [self._read_alone(self._translate_alone(headings, combinations[code])) for code in other_codes]
        counts = np.ones(len(combinations), np.int64)
        counts[other_codes] = [len(facts or ()) for facts in others]
        other_facts = chain.from_iterable(filter(None, others))
        all_facts = np.repeat(numbers, counts, axis=0)
        all_facts[np.repeat(~is_read, counts)] = pack_facts(other_facts, self._layout.variable_numbers)
        is_read[other_codes] = [facts is not None for facts in others]
        return _Readings(all_facts, counts, is_read)

    def _read_numbers(self, heading: str, cells: list[str]) -> Floats:
        """Return cell x 4: the one fact that each of a column's bare numbers gives, or NaN if it may give another.

        The usual reader is shown the first that it accepts. The rest take only those of its steps that depend on them.
        """
        packed = np.full((len(cells), 4), np.nan)
        for cell in cells:
            findings = self._translate_alone([heading], [cell])
            if facts := self._read_alone(findings):
                convert = self._find_converter(findings, facts[0].variable) if len(facts) == 1 else None
                if convert:
                    packed[:] = pack_facts(facts, self._layout.variable_numbers)
                    packed[:, VALUE] = list(_convert_each(convert, cells))
                break
        return packed

    def _translate_alone(self, headings: Sequence[str], cells: Sequence[str]) -> TableRow:
        part = self._table.build_part(headings, cells)
        part.dated = False
        part.name = ANY_PATIENT
        return self.translator.extract_findings(part)

    def _read_alone(self, findings: TableRow) -> list[Fact] | None:
        """Return the facts of one variable's cells, less the start that any row gives, or None if not plain."""
        if not findings.row:
            return []
        item = self.read_findings(findings)
        if refusal_of(item) or ignored_reason_of(item):
            return None
        start_variable = self._layout.spec.episode.starts
        resources = resources_of(item)
        from_cells = [
            resource for resource in resources if all(fact.variable != start_variable for fact in resource.facts)
        ]
        has_one_start = len(from_cells) == len(resources) - 1
        holds_only_facts = all(resource.facts and not resource.deferred for resource in from_cells)
        if not (has_one_start and holds_only_facts) or _has_repeats(from_cells):
            return None
        return [fact for resource in from_cells for fact in resource.facts]

    def _find_converter(self, findings: TableRow, variable_name: str) -> _Converter | None:
        """Return what gives the value of a bare number in the column of one cell, if it is an age or a measurement."""
        mapping = self._mapping
        [heading] = findings.row
        name, unit = parse_heading(heading)
        if name == "age" and reads_age_as_birth_date(mapping.spec):
            start = parse_instant(UNDATED_EPISODE_START)

            def convert_age(cell: str) -> float:
                facts = read_birth_facts(mapping, birth_date_from_age(findings, start, unit, cell))
                return facts[0].value if facts else nan

            return convert_age

        variable = mapping.spec.variables[variable_name]
        entry = next(read_wide_row(self._entry_reader, findings, {}, self._bind_column))
        if not (isinstance(entry, RowEntry) and variable.is_measurement and variable.is_number) or variable.answers:
            return None
        binding = self._observations.match_variable(entry.code, ())
        assert binding  # it has given a fact
        to_model_unit: Callable[[float], float] = partial(mapping.values.convert_without_unit, binding)
        if entry.unit is not None:
            to_model_unit = self._observations.values.unit_converter(binding, None, None, entry.unit)
        may_be_masked = holds_age_in_years(variable_name)
        has_decimal_point = findings.decimal in (".", None)

        def convert_measurement(cell: str) -> float:
            if may_be_masked and unmask_age(cell) != cell:
                return nan
            is_normal = has_decimal_point and "," not in cell
            return to_model_unit(float(cell if is_normal else normalise_number(cell, findings.decimal)))

        return convert_measurement

    def _read_context(self, headings: list[str], cells: Sequence[str], witness: _Witness) -> RowContext | None:
        """Return what one combination of the context's cells gives, or None if its rows are not plain."""
        part = self._table.build_part([*headings, *witness.headings], [*cells, *witness.cells])
        part.blank += self._groups.unread_follow_ups
        part.name = ANY_PATIENT
        if self._is_scoring:
            try:
                part = self.translator.extract_findings(part)
            except WardcastError:
                return None
            item = self.read_findings(part)
        else:
            item = self._learning_reader.read(ParsedRow(part, ""), NEVER, None)
        resources = resources_of(item)
        if refusal_of(item) or ignored_reason_of(item) or _has_repeats(resources):
            return None
        facts: list[Fact] = []
        whole_resources = []
        for resource in resources:
            if not (resource.facts or resource.deferred) or resource.links:
                return None
            if self._is_scoring or (len(resource.facts) <= _MAX_FACTS_TO_SPLIT and not resource.deferred):
                facts += resource.facts
            else:
                whole_resources.append(resource)
        witnessed = [fact for fact in facts if fact.variable == witness.variable]
        if len(witnessed) != 1:
            return None
        facts.remove(witnessed[0])
        return RowContext(part, facts, witnessed[0], whole_resources)


def _has_repeats(resources: Sequence[Resource]) -> bool:
    """Return whether two resources have the same key or the same fact, which the reading of a whole row settles."""
    facts = [fact for resource in resources for fact in resource.facts]
    return len({resource.key for resource in resources}) < len(resources) or len(set(facts)) < len(facts)


def _share_variables(groups: Sequence[CodedFacts]) -> bool:
    """Return whether two groups give facts of one variable, as a drug may that belongs to two sets."""
    variables = np.concatenate([np.unique(group.facts[:, VARIABLE]) for group in groups])
    return len(np.unique(variables)) < len(variables)


def _convert_each(convert: _Converter, cells: Sequence[str]) -> Iterator[float]:
    for cell in cells:
        try:
            yield convert(cell)
        except WardcastError:
            yield nan


def _can_be_witness(columns: VariableColumns, groups: ColumnGroups) -> bool:
    return columns.is_measurement or not (columns.is_timed or groups.has_times)


def _list_measurement_times(contexts: Sequence[RowContext | None]) -> Floats:
    """Return context x 2: the effective and the known time that each gives to a measurement."""
    return np.array([(context.witness.effective, context.witness.known) if context else (0, 0) for context in contexts])
