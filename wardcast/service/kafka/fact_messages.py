"""The messages that ingest workers send to updater workers through the facts topic, and their encoding.

A message's bytes are the epoch in ASCII, one byte for the format's version, and then MessagePack.

The *epoch* is a random id, kept with the offsets in the store. Changing the model or recovering from lost offsets
starts a new one, and has ingest read the waiting events again. Updaters skip the messages of any other epoch.
"""

import msgspec
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource

FORMAT_VERSION = 2
"""Raise this when a struct in these messages or `RESOURCE_ROW` changes, and keep a reader for the older formats.

Format 2 sends resources as columns. To a `Resource` it only adds kinds of deferred reference and link, and trailing
fields with defaults. So one decoder reads format 1 too.
"""


class _ResourceObjects(Struct, tag=0, array_like=True):
    """Format 1's message of resources, which were all of one patient."""

    resources: list[Resource]


class _ResourceColumns(Struct, tag=2, array_like=True):
    """Resources of any of a partition's patients, with the facts (timed values) that ingest read from them."""

    encoded_batch: bytes


class WatermarkMessage(Struct, tag=1, array_like=True):
    """Says how far ingest has read, so that the updaters can move their clock without overtaking an event.

    The clock is the time up to which every patient has been processed. A watermark is sent to every partition, after
    all the facts of the events (FHIR or HL7 v2 messages) that it covers. Times are Unix time in ms.
    """

    time: int  # the updaters' clock may move up to here
    received_before: int  # every event that Kafka received before this time has been read
    event_offsets: list[int]  # each partition of the events topic has been read up to this offset


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_ResourceObjects | _ResourceColumns | WatermarkMessage).decode


def encode_message(epoch: str, content: ResourceBatch | WatermarkMessage) -> bytes:
    """Return the bytes to publish as a Kafka record's value."""
    struct = _ResourceColumns(content.to_bytes()) if isinstance(content, ResourceBatch) else content
    return b"%b%c%b" % (epoch.encode(), FORMAT_VERSION, _encode(struct))


def decode_message(epoch: str, message: bytes | None) -> ResourceBatch | WatermarkMessage | None:
    """Return the content of a Kafka record's value, or None if it is not of this epoch.

    Such a message was meant for another model or store, or for an epoch that has ended. Raises a `WardcastError` if
    the message's format is newer than this code.
    """
    if not message or not message.startswith(epoch.encode()):
        return None
    format_version = message[len(epoch)]
    if format_version > FORMAT_VERSION:
        raise WardcastError("The facts topic holds a message from a later Wardcast. Upgrade the updaters.")
    content: _ResourceObjects | _ResourceColumns | WatermarkMessage = _decode(memoryview(message)[len(epoch) + 1 :])
    if isinstance(content, _ResourceColumns):
        return ResourceBatch.from_bytes(content.encoded_batch)
    if isinstance(content, _ResourceObjects):
        return ResourceBatch.from_resources(content.resources)
    return content
