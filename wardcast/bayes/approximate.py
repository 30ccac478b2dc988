"""Posteriors past the memory that exact inference may use. An answer always says how it was found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.network import Network, Posteriors
from wardcast.bayes.evidence import Evidence, encode_evidence
from wardcast.bayes.inference.circuit import MAX_CELLS, CircuitTooLargeError
from wardcast.bayes.inference.propagation import ImpossibleEvidenceError
from wardcast.bayes.sampling import weighted_sample
from wardcast.errors import WardcastError

InferenceMethodName = Literal["auto", "exact", "weighting", "loopy"]
DEFAULT_MEMORY_BYTES = 16 * MAX_CELLS
"""Bytes."""
_FEWEST_EFFECTIVE = 100
_SAMPLES_AT_ONCE, _MOST_SWEEPS, _SETTLED = 20_000, 500, 1e-9


@dataclass(frozen=True)
class PosteriorEstimate:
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
    """`auto` is exact within `memory` bytes, and likelihood weighting past it."""
    structure, evidence = network.structure, evidence or {}
    nodes, ([case], soft) = list(map(structure.index, targets)), encode_evidence(structure, [evidence])
    likelihoods = None if soft is None else soft[0]
    if method in ("auto", "exact"):
        try:
            if 16 * network.working_cells(targets, evidence) <= memory:
                return PosteriorEstimate("exact", network.query(targets, evidence))
        except CircuitTooLargeError:
            pass
        if method == "exact":
            raise WardcastError(
                f"Exact inference here needs more than the {min(memory, DEFAULT_MEMORY_BYTES) / 2**20:g} MiB allowed."
            )

    if method == "loopy":
        needed = structure.ancestry([*nodes, *map(structure.index, evidence)])
        return PosteriorEstimate(
            "loopy", structure.name_state_values(_loopy(network, sorted(needed), case, likelihoods), nodes)
        )
    means, errors, effective = _weighting(network, nodes, case, likelihoods, samples, seed)
    return PosteriorEstimate(
        "weighting", structure.name_state_values(means, nodes), structure.name_state_values(errors, nodes), effective
    )


def _weighting(
    network: Network, nodes: Sequence[int], case: States, likelihoods: Floats | None, samples: int, seed: int
) -> tuple[Floats, Floats, float]:
    """Likelihood weighting (Shachter and Peot 1989), with the standard error of a ratio."""
    structure, random = network.structure, np.random.default_rng(seed)
    counts = [min(_SAMPLES_AT_ONCE, samples - start) for start in range(0, samples, _SAMPLES_AT_ONCE)]
    parts = [
        (cases[:, nodes], logs)
        for n in counts
        for cases, logs in [weighted_sample(network, n, random, case, likelihoods)]
    ]
    drawn, logs = np.concatenate([cases for cases, _ in parts]), np.concatenate([logs for _, logs in parts])
    weights = np.exp(logs - logs.max()) if np.isfinite(logs.max()) else np.zeros(samples)
    if (effective := weights.sum() ** 2 / max((weights**2).sum(), 1e-300)) < _FEWEST_EFFECTIVE:
        raise WardcastError(
            f"The evidence is so unlikely, or impossible, that {samples:,} samples are worth only {effective:.0f}. "
            "Take more, or use loopy belief propagation."
        )
    weights /= weights.sum()
    means, errors = np.zeros((2, structure.state_count))
    for column, node in enumerate(nodes):
        mean, squares = (np.bincount(drawn[:, column], own, structure.sizes[node]) for own in (weights, weights**2))
        variance = squares * (1 - mean) ** 2 + (squares.sum() - squares) * mean**2
        # A state that was never drawn is not thereby known to be impossible.
        least = 0 if case[node] != UNOBSERVED else 1 / effective
        means[structure.state_slice(node)], errors[structure.state_slice(node)] = (
            mean,
            np.maximum(np.sqrt(variance), least),
        )
    return means, errors, float(effective)


def _loopy(network: Network, tables: Sequence[int], case: States, likelihoods: Floats | None) -> Floats:
    """Loopy belief propagation (Murphy, Weiss and Jordan 1999), with damping. It is exact where there are no loops."""
    structure = network.structure
    own = np.ones(structure.state_count) if likelihoods is None else likelihoods.copy()
    for node in np.flatnonzero(case != UNOBSERVED).tolist():
        own[structure.state_slice(node)] = np.arange(structure.sizes[node]) == case[node]
    sent = {
        node: {table: np.ones(structure.sizes[node]) for table in tables if node in structure.families[table]}
        for node in tables
    }

    def belief(node: int, but: int = -1) -> Floats:
        product = own[structure.state_slice(node)]
        for message in (message for table, message in sent[node].items() if table != but):
            product = _normalised(product * message)
        return _normalised(product)

    for sweep in range(_MOST_SWEEPS):
        change = 0.0
        for table in tables[:: -1 if sweep % 2 else 1]:
            family, values = structure.families[table], network.table(structure.names[table])
            heard = [belief(node, table) for node in family]
            for axis, node in enumerate(family):
                others = [part for i, message in enumerate(heard) if i != axis for part in (message, [i])]
                operands: list[Any] = [values, range(len(family)), *others, [axis]]
                new = _normalised(np.einsum(*operands))
                change = max(change, float(np.abs(new - sent[node][table]).max()))
                sent[node][table] = new if sweep < 20 else (new + sent[node][table]) / 2
        if change < _SETTLED:
            for node in tables:
                own[structure.state_slice(node)] = belief(node)
            return own
    raise WardcastError(f"Loopy belief propagation did not settle in {_MOST_SWEEPS} sweeps. Use likelihood weighting.")


def _normalised(values: Floats) -> Floats:
    if not values.any():
        raise ImpossibleEvidenceError("The evidence is impossible: the network gives it probability 0.")
    scaled: Floats = values / values.sum()
    return scaled
