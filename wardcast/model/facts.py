"""Facts, and the rule for which version of a resource stands."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from wardcast.model.spec import ModelSpec
from wardcast.model.times import ALWAYS, format_instant

DATED, UNDATED = 1.0, 0.0
"""The value of a Condition's fact: whether its effective time is really the onset."""


def end_of(variable: str) -> str:
    """Name the fact that ends an Encounter or a Condition. Its value is the start that it belongs to."""
    return f"{variable}.end"


class Fact(NamedTuple):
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


class ResourceVersion(NamedTuple):
    updated: int | None
    issued: int | None
    number: int | None
    stage: int

    def replaces(self, standing: "ResourceVersion") -> bool:
        """Decide by the first field that both have and that differs; on a tie, the later arrival wins."""
        for mine, theirs in zip(self, standing, strict=True):
            if mine is not None and theirs is not None and mine != theirs:
                return mine > theirs
        return True


class Resource(Struct, frozen=True, array_like=True, gc=False):
    """One version of a resource, as read. With no facts it is a tombstone, which takes back earlier ones."""

    key: str
    version: ResourceVersion
    patient: str | None = None
    facts: tuple[Fact, ...] = ()

    @property
    def first_known(self) -> int:
        """Where it belongs in a replay. A tombstone with no time of its own goes first."""
        if self.facts:
            return min(fact.known for fact in self.facts)
        issued = self.version.issued
        return issued if issued is not None and self.version.stage >= Stage.CORRECTED else ALWAYS

    @property
    def last_known(self) -> int:
        return max((fact.known for fact in self.facts), default=ALWAYS)


class Refusal(Struct, frozen=True):
    """An event, or one resource in it, that could not be read."""

    where: str
    reason: str
    body: bytes
