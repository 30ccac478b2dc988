"""What every part of one message needs, and what they have given so far."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ingest.fhir.elements import Coding, Concept
from ingest.hl7.message import Segment, Times
from ingest.terms import Terms
from wardcast.errors import WardcastError
from wardcast.model.resource import Resource


@dataclass
class Context:
    terms: Terms
    header: Segment
    now: int
    resources: list[Resource] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    is_read: bool = False

    def __post_init__(self) -> None:
        self._times = Times(self.header.first(7), self.terms.site.zone)
        self.sent = None
        with suppress(WardcastError):  # it only orders versions
            self.sent = self.terms.stamps.earliest(self.time(self.header, 7))

    def time(self, segment: Segment | None, number: int) -> str | None:
        return self._times.iso(segment.first(number), f"{segment.name}-{number}") if segment else None

    def add(self, resource: Resource, *, is_news: bool = True) -> None:
        self.terms.stamps.check_past(resource.known()[1:], self.now)
        self.resources.append(resource)
        self.is_read |= is_news

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """A part that is refused never stops the others."""
        try:
            yield
        except WardcastError as error:
            self.refused.append(f"{name} {error}")


def concept(segment: Segment, number: int, system: str = "") -> Concept:
    """Read a coded field: its code and its alternative, each with a text and a system."""
    own = segment.components(number)
    codings = [Coding(own[i + 2] or (None if i else system or None), own[i], own[i + 1]) for i in (0, 3) if own[i]]
    return Concept(tuple(codings), own[1] or own[0] or None)
