"""A wired application together with the socket that it will answer on."""

import socket
from concurrent.futures import Future
from dataclasses import dataclass

from litestar.types import ASGIApp

from wardcast.progress import end_progress
from wardcast.service.settings import Settings
from wardcast.service.web import listening


@dataclass(frozen=True)
class HttpServer:
    """A server that is ready to run. Its address is known first, so that a caller can announce a port picked by 0."""

    app: ASGIApp
    listener: socket.socket
    settings: Settings
    mllp_port: int | None = None  # where HL7 v2 is taken, if it is
    worker_failure: Future[None] | None = None  # stops the server if a Kafka worker fails
    serves_risks: bool = True

    @property
    def url(self) -> str:
        """The base URL, such as http://127.0.0.1:8000."""
        return listening.listener_url(self.listener, self.settings)

    def run(self) -> None:
        """Answer requests until the process is told to stop, or a worker fails."""
        end_progress()
        if self.serves_risks:
            listening.tune_interpreter_for_latency()
        listening.run_server(self.app, self.listener, self.settings, self.worker_failure)
