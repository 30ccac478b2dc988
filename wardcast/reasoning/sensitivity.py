"""How a patient's risk depends on each parameter, and on each finding."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from wardcast.bayes import Network
from wardcast.bayes.importance import Importance, rate_factors
from wardcast.bayes.sensitivity import (
    ParameterEffect,
    Tornado,
    apply_proportional_covariation,
    check_spread,
    describe_cell,
    find_mirror_cells,
)
from wardcast.features.discretisation import MISSING
from wardcast.predictors.forecast import Readout
from wardcast.predictors.logistic_hazard.predictor import LogisticHazard
from wardcast.reasoning.subject import Subject

_NUDGE = 1e-6


class _Parameter(NamedTuple):
    name: str
    value: float
    scale: float  # what the spread is a share of
    moved: Callable[[float], Readout]  # its read-out, given another value


def tornado(subject: Subject, spread: float = 0.1, most: int = 15) -> Tornado:
    """Pick the parameters by their derivatives, then work out the risk at both ends of each."""
    check_spread(spread)
    moments, readouts, effects = subject.build_feature_batch(), subject.readouts, []
    for i, readout in enumerate(readouts):
        for name, value, scale, moved in (
            _odds_ratios(readout) if isinstance(readout, LogisticHazard) else _cells(subject, readout, most)
        ):
            others = (moved(value + share * scale) for share in (-spread, spread, -_NUDGE, _NUDGE))
            low, high, below, above = (
                subject.predict_risks(moments, [*readouts[:i], own, *readouts[i + 1 :]])[0] for own in others
            )
            if abs(high - low) > 1e-13:
                named = f"{readout.interval.name} {name}" if len(readouts) > 1 else name
                slope = (above - below) / (2 * _NUDGE * scale)
                effects.append(ParameterEffect(named, value, float(slope), float(low), float(high)))
    effects.sort(key=lambda one: -abs(one.at_high - one.at_low))
    return Tornado(
        f"{subject.outcome} within {subject.horizon}", float(subject.predict_risks(moments)[0]), spread, effects[:most]
    )


def _cells(subject: Subject, readout: Readout, most: int) -> Iterator[_Parameter]:
    network, step = readout.network, readout.reached[min(subject.horizon_index, len(readout.reached) - 1)]
    rows, scales = network.structure.rows, np.minimum(network.tables, 1 - network.tables)
    slopes = apply_proportional_covariation(network, readout.slopes(subject.build_feature_batch(), step))

    def moved(cell: int, value: float) -> Readout:
        tables = network.tables.copy()
        tables[rows == rows[cell]] *= (1 - value) / (1 - tables[cell])
        tables[cell] = value
        return replace(readout, network=Network(network.structure, tables))

    widths = np.where(find_mirror_cells(network.structure), 0, np.abs(slopes) * scales)
    for cell in (cell for cell in np.argsort(-widths)[:most].tolist() if widths[cell] > 1e-13):
        yield _Parameter(
            describe_cell(network, cell), float(network.tables[cell]), float(scales[cell]), partial(moved, cell)
        )


def _odds_ratios(readout: LogisticHazard) -> Iterator[_Parameter]:
    """Moving one leaves the hazard of a patient without that finding as it is."""
    logistic, coding = readout.logistic, readout.logistic.coding

    def moved(term: int, value: float) -> Readout:
        mean, place = logistic.weights.mean.copy(), len(coding.baseline) + term
        mean[0] += (log(value) - mean[place]) * logistic.centre[term]
        mean[place] = log(value)
        return replace(readout, logistic=replace(logistic, weights=replace(logistic.weights, mean=mean)))

    for term, (name, ratio) in enumerate(zip(coding.names, np.exp(logistic.effects[0]).tolist(), strict=True)):
        yield _Parameter(f"odds ratio of {name}", ratio, ratio, partial(moved, term))


def importance(subject: Subject) -> list[Importance]:
    """Rate each finding by the risk in its worst and best states, with the others as they are."""
    spec, states = subject.model.spec, subject.model.discretiser.states
    nodes = [node for node in subject.finding_nodes if not spec.nodes[node].elapsed]
    edits = [(node, i, state) for node in nodes for i, state in enumerate(states[node]) if state != MISSING]
    risk, *others = subject.predict_risks(
        subject.build_feature_batch([{}, *({node: i} for node, i, _ in edits)])
    ).tolist()
    risks: dict[str, dict[str, float]] = {}
    for (node, _, state), own in zip(edits, others, strict=True):
        risks.setdefault(node, {})[state] = own
    return rate_factors(risk, risks)
