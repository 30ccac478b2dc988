"""The time to apply one in-order event, early and late in a stay, in a new store and in a large one.

    python benchmarks/event_cost.py [LARGE_STORE]

LARGE_STORE is copied first. A store left by `benchmarks/icu.py` will do.
"""

import shutil
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec

from ingest.items import resources_of
from ingest.reader import Reader
from updater.core import Mode, Updater
from updater.enrolment import enrol
from wardcast.model.times import DAY, HOUR, format_instant
from wardcast.shipped import find
from wardcast.simulation import events
from wardcast.simulation.ward import START
from wardcast.store.database import open_store

VITALS = [("8867-4", 80, "/min"), ("8478-0", 80, "mm[Hg]"), ("9279-1", 16, "/min"), ("59408-5", 97, "%")]
DAYS = (2, 10, 60)


def measure(path: Path, name: str) -> None:
    with open_store(str(path), updating=True) as store:
        stored = enrol(store, find("icu-sepsis"))
        updater, reader = Updater(store, stored, Mode(frozen=True)), Reader(stored.model.layout)

        def apply(batch: list[events.Event], now: int) -> float:
            began = time.perf_counter()
            items = [item for event in batch for item in reader.read(msgspec.json.encode(event), name)]
            updater.apply([resource for item in items for resource in resources_of(item)], now)
            return time.perf_counter() - began

        apply([events.patient("long", "male", "1960-01-01"), events.icu_stay("long", START, None, None)], START)
        for day in range(1, DAYS[-1] + 1):
            seconds = []
            for now in range(START + (day - 1) * DAY + HOUR // 2, START + day * DAY, HOUR):
                stamp = format_instant(now)
                batch = [events.observation(f"{now}-{v[0]}", "long", *v, stamp, vital_sign=True) for v in VITALS]
                seconds += [apply([event], now) for event in batch] if day in DAYS else [apply(batch, now)]
            if day in DAYS:
                print(f"{name}, day {day}: {1000 * median(seconds):.2f} ms an event, with its own commit")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        measure(Path(folder) / "new.db", "new store")
        if sys.argv[1:]:
            measure(Path(shutil.copy(sys.argv[1], folder)), "large store")
