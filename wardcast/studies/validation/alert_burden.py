"""Works out what the model file's alerts would have done in a validation's cohort.

If the data follows patients over time, `tally_slice_alerts` scores every slice (time step), as live service would. If
it has only their first measurements, `evaluate_alerts_at_landmark` judges one risk for each episode (period at risk),
given at the *landmark*: a fixed time after its start.
"""

from collections.abc import Collection
from dataclasses import replace
from operator import attrgetter

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation.alerts import RiskSeries, find_waits
from wardcast.evaluation.survival import FollowUp
from wardcast.features.discretisation import INELIGIBLE
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.scoring.alert_burden import AlertBurdenReport, alert_rule_for, build_alert_report
from wardcast.scoring.episode_rows import EpisodeRows
from wardcast.scoring.scored_runs import score_slices
from wardcast.scoring.status import OK_STATUS
from wardcast.studies.audit.moments import SliceCollector
from wardcast.studies.episodes import PatientHistories, find_study_episodes
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


def has_later_findings(model: Model, patients: PatientHistories, now: int) -> bool:
    """Return whether anything that a node reads is dated after the start of its episode.

    If not, as in a table with a row for each patient, the data cannot show when a risk would have crossed a threshold.
    """
    layout = model.layout
    spec = model.spec
    names = {name for node in spec.nodes.values() for name in node.variables if spec.variables[name].is_timed}
    is_read = np.array([*(name in names for name in spec.variables), False])  # the last stands for all other facts
    study_episodes, _ = find_study_episodes(layout, patients, now)
    for _, _, facts, episode in study_episodes:
        times = facts[is_read.take(facts[:, VARIABLE].astype(np.int64), mode="clip"), EFFECTIVE]
        if ((times > episode.start) & (times <= episode.end)).any():
            return True
    return False


def evaluate_alerts_at_landmark(model: Model, outcome: str, risks: Floats, follow_up: FollowUp) -> AlertBurdenReport:
    """Return an alert's burden given one risk for each episode: the risks and follow-up that the other figures use."""
    window = alert_rule_for(model.spec.outcomes[outcome]).window
    times_to_onset, observed_shares = find_waits(follow_up, window)
    # Each risk stands for the whole of its episode, so the mean follow-up takes the place of a step.
    step = round(follow_up.times.mean())
    series = RiskSeries(np.arange(len(risks)), np.zeros(len(risks), np.int64), risks, step)
    report = build_alert_report(model, outcome, series, times_to_onset, observed_shares)
    thresholds = [replace(burden, lead_hours=None) for burden in report.thresholds]
    return replace(report, thresholds=thresholds, every_slice=False)


def tally_slice_alerts(
    version: ModelVersion,
    patients: PatientHistories,
    now: int,
    max_elapsed: int,
    collectors: Collection[SliceCollector],
) -> None:
    """Score every slice within `max_elapsed` ms of its episode's start, and add it to each outcome's collector."""
    layout = version.model.layout
    study_episodes, _ = find_study_episodes(layout, patients, now)
    runs = [study_episode.closed_slices(layout, now, max_elapsed) for study_episode in study_episodes]
    members = [study_episode for study_episode, run in zip(study_episodes, runs, strict=True) if run.closed]
    first_member = 0
    for extracted in version.model.extractor.extract_in_groups([run for run in runs if run.closed]):
        group = members[first_member : first_member + len(extracted.runs)]
        first_member += len(group)
        scored = score_slices(version, extracted, range(len(group)))
        rows = EpisodeRows([member.episode for member in group], scored.rows.runs, scored.rows.times)
        onsets = rows.look_up(attrgetter("onsets"))
        shown_risks = np.where((scored.statuses == OK_STATUS)[:, None], scored.prediction.risks, np.nan)
        for collector in collectors:
            is_at_risk = (rows.times < onsets[:, collector.alerts.outcome_number]) & (scored.eligibility != INELIGIBLE)
            collector.add(group, rows.select(is_at_risk), shown_risks[is_at_risk, collector.alerts.risk_column])
