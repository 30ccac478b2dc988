"""Real stays as a feed, and a publisher that keeps going through faults."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice

from kafka.errors import KafkaError

from tests.support.feeds import fhir
from tests.support.processes import run_json
from wardcast.ingest.files import physionet
from wardcast.records.times import SECOND, format_instant
from wardcast.store.sql.bulk import batched


def real_feed(source, count):
    """Return the stays' events up to the last admission, so that some patients are still in care at the end."""
    stays = physionet.find_stays([source])[: count + 1]
    lines = list(chain.from_iterable(islice(physionet.stream_fhir_events(stays), count)))
    # A replay also closes the slices that end at its last event, so that one comes at a time when none does.
    end = format_instant(physionet.FIRST_ADMISSION_TIME + count * physionet.ADMISSION_GAP + SECOND)
    closing = fhir.measured("heart_rate", 80, 0, "closing", id="closing", effectiveDateTime=end)
    return [*lines, b"not an event", json.dumps(closing).encode()]


def replayed(lines, store, *, frozen):
    (file := store.with_suffix(".ndjson")).write_bytes(b"\n".join(lines))
    run_json("replay", file, "--model", "icu-sepsis", "--store", store, *["--frozen"] * frozen)
    return store


class Feeder:
    """Publishes in the background at `rate`, and the rest at full speed when its block ends."""

    def __init__(self, cluster, lines, rate):
        self._cluster, self._lines, self.rate, self.sent = cluster, lines, rate, 0
        self._pool, self._abandoned = ThreadPoolExecutor(1), False

    def __enter__(self):
        self._done = self._pool.submit(self._run)
        return self

    def __exit__(self, kind, *_):
        self.rate, self._abandoned = None, kind is not None
        self._pool.shutdown()
        self._done.result()

    def is_running(self):
        return not self._done.done()

    def _run(self):
        for some in batched(self._lines, 100):
            while not self._abandoned:
                with suppress(KafkaError):
                    self._cluster.publish(some)
                    break
            self.sent += len(some)
            if rate := self.rate:
                time.sleep(len(some) / rate)
