"""How a patient's risk depends on each parameter, and on each finding."""

from dataclasses import replace

import numpy as np

from wardcast.bayes import Network
from wardcast.bayes.sensitivity import Effect, Importance, Tornado, cell_name, check_spread, covaried, mirrored, rated
from wardcast.model.readouts import Readout
from wardcast.model.states import MISSING
from wardcast.reasoning.subject import Subject


def tornado(subject: Subject, spread: float = 0.1, most: int = 15) -> Tornado:
    """Pick the parameters by their derivatives, then work out the risk at both ends of each."""
    check_spread(spread)
    moments, readouts, candidates = subject.moments(), subject.readouts, []
    [risk] = subject.risks(moments).tolist()
    for i, readout in enumerate(readouts):
        step, cells = readout.reached[min(subject.place, len(readout.reached) - 1)], readout.network.tables
        others = (1 - risk) / max(1 - readout.risks(moments)[0, step], 1e-300)
        slopes = others * covaried(readout.network, readout.slopes(moments, step))
        widths = np.where(mirrored(readout.interval.structure), 0, np.abs(slopes) * np.minimum(cells, 1 - cells))
        candidates += [(widths[cell], i, cell, slopes[cell]) for cell in np.argsort(-widths)[:most].tolist()]
    effects = []
    for width, i, cell, slope in sorted(candidates, reverse=True)[:most]:
        readout = readouts[i]
        value, name = float(readout.network.tables[cell]), cell_name(readout.network, cell)
        moved = (_moved(readout, cell, value + sign * spread * min(value, 1 - value)) for sign in (-1, 1))
        low, high = (float(subject.risks(moments, [*readouts[:i], own, *readouts[i + 1 :]])[0]) for own in moved)
        if width > 1e-13:
            effects.append(
                Effect(f"{readout.interval.name} {name}" if len(readouts) > 1 else name, value, float(slope), low, high)
            )
    effects.sort(key=lambda one: -abs(one.at_high - one.at_low))
    return Tornado(f"{subject.outcome} within {subject.horizon}", risk, spread, effects)


def _moved(readout: Readout, cell: int, value: float) -> Readout:
    structure, tables = readout.interval.structure, readout.network.tables.copy()
    tables[structure.rows == structure.rows[cell]] *= (1 - value) / (1 - tables[cell])
    tables[cell] = value
    return replace(readout, network=Network(structure, tables))


def importance(subject: Subject) -> list[Importance]:
    """Rate each finding by the risk in its worst and best states, with the others as they are."""
    spec, states = subject.model.spec, subject.model.state_map.states
    nodes = [node for node in subject.nodes if not spec.nodes[node].elapsed]
    edits = [(node, i, state) for node in nodes for i, state in enumerate(states[node]) if state != MISSING]
    risk, *others = subject.risks(subject.moments([{}, *({node: i} for node, i, _ in edits)])).tolist()
    risks: dict[str, dict[str, float]] = {}
    for (node, _, state), own in zip(edits, others, strict=True):
        risks.setdefault(node, {})[state] = own
    return rated(risk, risks)
