"""Converts a measured value to the unit that the model uses, and refuses one whose unit or size is wrong.

The model file gives each variable's unit, its conversions from other units, and its plausible range. A refusal is a
`WardcastError` whose message has no subject ("gives lactate as..."), since the reader puts the resource's name first.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from math import inf

import numpy as np

from wardcast.arrays import Floats
from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.mapping.codes import CodeBinding
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.mapping.units import normalise_unit
from wardcast.spec.audit import ANY_UNIT
from wardcast.spec.schema import ModelSpec
from wardcast.spec.variable_schema import UnitConversion, VariableSpec

_NO_CONVERSION = UnitConversion()
_QUANTITY = re.compile(
    r"(?:[<>]=?|[=≤≥~])? ?"  # a comparator, if any
    # A comma is a decimal mark only before one or two digits, since "1,200" could be either 1.2 or 1200.
    r"(?P<number>[-+]?(?:\d+(?:\.\d*|,\d{1,2}(?!\d))?|\.\d+)(?:e[-+]?\d{1,3})?)(?![\d.,])"
    r" ?(?P<unit>.*)",
    re.IGNORECASE | re.ASCII,
)
_SECOND_NUMBER = re.compile(r"[-/~+:]? ?\d(?!0[*^e]|/)")
"""The rest of a range or a ratio, as in "60-120" or "120/80". Units such as "10*9/L" and "1/min" do not match."""
_MAX_QUANTITY_LENGTH = 99
_NUMBERED_ANSWER = re.compile(r"\(?(\d+(?:\.0)?)[-\s=:.)]+[^\W\d_]\D*|\D+[(=] ?(\d+)\)?")
"""An answer that carries its own number, as "4 Spontaneously", "4 - Confused" and "Confused (4)" do."""


def split_quantity(text: str) -> tuple[float, str] | None:
    """Return the number and the unit in a text, or None if it is not one quantity. A comparator is dropped.

    >>> split_quantity("<0.01 ng/mL"), split_quantity("7,31"), split_quantity("1,200"), split_quantity("60-120")
    ((0.01, 'ng/mL'), (7.31, ''), None, None)
    """
    if len(text) > _MAX_QUANTITY_LENGTH:
        return None
    match = _QUANTITY.fullmatch(" ".join(text.replace("\N{MINUS SIGN}", "-").split()))
    if not match or _SECOND_NUMBER.match(match["unit"]):
        return None
    return float(match["number"].replace(",", ".")), match["unit"]


class ValueConverter:
    """Converts values for one model at one site. A `survey` tallies unknown units and categories.

    For a value that has a unit, call `converter_for(variable_name, unit)(value)`. Both calls may refuse it.
    """

    def __init__(self, spec: ModelSpec, site: Site, survey: MappingSurvey | None) -> None:
        self._spec = spec
        self._survey = survey
        self._site_spellings = {normalise_unit(sent): normalise_unit(meant) for sent, meant in site.units.items()}
        self._conversions_by_variable = {
            name: _index_conversions(variable) for name, variable in spec.variables.items()
        }
        self._answers_by_variable = {
            name: {_normalise_answer(text): number for number, texts in variable.answers.items() for text in texts}
            for name, variable in spec.variables.items()
        }
        self.converter_for = lru_cache(maxsize=4096)(self._find_converter)  # a feed repeats a few units endlessly

    def knows_unit(self, variable_name: str, unit: str) -> bool:
        """Return whether a variable can be sent in this unit."""
        return self._find_conversion(variable_name, unit) is not None

    def respell_unit(self, unit: str) -> str:
        """Return what the site file says that a unit means, or else the unit as it was sent."""
        return self._site_spellings.get(normalise_unit(unit), unit)

    def find_answer(self, variable_name: str, spellings: Sequence[str | None]) -> float | None:
        """Return the number of a scale's answer, from its codes and texts, or None if it is none of the variable's."""
        number_by_answer = self._answers_by_variable[variable_name]
        if not number_by_answer:
            return None
        texts = [text.strip()[:_MAX_QUANTITY_LENGTH] for text in spellings if text]
        numbers = [number_by_answer.get(_normalise_answer(text)) for text in texts]
        numbers += [float(match[1] or match[2]) for match in map(_NUMBERED_ANSWER.fullmatch, texts) if match]
        return next((number for number in numbers if number in number_by_answer.values()), None)

    def convert_without_unit(self, binding: CodeBinding, value: float) -> float:
        """Return a number that came with no unit in the model's unit, or refuse it.

        If the model file or the site file gives its code a unit (`binding.unit`), it has that one. Otherwise all the
        units in which it is plausible must give the same value, and one of them must be safe to assume. So a
        temperature of 98.6 is taken as Fahrenheit.
        """
        name = binding.variable_name
        if binding.unit is not None:
            return self.converter_for(name, binding.unit)(value)
        if len(self._conversions_by_variable[name]) == 1:  # there is nothing to choose between
            return self.converter_for(name, self._spec.variables[name].unit or "")(value)
        plausible_by_unit = {}
        for unit in self._conversions_by_variable[name]:
            with suppress(WardcastError):
                plausible_by_unit[unit] = self.converter_for(name, unit)(value)
        if not plausible_by_unit:
            # Have the model's own unit refuse it, with its usual message.
            return self.converter_for(name, self._spec.variables[name].unit or "")(value)
        if not any(self._is_safe_to_assume(name, unit) for unit in plausible_by_unit):
            raise self._report_implausible_without_unit(name, value)
        if len(set(plausible_by_unit.values())) > 1:
            raise self.report_unknown_unit(name, "")
        return next(iter(plausible_by_unit.values()))

    def convert_series(self, name: str, unit: str, sent: Floats) -> Floats:
        """Return many values in the model's unit, with NaN for each that is implausible. Refuse an unknown unit."""
        conversion = self._find_conversion(name, unit)
        if conversion is None:
            raise self.report_unknown_unit(name, unit)
        low, high = _plausible_range(self._spec.variables[name])
        with np.errstate(over="ignore"):
            converted = conversion.apply(sent).round(8)
        is_plausible = np.isfinite(converted) & (low <= converted) & (converted <= high)
        return np.where(is_plausible & (sent >= conversion.lowest_sent), converted, np.nan)

    def report_unknown_category(self, variable_name: str, sent: str) -> WardcastError:
        """Count a text that is none of a variable's categories in the survey, and return the error to raise."""
        if self._survey:
            self._survey.unknown_categories[variable_name, sent[:60]] += 1
        categories = self._spec.variables[variable_name].categories
        choices = [*categories, *(code for codes in categories.values() for code in codes)]
        return WardcastError(
            f'gives {variable_name} as "{sent[:60]}", which {self._spec.name} does not know. '
            f"{suggest_choice(sent, choices)} Or add it under categories.{variable_name} in the site file."
        )

    def _find_conversion(self, name: str, unit: str) -> UnitConversion | None:
        """Look a unit up by what the site file says that it means, and failing that, as it was sent."""
        if self._spec.variables[name].unit == ANY_UNIT:
            return _NO_CONVERSION
        conversions = self._conversions_by_variable[name]
        sent = normalise_unit(unit)
        meant = self._site_spellings.get(sent, sent)
        return conversions.get(meant) or conversions.get(sent)

    def _find_converter(self, name: str, unit: str) -> Callable[[float], float]:
        """Return the function that converts a variable's values from `unit`, or refuse the unit as unknown."""
        conversion = self._find_conversion(name, unit)
        if conversion is None:
            raise self.report_unknown_unit(name, unit)
        return _build_converter(name, self._spec.variables[name], unit, conversion)

    def _is_safe_to_assume(self, name: str, unit: str) -> bool:
        """Return whether a number with no unit may be taken to be in `unit`, without an artefact passing for a value.

        The model's own unit may, and so may a plain fraction. Another may only if all its plausible values lie above
        the model's, as Fahrenheit's lie above Celsius. A failed sensor reads low, so 16 "mmHg" is never 16 kPa.
        """
        conversion = self._conversions_by_variable[name][unit]
        if conversion == _NO_CONVERSION or unit in ("", "1"):
            return True
        low, high = _plausible_range(self._spec.variables[name])
        # The inverse of the conversion, which is (sent - minus) * times / over.
        low_in_unit = low * conversion.over / conversion.times + conversion.minus
        return low_in_unit > high

    def _report_implausible_without_unit(self, name: str, value: float) -> WardcastError:
        """Count a missing unit in the survey, and return the error to raise."""
        if self._survey:
            self._survey.unknown_units[name, ""] += 1
        variable = self._spec.variables[name]
        low, high = _plausible_range(variable)
        return WardcastError(
            f'gives {name} as {value:g} with no unit, outside the plausible {low:g} to {high:g} in "{variable.unit}". '
            "If it is in another unit, send that, or give its code a unit in the site file."
        )

    def report_unknown_unit(self, name: str, unit: str) -> WardcastError:
        """Count an unknown or missing unit in the survey, and return the error to raise."""
        if self._survey:
            self._survey.unknown_units[name, unit[:40]] += 1
        variable = self._spec.variables[name]
        known_units = [variable.unit, *filter(None, variable.units)]
        choices = " or ".join(f'"{known_unit}"' for known_unit in known_units[:3])
        if not unit:
            return WardcastError(
                f"gives {name} with no unit. Send {choices}, or give its code a unit in the site file."
            )
        if "\N{REPLACEMENT CHARACTER}" in unit:  # a sign such as ° was decoded with the wrong encoding
            cure = "name the text's encoding: with --encoding for a file, and in the site file for a live feed"
        else:
            cure = "add its spelling under units in the site file"
        return WardcastError(
            f'gives {name} in "{unit[:40]}", which {self._spec.name} does not know. Send {choices}, or {cure}.'
        )


def _normalise_answer(text: str) -> str:
    """Return an answer's code or words without any code system, capitals or punctuation."""
    return " ".join(re.findall(r"\w+", text.rpartition("|")[2].casefold()))


def _plausible_range(variable: VariableSpec) -> tuple[float, float]:
    return variable.range or (-inf, inf)


def _index_conversions(variable: VariableSpec) -> dict[str, UnitConversion]:
    """Return the conversion from each unit that a variable takes, the model's own included, by normalised spelling."""
    conversions = {**variable.units, variable.unit or "": _NO_CONVERSION}
    return {normalise_unit(unit): conversion for unit, conversion in conversions.items()}


def _build_converter(
    name: str, variable: VariableSpec, unit: str, conversion: UnitConversion
) -> Callable[[float], float]:
    """Return a function that converts a value from `unit` to the model's unit, and refuses it if it is implausible."""
    low, high = _plausible_range(variable)
    is_unchanged = conversion == _NO_CONVERSION
    lowest_sent = conversion.lowest_sent

    def convert(value: float) -> float:
        if value < lowest_sent:
            raise WardcastError(
                f'gives {name} as {value:g} in "{unit[:40]}", below the plausible {lowest_sent:g} in that unit. '
                f"Check that it is not another test or unit, or lower at_least under variables.{name}.units."
            )
        # Rounding removes floating-point noise, which could put a value on the wrong side of a bin edge.
        converted = value if is_unchanged else round(conversion.apply(value), 8)
        if low <= converted <= high:
            return converted
        raise WardcastError(
            f'gives {name} as {value:g} in "{unit[:40]}", outside the plausible {low:g} to {high:g} in '
            f'"{variable.unit}". Check its value and unit, or widen variables.{name}.range.'
        )

    return convert
