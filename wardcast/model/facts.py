"""Facts, and the rule for which version of a resource stands."""

from collections.abc import Iterable, Iterator
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import astuple

from wardcast.model.spec import ModelSpec
from wardcast.model.times import ALWAYS, format_instant

VARIABLE, VALUE, EFFECTIVE, KNOWN = range(4)
"""The columns of a patient's facts as an array."""

DATED, UNDATED = 1.0, 0.0
"""The value of a Condition's fact: whether its effective time is really the onset."""


def end_of(variable: str) -> str:
    """Name the fact that ends an Encounter or a Condition. Its value is the start that it belongs to."""
    return f"{variable}.end"


class Fact(Struct, frozen=True, array_like=True, gc=False):
    variable: str
    value: float  # in the model's unit; a category's number; or a time
    effective: int
    known: int  # never before `effective`


class Measurement(Struct, frozen=True):
    """An Observation's fact, as people read it."""

    value: float | str
    unit: str | None
    effective: str


def measurements(spec: ModelSpec, facts: Iterable[Fact]) -> Iterator[tuple[str, Measurement]]:
    """Yield the facts that came from Observations, oldest first, each with its variable."""
    for fact in sorted(facts, key=lambda fact: (fact.effective, fact.known, fact.variable, fact.value)):
        if (variable := spec.variables.get(fact.variable)) and variable.resource == "Observation":
            value = list(variable.categories)[int(fact.value)] if variable.categories else fact.value
            yield fact.variable, Measurement(value, variable.unit, format_instant(fact.effective))


class Stage(IntEnum):
    """How far a resource's status has come. Of two versions otherwise alike, the further one stands."""

    PLANNED = 0
    PRELIMINARY = 1
    FINAL = 2
    CORRECTED = 3
    WITHDRAWN = 4
    DELETED = 5


class ResourceVersion(Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    updated: int | None
    issued: int | None
    number: int | None
    stage: int
    # Its event's arrival, then its place in the event. With this, the order in which workers apply it cannot matter.
    arrival: tuple[int, int, int, int] | None = None

    def replaces(self, standing: "ResourceVersion") -> bool:
        """Decide by the first field that both have and that differs; on a tie, the one applied later wins."""
        for mine, theirs in zip(astuple(self), astuple(standing), strict=True):
            if mine is not None and theirs is not None and mine != theirs:
                return bool(mine > theirs)
        # A dead letter from a file arrived at no known time, so it never overturns what stands.
        return self.arrival is None or self.arrival[0] != ALWAYS or self.arrival == standing.arrival


class Resource(Struct, frozen=True, array_like=True, gc=False):
    """One version of a resource, as read. With no facts it is a tombstone, which takes back earlier ones."""

    key: str
    version: ResourceVersion
    patient: str | None = None
    facts: tuple[Fact, ...] = ()

    def known(self) -> tuple[int, int]:
        """Return when its first and last facts became known. A replay orders by the first."""
        if len(self.facts) == 1:
            return self.facts[0].known, self.facts[0].known
        if times := [fact.known for fact in self.facts]:
            return min(times), max(times)
        issued = self.version.issued  # a tombstone with no time of its own goes first
        return issued if issued is not None and self.version.stage >= Stage.CORRECTED else ALWAYS, ALWAYS
