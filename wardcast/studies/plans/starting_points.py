"""Finds the findings from which a plan of treatment starts: a cohort's first, or one patient's latest.

An *episode* is one period in which a patient is at risk, a *slice* is one time step of it, and a *finding* is one
node's state in a slice.
"""

from collections.abc import Sequence

import numpy as np

from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE, Fact
from wardcast.records.times import NEVER
from wardcast.studies.cohort import LandmarkCohort
from wardcast.studies.episodes import UnansweredVariables, find_study_episodes, mark_unobserved
from wardcast.studies.prediction.visits import TableVisits, build_visit_features
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


def find_first_findings(model: Model, cohort: LandmarkCohort, unanswered: UnansweredVariables) -> FeatureBatch:
    """Return the first slice of each of a cohort's episodes."""
    features = cohort.build_feature_batch(model)
    for row, member in enumerate(cohort.members):
        mark_unobserved(model, features, row, unanswered.get(member.patient_id, ()))
    return features


def find_latest_findings(
    version: ModelVersion, patient_id: str, facts: Sequence[Fact], now: int, unanswered: UnansweredVariables
) -> tuple[FeatureBatch, int]:
    """Return a patient's findings as of the last input in their last episode, and that time. Raise if not at risk."""
    model = version.model
    episodes, _ = find_study_episodes(model.layout, [(patient_id, facts)], now)
    if not episodes:
        raise WardcastError(f"No episode has begun for this patient: no {model.spec.episode.starts} is recorded.")
    _, _, fact_rows, episode = episodes[-1]
    if min(episode.risk_ends) != NEVER:
        raise WardcastError("This patient has had an outcome. A plan can be judged only for one who is still at risk.")
    inputs = [model.layout.variable_numbers[name] for node in model.spec.nodes.values() for name in node.variables]
    is_input = np.isin(fact_rows[:, VARIABLE], inputs) & (fact_rows[:, EFFECTIVE] <= episode.end)
    time = int(fact_rows[is_input, KNOWN].max(initial=episode.start))
    visit = TableVisits.for_patient(patient_id, fact_rows, min(time, episode.end), unanswered.get(patient_id, ()))
    features, [reason] = build_visit_features(version, visit, ())
    if reason:
        raise WardcastError(f"This patient has no risk to reason from. {reason}")
    return features, min(time, episode.end)
