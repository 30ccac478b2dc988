"""Wardcast from Python, with DataFrames in and out. Each function runs the same workflow as the command of its name.

    from wardcast import api

    model = api.fit(api.draft(cohort, outcome="death"), cohort)
    risks = model.predict(new_patients)

Data is a DataFrame, a path, or several of either. What a command would note is raised as a `WardcastWarning`, and
input that cannot be used at all as a `WardcastError`. Only a long call's progress prints, in a terminal or a notebook.
"""

from typing import TYPE_CHECKING

from wardcast.api.averaging import AveragedStructures, average_structures
from wardcast.api.functions import (
    compare_plans,
    draft,
    explain,
    fit,
    load,
    predict,
    rank_therapies,
    read_report,
    replay,
    validate,
)
from wardcast.api.notices import WardcastWarning
from wardcast.api.results import ExplainedRisks, ReplaySummary, ValidationSummary
from wardcast.api.risk_model import RiskModel
from wardcast.api.sites import merge, share
from wardcast.api.treatment_plans import PlanSummary
from wardcast.errors import WardcastError

if TYPE_CHECKING:
    from wardcast.api.classifier.estimator import WardcastClassifier

__all__ = [
    "AveragedStructures",
    "ExplainedRisks",
    "PlanSummary",
    "ReplaySummary",
    "RiskModel",
    "ValidationSummary",
    "WardcastClassifier",
    "WardcastError",
    "WardcastWarning",
    "average_structures",
    "compare_plans",
    "draft",
    "explain",
    "fit",
    "load",
    "merge",
    "predict",
    "rank_therapies",
    "read_report",
    "replay",
    "share",
    "validate",
]


def __getattr__(name: str) -> object:
    """Import the classifier when it is first asked for, since scikit-learn is slow to import."""
    if name != "WardcastClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from wardcast.api.classifier.estimator import WardcastClassifier

    return WardcastClassifier


def __dir__() -> list[str]:
    return list(__all__)
