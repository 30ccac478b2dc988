"""The running models' readers under one version of the site file, and which codes none of them binds.

A service replaces its `SiteReaders` whole when the file is reloaded. Whoever reads an event takes them once, so no
event is read with a mixture of two versions.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.survey import EventNotes, MappingSurvey
from wardcast.ingest.transport.messages import EventReading, ItemScreen, decode_message, reread_dead_letter
from wardcast.ingest.transport.shared_decoder import SharedDecoder
from wardcast.records.events import FILE_ARRIVAL, DeadLetter, Event, UnmappedCode, UnmappedEvent
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER

_MAX_REMEMBERED_CODES = 50_000


class Rereading(NamedTuple):
    """What one model made of a stored event that it read again."""

    resources: list[Resource]
    letter: DeadLetter  # with no refusals if there were none, so that saving it deletes any stored one
    unmapped: UnmappedEvent | None


class SiteReaders:
    """One reader for each model, all at one site. Any after the first `in_service_count` are candidates'.

    With `keeps_unmapped`, they pick out the events to keep. Those in service must then have surveys, which take note of
    unmapped codes.
    """

    def __init__(
        self, readers: Sequence[EventReader], in_service_count: int | None = None, *, keeps_unmapped: bool = False
    ) -> None:
        self._keeps_unmapped = keeps_unmapped
        self.readers = readers
        self.in_service = readers[:in_service_count]
        self.model_names = sorted(reader.layout.spec.name for reader in self.in_service)
        self._is_unbound_by_code: dict[UnmappedCode, bool] = {}

    def for_site(self, site: Site) -> "SiteReaders":
        """Return the same models' readers for another version of the site file. They add to the same surveys."""
        readers = [EventReader(old.layout, site, old.survey) for old in self.readers]
        return SiteReaders(readers, len(self.in_service), keeps_unmapped=self._keeps_unmapped)

    @cached_property
    def shared_decoder(self) -> SharedDecoder:
        """Decodes each Kafka record once for all the models' relays. It shares nothing with another version's."""
        return SharedDecoder(self.readers[0].decoder, len(self.readers))

    @cached_property
    def mapping(self) -> str:
        """A digest of all that decides which codes are bound: the models in service, the site, and what it imports."""
        site = self.readers[0].site
        specs = sorted((reader.layout.spec for reader in self.in_service), key=lambda spec: spec.name)
        bindings = [(spec.name, spec.variables, spec.value_set_copies) for spec in specs]
        content = repr([bindings, site, site.imports.value_sets, site.imports.mapping_files])
        return blake2b(content.encode(), digest_size=6).hexdigest()

    @cached_property
    def _rereaders(self) -> list[EventReader]:
        """Readers for events that have been counted already. Nobody looks at their surveys."""
        return [EventReader(reader.layout, reader.site, MappingSurvey()) for reader in self.readers]

    def select_to_keep(self, event: Event, notes: EventNotes, resources: Iterable[Resource]) -> UnmappedEvent | None:
        """Return an event as it is to be kept, or None if some model binds each code in the `notes` of its reading.

        Whether another model binds a code is found by having all read the first event that brings it. An event from a
        file is not kept, since the file can be replayed.
        """
        if not (self._keeps_unmapped and notes.unmapped_codes and event.arrival and event.arrival != FILE_ARRIVAL):
            return None
        codes = notes.unmapped_codes if len(self.in_service) == 1 else self._select_unbound(event, notes.unmapped_codes)
        if not codes:
            return None
        patients = notes.patients | {resource.patient for resource in resources if resource.patient}
        return UnmappedEvent(event, sorted(codes), sorted(patients), self.model_names, self.mapping)

    def is_surely_not_kept(self, code: UnmappedCode) -> bool:
        """Return whether it is known that no event is kept for having a code that one of the models lacks."""
        return not self._keeps_unmapped or self._is_unbound_by_code.get(code) is False

    def reread(self, model_index: int, event: Event, now: int, screen: ItemScreen | None) -> Rereading:
        """Read a dead letter's event, or a kept one, for one model. It keeps its place in the order of arrival."""
        reader = self._rereaders[model_index]
        with EventNotes() as notes:
            resources, letter = reread_dead_letter(reader, event, now, screen)
        _forget_survey(reader)
        is_in_service = model_index < len(self.in_service)
        return Rereading(resources, letter, self.select_to_keep(event, notes, resources) if is_in_service else None)

    def find_unbound_codes(
        self, event: Event, model_names: Sequence[str]
    ) -> tuple[set[UnmappedCode], list[EventReading]]:
        """Have the named models read an event. Return the codes in it that none binds, and their readings."""
        readers = [
            reader for reader in self._rereaders[: len(self.in_service)] if reader.layout.spec.name in model_names
        ]
        message = decode_message(self.readers[0].decoder, event, is_shared=len(readers) > 1)
        readings = []
        codes_by_reader = {}
        for reader in readers:
            with EventNotes() as notes:
                readings.append(message.read(reader, NEVER))
            codes_by_reader[reader] = notes.unmapped_codes
            _forget_survey(reader)
        unbound = {
            code
            for code in set().union(*codes_by_reader.values())
            if all(code in codes or not reader.reads_kind(code.kind) for reader, codes in codes_by_reader.items())
        }
        return unbound, readings

    def _select_unbound(self, event: Event, codes: set[UnmappedCode]) -> set[UnmappedCode]:
        verdicts = self._is_unbound_by_code
        if new_codes := [code for code in codes if code not in verdicts]:
            unbound, _ = self.find_unbound_codes(event, self.model_names)
            verdicts.update({code: code in unbound for code in new_codes})
            if len(verdicts) > _MAX_REMEMBERED_CODES:
                self._is_unbound_by_code = {}
        return {code for code in codes if verdicts[code]}


def _forget_survey(reader: EventReader) -> None:
    """Keep a survey that nobody saves from growing without end."""
    survey = reader.survey
    if survey and len(survey.unmapped_codes) + len(survey.location_names) > _MAX_REMEMBERED_CODES:
        survey.drain()
