"""A failure is logged without its message, and a job that keeps failing is logged once."""

from threading import Event

from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log_failure


def test_a_failure_is_logged_by_its_type_and_not_its_message(caplog):
    log_failure("A request failed.", KeyError("patient-123"))
    [record] = caplog.records
    assert record.getMessage() == "A request failed."
    assert record.failure["error"] == "KeyError"
    assert "patient-123" not in repr(vars(record))


def test_a_periodic_job_outlives_its_failures_and_each_run_of_them_is_logged_once(caplog):
    calls_that_fail = [True, True, False, True, True]
    finished = Event()

    def job():
        if not calls_that_fail:
            finished.set()
        elif calls_that_fail.pop(0):
            raise OSError

    with run_periodically(0.001, job, "The job failed."):
        assert finished.wait(30)
    assert caplog.messages == ["The job failed.", "The job failed."]
