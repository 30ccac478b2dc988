"""Tells whether patients were in a fit's training data, without keeping them: a Bloom filter."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np

from wardcast.arrays import Floats
from wardcast.model.facts import EFFECTIVE, VALUE, VARIABLE
from wardcast.model.layout import Layout
from wardcast.model.times import YEAR

_BYTES, _PROBES = 2, 8
_NEARLY_ALL = 0.9

Keys = tuple[bytes, bytes]


def keys_of(layout: Layout, patient: str, facts: Floats, start: int) -> Keys:
    """One key is the id with what was known at the start. The other is the whole record, which survives a new id."""
    variables, rows = [*layout.spec.variables.items()], []
    for number, value, effective in facts[:, [VARIABLE, VALUE, EFFECTIVE]].tolist():
        name, variable = variables[int(number) % len(variables)]
        if variable.element == "birthDate":
            value = round((start - value) / YEAR, 1)
        rows.append((round(effective - start) if variable.is_timed else 0, name, value * (number < len(variables))))
    rows.sort()
    texts = repr([patient, [row for row in rows if row[0] <= 0]]), repr(rows)
    first, second = (blake2b(text.encode(), digest_size=4 * _PROBES).digest() for text in texts)
    return first, second


def _bits(keys: Iterable[bytes], size: int) -> np.typing.NDArray[np.int64]:
    return np.frombuffer(b"".join(keys), "<u4").reshape(-1, _PROBES).astype(np.int64) % size


def roll_of(keys: Sequence[Keys]) -> bytes:
    bits = np.zeros(8 * _BYTES * 2 * max(len(keys), 256), np.bool_)
    bits[_bits((key for pair in keys for key in pair), len(bits))] = True
    return np.packbits(bits).tobytes()


def overlap(roll: bytes, keys: Sequence[Keys]) -> int:
    """Count the episodes that were fitted on. A few match by chance, and plain records match those of other people."""
    bits = np.unpackbits(np.frombuffer(roll, np.uint8))
    named = bits[_bits((pair[0] for pair in keys), len(bits))].all(axis=1)
    alike = bits[_bits((pair[1] for pair in keys), len(bits))].all(axis=1)
    if alike.mean() >= _NEARLY_ALL:
        return int((alike | named).sum())
    by_chance = len(keys) * bits.mean() ** _PROBES
    return int(named.sum() if named.sum() > by_chance + 4 * by_chance**0.5 + 1 else (named & alike).sum())
