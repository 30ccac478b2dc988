"""Which version of a resource is current, whatever the order in which the versions arrive."""

from itertools import permutations

import pytest

from wardcast.records.deferred_references import FilingNumbers
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion, resolve_conflict
from wardcast.records.times import ALWAYS


def lactate(value, *, stage=ResourceStatus.FINAL, updated=None, issued=None, arrival=None, series=None, visit=None):
    """Return a version of one lactate result. With no value, it is a tombstone."""
    return Resource(
        key="Observation/1",
        version=ResourceVersion(updated, issued, None, stage, arrival),
        patient="p",
        facts=() if value is None else (Fact("lactate", value, 100, 200),),
        series=series,
        filing=FilingNumbers(visit) if visit else None,
    )


def current_values(versions):
    """Apply versions in turn, and return the values that are left."""
    current = {}
    for version in versions:
        current |= {resource.key: resource for resource in resolve_conflict(current, version)}
    return sorted(fact.value for resource in current.values() for fact in resource.facts)


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        pytest.param([lactate(1, updated=10), lactate(2, updated=30), lactate(3, updated=20)], [2], id="last updated"),
        pytest.param([lactate(1, stage=ResourceStatus.PRELIMINARY), lactate(2)], [2], id="final over preliminary"),
        pytest.param(
            [lactate(1, updated=10, stage=ResourceStatus.CORRECTED), lactate(2, updated=20)], [2], id="time over stage"
        ),
        pytest.param([lactate(1), lactate(None, stage=ResourceStatus.DELETED)], [], id="deleted"),
        pytest.param([lactate(1, arrival=(5, 0, 0, 0)), lactate(2, arrival=(6, 0, 0, 0))], [2], id="later arrival"),
    ],
)
def test_the_newest_version_wins_in_any_order(versions, expected):
    for ordering in permutations(versions):
        assert current_values(ordering) == expected


def test_of_two_equal_versions_in_a_file_the_later_wins():
    assert current_values([lactate(1), lactate(2)]) == [2]


def test_a_dead_letter_from_a_file_does_not_overturn_an_equal_version():
    assert current_values([lactate(1), lactate(2, arrival=(ALWAYS, 0, 0, 0))]) == [1]


def test_a_dead_letter_replaces_the_tombstone_that_its_refusal_left():
    tombstone = lactate(None, arrival=(5, 0, 7, 3))
    assert current_values([tombstone, lactate(2, arrival=(5, 0, 7, 1))]) == [2]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        pytest.param(lactate(2, issued=9, series=(1, 20)), [1, 2], id="a later sample"),
        pytest.param(lactate(2, issued=9, series=(2, 10)), [1, 2], id="another patient"),
        pytest.param(lactate(2, issued=9, series=(1, 20), stage=ResourceStatus.CORRECTED), [2], id="time corrected"),
        pytest.param(lactate(2, issued=9, series=(2, 10), stage=ResourceStatus.CORRECTED), [2], id="patient corrected"),
        pytest.param(lactate(2, issued=9, series=(2, 20), stage=ResourceStatus.CORRECTED), [1, 2], id="both differ"),
        pytest.param(
            lactate(None, issued=9, series=(2, 10), stage=ResourceStatus.WITHDRAWN, visit="V1"), [], id="visit moved"
        ),
        pytest.param(
            lactate(None, issued=9, series=(2, 10), stage=ResourceStatus.WITHDRAWN, visit="V2"), [1], id="other visit"
        ),
    ],
)
def test_a_reused_order_number_replaces_a_result_only_if_it_corrects_it(second, expected):
    first = lactate(1, issued=5, series=(1, 10), visit="V1")
    assert current_values([first, second]) == expected
    assert current_values([second, first]) == expected


def test_a_withdrawal_is_replayed_when_it_was_issued():
    assert lactate(2).known_time_range() == (200, 200)
    assert lactate(None, stage=ResourceStatus.WITHDRAWN, issued=500).known_time_range() == (500, ALWAYS)
    assert lactate(None, issued=500).known_time_range() == (ALWAYS, ALWAYS)
