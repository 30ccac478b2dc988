"""One FHIR resource to what is stored for it: its key, version, patient and facts."""

from contextlib import suppress

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import ResourceContent, is_known_status, parse_status
from wardcast.ingest.fhir.elements import (
    CLINICAL_RESOURCE_TYPES,
    ClinicalResource,
    Condition,
    DiagnosticReport,
    Encounter,
    Identifier,
    Location,
    Medication,
    Observation,
    Patient,
    TreatmentResource,
)
from wardcast.ingest.fhir.modifiers import UnknownModifierError, check_resource_modifiers
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.fhir.resource_types.conditions import read_condition
from wardcast.ingest.fhir.resource_types.encounters import read_encounter, read_location
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.fhir.resource_types.patients import (
    read_name_and_record_number,
    read_patient_facts,
    read_patient_links,
)
from wardcast.ingest.fhir.resource_types.treatments import read_medication, read_treatment
from wardcast.ingest.fhir.versions import parse_version_number, read_clinical_time, read_version
from wardcast.ingest.items import (
    UNREAD_RESOURCE_TYPE,
    CompositeItem,
    EventItem,
    IgnoredItem,
    build_composite_item,
    content_id,
    ignored_reason_of,
    refusal_of,
    resources_of,
)
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.mapping.patient_ids import is_valid_id
from wardcast.records.deferred_references import (
    ConditionalFacts,
    CurrentLocation,
    LinkType,
    LocationSnapshot,
    ResourceDefinition,
    ResourceLink,
)
from wardcast.records.facts import end_fact_name
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion
from wardcast.records.times import ALWAYS, NEVER


def dependency_links(name: str, content: ResourceContent) -> tuple[ResourceLink, ...]:
    keys = [note.definition_key for note in content.notes if isinstance(note, ConditionalFacts)]
    keys += [key for note in content.notes if isinstance(note, ResourceDefinition) for key in note.related_keys]
    keys += [
        spot.key for note in content.notes if isinstance(note, CurrentLocation) for spot in note.locations if spot.key
    ]
    return tuple(ResourceLink(LinkType.NEEDS_DEFINITION, name, key) for key in dict.fromkeys(keys))


def _disowns_earlier_versions(resource: ClinicalResource, error: WardcastError) -> bool:
    """Return whether a resource that is refused still takes back its earlier versions.

    A result that has been replaced is no longer vouched for, and an unknown modifier may be a negation. A patient, a
    stay or a diagnosis that is sent again with some other defect is as real as it was.
    """
    if isinstance(resource, Observation):
        return True
    return isinstance(error, UnknownModifierError) and isinstance(
        resource, Condition | DiagnosticReport | TreatmentResource
    )


class FhirResourceReader:
    """An error's message continues a sentence that the resource's name begins."""

    def __init__(self, terms: FeedMapping, observations: ObservationReader) -> None:
        self._terms, self._observations = terms, observations
        always = ("Patient", "Encounter", "Observation", "Condition", "DiagnosticReport", "Location")
        self.resource_types = {
            kind for kind in CLINICAL_RESOURCE_TYPES if kind in always or terms.codes.has_bindings_for(kind)
        }

    def read_deletion(
        self, key: str, now: int, updated: str | None = None, version_id: str | None = None
    ) -> IgnoredItem:
        if key.partition("/")[0] not in self.resource_types:
            return IgnoredItem(UNREAD_RESOURCE_TYPE)
        deleted_at = self._terms.timestamps.parse_version_time(updated, now)
        version = ResourceVersion(deleted_at, None, parse_version_number(version_id), ResourceStage.DELETED)
        return IgnoredItem("deleted", Resource(key, version))

    def read(
        self,
        resource: ClinicalResource,
        own_id: str,
        where: str,
        now: int,
        references: ReferenceResolver,
        conditional: Identifier | None,
    ) -> EventItem:
        """Return what is stored for a resource, or why it is ignored or refused."""
        if own_id and not is_valid_id(own_id):
            raise WardcastError("has an id over 256 characters, or one that holds /, ? or a control character.")
        resource = self._without_false_update(resource, now)
        key = f"{type(resource).__name__}/{own_id}"
        try:
            content = self._content(resource, key, references, now)
            item = self._item(resource, content, own_id, where, now, references, conditional)
            return self._with_sighting(item, content.sighting, now) if content.sighting else item
        except WardcastError as error:
            if not (own_id and _disowns_earlier_versions(resource, error)):
                raise
            return build_composite_item(
                where, [Resource(key, self._refused_version(resource, now))], [f"{key} {error}"]
            )

    def _without_false_update(self, resource: ClinicalResource, now: int) -> ClinicalResource:
        """Drop a meta.lastUpdated that cannot be true, so that nothing is dated or ordered by it."""
        stamps = self._terms.timestamps
        meta = resource.meta
        if not (meta and meta.last_updated):
            return resource
        if stamps.parse_version_time(meta.last_updated, now, read_clinical_time(stamps, resource)) is not None:
            return resource
        return replace(resource, meta=replace(meta, last_updated=None))

    def _refused_version(self, resource: ClinicalResource, now: int) -> ResourceVersion:
        """Return as much of a refused resource's version as can be read."""
        stamps = self._terms.timestamps
        about = read_clinical_time(stamps, resource)
        status = resource.status if isinstance(resource, Observation | DiagnosticReport | TreatmentResource) else None
        issued = resource.issued if isinstance(resource, Observation | DiagnosticReport) else None
        stage = parse_status(status if is_known_status(status) else None)
        return read_version(stamps, resource.meta, stamps.parse_version_time(issued, now, about), stage, now, about)

    def _with_sighting(self, item: EventItem, sighting: LocationSnapshot, now: int) -> EventItem:
        """Add a resource of its own for where this version of an Encounter has the patient."""
        [encounter] = resources_of(item)
        if not encounter.patient:
            return item
        number = encounter.version.number
        # A version that is dated by its arrival may be sent again. The highest number wins, so its first time stands.
        version = ResourceVersion(None, None, -sighting.time, ResourceStage.FINAL)
        key = f"{encounter.key}?seen={sighting.time if encounter.version.updated or number is None else number}"
        links = tuple(
            ResourceLink(LinkType.NEEDS_DEFINITION, encounter.patient, location)
            for location in dict.fromkeys(sighting.locations)
        )
        seen = Resource(key, version, encounter.patient, (), (sighting,), links)
        self._terms.timestamps.check_not_in_future(seen.known_times(), now)
        return CompositeItem([encounter, seen], refusal_of(item), ignored_reason_of(item))

    def _item(
        self,
        resource: ClinicalResource,
        content: ResourceContent,
        own_id: str,
        where: str,
        now: int,
        references: ReferenceResolver,
        conditional: Identifier | None,
    ) -> EventItem:
        terms = self._terms
        key = f"{type(resource).__name__}/{own_id}"
        if not content.ignored_reason:
            check_resource_modifiers(terms.site, resource)
        about = read_clinical_time(terms.timestamps, resource) if resource.meta or content.issued else ALWAYS
        version = read_version(terms.timestamps, resource.meta, content.issued, content.stage, now, about)
        if content.ignored_reason and not (own_id and isinstance(resource, Location)):
            return self._ignored(resource, Resource(key, version) if own_id else None, content, where, references)
        if isinstance(resource, Location | Medication):
            read = Resource(key, version, None, (), content.notes, dependency_links(key, content))
            return (
                IgnoredItem("no id")
                if not own_id
                else IgnoredItem(content.ignored_reason, read)
                if content.ignored_reason
                else read
            )

        if isinstance(resource, Patient):
            patient = own_id or self._by_identifier(resource)
            links = tuple(read_patient_links(terms, resource, patient, references, conditional))
            key = key if own_id else f"Patient/{content_id(patient)}"
        elif (name := references.resolve_patient(resource.subject, terms.patient_ids)) is None:
            return IgnoredItem("not about a patient", Resource(key, version) if own_id else None)
        else:
            patient, links = name, dependency_links(name, content) if content.notes else ()
            if not own_id:
                # It is known by what it says, so a repeat counts once and an end finds its start.
                facts = [
                    *content.facts,
                    *(f for note in content.notes if isinstance(note, ConditionalFacts) for f in note.facts),
                ]
                said = [fact for fact in facts if not fact.variable.endswith(end_fact_name(""))]
                key += content_id(patient, said or content.notes, links)
        read = Resource(key, version, patient, content.facts, content.notes, links)
        if now != NEVER:
            terms.timestamps.check_not_in_future((fact.known for fact in read.facts), now)
        return (
            build_composite_item(where, [read], [f"{key} {reason}" for reason in content.refusal_reasons])
            if content.refusal_reasons
            else read
        )

    def _content(
        self, resource: ClinicalResource, key: str, references: ReferenceResolver, now: int
    ) -> ResourceContent:
        terms = self._terms
        match resource:
            case Observation():
                return self._observations.read(resource, references)
            case Patient():
                return ResourceContent(
                    ResourceStage.FINAL,
                    None,
                    read_patient_facts(terms, resource),
                    read_name_and_record_number(terms, resource),
                )
            case Encounter():
                return read_encounter(terms, resource, key, references, now)
            case Condition():
                visit = references.resolve_key(resource.encounter, "Encounter")
                return read_condition(terms, self._observations, resource, visit, now)
            case DiagnosticReport():
                return self._observations.read_report(resource, references)
            case Location():
                return read_location(terms, resource, key, references)
            case Medication():
                return read_medication(terms, resource, references)
        return read_treatment(terms, resource, references)

    def _ignored(
        self,
        resource: ClinicalResource,
        tombstone: Resource | None,
        content: ResourceContent,
        where: str,
        references: ReferenceResolver,
    ) -> EventItem:
        if content.refusal_reasons:
            name = tombstone.key if tombstone else type(resource).__name__
            return build_composite_item(
                where, [tombstone] if tombstone else [], [f"{name} {reason}" for reason in content.refusal_reasons]
            )
        if tombstone and content.notes and isinstance(resource, Encounter):  # a diagnosis may yet refer to it
            with suppress(WardcastError):
                if patient := references.resolve_patient(resource.subject, self._terms.patient_ids):
                    tombstone = Resource(
                        tombstone.key, tombstone.version, patient, (), content.notes, dependency_links(patient, content)
                    )
        return IgnoredItem(content.ignored_reason or "", tombstone)

    def _by_identifier(self, patient: Patient) -> str:
        names = self._terms.patient_ids
        if usable := [one for one in patient.identifier if one.value]:
            best = min(usable, key=lambda one: not names.has_record_number_system([one.system]))
            return names.from_identifier(best.system, best.value or "")
        raise WardcastError("has no id or identifier, so nothing can refer to it. Give it one.")
