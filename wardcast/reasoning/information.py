"""Ranks what to measure next for a patient, by the value of the information that each test would give."""

from collections.abc import Mapping

import numpy as np

from wardcast.bayes.information import InformationValue, check_costs, net_benefit, rank_tests
from wardcast.errors import WardcastError
from wardcast.features.discretisation import MISSING
from wardcast.predictors.abilities import Explainable
from wardcast.reasoning.subject import Subject


def next_tests(
    subject: Subject, costs: Mapping[str, float] | None = None, threshold: float | None = None
) -> list[InformationValue]:
    """Rank the measurements that the patient lacks, the most useful first.

    Gains and `costs` are in units of net benefit (one true positive), for someone who acts on a risk above `threshold`.
    By default that is the present risk, where a test is worth most.
    """
    costs = costs or {}
    check_costs(costs, list(subject.model.spec.variables))
    predictor = subject.predictor
    if not isinstance(predictor, Explainable):
        raise WardcastError(f"The read-out of {subject.outcome} cannot say what a test might show.")
    [risk] = subject.predict_risks(subject.build_feature_batch())
    node_by_test = _find_unmeasured_tests(subject)
    joints = []
    for node in node_by_test.values():
        results = [number for number, state in enumerate(subject.model.discretiser.states[node]) if state != MISSING]
        joints.append(predictor.joint_with_result(subject, node, results, risk))
    if threshold is None:
        threshold = min(max(risk, 1e-9), 1 - 1e-9)
    all_joints = np.concatenate([np.empty((2, 0)), *joints], axis=1)
    result_counts = [joint.shape[1] for joint in joints]
    return rank_tests(list(node_by_test), all_joints, result_counts, net_benefit(threshold), costs)


def _find_unmeasured_tests(subject: Subject) -> dict[str, str]:
    """Return each Observation that has no value and is no treatment, with the first node that would hold its value."""
    spec = subject.model.spec
    node_by_test: dict[str, str] = {}
    for node in subject.finding_nodes:
        variable_name = spec.nodes[node].last or spec.nodes[node].new
        if not variable_name:
            continue
        variable = spec.variables[variable_name]
        finding = subject.evidence.get(node)
        is_unmeasured = finding == MISSING or not isinstance(finding, str)
        if variable.resource == "Observation" and not variable.treatment and is_unmeasured:
            node_by_test.setdefault(variable_name, node)
    return node_by_test
