"""Runs the services in processes of their own, on real servers."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from uuid import uuid4

import httpx
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy.exc import DBAPIError

from deploy.native.server import free_ports
from tests.support import processes
from tests.support.identity_provider import EVERYTHING, bearing
from wardcast.ingest.transport.kafka_publishing import publish_in_order
from wardcast.records.times import ALWAYS, wall_clock_time
from wardcast.service.kafka.publisher import KafkaPublisher
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.service.logs import silence_kafka_loggers
from wardcast.service.settings import Settings
from wardcast.store.database import open_store
from wardcast.store.feeds import partitions
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.registry import models

FAULTY = [sys.executable, "-m", "tests.support.distributed.faulty_command"]


class Service:
    def __init__(self, name, command, env, log, port):
        self.name, self._command, self._env, self._log = name, command, env, log
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        if env.get("WARDCAST_TOKENS"):
            self.http.headers.update(bearing(EVERYTHING))
        self.start()

    def start(self, **more):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env | more)

    def is_ready(self):
        assert self.process.poll() is None, self.log()
        with suppress(httpx.TransportError):
            return self.http.get("/ready").status_code == 200

    def send(self, number):
        self.process.send_signal(number)

    def stop(self, number=signal.SIGTERM):
        self.send(number)
        return self.process.wait(60)

    def log(self):
        return self._log.read_text()

    def owned(self):
        return self.metric("wardcast_partitions_owned")

    def metric(self, name, **labels):
        samples = (
            s for family in text_string_to_metric_families(self.http.get("/metrics").text) for s in family.samples
        )
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def close(self):
        self.stop(signal.SIGKILL)
        self.http.close()


class Cluster(ExitStack):
    def __init__(self, stack, folder, **settings):
        super().__init__()
        silence_kafka_loggers()
        self.stack, self.folder, self.services, name = stack, folder, [], f"t{uuid4().hex[:12]}"
        settings = {
            "kafka": stack.kafka.address,
            "store": stack.postgres.create_database(name),
            "redis": stack.redis.url,
            "topics": name,
            "partitions": 4,
            "model": "icu-sepsis",
            "clock": "events",
            "patience": "6s",
        } | settings
        self.env = {f"WARDCAST_{key.upper()}": str(value) for key, value in settings.items()}
        self.settings = Settings(**{key: value for key, value in settings.items() if key in Settings.model_fields})

    def __exit__(self, kind, *rest):
        for service in self.services:  # pytest shows this if the test failed
            print(f"--- {service.name}\n{service.log()[-6000:]}", file=sys.stderr)
        return super().__exit__(kind, *rest)

    def start(self, name, faults=None, **env):
        """`faults` is what `faulty.py` takes."""
        [port], log = free_ports(1), self.folder / f"{name}-{uuid4().hex[:6]}.log"
        command = [*(processes.COMMAND if faults is None else FAULTY), "run", name, "--port", str(port)]
        env = processes.environment(**self.env | env, FAULTS=json.dumps(faults))
        self.services.append(service := self.enter_context(closing(Service(name, command, env, log, port))))
        return service

    def up(self, *names, **options):
        """Start services at the same moment, and wait until they are ready and have shared out the partitions."""
        started = [self.start(name, **options) for name in names]
        self.balance()
        return started

    def running(self, *names):
        return [s for s in self.services if s.process.poll() is None and (s.name in names or not names)]

    def balance(self):
        live = self.running()
        processes.wait_for(lambda: all(service.is_ready() for service in live) or time.sleep(0.2))
        for name in ("ingest", "updater"):
            if workers := [service for service in live if service.name == name]:
                processes.wait_for(lambda own=workers: self._shared_out(own) or time.sleep(0.2))

    def _shared_out(self, workers):
        counts = [worker.owned() for worker in workers]
        return sum(counts) == self.settings.partitions and max(counts) - min(counts) <= 1

    def run(self, *arguments, ok=True, **env):
        return processes.run_json(*arguments, ok=ok, **self.env | env)

    @cached_property
    def store(self):
        return self.enter_context(open_store(self.env["WARDCAST_STORE"]))

    @cached_property
    def publisher(self):
        with open_topic_admin(self.settings) as topics:
            topics.ensure_topic(TopicKind.EVENTS)
        return self.enter_context(closing(KafkaPublisher(self.settings, TopicKind.EVENTS, linger_ms=50)))

    def publish(self, events, rate=None):
        bodies = (event if isinstance(event, bytes) else json.dumps(event).encode() for event in events)
        publish_in_order(self.publisher, self.settings.partitions, bodies, rate)

    def progress(self, number=0):
        """Return how far the model has come, and each topic's partitions."""
        with self.store.read() as connection:
            own = models.load_lineage(connection, models.list_names(connection)[number])[-1]
            return models.load_progress(connection, own), {
                t: partitions.load_for_topic(connection, own, t) for t in TopicKind
            }

    def drain(self, seconds=120, since=None):
        """Wait until all that has been published is in the risks, the clock has followed, and patients are rescored."""
        events_clock = self.env["WARDCAST_CLOCK"] == "events"

        def has_reached(applied, clock):
            time.sleep(0.1)
            with suppress(DBAPIError):
                reached, rows = self.progress()
                if reached.applied >= applied and reached.clock >= clock:
                    return [row.time for row in rows[TopicKind.EVENTS]]
            return []

        for _ in range(2):
            moment = since or wall_clock_time()
            # The time to reach is read once, since a feed that is still running keeps ahead of the clock.
            latest = max(processes.wait_for(partial(has_reached, moment, ALWAYS), seconds))
            if events_clock:
                processes.wait_for(partial(has_reached, moment, latest), seconds)
