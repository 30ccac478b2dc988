"""The MLLP listener. Each connection's messages are taken in turn, and answered once they are durable."""

import codecs
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ipaddress import IPv4Network, IPv6Network, ip_address
from threading import Event, Thread

from wardcast.ingest.hl7.acknowledgements import AckStatus, ack_status_for, build_acknowledgement
from wardcast.ingest.transport.intake import EventIntake, IntakeLimitError
from wardcast.service.logs import log, log_failure

MAX_CONNECTIONS = 100
MAX_MESSAGE_BYTES = 16 * 2**20
_START, _END = b"\x0b", b"\x1c"
_BETWEEN_FRAMES = b"\r\n\t \x00" + codecs.BOM_UTF8
_STALLED = 60.0
"""Seconds for which a sender may pause within a message, or leave an ACK unread."""


class MllpListener:
    def __init__(
        self, intake: EventIntake, senders: Sequence[IPv4Network | IPv6Network], tls: ssl.SSLContext | None = None
    ) -> None:
        """MLLP has no credentials. So only this machine and the `senders` may connect."""
        self._intake, self._senders, self._tls = intake, senders, tls
        self._open: dict[socket.socket, Thread] = {}
        self._stopping = Event()

    @contextmanager
    def serve(self, listener: socket.socket) -> Iterator[None]:
        """On the way out, answer the messages in hand."""
        listener.settimeout(0.2)
        (accepting := Thread(target=self._accept, args=[listener], name="mllp")).start()
        try:
            yield
        finally:
            self._stopping.set()
            accepting.join()
            for connection, thread in self._open.copy().items():
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RD)  # TLS's own would send the last ACK in the clear
                thread.join(5)

    def _accept(self, listener: socket.socket) -> None:
        while not self._stopping.is_set():
            try:
                connection, (host, *_) = listener.accept()
            except OSError as error:
                self._stopping.wait(0 if isinstance(error, TimeoutError) else 0.2)
                continue
            address = ip_address(host)
            if not (address.is_loopback or any(address in network for network in self._senders)):
                log.warning("An MLLP connection from %s was closed: it is not in WARDCAST_MLLP_SENDERS.", host)
            elif len(self._open) >= MAX_CONNECTIONS:
                log.warning("An MLLP connection was closed: %d are open, which is the limit.", MAX_CONNECTIONS)
            else:
                if self._tls:  # the handshake is left to the first read, in the connection's own thread
                    connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
                self._open[connection] = thread = Thread(target=self._talk, args=[connection, host], daemon=True)
                thread.start()
                continue
            connection.close()

    def _talk(self, connection: socket.socket, host: str) -> None:
        with connection, suppress(OSError):
            try:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for frame in _frames(connection):
                    connection.sendall(_START + build_acknowledgement(frame, self._take(frame, host)) + _END + b"\r")
            finally:
                del self._open[connection]

    def _take(self, frame: bytes, host: str) -> list[AckStatus]:
        """Store a frame's messages. Return what became of each, or of them all."""
        if len(frame) > MAX_MESSAGE_BYTES:
            return [AckStatus("AE", f"This message is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB.")]
        try:
            reading, stored = self._intake.accept_event(f"MLLP from {host}", frame)
            stored.result()
        except IntakeLimitError as error:
            return [AckStatus("AR" if error.retry_after else "AE", str(error))]
        except Exception as error:
            log_failure("An event was not stored.", error)
            return [AckStatus("AR", "The message may not have been stored. Send it again.")]
        return [ack_status_for(item) for item in reading.items]


def _frames(connection: socket.socket) -> Iterator[bytes]:
    """Yield each framed message, cut just past the limit. Anything else ends the connection.

    A web page can make a browser post a frame to loopback, but never without HTTP's own lines before it.
    """
    message: bytearray | None = None
    while True:
        connection.settimeout(None if message is None else _STALLED)
        if not (data := connection.recv(2**16)):
            return
        connection.settimeout(_STALLED)
        while data:
            if message is None:
                before, started, data = data.partition(_START)
                if before.strip(_BETWEEN_FRAMES):
                    log.warning("An MLLP connection was closed: it sent bytes outside a frame.")
                    return
                message = bytearray() if started else None
                continue
            part, ended, data = data.partition(_END)
            message += part[: MAX_MESSAGE_BYTES + 1 - len(message)]
            if ended:
                yield bytes(message)
                message = None
