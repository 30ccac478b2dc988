"""Reads again the dead letters that a person has asked for."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from ingest.fhir.reader import FhirReader
from ingest.messages import read_message
from wardcast.model.events import DeadLetter
from wardcast.model.facts import Resource
from wardcast.model.times import ALWAYS
from wardcast.service.logs import log
from wardcast.service.periodic import every
from wardcast.store import dead_letters
from wardcast.store.database import Store

Deliver = Callable[[Sequence[Resource], Sequence[DeadLetter]], object]
"""Makes the resources durable, and only then stores the letters."""


def resending(
    store: Store, model: int, reader: FhirReader, now: Callable[[], int], deliver: Deliver
) -> AbstractContextManager[None]:
    return every(1, lambda: resend(store, model, reader, now, deliver), "Dead letters could not be sent again.")


def resend(store: Store, model: int, reader: FhirReader, now: Callable[[], int], deliver: Deliver) -> None:
    """Each event keeps its first arrival, so it cannot overturn a correction that has come since."""
    with store.read() as connection:
        events = dead_letters.to_resend(connection, model)
    if events:
        readings = [read_message(reader, replace(e, arrival=e.arrival or (ALWAYS, 0, 0)), now()) for e in events]
        letters = [DeadLetter(event, one.letter().refusals) for event, one in zip(events, readings, strict=True)]
        deliver([resource for one in readings for resource in one.resources()], letters)
        refused = sum(bool(letter.refusals) for letter in letters)
        log.info("Read %d dead letters again, of which %d are still refused.", len(letters), refused)
