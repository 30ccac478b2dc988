"""Watches each variable's feed as the clock passes the hours."""

import logging
from itertools import groupby

from sqlalchemy import Connection

from wardcast.model.feeds import HOURS_KEPT, FeedWatch, tally
from wardcast.model.times import HOUR, NEVER, format_instant
from wardcast.store import models, outages, slices
from wardcast.store.models import StoredModel

log = logging.getLogger("wardcast")


def watch_feeds(connection: Connection, stored: StoredModel, watched: int, now: int) -> bool:
    """Judge the hours since `watched`, and record the outages that begin or end. Return whether there was an hour."""
    model = stored.model
    until = (now - model.spec.monitoring.feeds.delay) // HOUR * HOUR  # late events have time to reach their slices
    if until <= watched or not model.layout.watched:
        return False
    since = max(watched, until - 4 * HOURS_KEPT * HOUR)
    first = 1 if model.spec.step else 0  # a baseline slice also holds what came before the episode
    closed = ((p, one) for p, one in slices.between(connection, stored.id, since, until) if one.findings)
    hours = groupby(((p, one) for p, one in closed if one.number >= first), lambda pair: pair[1].time // HOUR)
    if new := {hour: tally(model, list(own)) for hour, own in hours}:
        watch = FeedWatch(model, outages.recent_tallies(connection, stored.id), min(new) - 1)
        known = [entry.outage for entry in outages.every(connection, stored.id)]
        for hour, latest in new.items():
            for outage in list(watch.take(hour, latest, known)):
                outages.save(connection, stored.id, outage)
                known = [entry.outage for entry in outages.every(connection, stored.id)]
                if outage.until == NEVER:
                    message = "The feed of %s has been %s since %s. Risks are stale: see `wardcast feeds --help`."
                    log.warning(message, outage.variable, outage.kind, format_instant(outage.since))
                else:
                    log.info("The feed of %s is back.", outage.variable)
        outages.save_tallies(connection, stored.id, new)
    models.set_flags(connection, stored.id, watched=until)
    return True
