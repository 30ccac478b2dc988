"""What to measure next for a patient."""

from collections.abc import Mapping

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.evidence import drop_evidence, encode_evidence
from wardcast.bayes.information import InformationValue, check_costs, net_benefit, rank_tests
from wardcast.features.discretisation import MISSING
from wardcast.predictors.forecast import WeightedNaiveBayes
from wardcast.reasoning.subject import Subject


def rank_next_tests(
    subject: Subject, costs: Mapping[str, float] | None = None, threshold: float | None = None
) -> list[InformationValue]:
    """Rank the variables that have no value. A gain is in true positives, for one who acts on a risk above `threshold`.

    By default that is the risk now, where a test is worth most.
    """
    spec, tests = subject.model.spec, dict[str, str]()
    check_costs(costs or {}, list(spec.variables))
    for name in subject.finding_nodes:
        bound, state = spec.nodes[name].last or spec.nodes[name].new, subject.evidence.get(name)
        is_test = bound and spec.variables[bound].resource == "Observation" and not spec.variables[bound].treatment
        if bound and is_test and (state == MISSING or not isinstance(state, str)):
            tests.setdefault(bound, name)
    [risk] = subject.predict_risks(subject.build_feature_batch())
    joints = [(_weighted if subject.is_weighted else _exact)(subject, node, risk) for node in tests.values()]
    utilities = net_benefit(min(max(risk, 1e-9), 1 - 1e-9) if threshold is None else threshold)
    joint = np.concatenate([np.empty((2, 0)), *joints], axis=1)
    return rank_tests(list(tests), joint, [own.shape[1] for own in joints], utilities, costs or {})


def _results(subject: Subject, node: str) -> list[int]:
    return [i for i, state in enumerate(subject.model.discretiser.states[node]) if state != MISSING]


def _exact(subject: Subject, node: str, risk: float) -> Floats:
    """Return the joint distribution of the outcome and the result, given that there is one."""
    network, results = subject.readouts[0].network, _results(subject, node)
    evidence = {name: own for name, own in subject.evidence.items() if name in network.structure.names}
    [case], soft = encode_evidence(
        network.structure, [evidence if node in subject.soft_evidence else drop_evidence(evidence, node)]
    )
    chances = network.joint([node], case, soft)[results]
    risks = subject.predict_risks(subject.build_feature_batch([{node: i} for i in results]))
    joint: Floats = np.array([1 - risks, risks]) * chances / chances.sum()
    return joint


def _weighted(subject: Subject, node: str, risk: float) -> Floats:
    """Results differ in their likelihood ratios as the read-out's odds do. Being ordered does not count."""
    readout, results = subject.readouts[0], _results(subject, node)
    assert isinstance(readout, WeightedNaiveBayes)
    index = readout.interval.structure.index(node)
    family, [case] = readout.interval.structure.families[index], readout.interval.to_cases(subject.findings[None])
    given = [case[parent] for parent in family[1:-1]]
    if family[0] != 0 or UNOBSERVED in given:
        return np.array([[1 - risk], [risk]])
    well = readout.network.table(node)[(0, *given)][results]
    hazards = readout.hazards(subject.build_feature_batch([{node: result} for result in results]).findings)
    ill = well * hazards / (1 - hazards)
    return np.array([(1 - risk) * well / well.sum(), risk * ill / ill.sum()])
