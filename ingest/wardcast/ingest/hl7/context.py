"""The working state of one HL7 v2 message while it is read.

`reader` makes an `Hl7MessageContext` for each message, and passes it to the modules in `segments`. They read times
through it, and add to it the *resources* (the units that are stored, each with a key, a version and any values for the
model) and the reasons for any part that they refuse.

A time is ISO 8601 text if its type is `str`, and ms since the epoch if it is `int`. It is *exact* if it is precise
enough for the model: a bare date is not, for a model that works in hours.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.ingest.hl7.times import Hl7TimeConverter
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.shared_results import SharedResults
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import NEVER, format_instant
from wardcast.service.hl7.parser import Segment, find_segment

_CLINICAL_TIME_FIELDS = {"EVN": 2, "PV1": 44, "OBR": 7, "OBX": 14, "ORC": 9, "RXA": 3}
"""For each segment, a field that says when what a message describes happened."""
_REASONS_CHECKED_FOR_REPEATS = 10


class TriggerTimes(NamedTuple):
    """When the event behind a message, such as a transfer, was recorded. The last two order it among other events."""

    recorded: int
    recorded_order: int  # the same, but all times in the hour that repeats when the clocks go back are equal
    sent_order: int  # likewise, when the message was sent


class Hl7MessageContext:
    """The header fields that all of a message's segments need, and what those segments have given so far.

    `header` is the MSH, and `segments` are the others. `now` is when the message was received, and a time far ahead of
    it is refused. For a file, `now` is infinitely late. `shared` holds what any other models have made of the message.
    """

    def __init__(
        self,
        mapping: FeedMapping,
        header: Segment,
        segments: Sequence[Segment],
        now: int,
        shared: SharedResults | None = None,
    ) -> None:
        self.mapping = mapping
        self.shared = shared
        self.header = header
        self.evn = find_segment(segments, "EVN")
        self.now = now
        self._segments = segments
        self._time_converter = Hl7TimeConverter(header.first_text(7), mapping.site.zone, now)
        self._iso_times: dict[str, str | None] = {}

        self.resources: list[Resource] = []
        self.refusal_reasons: list[str] = []
        self.part_names_by_key: dict[str, str] = {}  # the part that gave each resource, such as "OBX 2"
        self.has_relevant_content = False  # if it stays False, the message is counted as ignored
        self.ignored_reason: str | None = None  # why, if a segment can say so exactly
        self.unread_reason: str | None = None  # why a report's text gives nothing, under which it is then counted
        self.current_part_name = "A segment"

        # MSH-9 is written "ADT^A01", but some interface engines write "ADT_A01".
        self.message_type, _, joined_trigger = header.table_code(9).partition("_")
        self.trigger = header.components(9)[1].upper() or joined_trigger or self.evn.table_code(1)
        # MSH-7 is read in two ways: to order this message among others, and as the exact time at which it was sent.
        self.message_order = self.read_version_time(header, 7)
        try:
            self.sent_at = self._parse_if_exact(self.read_time(header, 7))
        except WardcastError:
            self.sent_at = None

    @property
    def sent_at_iso(self) -> str | None:
        """When the message was sent, in ISO 8601, or None if MSH-7 is not exact."""
        return None if self.sent_at is None else format_instant(self.sent_at)

    def read_time(self, segment: Segment, field_number: int) -> str | None:
        """Return a field's time in ISO 8601, or None if it is empty or a placeholder. Raise if it is malformed."""
        text = segment.first_text(field_number)
        if not text:
            return None
        if text not in self._iso_times:  # a message repeats one time in each result
            self._iso_times[text] = self._time_converter.to_iso(text, f"{segment.name}-{field_number}")
        return self._iso_times[text]

    def read_optional_time(self, segment: Segment, field_number: int) -> str | None:
        """Return a time that its segment can do without. If it is unreadable, record a refusal and return None."""
        if not segment.raw_field(field_number):
            return None
        with self.collect_refusals(segment.name):
            text = self.read_time(segment, field_number)
            if text:
                self.mapping.timestamps.parse(text)  # raises for a date that does not exist
            return text
        return None

    def read_exact_time(self, segment: Segment, field_number: int) -> int | None:
        """Return an optional field's time if it is exact, and otherwise None."""
        return self._parse_if_exact(self.read_optional_time(segment, field_number))

    def _parse_if_exact(self, text: str | None) -> int | None:
        timestamps = self.mapping.timestamps
        return timestamps.parse(text).middle if text and timestamps.is_precise_enough(text) else None

    def read_version_time(self, segment: Segment, field_number: int) -> int | None:
        """Return a field's time for ordering versions, or None if it is absent, unreadable or in the future."""
        field_name = f"{segment.name}-{field_number}"
        try:
            text = self._time_converter.to_iso_for_ordering(segment.first_text(field_number), field_name)
        except WardcastError:
            return None
        timestamps = self.mapping.timestamps
        time = timestamps.credible_instant(text, self.now)
        if time is not None or text is None:
            return time
        # In a de-identified file, all dates may have been shifted into the future. Then it is near the others.
        return timestamps.credible_instant(text, self.now, max(self._clinical_times(), default=self.now))

    def _clinical_times(self) -> Iterator[int]:
        """Yield each readable time at which something in the message happened."""
        for segment in self._segments:
            if segment.name in _CLINICAL_TIME_FIELDS:
                with suppress(WardcastError):
                    if text := self.read_time(segment, _CLINICAL_TIME_FIELDS[segment.name]):
                        yield self.mapping.timestamps.parse(text).middle

    def read_trigger_times(self, fallback_time: int | None = None) -> TriggerTimes:
        """Return when the message's event was recorded: by EVN-2, else MSH-7, else `fallback_time`. Else raise."""
        recorded = self.read_exact_time(self.evn, 2)
        if recorded is not None:
            recorded_order = self.read_version_time(self.evn, 2) or recorded
        elif self.sent_at is not None:
            recorded = self.sent_at
            recorded_order = self.message_order or recorded
        else:
            # With no fallback this raises, and says what is wrong with MSH-7.
            recorded = fallback_time or self.mapping.timestamps.require_instant(
                self.read_time(self.header, 7), "time in EVN-2 or MSH-7"
            )
            recorded_order = recorded
        return TriggerTimes(recorded, recorded_order, sent_order=self.message_order or recorded_order)

    def make_version(self, stage: ResourceStatus = ResourceStatus.FINAL) -> ResourceVersion:
        """Return a version that supersedes those from messages that were sent earlier."""
        return ResourceVersion(updated=self.message_order, issued=None, number=None, stage=stage)

    def add_resource(self, resource: Resource, *, is_relevant: bool = True) -> None:
        """Add a resource to the message's result, or raise if it is dated in the future.

        A resource that is not relevant is stored too, but does not keep the message from being counted as ignored.
        """
        if self.now != NEVER:
            _, last_known = resource.known_time_range()
            self.mapping.timestamps.check_not_in_future((last_known,), self.now)
        self.resources.append(resource)
        self.part_names_by_key[resource.key] = self.current_part_name
        self.has_relevant_content |= is_relevant

    def collect_refusals(self, part_name: str) -> "_RefusalCollector":
        """Catch a `WardcastError` in the block and record it, so that one refused part never stops the others.

        The error's message starts with a verb, and `part_name` is put before it: "OBX 2" + "has no ...".
        """
        return _RefusalCollector(self, part_name, self.current_part_name)


class _RefusalCollector(Struct):
    """The context manager of `collect_refusals`. Every result has one, and a generator would cost far more."""

    context: Hl7MessageContext
    part_name: str
    outer_part_name: str

    def __enter__(self) -> None:
        self.context.current_part_name = self.part_name

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        self.context.current_part_name = self.outer_part_name
        if not isinstance(error, WardcastError):
            return False
        reason = f"{self.part_name} {error}"
        if reason not in self.context.refusal_reasons[-_REASONS_CHECKED_FOR_REPEATS:]:
            self.context.refusal_reasons.append(reason)
        return True
