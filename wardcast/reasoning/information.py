"""What to measure next for a patient."""

from collections.abc import Mapping

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.evidence import observe, without
from wardcast.bayes.information import Worth, check_costs, net_benefit, ranked
from wardcast.model.readouts import Weighted
from wardcast.model.states import MISSING
from wardcast.reasoning.subject import Subject


def next_tests(
    subject: Subject, costs: Mapping[str, float] | None = None, threshold: float | None = None
) -> list[Worth]:
    """Rank the variables that have no value. A gain is in true positives, for one who acts on a risk above `threshold`.

    By default that is the risk now, where a test is worth most.
    """
    spec, tests = subject.model.spec, dict[str, str]()
    check_costs(costs or {}, list(spec.variables))
    for name in subject.nodes:
        bound, state = spec.nodes[name].last or spec.nodes[name].new, subject.evidence.get(name)
        is_test = bound and spec.variables[bound].resource == "Observation" and not spec.variables[bound].treatment
        if bound and is_test and (state == MISSING or not isinstance(state, str)):
            tests.setdefault(bound, name)
    [risk] = subject.risks(subject.moments())
    joints = [(_weighted if subject.is_weighted else _exact)(subject, node, risk) for node in tests.values()]
    utilities = net_benefit(min(max(risk, 1e-9), 1 - 1e-9) if threshold is None else threshold)
    joint = np.concatenate([np.empty((2, 0)), *joints], axis=1)
    return ranked(list(tests), joint, [own.shape[1] for own in joints], utilities, costs or {})


def _results(subject: Subject, node: str) -> list[int]:
    return [i for i, state in enumerate(subject.model.state_map.states[node]) if state != MISSING]


def _exact(subject: Subject, node: str, risk: float) -> Floats:
    """Return the joint distribution of the outcome and the result, given that there is one."""
    network, results = subject.readouts[0].network, _results(subject, node)
    evidence = {name: own for name, own in subject.evidence.items() if name in network.structure.names}
    [case], soft = observe(network.structure, [evidence if node in subject.soft else without(evidence, node)])
    chances = network.joint([node], case, soft)[results]
    risks = subject.risks(subject.moments([{node: i} for i in results]))
    joint: Floats = np.array([1 - risks, risks]) * chances / chances.sum()
    return joint


def _weighted(subject: Subject, node: str, risk: float) -> Floats:
    """Results differ in their likelihood ratios as the read-out's odds do. Being ordered does not count."""
    readout, results = subject.readouts[0], _results(subject, node)
    assert isinstance(readout, Weighted)
    index = readout.interval.structure.index(node)
    family, [case] = readout.interval.structure.families[index], readout.interval.cases(subject.findings[None])
    given = [case[parent] for parent in family[1:-1]]
    if family[0] != 0 or UNOBSERVED in given:
        return np.array([[1 - risk], [risk]])
    well = readout.network.table(node)[(0, *given)][results]
    hazards = readout.hazards(subject.moments([{node: result} for result in results]).findings)
    ill = well * hazards / (1 - hazards)
    return np.array([(1 - risk) * well / well.sum(), risk * ill / ill.sum()])
