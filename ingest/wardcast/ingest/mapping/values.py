"""Converts a value to the model's unit, or refuses it. An error's message continues a sentence."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from math import inf

from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.mapping.codes import CodeBinding
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.mapping.units import normalise_unit
from wardcast.spec.schema import ModelSpec, UnitConversion

_QUANTITY = re.compile(
    r"(?:[<>]=?|[=≤≥~])? ?(?P<number>[-+]?(?:\d+(?:\.\d*|,\d{1,2}(?!\d))?|\.\d+)(?:e[-+]?\d{1,3})?)"
    r"(?![\d.,]) ?(?P<unit>.*)",
    re.IGNORECASE | re.ASCII,
)


def split_quantity(text: str) -> tuple[float, str] | None:
    """Read a number that is sent as text. A comparator gives its bound.

    >>> split_quantity("<0.01 ng/mL"), split_quantity("7,31"), split_quantity("1,200"), split_quantity("60-120")
    ((0.01, 'ng/mL'), (7.31, ''), None, None)
    """
    match = _QUANTITY.fullmatch(" ".join(text.replace("\u2212", "-").split())) if len(text) < 100 else None
    if not match or re.match(r"[-/~+:]? ?\d(?!0[*^e]|/)", match["unit"]):
        return None
    return float(match["number"].replace(",", ".")), match["unit"]


class ValueConverter:
    def __init__(self, spec: ModelSpec, site: Site, survey: MappingSurvey | None) -> None:
        self._spec, self._survey = spec, survey
        self._local = {normalise_unit(sent): normalise_unit(meant) for sent, meant in site.units.items()}
        self._units = {
            name: {
                normalise_unit(unit): conversion
                for unit, conversion in {**v.units, v.unit or "": UnitConversion()}.items()
            }
            for name, v in spec.variables.items()
        }
        self.converter_for = lru_cache(maxsize=4096)(self._converter)  # a feed repeats a few units millions of times

    def _conversion(self, name: str, unit: str) -> UnitConversion | None:
        units, own = self._units[name], normalise_unit(unit)
        return units.get(self._local.get(own, own)) or units.get(own)

    def knows_unit(self, name: str, unit: str) -> bool:
        return self._conversion(name, unit) is not None

    def _converter(self, name: str, unit: str) -> Callable[[float], float]:
        """Return a function that gives a value in the model's unit, or refuses it as implausible."""
        variable = self._spec.variables[name]
        if (conversion := self._conversion(name, unit)) is None:
            raise self._unknown_unit(name, unit)
        return _converting(name, unit, conversion, variable.unit, variable.range or (-inf, inf))

    def convert_without_unit(self, match: CodeBinding, value: float) -> float:
        """Convert a number that came with no unit, or refuse it.

        It has its code's unit, if the code has one. Otherwise it must be plausible in just one of the variable's units,
        and that must be a unit in which an artefact cannot pass for a real value.
        """
        name = match.variable_name
        if match.unit is not None:
            return self.converter_for(name, match.unit)(value)
        readings = {}
        for unit in self._units[name]:
            with suppress(WardcastError):
                readings[unit] = self.converter_for(name, unit)(value)
        if not readings:
            return self.converter_for(name, self._spec.variables[name].unit or "")(value)
        if not any(self._may_be_assumed(name, unit) for unit in readings):
            raise self._implausible_without_unit(name, value)
        if len(set(readings.values())) > 1:
            raise self._unknown_unit(name, "")
        return next(iter(readings.values()))

    def _may_be_assumed(self, name: str, unit: str) -> bool:
        """Whether a number with no unit may be taken to be in `unit`.

        The model's own unit may, and so may a plain fraction. Another may only if all its plausible values lie above
        the model's, as Fahrenheit's lie above Celsius. A failed sensor reads low, so 16 "mmHg" is never 16 kPa.
        """
        conversion = self._units[name][unit]
        if conversion == UnitConversion() or unit in ("", "1"):
            return True
        low, high = self._spec.variables[name].range or (-inf, inf)
        return low * conversion.over / conversion.times + conversion.minus > high

    def _implausible_without_unit(self, name: str, value: float) -> WardcastError:
        variable = self._spec.variables[name]
        low, high = variable.range or (-inf, inf)
        if self._survey:
            self._survey.unknown_units[name, ""] += 1
        return WardcastError(
            f'gives {name} as {value:g} with no unit, outside the plausible {low:g} to {high:g} in "{variable.unit}". '
            "If it is in another unit, send that, or give its code a unit in the site file."
        )

    def _unknown_unit(self, name: str, unit: str) -> WardcastError:
        variable = self._spec.variables[name]
        if self._survey:
            self._survey.unknown_units[name, unit[:40]] += 1
        known = " or ".join(f'"{unit}"' for unit in [variable.unit, *filter(None, variable.units)][:3])
        if not unit:
            return WardcastError(f"gives {name} with no unit. Send {known}, or give its code a unit in the site file.")
        cure = "add its spelling under units in the site file"
        if "\ufffd" in unit:
            cure = "name the text's encoding: with --encoding for a file, and in the site file for a live feed"
        return WardcastError(
            f'gives {name} in "{unit[:40]}", which {self._spec.name} does not know. Send {known}, or {cure}.'
        )

    def report_unknown_category(self, name: str, sent: str) -> WardcastError:
        if self._survey:
            self._survey.unknown_categories[name, sent[:60]] += 1
        categories = self._spec.variables[name].categories
        choices = [*categories, *(code for codes in categories.values() for code in codes)]
        return WardcastError(
            f'gives {name} as "{sent[:60]}", which {self._spec.name} does not know. '
            f"{suggest_choice(sent, choices)} Or add it under categories.{name} in the site file."
        )


def _converting(
    name: str, unit: str, conversion: UnitConversion, own: str | None, limits: tuple[float, float]
) -> Callable[[float], float]:
    (low, high), as_sent = limits, conversion == UnitConversion()
    lowest_sent = -inf if conversion.at_least is None else conversion.at_least

    def convert(value: float) -> float:
        if value < lowest_sent:
            raise WardcastError(
                f'gives {name} as {value:g} in "{unit[:40]}", below the plausible {lowest_sent:g} in that unit. '
                f"Check that it is not another test or unit, or lower at_least under variables.{name}.units."
            )
        converted = value if as_sent else round((value - conversion.minus) * conversion.times / conversion.over, 8)
        if low <= converted <= high:
            return converted
        raise WardcastError(
            f'gives {name} as {value:g} in "{unit[:40]}", outside the plausible {low:g} to {high:g} in '
            f'"{own}". Check its value and unit, or widen variables.{name}.range.'
        )

    return convert
