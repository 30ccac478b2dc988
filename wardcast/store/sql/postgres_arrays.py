"""Packs a column of values as a PostgreSQL array, in the server's binary format.

psycopg would look through a list for its shape and type, and then convert each value by a general rule. For a large
batch that takes longer than the server does to store it. Here the column's type is known.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

_IS_REGISTERED = "sends_packed_arrays"
_pack_header = struct.Struct("!iiIii").pack  # dimensions, whether any is null, the type, the length, the first index
_pack_length = struct.Struct("!i").pack
_NULL = _pack_length(-1)


class PackedArray:
    """A statement's parameter, whose placeholder must be binary and cast to its type, as in `%b::BIGINT[]`."""

    def __init__(self, content: bytes) -> None:
        self.content = content


def _register_packed_arrays(connection: Connection) -> None:
    """Tell psycopg to send a `PackedArray` as it is."""
    from psycopg.adapt import Dumper  # here, since it is slow to load and a SQLite store does without
    from psycopg.pq import Format

    class PackedArrayDumper(Dumper):
        format = Format.BINARY

        def dump(self, obj: PackedArray) -> bytes:
            return obj.content

    connection.connection.adapters.register_dumper(PackedArray, PackedArrayDumper)
    connection.info[_IS_REGISTERED] = True


def _pack_numbers(length_and_value: struct.Struct, values: Sequence[Any]) -> list[bytes]:
    pack = length_and_value.pack
    length = length_and_value.size - len(_NULL)
    return [_NULL if value is None else pack(length, value) for value in values]


def _pack_bytes(values: Sequence[Any]) -> list[bytes]:
    return [_NULL if value is None else _pack_length(len(value)) + value for value in values]


def _pack_texts(values: Sequence[Any]) -> list[bytes]:
    return _pack_bytes([None if value is None else value.encode() for value in values])


_PACKERS: dict[str, tuple[int, Callable[[Sequence[Any]], list[bytes]]]] = {
    "INTEGER": (23, partial(_pack_numbers, struct.Struct("!ii"))),
    "BIGINT": (20, partial(_pack_numbers, struct.Struct("!iq"))),
    "BOOLEAN": (16, partial(_pack_numbers, struct.Struct("!i?"))),
    "BYTEA": (17, _pack_bytes),
    "TEXT": (25, _pack_texts),
}
"""For each common type, its fixed id in `pg_type`, and the function that packs its values."""


def pack_array(connection: Connection, sql_type: str, values: Sequence[Any]) -> PackedArray | list[Any]:
    """Return at least one value, any of which may be None, as the parameter for an array of a type such as "BIGINT".

    A rare type, or a value of another kind than its type's, is left to psycopg as a list.
    """
    if sql_type not in _PACKERS:
        return list(values)
    if _IS_REGISTERED not in connection.info:
        _register_packed_arrays(connection)
    type_id, pack_values = _PACKERS[sql_type]
    try:
        packed_values = pack_values(values)
    except (AttributeError, TypeError, struct.error):
        return list(values)
    return PackedArray(_pack_header(1, None in values, type_id, len(values), 1) + b"".join(packed_values))
