"""What the readers of columns share: `fhir.observation_columns` for FHIR, and `tables.row_columns` for tables.

Each reduces many simple measurements to their values and to the numbers of their distinct *kinds* (such as a code with
its unit), patients and times. It does that once for all the models, and a model then looks up only the distinct ones.

A measurement's *place* is a number by which the caller knows it, such as its index in a list of events.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from math import nan
from typing import NamedTuple, TypeVar

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.ingest.fhir.resource_types.observation_fast_path import Interpretation
from wardcast.records.resource_batch import NO_PATIENT, NOT_GIVEN, ResourceBatch, ResourceRows
from wardcast.records.times import NEVER

UNREADABLE_TIME = NEVER + 1
"""Stands for a time that only the full reader can judge. It is after any cutoff, and never credible."""

_Item = TypeVar("_Item", bound=Hashable)


class PlainReading(NamedTuple):
    """What one model took of some columns. The rest is for the full reader. Both kinds of places are in order."""

    resources: ResourceBatch
    places: Ints  # of each resource
    ignored_places: Ints  # of those whose codes the model lacks. Any that is among `places` too gave a tombstone
    ignored_reason: str


class InterpretedKinds:
    """What one model makes of each measurement, by its kind.

    Attributes:
        values: Each value in the model's unit, or NaN if it is missing, refused or not for any variable.
        is_unmapped: Whether each is ignored, since the model lacks its code.
        variable_names: The names that `variables` point into.
        variables: The variable of each, where it has a value.

    """

    def __init__(self, meanings: Sequence[Interpretation | None], kind_numbers: Ints, sent_values: Floats) -> None:
        """`meanings` has an entry for each kind, and None for one that is left to the full reader."""
        self.variable_names, variable_of_kind = number_names(
            meaning.variable_name if meaning else None for meaning in meanings
        )
        self.variables = variable_of_kind[kind_numbers]
        self._stages = np.array([meaning.stage if meaning else 0 for meaning in meanings], np.int64)[kind_numbers]
        is_mapped = self.variables >= 0
        self.is_unmapped: Mask = np.array([bool(meaning) for meaning in meanings], np.bool_)[kind_numbers] & ~is_mapped

        converters = [meaning.to_model_unit if meaning else float for meaning in meanings]
        converted = []
        for kind_number, value in zip(kind_numbers[is_mapped].tolist(), sent_values[is_mapped].tolist(), strict=True):
            try:
                converted.append(converters[kind_number](value))
            except WardcastError:
                converted.append(nan)
        self.values = np.full(len(kind_numbers), nan)
        self.values[is_mapped] = converted

    def complete_rows(self, shared_rows: ResourceRows, taken: Ints) -> ResourceRows:
        """Return a copy of the rows that are `taken`, with their variables, values and stages filled in."""
        rows = shared_rows.take(taken)
        rows["variable"] = self.variables[taken]
        rows["value"] = self.values[taken]
        rows["stage"] = self._stages[taken]
        return rows


def number_distinct(items: Sequence[_Item]) -> tuple[list[_Item], Ints]:
    """Return the distinct items in the order in which they first come, and the index of each item among those.

    >>> distinct, numbers = number_distinct("abac")
    >>> distinct, numbers.tolist()
    (['a', 'b', 'c'], [0, 1, 0, 2])
    """
    first_indexes: dict[_Item, int] = {}
    first_of_each = np.fromiter(map(first_indexes.setdefault, items, count()), np.int64, len(items))
    is_first = first_of_each == np.arange(len(items))
    return list(first_indexes), (is_first.cumsum() - 1)[first_of_each]


def number_names(names: Iterable[str | None]) -> tuple[list[str], Ints]:
    """Return the distinct names, and the index of each name among those. None gets -1, which is `NO_PATIENT`."""
    numbers: dict[str, int] = {}
    indexes = [numbers.setdefault(name, len(numbers)) if name else NO_PATIENT for name in names]
    return list(numbers), np.array(indexes, np.int64)


def mark_not_given(number: int | None) -> int:
    """Return one of a version's fields as a row holds it."""
    return NOT_GIVEN if number is None else number
