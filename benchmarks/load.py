"""An HTTP client for loopback that is lean enough to measure the server, and not itself."""

import gc
import select
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from typing import NamedTuple

import httptools

_MOST_CONNECTIONS = 256
_LONGEST_WAIT, _LONGEST_IDLE = 120.0, 2.0  # seconds; the server closes a connection after five


class Call(NamedTuple):
    due: float  # seconds after the start
    port: int
    request: bytes


class Reply(NamedTuple):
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


class _Lane:
    """The calls of one kind, with connections of their own, so that slow events never keep a poll from being sent."""

    def __init__(self, calls: Iterable[Call], stack: ExitStack) -> None:
        self.waiting, self.in_hand, self._stack = sorted(calls, reverse=True), 0, stack
        self._idle: list[tuple[float, _Connection]] = []

    def next_due(self) -> float:
        return self.waiting[-1].due if self.waiting and self.in_hand < _MOST_CONNECTIONS else inf

    def send(self, now: float) -> _Connection:
        call, self.in_hand = self.waiting.pop(), self.in_hand + 1
        while self._idle and self._idle[0][0] < now - _LONGEST_IDLE:
            self._idle.pop(0)[1].socket.close()
        if self._idle:
            one = self._idle.pop()[1]
        else:
            self._stack.enter_context((one := _Connection(call.port)).socket)
        one.call = call
        one.socket.sendall(call.request)
        return one

    def take_back(self, one: _Connection, now: float) -> None:
        self._idle.append((now, one))
        self.in_hand -= 1


def on_schedule(*kinds: Iterable[Call]) -> list[list[Reply]]:
    """Send each call when it is due, whether or not earlier ones are answered. Each kind goes to one port."""
    with _client() as stack:
        replies = {_Lane(calls, stack): list[Reply]() for calls in kinds}
        busy, start = dict[socket.socket, tuple[_Lane, _Connection]](), time.perf_counter()
        while busy or any(lane.waiting for lane in replies):
            lane, now = min(replies, key=_Lane.next_due), time.perf_counter() - start
            if (pause := min(max(0.0, lane.next_due() - now), _LONGEST_WAIT)) == 0:
                one = lane.send(now)
                busy[one.socket] = lane, one
            if not (ready := select.select(busy, (), (), pause)[0]) and pause == _LONGEST_WAIT:
                raise SystemExit("The server stopped answering.")
            for own in ready:
                if (body := busy[own][1].receive()) is not None:
                    (lane, one), now = busy.pop(own), time.perf_counter() - start
                    replies[lane].append(Reply(now - one.call.due, body))
                    lane.take_back(one, now)
    return list(replies.values())
