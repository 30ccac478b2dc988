"""Counts what becomes of the resources in events."""

import collections
from collections.abc import Iterable

from prometheus_client import Counter

from ingest.fhir.reader import Ignored, Item
from wardcast.model.events import Refusal
from wardcast.model.facts import Resource

_resources = Counter("wardcast_resources", "Resources in the events that were read", ["result"])
_BY_KIND = {Resource: "read", Ignored: "ignored", Refusal: "refused"}


def count_items(items: Iterable[Item]) -> None:
    counts = collections.Counter(map(type, items))
    for kind, result in _BY_KIND.items():
        _resources.labels(result).inc(counts[kind])
