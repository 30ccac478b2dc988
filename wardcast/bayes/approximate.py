"""Approximate posteriors, for queries that exact inference cannot answer within its memory limit.

`infer` chooses between exact inference, likelihood weighting and loopy belief propagation, and says which it used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.network import Network, Posteriors
from wardcast.bayes.evidence import Evidence, encode_evidence
from wardcast.bayes.inference.circuit import MAX_CELLS, CircuitTooLargeError
from wardcast.bayes.inference.loopy import propagate_loopy_beliefs
from wardcast.bayes.sampling import weighted_sample
from wardcast.errors import WardcastError

InferenceMethodName = Literal["auto", "exact", "weighting", "loopy"]
_BYTES_PER_CELL = 16  # each table entry that exact inference works on takes two float64s
DEFAULT_MEMORY_BYTES = _BYTES_PER_CELL * MAX_CELLS

_MIN_EFFECTIVE_SAMPLES = 100
_SAMPLES_PER_BATCH = 20_000


@dataclass(frozen=True)
class PosteriorEstimate:
    """Posteriors, with the method that gave them and, if they were sampled, their precision."""

    method: InferenceMethodName
    posteriors: Posteriors
    standard_errors: Posteriors | None = None  # for likelihood weighting
    effective_samples: float | None = None


def infer(
    network: Network,
    targets: Sequence[str],
    evidence: Evidence | None = None,
    method: InferenceMethodName = "auto",
    *,
    memory: int = DEFAULT_MEMORY_BYTES,
    samples: int = 100_000,
    seed: int = 0,
) -> PosteriorEstimate:
    """Return the targets' posteriors by one of these methods.

    - `exact` is refused if it needs more than `memory` bytes, or more than the default in any case.
    - `weighting` draws `samples` cases by likelihood weighting, and gives standard errors.
    - `loopy` is loopy belief propagation, which gives no measure of its error.
    - `auto` is `exact` if that fits, and otherwise `weighting`.
    """
    structure = network.structure
    evidence = evidence or {}
    nodes = list(map(structure.index, targets))
    [case], soft_evidence = encode_evidence(structure, [evidence])
    likelihoods = None if soft_evidence is None else soft_evidence[0]
    if method in ("auto", "exact"):
        if _fits_in_memory(network, targets, evidence, memory):
            return PosteriorEstimate("exact", network.query(targets, evidence))
        if method == "exact":
            raise WardcastError(
                f"Exact inference here needs more than the {min(memory, DEFAULT_MEMORY_BYTES) / 2**20:g} MiB allowed."
            )
    if method == "loopy":
        relevant = structure.ancestry([*nodes, *map(structure.index, evidence)])
        state_likelihoods = np.ones(structure.state_count) if likelihoods is None else likelihoods.copy()
        for node in np.flatnonzero(case != UNOBSERVED).tolist():
            state_likelihoods[structure.state_slice(node)] = np.arange(structure.sizes[node]) == case[node]
        marginals = propagate_loopy_beliefs(structure, network.tables, sorted(relevant), state_likelihoods)
        return PosteriorEstimate("loopy", structure.name_state_values(marginals, nodes))
    return _estimate_by_weighting(network, nodes, case, likelihoods, samples, seed)


def _fits_in_memory(network: Network, targets: Sequence[str], evidence: Evidence, memory: int) -> bool:
    try:
        return _BYTES_PER_CELL * network.working_cells(targets, evidence) <= memory
    except CircuitTooLargeError:
        return False


def _estimate_by_weighting(
    network: Network, nodes: Sequence[int], case: States, likelihoods: Floats | None, samples: int, seed: int
) -> PosteriorEstimate:
    """Estimate posteriors by likelihood weighting (Shachter and Peot 1989), with the standard error of a ratio."""
    structure = network.structure
    random = np.random.default_rng(seed)
    state_batches = []
    log_weight_batches = []
    for start in range(0, samples, _SAMPLES_PER_BATCH):
        count = min(_SAMPLES_PER_BATCH, samples - start)
        cases, log_weights = weighted_sample(network, count, random, case, likelihoods)
        state_batches.append(cases[:, nodes])
        log_weight_batches.append(log_weights)
    drawn_states = np.concatenate(state_batches)
    log_weights = np.concatenate(log_weight_batches)

    weights = np.exp(log_weights - log_weights.max()) if np.isfinite(log_weights.max()) else np.zeros(samples)
    effective = weights.sum() ** 2 / max((weights**2).sum(), 1e-300)  # the effective sample size
    if effective < _MIN_EFFECTIVE_SAMPLES:
        raise WardcastError(
            f"The evidence is so unlikely, or impossible, that {samples:,} samples are worth only {effective:.0f}. "
            "Take more, or use loopy belief propagation."
        )
    weights /= weights.sum()

    means = np.zeros(structure.state_count)
    errors = np.zeros(structure.state_count)
    for column, node in enumerate(nodes):
        mean = np.bincount(drawn_states[:, column], weights, structure.sizes[node])
        squared_weights = np.bincount(drawn_states[:, column], weights**2, structure.sizes[node])
        variance = squared_weights * (1 - mean) ** 2 + (squared_weights.sum() - squared_weights) * mean**2
        # A state that was never drawn is not thereby known to be impossible.
        least_error = 0 if case[node] != UNOBSERVED else 1 / effective
        means[structure.state_slice(node)] = mean
        errors[structure.state_slice(node)] = np.maximum(np.sqrt(variance), least_error)
    return PosteriorEstimate(
        method="weighting",
        posteriors=structure.name_state_values(means, nodes),
        standard_errors=structure.name_state_values(errors, nodes),
        effective_samples=float(effective),
    )
