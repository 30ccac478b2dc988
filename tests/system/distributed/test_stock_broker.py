"""The Kafka clients work with a broker and a library as their makers ship them."""

import re
import threading
from pathlib import Path

import pytest

import wardcast.service.kafka
from deploy.native.server import free_ports
from tests.support.feeds import fhir
from wardcast.errors import WardcastError
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.service.settings import Settings


def test_the_least_patience_is_within_a_stock_brokers_session_timeouts(cluster, stack):
    assert not any("session.timeout" in name for name in stack.kafka.properties)
    services = cluster(patience="3s", partitions=1)
    services.up("ingest", "updater")
    services.publish(fhir.admitted(2))
    services.drain()
    assert services.progress()[0].clock > fhir.at(1)


def test_a_client_that_reaches_no_broker_is_closed_without_the_librarys_inner_modules():
    [port] = free_ports(1)
    threads_before = set(threading.enumerate())
    with pytest.raises(WardcastError), open_topic_admin(Settings(kafka=f"127.0.0.1:{port}"), timeout=200):
        pass
    assert set(threading.enumerate()) <= threads_before
    for source in Path(wardcast.service.kafka.__file__).parent.glob("*.py"):
        assert not re.search(r"^(from|import) kafka\.net", source.read_text(), re.MULTILINE), source.name
