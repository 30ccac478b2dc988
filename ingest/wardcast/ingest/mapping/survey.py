"""What a feed holds that neither the model file nor the site file names."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_LISTED = 50
"""How many of the commonest codes, units or locations a report gives."""


class UnmappedCode(NamedTuple):
    kind: str
    code: str
    display: str
    unit: str


@dataclass
class MappingSurvey:
    unmapped_codes: Counter[UnmappedCode] = field(default_factory=Counter)
    unknown_units: Counter[tuple[str, str]] = field(default_factory=Counter)  # by variable and unit
    unknown_categories: Counter[tuple[str, str]] = field(default_factory=Counter)  # by variable and text
    location_counts: Counter[str] = field(default_factory=Counter)  # by name or, failing that, by key
    location_names: dict[str, str | None] = field(default_factory=dict)  # by key; None if it is mapped
    identifier_systems: Counter[str] = field(default_factory=Counter)  # by system or assigning authority

    def drain(self) -> tuple[Counter[UnmappedCode], Counter[tuple[str, str]]]:
        """Start afresh, and return the codes and units so far."""
        before = self.unmapped_codes, self.unknown_units
        vars(self).update(vars(MappingSurvey()))
        return before[0].copy(), before[1].copy()

    def unmapped_locations(self) -> Counter[str]:
        named = Counter[str]()
        for name, count in self.location_counts.items():
            if own := self.location_names.get(name, name):
                named[own] += count
        return named
