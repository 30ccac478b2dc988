"""Puts findings into a clinician's words, such as "Lactate 8.0 mmol/L (normal 0.5 to 2)".

A *node* is one feature of a variable, such as its highest value in 12 hours. Its *cuts* are its bin edges, and a
*finding* is the bin, or *state*, that it is in. A phrase gives the value where that is known, and otherwise the bin.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from math import floor, inf, isnan, log10

import numpy as np

from wardcast.arrays import UNOBSERVED
from wardcast.phrases import phrase_count
from wardcast.reasoning.node_roles import NodeReading, NodeRole, find_node_roles
from wardcast.records.times import DAY, HOUR, MINUTE, YEAR, format_duration
from wardcast.spec.clinical import DIFFERENCE_KINDS
from wardcast.spec.display import format_unit, name_variable, uncapitalise
from wardcast.versions.model import Model

NOT_AN_EFFECT = ": who gets it, not its effect"
"""Follows a treatment's finding, in a model that is not causal."""
NOT_REASSURANCE = ": an association, not reassurance"
"""Follows the finding of a variable that is abnormal, and yet lowers the risk."""

_STEP_NAMES = {MINUTE: "minutes", HOUR: "hours", DAY: "days", YEAR: "years"}
_COUNTING_KINDS = ("count", "since", "elapsed")
_MOST_DECIMALS = 8
_ENDS_IN_FIGURE = re.compile(r"\d( \w+)?$")
"""As "NEWS2" and "Urine output over 6 h" do. A number that came straight after would be misread."""


class NodeWording:
    """Phrases the findings of one node.

    Attributes:
        role: What the node is to an explanation.
        display: The name of its variable, or its own if it is a quantity such as a ratio.
        title: The node's own name, such as "Highest heart rate in 12 h".
        unit: That of its value, as a clinician writes it. It is empty if there is none.
        is_number: Whether its value is a number, and not a category.

    """

    def __init__(self, model: Model, role: NodeRole) -> None:
        self.role = role
        self._node = model.spec.nodes[role.name]
        self._step = model.layout.step
        self._window = phrase_duration(self._node.over or 0)
        variable = model.spec.variables[role.variables[0]] if role.variables else None
        self._verb = "measured" if variable and variable.is_measurement else "recorded"
        self.is_number = self._node.cuts is not None
        self.display = self._find_display(model)
        self.title = self._node.display or self._build_title()
        own_units = {"age": "years", "hours_before": "h", "ratio": ""} | dict.fromkeys(_COUNTING_KINDS, "")
        self.unit = own_units.get(role.kind, format_unit(variable.unit if variable else None))
        if self._node.score:
            self.unit = format_unit(model.spec.scores[self._node.score].unit)
        scale = role.normal or (variable.normal if variable and role.kind in DIFFERENCE_KINDS else None) or ()
        self._least_decimals = max(map(_count_decimals, scale), default=0)

    def phrase(self, reading: NodeReading, opening: str | None = None, *, with_range: bool = True) -> str:
        """Return a finding in words, and `with_range` the normal range if it is outside that.

        `opening` takes the place of the variable's name before a trend or a change, as in "Heart rate 95 /min,".
        """
        if not reading.has_value:
            return self.phrase_presence(reading)
        amount = self.phrase_amount(reading)
        if self._is_named(reading) or self.role.kind in ("elapsed", "hours_before"):
            return f"{self.title} ({amount})"
        text = None if self._node.display else self._phrase_by_kind(reading, amount, opening or self.display)
        return (text or self._add_title(amount)) + (self._phrase_normal_range(reading) if with_range else "")

    def phrase_presence(self, reading: NodeReading) -> str:
        """Return only whether the node has a value, as in "Lactate measured", which is a fact about the care."""
        if reading.label is None:
            return f"{self.title} unknown"
        negation = "" if reading.has_value else "not "
        if self.role.kind == "change":
            return f"{self.display} {self._verb} {'more than once' if reading.has_value else 'once or never'}"
        if self.role.kind in ("ratio", "hours_before", "score"):
            return f"{self.display} {negation}known"
        period = f" in the last {self._window}" if self._node.over else ""
        return f"{self.display} {negation}{self._verb}{period}"

    def phrase_change(self, before: NodeReading, after: NodeReading) -> str:
        """Return a finding beside the one that it replaced, as in "Heart rate 140 /min (was 76 /min)"."""
        if not before.has_value:
            return self.phrase(after)
        now = self._add_title(self.phrase_amount(after)) if after.has_value else self.phrase_presence(after)
        return f"{now} (was {self.phrase_amount(before)})"

    def phrase_amount(self, reading: NodeReading) -> str:
        """Return a reading's value with its unit, or else its bin or category. The reading must have a value."""
        if self._is_named(reading):
            return (reading.label or "").replace("_", " ")
        if self.role.kind in _COUNTING_KINDS:
            return self._phrase_whole_numbers(reading)
        if isnan(reading.value):
            return self._phrase_bin(reading.state)
        if self.role.kind == "hours_before":
            return _phrase_hours(reading.value)
        sign = "+" if self.role.kind in DIFFERENCE_KINDS and reading.value > 0 else ""
        return self._add_unit(sign + self._format_value(reading.value))

    def _find_display(self, model: Model) -> str:
        node = self._node
        if node.elapsed:
            return node.display or "time in care"
        if node.previous:
            repeated = NodeWording(model, find_node_roles(model)[node.previous])
            return node.display or f"Previous {uncapitalise(repeated.title)}"
        if node.score:
            return node.display or model.spec.scores[node.score].display or node.score.replace("_", " ")
        variable_display = name_variable(model.spec, node.variables[0])
        if node.hours_before:
            return node.display or f"length of {uncapitalise(variable_display)} beforehand"
        if node.age:
            return node.display or model.spec.variables[node.age].display or self.role.name.replace("_", " ")
        if node.ratio:
            return node.display or self.role.name.replace("_", " ")
        return variable_display

    def _build_title(self) -> str:
        name = uncapitalise(self.display)
        titles = {
            "max": f"Highest {name} in {self._window}",
            "min": f"Lowest {name} in {self._window}",
            "mean": f"Average {name} over {self._window}",
            "trend": f"{self.display} against its {self._window} mean",
            "change": f"Last change in {name}",
            "since": f"Time since {name} was {self._verb}",
            "count": f"Records of {name} in {self._window}",
        }
        return titles.get(self.role.kind, self.display)

    def _is_named(self, reading: NodeReading) -> bool:
        """Return whether a reading is best given by its state's name: it is a category, or a named bin of no value."""
        is_named_bin = isnan(reading.value) and bool(self._node.states or not self.role.cuts)
        is_named_bin |= bool(self._node.score and self._node.states)  # its number only stands for the name
        return not self.is_number or is_named_bin or reading.state == UNOBSERVED

    def _phrase_by_kind(self, reading: NodeReading, amount: str, name: str) -> str | None:
        """Return the phrase that a clinician has for this kind of node, or None if its title and amount will do."""
        kind = self.role.kind
        if kind == "since":
            if max(self._find_whole_numbers(reading)) == 0:
                return f"{name} just {self._verb}"
            return f"{name} last {self._verb} {amount} ago"
        if kind == "count":
            if amount == "0":
                return f"{name} not {self._verb} in the last {self._window}"
            steps = _STEP_NAMES.get(self._step, f"periods of {phrase_duration(self._step)}")
            return f"{name} {self._verb} in {amount} of the last {(self._node.over or 0) // self._step} {steps}"
        if kind in DIFFERENCE_KINDS:
            comparator = f"its {self._window} mean" if kind == "trend" else "the value before"
            return f"{name} {self._phrase_difference(reading)} {comparator}"
        if isnan(reading.value):
            return None
        phrases = {
            "max": f"{name} up to {amount} in {self._window}",
            "min": f"{name} down to {amount} in {self._window}",
            "mean": f"{name} averaging {amount} over {self._window}",
        }
        return phrases.get(kind)

    def _phrase_difference(self, reading: NodeReading) -> str:
        """Return how a value stands to an earlier one, as in "12 /min above"."""
        if not isnan(reading.value):
            size = self._format_value(abs(reading.value))
            side = "above" if reading.value > 0 else "below"
            return f"{self._add_unit(size)} {side}" if float(size) else "level with"
        above, at_most = self.role.find_bounds(reading.state)
        if above < 0 < at_most:
            if at_most == inf:
                return f"less than {self._add_unit(_format_cut(-above))} below, or above,"
            return f"at most {self._add_unit(_format_cut(at_most))} above" if above == -inf else "close to"
        side = "above" if above >= 0 else "below"
        nearest, furthest = sorted(map(abs, (above, at_most)))
        if furthest < inf:
            return f"{_format_cut(nearest)} to {self._add_unit(_format_cut(furthest))} {side}"
        if nearest:
            return f"{self._add_unit(_format_cut(nearest))} or more {side}"
        return "above" if side == "above" else "at or below"

    def _phrase_normal_range(self, reading: NodeReading) -> str:
        """Return " (normal 60 to 100)" for a reading that is surely outside that range, unless it is an age."""
        if self.role.kind == "age" or not self.role.normal or self.role.measure_abnormality(reading) is None:
            return ""
        limits = " to ".join(dict.fromkeys(map(_format_number, self.role.normal)))
        return f" (normal {limits})"

    def _phrase_bin(self, state: int) -> str:
        above, at_most = self.role.find_bounds(state)
        if at_most == self.role.plausible[0]:
            return self._add_unit(_format_cut(at_most))
        if above == self.role.plausible[0] > -inf and at_most < inf:  # the state below holds just that one value
            return f"above {_format_cut(above)} and up to {self._add_unit(_format_cut(at_most))}"
        if above == -inf:
            return f"{self._add_unit(_format_cut(at_most))} or less"
        if at_most == inf:
            return f"above {self._add_unit(_format_cut(above))}"
        return self._add_unit(f"{_format_cut(above)} to {_format_cut(at_most)}")

    def _find_whole_numbers(self, reading: NodeReading) -> tuple[float, float]:
        """Return the least and the greatest count that a reading may stand for. The greatest may be infinite."""
        if not isnan(reading.value):
            return floor(reading.value), floor(reading.value)
        above, at_most = self.role.find_bounds(reading.state)
        least = 0 if above == -inf else floor(above) + 1
        greatest = at_most if at_most == inf else floor(at_most)
        return least, greatest

    def _phrase_whole_numbers(self, reading: NodeReading) -> str:
        """Return a count as "2", "2 to 4" or "5 or more". Time steps read as durations."""

        def phrase_number(number: float) -> str:
            return f"{number:.0f}" if self.role.kind == "count" or not number else self._phrase_steps(int(number))

        least, greatest = self._find_whole_numbers(reading)
        if greatest == inf:
            return f"{phrase_number(least)} or more"
        if greatest == 0 and self.role.kind != "count":
            return f"under {self._phrase_steps(1)}"
        return " to ".join(dict.fromkeys(map(phrase_number, (least, greatest))))

    def _phrase_steps(self, count: int) -> str:
        return phrase_duration(count * self._step)

    def _format_value(self, value: float) -> str:
        """Return a value with as many decimals as it is charted with, and never rounded into its normal range."""
        if self.role.kind == "age" and value >= 2:
            return str(floor(value))
        digits = 3 if self.role.kind in ("last", "new", "max", "min") else 2  # the others are worked out, not read
        return format_value(value, self.role.normal, digits, self._least_decimals)

    def _add_title(self, amount: str) -> str:
        is_plain_name = self.role.is_latest or bool(self._node.display)
        would_run_together = self.role.kind == "score" and _ENDS_IN_FIGURE.search(self.title)
        if would_run_together or (self.role.kind == "trend" and not is_plain_name):
            return f"{self.title}: {amount}"
        return f"{self.title} {amount}" if is_plain_name or amount.startswith("above") else f"{self.title} of {amount}"

    def _add_unit(self, number: str) -> str:
        return add_unit(number, self.unit)


@lru_cache(maxsize=16)
def find_wordings(model: Model) -> Mapping[str, NodeWording]:
    """Return the wording of each of a model's nodes, by its name."""
    return {name: NodeWording(model, role) for name, role in find_node_roles(model).items()}


def format_value(value: float, normal: tuple[float, float] | None, digits: int = 3, least_decimals: int = 0) -> str:
    """Return a value to some significant digits, with its normal range's decimals, and never rounded into that range.

    >>> [format_value(value, (0.5, 2)) for value in (8, 2.0004, 1.2345)]
    ['8.0', '2.0004', '1.23']
    """
    least_decimals = max([least_decimals, *map(_count_decimals, normal or ())])
    decimals = max(least_decimals, digits - 1 - floor(log10(abs(value))) if value else 0)
    low, high = normal or (-inf, inf)
    while decimals < _MOST_DECIMALS and (low <= round(value, decimals) <= high) != (low <= value <= high):
        decimals += 1
    rounded = round(value, min(decimals, _MOST_DECIMALS)) + 0.0  # which turns -0 into 0
    return f"{rounded:.{max(least_decimals, _count_decimals(rounded))}f}"


def add_unit(number: str, unit: str) -> str:
    """Return a number with a unit as a clinician writes it, which may be empty."""
    return f"{number}{'' if unit in ('', '%') else ' '}{unit}"


def phrase_duration(length: int) -> str:
    """Return milliseconds in words.

    >>> [phrase_duration(length) for length in (12 * HOUR, 30 * DAY, YEAR // 4, YEAR)]
    ['12 h', '30 days', '3 months', '1 year']
    """
    months, remainder = divmod(length, YEAR // 12)
    if months % 12 and not remainder:
        return phrase_count(months, "month")
    number, unit = re.split(r"(?<=\d)(?=[a-z]+$)", format_duration(length))
    if unit in ("d", "y"):
        unit = {"d": "day", "y": "year"}[unit] + ("" if number == "1" else "s")
    return f"{number} {unit}"


def format_odds_ratio(odds_ratio: float) -> str:
    """Return an odds ratio as a factor.

    >>> [format_odds_ratio(ratio) for ratio in (0.5, 1.0, 1.849, 23.4)]
    ['×0.50', '×1.00', '×1.85', '×23']
    """
    if odds_ratio < 0.1:
        return f"×{odds_ratio:.2g}"
    return f"×{odds_ratio:.2f}" if odds_ratio < 10 else f"×{odds_ratio:,.0f}"


def _phrase_hours(hours: float) -> str:
    if hours < 1:
        return f"{hours * HOUR / MINUTE:.0f} min"
    return f"{hours:.0f} h" if hours * HOUR <= 3 * DAY else f"{hours * HOUR / DAY:.0f} days"


@lru_cache(maxsize=4096)
def _format_number(number: float) -> str:
    return np.format_float_positional(number + 0.0, trim="-")


def _format_cut(cut: float) -> str:
    """Return a cut as it was written or, if it was found in data and is long, to three significant digits."""
    if _count_decimals(cut) <= 2:
        return _format_number(cut)
    return _format_number(float(f"{cut:.3g}") if abs(cut) < 1000 else round(cut))


def _count_decimals(number: float) -> int:
    return len(_format_number(number).partition(".")[2])
