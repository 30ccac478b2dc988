"""Jobs that run side by side give their results, and their errors, in order."""

from threading import Event

import pytest

from wardcast.errors import WardcastError
from wardcast.studies.fitting.threads import run_in_threads


def test_results_come_in_the_order_of_the_jobs_though_a_later_one_ends_first():
    has_second_run = Event()
    assert list(run_in_threads([lambda: has_second_run.wait(30), has_second_run.set, lambda: 3])) == [True, None, 3]


def test_the_first_jobs_error_is_raised_though_a_later_one_fails_first():
    has_second_run = Event()

    def fail_late():
        has_second_run.wait(30)
        raise WardcastError("first")

    def fail_early():
        has_second_run.set()
        raise IndexError("second")

    with pytest.raises(WardcastError, match="first"):
        list(run_in_threads([fail_late, fail_early]))
