"""Tells whether patients were in a fit's training data, without keeping that data: a Bloom filter of its episodes.

`fit` saves the filter as `patients.bloom`, and `validate` warns if its cohort overlaps. The same patient may come back
in a table that has changed, so each episode has three keys, each of which survives a different change. An *episode* is
one period in which a patient is at risk, and a *fact* is one recorded value.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.records.facts import EFFECTIVE, VALUE, VARIABLE
from wardcast.records.times import YEAR

_BITS_PER_EPISODE = 48
_MIN_CAPACITY = 256
"""A filter is sized for at least this many episodes."""
_BITS_PER_KEY = 8
_NEARLY_ALL = 0.9
"""If this share of whole records match, the cohort is a copy, however plain its records are."""


class EpisodeKeys(NamedTuple):
    """Three hashes of one episode. Saved filters depend on exactly what is hashed."""

    id_and_baseline: bytes  # the id, with what was known at the start; it survives longer follow-up
    id_and_follow_up: bytes  # the id, with age and follow-up; it survives other columns
    whole_record: bytes  # all the facts, without the id; it survives a new id


def hash_episode(layout: Layout, patient: str, facts: Floats, episode: Episode) -> EpisodeKeys:
    """Return an episode's keys, given its patient's id and facts. Times count from its start, so dates may shift."""
    variables = list(layout.spec.variables.items())
    record = []  # the (time, variable, value) of each fact
    ages = []
    for number, value, effective in facts[:, [VARIABLE, VALUE, EFFECTIVE]].tolist():
        if number >= 2 * len(variables):  # a trip within a stay, as to the scanner; numbered after variables and ends
            continue
        name, variable = variables[int(number) % len(variables)]
        if variable.element == "birthDate":
            value = round((episode.start - value) / YEAR, 1)
            ages.append(value)
        if number >= len(variables):  # the end of a variable, such as a discharge, whose value is a date
            value *= 0  # 0.0 or -0.0, and the hashes in saved filters depend on which
        time = round(effective - episode.start) if variable.is_timed else 0
        record.append((time, name, value))
    record.sort()
    baseline = [(time, name, value) for time, name, value in record if time <= 0]
    return EpisodeKeys(
        id_and_baseline=_hash([patient, baseline]),
        id_and_follow_up=_hash([patient, ages, episode.at_risk_until - episode.start]),
        whole_record=_hash(record),
    )


def build_training_set_filter(keys: Sequence[EpisodeKeys]) -> bytes:
    """Return the Bloom filter that holds all the keys of some episodes."""
    bits = np.zeros(_BITS_PER_EPISODE * max(len(keys), _MIN_CAPACITY), np.bool_)
    bits[_find_bit_positions((key for episode_keys in keys for key in episode_keys), len(bits))] = True
    return np.packbits(bits).tobytes()


def count_training_overlap(training_set_filter: bytes, keys: Sequence[EpisodeKeys]) -> int:
    """Return how many of the episodes with these keys were fitted on.

    Matches of one kind count only if there are more than chance explains. A Bloom filter has false positives, and
    plain records (of a few common values) match those of other people about as often as they match one another.
    """
    bits = np.unpackbits(np.frombuffer(training_set_filter, np.uint8))
    episode_count = len(keys)

    def look_up(hashes: Iterable[bytes]) -> Mask:
        return np.asarray(bits[_find_bit_positions(hashes, len(bits))].all(axis=1))

    matches_id = look_up(key.id_and_baseline for key in keys) | look_up(key.id_and_follow_up for key in keys)
    matches_record = look_up(key.whole_record for key in keys)

    false_positives = episode_count * bits.mean() ** _BITS_PER_KEY  # expected, for one kind of key
    if not _exceeds_chance(matches_id, 2 * false_positives):
        matches_id &= matches_record

    # How many of these records one other person's would match, and so how many the training set's would, which
    # is then doubled. The filter's capacity, `len(bits) / _BITS_PER_EPISODE`, stands in for the training set's size.
    record_counts = Counter(key.whole_record for key in keys).values()
    twins_per_record = sum(count * (count - 1) for count in record_counts) / max(episode_count - 1, 1)
    coincidences = 2 * (twins_per_record + 1 / episode_count) * len(bits) / _BITS_PER_EPISODE
    is_copy = _exceeds_chance(matches_record, false_positives + coincidences) or matches_record.mean() >= _NEARLY_ALL
    return int((matches_id | matches_record if is_copy else matches_id).sum())


def _hash(content: object) -> bytes:
    return blake2b(repr(content).encode(), digest_size=4 * _BITS_PER_KEY).digest()


def _find_bit_positions(keys: Iterable[bytes], size: int) -> Ints:
    """Return the bits that each key sets in a filter of `size` bits, with shape (keys, `_BITS_PER_KEY`)."""
    return np.frombuffer(b"".join(keys), "<u4").reshape(-1, _BITS_PER_KEY).astype(np.int64) % size


def _exceeds_chance(matches: Mask, expected: float) -> bool:
    """Return whether there are over four standard deviations more matches than a Poisson count would give."""
    return bool(matches.sum() > expected + 4 * expected**0.5 + 1)
