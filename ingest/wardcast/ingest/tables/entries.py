"""Turns an entry, which is one thing that a table's row says, into a resource with facts.

The modules in `formats` reduce each layout to entries: one for a long table's row, and one for each cell of a wide
table's. This module builds FHIR elements from an entry and hands them to the FHIR readers, so that a table follows the
same rules for codes, units and times. It also makes up the resource's key, since a table's rows seldom have ids. A
*fact* is one value of a variable of the model, with when it was true and when it became known. A resource's `deferred`
data gives facts only together with other resources, as a visit's period dates a diagnosis that has no time.

Errors have no subject ("has no time ..."), because `row_reader` puts "This row" before them.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from msgspec import msgpack
from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import (
    IGNORED_STAGE_REASONS,
    NO_VALUE_REASON,
    ResourceContent,
    parse_status,
    unmapped_code_reason,
)
from wardcast.ingest.fhir.elements import (
    CodeableConcept,
    Coding,
    Condition,
    Observation,
    Period,
    Quantity,
    extract_codes,
)
from wardcast.ingest.fhir.resource_types.conditions import PAST_HISTORY_REASON, read_condition
from wardcast.ingest.fhir.resource_types.encounters import read_stay_facts
from wardcast.ingest.fhir.resource_types.locations import build_unit_period
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.fhir.resource_types.patients import (
    read_birth_facts,
    read_death_facts,
    read_disposition_facts,
    read_sex_facts,
)
from wardcast.ingest.items import IgnoredItem, content_id
from wardcast.ingest.mapping.codes import ANY_SYSTEM, VARIABLE_NAME_SYSTEM
from wardcast.ingest.mapping.demographics import RACE_ELEMENTS, read_group
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.timestamps import drop_placeholder_date, drop_placeholder_end
from wardcast.ingest.mapping.values import split_quantity
from wardcast.ingest.reports.attachments import ReportText
from wardcast.ingest.reports.facts import add_text_findings
from wardcast.ingest.tables.parsing.cells import YES_WORDS, is_yes_or_no, means_zero, normalise_code, normalise_number
from wardcast.ingest.tables.parsing.dates import is_midnight, split_date_and_time, to_iso_8601
from wardcast.ingest.tables.parsing.statuses import HISTORY_STATUS, RESOLVED_STATUS
from wardcast.ingest.tables.rows import TableRow
from wardcast.ingest.tables.treatment_entries import read_action, read_amount, says_running
from wardcast.ingest.treatments.actions import Action, find_action, refine_by_route
from wardcast.ingest.treatments.facts import TreatmentRecord, read_treatment_content
from wardcast.ingest.treatments.matching import collect_names, match_treatment, report_unmatched
from wardcast.records.deferred_references import EncounterPeriod, LocationReference
from wardcast.records.facts import AT_DISCHARGE, Fact, end_fact_name
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import NEVER
from wardcast.scoring.patient_banner import join_display_text

_PATIENT_ELEMENTS = ("gender", "birthDate", "deceased", *RACE_ELEMENTS)
UNIT_ELEMENT = "unit"
"""The kind of an entry that only names the patient's unit, as a cohort's column may. Only an audit reads it."""
_PAST_STATUSES = (RESOLVED_STATUS, HISTORY_STATUS)
_SEX_BY_LETTER = {"f": "female", "m": "male", "w": "female"}
_UNSTATED_SEXES = ("", "u", "o", "unknown", "other")
_END_FACT_SUFFIX = end_fact_name("")
_DATE_LENGTH = len("2025-03-04")
_UTC_OFFSET = re.compile(r"(?<=:\d\d)(?:\.\d+)?(Z|[+-][\d:]+)$")

_MAX_REMEMBERED_CELLS = 50_000


class RowEntry(NamedTuple):
    """One measurement, stay, diagnosis, treatment or detail of a patient. Its values and times are still text."""

    kind: str  # a resource type, "Medication" for any of the types for drugs, or an element of Patient
    code: CodeableConcept = CodeableConcept()
    value: str | None = None
    coded_value: CodeableConcept | None = None
    unit: str | None = None
    time: str | None = None  # when it was effective, or began
    end: str | None = None
    known: str | None = None  # when it was issued or recorded
    status: str | None = None  # as `find_fhir_status` returns it
    locations: tuple[str, ...] = ()  # the names of a stay's place
    place: str | None = None  # what an audit calls that place's unit
    resource_id: str | None = None
    visit_key: str | None = None  # the key of the Encounter that it is part of
    is_revisable: bool = False  # whether a row with no id may correct or withdraw another of the same time
    has_zero_placeholder: bool = False  # whether the value is in words, and the row's numeric column has 0
    route: str | None = None  # how a drug was given, or its form, in words or as a code
    action: str | None = None  # what a medication chart says was done, such as "stop" or "rate change"
    disposition: CodeableConcept | str | None = None  # where a stay's patient went afterwards, such as "Expired"
    coded_variables: tuple[str, ...] = ()  # for a report's text: those that its row has other cells for


EntryResult = RowEntry | IgnoredItem | WardcastError
"""What one part of a row gives: an entry, the reason that it is ignored, or the reason that it is refused."""


class RowEntryReader:
    """Turns entries into resources, for one model and site."""

    def __init__(self, mapping: FeedMapping) -> None:
        self.mapping = mapping
        self._observations = ObservationReader(mapping)
        self.fast_path = ObservationFastPath(mapping, self._observations)
        self._cohort_contents: dict[tuple[RowEntry, str | None, str | None], ResourceContent] = {}

    def read(self, row: TableRow, patient_id: str, entry: RowEntry) -> tuple[Resource | None, ResourceContent]:
        """Return an entry's resource, and its content, which holds the reasons for anything ignored or refused.

        An entry that withdraws an earlier one gives a tombstone: a resource with the same key and no facts. The
        resource is None if the entry neither adds nor takes back anything.
        """
        if entry.status == HISTORY_STATUS and entry.kind in ("Observation", "Encounter"):
            return None, ResourceContent(ResourceStatus.FINAL, None, ignored_reason=PAST_HISTORY_REASON)
        stage = ResourceStatus.FINAL if entry.status in _PAST_STATUSES else parse_status(entry.status)
        if entry.action and find_action(entry.action) == Action.NOT_GIVEN:
            stage = ResourceStatus.WITHDRAWN
        # A registered test may have been collected, which the FHIR reader judges.
        is_registered_test = entry.kind == "Observation" and entry.status == "registered" and self._is_test(entry)
        if stage in IGNORED_STAGE_REASONS and not is_registered_test:  # planned or withdrawn
            content = ResourceContent(stage, None, ignored_reason=IGNORED_STAGE_REASONS[stage])
            key_content = self._read_as_first_sent(row, entry) if stage == ResourceStatus.WITHDRAWN else content
        else:
            # A survey counts each unmapped code as it is read, so it must see every cell.
            is_cohort_cell = row.layout == "wide" and not row.dated and self.mapping.survey is None
            read_content = self._read_cohort_content if is_cohort_cell else self._read_content
            content = read_content(row, entry, stage)
            key_content = content

        is_correction_or_withdrawal = stage >= ResourceStatus.CORRECTED
        if content.ignored_reason:
            # It has no facts, but it may replace a version that had some, or give a visit's period to its diagnoses.
            is_identifiable = (
                entry.resource_id or entry.kind in _PATIENT_ELEMENTS or (entry.is_revisable and key_content.facts)
            )
            if not (is_identifiable and (content.deferred or is_correction_or_withdrawal)):
                return None, content

        key, series = _make_key_and_series(row, patient_id, entry, key_content, stage)
        version = ResourceVersion(
            updated=None,
            issued=content.issued,
            number=None,
            stage=stage if is_correction_or_withdrawal else content.stage,
        )
        patient = patient_id if content.facts or content.deferred else None  # a tombstone names no patient
        return Resource(key, version, patient, content.facts, content.deferred, series=series), content

    def to_iso_time(self, row: TableRow, cell: str | None) -> str | None:
        """Return a cell's date or time in ISO 8601, or None if it is empty. The site's order of dates comes first."""
        return self.to_iso_time_in_order(row.dates, cell)

    def to_iso_time_in_order(self, date_order: str | None, cell: str | None) -> str | None:
        """Do as `to_iso_time` does, given the order of dates that the cell's file showed."""
        return to_iso_8601(cell, self.mapping.site.dates or date_order) if cell else None

    def _read_end(self, row: TableRow, entry: RowEntry) -> str | None:
        """Return an entry's end in ISO 8601, or None if it has none or has a placeholder such as 2099-12-31."""
        return drop_placeholder_end(self.to_iso_time(row, entry.end))

    def _is_test(self, entry: RowEntry) -> bool:
        """Return whether an Observation's variable says only that it was made, as that of a culture does."""
        binding = self._observations.match_variable(entry.code, ())
        return binding is not None and self.mapping.spec.variables[binding.variable_name].occurrence

    def _read_as_first_sent(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        """Read a withdrawn entry as if it were final, so that it gets the key of the version that it takes back."""
        try:
            return self._read_content(row, entry._replace(status=None, action=None), ResourceStatus.FINAL)
        except WardcastError:
            return ResourceContent(ResourceStatus.FINAL, None)

    def _read_cohort_content(self, row: TableRow, entry: RowEntry, stage: ResourceStatus) -> ResourceContent:
        """Read a cell of a cohort with no dates. Its rows all start together, so equal cells need be read only once."""
        key = entry, row.decimal, row.dates
        content = self._cohort_contents.get(key)
        if content is None:
            if len(self._cohort_contents) >= _MAX_REMEMBERED_CELLS:
                self._cohort_contents.clear()
            content = self._cohort_contents[key] = self._read_content(row, entry, stage)
        return content

    def _read_content(self, row: TableRow, entry: RowEntry, stage: ResourceStatus) -> ResourceContent:
        """Read an entry by the rules for its kind."""
        match entry.kind:
            case "Observation":
                return self._read_observation(row, entry)
            case kind if kind in RACE_ELEMENTS or (kind == "gender" and self.mapping.is_audit):
                values = (
                    entry.coded_value.coding if entry.coded_value else [Coding(code=normalise_code(entry.value or ""))]
                )
                facts, groups = read_group(self.mapping, kind, values)
                if groups:
                    return ResourceContent(stage, None, deferred=groups)
            case kind if kind == UNIT_ELEMENT:
                return self._read_unit(row, entry, entry.value)
            case "Encounter" if self.mapping.is_audit:
                return self._read_unit(row, entry, entry.place)
            case "Encounter":
                return self._read_encounter(row, entry)
            case "Condition":
                return self._read_condition(row, entry)
            case "gender":
                facts = self._read_sex(row, entry)
            case "birthDate":
                born = self.to_iso_time(row, entry.value)
                # A date that was worked out from an age is real, even if it falls on a placeholder such as 1900-01-01.
                is_from_age = row.layout == "wide" and not entry.code.coding
                facts = read_birth_facts(self.mapping, born if is_from_age else drop_placeholder_date(born))
            case "deceased":
                is_dead = not entry.time or (entry.value or "").casefold() in YES_WORDS
                facts = read_death_facts(self.mapping, self.to_iso_time(row, entry.time), is_dead=is_dead)
            case _:
                return self._read_treatment(row, entry, stage)
        return ResourceContent(stage, None, tuple(facts), ignored_reason=None if facts else NO_VALUE_REASON)

    def _read_sex(self, row: TableRow, entry: RowEntry) -> list[Fact]:
        """Return the fact of a patient's sex. Outside OMOP, a value that is not understood is refused."""
        mapping = self.mapping
        value = (entry.value or "").casefold()
        codes = [(VARIABLE_NAME_SYSTEM, value), (ANY_SYSTEM, value), (None, _SEX_BY_LETTER.get(value))]
        facts = read_sex_facts(mapping, codes)
        is_wanted = mapping.codes.has_bindings_for("gender")
        if is_wanted and not facts and value not in _UNSTATED_SEXES and row.layout != "omop":
            raise mapping.values.report_unknown_category(mapping.codes.variables_for("gender")[0], value)
        return facts

    def _read_unit(self, row: TableRow, entry: RowEntry, name: str | None) -> ResourceContent:
        """Read which unit a patient was in, and when, for an audit."""
        if not name:
            return ResourceContent(ResourceStatus.FINAL, None, ignored_reason=NO_VALUE_REASON)
        period = Period(self.to_iso_time(row, entry.time), self._read_end(row, entry))
        place = LocationReference(None, join_display_text(name), None)
        unit = build_unit_period(self.mapping, period, None, (place,))
        return ResourceContent(ResourceStatus.FINAL, None, deferred=(unit,))

    def _read_treatment(self, row: TableRow, entry: RowEntry, stage: ResourceStatus) -> ResourceContent:
        """Read a procedure, a drug or a report, for each variable that its code or its name matches."""
        mapping = self.mapping
        names = collect_names([entry.code], [entry.route] if entry.route else [])
        bindings = match_treatment(mapping, entry.kind, names)
        if not bindings:
            return ResourceContent(stage, None, ignored_reason=report_unmatched(mapping, entry.kind, names, entry.code))
        variable_names = {binding.variable_name for binding in bindings}
        start_variable = mapping.spec.episode.starts
        reads_end = start_variable in variable_names or any(
            mapping.spec.variables[name].reads for name in variable_names
        )
        end = self._read_end(row, entry) if reads_end else None
        is_report_text = not (variable_names.isdisjoint(mapping.report_readers) or is_yes_or_no(entry.value or "yes"))
        action = read_action(entry.action, entry.status)
        own_names = [code or "" for system, code in names.codes if system == VARIABLE_NAME_SYSTEM]
        if action == Action.GIVEN and not entry.unit and says_running(mapping, own_names, entry.value):
            action = Action.RUNNING
        record = TreatmentRecord(
            start=self._read_occurrence_time(row, entry),
            end=end,
            recorded=mapping.timestamps.earliest_instant(self.to_iso_time(row, entry.known)),
            action=refine_by_route(action, names.routes),
            is_drug=entry.kind.startswith("Medication"),
            amount=None if is_report_text else read_amount(mapping, bindings, entry.value, entry.unit, row.decimal),
        )
        content = replace(read_treatment_content(mapping, record, bindings, stage), issued=None)
        if is_report_text:
            content = add_text_findings(mapping, content, ReportText([entry.value or ""]), entry.coded_variables)
        # If it starts the episode (the period at risk), as surgery may, then the entry's end is the end of follow-up.
        start = next((fact for fact in content.facts if fact.variable == start_variable), None)
        if start and end:
            followed_until = max(start.effective, mapping.timestamps.require_instant(end, "end"))
            end_fact = Fact(
                end_fact_name(start_variable), float(start.effective), followed_until, max(start.known, followed_until)
            )
            return replace(content, facts=(*content.facts, end_fact))
        return content

    def _read_occurrence_time(self, row: TableRow, entry: RowEntry) -> str | None:
        """Return when a treatment or a test began. OMOP writes a bare day as midnight, and then its end too."""
        time = self.to_iso_time(row, entry.time)
        if row.layout != "omop" or not time or self.mapping.timestamps.accepts_dates:
            return time
        times_of_day = [split_date_and_time(cell)[1] for cell in (entry.time, entry.end) if cell]
        is_bare_day = all(not time_of_day or is_midnight(time_of_day) for time_of_day in times_of_day)
        return time[:_DATE_LENGTH] if is_bare_day else time

    def _read_observation(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        """Read a measurement as a FHIR Observation, whose value is a category or a number as the variable requires."""
        binding = self._observations.match_variable(entry.code, ())
        if not binding:  # the FHIR reader ignores it, and counts its code and unit for `check`
            return self._observations.read(Observation(code=entry.code, value_quantity=Quantity(unit=entry.unit)))

        quantity = text = category = None
        variable = self.mapping.spec.variables[binding.variable_name]
        if not variable.is_number:
            # The cell may be a category's name or one of its codes, and may have been written as "2.0" for "2".
            spellings = dict.fromkeys([entry.value, normalise_code(entry.value)]) if entry.value else {}
            codes = [(system, spelling) for spelling in spellings for system in (VARIABLE_NAME_SYSTEM, ANY_SYSTEM)]
            codings = [Coding(*code) for code in (*codes, *extract_codes(entry.coded_value))]
            category = CodeableConcept(tuple(codings)) if codings else None
        elif variable.answers and not entry.value:
            category = entry.coded_value
        elif entry.value:
            is_zero_in_words = entry.has_zero_placeholder and means_zero(entry.value)
            text = "0" if is_zero_in_words else normalise_number(entry.value, row.decimal)
            # A bare number takes the entry's unit. Any other text, such as "5 mg/dL", is left to the FHIR reader.
            if number_and_unit := split_quantity(text):
                number, unit_in_cell = number_and_unit
                if entry.unit is not None and not unit_in_cell:
                    quantity = Quantity(number, entry.unit)
                    text = None
        observation = Observation(
            code=entry.code,
            status=None if entry.status in _PAST_STATUSES else entry.status,
            value_quantity=quantity,
            value_string=text,
            value_codeable_concept=category,
            effective_date_time=(
                self._read_occurrence_time(row, entry) if variable.occurrence else self.to_iso_time(row, entry.time)
            ),
            issued=self.to_iso_time(row, entry.known),
        )
        return self.fast_path.read_content(observation) or self._observations.read(observation)

    def _read_encounter(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        """Read a stay or a visit: its facts, and its period, which places the diagnoses that have no time."""
        timestamps = self.mapping.timestamps
        values = self._map_encounter_to_variables(entry)
        start = self.to_iso_time(row, entry.time)
        end = self._read_end(row, entry)
        is_end_too_coarse = end and len(end) == _DATE_LENGTH and not timestamps.is_precise_enough(end)
        if end and is_end_too_coarse and start and len(start) > _DATE_LENGTH:
            end = _end_of_day(end, start)
        real_start = drop_placeholder_date(start)

        facts: list[Fact] = []
        refusal_reasons: list[str] = []
        try:
            facts = read_stay_facts(self.mapping, values.items(), Period(start, end), has_ended=False)
        except WardcastError as error:
            if not (entry.resource_id and real_start):
                raise
            refusal_reasons.append(str(error))  # its diagnoses still need the visit's period
        if entry.disposition and not entry.visit_key:
            disposition = entry.disposition
            if isinstance(disposition, str):
                disposition = CodeableConcept((Coding(ANY_SYSTEM, disposition),))
            facts += read_disposition_facts(self.mapping, extract_codes(disposition), end)

        periods: tuple[EncounterPeriod, ...] = ()
        if real_start and (facts or entry.resource_id):
            latest_end = timestamps.parse(end).latest if end else NEVER
            periods = (EncounterPeriod(entry.visit_key, timestamps.parse(real_start).middle, latest_end),)
        stage = ResourceStatus.FINAL if end else ResourceStatus.PRELIMINARY
        ignored_reason = None if facts or refusal_reasons else unmapped_code_reason("Encounter")
        return ResourceContent(stage, None, tuple(facts), periods, ignored_reason, refusal_reasons)

    def _map_encounter_to_variables(self, entry: RowEntry) -> dict[str, float]:
        """Return the value of each variable that an encounter's location, code or value gives, by name."""
        mapping = self.mapping
        codes = extract_codes(entry.code)
        values = mapping.codes.map_location(entry.locations)
        if mapping.survey and entry.locations and not values:
            mapping.survey.location_counts[entry.locations[0][:200]] += 1
        # A table does not say which of an Encounter's elements its code is, so each is tried.
        codes_by_element = dict.fromkeys(("class", "type", "serviceType"), codes)
        values |= mapping.codes.map_encounter(codes_by_element, nested=bool(entry.visit_key))
        # A row that names a categorical variable, such as the type of unit, gives that variable alone.
        variables = mapping.spec.variables
        for system, name in codes:
            if system == VARIABLE_NAME_SYSTEM and name in variables and variables[name].categories:
                value_codes = [(VARIABLE_NAME_SYSTEM, entry.value), (ANY_SYSTEM, entry.value)]
                category_index = mapping.codes.find_category_index(name, value_codes)
                if category_index is None:
                    raise mapping.values.report_unknown_category(name, entry.value or "")
                values = {name: float(category_index)}
        return values

    def _read_condition(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        """Read a diagnosis as a FHIR Condition."""
        onset = drop_placeholder_date(self.to_iso_time(row, entry.time))
        abated = self._read_end(row, entry)
        is_past = abated is not None or entry.status in _PAST_STATUSES
        # A bare date is often the day of coding and not of onset, so the visit is left to place the diagnosis. A past
        # diagnosis keeps its date, since it does not belong to the visit at which it was written down.
        if entry.visit_key and onset and not is_past and not self.mapping.timestamps.is_precise_enough(onset):
            onset = None
        recorded = self.to_iso_time(row, entry.known)
        condition = Condition(
            code=entry.code,
            clinical_status=RESOLVED_STATUS if entry.status == RESOLVED_STATUS else None,
            category=(CodeableConcept(text="medical-history"),) if entry.status == HISTORY_STATUS else (),
            onset_date_time=onset,
            abatement_date_time=abated,
            recorded_date=recorded or onset,  # so that history stamped with the time of its entry is not a new onset
        )
        content = read_condition(self.mapping, self._observations, condition, entry.visit_key)
        return content if recorded else replace(content, issued=None)


def _make_key_and_series(
    row: TableRow, patient_id: str, entry: RowEntry, content: ResourceContent, stage: ResourceStatus
) -> tuple[str, tuple[int, int] | None]:
    """Return the key of an entry's resource, and its series: two checksums that tell apart rows with the same key.

    Rows with one key are versions of one another, and only the newest counts. But exports use their ids again, so rows
    whose series differ all count, unless one is marked as a correction or a withdrawal. That rule is in
    `wardcast.records.resources.resolve_conflict`.
    """
    # The end is left out, so that a stay which is sent again with its end replaces the open one.
    facts = [fact for fact in content.facts if not fact.variable.endswith(_END_FACT_SUFFIX)]
    if entry.disposition:
        facts = [fact for fact in facts if fact.value != AT_DISCHARGE]

    is_report_text = entry.kind == "DiagnosticReport" and not is_yes_or_no(entry.value or "yes")

    if entry.kind in _PATIENT_ELEMENTS:
        # Where a long table gives a patient two birth dates, say, both are kept, so that the conflict shows.
        may_conflict = row.layout in ("long", "mapped") and (entry.kind != "deceased" or entry.time)
        series = (_checksum(patient_id), _checksum([*facts, *content.deferred])) if may_conflict else None
        return f"Patient/{content_id('row', patient_id, entry.kind)}", series

    if entry.resource_id:
        # Only OMOP needs the concept: a long table's id already holds its variable. A visit is the same one whatever
        # it is recoded as.
        has_concept = row.layout == "omop" and entry.kind != "Encounter" and entry.code.coding
        concept = entry.code.coding[0].code if has_concept else None
        time = facts[0].effective if facts and row.layout == "long" and not is_report_text else entry.time
        return f"{entry.kind}/{entry.resource_id}", (_checksum(patient_id), _checksum((concept, time)))

    if entry.is_revisable and entry.kind == "Observation":
        # Results of one variable at one time share a key. A correction replaces any value there, a withdrawal only
        # the same value, and a final result a preliminary one.
        result = facts[0]
        series = None if stage == ResourceStatus.PRELIMINARY else (_checksum(result.value), 0)
        return f"Observation/{content_id('result', patient_id, result.variable, result.effective)}", series

    if entry.is_revisable and is_report_text:  # likewise
        series = None if stage == ResourceStatus.PRELIMINARY else (_checksum(entry.value), 0)
        return f"DiagnosticReport/{content_id('report', patient_id, facts[0].variable, entry.time)}", series

    return make_key_from_content(entry.kind, patient_id, facts or content.deferred), None


def make_key_from_content(kind: str, patient_id: str, content: Sequence[object]) -> str:
    """Return the key of an entry with no id. It is known by what it says, so only an exact repeat has the same key."""
    return f"{kind}/{content_id('row', patient_id, content)}"


def _checksum(content: object) -> int:
    return crc32(msgpack.encode(content))


def _end_of_day(day: str, start: str) -> str:
    """Return midnight at the end of `day`, in the zone of `start`. The stay is not sure to have ended any earlier."""
    offset = _UTC_OFFSET.search(start)
    return f"{day}T24:00:00{offset[1] if offset else ''}"
