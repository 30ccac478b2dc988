"""Compares what a `Pipeline` has stored with what `findings_and_labels` works out the slow way."""

import pytest

from tests.support.feeds import fhir
from tests.support.oracles import findings_and_labels
from wardcast.records.times import HOUR


def assert_matches_oracle(run, cases):
    """Assert that a pipeline's findings and net lessons are those that the patients in `cases` have at its clock."""
    now = (run.updater.clock - fhir.ORIGIN) / HOUR
    expected_findings = {}
    expected_lessons = {}
    for case in cases:
        findings_by_hour, labels = findings_and_labels.expected(run.model, case, now)
        for hour, findings in findings_by_hour.items():
            expected_findings[case.who, fhir.at(hour)] = findings
        for (hour, interval), (label, weight) in labels.items():
            expected_lessons[case.who, fhir.at(hour), interval, findings_by_hour[hour], label] = weight
    assert run.findings() == expected_findings
    assert run.lessons() == pytest.approx(expected_lessons, abs=1e-6)
