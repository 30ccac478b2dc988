"""One thing that a row says, and the resource that it makes. An error's message continues a sentence."""

import re
from typing import NamedTuple
from zlib import crc32

from msgspec import msgpack
from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import (
    IGNORED_STAGE_REASONS,
    NO_VALUE_REASON,
    ResourceContent,
    count_unmapped_code,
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
from wardcast.ingest.fhir.resource_types.conditions import PAST_HISTORY_REASON as PAST_HISTORY
from wardcast.ingest.fhir.resource_types.conditions import read_condition
from wardcast.ingest.fhir.resource_types.encounters import read_stay_facts
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.fhir.resource_types.patients import read_birth_facts, read_death_facts, read_sex_facts
from wardcast.ingest.items import content_id
from wardcast.ingest.mapping.codes import ANY_SYSTEM, MEDICATION_RESOURCE_TYPES, VARIABLE_NAME_SYSTEM
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.timestamps import drop_placeholder_date, drop_placeholder_end
from wardcast.ingest.mapping.values import split_quantity
from wardcast.ingest.tables.parsing.cells import YES_WORDS, means_zero, normalise_code, normalise_number
from wardcast.ingest.tables.parsing.dates import to_iso_8601
from wardcast.ingest.tables.parsing.statuses import HISTORY_STATUS, RESOLVED_STATUS
from wardcast.ingest.tables.rows import TableRow
from wardcast.records.deferred_references import EncounterPeriod
from wardcast.records.facts import DATED, Fact, end_fact_name
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion
from wardcast.records.times import NEVER

_SEXES = {"f": "female", "m": "male", "w": "female"}
_Series = tuple[int, int]
_OF_A_PERSON = ("gender", "birthDate", "deceased")
_OVER = (RESOLVED_STATUS, HISTORY_STATUS)


class RowEntry(NamedTuple):
    kind: str  # a resource type, or an element of Patient
    code: CodeableConcept = CodeableConcept()
    value: str | None = None
    coded_value: CodeableConcept | None = None
    unit: str | None = None
    time: str | None = None
    end: str | None = None
    known: str | None = None
    status: str | None = None
    locations: tuple[str, ...] = ()
    resource_id: str | None = None
    visit_key: str | None = None
    is_revisable: bool = False  # whether a row with no id may correct or withdraw another of the same time
    has_zero_placeholder: bool = False  # whether the value is in words, and the row's numeric column has 0


class RowEntryReader:
    def __init__(self, terms: FeedMapping) -> None:
        self.mapping, self._observations = terms, ObservationReader(terms)

    def to_iso_time(self, row: TableRow, cell: str | None) -> str | None:
        return to_iso_8601(cell, self.mapping.site.dates or row.dates) if cell else None

    def read(self, row: TableRow, patient: str, entry: RowEntry) -> tuple[Resource | None, ResourceContent]:
        """Return an entry's resource, if it gives or takes back anything, and what was read and refused in it."""
        if entry.status == HISTORY_STATUS and entry.kind in ("Observation", "Encounter"):
            return None, ResourceContent(ResourceStage.FINAL, None, ignored_reason=PAST_HISTORY)
        stage = ResourceStage.FINAL if entry.status in _OVER else parse_status(entry.status)
        if stage in IGNORED_STAGE_REASONS:
            content = ResourceContent(stage, None, ignored_reason=IGNORED_STAGE_REASONS[stage])
            stated = self._as_first_sent(row, entry) if stage == ResourceStage.WITHDRAWN else content
        else:
            stated = content = self._content(row, entry, stage)
        is_identified = entry.resource_id or entry.kind in _OF_A_PERSON or (entry.is_revisable and stated.facts)
        if content.ignored_reason and not (is_identified and (content.notes or stage >= ResourceStage.CORRECTED)):
            return None, content
        key, series = _identify(row, patient, entry, stated, stage)
        version = ResourceVersion(
            None, content.issued, None, stage if stage >= ResourceStage.CORRECTED else content.stage
        )
        owner = patient if content.facts or content.notes else None
        return Resource(key, version, owner, content.facts, content.notes, series=series), content

    def _as_first_sent(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        """Return what a withdrawn row said before, by which its first version is found."""
        try:
            return self._content(row, entry._replace(status=None), ResourceStage.FINAL)
        except WardcastError:
            return ResourceContent(ResourceStage.FINAL, None)

    def _end(self, row: TableRow, entry: RowEntry) -> str | None:
        return drop_placeholder_end(self.to_iso_time(row, entry.end))

    def _content(self, row: TableRow, entry: RowEntry, stage: ResourceStage) -> ResourceContent:
        terms = self.mapping
        match entry.kind:
            case "Observation":
                return self._observation(row, entry)
            case "Encounter":
                return self._encounter(row, entry)
            case "Condition":
                return self._condition(row, entry)
            case "gender":
                value = (entry.value or "").casefold()
                facts = read_sex_facts(
                    terms, [(VARIABLE_NAME_SYSTEM, value), (ANY_SYSTEM, value), (None, _SEXES.get(value))]
                )
                if not facts and value not in ("", "u", "o", "unknown", "other") and row.layout != "omop":
                    raise terms.values.report_unknown_category(terms.codes.variables_for("gender")[0], value)
            case "birthDate":
                born = self.to_iso_time(row, entry.value)
                is_from_an_age = row.layout == "wide" and not entry.code.coding
                facts = read_birth_facts(terms, born if is_from_an_age else drop_placeholder_date(born))
            case "deceased":
                is_stated = not entry.time or (entry.value or "").casefold() in YES_WORDS
                facts = read_death_facts(terms, self.to_iso_time(row, entry.time), is_dead=is_stated)
            case _:
                own = MEDICATION_RESOURCE_TYPES if entry.kind == "Medication" else (entry.kind,)
                names = sorted(
                    {
                        match.variable_name
                        for kind in own
                        for match in terms.codes.find_bindings(kind, extract_codes(entry.code))
                    }
                )
                if not names:
                    count_unmapped_code(terms.survey, entry.kind, entry.code)
                    return ResourceContent(stage, None, ignored_reason=unmapped_code_reason(entry.kind))
                time = terms.timestamps.require_instant(self.to_iso_time(row, entry.time), "time")
                known = max(time, terms.timestamps.earliest_instant(self.to_iso_time(row, entry.known)) or time)
                facts = [Fact(name, DATED, time, known) for name in names]
                if (starts := terms.spec.episode.starts) in names and (followed_until := self._end(row, entry)):
                    end = max(time, terms.timestamps.require_instant(followed_until, "end"))
                    facts.append(Fact(end_fact_name(starts), float(time), end, max(known, end)))
        return ResourceContent(stage, None, tuple(facts), ignored_reason=None if facts else NO_VALUE_REASON)

    def _observation(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        match, quantity, text, coded = self._observations.match_variable(entry.code, ()), None, None, None
        if not match:
            return self._observations.read(Observation(code=entry.code, value_quantity=Quantity(unit=entry.unit)))
        if not self.mapping.spec.variables[match.variable_name].is_number:
            texts = dict.fromkeys([entry.value, normalise_code(entry.value)]) if entry.value else {}
            sent = [(system, own) for own in texts for system in (VARIABLE_NAME_SYSTEM, ANY_SYSTEM)] + extract_codes(
                entry.coded_value
            )
            coded = CodeableConcept(tuple(Coding(*code) for code in sent)) if sent else None
        elif entry.value:
            text = (
                "0"
                if entry.has_zero_placeholder and means_zero(entry.value)
                else normalise_number(entry.value, row.decimal)
            )
            if (found := split_quantity(text)) and entry.unit is not None and not found[1]:
                quantity, text = Quantity(found[0], entry.unit), None
        observation = Observation(
            code=entry.code,
            status=None if entry.status in _OVER else entry.status,
            value_quantity=quantity,
            value_string=text,
            value_codeable_concept=coded,
            effective_date_time=self.to_iso_time(row, entry.time),
            issued=self.to_iso_time(row, entry.known),
        )
        return self._observations.read(observation)

    def _encounter(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        terms, codes = self.mapping, extract_codes(entry.code)
        values = terms.codes.map_location(entry.locations)
        if terms.survey and entry.locations and not values:
            terms.survey.location_counts[entry.locations[0][:200]] += 1
        values |= terms.codes.map_encounter(
            dict.fromkeys(("class", "type", "serviceType"), codes), nested=bool(entry.visit_key)
        )
        for name in (name for system, name in codes if system == VARIABLE_NAME_SYSTEM and name in terms.spec.variables):
            if terms.spec.variables[name].categories:
                if (
                    number := terms.codes.find_category_index(
                        name, [(VARIABLE_NAME_SYSTEM, entry.value), (ANY_SYSTEM, entry.value)]
                    )
                ) is None:
                    raise terms.values.report_unknown_category(name, entry.value or "")
                values = {name: float(number)}
        start, end = self.to_iso_time(row, entry.time), self._end(row, entry)
        if (
            end
            and len(end) == len("2025-03-04")
            and not terms.timestamps.is_precise_enough(end)
            and start
            and len(start) > len(end)
        ):
            end = _end_of_day(end, start)
        facts, refused = list[Fact](), list[str]()
        try:
            facts = read_stay_facts(terms, values.items(), Period(start, end), has_ended=False)
        except WardcastError as error:
            if not (entry.resource_id and drop_placeholder_date(start)):
                raise
            refused.append(str(error))  # its diagnoses still need the visit
        notes = tuple[EncounterPeriod, ...]()
        if start and drop_placeholder_date(start) and (facts or entry.resource_id):
            last = terms.timestamps.parse(end).latest if end else NEVER
            notes = (EncounterPeriod(entry.visit_key, terms.timestamps.parse(start).middle, last),)
        ignored = None if facts or refused else unmapped_code_reason("Encounter")
        return ResourceContent(
            ResourceStage.FINAL if end else ResourceStage.PRELIMINARY, None, tuple(facts), notes, ignored, refused
        )

    def _condition(self, row: TableRow, entry: RowEntry) -> ResourceContent:
        onset, abated = drop_placeholder_date(self.to_iso_time(row, entry.time)), self._end(row, entry)
        is_over = abated is not None or entry.status in _OVER
        # A day alone is when it was coded, as often as not, and its visit says more. But history is not of that visit.
        if entry.visit_key and onset and not is_over and not self.mapping.timestamps.is_precise_enough(onset):
            onset = None
        recorded = self.to_iso_time(row, entry.known)
        condition = Condition(
            code=entry.code,
            clinical_status=RESOLVED_STATUS if entry.status == RESOLVED_STATUS else None,
            category=(CodeableConcept(text="medical-history"),) if entry.status == HISTORY_STATUS else (),
            onset_date_time=onset,
            abatement_date_time=abated,
            recorded_date=recorded or onset,  # so that history which bears the time of its entry is no onset
        )
        content = read_condition(self.mapping, self._observations, condition, entry.visit_key)
        return content if recorded else replace(content, issued=None)


def _identify(
    row: TableRow, patient: str, entry: RowEntry, stated: ResourceContent, stage: ResourceStage
) -> tuple[str, _Series | None]:
    """Return the key of an entry's resource, and what tells it from other rows that have the same key.

    Rows with one key are versions of one another, and one stands. But exports use their ids again, so rows whose series
    differ all stand, unless one is marked as a correction or a withdrawal. `contest` has that rule.
    """
    said = [fact for fact in stated.facts if not fact.variable.endswith(end_fact_name(""))]
    if entry.kind in _OF_A_PERSON:
        may_conflict = row.layout == "long" and (entry.kind != "deceased" or entry.time)
        series = (_checksum(patient), _checksum(said)) if may_conflict else None
        return f"Patient/{content_id('row', patient, entry.kind)}", series
    if entry.resource_id:
        # A long table's key holds its variable. A visit is the same one whatever it is recoded as.
        has_concept = row.layout == "omop" and entry.kind != "Encounter" and entry.code.coding
        concept = entry.code.coding[0].code if has_concept else None
        time = said[0].effective if said and row.layout == "long" else entry.time
        return f"{entry.kind}/{entry.resource_id}", (_checksum(patient), _checksum((concept, time)))
    if entry.is_revisable and entry.kind == "Observation":
        # A correction reaches any value at its time, a withdrawal only its own, and a final result a preliminary one.
        series = None if stage == ResourceStage.PRELIMINARY else (_checksum(said[0].value), 0)
        return f"Observation/{content_id('result', patient, said[0].variable, said[0].effective)}", series
    return f"{entry.kind}/{content_id('row', patient, said or stated.notes)}", None


def _checksum(content: object) -> int:
    return crc32(msgpack.encode(content))


def _end_of_day(day: str, start: str) -> str:
    """Return the end of a stay that is known only by its day, in the zone of its start. No earlier time is sure."""
    offset = re.search(r"(?<=:\d\d)(?:\.\d+)?(Z|[+-][\d:]+)$", start)
    return f"{day}T24:00:00{offset[1] if offset else ''}"
