"""Each command, route and public function has a case in the sweep, or a stated reason why it has none."""

from itertools import chain

import pytest

from benchmarks.sweep import commands, coverage, functions, routes


@pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")
@pytest.mark.parametrize(
    ("list_names", "kind"),
    [(coverage.list_commands, commands), (coverage.list_routes, routes), (coverage.list_functions, functions)],
)
def test_everything_that_users_call_has_a_case_or_a_reason(list_names, kind):
    names = set(list_names())
    timed = {case.name for case in kind.CASES}
    excused = set(chain.from_iterable(kind.REASONS_FOR_NO_CASE.values()))
    assert sorted(names - timed - excused) == [], f"Add a case, or a reason, to {kind.__name__}."
    assert sorted(excused - (names - timed)) == [], "These reasons are for something that is gone, or has a case."
