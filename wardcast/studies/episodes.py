"""Finds the episodes in recorded patient histories, which is the first step of every study.

An *episode* is one period in which a patient is at risk, and a *slice* is one time step of it. A *fact* is one recorded
value, with when it applied and when it became known. Times are in ms, and `ALWAYS` and `NEVER` are minus and plus
infinity.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Self, overload

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask
from wardcast.features.batches import FeatureBatch
from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.slice_runs import SliceRun, closed_slice_numbers, rows_of_runs
from wardcast.progress import report_progress
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS, NEVER, format_instant
from wardcast.scoring.hidden_tracking import track_hidden_states
from wardcast.spec.schema import ModelSpec
from wardcast.studies import exclusions
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

PatientHistory = tuple[str, Sequence[Fact]]
"""A patient's id, with all their facts."""
PatientHistories = Sequence[PatientHistory]
UnansweredVariables = Mapping[str, Collection[str]]
"""For each patient of a cohort's table, the diagnoses and treatments whose yes-or-no cell is empty."""


class StudyEpisode(NamedTuple):
    """One episode, with whose it is."""

    patient_index: int  # the patient's place in the input
    patient_id: str
    facts: Floats  # all of the patient's, a row each, as `facts_to_array` gives them
    episode: Episode

    def closed_slices(self, layout: Layout, now: int, max_elapsed: int = NEVER) -> SliceRun:
        """Return the at-risk slices that ended before `now`, and within `max_elapsed` of the episode's start."""
        start = self.episode.start
        numbers = closed_slice_numbers(layout, self.episode, ALWAYS, min(now, start + max_elapsed + 1))
        return SliceRun(self.facts, start, numbers, None, self.episode.start_known)


class _PatientEpisodes(NamedTuple):
    """A patient's facts as an array, and their episodes, with the model file and the time that those are for."""

    spec: ModelSpec
    now: int
    facts: Floats
    episodes: Sequence[Episode]


@dataclass(frozen=True, eq=False)
class StudyPatients(Sequence[PatientHistory]):
    """Patients whose episodes are found only once, however many fits and cohorts of a study use them."""

    histories: PatientHistories
    episodes_by_id: dict[str, _PatientEpisodes] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.histories)

    def __iter__(self) -> Iterator[PatientHistory]:
        return iter(self.histories)

    @overload
    def __getitem__(self, index: int) -> PatientHistory: ...

    @overload
    def __getitem__(self, index: slice) -> PatientHistories: ...

    def __getitem__(self, index: int | slice) -> PatientHistory | PatientHistories:
        return self.histories[index]

    def select(self, is_selected: Mask) -> Self:
        """Return some of the patients. What is found of them is shared with these."""
        return replace(self, histories=list(compress(self.histories, is_selected)))


def find_study_episodes(
    layout: Layout,
    patients: Iterable[tuple[str, Sequence[Fact]]],
    now: int,
) -> tuple[list[StudyEpisode], Counter[str]]:
    """Return every episode as it stands at `now`, and the number of patients with none, keyed by `NO_EPISODE`."""
    study_episodes = []
    left_out: Counter[str] = Counter()
    for index, (patient_id, patient_facts) in enumerate(patients):
        remembered = patients.episodes_by_id if isinstance(patients, StudyPatients) else {}
        patient = remembered.get(patient_id)
        if patient is None or patient.spec is not layout.spec or patient.now != now:
            facts = facts_to_array(layout, patient_facts)
            patient = _PatientEpisodes(layout.spec, now, facts, find_episodes(layout, facts, now))
            remembered[patient_id] = patient
        if not patient.episodes:
            left_out[exclusions.NO_EPISODE] += 1
        study_episodes += [StudyEpisode(index, patient_id, patient.facts, episode) for episode in patient.episodes]
        report_progress("Finding episodes", index + 1)
    return study_episodes, left_out


def find_period(study_episodes: Sequence[StudyEpisode]) -> list[str]:
    """Return the first and the last day, in UTC, on which any of the episodes began."""
    starts = [study_episode.episode.start for study_episode in study_episodes]
    return [format_instant(start).partition("T")[0] for start in (min(starts), max(starts))]


def find_dependent_nodes(model: Model, variables: Collection[str]) -> list[bool]:
    """Return, for each node, whether it reads any of the variables."""
    return [any(name in variables for name in node.variables) for node in model.spec.nodes.values()]


def mark_unobserved(model: Model, features: FeatureBatch, rows: int | slice | Ints, variables: Collection[str]) -> None:
    """Make the nodes that read some variables unobserved in some rows, in place. An array of rows has the shape (n, 1).

    A table that is silent on a variable does not say "no" or "not ordered". But a predictor that cannot infer unknown
    inputs needs a state for each node, so if the model has one of those, nothing changes.
    """
    if variables and all(interval.traits.infers_unknown_inputs for interval in model.intervals):
        is_dependent = find_dependent_nodes(model, variables)
        features.findings[rows, is_dependent] = UNOBSERVED
        features.values[rows, is_dependent] = float("nan")


def needs_histories(version: ModelVersion) -> bool:
    """Return whether a risk depends on the slices before its own."""
    return any(mixture.needs_histories for mixture in version.mixtures.values())


def add_histories(
    version: ModelVersion, features: FeatureBatch, runs: Sequence[SliceRun], unknown: Sequence[Collection[str]]
) -> FeatureBatch:
    """Return the last slices of some runs with their histories, if a risk depends on the slices before it.

    Each episode is filtered from its start. `unknown` holds each run's variables for `mark_unobserved`.
    """
    if not (runs and needs_histories(version)):
        return features
    whole_runs = [run._replace(closed=range(run.closed.stop)) for run in runs]
    remaining_unknown = iter(unknown)
    histories = []
    for slices in version.model.extractor.extract_in_groups(whole_runs):
        for _, rows in rows_of_runs(slices.runs):
            mark_unobserved(version.model, slices.features, rows, next(remaining_unknown))
        tracked = track_hidden_states(version, slices.runs, slices.features)
        histories += [tracked.histories[rows.stop - 1] for _, rows in rows_of_runs(slices.runs)]
    return replace(features, histories=np.array(histories))
