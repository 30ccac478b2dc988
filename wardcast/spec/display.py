"""Writes a model file's names and units as a clinician would, with fallbacks for a file that states no `display`."""

import re

from wardcast.spec.schema import ModelSpec

_WHOLE_UNITS = {"1": "", "[pH]": "", "Cel": "°C", "[degF]": "°F", "a": "years", "mo": "months", "d": "days"}
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


def name_variable(spec: ModelSpec, variable_name: str) -> str:
    """Return a variable's `display`, else that of the node of its latest value, else its name with spaces."""
    if display := spec.variables[variable_name].display:
        return display
    node_displays = (node.display for node in spec.nodes.values() if variable_name in (node.last, node.has))
    return next(filter(None, node_displays), variable_name.replace("_", " "))


def name_node(spec: ModelSpec, node_name: str) -> str:
    """Return a node's `display`, else its variable's if it is that one's latest value, else its name with spaces."""
    node = spec.nodes[node_name]
    variable_name = node.last or node.has or node.age
    return node.display or (name_variable(spec, variable_name) if variable_name else node_name.replace("_", " "))


def name_outcome(spec: ModelSpec, outcome_name: str) -> str:
    """Return an outcome's `display` for the middle of a sentence, else its name with spaces."""
    display = spec.outcomes[outcome_name].display
    return uncapitalise(display) if display else outcome_name.replace("_", " ")


def name_hidden_node(spec: ModelSpec, name: str) -> str:
    """Return a hidden node's `display`, else its name with spaces, for the start of a sentence."""
    text = spec.hidden[name].display or name.replace("_", " ")
    return text[0].upper() + text[1:]


def name_label_source(spec: ModelSpec, outcome_name: str, source_name: str) -> str:
    """Return one of an outcome's sources of labels for the middle of a sentence, such as "dated diagnoses"."""
    outcome = spec.outcomes[outcome_name].stated
    if source := outcome.preferred_labels.get(source_name):
        return source.display or source_name
    if outcome.exits_to:
        return "admissions and transfers"
    if not outcome.variable:
        return "the model file's rule"
    is_diagnosis = spec.variables[outcome.variable].resource == "Condition"
    return "dated diagnoses" if is_diagnosis else f"records of {outcome.variable}"


def format_unit(unit: str | None) -> str:
    """Return a UCUM unit as it is written on a chart. A pure number has none.

    >>> [format_unit(unit) for unit in ("Cel", "mm[Hg]", "10*3/uL", "kg/m2", "{beats}/min", "{nodes}", "1")]
    ['°C', 'mmHg', '×10³/µL', 'kg/m²', 'beats/min', '', '']
    """
    if not unit or re.fullmatch(r"\{[^{}]*\}", unit):
        return ""
    if unit in _WHOLE_UNITS:
        return _WHOLE_UNITS[unit]
    text = re.sub(r"10[*^](-?\d+)", lambda power: "×10" + power[1].translate(_SUPERSCRIPTS), unit)
    text = re.sub(r"\bu(?=(g|L|l|m|mol|kat|U)\b|\[[iI]U\])", "µ", text)
    text = re.sub(r"(?<=m)[23]\b", lambda power: power[0].translate(_SUPERSCRIPTS), text)
    return re.sub(r"[{}\[\]]", "", text.replace("[iU]", "IU"))


def capitalise(text: str) -> str:
    """Return a phrase for the start of a line. A first word that already has a capital keeps its case.

    >>> [capitalise(name) for name in ("heart rate", "pH of 7.1", "eGFR")]
    ['Heart rate', 'pH of 7.1', 'eGFR']
    """
    return text[0].upper() + text[1:] if text.partition(" ")[0].islower() else text


def uncapitalise(text: str) -> str:
    """Return a phrase for the middle of a sentence. An abbreviation, or a name in title case, keeps its capitals.

    >>> [uncapitalise(name) for name in ("Heart rate", "PaCO2", "C-reactive protein", "Glasgow Coma Scale")]
    ['heart rate', 'PaCO2', 'C-reactive protein', 'Glasgow Coma Scale']
    """
    first_word = re.match(r"[A-Z][a-z]+\b", text)
    if not first_word or re.search(r"\s[A-Z][a-z]{2}", text):
        return text
    return text[0].lower() + text[1:]
