"""Finds which variable a code names, and converts a value to the model's unit."""

from collections.abc import Callable, Iterable
from math import inf

from wardcast.errors import WardcastError, suggest
from wardcast.model.spec import Conversion, ModelSpec

SYSTEMS = {
    "loinc": "http://loinc.org",
    "snomed": "http://snomed.info/sct",
    "icd10": "http://hl7.org/fhir/sid/icd-10",
    "icd10cm": "http://hl7.org/fhir/sid/icd-10-cm",
}

Code = tuple[str | None, str | None]
"""A system and a code. A bound code with no system matches in any."""


def _split(text: str) -> Code:
    system, _, code = text.rpartition("|")
    return SYSTEMS.get(system, system) or None, code


def _spelling(unit: str) -> str:
    return "".join(unit.split()).casefold()


class Bindings:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._codes: dict[tuple[str, str | None, str | None], list[tuple[bool, int, str | None, str]]] = {}
        self._units: dict[str, dict[str, Conversion]] = {}
        self._categories: dict[str, dict[Code, int]] = {}
        for position, (name, variable) in enumerate(spec.variables.items()):
            for bound in variable.codes:
                key = (variable.element or variable.resource, *_split(bound.code))
                self._codes.setdefault(key, []).append((bound.category is None, position, bound.category, name))
            units = {variable.unit or "": Conversion(), **variable.units}
            self._units[name] = {_spelling(unit): conversion for unit, conversion in units.items()}
            self._categories[name] = {
                (system, (code or "").casefold()): number
                for number, codes in enumerate(variable.categories.values())
                for system, code in map(_split, codes)
            }

    def variable(
        self, codes: Iterable[tuple[str, str | None, str | None]], categories: Iterable[str | None] = ()
    ) -> str | None:
        """Return the variable that any (element, system, code) names.

        A binding that asks for a category beats one that does not; then the first in the file wins.
        """
        found = [
            match
            for element, system, code in codes
            for key in ((element, system, code), (element, None, code))
            for match in self._codes.get(key, ())
        ]
        present = {None, *categories}
        best = min((match for match in found if match[2] in present), key=lambda match: match[:2], default=None)
        return best and best[3]

    def category(self, name: str, codes: Iterable[Code]) -> int | None:
        known = self._categories[name]
        keys = ((within, (code or "").casefold()) for system, code in codes for within in (system, None))
        return next((known[key] for key in keys if key in known), None)

    def unknown_category(self, name: str, sent: str) -> WardcastError:
        choices = [code for codes in self._spec.variables[name].categories.values() for code in codes]
        return WardcastError(
            f'gives {name} as "{sent[:60]}", which {self._spec.name} does not know. '
            f"{suggest(sent, choices)} Or add it under variables.{name}.categories."
        )

    def knows_unit(self, name: str, unit: str) -> bool:
        return _spelling(unit) in self._units[name]

    def converter(self, name: str, unit: str) -> Callable[[float], float]:
        """Return a function that gives a value in the model's unit, or refuses it as implausible."""
        variable, model = self._spec.variables[name], self._spec.name
        if (conversion := self._units[name].get(_spelling(unit))) is None:
            sent = f'in "{unit[:40]}", which {model} does not know' if unit else "with no unit"
            known = " or ".join(f'"{unit}"' for unit in [variable.unit, *filter(None, variable.units)][:3])
            raise WardcastError(f"gives {name} {sent}. Add it under variables.{name}.units, or send {known}.")
        low, high = variable.range or (-inf, inf)
        as_sent = conversion == Conversion()

        def convert(value: float) -> float:
            converted = value if as_sent else round((value - conversion.minus) * conversion.times / conversion.over, 8)
            if low <= converted <= high:
                return converted
            raise WardcastError(
                f'gives {name} as {value:g} in "{unit}", outside the plausible {low:g} to {high:g} in '
                f'"{variable.unit}". Check its value and unit, or widen variables.{name}.range.'
            )

        return convert
