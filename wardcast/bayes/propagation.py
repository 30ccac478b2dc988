"""Runs a compiled circuit over cases. Queries, filtering, smoothing and expected counts all come here."""

from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States, compiled
from wardcast.bayes.circuit import Circuit
from wardcast.errors import WardcastError

_RESCALE_BELOW = 1e-30
_NO_COUNTS, _NO_LIKELIHOODS = np.empty(0), np.empty((0, 0))


class ImpossibleEvidenceError(WardcastError):
    """The network gives the evidence probability zero, so no posterior exists."""


class Propagated(NamedTuple):
    marginals: Floats  # per case: the posterior of every node that is not fixed, side by side
    forward: Floats  # per case: the message that reaches the `after` ports
    backward: Floats  # per case: the message that reaches the `before` ports
    counts: Floats  # the weighted sum of every family's posterior or, for `slopes`, of the slope of `log_evidence`
    log_evidence: Floats  # per case


def propagate(
    circuit: Circuit,
    tables: Floats,
    cases: States,
    before: Floats | None = None,
    after: Floats | None = None,
    *,
    chained: bool = False,
    weights: Floats | None = None,
    likelihoods: Floats | None = None,
    slopes: bool = False,
) -> Propagated:
    """Condition on each case in turn. If `chained`, a case's forward message is the next one's `before`.

    `likelihoods` gives each case a factor for each state of each node that is not fixed.
    """
    n, width, structure = len(cases), circuit.blocks[-1], circuit.structure
    ports = np.ones((n, 2 * width))
    if before is not None:
        ports[:, :width] = before
    if after is not None:
        ports[:, width:] = after
    marginals = np.zeros((n, structure.state_offsets[-1]))
    counts = _NO_COUNTS if weights is None else np.zeros(structure.size)
    logs = np.zeros(n)
    impossible = _sweep(
        circuit.leaves, circuit.shifts, circuit.products, circuit.axes, circuit.blocks,
        structure.state_offsets, tables, cases, ports, chained,
        _NO_COUNTS if weights is None else weights, marginals, counts,
        np.empty((2, circuit.cells)), _NO_LIKELIHOODS if likelihoods is None else likelihoods, slopes, logs,
    )  # fmt: skip
    if impossible >= 0:
        seen = [
            f"{node.name}={node.states[state]}"
            for node, state in zip(structure.nodes, cases[impossible], strict=True)
            if state != UNOBSERVED
        ]
        raise ImpossibleEvidenceError(
            f"The evidence is impossible: the network gives {', '.join(seen) or 'it'} probability 0. "
            "Check the evidence, or give the tables a prior with no zeros."
        )
    return Propagated(marginals, ports[:, width:], ports[:, :width], counts, logs)


@compiled
def _sweep(
    leaves: Ints, shifts: Ints, products: Ints, axes: Ints, blocks: Ints, state_offsets: Ints,
    tables: Floats, cases: States, ports: Floats, chained: bool,
    weights: Floats, marginals: Floats, counts: Floats, memory: Floats, likelihoods: Floats, slopes: bool, logs: Floats,
) -> int:  # fmt: skip
    """Replace each row of `ports` by the messages that reach it. Return the first impossible case, or -1."""
    value, slope = memory[0], memory[1]
    width, root, soft = blocks[-1], len(value) - 1, len(likelihoods) > 0
    shift = np.empty(cases.shape[1], np.int64)
    scale = np.empty(len(products))
    position = np.zeros(cases.shape[1] + 1, np.int64)
    for t in range(len(cases)):
        for node in range(len(shift)):
            shift[node] = 0
        for s in range(len(shifts)):
            shift[shifts[s, 0]] += shifts[s, 2] * cases[t, shifts[s, 1]]
        for i in range(len(value)):
            value[i] = slope[i] = 0.0
        for i in range(len(leaves)):
            node, state = leaves[i, 1], leaves[i, 2]
            if state < 0 or cases[t, node] == UNOBSERVED or cases[t, node] == state:
                value[i] = tables[leaves[i, 0] + shift[node]]
                if soft and state >= 0:
                    value[i] *= likelihoods[t, state_offsets[node] + state]
        for i in range(2 * width):
            value[len(leaves) + i] = ports[t - 1, width + i] if chained and t and i < width else ports[t, i]
        value[len(leaves) + 2 * width] = 1.0

        for p in range(len(products)):
            _contract(value, value, products[p], axes, position, 0.0)
            start, end = products[p, 2], products[p, 2] + products[p, 3]
            peak = 0.0
            for i in range(start, end):
                peak = max(peak, value[i])
            if peak == 0.0:
                return t
            scale[p] = 1.0
            if peak < _RESCALE_BELOW:  # long evidence must not underflow into "impossible"
                scale[p] = 1.0 / peak
                logs[t] += np.log(peak)
                for i in range(start, end):
                    value[i] *= scale[p]
        slope[root] = 1.0 / value[root]
        logs[t] += np.log(value[root])
        for p in range(len(products) - 1, -1, -1):
            _contract(value, slope, products[p], axes, position, scale[p])

        for i in range(len(leaves)):
            node, state = leaves[i, 1], leaves[i, 2]
            if state >= 0:
                marginals[t, state_offsets[node] + state] += value[i] * slope[i]
            if len(counts) and (state < 0 or cases[t, node] == UNOBSERVED or cases[t, node] == state):
                factor = likelihoods[t, state_offsets[node] + state] if soft and state >= 0 else 1.0
                counts[leaves[i, 0] + shift[node]] += weights[t] * (factor if slopes else value[i]) * slope[i]
        for side in (0, width):
            for block in range(len(blocks) - 1):
                total = 0.0
                for i in range(side + blocks[block], side + blocks[block + 1]):
                    total += slope[len(leaves) + i]
                for i in range(side + blocks[block], side + blocks[block + 1]):
                    ports[t, i] = slope[len(leaves) + i] / total if total else 0.0
    return -1


@compiled
def _contract(value: Floats, slope: Floats, product: Ints, axes: Ints, position: Ints, scale: float) -> None:
    """With `scale` 0, add left x right into the result. Otherwise pass the result's slope back to both."""
    left, right, result, first, inner = product[0], product[1], product[2], product[4], product[5] - 1
    length, to_left, to_right, to_result = axes[inner, 0], axes[inner, 1], axes[inner, 2], axes[inner, 3]
    while True:
        if scale == 0.0:
            for i in range(length):
                value[result + i * to_result] += value[left + i * to_left] * value[right + i * to_right]
        else:
            for i in range(length):
                passed = slope[result + i * to_result] * scale
                slope[left + i * to_left] += passed * value[right + i * to_right]
                slope[right + i * to_right] += passed * value[left + i * to_left]
        axis = inner - 1
        while axis >= first:  # step the outer axes like an odometer
            step = 1 if position[axis - first] + 1 < axes[axis, 0] else 1 - axes[axis, 0]
            position[axis - first] += step
            left += step * axes[axis, 1]
            right += step * axes[axis, 2]
            result += step * axes[axis, 3]
            if step == 1:
                break
            axis -= 1
        if axis < first:
            return
