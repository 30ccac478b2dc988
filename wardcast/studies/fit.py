"""Fits a model from its priors up, on the same findings and labels that the updater would find."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, States
from wardcast.bayes import Counts, DynamicNetwork
from wardcast.errors import WardcastError
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator, NodeValues
from wardcast.features.slice_runs import SliceRun, closed_slice_numbers
from wardcast.learning.lessons import teaching_numbers
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.cross_fitting import counted, held_out, total
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS, NEVER, format_duration
from wardcast.scoring.scored_runs import in_groups
from wardcast.scoring.slices import SliceScope
from wardcast.spec.schema import ModelSpec, Percentiles
from wardcast.studies import exclusions
from wardcast.studies.cohort import UnansweredVariables, mark_unobserved
from wardcast.studies.training_set_filter import build_training_set_filter, hash_episode
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.model import Model, NetworkDefinition, OutcomeInterval
from wardcast.versions.version import Learned, ModelVersion, posterior

_EM_PASSES = 3

ProgressCallback = Callable[[str, int, int], None]


class _Stay(NamedTuple):
    checksum: int  # of the patient's id
    episode: Episode
    run: SliceRun
    unanswered: Collection[str]


class LabelledRows(NamedTuple):
    rows: Ints  # in the findings
    labels: States
    sample_weights: Floats


def check_before_fitting(text: str, source: str, spec: ModelSpec) -> None:
    """Report mistakes in arcs and priors now, and not after minutes of reading."""
    cuts = {name: node.cuts.percentiles for name, node in spec.nodes.items() if isinstance(node.cuts, Percentiles)}
    Model(text, source, cuts, spec)


def fit(
    text: str,
    source: str,
    spec: ModelSpec,
    patients: Iterable[tuple[str, Sequence[Fact]]],
    now: int,
    first: int = NEVER,
    progress: ProgressCallback = lambda stage, done, total: None,
    *,
    closed: bool = False,
    unanswered: UnansweredVariables | None = None,
) -> FittedModel:
    """Fit on every lesson released before `now`, from slices that end within `first` of their episode's start.

    In a `closed` cohort whose episodes have all ended, no label is still to come, so every lesson counts.
    The fit's `origin` counts the episodes that taught, and under `left_out` all other patients and episodes.
    """
    layout, scope, stays, keys = Layout(spec), SliceScope(first), [], []
    left_out: Counter[str] = Counter()
    every_episode: list[Episode] = []
    first_slice = spec.learning.from_slice * layout.step
    for count, (patient, standing) in enumerate(patients):
        facts = facts_to_array(layout, standing)
        if not (episodes := find_episodes(layout, facts, now)):
            left_out[exclusions.NO_EPISODE] += 1
        every_episode += episodes
        for episode in episodes:
            if numbers := closed_slice_numbers(layout, episode, ALWAYS, min(now, episode.start + first + 1)):
                run = SliceRun(facts, episode.start, numbers)
                stays.append(_Stay(zlib.crc32(patient.encode()), episode, run, (unanswered or {}).get(patient, ())))
                keys.append(hash_episode(layout, patient, facts, episode))
            else:
                left_out[exclusions.find_exclusion_reason(episode, first_slice) or exclusions.TOO_RECENT] += 1
        progress("Finding episodes", count + 1, 0)
    onset_weights = exclusions.compute_onset_weights(spec, every_episode)
    if not stays:
        raise WardcastError(
            f"The events hold no episode at risk. Left out: {exclusions.describe_exclusions(left_out) or 'nobody'}. "
            f"`wardcast check` shows what {spec.name} reads in them."
        )
    if closed and all(stay.episode.at_risk_until != NEVER for stay in stays):
        now = NEVER
    model = Model(text, source, _find_cuts(layout, stays, progress), spec)

    ends = np.cumsum([len(stay.run.closed) for stay in stays])
    findings, eligible = np.empty((ends[-1], len(spec.nodes)), np.int8), np.empty(ends[-1], np.bool_)
    for rows, values in _values(model.node_values, stays):
        findings[rows] = model.discretiser.discretise(values.nodes)
        eligible[rows] = model.discretiser.judge_eligibility(values.nodes, findings[rows]) == ELIGIBLE
        progress("Working out findings", rows.stop, len(findings))
    for stay, end in zip(stays, ends.tolist(), strict=True):
        mark_unobserved(model, findings[end - len(stay.run.closed) : end], stay.unanswered)
    checksums = np.repeat([stay.checksum for stay in stays], [len(stay.run.closed) for stay in stays])

    learned, lessons, teaching = {}, {}, np.zeros(len(findings))
    labelled = [
        _label(model, interval, stays, eligible, now, scope, onset_weights[interval.outcome])
        for interval in model.intervals
    ]
    reasons = _reasons_untaught(stays, labelled, eligible, ends, first_slice)
    left_out.update(reasons)
    for i, (interval, cases) in enumerate(zip(model.intervals, labelled, strict=True)):
        progress("Fitting tables", i, len(model.networks))
        if not cases.labels.any() or cases.labels.all():
            raise WardcastError(
                f"The {len(cases.rows):,} lessons for {interval.name} do not hold both onsets and negatives. "
                "Check that the events include the outcome, and run on past its horizon and label lag."
                + (f" Left out: {exclusions.describe_exclusions(left_out)}." if left_out else "")
            )
        learned[interval.name] = fit_interval(model, interval, findings[cases.rows], cases, checksums[cases.rows])
        lessons[interval.name] = {"lessons": len(cases.rows), "positives": int(cases.labels.sum())}
        if i == 0:
            teaching[cases.rows] = 1.0
    if model.trajectory:
        progress("Fitting tables", len(model.intervals), len(model.networks))
        counts = _fit_trajectory(model, model.trajectory, findings, teaching, ends)
        learned[model.trajectory.name] = Learned(counts, Counts.zeros(counts.structure))
    progress("Fitting tables", len(model.networks), len(model.networks))
    origin = {
        "episodes": len(stays) - len(reasons),
        "left_out": dict(left_out),
        "first": None if first == NEVER else format_duration(first),
        "intervals": lessons,
    }
    return FittedModel(ModelVersion(model, learned), origin, build_training_set_filter(keys))


def _reasons_untaught(
    stays: Sequence[_Stay], labelled: Sequence[LabelledRows], eligible: Mask, ends: Ints, first_slice: int
) -> list[str]:
    """Return a reason for each stay that gave no lesson. `ends` says where each stay's findings end."""
    taught = np.zeros(len(eligible), np.bool_)
    for cases in labelled:
        taught[cases.rows] = True
    first_rows = np.concatenate([[0], ends[:-1]])
    was_eligible = np.logical_or.reduceat(eligible, first_rows)
    return [
        exclusions.find_exclusion_reason(stays[i].episode, first_slice)
        or (exclusions.TOO_RECENT if was_eligible[i] else exclusions.INELIGIBLE)
        for i in np.flatnonzero(~np.logical_or.reduceat(taught, first_rows)).tolist()
    ]


def _values(features: NodeValueCalculator, stays: Sequence[_Stay]) -> Iterator[tuple[slice, NodeValues]]:
    end = 0
    for group in in_groups([stay.run for stay in stays]):
        values = features.compute(group)
        yield slice(end, end := end + len(values.nodes)), values


def _find_cuts(layout: Layout, stays: Sequence[_Stay], progress: ProgressCallback) -> dict[str, list[float]]:
    nodes = list(layout.spec.nodes.items())
    wanted = {i: node.cuts.percentiles for i, (_, node) in enumerate(nodes) if isinstance(node.cuts, Percentiles)}
    if not wanted:
        return {}
    values = np.empty((len(wanted), sum(len(stay.run.closed) for stay in stays)), np.float32)
    for rows, found in _values(NodeValueCalculator(layout), stays):
        teaches = found.elapsed >= layout.spec.learning.from_slice
        values[:, rows] = np.where(teaches, found.nodes[:, list(wanted)].T, np.nan)
        progress("Finding cuts", rows.stop, values.shape[1])
    cuts = {}
    for (i, percentiles), column in zip(wanted.items(), values, strict=True):
        seen = column[~np.isnan(column)]
        picked = np.percentile(seen, percentiles, method="lower").tolist() if len(seen) else []
        cuts[nodes[i][0]] = sorted({float(f"{cut:.6g}") for cut in picked})
    return cuts


def _label(
    model: Model,
    interval: OutcomeInterval,
    stays: Sequence[_Stay],
    eligible: Mask,
    now: int,
    scope: SliceScope,
    onset_weight: float,
) -> LabelledRows:
    """Return an interval's lessons. Those of a stay that had the outcome are multiplied by `onset_weight`."""
    labels, shares, offset = np.zeros(len(eligible), np.int8), np.zeros(len(eligible)), 0
    for stay in stays:
        for number in teaching_numbers(model, stay.episode, interval, ALWAYS, now, scope):
            time = stay.episode.start + number * model.layout.step
            if known := stay.episode.label(interval.outcome, time + interval.after, time + interval.until):
                labels[offset + number], shares[offset + number] = known
        if stay.episode.has_outcome(interval.outcome):
            shares[offset : offset + len(stay.run.closed)] *= onset_weight
        offset += len(stay.run.closed)
    rows = np.flatnonzero(eligible & (shares > 0))
    return LabelledRows(rows, labels[rows], shares[rows])


def fit_interval(
    model: Model, interval: OutcomeInterval, findings: States, cases: LabelledRows, patients: Ints
) -> Learned:
    zeros, groups = interval.zeros(), counted(interval, findings, cases.labels, cases.sample_weights, patients)
    if interval.outcome_spec.readout == "exact":
        return Learned(total(groups), zeros)
    terms = held_out(model, interval, zeros, groups, findings, patients)
    prior = GaussianWeights.prior(interval, rate=float(np.average(cases.labels, weights=cases.sample_weights)))
    return Learned(total(groups), zeros, prior.fitted(terms, cases.labels, cases.sample_weights))


def _fit_trajectory(model: Model, part: NetworkDefinition, findings: States, teaching: Floats, ends: Ints) -> Counts:
    """Run EM on the filter's two-slice expected counts, which are what the updater learns from."""
    counts, cases = Counts.zeros(part.structure), part.to_cases(findings)
    for _ in range(_EM_PASSES):
        network = DynamicNetwork(posterior(model, part, counts), model.previous_slice_nodes)
        expected = np.zeros(part.structure.size)
        for stay, shares in zip(np.split(cases, ends[:-1]), np.split(teaching, ends[:-1]), strict=True):
            before = np.vstack([network.initial, network.beliefs(stay)[:-1]])
            expected += network.expected_counts(stay, before, shares)
        counts = Counts(part.structure, expected)
    return counts
