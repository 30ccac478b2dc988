"""Reads Observations, and the results in a DiagnosticReport. An error's message continues a sentence."""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.features.soft_evidence import as_value
from wardcast.ingest.fhir.content import (
    IGNORED_STAGE_REASONS,
    NO_VALUE_REASON,
    ResourceContent,
    count_unmapped_code,
    parse_status,
    unmapped_code_reason,
)
from wardcast.ingest.fhir.elements import (
    DECODE_ERRORS,
    CodeableConcept,
    DiagnosticReport,
    Observation,
    ObservationComponent,
    Quantity,
    Range,
    decode_header,
    decode_resource,
    extract_codes,
)
from wardcast.ingest.fhir.modifiers import (
    OTHER_FOCUS_REASON,
    check_modifier_extensions,
    check_resource_modifiers,
    has_other_focus,
)
from wardcast.ingest.fhir.references import EMPTY_RESOLVER, ReferenceResolver, parse_resource_key
from wardcast.ingest.mapping.codes import VARIABLE_NAME_SYSTEM, CodeBinding, SystemAndCode
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.timestamps import TimestampParser, drop_placeholder_date
from wardcast.ingest.mapping.values import split_quantity
from wardcast.records.facts import DATED, Fact
from wardcast.records.resources import ResourceStage
from wardcast.records.times import SECOND

_UCUM = "http://unitsofmeasure.org"
_REASONS_SHOWN = 3
ACCEPTED_COMPARATORS = (None, "", "<", "<=", ">=", ">", "=")
"""The comparators with which a quantity is read as its number."""
_HAS_MEMBER = "Observation.hasMember"
"""The code of the category that an Observation with members and no value has, such as a culture that grew."""


def read_result_times(stamps: TimestampParser, text: str | None, issued: str | None) -> tuple[int, int]:
    """Return when a result was effective, and when it became known. A day of issue counts from its beginning."""
    issued = drop_placeholder_date(issued)
    effective = stamps.require_instant(drop_placeholder_date(text) or issued or text, "effective time")
    known = effective
    if issued:
        known = stamps.parse(issued).middle if stamps.is_precise_enough(issued) else stamps.parse(issued).earliest
    # A time of issue has milliseconds, and an effective time seldom does.
    return effective, known if known >= effective + SECOND else effective


class ObservationReader:
    def __init__(self, terms: FeedMapping) -> None:
        self._terms, self._stamps = terms, terms.timestamps
        self._numeric = {name for name, variable in terms.spec.variables.items() if variable.is_number}
        self._occurrences = {name for name, variable in terms.spec.variables.items() if variable.is_occurrence}
        # A feed repeats a few codes and units millions of times.
        self.match_variable = lru_cache(maxsize=4096)(self._match)
        self.unit_converter = lru_cache(maxsize=4096)(self._find_converter)

    def read(self, observation: Observation, references: ReferenceResolver = EMPTY_RESOLVER) -> ResourceContent:
        """Return the facts of an Observation and its components. A bad one is refused alone, unless all are bad."""
        stage, issued = parse_status(observation.status), observation.issued
        version = self._stamps.earliest_instant(issued) if issued else None
        if stage in IGNORED_STAGE_REASONS:
            return ResourceContent(stage, version, ignored_reason=IGNORED_STAGE_REASONS[stage])
        if not (bound := self._bound_parts(observation)):
            return ResourceContent(stage, version, ignored_reason=unmapped_code_reason("Observation"))
        if observation.focus and has_other_focus(self._terms, observation, references):
            return ResourceContent(stage, version, ignored_reason=OTHER_FOCUS_REASON)
        values, refused = self._values(observation, bound)
        if refused and not values:
            raise WardcastError(" It also ".join(refused[:_REASONS_SHOWN]))
        if not values:
            return ResourceContent(stage, version, ignored_reason=NO_VALUE_REASON)
        text = observation.effective_date_time or observation.effective_instant
        if not text and (period := observation.effective_period):
            text = drop_placeholder_date(period.end) or period.start
        effective, known = read_result_times(self._stamps, text, issued)
        facts = tuple([Fact(name, value, effective, known) for name, value in values])
        return ResourceContent(stage, version, facts, refusal_reasons=refused)

    def _bound_parts(self, observation: Observation) -> list[tuple[CodeBinding, ObservationComponent]]:
        """Return the Observation itself and each of its components, of those that the model binds."""
        bound: list[tuple[CodeBinding, ObservationComponent]] = []
        for part in (observation, *observation.component):
            if match := self.match_variable(part.code, observation.category):
                bound.append((match, part))
                if part is observation and self._terms.spec.variables[match.variable_name].prevalence:
                    break  # a classifier's components are its probabilities
            elif self._terms.survey and not (part is observation and observation.component):
                quantity = part.value_quantity or Quantity()
                count_unmapped_code(self._terms.survey, "Observation", part.code, quantity.unit or quantity.code)
        return bound

    def _values(
        self, observation: Observation, bound: list[tuple[CodeBinding, ObservationComponent]]
    ) -> tuple[list[tuple[str, float]], list[str]]:
        """Return each variable with its value, and why any part is refused."""
        values = {}
        refused = []
        for match, part in bound:
            if part is observation and (reported := self._probabilities(match.variable_name, observation)):
                return reported, []
            try:
                if part is not observation:
                    check_modifier_extensions(self._terms.site, part)
                if (value := self.read_value(match, part)) is not None:
                    values[match.variable_name] = value
            except WardcastError as error:
                refused.append(str(error))
        return list(values.items()), refused

    def _probabilities(self, name: str, observation: Observation) -> list[tuple[str, float]]:
        """Read a classifier's output: a component for each category. Of two, one is enough."""
        variable = self._terms.spec.variables[name]
        if not variable.prevalence:
            return []
        check_modifier_extensions(self._terms.site, *observation.component)
        given = {}
        for part in observation.component:
            category = self._terms.codes.find_category_index(name, extract_codes(part.code))
            if category is not None and (quantity := part.value_quantity) and quantity.value is not None:
                given[category] = quantity.value / (100 if "%" in (quantity.code, quantity.unit) else 1)
        if not given:
            return []
        if len(given) == 1 and len(variable.categories) == 2:
            given |= {1 - category: 1 - probability for category, probability in given.items()}
        if len(given) < len(variable.categories) or min(given.values()) < 0 or abs(sum(given.values()) - 1) > 0.02:
            raise WardcastError(
                f"gives probabilities for {name} that do not add up to 1, or to 100 in %. "
                f"Send one for each of: {', '.join(variable.categories)}."
            )
        return [(name, as_value(category, own / sum(given.values()))) for category, own in sorted(given.items())]

    def read_report(self, report: DiagnosticReport, references: ReferenceResolver) -> ResourceContent:
        """A report is one resource with all its contained results' facts, so a correction can also drop one."""
        stage, issued = parse_status(report.status), self._stamps.earliest_instant(report.issued)
        if stage == ResourceStage.WITHDRAWN:
            return ResourceContent(stage, issued, ignored_reason=IGNORED_STAGE_REASONS[stage])
        period = report.effective_period
        text = report.effective_date_time or (period and (drop_placeholder_date(period.end) or period.start)) or None
        facts, refused, results = [], [], []
        if taken := self._terms.codes.find_bindings("DiagnosticReport", extract_codes(report.code)):
            try:
                time = self._stamps.require_instant(text, "effective time")
                facts.append(Fact(taken[0].variable_name, DATED, time, max(time, issued or time)))
            except WardcastError as error:
                refused.append(str(error))
        if (
            stage != ResourceStage.PLANNED
            and report.conclusion_code
            and self.match_variable(report.code, report.category)
        ):
            conclusion = CodeableConcept(tuple(one for concept in report.conclusion_code for one in concept.coding))
            results.append(Observation(code=report.code, category=report.category, value_codeable_concept=conclusion))
        for raw in report.contained:
            try:
                if decode_header(raw).resource_type == "Observation":
                    results.append(decode_resource(raw))
            except DECODE_ERRORS as error:
                refused.append(f"contains a result that is not valid FHIR: {error}.")
        for result in results:
            dated = result.effective_date_time or result.effective_instant or result.effective_period
            whole = replace(
                result,
                issued=result.issued or report.issued,
                effective_date_time=result.effective_date_time if dated else text,
            )
            try:
                if (
                    len(
                        {parse_resource_key(one.reference or "") for one in (result.subject, report.subject) if one}
                        - {None}
                    )
                    > 1
                ):
                    raise WardcastError("contains a result about another patient. Send it apart.")
                content = self.read(whole, references)
                if content.facts:
                    check_resource_modifiers(self._terms.site, whole)
                facts += content.facts
                refused += content.refusal_reasons
            except WardcastError as error:
                refused.append(str(error))
        ignored = None if facts else "DiagnosticReport that contains no result that the model binds"
        return ResourceContent(stage, issued, tuple(facts), ignored_reason=ignored, refusal_reasons=refused)

    def _match(self, code: CodeableConcept | None, category: tuple[CodeableConcept, ...]) -> CodeBinding | None:
        categories = (own for _, own in extract_codes(*category))
        return next(iter(self._terms.codes.find_bindings("Observation", extract_codes(code), categories)), None)

    def _find_converter(
        self, match: CodeBinding, system: str | None, code: str | None, text: str | None
    ) -> Callable[[float], float]:
        # A UCUM code is the unit. A code from another system counts only if it is known.
        coded = code and (system == _UCUM or not text or self._terms.values.knows_unit(match.variable_name, code))
        unit = (code if coded else text) or (None if match.from_model else match.unit)
        return self._terms.values.converter_for(match.variable_name, unit or "")

    def read_value(self, match: CodeBinding, part: ObservationComponent) -> float | None:
        """Return a number in the model's unit, a category's number, or DATED for an occurrence. None is no value."""
        name = match.variable_name
        absent_reasons = (
            {code for _, code in extract_codes(part.data_absent_reason)} if part.data_absent_reason else set()
        )
        if name in self._occurrences:
            return None if part.value_boolean is False or "not-performed" in absent_reasons else DATED
        if absent_reasons and "as-text" not in absent_reasons:
            if _is_filler(part):
                return None
            raise WardcastError(f"gives {name} both a value and a dataAbsentReason. Send only the one that is true.")
        value = self._number(match, part) if name in self._numeric else self._category(name, part)
        if value is None and (form := _unread_form(part)):
            raise WardcastError(f"gives {name} as a {form}, which is not one value. Send a quantity or a code.")
        return value

    def _category(self, name: str, part: ObservationComponent) -> float | None:
        codes = self._terms.codes
        if not (sent := _sent(part)):
            has_members = isinstance(part, Observation) and part.has_member
            category = codes.find_category_index(name, [(None, _HAS_MEMBER)]) if has_members else None
            return None if category is None else float(category)
        own_names = [(VARIABLE_NAME_SYSTEM, text) for system, text in sent if system is None]
        if (category := codes.find_category_index(name, sent + own_names)) is None:
            raise self._terms.values.report_unknown_category(name, sent[0][1] or "")
        return float(category)

    def _number(self, match: CodeBinding, part: ObservationComponent) -> float | None:
        quantity = _only_bound(part.value_range) if part.value_range else part.value_quantity
        if quantity and quantity.value is not None:
            if quantity.comparator not in ACCEPTED_COMPARATORS:
                raise WardcastError(
                    f'gives {match.variable_name} with the comparator "{quantity.comparator!s:.10}", so it is no measurement.'
                )
            return self.unit_converter(match, quantity.system, quantity.code, quantity.unit)(quantity.value)
        if not (sent := _sent(part)):
            return None
        concept = part.value_codeable_concept
        text = part.value_string or (concept and concept.text) or str(part.value_integer)
        if not (number_and_unit := split_quantity(text)):
            raise WardcastError(
                f'gives {match.variable_name} as "{str(sent[0][1])[:40]}", which is not one number. Send a quantity.'
            )
        number, unit = number_and_unit
        if unit:
            return self.unit_converter(match, None, None, unit)(number)
        for reference_range in part.reference_range:
            for limit in (reference_range.low, reference_range.high):
                if limit and (limit.unit or limit.code):
                    check_modifier_extensions(self._terms.site, reference_range)
                    return self.unit_converter(match, limit.system, limit.code, limit.unit)(number)
        return self._terms.values.convert_without_unit(match, number)


def _sent(part: ObservationComponent) -> list[SystemAndCode]:
    """Return a value's codes, and then each way in which it is written as text."""
    quantity = part.value_quantity
    concept = part.value_codeable_concept
    number = f"{quantity.value:g}" if quantity and quantity.value is not None else None
    plain = (part.value_string, part.value_integer, part.value_boolean, number, concept and concept.text)
    texts = (str(value).strip() for value in plain if value is not None)
    return [*extract_codes(concept), *((None, text) for text in texts if text)]


def _is_filler(part: ObservationComponent) -> bool:
    """Return whether the value beside a dataAbsentReason only fills its place: a zero, or words with no number."""
    numbers = [split_quantity(text or "") for system, text in _sent(part) if system is None]
    return all(number is None or number[0] == 0 for number in numbers)


def _only_bound(value_range: Range) -> Quantity | None:
    """Return the one number in a range such as "600 or more", or None if it has two."""
    limits = {limit for limit in (value_range.low, value_range.high) if limit and limit.value is not None}
    return limits.pop() if len(limits) == 1 else None


def _unread_form(part: ObservationComponent) -> str | None:
    """Return the name of the element that holds a value in a form that no variable takes."""
    value_range = part.value_range or Range()
    forms = {
        "valueRange": any(limit and limit.value is not None for limit in (value_range.low, value_range.high)),
        "valueRatio": part.value_ratio,
        "valueSampledData": part.value_sampled_data,
        "valuePeriod": part.value_period,
        "valueAttachment": part.value_attachment,
        "valueReference": part.value_reference,
        "valueTime": part.value_time,
        "valueDateTime": part.value_date_time,
    }
    return next((form for form, is_given in forms.items() if is_given), None)
