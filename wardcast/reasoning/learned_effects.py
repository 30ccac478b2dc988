"""Says in words what a model version has learned, or how two differ: for `model show`, `model diff` and the API.

`wardcast.versions.description` gives each network's tables and weights. This adds, for each network that predicts an
outcome, its `effects`, which are the variables' curves, and its `interactions`.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from wardcast.model.definitions import NetworkDefinition, OutcomeInterval
from wardcast.phrases import phrase_count
from wardcast.reasoning.effect_curves import compare_effect_curves, list_effect_curves, pair_effect_curves
from wardcast.reasoning.interactions import compare_interactions, list_interactions
from wardcast.reasoning.typical_patient import TypicalPatient
from wardcast.reasoning.wording import find_wordings
from wardcast.records.horizons import describe_horizon, format_horizon
from wardcast.spec.display import name_hidden_node, name_outcome, uncapitalise
from wardcast.spec.schema import ModelSpec
from wardcast.versions.description import describe_version, diff_versions
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_MAX_LISTED_ARCS = 5


def describe_effects(version: ModelVersion) -> dict[str, dict[str, Any]]:
    """Return the effects and interactions of each network that can give a risk, by its name, as plain data."""
    return {
        name: {
            "effects": [asdict(curve) for curve in list_effect_curves(patient)],
            "interactions": [asdict(interaction) for interaction in list_interactions(patient)],
        }
        for name, patient in _build_typical_patients(version).items()
    }


def describe_version_with_effects(version: ModelVersion) -> dict[str, Any]:
    """Return what `describe_version` does, with `describe_effects` in each network that has any."""
    description = describe_version(version)
    for name, effects in describe_effects(version).items():
        description["networks"][name] |= effects
    return description


def diff_versions_with_effects(old: ModelVersion, new: ModelVersion) -> dict[str, Any]:
    """Return what `diff_versions` does, with the changed effects and interactions wherever both give a risk."""
    differences = diff_versions(old, new)
    old_patients = _build_typical_patients(old)
    for name, patient in _build_typical_patients(new).items():
        if old_patient := old_patients.get(name):
            differences[name] |= {
                "effects": [asdict(change) for change in compare_effect_curves(old_patient, patient)],
                "interactions": [asdict(change) for change in compare_interactions(old_patient, patient)],
            }
    return differences


def describe_effects_beside(start: ModelVersion, version: ModelVersion) -> dict[str, list[dict[str, Any]]]:
    """Return each network's effect curves, each with the `odds_ratios_before` that `start` gives at the same points."""
    start_patients = _build_typical_patients(start)
    return {
        name: [
            asdict(curve) | {"odds_ratios_before": None if before is None else np.exp(before).tolist()}
            for curve, before in pair_effect_curves(start_patients.get(name), patient)
        ]
        for name, patient in _build_typical_patients(version).items()
    }


def describe_structure_changes(model: Model, changes: Mapping[str, Any]) -> str:
    """Return a clinician's sentence on the arcs that were `added` and `removed`, and on any `tables_added`."""
    phrases = []
    for verb, arcs in (("links", changes["added"]), ("no longer links", changes["removed"])):
        for arc in arcs:
            parent, child = (uncapitalise(name_any_node(model, name)) for name in arc)
            phrases.append(f"{verb} {parent} to {child}")
    if len(phrases) > _MAX_LISTED_ARCS:
        phrases[_MAX_LISTED_ARCS:] = [f"changes {len(phrases) - _MAX_LISTED_ARCS:,} more"]
    if table_count := changes.get("tables_added"):
        phrases.append(f"adds {phrase_count(table_count, 'interaction')} between findings")
    return f"It {'; '.join(phrases)}." if phrases else "It keeps the same links between findings."


def name_any_node(model: Model, name: str) -> str:
    """Return the words for a node of any of a model's networks: a finding, a hidden state or an outcome."""
    if name in model.spec.outcomes:
        return name_outcome(model.spec, name)
    if name in model.spec.hidden:
        return name_hidden_node(model.spec, name)
    wording = find_wordings(model).get(name)
    return wording.title if wording else name.replace("_", " ")


def name_network(spec: ModelSpec, network: NetworkDefinition) -> str:
    """Return what a network predicts, for the middle of a sentence, such as "sepsis between 6h and 12h ahead"."""
    if not isinstance(network, OutcomeInterval):
        return "hidden states"
    outcome = name_outcome(spec, network.outcome_name)
    until = format_horizon(network.until)
    if network.after:
        return f"{outcome} between {format_horizon(network.after)} and {until} ahead"
    return f"{outcome} {describe_horizon(until)}"


def _build_typical_patients(version: ModelVersion) -> dict[str, TypicalPatient]:
    return {
        forecast.interval.name: TypicalPatient(version.model, forecast)
        for forecast in version.forecasts
        if forecast.interval.outcome_name not in version.unestimated_outcomes
    }
