"""Changes to alerts reach a real webhook on loopback, whatever it answers at first. The tests move the clock."""

import base64
import hmac
import json
import time
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from tests.support.identity_provider import listening
from wardcast.app.doctor import CheckStatus, run_checks
from wardcast.cli.main import app
from wardcast.service.settings import Settings
from wardcast.serving.alerts.delivery import open_destinations
from wardcast.store.alerting import alerts, deliveries
from wardcast.store.database import open_store

OLD_KEY = b"o" * 32
NEW_KEY = b"n" * 32


class Ward(ExitStack):
    """A store, a receiver that answers by `status`, and Wardcast's deliveries between the two."""

    def __init__(self, location, monkeypatch):
        super().__init__()
        self.location = str(location)
        self.store = self.enter_context(open_store(self.location, updating=True))
        self.status = lambda change, request: 204
        self.headers = []
        self.taken = []
        self.requests = 0
        self._nanoseconds = time.time_ns()
        monkeypatch.setattr(time, "time_ns", lambda: self._nanoseconds)
        self.url = self.enter_context(listening(self._receive))
        self.restart()

    def _receive(self, request, body):
        change = json.loads(body)
        request.body = body
        self.requests += 1
        if (status := self.status(change, request)) < 300:
            self.taken.append((change["alert"]["id"], change["change"]))
        return status, None, *self.headers

    def restart(self, keys=(OLD_KEY,), path="/"):
        secret = ",".join(f"whsec_{base64.b64encode(key).decode()}" for key in keys)
        settings = Settings(webhooks=self.url + path, webhook_secret=secret)
        [self._destination] = self.enter_context(open_destinations(self.store, settings))

    def change(self, alert_id, kind="raised"):
        alert = alerts.Alert(alert_id, "pulse", "risk", "2025-01-01T00:00:00Z", "High.", "ICU", patient=f"p-{alert_id}")
        with self.store.write() as connection:
            alerts.record_change(connection, alert, kind, "a nurse")

    def wait(self, seconds, step=0.5):
        for _ in range(round(seconds / step)):
            self._nanoseconds += int(step * 1e9)
            self._destination.deliver_due_changes()

    def command(self, *arguments):
        result = CliRunner().invoke(app, [*arguments, "--store", self.location, "--json"], catch_exceptions=False)
        return json.loads(result.stdout)


@pytest.fixture
def ward(tmp_path, monkeypatch):
    with Ward(tmp_path / "ward.db", monkeypatch) as started:
        yield started


def test_changes_arrive_once_and_in_order_while_nothing_fails(ward):
    changes = [("a", "raised"), ("b", "raised"), ("a", "acknowledged"), ("b", "cleared"), ("a", "cleared")]
    for change in changes:
        ward.change(*change)
    ward.wait(2)
    assert ward.taken == changes


@pytest.mark.parametrize("status", [301, 400, 409, 410, 413, 422, 500, 503])
def test_any_answer_but_2xx_is_retried_even_after_a_restart(ward, status):
    ward.status = lambda *_: status
    ward.change("a")
    ward.change("a", "acknowledged")
    ward.wait(300, step=30)
    ward.restart()
    ward.status = lambda *_: 200
    ward.wait(90, step=30)
    assert ward.taken == [("a", "raised"), ("a", "acknowledged")]


def check_that_one_bad_message_blocks_nothing(ward, status):
    ward.status = lambda change, _: status if change["change"] == "snoozed" else 204
    for change in [("a", "raised"), ("a", "snoozed"), ("a", "reminded"), ("b", "raised")]:
        ward.change(*change)
    ward.wait(1)
    assert ward.taken == [("a", "raised"), ("b", "raised")]
    ward.wait(10)
    assert ward.taken[2:] == [("a", "reminded")]
    ward.status = lambda *_: 204
    ward.wait(60, step=30)
    assert ward.taken[3:] == [("a", "snoozed")]


@pytest.mark.parametrize("status", [400, 500])
def test_one_bad_message_blocks_neither_other_alerts_nor_its_own_reminder(ward, status):
    check_that_one_bad_message_blocks_nothing(ward, status)


def test_the_outbox_works_in_postgresql(database, monkeypatch):
    with Ward(database, monkeypatch) as ward:
        check_that_one_bad_message_blocks_nothing(ward, 400)
        check_that_a_mended_address_takes_over(ward)


def test_a_new_alert_goes_ahead_of_a_backlog_of_retries(ward):
    ward.status = lambda change, _: 204 if change["alert"]["id"] == "new" else 422
    for number in range(20):
        ward.change(f"refused-{number}")
    ward.wait(10)
    ward.change("new")
    ward.wait(60, step=60)  # by when every retry is due
    assert ward.taken == [("new", "raised")]


def test_a_receiver_that_asks_for_a_pause_gets_it(ward):
    ward.status = lambda *_: 429
    ward.headers = [("Retry-After", "30")]
    ward.change("a")
    ward.change("b")
    ward.wait(29)
    assert ward.requests == 1
    ward.status = lambda *_: 204
    ward.wait(3)
    assert sorted(ward.taken) == [("a", "raised"), ("b", "raised")]


@pytest.mark.parametrize("receivers_key", [OLD_KEY, NEW_KEY])
def test_a_receiver_with_either_secret_takes_messages_during_a_rotation(ward, receivers_key):
    def verify(_, request):
        signed = "{webhook-id}.{webhook-timestamp}.".format_map(request.headers).encode() + request.body
        expected = "v1," + base64.b64encode(hmac.digest(receivers_key, signed, "sha256")).decode()
        return 204 if expected in request.headers["webhook-signature"].split(" ") else 400

    ward.status = verify
    ward.restart(keys=[NEW_KEY, OLD_KEY])
    ward.change("a")
    ward.wait(1)
    assert ward.taken == [("a", "raised")]


def check_that_a_mended_address_takes_over(ward):
    ward.taken.clear()
    ward.status = lambda _, request: 204 if request.path == "/right" else 404
    ward.change("failed")
    ward.wait(1)
    ward.change("raised during the restart")
    ward.restart(path="/right")
    ward.wait(1)
    assert ward.taken == [("failed", "raised"), ("raised during the restart", "raised")]
    assert ward.command("alerts", "undelivered") == []


def test_a_mended_address_takes_over_what_the_wrong_one_missed(ward):
    check_that_a_mended_address_takes_over(ward)


def test_an_operator_sees_what_is_failing_and_may_give_up_on_it(ward, caplog):
    ward.status = lambda *_: 400
    ward.change("a")
    ward.wait(2)
    assert caplog.text.count("did not reach webhook 1: HTTP 400") == 1
    assert ward.command("alerts", "undelivered") == [
        {"destination": "webhook 1", "number": 1, "alert": "a", "attempts": 2, "problem": "HTTP 400"}
    ]
    findings = run_checks(["icu-sepsis"], ward.location, "127.0.0.1")
    assert [finding.verdict for finding in findings if finding.check == "alerts"] == [CheckStatus.PROBLEM]
    assert ward.command("alerts", "undelivered", "--discard", "1") == []
    ward.wait(120, step=60)
    assert ward.requests == 2


def test_an_erased_patients_message_is_not_sent_again(ward):
    ward.status = lambda *_: 400
    ward.change("a")
    ward.wait(0.5)
    with ward.store.write() as connection:
        alerts.remove_patient(connection, ["p-a"])
    ward.wait(120, step=60)
    with ward.store.read() as connection:
        assert (ward.requests, deliveries.list_failed(connection)) == (1, [])
