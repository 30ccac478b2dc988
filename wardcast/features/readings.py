"""Sorts one patient's facts into each variable's readings, in order of time. Every kernel over windows starts so.

`facts` and `readings` both have a row for each value: its variable, the value, when it was true (*effective*) and when
it became *known*. Times are in ms.
"""

from wardcast.arrays import Floats, Ints, inlined, kernel
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE


@kernel
def group_by_variable(facts: Floats, lookbacks: Floats, since: float, readings: Floats, offsets: Ints) -> None:
    """Fill `readings` so that variable v has the rows from `offsets[v]` to `offsets[v + 1]`, in order.

    A fact is left out if it was effective more than its variable's time in `lookbacks` before `since`. So infinity
    keeps all of a variable's facts, and minus infinity none. `offsets` needs two more entries than there are variables.

    This is a counting sort. While the rows are placed, `offsets[v + 1]` is the next free row of variable v.
    """
    for variable in range(len(lookbacks) + 2):
        offsets[variable] = 0
    for fact in range(len(facts)):
        variable = int(facts[fact, VARIABLE])
        offsets[variable + 2] += facts[fact, EFFECTIVE] + lookbacks[variable] >= since
    for variable in range(len(lookbacks)):
        offsets[variable + 2] += offsets[variable + 1]
    for fact in range(len(facts)):
        variable = int(facts[fact, VARIABLE])
        if facts[fact, EFFECTIVE] + lookbacks[variable] >= since:
            copy_reading(facts, fact, readings, offsets[variable + 1])
            offsets[variable + 1] += 1
    for variable in range(len(lookbacks)):
        if offsets[variable + 1] - offsets[variable] > 1:
            sort_readings(readings, offsets[variable], offsets[variable + 1])


@kernel
def sort_readings(readings: Floats, first_row: int, stop_row: int) -> None:
    """Order some rows by effective time, then by value, and then by known time, in place.

    Shell's sort passes over rows that are nearly in order already, and compiles in a tenth of the time of numba's own.
    """
    first_unsorted = first_row + 1
    while first_unsorted < stop_row and _are_in_order(readings, first_unsorted - 1, first_unsorted):
        first_unsorted += 1
    if first_unsorted >= stop_row:
        return
    gap = 1
    while 9 * gap < stop_row - first_row:
        gap = 3 * gap + 1
    while gap:
        for row in range(first_row + gap, stop_row):
            later = row
            while later - gap >= first_row and not _are_in_order(readings, later - gap, later):
                earlier = later - gap
                for cell in range(4):
                    readings[later, cell], readings[earlier, cell] = readings[earlier, cell], readings[later, cell]
                later = earlier
        gap //= 3


@inlined
def _are_in_order(readings: Floats, earlier: int, later: int) -> bool:
    column = KNOWN
    if readings[earlier, EFFECTIVE] != readings[later, EFFECTIVE]:
        column = EFFECTIVE
    elif readings[earlier, VALUE] != readings[later, VALUE]:
        column = VALUE
    return bool(readings[earlier, column] <= readings[later, column])


@inlined
def copy_reading(source: Floats, source_row: int, target: Floats, target_row: int) -> None:
    """Copy one row of an array of facts or readings."""
    for cell in range(4):
        target[target_row, cell] = source[source_row, cell]
