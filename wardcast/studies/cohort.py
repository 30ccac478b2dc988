"""Patients at one moment of their episodes, with what became of them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import CENSORED, COMPETING, EVENT, FollowUp
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.node_values import NodeValues
from wardcast.features.slice_runs import SliceRun, closed_slice_numbers
from wardcast.predictors.forecast import FeatureBatch
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS, NEVER, format_duration
from wardcast.scoring.scored_runs import in_groups
from wardcast.scoring.status import RiskStatusCode, compute_status_codes
from wardcast.spec.schema import ModelSpec
from wardcast.studies import exclusions
from wardcast.studies.training_set_filter import EpisodeKeys, hash_episode
from wardcast.versions.model import Model

PatientHistories = Sequence[tuple[str, Sequence[Fact]]]
UnansweredVariables = Mapping[str, Collection[str]]
"""For each patient, the occurrences of which their row says neither yes nor no."""


@dataclass(frozen=True, eq=False)
class LandmarkCohort:
    """A row for each eligible episode that is at risk at the landmark, with an outcome that can be judged."""

    patient_indices: Ints  # their places in the input
    values: NodeValues
    follow_ups: dict[str, FollowUp]  # by outcome, from the landmark
    usable: dict[str, Mask]  # by outcome: whether it is yet to happen, and can be known
    episode_keys: list[EpisodeKeys]
    left_out: Counter[str]  # all other patients and episodes, by reason
    unknown: Collection[str] = ()  # variables that a table has no column for
    unanswered: Mapping[int, Collection[str]] = field(default_factory=dict)  # by a patient's place in the input

    @classmethod
    def at_slice(
        cls, model: Model, patients: PatientHistories, now: int, number: int, *, needs_inputs: bool = False
    ) -> "LandmarkCohort":
        """Gather the episodes at their slice `number`. With `needs_inputs`, each must have those required."""
        layout, landmark = model.layout, number * model.layout.step
        rows: list[tuple[int, Episode, SliceRun]] = []
        left_out: Counter[str] = Counter()
        every_episode: list[Episode] = []
        for place, (_, standing) in enumerate(patients):
            facts = facts_to_array(layout, standing)
            if not (episodes := find_episodes(layout, facts, now)):
                left_out[exclusions.NO_EPISODE] += 1
            every_episode += episodes
            for episode in episodes:
                if reason := exclusions.find_exclusion_reason(episode, landmark):
                    left_out[reason] += 1
                elif number not in closed_slice_numbers(layout, episode, ALWAYS, now):
                    left_out[exclusions.TOO_RECENT] += 1
                else:
                    rows.append((place, episode, SliceRun(facts, episode.start, range(number, number + 1))))
        onset_weights = exclusions.compute_onset_weights(model.spec, every_episode)
        reasons = _reasons_for_no_risk(model, [run for *_, run in rows]) if rows else []
        reasons = [None if reason == exclusions.LACKS_INPUT and not needs_inputs else reason for reason in reasons]
        left_out.update(filter(None, reasons))
        rows = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
        if not rows:
            raise WardcastError(
                f"Nobody is at risk {format_duration(landmark)} into an episode. "
                f"Left out: {exclusions.describe_exclusions(left_out) or 'nobody'}. `wardcast check` shows what is read."
            )
        follow_ups, usable = {}, {}
        for i, name in enumerate(model.spec.outcomes):
            times, endings = np.array([_ending(model, episode, i, now) for _, episode, _ in rows]).T
            follow_ups[name] = FollowUp(times - landmark, endings.astype(np.int64), onset_weights[i])
            usable[name] = (follow_ups[name].times > 0) & [episode.labelled[i] for _, episode, _ in rows]
        keys = [hash_episode(layout, patients[place][0], run.facts, episode) for place, episode, run in rows]
        places = np.array([place for place, *_ in rows])
        return cls(places, compute_feature_values(model, [run for *_, run in rows]), follow_ups, usable, keys, left_out)

    def build_feature_batch(self, model: Model, rows: Mask | None = None) -> FeatureBatch:
        """`model` may have other cuts than the one that the cohort was read with."""
        own = np.arange(len(self.patient_indices)) if rows is None else np.flatnonzero(rows)
        findings = model.discretiser.discretise(self.values.nodes[own])
        mark_unobserved(model, findings, self.unknown)
        for row, place in zip(findings, self.patient_indices[own].tolist(), strict=True):
            mark_unobserved(model, row, self.unanswered.get(place, ()))
        return FeatureBatch(
            findings,
            self.values.elapsed[own],
            [self.values.soft_evidence[i] for i in own],
        )

    def build_baseline_inputs(self, model: Model, nodes: Sequence[str]) -> Floats:
        """Return the nodes uncut, with an indicator for each category. A missing number is NaN."""
        columns = [np.zeros((len(self.patient_indices), 0))]
        for i, (name, node) in enumerate(model.spec.nodes.items()):
            if name in nodes and not node.elapsed:
                values, categories = self.values.nodes[:, i, None], np.arange(1, len(model.discretiser.cuts[name]) + 1)
                columns.append(values if node.cuts else np.where(np.isnan(values), np.nan, values == categories))
        return np.hstack(columns)


def find_dependent_nodes(model: Model, variables: Collection[str]) -> list[bool]:
    """Say of each node whether it reads any of some variables."""
    return [any(name in variables for name in node.variables) for node in model.spec.nodes.values()]


def mark_unobserved(model: Model, findings: States, variables: Collection[str]) -> None:
    """Make the nodes that read some variables unknown, in place. A weighted read-out needs a state for each."""
    if variables and all(outcome.readout == "exact" for outcome in model.spec.outcomes.values()):
        findings[..., find_dependent_nodes(model, variables)] = UNOBSERVED


def find_unrecorded_variables(spec: ModelSpec, seen: Collection[str]) -> list[str]:
    """Return the variables that the model needs and no patient has."""
    needed = [name for own in spec.nodes.values() for name in own.variables]
    needed += [name for own in spec.outcomes.values() for name in own.variables]
    return [name for name in dict.fromkeys(needed) if name not in seen]


def compute_feature_values(model: Model, runs: Sequence[SliceRun]) -> NodeValues:
    parts = [model.node_values.compute(group) for group in in_groups(runs)]
    nodes, required, elapsed, measured = (np.concatenate([part[i] for part in parts]) for i in range(4))
    return NodeValues(nodes, required, elapsed, measured, [own for part in parts for own in part.soft_evidence])


def _reasons_for_no_risk(model: Model, runs: Sequence[SliceRun]) -> list[str | None]:
    """Return, for runs of one slice each, why the model in service would give no risk there; None if it would."""
    values = compute_feature_values(model, runs)
    eligibility = model.discretiser.judge_eligibility(values.nodes, model.discretiser.discretise(values.nodes))
    ends = np.array([run.start + run.closed.start * model.layout.step for run in runs])
    return [
        exclusions.INELIGIBLE
        if eligible != ELIGIBLE
        else exclusions.LACKS_INPUT
        if status != RiskStatusCode.OK
        else None
        for eligible, status in zip(eligibility, compute_status_codes(model.spec, values.required, ends), strict=True)
    ]


def _ending(model: Model, episode: Episode, outcome: int, now: int) -> tuple[float, int]:
    if (treated := episode.treatment_times[outcome]) < (onset := episode.onsets[outcome]):
        return treated - episode.start, CENSORED
    if onset != NEVER:
        return onset - episode.start, EVENT
    # An episode whose end means that the outcome did not happen rules it out, as a competing event does.
    return min(episode.end, now) - episode.start, CENSORED if episode.censored else COMPETING
