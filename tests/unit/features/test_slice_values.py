"""What a patient's readings give in each slice, and what an outage of a feed takes away."""

import numpy as np
import pytest

from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.outages import Outage, merge_spans
from wardcast.features.run_batch import RunBatch
from wardcast.features.slice_runs import SliceRun
from wardcast.features.soft_evidence import ReportedCategory
from wardcast.features.withheld_findings import find_withheld_findings
from wardcast.records.facts import Fact
from wardcast.records.times import HOUR, MINUTE
from wardcast.spec.loading import parse_spec

MODEL = """
name: test
step: 1h
variables:
  icu: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: sepsis}
  pulse: {codes: pulse, unit: /min, range: [10, 350]}
  scan: {codes: scan, categories: {clear: clear, shadow: shadow}, prevalence: {clear: 0.5, shadow: 0.5}}
episode: {starts: icu, end: negative}
requires: [{any_of: pulse, within: 8h}]
nodes:
  last: {last: pulse, cuts: [100]}
  new: {new: pulse, cuts: [100]}
  since: {since: pulse, cuts: [2]}
  change: {change: pulse, cuts: [0]}
  mean: {mean: pulse, over: 3h, cuts: [100]}
  max: {max: pulse, over: 3h, cuts: [100]}
  count: {count: pulse, over: 3h, cuts: [1]}
  scan: {last: scan}
outcomes:
  sepsis: {variable: diagnosis, horizons: 6h, label_lag: 6h}
arcs: [{from: last, to: sepsis}]
"""
LAYOUT = Layout(parse_spec(MODEL, "test.yaml"))
CALCULATOR = NodeValueCalculator(LAYOUT)
NODES = list(LAYOUT.spec.nodes)


def pulse(minute, value, known=None):
    return Fact("pulse", value, minute * MINUTE, (known or minute) * MINUTE)


def run_of(*facts, slices=5):
    return SliceRun(facts_to_array(LAYOUT, facts), 0, range(slices))


def values_of(node, run):
    column = CALCULATOR.compute([run]).nodes[:, NODES.index(node)]
    return [None if np.isnan(value) else value for value in column.tolist()]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("last", [None, 120, 80, 80, 80]),
        ("new", [None, 120, 80, None, None]),
        ("since", [None, 0, 0, 1, 2]),
        ("change", [None, None, -40, -40, -40]),
        ("mean", [None, 120, 100, 100, 80]),
        ("max", [None, 120, 120, 120, 80]),
        ("count", [0, 1, 2, 2, 1]),
    ],
)
def test_each_statistic_follows_the_readings(node, expected):
    assert values_of(node, run_of(pulse(90, 80), pulse(30, 120))) == expected


def test_a_result_is_seen_once_it_is_known_and_is_as_old_as_its_sample():
    assert values_of("since", run_of(pulse(30, 120, known=150))) == [None, None, None, 2, 3]


def test_one_artefact_among_a_monitors_readings_moves_nothing():
    assert values_of("max", run_of(pulse(58, 80), pulse(59, 82), pulse(60, 250), slices=2)) == [None, 82]


def test_of_two_readings_the_later_counts():
    assert values_of("last", run_of(pulse(59, 82), pulse(60, 250), slices=2)) == [None, 250]


def test_an_unfinished_slice_with_no_new_reading_keeps_the_history_of_the_one_before():
    run = run_of(pulse(30, 120), slices=2)._replace(as_of=70 * MINUTE)
    assert values_of("since", run) == [None, 0, 0]


@pytest.mark.parametrize(("probability", "stored"), [(None, 1.0), (0.0, 1.25), (0.5, 1.5), (1.0, 1.75)])
def test_a_reported_category_keeps_its_storage_format(probability, stored):
    assert ReportedCategory(1, probability).encode() == stored
    assert ReportedCategory.decode(stored) == (1, probability)


def test_a_classifiers_report_is_soft_evidence_unless_a_category_is_sure():
    reports = [Fact("scan", ReportedCategory(*report).encode(), 0, 0) for report in [(0, 0.2), (1, 0.8)]]
    run = run_of(*reports, slices=1)
    likelihoods = CALCULATOR.compute([run]).soft_evidence[0]["scan"]
    assert values_of("scan", run) == [None]
    assert likelihoods["shadow"] / likelihoods["clear"] == pytest.approx(4)

    overruled = run_of(*reports, Fact("scan", 0.0, 0, 0), slices=1)
    assert values_of("scan", overruled) == [0]
    assert CALCULATOR.compute([overruled]).soft_evidence == [{}]


def withhold(run, kind, since, until):
    values = CALCULATOR.compute([run])
    outage = Outage("pulse", kind, since * HOUR, raised=(since + 1) * HOUR, usual=[1.0], until=until * HOUR)
    withheld = find_withheld_findings(LAYOUT, RunBatch.from_runs([run]), values.nodes, values.required, [outage])
    return withheld and withheld.by_run[0]


def test_a_silent_feed_withholds_counts_at_once_and_the_last_value_after_a_day():
    withheld = withhold(run_of(pulse(60, 80), slices=30), "silent", 2, 100)
    assert withheld.nodes[:, NODES.index("count")].argmax() == 2
    assert withheld.nodes[:, NODES.index("last")].argmax() == 26
    assert withheld.blocked.argmax() == 10  # when the required pulse is over 8 hours old
    assert withheld.variables == ("pulse",)


def test_a_shifted_value_is_withheld_until_another_replaces_it():
    withheld = withhold(run_of(pulse(60, 80), pulse(150, 300), pulse(360, 85), slices=8), "shifted", 2, 4)
    assert np.flatnonzero(withheld.nodes[:, NODES.index("last")]).tolist() == [2, 3, 4, 5]


def test_a_later_outage_withholds_nothing():
    assert withhold(run_of(pulse(60, 80)), "silent", 50, 60) is None


def test_spans_that_overlap_or_touch_are_merged():
    assert merge_spans([(8, 9), (1, 4), (2, 3), (4, 6)]) == [(1, 6), (8, 9)]
