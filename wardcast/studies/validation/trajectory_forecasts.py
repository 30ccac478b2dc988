"""Judges the forecast of a model's hidden nodes, such as organ states, against simple rules that need no model.

A *slice* is one time step of an *episode*, which is a period in which a patient is at risk. From each slice, the
forecast is compared with what a later slice of the same episode holds. There are two kinds of target:

- A *tracked* node is a hidden node's child: a measurement. It is judged wherever it has been measured before, and is
  measured again in the later slice. This is the test against real data.
- A hidden node is never seen, so it is judged against the model's own belief in the later slice. That shows whether the
  forecast foretells what users will be shown, and not whether either is true. Its "last value" is its likeliest state.

The score is Brier's over all of a node's states, from 0 for a sure and right forecast to 2 for a sure and wrong one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask
from wardcast.bayes import DynamicNetwork
from wardcast.evaluation.performance import MetricEstimate
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.extraction import ExtractedSlices
from wardcast.features.slice_runs import SliceRun, rows_of_runs
from wardcast.records.times import format_duration
from wardcast.studies.metrics import add_interval, draw_bootstrap_rows
from wardcast.versions.model import Model

FORECAST = "forecast"
STATES_HELD = "hidden states held"  # the same model, if no hidden node ever changed
LAST_VALUE = "last value"  # carried forward as a certainty
CALIBRATED_LAST_VALUE = "last value, calibrated"  # how often each state followed it, in the training episodes
BASE_RATES = "base rates"  # of the training episodes
METHODS = (FORECAST, STATES_HELD, LAST_VALUE, CALIBRATED_LAST_VALUE, BASE_RATES)

ALL_TRACKED_NODES = "all measurements"
ALL_HIDDEN_NODES = "all hidden nodes"

_BRIER, _ACCURACY = range(2)

TransitionCounts = dict[tuple[str, int], Floats]
"""By node and steps ahead, how often each last state led to each later one."""


@dataclass(frozen=True)
class TrajectoryResult:
    """How well one node's state was forecast at one horizon. The fields' names are the keys of its JSON."""

    node: str  # or `ALL_TRACKED_NODES` or `ALL_HIDDEN_NODES`, for the plain mean over those
    horizon: str
    forecasts: int  # how many were judged
    brier: dict[str, MetricEstimate | None]  # for each of `METHODS`
    accuracy: dict[str, MetricEstimate | None]  # how often each method's likeliest state was the one that came
    brier_gains: dict[str, MetricEstimate | None]  # each other method's score less the forecast's


class ForecastTally(NamedTuple):
    """The sums from which some episodes' results are worked out. Nodes are the tracked ones, then the hidden ones."""

    counts: Floats  # episode x node x horizon: how many forecasts were judged
    sums: Floats  # episode x node x horizon x method x (Brier score, accuracy)


def tally_forecasts(
    model: Model, network: DynamicNetwork, runs: Sequence[SliceRun], training_counts: Sequence[TransitionCounts]
) -> ForecastTally:
    """Score each method's forecasts from every slice of the `runs`, each of which is one episode from its start.

    `network` is the model's trajectory. The rules that need figures take them from the `training_counts` of other
    episodes.
    """
    nodes = _list_judged_nodes(model)
    horizon_steps = _list_horizon_steps(model)
    transition_counts = count_transitions(model, network, runs=[])
    for key, table in transition_counts.items():
        table += 1 + sum(counts[key] for counts in training_counts)  # so that no transition is impossible
    held_network = network.hold_states()
    counts = np.zeros((len(runs), len(nodes), len(horizon_steps)))
    sums = np.zeros((*counts.shape, len(METHODS), 2))
    first_episode = 0
    for extracted in model.extractor.extract_in_groups(runs):
        slices = _FilteredSlices(model, network, extracted)
        _, held_marginals = held_network.advance(slices.beliefs)
        forecasts = _forecast_from_each(network, slices.beliefs, horizon_steps)
        for horizon_number, (steps, marginals) in enumerate(zip(horizon_steps, forecasts, strict=True)):
            for node_number, node in enumerate(nodes):
                rows, last_states, later_states = slices.pair_with_later(node, steps)
                columns = network.structure.state_slice(network.structure.index(node))
                transitions = transition_counts[node, steps]
                probabilities = {
                    FORECAST: marginals[rows, columns],
                    STATES_HELD: held_marginals[rows, columns],
                    LAST_VALUE: last_states,
                    CALIBRATED_LAST_VALUE: last_states @ (transitions / transitions.sum(axis=1, keepdims=True)),
                    BASE_RATES: np.broadcast_to(transitions.sum(axis=0) / transitions.sum(), last_states.shape),
                }
                scores = np.stack([_score(probabilities[method], later_states) for method in METHODS], axis=1)
                episodes = first_episode + slices.episode_numbers[rows]
                np.add.at(counts[:, node_number, horizon_number], episodes, 1)
                np.add.at(sums[:, node_number, horizon_number], episodes, scores)
        first_episode += len(extracted.runs)
    return ForecastTally(counts, sums)


def summarise_forecasts(
    model: Model, tallies: Sequence[ForecastTally], patients: Ints, resamples: int
) -> list[TrajectoryResult]:
    """Return the results of the measurements and then the hidden nodes, each kind's mean first, with 95% intervals.

    `patients` says whose each of the tallies' episodes is, for the bootstrap. What was never judged has no result.
    """
    counts = np.concatenate([tally.counts for tally in tallies])
    sums = np.concatenate([tally.sums for tally in tallies])
    # Each episode's weight in the cohort itself, and then in each resample.
    resampled = [np.bincount(rows, minlength=len(patients)) for rows in draw_bootstrap_rows(patients, resamples)]
    weights = np.array([np.ones(len(patients)), *resampled])
    with np.errstate(invalid="ignore"):  # a resample may have none of a rare measurement
        means = np.tensordot(weights, sums, 1) / np.tensordot(weights, counts, 1)[..., None, None]

    nodes = _list_judged_nodes(model)
    tracked_nodes = [node for node in nodes if node not in model.spec.hidden]
    groups = [(ALL_TRACKED_NODES, tracked_nodes), *((node, [node]) for node in tracked_nodes)]
    groups += [(ALL_HIDDEN_NODES, list(model.spec.hidden)), *((node, [node]) for node in model.spec.hidden)]
    totals = counts.sum(axis=0)
    results = []
    for name, members in groups:
        for horizon_number, steps in enumerate(_list_horizon_steps(model)):
            judged = [number for number in map(nodes.index, members) if totals[number, horizon_number]]
            if judged:
                horizon = format_duration(steps * model.layout.step)
                count = int(totals[judged, horizon_number].sum())
                results.append(_build_result(name, horizon, count, means[:, judged, horizon_number].mean(axis=1)))
    return results


class _FilteredSlices:
    """The slices of some episodes, one to a row, with what the filter believed at the end of each."""

    def __init__(self, model: Model, network: DynamicNetwork, extracted: ExtractedSlices) -> None:
        assert model.trajectory
        self._structure = network.structure
        self._hidden_nodes = model.spec.hidden
        self._cases = model.trajectory.to_cases(extracted.features.findings)
        self._is_eligible: Mask = extracted.eligibility == ELIGIBLE
        filtered = [network.filter(self._cases[rows]) for _, rows in rows_of_runs(extracted.runs)]
        self.beliefs = np.concatenate([beliefs for beliefs, _ in filtered])
        self._marginals = np.concatenate([marginals for _, marginals in filtered])
        self.episode_numbers = np.repeat(np.arange(len(filtered)), [len(beliefs) for beliefs, _ in filtered])

    def pair_with_later(self, node: str, steps: int) -> tuple[Ints, Floats, Floats]:
        """Return the rows from which a forecast of a node can be judged, its last state then, and its state `steps` on.

        The last two are probabilities, as row x state. Only a hidden node's later ones are other than 0 or 1.
        """
        number = self._structure.index(node)
        states = self._marginals[:, self._structure.state_slice(number)]
        is_known = (self._cases[:, number] != UNOBSERVED) | (node in self._hidden_nodes)
        last_known_rows = np.maximum.accumulate(np.where(is_known, np.arange(len(states)), -1))
        episodes = self.episode_numbers
        has_last_value = (last_known_rows >= 0) & (episodes[last_known_rows] == episodes)
        has_later_value = is_known[steps:] & (episodes[steps:] == episodes[:-steps])
        rows = np.flatnonzero((self._is_eligible & has_last_value)[:-steps] & has_later_value)
        last_states = np.eye(states.shape[1])[states[last_known_rows[rows]].argmax(axis=1)]
        return rows, last_states, states[rows + steps]


def _list_judged_nodes(model: Model) -> list[str]:
    tracked_nodes = model.spec.tracked_nodes
    return [*(name for name in model.spec.nodes if name in tracked_nodes), *model.spec.hidden]


def _list_horizon_steps(model: Model) -> list[int]:
    """Return how many steps ahead the forecast is judged: one, and as many as each of the model's horizons."""
    horizons = [horizon for outcome in model.spec.outcomes.values() for horizon in outcome.timed_horizons]
    return sorted({1, *(max(horizon // model.layout.step, 1) for horizon in horizons)})


def count_transitions(model: Model, network: DynamicNetwork, runs: Sequence[SliceRun]) -> TransitionCounts:
    """Count the transitions in some runs, each of which is one episode from its start."""
    structure = network.structure
    counts = {
        (node, steps): np.zeros((structure.sizes[structure.index(node)],) * 2)
        for node in _list_judged_nodes(model)
        for steps in _list_horizon_steps(model)
    }
    for extracted in model.extractor.extract_in_groups(runs):
        slices = _FilteredSlices(model, network, extracted)
        for (node, steps), table in counts.items():
            _, last_states, later_states = slices.pair_with_later(node, steps)
            table[:] += last_states.T @ later_states
    return counts


def _forecast_from_each(network: DynamicNetwork, beliefs: Floats, horizon_steps: Sequence[int]) -> Iterator[Floats]:
    """Yield, for each horizon, the marginals that are forecast from each of the beliefs."""
    for steps in range(1, horizon_steps[-1] + 1):
        beliefs, marginals = network.advance(beliefs)
        if steps in horizon_steps:
            yield marginals


def _score(probabilities: Floats, later_states: Floats) -> Floats:
    """Return each row's Brier score and accuracy, as row x 2. Both are averages over a later state that is unsure."""
    brier = 1 - 2 * (probabilities * later_states).sum(axis=1) + (probabilities**2).sum(axis=1)
    accuracy = later_states[np.arange(len(later_states)), probabilities.argmax(axis=1)]
    return np.column_stack([brier, accuracy])


def _build_result(node: str, horizon: str, count: int, means: Floats) -> TrajectoryResult:
    """Return a result, given mean scores as sample x method x (Brier, accuracy). The first sample is the cohort."""

    def estimate_by_method(figures: Floats) -> dict[str, MetricEstimate | None]:
        columns = zip(METHODS, figures.T, strict=True)
        return {method: add_interval(float(column[0]), column[1:]) for method, column in columns}

    briers = means[:, :, _BRIER]
    gains = estimate_by_method(briers - briers[:, [METHODS.index(FORECAST)]])
    del gains[FORECAST]
    accuracies = estimate_by_method(means[:, :, _ACCURACY])
    return TrajectoryResult(node, horizon, count, estimate_by_method(briers), accuracies, gains)
