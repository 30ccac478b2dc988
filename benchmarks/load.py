"""An HTTP client for loopback that is lean enough to measure the server, and not itself."""

import gc
import select
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httptools

_MOST_CONNECTIONS = 256
_LONGEST_WAIT = 120.0


class Call(NamedTuple):
    due: float  # seconds after the start
    port: int
    request: bytes


class Reply(NamedTuple):
    call: Call
    delay: float  # from when the call was due, so that a stall counts against every call that it held up
    body: bytes


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()


def post(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


class _Connection:
    call: Call

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser, self._body, self._is_whole = httptools.HttpResponseParser(self), b"", False

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        self._is_whole = True

    def receive(self) -> bytes | None:
        """Return the answer's body, once all of it has come."""
        if not (data := self.socket.recv(65536)):
            raise SystemExit("The server hung up.")
        self._parser.feed_data(data)
        if not self._is_whole:
            return None
        body, self._body, self._is_whole = self._body, b"", False
        if self._parser.get_status_code() >= 300:
            raise SystemExit(f"The server answered {self._parser.get_status_code()}: {body.decode()}")
        return body


@contextmanager
def _client() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        gc.disable()  # the client's own pauses would count against the server
        stack.callback(gc.enable)
        yield stack


def flat_out(port: int, requests: Iterator[bytes], seconds: float, connections: int = 32) -> list[bytes]:
    """Send each connection's next request as soon as its last is answered. Return the bodies that came in time."""
    bodies = []
    with _client() as stack:
        by_socket = {stack.enter_context((one := _Connection(port)).socket): one for _ in range(connections)}
        end = time.perf_counter() + seconds
        for own in by_socket:
            own.sendall(next(requests))
        while time.perf_counter() < end:
            for own in select.select(by_socket, (), (), seconds)[0]:
                if (body := by_socket[own].receive()) is not None:
                    bodies.append(body)
                    own.sendall(next(requests))
    return bodies


def on_schedule(calls: Iterable[Call]) -> list[Reply]:
    """Send each call when it is due, on another connection if the earlier ones are still waiting."""
    waiting, replies = sorted(calls, reverse=True), []
    idle: dict[int, list[tuple[float, _Connection]]] = {call.port: [] for call in waiting}
    busy: dict[socket.socket, _Connection] = {}
    with _client() as stack:
        start = time.perf_counter()
        while waiting or busy:
            now, pause = time.perf_counter() - start, _LONGEST_WAIT
            if waiting and len(busy) < _MOST_CONNECTIONS and (pause := max(0.0, waiting[-1].due - now)) == 0:
                free = idle[(call := waiting.pop()).port]
                while free and free[0][0] < now - 2:  # before the server would close it
                    free.pop(0)[1].socket.close()
                one = free.pop()[1] if free else _Connection(call.port)
                if not hasattr(one, "call"):
                    stack.enter_context(one.socket)
                one.call, busy[one.socket] = call, one
                one.socket.sendall(call.request)
            ready = select.select(busy, (), (), pause)[0]
            if not ready and pause == _LONGEST_WAIT:
                raise SystemExit("The server stopped answering.")
            for own in ready:
                if (body := busy[own].receive()) is not None:
                    one, now = busy.pop(own), time.perf_counter() - start
                    replies.append(Reply(one.call, now - one.call.due, body))
                    idle[one.call.port].append((now, one))
    return replies
