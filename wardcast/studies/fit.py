"""Fits a model from its priors up, on the same features and labels that the updater would find.

An *episode* is one period in which a patient is at risk, and a *slice* is one time step of it. A slice's *findings* are
its nodes' values, binned at the *cuts*. An *interval* is the time from one of an outcome's horizons to the next, and
has a network of its own. A *lesson* is a slice with its label for one interval. It is *released* once that interval has
passed, and then the time that a diagnosis may take to arrive. Times are in ms, and `ALWAYS` and `NEVER` are minus and
plus infinity.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, States
from wardcast.errors import WardcastError
from wardcast.evaluation.fit_check import FitCheck, has_enough_patients
from wardcast.features.batches import LessonBatch
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.run_batch import group_runs
from wardcast.features.slice_runs import SliceRun, rows_of_runs
from wardcast.learning.hidden_fit import LabelledEpisodes, fit_hidden_states, predict_held_out_episodes
from wardcast.learning.lessons import label_episodes
from wardcast.model.definitions import NetworkDefinition, OutcomeInterval
from wardcast.model.hidden.completion import HiddenInterval
from wardcast.model.learned_network import LearnedNetwork
from wardcast.model.moving_nodes import describe_unmodelled_moves
from wardcast.model.trajectory import LearnedTrajectory
from wardcast.predictors.base import Predictor
from wardcast.predictors.held_out import predict_held_out
from wardcast.progress import report_progress
from wardcast.records.facts import Fact
from wardcast.records.times import NEVER, format_duration
from wardcast.scoring.slices import SliceScope
from wardcast.spec.clinical import find_clinical_cuts
from wardcast.spec.schema import ModelSpec, Percentiles
from wardcast.studies import exclusions
from wardcast.studies.episodes import (
    StudyEpisode,
    UnansweredVariables,
    find_period,
    find_study_episodes,
    mark_unobserved,
)
from wardcast.studies.fitting.fit_report import check_fit, describe_fallbacks, report_checks, report_standings
from wardcast.studies.fitting.order_check import describe_contradicted_orders
from wardcast.studies.fitting.template import compile_like
from wardcast.studies.fitting.threads import run_in_threads
from wardcast.studies.plans.checks import describe_unlearned_visits
from wardcast.studies.training_set_filter import build_training_set_filter, hash_episodes
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


@dataclass(frozen=True, eq=False)
class _TrainingSlices:
    """Every closed slice of the episodes that are fitted on, one to a row."""

    episodes: Sequence[StudyEpisode]
    episode_rows: Sequence[slice]
    findings: States
    values: Floats  # it has no columns unless the model `keeps_values`
    is_eligible: Mask
    slice_numbers: Ints
    patient_checksums: Ints  # of the id, by which a predictor splits patients into folds

    def select_lessons(self, labels: States, weights: Floats) -> LessonBatch:
        """Return a lesson for each row that has a weight, given every row's label and weight."""
        rows = np.flatnonzero(weights)
        return replace(
            LessonBatch.from_labels(self.findings[rows], labels[rows], weights[rows]),
            values=self.values[rows],
            slice_numbers=self.slice_numbers[rows],
            patient_checksums=self.patient_checksums[rows],
        )

    def to_episodes(self, labelled: Sequence[tuple[States, Floats]]) -> LabelledEpisodes:
        """Return every row, whether or not it has a lesson, with each interval's labels and weights."""
        row_count = len(self.findings)
        return LabelledEpisodes(self.select_lessons(np.zeros(row_count, np.int8), np.ones(row_count)), labelled)


def compile_before_fitting(text: str, source: str, spec: ModelSpec) -> Model:
    """Compile a model file with stand-ins for its fitted cuts. That shows its mistakes before minutes of reading."""
    stand_in_cuts = _list_percentiles(spec)
    return Model(text, source, stand_in_cuts, spec)


def fit(
    text: str,
    source: str,
    spec: ModelSpec,
    patients: Iterable[tuple[str, Sequence[Fact]]],
    now: int,
    max_elapsed: int = NEVER,
    *,
    is_follow_up_complete: bool = False,
    unanswered: UnansweredVariables | None = None,
    like: ModelVersion | None = None,
    cross_validate: bool = False,
    with_filter: bool = True,
) -> FittedModel:
    """Find a model's cuts, and fit each of its networks on every lesson that is released before `now`.

    Args:
        text: The model file.
        source: Where it came from, for error messages.
        spec: The model file, parsed.
        patients: Each patient's id and facts.
        now: The time at which the data ends.
        max_elapsed: Use only the slices that end within this long of their episode's start.
        is_follow_up_complete: The patients are a finished cohort. If all their episodes have ended, no label is still
            to come, so every lesson counts.
        unanswered: By patient, the variables whose yes-or-no cell in a cohort's table is empty. They are unobserved.
        like: An earlier fit of the same nodes. Its cuts and predictors' structure are kept, and none of its numbers.
        cross_validate: Also check the fit on held-out patients, and each `worse` against the data. That adds
            `cross_validation` and `warnings` to `origin`, and `groups` if a predictor judges any apart.
        with_filter: False leaves out the Bloom filter, for a fit that is not kept.

    Returns:
        The fit. Its `origin` counts the episodes that taught, and under `left_out` all other patients and episodes.
        It also has a Bloom filter of the episodes, by which a validation can tell that its cohort overlaps this one.

    """
    layout = Layout(spec)
    first_teaching_slice = spec.learning.from_slice * layout.step  # in ms from an episode's start
    all_episodes, left_out = find_study_episodes(layout, patients, now)
    onset_weights = exclusions.compute_onset_weights(spec, [study_episode.episode for study_episode in all_episodes])
    episodes = []
    runs = []
    for study_episode in all_episodes:
        run = study_episode.closed_slices(layout, now, max_elapsed)
        if run.closed:
            episodes.append(study_episode)
            runs.append(run)
        else:
            reason = exclusions.find_exclusion_reason(study_episode.episode, first_teaching_slice)
            left_out[reason or exclusions.TOO_RECENT] += 1
    if not episodes:
        raise WardcastError(
            f"The events hold no episode at risk. Left out: {exclusions.describe_exclusions(left_out) or 'nobody'}. "
            f"`wardcast check` shows what {spec.name} reads in them."
        )
    if is_follow_up_complete and all(study_episode.episode.at_risk_until != NEVER for study_episode in episodes):
        now = NEVER

    if like:
        model = compile_like(text, source, spec, like.model)
    else:
        model = Model(text, source, _find_cuts(layout, runs), spec)
    slices = _extract_slices(model, episodes, runs, unanswered or {})
    labelled = [
        _label_rows(model, interval, slices, now, SliceScope(max_elapsed), onset_weights[interval.outcome])
        for interval in model.intervals
    ]
    first_rows = [rows.start for rows in slices.episode_rows]
    if faults := describe_unmodelled_moves(model.intervals, slices.findings, first_rows):
        raise WardcastError(" ".join(faults))
    has_lesson = np.any([weights > 0 for _, weights in labelled], axis=0)
    untaught_reasons = _explain_untaught_episodes(slices, has_lesson, first_teaching_slice)
    left_out.update(untaught_reasons)
    version, checks = _fit_networks(model, slices, labelled, left_out, like, cross_validate)

    origin: dict[str, Any] = {
        "episodes": len(episodes) - len(untaught_reasons),
        "period": find_period(episodes),
        "left_out": dict(left_out),
        "first": None if max_elapsed == NEVER else format_duration(max_elapsed),
        "intervals": {
            interval.name: {"lessons": int((weights > 0).sum()), "positives": int(labels[weights > 0].sum())}
            for interval, (labels, weights) in zip(model.intervals, labelled, strict=True)
        },
    }
    if cross_validate:
        origin |= report_checks(checks, _check_orders(model, slices, labelled))
        origin["warnings"] += describe_unlearned_visits(model, episodes)
        if standings := report_standings(version):
            origin["groups"] = standings
            origin["warnings"] += describe_fallbacks(version)
    training_set_filter = build_training_set_filter(hash_episodes(layout, episodes)) if with_filter else b""
    return FittedModel(version, origin, training_set_filter)


def _list_percentiles(spec: ModelSpec) -> dict[str, list[float]]:
    """Return the percentiles of each node whose cuts are to come from the data."""
    return {name: node.cuts.percentiles for name, node in spec.nodes.items() if isinstance(node.cuts, Percentiles)}


def _find_cuts(layout: Layout, runs: Sequence[SliceRun]) -> dict[str, list[float]]:
    """Return the distinct values at each such node's percentiles over the slices that may teach, and its fixed cuts."""
    percentiles_by_node = _list_percentiles(layout.spec)
    if not percentiles_by_node:
        return {}
    columns = [list(layout.spec.nodes).index(name) for name in percentiles_by_node]
    calculator = NodeValueCalculator(layout)
    slice_count = sum(len(run.closed) for run in runs)
    values_by_node = np.empty((len(columns), slice_count), np.float32)
    done = 0
    for group in group_runs(runs):
        values = calculator.compute(group)
        may_teach = values.elapsed >= layout.spec.learning.from_slice
        values_by_node[:, done : done + len(may_teach)] = np.where(may_teach, values.nodes[:, columns].T, np.nan)
        done += len(may_teach)
        report_progress("Finding cuts", done, slice_count)

    cuts = {}
    for (name, percentiles), node_values in zip(percentiles_by_node.items(), values_by_node, strict=True):
        known_values = node_values[~np.isnan(node_values)]
        edges = np.percentile(known_values, percentiles, method="lower").tolist() if len(known_values) else []
        cuts[name] = sorted({float(f"{edge:.6g}") for edge in edges} | find_clinical_cuts(layout.spec, name))
    return cuts


def _extract_slices(
    model: Model,
    episodes: Sequence[StudyEpisode],
    runs: Sequence[SliceRun],
    unanswered: UnansweredVariables,
) -> _TrainingSlices:
    """Work out the features of each episode's run, a group at a time, keeping only what fitting needs."""
    run_lengths = [len(run.closed) for run in runs]
    slice_count = sum(run_lengths)
    node_count = len(model.spec.nodes)
    findings = np.empty((slice_count, node_count), np.int8)
    values = np.empty((slice_count, node_count if model.keeps_values else 0))
    is_eligible = np.empty(slice_count, np.bool_)
    remaining_episodes = iter(episodes)
    done = 0
    for group in model.extractor.extract_in_groups(runs):
        for _, run_rows in rows_of_runs(group.runs):
            mark_unobserved(model, group.features, run_rows, unanswered.get(next(remaining_episodes).patient_id, ()))
        rows = slice(done, done + len(group.features))
        findings[rows] = group.features.findings
        values[rows] = group.features.values[:, : values.shape[1]]
        is_eligible[rows] = (group.eligibility == ELIGIBLE) & ~group.is_spoiled
        done = rows.stop
        report_progress("Working out findings", done, slice_count)
    checksums = [zlib.crc32(study_episode.patient_id.encode()) for study_episode in episodes]
    return _TrainingSlices(
        episodes=episodes,
        episode_rows=[rows for _, rows in rows_of_runs(runs)],
        findings=findings,
        values=values,
        is_eligible=is_eligible,
        slice_numbers=np.concatenate([np.arange(length) for length in run_lengths]),
        patient_checksums=np.repeat(checksums, run_lengths),
    )


def _label_rows(
    model: Model, interval: OutcomeInterval, slices: _TrainingSlices, now: int, scope: SliceScope, onset_weight: float
) -> tuple[States, Floats]:
    """Return every row's label and weight for one interval. A row that gives no lesson has the weight 0.

    The weights of an episode that had the outcome are multiplied by `onset_weight`. That keeps the incidence right,
    since episodes whose diagnosis has no time are left out.
    """
    labels = np.zeros(len(slices.findings), np.int8)
    weights = np.zeros(len(slices.findings))
    episodes = [study_episode.episode for study_episode in slices.episodes]
    first_rows = np.array([rows.start for rows in slices.episode_rows], np.int64)
    onset_weights = np.where([episode.has_outcome(interval.outcome) for episode in episodes], onset_weight, 1.0)
    labelled = label_episodes(model, episodes, interval, now, scope)
    rows = first_rows[labelled.owners] + labelled.numbers
    labels[rows] = labelled.labels
    weights[rows] = labelled.weights * onset_weights[labelled.owners]
    return labels, weights * slices.is_eligible


def _explain_untaught_episodes(slices: _TrainingSlices, has_lesson: Mask, first_teaching_slice: int) -> list[str]:
    """Return a reason for each episode in which no row `has_lesson`."""
    reasons = []
    for study_episode, rows in zip(slices.episodes, slices.episode_rows, strict=True):
        if not has_lesson[rows].any():
            other_reason = exclusions.TOO_RECENT if slices.is_eligible[rows].any() else exclusions.INELIGIBLE
            reasons.append(
                exclusions.find_exclusion_reason(study_episode.episode, first_teaching_slice) or other_reason
            )
    return reasons


def _fit_networks(
    model: Model,
    slices: _TrainingSlices,
    labelled: Sequence[tuple[States, Floats]],
    left_out: Counter[str],
    like: ModelVersion | None,
    cross_validate: bool,
) -> tuple[ModelVersion, dict[str, FitCheck]]:
    """Fit each interval's predictor on its labels and weights, and then any network of hidden states over time.

    Also return each interval's check, by name. It has no figures unless it was cross-validated.
    """
    jobs: list[Callable[[], tuple[LearnedNetwork[Any], FitCheck]]] = []
    templates = like.predictors if like else [None] * len(model.intervals)
    for interval, (labels, weights), template in zip(model.intervals, labelled, templates, strict=True):
        lesson_labels = labels[weights != 0]
        if not lesson_labels.any() or lesson_labels.all():
            raise WardcastError(
                f"The {len(lesson_labels):,} lessons for {interval.name} do not hold both onsets and negatives. "
                "Check that the events include the outcome, and run on past its horizon and label lag."
                + (f" Left out: {exclusions.describe_exclusions(left_out)}." if left_out else "")
            )
        if not isinstance(interval, HiddenInterval):
            select_lessons = partial(slices.select_lessons, labels, weights)
            jobs.append(partial(_fit_predictor, model, interval, select_lessons, template, cross_validate))
    if model.trajectory and not model.spec.hidden_parents:
        _, first_interval_weights = labelled[0]
        jobs.append(partial(_fit_trajectory, model.trajectory, slices, first_interval_weights > 0))

    networks = []
    checks = {interval.name: FitCheck() for interval in model.intervals}
    report_progress("Fitting tables", 0, len(model.networks))
    for network, check in run_in_threads(jobs):
        networks.append(network)
        if network.definition.name in checks:
            checks[network.definition.name] = check
        report_progress("Fitting tables", len(networks), len(model.networks))
    if model.spec.hidden_parents:
        episodes = slices.to_episodes(labelled)
        trajectory, mixtures = fit_hidden_states(model, episodes, like)
        networks += [*mixtures.values(), trajectory]
        for number, held_out in predict_held_out_episodes(model, episodes, like).items() if cross_validate else ():
            if has_enough_patients(held_out.lessons.labels, held_out.lessons.patient_checksums):
                checks[model.intervals[number].name] = check_fit(held_out)
    report_progress("Fitting tables", len(networks), len(model.networks))
    networks.sort(key=lambda network: model.networks.index(network.definition))
    return ModelVersion.from_networks(model, networks), checks


def _check_orders(model: Model, slices: _TrainingSlices, labelled: Sequence[tuple[States, Floats]]) -> list[str]:
    """Return a warning for each `worse` that the lessons of an outcome's first interval clearly contradict."""
    warnings = []
    for interval, (labels, weights) in zip(model.intervals, labelled, strict=True):
        if interval.after == 0:
            warnings += describe_contradicted_orders(interval, slices.select_lessons(labels, weights))
    return warnings


def _fit_predictor(
    model: Model,
    interval: OutcomeInterval,
    select_lessons: Callable[[], LessonBatch],
    template: Predictor | None,
    cross_validate: bool,
) -> tuple[Predictor, FitCheck]:
    """Fit one interval's predictor, with the structure of any `template`, and check it if asked to and able."""
    lessons = select_lessons()  # only now, so that the waiting intervals' lessons take no memory
    predictor_type = model.predictor_type(interval)
    fit_lessons = partial(template.fit_alike if template else predictor_type.fit, interval)
    if not (cross_validate and has_enough_patients(lessons.labels, lessons.patient_checksums)):
        return fit_lessons(lessons), FitCheck()
    if template:
        return fit_lessons(lessons), check_fit(predict_held_out(fit_lessons, lessons))
    predictor, held_out = predictor_type.fit_and_cross_validate(interval, lessons)
    return predictor, check_fit(held_out)


def _fit_trajectory(
    definition: NetworkDefinition, slices: _TrainingSlices, teaches: Mask
) -> tuple[LearnedTrajectory, FitCheck]:
    """Fit the hidden nodes' network, unchecked. As in service, it learns from what `teaches` the first interval."""
    weights = teaches.astype(np.float64)
    return LearnedTrajectory.fit(definition, slices.findings, weights, slices.episode_rows), FitCheck()
