"""Switches a `Pipeline`'s alerts on and off, and lists what became of them."""

from tests.support.feeds import fhir
from wardcast.records.times import HOUR, parse_instant
from wardcast.store.alerting import alerts
from wardcast.updater.engine.alerting import set_alerting


def switch_alerts(run, on=True):
    """Turn a pipeline's alerts on or off, and return the pipeline."""
    with run.store.write() as connection:
        set_alerting(connection, run.stored, "a nurse", enabled=on)
    return run


def list_alert_changes(run):
    """Return (kind of change, hour at which its alert was raised) for every change to an alert, oldest first."""
    with run.store.read() as connection:
        entries = alerts.list_changes_after(connection, 0, 100_000)
    return [(entry.change, (parse_instant(entry.alert.raised) - fhir.ORIGIN) / HOUR) for entry in entries]
