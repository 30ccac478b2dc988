"""Reads Encounters and Locations. An error's message continues a sentence."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import IGNORED_STAGE_REASONS, ResourceContent, parse_status, unmapped_code_reason
from wardcast.ingest.fhir.elements import (
    CodeableConcept,
    Coding,
    Encounter,
    EncounterLocation,
    Location,
    Period,
    Reference,
    extract_codes,
)
from wardcast.ingest.fhir.modifiers import check_resource_modifiers
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.fhir.versions import read_clinical_time
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.timestamps import TimestampParser, drop_placeholder_date, drop_placeholder_end
from wardcast.records.deferred_references import (
    ConditionalFacts,
    CurrentLocation,
    DeferredReference,
    EncounterPeriod,
    LocationReference,
    LocationSnapshot,
    ResourceDefinition,
)
from wardcast.records.facts import Fact, end_fact_name, is_trip_fact
from wardcast.records.resources import ResourceStage
from wardcast.records.times import ALWAYS, DAY, NEVER, format_instant
from wardcast.scoring.patient_banner import is_bed_or_room, join_display_text

MAX_ENCOUNTER_LOCATIONS = 2000
_LONGEST_GUESS = 90 * DAY
"""An update that comes later than this after all else in an Encounter says nothing of when it ended."""


def read_encounter(
    terms: FeedMapping, encounter: Encounter, key: str, references: ReferenceResolver, now: int
) -> ResourceContent:
    """Return an Encounter's stays: its own, and one for each location. A bad location is refused alone."""
    if (stage := parse_status(encounter.status)) in IGNORED_STAGE_REASONS:
        return ResourceContent(stage, None, ignored_reason=IGNORED_STAGE_REASONS[stage])
    if len(encounter.location) > MAX_ENCOUNTER_LOCATIONS:
        raise WardcastError(f"has over {MAX_ENCOUNTER_LOCATIONS:,} locations, which is the limit.")
    kind, service = encounter.class_ or (), encounter.service_type or ()
    elements = {
        "class": extract_codes(CodeableConcept((kind,))) if isinstance(kind, Coding) else extract_codes(*kind),
        "type": extract_codes(*encounter.type),
        "serviceType": extract_codes(service)
        if isinstance(service, CodeableConcept)
        else extract_codes(*(one.concept for one in service)),
    }
    values = terms.codes.map_encounter(elements, nested=encounter.part_of is not None)
    encounter = replace(encounter, location=tuple(replace(at, period=_real(at.period)) for at in encounter.location))
    period = _real(encounter.period or encounter.actual_period)
    # While a stay is in progress, its period's end is only a plan.
    over = stage == ResourceStage.FINAL and bool(period.end or encounter.status)
    if encounter.status == "unknown":
        over = (
            terms.timestamps.parse_version_time(period.end, now, read_clinical_time(terms.timestamps, encounter))
            is not None
        )
    if not over:
        encounter = _without_planned_ends(terms.timestamps, encounter, now)
    end, is_end_known = _end(terms.timestamps, encounter, period, now) if over else (None, True)
    whole = Period(period.start, end)
    facts = []
    notes = list[DeferredReference]()
    refused = []
    try:
        facts += read_stay_facts(terms, values.items(), whole, has_ended=over)
    except WardcastError as error:
        refused.append(str(error))

    sighting = _empty_sighting(terms, encounter, key, whole, now) if is_end_known else None
    for reference, time_there in _whereabouts(terms, encounter, whole):
        location_key = references.resolve_key(reference, "Location")
        try:
            given = _given_by(terms, reference, references)
            if sighting:
                locations = (*sighting.locations, location_key) if location_key else sighting.locations
                sighting = replace(sighting, values=sighting.values | given, locations=locations)
                continue
            facts += read_stay_facts(
                terms, [pair for pair in given.items() if pair[0] not in values], time_there, has_ended=over
            )
        except WardcastError as error:
            refused.append(f"has a location that {error}")
            continue
        if location_key and (others := [pair for pair in terms.codes.location_values if pair[0] not in values | given]):
            with suppress(WardcastError):  # as a rule a clinic, whose dates need not be exact
                notes.append(
                    ConditionalFacts(location_key, tuple(read_stay_facts(terms, others, time_there, has_ended=over)))
                )

    if refused and not facts:
        raise WardcastError(refused[0])
    if not is_end_known and not all(is_trip_fact(fact.variable) for fact in facts):
        refused.append("is finished and has no end, so it ends at the last time that it gives. Send period.end.")
    is_read = facts or notes or (sighting and (sighting.values or sighting.locations))
    ignored = None if is_read else unmapped_code_reason("Encounter")
    if period.start and (is_read or terms.codes.has_bindings_for("Condition") or terms.codes.location_values):
        with suppress(WardcastError):
            latest = terms.timestamps.parse(whole.end).latest if whole.end and is_end_known else NEVER
            notes.append(
                EncounterPeriod(
                    references.resolve_key(encounter.part_of, "Encounter"),
                    terms.timestamps.parse(period.start).middle,
                    latest,
                )
            )
    with suppress(WardcastError):  # no risk depends on it
        notes += [place] if not over and (place := _place(terms, encounter, references, period.start)) else []
    return ResourceContent(stage, None, tuple(facts), tuple(notes), ignored, refused, sighting)


def _given_by(terms: FeedMapping, location: Reference, references: ReferenceResolver) -> dict[str, float]:
    """Return the variables that a location gives by the names in its reference, or in a contained Location."""
    identifier = location.identifier.value if location.identifier else None
    names = [references.resolve_key(location, "Location"), location.display, identifier]
    if isinstance(contained := references.resolve_contained(location), Location):
        names += _names(contained)
    given = terms.codes.map_location(names)
    if given and isinstance(contained, Location):
        check_resource_modifiers(terms.site, contained)
    if terms.survey and not given and (name := location.display or next(filter(None, names), None)):
        terms.survey.location_counts[name[:200]] += 1
    return given


def _empty_sighting(
    terms: FeedMapping, encounter: Encounter, key: str, whole: Period, now: int
) -> LocationSnapshot | None:
    """Return a sighting to fill, if the Encounter says only where the patient is now and this version has a time."""
    been = [visit for visit in encounter.location if visit.status not in ("planned", "reserved")]
    has_history = any(visit.period != Period() or visit.status == "completed" for visit in been)
    time = terms.timestamps.earliest_instant(encounter.meta.last_updated if encounter.meta else None) or now
    if has_history or not (been and terms.codes.location_values and whole.start) or time == NEVER or key.endswith("/"):
        return None
    with suppress(WardcastError):
        start = terms.timestamps.parse(whole.start)
        end = terms.timestamps.parse(whole.end) if whole.end else None
        if not start.length and (end is None or (not end.length and start.start <= end.start)):
            return LocationSnapshot(key, time, {}, (), start.start, end.start if end else None)
    return None


def _end(stamps: TimestampParser, encounter: Encounter, period: Period, now: int) -> tuple[str | None, bool]:
    """Return when a finished Encounter ended, and whether anything shows that.

    With no exact end, it was over by the end of the day that it gives, by when it was updated, or by when it arrived.
    If none of those is known, it ends at the last time that it gives, so that the patient does not stay at risk.
    """
    periods = [period, *(visit.period for visit in encounter.location if visit.period)]
    stated = period.end or periods[-1].end
    with suppress(WardcastError):  # an unreadable time is refused later, if a stay needs it
        if stated and stamps.is_precise_enough(stated):
            return stated, True
        mentioned = [
            text for own in periods for text in (own.start, own.end) if text and stamps.is_precise_enough(text)
        ]
        last_seen = max((stamps.parse(text).middle for text in mentioned), default=None)
        if last_seen is None:
            return stated, True
        updated = stamps.earliest_instant(encounter.meta.last_updated if encounter.meta else None)
        bounds = [time for time in (updated, now) if time and last_seen <= time <= last_seen + _LONGEST_GUESS]
        if stated and (day := stamps.parse(stated)).length <= DAY:
            if day.latest < last_seen:
                return stated, True
            bounds = [time for time in bounds if time <= day.latest] or [max(last_seen, day.start + day.length)]
        return format_instant(min(bounds, default=last_seen)), bool(bounds)
    return stated, True


def _without_planned_ends(stamps: TimestampParser, encounter: Encounter, now: int) -> Encounter:
    """Return an Encounter in progress without those of its locations' ends that lie in the future."""
    locations = list(encounter.location)
    for index, location in enumerate(encounter.location):
        period = location.period or Period()
        with suppress(WardcastError):  # an unreadable time is refused later, if a stay needs it
            if (end := stamps.earliest_instant(period.end)) is not None:
                began = stamps.earliest_instant(period.start) or read_clinical_time(stamps, encounter)
                if not stamps.is_credible(end, now, began):
                    locations[index] = replace(location, period=Period(period.start))
    return replace(encounter, location=tuple(locations))


def _real(period: Period | None) -> Period:
    """Return a period without its placeholder dates."""
    return Period(drop_placeholder_date(period.start), drop_placeholder_end(period.end)) if period else Period()


def read_stay_facts(
    terms: FeedMapping, values: Iterable[tuple[str, float]], period: Period, *, has_ended: bool
) -> list[Fact]:
    """Return the facts that the values give over a period. A trip with no exact times, as to a clinic, gives none."""
    facts = []
    period = _real(period)
    for name, value in values:
        try:
            facts += _period_facts(terms, name, value, period, over=has_ended)
        except WardcastError:
            if not is_trip_fact(name):
                raise
    return facts


def _period_facts(terms: FeedMapping, name: str, value: float, period: Period, *, over: bool) -> list[Fact]:
    start = terms.timestamps.require_instant(period.start, "start")
    facts = [Fact(name, value, start, start)]
    if terms.spec.starts_period(name) and (over or period.end):
        if (end := terms.timestamps.require_instant(period.end, "end")) < start:
            raise WardcastError("ends before it starts. Correct its period.")
        facts.append(Fact(end_fact_name(name), float(start), end, end))
    return facts


def _whereabouts(terms: FeedMapping, encounter: Encounter, whole: Period) -> Iterator[tuple[Reference, Period]]:
    """Yield each location with its period. What it leaves out comes from its neighbours, or from the Encounter."""
    been = [one for one in encounter.location if one.status not in ("planned", "reserved")]
    starts = []
    with suppress(WardcastError):
        starts = sorted(
            (terms.timestamps.parse(text).start, text) for one in been if one.period and (text := one.period.start)
        )
    ends = [one.period.end for one in been if one.period and one.period.end]
    for one in been:
        start, end = (one.period.start, one.period.end) if one.period else (None, None)
        if one.status == "active":
            start, end = start or (ends[-1] if ends and not end else None), end if whole.end else None
        elif start and starts and not end:
            later = bisect_right(starts, terms.timestamps.parse(start).start, key=lambda pair: pair[0])
            end = starts[later][1] if later < len(starts) else None
        if one.status == "completed" and not (end or whole.end):
            end = start or whole.start  # the patient has left, at a time that is not given
        if one.location:
            yield one.location, Period(start or whole.start, end or whole.end)


def read_location(terms: FeedMapping, location: Location, key: str, references: ReferenceResolver) -> ResourceContent:
    values = terms.codes.map_location([key, *_names(location)])
    if terms.survey:
        terms.survey.location_names[key] = None if values else (location.name or key)[:200]
    parent = references.resolve_key(location.part_of, "Location")
    if location.part_of:
        values = terms.codes.map_location([parent, location.part_of.display]) | values
    definition = ResourceDefinition(
        values, (parent,) if parent else (), join_display_text(location.name), _form(location)
    )
    ignored = None if values or parent else "Location that the model does not name"
    return ResourceContent(ResourceStage.FINAL, None, notes=(definition,), ignored_reason=ignored)


def _form(one: Location | EncounterLocation) -> str | None:
    return next((code for _, code in extract_codes(one.physical_type, one.form) if code and len(code) == 2), None)


def _place(
    terms: FeedMapping, encounter: Encounter, references: ReferenceResolver, start: str | None
) -> CurrentLocation | None:
    """Of each form of location, the one entered last is where the patient is."""
    latest: dict[str | None, tuple[int, LocationReference]] = {}
    since = terms.timestamps.earliest_instant(start) or ALWAYS
    for one in encounter.location:
        period = one.period or Period()
        if one.location and (one.status == "active" or not (one.status or period.end)):
            name, form = one.location.display, _form(one)
            if isinstance(contained := references.resolve_contained(one.location), Location):
                name, form = contained.name or name, form or _form(contained)
            entered = terms.timestamps.earliest_instant(period.start) or since
            kind = form or ("bd" if is_bed_or_room(name, form) else None)
            if entered >= latest.get(kind, (ALWAYS,))[0]:
                latest[kind] = (
                    entered,
                    LocationReference(references.resolve_key(one.location, "Location"), join_display_text(name), form),
                )
    given = encounter.service_type
    service = given if isinstance(given, CodeableConcept) else given[0].concept if given else None
    named = (
        join_display_text(service.text or next((one.display or one.code for one in service.coding), None))
        if service
        else None
    )
    spots = tuple(spot for _, spot in latest.values())
    return (
        CurrentLocation(max([since, *(time for time, _ in latest.values())]), named, spots) if spots or named else None
    )


def _names(location: Location) -> list[str | None]:
    codes = [code for _, code in extract_codes(*location.type)]
    return [location.name, *location.alias, *codes, *(one.value for one in location.identifier)]
