"""A fact is one value of one of the model's variables, such as a heart rate of 90, read from a feed's message.

Most facts bear their variable's name. A few mark a moment that belongs to a variable, and add a suffix to its name, as
`icu_stay.end` does. The functions here build those names and take them apart.

An *occurrence* is a variable that says only that something happened, such as a diagnosis or a dose. A *stay* is one for
a period in some unit, such as `icu_stay`.
"""

import struct
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import overload

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask

VARIABLE, VALUE, EFFECTIVE, KNOWN = range(4)
"""The column numbers when a patient's facts are held as a float array of shape (facts, 4)."""

DATED = 1.0
"""The value of a fact that marks an occurrence or the start of a stay, when its effective time is the true start."""
UNDATED = 0.0
"""The value of such a fact when the true start is not known, and its effective time is only a bound or an estimate."""
AT_DISCHARGE = -1.0
"""The value of a death that is shown by a discharge's disposition. Its effective time is that of the discharge."""


class Fact(Struct, frozen=True, array_like=True, gc=False):
    """One value of one variable, with when it was true and when it became known (both in ms since the epoch).

    A blood sample drawn at 08:00 and reported at 09:30 is effective at 08:00 and known at 09:30. A prediction uses only
    the facts that were known by then, so a replay of history cannot look ahead.
    """

    variable: str
    value: float  # a number in the model's unit, a category's index, a time (such as of birth), or DATED or UNDATED
    effective: int
    known: int  # never before `effective`


class FactTable(Sequence[Fact]):
    """Some facts, of which no object is made unless one is asked for.

    Attributes:
        rows: Has the shape (facts, 4), and the columns `VARIABLE`, `VALUE`, `EFFECTIVE` and `KNOWN`.
        variable_names: The names that `VARIABLE` points into. Some may be unused.

    >>> table = FactTable(np.array([[1, 90, 1000, 2000]], float), ["lactate", "heart_rate"])
    >>> list(table)
    [Fact(variable='heart_rate', value=90.0, effective=1000, known=2000)]
    >>> table.to_array({"heart_rate": 5, "lactate": 7}).tolist()
    [[5.0, 90.0, 1000.0, 2000.0]]

    """

    __slots__ = ("rows", "variable_names")

    def __init__(self, rows: Floats, variable_names: Sequence[str]) -> None:
        self.rows = rows
        self.variable_names = variable_names

    def to_array(self, variable_numbers: Mapping[str, int]) -> Floats:
        """Return a copy of `rows` in which `VARIABLE` holds a model's own numbers."""
        rows = self.rows.copy()
        rows[:, VARIABLE] = renumber_variables(rows[:, VARIABLE].astype(np.intp), self.variable_names, variable_numbers)
        return rows

    def select(self, is_selected: Mask) -> "FactTable":
        """Return a table of some of its rows."""
        return FactTable(self.rows[is_selected], self.variable_names)

    def select_variables(self, names: Container[str]) -> "FactTable":
        """Return a table of the facts that bear some names."""
        is_named = np.array([name in names for name in self.variable_names], np.bool_)
        return self.select(is_named[self.rows[:, VARIABLE].astype(np.intp)])

    def count_by_variable(self) -> dict[str, int]:
        """Return how many facts bear each name that any does."""
        counts = np.bincount(self.rows[:, VARIABLE].astype(np.intp)).tolist()
        return {name: count for name, count in zip(self.variable_names, counts, strict=False) if count}

    def select_first_and_last(self) -> "FactTable":
        """Return a table of all the facts from each moment at which some variable has its first or its last."""
        variables = self.rows[:, VARIABLE].astype(np.intp)
        times = self.rows[:, EFFECTIVE].copy()
        first_times = np.full(len(self.variable_names), np.inf)
        last_times = -first_times
        np.minimum.at(first_times, variables, times)
        np.maximum.at(last_times, variables, times)
        return self.select(np.isin(times, np.unique([first_times, last_times])))

    def __len__(self) -> int:
        """Return how many facts it has."""
        return len(self.rows)

    def __iter__(self) -> Iterator[Fact]:
        """Yield each fact as an object."""
        names = self.variable_names
        for variable, value, effective, known in self.rows.tolist():
            yield Fact(names[int(variable)], value, int(effective), int(known))

    @overload
    def __getitem__(self, index: int) -> Fact: ...
    @overload
    def __getitem__(self, index: slice) -> "FactTable": ...
    def __getitem__(self, index: int | slice) -> "Fact | FactTable":
        """Return one fact, or a table of several."""
        if isinstance(index, slice):
            return FactTable(self.rows[index], self.variable_names)
        [fact] = FactTable(self.rows[[index]], self.variable_names)
        return fact


def list_fact_names(facts: Iterable[Fact], without_value: float | None = None) -> set[str]:
    """Return the names that some facts bear, leaving out those with one value. It makes no objects of a table's."""
    if not isinstance(facts, FactTable):
        return {fact.variable for fact in facts if fact.value != without_value}
    numbers = facts.rows[:, VARIABLE]
    if without_value is not None:
        numbers = numbers[facts.rows[:, VALUE] != without_value]
    return {facts.variable_names[number] for number in np.bincount(numbers.astype(np.intp)).nonzero()[0].tolist()}


NO_FACTS: Floats = np.empty((0, 4))
"""An array of no facts."""

_pack_row = struct.Struct("4d").pack


def pack_facts(facts: Iterable[Fact], variable_numbers: Mapping[str, int]) -> Floats:
    """Return facts as an array of shape (facts, 4), in the order given."""
    if isinstance(facts, FactTable):
        return facts.to_array(variable_numbers)
    rows = [_pack_row(variable_numbers[fact.variable], fact.value, fact.effective, fact.known) for fact in facts]
    return np.frombuffer(bytearray().join(rows)).reshape(-1, 4)


def unpack_fact_records(records: NDArray[np.void], variables: Ints | Floats) -> Floats:
    """Return an array of shape (facts, 4), from each fact's variable and its `value`, `effective` and `known`."""
    facts = np.empty((len(records), 4))
    facts[:, VARIABLE] = variables
    facts[:, VALUE] = records["value"]
    facts[:, EFFECTIVE] = records["effective"]
    facts[:, KNOWN] = records["known"]
    return facts


def renumber_variables(variables: Ints, names: Sequence[str], variable_numbers: Mapping[str, int]) -> Floats:
    """Turn places in `names` into a model's own numbers. The model may lack a name that none of them points to."""
    used = np.bincount(variables).nonzero()[0].tolist()
    new_numbers = np.zeros(len(names))
    new_numbers[used] = [variable_numbers[names[number]] for number in used]
    return new_numbers[variables]


def join_facts(first: Floats, second: Floats) -> Floats:
    """Return the rows of two arrays of facts. If one is empty, the result is the other and not a copy."""
    if len(first) and len(second):
        return np.concatenate([first, second])
    return first if len(first) else second


def end_fact_name(variable: str) -> str:
    """Return the name of the fact that ends a stay, a trip or a disease. Its value is the time when that began."""
    return f"{variable}.end"


def trip_fact_name(stay: str) -> str:
    """Return the name of the fact that starts a trip: a visit to a place, such as a scanner, that does not end a stay.

    The model file lists such places under the stay's `trips`. A trip has an end fact, as a stay does.
    """
    return f"{stay}.trip"


def recovery_fact_name(stay: str) -> str:
    """Return the name for a trip that counts only straight after another, like a recovery room after theatre."""
    return trip_fact_name(f"{stay}.recovery")


def whole_body_fact_name(variable: str) -> str:
    """Return the name for a dose or a rate that was sent for the whole patient, when its variable's unit is per kg.

    A reader sees one event at a time, so it is divided by the patient's weight only when a score reads it.
    """
    return f"{variable}.whole_body"


def is_trip_fact(name: str) -> bool:
    """Return whether facts of this name start or end a trip of either kind."""
    return name.removesuffix(".end").endswith(".trip")


def base_variable_name(name: str) -> str:
    """Return the model variable that a fact's name belongs to: "icu_stay" for "icu_stay.trip.end"."""
    return name.partition(".")[0]
