"""Runs a compiled circuit over cases. Queries, filtering, smoothing and expected counts all come here."""

from math import log
from typing import NamedTuple

import numpy as np
from numpy import uintp  # as an index, it spares the test for a negative one

from wardcast.arrays import UNOBSERVED, Floats, Ints, States, inlined, kernel
from wardcast.bayes.inference.circuit import (
    END,
    FIRST,
    HOLDS,
    IN_LEFT,
    IN_RIGHT,
    INDICATOR,
    KIND,
    LEFT,
    LENGTH,
    OWN,
    PORT,
    PRODUCT,
    RIGHT,
    SIZE,
    START,
    TABLE,
    VARIABLE,
    Circuit,
    IndexRows,
)
from wardcast.errors import WardcastError

_RESCALE_BELOW = 1e-30
_WHEELS = 32  # more axes than a product within MAX_CELLS can have
_NONE, _NO_ROWS = np.empty(0), np.empty((0, 0))


class ImpossibleEvidenceError(WardcastError):
    """The network gives the evidence probability zero, so no posterior exists."""


class PropagationResult(NamedTuple):
    marginals: Floats  # per case: the posterior of each node that is asked for, in its place among all states
    forward: Floats  # per case: the message that reaches the `after` ports
    backward: Floats  # per case: the message that reaches the `before` ports
    gradient: Floats  # of `log_evidence` in each cell of the tables, summed over the cases by their weights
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
) -> PropagationResult:
    """Condition on each case in turn. If `chained`, a case's forward message is the next one's `before`.

    `likelihoods` gives each case a factor for each state of each node that is asked for.
    """
    n, width, structure = len(cases), circuit.width, circuit.structure
    ports, marginals, logs = _ports(n, width, before), np.zeros((n, structure.state_count)), np.empty(n)
    if after is not None:
        ports[:, width:] = after
    slopes = _NONE if weights is None else np.zeros(structure.size)
    _run(
        circuit, tables, cases, _NO_ROWS if likelihoods is None else likelihoods, _NONE if weights is None else weights,
        PORT | INDICATOR | (0 if weights is None else TABLE), chained, ports, marginals, slopes, logs,
    )  # fmt: skip
    return PropagationResult(marginals, ports[:, width:], ports[:, :width], slopes, logs)


def propagate_marginals(circuit: Circuit, tables: Floats, case: States, likelihoods: Floats | None) -> Floats:
    """Return `propagate(...).marginals[0]` for a circuit with no ports and an array of one case, with less work."""
    marginals, soft = np.zeros((1, circuit.structure.state_count)), _NO_ROWS if likelihoods is None else likelihoods
    _run(circuit, tables, case, soft, _NONE, INDICATOR, False, _NO_ROWS, marginals, _NONE, _NONE)
    return marginals[0]  # type: ignore[no-any-return]


def propagate_chain(circuit: Circuit, tables: Floats, cases: States, before: Floats) -> Floats:
    """Return `propagate(..., chained=True).forward`, with less work."""
    ports = _ports(len(cases), circuit.width, before)
    _run(circuit, tables, cases, _NO_ROWS, _NONE, PORT, True, ports, _NO_ROWS, _NONE, _NONE)
    return ports[:, circuit.width :]


def _ports(count: int, width: int, before: Floats | None) -> Floats:
    ports = np.empty((count, 2 * width))
    ports.fill(1.0)
    if before is not None:
        ports[:, :width] = before
    return ports


def _run(
    circuit: Circuit, tables: Floats, cases: States, likelihoods: Floats, weights: Floats, wanted: int, chained: bool,
    ports: Floats, marginals: Floats, slopes: Floats, logs: Floats,
) -> None:  # fmt: skip
    structure, factors, axes, blocks, _, cells = circuit
    memory, places = np.empty((2, cells)), np.zeros(len(factors) + _WHEELS, np.int64)
    impossible = _sweep(
        factors, axes, blocks, tables, cases, likelihoods, weights, wanted, chained, memory, places, ports, marginals,
        slopes, logs,
    )  # fmt: skip
    if impossible >= 0:
        seen = [structure.label(*own) for own in enumerate(cases[impossible].tolist()) if own[1] != UNOBSERVED]
        raise ImpossibleEvidenceError(
            f"The evidence is impossible: the network gives {', '.join(seen) or 'it'} probability 0. "
            "Check the evidence, or give the tables a prior with no zeros."
        )


@kernel
def _sweep(
    factors: IndexRows, axes: IndexRows, blocks: Ints, tables: Floats, cases: States, likelihoods: Floats, weights: Floats,
    wanted: int, chained: bool, memory: Floats, places: Ints, ports: Floats, marginals: Floats, slopes: Floats,
    logs: Floats,
) -> int:  # fmt: skip
    """Replace each case's `ports` by the messages that reach them. Return the first impossible case, or -1.

    The backward pass reaches only the `wanted` kinds of factor. `places` holds where each factor starts for the
    case in hand, and then an odometer.
    """
    value, slope = memory[0], memory[1]
    width, root = blocks[-1], len(value) - 1
    states, value[factors[0, START]] = factors[0, START] - 2 * width, 1.0
    for t in range(len(cases)):
        for i in range(2 * width):
            value[states + i] = ports[t - 1, width + i] if chained and t and i < width else ports[t, i]
            slope[states + i] = 0.0
        lost = 0.0
        for f in range(len(factors)):
            kind, start, left, right = factors[f, KIND], factors[f, START], factors[f, LEFT], factors[f, RIGHT]
            end, places[f] = start + factors[f, SIZE], start
            if kind == TABLE:
                for axis in range(factors[f, FIRST], factors[f, END]):
                    places[f] += axes[axis, OWN] * cases[t, axes[axis, VARIABLE]]
            elif kind == INDICATOR:
                for i in range(start, end):
                    fits = (cases[t, left] == UNOBSERVED) | (cases[t, left] == i - start)
                    value[i], slope[i] = fits * (likelihoods[t, i] if len(likelihoods) else 1.0), 0.0
            elif kind == PRODUCT:
                for i in range(start, end):
                    value[i] = slope[i] = 0.0
                _contract(
                    value, places[f], OWN, 1.0,
                    tables if factors[left, KIND] == TABLE else value, places[left], IN_LEFT,
                    tables if factors[right, KIND] == TABLE else value, places[right], IN_RIGHT,
                    axes, factors[f, FIRST], factors[f, END], places,
                )  # fmt: skip
                peak, value[start - 1] = 0.0, 1.0
                while end > start and peak < _RESCALE_BELOW:
                    end -= 1
                    peak = value[end] if value[end] > peak else peak
                if peak == 0.0:
                    return t
                if peak < _RESCALE_BELOW:  # long evidence must not underflow into "impossible"
                    lost += log(peak)
                    for i in range(start - 1, start + factors[f, SIZE]):
                        value[i] /= peak
        slope[root] = 1.0 / value[root]
        if len(logs):
            logs[t] = lost + log(value[root])

        for f in range(len(factors) - 1, 0, -1):
            start = places[f]
            if factors[f, KIND] & INDICATOR & wanted:
                end, total = start + factors[f, SIZE], 0.0
                for i in range(start, end):
                    total += value[i] * slope[i]
                for i in range(start, end):  # the total is 1 but for rounding, which must not take a certainty past 1
                    marginals[t, i] = value[i] * slope[i] / total
            for side in range(2 * (factors[f, KIND] == PRODUCT)):
                one, other = factors[f, LEFT + side], factors[f, RIGHT - side]
                if factors[one, HOLDS] & wanted:
                    is_table = factors[one, KIND] == TABLE
                    _contract(
                        slopes if is_table else slope, places[one], IN_LEFT + side,
                        value[start - 1] * (weights[t] if is_table else 1.0),
                        slope, start, OWN,
                        tables if factors[other, KIND] == TABLE else value, places[other], IN_RIGHT - side,
                        axes, factors[f, FIRST], factors[f, END], places,
                    )  # fmt: skip
        for block in range(2 * (len(blocks) - 1)):
            start, end = blocks[block // 2] + block % 2 * width, blocks[block // 2 + 1] + block % 2 * width
            total = 0.0
            for i in range(start, end):
                total += slope[states + i]
            for i in range(start, end):
                ports[t, i] = slope[states + i] / total if total else 0.0
    return -1


@inlined
def _contract(
    sums: Floats, s: int, in_sums: int, gain: float, xs: Floats, x: int, in_xs: int, ys: Floats, y: int, in_ys: int,
    axes: IndexRows, first: int, end: int, wheels: Ints,
) -> None:  # fmt: skip
    """Add `gain * xs * ys` to `sums` over some axes. Each array comes with its first cell and its column of strides."""
    length, to_sum, to_x, to_y = axes[first, LENGTH], axes[first, in_sums], axes[first, in_xs], axes[first, in_ys]
    axis = first
    while axis < end:
        if to_sum:
            for i in range(length):
                sums[uintp(s + i * to_sum)] += gain * xs[uintp(x + i * to_x)] * ys[uintp(y + i * to_y)]
        else:
            total = 0.0
            for i in range(length):
                total += xs[uintp(x + i * to_x)] * ys[uintp(y + i * to_y)]
            sums[uintp(s)] += gain * total
        axis = first + 1
        while axis < end:  # step the outer axes like an odometer
            step = 1 if wheels[first - axis] + 1 < axes[axis, LENGTH] else -wheels[first - axis]
            wheels[first - axis] += step
            s, x, y = s + step * axes[axis, in_sums], x + step * axes[axis, in_xs], y + step * axes[axis, in_ys]
            if step == 1:
                break
            axis += 1
