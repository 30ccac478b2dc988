"""Tells whether patients were in a fit's training data, without keeping them: a Bloom filter."""

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.records.facts import EFFECTIVE, VALUE, VARIABLE
from wardcast.records.times import YEAR

_BITS, _PROBES = 48, 8
"""For each episode, and for each key."""
_NEARLY_ALL = 0.9

EpisodeKeys = tuple[bytes, bytes, bytes]


def hash_episode(layout: Layout, patient: str, facts: Floats, episode: Episode) -> EpisodeKeys:
    """The id with what was known at the start, which survives longer follow-up. The id with age and follow-up, which
    survives other columns. And the whole record, which survives a new id."""
    variables, rows, ages, start = [*layout.spec.variables.items()], [], [], episode.start
    for number, value, effective in facts[:, [VARIABLE, VALUE, EFFECTIVE]].tolist():
        if number >= 2 * len(variables):  # a trip, which comes after the variables and their ends
            continue
        name, variable = variables[int(number) % len(variables)]
        if variable.element == "birthDate":
            ages.append(value := round((start - value) / YEAR, 1))
        rows.append((round(effective - start) if variable.is_timed else 0, name, value * (number < len(variables))))
    rows.sort()
    texts = [patient, [row for row in rows if row[0] <= 0]], [patient, ages, episode.at_risk_until - start], rows
    first, second, third = (blake2b(repr(text).encode(), digest_size=4 * _PROBES).digest() for text in texts)
    return first, second, third


def _bits(keys: Iterable[bytes], size: int) -> np.typing.NDArray[np.int64]:
    return np.frombuffer(b"".join(keys), "<u4").reshape(-1, _PROBES).astype(np.int64) % size


def build_training_set_filter(keys: Sequence[EpisodeKeys]) -> bytes:
    bits = np.zeros(_BITS * max(len(keys), 256), np.bool_)
    bits[_bits((key for own in keys for key in own), len(bits))] = True
    return np.packbits(bits).tobytes()


def count_training_overlap(roll: bytes, keys: Sequence[EpisodeKeys]) -> int:
    """Count the episodes that were fitted on, if more match than chance explains.

    Plain records match those of other people, about as often as they match one another.
    """
    bits, count = np.unpackbits(np.frombuffer(roll, np.uint8)), len(keys)
    first, second, alike = (np.asarray(bits[_bits(own, len(bits))].all(axis=1)) for own in zip(*keys, strict=True))
    twins = sum(n * (n - 1) for n in Counter(own[2] for own in keys).values()) / max(count - 1, 1)
    false = count * bits.mean() ** _PROBES

    def exceeds(matches: Mask, expected: float) -> bool:
        return bool(matches.sum() > expected + 4 * expected**0.5 + 1)

    named = first | second if exceeds(first | second, 2 * false) else (first | second) & alike
    is_copy = exceeds(alike, false + 2 * (twins + 1 / count) * len(bits) / _BITS) or alike.mean() >= _NEARLY_ALL
    return int((named | (alike & is_copy)).sum())
