"""A server process that outlives the command that started it, and is found again by its id."""

import os
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

from wardcast.errors import WardcastError

LOOPBACK = "127.0.0.1"
_SECONDS_TO_START = 120


def free_ports(count: int) -> list[int]:
    """Return ports below the range that outgoing connections take, so that a restart finds each still free."""
    ports: list[int] = []
    for port in range(20_000 + int.from_bytes(os.urandom(2)) % 12_000, 32_768):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise WardcastError("No free port was found on loopback.")


def _started_at(pid: int) -> str:
    """Return when a live process began, which tells it from a later one with the same id."""
    listed = subprocess.run(
        ["ps", "-o", "stat=", "-o", "lstart=", "-p", str(pid)],
        capture_output=True,
        text=True,
        env={"PATH": os.environ["PATH"], "TZ": "UTC"},
    )
    state, _, began = listed.stdout.strip().partition(" ")
    return "" if state.startswith("Z") else began.strip()


class Server(ABC):
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def __init__(self, folder: Path, port: int) -> None:
        self.name, self.port = type(self).__name__, port
        self.folder = folder / self.name.lower()
        self._log, self._pid = self.folder.with_suffix(".log"), self.folder.with_suffix(".pid")

    @abstractmethod
    def prepare(self) -> Sequence[str | Path]:
        """Make the server's files if they are missing, and return the command that runs it."""

    @abstractmethod
    def answers(self) -> bool: ...

    def process_options(self) -> dict[str, Any]:
        return {}

    def pid(self) -> int | None:
        pid, _, began = self._pid.read_text().partition(" ") if self._pid.exists() else ("", "", "")
        return int(pid) if began and _started_at(int(pid)) == began else None

    def run(self, *command: str | Path, stdin: str = "") -> None:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, **self.process_options())
        if done.returncode:
            raise WardcastError(f"{self.name} could not be set up:\n{(done.stdout + done.stderr)[-2000:]}")

    def start(self) -> None:
        if self.pid():
            return
        command = self.prepare()
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.process_options(),
            )
        self._pid.write_text(f"{process.pid} {_started_at(process.pid)}")
        Thread(target=process.wait, daemon=True).start()
        deadline = time.monotonic() + _SECONDS_TO_START
        while not self.answers():
            if process.returncode is not None or time.monotonic() > deadline:
                raise WardcastError(f"{self.name} did not start. {self._log} ends:\n{self._log.read_text()[-2000:]}")
            time.sleep(0.2)

    def stop(self, *, crash: bool = False) -> None:
        if pid := self.pid():
            os.kill(pid, self.crash_signal if crash else self.stop_signal)
            while self.pid():
                time.sleep(0.1)
        self._pid.unlink(missing_ok=True)
