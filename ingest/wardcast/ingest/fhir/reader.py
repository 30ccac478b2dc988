"""Reads the resources of a FHIR event for one model, once `unpacking` has decoded them.

Each *part* of the event gives an *item*: what to store for a resource, or why it is *ignored* (it is of no use to the
model) or *refused* (it has a fault that the sender should mend). Bad input never raises.

`now` is when the event was received, in ms since the epoch, or NEVER (plus infinity) if it is read from a file.
"""

import re
from collections.abc import Sequence

from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.fhir.bundles import derive_resource_id, read_conditional_identifier
from wardcast.ingest.fhir.elements import Observation
from wardcast.ingest.fhir.references import EMPTY_RESOLVER, ReferenceResolver
from wardcast.ingest.fhir.resource_reader import FhirResourceReader
from wardcast.ingest.fhir.resource_types.observation_fast_path import ObservationFastPath
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.fhir.unpacking import (
    Deletion,
    FhirPart,
    RefusedIfRead,
    UndecodableResource,
    UnpackedResource,
    refuse_resource,
)
from wardcast.ingest.items import UNREAD_RESOURCE_TYPE, EventItem, IgnoredItem, refusal_of
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.shared_results import UNMAPPED, MeasurementRules, SharedResults, find_result_kind
from wardcast.records.events import Refusal
from wardcast.records.resources import Resource

_RESOURCE_TYPE_PATTERN = re.compile(r"[A-Z][A-Za-z]+")


class FhirReader:
    """Reads FHIR resources for one model and site. No event affects how another is read."""

    def __init__(self, mapping: FeedMapping) -> None:
        observations = ObservationReader(mapping)
        self._resource_reader = FhirResourceReader(mapping, observations)
        self.fast_path = ObservationFastPath(mapping, observations)
        self._observations = observations
        self._has_survey = mapping.survey is not None
        self._rules = MeasurementRules(mapping)
        self.resource_types = self._resource_reader.resource_types

    def read(self, part: FhirPart, now: int, shared: SharedResults | None) -> Sequence[EventItem]:
        """Return a part's item. Only a `RefusedIfRead` can give several, or none."""
        match part:
            case UnpackedResource():
                return (self.read_resource(part, now, shared),)
            case Deletion():
                return (self._resource_reader.read_deletion(part.key, now, part.last_modified, part.version_id),)
            case UndecodableResource():
                return (self._refuse_or_ignore(part),)
            case RefusedIfRead() if part.resource_type in self.resource_types:
                return (part.refusal,)
            case RefusedIfRead():
                return [item for inner_part in part.otherwise for item in self.read(inner_part, now, shared)]
            case _:
                return (part,)

    def read_resource(self, part: UnpackedResource, now: int, shared: SharedResults | None) -> EventItem:
        """Return the item for one resource. It is another model's, if `shared` has one read by the same rules."""
        resource = part.resource
        if type(resource) is Observation:
            if shared is not None:
                return self._read_or_share(part, resource, now, shared)
            has_urns = part.urn_maps and any(part.urn_maps)
            if not has_urns and (item := self.fast_path.read(resource, now)):
                return item
        resource_type = type(resource).__name__
        if resource_type not in self.resource_types:
            return IgnoredItem(UNREAD_RESOURCE_TYPE)
        try:
            references = EMPTY_RESOLVER
            if part.urn_maps or resource.contained:
                references = ReferenceResolver(part.urn_maps, resource.contained)
            resource_id = resource.id or part.id_in_url or derive_resource_id(part.entry, resource_type)
            identifier = read_conditional_identifier(part.entry)
            return self._resource_reader.read(resource, resource_id, part.where, now, references, identifier)
        except WardcastError as error:
            return refuse_resource(resource, part.where, error)

    def _read_or_share(
        self, part: UnpackedResource, observation: Observation, now: int, shared: SharedResults
    ) -> EventItem:
        if observation.component:
            rules = self._rules.describe_panel(observation)
        else:
            part.result_kind = part.result_kind or find_result_kind(observation.code, observation.category)
            rules = self._rules.describe_kind(part.result_kind)
        key = id(part), rules, now
        item: EventItem | None = shared.get(key)
        if item is None:
            item = self.read_resource(part, now, None)
            if rules is not None and (type(item) is Resource or not refusal_of(item)):
                shared[key] = item
        elif self._has_survey and rules and UNMAPPED in rules:
            self._observations.read(observation)  # only so that it counts the code
        return item

    def _refuse_or_ignore(self, part: UndecodableResource) -> EventItem:
        """Refuse an undecodable resource if the model reads its type or the type is misspelt, and else ignore it."""
        resource_type = part.resource_type
        types_read = sorted([*self.resource_types, "Bundle"])
        if resource_type in types_read:
            return Refusal(part.where, f"This {resource_type} is not valid FHIR: {part.decode_error}.")
        if resource_type.capitalize() in types_read or not _RESOURCE_TYPE_PATTERN.fullmatch(resource_type):
            suggestion = suggest_choice(resource_type, types_read)
            return Refusal(part.where, f'"{resource_type[:40]}" is not a resourceType. {suggestion}')
        return IgnoredItem(UNREAD_RESOURCE_TYPE)
