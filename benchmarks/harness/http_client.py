"""An HTTP client for loopback that is lean enough to measure the server, and not itself.

`send_flat_out` measures throughput, and `send_on_schedule` measures delays at a given rate. Both run on one thread,
over raw sockets, with requests that are already bytes.
"""

import gc
import select
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from typing import NamedTuple

import httptools

_MAX_CONNECTIONS_A_LANE = 256
_FLAT_OUT_CONNECTIONS = 32
_MAX_WAIT_SECONDS = 120.0
_MAX_IDLE_SECONDS = 2.0  # the server closes a connection after five


class ScheduledRequest(NamedTuple):
    """An HTTP request, with when and where to send it."""

    due: float  # seconds after the start
    port: int
    content: bytes


class TimedReply(NamedTuple):
    """The body of an answer, and how long it took."""

    delay: float  # seconds from when the request was due, so that a stall counts against every one that it held up
    body: bytes


def encode_get(path: str) -> bytes:
    """Return a whole GET request."""
    return f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()


def encode_post(path: str, body: bytes) -> bytes:
    """Return a whole POST request with a JSON body."""
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


class _Connection:
    """A keep-alive connection with one request under way at a time. httptools calls its `on_` methods."""

    request: ScheduledRequest

    def __init__(self, port: int, cleanup: ExitStack) -> None:
        self.socket = cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""
        self._is_complete = False

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        self._is_complete = True

    def receive(self) -> bytes | None:
        """Read what has arrived. Return the answer's body if all of it has come, and exit if it is an error."""
        received = self.socket.recv(65536)
        if not received:
            raise SystemExit("The server hung up.")
        self._parser.feed_data(received)
        if not self._is_complete:
            return None
        body = self._body
        self._body = b""
        self._is_complete = False
        if self._parser.get_status_code() >= 300:
            raise SystemExit(f"The server answered {self._parser.get_status_code()}: {body.decode()}")
        return body


@contextmanager
def _measuring() -> Iterator[ExitStack]:
    """Yield a stack that closes the sockets. Garbage collection is off, or its pauses would be timed too."""
    with ExitStack() as cleanup:
        gc.disable()
        cleanup.callback(gc.enable)
        yield cleanup


def send_flat_out(port: int, requests: Iterator[bytes], seconds: float) -> list[bytes]:
    """Send each connection's next request as soon as its last is answered. Return the bodies that came in time."""
    bodies = []
    with _measuring() as cleanup:
        connections = [_Connection(port, cleanup) for _ in range(_FLAT_OUT_CONNECTIONS)]
        by_socket = {connection.socket: connection for connection in connections}
        end = time.perf_counter() + seconds
        for connection in connections:
            connection.socket.sendall(next(requests))
        while time.perf_counter() < end:
            readable_sockets, _, _ = select.select(by_socket, (), (), seconds)
            for readable in readable_sockets:
                body = by_socket[readable].receive()
                if body is not None:
                    bodies.append(body)
                    readable.sendall(next(requests))
    return bodies


class _Lane:
    """The requests of one kind, with connections of their own, so that slow events never hold a poll back."""

    def __init__(self, requests: Iterable[ScheduledRequest], cleanup: ExitStack) -> None:
        self.unsent = sorted(requests, reverse=True)  # the next is last
        self.replies: list[TimedReply] = []
        self._cleanup = cleanup
        self._busy_count = 0
        self._idle: list[tuple[float, _Connection]] = []  # each with when it became idle, oldest first

    def next_due(self) -> float:
        """Return when the next request is due, or infinity if there is none or no connection is free for it."""
        return self.unsent[-1].due if self.unsent and self._busy_count < _MAX_CONNECTIONS_A_LANE else inf

    def send_next(self, now: float) -> _Connection:
        """Send the next request on an idle connection or a new one, and return that."""
        request = self.unsent.pop()
        while self._idle and self._idle[0][0] < now - _MAX_IDLE_SECONDS:
            _, expired = self._idle.pop(0)
            expired.socket.close()
        if self._idle:
            _, connection = self._idle.pop()
        else:
            connection = _Connection(request.port, self._cleanup)
        self._busy_count += 1
        connection.request = request
        connection.socket.sendall(request.content)
        return connection

    def record_reply(self, connection: _Connection, body: bytes, now: float) -> None:
        """Keep an answer, and free its connection."""
        self.replies.append(TimedReply(now - connection.request.due, body))
        self._idle.append((now, connection))
        self._busy_count -= 1


def send_on_schedule(*requests_by_kind: Iterable[ScheduledRequest]) -> list[list[TimedReply]]:
    """Send each request when it is due, whether or not earlier ones are answered. Return each kind's replies.

    All the requests of one kind must go to the same port.
    """
    with _measuring() as cleanup:
        lanes = [_Lane(requests, cleanup) for requests in requests_by_kind]
        busy: dict[socket.socket, tuple[_Lane, _Connection]] = {}
        start = time.perf_counter()
        while busy or any(lane.unsent for lane in lanes):
            next_lane = min(lanes, key=_Lane.next_due)
            now = time.perf_counter() - start
            wait_seconds = min(max(0.0, next_lane.next_due() - now), _MAX_WAIT_SECONDS)
            if wait_seconds == 0:
                connection = next_lane.send_next(now)
                busy[connection.socket] = (next_lane, connection)
            readable_sockets, _, _ = select.select(busy, (), (), wait_seconds)
            if not readable_sockets and wait_seconds == _MAX_WAIT_SECONDS:
                raise SystemExit("The server stopped answering.")
            for readable in readable_sockets:
                lane, connection = busy[readable]
                body = connection.receive()
                if body is not None:
                    del busy[readable]
                    lane.record_reply(connection, body, time.perf_counter() - start)
    return [lane.replies for lane in lanes]
