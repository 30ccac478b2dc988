"""A patient's measurements, as people read them."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct

from wardcast.features.soft_evidence import probabilities
from wardcast.records.facts import Fact
from wardcast.records.times import format_instant
from wardcast.spec.schema import ModelSpec


class DisplayedMeasurement(Struct, frozen=True):
    """An Observation's fact, as people read it."""

    value: float | str | dict[str, float]  # a number, a category, or a classifier's probabilities
    unit: str | None
    effective: str


def format_measurements(spec: ModelSpec, facts: Iterable[Fact]) -> Iterator[tuple[str, DisplayedMeasurement]]:
    """Yield the facts that came from Observations, oldest first, each with its variable."""
    ordered = sorted(facts, key=lambda fact: (fact.effective, fact.known, fact.variable, fact.value))
    for (name, time), together in groupby(ordered, lambda fact: (fact.variable, fact.effective)):
        if (variable := spec.variables.get(name)) and variable.is_measurement:
            values, categories = [fact.value for fact in together], list(variable.categories)
            shown: list[float | str | dict[str, float]] = [*values]
            if categories:
                shown = [categories[int(value)] for value in values if value.is_integer()]
            for value in shown or [probabilities(variable, values)]:
                yield name, DisplayedMeasurement(value, variable.unit, format_instant(time))
