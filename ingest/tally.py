"""Counts what becomes of the resources in events."""

import collections
from collections.abc import Iterable

from prometheus_client import Counter

from ingest.items import Item, ignored_for, refusal_of

_resources = Counter("wardcast_resources", "Resources and messages in the events that were read", ["result"])


def count_items(items: Iterable[Item]) -> None:
    counts = collections.Counter("refused" if refusal_of(i) else "ignored" if ignored_for(i) else "read" for i in items)
    for result in ("read", "ignored", "refused"):
        _resources.labels(result).inc(counts[result])
