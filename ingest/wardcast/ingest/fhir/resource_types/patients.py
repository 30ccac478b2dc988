"""Reads a Patient's facts, and the links to their other names. An error's message continues a sentence."""

from collections.abc import Iterator
from contextlib import suppress

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import Identifier, Patient, extract_codes
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.mapping.codes import SystemAndCode
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.timestamps import drop_placeholder_date
from wardcast.records.deferred_references import LinkType, NameAndRecordNumber, ResourceLink
from wardcast.records.facts import DATED, UNDATED, Fact
from wardcast.records.times import ALWAYS, DAY
from wardcast.scoring.patient_banner import join_display_text

MAX_PATIENT_LINKS = 200
_PERSONAL_TYPES = {"SS", "SB", "DL", "PPN"}
_PERSONAL_SYSTEMS = ("http://hl7.org/fhir/sid/us-ssn", "urn:oid:2.16.840.1.113883.4.1")
"""Social security, driving licence and passport numbers are not kept, unless the site names patients by them."""


def read_sex_facts(terms: FeedMapping, codes: list[SystemAndCode]) -> list[Fact]:
    return [Fact(name, value, ALWAYS, ALWAYS) for name, value in terms.codes.map_categories("gender", codes).items()]


def read_birth_facts(terms: FeedMapping, text: str | None) -> list[Fact]:
    """Return the facts of a birth date. A placeholder gives none.

    1900-01-01 is read, since an age in a cohort can give it. Where it was sent as a date, pass it through
    `unless_placeholder` first.
    """
    if not text or not (drop_placeholder_date(text[:10]) or text == "1900-01-01"):
        return []
    born = terms.timestamps.parse(text[:10])
    time = float(born.middle if born.length > DAY else born.start)
    return [Fact(name, time, ALWAYS, ALWAYS) for name in terms.codes.variables_for("birthDate")]


def read_death_facts(
    terms: FeedMapping, text: str | None, *, is_dead: bool, birth_date: str | None = None
) -> list[Fact]:
    """Return the facts of a death at the time `text`. `dead` is whether anything but that time says so.

    A placeholder, or a time before the date of birth `born`, is no time of death.
    """
    if not (names := terms.codes.variables_for("deceased")):
        return []
    text, birth_date = drop_placeholder_date(text), drop_placeholder_date(birth_date)
    if text and birth_date and terms.timestamps.parse(text).latest < terms.timestamps.parse(birth_date[:10]).earliest:
        text = None
    if not (text or is_dead):
        return []
    if text and terms.timestamps.is_precise_enough(text):
        value, time = DATED, terms.timestamps.parse(text).middle
    else:
        value, time = UNDATED, terms.timestamps.parse(text).earliest if text else ALWAYS
    return [Fact(name, value, time, time) for name in names]


def read_patient_facts(terms: FeedMapping, patient: Patient) -> tuple[Fact, ...]:
    born = drop_placeholder_date(patient.birth_date)
    death = read_death_facts(terms, patient.deceased_date_time, is_dead=bool(patient.deceased_boolean), birth_date=born)
    return (*read_sex_facts(terms, [(None, patient.gender)]), *read_birth_facts(terms, born), *death)


def read_name_and_record_number(terms: FeedMapping, patient: Patient) -> tuple[NameAndRecordNumber, ...]:
    current = [one for one in patient.name if one.use not in ("old", "maiden")]
    best = min(current, key=lambda one: one.use not in ("official", "usual"), default=None)
    name = join_display_text(*best.given, best.family) or join_display_text(best.text) if best else None
    numbers = [
        (not trusted, one.value)
        for one in patient.identifier
        if (trusted := terms.patient_ids.has_record_number_system([one.system]))
        or "MR" in (c for _, c in extract_codes(one.type))
        if one.value and one.use != "old"
    ]
    number = join_display_text(min(numbers, key=lambda pair: pair[0])[1]) if numbers else None
    return (NameAndRecordNumber(name, number),) if name or number else ()


def read_patient_links(
    terms: FeedMapping, patient: Patient, name: str, references: ReferenceResolver, conditional: Identifier | None
) -> Iterator[ResourceLink]:
    """A request that is `conditional` on an identifier says that it names one patient."""
    if len(patient.identifier) + len(patient.link) > MAX_PATIENT_LINKS:
        raise WardcastError(f"has over {MAX_PATIENT_LINKS} identifiers and links, which is the limit.")
    for one in dict.fromkeys([*patient.identifier, *filter(None, [conditional])]):
        retired = one.use == "old" or bool(
            one.period and drop_placeholder_date(one.period.end)
        )  # it may have gone to someone else
        sole = (terms.patient_ids.has_record_number_system([one.system]) and not retired) or one is conditional
        personal = one.system in _PERSONAL_SYSTEMS or _PERSONAL_TYPES.intersection(
            c for _, c in extract_codes(one.type)
        )
        if terms.survey and one.system and not personal:
            terms.survey.identifier_systems[one.system[:200]] += 1
        with suppress(WardcastError):
            if (
                one.value
                and (sole or not personal)
                and (other := terms.patient_ids.from_identifier(one.system, one.value)) != name
            ):
                yield ResourceLink(LinkType.SAME_AS if sole else LinkType.HAS_IDENTIFIER, name, other)
    time = terms.timestamps.earliest_instant(patient.meta.last_updated if patient.meta else None) or 0
    for link in patient.link:
        if link.type in ("replaced-by", "replaces") and (
            found := references.resolve_patient(link.other, terms.patient_ids)
        ):
            old, new = (name, found) if link.type == "replaced-by" else (found, name)
            if old != new:
                yield ResourceLink(LinkType.REPLACED_BY, old, new, time)
