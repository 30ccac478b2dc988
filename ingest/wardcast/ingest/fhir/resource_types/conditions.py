"""Reads a Condition, and tells a new onset from the patient's history. An error's message continues a sentence."""

import re
from contextlib import suppress

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import (
    IGNORED_STAGE_REASONS,
    ResourceContent,
    count_unmapped_code,
    is_known_status,
    parse_status,
    unmapped_code_reason,
)
from wardcast.ingest.fhir.elements import (
    CodeableConcept,
    Coding,
    Condition,
    ObservationComponent,
    Period,
    extract_codes,
)
from wardcast.ingest.fhir.modifiers import UnknownModifierError
from wardcast.ingest.fhir.resource_types import diagnosis_wording
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.fhir.versions import parse_version_number
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.timestamps import (
    ParsedTimestamp,
    TimestampParser,
    drop_placeholder_date,
    drop_placeholder_end,
)
from wardcast.records.deferred_references import UndatedDiagnosis
from wardcast.records.facts import DATED, UNDATED, Fact, end_fact_name
from wardcast.records.resources import ResourceStage
from wardcast.records.times import ALWAYS, DAY, HOUR, MINUTE, NEVER
from wardcast.spec.schema import ModelSpec

PAST_HISTORY_REASON = "past history, and no new onset"
FAMILY_HISTORY_REASON = "a relative's diagnosis"

_STAGE = Coding(code="Condition.stage")
_LONG_AGO = 30 * DAY
"""What began or ended this long before it was recorded is not news."""
_RECENT = 7 * DAY
"""What is over, and began longer than this before it was recorded, is taken for an earlier illness."""
_ONE_ENTRY = 5 * MINUTE
"""Times this close to the recorded date were filled in as the entry was made."""
_SHORTEST_COURSE = 6 * HOUR
"""A new diagnosis is not marked as resolved sooner than this."""

# Each status by its FHIR code, and by the SNOMED CT code that documents converted from CDA keep.
_RETURNED = {"recurrence", "relapse"}
_ACTIVE = {"active", "55561003", *_RETURNED}
_OVER = {"inactive", "73425007", "resolved", "413322009", "remission"}
_CONFIRMED = "410605003"

_PAST_CATEGORIES = {"medical-history", "past-medical-history"}
_LIST_CATEGORIES = {"problem-list-item", "problem", "health-concern"}


def read_condition(
    terms: FeedMapping, observations: ObservationReader, condition: Condition, visit: str | None, now: int = NEVER
) -> ResourceContent:
    """Return the facts of a diagnosis and of its stages. `visit` is the key of its Encounter."""
    recorded = terms.timestamps.earliest_instant(condition.recorded_date)
    stage = _verification(condition)
    if stage is not None and stage in IGNORED_STAGE_REASONS:
        return ResourceContent(stage, recorded, ignored_reason=IGNORED_STAGE_REASONS[stage])
    matches = terms.codes.find_bindings("Condition", extract_codes(condition.code))
    stage_facts, refused = _staging(terms, observations, condition, recorded)
    if stage is None and (matches or stage_facts):
        raise _unknown_status("verificationStatus", _words(condition.verification_status))
    if matches and not _words(condition.verification_status):
        stage = diagnosis_wording.infer_stage_from_wording(condition.code, matches[0].variable_name)
        if stage in IGNORED_STAGE_REASONS:
            return ResourceContent(stage, recorded, ignored_reason=IGNORED_STAGE_REASONS[stage])
    if not matches:
        count_unmapped_code(terms.survey, "Condition", condition.code)
        ignored = None if stage_facts else unmapped_code_reason("Condition")
        return ResourceContent(
            stage or ResourceStage.FINAL, recorded, stage_facts, ignored_reason=ignored, refusal_reasons=refused
        )

    diagnosis = _Diagnosis(terms, condition, matches[0].variable_name, now)
    if diagnosis.is_worded(diagnosis_wording.FAMILY_HISTORY_PATTERN):
        return ResourceContent(stage or ResourceStage.FINAL, recorded, ignored_reason=FAMILY_HISTORY_REASON)
    if diagnosis.was_entered_as_over:
        stage = ResourceStage.PRELIMINARY  # where nothing else orders the versions, one that was active stands
    notes = (UndatedDiagnosis(diagnosis.variable, visit),) if visit and diagnosis.may_begin_in_visit() else ()
    facts = (*stage_facts, *diagnosis.facts(has_visit=bool(notes)))
    return ResourceContent(
        stage or ResourceStage.FINAL, recorded, facts, notes, None if facts or notes else PAST_HISTORY_REASON, refused
    )


class _Diagnosis:
    """What a bound Condition says of when the disease was present."""

    def __init__(self, terms: FeedMapping, condition: Condition, variable: str, now: int) -> None:
        self.variable = variable
        self._spec = terms.spec
        self._stamps = terms.timestamps
        self._condition = condition
        self._now = now
        self._statuses = _words(condition.clinical_status)
        if self._statuses and not self._statuses & {*_ACTIVE, *_OVER, "unknown"}:
            raise _unknown_status("clinicalStatus", self._statuses)
        self._categories = _words(*condition.category)
        self._recorded = terms.timestamps.earliest_instant(condition.recorded_date)
        self._updated = terms.timestamps.earliest_instant(condition.meta.last_updated if condition.meta else None)
        self._entered = self._recorded or self._updated
        self._abatement = _abatement(terms.timestamps, condition)
        self._onset = _onset(terms.timestamps, condition)
        self.was_entered_as_over = self._was_entered_as_over()
        if self.was_entered_as_over:
            self._onset = None
            self._abatement = None
        self._resolve_contradictions()

    def _was_entered_as_over(self) -> bool:
        """Return whether its onset is the moment of an entry that already called it resolved.

        A real onset may be recorded at once too, and an export holds only its last version. That one has a later
        abatement or update.
        """
        if not (self._onset and self._recorded is not None and self._is_over()):
            return False
        onset = self._stamps.parse(self._onset)
        if onset.length or abs(onset.start - self._recorded) > _ONE_ENTRY:
            return False
        if self._abatement and self._abatement.earliest > self._recorded + _ONE_ENTRY:
            return False
        if self._abatement and self._abatement.latest < onset.start:
            return False  # its abatement dates it
        if self._updated is not None:
            return self._updated < self._recorded + _SHORTEST_COURSE
        meta = self._condition.meta
        is_first_version = (parse_version_number(meta.version_id if meta else None) or 1) == 1
        return is_first_version and bool(self._categories & _LIST_CATEGORIES)

    def _resolve_contradictions(self) -> None:
        """Drop a date that belongs to an earlier bout, or that is only when the entry was made."""
        if not self._onset:
            return
        onset = self._stamps.parse(self._onset)
        is_old = self._recorded is not None and onset.latest + _LONG_AGO < self._recorded
        is_entry_time = self._recorded is not None and onset.latest + DAY > self._recorded
        if self._abatement and self._abatement.latest < onset.earliest:
            if self._statuses & _ACTIVE:
                self._abatement = None
            else:
                self._onset = None
        elif is_entry_time and self._is_called_history():
            self._onset = None
        elif is_old and self._statuses & _RETURNED and self._can_recur():
            self._onset = None
            self._abatement = None

    def is_worded(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, diagnosis_wording.concept_texts(self._condition.code)))

    def may_begin_in_visit(self) -> bool:
        """Return whether its Encounter is the best guide to when it began, as for a code from billing."""
        if self._onset or self._is_history():
            return False
        if "encounter-diagnosis" in self._categories:
            return not self._abated_long_ago()
        if self._categories & _LIST_CATEGORIES and self._recorded is not None:
            return False  # its Encounter may be only the latest at which the list was reviewed
        return not (self._abatement and (self._statuses & _OVER or self._abated_long_ago()))

    def facts(self, *, has_visit: bool) -> list[Fact]:
        """Return its start and any end. History with no date has neither, if a start would begin or end an episode."""
        if self._onset and self._stamps.is_precise_enough(self._onset):
            value, start = DATED, self._stamps.parse(self._onset).middle
        elif self._onset:
            value, start = UNDATED, self._stamps.parse(self._onset).earliest
        elif self._is_history() and self.variable in _shaping_variables(self._spec):
            return []
        elif (first_sign := self._first_sign(has_visit=has_visit)) is not None:
            value, start = UNDATED, first_sign
        elif has_visit:
            return []
        elif self._is_history():
            value, start = UNDATED, ALWAYS
        else:
            raise WardcastError(f"gives {self.variable} with no onset, recorded date or encounter. Send when it began.")
        known = start if self._recorded is None else max(start, self._recorded)
        facts = [Fact(self.variable, value, start, known)]
        if (end := self._end(start)) is not None:
            facts.append(Fact(end_fact_name(self.variable), float(start), end, max(known, end)))
        return facts

    def _first_sign(self, *, has_visit: bool) -> int | None:
        """Return the earliest time by which a diagnosis with no onset is known to have begun."""
        abated = self._abatement.earliest if self._abatement else None
        if has_visit and self._recorded is None:
            return None
        return min((time for time in (self._recorded, abated) if time is not None), default=self._updated)

    def _end(self, start: int) -> int | None:
        if self._abatement:
            return max(start, self._abatement.middle)
        # An outcome that cannot recur rules out every later episode until it has an end. Once it is known to be over,
        # and old, it gets one.
        is_outcome = any(outcome.variable == self.variable for outcome in self._spec.outcomes.values())
        if is_outcome and self._is_over() and not self._can_recur() and self.variable != self._spec.episode.starts:
            seen_over = max(
                self._recorded or ALWAYS, self._updated or ALWAYS, ALWAYS if self._now == NEVER else self._now
            )
            if start + _LONG_AGO <= seen_over:
                return start + _LONG_AGO
        return None

    def _is_history(self) -> bool:
        """Return whether it has no onset date, and is described as something from the patient's past."""
        condition = self._condition
        if self._onset:
            return False
        if self._is_called_history():
            return True
        if self._statuses & _RETURNED:
            return False
        is_of_visit = "encounter-diagnosis" in self._categories
        if times_ago := diagnosis_wording.parse_times_ago(condition.onset_string, self._entered):
            if self._is_over():
                return max(times_ago) > (_LONG_AGO if is_of_visit else _RECENT)
            return min(times_ago) > _LONG_AGO
        if is_of_visit:
            # An age is what a patient recalls. What began in this visit would have a date, or nothing.
            ages = (condition.onset_age, condition.onset_range, condition.abatement_age, condition.abatement_range)
            return any(ages) and self._is_over() and not self._abatement
        if condition.onset_string or condition.onset_age or condition.onset_range:
            return True
        if self._abatement:
            return False  # its date says which stays it may belong to
        if self._is_over():
            return True
        is_current = bool(self._statuses & _ACTIVE) and (self._recorded is not None or condition.encounter is not None)
        return bool(self._categories & _LIST_CATEGORIES) and not is_current

    def _is_called_history(self) -> bool:
        """Return whether its category or words put it in the past, as "history of" and "resolved years ago" do."""
        if self._categories & _PAST_CATEGORIES or self.is_worded(diagnosis_wording.PAST_HISTORY_PATTERN):
            return True
        endings = list(
            filter(diagnosis_wording.RESOLVED_PATTERN.search, diagnosis_wording.concept_texts(self._condition.code))
        )
        if self._condition.abatement_string and not (self._abatement or self._statuses & _ACTIVE):
            endings.append(self._condition.abatement_string)
        return any(
            min(diagnosis_wording.parse_times_ago(ending, self._entered), default=0) > _LONG_AGO for ending in endings
        )

    def _is_over(self) -> bool:
        condition = self._condition
        if self._statuses & _RETURNED:
            return False
        abated = condition.abatement_string or condition.abatement_age or condition.abatement_range
        return bool(
            abated
            or condition.abatement_boolean
            or self._statuses & _OVER
            or self.is_worded(diagnosis_wording.RESOLVED_PATTERN)
        )

    def _abated_long_ago(self) -> bool:
        return bool(self._abatement and self._entered and self._abatement.latest + _LONG_AGO < self._entered)

    def _can_recur(self) -> bool:
        outcomes = self._spec.outcomes.values()
        return any(outcome.variable == self.variable and outcome.recurs_after for outcome in outcomes)


def _shaping_variables(spec: ModelSpec) -> set[str | None]:
    """Return the variables whose facts start, end, censor or label an episode."""
    names = {spec.episode.starts, spec.episode.ends}
    for outcome in spec.outcomes.values():
        names |= {outcome.variable, outcome.censored_by}
    return names


def _words(*concepts: CodeableConcept | str | None) -> set[str]:
    """Return the codes of some statuses or categories, or their texts, spelled as FHIR spells its codes."""
    coded = extract_codes(
        *(CodeableConcept(text=concept) if isinstance(concept, str) else concept for concept in concepts)
    )
    return {"-".join(code.casefold().split()) for _, code in coded if code}


def _verification(condition: Condition) -> ResourceStage | None:
    """Return the stage that the verification status gives, or None if none of its codes is known."""
    words = _words(condition.verification_status)
    stages = {parse_status(word) for word in words if is_known_status(word)}
    if not stages:
        return ResourceStage.FINAL if not words or _CONFIRMED in words else None
    return ResourceStage.WITHDRAWN if ResourceStage.WITHDRAWN in stages else min(stages)


def _unknown_status(element: str, words: set[str]) -> UnknownModifierError:
    return UnknownModifierError(
        f'has the {element} "{min(words)[:40]}", which FHIR does not define. Send one of its codes.'
    )


def _onset(stamps: TimestampParser, condition: Condition) -> str | None:
    """Return the date or time of onset, in whichever element holds one."""
    period = condition.onset_period or Period()
    if exact := drop_placeholder_date(condition.onset_date_time or period.start):
        return exact
    if latest := drop_placeholder_date(period.end):
        return latest[:10]  # it began by then, so the time of day is not the onset's
    return _date_in(stamps, condition.onset_string)


def _abatement(stamps: TimestampParser, condition: Condition) -> ParsedTimestamp | None:
    period = condition.abatement_period or Period()
    text = drop_placeholder_end(condition.abatement_date_time or period.end) or drop_placeholder_date(period.start)
    text = text or _date_in(stamps, condition.abatement_string)
    return stamps.parse(text) if text else None


def _date_in(stamps: TimestampParser, free_text: str | None) -> str | None:
    """Return free text if it is nothing but an ISO 8601 date or time."""
    if text := drop_placeholder_date((free_text or "").strip()):
        with suppress(WardcastError):
            stamps.parse(text)
            return text
    return None


def _staging(
    terms: FeedMapping, observations: ObservationReader, condition: Condition, recorded: int | None
) -> tuple[tuple[Fact, ...], list[str]]:
    """Return the facts of the stages that the model binds, and why any of them is refused."""
    facts = []
    refused = []
    for staging in condition.stage:
        match = observations.match_variable(CodeableConcept((*(staging.type or CodeableConcept()).coding, _STAGE)), ())
        try:
            value = (
                observations.read_value(match, ObservationComponent(value_codeable_concept=staging.summary))
                if match
                else None
            )
            if match and value is not None:
                time = terms.timestamps.require_instant(
                    _onset(terms.timestamps, condition) or condition.recorded_date, "onset"
                )
                facts.append(Fact(match.variable_name, value, time, max(time, recorded or time)))
        except WardcastError as error:
            refused.append(str(error))
    return tuple(facts), refused
