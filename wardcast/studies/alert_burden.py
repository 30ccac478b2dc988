"""What the model file's alerts would have done in a validation's cohort."""

from dataclasses import replace

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation.alerts import RiskSeries
from wardcast.evaluation.survival import CENSORED, EVENT, FollowUp
from wardcast.features.discretisation import INELIGIBLE
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.scoring.alert_burden import AlertBurdenAccumulator, AlertBurdenReport, alert_rule_for, build_alert_report
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.status import RiskStatusCode
from wardcast.studies.episodes import PatientHistories, find_study_episodes
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


def has_later_findings(model: Model, patients: PatientHistories, now: int) -> bool:
    """Say whether anything that a node reads is dated after the start of its episode.

    If not, as in a table with a row for each patient, the data cannot show when a risk would have crossed a threshold.
    """
    layout, spec = model.layout, model.spec
    names = {name for node in spec.nodes.values() for name in node.variables if spec.variables[name].is_timed}
    variables = [layout.variable_numbers[name] for name in names]
    for _, standing in patients:
        facts = facts_to_array(layout, standing)
        times = facts[np.isin(facts[:, VARIABLE], variables), EFFECTIVE]
        for episode in find_episodes(layout, facts, now):
            if ((times > episode.start) & (times <= episode.end)).any():
                return True
    return False


def evaluate_alerts_at_landmark(model: Model, outcome: str, risks: Floats, follow_up: FollowUp) -> AlertBurdenReport:
    """Judge an alert on one risk for each episode: the same risks and follow-up that the other figures use."""
    window = alert_rule_for(model.spec.outcomes[outcome]).window
    is_case = (follow_up.endings == EVENT) & (follow_up.times <= window)
    seen_shares = np.where(follow_up.endings == CENSORED, np.minimum(follow_up.times / window, 1), 1)
    # Each risk stands for the whole of its episode, so the mean follow-up takes the place of a step.
    course = RiskSeries(np.arange(len(risks)), np.zeros(len(risks), np.int64), risks, round(follow_up.times.mean()))
    report = build_alert_report(model, outcome, course, np.where(is_case, follow_up.times, np.inf), seen_shares)
    thresholds = [replace(burden, lead_hours=None) for burden in report.thresholds]
    return replace(report, thresholds=thresholds, every_slice=False)


def tally_slice_alerts(
    version: ModelVersion, patients: PatientHistories, now: int, first: int, tallies: list[AlertBurdenAccumulator]
) -> None:
    """Score every slice within `first` of its episode's start, and add it to each outcome's tally."""
    layout = version.model.layout
    study_episodes, _ = find_study_episodes(layout, patients, now)
    runs = [study_episode.closed_slices(layout, now, first) for study_episode in study_episodes]
    episodes = [study_episode.episode for study_episode, run in zip(study_episodes, runs, strict=True) if run.closed]
    for episode, scored in zip(episodes, score_runs(version, [run for run in runs if run.closed]), strict=True):
        for row, number in enumerate(scored.run.closed):
            time = episode.start + number * layout.step
            for tally in tallies:
                if time < episode.onsets[tally.outcome_number] and scored.eligibility[row] != INELIGIBLE:
                    risk = scored.risks[row][tally.risk_column] if scored.statuses[row] == RiskStatusCode.OK else None
                    tally.add(episode, time, risk)
