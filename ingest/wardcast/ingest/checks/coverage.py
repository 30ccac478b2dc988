"""Measures how far a sample of a feed would serve one model: who would get a risk, and which onsets would teach it.

It takes the updater's own path from facts to features and labels, and computes no risk. `verdicts.py` puts the counts
into words. A *fact* is one timed value, an *episode* is a period at risk, and a *slice* is one time step of it. To
*teach* is to give a labelled training example.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Mask
from wardcast.features.discretisation import ELIGIBLE, INELIGIBLE, UNDECIDED, FailedRule
from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.extraction import ExtractedSlices
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import SliceRun, find_slice_runs, rows_of_runs
from wardcast.learning.undated_diagnoses import explain_missing_label
from wardcast.records.facts import FactTable, base_variable_name
from wardcast.records.times import ALWAYS, NEVER, format_duration
from wardcast.spec.display import uncapitalise
from wardcast.versions.model import Model

_PATIENTS_AT_ONCE = 100


class Obstacle(NamedTuple):
    """Why a patient or a slice gets no risk."""

    reason: str
    cures: tuple[str, ...] = ()  # variables, any of which would remove it; none if the feed is not at fault


@dataclass
class FeedCoverage:
    """The counts for one model. A counter of obstacles has those who get a risk under None."""

    patients: Counter[Obstacle | None] = field(default_factory=Counter)
    slices: Counter[Obstacle | None] = field(default_factory=Counter)  # those at risk, less each episode's very start
    episodes: list[Episode] = field(default_factory=list)
    found_variables: set[str] = field(default_factory=set)
    # By outcome number, of the dated onsets during an episode: how many teach, and why the others do not.
    teaching_onsets: Counter[int] = field(default_factory=Counter)
    idle_onsets: Counter[tuple[int, str]] = field(default_factory=Counter)


class _JudgedRun(NamedTuple):
    """An episode's slices, with an entry for each."""

    run: SliceRun
    obstacles: list[Obstacle | None]
    may_teach: Mask


def measure_coverage(model: Model, facts_by_patient: Iterable[FactTable], now: int) -> FeedCoverage:
    """Count what a model would make of some patients' facts, as they stand at `now`."""
    coverage = FeedCoverage()
    remaining = filter(None, facts_by_patient)
    while group := list(islice(remaining, _PATIENTS_AT_ONCE)):
        _count_patients(model, group, now, coverage)
    return coverage


def _count_patients(model: Model, group: Sequence[FactTable], now: int, coverage: FeedCoverage) -> None:
    """Add some patients to the `coverage`. Their slices are extracted together, which is far faster."""
    layout = model.layout
    patients = []
    for facts in group:
        coverage.found_variables.update(map(base_variable_name, facts.count_by_variable()))
        fact_array = facts_to_array(layout, facts)
        episodes = find_episodes(layout, fact_array, now)
        patients.append((episodes, find_slice_runs(layout, fact_array, episodes, ALWAYS, now)))
    judged_runs = (
        _judge_run(model, slices, run, rows)
        for slices in model.extractor.extract_in_groups([run for _, runs in patients for run in runs])
        for run, rows in rows_of_runs(slices.runs)
    )
    for episodes, runs in patients:
        judged_by_start = {judged.run.start: judged for judged in islice(judged_runs, len(runs))}
        obstacles = Counter[Obstacle | None]()
        for judged in judged_by_start.values():
            obstacles.update(judged.obstacles)
            coverage.slices.update(judged.obstacles[1:] if model.spec.step else judged.obstacles[:1])
        coverage.patients[None if None in obstacles else _find_main_obstacle(model, episodes, obstacles)] += 1
        coverage.episodes += episodes
        for episode in episodes:
            _count_onsets(model, episode, judged_by_start.get(episode.start), coverage)


def _judge_run(model: Model, slices: ExtractedSlices, run: SliceRun, rows: slice) -> _JudgedRun:
    """Find what keeps each of a run's slices from a risk. Where several things do, the last one marked counts."""
    spec = model.spec
    features = slices.features
    eligibility = slices.eligibility[rows]
    slice_ends = run.start + features.elapsed[rows] * model.layout.step
    obstacles: list[Obstacle | None] = [None] * len(eligibility)

    def mark(is_affected: Mask, obstacle: Obstacle) -> None:
        for row in np.flatnonzero(is_affected).tolist():
            obstacles[row] = obstacle

    def find_failed_rule(is_affected: Mask) -> FailedRule | None:
        first = np.flatnonzero(is_affected)[:1] + rows.start
        return (
            model.discretiser.find_failed_rule(features.values[first], features.findings[first]) if len(first) else None
        )

    is_undecided = eligibility == UNDECIDED
    if failed := find_failed_rule(is_undecided):
        node = failed.rule.node
        mark(is_undecided, Obstacle(f"{node} is unknown, which decides eligibility", tuple(spec.nodes[node].variables)))
    for requirement, times in reversed(list(zip(spec.requires, slices.requirement_times[rows].T, strict=True))):
        window = f" in the last {format_duration(requirement.within)}" if requirement.within else ""
        is_met = times + (requirement.within or np.inf) >= slice_ends
        mark(~is_met, Obstacle(f"no {' or '.join(requirement.any_of)}{window}", tuple(requirement.any_of)))
    if not run.start_known:
        obstacles = [Obstacle("the start of the stay is unknown", (spec.episode.starts,))] * len(obstacles)
    is_ineligible = eligibility == INELIGIBLE
    if failed := find_failed_rule(is_ineligible):
        mark(is_ineligible, Obstacle(uncapitalise(failed.rule.reason).removesuffix(".")))

    may_teach = (eligibility == ELIGIBLE) & ~slices.is_spoiled[rows]
    may_teach[: spec.learning.from_slice] = False
    return _JudgedRun(run, obstacles, may_teach)


def _find_main_obstacle(
    model: Model, episodes: Sequence[Episode], obstacles: Counter[Obstacle | None]
) -> Obstacle | None:
    """Return why a patient never gets a risk, given the `obstacles` of all their slices."""
    if not episodes:
        return Obstacle(f"no episode: they have no {model.spec.episode.starts}, or none that the model covers")
    if obstacles.total() > len(episodes) or (obstacles and not model.spec.step):
        return obstacles.most_common(1)[0][0]
    if not any(episodes[-1].labelled):
        return Obstacle("the outcome is recorded with no time")
    if min(episodes[-1].risk_ends) != NEVER:
        return Obstacle("the outcome was present at the start, or came at once")
    return next(iter(obstacles), Obstacle("the episode ended as it began"))


def _count_onsets(model: Model, episode: Episode, judged: _JudgedRun | None, coverage: FeedCoverage) -> None:
    """Count each dated onset during an episode as one that teaches, or else under why it does not."""
    for outcome, onset in enumerate(episode.onsets):
        if not (episode.labelled[outcome] and episode.start < onset < NEVER):
            continue
        slice_numbers = np.flatnonzero(judged.may_teach).tolist() if judged else []
        slice_ends = [episode.start + number * model.layout.step for number in reversed(slice_numbers)]
        reach = max(interval.until for interval in model.intervals if interval.outcome == outcome)
        labels = (episode.label(outcome, end, end + reach) for end in slice_ends)
        if any(label for label, _ in filter(None, labels)):
            coverage.teaching_onsets[outcome] += 1
        else:
            reason = explain_missing_label(episode, outcome) or "nothing usable was recorded before the onset"
            coverage.idle_onsets[outcome, reason] += 1
