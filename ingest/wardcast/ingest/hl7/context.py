"""What every part of one message needs, and what they have given so far."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import CodeableConcept, Coding
from wardcast.ingest.hl7.parser import Segment, find_segment
from wardcast.ingest.hl7.times import Hl7TimeConverter
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion

_EVENT_TIMES = {"EVN": 2, "PV1": 44, "OBR": 7, "OBX": 14, "ORC": 9, "RXA": 3}
"""For each segment, a field that says when what a message describes happened."""


class Hl7MessageContext:
    def __init__(self, terms: FeedMapping, header: Segment, segments: Sequence[Segment], now: int) -> None:
        """A time far ahead of `now` is refused."""
        self.terms = terms
        self.header = header
        self.evn = find_segment(segments, "EVN")
        self._segments = segments
        self.now = now
        self.resources: list[Resource] = []
        self.refusal_reasons: list[str] = []
        self.part_names_by_key: dict[str, str] = {}
        self._part_name = "A segment"
        self.has_relevant_content = False
        self._times = Hl7TimeConverter(header.first_text(7), terms.site.zone, now)

        # Some engines write "ADT_A01" as the type.
        self.message_type, _, joined_trigger = header.table_code(9).partition("_")
        self.trigger = header.components(9)[1].upper() or joined_trigger or self.evn.table_code(1)
        self.message_order = self.read_version_time(header, 7)
        """Orders this message among others. Use `sent_at` for when something happened."""
        try:
            self.sent_at = self._exact(self.read_time(header, 7))
        except WardcastError:
            self.sent_at = None

    def read_time(self, segment: Segment, number: int) -> str | None:
        """Return a field's time in ISO 8601, or None if it is empty or a placeholder."""
        text = segment.first_text(number)
        return self._times.to_iso(text, f"{segment.name}-{number}") if text else None

    def read_optional_time(self, segment: Segment, number: int) -> str | None:
        """Like `time`, for a field that its segment can do without. One that is unreadable is refused alone."""
        if not segment.raw_field(number):
            return None
        with self.collect_refusals(segment.name):
            if text := self.read_time(segment, number):
                self.terms.timestamps.parse(text)
            return text
        return None

    def read_exact_time(self, segment: Segment, number: int) -> int | None:
        """Return an optional field's time, if it is exact enough for the model."""
        return self._exact(self.read_optional_time(segment, number))

    def _exact(self, text: str | None) -> int | None:
        stamps = self.terms.timestamps
        return stamps.parse(text).middle if text and stamps.is_precise_enough(text) else None

    def read_version_time(self, segment: Segment, number: int) -> int | None:
        """Return a field's time for ordering versions, or None if it is unreadable or has yet to come."""
        try:
            text = self._times.to_iso_for_ordering(segment.first_text(number), f"{segment.name}-{number}")
        except WardcastError:
            return None
        stamps = self.terms.timestamps
        time = stamps.parse_version_time(text, self.now)
        if time is not None or text is None:
            return time
        # In a file, all dates may have been shifted into the future.
        return stamps.parse_version_time(text, self.now, max(self._event_times(), default=self.now))

    def _event_times(self) -> Iterator[int]:
        for segment in self._segments:
            with suppress(WardcastError):
                if segment.name in _EVENT_TIMES and (text := self.read_time(segment, _EVENT_TIMES[segment.name])):
                    yield self.terms.timestamps.parse(text).middle

    def read_recorded_time_and_order(self, fallback_time: int | None = None) -> tuple[int, tuple[int, int]]:
        """Return when the message's event was recorded, and what orders it among other events."""
        if (recorded := self.read_exact_time(self.evn, 2)) is not None:
            rank = self.read_version_time(self.evn, 2) or recorded
        elif (recorded := self.sent_at) is not None:
            rank = self.message_order or recorded
        else:
            rank = recorded = fallback_time or self.terms.timestamps.require_instant(
                self.read_time(self.header, 7), "time in EVN-2 or MSH-7"
            )
        return recorded, (rank, self.message_order or rank)

    def make_version(self, stage: ResourceStage = ResourceStage.FINAL) -> ResourceVersion:
        """Return a version that beats those of earlier messages."""
        return ResourceVersion(self.message_order, None, None, stage)

    def add_resource(self, resource: Resource, *, is_relevant: bool = True) -> None:
        self.terms.timestamps.check_not_in_future(resource.known_time_range()[1:], self.now)
        self.resources.append(resource)
        self.part_names_by_key[resource.key] = self._part_name
        self.has_relevant_content |= is_relevant

    @contextmanager
    def collect_refusals(self, name: str) -> Iterator[None]:
        """A part that is refused never stops the others."""
        outer_name = self._part_name
        self._part_name = name
        try:
            yield
        except WardcastError as error:
            if (reason := f"{name} {error}") not in self.refusal_reasons[-10:]:
                self.refusal_reasons.append(reason)
        finally:
            self._part_name = outer_name


def read_concept(segment: Segment, number: int, system: str = "") -> CodeableConcept:
    """Read a coded field: its code and its alternative, each with a text and a system."""
    code, text, code_system, other_code, other_text, other_system, *_ = segment.components(number)
    codings = (Coding(code_system or system or None, code, text), Coding(other_system or None, other_code, other_text))
    return CodeableConcept(tuple(coding for coding in codings if coding.code), text or code or None)


def undefined_code_error(segment: Segment, number: int) -> WardcastError:
    """Return the error for a status or an action that HL7's table for the field does not have."""
    field = f"{segment.name}-{number}"
    return WardcastError(
        f'has "{segment.first_text(number)[:20]}" in {field}, which HL7 does not define. Send one of its codes.'
    )
