"""One FHIR resource to what is stored for it: its key, version, patient and facts."""

from contextlib import suppress

from ingest.fhir.content import Content
from ingest.fhir.elements import (
    CLINICAL_TYPES,
    Clinical,
    Condition,
    DiagnosticReport,
    Encounter,
    Identifier,
    Location,
    Medication,
    Meta,
    Observation,
    Patient,
)
from ingest.fhir.encounters import read_encounter, read_location
from ingest.fhir.observations import Observations
from ingest.fhir.occurrences import read_condition, read_medication, read_treatment
from ingest.fhir.patients import patient_facts, patient_links, person_notes
from ingest.fhir.references import References
from ingest.items import NOT_READ, Ignored, Item, digest, parts
from ingest.names import is_id
from ingest.terms import Terms
from wardcast.errors import WardcastError
from wardcast.model.facts import end_of
from wardcast.model.notes import Definition, Link, Place, Referred, Tie
from wardcast.model.resource import Resource, ResourceVersion, Stage
from wardcast.model.times import NEVER


def version_number(version_id: str | None) -> int | None:
    return int(version_id) if version_id and version_id.isdecimal() and len(version_id) < 19 else None


def version_of(terms: Terms, meta: Meta | None, issued: int | None, stage: Stage) -> ResourceVersion:
    if not meta:
        return ResourceVersion(None, issued, None, stage)
    return ResourceVersion(terms.stamps.earliest(meta.last_updated), issued, version_number(meta.version_id), stage)


def needs(name: str, content: Content) -> tuple[Link, ...]:
    keys = [note.definition for note in content.notes if isinstance(note, Referred)]
    keys += [key for note in content.notes if isinstance(note, Definition) for key in note.parts]
    keys += [spot.key for note in content.notes if isinstance(note, Place) for spot in note.spots if spot.key]
    return tuple(Link(Tie.NEEDS, name, key) for key in dict.fromkeys(keys))


class Resources:
    """An error's message continues a sentence that the resource's name begins."""

    def __init__(self, terms: Terms, observations: Observations) -> None:
        self._terms, self._observations = terms, observations
        always = ("Patient", "Encounter", "Observation", "Condition", "DiagnosticReport", "Location")
        self.kinds = {kind for kind in CLINICAL_TYPES if kind in always or terms.codes.reads(kind)}

    def deletion(self, key: str, updated: str | None = None, version_id: str | None = None) -> Ignored:
        if key.partition("/")[0] not in self.kinds:
            return Ignored(NOT_READ)
        version = ResourceVersion(self._terms.stamps.earliest(updated), None, version_number(version_id), Stage.DELETED)
        return Ignored("deleted", Resource(key, version))

    def read(
        self,
        resource: Clinical,
        own_id: str,
        where: str,
        now: int,
        references: References,
        conditional: Identifier | None,
    ) -> Item:
        terms, kind = self._terms, type(resource).__name__
        if own_id and not is_id(own_id):
            raise WardcastError("has an id over 256 characters, or one that holds /, ? or a control character.")
        key = f"{kind}/{own_id}"
        content = self._content(resource, key, references)
        version = version_of(terms, resource.meta, content.issued, content.stage)
        if content.ignored and not (own_id and isinstance(resource, Location)):
            return self._ignored(resource, Resource(key, version) if own_id else None, content, where, references)
        if isinstance(resource, Location | Medication):
            read = Resource(key, version, None, (), content.notes, needs(key, content))
            return Ignored("no id") if not own_id else Ignored(content.ignored, read) if content.ignored else read

        if isinstance(resource, Patient):
            patient = own_id or self._by_identifier(resource)
            links = tuple(patient_links(terms, resource, patient, references, conditional))
            key = key if own_id else f"Patient/{digest(patient)}"
        elif (name := references.patient(resource.subject, terms.names)) is None:
            return Ignored("not about a patient", Resource(key, version) if own_id else None)
        else:
            patient, links = name, needs(name, content) if content.notes else ()
            if not own_id:
                # It is known by what it says, so a repeat counts once and an end finds its start.
                facts = [
                    *content.facts,
                    *(f for note in content.notes if isinstance(note, Referred) for f in note.facts),
                ]
                said = [fact for fact in facts if not fact.variable.endswith(end_of(""))]
                key += digest(patient, said or content.notes, links)
        read = Resource(key, version, patient, content.facts, content.notes, links)
        if now != NEVER:
            terms.stamps.check_past((fact.known for fact in read.facts), now)
        return parts(where, [read], [f"{key} {reason}" for reason in content.refused]) if content.refused else read

    def _content(self, resource: Clinical, key: str, references: References) -> Content:
        terms = self._terms
        match resource:
            case Observation():
                return self._observations.read(resource)
            case Patient():
                return Content(Stage.FINAL, None, patient_facts(terms, resource), person_notes(terms, resource))
            case Encounter():
                return read_encounter(terms, resource, references)
            case Condition():
                return read_condition(
                    terms, self._observations, resource, references.key(resource.encounter, "Encounter")
                )
            case DiagnosticReport():
                return self._observations.report(resource)
            case Location():
                return read_location(terms, resource, key, references)
            case Medication():
                return read_medication(terms, resource, references)
        return read_treatment(terms, resource, references)

    def _ignored(
        self, resource: Clinical, tombstone: Resource | None, content: Content, where: str, references: References
    ) -> Item:
        if content.refused:
            name = tombstone.key if tombstone else type(resource).__name__
            return parts(where, [], [f"{name} {reason}" for reason in content.refused])
        if tombstone and content.notes and isinstance(resource, Encounter):  # a diagnosis may yet refer to it
            with suppress(WardcastError):
                if patient := references.patient(resource.subject, self._terms.names):
                    tombstone = Resource(
                        tombstone.key, tombstone.version, patient, (), content.notes, needs(patient, content)
                    )
        return Ignored(content.ignored or "", tombstone)

    def _by_identifier(self, patient: Patient) -> str:
        names = self._terms.names
        if usable := [one for one in patient.identifier if one.value]:
            best = min(usable, key=lambda one: not names.is_record_number([one.system]))
            return names.of_identifier(best.system, best.value or "")
        raise WardcastError("has no id or identifier, so nothing can refer to it. Give it one.")
