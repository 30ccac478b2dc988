"""Runs Wardcast's services in processes of their own, on real Kafka, PostgreSQL and Redis servers."""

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
from tests.support.processes import open_client
from wardcast.ingest.transport.kafka_publishing import publish_in_order
from wardcast.records.times import ALWAYS, wall_clock_time
from wardcast.service.kafka.bulk_publisher import BulkPublisher
from wardcast.service.kafka.publisher import KafkaPublisher
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.service.logs import silence_kafka_loggers
from wardcast.service.settings import Settings
from wardcast.store.database import open_store
from wardcast.store.feeds import partitions
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.registry import models

FAULTY_COMMAND = [sys.executable, "-m", "tests.support.distributed.faulty_command"]
POLL_SECONDS = 0.2
"""The pause between requests to a service that is being waited for, so that they do not slow it down."""


class Service:
    """One service's process, which a test may signal, stop and start again. `http` is a client for its port."""

    def __init__(self, name, command, env, log, port):
        self.name = name
        self._command = command
        self._env = env
        self._log_path = log
        self.http = open_client(f"http://127.0.0.1:{port}")
        if env.get("WARDCAST_TOKENS"):
            self.http.headers.update(bearing(EVERYTHING))
        self.start()

    def start(self, **extra_env):
        """Start a new process on the same port and log file, without waiting for it to be ready."""
        with self._log_path.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env | extra_env)

    def is_ready(self):
        """Return whether `/ready` says that it is. Fail if the process has exited."""
        assert self.process.poll() is None, self.log()
        try:
            return self.http.get("/ready").status_code == 200
        except httpx.TransportError:
            return False

    def send(self, signal_number):
        """Send the process a signal."""
        self.process.send_signal(signal_number)

    def stop(self, signal_number=signal.SIGTERM):
        """Send a signal, wait for the process to end, and return its exit code."""
        self.send(signal_number)
        return self.process.wait(60)

    def log(self):
        """Return all that the service has printed, over all its restarts."""
        return self._log_path.read_text()

    def owned(self):
        """Return how many Kafka partitions this worker owns."""
        return self.metric("wardcast_partitions_owned")

    def metric(self, name, **labels):
        """Return the sum of a Prometheus metric's samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def close(self):
        """Kill the process, and close the client."""
        self.stop(signal.SIGKILL)
        self.http.close()


class Cluster(ExitStack):
    """A new database and new topics on a `Stack`'s servers, and the services that a test starts on them.

    Each keyword argument is a setting: `clock="wall"` gives every service `WARDCAST_CLOCK=wall`. Logs go in `folder`.
    """

    def __init__(self, stack, folder, **settings):
        super().__init__()
        silence_kafka_loggers()
        self.stack = stack
        self.folder = folder
        self.services = []
        unique_name = f"t{uuid4().hex[:12]}"
        defaults = {
            "kafka": stack.kafka.address,
            "store": stack.postgres.create_database(unique_name),
            "redis": stack.redis.url,
            "topics": unique_name,
            "partitions": 4,
            "model": "icu-sepsis",
            "clock": "events",
            "patience": "6s",
        }
        settings = defaults | settings
        self.env = {f"WARDCAST_{key.upper()}": str(value) for key, value in settings.items()}
        self.settings = Settings(**{key: value for key, value in settings.items() if key in Settings.model_fields})

    def __exit__(self, *exception):
        for service in self.services:  # pytest shows this if the test failed
            print(f"--- {service.name}\n{service.log()[-6000:]}", file=sys.stderr)
        return super().__exit__(*exception)

    def start(self, name, faults=None, **env):
        """Start one service and return it, without waiting. `faults` is the JSON that `faulty_command.py` takes."""
        [port] = free_ports(1)
        log_path = self.folder / f"{name}-{uuid4().hex[:6]}.log"
        program = processes.COMMAND if faults is None else FAULTY_COMMAND
        command = [*program, "run", name, "--port", str(port)]
        env = processes.environment(**self.env | env, FAULTS=json.dumps(faults))
        service = self.enter_context(closing(Service(name, command, env, log_path, port)))
        self.services.append(service)
        return service

    def up(self, *names, **options):
        """Start services at the same moment, and return them once they are ready and have shared out the partitions."""
        started = [self.start(name, **options) for name in names]
        self.balance()
        return started

    def running(self, *names):
        """Return the services with these names, or with any name if none is given, whose processes are alive."""
        alive = [service for service in self.services if service.process.poll() is None]
        return [service for service in alive if service.name in names or not names]

    def balance(self):
        """Wait until every running service is ready, and each kind of worker has shared out the partitions evenly."""
        alive = self.running()
        processes.wait_for(lambda: all(service.is_ready() for service in alive), pause=POLL_SECONDS)
        for name in ("ingest", "updater"):
            workers = [service for service in alive if service.name == name]
            if workers:
                processes.wait_for(partial(self._are_balanced, workers), pause=POLL_SECONDS)

    def run(self, *arguments, ok=True, **env):
        """Run a command with the cluster's settings, and return its JSON output."""
        return processes.run_json(*arguments, ok=ok, **self.env | env)

    @cached_property
    def store(self):
        """The services' store, opened for the test to read."""
        return self.enter_context(open_store(self.env["WARDCAST_STORE"]))

    @cached_property
    def publisher(self):
        """A publisher to the events topic, which is made if no service has made it yet."""
        self._ensure_events_topic()
        return self.enter_context(closing(KafkaPublisher(self.settings, TopicKind.EVENTS, linger_ms=50)))

    @cached_property
    def _bulk_publisher(self):
        self._ensure_events_topic()
        return self.enter_context(closing(BulkPublisher(self.settings, TopicKind.EVENTS)))

    def _ensure_events_topic(self):
        with open_topic_admin(self.settings) as topics:
            topics.ensure_topic(TopicKind.EVENTS)

    def publish(self, events, rate=None):
        """Publish FHIR resources or bytes straight to the events topic, at most `rate` a second."""
        bodies = (event if isinstance(event, bytes) else json.dumps(event).encode() for event in events)
        publish_in_order(self._bulk_publisher, self.settings.partitions, bodies, rate)

    def progress(self, number=0):
        """Return the progress of the store's model with this place in the list, and its partitions' rows by topic."""
        with self.store.read() as connection:
            model_name = models.list_names(connection)[number]
            model_id = models.load_lineage(connection, model_name)[-1]
            progress = models.load_progress(connection, model_id)
            return progress, {topic: partitions.load_for_topic(connection, model_id, topic) for topic in TopicKind}

    def drain(self, seconds=120, since=None, model_count=1):
        """Wait until all that has been published is in the risks, the clock has followed, and patients are rescored.

        With `since`, wait only for what Kafka had received by that time, in ms since the epoch. It waits for the first
        `model_count` of the store's models.
        """
        reach = partial(self._event_times_once_reached, model_count)
        follows_events = self.env["WARDCAST_CLOCK"] == "events"
        for _ in range(2):
            received_by = since or wall_clock_time()
            # The time to reach is read once, since a feed that is still running keeps ahead of the clock.
            event_times = processes.wait_for(partial(reach, received_by, ALWAYS), seconds)
            if follows_events:
                processes.wait_for(partial(reach, received_by, max(event_times)), seconds)

    def _are_balanced(self, workers):
        counts = [worker.owned() for worker in workers]
        return sum(counts) == self.settings.partitions and max(counts) - min(counts) <= 1

    def _event_times_once_reached(self, model_count, received_by, clock):
        """Return the time of each events partition, or nothing until every model has reached both of these times."""
        time.sleep(0.1)
        with suppress(DBAPIError):  # the test may have stopped PostgreSQL
            reached = [self.progress(number) for number in range(model_count)]
            if all(progress.applied_until >= received_by and progress.clock >= clock for progress, _ in reached):
                _, rows_by_topic = reached[0]
                return [row.watermark for row in rows_by_topic[TopicKind.EVENTS]]
        return []
