"""A landmark cohort: the patients who are at risk at one moment of their episodes, with what became of them.

An *episode* is one period in which a patient is at risk, and a *slice* is one time step of it. The *landmark* is the
end of one slice, at the same time into every episode: slice n ends n steps after the start. *Cuts* are the bin edges
that turn a node's value into a state, which is its *finding*.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import CENSORED, COMPETING, EVENT, FollowUp
from wardcast.features.batches import FeatureBatch
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.features.extraction import ExtractedSlices
from wardcast.features.slice_runs import SliceRun
from wardcast.model.continuous_priors import find_scale
from wardcast.records.horizons import DISCHARGE
from wardcast.records.times import ALWAYS, NEVER, format_duration
from wardcast.scoring.status import RiskStatusCode, compute_status_codes
from wardcast.spec.schema import ModelSpec
from wardcast.studies import exclusions
from wardcast.studies.episodes import (
    PatientHistories,
    StudyEpisode,
    add_histories,
    find_study_episodes,
    mark_unobserved,
)
from wardcast.studies.training_set_filter import EpisodeKeys, hash_episodes
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


@dataclass(frozen=True, eq=False)
class LandmarkCohort:
    """A row for each eligible episode that is at risk at the landmark, with an outcome that can be judged.

    Attributes:
        patient_indices: Each row's patient, as a place in the input.
        members: Each row's episode.
        runs: Each row's slice.
        has_inputs: Whether each row has the required inputs, without which the model in service gives no risk.
        features: The features at the landmark, under the cuts of the model that read them.
        follow_ups: By outcome, the time from the landmark to the outcome, a competing event or censoring.
        usable: By outcome, the rows that can be judged: followed past the landmark without it, and not undated.
        episode_keys: What recognises each episode in a fit's training set.
        left_out: All other patients and episodes, counted by reason.
        unknown: The variables that a cohort's table has no column for.
        unanswered: By a patient's place in the input, the diagnoses and treatments whose cell is empty.

    """

    patient_indices: Ints
    members: Sequence[StudyEpisode]
    runs: Sequence[SliceRun]
    has_inputs: Mask
    features: FeatureBatch
    follow_ups: dict[str, FollowUp]
    usable: dict[str, Mask]
    episode_keys: list[EpisodeKeys]
    left_out: Counter[str]
    unknown: Collection[str] = ()
    unanswered: Mapping[int, Collection[str]] = field(default_factory=dict)

    @classmethod
    def at_slice(
        cls,
        model: Model,
        patients: PatientHistories,
        now: int,
        slice_number: int,
        *,
        needs_inputs: bool = False,
        is_follow_up_complete: bool = False,
    ) -> Self:
        """Gather the episodes at one slice. With `needs_inputs`, each must have the model's required inputs there.

        Unless follow-up is complete, a label at discharge counts only once it is released, as it would be in service.
        Otherwise the latest patients would be only those who left soonest.
        """
        labelled_by = NEVER if is_follow_up_complete else now
        layout = model.layout
        landmark = slice_number * layout.step
        all_episodes, left_out = find_study_episodes(layout, patients, now)
        onset_weights = exclusions.compute_onset_weights(model.spec, [member.episode for member in all_episodes])
        candidates = []
        runs = []
        for member in all_episodes:
            run = member.closed_slices(layout, now)
            if reason := exclusions.find_exclusion_reason(member.episode, landmark):
                left_out[reason] += 1
            elif slice_number not in run.closed or not any(_list_judged(model, member.episode, landmark, labelled_by)):
                left_out[exclusions.TOO_RECENT] += 1
            else:
                candidates.append(member)
                runs.append(run._replace(closed=range(slice_number, slice_number + 1)))

        slices = model.extractor.extract(runs) if runs else None
        reasons = _find_reasons_for_no_risk(model, slices, landmark) if slices else []
        has_risk = [reason is None or (reason == exclusions.LACKS_INPUT and not needs_inputs) for reason in reasons]
        left_out.update(reason for reason, is_kept in zip(reasons, has_risk, strict=True) if reason and not is_kept)
        members = list(compress(candidates, has_risk))
        if not slices or not members:
            raise WardcastError(
                f"Nobody is at risk {format_duration(landmark)} into an episode. "
                f"Left out: {exclusions.describe_exclusions(left_out) or 'nobody'}. "
                "`wardcast check` shows what is read."
            )

        follow_ups = {}
        usable = {}
        is_judged = np.array([_list_judged(model, member.episode, landmark, labelled_by) for member in members])
        for outcome, name in enumerate(model.spec.outcomes):
            times, endings = np.array([_find_ending(member.episode, outcome, now) for member in members]).T
            follow_ups[name] = FollowUp(times - landmark, endings.astype(np.int64), onset_weights[outcome])
            usable[name] = (follow_ups[name].times > 0) & is_judged[:, outcome]
        return cls(
            patient_indices=np.array([member.patient_index for member in members]),
            members=members,
            runs=list(compress(runs, has_risk)),
            has_inputs=np.array([reason is None for reason in compress(reasons, has_risk)]),
            features=slices.features.select(np.flatnonzero(has_risk)),
            follow_ups=follow_ups,
            usable=usable,
            episode_keys=hash_episodes(layout, members),
            left_out=left_out,
        )

    def build_feature_batch(self, model: Model, is_selected: Mask | None = None) -> FeatureBatch:
        """Return the selected rows, or all, as `model` sees them. It may have other cuts, as a fold's fit does."""
        rows = np.arange(len(self.features)) if is_selected is None else np.flatnonzero(is_selected)
        features = self.features.select(rows)
        features = replace(features, findings=model.discretiser.discretise(features.values))
        mark_unobserved(model, features, slice(None), self.unknown)
        for row, patient_index in enumerate(self.patient_indices[rows].tolist()):
            mark_unobserved(model, features, row, self.unanswered.get(patient_index, ()))
        return features

    def predict_risks(self, version: ModelVersion, is_selected: Mask) -> Floats:
        """Return a version's risks for the selected rows, as row x horizon."""
        features = self.build_feature_batch(version.model, is_selected)
        patient_indices = self.patient_indices[is_selected].tolist()
        unknown = [{*self.unknown, *self.unanswered.get(index, ())} for index in patient_indices]
        return version.predict_risks(add_histories(version, features, list(compress(self.runs, is_selected)), unknown))

    def build_baseline_inputs(self, model: Model, nodes: Sequence[str]) -> Floats:
        """Return some nodes for a baseline regression: numbers uncut, and categories as indicators. Missing is NaN.

        A continuous node is on its own scale, so that the baseline has the same inputs as the model.
        """
        columns = [np.zeros((len(self.features), 0))]
        for column, (name, node) in enumerate(model.spec.nodes.items()):
            if name not in nodes or node.elapsed:
                continue
            values = self.features.values[:, column, None]
            if node.continuous:
                columns.append(find_scale(model.spec, name).apply(values))
            elif node.cuts:
                columns.append(values)
            else:
                categories_after_first = np.arange(1, len(model.discretiser.cuts[name]) + 1)
                columns.append(np.where(np.isnan(values), np.nan, values == categories_after_first))
        return np.hstack(columns)


def find_unrecorded_variables(spec: ModelSpec, recorded: Collection[str]) -> list[str]:
    """Return the variables that the model's nodes and outcomes read, and that are not among those `recorded`."""
    needed = [name for node in spec.nodes.values() for name in node.variables]
    needed += [name for outcome in spec.outcomes.values() for name in spec.list_onset_variables(outcome)]
    return [name for name in dict.fromkeys(needed) if name not in recorded]


def _find_reasons_for_no_risk(model: Model, slices: ExtractedSlices, landmark: int) -> list[str | None]:
    """Return, for runs of one slice each, why the model in service would give no risk there, or None if it would."""
    slice_ends = np.array([run.start + landmark for run in slices.runs])
    statuses = compute_status_codes(model.spec, slices.requirement_times, slice_ends)
    reasons: list[str | None] = []
    for eligibility, status in zip(slices.eligibility, statuses, strict=True):
        if eligibility != ELIGIBLE:
            reasons.append(exclusions.INELIGIBLE)
        elif status != RiskStatusCode.OK:
            reasons.append(exclusions.LACKS_INPUT)
        else:
            reasons.append(None)
    return reasons


def _list_judged(model: Model, episode: Episode, landmark: int, now: int) -> list[bool]:
    """Return, for each outcome, whether its onset can be known: it is not undated, nor waiting for a discharge."""
    is_judged = []
    for number, outcome in enumerate(model.spec.outcomes.values()):
        is_waiting = (
            outcome.discharge and episode.release_time(number, outcome, episode.start + landmark, DISCHARGE) >= now
        )
        is_judged.append(episode.labelled[number] and not is_waiting)
    return is_judged


def _find_ending(episode: Episode, outcome: int, now: int) -> tuple[float, int]:
    """Return how long after an episode's start its follow-up for an outcome ended, and how."""
    onset = episode.onsets[outcome]
    treatment_time = episode.treatment_times[outcome]  # of a treatment that the model file says censors the outcome
    if treatment_time < onset:
        return treatment_time - episode.start, CENSORED
    if onset != NEVER:  # plus infinity, which means that there was none
        return onset - episode.start, EVENT
    if episode.discharge_time(outcome) != ALWAYS:
        return episode.discharge_time(outcome) - episode.start, COMPETING
    # An episode whose end means that the outcome did not happen rules it out, as a competing event does.
    return min(episode.end, now) - episode.start, CENSORED if episode.censored else COMPETING
