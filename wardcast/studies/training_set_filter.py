"""Tells whether patients were in a fit's training data, without keeping that data: a Bloom filter of its episodes.

`fit` saves the filter as `patients.bloom`, and `validate` warns if its cohort overlaps. The same patient may come back
in a table that has changed, so each episode has three keys, each of which survives a different change. An *episode* is
one period in which a patient is at risk, and a *fact* is one recorded value.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Ints, Mask
from wardcast.features.layout import Layout
from wardcast.records.facts import EFFECTIVE, VALUE, VARIABLE
from wardcast.records.times import YEAR
from wardcast.studies.episodes import StudyEpisode

_BITS_PER_EPISODE = 48
_MIN_CAPACITY = 256
"""A filter is sized for at least this many episodes."""
_BITS_PER_KEY = 8
_FACTS_IN_A_GROUP = 32_768
_NEARLY_ALL = 0.9
"""If this share of whole records match, the cohort is a copy, however plain its records are."""


class EpisodeKeys(NamedTuple):
    """Three hashes of one episode. Saved filters depend on exactly what is hashed."""

    id_and_baseline: bytes  # the id, with what was known at the start; it survives longer follow-up
    id_and_follow_up: bytes  # the id, with age and follow-up; it survives other columns
    whole_record: bytes  # all the facts, without the id; it survives a new id


class _RecordText(NamedTuple):
    """An episode's facts as Python writes a sorted list of (time, variable, value), without its brackets."""

    whole: str
    baseline: str  # those that applied by its start
    ages: list[float]  # at its start, by each date of birth


def hash_episodes(layout: Layout, members: Sequence[StudyEpisode]) -> list[EpisodeKeys]:
    """Return each episode's keys. Times count from its start, so dates may shift."""
    keys = []
    for group in _group_by_fact_count(members):
        for member, record in zip(group, _write_records(layout, group), strict=True):
            follow_up = member.episode.at_risk_until - member.episode.start
            keys.append(
                EpisodeKeys(
                    id_and_baseline=_hash(f"[{member.patient_id!r}, [{record.baseline}]]"),
                    id_and_follow_up=_hash(repr([member.patient_id, record.ages, follow_up])),
                    whole_record=_hash(f"[{record.whole}]"),
                )
            )
    return keys


def _group_by_fact_count(members: Sequence[StudyEpisode]) -> Iterator[Sequence[StudyEpisode]]:
    first = 0
    fact_count = 0
    for stop, member in enumerate(members, start=1):
        fact_count += len(member.facts) + 1
        if fact_count >= _FACTS_IN_A_GROUP or stop == len(members):
            yield members[first:stop]
            first = stop
            fact_count = 0


def _write_records(layout: Layout, members: Sequence[StudyEpisode]) -> Iterator[_RecordText]:
    """Yield each episode's facts as text. Each different time and value is written once, as that is slow."""
    variables = layout.spec.variables
    facts = np.concatenate([member.facts for member in members])
    owners = np.repeat(np.arange(len(members)), [len(member.facts) for member in members])
    is_kept = facts[:, VARIABLE] < 2 * len(variables)  # trips within a stay are numbered after variables and ends
    facts = facts[is_kept]
    owners = owners[is_kept]
    is_end, numbers = np.divmod(facts[:, VARIABLE].astype(np.int64), len(variables))
    starts = np.array([member.episode.start for member in members], np.float64)[owners]
    is_timed = np.array([variable.is_timed for variable in variables.values()])[numbers]
    times = np.where(is_timed, np.rint(facts[:, EFFECTIVE] - starts), 0.0)

    values = facts[:, VALUE].copy()
    is_age = np.array([variable.element == "birthDate" for variable in variables.values()])[numbers]
    values[is_age] = [round(years, 1) for years in ((starts[is_age] - values[is_age]) / YEAR).tolist()]
    ages: list[list[float]] = [[] for _ in members]
    for owner, age in zip(owners[is_age].tolist(), values[is_age].tolist(), strict=True):
        ages[owner].append(age)
    # The end of a variable, such as a discharge, has a date as its value. Saved filters depend on the sign of its 0.
    values[is_end == 1] *= 0

    different_times, time_ranks = np.unique(times, return_inverse=True)
    value_bits, value_numbers = np.unique(values.view(np.int64), return_inverse=True)
    different_values = value_bits.view(np.float64)
    _, value_ranks = np.unique(different_values, return_inverse=True)  # in which 0.0 and -0.0 are equal
    name_ranks = np.argsort(np.argsort(list(variables)))
    owners_and_times = owners * len(different_times) + time_ranks
    names_and_values = name_ranks[numbers] * len(different_values) + value_ranks[value_numbers]
    order = np.lexsort((names_and_values, owners_and_times))

    pieces = np.empty((len(facts), 3), object)
    pieces[:, 0] = np.array([f", ({int(time)}, " for time in different_times.tolist()], object)[time_ranks[order]]
    pieces[:, 1] = np.array([f"{name!r}, " for name in variables], object)[numbers[order]]
    pieces[:, 2] = np.array([f"{value!r})" for value in different_values.tolist()], object)[value_numbers[order]]
    texts = pieces.ravel().tolist()
    piece_counts = 3 * np.bincount(owners, minlength=len(members))
    baseline_counts = 3 * np.bincount(owners[times <= 0], minlength=len(members))
    first = 0
    for owner, (count, baseline_count) in enumerate(zip(piece_counts.tolist(), baseline_counts.tolist(), strict=True)):
        whole = "".join(texts[first : first + count]).removeprefix(", ")
        baseline = "".join(texts[first : first + baseline_count]).removeprefix(", ")
        yield _RecordText(whole, baseline, ages[owner])
        first += count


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


def _hash(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=4 * _BITS_PER_KEY).digest()


def _find_bit_positions(keys: Iterable[bytes], size: int) -> Ints:
    """Return the bits that each key sets in a filter of `size` bits, with shape (keys, `_BITS_PER_KEY`)."""
    return np.frombuffer(b"".join(keys), "<u4").reshape(-1, _BITS_PER_KEY).astype(np.int64) % size


def _exceeds_chance(matches: Mask, expected: float) -> bool:
    """Return whether there are over four standard deviations more matches than a Poisson count would give."""
    return bool(matches.sum() > expected + 4 * expected**0.5 + 1)
