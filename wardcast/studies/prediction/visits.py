"""The rows of a cohort's table as *visits*, and the features that each had by its time.

An *episode* is one period in which a patient is at risk, and a *slice* is one time step of it. A row is scored at the
start of its episode or at its visit, from the *facts* (recorded values) that were known by then.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.batches import FeatureBatch
from wardcast.features.discretisation import INELIGIBLE
from wardcast.features.extraction import ExtractedSlices, measure_freshness
from wardcast.features.run_batch import RunBatch, group_runs
from wardcast.records.deferred_references import QuotedFact
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.records.times import ALWAYS, NEVER, format_duration
from wardcast.scoring.status import check_required_inputs
from wardcast.studies.episodes import add_histories, mark_unobserved, needs_histories
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


@dataclass(frozen=True, eq=False)
class TableVisits:
    """The rows of a cohort's table. Each is a patient at the start of their episode, or at a later visit.

    Attributes:
        locate: Returns a row's file and line, for messages.
        facts: All the patients' facts, of shape (facts, 4), each patient's as `facts_to_array` gives them.
        offsets: Patient p has the facts from `offsets[p]` to `offsets[p + 1]`.
        patients: Each row's patient.
        times: Each row's time, or NEVER for the start of the episode.
        unanswered: For a diagnosis or a treatment, whether each row's yes-or-no cell is empty.
        refusals: By row, why it could not be read.
        quotes: By patient, the sentences from which any of the facts were read.

    """

    locate: Callable[[int], str]
    facts: Floats
    offsets: Ints
    patients: Ints
    times: Ints
    unanswered: Mapping[str, Mask] = field(default_factory=dict)
    refusals: Mapping[int, str] = field(default_factory=dict)
    quotes: Mapping[int, Sequence[QuotedFact]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.patients)

    @classmethod
    def for_patient(cls, patient_id: str, facts: Floats, time: int, unanswered: Collection[str]) -> Self:
        """Return one patient's visit at one time."""
        offsets = np.array([0, len(facts)])
        is_unanswered = dict.fromkeys(unanswered, np.ones(1, np.bool_))
        return cls(lambda row: patient_id, facts, offsets, np.zeros(1, np.int64), np.array([time]), is_unanswered)


def build_visit_features(
    version: ModelVersion, visits: TableVisits, absent: Collection[str]
) -> tuple[FeatureBatch, list[str]]:
    """Return what each row knew by its time, and the reason that it has no risk, which is empty if it has one.

    `absent` holds the variables that the table has no column for.
    """
    model = version.model
    starts = _find_episode_starts(model, visits)
    has_begun = starts != ALWAYS
    starts[~has_begun] = 0
    times = np.where(has_begun & (visits.times != NEVER), visits.times, starts)
    first_facts = visits.offsets[visits.patients]
    all_runs = RunBatch(
        facts=visits.facts,
        first_facts=first_facts,
        stop_facts=np.where(has_begun, visits.offsets[visits.patients + 1], first_facts),
        starts=starts,
        first_slices=-((starts - times) // model.layout.step),  # rounded up
        closed_counts=np.zeros(len(visits), np.int64),  # so that a run has only its current slice
        as_of=times,
        start_known=np.ones(len(visits), np.bool_),
    )

    batches = []
    reasons: list[str] = []
    for group in map(RunBatch.from_runs, group_runs(all_runs)):
        rows = slice(len(reasons), len(reasons) + len(group))
        runs = group.keep_facts_known_by(group.as_of)
        slices = model.extractor.extract(runs)
        reasons += _list_reasons_for_no_risk(model, slices, has_begun[rows])
        unanswered = {name: is_empty[rows] for name, is_empty in visits.unanswered.items()}
        batches.append(_hide_unknown_variables(version, slices, absent, unanswered))
    for row, refusal in visits.refusals.items():
        reasons[row] = refusal
    return FeatureBatch.concatenate(batches), reasons


def _find_episode_starts(model: Model, visits: TableVisits) -> Ints:
    """Return when each row's episode began, which is the latest start by its time, or ALWAYS if none had."""
    start_rows = np.flatnonzero(visits.facts[:, VARIABLE] == model.layout.variable_numbers[model.spec.episode.starts])
    start_times = visits.facts[start_rows, EFFECTIVE].astype(np.int64)
    start_offsets = start_rows.searchsorted(visits.offsets)
    counts = np.diff(start_offsets)[visits.patients]
    starts = np.full(len(visits), ALWAYS)
    rows = np.arange(len(visits))
    for rank in range(counts.max(initial=0)):
        rows = rows[counts[rows] > rank]
        candidates = start_times[start_offsets[visits.patients[rows]] + rank]
        starts[rows] = np.maximum(starts[rows], np.where(candidates <= visits.times[rows], candidates, ALWAYS))
    return starts


def _list_reasons_for_no_risk(model: Model, slices: ExtractedSlices, has_begun: Mask) -> list[str]:
    """Return why the model in service would give each row no risk, or nothing if it would give one."""
    runs = slices.run_batch
    features = slices.features
    reasons = np.full(len(runs), "", np.object_)
    is_ineligible = slices.eligibility == INELIGIBLE
    is_too_late = runs.first_slices * model.layout.step > model.layout.longest_episode
    has_inputs = measure_freshness(model.spec, slices.requirement_times, runs.as_of.astype(np.float64)) >= 0
    for row in np.flatnonzero(~has_begun | is_ineligible | is_too_late | ~has_inputs).tolist():
        if not has_begun[row]:
            reasons[row] = f"No episode has begun. Give its date in a column {model.spec.episode.starts}."
        elif is_ineligible[row]:
            failed_rule = model.discretiser.find_failed_rule(features.values[[row]], features.findings[[row]])
            assert failed_rule
            reasons[row] = failed_rule.rule.reason
        elif is_too_late[row]:
            longest = format_duration(model.layout.longest_episode)
            reasons[row] = f"The model covers only the first {longest} of an episode."
        else:
            status, reason = check_required_inputs(model.spec, slices.requirement_times[row]).status_at(runs.as_of[row])
            reasons[row] = reason or str(status)
    return list(reasons)


def _hide_unknown_variables(
    version: ModelVersion, slices: ExtractedSlices, absent: Collection[str], unanswered: Mapping[str, Mask]
) -> FeatureBatch:
    """Return the features without what rests on a column that is absent or a cell that is empty, and with histories."""
    features = slices.features
    mark_unobserved(version.model, features, slice(None), absent)
    for name, is_empty in unanswered.items():
        if is_empty.any():
            mark_unobserved(version.model, features, np.flatnonzero(is_empty)[:, None], [name])
    if not needs_histories(version):
        return features
    runs = slices.run_batch
    is_covered = runs.first_slices * version.model.layout.step <= version.model.layout.longest_episode
    runs = replace(runs, first_slices=runs.first_slices * is_covered)  # a mistyped year would take long to filter to
    unknown = [{*absent, *(name for name in unanswered if unanswered[name][row])} for row in range(len(runs))]
    return add_histories(version, features, runs, unknown)
