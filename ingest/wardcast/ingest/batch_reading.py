"""Reads many events at once for one or more models, with as little work for each event as can be.

The events are decoded once into *parts*, one for each resource, message or row. A part's *place* is how many come
before it. The parts that are simple Observations or rows are read as columns. Each model's `EventReader` reads the
others one by one, as it does any that the columns decline, so only it ever refuses anything.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress, groupby
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Mask
from wardcast.ingest.checks.date_outliers import refuse_after_cutoff
from wardcast.ingest.column_reading import PlainReading
from wardcast.ingest.event_decoder import EventDecoder, EventPart
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter, list_bodies
from wardcast.ingest.fhir.elements import Observation, Reference
from wardcast.ingest.fhir.observation_collector import ObservationCollector
from wardcast.ingest.fhir.observation_columns import ObservationColumns
from wardcast.ingest.fhir.references import ReferenceResolver
from wardcast.ingest.fhir.resource_types.observation_fast_path import has_simple_shape
from wardcast.ingest.fhir.unpacking import RefusedIfRead, UnpackedResource
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.shared_results import SharedResults
from wardcast.ingest.tables.row_columns import RowCollector, RowColumns
from wardcast.ingest.tables.row_reader import ParsedRow
from wardcast.ingest.tables.rows import ROW_EVENT_PREFIX
from wardcast.records.events import DeadLetter, Event
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER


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
    collector = ObservationCollector()
    numbered_bodies = enumerate(() if decoder.is_strict else bodies)
    while collector.add_events(numbered_bodies):
        pass
    return ObservationColumns(collector)


def read_batch(
    readers: Sequence[EventReader], events: Sequence[EventOrDeadLetter], cutoffs: Sequence[int]
) -> list[BatchReading]:
    """Return what each reader makes of some events from a file. It refuses anything dated after its own cutoff."""
    decoded = _DecodedBatch(readers, events)
    tallies = [decoded.read(reader, cutoff) for reader, cutoff in zip(readers, cutoffs, strict=True)]
    is_unused = np.logical_and.reduce([tally.find_ignored_places() for tally in tallies])
    unused_by_reason = tallies[0].count_ignored(is_unused)
    return [
        BatchReading(
            tally.item_count,
            tally.join_resources(),
            tally.dead_letters,
            tally.count_ignored(),
            unused_by_reason,
        )
        for tally in tallies
    ]


class _Tally:
    """Gathers what one model makes of each part, beginning with what it read as columns."""

    def __init__(self, plain_readings: Sequence[PlainReading], part_count: int) -> None:
        is_read = np.zeros(part_count, np.bool_)
        for reading in plain_readings:
            is_read[reading.places] = is_read[reading.ignored_places] = True
        self.unread_places: list[int] = np.flatnonzero(~is_read).tolist()
        self.item_count = part_count - len(self.unread_places)
        self.dead_letters: list[DeadLetter] = []
        self._part_count = part_count
        self._plain_readings = plain_readings
        self._resources: list[Resource] = []
        self._resource_places: list[int] = []
        self._ignored_places_by_reason = defaultdict[str, list[int]](list)
        for reading in plain_readings:
            self._ignored_places_by_reason[reading.ignored_reason] += reading.ignored_places.tolist()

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
                self._ignored_places_by_reason[reason].append(place)
        if refusals:
            self.dead_letters.append(DeadLetter(event, refusals))

    def add_unreadable(self, letter: DeadLetter) -> None:
        """Add an event whose bytes could not be had."""
        self.item_count += 1
        self.dead_letters.append(letter)

    def join_resources(self) -> ResourceBatch:
        """Return all the resources, in order of place."""
        batches = [reading.resources for reading in self._plain_readings]
        batch = ResourceBatch.concatenate([*batches, ResourceBatch.from_resources(self._resources)])
        places = np.concatenate([*(reading.places for reading in self._plain_readings), self._resource_places])
        return batch if (places[:-1] <= places[1:]).all() else batch.take(places.argsort(kind="stable"))

    def find_ignored_places(self) -> Mask:
        """Return whether the part in each place was ignored."""
        is_ignored = np.zeros(self._part_count, np.bool_)
        for places in self._ignored_places_by_reason.values():
            is_ignored[places] = True
        return is_ignored

    def count_ignored(self, is_counted: Mask | None = None) -> Counter[str]:
        """Count the ignored items, or those in some places, with the reasons in the order in which they first come."""
        counted = {
            reason: places if is_counted is None else list(compress(places, is_counted[places].tolist()))
            for reason, places in self._ignored_places_by_reason.items()
        }
        reasons = sorted(filter(counted.get, counted), key=lambda reason: min(counted[reason]))
        return Counter({reason: len(counted[reason]) for reason in reasons})


class _DecodedBatch:
    """The parts of some events."""

    def __init__(self, readers: Sequence[EventReader], events: Sequence[EventOrDeadLetter]) -> None:
        decoder = readers[0].decoder
        self._events = events
        self._types_read = {resource_type for reader in readers for resource_type in reader.resource_types}
        self._shared: SharedResults | None = {} if len(readers) > 1 else None
        self._decoder = decoder
        # An event that is one simple Observation or row is None here, and is decoded again if a model needs its part.
        self._parts: list[EventPart | DeadLetter | None] = []
        self._decoded_again: dict[int, list[EventPart]] = {}
        self._event_numbers: list[int] = []  # for each part
        self._observations = ObservationCollector()
        self._rows = RowCollector()
        self._collects_rows = not all(reader.survey for reader in readers)  # a survey must see each row
        bodies = enumerate([b""] * len(events) if decoder.is_strict else list_bodies(events))
        next_number = 0
        while other := self._observations.add_events(bodies, shift=len(self._parts) - next_number):
            number, resource = other
            self._add_collected(range(next_number, number))
            next_number = number + 1
            event = events[number]
            if isinstance(event, DeadLetter):
                self._add_parts([event], number)
            elif resource is not None:
                self._add_parts([UnpackedResource(resource, event.where, (), None)], number)
            else:
                self._add_parts(decoder.decode(event.body, event.where), number)
        self._add_collected(range(next_number, len(events)))

    def _add_collected(self, event_numbers: range) -> None:
        """Give a place to each of some events that are each one simple Observation."""
        if event_numbers:
            self._parts += [None] * len(event_numbers)
            self._event_numbers += event_numbers

    def _add_parts(self, parts: Iterable[EventPart | DeadLetter], event_number: int) -> None:
        for part in parts:
            if type(part) is RefusedIfRead and part.resource_type not in self._types_read:  # a fault that harms none
                self._add_parts(part.otherwise, event_number)
                continue
            place = len(self._parts)
            if type(part) is UnpackedResource and (observation := _find_simple_observation(part)):
                self._observations.add(observation, place)
            is_simple_row = (
                type(part) is ParsedRow and self._collects_rows and self._rows.add_if_simple(part.row, place)
            )
            self._parts.append(None if is_simple_row else part)
            self._event_numbers.append(event_number)

    @cached_property
    def _observation_columns(self) -> ObservationColumns:
        return ObservationColumns(self._observations)

    @cached_property
    def _row_columns(self) -> RowColumns:
        return RowColumns(self._rows)

    def read(self, reader: EventReader, cutoff: int) -> _Tally:
        """Return what one model makes of every part."""
        plain_readings = []
        if self._observations.fields:
            plain_readings.append(reader.read_columns(self._observation_columns, NEVER, cutoff))
        if self._rows.places:
            plain_readings.append(reader.read_row_columns(self._row_columns, cutoff))
        tally = _Tally(plain_readings, len(self._parts))
        for number, places in groupby(tally.unread_places, key=self._event_numbers.__getitem__):
            event = self._events[number]
            if isinstance(event, DeadLetter):
                tally.add_unreadable(event)
            else:
                tally.add_event(event, self._read_one_by_one(reader, event, places, cutoff))
        return tally

    def _read_one_by_one(
        self, reader: EventReader, event: Event, places: Iterable[int], cutoff: int
    ) -> list[tuple[int, EventItem]]:
        """Return the items of some of an event's parts, each with its place."""
        reader.begin_event()
        items: list[tuple[int, EventItem]] = []
        for place in places:
            for part in self._find_parts(place, event):
                items += [(place, item) for item in reader.read_part(part, NEVER, self._shared)]
        if cutoff == NEVER:
            return items
        is_row = event.body.startswith(ROW_EVENT_PREFIX)
        return [(place, refuse_after_cutoff(cutoff, item, event.where, all_or_nothing=is_row)) for place, item in items]

    def _find_parts(self, place: int, event: Event) -> Sequence[EventPart]:
        """Return the part in a place. An event that only looked like a simple Observation may prove to have several."""
        part = self._parts[place]
        if part is not None:
            return (cast(EventPart, part),)
        if place not in self._decoded_again:  # every model must be given the same objects, to share what it reads
            self._decoded_again[place] = list(self._decoder.decode(event.body, event.where))
        return self._decoded_again[place]


def _find_simple_observation(part: UnpackedResource) -> Observation | None:
    """Return a part's resource if it is a simple Observation, changed so that it needs nothing from its Bundle."""
    observation = part.resource
    if type(observation) is not Observation or not has_simple_shape(observation):
        return None
    if not any(part.urn_maps):
        return observation
    subject_key = ReferenceResolver(part.urn_maps).resolve_key(observation.subject, "Patient") or ""
    return replace(observation, subject=Reference(subject_key)) if subject_key.startswith("Patient/") else None
