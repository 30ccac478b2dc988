"""Facts: the things that are read from events."""

from msgspec import Struct

VARIABLE, VALUE, EFFECTIVE, KNOWN = range(4)
"""The columns of a patient's facts as an array."""

DATED, UNDATED = 1.0, 0.0
"""The value of an occurrence's fact, or a stay's: whether its effective time is really when it began."""


def end_fact_name(variable: str) -> str:
    """Name the fact that ends an Encounter or a Condition. Its value is the start that it belongs to."""
    return f"{variable}.end"


def trip_fact_name(stay: str) -> str:
    """Name the fact that begins a period in one of a stay's `trips`, such as a scanner. It ends as a stay does."""
    return f"{stay}.trip"


def recovery_fact_name(stay: str) -> str:
    """Name the kind of trip that counts only straight after another, as a recovery room does after theatre."""
    return trip_fact_name(f"{stay}.recovery")


def is_trip_fact(name: str) -> bool:
    """Return whether facts of this name begin or end a trip of either kind."""
    return name.removesuffix(end_fact_name("")).endswith(trip_fact_name(""))


def base_variable_name(name: str) -> str:
    """Return the model's variable to which facts of this name belong."""
    return name.partition(".")[0]


class Fact(Struct, frozen=True, array_like=True, gc=False):
    variable: str
    value: float  # in the model's unit; a category's number; or a time
    effective: int
    known: int  # never before `effective`
