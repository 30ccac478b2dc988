"""Reads many events at once for one or more models, with as little work for each event as can be.

The events are decoded once into *parts*, one for each resource, message or row. A part's *place* is how many come
before it. The parts that are simple Observations are read as columns. Each model's `EventReader` reads the others one
by one, as it does any that the columns decline, so only it ever refuses anything.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Mask
from wardcast.ingest.checks.date_outliers import refuse_after_cutoff
from wardcast.ingest.event_decoder import EventDecoder, EventPart
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter, list_bodies
from wardcast.ingest.fhir.content import unmapped_code_reason
from wardcast.ingest.fhir.elements import Observation, Reference
from wardcast.ingest.fhir.observation_columns import ObservationColumns, PlainReading
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.fhir.resource_types.observation_fast_path import has_simple_shape
from wardcast.ingest.fhir.unpacking import RefusedIfRead, UnpackedResource
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.shared_results import SharedResults
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX
from wardcast.records.events import DeadLetter, Event
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER

_UNMAPPED_REASON = unmapped_code_reason("Observation")


class BatchReading(NamedTuple):
    """All that one model read in some events from a file."""

    item_count: int  # resources, messages and rows, whether read, ignored or refused
    resources: ResourceBatch
    dead_letters: list[DeadLetter]
    ignored_by_reason: Counter[str]
    unused_by_reason: Counter[str]  # those that every model ignored, by the first model's reason


def decode_simple_observations(decoder: EventDecoder, bodies: Sequence[bytes]) -> ObservationColumns:
    """Return the columns of those live events that are each one simple Observation. A place is an index into `bodies`.

    Give them to each model's `EventReader.read_columns`, and read one by one the events that it does not take. An event
    that was sent to a key, or that must be screened, has to be among those: give it an empty body here.
    """
    observations = list(map(decoder.decode_simple_observation, bodies))
    places = [place for place, observation in enumerate(observations) if observation is not None]
    return ObservationColumns([observation for observation in observations if observation is not None], places)


def read_batch(
    readers: Sequence[EventReader], events: Sequence[EventOrDeadLetter], cutoffs: Sequence[int]
) -> list[BatchReading]:
    """Return what each reader makes of some events from a file. It refuses anything dated after its own cutoff."""
    decoded = _DecodedBatch(readers, events)
    tallies = [decoded.read(reader, cutoff) for reader, cutoff in zip(readers, cutoffs, strict=True)]
    is_unused = np.logical_and.reduce([tally.find_ignored_places(decoded.part_count) for tally in tallies])
    unused_by_reason = tallies[0].count_ignored(is_unused)
    every_place = np.ones(decoded.part_count, np.bool_)
    return [
        BatchReading(
            tally.item_count,
            tally.join_resources(),
            tally.dead_letters,
            tally.count_ignored(every_place),
            unused_by_reason,
        )
        for tally in tallies
    ]


class _Tally:
    """Gathers what one model makes of each part, beginning with what it read as columns."""

    def __init__(self, plain: PlainReading) -> None:
        self.item_count = len(plain.places)
        self.dead_letters: list[DeadLetter] = []
        self._plain = plain
        self._unmapped_places = plain.places[~plain.resources.is_plain]
        self._resources: list[Resource] = []
        self._resource_places: list[int] = []
        self._ignored_reasons: list[str] = []
        self._ignored_places: list[int] = []

    def add_event(self, event: Event, items: Sequence[tuple[int, EventItem]]) -> None:
        """Add those of an event's items that were read one by one, each with its place."""
        self.item_count += len(items)
        refusals = []
        for place, item in items:
            for resource in resources_of(item):
                self._resources.append(resource)
                self._resource_places.append(place)
            if refusal := refusal_of(item):
                refusals.append(refusal)
            elif reason := ignored_reason_of(item):
                self._ignored_reasons.append(reason)
                self._ignored_places.append(place)
        if refusals:
            self.dead_letters.append(DeadLetter(event, refusals))

    def add_unreadable(self, letter: DeadLetter) -> None:
        """Add an event whose bytes could not be had."""
        self.item_count += 1
        self.dead_letters.append(letter)

    def join_resources(self) -> ResourceBatch:
        """Return all the resources, in order of place."""
        batch = ResourceBatch.concatenate([self._plain.resources, ResourceBatch.from_resources(self._resources)])
        if not (self._resources and len(self._plain.places)):
            return batch
        return batch.take(np.concatenate([self._plain.places, self._resource_places]).argsort(kind="stable"))

    def find_ignored_places(self, part_count: int) -> Mask:
        """Return whether the part in each place was ignored."""
        is_ignored = np.zeros(part_count, np.bool_)
        is_ignored[self._ignored_places] = True
        is_ignored[self._unmapped_places] = True
        return is_ignored

    def count_ignored(self, is_counted: Mask) -> Counter[str]:
        """Count the ignored items in some places by reason, with the reasons in the order in which they first come."""
        places = np.array(self._ignored_places, np.int64)
        reasons = list(compress(self._ignored_reasons, is_counted[places].tolist()))
        unmapped_places = self._unmapped_places[is_counted[self._unmapped_places]]
        if len(unmapped_places):
            index = places[is_counted[places]].searchsorted(unmapped_places[0])
            reasons[index:index] = [_UNMAPPED_REASON] * len(unmapped_places)
        return Counter(reasons)


class _DecodedBatch:
    """The parts of some events."""

    def __init__(self, readers: Sequence[EventReader], events: Sequence[EventOrDeadLetter]) -> None:
        decoder = readers[0].decoder
        types_read = {resource_type for reader in readers for resource_type in reader.resource_types}
        self._events = events
        self._shared: SharedResults | None = {} if len(readers) > 1 else None
        # An event that is one simple Observation stays as that, until some model has to read it as a part.
        self._parts: list[EventPart | Observation | DeadLetter] = []
        self._event_numbers: list[int] = []  # for each part
        observations = []
        places = []
        for number, observation in enumerate(map(decoder.decode_simple_observation, list_bodies(events))):
            if observation is not None:
                observations.append(observation)
                places.append(len(self._parts))
                self._parts.append(observation)
                self._event_numbers.append(number)
                continue
            event = events[number]
            if isinstance(event, DeadLetter):
                self._parts.append(event)
                self._event_numbers.append(number)
                continue
            for part in _drop_harmless_faults(decoder.decode(event.body, event.where), types_read):
                if type(part) is UnpackedResource and (enclosed := _find_simple_observation(part)):
                    observations.append(enclosed)
                    places.append(len(self._parts))
                self._parts.append(part)
                self._event_numbers.append(number)
        self._columns = ObservationColumns(observations, places)
        self.part_count = len(self._parts)

    def read(self, reader: EventReader, cutoff: int) -> _Tally:
        """Return what one model makes of every part."""
        plain = reader.read_columns(self._columns, NEVER, cutoff)
        tally = _Tally(plain)
        other_places = np.delete(np.arange(self.part_count), plain.places).tolist()
        for number, places in groupby(other_places, key=self._event_numbers.__getitem__):
            event = self._events[number]
            if isinstance(event, DeadLetter):
                tally.add_unreadable(event)
                continue
            reader.begin_event()
            items = [
                (place, item)
                for place in places
                for item in reader.read_part(self._unpack(place, event), NEVER, self._shared)
            ]
            if cutoff != NEVER:
                is_row = event.body.startswith(ROW_EVENT_PREFIX)
                items = [
                    (place, refuse_after_cutoff(cutoff, item, event.where, all_or_nothing=is_row))
                    for place, item in items
                ]
            tally.add_event(event, items)
        return tally

    def _unpack(self, place: int, event: Event) -> EventPart:
        """Return the part in a place, which is the same object for every model."""
        part = self._parts[place]
        if type(part) is Observation:
            part = self._parts[place] = UnpackedResource(part, event.where, (), None)
        return cast(EventPart, part)


def _drop_harmless_faults(parts: Iterable[EventPart], types_read: Collection[str]) -> Iterator[EventPart]:
    """Yield the parts. One with a fault in a type that no model reads gives way to the parts that it holds."""
    for part in parts:
        if type(part) is RefusedIfRead and part.resource_type not in types_read:
            yield from _drop_harmless_faults(part.otherwise, types_read)
        else:
            yield part


def _find_simple_observation(part: UnpackedResource) -> Observation | None:
    """Return a part's resource if it is a simple Observation, changed so that it needs nothing from its Bundle."""
    observation = part.resource
    if type(observation) is not Observation or not has_simple_shape(observation):
        return None
    if not any(part.urn_maps):
        return observation
    subject_key = ReferenceResolver(part.urn_maps).resolve_key(observation.subject, "Patient") or ""
    return replace(observation, subject=Reference(subject_key)) if subject_key.startswith("Patient/") else None
