"""Real ICU stays as a feed of events, and a publisher that keeps going through faults."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice

from tests.support.feeds import fhir
from tests.support.processes import run_json
from wardcast.ingest.files import physionet
from wardcast.ingest.files.challenge_stays import ADMISSION_GAP, FIRST_ADMISSION_TIME
from wardcast.records.times import SECOND, format_instant
from wardcast.service.kafka.bulk_publisher import BulkPublishError
from wardcast.store.sql.bulk import batched

_EVENTS_IN_A_BATCH = 100


def real_feed(source, count):
    """Return the events of the first `count` stays in a PhysioNet 2019 archive as bytes, with one that is unreadable.

    The feed stops after the last admission, so that some patients are still in care at the end.
    """
    stays = physionet.find_stays([source])[: count + 1]
    lines = list(chain.from_iterable(islice(physionet.stream_fhir_events(stays), count)))
    # A replay also closes the slices that end at its last event, so that one comes at a time when none does.
    end = format_instant(FIRST_ADMISSION_TIME + count * ADMISSION_GAP + SECOND)
    closing_event = fhir.measured("heart_rate", 80, 0, "closing", id="closing", effectiveDateTime=end)
    return [*lines, b"not an event", json.dumps(closing_event).encode()]


def replayed(lines, store, *, frozen):
    """Run `wardcast replay` on some events, into a new SQLite file at the path `store`. Return that path."""
    events_file = store.with_suffix(".ndjson")
    events_file.write_bytes(b"\n".join(lines))
    options = ["--frozen"] if frozen else []
    run_json("replay", events_file, "--model", "icu-sepsis", "--store", store, *options)
    return store


class Feeder:
    """Publishes events in the background during a `with` block, and the rest at full speed when the block ends.

    Attributes:
        rate: Events a second, or None for no limit. A test may change it at any time.
        sent: How many events have been published.

    """

    def __init__(self, cluster, lines, rate):
        self.rate = rate
        self.sent = 0
        self._cluster = cluster
        self._lines = lines
        self._thread_pool = ThreadPoolExecutor(1)
        self._is_abandoned = False

    def __enter__(self):
        self._publishing = self._thread_pool.submit(self._publish_all)
        return self

    def __exit__(self, exception_type, *_):
        self.rate = None
        self._is_abandoned = exception_type is not None
        self._thread_pool.shutdown()
        self._publishing.result()

    def is_running(self):
        """Return whether some events are still to be published."""
        return not self._publishing.done()

    def _publish_all(self):
        for batch in batched(self._lines, _EVENTS_IN_A_BATCH):
            while not self._is_abandoned:
                with suppress(BulkPublishError):  # try again until the broker is back
                    self._cluster.publish(batch)
                    break
            self.sent += len(batch)
            rate = self.rate  # read once, since another thread may set it to None
            if rate:
                time.sleep(len(batch) / rate)
