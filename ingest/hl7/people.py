"""Reads PID and MRG: who a message is about, and which numbers are one patient."""

from urllib.parse import unquote

from ingest.fhir.patients import birth_facts, death_facts, sex_facts
from ingest.hl7.context import Context
from ingest.hl7.message import NULL, Segment
from ingest.items import digest
from wardcast.errors import WardcastError
from wardcast.model.cards import shown
from wardcast.model.facts import Fact
from wardcast.model.notes import Link, Person, Tie
from wardcast.model.resource import Resource, ResourceVersion, Stage
from wardcast.model.times import ALWAYS

_SEXES = {"F": "female", "M": "male", "O": "other", "A": "other"}


def identify(context: Context, segment: Segment, *fields: int) -> tuple[str, str]:
    """Return a patient's name and its assigning authority: the site's, or else the first record number's."""
    names, numbers = context.terms.names, [one for field in fields for one in segment.repeats(field) if one[0]]
    if survey := context.terms.survey:
        survey.identifiers.update(
            {own for one in numbers if (own := one[3].partition(segment.marks.part)[0] or one[4])}
        )
    if names.systems:
        numbers = [one for one in numbers if names.is_record_number([*one[3].split(segment.marks.part), one[4]])]
    if not numbers:
        wanted = f" from {' or '.join(names.systems)}, as the site file asks" if names.systems else ""
        raise WardcastError(f"has no patient number in {segment.name}-{fields[0]}{wanted}.")
    best = min(numbers, key=lambda one: one[4].upper() not in ("MR", "MRN"))
    return names.of_number(best[0]), "" if names.systems else best[3].partition(segment.marks.part)[0]


def read_person(context: Context, pid: Segment, *, is_registry: bool) -> str:
    """Each field is a resource of its own, since one that is empty changes nothing.

    The registry's ADT messages outrank a laboratory's copy, which may be out of date.
    """
    terms, (patient, authority) = context.terms, identify(context, pid, 3, 2)
    version = ResourceVersion(context.sent if is_registry else ALWAYS, None, context.sent, Stage.FINAL)

    def add(field: str, facts: list[Fact], *notes: Person) -> None:
        key = f"Patient/{digest('v2', patient, authority, field)}"
        context.add(Resource(key, version, patient, tuple(facts), notes), is_news=is_registry)

    if pid.raw(5):
        family, *given = (one.partition(pid.marks.part)[0] for one in pid.components(5)[:3])
        number = unquote(patient.removeprefix(terms.site.patients.prefix if terms.names.systems else ""))
        add("name", [], Person(None if pid.raw(5) == NULL else shown(*given, family), number))
    if pid.raw(8):
        add("sex", sex_facts(terms, [(None, sex := pid.first(8)), (None, _SEXES.get(sex.upper()))]))
    if pid.raw(7):
        with context.part("PID-7"):
            day = "" if pid.raw(7) == NULL else pid.first(7)[:8]
            add(
                "birth",
                birth_facts(
                    terms, "-".join(filter(None, (day[:4], day[4:6], day[6:]))) if day.isdecimal() else pid.first(7)
                ),
            )
    if (pid.raw(29) or pid.raw(30)) and terms.codes.reads("deceased"):
        with context.part("PID-29"):
            add("death", death_facts(terms, context.time(pid, 29), dead=pid.first(30).upper() == "Y"))
    return patient


def read_merge(context: Context, mrg: Segment, patient: str) -> None:
    if (old := identify(context, mrg, 1, 4)[0]) != patient:
        version, link = (
            ResourceVersion(context.sent, None, None, Stage.FINAL),
            Link(Tie.REPLACED_BY, old, patient, context.sent or 0),
        )
        context.add(Resource(f"Patient/{digest('v2 merge', old, patient)}", version, links=(link,)))
