"""Says in words what a model version has learned, or how two differ: for `model show`, `model diff` and the API.

`wardcast.versions.description` gives each network's tables and weights. This adds, for each network that predicts an
outcome, its `effects`, which are the variables' curves, and its `interactions`.
"""

from dataclasses import asdict
from typing import Any

from wardcast.reasoning.effect_curves import compare_effect_curves, list_effect_curves
from wardcast.reasoning.interactions import compare_interactions, list_interactions
from wardcast.reasoning.typical_patient import TypicalPatient
from wardcast.versions.description import describe_version, diff_versions
from wardcast.versions.version import ModelVersion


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


def _build_typical_patients(version: ModelVersion) -> dict[str, TypicalPatient]:
    return {
        forecast.interval.name: TypicalPatient(version.model, forecast)
        for forecast in version.forecasts
        if forecast.interval.outcome_name not in version.unestimated_outcomes
    }
