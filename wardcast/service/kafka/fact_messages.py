"""The messages of the facts topic: an epoch, a format number, then MessagePack."""

import msgspec
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.records.resources import Resource

FORMAT_VERSION = 2
"""Format 2 adds kinds of note and link, and trailing fields with defaults. So one decoder reads format 1 too."""


class FactsMessage(Struct, tag=0, array_like=True):
    resources: list[Resource]


class WatermarkMessage(Struct, tag=1, array_like=True):
    """Says how far ingest has come. It goes to every partition, after all the facts that it vouches for."""

    time: int  # the clock may move up to here
    received_before: int  # every event received before this time has been read
    event_offsets: list[int]  # and so has each events partition, up to this offset


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(FactsMessage | WatermarkMessage).decode


def encode_message(epoch: str, content: FactsMessage | WatermarkMessage) -> bytes:
    return b"%b%c%b" % (epoch.encode(), FORMAT_VERSION, _encode(content))


def decode_message(epoch: str, message: bytes | None) -> FactsMessage | WatermarkMessage | None:
    """Return None for a message that was meant for another model or store, or for an epoch that has ended."""
    if not message or not message.startswith(epoch.encode()):
        return None
    if message[len(epoch)] > FORMAT_VERSION:
        raise WardcastError("The facts topic holds a message from a later Wardcast. Upgrade the updaters.")
    content: FactsMessage | WatermarkMessage = _decode(memoryview(message)[len(epoch) + 1 :])
    return content
