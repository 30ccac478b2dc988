"""Publishes a simulated ward to Kafka in real time, for `wardcast simulate`."""

import time
from collections.abc import Callable
from contextlib import suppress

from wardcast.app.demo.simulated_feed import DEMO_MODEL, load_sepsis_scenario
from wardcast.app.workflows.publishing import open_event_sender
from wardcast.errors import WardcastError
from wardcast.records.times import DAY, wall_clock_time
from wardcast.service.logs import log
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATED_ID_PREFIX, SimulatedWard
from wardcast.store.database import EmptyStoreError, open_store
from wardcast.store.records import patients

_DAYS_OF_HISTORY = 2


def publish_simulated_ward(location: str, on_live: Callable[[str], None]) -> None:
    """Publish the ward's last two days, call `on_live` with the topic's name, then publish each second until stopped.

    The store is the one that the services write to. It is only read, to refuse one that holds real patients.
    """
    with suppress(EmptyStoreError), open_store(location) as store, store.read() as connection:
        if patients.any_without_prefix(connection, SIMULATED_ID_PREFIX):
            raise WardcastError(f"{store.name} holds patients who are not simulated. Its model would learn from both.")
    scenario = load_sepsis_scenario()
    spec = load_model_source(DEMO_MODEL, with_parameters=False).spec
    last_midnight = wall_clock_time() // DAY * DAY
    ward = SimulatedWard(spec, scenario, start=last_midnight - _DAYS_OF_HISTORY * DAY)
    with open_event_sender() as sender:
        sender.send(ward.advance_to(wall_clock_time()))
        log.info("Publishing %d simulated beds to %s.", scenario.beds, sender.topic)
        on_live(sender.topic)
        while True:
            time.sleep(1)
            sender.send(ward.advance_to(wall_clock_time()))
