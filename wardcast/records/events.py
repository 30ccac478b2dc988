"""Events as they were sent, and those that were refused."""

from collections.abc import Sequence

from msgspec import Struct

NO_RECEIPT_TIME = 0
"""The time of receipt of a Kafka message that bears only its publisher's. It comes before any that the broker gave."""


class Event(Struct, frozen=True, array_like=True, gc=False):
    where: str
    body: bytes
    key: str | None = None  # the "Type/id" that it was sent to
    arrival: tuple[int, int, int] | None = None  # its time of receipt, partition and offset; None in a file


class Refusal(Struct, frozen=True, array_like=True, gc=False):
    """Why an event, or one resource in it, could not be read."""

    where: str
    reason: str


class DeadLetter(Struct, frozen=True, array_like=True):
    """An event is kept whole, since an entry may mean something else outside its Bundle.

    With no refusals, it is one that was sent again and read, and so ends the stored letter.
    """

    event: Event
    refusals: Sequence[Refusal]

    @classmethod
    def for_whole_event(cls, where: str, reason: str, body: bytes) -> "DeadLetter":
        return cls(Event(where, body), [Refusal(where, reason)])
