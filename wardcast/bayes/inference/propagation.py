"""Runs a compiled circuit over cases. Queries, filtering, smoothing and expected counts all come here.

The forward pass multiplies the factors out to the probability of the evidence. The backward pass is reverse-mode
differentiation of its log: the derivatives in the indicators give posteriors, those in the ports give messages, and
those in the tables give the gradient.

An *indicator* is the factor that holds one node's evidence. A *port* is one that the caller fills, such as with a
filter's belief. The *flat tables* are all the probability tables, end to end. `circuit` explains the rest.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy import uintp  # as an index, it spares the test for a negative one

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States, inlined, kernel
from wardcast.bayes.inference.circuit import (
    END_AXIS,
    FIRST_AXIS,
    INDICATOR,
    KIND,
    LEAF_KINDS,
    LEFT,
    LEFT_STRIDE,
    LENGTH,
    PORT,
    PRODUCT,
    RIGHT,
    RIGHT_STRIDE,
    SIZE,
    START,
    STRIDE,
    TABLE,
    VARIABLE,
    Circuit,
    IndexRows,
)
from wardcast.errors import WardcastError

_RESCALE_BELOW = 1e-30
_MAX_AXES = 32  # more than a product within MAX_CELLS can have
_ALL_POSSIBLE = -1

# An empty array tells the kernel that an input is absent, or that an output is not wanted.
_NO_STARTS = np.empty(0, np.bool_)
_NO_VALUES = np.empty(0)
_NO_ROWS = np.empty((0, 0))


class ImpossibleEvidenceError(WardcastError):
    """The network gives the evidence probability zero, so no posterior exists."""


class PropagationResult(NamedTuple):
    """All that one run of a circuit gives. Each port's part of a message adds up to 1."""

    marginals: Floats  # (cases, state_count): the posterior of each asked node, and 0 elsewhere
    forward: Floats  # (cases, width): the message that reaches the `after` ports
    backward: Floats  # (cases, width): the message that reaches the `before` ports
    gradient: Floats  # of `log_evidence` in each cell of the flat tables, summed over the cases by their weights
    log_evidence: Floats  # (cases,): the log probability of each case's evidence


def propagate(
    circuit: Circuit,
    tables: Floats,
    cases: States,
    before: Floats | None = None,
    after: Floats | None = None,
    *,
    chained: bool = False,
    is_start: Mask = _NO_STARTS,
    weights: Floats | None = None,
    likelihoods: Floats | None = None,
) -> PropagationResult:
    """Run a circuit on the flat `tables` for each validated case. An impossible one raises `ImpossibleEvidenceError`.

    - `before` and `after` fill the ports, for all cases or for each. By default the ports hold ones.
    - If `chained`, a case's forward message is the next one's `before`, which makes a filter. It begins afresh at
      each `is_start`, if that is given.
    - `weights` has one for each case. The gradient is computed only if it is given.
    - `likelihoods` is soft evidence on the asked nodes, of shape (cases, state_count).
    """
    width = circuit.width
    ports = _fill_ports(len(cases), width, before)
    if after is not None:
        ports[:, width:] = after
    marginals = np.zeros((len(cases), circuit.structure.state_count))
    log_evidence = np.empty(len(cases))
    gradient = _NO_VALUES if weights is None else np.zeros(circuit.structure.size)
    _run(
        circuit,
        tables,
        cases,
        wanted_kinds=PORT | INDICATOR | (0 if weights is None else TABLE),
        likelihoods=likelihoods,
        weights=weights,
        chained=chained,
        is_start=is_start,
        ports=ports,
        marginals=marginals,
        gradient=gradient,
        log_evidence=log_evidence,
    )
    return PropagationResult(marginals, ports[:, width:], ports[:, :width], gradient, log_evidence)


def propagate_marginals(circuit: Circuit, tables: Floats, case: States, likelihoods: Floats | None) -> Floats:
    """Return `propagate(...).marginals[0]` for a circuit with no ports and an array of one case, with less work."""
    marginals = np.zeros((1, circuit.structure.state_count))
    _run(circuit, tables, case, wanted_kinds=INDICATOR, likelihoods=likelihoods, marginals=marginals)
    return marginals[0]  # type: ignore[no-any-return]


def propagate_chain(circuit: Circuit, tables: Floats, cases: States, before: Floats) -> Floats:
    """Return `propagate(..., chained=True).forward`, with less work."""
    ports = _fill_ports(len(cases), circuit.width, before)
    _run(circuit, tables, cases, wanted_kinds=PORT, chained=True, ports=ports)
    return ports[:, circuit.width :]


def propagate_chains(circuit: Circuit, tables: Floats, cases: States, is_start: Mask, before: Floats) -> Floats:
    """Return `propagate_chain` of chains end to end. One begins at each `is_start`, from that row of `before`."""
    ports = _fill_ports(len(cases), circuit.width, before)
    _run(circuit, tables, cases, wanted_kinds=PORT, chained=True, is_start=is_start, ports=ports)
    return ports[:, circuit.width :]


def _fill_ports(case_count: int, width: int, before: Floats | None) -> Floats:
    """Return each case's `before` ports and then its `after` ports, with ones where nothing is given."""
    ports = np.empty((case_count, 2 * width))
    ports.fill(1.0)
    if before is not None:
        ports[:, :width] = before
    return ports


def _run(
    circuit: Circuit,
    tables: Floats,
    cases: States,
    wanted_kinds: int,
    likelihoods: Floats | None = None,
    weights: Floats | None = None,
    chained: bool = False,
    is_start: Mask = _NO_STARTS,
    ports: Floats = _NO_ROWS,
    marginals: Floats = _NO_ROWS,
    gradient: Floats = _NO_VALUES,
    log_evidence: Floats = _NO_VALUES,
) -> None:
    """Allocate the working memory and call the kernel, which writes its results in the last four arrays."""
    memory = np.empty((2, circuit.cells))
    positions = np.zeros(len(circuit.factors) + _MAX_AXES, np.int64)
    impossible_case = _sweep(
        circuit.factors, circuit.axes, circuit.blocks, tables, cases,
        _NO_ROWS if likelihoods is None else likelihoods, _NO_VALUES if weights is None else weights,
        wanted_kinds, chained, is_start, memory, positions, ports, marginals, gradient, log_evidence,
    )  # fmt: skip
    if impossible_case != _ALL_POSSIBLE:
        states = cases[impossible_case].tolist()
        findings = [circuit.structure.label(node, state) for node, state in enumerate(states) if state != UNOBSERVED]
        raise ImpossibleEvidenceError(
            f"The evidence is impossible: the network gives {', '.join(findings) or 'it'} probability 0. "
            "Check the evidence, or give the tables a prior with no zeros."
        )


@kernel
def _sweep(
    factors: IndexRows, axes: IndexRows, blocks: Ints, tables: Floats, cases: States,
    likelihoods: Floats, weights: Floats,
    wanted_kinds: int, chained: bool, is_start: Mask, memory: Floats, positions: Ints,
    ports: Floats, marginals: Floats, gradient: Floats, log_evidence: Floats,
) -> int:  # fmt: skip
    """Run both passes for each case. Return the first impossible case, or `_ALL_POSSIBLE`.

    Each case's `ports` are replaced by the messages that reach them. `memory` has the value of each working cell,
    and the derivative of the log evidence in it. `positions` holds where each factor starts for the case in hand,
    and then the counters of `_multiply_add`.
    """
    values = memory[0]
    derivatives = memory[1]
    width = blocks[-1]
    root = len(values) - 1  # the last product: the probability of the evidence, apart from rescaling
    first_port_cell = factors[0, START] - 2 * width
    values[factors[0, START]] = 1.0
    for row in range(len(cases)):
        carries_on = chained and row > 0 and not (len(is_start) > 0 and is_start[row])
        for i in range(2 * width):
            values[first_port_cell + i] = ports[row - 1, width + i] if carries_on and i < width else ports[row, i]
            derivatives[first_port_cell + i] = 0.0

        log_scale = _pass_forwards(factors, axes, tables, cases, likelihoods, row, values, derivatives, positions)
        if log_scale == -np.inf:
            return row
        if len(log_evidence):
            log_evidence[row] = log_scale + log(values[root])

        derivatives[root] = 1.0 / values[root]
        _pass_backwards(
            factors, axes, tables, weights, row, wanted_kinds, values, derivatives, positions, marginals, gradient
        )

        for port in range(2 * (len(blocks) - 1)):  # each block's `before` port, then its `after` port
            start = blocks[port // 2] + port % 2 * width
            end = blocks[port // 2 + 1] + port % 2 * width
            total = 0.0
            for i in range(start, end):
                total += derivatives[first_port_cell + i]
            for i in range(start, end):
                ports[row, i] = derivatives[first_port_cell + i] / total if total else 0.0
    return _ALL_POSSIBLE


@inlined
def _pass_forwards(
    factors: IndexRows, axes: IndexRows, tables: Floats, cases: States, likelihoods: Floats, row: int,
    values: Floats, derivatives: Floats, positions: Ints,
) -> float:  # fmt: skip
    """Work out every factor for one case, and clear the derivatives.

    Return the log of all that rescaling has divided the products by, or minus infinity if the case is impossible.
    """
    log_scale = 0.0
    for factor in range(len(factors)):
        kind = factors[factor, KIND]
        start = factors[factor, START]
        end = start + factors[factor, SIZE]
        positions[factor] = start
        if kind == TABLE:  # move to the part of the table that the fixed nodes select
            for axis in range(factors[factor, FIRST_AXIS], factors[factor, END_AXIS]):
                positions[factor] += axes[axis, STRIDE] * cases[row, axes[axis, VARIABLE]]
        elif kind == INDICATOR:
            state = cases[row, factors[factor, LEFT]]
            for i in range(start, end):
                is_allowed = (state == UNOBSERVED) | (state == i - start)
                values[i] = is_allowed * (likelihoods[row, i] if len(likelihoods) else 1.0)
                derivatives[i] = 0.0
        elif kind == PRODUCT:
            left = factors[factor, LEFT]
            right = factors[factor, RIGHT]
            for i in range(start, end):
                values[i] = derivatives[i] = 0.0
            _multiply_add(
                values, positions[factor], STRIDE, 1.0,
                tables if factors[left, KIND] == TABLE else values, positions[left], LEFT_STRIDE,
                tables if factors[right, KIND] == TABLE else values, positions[right], RIGHT_STRIDE,
                axes, factors[factor, FIRST_AXIS], factors[factor, END_AXIS], positions,
            )  # fmt: skip
            # Rescale a product whose cells are all tiny, so that long evidence does not underflow into "impossible".
            values[start - 1] = 1.0  # its scale
            largest = 0.0
            cell = end
            while cell > start and largest < _RESCALE_BELOW:
                cell -= 1
                largest = values[cell] if values[cell] > largest else largest
            if largest == 0.0:
                return -np.inf
            if largest < _RESCALE_BELOW:
                log_scale += log(largest)
                for i in range(start - 1, end):
                    values[i] /= largest
    return log_scale


@inlined
def _pass_backwards(
    factors: IndexRows, axes: IndexRows, tables: Floats, weights: Floats, row: int, wanted_kinds: int,
    values: Floats, derivatives: Floats, positions: Ints, marginals: Floats, gradient: Floats,
) -> None:  # fmt: skip
    """Pass derivatives from each product to its operands, but only on the way to the wanted kinds of factor."""
    for factor in range(len(factors) - 1, 0, -1):
        start = positions[factor]
        if factors[factor, KIND] & INDICATOR & wanted_kinds:
            end = start + factors[factor, SIZE]
            total = 0.0
            for i in range(start, end):
                total += values[i] * derivatives[i]
            for i in range(start, end):  # the total is 1 but for rounding, which must not take a certainty past 1
                marginals[row, i] = values[i] * derivatives[i] / total
        elif factors[factor, KIND] == PRODUCT:
            for side in range(2):  # the left operand, then the right
                operand = factors[factor, LEFT + side]
                other = factors[factor, RIGHT - side]
                if factors[operand, LEAF_KINDS] & wanted_kinds:
                    is_table = factors[operand, KIND] == TABLE
                    _multiply_add(
                        gradient if is_table else derivatives, positions[operand], LEFT_STRIDE + side,
                        values[start - 1] * (weights[row] if is_table else 1.0),
                        derivatives, start, STRIDE,
                        tables if factors[other, KIND] == TABLE else values, positions[other], RIGHT_STRIDE - side,
                        axes, factors[factor, FIRST_AXIS], factors[factor, END_AXIS], positions,
                    )  # fmt: skip


@inlined
def _multiply_add(
    sums: Floats, sum_cell: int, sum_column: int, scale: float,
    xs: Floats, x_cell: int, x_column: int,
    ys: Floats, y_cell: int, y_column: int,
    axes: IndexRows, first_axis: int, end_axis: int, counters: Ints,
) -> None:  # fmt: skip
    """Add `scale * xs * ys` to `sums`, over every combination of the states of `axes[first_axis:end_axis]`.

    Each array comes with its first cell, and the column of `axes` that has its strides. The outer axes are counted
    in the last entries of `counters`, which start and end at 0.
    """
    length = axes[first_axis, LENGTH]
    sum_stride = axes[first_axis, sum_column]
    x_stride = axes[first_axis, x_column]
    y_stride = axes[first_axis, y_column]
    axis = first_axis
    while axis < end_axis:
        if sum_stride:
            for i in range(length):
                term = scale * xs[uintp(x_cell + i * x_stride)] * ys[uintp(y_cell + i * y_stride)]
                sums[uintp(sum_cell + i * sum_stride)] += term
        else:  # the innermost axis is summed out
            total = 0.0
            for i in range(length):
                total += xs[uintp(x_cell + i * x_stride)] * ys[uintp(y_cell + i * y_stride)]
            sums[uintp(sum_cell)] += scale * total
        axis = first_axis + 1
        while axis < end_axis:  # step the outer axes like an odometer: advance one, or wind it back and carry
            counter = first_axis - axis
            step = 1 if counters[counter] + 1 < axes[axis, LENGTH] else -counters[counter]
            counters[counter] += step
            sum_cell += step * axes[axis, sum_column]
            x_cell += step * axes[axis, x_column]
            y_cell += step * axes[axis, y_column]
            if step == 1:
                break
            axis += 1
