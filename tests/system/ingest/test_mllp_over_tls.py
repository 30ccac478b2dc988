"""The MLLP listener with TLS on, on loopback."""

import gc
import socket
import ssl
import struct
from concurrent.futures import Future

import pytest
import trustme

from tests.support.feeds.hl7 import adt
from tests.support.reading import layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.hl7.mllp_listener import MllpListener
from wardcast.ingest.transport.intake import EventIntake
from wardcast.records.times import NEVER


def store_at_once(readings):
    stored = Future()
    stored.set_result(None)
    return stored


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning"
)  # Python leaves the socket that it failed to wrap to the collector
def test_a_health_check_that_resets_its_connection_does_not_stop_the_listener():
    authority = trustme.CA()
    server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server_tls)
    client_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(client_tls)
    intake = EventIntake([EventReader(layout())], store_at_once, lambda: NEVER, 10_000)

    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as health_check:
            health_check.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close with a reset
        with (
            MllpListener(intake, [], server_tls).serve(server),
            socket.create_connection(server.getsockname(), 20) as plain,
            client_tls.wrap_socket(plain, server_hostname="127.0.0.1") as sender,
        ):
            sender.sendall(b"\x0b" + adt("A01", 0).encode() + b"\x1c\r")
            assert b"MSA|AA|" in sender.recv(4096)
    gc.collect()
