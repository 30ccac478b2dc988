"""Checks what every explanation promises, from the model file and the answer alone."""

import pytest

from tests.support.oracles.networks import log_odds
from wardcast.spec.clinical import find_worse_direction


def assert_adds_up(explanation):
    """Assert that the contributions lead from the baseline to the risk, and each is the sum of its findings."""
    total = log_odds(explanation.probability) - log_odds(explanation.baseline)
    assert sum(part.log_odds for part in explanation.contributions) == pytest.approx(total, abs=1e-8)
    assert sum(explanation.totals.values()) == pytest.approx(total, abs=1e-8)
    for part in explanation.contributions:
        assert sum(finding.log_odds for finding in part.findings) == pytest.approx(part.log_odds, abs=1e-10)
        terms = [breakdown.terms[part.name] for breakdown in explanation.sums]
        if terms and (min(terms) > 0 or max(terms) < 0):
            assert part.log_odds * terms[0] > 0
    for breakdown in explanation.sums:
        assert breakdown.intercept + sum(breakdown.terms.values()) == pytest.approx(breakdown.log_odds, abs=1e-8)


def assert_no_abnormal_value_lowers_the_risk(subject, explanation):
    """Assert that of each contribution and finding that reads an ordered variable whose latest value is abnormal."""
    spec = subject.model.spec
    values = dict(zip(spec.nodes, subject.values.tolist(), strict=True))
    abnormal_variables = {
        node.last
        for name, node in spec.nodes.items()
        if node.last and is_outside(values[name], spec.variables[node.last].normal)
    }
    for part in explanation.contributions:
        for finding in part.findings:
            reads_abnormal = not abnormal_variables.isdisjoint(spec.nodes[finding.node].variables)
            is_abnormal = reads_abnormal or is_outside(values[finding.node], finding.normal)
            if part.kind == "patient" and is_abnormal and find_worse_direction(spec, finding.node):
                assert finding.log_odds >= 0, finding
                assert part.log_odds >= 0, part


def is_outside(value, normal):
    """Return whether a value, which may be NaN, is outside a range, which may be None."""
    return normal is not None and (value < normal[0] or value > normal[1])
